//! Returns cached memory to the system once it has gone unused.
//!
//! A cache that gains an entry calls [`schedule_release`]. One background thread then visits it at a fixed interval,
//! until it is empty. While every cache is empty, that thread sleeps without a timeout.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ferro_sync::{Condvar, Mutex, OnceLock, ProcessLocal, fork};

/// An entry is released after one to two intervals without use.
const RELEASE_INTERVAL: Duration = Duration::from_millis(800);

static SCHEDULER: ProcessLocal<ReleaseScheduler> = ProcessLocal::new(ReleaseScheduler::default);

pub trait IdleCache: Send + Sync + 'static {
    fn get_timer(&self) -> &ReleaseTimer;

    /// Frees the entries that have not been used since the previous call. Returns whether any entry remains.
    fn release_idle(&self) -> bool;
}

/// 0 if no release of the cache is scheduled. Otherwise the fork generation plus 1, so that the child of a fork, which
/// has no release thread, schedules it again.
#[derive(Default)]
pub struct ReleaseTimer(AtomicUsize);

/// Schedules a call of [`IdleCache::release_idle`] after `RELEASE_INTERVAL`, unless one is pending. Call it after
/// adding an entry under a lock that `release_idle` takes too.
#[inline]
pub fn schedule_release<C: IdleCache>(cache: &Arc<C>) {
    let (timer, scheduled) = (&cache.get_timer().0, fork::get_generation() + 1);
    if timer.load(Relaxed) != scheduled
        && timer.swap(scheduled, Relaxed) != scheduled
        && !SCHEDULER.get().add_cache(Arc::<C>::downgrade(cache))
    {
        timer.store(0, Relaxed);
    }
}

/// Returns the free pages of the C allocator's heap to the system, once no call has been made for an interval.
pub fn schedule_heap_trim() {
    #[derive(Default)]
    struct HeapTrim;

    impl Drop for HeapTrim {
        fn drop(&mut self) {
            trim_heap();
        }
    }

    static TRIM: OnceLock<Arc<IdleCell<HeapTrim>>> = OnceLock::new();
    TRIM.get_or_init(Arc::default).with_value(HeapTrim::default, |_| {});
}

/// Returns the free pages of the C allocator's heap to the system now.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no precondition.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Returns the whole pages of an allocation that is about to be freed. The allocator itself may keep them resident.
///
/// # Safety
/// The caller owns the `byte_count` bytes at `start`, and does not need their contents.
pub unsafe fn discard_pages(start: *mut u8, byte_count: usize) {
    // SAFETY: `sysconf` has no precondition.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let offset = start.align_offset(page_bytes);
    let length = byte_count.saturating_sub(offset) / page_bytes * page_bytes;
    // On macOS, `MADV_DONTNEED` preserves the contents.
    let advice = if cfg!(target_os = "macos") { libc::MADV_FREE } else { libc::MADV_DONTNEED };
    if length > 0 {
        // SAFETY: the pages are within the caller's range.
        unsafe { libc::madvise(start.add(offset).cast(), length, advice) };
    }
}

/// A value that is created on demand, and dropped when it has gone unused.
pub struct IdleCell<T> {
    /// The value, and whether it has been used since the last visit.
    entry: Mutex<Option<(T, bool)>>,
    timer: ReleaseTimer,
}

impl<T> Default for IdleCell<T> {
    fn default() -> Self {
        Self { entry: Mutex::new(None), timer: ReleaseTimer::default() }
    }
}

impl<T: Send + 'static> IdleCell<T> {
    /// `create` and `access` run under the cell's mutex.
    pub fn with_value<R>(self: &Arc<Self>, create: impl FnOnce() -> T, access: impl FnOnce(&mut T) -> R) -> R {
        let mut entry = self.entry.lock();
        let (value, is_used) = entry.get_or_insert_with(|| (create(), true));
        *is_used = true;
        let result = access(value);
        drop(entry);
        schedule_release(self);
        result
    }
}

impl<T: Send + 'static> IdleCache for IdleCell<T> {
    fn get_timer(&self) -> &ReleaseTimer {
        &self.timer
    }

    fn release_idle(&self) -> bool {
        let mut entry = self.entry.lock();
        let _idle_value = entry.take_if(|(_, is_used)| !std::mem::take(is_used));
        let has_value = entry.is_some();
        drop(entry);
        has_value
    }
}

#[derive(Default)]
struct ReleaseScheduler {
    state: Mutex<SchedulerState>,
    changed: Condvar,
}

#[derive(Default)]
struct SchedulerState {
    /// In order of their deadlines.
    caches: VecDeque<(Instant, Weak<dyn IdleCache>)>,
    has_thread: bool,
    is_releasing: bool,
    is_exiting: bool,
}

impl ReleaseScheduler {
    /// Returns false if the thread cannot be started.
    #[cold]
    fn add_cache(&'static self, cache: Weak<dyn IdleCache>) -> bool {
        let mut state = self.state.lock();
        if !state.has_thread {
            let start_thread = || thread::Builder::new().name("ferro-idle".into()).spawn(|| self.run_loop());
            if !crate::memory::can_allocate(0) || start_thread().is_err() {
                return false;
            }
            state.has_thread = true;
            // SAFETY: `stop_releasing` takes no arguments and may be called at any time.
            unsafe { libc::atexit(stop_releasing) };
        }
        if state.caches.is_empty() {
            self.changed.notify_all();
        }
        state.caches.push_back((Instant::now() + RELEASE_INTERVAL, cache));
        true
    }

    fn run_loop(&'static self) {
        let mut state = self.state.lock();
        while !state.is_exiting {
            let now = Instant::now();
            let Some((_, cache)) = state.caches.pop_front_if(|(deadline, _)| *deadline <= now) else {
                let timeout = state.caches.front().map_or(Duration::MAX, |(deadline, _)| *deadline - now);
                state = self.changed.wait_for(state, timeout);
                continue;
            };
            state.is_releasing = true;
            drop(state);
            // A panic has been reported by its hook, and must not stop the other caches from being visited.
            _ = catch_unwind(AssertUnwindSafe(|| self.visit_cache(cache)));
            state = self.state.lock();
            state.is_releasing = false;
            self.changed.notify_all();
        }
    }

    fn visit_cache(&'static self, weak_cache: Weak<dyn IdleCache>) {
        let Some(cache) = weak_cache.upgrade() else { return };
        // Cleared first: an entry that `release_idle` does not see schedules the cache itself.
        let (timer, scheduled) = (&cache.get_timer().0, fork::get_generation() + 1);
        timer.store(0, Relaxed);
        if cache.release_idle() && timer.swap(scheduled, Relaxed) != scheduled {
            self.add_cache(weak_cache);
        }
    }
}

/// A cache may free through a device driver, which must not be called once its own exit handler has run.
extern "C" fn stop_releasing() {
    let scheduler = SCHEDULER.get();
    let mut state = scheduler.state.lock();
    state.is_exiting = true;
    drop(scheduler.changed.wait_while(state, Duration::MAX, |state| state.is_releasing));
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn value_survives_one_visit_after_each_use() {
        let cell = IdleCell { entry: Mutex::new(Some(((), true))), timer: ReleaseTimer::default() };
        assert_eq!([cell.release_idle(), cell.release_idle()], [true, false]);
    }

    #[test]
    fn idle_value_is_dropped_and_its_cell_is_not_scheduled_again() {
        let (cell, (sender, receiver)) = (Arc::<IdleCell<_>>::default(), mpsc::channel::<()>());
        cell.with_value(|| sender, |_| {});
        assert_eq!(receiver.recv_timeout(Duration::from_secs(60)), Err(mpsc::RecvTimeoutError::Disconnected));
        let scheduler = SCHEDULER.get();
        drop(scheduler.changed.wait_while(scheduler.state.lock(), Duration::MAX, |state| state.is_releasing));
        assert_eq!((cell.timer.0.load(Relaxed), Arc::weak_count(&cell)), (0, 0));
    }
}
