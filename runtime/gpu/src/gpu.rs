//! One device with its memory pool, kernel cache and completion thread, and the transfers to and from it.

use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

use ferro_backend::{Error, Event, Result};

use crate::autotune::TuningMode;
use crate::completion::CompletionThread;
use crate::device::{Address, DeviceSpan, GpuDevice, PendingDownload, UploadWriter};
use crate::kernel_cache::KernelCache;
use crate::pool::{DeviceBlock, DevicePool, PoolPolicy};

/// Set before collectives are aborted. They then finish without their results, so all later results are invalid.
pub type FatalError = Arc<OnceLock<Error>>;

pub struct Gpu {
    /// Declared first, so that dropping it waits for the device before the other fields are dropped.
    pub completion: CompletionThread,
    /// Waits for downloads, which need not wait for the fences that were submitted before them.
    pub download_completion: CompletionThread,
    pub device: Arc<dyn GpuDevice>,
    pub pool: Arc<DevicePool>,
    /// For arrays in host memory.
    pub host_pool: Option<Arc<DevicePool>>,
    pub tuning_mode: TuningMode,
    /// Shared by all devices of a client.
    fatal_error: FatalError,
    pub kernels: KernelCache,
}

impl Gpu {
    pub fn new(
        device: Arc<dyn GpuDevice>,
        policy: PoolPolicy,
        tuning_mode: TuningMode,
        fatal_error: FatalError,
    ) -> Result<Arc<Self>> {
        crate::profile::register_device(&device);
        let host_policy = PoolPolicy { max_pool_bytes: usize::MAX, ..policy };
        Ok(Arc::new(Self {
            completion: CompletionThread::start()?,
            download_completion: CompletionThread::start()?,
            pool: DevicePool::new(device.clone(), policy),
            host_pool: device.get_host_allocator().map(|allocator| DevicePool::new(allocator, host_policy)),
            device,
            tuning_mode,
            fatal_error,
            kernels: KernelCache::default(),
        }))
    }

    /// Returns an event that completes when all enqueued work has finished. `keep_alive` is dropped after that.
    pub fn record_completion(&self, keep_alive: impl Send + 'static) -> Result<Event> {
        let (wait, fatal_error) = (self.device.create_fence()?, self.fatal_error.clone());
        Ok(self
            .completion
            .submit_fence(Arc::new(move || wait().and_then(|()| check_fatal_error(&fatal_error))), keep_alive))
    }

    /// # Safety
    /// `span` is inside a buffer of this device.
    pub unsafe fn download(&self, span: DeviceSpan) -> Result<PendingDownload> {
        // SAFETY: the caller guarantees that `span` is inside a buffer of this device.
        Ok(self.add_fatal_error_check(unsafe { self.device.download(span)? }))
    }

    /// Makes `download` fail, without passing on its bytes, if collectives were aborted before it finished.
    pub fn add_fatal_error_check(&self, download: PendingDownload) -> PendingDownload {
        let fatal_error = self.fatal_error.clone();
        Box::new(move |consume| {
            let mut outcome = Ok(());
            download(&mut |bytes| outcome = check_fatal_error(&fatal_error).map(|()| consume(bytes))).and(outcome)
        })
    }

    /// Downloads `span`, and blocks until its bytes have been passed to `consume`.
    ///
    /// # Safety
    /// `span` is inside a buffer of this device.
    pub unsafe fn read_blocking(&self, span: DeviceSpan, consume: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: the caller guarantees that `span` is inside a buffer of this device.
        unsafe { self.download(span)?(consume) }
    }

    /// # Safety
    /// As for [`GpuDevice::copy`], but `from` may be empty.
    pub unsafe fn copy(&self, from: DeviceSpan, to: Address) -> Result<()> {
        // SAFETY: the caller guarantees that `from` and `to` start distinct buffers of this device.
        if from.bytes == 0 { Ok(()) } else { unsafe { self.device.copy(self.device.stream(), from, to) } }
    }

    pub fn upload(&self, bytes: usize, fill: UploadWriter<'_>) -> Result<DeviceBlock> {
        let block = self.pool.allocate(bytes)?;
        if bytes > 0 {
            // SAFETY: `block` was just allocated on this device.
            unsafe { self.device.upload(block.span(), fill)? };
        }
        Ok(block)
    }
}

pub fn check_fatal_error(fatal_error: &FatalError) -> Result<()> {
    fatal_error.get().cloned().map_or(Ok(()), Err)
}

/// A writer that uploads a copy of `bytes`.
pub fn make_copy_writer(bytes: &[u8]) -> impl FnMut(&mut [MaybeUninit<u8>]) {
    move |target| _ = target.write_copy_of_slice(bytes)
}
