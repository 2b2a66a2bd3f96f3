//! The pool of device or pinned memory. Freed blocks are cached, since drivers allocate slowly and synchronise to free.

use std::ops::DerefMut;
use std::sync::Arc;

use ferro_backend::{Error, MemoryPool, MemoryStats, PoolAllocator, PoolBlock, PoolLimits, PoolState, Result};
use parking_lot::Mutex;

use crate::device::{Address, Allocator, DeviceSpan};

/// This many bytes may stay cached even if the peak of bytes in use is lower.
const SLACK_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct PoolPolicy {
    /// The maximum of bytes in use plus cached bytes.
    pub max_pool_bytes: usize,
    /// The size of the largest block that is cached.
    pub max_cached_block_bytes: usize,
}

type SharedPool = Arc<MemoryPool<DriverAllocator>>;

pub struct DevicePool(SharedPool);

/// Returns to its pool when dropped, after which no more work may be queued on it.
pub struct DeviceBlock(PoolBlock<DriverAllocator, SharedPool>);

impl DevicePool {
    pub fn new(allocator: Arc<dyn Allocator>, policy: PoolPolicy) -> Arc<Self> {
        let limits = PoolLimits {
            max_pool_bytes: policy.max_pool_bytes,
            max_cached_bytes: usize::MAX,
            max_cached_block_bytes: policy.max_cached_block_bytes,
        };
        Arc::new(Self(MemoryPool::new(DriverAllocator(allocator), limits)))
    }

    pub fn allocate(&self, bytes: usize) -> Result<DeviceBlock> {
        PoolBlock::allocate(self.0.clone(), bytes).map(DeviceBlock)
    }

    pub fn get_stats(&self) -> MemoryStats {
        self.0.get_stats()
    }

    pub fn reset_peak(&self) {
        self.0.reset_peak();
    }
}

impl DeviceBlock {
    pub fn span(&self) -> DeviceSpan {
        DeviceSpan { address: self.0.address(), bytes: self.0.bytes() }
    }
}

struct DriverAllocator(Arc<dyn Allocator>);

impl PoolAllocator for DriverAllocator {
    type Address = Address;
    /// Not `ferro_sync`'s, which would make a fork wait for a `free` that waits for the device.
    type Mutex = Mutex<PoolState<Address>>;

    const MIN_STEP_BYTES: usize = ferro_gpu_compiler::ALIGNMENT_BYTES;
    /// The granularity at which drivers map device memory.
    const MAX_STEP_BYTES: usize = 2 << 20;

    fn lock_state(mutex: &Self::Mutex) -> impl DerefMut<Target = PoolState<Address>> {
        mutex.lock()
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.0.allocate(bytes)
    }

    unsafe fn free(&self, address: Address, _: usize) {
        // SAFETY: `address` came from `allocate` and its `DeviceBlock` was dropped, so only work that is already queued
        // uses it.
        unsafe { self.0.free(address) }
    }

    /// Frees under the mutex, so that a concurrent allocation does not fail for lack of these blocks.
    unsafe fn free_idle(&self, blocks: &[(Address, usize)], unlock: impl FnOnce()) {
        // SAFETY: the caller owns each block, which came from `allocate`.
        blocks.iter().for_each(|&(address, bytes)| unsafe { self.free(address, bytes) });
        unlock();
        self.0.flush_freed();
    }

    fn can_free_idle(&self) -> bool {
        !self.0.is_free_blocking()
    }

    /// Freeing synchronises the device, so the cache is either left as it is or cleared.
    fn get_cache_budget(&self, stats: &MemoryStats, _: usize) -> usize {
        if stats.get_cached_bytes() > stats.peak_bytes_in_use.max(SLACK_BYTES) { 0 } else { usize::MAX }
    }

    fn make_error(cause: Error, bytes: usize, stats: &MemoryStats) -> Error {
        let in_use = stats.bytes_in_use;
        Error::new(cause.code(), format_args!("cannot allocate {bytes} bytes with {in_use} in use: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Uses the size of a block as its address.
    struct MockAllocator;

    impl Allocator for MockAllocator {
        fn allocate(&self, bytes: usize) -> Result<Address> {
            if bytes > 1 << 30 { Err(Error::exhausted("full")) } else { Ok(bytes as Address) }
        }

        unsafe fn free(&self, _: Address) {}
    }

    #[test]
    fn error_has_the_driver_code_and_the_sizes() {
        let pool = DevicePool::new(
            Arc::new(MockAllocator),
            PoolPolicy { max_pool_bytes: usize::MAX, max_cached_block_bytes: usize::MAX },
        );
        let _block = pool.allocate(2000).unwrap();
        let error = pool.allocate(2_000_000_000).err().unwrap();
        assert_eq!(error.code().0, pjrt_sys::PJRT_Error_Code_RESOURCE_EXHAUSTED.0);
        assert_eq!(error.message(), "cannot allocate 2000000000 bytes with 2048 in use: full");
    }

    #[test]
    fn cache_is_cleared_once_it_exceeds_the_peak() {
        let pool = DevicePool::new(
            Arc::new(MockAllocator),
            PoolPolicy { max_pool_bytes: usize::MAX, max_cached_block_bytes: usize::MAX },
        );
        let pool_mebibytes = [200, 202, 2].map(|mebibytes| {
            drop(pool.allocate(mebibytes << 20));
            pool.get_stats().pool_bytes >> 20
        });
        assert_eq!(pool_mebibytes, [200, 402, 2]);
    }
}
