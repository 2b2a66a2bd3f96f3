//! The errors of the importer.

/// The error for a rejected model or argument.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    /// The model may be valid, but has an operator that Ferro does not implement or a shape that depends on data.
    Unsupported,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Invalid, message: message.into() }
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unsupported, message: message.into() }
    }

    pub(crate) fn data_dependent() -> Self {
        Self::unsupported("the output shape depends on data")
    }

    /// One error that lists the `errors` of several nodes.
    pub(crate) fn list_nodes(errors: &[Self]) -> Self {
        let lines: String = errors.iter().map(|error| format!("\n  {error}")).collect();
        Self::unsupported(format!("Ferro cannot compile {} of the model's nodes:{lines}", errors.len()))
    }

    pub(crate) fn with_context(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl From<ferro_ir::Error> for Error {
    fn from(error: ferro_ir::Error) -> Self {
        Self::invalid(format!("`{}`: {}", error.op, error.message))
    }
}

/// Returns an [`ErrorKind::Invalid`] error.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::error::Error::invalid(format!($($message)*)))
    };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition is true.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            $crate::error::bail!($($message)*);
        }
    }};
}

pub(crate) use {bail, ensure};
