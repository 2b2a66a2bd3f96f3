//! Events, which signal the completion of asynchronous work.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use pjrt_sys::{PJRT_Error, PJRT_Event};

use crate::call::{RawHandle, call, define_getters, impl_drop};
use crate::{Client, Plugin, Result};

/// The completion of asynchronous work. Block with [`wait`](Self::wait), or `.await` it on any async runtime.
///
/// Dropping an event does not cancel the work.
pub struct Event {
    raw: RawHandle<PJRT_Event>,
    client: Client,
    /// Shared with the plugin's callback, from the first poll on.
    poll_state: Option<Arc<Mutex<PollState>>>,
}

enum PollState {
    Waiting(Waker),
    Done(Result<()>),
}

impl_drop!(Event, PJRT_Event_Destroy, event);

impl Event {
    pub(crate) fn new(client: &Client, raw: *mut PJRT_Event) -> Result<Self> {
        Ok(Self { raw: RawHandle::new(raw)?, client: client.clone(), poll_state: None })
    }

    fn plugin(&self) -> Plugin {
        self.client.plugin()
    }

    define_getters! { self as event;
        /// Whether the work has completed, successfully or not.
        pub fn is_ready() -> bool = PJRT_Event_IsReady => |args| args.is_ready;
        /// Blocks until the work has ended, and returns its error if it failed.
        pub fn wait() -> () = PJRT_Event_Await => |_| ();
    }

    /// Calls `callback` when the work has ended: at once if it has, and otherwise on a thread of the plugin's. So the
    /// callback should be brief, and must not wait for the plugin.
    pub fn on_ready<F: FnOnce(Result<()>) + Send + 'static>(&self, callback: F) -> Result<()> {
        unsafe extern "C" fn notify<F: FnOnce(Result<()>)>(error: *mut PJRT_Error, user_arg: *mut c_void) {
            // SAFETY: the plugin calls this once, with the box from below and an error that the callback owns.
            let (callback, result) = unsafe {
                let (plugin, callback) = *Box::from_raw(user_arg.cast::<(Plugin, F)>());
                (callback, plugin.take_result(error))
            };
            // A panic has been reported by now, and must not unwind into the plugin.
            let _ = catch_unwind(AssertUnwindSafe(|| callback(result)));
        }
        let (event, user_arg) = (self.raw.get(), Box::into_raw(Box::new((self.plugin(), callback))).cast());
        // SAFETY: the event is alive, and the box is the callback's to free.
        unsafe { call!(self.plugin(), PJRT_Event_OnReady { event, callback: Some(notify::<F>), user_arg }) }.map(drop)
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let poll_state = match &self.poll_state {
            Some(poll_state) => poll_state,
            None => {
                let poll_state = Arc::new(Mutex::new(PollState::Waiting(Waker::noop().clone())));
                let shared = poll_state.clone();
                self.on_ready(move |result| {
                    let previous = std::mem::replace(&mut *shared.lock(), PollState::Done(result));
                    if let PollState::Waiting(waker) = previous {
                        waker.wake();
                    }
                })?;
                self.poll_state.insert(poll_state)
            }
        };
        match &mut *poll_state.lock() {
            PollState::Done(result) => Poll::Ready(result.clone()),
            PollState::Waiting(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
        }
    }
}
