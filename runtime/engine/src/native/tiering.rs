//! Decides, for a whole program, when its kernels are compiled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use ferro_cpu_compiler::{CriticalPath, Plan};
use ferro_sync::OnceLock;
use ferro_system::pool;

use super::{MIN_COMPILE_BENEFIT, Tier, queue};
use crate::ExecutorKind;
use crate::bindings::Bindings;
use crate::code::KernelCode;

/// A program runs for this multiple of its kernels' tier-1 compile time before they get tier-2 code.
const TIER2_DELAY_FACTOR: f64 = 6.0;
/// If a program leaves a core idle, compiling does not slow it down. Its delays are then divided by this, once it has
/// run for `MIN_IDLE_CORE_DELAY_NANOSECONDS`.
const IDLE_CORE_DELAY_DIVISOR: u64 = 16;
const MIN_IDLE_CORE_DELAY_NANOSECONDS: u64 = 50_000_000;
/// A program that has run fewer times may never run again, as with a model that serves requests of many lengths.
const MIN_HOT_RUN_COUNT: u64 = 5;

/// Compiles a program's remaining kernels once it has run `MIN_HOT_RUN_COUNT` times, and for their total compile time.
/// Many small kernels can slow a program down without any of them reaching its own threshold.
pub(crate) struct TieringPolicy {
    /// For each tier, the kernels that wait for it, and the running time in nanoseconds at which they are due.
    deferred: [(Vec<Arc<KernelCode>>, u64); 2],
    elapsed_nanoseconds: AtomicU64,
    run_count: AtomicU64,
    /// The number of tiers whose kernels have been requested.
    requested_tier_count: AtomicUsize,
}

/// Adds the time until it is dropped to the program's running time.
pub(crate) struct Timer<'a>(&'a TieringPolicy, Instant);

impl TieringPolicy {
    /// Requests at once the kernels whose compilation is profitable within one run.
    pub fn new(plan: &Plan, bindings: &Bindings) -> Self {
        queue::register_thread();
        // By kernel id: the time that compiling it saves in one run, over the time that compiling takes.
        let mut benefits = std::collections::BTreeMap::new();
        plan.visit_kernels(&mut |kernel, run_count| {
            let (benefit, code) = benefits.entry(kernel.id.0).or_insert((0.0, bindings.get_code(kernel)));
            *benefit += run_count * code.estimate.interpreted_nanoseconds / code.estimate_compile_nanoseconds();
        });
        let mut benefits: Vec<(f64, &Arc<KernelCode>)> = benefits.into_values().collect();
        benefits.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut tier1, mut tier2) = (Vec::new(), Vec::new());
        for (benefit, code) in benefits {
            if code.native.executor == ExecutorKind::Auto && code.has_tier2_code() && code.get_final_code().is_none() {
                tier2.push(Arc::clone(code));
            }
            if benefit > MIN_COMPILE_BENEFIT {
                code.request_compilation();
            } else if !code.native.is_requested.load(Relaxed) {
                tier1.push(Arc::clone(code));
            }
        }
        // LLVM's first compilation is several times slower than later ones, so it is done before anything waits for it.
        static WARM_UP: OnceLock<()> = OnceLock::new();
        if let Some(code) = tier1.iter().min_by_key(|code| code.estimate.code_size) {
            WARM_UP.get_or_init(|| code.request_compilation());
        }
        let sum_compile_time =
            |codes: &[Arc<KernelCode>]| codes.iter().map(|code| code.estimate_compile_nanoseconds()).sum::<f64>();
        let tier1_due = sum_compile_time(&tier1) as u64;
        let tier2_due = tier1_due + (TIER2_DELAY_FACTOR * sum_compile_time(&tier2)) as u64;
        let shorten = |due: u64| {
            let has_idle_core = || {
                CriticalPath::from_steps(&plan.schedule.steps, 1.0).compute_parallelism().round()
                    < pool::get_thread_count() as f64
            };
            let min_due = MIN_IDLE_CORE_DELAY_NANOSECONDS;
            if due > min_due && has_idle_core() { min_due.max(due / IDLE_CORE_DELAY_DIVISOR) } else { due }
        };
        let (tier1_due, tier2_due) = (shorten(tier1_due), shorten(tier2_due));
        Self {
            deferred: [(tier1, tier1_due), (tier2, tier2_due)],
            elapsed_nanoseconds: AtomicU64::new(0),
            run_count: AtomicU64::new(0),
            requested_tier_count: AtomicUsize::new(0),
        }
    }

    /// `None` once nothing is deferred any more.
    pub fn start_timer(&self) -> Option<Timer<'_>> {
        (self.requested_tier_count.load(Relaxed) < self.deferred.len()).then(|| Timer(self, Instant::now()))
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let (policy, nanoseconds) = (self.0, self.1.elapsed().as_nanos() as u64);
        let elapsed = policy.elapsed_nanoseconds.fetch_add(nanoseconds, Relaxed) + nanoseconds;
        let is_hot = policy.run_count.fetch_add(1, Relaxed) + 1 >= MIN_HOT_RUN_COUNT;
        let [(tier1_codes, tier1_due), (tier2_codes, tier2_due)] = &policy.deferred;
        let due_count = match elapsed {
            _ if elapsed >= *tier2_due && (is_hot || !tier2_codes.is_empty()) => 2,
            _ => usize::from(elapsed >= *tier1_due && is_hot),
        };
        let newly_due = policy.requested_tier_count.fetch_max(due_count, Relaxed)..due_count;
        if newly_due.contains(&(Tier::One as usize)) {
            tier1_codes.iter().for_each(KernelCode::request_compilation);
        }
        if newly_due.contains(&(Tier::Two as usize)) {
            tier2_codes.iter().for_each(|code| queue::push(code, Tier::Two));
        }
    }
}
