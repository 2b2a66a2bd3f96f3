//! The calls that CUDA's driver and HIP's runtime have in common.

use std::ffi::CStr;
use std::sync::Arc;

use ferro_backend::{Error, Result};

use crate::device::{Address, Stream};

/// The kinds of resource that a driver creates and destroys.
#[derive(Clone, Copy)]
pub enum ResourceKind {
    Memory,
    PinnedMemory,
    /// The caller's host memory, while it is page-locked.
    RegisteredMemory,
    Stream,
    Event,
    Module,
    Graph,
    GraphExecutable,
}

/// The driver of one device. Each method makes one or two vendor calls, and requires that [`Self::make_current`] has
/// made this device current on this thread.
///
/// The `unsafe` methods require that each handle is live and of the right kind, and that each address stays valid until
/// the work that uses it has finished.
pub trait Driver: Send + Sync {
    /// Makes the device current on this thread.
    fn make_current(&self) -> Result<()>;

    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Page-locked host memory, which the device accesses at the same address.
    fn allocate_pinned(&self, bytes: usize) -> Result<usize>;

    /// Page-locks host memory for every device.
    unsafe fn register_host_memory(&self, address: usize, bytes: usize) -> Result<()>;

    /// A stream that does not synchronise with the default stream.
    fn create_stream(&self) -> Result<usize>;

    /// An event on which [`Self::synchronize_event`] sleeps instead of spinning.
    fn create_event(&self) -> Result<usize>;

    unsafe fn destroy(&self, kind: ResourceKind, handle: usize) -> Result<()>;

    unsafe fn copy(&self, stream: Stream, from: Address, to: Address, bytes: usize) -> Result<()>;

    fn peer_handle(&self) -> usize;

    /// Maps the memory of the device whose [`Self::peer_handle`] is `peer`. Succeeds if it is mapped already.
    unsafe fn enable_peer_access(&self, peer: usize) -> Result<()>;

    /// Copies from the device whose [`Self::peer_handle`] is `peer`.
    unsafe fn copy_from_peer(
        &self,
        stream: Stream,
        peer: usize,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()>;

    unsafe fn fill_zeros(&self, stream: Stream, address: Address, bytes: usize) -> Result<()>;

    unsafe fn record_event(&self, event: usize, stream: Stream) -> Result<()>;

    unsafe fn is_event_complete(&self, event: usize) -> Result<bool>;

    unsafe fn synchronize_event(&self, event: usize) -> Result<()>;

    unsafe fn stream_wait_event(&self, stream: Stream, event: usize) -> Result<()>;

    /// `image` is the output of the vendor's compiler.
    unsafe fn load_module(&self, image: &[u8]) -> Result<usize>;

    unsafe fn get_function(&self, module: usize, name: &CStr) -> Result<usize>;

    /// Lets launches of `function` allocate `bytes` of shared memory. Only CUDA requires this.
    unsafe fn allow_dynamic_shared_memory(&self, _function: usize, _bytes: u32) -> Result<()> {
        Ok(())
    }

    /// Each of `params` points to the value of one parameter.
    unsafe fn launch_kernel(
        &self,
        stream: Stream,
        function: usize,
        grid: [u32; 2],
        threads: u32,
        shared_bytes: u32,
        params: &mut [*mut std::ffi::c_void],
    ) -> Result<()>;

    /// Whether kernels use programmatic dependent launch: one may start before its predecessor has finished.
    fn uses_dependent_launch(&self) -> bool {
        false
    }

    /// As [`Self::launch_kernel`], for a kernel that itself waits for its predecessor.
    unsafe fn launch_dependent_kernel(
        &self,
        _stream: Stream,
        _function: usize,
        _grid: [u32; 2],
        _threads: u32,
        _shared_bytes: u32,
        _params: &mut [*mut std::ffi::c_void],
    ) -> Result<()> {
        Err(Error::unimplemented("this driver has no programmatic dependent launch"))
    }

    /// The number of streams that one graph capture may use.
    fn max_capture_streams(&self) -> usize;

    /// Whether a graph may be destroyed while a launch of it is pending.
    fn retains_launched_graphs(&self) -> bool;

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()>;

    /// Returns the graph.
    unsafe fn end_capture(&self, stream: Stream) -> Result<usize>;

    /// Returns an executable, which does not refer to `graph`.
    unsafe fn instantiate_graph(&self, graph: usize) -> Result<usize>;

    /// Creates a condition for a node of the graph that `stream` is capturing.
    unsafe fn create_condition(&self, _stream: Stream) -> Result<u64> {
        Err(make_no_conditionals_error())
    }

    /// Appends an `if` or `while` node to the capture on `stream`. Returns its empty body, which the node owns.
    unsafe fn add_conditional_node(&self, _stream: Stream, _condition: u64, _is_loop: bool) -> Result<usize> {
        Err(make_no_conditionals_error())
    }

    /// Begins a capture into the body of a conditional node.
    unsafe fn begin_body_capture(&self, _stream: Stream, _body: usize) -> Result<()> {
        Err(make_no_conditionals_error())
    }

    unsafe fn launch_graph(&self, stream: Stream, graph: usize) -> Result<()>;
}

fn make_no_conditionals_error() -> Error {
    Error::unimplemented("this driver has no conditional graph nodes")
}

/// The methods of [`Driver`] whose functions differ between vendors only in name. They use the `call!` in scope.
macro_rules! common_methods {
    ($record:ident, $wait:ident, $stream_wait_event:ident, $load:ident, $function:ident, $launch:ident, $launch_graph:ident) => {
        unsafe fn record_event(&self, event: usize, stream: Stream) -> Result<()> {
            call!($record(to_pointer(event), to_pointer(stream.0)))
        }

        unsafe fn synchronize_event(&self, event: usize) -> Result<()> {
            call!($wait(to_pointer(event)))
        }

        unsafe fn stream_wait_event(&self, stream: Stream, event: usize) -> Result<()> {
            call!($stream_wait_event(to_pointer(stream.0), to_pointer(event), 0))
        }

        unsafe fn load_module(&self, image: &[u8]) -> Result<usize> {
            create_handle(|module| call!($load(module, image.as_ptr().cast())))
        }

        unsafe fn get_function(&self, module: usize, name: &CStr) -> Result<usize> {
            create_handle(|function| call!($function(function, to_pointer(module), name.as_ptr())))
        }

        unsafe fn launch_kernel(
            &self,
            stream: Stream,
            function: usize,
            [x, y]: [u32; 2],
            threads: u32,
            shared_bytes: u32,
            params: &mut [*mut std::ffi::c_void],
        ) -> Result<()> {
            let (function, stream, params) = (to_pointer(function), to_pointer(stream.0), params.as_mut_ptr());
            call!($launch(function, x, y, 1, threads, 1, 1, shared_bytes, stream, params, ptr::null_mut()))
        }

        unsafe fn launch_graph(&self, stream: Stream, graph: usize) -> Result<()> {
            call!($launch_graph(to_pointer(graph), to_pointer(stream.0)))
        }
    };
}
pub(crate) use common_methods;

/// A handle that is destroyed when this is dropped.
pub struct OwnedHandle {
    driver: Arc<dyn Driver>,
    kind: ResourceKind,
    pub handle: usize,
}

impl OwnedHandle {
    /// `create` returns a new handle of `kind`.
    pub fn new(
        driver: &Arc<dyn Driver>,
        kind: ResourceKind,
        create: impl FnOnce(&dyn Driver) -> Result<usize>,
    ) -> Result<Self> {
        driver.make_current()?;
        Ok(Self { handle: create(&**driver)?, driver: driver.clone(), kind })
    }

    /// Makes the device current, and returns its driver.
    pub fn enter_driver(&self) -> Result<&dyn Driver> {
        self.driver.make_current().map(|()| &*self.driver)
    }
}

impl Drop for OwnedHandle {
    /// Fails only if the device is lost or the process is exiting, and then the resource is gone already.
    fn drop(&mut self) {
        // SAFETY: `self` owns the handle, which is of `self.kind`.
        _ = self.enter_driver().and_then(|driver| unsafe { driver.destroy(self.kind, self.handle) });
    }
}
