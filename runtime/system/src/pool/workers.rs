//! The worker threads, and their assignment to callers.
//!
//! Each caller occupies a core, and workers run on the rest. With `n` callers, worker `i` is assigned to caller
//! `i % n`. It changes its assignment between two tasks, and steals from other callers while its own has no region.
//! Workers spin briefly between regions and then sleep.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferro_sync::CachePadded;

use super::region::{RegionInfo, RegionSlot};
use super::{RESERVED_CORE_COUNT, THREAD_LIMIT};

/// How long a worker waits for the next region before it sleeps.
pub(super) const SPIN_TIMEOUT: Duration = Duration::from_micros(200);
/// How long a worker waits for its own caller before it steals from others. Without this delay, a caller with long
/// tasks would take every worker in the gaps between the short regions of another.
const STEAL_DELAY: Duration = Duration::from_micros(50);
/// The spin iterations between two reads of the clock.
const SPINS_PER_YIELD: u32 = 256;
/// The spin iterations after which a caller that waits for tasks yields its core.
const SPINS_BEFORE_YIELD: u32 = 2000;
/// A thread wakes this many sleeping workers, each of which wakes as many more.
const WAKE_FANOUT: usize = 4;
/// Generated kernels and library kernels keep their scratch on the stack.
const STACK_BYTES: usize = 16 << 20;
const MASK_BITS: usize = u64::BITS as usize;

pub(super) struct ThreadPool {
    thread_count: usize,
    /// A bit for each slot that belongs to a caller.
    acquired_mask: CachePadded<AtomicU64>,
    /// Likewise, without the callers that only wait for their branches. Workers are assigned to these.
    pub caller_mask: CachePadded<AtomicU64>,
    /// The cores that callers occupy, less the bits of `caller_mask`: 1 for each that waits for its branches, and -1
    /// for each that is a worker.
    pub caller_core_offset: CachePadded<AtomicIsize>,
    slots: Box<[RegionSlot]>,
    /// For each slot, a region whose tasks are branches, and a bit that is set while that runs.
    pub branch_slots: Box<[RegionSlot]>,
    pub branch_mask: CachePadded<AtomicU64>,
    pub last_branch_worker: CachePadded<AtomicUsize>,
    /// A bit for each sleeping worker. The thread that clears it unparks the worker.
    sleeper_masks: Box<[CachePadded<AtomicU64>]>,
    /// The workers below this index are being woken.
    wake_end: CachePadded<AtomicUsize>,
    /// `None` for a worker that could not be started, whose tasks the others steal.
    workers: Box<[Option<Thread>]>,
}

pub(super) struct Worker {
    pub pool: &'static ThreadPool,
    pub index: usize,
    /// For each slot, the last generation in which this worker found no more tasks.
    finished_generations: [u64; MASK_BITS],
}

enum Job {
    Region(WorkerAssignment),
    /// With the index of their slot.
    Branches(usize),
}

/// A region for a worker to join.
struct WorkerAssignment {
    caller_mask: u64,
    own_slot_index: usize,
    slot_index: usize,
    /// The worker's index among the threads of its own caller, which has rank 0.
    rank: usize,
    info: RegionInfo,
}

impl ThreadPool {
    /// `get_pool` returns the pool that this call creates, once that has its final address. Each worker calls it.
    pub fn start(thread_count: usize, get_pool: fn() -> &'static Self) -> Self {
        let start_worker = |index: usize| {
            let builder = thread::Builder::new().name(format!("ferro-{}", index + 1)).stack_size(STACK_BYTES);
            let run = move || Worker::new(get_pool(), index).run_loop();
            Some(builder.spawn(run).ok()?.thread().clone())
        };
        Self {
            thread_count,
            acquired_mask: CachePadded::default(),
            caller_mask: CachePadded::default(),
            caller_core_offset: CachePadded::default(),
            branch_slots: (0..thread_count.min(MASK_BITS)).map(|_| RegionSlot::new(1)).collect(),
            branch_mask: CachePadded::default(),
            last_branch_worker: CachePadded::default(),
            slots: (0..thread_count.min(MASK_BITS)).map(|_| RegionSlot::new(thread_count)).collect(),
            sleeper_masks: (0..thread_count.div_ceil(MASK_BITS)).map(|_| CachePadded::default()).collect(),
            wake_end: CachePadded::default(),
            workers: (0..thread_count - 1).map(start_worker).collect(),
        }
    }

    pub fn acquire_slot(&self) -> Option<usize> {
        let get_free_index = |mask: u64| Some(mask.trailing_ones() as usize).filter(|&index| index < self.slots.len());
        let set_free_bit = |mask| get_free_index(mask).map(|index| mask | 1 << index);
        let slot_index = get_free_index(self.acquired_mask.fetch_update(Acquire, Relaxed, set_free_bit).ok()?)?;
        self.caller_mask.fetch_or(1 << slot_index, SeqCst);
        Some(slot_index)
    }

    pub fn release_slot(&self, slot_index: usize) {
        self.caller_mask.fetch_and(!(1 << slot_index), Relaxed);
        self.acquired_mask.fetch_and(!(1 << slot_index), Release);
    }

    pub fn has_available_workers(&self) -> bool {
        self.count_available_workers(self.caller_mask.load(Relaxed)) > 0
    }

    /// The workers below this index have a core.
    pub fn count_available_workers(&self, caller_mask: u64) -> usize {
        let caller_core_count = (caller_mask.count_ones() as isize + self.caller_core_offset.load(Relaxed)).max(1);
        self.thread_count.saturating_sub(RESERVED_CORE_COUNT.load(Relaxed) + caller_core_count as usize)
    }

    /// Runs a region on at most about `thread_limit` threads. This thread has acquired the slot.
    pub fn run_region(&self, slot_index: usize, thread_limit: usize, task_count: usize, task: &(dyn Fn(usize) + Sync)) {
        let caller_mask = self.caller_mask.load(Relaxed);
        let caller_index = (caller_mask & ((1 << slot_index) - 1)).count_ones() as usize;
        let worker_count = self.count_available_workers(caller_mask);
        let own_worker_count = worker_count.saturating_sub(caller_index).div_ceil(caller_mask.count_ones() as usize);
        let max_thread_count = task_count.min(thread_limit).min(self.thread_count);
        let partition_count = max_thread_count.min(own_worker_count + 1);

        // More workers become available during a long region if another caller ends.
        let mut woken_end = 0;
        let wake_available_workers = || {
            let caller_mask = self.caller_mask.load(Relaxed);
            let useful_end = (max_thread_count - 1) * caller_mask.count_ones() as usize;
            let end = self.count_available_workers(caller_mask).min(useful_end);
            if end > std::mem::replace(&mut woken_end, end) {
                self.wake_workers(0, end);
            }
        };
        let mut spin_count = 0_u32;
        let wait = || {
            spin_count = spin_count.saturating_add(1);
            if spin_count < SPINS_BEFORE_YIELD { std::hint::spin_loop() } else { thread::yield_now() }
        };
        let slot = &self.slots[slot_index];
        slot.run_region(task_count, partition_count, max_thread_count, task, wake_available_workers, wait);
    }

    /// Wakes the first few sleeping workers in `start..end`, which wake the rest.
    pub fn wake_workers(&self, start: usize, end: usize) {
        let mut remaining = WAKE_FANOUT;
        for word_index in start / MASK_BITS..end.div_ceil(MASK_BITS) {
            let (sleeper_mask, base) = (&self.sleeper_masks[word_index], word_index * MASK_BITS);
            let mut candidates = sleeper_mask.load(SeqCst) & u64::MAX << start.saturating_sub(base);
            while candidates != 0 {
                let (index, bit) = (base + candidates.trailing_zeros() as usize, 1 << candidates.trailing_zeros());
                if index >= end || remaining == 0 {
                    return;
                }
                self.wake_end.store(end, Relaxed);
                if sleeper_mask.fetch_and(!bit, SeqCst) & bit != 0 {
                    self.workers[index].iter().for_each(Thread::unpark);
                    remaining -= 1;
                }
                candidates &= !bit;
            }
        }
    }
}

impl Worker {
    pub fn new(pool: &'static ThreadPool, index: usize) -> Self {
        Self { pool, index, finished_generations: [0; _] }
    }

    /// Runs tasks of this worker's own caller, and returns whether that had a new region.
    pub fn try_join_own_region(&mut self) -> bool {
        self.find_region(false).inspect(|assignment| self.join_region(assignment)).is_some()
    }

    fn run_loop(mut self) {
        THREAD_LIMIT.set(1);
        let mut may_steal = false;
        loop {
            match self.spin_for_job(may_steal) {
                Some(Job::Region(assignment)) => {
                    self.join_region(&assignment);
                    may_steal = assignment.slot_index != assignment.own_slot_index;
                }
                Some(Job::Branches(slot_index)) => self.run_branches(slot_index),
                None => self.sleep_until_woken(),
            }
        }
    }

    #[inline]
    fn find_job(&self, may_steal: bool) -> Option<Job> {
        self.find_branch().map(Job::Branches).or_else(|| self.find_region(may_steal).map(Job::Region))
    }

    fn spin_for_job(&self, mut may_steal: bool) -> Option<Job> {
        let mut idle_start = None;
        loop {
            for spin_index in 0..SPINS_PER_YIELD {
                if let Some(job) = self.find_job(may_steal && spin_index == 0) {
                    return Some(job);
                }
                std::hint::spin_loop();
            }
            let idle_time = idle_start.get_or_insert_with(Instant::now).elapsed();
            if idle_time >= SPIN_TIMEOUT || !self.has_core(self.pool.caller_mask.load(Relaxed)) {
                return None;
            }
            may_steal |= idle_time >= STEAL_DELAY;
            thread::yield_now();
        }
    }

    pub fn has_core(&self, caller_mask: u64) -> bool {
        self.index < self.pool.count_available_workers(caller_mask)
    }

    #[inline]
    fn find_region(&self, may_steal: bool) -> Option<WorkerAssignment> {
        let caller_mask = self.pool.caller_mask.load(SeqCst);
        if caller_mask == 0 || !self.has_core(caller_mask) {
            return None;
        }
        let caller_count = caller_mask.count_ones() as usize;
        let (caller_index, rank) = (self.index % caller_count, 1 + self.index / caller_count);
        let own_slot_index = iterate_set_bits(caller_mask).nth(caller_index)?;
        let get_assignment = |slot_index: usize| {
            let info = self.pool.slots[slot_index].get_info();
            let is_useful = match slot_index == own_slot_index {
                true => rank < info.max_thread_count,
                false => (self.index + 1).max(info.partition_count) < info.max_thread_count,
            };
            let is_new = info.generation != self.finished_generations[slot_index];
            (is_useful && is_new).then_some(WorkerAssignment { caller_mask, own_slot_index, slot_index, rank, info })
        };
        get_assignment(own_slot_index)
            .or_else(|| may_steal.then(|| iterate_set_bits(caller_mask).find_map(get_assignment))?)
    }

    fn join_region(&mut self, assignment: &WorkerAssignment) {
        let &WorkerAssignment { caller_mask, own_slot_index, slot_index, rank, info } = assignment;
        let is_own = slot_index == own_slot_index;
        let should_continue = || {
            self.pool.caller_mask.load(Relaxed) == caller_mask
                && self.has_core(caller_mask)
                && (is_own || self.find_region(false).is_none())
        };
        if self.pool.slots[slot_index].join_region(info, rank, is_own && rank < info.partition_count, should_continue) {
            self.finished_generations[slot_index] = info.generation;
        }
    }

    fn sleep_until_woken(&self) {
        let (sleeper_mask, bit) = (&self.pool.sleeper_masks[self.index / MASK_BITS], 1 << (self.index % MASK_BITS));
        sleeper_mask.fetch_or(bit, SeqCst);
        if self.find_job(true).is_some() && sleeper_mask.fetch_and(!bit, SeqCst) & bit != 0 {
            return;
        }
        while sleeper_mask.load(Acquire) & bit != 0 {
            thread::park();
        }
        // Only higher indices, so that every chain of wake-ups ends.
        self.pool.wake_workers(self.index + 1, self.pool.wake_end.load(Relaxed));
    }
}

pub(super) fn iterate_set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(index)
    })
}
