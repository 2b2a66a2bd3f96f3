//! AMD GPUs, through hip-sys. Its declarations are those of HIP 5.4, so this uses only calls and constants that are
//! unchanged in HIP 7. No library is used: every GEMM, convolution and FFT is a generated kernel.
//!
//! Each `unsafe fn` here forwards its arguments to HIP, under the preconditions that [`Driver`] states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::CStr;
use std::sync::Arc;
use std::{mem, ptr};

use ferro_backend::{Error, OptionValue, Result};
use ferro_gpu_compiler::GpuInfo;
use hip_sys::hiprt::{self as sys, hipError_t};

use crate::device::{Address, DeviceProperties, GpuDevice, Stream};
use crate::native::{
    Driver, NativeDevice, ResourceKind, common_methods, create_handle, read_c_string, read_out_param, to_pointer,
};
use crate::platform::{DeviceSelection, make_unavailable_error};
use crate::toolchain::RuntimeCompiler;

macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check_status(stringify!($function), sys::$function($($argument),*))
    };
}

unsafe fn check_status(function: &str, status: hipError_t) -> Result<()> {
    let make_error = match status {
        hipError_t::hipSuccess => return Ok(()),
        hipError_t::hipErrorOutOfMemory => Error::exhausted,
        _ => Error::internal,
    };
    Err(make_error(format!("{function}: {}", CStr::from_ptr(sys::hipGetErrorString(status)).to_string_lossy())))
}

pub fn open_devices(selection: &DeviceSelection) -> Result<Vec<Arc<dyn GpuDevice>>> {
    // SAFETY: the call writes only `count`.
    let count = read_out_param(0, |count| unsafe { call!(hipGetDeviceCount(count)) });
    let count = count.map_err(|error| make_unavailable_error(format_args!("found no rocm device: {error}")))?;
    let open = |ordinal| {
        // SAFETY: zeros are valid properties. Since HIP 6 the header maps this name to a call with a larger struct, but
        // the symbol itself keeps the layout of HIP 5.
        let hip_properties = unsafe {
            read_out_param(mem::zeroed(), |hip_properties| call!(hipGetDeviceProperties(hip_properties, ordinal)))?
        };
        let (target, compute_units) = (read_c_string(&hip_properties.gcnArchName), hip_properties.multiProcessorCount);
        let attributes = vec![
            ("compute_capability".into(), OptionValue::String(target.clone())),
            ("core_count".into(), OptionValue::Integer(compute_units.into())),
        ];
        let (name, memory_bytes) = (read_c_string(&hip_properties.name), Some(hip_properties.totalGlobalMem));
        let properties = DeviceProperties {
            name,
            ordinal: ordinal as usize,
            memory_bytes,
            limits: selection.restrict_limits(GpuInfo::hip(compute_units as usize)),
            attributes,
        };
        let compiler = RuntimeCompiler::load_hiprtc(&selection.search, &target)?;
        Ok(Arc::new(NativeDevice::new(Arc::new(HipDriver(ordinal)), properties, compiler, Box::new(|_, _| None))?) as _)
    };
    (0..count).filter(|&ordinal| selection.is_visible(ordinal as usize)).map(open).collect()
}

/// A device's ordinal.
struct HipDriver(i32);

impl Driver for HipDriver {
    common_methods!(
        hipEventRecord,
        hipEventSynchronize,
        hipStreamWaitEvent,
        hipModuleLoadData,
        hipModuleGetFunction,
        hipModuleLaunchKernel,
        hipGraphLaunch
    );

    fn make_current(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { call!(hipSetDevice(self.0)) }
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes the address.
        create_handle(|address| unsafe { call!(hipMalloc(address, bytes)) })
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes the address.
        create_handle(|address| unsafe { call!(hipHostMalloc(address, bytes, sys::hipHostMallocDefault)) })
    }

    unsafe fn register_host_memory(&self, address: usize, bytes: usize) -> Result<()> {
        call!(hipHostRegister(to_pointer(address), bytes, sys::hipHostRegisterPortable))
    }

    fn create_stream(&self) -> Result<usize> {
        // SAFETY: the call only writes the handle.
        create_handle(|stream| unsafe { call!(hipStreamCreateWithFlags(stream, sys::hipStreamNonBlocking)) })
    }

    fn create_event(&self) -> Result<usize> {
        let flags = sys::hipEventDisableTiming | sys::hipEventBlockingSync;
        // SAFETY: the call only writes the handle.
        create_handle(|event| unsafe { call!(hipEventCreateWithFlags(event, flags)) })
    }

    unsafe fn destroy(&self, kind: ResourceKind, handle: usize) -> Result<()> {
        match kind {
            ResourceKind::Memory => call!(hipFree(to_pointer(handle))),
            ResourceKind::PinnedMemory => call!(hipHostFree(to_pointer(handle))),
            ResourceKind::RegisteredMemory => call!(hipHostUnregister(to_pointer(handle))),
            ResourceKind::Stream => call!(hipStreamDestroy(to_pointer(handle))),
            ResourceKind::Event => call!(hipEventDestroy(to_pointer(handle))),
            ResourceKind::Module => call!(hipModuleUnload(to_pointer(handle))),
            ResourceKind::Graph => call!(hipGraphDestroy(to_pointer(handle))),
            ResourceKind::GraphExecutable => call!(hipGraphExecDestroy(to_pointer(handle))),
        }
    }

    unsafe fn copy(&self, stream: Stream, from: Address, to: Address, bytes: usize) -> Result<()> {
        let [from, to] = [from, to].map(|address| to_pointer(address as usize));
        call!(hipMemcpyAsync(to, from, bytes, sys::hipMemcpyKind::hipMemcpyDefault, to_pointer(stream.0)))
    }

    fn peer_handle(&self) -> usize {
        self.0 as usize
    }

    unsafe fn enable_peer_access(&self, peer: usize) -> Result<()> {
        let status = sys::hipDeviceEnablePeerAccess(peer as i32, 0);
        // Clears the thread's last error, which another library would attribute to its own call.
        sys::hipGetLastError();
        match status {
            hipError_t::hipErrorPeerAccessAlreadyEnabled => Ok(()),
            status => check_status("hipDeviceEnablePeerAccess", status),
        }
    }

    unsafe fn copy_from_peer(
        &self,
        stream: Stream,
        peer: usize,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        let [from, to] = [from, to].map(|address| to_pointer(address as usize));
        call!(hipMemcpyPeerAsync(to, self.0, from, peer as i32, bytes, to_pointer(stream.0)))
    }

    unsafe fn fill_zeros(&self, stream: Stream, address: Address, bytes: usize) -> Result<()> {
        call!(hipMemsetAsync(to_pointer(address as usize), 0, bytes, to_pointer(stream.0)))
    }

    unsafe fn is_event_complete(&self, event: usize) -> Result<bool> {
        match sys::hipEventQuery(to_pointer(event)) {
            hipError_t::hipErrorNotReady => Ok(false),
            status => check_status("hipEventQuery", status).map(|()| true),
        }
    }

    /// HIP ends a capture by following waits between streams, and hangs if they form a cycle.
    fn max_capture_streams(&self) -> usize {
        1
    }

    /// HIP retains them only since 6.4.
    fn retains_launched_graphs(&self) -> bool {
        false
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        call!(hipStreamBeginCapture(to_pointer(stream.0), sys::hipStreamCaptureMode::hipStreamCaptureModeRelaxed))
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<usize> {
        create_handle(|graph| call!(hipStreamEndCapture(to_pointer(stream.0), graph)))
    }

    unsafe fn instantiate_graph(&self, graph: usize) -> Result<usize> {
        create_handle(|executable| {
            call!(hipGraphInstantiate(executable, to_pointer(graph), ptr::null_mut(), ptr::null_mut(), 0))
        })
    }
}
