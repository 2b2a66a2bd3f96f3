//! Collectives between GPUs, on NCCL or RCCL.
//!
//! The library is `NCCL_LIBRARY` if that is set; otherwise the one that the build found, or else the loader's. With the
//! feature `source` it is linked in.

mod communicator;

use std::ffi::{CStr, c_char};

pub use communicator::{Array, Communicator, Element, Reduction, Stream, group};
pub use nccl_sys::LIBRARY;
use nccl_sys::{Api, ncclResult_t, ncclSuccess, ncclUniqueId};
use once_cell::sync::Lazy;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot load {library}: {reason}. Install it, or set NCCL_LIBRARY to its file")]
    Missing { library: &'static str, reason: String },
    #[error("NCCL: {message}")]
    Failed { code: i32, message: String },
    #[error("NCCL: a peer did not answer within {0:?}")]
    TimedOut(std::time::Duration),
    #[error("NCCL: {0}")]
    Invalid(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Identifies one communicator. One rank creates it and sends its bytes to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueId(pub [u8; 128]);

impl UniqueId {
    /// Opens a socket for the ranks' rendezvous, on the interface that `NCCL_SOCKET_IFNAME` picks.
    pub fn new() -> Result<Self> {
        let mut id = ncclUniqueId([0; 128]);
        // SAFETY: the pointer is to an id.
        check(unsafe { (get_api()?.ncclGetUniqueId)(&raw mut id) })?;
        Ok(Self(id.0))
    }
}

/// The library's major, minor and patch version.
pub fn version() -> Result<[i32; 3]> {
    let mut code = 0;
    // SAFETY: the pointer is to an int.
    check(unsafe { (get_api()?.ncclGetVersion)(&raw mut code) })?;
    Ok([code / 10_000, code / 100 % 100, code % 100])
}

fn get_api() -> Result<&'static Api> {
    static API: Lazy<Result<Api>> = Lazy::new(load_api);
    API.as_ref().map_err(Error::clone)
}

#[cfg(feature = "source")]
fn load_api() -> Result<Api> {
    Ok(Api::linked())
}

#[cfg(not(feature = "source"))]
fn load_api() -> Result<Api> {
    let found = Some(std::path::Path::new(nccl_sys::LIBRARY_DIRECTORY).join(LIBRARY)).filter(|path| path.exists());
    let path = std::env::var_os("NCCL_LIBRARY").map(Into::into).or(found).unwrap_or_else(|| LIBRARY.into());
    // SAFETY: the file has the library's name, or the user says that it is the library.
    unsafe { Api::load(&path) }.map_err(|error| {
        let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Error::Missing { library: LIBRARY, reason }
    })
}

fn check(result: ncclResult_t) -> Result<()> {
    if result == ncclSuccess {
        return Ok(());
    }
    let api = get_api()?;
    // SAFETY: both functions return static strings; the second ignores its communicator.
    let [kind, detail] = unsafe {
        let text = |pointer: *const c_char| CStr::from_ptr(pointer).to_string_lossy().into_owned();
        [text((api.ncclGetErrorString)(result)), text((api.ncclGetLastError)(std::ptr::null_mut()))]
    };
    Err(Error::Failed { code: result.0, message: if detail.is_empty() { kind } else { format!("{kind}: {detail}") } })
}
