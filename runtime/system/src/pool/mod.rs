//! A fork-join thread pool that runs the parallel regions of several callers at once. A *region* is one call of
//! [`parallel_for`], and a *caller* is a thread outside the pool that starts regions.
//!
//! A region costs about a microsecond when it closely follows another. Its caller executes tasks too, and never waits
//! for a worker that has not claimed one, so a busy machine slows a region down to one thread and no further.
//! [`workers`] divides the cores among the callers, and [`region`] divides the tasks of one region among threads.

mod branches;
mod cores;
mod region;
mod workers;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{self, AtomicUsize};

pub use branches::run_branches;
use ferro_sync::{OnceLock, ProcessLocal};
use workers::ThreadPool;

/// The maximum number of grains in a task of [`parallel_for_ranges`]: about a millisecond. A worker can move to another
/// caller only between tasks.
const MAX_GRAINS_PER_TASK: usize = 512;
/// A thread's range is divided into a few tasks, each long enough to amortise its claim, so that others can steal from
/// it.
const MIN_GRAINS_PER_STEALABLE_TASK: usize = 8;
const MAX_STEALABLE_TASKS_PER_THREAD: usize = 8;
/// Bounds the task count of a very long range, which a region stores in 32 bits.
const MAX_TASKS_PER_THREAD: usize = 1024;

static POOL: ProcessLocal<ThreadPool> = ProcessLocal::new(|| ThreadPool::start(get_thread_count(), || POOL.get()));
static RESERVED_CORE_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The maximum number of threads in this thread's regions. It is 1 inside a task.
    static THREAD_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    /// The pool and the slot in it, while this thread is a registered caller.
    static REGISTRATION: Cell<Option<(&'static ThreadPool, usize)>> = const { Cell::new(None) };
}

/// The number of threads that a region may use: `FERRO_THREADS`, or the performance cores that this process may use.
pub fn get_thread_count() -> usize {
    static THREAD_COUNT: OnceLock<usize> = OnceLock::new();
    *THREAD_COUNT.get_or_init(|| {
        let requested = std::env::var("FERRO_THREADS").ok().and_then(|text| text.trim().parse().ok());
        requested.filter(|&count| count > 0).unwrap_or_else(cores::count_usable_cores)
    })
}

/// Keeps one worker asleep until it is dropped.
pub struct CoreReservation(());

/// Reserves a core for long work on a thread outside the pool. A worker that shared the core would delay every region
/// in which it was preempted.
pub fn reserve_core() -> CoreReservation {
    RESERVED_CORE_COUNT.fetch_add(1, Relaxed);
    CoreReservation(())
}

impl Drop for CoreReservation {
    fn drop(&mut self) {
        RESERVED_CORE_COUNT.fetch_sub(1, Relaxed);
    }
}

/// Keeps this thread registered as a caller until it is dropped.
pub struct CallerGuard(PhantomData<*const ()>);

/// Counts this thread as occupying a core, and assigns it an equal fraction of the workers, between its regions too.
///
/// Returns `None` if the thread is registered already, or if there are so many callers that no worker is left for it.
pub fn register_caller() -> Option<CallerGuard> {
    (get_thread_count() > 1).then(|| register_with(POOL.get()))?
}

fn register_with(pool: &'static ThreadPool) -> Option<CallerGuard> {
    if REGISTRATION.get().is_some() {
        return None;
    }
    REGISTRATION.set(Some((pool, pool.acquire_slot()?)));
    Some(CallerGuard(PhantomData))
}

impl Drop for CallerGuard {
    fn drop(&mut self) {
        if let Some((pool, slot_index)) = REGISTRATION.take() {
            pool.release_slot(slot_index);
        }
    }
}

/// Calls `run`, whose regions then use at most `thread_count` threads.
pub fn with_thread_limit<T>(thread_count: usize, run: impl FnOnce() -> T) -> T {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            THREAD_LIMIT.set(self.0);
        }
    }

    let _restore = Restore(THREAD_LIMIT.replace(thread_count.min(THREAD_LIMIT.get())));
    run()
}

/// Calls `task` once for each index below `task_count`, and returns when all calls have.
///
/// Each thread starts on its own contiguous partition, the same one from region to region so that its cache stays
/// useful, and then steals from the others. A region inside a task of another runs on that task's thread.
pub fn parallel_for(task_count: usize, task: &(dyn Fn(usize) + Sync)) {
    let thread_limit = if task_count > 1 { THREAD_LIMIT.get() } else { 1 };
    if thread_limit <= 1 {
        return (0..task_count).for_each(task);
    }
    let _caller = register_caller();
    for first in 0..task_count {
        if first + 1 < task_count
            && let Some((pool, slot_index)) = REGISTRATION.get()
            && pool.has_available_workers()
        {
            let run = || pool.run_region(slot_index, thread_limit, task_count - first, &|index| task(first + index));
            return with_thread_limit(1, run);
        }
        task(first);
    }
}

/// Covers `0..len` with calls of `task`, on ranges that start at multiples of `grain`. A range of length `grain` should
/// take a microsecond or two. The ranges depend on the thread count, so no result may depend on them.
pub fn parallel_for_ranges(len: usize, grain: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let (grain, thread_count) = (grain.max(1), get_thread_count());
    let grain_count = len.div_ceil(grain);
    let grains_per_thread = grain_count / thread_count;
    let tasks_per_thread = (grains_per_thread / MIN_GRAINS_PER_STEALABLE_TASK)
        .clamp(1, MAX_STEALABLE_TASKS_PER_THREAD)
        .max(grains_per_thread / MAX_GRAINS_PER_TASK);
    let task_count =
        grain_count.min(if thread_count == 1 { 1 } else { thread_count * tasks_per_thread.min(MAX_TASKS_PER_THREAD) });
    let get_bound = |index: usize| (grain_count * index / task_count * grain).min(len);
    parallel_for(task_count, &|index| task(get_bound(index)..get_bound(index + 1)));
}

#[cfg(test)]
mod tests;
