//! A dedicated thread for each device. Devices block on each other, and the thread pool does not guarantee concurrency.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use ferro_sync::{Mutex, ProcessLocal};
use ferro_system::pool;

use crate::monitor::Monitor;

/// Generated kernels and library kernels keep their scratch on the stack.
const STACK_BYTES: usize = 16 << 20;

static IDLE_THREADS: ProcessLocal<Mutex<Vec<Arc<DeviceThread>>>> = ProcessLocal::new(Mutex::default);

type DeviceTask = dyn Fn(usize) + Sync;

#[derive(Default)]
struct DeviceThread {
    /// A task, its argument, and whether there is a core on which to spin afterwards.
    request: Monitor<Option<(&'static DeviceTask, usize, bool)>>,
    result: Monitor<Option<thread::Result<()>>>,
}

/// Calls `task` concurrently for each index in `0..count`, and waits for all calls. Index 0 runs on this thread. If a
/// thread cannot be started, no call is made.
pub fn run_concurrently(count: usize, task: &(dyn Fn(usize) + Sync)) -> io::Result<()> {
    let mut workers = Vec::with_capacity(count);
    let spawn_result = (1..count).try_for_each(|_| acquire_thread().map(|worker| workers.push(worker)));
    let mut result = Ok(());
    if spawn_result.is_ok() {
        // SAFETY: only the lifetime changes, and every worker has returned from `task` before this block ends.
        let shared = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static DeviceTask>(task) };
        for (worker, index) in workers.iter().zip(1..) {
            worker.request.update(|request| *request = Some((shared, index, count <= pool::get_thread_count())));
        }
        result = catch_unwind(AssertUnwindSafe(|| task(0)));
        for worker in &workers {
            result = result.and(wait_for_value(&worker.result, true));
        }
    }
    // In this order the next launch gives each device the thread that it had.
    IDLE_THREADS.get().lock().extend(workers.into_iter().rev());
    result.unwrap_or_else(|panic| resume_unwind(panic));
    spawn_result
}

fn acquire_thread() -> io::Result<Arc<DeviceThread>> {
    if let Some(worker) = IDLE_THREADS.get().lock().pop() {
        return Ok(worker);
    }
    let worker = Arc::<DeviceThread>::default();
    let shared_worker = Arc::clone(&worker);
    thread::Builder::new()
        .name("ferro-device".into())
        .stack_size(STACK_BYTES)
        .spawn(move || shared_worker.run_worker())?;
    Ok(worker)
}

impl DeviceThread {
    fn run_worker(&self) {
        let mut should_spin = false;
        loop {
            let (task, index, has_core) = wait_for_value(&self.request, should_spin);
            let result = catch_unwind(AssertUnwindSafe(|| task(index)));
            self.result.update(|slot| *slot = Some(result));
            should_spin = has_core;
        }
    }
}

fn wait_for_value<T>(monitor: &Monitor<Option<T>>, should_spin: bool) -> T {
    monitor.wait(should_spin, Duration::MAX, Option::take).expect("the wait has no timeout")
}
