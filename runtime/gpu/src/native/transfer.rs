//! Transfers between the host and a device, through pinned memory.
//!
//! A large upload and the download of an array have their own streams, so that they overlap with kernels. The
//! destination of an upload may still be in use by enqueued kernels. So the upload goes to a staging block on the
//! device, and the compute stream copies it from there, which takes about 1% of the time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, ptr, slice};

use ferro_backend::Result;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::{Driver, NativeAllocator, OwnedHandle, ResourceKind, StreamEvent};
use crate::device::{DeviceSpan, PendingDownload, Stream, UploadWriter};
use crate::pool::{DeviceBlock, DevicePool, PoolPolicy};

/// Larger pinned blocks are not cached, since the system cannot page them out. A batch of images must fit, because
/// pinning is slow and unpinning synchronises the device.
const MAX_CACHED_PINNED_BYTES: usize = 1 << 30;
/// A smaller upload takes less time than the events that would overlap it.
const MIN_OVERLAPPED_UPLOAD_BYTES: usize = 1 << 20;
/// The staging blocks on the device take at most the device's memory divided by this.
const DEVICE_STAGING_DIVISOR: usize = 128;

pub struct Transfers {
    uploads: Mutex<VecDeque<StagedTransfer>>,
    host_staging: Arc<DevicePool>,
    device_staging: Arc<DevicePool>,
    compute_stream: Arc<OwnedHandle>,
    upload_stream: OwnedHandle,
    download_stream: OwnedHandle,
    driver: Arc<dyn Driver>,
}

/// Staging blocks that the device may access until `event` completes. They are leaked if that is not known to have
/// happened, since their pool would otherwise give them to another transfer.
struct StagedTransfer {
    /// `None` until the transfer is enqueued.
    event: Option<StreamEvent>,
    blocks: SmallVec<[DeviceBlock; 2]>,
}

impl Transfers {
    pub fn new(driver: &Arc<dyn Driver>, compute_stream: Arc<OwnedHandle>, memory_bytes: usize) -> Result<Self> {
        let create_stream = || OwnedHandle::new(driver, ResourceKind::Stream, |driver| driver.create_stream());
        let create_pool = |kind, max_pool_bytes, max_cached_block_bytes| {
            let allocator = Arc::new(NativeAllocator { driver: driver.clone(), kind, stream: None });
            DevicePool::new(allocator, PoolPolicy { max_pool_bytes, max_cached_block_bytes })
        };
        Ok(Self {
            uploads: Mutex::default(),
            host_staging: create_pool(ResourceKind::PinnedMemory, usize::MAX, MAX_CACHED_PINNED_BYTES),
            device_staging: create_pool(ResourceKind::Memory, memory_bytes / DEVICE_STAGING_DIVISOR, usize::MAX),
            compute_stream,
            upload_stream: create_stream()?,
            download_stream: create_stream()?,
            driver: driver.clone(),
        })
    }

    pub fn release_finished_uploads(&self) {
        let is_finished =
            |upload: &mut StagedTransfer| upload.event.iter().all(|event| event.is_complete().unwrap_or(true));
        let mut uploads = self.uploads.lock();
        while uploads.pop_front_if(is_finished).is_some() {}
    }

    /// # Safety
    /// `to` is inside a buffer of this device.
    pub unsafe fn upload(&self, to: DeviceSpan, fill: UploadWriter<'_>) -> Result<()> {
        self.release_finished_uploads();
        let host_block = self.host_staging.allocate(to.bytes)?;
        let mut from = host_block.span().address;
        // SAFETY: `host_block` is host memory of `to.bytes` bytes, which no transfer uses.
        fill(unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(from as usize), to.bytes) });
        let (compute_stream, upload_stream) = (Stream(self.compute_stream.handle), Stream(self.upload_stream.handle));
        let (driver, mut transfer) =
            (self.compute_stream.enter_driver()?, StagedTransfer { event: None, blocks: smallvec![host_block] });
        // SAFETY: `self` owns the streams, and `transfer` keeps the blocks until the last copy has finished.
        unsafe {
            if to.bytes >= MIN_OVERLAPPED_UPLOAD_BYTES
                && let Ok(device_block) = self.device_staging.allocate(to.bytes)
            {
                let host_address = mem::replace(&mut from, device_block.span().address);
                transfer.blocks.push(device_block);
                driver.copy(upload_stream, host_address, from, to.bytes)?;
                StreamEvent::record(&self.driver, upload_stream)?.block_stream(compute_stream)?;
            }
            driver.copy(compute_stream, from, to.address, to.bytes)?;
            transfer.event = Some(StreamEvent::record(&self.driver, compute_stream)?);
        }
        self.uploads.lock().push_back(transfer);
        Ok(())
    }

    /// Returns the stream for downloads that overlap with kernels. Unless the source `is_ready`, the stream first waits
    /// for the work that is enqueued now.
    pub fn prepare_download_stream(&self, is_ready: bool) -> Result<Stream> {
        let stream = Stream(self.download_stream.handle);
        if !is_ready {
            // SAFETY: `self` owns both streams.
            unsafe { StreamEvent::record(&self.driver, Stream(self.compute_stream.handle))?.block_stream(stream)? };
        }
        Ok(stream)
    }

    /// # Safety
    /// `stream` belongs to this device, and `from` is inside one of its buffers when `stream` reaches the copy.
    pub unsafe fn download(&self, stream: Stream, from: DeviceSpan) -> Result<PendingDownload> {
        let mut transfer = StagedTransfer { event: None, blocks: smallvec![self.host_staging.allocate(from.bytes)?] };
        // SAFETY: the block has `from.bytes` bytes, and `transfer` keeps it until the copy has finished.
        unsafe {
            let to = transfer.blocks[0].span().address;
            self.compute_stream.enter_driver()?.copy(stream, from.address, to, from.bytes)?;
            transfer.event = Some(StreamEvent::record(&self.driver, stream)?);
        }
        Ok(Box::new(move |consume| {
            transfer.event.iter().try_for_each(StreamEvent::wait)?;
            let DeviceSpan { address, bytes } = transfer.blocks[0].span();
            // SAFETY: the copy has finished, so all `bytes` bytes of the block are initialised.
            consume(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), bytes) });
            Ok(())
        }))
    }
}

impl Drop for StagedTransfer {
    fn drop(&mut self) {
        if self.event.as_ref().is_none_or(|event| event.wait().is_err()) {
            mem::forget(mem::take(&mut self.blocks));
        }
    }
}
