//! Runs tasks asynchronously, in streams.
//!
//! The tasks that one thread submits for one device form a stream, and run in order on that stream's worker thread.
//! Different streams run concurrently. A task that needs a result of another stream blocks its own worker until
//! that is ready, which cannot deadlock because the other task was launched earlier.
//!
//! Waking a thread, and being woken by it, costs tens of microseconds and a cold cache. So a worker delays a short task
//! briefly, and a caller that waits for the task in that time runs it instead. No task runs a host callback, so none
//! can be waiting for a lock that such a caller holds.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use ferro_backend::{Error, Event, Promise, Result};
use ferro_sync::{Condvar, Mutex, MutexGuard, fork};
use ferro_system::pool;

/// The maximum duration of queued tasks that a waiting caller runs itself. The limit is low because the caller may only
/// be polling, and cannot be interrupted meanwhile.
pub const MAX_CALLER_RUN_DURATION: Duration = Duration::from_millis(20);
/// About the time between JAX launching a program and waiting for its result.
const START_DELAY: Duration = Duration::from_micros(100);
/// How long a fork waits for unfinished tasks.
const FORK_TIMEOUT: Duration = Duration::from_millis(200);
/// A caller blocks when its stream has this many tasks, since each task keeps its arguments alive.
const STREAM_CAPACITY: usize = 32;
/// Generated kernels and library kernels keep their scratch memory on the stack.
const STACK_BYTES: usize = 16 << 20;

static QUEUES: Mutex<Vec<Arc<QueueState>>> = Mutex::new(Vec::new());
static FORK_HANDLERS: fork::Handlers = fork::Handlers { prepare: wait_for_all_tasks, child: abort_all_tasks };

thread_local! {
    static IS_RUNNING_TASK: Cell<bool> = const { Cell::new(false) };
}

pub struct TaskQueue(Arc<QueueState>);

#[derive(Default)]
struct QueueState {
    /// Streams are reassigned when idle, so there are as many as were ever active at once.
    streams: Mutex<Vec<TaskStream>>,
    /// Notified when a task starts or ends.
    progress: Condvar,
    closed: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct StreamKey(ThreadId, usize);

struct TaskStream {
    key: StreamKey,
    tasks: VecDeque<QueuedTask>,
    running: Option<(Event, Arc<Promise>)>,
    /// The worker starts nothing before this.
    start_time: Option<Instant>,
    /// `None` once the queue is being dropped.
    worker: Option<JoinHandle<()>>,
}

struct QueuedTask {
    work: Box<dyn FnOnce() -> Result<()> + Send>,
    duration: Duration,
    event: Event,
    promise: Promise,
}

impl StreamKey {
    /// The key of this thread's tasks on `device`. Devices beyond the number of cores share streams.
    pub fn for_device(device: usize) -> Self {
        Self(thread::current().id(), device % pool::get_thread_count())
    }
}

impl TaskQueue {
    pub fn new() -> Self {
        fork::register_handlers(&FORK_HANDLERS);
        let shared = Arc::<QueueState>::default();
        QUEUES.lock().push(shared.clone());
        Self(shared)
    }

    /// Set once the queue is dropped, after which a task should end as soon as it can.
    pub fn get_closed_flag(&self) -> Arc<AtomicBool> {
        self.0.closed.clone()
    }

    /// Queues `work`, whose result becomes that of `event`. `work` must wait for `dependencies` itself, and then takes
    /// about `duration`.
    pub fn submit(
        &self,
        key: StreamKey,
        (event, promise): (Event, Promise),
        dependencies: &[Event],
        duration: Duration,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) {
        let mut streams = self.0.streams.lock();
        let stream = match self.assign_stream(&mut streams, key) {
            Ok(stream) => stream,
            Err(error) => {
                drop(streams);
                return promise.fulfil(Err(Error::exhausted(format_args!("cannot start a thread: {error}"))));
            }
        };
        let waits_for_other_stream = dependencies.iter().any(|event| !event.is_ready() && !stream.contains(event));
        let duration = if waits_for_other_stream { Duration::MAX } else { duration };
        if stream.is_idle() {
            stream.start_time = (duration <= MAX_CALLER_RUN_DURATION).then(|| Instant::now() + START_DELAY);
            stream.wake_worker();
        }
        stream.tasks.push_back(QueuedTask { work: Box::new(work), duration, event, promise });
    }

    fn assign_stream<'a>(
        &self,
        streams: &'a mut Vec<TaskStream>,
        key: StreamKey,
    ) -> std::io::Result<&'a mut TaskStream> {
        let existing = streams.iter().position(|stream| stream.key == key);
        let index = existing.or_else(|| streams.iter().position(TaskStream::is_idle)).unwrap_or(streams.len());
        if index == streams.len() {
            let (shared, builder) = (self.0.clone(), thread::Builder::new().name("ferro-queue".into()));
            let worker = Some(builder.stack_size(STACK_BYTES).spawn(move || shared.run_worker(index))?);
            streams.push(TaskStream { key, tasks: VecDeque::new(), running: None, start_time: None, worker });
        }
        streams[index].key = key;
        Ok(&mut streams[index])
    }

    /// Blocks while the stream is full, unless the caller is the callback of a task's event.
    pub fn wait_for_capacity(&self, key: StreamKey) {
        let is_full = |stream: &TaskStream| stream.key == key && stream.tasks.len() >= STREAM_CAPACITY;
        let must_wait = |streams: &Vec<TaskStream>| streams.iter().any(is_full) && !IS_RUNNING_TASK.get();
        drop(self.0.progress.wait_while(self.0.streams.lock(), Duration::MAX, must_wait));
    }

    /// Runs the tasks up to that of `event` on this thread, if they are short and their worker has not started.
    pub fn run_on_caller(&self, event: &Event) {
        if event.is_ready() {
            return;
        }
        let streams = self.0.streams.lock();
        let find_task = |(stream_index, stream): (usize, &TaskStream)| {
            Some((stream_index, stream.tasks.iter().position(|task| task.event.is_same_event(event))?))
        };
        let Some((stream_index, task_index)) = streams.iter().enumerate().find_map(find_task) else { return };
        let stream = &streams[stream_index];
        let total =
            stream.tasks.range(..=task_index).map(|task| task.duration).fold(Duration::ZERO, Duration::saturating_add);
        if stream.running.is_some() || total > MAX_CALLER_RUN_DURATION {
            return;
        }
        let streams = (0..=task_index).fold(streams, |streams, _| self.0.run_next_task(streams, stream_index));
        if !streams[stream_index].tasks.is_empty() {
            streams[stream_index].wake_worker();
        }
    }
}

impl TaskStream {
    fn is_idle(&self) -> bool {
        self.running.is_none() && self.tasks.is_empty()
    }

    fn contains(&self, event: &Event) -> bool {
        let queued = self.tasks.iter().rev().map(|task| &task.event);
        queued.chain(self.running.iter().map(|(event, _)| event)).any(|other| other.is_same_event(event))
    }

    fn wake_worker(&self) {
        self.worker.iter().for_each(|worker| worker.thread().unpark());
    }
}

type StreamsGuard<'a> = MutexGuard<'a, Vec<TaskStream>>;

impl QueueState {
    fn run_worker(&self, stream_index: usize) {
        let mut streams = self.streams.lock();
        loop {
            let stream = &streams[stream_index];
            if stream.tasks.is_empty() && self.closed.load(Relaxed) {
                return;
            }
            if stream.tasks.is_empty() || stream.running.is_some() {
                drop(streams);
                thread::park();
            } else if let Some(delay) = stream.start_time.and_then(|time| time.checked_duration_since(Instant::now())) {
                drop(streams);
                thread::park_timeout(delay);
            } else {
                streams = self.run_next_task(streams, stream_index);
                continue;
            }
            streams = self.streams.lock();
        }
    }

    fn run_next_task<'a>(&'a self, mut streams: StreamsGuard<'a>, stream_index: usize) -> StreamsGuard<'a> {
        let stream = &mut streams[stream_index];
        let QueuedTask { work, event, promise, .. } = stream.tasks.pop_front().expect("the caller saw a task");
        // The stream keeps the promise until the event is ready, so that the child of a fork can fail it.
        let promise = Arc::new(promise);
        stream.running = Some((event, promise.clone()));
        drop(streams);
        self.progress.notify_all();
        let was_running_task = IS_RUNNING_TASK.replace(true);
        // The work has dropped its arrays by the time the event is ready, so they can be donated at once.
        promise.set_result(Error::catch_panic(work));
        IS_RUNNING_TASK.set(was_running_task);
        let mut streams = self.streams.lock();
        streams[stream_index].running = None;
        self.progress.notify_all();
        streams
    }
}

impl Drop for TaskQueue {
    /// Waits for the tasks, since their callbacks must not outlive the caller.
    fn drop(&mut self) {
        self.0.closed.store(true, Relaxed);
        let workers: Vec<_> = self.0.streams.lock().iter_mut().filter_map(|stream| stream.worker.take()).collect();
        workers.iter().for_each(|worker| worker.thread().unpark());
        if !IS_RUNNING_TASK.get() {
            workers.into_iter().for_each(|worker| _ = worker.join());
        }
        QUEUES.lock().retain(|shared| !Arc::ptr_eq(shared, &self.0));
    }
}

fn wait_for_all_tasks() {
    let (queues, start) = (QUEUES.lock().clone(), Instant::now());
    for shared in queues {
        let timeout = FORK_TIMEOUT.saturating_sub(start.elapsed());
        let is_busy = |streams: &Vec<TaskStream>| !streams.iter().all(TaskStream::is_idle);
        drop(shared.progress.wait_while(shared.streams.lock(), timeout, is_busy));
    }
}

/// Fails the tasks that the child of a fork inherits, since their workers do not exist in it.
fn abort_all_tasks() {
    let streams: Vec<TaskStream> =
        QUEUES.lock().iter().flat_map(|shared| std::mem::take(&mut *shared.streams.lock())).collect();
    let error =
        Error::new(pjrt_sys::PJRT_Error_Code_ABORTED, "the array was still being computed when the process forked");
    for stream in &streams {
        let running = stream.running.iter().map(|(_, promise)| &**promise);
        running
            .chain(stream.tasks.iter().map(|task| &task.promise))
            .for_each(|promise| promise.set_result(Err(error.clone())));
    }
    // Dropping would detach threads that do not exist, and call the owners of borrowed arrays.
    std::mem::forget(streams);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Only a deadlock takes this long.
    const TIMEOUT: Duration = Duration::from_secs(60);

    fn submit_task(
        queue: &TaskQueue,
        dependency: Event,
        duration: Duration,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Event {
        let ((event, promise), key) = (Event::pending(), StreamKey::for_device(0));
        queue.wait_for_capacity(key);
        let dependencies = [dependency.clone()];
        queue.submit(key, (event.clone(), promise), &dependencies, duration, move || {
            dependency.wait().and_then(|()| work())
        });
        event
    }

    #[test]
    fn tasks_of_one_thread_run_in_order_on_any_thread() {
        let queue = TaskQueue::new();
        let log = Arc::new(Mutex::new(Vec::new()));
        for index in 0..2000 {
            let log = log.clone();
            let duration = if index % 97 == 0 { Duration::MAX } else { Duration::ZERO };
            let event = submit_task(&queue, Event::READY, duration, move || {
                log.lock().push(index);
                Ok(())
            });
            if index % 5 == 0 && index < 1000 {
                queue.run_on_caller(&event);
                event.wait().unwrap();
            }
        }
        drop(queue);
        assert!(log.lock().iter().copied().eq(0..2000));
    }

    #[test]
    fn long_task_runs_on_the_worker_which_survives_a_panic() {
        let queue = TaskQueue::new();
        let event =
            submit_task(&queue, Event::READY, Duration::MAX, || panic!("on {}", thread::current().name().unwrap()));
        queue.run_on_caller(&event);
        assert_eq!(event.wait().unwrap_err().message(), "a bug in Ferro: on ferro-queue");
        submit_task(&queue, Event::READY, Duration::ZERO, || Ok(())).wait().unwrap();
    }

    #[test]
    fn task_waits_for_another_thread_only_if_it_depends_on_it() {
        let (queue, (sender, receiver)) = (TaskQueue::new(), mpsc::channel());
        let block = move || receiver.recv_timeout(TIMEOUT).map_err(Error::internal);
        let submit_blocked = || submit_task(&queue, Event::READY, Duration::MAX, block);
        let blocked = thread::scope(|scope| scope.spawn(submit_blocked).join().unwrap());
        submit_task(&queue, Event::READY, Duration::MAX, || Ok(())).wait().unwrap();
        let dependent = submit_task(&queue, blocked.clone(), Duration::ZERO, || Ok(()));
        queue.run_on_caller(&dependent);
        assert!(!blocked.is_ready() && !dependent.is_ready());
        sender.send(()).unwrap();
        dependent.wait().unwrap();
    }
}
