//! A caching allocator with size classes, for host and device memory.
//!
//! Each class has a LIFO free list: the newest block may still be in the processor's cache, and a program that runs
//! again gets the same addresses, as recorded GPU graphs require. Eviction starts with the least recently used class.
//! If the allocator allows it, a cached block is also freed after a second or two without use.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Arc;

use ferro_system::idle;

use crate::{Error, MemoryStats, Result};

/// Size classes per power of two. Rounding up wastes at most an eighth of a block.
const CLASSES_PER_DOUBLING: usize = 8;

/// The source of a pool's memory, and the policies that depend on it.
pub trait PoolAllocator: Send + Sync + Sized + 'static {
    type Address: Copy + Default + Send;
    /// A mutex around a [`PoolState`]. It is held during [`Self::allocate`] and [`Self::free`].
    type Mutex: Default + Send + Sync;

    /// The minimum and maximum difference between the sizes of consecutive classes. Both are powers of two.
    const MIN_STEP_BYTES: usize;
    const MAX_STEP_BYTES: usize;

    fn lock_state(mutex: &Self::Mutex) -> impl DerefMut<Target = PoolState<Self::Address>>;

    /// `bytes` is the size of a class, so it is positive and at most `isize::MAX / 2`.
    fn allocate(&self, bytes: usize) -> Result<Self::Address>;

    /// # Safety
    /// [`Self::allocate`] returned `address` for `bytes`, and the caller owns that block.
    unsafe fn free(&self, address: Self::Address, bytes: usize);

    /// Frees idle blocks, on a background thread. `unlock` releases the pool's mutex.
    ///
    /// # Safety
    /// Each address and size in `blocks` meets the precondition of [`Self::free`].
    unsafe fn free_idle(&self, blocks: &[(Self::Address, usize)], unlock: impl FnOnce());

    /// Whether a background thread may call [`Self::free_idle`].
    fn can_free_idle(&self) -> bool;

    /// How many bytes may stay cached when the pool grows by `bytes`.
    fn get_cache_budget(&self, stats: &MemoryStats, bytes: usize) -> usize;

    /// The error to report when a request for `bytes` fails with `cause`.
    fn make_error(cause: Error, bytes: usize, stats: &MemoryStats) -> Error;
}

#[derive(Clone, Copy)]
pub struct PoolLimits {
    /// Bytes in use plus cached bytes.
    pub max_pool_bytes: usize,
    pub max_cached_bytes: usize,
    /// A larger block is freed when it is dropped.
    pub max_cached_block_bytes: usize,
}

pub struct MemoryPool<A: PoolAllocator> {
    allocator: A,
    limits: PoolLimits,
    state: A::Mutex,
    timer: idle::ReleaseTimer,
}

#[derive(Default)]
pub struct PoolState<Address> {
    /// Indexed by [`get_size_class`].
    classes: Vec<SizeClass<Address>>,
    stats: MemoryStats,
}

#[derive(Default)]
struct SizeClass<Address> {
    free_list: Vec<Address>,
    block_bytes: usize,
    /// The pool's allocation count at the last allocation from this class.
    last_use: usize,
    /// The minimum length of `free_list` since the last idle release. That many blocks at its bottom were not used.
    idle_count: usize,
}

/// Uninitialised memory that returns to its pool when dropped. `P` is an `Arc` of the pool, or a reference to one,
/// which avoids reference counting.
pub struct PoolBlock<A: PoolAllocator, P: Borrow<Arc<MemoryPool<A>>>> {
    address: A::Address,
    bytes: usize,
    pool: P,
    _allocator: PhantomData<A>,
}

impl<A: PoolAllocator, P: Borrow<Arc<MemoryPool<A>>>> PoolBlock<A, P> {
    pub fn allocate(pool: P, bytes: usize) -> Result<Self> {
        let address = pool.borrow().acquire_block(bytes)?;
        Ok(Self { address, bytes, pool, _allocator: PhantomData })
    }

    pub fn address(&self) -> A::Address {
        self.address
    }

    /// The requested size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl<A: PoolAllocator, P: Borrow<Arc<MemoryPool<A>>>> Drop for PoolBlock<A, P> {
    fn drop(&mut self) {
        // SAFETY: `acquire_block` of this pool returned `address` for `bytes`, and a block is dropped once.
        unsafe { self.pool.borrow().release_block(self.address, self.bytes) }
    }
}

impl<A: PoolAllocator> MemoryPool<A> {
    pub fn new(allocator: A, limits: PoolLimits) -> Arc<Self> {
        Arc::new(Self { allocator, limits, state: A::Mutex::default(), timer: idle::ReleaseTimer::default() })
    }

    pub fn get_stats(&self) -> MemoryStats {
        A::lock_state(&self.state).stats
    }

    pub fn reset_peak(&self) {
        let stats = &mut A::lock_state(&self.state).stats;
        (stats.peak_bytes_in_use, stats.largest_allocation_bytes) = (stats.bytes_in_use, 0);
    }

    /// Frees every cached block.
    pub fn clear_cache(&self) {
        self.evict_blocks(&mut A::lock_state(&self.state), 0);
    }

    fn acquire_block(&self, requested_bytes: usize) -> Result<A::Address> {
        let state = &mut *A::lock_state(&self.state);
        let Some((class_index, bytes)) = get_size_class::<A>(requested_bytes) else {
            return Err(A::make_error(Error::exhausted("out of memory"), requested_bytes, &state.stats));
        };
        let address = match state.classes.get_mut(class_index).and_then(SizeClass::pop_block) {
            Some(address) => address,
            None => self
                .allocate_block(state, class_index, bytes)
                .map_err(|cause| A::make_error(cause, requested_bytes, &state.stats))?,
        };
        let stats = &mut state.stats;
        stats.allocation_count += 1;
        stats.bytes_in_use += bytes;
        stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
        stats.largest_allocation_bytes = stats.largest_allocation_bytes.max(bytes);
        state.classes[class_index].last_use = stats.allocation_count;
        Ok(address)
    }

    /// Handles a cache miss. If the allocator fails, clears the cache and retries once.
    #[cold]
    fn allocate_block(
        &self,
        state: &mut PoolState<A::Address>,
        class_index: usize,
        bytes: usize,
    ) -> Result<A::Address> {
        let (stats, limit) = (state.stats, self.limits.max_pool_bytes);
        if bytes > limit - stats.bytes_in_use {
            return Err(Error::exhausted(format_args!("out of memory, of which this client may use {limit} bytes")));
        }
        let exceeds_limit = bytes > limit - stats.pool_bytes;
        self.evict_blocks(state, if exceeds_limit { 0 } else { self.allocator.get_cache_budget(&stats, bytes) });
        let address = self.allocator.allocate(bytes).or_else(|_| {
            self.evict_blocks(state, 0);
            self.allocator.allocate(bytes)
        })?;
        if state.classes.len() <= class_index {
            state.classes.resize_with(class_index + 1, SizeClass::default);
        }
        state.classes[class_index].block_bytes = bytes;
        state.stats.pool_bytes += bytes;
        Ok(address)
    }

    /// # Safety
    /// [`Self::acquire_block`] returned `address` for `requested_bytes`, and the caller owns that block.
    unsafe fn release_block(self: &Arc<Self>, address: A::Address, requested_bytes: usize) {
        let (class_index, bytes) = get_size_class::<A>(requested_bytes).expect("an allocated block has a size class");
        let mut state = A::lock_state(&self.state);
        if bytes > self.limits.max_cached_block_bytes.min(self.limits.max_cached_bytes) {
            state.stats.bytes_in_use -= bytes;
            state.stats.pool_bytes -= bytes;
            // SAFETY: the caller owns the block, which was allocated with the size of its class.
            return unsafe { self.allocator.free(address, bytes) };
        }
        self.evict_blocks(&mut state, self.limits.max_cached_bytes - bytes);
        state.stats.bytes_in_use -= bytes;
        state.classes[class_index].free_list.push(address);
        drop(state);
        if self.allocator.can_free_idle() {
            idle::schedule_release(self);
        }
    }

    /// Frees blocks of the least recently used classes until at most `max_cached_bytes` are cached.
    fn evict_blocks(&self, PoolState { classes, stats }: &mut PoolState<A::Address>, max_cached_bytes: usize) {
        while stats.get_cached_bytes() > max_cached_bytes {
            let candidates = classes.iter_mut().filter(|class| !class.free_list.is_empty());
            let class = candidates.min_by_key(|class| class.last_use).expect("cached bytes are in a free list");
            while stats.get_cached_bytes() > max_cached_bytes
                && let Some(address) = class.pop_block()
            {
                stats.pool_bytes -= class.block_bytes;
                // SAFETY: the free list owned the block, which was allocated with `block_bytes`.
                unsafe { self.allocator.free(address, class.block_bytes) };
            }
        }
    }
}

impl<A: PoolAllocator> idle::IdleCache for MemoryPool<A> {
    fn get_timer(&self) -> &idle::ReleaseTimer {
        &self.timer
    }

    fn release_idle(&self) -> bool {
        let (mut state, mut blocks) = (A::lock_state(&self.state), Vec::new());
        for SizeClass { free_list, block_bytes, idle_count, .. } in &mut state.classes {
            blocks.extend(free_list.drain(..*idle_count).map(|address| (address, *block_bytes)));
            *idle_count = free_list.len();
        }
        state.stats.pool_bytes -= blocks.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let has_blocks = state.stats.get_cached_bytes() > 0;
        if !blocks.is_empty() {
            // SAFETY: the free lists owned the blocks, which were allocated with these sizes.
            unsafe { self.allocator.free_idle(&blocks, || drop(state)) };
        }
        has_blocks
    }
}

impl<A: PoolAllocator> Drop for MemoryPool<A> {
    fn drop(&mut self) {
        self.clear_cache();
    }
}

impl<Address> SizeClass<Address> {
    fn pop_block(&mut self) -> Option<Address> {
        let address = self.free_list.pop();
        self.idle_count = self.idle_count.min(self.free_list.len());
        address
    }
}

/// The index and block size of the smallest class that holds `bytes`.
fn get_size_class<A: PoolAllocator>(bytes: usize) -> Option<(usize, usize)> {
    let last_unit = bytes.saturating_sub(1) / A::MIN_STEP_BYTES;
    let max_shift = (A::MAX_STEP_BYTES / A::MIN_STEP_BYTES).ilog2();
    let shift = (last_unit / CLASSES_PER_DOUBLING).checked_ilog2().unwrap_or(0).min(max_shift);
    let last_step = last_unit >> shift;
    let block_bytes = ((last_step + 1) << shift).checked_mul(A::MIN_STEP_BYTES)?;
    (block_bytes <= isize::MAX as usize / 2).then_some((shift as usize * CLASSES_PER_DOUBLING + last_step, block_bytes))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ferro_sync::Mutex;
    use idle::IdleCache;

    use super::*;

    const CAPACITY_BYTES: usize = 4096;
    const NO_LIMITS: PoolLimits =
        PoolLimits { max_pool_bytes: usize::MAX, max_cached_bytes: usize::MAX, max_cached_block_bytes: usize::MAX };

    /// Holds the last address that it returned, and the size of each live block.
    #[derive(Clone, Default)]
    struct MockAllocator(Arc<Mutex<(usize, BTreeMap<usize, usize>)>>);

    impl MockAllocator {
        fn get_live_sizes(&self) -> Vec<usize> {
            self.0.lock().1.values().copied().collect()
        }
    }

    impl PoolAllocator for MockAllocator {
        type Address = usize;
        type Mutex = Mutex<PoolState<usize>>;

        const MIN_STEP_BYTES: usize = 64;
        const MAX_STEP_BYTES: usize = 2048;

        fn lock_state(mutex: &Self::Mutex) -> impl DerefMut<Target = PoolState<usize>> {
            mutex.lock()
        }

        fn allocate(&self, bytes: usize) -> Result<usize> {
            let (last_address, live_blocks) = &mut *self.0.lock();
            if live_blocks.values().sum::<usize>() + bytes > CAPACITY_BYTES {
                return Err(Error::exhausted("full"));
            }
            *last_address += 1;
            live_blocks.insert(*last_address, bytes);
            Ok(*last_address)
        }

        unsafe fn free(&self, address: usize, bytes: usize) {
            assert_eq!(self.0.lock().1.remove(&address), Some(bytes));
        }

        unsafe fn free_idle(&self, blocks: &[(usize, usize)], _: impl FnOnce()) {
            // SAFETY: the mock's `free` has no precondition.
            blocks.iter().for_each(|&(address, bytes)| unsafe { self.free(address, bytes) });
        }

        /// Only the tests call `release_idle`, so that they do not depend on timing.
        fn can_free_idle(&self) -> bool {
            false
        }

        fn get_cache_budget(&self, _: &MemoryStats, _: usize) -> usize {
            usize::MAX
        }

        fn make_error(cause: Error, _: usize, _: &MemoryStats) -> Error {
            cause
        }
    }

    fn create_pool(limits: PoolLimits) -> (MockAllocator, Arc<MemoryPool<MockAllocator>>) {
        let allocator = MockAllocator::default();
        (allocator.clone(), MemoryPool::new(allocator, limits))
    }

    type MockBlock = PoolBlock<MockAllocator, Arc<MemoryPool<MockAllocator>>>;

    fn allocate_block(pool: &Arc<MemoryPool<MockAllocator>>, bytes: usize) -> Result<MockBlock> {
        PoolBlock::allocate(pool.clone(), bytes)
    }

    #[test]
    fn size_classes_are_consecutive_and_bound_the_waste() {
        let mut previous = (0, MockAllocator::MIN_STEP_BYTES);
        for bytes in 0..100_000 {
            let (index, size) = get_size_class::<MockAllocator>(bytes).unwrap();
            assert!(size >= bytes && size - bytes <= (bytes / CLASSES_PER_DOUBLING).clamp(64, 2048));
            assert!((index, size) == previous || (index == previous.0 + 1 && size > previous.1));
            assert_eq!(get_size_class::<MockAllocator>(size), Some((index, size)));
            previous = (index, size);
        }
    }

    #[test]
    fn newest_block_of_a_class_is_reused_first() {
        let (_, pool) = create_pool(NO_LIMITS);
        let addresses = [1000, 1024].map(|bytes| allocate_block(&pool, bytes).unwrap()).map(|block| block.address());
        assert_eq!(allocate_block(&pool, 990).unwrap().address(), addresses[1]);
    }

    #[test]
    fn cache_is_cleared_when_the_allocator_fails_and_when_the_pool_is_dropped() {
        let (allocator, pool) = create_pool(NO_LIMITS);
        drop(allocate_block(&pool, 3000));
        let block = allocate_block(&pool, 2048).unwrap();
        assert_eq!(allocate_block(&pool, 3000).err().unwrap().message(), "full");
        assert_eq!((pool.get_stats().pool_bytes, pool.get_stats().peak_bytes_in_use), (2048, 3072));
        drop((block, pool));
        assert!(allocator.get_live_sizes().is_empty());
    }

    #[test]
    fn least_recently_used_class_is_evicted_first() {
        let (allocator, pool) = create_pool(PoolLimits { max_cached_bytes: 1024, ..NO_LIMITS });
        [256, 512, 256, 384].into_iter().for_each(|bytes| drop(allocate_block(&pool, bytes)));
        assert_eq!(allocator.get_live_sizes(), [256, 384]);
    }

    #[test]
    fn only_blocks_that_were_unused_for_an_interval_are_released() {
        let (allocator, pool) = create_pool(NO_LIMITS);
        drop([1024, 1024, 2048].map(|bytes| allocate_block(&pool, bytes)));
        assert_eq!((pool.release_idle(), pool.get_stats().pool_bytes), (true, 4096));
        drop(allocate_block(&pool, 1024));
        assert_eq!((pool.release_idle(), pool.get_stats().pool_bytes), (true, 1024));
        assert_eq!((pool.release_idle(), pool.get_stats().pool_bytes), (false, 0));
        assert!(allocator.get_live_sizes().is_empty());
    }

    #[test]
    fn limits_are_enforced() {
        let (allocator, pool) =
            create_pool(PoolLimits { max_pool_bytes: 1024, max_cached_block_bytes: 512, ..NO_LIMITS });
        assert!(allocate_block(&pool, 1025).is_err() && allocate_block(&pool, usize::MAX).is_err());
        drop(allocate_block(&pool, 512));
        assert_eq!(allocator.get_live_sizes(), [512]);
        drop(allocate_block(&pool, 1024).unwrap());
        assert_eq!((allocator.get_live_sizes(), pool.get_stats().pool_bytes), (vec![], 0));
    }
}
