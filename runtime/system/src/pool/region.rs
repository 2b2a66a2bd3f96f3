//! The tasks of one parallel region: how they are published, claimed and awaited.
//!
//! The task indices are split into one contiguous *partition* per thread, whose counters have their own cache line. The
//! caller visits every partition, and a worker visits its own and a few others, so a region costs time linear in the
//! thread count, and no line is written by all threads.
//!
//! Only a successful claim gives access to the task function. Every other field that a worker reads is a hint, and may
//! belong to an earlier or a later region.

use std::any::Any;
use std::hint;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ferro_sync::{CachePadded, Mutex};

// These are `loom`'s where `tests/memory_model.rs` includes this file.
use super::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

/// A worker probes this many empty partitions in a row before it backs off.
const EAGER_PROBE_COUNT: u32 = 2;
/// The spin iterations between later probes. They double from the first number to the second.
const BACKOFF_SPINS: (u32, u32) = (16, 256);

/// Holds one region at a time. It belongs to one caller, and is never freed.
pub(super) struct RegionSlot {
    header: CachePadded<RegionHeader>,
    /// The last generation whose tasks have all been claimed.
    claimed_generation: CachePadded<AtomicU64>,
    partitions: Box<[CachePadded<TaskPartition>]>,
}

#[derive(Default)]
struct RegionHeader {
    /// Counts regions, so that a worker sees a new one.
    generation: AtomicU64,
    region: AtomicPtr<ParallelRegion<'static>>,
    partition_count: AtomicUsize,
    max_thread_count: AtomicUsize,
}

#[derive(Default)]
struct TaskPartition {
    /// The indices of the unclaimed tasks: the first in the low 32 bits, the end in the high 32.
    unclaimed: AtomicU64,
    unfinished_count: AtomicUsize,
}

struct ParallelRegion<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// What a worker knows of a region before it joins.
#[derive(Clone, Copy)]
pub(super) struct RegionInfo {
    pub generation: u64,
    pub partition_count: usize,
    /// How many threads the region can use.
    pub max_thread_count: usize,
}

impl RegionSlot {
    pub fn new(thread_count: usize) -> Self {
        let partitions = (0..thread_count).map(|_| CachePadded::default()).collect();
        Self { header: CachePadded::default(), claimed_generation: CachePadded::default(), partitions }
    }

    pub fn get_info(&self) -> RegionInfo {
        RegionInfo {
            generation: self.header.generation.load(SeqCst),
            partition_count: self.header.partition_count.load(Relaxed),
            max_thread_count: self.header.max_thread_count.load(Relaxed),
        }
    }

    /// For a region with one partition.
    #[inline]
    pub fn has_unclaimed_tasks(&self) -> bool {
        // Sequential consistency: after `generation`, a worker that is about to sleep sees the tasks of that region.
        self.header.generation.load(SeqCst);
        let range = self.partitions[0].unclaimed.load(Relaxed);
        u64::from(range as u32) < range >> 32
    }

    /// Runs a region on the thread that owns the slot. `poll` is called once the region is visible to workers, and then
    /// before each further task. `wait` is called repeatedly until the other threads have finished. Neither may panic.
    pub fn run_region(
        &self,
        task_count: usize,
        partition_count: usize,
        max_thread_count: usize,
        task: &(dyn Fn(usize) + Sync),
        mut poll: impl FnMut(),
        mut wait: impl FnMut(),
    ) {
        assert!(u32::try_from(task_count).is_ok(), "a region has under 2^32 tasks, not {task_count}");
        let (region, partitions) =
            (ParallelRegion { task, panic: Mutex::new(None) }, &self.partitions[..partition_count]);
        self.header.region.store(std::ptr::from_ref(&region).cast_mut().cast(), Relaxed);
        self.header.partition_count.store(partition_count, Relaxed);
        self.header.max_thread_count.store(max_thread_count, Relaxed);
        let get_bound = |index: usize| (task_count * index).div_ceil(partition_count);
        for (index, partition) in partitions.iter().enumerate() {
            let (start, end) = (get_bound(index), get_bound(index + 1));
            partition.unfinished_count.store(end - start, Relaxed);
            // Publishes the region, its inputs and the count above to whoever claims a task.
            partition.unclaimed.store(start as u64 | (end as u64) << 32, Release);
        }
        // Sequential consistency: either a worker that is about to sleep sees this, or `poll` sees that worker.
        let generation = self.header.generation.fetch_add(1, SeqCst) + 1;

        let mut should_continue = || {
            poll();
            true
        };
        for (index, partition) in partitions.iter().enumerate() {
            self.run_partition(partition, index == 0, &mut should_continue);
        }
        self.claimed_generation.store(generation, Relaxed);
        for partition in partitions {
            while partition.unfinished_count.load(Acquire) > 0 {
                wait();
            }
        }
        if let Some(panic) = region.panic.into_inner() {
            resume_unwind(panic);
        }
    }

    /// Runs tasks on a worker: those of partition `rank` if it `is_owner` of that, and then any others. Returns false
    /// if it stopped because `should_continue` was false.
    pub fn join_region(
        &self,
        info: RegionInfo,
        rank: usize,
        is_owner: bool,
        mut should_continue: impl FnMut() -> bool,
    ) -> bool {
        let mut miss_count = 0;
        for distance in 0..info.partition_count {
            // A short region ends during the back-off, so its partitions are not each read by every thread.
            if let Some(excess) = u32::checked_sub(miss_count, EAGER_PROBE_COUNT) {
                for _ in 0..(BACKOFF_SPINS.0 << excess.min(16)).min(BACKOFF_SPINS.1) {
                    if self.claimed_generation.load(Relaxed) >= info.generation {
                        return true;
                    }
                    hint::spin_loop();
                }
            }
            let partition = &self.partitions[(rank + distance) % info.partition_count];
            match self.run_partition(partition, is_owner && distance == 0, &mut should_continue) {
                Some(0) => miss_count += 1,
                Some(_) => miss_count = 0,
                None => return false,
            }
        }
        true
    }

    /// Runs unclaimed tasks, from the front if `is_owner`, and otherwise steals them from the back. Returns their
    /// number, or `None` if it stopped because `should_continue` was false.
    fn run_partition(
        &self,
        partition: &TaskPartition,
        is_owner: bool,
        should_continue: &mut impl FnMut() -> bool,
    ) -> Option<usize> {
        let claim_task = |range: u64| {
            (u64::from(range as u32) < range >> 32).then(|| if is_owner { range + 1 } else { range - (1 << 32) })
        };
        let mut finished_count = 0;
        let is_empty = loop {
            if !should_continue() {
                break false;
            }
            let Ok(range) = partition.unclaimed.fetch_update(Acquire, Relaxed, claim_task) else { break true };
            let index = if is_owner { range as u32 as usize } else { (range >> 32) as usize - 1 };
            // SAFETY: the claim synchronises with the store that published the region, and `run_region` neither returns
            // nor replaces the pointer until this thread has decremented `unfinished_count`.
            let region = unsafe { &*self.header.region.load(Relaxed) };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (region.task)(index))) {
                *region.panic.lock() = Some(panic);
            }
            finished_count += 1;
        };
        if finished_count > 0 {
            partition.unfinished_count.fetch_sub(finished_count, Release);
        }
        is_empty.then_some(finished_count)
    }
}
