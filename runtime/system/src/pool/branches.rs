//! Runs *branches*: long tasks that have parallel regions of their own.
//!
//! A worker that runs a branch becomes a caller until the branch ends, so the other workers are divided equally among
//! the branches. A caller that has finished its branches takes the role of such a worker in their regions.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::workers::{SPIN_TIMEOUT, ThreadPool, Worker, iterate_set_bits};
use super::{REGISTRATION, THREAD_LIMIT, register_caller, register_with, with_thread_limit};

/// A waiting caller sleeps for this fraction of the time that it has been idle, up to `MAX_SLEEP`.
const SLEEP_DIVISOR: u32 = 32;
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// Calls `branch` once for each index below `branch_count`, in order of index on whichever threads are free, and
/// returns when all calls have. This thread calls `poll` repeatedly while it waits for the others.
pub fn run_branches(branch_count: usize, branch: &(dyn Fn(usize) + Sync), poll: &dyn Fn()) {
    let thread_limit = THREAD_LIMIT.get();
    let _caller = (thread_limit > 1).then(register_caller);
    match REGISTRATION.get() {
        // A slot holds one set of branches at a time.
        Some((pool, slot_index)) if thread_limit > 1 && pool.branch_mask.load(Relaxed) & 1 << slot_index == 0 => {
            pool.run_branches(slot_index, thread_limit, branch_count, branch, poll);
        }
        _ => (0..branch_count).for_each(branch),
    }
}

impl ThreadPool {
    fn run_branches(
        &'static self,
        slot_index: usize,
        thread_limit: usize,
        branch_count: usize,
        branch: &(dyn Fn(usize) + Sync),
        poll: &dyn Fn(),
    ) {
        let run_branch = |index: usize| match REGISTRATION.get() {
            Some(_) => branch(index),
            None => self.run_as_caller(thread_limit, || branch(index)),
        };
        let (slot_bit, mut helper, mut idle_start) = (1 << slot_index, None, None);
        let mut poll_outcome = Ok(());
        let wait = || {
            let helper = helper.get_or_insert_with(|| {
                self.caller_core_offset.fetch_add(1, Relaxed);
                self.caller_mask.fetch_and(!slot_bit, SeqCst);
                Worker::new(self, self.last_branch_worker.load(Relaxed))
            });
            if with_thread_limit(1, || helper.try_join_own_region()) {
                idle_start = None;
            }
            // The other branches borrow from this thread's stack, so it must not unwind until they end.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(poll)) {
                poll_outcome = Err(panic);
            }
            match idle_start.get_or_insert_with(Instant::now).elapsed() {
                idle_time if idle_time < SPIN_TIMEOUT => thread::yield_now(),
                idle_time => thread::sleep(MAX_SLEEP.min(idle_time / SLEEP_DIVISOR)),
            }
        };
        let wake_workers = || self.wake_workers(0, self.count_available_workers(self.caller_mask.load(Relaxed)));
        self.branch_mask.fetch_or(slot_bit, SeqCst);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.branch_slots[slot_index].run_region(branch_count, 1, branch_count, &run_branch, wake_workers, wait);
        }));
        self.branch_mask.fetch_and(!slot_bit, Relaxed);
        if helper.is_some() {
            self.caller_mask.fetch_or(slot_bit, SeqCst);
            self.caller_core_offset.fetch_sub(1, Relaxed);
        }
        outcome.and(poll_outcome).unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Calls `run` on a worker, which has a slot meanwhile but occupies no further core.
    fn run_as_caller(&'static self, thread_limit: usize, run: impl FnOnce()) {
        let Some(caller) = register_with(self) else { return run() };
        self.caller_core_offset.fetch_sub(1, Relaxed);
        THREAD_LIMIT.set(thread_limit);
        let outcome = catch_unwind(AssertUnwindSafe(run));
        THREAD_LIMIT.set(1);
        drop(caller);
        self.caller_core_offset.fetch_add(1, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

impl Worker {
    /// A slot that has an unclaimed branch, if this worker has a core to run it on.
    #[inline]
    pub(super) fn find_branch(&self) -> Option<usize> {
        let mut slot_indices = iterate_set_bits(self.pool.branch_mask.load(SeqCst));
        let slot_index = slot_indices.find(|&index| self.pool.branch_slots[index].has_unclaimed_tasks())?;
        self.has_core(self.pool.caller_mask.load(Relaxed)).then_some(slot_index)
    }

    pub(super) fn run_branches(&self, slot_index: usize) {
        let slot = &self.pool.branch_slots[slot_index];
        self.pool.last_branch_worker.store(self.index, Relaxed);
        slot.join_region(slot.get_info(), 0, true, || self.has_core(self.pool.caller_mask.load(Relaxed)));
    }
}
