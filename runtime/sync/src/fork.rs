//! Excludes `fork` from critical sections, and runs handlers around it.
//!
//! This is a sharded, reentrant reader-writer lock. A [`Guard`] is a read lock, and the forking thread takes the write lock.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use crate::{CachePadded, Mutex};

const SHARD_COUNT: usize = 64;
/// Forks are rare and take milliseconds, so both sides poll.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// For each shard, the number of threads that have a guard.
static GUARD_COUNTS: [CachePadded<AtomicUsize>; SHARD_COUNT] =
    [const { CachePadded(AtomicUsize::new(0)) }; SHARD_COUNT];
static IS_FORKING: CachePadded<AtomicBool> = CachePadded(AtomicBool::new(false));
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static HANDLERS: Mutex<Vec<&'static Handlers>> = Mutex::new(Vec::new());

struct ThreadState {
    /// The number of nested guards.
    depth: Cell<usize>,
    shard: Cell<Option<&'static AtomicUsize>>,
}

thread_local! {
    static THREAD: ThreadState = const { ThreadState { depth: Cell::new(0), shard: Cell::new(None) } };
}

/// No other thread forks while this exists.
#[must_use]
pub struct Guard(PhantomData<*const ()>);

/// Functions that run on the forking thread, which holds no lock meanwhile.
pub struct Handlers {
    /// Runs in the parent before the fork, while other threads still run.
    pub prepare: fn(),
    /// Runs in the child, whose locks are all unlocked.
    pub child: fn(),
}

/// Starts a critical section. Unless this thread is in one already, it first waits for a fork that has begun.
#[inline]
pub fn defer() -> Guard {
    THREAD.with(|thread| {
        if thread.depth.replace(thread.depth.get() + 1) == 0 {
            let shard = thread.get_shard();
            // Sequential consistency: either the forking thread sees this count, or this thread sees the flag.
            shard.fetch_add(1, SeqCst);
            if IS_FORKING.load(SeqCst) {
                wait_for_fork(shard);
            }
        }
    });
    Guard(PhantomData)
}

/// Has `handlers` run for every later fork. A repeated call has no effect.
pub fn register_handlers(handlers: &'static Handlers) {
    let mut registered = HANDLERS.lock();
    if !registered.iter().any(|&other| std::ptr::eq(other, handlers)) {
        registered.push(handlers);
    }
}

/// A number that is greater in a child than in its parent, and constant within a process.
#[inline]
pub fn get_generation() -> usize {
    GENERATION.load(Relaxed)
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        THREAD.with(|thread| {
            if thread.depth.replace(thread.depth.get() - 1) == 1 {
                thread.get_shard().fetch_sub(1, Release);
            }
        });
    }
}

impl ThreadState {
    #[inline]
    fn get_shard(&self) -> &'static AtomicUsize {
        self.shard.get().unwrap_or_else(|| self.assign_shard())
    }

    #[cold]
    fn assign_shard(&self) -> &'static AtomicUsize {
        static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
        let thread_index = THREAD_COUNT.fetch_add(1, Relaxed);
        if thread_index == 0 {
            // SAFETY: the handlers take no arguments, and may run on any thread.
            unsafe { libc::pthread_atfork(Some(prepare_fork), Some(resume_parent), Some(resume_child)) };
        }
        let shard = &GUARD_COUNTS[thread_index % SHARD_COUNT].0;
        self.shard.set(Some(shard));
        shard
    }
}

#[cold]
fn wait_for_fork(shard: &AtomicUsize) {
    while IS_FORKING.load(SeqCst) {
        shard.fetch_sub(1, Release);
        thread::sleep(POLL_INTERVAL);
        shard.fetch_add(1, SeqCst);
    }
}

extern "C" fn prepare_fork() {
    let handlers = HANDLERS.lock().clone();
    handlers.iter().for_each(|handlers| (handlers.prepare)());
    while IS_FORKING.swap(true, SeqCst) {
        thread::sleep(POLL_INTERVAL);
    }
    // The fork handlers of other libraries may call in on this thread, which must not wait for itself.
    THREAD.with(|thread| thread.depth.update(|depth| depth + 1));
    for count in &GUARD_COUNTS {
        while count.load(SeqCst) > 0 {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

extern "C" fn resume_parent() {
    THREAD.with(|thread| thread.depth.update(|depth| depth - 1));
    IS_FORKING.store(false, SeqCst);
}

extern "C" fn resume_child() {
    // A thread that was waiting for the fork may have incremented its count temporarily.
    GUARD_COUNTS.iter().for_each(|count| count.store(0, Relaxed));
    GENERATION.fetch_add(1, Relaxed);
    resume_parent();
    let handlers = HANDLERS.lock().clone();
    handlers.iter().for_each(|handlers| (handlers.child)());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Condvar, ProcessLocal};

    #[test]
    fn child_finds_locks_unlocked_and_their_data_consistent() {
        static PAIR: Mutex<[u64; 2]> = Mutex::new([0; 2]);
        static CHANGED: Condvar = Condvar::new();
        static PROCESS_ID: ProcessLocal<u32> = ProcessLocal::new(std::process::id);
        let is_stopped = AtomicBool::new(false);
        let update_pair = || {
            while !is_stopped.load(Relaxed) {
                let mut pair = PAIR.lock();
                pair[0] += 1;
                CHANGED.notify_all();
                thread::sleep(Duration::from_micros(20));
                pair[1] += 1;
                drop(CHANGED.wait_for(pair, Duration::from_micros(20)));
            }
        };
        let run_child = || {
            // SAFETY: the child uses only the types under test, and exits without running destructors.
            unsafe {
                let (child_id, mut status) = (libc::fork(), -1);
                if child_id == 0 {
                    libc::alarm(60);
                    let [first, second] = *PAIR.lock();
                    CHANGED.notify_all();
                    libc::_exit(i32::from(first != second || *PROCESS_ID.get() != std::process::id()));
                }
                libc::waitpid(child_id, &raw mut status, 0);
                status
            }
        };
        assert_eq!(*PROCESS_ID.get(), std::process::id());
        let failure = thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(update_pair)));
            let failure = (0..100).map(|_| run_child()).find(|&status| status != 0);
            is_stopped.store(true, Relaxed);
            failure
        });
        assert_eq!(failure, None);
    }
}
