//! Cancellation of a running program between loop iterations.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ferro_engine::{Error, ErrorKind};

use crate::compile::convert_ffi_error;

/// Each check runs Python's signal handlers, and so may have to wait for the GIL.
const SIGNAL_CHECK_INTERVAL_MILLISECONDS: u64 = 100;

#[derive(Clone)]
pub enum CancellationSource {
    /// The run cannot be cancelled, because other processes depend on it.
    Never,
    /// The program runs on the caller's thread, so it must check for Ctrl-C itself.
    Signals,
    /// The flag is set when the client is destroyed.
    ClientClosed(Arc<AtomicBool>),
}

impl CancellationSource {
    /// Fails if the run is cancelled. `next_check_time` is in milliseconds, belongs to one run, and starts at 0.
    pub fn check_cancelled(&self, next_check_time: &AtomicU64) -> Result<(), Error> {
        match self {
            Self::Signals => {
                let (now, deadline) = (read_clock_milliseconds(), next_check_time.load(Relaxed));
                if now < deadline {
                    return Ok(());
                }
                let result = if deadline == 0 { Ok(()) } else { ferro_ffi::check_signals().map_err(convert_ffi_error) };
                next_check_time.store(read_clock_milliseconds() + SIGNAL_CHECK_INTERVAL_MILLISECONDS, Relaxed);
                result
            }
            Self::ClientClosed(is_closed) if is_closed.load(Relaxed) => Err(Error {
                kind: ErrorKind::Status(pjrt_sys::PJRT_Error_Code_CANCELLED.0 as i32),
                message: "the client was destroyed".into(),
            }),
            _ => Ok(()),
        }
    }
}

/// A clock that is cheap enough to read on every loop iteration.
fn read_clock_milliseconds() -> u64 {
    #[cfg(not(target_os = "macos"))]
    use libc::CLOCK_MONOTONIC_COARSE as CLOCK;
    #[cfg(target_os = "macos")]
    use libc::CLOCK_UPTIME_RAW as CLOCK;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a writable `timespec`.
    unsafe { libc::clock_gettime(CLOCK, &raw mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
