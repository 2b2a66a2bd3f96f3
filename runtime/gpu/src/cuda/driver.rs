//! CUDA's driver API, through cudarc's declarations.
//!
//! Each `unsafe fn` here forwards its arguments to the driver, under the preconditions that [`Driver`] states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use ferro_backend::{Error, Result};
use libloading::Library;

use super::library::status;
use crate::device::{Address, Stream};
use crate::native::{Driver, ResourceKind, common_methods, create_handle, read_c_string, read_out_param, to_pointer};
use crate::platform::make_unavailable_error;

/// A stricter mode would forbid libraries and other threads to allocate during a capture.
const CAPTURE_MODE: sys::CUstreamCaptureMode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

static LIBRARY: OnceLock<Library> = OnceLock::new();

macro_rules! call {
    ($function:ident $arguments:tt) => {
        status!($function $arguments).and_then(|status| check_status(stringify!($function), status))
    };
}

fn check_status(function: &str, status: c_int) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as c_int {
        return Ok(());
    }
    let mut description = ptr::null();
    // SAFETY: `Describe` is the function's type in `cuda.h`, and it stores null or a static string.
    let description = unsafe {
        type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        if let Some(Ok(describe)) = LIBRARY.get().map(|library| library.get::<Describe>(c"cuGetErrorString")) {
            describe(status, &raw mut description);
        }
        if description.is_null() { c"unknown error" } else { CStr::from_ptr(description) }
    };
    let message = format!("{function}: {} (CUDA error {status})", description.to_string_lossy());
    let is_exhausted = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_int;
    Err(if is_exhausted { Error::exhausted(message) } else { Error::internal(message) })
}

/// Returns the newest major version of CUDA that the driver supports, and the number of devices.
pub fn initialize_driver() -> Result<(i32, i32)> {
    // SAFETY: `libcuda.so.1` is NVIDIA's driver, and the calls write only their output parameters.
    unsafe {
        let report_missing_driver = |_| make_unavailable_error("found no NVIDIA driver: libcuda.so.1 cannot be loaded");
        _ = LIBRARY.set(Library::new("libcuda.so.1").map_err(report_missing_driver)?);
        call!(cuInit(0)).map_err(make_unavailable_error)?;
        Ok((
            read_out_param(0, |version| call!(cuDriverGetVersion(version)))? / 1000,
            read_out_param(0, |count| call!(cuDeviceGetCount(count)))?,
        ))
    }
}

/// A device's primary context. Other libraries in the process use it too, so memory can be shared with them.
pub struct PrimaryContext {
    device: sys::CUdevice,
    handle: usize,
    pub uses_dependent_launch: bool,
}

pub struct CudaDeviceAttributes {
    pub name: String,
    pub memory_bytes: usize,
    pub multiprocessors: usize,
    pub capability: [i32; 2],
}

impl PrimaryContext {
    pub fn open(ordinal: i32) -> Result<Self> {
        // SAFETY: the calls only write the handles.
        unsafe {
            let device = read_out_param(0, |device| call!(cuDeviceGet(device, ordinal)))?;
            Ok(Self {
                device,
                handle: create_handle(|context| call!(cuDevicePrimaryCtxRetain(context, device)))?,
                uses_dependent_launch: false,
            })
        }
    }

    pub fn query_attributes(&self) -> Result<CudaDeviceAttributes> {
        // SAFETY: the calls write only their output parameters, and at most 256 bytes of the name.
        unsafe {
            let get_attribute =
                |attribute| read_out_param(0, |value| call!(cuDeviceGetAttribute(value, attribute, self.device)));
            Ok(CudaDeviceAttributes {
                name: read_c_string(&read_out_param([0; 256], |name| {
                    call!(cuDeviceGetName(name.cast(), 256, self.device))
                })?),
                memory_bytes: read_out_param(0, |bytes| call!(cuDeviceTotalMem_v2(bytes, self.device)))?,
                multiprocessors: get_attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
                capability: [
                    get_attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    get_attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ],
            })
        }
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: this releases the reference that `open` retained.
        _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

impl Driver for PrimaryContext {
    common_methods!(
        cuEventRecord,
        cuEventSynchronize,
        cuStreamWaitEvent,
        cuModuleLoadData,
        cuModuleGetFunction,
        cuLaunchKernel,
        cuGraphLaunch
    );

    unsafe fn allow_dynamic_shared_memory(&self, function: usize, bytes: u32) -> Result<()> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller guarantees that `function` belongs to a loaded module.
        unsafe { call!(cuFuncSetAttribute(to_pointer(function), attribute, bytes as i32)) }
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(to_pointer(self.handle))) }
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes the address.
        read_out_param(0, |address| unsafe { call!(cuMemAlloc_v2(address, bytes)) }).map(|address| address as usize)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the call only writes the address.
        create_handle(|address| unsafe { call!(cuMemHostAlloc(address, bytes, 0)) })
    }

    unsafe fn register_host_memory(&self, address: usize, bytes: usize) -> Result<()> {
        call!(cuMemHostRegister_v2(to_pointer(address), bytes, sys::CU_MEMHOSTREGISTER_PORTABLE))
    }

    fn create_stream(&self) -> Result<usize> {
        // SAFETY: the call only writes the handle.
        create_handle(|stream| unsafe {
            call!(cuStreamCreate(stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
        })
    }

    fn create_event(&self) -> Result<usize> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        let flags = CU_EVENT_DISABLE_TIMING as u32 | CU_EVENT_BLOCKING_SYNC as u32;
        // SAFETY: the call only writes the handle.
        create_handle(|event| unsafe { call!(cuEventCreate(event, flags)) })
    }

    unsafe fn destroy(&self, kind: ResourceKind, handle: usize) -> Result<()> {
        match kind {
            ResourceKind::Memory => call!(cuMemFree_v2(handle as Address)),
            ResourceKind::PinnedMemory => call!(cuMemFreeHost(to_pointer(handle))),
            ResourceKind::RegisteredMemory => call!(cuMemHostUnregister(to_pointer(handle))),
            ResourceKind::Stream => call!(cuStreamDestroy_v2(to_pointer(handle))),
            ResourceKind::Event => call!(cuEventDestroy_v2(to_pointer(handle))),
            ResourceKind::Module => call!(cuModuleUnload(to_pointer(handle))),
            ResourceKind::Graph => call!(cuGraphDestroy(to_pointer(handle))),
            ResourceKind::GraphExecutable => call!(cuGraphExecDestroy(to_pointer(handle))),
        }
    }

    unsafe fn copy(&self, stream: Stream, from: Address, to: Address, bytes: usize) -> Result<()> {
        call!(cuMemcpyAsync(to, from, bytes, to_pointer(stream.0)))
    }

    fn peer_handle(&self) -> usize {
        self.handle
    }

    unsafe fn enable_peer_access(&self, peer: usize) -> Result<()> {
        match status!(cuCtxEnablePeerAccess(to_pointer(peer), 0))? {
            status if status == CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as c_int => Ok(()),
            status => check_status("cuCtxEnablePeerAccess", status),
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
        call!(cuMemcpyPeerAsync(to, to_pointer(self.handle), from, to_pointer(peer), bytes, to_pointer(stream.0)))
    }

    unsafe fn fill_zeros(&self, stream: Stream, address: Address, bytes: usize) -> Result<()> {
        call!(cuMemsetD8Async(address, 0, bytes, to_pointer(stream.0)))
    }

    unsafe fn is_event_complete(&self, event: usize) -> Result<bool> {
        match status!(cuEventQuery(to_pointer(event)))? {
            status if status == CUresult::CUDA_ERROR_NOT_READY as c_int => Ok(false),
            status => check_status("cuEventQuery", status).map(|()| true),
        }
    }

    fn uses_dependent_launch(&self) -> bool {
        self.uses_dependent_launch
    }

    unsafe fn launch_dependent_kernel(
        &self,
        stream: Stream,
        function: usize,
        [x, y]: [u32; 2],
        threads: u32,
        shared_bytes: u32,
        params: &mut [*mut std::ffi::c_void],
    ) -> Result<()> {
        let mut attribute: sys::CUlaunchAttribute = mem::zeroed();
        attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: to_pointer(stream.0),
            attrs: &raw mut attribute,
            numAttrs: 1,
        };
        call!(cuLaunchKernelEx(&raw const config, to_pointer(function), params.as_mut_ptr(), ptr::null_mut()))
    }

    fn max_capture_streams(&self) -> usize {
        crate::streams::MAX_STREAMS
    }

    fn retains_launched_graphs(&self) -> bool {
        true
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        call!(cuStreamBeginCapture_v2(to_pointer(stream.0), CAPTURE_MODE))
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<usize> {
        create_handle(|graph| call!(cuStreamEndCapture(to_pointer(stream.0), graph)))
    }

    unsafe fn instantiate_graph(&self, graph: usize) -> Result<usize> {
        create_handle(|executable| call!(cuGraphInstantiateWithFlags(executable, to_pointer(graph), 0)))
    }

    unsafe fn create_condition(&self, stream: Stream) -> Result<u64> {
        let graph = CaptureInfo::query(stream)?.graph;
        read_out_param(0, |handle| call!(cuGraphConditionalHandleCreate(handle, graph, to_pointer(self.handle), 0, 0)))
    }

    unsafe fn add_conditional_node(&self, stream: Stream, condition: u64, is_loop: bool) -> Result<usize> {
        use sys::CUgraphConditionalNodeType::{CU_GRAPH_COND_TYPE_IF, CU_GRAPH_COND_TYPE_WHILE};
        let CaptureInfo { graph, dependencies, edges, dependency_count } = CaptureInfo::query(stream)?;
        let mut params: sys::CUgraphNodeParams = mem::zeroed();
        params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
        params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle: condition,
            type_: if is_loop { CU_GRAPH_COND_TYPE_WHILE } else { CU_GRAPH_COND_TYPE_IF },
            size: 1,
            phGraph_out: ptr::null_mut(),
            ctx: to_pointer(self.handle),
        };
        let mut node = ptr::null_mut();
        call!(cuGraphAddNode_v2(&raw mut node, graph, dependencies, edges, dependency_count, &raw mut params))?;
        let flags = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        call!(cuStreamUpdateCaptureDependencies_v2(to_pointer(stream.0), &raw mut node, ptr::null(), 1, flags))?;
        Ok((*params.__bindgen_anon_1.conditional.phGraph_out).expose_provenance())
    }

    unsafe fn begin_body_capture(&self, stream: Stream, body: usize) -> Result<()> {
        let (stream, body) = (to_pointer(stream.0), to_pointer(body));
        call!(cuStreamBeginCaptureToGraph(stream, body, ptr::null(), ptr::null(), 0, CAPTURE_MODE))
    }
}

/// The graph that a stream is capturing, and the nodes that its next one follows. Any call on the stream invalidates it.
struct CaptureInfo {
    graph: sys::CUgraph,
    dependencies: *const sys::CUgraphNode,
    edges: *const sys::CUgraphEdgeData,
    dependency_count: usize,
}

impl CaptureInfo {
    unsafe fn query(stream: Stream) -> Result<Self> {
        let (mut info, mut status): (Self, _) =
            (mem::zeroed(), sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        call!(cuStreamGetCaptureInfo_v3(
            to_pointer(stream.0),
            &raw mut status,
            ptr::null_mut(),
            &raw mut info.graph,
            &raw mut info.dependencies,
            &raw mut info.edges,
            &raw mut info.dependency_count
        ))?;
        let is_active = status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        if is_active { Ok(info) } else { Err(Error::internal(format_args!("the capture's status is {status:?}"))) }
    }
}
