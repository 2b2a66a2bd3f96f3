//! The threads that compile kernels in the background, and their interaction with `exit` and `fork`.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferro_sync::{Condvar, Mutex, OnceLock, fork};
use ferro_system::{memory, pool};
use ferro_trace::warn_once;

use super::Tier;
use crate::code::KernelCode;

const STACK_BYTES: usize = 16 << 20;

struct CompileQueueState {
    pending: VecDeque<(Weak<KernelCode>, Tier)>,
    thread_count: usize,
    /// The compilations in progress, on any thread.
    active_count: usize,
    is_exiting: bool,
}

static STATE: Mutex<CompileQueueState> =
    Mutex::new(CompileQueueState { pending: VecDeque::new(), thread_count: 0, active_count: 0, is_exiting: false });
static STATE_CHANGED: Condvar = Condvar::new();

pub(super) fn push(code: &Arc<KernelCode>, tier: Tier) {
    let mut state = STATE.lock();
    state.pending.push_back((Arc::downgrade(code), tier));
    if state.thread_count < (state.active_count + state.pending.len()).min(pool::get_thread_count().div_ceil(2)) {
        let spawned = std::thread::Builder::new().name("ferro-llvm".into()).stack_size(STACK_BYTES).spawn(run_worker);
        let spawned = spawned.inspect_err(|error| warn_once!("cannot start a thread to compile kernels: {error}"));
        state.thread_count += usize::from(spawned.is_ok());
    }
    STATE_CHANGED.notify_all();
}

fn run_worker() {
    loop {
        let is_idle = |state: &CompileQueueState| state.is_exiting || state.pending.is_empty();
        let mut state = STATE_CHANGED.wait_while(STATE.lock(), Duration::MAX, is_idle);
        let request = state.pending.pop_front().and_then(|(code, tier)| Some((code.upgrade()?, tier)));
        let _guard = CompilationGuard::new(&mut state);
        drop(state);
        let _core = pool::reserve_core();
        // A panic has been reported by its hook, and leaves the kernel interpreted.
        _ = catch_unwind(AssertUnwindSafe(|| request.map(|(code, tier)| code.compile(tier))));
    }
}

/// Defers an exit or a fork while it lives. The child process must not inherit LLVM's locks, or a kernel that is half
/// compiled.
pub(super) struct CompilationGuard {
    _fork_guard: fork::Guard,
}

impl CompilationGuard {
    fn new(state: &mut CompileQueueState) -> Self {
        state.active_count += 1;
        Self { _fork_guard: fork::defer() }
    }

    /// `None` while the process exits, or is short of memory.
    pub fn try_acquire() -> Option<Self> {
        if !memory::can_allocate(0) {
            warn_once!("too little memory is left for LLVM to compile a kernel; the kernel is interpreted");
            return None;
        }
        Some(STATE.lock()).filter(|state| !state.is_exiting).map(|mut state| Self::new(&mut state))
    }
}

impl Drop for CompilationGuard {
    fn drop(&mut self) {
        STATE.lock().active_count -= 1;
        STATE_CHANGED.notify_all();
    }
}

// LLVM's static objects must outlive every compilation. Those that its first use creates are destroyed before any exit
// handler that was registered earlier. So the handler is registered after that use, and an exiting thread waits until
// it is registered or no compilation is pending.
static EXIT_HANDLER: OnceLock<()> = OnceLock::new();

pub(super) fn register_exit_handler() {
    // SAFETY: `stop_compiling` takes no arguments and may be called at any time.
    EXIT_HANDLER.get_or_init(|| _ = unsafe { libc::atexit(stop_compiling) });
}

/// Call on each thread that may request a compilation.
pub(super) fn register_thread() {
    static FORK_HANDLERS: fork::Handlers = fork::Handlers { prepare: || {}, child: reset_after_fork };
    thread_local! {
        static EXIT_GUARD: ThreadExitGuard = const { ThreadExitGuard };
    }
    fork::register_handlers(&FORK_HANDLERS);
    EXIT_GUARD.with(|_| {});
}

struct ThreadExitGuard;

impl Drop for ThreadExitGuard {
    fn drop(&mut self) {
        // The main thread ends only with the process, and does so before any exit handler runs.
        if ferro_sync::is_main_thread() {
            return stop_compiling();
        }
        let is_busy =
            |state: &CompileQueueState| state.active_count > 0 || state.thread_count > 0 && !state.pending.is_empty();
        drop(
            STATE_CHANGED
                .wait_while(STATE.lock(), Duration::MAX, |state| is_busy(state) && EXIT_HANDLER.get().is_none()),
        );
    }
}

extern "C" fn stop_compiling() {
    STATE.lock().is_exiting = true;
    drop(STATE_CHANGED.wait_while(STATE.lock(), Duration::MAX, |state| state.active_count > 0));
}

/// The child of a fork has no compiler threads, so the kernels that were pending must be requested again.
fn reset_after_fork() {
    let mut state = STATE.lock();
    state.thread_count = 0;
    let codes = std::mem::take(&mut state.pending).into_iter().filter_map(|(code, _)| code.upgrade());
    codes.for_each(|code| code.native.is_requested.store(false, Relaxed));
}
