//! Custom calls whose FFI handlers run on the device. A handler receives the stream, and scratch memory from the pool.

use std::ffi::c_void;
use std::ptr;

use ferro_backend::Result;
use ferro_ffi::{CallSite, DeviceExecution};
use parking_lot::Mutex;

use crate::device::{DeviceSpan, Stream};
use crate::gpu::Gpu;
use crate::host::convert_ffi_error;
use crate::pool::DeviceBlock;

struct HandlerServices<'a> {
    gpu: &'a Gpu,
    stream: Stream,
    scratch: Mutex<Vec<DeviceBlock>>,
}

/// Calls the handler of `site`, which enqueues its work.
///
/// # Safety
/// `site` was bound for a GPU, and `args` are its operands and results on `gpu`.
pub unsafe fn call_handler(gpu: &Gpu, site: &CallSite, args: &[DeviceSpan], context: &DeviceExecution) -> Result<()> {
    let stream = gpu.device.share_stream()?;
    let pointers = Vec::from_iter(args.iter().map(|arg| ptr::with_exposed_provenance_mut(arg.address as usize)));
    // SAFETY: the caller guarantees that `args` are the operands and results of `site`, on `gpu`.
    unsafe {
        site.call_on_device(Some(&HandlerServices { gpu, stream, scratch: Mutex::default() }), &pointers, context)
    }
    .map_err(convert_ffi_error)
}

impl ferro_ffi::GpuContext for HandlerServices<'_> {
    fn stream(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.stream.0)
    }

    fn allocate(&self, bytes: usize, alignment: usize) -> Option<*mut c_void> {
        let block = self.gpu.pool.allocate(bytes).ok().filter(|_| alignment <= ferro_gpu_compiler::ALIGNMENT_BYTES)?;
        let address = ptr::with_exposed_provenance_mut(block.span().address as usize);
        self.scratch.lock().push(block);
        Some(address)
    }

    fn free(&self, address: *mut c_void) {
        self.scratch.lock().retain(|block| block.span().address as usize != address.addr());
    }
}
