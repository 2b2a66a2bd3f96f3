//! A host for XLA's FFI: it keeps the handlers that libraries register, and calls them for a program's custom calls.
//!
//! Handlers see only the C API in [`api`]. Handlers that use XLA's internal C++ API are unsupported. Calls through
//! the older untyped API, and a program's transfers to and from its caller, are bound here too.

mod api;
mod attributes;
mod call;
mod dtype;
mod host_transfer;
mod python;
mod registry;
mod run;
mod site;
mod untyped;
mod version;

pub use api::api;
pub use call::GpuContext;
pub use dtype::{to_ffi_data_type, to_primitive_type};
pub use host_transfer::HostChannels;
use pjrt_sys::ffi::XLA_FFI_Error_Code;
pub use python::check_signals;
pub use run::{CustomOptions, DeviceExecution, ExecutionInfo, UserData, choose_run_id};
pub use site::CallSite;
pub use untyped::UNTYPED_HANDLER_TRAIT;

/// An error that a handler returned, or a failure to find or call the handler.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// A canonical status code.
    pub code: u32,
    pub message: String,
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(code: XLA_FFI_Error_Code, message: impl Into<String>) -> Self {
        Self { code: code.0, message: message.into() }
    }
}
