//! Tiered compilation of one kernel.
//!
//! A kernel is interpreted until that has cost more than compiling it would. With [`ExecutorKind::Auto`], no caller
//! waits for LLVM unless a single call would take longer than the compilation. That compilation produces tier-1 code.
//! Some kernels also have larger and faster tier-2 code; see [`TieringPolicy`].

mod queue;
mod shared;
mod tiering;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use ferro_sync::OnceLock;
use ferro_trace::{Label, category, start_span, stat, warn_once};
pub(crate) use tiering::TieringPolicy;

use self::queue::CompilationGuard;
use self::shared::SharedCode;
use crate::code::KernelCode;
use crate::{ExecutorKind, Options};

/// LLVM's time for a kernel: a fixed part, and a part for each instruction.
const COMPILE_NANOSECONDS: f64 = 1200e3;
const COMPILE_NANOSECONDS_PER_INSTRUCTION: f64 = 17e3;
/// A compilation takes a core from the program, so during a run it must save this multiple of its own time.
const MIN_COMPILE_BENEFIT: f64 = 2.0;
/// Lowering a kernel to find its [`SharedCode`] takes about this fraction of LLVM's time for it.
const LOOKUP_TIME_FRACTION: f64 = 1.0 / 64.0;

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    One,
    Two,
}

/// The state of a kernel's compilation.
pub(crate) struct Native {
    executor: ExecutorKind,
    /// The code of a kernel that also has tier-2 code. It holds `None` if LLVM failed.
    tier1_code: OnceLock<Option<Arc<ferro_llvm::MachineCode>>>,
    /// For each tier, once the kernel has been lowered for it.
    shared: [OnceLock<Arc<SharedCode>>; 2],
    /// The time before the lookup of the shared tier-1 state, which counts any later time.
    interpreted_nanoseconds: AtomicU64,
    is_requested: AtomicBool,
}

impl Native {
    pub fn new(options: &Options) -> Self {
        Self {
            executor: options.executor,
            tier1_code: OnceLock::new(),
            shared: Default::default(),
            interpreted_nanoseconds: AtomicU64::new(0),
            is_requested: AtomicBool::new(options.executor != ExecutorKind::Auto),
        }
    }

    #[inline]
    pub fn get_tier1_code(&self) -> Option<&ferro_llvm::MachineCode> {
        self.tier1_code.get()?.as_deref()
    }

    /// Prevents later requests for tier-1 code.
    pub fn cancel_compilation(&self) {
        self.is_requested.store(true, Relaxed);
    }
}

/// Compiles each of `codes` at its last tier, on this thread and the background threads, unless it is always interpreted.
pub(crate) fn compile_final_code(codes: &[&Arc<KernelCode>]) {
    let is_pending =
        |code: &&Arc<KernelCode>| code.native.executor != ExecutorKind::Portable && code.final_code.get().is_none();
    let pending: Vec<_> = codes.iter().copied().filter(is_pending).collect();
    queue::register_thread();
    pending.iter().skip(1).rev().for_each(|code| queue::push(code, Tier::Two));
    for code in pending {
        code.native.cancel_compilation();
        code.compile(Tier::Two);
    }
}

impl KernelCode {
    pub fn emit_assembly(&self) -> Result<String, ferro_llvm::Error> {
        ferro_llvm::emit_assembly(&self.lower_for_llvm(true), self.isa)
    }

    fn request_compilation(self: &Arc<Self>) {
        if !self.native.is_requested.swap(true, Relaxed) {
            queue::push(self, Tier::One);
        }
    }

    fn estimate_compile_nanoseconds(&self) -> f64 {
        COMPILE_NANOSECONDS + COMPILE_NANOSECONDS_PER_INSTRUCTION * self.estimate.code_size as f64
    }

    /// Where the machine code of `tier` goes.
    fn get_code_slot(&self, tier: Tier) -> &OnceLock<Option<Arc<ferro_llvm::MachineCode>>> {
        if tier == Tier::Two || !self.has_tier2_code() { &self.final_code } else { &self.native.tier1_code }
    }

    /// Returns whether there is machine code now. There is none while the process exits, or is short of memory.
    fn compile(&self, tier: Tier) -> bool {
        let Some(_guard) = CompilationGuard::try_acquire() else { return false };
        let code = self.get_code_slot(tier).get_or_init(|| {
            let function = self.lower_for_llvm(tier == Tier::Two);
            let shared =
                self.native.shared[tier as usize].get_or_init(|| SharedCode::find_or_create(&function, self.isa));
            let compile_function = || {
                let name = || self.body.format_name();
                let _span = start_span(|| Label::new(category::COMPILE, "LLVM").with(stat::WORK, name()));
                let code = ferro_llvm::compile(&function, self.isa).map(Arc::new);
                code.inspect_err(|error| {
                    let message = format!("LLVM cannot compile kernel {}: {error}", name());
                    assert!(self.native.executor != ExecutorKind::Llvm, "{message}");
                    warn_once!("{message}; the kernel runs on a slower tier");
                })
                .ok()
            };
            shared.machine_code.get_or_init(compile_function).clone()
        });
        queue::register_exit_handler();
        code.is_some()
    }

    /// The shared tier-1 state, once the kernel's interpreted time with `call_nanoseconds` more pays for the lookup.
    fn find_shared_code(&self, call_nanoseconds: f64) -> Option<&SharedCode> {
        let slot = &self.native.shared[Tier::One as usize];
        let nanoseconds = self.native.interpreted_nanoseconds.load(Relaxed) as f64 + call_nanoseconds;
        if self.native.executor == ExecutorKind::Auto
            && nanoseconds > LOOKUP_TIME_FRACTION * self.estimate_compile_nanoseconds()
        {
            slot.get_or_init(|| SharedCode::find_or_create(&self.lower_for_llvm(false), self.isa));
        }
        slot.get().map(|shared| &**shared)
    }

    /// # Safety
    /// As for [`KernelCode::call`].
    #[cold]
    pub unsafe fn call_uncompiled(self: &Arc<Self>, args: &[*mut u8], start: usize, end: usize) {
        let call_nanoseconds = self.estimate.interpreted_nanoseconds * (end - start) as f64 / self.row_count as f64;
        let shared = self.find_shared_code(call_nanoseconds);
        let is_compiled = match (self.native.executor, shared.and_then(|shared| shared.machine_code.get())) {
            (ExecutorKind::Llvm, _) => self.compile(Tier::Two),
            (ExecutorKind::Auto, Some(code)) => {
                self.native.cancel_compilation();
                self.get_code_slot(Tier::One).get_or_init(|| code.clone()).is_some()
            }
            (ExecutorKind::Auto, None) => {
                call_nanoseconds > self.estimate_compile_nanoseconds() && self.compile(Tier::One)
            }
            (ExecutorKind::Portable, _) => false,
        };
        if is_compiled {
            // SAFETY: the caller guarantees that `args` are arrays of the kernel's parameter types.
            return unsafe { self.call(args, start, end) };
        }
        let start_time = (!self.native.is_requested.load(Relaxed)).then(Instant::now);
        // SAFETY: the caller guarantees that `args` are arrays of the kernel's parameter types.
        unsafe { self.interpret(args, start, end) };
        let total = shared.map_or(&self.native.interpreted_nanoseconds, |shared| &shared.interpreted_nanoseconds);
        if let Some(elapsed) = start_time.map(|start_time| start_time.elapsed().as_nanos() as u64)
            && (total.fetch_add(elapsed, Relaxed) + elapsed) as f64
                > MIN_COMPILE_BENEFIT * self.estimate_compile_nanoseconds()
        {
            self.request_compilation();
        }
    }
}
