//! Events: points in a stream that the host, or another stream, can wait for.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ferro_backend::Result;

use super::{Driver, OwnedHandle, ResourceKind};
use crate::device::Stream;

/// How long a wait polls before it sleeps in the driver: about the time that the driver takes to wake a thread.
const POLL_DURATION: Duration = Duration::from_micros(50);

pub struct StreamEvent(OwnedHandle);

impl StreamEvent {
    /// Returns an event that completes after the work that is now enqueued on `stream`.
    ///
    /// # Safety
    /// `stream` is a live stream of the driver's device.
    pub unsafe fn record(driver: &Arc<dyn Driver>, stream: Stream) -> Result<Self> {
        let event = OwnedHandle::new(driver, ResourceKind::Event, |driver| driver.create_event())?;
        // SAFETY: `event` was just created, and the caller guarantees that `stream` is live.
        unsafe { driver.record_event(event.handle, stream) }.map(|()| Self(event))
    }

    /// Makes later work on `stream` wait for this event.
    ///
    /// # Safety
    /// `stream` is a live stream of the same vendor.
    pub unsafe fn block_stream(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are live, and an event may be destroyed while a stream waits for it.
        unsafe { self.0.enter_driver()?.stream_wait_event(stream, self.0.handle) }
    }

    pub fn wait(&self) -> Result<()> {
        let (driver, start) = (self.0.enter_driver()?, Instant::now());
        // SAFETY: `self` owns the event.
        unsafe {
            while !driver.is_event_complete(self.0.handle)? {
                if start.elapsed() > POLL_DURATION {
                    return driver.synchronize_event(self.0.handle);
                }
                thread::yield_now();
            }
        }
        Ok(())
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: `self` owns the event.
        unsafe { self.0.enter_driver()?.is_event_complete(self.0.handle) }
    }
}
