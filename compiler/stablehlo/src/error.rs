//! The error for a rejected program.

use std::fmt::Display;

use ferro_ir::{Location, MAX_BYTES, Type};

use crate::tree::TreeOp;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A program that is corrupt, ill-typed or unsupported. It is boxed so that the parser's `Result`s fit in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}", .0.location.as_deref().unwrap_or(""), .0.message)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: Category,
    location: Option<String>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Category {
    Invalid,
    Unsupported,
    TooLarge,
}

impl Error {
    /// Whether the program may be valid, but uses a feature that Ferro does not implement.
    pub fn is_unsupported(&self) -> bool {
        self.0.kind == Category::Unsupported
    }

    /// Whether the program has an array that exceeds [`MAX_BYTES`].
    pub fn is_too_large(&self) -> bool {
        self.0.kind == Category::TooLarge
    }

    fn new(kind: Category, message: String) -> Self {
        Self(Box::new(ErrorDetails { kind, location: None, message }))
    }

    #[cold]
    pub fn invalid(message: impl Display) -> Self {
        Self::new(Category::Invalid, message.to_string())
    }

    #[cold]
    pub fn unsupported(feature: impl Display) -> Self {
        Self::new(Category::Unsupported, format!("Ferro does not support {feature}"))
    }

    #[cold]
    pub(crate) fn too_large(ty: &Type) -> Self {
        Self::new(Category::TooLarge, format!("Out of memory: {ty} is larger than the limit of {MAX_BYTES} bytes"))
    }

    #[cold]
    pub(crate) fn corrupt(message: &str) -> Self {
        Self::invalid(format_args!("corrupt MLIR bytecode: {message}"))
    }

    /// Prefixes the message with `line` and `column`.
    #[cold]
    pub fn with_position(mut self, (line, column): (usize, usize)) -> Self {
        self.0.location = Some(format!("line {line}, column {column}: "));
        self
    }

    /// Prefixes the message with `context`, in place of any location.
    #[cold]
    pub fn with_context(mut self, context: impl Display) -> Self {
        self.0.location = Some(format!("{context}: "));
        self
    }

    /// Prefixes the message with `op` and its location, unless a nested op has set a location.
    #[cold]
    pub(crate) fn with_op(mut self, op: &TreeOp, location: &Location) -> Self {
        self.0.location.get_or_insert_with(|| format!("{location}: `{}.{}`: ", op.dialect, op.name));
        self
    }
}

impl From<ferro_ir::Error> for Error {
    fn from(error: ferro_ir::Error) -> Self {
        Self::invalid(error.message)
    }
}

/// Returns an invalid-program error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::Error::invalid(format_args!($($message)+)));
        }
    }};
}
pub(crate) use crate::ensure;
