//! A mutex and a condition variable.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::fork;

/// A mutex that is never locked at a fork. A panic does not poison it.
#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    inner: std::sync::MutexGuard<'a, T>,
    /// Last, so that it is dropped after the mutex is unlocked.
    _fork_guard: fork::Guard,
}

/// A condition variable whose waiting threads do not defer a fork. Each is used with one mutex.
#[derive(Default)]
pub struct Condvar {
    waiters: Mutex<Vec<Thread>>,
    /// Set under the user's mutex, so a thread that has changed the condition since then sees it.
    has_waiters: AtomicBool,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _fork_guard = fork::defer();
        MutexGuard { mutex: self, inner: self.0.lock().unwrap_or_else(PoisonError::into_inner), _fork_guard }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl Condvar {
    pub const fn new() -> Self {
        Self { waiters: Mutex::new(Vec::new()), has_waiters: AtomicBool::new(false) }
    }

    pub fn notify_all(&self) {
        if self.has_waiters.load(Relaxed) {
            let mut waiters = self.waiters.lock();
            self.has_waiters.store(false, Relaxed);
            waiters.drain(..).for_each(|waiter| waiter.unpark());
        }
    }

    /// Unlocks the mutex until a notification, the `timeout` or a spurious wake-up. `Duration::MAX` is no timeout.
    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, timeout: Duration) -> MutexGuard<'a, T> {
        let (mutex, current) = (guard.mutex, thread::current());
        let mut waiters = self.waiters.lock();
        if !waiters.iter().any(|waiter| waiter.id() == current.id()) {
            waiters.push(current);
        }
        self.has_waiters.store(true, Relaxed);
        drop((waiters, guard));
        if timeout == Duration::MAX {
            thread::park();
        } else {
            thread::park_timeout(timeout);
        }
        mutex.lock()
    }

    /// Waits until `condition` is false, for at most `timeout`. `Duration::MAX` is no timeout.
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: impl FnMut(&T) -> bool,
    ) -> MutexGuard<'a, T> {
        let mut deadline = None;
        while condition(&guard) {
            let now = Instant::now();
            guard = match *deadline.get_or_insert(now.checked_add(timeout)) {
                Some(deadline) if deadline <= now => break,
                Some(deadline) => self.wait_for(guard, deadline - now),
                None => self.wait_for(guard, Duration::MAX),
            };
        }
        guard
    }
}
