//! The contents of buffers.
//!
//! A result is allocated lazily: when its program starts, or when its address is requested. So queued work holds no
//! memory, and a program can reuse a donated array that was still being computed at launch.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ferro_backend::{Event, ExternalMemory, Result, copy_bytes};
use ferro_sync::OnceLock;
use ferro_trace::{Label, start_span};

use crate::pool::{HostBlock, allocate_block};
use crate::weight_cache;

/// A shared array. Only its producer, the run or copy that computes it, writes it, before `ready` completes.
#[derive(Clone)]
pub struct HostBuffer(Arc<HostStorage>);

struct HostStorage {
    bytes: usize,
    memory: OnceLock<HostMemory>,
    ready: Event,
    /// Whether an earlier run has taken the array as an operand that it could cache.
    is_reused: AtomicBool,
    /// Whether the client has the array's address, through which it could change the contents.
    is_exposed: AtomicBool,
}

/// The address of an array's storage, which is unique while the array lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ArrayId(usize);

impl HostStorage {
    fn new(bytes: usize, memory: OnceLock<HostMemory>, ready: Event) -> Self {
        let is_exposed = AtomicBool::new(matches!(memory.get(), Some(HostMemory::Borrowed(_))));
        Self { bytes, memory, ready, is_reused: AtomicBool::new(false), is_exposed }
    }

    fn get_id(&self) -> ArrayId {
        ArrayId(std::ptr::from_ref(self).addr())
    }

    fn evict_packed_forms(&self) {
        if self.is_reused.load(SeqCst) {
            weight_cache::evict_array(self.get_id());
        }
    }
}

impl Drop for HostStorage {
    fn drop(&mut self) {
        self.evict_packed_forms();
    }
}

enum HostMemory {
    Owned(HostBlock),
    /// No program writes it.
    Borrowed(ExternalMemory),
}

impl HostBuffer {
    pub fn new_unallocated(bytes: usize, ready: Event) -> Self {
        Self(Arc::new(HostStorage::new(bytes, OnceLock::new(), ready)))
    }

    /// # Safety
    /// `fill` initialises every byte.
    pub unsafe fn from_fn(bytes: usize, fill: impl FnOnce(&mut [MaybeUninit<u8>])) -> Result<Self> {
        let block = allocate_block(bytes)?;
        // SAFETY: `block` has at least `bytes` bytes, and is not shared yet.
        fill(unsafe { slice::from_raw_parts_mut(block.address().0.cast(), bytes) });
        Ok(Self::from_memory(bytes, HostMemory::Owned(block)))
    }

    /// # Safety
    /// `external` was created for at least `bytes` bytes of host memory.
    pub unsafe fn from_external(bytes: usize, external: ExternalMemory) -> Self {
        Self::from_memory(bytes, HostMemory::Borrowed(external))
    }

    fn from_memory(bytes: usize, memory: HostMemory) -> Self {
        Self(Arc::new(HostStorage::new(bytes, OnceLock::with_value(memory), Event::READY)))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn ready(&self) -> &Event {
        &self.0.ready
    }

    pub fn is_writable(&self) -> bool {
        !matches!(self.0.memory.get(), Some(HostMemory::Borrowed(external)) if !external.is_writable())
    }

    pub fn get_address(&self) -> Result<*mut u8> {
        Ok(match self.0.memory.get_or_try_init(|| allocate_block(self.0.bytes).map(HostMemory::Owned))? {
            HostMemory::Owned(block) => block.address().0,
            HostMemory::Borrowed(external) => external.address().cast_mut(),
        })
    }

    /// The address for the client. Nothing that is derived from the contents is cached from now on.
    pub fn expose_address(&self) -> Result<*mut u8> {
        self.0.is_exposed.store(true, SeqCst);
        self.0.evict_packed_forms();
        self.get_address()
    }

    pub fn mark_reused(&self) {
        if !self.0.is_reused.load(SeqCst) {
            self.0.is_reused.store(true, SeqCst);
        }
    }

    /// `None` before [`Self::mark_reused`], and if the contents could change.
    pub fn get_id_if_reused(&self) -> Option<ArrayId> {
        (self.0.is_reused.load(SeqCst) && !self.0.is_exposed.load(SeqCst)).then(|| self.0.get_id())
    }

    /// Waits for the producer, and returns its error if it failed.
    pub fn wait_for_contents(&self) -> Result<&[u8]> {
        self.ready().wait()?;
        // SAFETY: the producer has finished, and the memory lives as long as this handle.
        Ok(unsafe { slice::from_raw_parts(self.get_address()?, self.bytes()) })
    }

    /// # Safety
    /// The caller is this array's producer.
    pub unsafe fn copy_from(&self, source: &Self) -> Result<()> {
        let contents = source.wait_for_contents()?;
        let _span = start_span(|| Label::transfer("copy an array", contents.len()));
        // SAFETY: the caller has exclusive write access to `self`, and the length is within both arrays.
        unsafe { copy_bytes(contents.as_ptr(), self.get_address()?, contents.len().min(self.bytes())) };
        Ok(())
    }

    /// Moves the memory of `donor`, a finished array, into this one. Returns false unless the sizes are equal, the
    /// memory is owned, and `donor` is the only handle.
    pub fn take_memory(&self, donor: &mut Self) -> bool {
        let Some(storage) = Arc::get_mut(&mut donor.0) else { return false };
        if storage.bytes != self.bytes() || !matches!(storage.memory.get(), Some(HostMemory::Owned(_))) {
            return false;
        }
        let mut taken = false;
        self.0.memory.get_or_init(|| {
            taken = true;
            storage.memory.take().expect("the donor's memory was checked above")
        });
        taken
    }
}
