//! Futures and promises for asynchronous work.

use std::sync::{Arc, OnceLock};

use ferro_sync::Mutex;

use crate::{Error, Result};

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// The future of some work. The default is ready and successful, and does not allocate.
#[derive(Clone, Default)]
pub struct Event(Option<Arc<EventState>>);

/// Completes an [`Event`]. Dropping it unfulfilled cancels the event, so that no waiter blocks forever.
pub struct Promise(Arc<EventState>);

#[derive(Default)]
struct EventState {
    result: OnceLock<Result<()>>,
    callbacks: Mutex<Vec<Callback>>,
}

impl Event {
    pub const READY: Self = Self(None);

    pub fn pending() -> (Self, Promise) {
        let state = Arc::<EventState>::default();
        (Self(Some(state.clone())), Promise(state))
    }

    pub fn failed(error: Error) -> Self {
        let (event, promise) = Self::pending();
        promise.fulfil(Err(error));
        event
    }

    /// An event that completes when all of `events` have, with the first error among them.
    pub fn join(events: impl IntoIterator<Item = Self>) -> Self {
        /// The last owner completes the promise.
        struct Join(Promise, OnceLock<Error>);
        impl Drop for Join {
            fn drop(&mut self) {
                self.0.set_result(self.1.take().map_or(Ok(()), Err));
            }
        }
        let (joined, promise) = Self::pending();
        let join = Arc::new(Join(promise, OnceLock::new()));
        for event in events {
            let join = join.clone();
            event.on_ready(move |outcome| _ = outcome.map_err(|error| join.1.set(error)));
        }
        joined
    }

    /// Completes the event with `error` although its work may still be running. Returns false if it was complete.
    pub fn fail(&self, error: Error) -> bool {
        self.0.as_ref().is_some_and(|state| state.set_result(Err(error)))
    }

    /// `None` while the event is pending.
    pub fn get_result(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |state| state.result.get().cloned())
    }

    pub fn is_ready(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.result.get().is_some())
    }

    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |state| state.result.wait().clone())
    }

    /// Calls `callback` now if the event is ready, and otherwise on the thread that fulfils it.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(state) = &self.0 {
            let mut callbacks = state.callbacks.lock();
            if state.result.get().is_none() {
                return callbacks.push(Box::new(callback));
            }
        }
        callback(self.wait());
    }

    /// Whether `other` is a clone of this event.
    pub fn is_same_event(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Promise {
    pub fn fulfil(self, outcome: Result<()>) {
        self.set_result(outcome);
    }

    /// Completes the event as `source` completes, or with the error that prevented its creation.
    pub fn forward(self, source: Result<Event>) {
        match source {
            Ok(event) => event.on_ready(|outcome| self.fulfil(outcome)),
            Err(error) => self.fulfil(Err(error)),
        }
    }

    /// Sets the result unless it is already set, and runs the pending callbacks.
    pub fn set_result(&self, outcome: Result<()>) {
        self.0.set_result(outcome);
    }
}

impl EventState {
    /// Returns false if the result was already set.
    fn set_result(&self, outcome: Result<()>) -> bool {
        // Under the lock, so that a fork never finds the result partly written.
        let mut guard = self.callbacks.lock();
        let is_first = self.result.get().is_none();
        let (outcome, callbacks) = (self.result.get_or_init(|| outcome), std::mem::take(&mut *guard));
        drop(guard);
        callbacks.into_iter().for_each(|callback| callback(outcome.clone()));
        is_first
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.0.result.get().is_none() {
            self.set_result(Err(Error::new(
                pjrt_sys::PJRT_Error_Code_CANCELLED,
                "the work was dropped before it completed",
            )));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn callbacks_run_once_whether_added_before_or_after() {
        let (event, promise) = Event::pending();
        let (sender, receiver) = mpsc::channel();
        let add_callback = |sender: mpsc::Sender<_>| event.on_ready(move |outcome| sender.send(outcome).unwrap());
        add_callback(sender.clone());
        assert!(!event.is_ready() && receiver.try_recv().is_err());
        std::thread::spawn(|| promise.fulfil(Err(Error::invalid("no"))));
        assert_eq!(event.wait().unwrap_err().message(), "no");
        add_callback(sender);
        assert_eq!(receiver.iter().filter(Result::is_err).count(), 2);
    }

    #[test]
    fn joined_event_waits_for_all_and_keeps_the_first_error() {
        let [(first, _promise), (second, promise)] = [(); 2].map(|()| Event::pending());
        let joined = Event::join([first.clone(), Event::READY, second]);
        assert!(first.fail(Error::invalid("first")) && !first.fail(Error::invalid("again")) && !joined.is_ready());
        promise.fulfil(Err(Error::invalid("second")));
        assert_eq!(joined.wait().unwrap_err().message(), "first");
    }

    #[test]
    fn dropped_promise_fails_its_event() {
        let (event, _) = Event::pending();
        assert!(event.wait().is_err());
    }
}
