//! The interface that each vendor implements: memory, kernels and one stream per device.
//!
//! A device executes work in the order in which any threads enqueued it. So memory may be reused as soon as its last
//! use has been enqueued (stream-ordered allocation). Enqueued work never waits for the host.

use std::mem::MaybeUninit;
use std::sync::Arc;

use ferro_backend::{Error, OptionValue, PinnedMemory, Result};
use ferro_gpu_compiler::{GpuInfo, KernelSource, VendorCall};
use rustc_hash::FxHashMap;

use crate::streams::MemoryAccess;

/// A device address. It supports byte offsets within an allocation.
pub type Address = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceSpan {
    pub address: Address,
    pub bytes: usize,
}

/// A vendor's stream handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub usize);

/// Blocks until the work that was enqueued before its creation has finished.
pub type Fence = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Returns, without blocking, whether the work that was enqueued before its creation has finished.
pub type CompletionProbe = Box<dyn Fn() -> Result<bool> + Send>;

/// Waits for a device-to-host transfer, and passes its bytes to the callback.
pub type PendingDownload = Box<dyn FnOnce(&mut dyn FnMut(&[u8])) -> Result<()> + Send>;

/// Initialises every byte of an upload's staging buffer.
pub type UploadWriter<'a> = &'a mut dyn FnMut(&mut [MaybeUninit<u8>]);

pub struct DeviceProperties {
    pub name: String,
    /// The index among all of the machine's devices, including those that the client does not use.
    pub ordinal: usize,
    /// `None` if the driver does not report it.
    pub memory_bytes: Option<usize>,
    pub limits: GpuInfo,
    pub attributes: Vec<(String, OptionValue)>,
}

pub trait Allocator: Send + Sync {
    /// The memory is aligned to 256 bytes. Too little of it is a `RESOURCE_EXHAUSTED` error.
    fn allocate(&self, bytes: usize) -> Result<Address>;

    /// # Safety
    /// The address came from [`Self::allocate`], and only work that is queued already uses it.
    unsafe fn free(&self, address: Address);

    /// Whether [`Self::free`] waits for the device. A background thread must not do that: it could block a collective.
    fn is_free_blocking(&self) -> bool {
        true
    }

    /// Returns freed memory to the system, if the allocator defers that.
    fn flush_freed(&self) {}
}

/// An operation that can be enqueued: a kernel launch, a library call, a copy or a graph.
pub trait Command: Send + Sync {
    /// The size of the workspace that it takes as an extra, last argument.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Whether it may be captured in a graph.
    fn is_capturable(&self) -> bool {
        true
    }

    /// # Safety
    /// `args` are device arrays of the types that it was planned for. `stream` is its device's stream, or a capture
    /// stream of that device.
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()>;
}

pub type CandidateBuilder = Box<dyn Fn() -> Result<Arc<dyn Command>>>;

/// The implementations that a library offers for one call.
pub struct LibraryCandidates {
    /// The name and the version, which together with the device determine the candidates and their order.
    pub library: String,
    /// In the library's order of preference.
    pub builders: Vec<CandidateBuilder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConditionId(pub usize);

/// The driver's handles for the conditions of the graph that is being captured.
pub type ConditionHandles = FxHashMap<ConditionId, u64>;
pub type EnqueueNode<'a> = Box<dyn Fn(Stream, &ConditionHandles) -> Result<()> + 'a>;

/// A node of a graph that is to be captured. It follows the earlier nodes whose accesses conflict with its own.
#[cfg_attr(not(any(feature = "cuda", feature = "rocm")), expect(dead_code, reason = "wgpu has no graphs"))]
pub enum GraphNode<'a> {
    Command(Vec<MemoryAccess>, EnqueueNode<'a>),
    /// Runs `body` if, or while, `condition` holds. An earlier node of this graph must have set it.
    Conditional {
        condition: ConditionId,
        is_loop: bool,
        body: Vec<GraphNode<'a>>,
    },
}

/// An access that conflicts with every other.
pub const WRITE_ALL_MEMORY: MemoryAccess = (0..Address::MAX, true);

impl<'a> GraphNode<'a> {
    /// A command that is ordered with all other nodes.
    pub fn make_barrier(enqueue: impl Fn(Stream, &ConditionHandles) -> Result<()> + 'a) -> Self {
        Self::Command(vec![WRITE_ALL_MEMORY], Box::new(enqueue))
    }
}

pub trait LoadedKernel: Send + Sync {
    /// # Safety
    /// As for [`Command::enqueue`].
    unsafe fn launch(&self, stream: Stream, grid: [u32; 2], args: &[DeviceSpan]) -> Result<()>;
}

pub trait GpuDevice: Allocator {
    fn properties(&self) -> &DeviceProperties;

    /// Compiles and loads a kernel. It is called from many threads concurrently.
    fn load_kernel(&self, source: &KernelSource) -> Result<Arc<dyn LoadedKernel>>;

    /// The implementations of `call`, if an installed vendor library has any.
    fn list_candidates(&self, _call: &VendorCall) -> Option<LibraryCandidates> {
        None
    }

    /// An allocator of host memory that this device's copies access at the same address, if it has one.
    fn get_host_allocator(&self) -> Option<Arc<dyn Allocator>> {
        None
    }

    /// Page-locks host memory for all devices of this vendor, if they can copy from it directly.
    ///
    /// # Safety
    /// `address` is valid for `bytes` bytes until the result is dropped.
    unsafe fn pin_host_memory(&self, _address: usize, _bytes: usize) -> Result<PinnedMemory> {
        Ok(Box::new(()))
    }

    /// The device's stream. If the vendor has no streams, only this device's own commands accept the handle.
    fn stream(&self) -> Stream;

    /// Whether other libraries in the process can use its addresses and streams.
    fn supports_interop(&self) -> bool {
        false
    }

    /// Makes the device current on this thread, and returns its stream for another library to use.
    fn share_stream(&self) -> Result<Stream> {
        Err(make_no_streams_error())
    }

    /// Makes later work on `other` wait for all work that is enqueued on this device.
    ///
    /// # Safety
    /// `other` is a live stream of this vendor.
    unsafe fn order_before_stream(&self, _other: Stream) -> Result<()> {
        Err(make_no_streams_error())
    }

    /// Makes later work on this device wait for all work that is enqueued on `other`.
    ///
    /// # Safety
    /// `other` is a stream of this device.
    unsafe fn order_after_stream(&self, _other: Stream) -> Result<()> {
        Err(make_no_streams_error())
    }

    fn create_probe(&self) -> Result<CompletionProbe> {
        Err(make_no_streams_error())
    }

    /// Enqueues a memset of `span` to zero.
    ///
    /// # Safety
    /// `span` is inside a buffer of this device.
    unsafe fn fill_zeros(&self, _span: DeviceSpan) -> Result<()> {
        Err(make_no_streams_error())
    }

    /// Captures `nodes` into a graph, which takes no arguments.
    fn capture_graph(&self, _nodes: &[GraphNode<'_>]) -> Result<Arc<dyn Command>> {
        Err(make_no_streams_error())
    }

    /// # Safety
    /// `to` is inside a buffer of this device. Without interop it starts at a multiple of 4 bytes, and is padded to one.
    unsafe fn upload(&self, to: DeviceSpan, fill: UploadWriter<'_>) -> Result<()>;

    /// # Safety
    /// `from` is inside a buffer of this device.
    unsafe fn download(&self, from: DeviceSpan) -> Result<PendingDownload>;

    /// Like [`Self::download`], but later work does not wait for it. If the source `is_ready`, it does not wait for
    /// earlier work either.
    ///
    /// # Safety
    /// `from` is inside a buffer of this device, which is neither written nor freed until the download has finished.
    unsafe fn download_concurrently(&self, from: DeviceSpan, _is_ready: bool) -> Result<PendingDownload> {
        // SAFETY: the caller guarantees that `from` is inside a buffer of this device.
        unsafe { self.download(from) }
    }

    /// # Safety
    /// `from` and `to` start distinct buffers of this device, whose padding may be accessed too. With interop they may be
    /// any disjoint ranges of its memory or of pinned memory. `stream` is as for [`Command::enqueue`].
    unsafe fn copy(&self, stream: Stream, from: DeviceSpan, to: Address) -> Result<()>;

    /// The vendor's identifier of the device in a peer-to-peer copy.
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    fn peer_handle(&self) -> usize {
        0
    }

    /// Lets this device access the memory of `peer` directly. Otherwise the driver stages copies through the host.
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    fn enable_peer_access(&self, _peer: &dyn GpuDevice) {}

    /// Copies from the device `source`, ordered with the work of both devices.
    ///
    /// # Safety
    /// Both devices have the same vendor. `from` is a buffer of `source`, and `to` one of the same size on `self`.
    unsafe fn copy_from_peer(&self, source: &dyn GpuDevice, from: DeviceSpan, to: DeviceSpan) -> Result<()> {
        let mut contents = Vec::new();
        // SAFETY: the caller guarantees that `from` is a buffer of `source`, and `to` one of the same size on `self`.
        unsafe {
            source.download(from)?(&mut |bytes| contents.extend_from_slice(bytes))?;
            self.upload(to, &mut |target| _ = target.write_copy_of_slice(&contents))
        }
    }

    /// Also submits the work that has been enqueued so far.
    fn create_fence(&self) -> Result<Fence>;
}

pub fn make_no_streams_error() -> Error {
    Error::unimplemented("Vulkan and Metal devices share neither streams nor addresses with other libraries")
}
