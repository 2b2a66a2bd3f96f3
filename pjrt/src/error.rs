//! Errors, with PJRT's codes.

use std::fmt::Display;

use pjrt_sys::PJRT_Error_Code;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a plugin or from this crate. A plugin's code and message are unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// An error of your own, such as a [`KeyValueStore`](crate::KeyValueStore) returns.
    #[cold]
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The error message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The code, and the address and the length of the message.
    pub(crate) fn to_raw(&self) -> (PJRT_Error_Code, *const std::ffi::c_char, usize) {
        (PJRT_Error_Code(self.code as _), self.message.as_ptr().cast(), self.message.len())
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn missing_feature(feature: impl Display) -> Self {
        Self::new(Code::Unimplemented, format_args!("the plugin has no {feature}"))
    }
}

impl From<ferro_frontend::Error> for Error {
    fn from(error: ferro_frontend::Error) -> Self {
        let code = match error.kind {
            ferro_frontend::ErrorKind::Invalid => Code::InvalidArgument,
            ferro_frontend::ErrorKind::Unsupported => Code::Unimplemented,
            ferro_frontend::ErrorKind::TooLarge => Code::ResourceExhausted,
        };
        Self::new(code, error)
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $number:literal,)*) => {
        /// The kinds of failure that PJRT knows, which are gRPC's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code { $($(#[$doc])* $variant = $number,)* }

        impl Code {
            pub(crate) fn from_raw(code: PJRT_Error_Code) -> Self {
                match code.0 {
                    $($number => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

codes! {
    /// The operation was cancelled.
    Cancelled = 1,
    /// No other code fits.
    Unknown = 2,
    /// A program, array or option is wrong.
    InvalidArgument = 3,
    /// A timeout expired.
    DeadlineExceeded = 4,
    /// The requested entity does not exist.
    NotFound = 5,
    /// The entity to create already exists.
    AlreadyExists = 6,
    /// The caller lacks permission.
    PermissionDenied = 7,
    /// Memory or another resource is exhausted.
    ResourceExhausted = 8,
    /// The system is not in the state that the operation requires.
    FailedPrecondition = 9,
    /// The operation was aborted, typically by a concurrent one.
    Aborted = 10,
    /// An index is out of range.
    OutOfRange = 11,
    /// The plugin, or this version of it, does not implement the operation.
    Unimplemented = 12,
    /// An internal error in the plugin.
    Internal = 13,
    /// A device or service cannot be reached.
    Unavailable = 14,
    /// Data is lost or corrupt.
    DataLoss = 15,
    /// The caller is not authenticated.
    Unauthenticated = 16,
}
