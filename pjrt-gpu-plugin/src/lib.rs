//! The GPU runtime as a shared library that any PJRT client can load.

#[cfg(not(feature = "runtime"))]
mod absent;

#[cfg(not(feature = "runtime"))]
use absent::api;
#[cfg(feature = "runtime")]
use ferro_gpu::api;

/// The entry point of the PJRT C API.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const pjrt_sys::PJRT_Api {
    ferro_backend::install_logger();
    api()
}

/// Calls `visit` with the name, the name's length in bytes and the run count of each kind of op that has run on the
/// host.
#[cfg(feature = "runtime")]
#[unsafe(no_mangle)]
pub extern "C" fn FerroHostOps(visit: extern "C" fn(*const u8, usize, u64)) {
    ferro_gpu::get_host_op_counts().iter().for_each(|(name, &count)| visit(name.as_ptr(), name.len(), count));
}
