//! The error for a rejected program.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A program that is unreadable, ill-typed or unsupported.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", .location.as_deref().unwrap_or(""))]
pub struct Error {
    is_unsupported: bool,
    location: Option<String>,
    message: String,
}

impl Error {
    /// Whether the program may be valid, but uses a feature that Ferro does not implement.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self { is_unsupported: false, location: None, message: message.to_string() }
    }

    pub(crate) fn unsupported(feature: impl Display) -> Self {
        Self { is_unsupported: true, location: None, message: format!("Ferro does not support {feature}") }
    }

    /// Prefixes the message with `op` and its location, unless a nested operation has set a location.
    pub(crate) fn with_op(mut self, op: mlir::Operation<'_>) -> Self {
        let at = || op.location().describe().map_or_else(String::new, |location| location + ": ");
        self.location.get_or_insert_with(|| format!("{}`{}`: ", at(), op.name()));
        self
    }
}

impl From<ferro_ir::Error> for Error {
    fn from(error: ferro_ir::Error) -> Self {
        Self::invalid(error.message)
    }
}
