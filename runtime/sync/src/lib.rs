//! Locks and lazy values that the child of a `fork` can use.
//!
//! A child has all of its parent's memory and none of its other threads, so a lock that one of them held would stay locked.
//! Every critical section of these types holds a [`fork::Guard`], and `fork` waits until no thread has one. A critical
//! section must therefore not call the host, run a parallel region, or otherwise wait for a thread that is outside one.
//!
//! State that outlives a call on the CPU back end uses these types. The types of `std` may be locked in a child, and those
//! of `parking_lot` also share a process-wide table of waiting threads, which may be locked too.

pub mod fork;
mod lazy;
mod lock;
mod thread;

use std::ops::Deref;

pub use lazy::{OnceLock, ProcessLocal};
pub use lock::{Condvar, Mutex, MutexGuard};
pub use thread::is_main_thread;

/// Aligns a value so that it shares no cache line, or pair of prefetched lines, with another.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(pub T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
