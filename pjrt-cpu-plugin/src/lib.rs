//! The CPU runtime as a shared library that any PJRT client can load.

#[global_allocator]
static ALLOCATOR: ferro_backend::HugePageAllocator = ferro_backend::HugePageAllocator;

/// The only exported symbol of a PJRT plugin.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const pjrt_sys::PJRT_Api {
    ferro_backend::install_logger();
    ferro_cpu::api()
}
