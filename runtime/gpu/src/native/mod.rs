//! The device implementation that CUDA and ROCm share, above [`Driver`].

mod driver;
mod event;
mod graph;
mod transfer;

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

pub(crate) use driver::common_methods;
pub use driver::{Driver, OwnedHandle, ResourceKind};
use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{ENTRY_POINT, KernelSource, VendorCall};
use ferro_trace::warn_once;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use self::event::StreamEvent;
use self::graph::GraphCapturer;
use self::transfer::Transfers;
use crate::device::{
    Address, Allocator, Command, CompletionProbe, DeviceProperties, DeviceSpan, Fence, GpuDevice, GraphNode,
    LibraryCandidates, LoadedKernel, PendingDownload, Stream, UploadWriter,
};
use crate::toolchain::RuntimeCompiler;

/// Lists the implementations of a call in the vendor's libraries.
pub type LibraryPlanner = Box<dyn Fn(&dyn GpuDevice, &VendorCall) -> Option<LibraryCandidates> + Send + Sync>;

pub struct NativeDevice {
    /// Declared first, so that the library handles are destroyed before the streams that they refer to.
    libraries: LibraryPlanner,
    transfers: Transfers,
    stream: Arc<OwnedHandle>,
    capturer: Mutex<GraphCapturer>,
    driver: Arc<dyn Driver>,
    properties: DeviceProperties,
    compiler: RuntimeCompiler,
    /// The peer handles of the devices to which access has been requested.
    peers: Mutex<FxHashSet<usize>>,
}

/// Allocates device memory or pinned memory.
struct NativeAllocator {
    driver: Arc<dyn Driver>,
    kind: ResourceKind,
    /// The stream whose enqueued work may still use a block that is freed.
    stream: Option<Arc<OwnedHandle>>,
}

struct NativeKernel {
    module: OwnedHandle,
    /// HIP does not guarantee that it copies the image.
    _image: Vec<u8>,
    handle: usize,
    thread_count: u32,
    shared_bytes: u32,
}

impl NativeDevice {
    pub fn new(
        driver: Arc<dyn Driver>,
        properties: DeviceProperties,
        compiler: RuntimeCompiler,
        libraries: LibraryPlanner,
    ) -> Result<Self> {
        let stream = Arc::new(OwnedHandle::new(&driver, ResourceKind::Stream, |driver| driver.create_stream())?);
        let capturer = Mutex::new(GraphCapturer::new(&driver, stream.clone()));
        let transfers = Transfers::new(&driver, stream.clone(), properties.memory_bytes.unwrap_or(0))?;
        Ok(Self { transfers, peers: Mutex::default(), stream, capturer, driver, properties, compiler, libraries })
    }

    /// Records an event after all enqueued work.
    fn record_event(&self) -> Result<StreamEvent> {
        // SAFETY: `self` owns the stream.
        unsafe { StreamEvent::record(&self.driver, self.stream()) }
    }

    /// `image` is the output of `self.compiler` for `source`.
    fn load_image(&self, image: Vec<u8>, source: &KernelSource) -> Result<Arc<dyn LoadedKernel>> {
        let name = CString::new(ENTRY_POINT).map_err(Error::internal)?;
        // SAFETY: `image` is a complete output of the compiler; the cache verifies a checksum.
        let module =
            OwnedHandle::new(&self.driver, ResourceKind::Module, |driver| unsafe { driver.load_module(&image) })?;
        // SAFETY: the module has just been loaded.
        let handle = unsafe { self.driver.get_function(module.handle, &name)? };
        let shared_bytes = source.dynamic_shared_bytes;
        if shared_bytes > 0 {
            // SAFETY: `handle` is a function of that module.
            unsafe { self.driver.allow_dynamic_shared_memory(handle, shared_bytes)? };
        }
        Ok(Arc::new(NativeKernel { module, _image: image, handle, thread_count: source.thread_count, shared_bytes }))
    }

    fn make_allocator(&self, kind: ResourceKind) -> NativeAllocator {
        NativeAllocator { driver: self.driver.clone(), kind, stream: Some(self.stream.clone()) }
    }
}

impl Allocator for NativeDevice {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.make_allocator(ResourceKind::Memory).allocate(bytes)
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: `address` came from an equal allocator.
        unsafe { self.make_allocator(ResourceKind::Memory).free(address) }
    }
}

impl GpuDevice for NativeDevice {
    fn properties(&self) -> &DeviceProperties {
        &self.properties
    }

    fn load_kernel(&self, source: &KernelSource) -> Result<Arc<dyn LoadedKernel>> {
        let dependent_source = self.driver.uses_dependent_launch().then(|| add_dependency_wait(source));
        let source = dependent_source.as_ref().unwrap_or(source);
        match self.compiler.read_cached(source).map(|image| self.load_image(image, source)) {
            Some(Ok(kernel)) => return Ok(kernel),
            Some(Err(error)) => warn_once!("cannot load a cached {} kernel, so it is recompiled: {error}", source.name),
            None => {}
        }
        self.load_image(self.compiler.compile(source)?, source)
    }

    fn list_candidates(&self, call: &VendorCall) -> Option<LibraryCandidates> {
        self.driver.make_current().ok()?;
        (self.libraries)(self, call)
    }

    fn get_host_allocator(&self) -> Option<Arc<dyn Allocator>> {
        Some(Arc::new(self.make_allocator(ResourceKind::PinnedMemory)))
    }

    unsafe fn pin_host_memory(&self, address: usize, bytes: usize) -> Result<ferro_backend::PinnedMemory> {
        // SAFETY: the caller keeps the memory valid until the handle is dropped.
        let register = |driver: &dyn Driver| unsafe { driver.register_host_memory(address, bytes) }.map(|()| address);
        Ok(Box::new(OwnedHandle::new(&self.driver, ResourceKind::RegisteredMemory, register)?))
    }

    fn stream(&self) -> Stream {
        Stream(self.stream.handle)
    }

    fn supports_interop(&self) -> bool {
        true
    }

    fn share_stream(&self) -> Result<Stream> {
        self.driver.make_current().map(|()| self.stream())
    }

    unsafe fn order_before_stream(&self, other: Stream) -> Result<()> {
        // SAFETY: the caller guarantees that `other` is a stream of this vendor.
        unsafe { self.record_event()?.block_stream(other) }
    }

    unsafe fn order_after_stream(&self, other: Stream) -> Result<()> {
        // SAFETY: the caller guarantees that `other` is a stream of this device.
        unsafe { StreamEvent::record(&self.driver, other)?.block_stream(self.stream()) }
    }

    fn create_probe(&self) -> Result<CompletionProbe> {
        let event = self.record_event()?;
        Ok(Box::new(move || event.is_complete()))
    }

    unsafe fn fill_zeros(&self, span: DeviceSpan) -> Result<()> {
        // SAFETY: the caller guarantees that `span` is inside a buffer of this device.
        unsafe { self.stream.enter_driver()?.fill_zeros(self.stream(), span.address, span.bytes) }
    }

    fn capture_graph(&self, nodes: &[GraphNode<'_>]) -> Result<Arc<dyn Command>> {
        Ok(Arc::new(self.capturer.lock().capture_graph(nodes)?))
    }

    unsafe fn upload(&self, to: DeviceSpan, fill: UploadWriter<'_>) -> Result<()> {
        // SAFETY: the caller guarantees that `to` is a buffer of this device.
        unsafe { self.transfers.upload(to, fill) }
    }

    unsafe fn download(&self, from: DeviceSpan) -> Result<PendingDownload> {
        // SAFETY: the caller guarantees that `from` is inside a buffer, whose reuse is ordered by this stream.
        unsafe { self.transfers.download(self.stream(), from) }
    }

    unsafe fn download_concurrently(&self, from: DeviceSpan, is_ready: bool) -> Result<PendingDownload> {
        // SAFETY: the caller guarantees that `from` stays valid until the download has finished.
        unsafe { self.transfers.download(self.transfers.prepare_download_stream(is_ready)?, from) }
    }

    unsafe fn copy(&self, stream: Stream, from: DeviceSpan, to: Address) -> Result<()> {
        // SAFETY: the caller guarantees that `stream` is live, and that `from` and `to` are valid for `from.bytes`
        // bytes.
        unsafe { self.stream.enter_driver()?.copy(stream, from.address, to, from.bytes) }
    }

    fn peer_handle(&self) -> usize {
        self.driver.peer_handle()
    }

    fn enable_peer_access(&self, peer: &dyn GpuDevice) {
        let (mut peers, handle) = (self.peers.lock(), peer.peer_handle());
        // SAFETY: `handle` belongs to `peer`, which is alive.
        let enable = || self.stream.enter_driver().and_then(|driver| unsafe { driver.enable_peer_access(handle) });
        if peers.insert(handle)
            && let Err(error) = enable()
        {
            let (own, other) = (self.properties.ordinal, peer.properties().ordinal);
            warn_once!("device {own} has no peer access to device {other}, so copies go through the host: {error}");
        }
    }

    unsafe fn copy_from_peer(&self, source: &dyn GpuDevice, from: DeviceSpan, to: DeviceSpan) -> Result<()> {
        // Peer access slows every later allocation, so it is enabled only for devices that exchange arrays.
        self.enable_peer_access(source);
        source.enable_peer_access(self);
        // SAFETY: the caller guarantees that `from` and `to` are buffers of the same size. The copy is ordered after
        // the work that writes `from`, and before any work that reuses its memory.
        unsafe {
            source.order_before_stream(self.stream())?;
            self.stream.enter_driver()?.copy_from_peer(
                self.stream(),
                source.peer_handle(),
                from.address,
                to.address,
                to.bytes,
            )?;
            self.order_before_stream(source.stream())
        }
    }

    fn create_fence(&self) -> Result<Fence> {
        self.transfers.release_finished_uploads();
        let event = self.record_event()?;
        Ok(Arc::new(move || event.wait()))
    }
}

impl Allocator for NativeAllocator {
    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.driver.make_current()?;
        Ok(match self.kind {
            ResourceKind::PinnedMemory => self.driver.allocate_pinned(bytes)?,
            _ => self.driver.allocate(bytes)?,
        } as Address)
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: `address` came from `allocate`, and the wait ensures that all uses of it have finished; drivers do
        // not guarantee to synchronise.
        let wait_and_free = || unsafe {
            self.stream
                .iter()
                .try_for_each(|stream| StreamEvent::record(&self.driver, Stream(stream.handle))?.wait())?;
            self.driver.make_current()?;
            self.driver.destroy(self.kind, address as usize)
        };
        _ = wait_and_free();
    }
}

impl LoadedKernel for NativeKernel {
    unsafe fn launch(&self, stream: Stream, grid: [u32; 2], args: &[DeviceSpan]) -> Result<()> {
        let mut params: SmallVec<[_; 16]> =
            args.iter().map(|arg| ptr::from_ref(&arg.address).cast_mut().cast()).collect();
        let driver = self.module.enter_driver()?;
        let launch = if driver.uses_dependent_launch() {
            <dyn Driver>::launch_dependent_kernel
        } else {
            <dyn Driver>::launch_kernel
        };
        // SAFETY: each of `params` points to the address of one of `args`, and the driver copies the values during the
        // call.
        unsafe { launch(driver, stream, self.handle, grid, self.thread_count, self.shared_bytes, &mut params) }
    }
}

/// Makes the kernel first wait for the memory writes of its predecessor, and then let its successor be scheduled.
fn add_dependency_wait(source: &KernelSource) -> KernelSource {
    const WAIT: &str = r#"
#ifdef __CUDA_ARCH__
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
"#;
    let (declarations, entry_point) = source.text.split_once(ENTRY_POINT).expect("a kernel has an entry point");
    // A load through a `__restrict__` pointer could be moved above the wait.
    let entry_point = entry_point.replacen('{', &format!("{{{WAIT}"), 1).replace("__restrict__", "");
    KernelSource { text: [declarations, ENTRY_POINT, &entry_point].concat(), ..source.clone() }
}

/// Returns the value that `call` writes through its output parameter.
pub fn read_out_param<T>(mut initial: T, call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    call(&raw mut initial).map(|()| initial)
}

/// Like [`read_out_param`], for a handle that is stored as an integer.
pub fn create_handle<T>(call: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<usize> {
    read_out_param(ptr::null_mut(), call).map(<*mut T>::expose_provenance)
}

pub fn to_pointer<T>(handle: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(handle)
}

/// The NUL-terminated string in `chars`.
pub fn read_c_string(chars: &[std::ffi::c_char]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(chars.iter().map(|&c| c as u8).take_while(|&c| c != 0))).into_owned()
}
