//! A mutex with a condition variable, whose waiters spin before they sleep.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use ferro_sync::{Condvar, Mutex};

/// How long a waiter spins before it sleeps. A wake-up would cost tens of microseconds.
const MAX_SPIN_DURATION: Duration = Duration::from_micros(200);

#[derive(Default)]
#[repr(align(128))]
pub struct Monitor<T> {
    state: Mutex<T>,
    /// Counts changes, so that a spinning thread need not take the lock.
    change_count: AtomicUsize,
    changed: Condvar,
}

impl<T> Monitor<T> {
    pub fn update(&self, change: impl FnOnce(&mut T)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.change_count.fetch_add(1, Relaxed);
        drop(state);
        self.changed.notify_all();
    }

    /// Waits until `poll` returns `Some`, for at most `timeout`.
    pub fn wait<R>(
        &self,
        should_spin: bool,
        timeout: Duration,
        mut poll: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        let (mut state, mut start) = (self.state.lock(), None);
        loop {
            if let Some(value) = poll(&mut state) {
                return Some(value);
            }
            let start = *start.get_or_insert_with(Instant::now);
            if should_spin && start.elapsed() < MAX_SPIN_DURATION {
                let last_count = self.change_count.load(Relaxed);
                drop(state);
                // Yielding lets the awaited thread run if it shares this core.
                while self.change_count.load(Relaxed) == last_count && start.elapsed() < MAX_SPIN_DURATION {
                    thread::yield_now();
                }
                state = self.state.lock();
            } else {
                state = self.changed.wait_for(state, timeout.checked_sub(start.elapsed())?);
            }
        }
    }
}
