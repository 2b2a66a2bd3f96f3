//! The pool of host memory for arrays and scratch. Freed blocks are cached, since page faults cost more than most
//! kernels.

use std::alloc::{self, Layout};
use std::ops::DerefMut;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferro_backend::{Error, MemoryPool, MemoryStats, PoolAllocator, PoolBlock, PoolLimits, PoolState, Result};
use ferro_sync::{Mutex, OnceLock};
use ferro_system::{idle, memory};

use crate::weight_cache;

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// An estimate of what Ferro and its caller allocate for the handles of each block.
const HANDLE_BYTES: usize = 1024;
/// Releasing less than this does not justify a pass over the C allocator's heap.
const MIN_TRIMMED_BYTES: usize = 1 << 20;
const MAX_CACHED_BYTES: usize = 4 << 30;
/// How far the pool's size may exceed the peak of bytes in use.
const SLACK_BYTES: usize = 256 << 20;

type HostPool = Arc<MemoryPool<HostAllocator>>;
pub type HostBlock = PoolBlock<HostAllocator, &'static HostPool>;

#[inline]
pub fn get_pool() -> &'static HostPool {
    static POOL: OnceLock<HostPool> = OnceLock::new();
    POOL.get_or_init(|| create_pool(MAX_CACHED_BYTES, SLACK_BYTES))
}

#[inline]
pub fn allocate_block(bytes: usize) -> Result<HostBlock> {
    let allocate = || HostBlock::allocate(get_pool(), bytes);
    allocate().or_else(|error| if weight_cache::evict_all() { allocate() } else { Err(error) })
}

fn create_pool(max_cached_bytes: usize, slack_bytes: usize) -> HostPool {
    let limits = PoolLimits { max_pool_bytes: usize::MAX, max_cached_bytes, max_cached_block_bytes: usize::MAX };
    MemoryPool::new(HostAllocator { slack_bytes, unchecked_bytes: AtomicUsize::new(0) }, limits)
}

pub struct HostAllocator {
    slack_bytes: usize,
    /// Bytes allocated since the process's memory limits were last checked. Accessed under the pool's mutex.
    unchecked_bytes: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct HostAddress(pub *mut u8);

// SAFETY: the pointer is to heap memory, which belongs to no thread, and this type never dereferences it.
unsafe impl Send for HostAddress {}
// SAFETY: a shared reference only gives a copy of the pointer.
unsafe impl Sync for HostAddress {}

impl Default for HostAddress {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

fn get_layout(bytes: usize) -> Layout {
    let alignment = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { ALIGNMENT };
    Layout::from_size_align(bytes, alignment).expect("a size class is at most `isize::MAX / 2`")
}

impl PoolAllocator for HostAllocator {
    type Address = HostAddress;
    type Mutex = Mutex<PoolState<HostAddress>>;

    const MIN_STEP_BYTES: usize = ALIGNMENT;
    const MAX_STEP_BYTES: usize = 1 << (usize::BITS - 1);

    #[inline]
    fn lock_state(mutex: &Self::Mutex) -> impl DerefMut<Target = PoolState<HostAddress>> {
        mutex.lock()
    }

    fn allocate(&self, bytes: usize) -> Result<HostAddress> {
        let unchecked_bytes = self.unchecked_bytes.load(Relaxed).saturating_add(bytes + HANDLE_BYTES);
        let needs_check = unchecked_bytes >= memory::MIN_CHECKED_BYTES;
        let is_allowed = !needs_check || memory::can_allocate(bytes);
        // SAFETY: `bytes` is the size of a class, which is not 0.
        let address = if is_allowed { unsafe { alloc::alloc(get_layout(bytes)) } } else { ptr::null_mut() };
        self.unchecked_bytes.store(if needs_check && !address.is_null() { 0 } else { unchecked_bytes }, Relaxed);
        if address.is_null() {
            return Err(Error::exhausted("out of memory"));
        }
        if bytes >= HUGE_PAGE_BYTES {
            ferro_backend::advise_huge_pages(address, bytes);
        }
        Ok(HostAddress(address))
    }

    unsafe fn free(&self, address: HostAddress, bytes: usize) {
        // SAFETY: the caller owns `address`, which `allocate` allocated with this layout.
        unsafe { alloc::dealloc(address.0, get_layout(bytes)) }
    }

    unsafe fn free_idle(&self, blocks: &[(HostAddress, usize)], unlock: impl FnOnce()) {
        unlock();
        for &(address, bytes) in blocks {
            // SAFETY: the caller owns the `bytes` at `address`, which came from `allocate`.
            unsafe {
                idle::discard_pages(address.0, bytes);
                self.free(address, bytes);
            }
        }
        if blocks.iter().map(|(_, bytes)| bytes).sum::<usize>() >= MIN_TRIMMED_BYTES {
            idle::trim_heap();
        }
    }

    fn can_free_idle(&self) -> bool {
        true
    }

    fn get_cache_budget(&self, stats: &MemoryStats, bytes: usize) -> usize {
        stats.peak_bytes_in_use.saturating_sub(stats.bytes_in_use + bytes) + self.slack_bytes
    }

    fn make_error(_: Error, bytes: usize, _: &MemoryStats) -> Error {
        Error::exhausted(format_args!("Out of memory allocating {bytes} bytes."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_stays_within_its_limit_and_the_slack() {
        let pool = create_pool(8192, 1024);
        let allocate = |bytes| PoolBlock::<HostAllocator, _>::allocate(&pool, bytes).unwrap();
        for bytes in (64..4096).step_by(64) {
            assert!(allocate(bytes).address().0.addr().is_multiple_of(ALIGNMENT));
            assert!(pool.get_stats().pool_bytes <= pool.get_stats().peak_bytes_in_use + 1024);
        }
        drop([1024; 20].map(allocate));
        assert_eq!((pool.get_stats().bytes_in_use, pool.get_stats().pool_bytes), (0, 8192));
    }

    #[test]
    fn impossible_size_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            let error = allocate_block(bytes).err().unwrap();
            assert_eq!(error.message(), format!("Out of memory allocating {bytes} bytes."));
        }
    }
}
