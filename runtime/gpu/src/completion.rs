//! The thread that waits for a device's fences, and completes the corresponding events on the host.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use ferro_backend::{Error, Event, Promise, Result};
use parking_lot::Mutex;

use crate::device::Fence;

/// A caller blocks when this many fences are outstanding, since enqueued work holds host memory.
const MAX_OUTSTANDING_FENCES: usize = 64;

type CompletionTask = (Box<dyn FnOnce() -> Result<()> + Send>, Promise);

pub struct CompletionThread {
    /// `None` only while this is dropped.
    worker: Option<(Sender<CompletionTask>, JoinHandle<()>)>,
    outstanding: Mutex<VecDeque<(Event, Fence)>>,
}

impl CompletionThread {
    pub fn start() -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<CompletionTask>();
        let run_worker =
            move || receiver.into_iter().for_each(|(wait, promise)| promise.fulfil(Error::catch_panic(wait)));
        let thread = thread::Builder::new().name("ferro-gpu".into()).spawn(run_worker);
        let thread = thread.map_err(|error| Error::exhausted(format_args!("cannot start a thread: {error}")))?;
        Ok(Self { worker: Some((sender, thread)), outstanding: Mutex::default() })
    }

    /// Returns an event that completes with the result of `wait`. Tasks run one at a time, in order.
    pub fn submit_task(&self, wait: impl FnOnce() -> Result<()> + Send + 'static) -> Event {
        let (event, promise) = Event::pending();
        if let Some((sender, _)) = &self.worker {
            // If the thread has exited, the promise is dropped, which fails the event.
            _ = sender.send((Box::new(wait), promise));
        }
        event
    }

    /// Returns an event that completes with `fence`. `keep_alive` is dropped after that.
    pub fn submit_fence(&self, fence: Fence, keep_alive: impl Send + 'static) -> Event {
        let wait = fence.clone();
        let event = self.submit_task(move || {
            let _keep_alive = keep_alive;
            wait()
        });
        let oldest = {
            let mut outstanding = self.outstanding.lock();
            while outstanding.pop_front_if(|(event, _)| event.is_ready()).is_some() {}
            outstanding.push_back((event.clone(), fence));
            if outstanding.len() > MAX_OUTSTANDING_FENCES { outstanding.pop_front() } else { None }
        };
        // Waiting for the event would deadlock on the worker thread. The event still reports any failure.
        _ = oldest.map(|(_, fence)| fence());
        event
    }
}

impl Drop for CompletionThread {
    /// Waits for pending tasks, since their callbacks must not outlive the caller.
    fn drop(&mut self) {
        if let Some((sender, worker)) = self.worker.take() {
            drop(sender);
            if worker.thread().id() != thread::current().id() {
                _ = worker.join();
            }
        }
    }
}
