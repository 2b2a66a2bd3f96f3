//! Errors, as PJRT reports them: a status code and a message.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ferro_system::memory::OutOfMemory;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A canonical status code, as PJRT and XLA's FFI number them.
pub type StatusCode = pjrt_sys::PJRT_Error_Code;

type Payload = (String, Vec<u8>);

#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: StatusCode,
    message: Box<str>,
    /// Keys and values that the caller attached.
    payloads: Option<Arc<Vec<Payload>>>,
}

impl Error {
    /// A `code` that is `OK` or out of range becomes `UNKNOWN`, since callers abort on those.
    #[cold]
    pub fn new(code: StatusCode, message: impl Display) -> Self {
        let error_codes = pjrt_sys::PJRT_Error_Code_CANCELLED.0..=pjrt_sys::PJRT_Error_Code_UNAUTHENTICATED.0;
        let code = if error_codes.contains(&code.0) { code } else { pjrt_sys::PJRT_Error_Code_UNKNOWN };
        Self { code, message: message.to_string().into(), payloads: None }
    }

    pub fn with_payloads(self, payloads: Vec<Payload>) -> Self {
        Self { payloads: Some(Arc::new(payloads)), ..self }
    }

    pub fn payloads(&self) -> &[Payload] {
        self.payloads.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(pjrt_sys::PJRT_Error_Code_INVALID_ARGUMENT, message)
    }

    pub fn unimplemented(message: impl Display) -> Self {
        Self::new(pjrt_sys::PJRT_Error_Code_UNIMPLEMENTED, message)
    }

    pub fn exhausted(message: impl Display) -> Self {
        Self::new(pjrt_sys::PJRT_Error_Code_RESOURCE_EXHAUSTED, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(pjrt_sys::PJRT_Error_Code_INTERNAL, message)
    }

    pub fn code(&self) -> StatusCode {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Runs `body`, and turns a panic into an error.
    pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(Self::from_panic(&*panic)))
    }

    #[cold]
    fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        if let Some(OutOfMemory(bytes)) = panic.downcast_ref() {
            return Self::exhausted(format_args!("Out of memory allocating {bytes} bytes of working memory."));
        }
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Self::internal(format_args!("a bug in Ferro: {}", text.unwrap_or("panic")))
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "code {}: {}", self.code.0, self.message)
    }
}
