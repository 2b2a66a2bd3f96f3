//! Arrays in device memory, and the ownership of that memory.

use std::ops::Range;
use std::sync::Arc;

use ferro_backend::{Event, ExternalMemory, HostArray, MemoryKind, Result};
use parking_lot::Mutex;

use crate::device::DeviceSpan;
use crate::gpu::Gpu;
use crate::pool::DeviceBlock;

/// A device without interop uploads only whole words of this size.
const UPLOAD_WORD_BYTES: usize = 4;

/// The work that computes an array is enqueued before the array is returned, so later work on its device need not wait
/// for `ready`.
#[derive(Clone)]
pub struct DeviceArray {
    pub storage: Arc<DeviceStorage>,
    pub ready: Event,
}

pub struct DeviceStorage {
    pub gpu: Arc<Gpu>,
    pub span: DeviceSpan,
    owner: StorageOwner,
}

enum StorageOwner {
    Pool {
        _block: DeviceBlock,
    },
    /// A block of the pool of host memory.
    Host {
        _block: DeviceBlock,
    },
    /// External memory, which no program writes. `None` only during `drop`.
    External(Option<ExternalMemory>),
}

impl DeviceStorage {
    pub fn from_external(gpu: &Arc<Gpu>, bytes: usize, memory: ExternalMemory) -> Arc<Self> {
        let span = DeviceSpan { address: memory.address().expose_provenance() as u64, bytes };
        Arc::new(Self { gpu: gpu.clone(), span, owner: StorageOwner::External(Some(memory)) })
    }

    pub fn allocate(gpu: &Arc<Gpu>, bytes: usize) -> Result<Arc<Self>> {
        Self::allocate_in(gpu, MemoryKind::Device, bytes)
    }

    /// Both host kinds are pinned memory. A device that cannot address any uses its own memory for them.
    pub fn allocate_in(gpu: &Arc<Gpu>, kind: MemoryKind, bytes: usize) -> Result<Arc<Self>> {
        let host_pool = gpu.host_pool.as_ref().filter(|_| kind != MemoryKind::Device);
        let block = host_pool.unwrap_or(&gpu.pool).allocate(bytes)?;
        let span = block.span();
        let owner = if host_pool.is_some() {
            StorageOwner::Host { _block: block }
        } else {
            StorageOwner::Pool { _block: block }
        };
        Ok(Arc::new(Self { gpu: gpu.clone(), span, owner }))
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.owner, StorageOwner::Host { .. })
    }

    pub fn is_read_only(&self) -> bool {
        matches!(&self.owner, StorageOwner::External(Some(memory)) if !memory.is_writable())
    }

    pub fn get_subspan(&self, range: Range<usize>) -> DeviceSpan {
        DeviceSpan { address: self.span.address + range.start as u64, bytes: range.len() }
    }

    /// Enqueues a copy of `host` to `offset`, which has no staging copy if `host` can be adopted.
    ///
    /// # Safety
    /// The range is inside this storage, and nothing else accesses it until the event is ready. `host` can be adopted
    /// only if it is pinned.
    pub unsafe fn write(&self, offset: usize, mut host: HostArray<'_>) -> Result<Event> {
        static PARTIAL_WORD_LOCK: Mutex<()> = Mutex::new(());
        let (gpu, bytes, is_native) = (&self.gpu, host.shape().bytes(), self.gpu.device.supports_interop());
        let (end, span) = (offset + bytes, self.get_subspan(offset..offset + bytes));
        let words = offset - offset % UPLOAD_WORD_BYTES..end.next_multiple_of(UPLOAD_WORD_BYTES).min(self.span.bytes);
        let pinned = is_native.then(|| host.adopt(1)).flatten();
        // SAFETY: `span` and `words` are inside this storage, and `pinned` is kept until its copy has finished.
        unsafe {
            if bytes == 0 {
                return Ok(Event::READY);
            } else if let Some(pinned) = &pinned {
                gpu.copy(DeviceSpan { address: pinned.address().expose_provenance() as u64, bytes }, span.address)?;
            } else if is_native || words == (offset..end) {
                gpu.device.upload(span, &mut |target| host.copy_to(target))?;
            } else {
                // Another write may share the first or the last word.
                let (_guard, mut previous) = (PARTIAL_WORD_LOCK.lock(), Vec::new());
                gpu.read_blocking(self.get_subspan(words.clone()), &mut |contents| {
                    previous.extend_from_slice(contents)
                })?;
                gpu.device.upload(self.get_subspan(words.clone()), &mut |target| {
                    target.write_copy_of_slice(&previous);
                    host.copy_to(&mut target[offset - words.start..][..bytes]);
                })?;
            }
        }
        gpu.record_completion(pinned)
    }

    /// Enqueues a copy to the memory of the same device.
    pub fn copy_on_device(&self) -> Result<Arc<Self>> {
        self.copy_to(&self.gpu, MemoryKind::Device)
    }

    /// Enqueues a copy to `gpu`, a device of the same vendor.
    pub fn copy_to(&self, gpu: &Arc<Gpu>, kind: MemoryKind) -> Result<Arc<Self>> {
        let is_same_device = Arc::ptr_eq(&self.gpu, gpu);
        // A peer copy is between the memories of two devices.
        if !is_same_device && self.is_on_host() {
            return self.copy_on_device()?.copy_to(gpu, kind);
        } else if !is_same_device && kind != MemoryKind::Device {
            return self.copy_to(gpu, MemoryKind::Device)?.copy_to(gpu, kind);
        }
        let copy = Self::allocate_in(gpu, kind, self.span.bytes)?;
        // SAFETY: `self` and `copy` are distinct buffers of the same size, each of its own `gpu`.
        unsafe {
            if is_same_device {
                gpu.copy(self.span, copy.span.address)?;
            } else if self.span.bytes > 0 {
                gpu.device.copy_from_peer(&*self.gpu.device, self.span, copy.span)?;
            }
        }
        Ok(copy)
    }

    /// Whether the pool owns the memory, and this is the only reference to it.
    pub fn is_writable(self: &mut Arc<Self>) -> bool {
        Arc::get_mut(self).is_some_and(|storage| matches!(storage.owner, StorageOwner::Pool { .. }))
    }

    /// An array that is ready when the work that is enqueued so far has finished.
    pub fn into_array(self: Arc<Self>) -> Result<DeviceArray> {
        Ok(DeviceArray { ready: self.gpu.record_completion(())?, storage: self })
    }
}

impl Drop for DeviceStorage {
    /// The owner of external memory does not synchronise with the stream, so it is released once enqueued work has
    /// finished.
    fn drop(&mut self) {
        if let StorageOwner::External(memory) = &mut self.owner {
            _ = self.gpu.record_completion(memory.take());
        }
    }
}
