//! Arrays that the backend does not have yet, because they depend on something that the caller has still to do.
//!
//! A backend may block on its own arrays, since their producers are already launched. The caller's next call may be the
//! one that completes a deferred array, so no operation blocks on one: it runs when the array is resolved.

use std::sync::{Arc, OnceLock};

use ferro_backend::{Error, Event, Promise, Result};

/// The storage of a deferred array. It may be filled early, if the memory exists before its contents do.
pub type ArraySlot<A> = Arc<OnceLock<A>>;

#[derive(Clone)]
pub enum ArrayFuture<A> {
    Resolved(A),
    /// The slot is filled before the event succeeds.
    Deferred(Event, ArraySlot<A>),
}

/// Resolves a deferred array. Dropping it cancels the array.
pub struct ArrayPromise<A>(Promise, ArraySlot<A>);

impl<A: Clone + Send + Sync + 'static> ArrayFuture<A> {
    pub fn pending() -> (Self, ArrayPromise<A>) {
        let ((event, promise), slot) = (Event::pending(), ArraySlot::default());
        (Self::Deferred(event, slot.clone()), ArrayPromise(promise, slot))
    }

    pub fn failed(error: Error) -> Self {
        Self::Deferred(Event::failed(error), ArraySlot::default())
    }

    /// The event of the resolution, after which the backend may still be computing the array.
    pub fn get_event(&self) -> Event {
        if let Self::Deferred(event, _) = self { event.clone() } else { Event::READY }
    }

    /// `None` until the future is resolved or has failed.
    pub fn get_result(&self) -> Option<Result<A>> {
        match self {
            Self::Resolved(array) => Some(Ok(array.clone())),
            Self::Deferred(event, slot) => {
                Some(event.get_result()?.map(|()| slot.get().expect("a resolved future has an array").clone()))
            }
        }
    }

    /// Blocks until the array has memory, whose contents may still be undefined.
    pub fn wait_for_memory(&self) -> Result<A> {
        match self {
            Self::Deferred(_, slot) if let Some(array) = slot.get() => Ok(array.clone()),
            _ => self.get_event().wait().and_then(|()| self.get_result().expect("the event is ready")),
        }
    }

    /// Calls `callback` now if the future is resolved or has failed, and otherwise on the thread that completes it.
    pub fn on_resolved(self, callback: impl FnOnce(Result<A>) + Send + 'static) {
        self.get_event().on_ready(move |_| {
            let result = self.get_result().expect("the event is ready");
            // The callback may get the only handle, which it can donate.
            drop(self);
            callback(result);
        });
    }

    /// The future of `transform` of the array. Its error is returned directly if the array is resolved already.
    pub fn map(self, transform: impl FnOnce(A) -> Result<A> + Send + 'static) -> Result<Self> {
        if let Self::Resolved(array) = self {
            return transform(array).map(Self::Resolved);
        }
        let (future, promise) = Self::pending();
        self.on_resolved(|result| promise.fulfil(Error::catch_panic(|| transform(result?))));
        Ok(future)
    }

    /// The event of the work that `start` begins on the array. Errors are returned as in [`Self::map`].
    pub fn then_start(self, start: impl FnOnce(A) -> Result<Event> + Send + 'static) -> Result<Event> {
        if let Self::Resolved(array) = self {
            return start(array);
        }
        let (event, promise) = Event::pending();
        self.on_resolved(|result| promise.forward(Error::catch_panic(|| start(result?))));
        Ok(event)
    }

    /// The same array, once `dependency` has succeeded too.
    pub fn after(self, dependency: Event) -> Self {
        match self {
            Self::Resolved(array) => Self::Deferred(dependency, Arc::new(array.into())),
            Self::Deferred(event, slot) => Self::Deferred(Event::join([event, dependency]), slot),
        }
    }
}

impl<A> ArrayPromise<A> {
    pub fn fulfil(self, result: Result<A>) {
        let Self(promise, slot) = self;
        let outcome = result.map(|array| _ = slot.set(array));
        drop(slot);
        promise.fulfil(outcome);
    }
}
