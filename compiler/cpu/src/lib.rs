//! Compiles a graph into a [`Plan`] for a CPU.
//!
//! A plan depends only on the module, the [`CpuInfo`] and the enabled [`Optimizations`]: not on the host, and not on
//! the number of threads that will run it. Everything that affects the bits of a result is fixed in it. It holds no
//! machine code; the runtime lowers each kernel when it first needs it.
#![forbid(unsafe_code)]

mod batch_loop;
mod cached_operands;
mod concurrency;
mod critical_path;
mod kernel;
mod library;
mod plan;
mod prepare;
mod print;
mod sequence_fusion;
mod target;
mod tiled_fusion;

pub use batch_loop::BatchParallelLoop;
pub use cached_operands::CachedOperand;
pub use critical_path::{CriticalPath, MIN_PARALLEL_NANOSECONDS, MIN_TASK_NANOSECONDS};
use ferro_ir::Module;
use ferro_schedule::{Arena, add_dependences, has_barrier};
use ferro_target::{CpuInfo, Optimizations};
pub use kernel::{KernelBody, KernelId, KernelSpec, TimeEstimate};
pub use library::{LibraryCall, LibraryCallId};
pub use plan::{HostCall, HostCallId, HostCallee, Plan, Work};
pub use prepare::optimize_graph;
pub use tiled_fusion::{TileArg, TiledFusion, TiledStep};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] ferro_ir::Error),
    #[error(transparent)]
    Unsupported(#[from] ferro_schedule::Unsupported),
}

/// [`optimize_graph`] and then [`plan_graph`], with all optimisations.
pub fn compile(module: &Module, cpu: &CpuInfo) -> Result<Plan, Error> {
    let enabled = Optimizations::all();
    plan_graph(&optimize_graph(module, cpu, enabled, &mut |_, _| {})?, cpu, enabled)
}

/// Schedules a module that [`optimize_graph`] returned for the same `cpu` and `enabled`.
pub fn plan_graph(module: &Module, cpu: &CpuInfo, enabled: Optimizations) -> Result<Plan, Error> {
    let mut target = target::CpuTarget::new(module, cpu, enabled);
    let mut schedule = ferro_schedule::schedule(module, &mut target)?;
    if enabled.contains(Optimizations::BATCH_PARALLEL_LOOPS) {
        batch_loop::parallelize_loops(&mut schedule.steps, &schedule.buffers, cpu);
    }
    // A barrier orders the steps to save memory, and no dependence records that order.
    if enabled.contains(Optimizations::CONCURRENT_STEPS) && !has_barrier(&module.main) {
        concurrency::find_concurrent_steps(&mut schedule);
    }
    sequence_fusion::fuse_sequences(&mut schedule, &mut target.kernels, enabled);
    let arena = Arena::plan(&schedule);
    add_dependences(&mut schedule, &arena, |work| matches!(work, Work::HostCall(_)));
    Ok(Plan { cpu: *cpu, schedule, arena, cached_operands: target.cached_operands.operands })
}
