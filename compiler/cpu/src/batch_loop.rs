//! Batch-parallel loops: one thread runs all iterations of a loop for a *block*, here a range of rows, with no barrier
//! between steps and with its state in that thread's cache. [`LoopPartition`] proves that this is legal.

use ferro_schedule::step_fusion::LoopPartition;
use ferro_schedule::{Action, Arg, Buffers, Step, visit_steps};
use ferro_target::CpuInfo;
use rustc_hash::FxHashMap;

use crate::Work;
use crate::plan::count_partitioned_bytes;

/// The minimum time of the partitioned steps in one iteration of one block. It must also be at least twice the time of
/// the replicated steps and the step overhead.
const MIN_BLOCK_ITERATION_NANOSECONDS: f64 = 400.0;
/// The minimum work in the whole loop: some tens of times the cost of a parallel region.
const MIN_LOOP_NANOSECONDS: f64 = 30e3;
/// The maximum iteration time of a loop with nested control flow. The runtime can cancel the loop only between its
/// iterations, so an inner loop is partitioned instead.
const MAX_OUTER_ITERATION_NANOSECONDS: f64 = 10e6;

pub struct BatchParallelLoop {
    original: Box<Step<Work>>,
    pub partition: LoopPartition,
    /// The fewest blocks whose state fits in the cache, and the most that have enough work each. The runtime chooses
    /// between the two by its thread count.
    pub min_block_count: usize,
    pub max_block_count: usize,
}

impl BatchParallelLoop {
    /// The runtime's cost to start one step.
    pub const STEP_OVERHEAD_NANOSECONDS: f64 = 40.0;

    pub fn trip_count(&self) -> u64 {
        let Action::While { bound, .. } = &self.original.action else { unreachable!("the step is a loop") };
        bound.trip_count().expect("only a counted loop is partitioned")
    }

    /// The loop that each block runs on its own rows.
    pub fn as_steps(&self) -> &[Step<Work>] {
        std::slice::from_ref(&self.original)
    }
}

/// Replaces each outermost loop for which that is legal and profitable.
pub(crate) fn parallelize_loops(steps: &mut [Step<Work>], buffers: &Buffers, cpu: &CpuInfo) {
    for step in steps {
        if matches!(step.action, Action::While { .. }) {
            match plan_blocks(step, buffers, cpu) {
                Ok((partition, min_block_count, max_block_count)) => {
                    log::debug!("{}: batch-parallel, over {} partitions", step.location, partition.partition_count);
                    let wrapper = Step::new(Action::Copy, collect_args(step), step.location.clone());
                    let original = Box::new(std::mem::replace(step, wrapper));
                    let batch = BatchParallelLoop { original, partition, min_block_count, max_block_count };
                    step.action = Action::Run(Work::BatchParallelLoop(batch));
                }
                Err(reason) => log::debug!("{}: not batch-parallel: {reason}", step.location),
            }
        }
        step.blocks_mut().into_iter().for_each(|block| parallelize_loops(block, buffers, cpu));
    }
}

/// The partition of the loop `step`, with the least and the greatest number of blocks.
fn plan_blocks(
    step: &Step<Work>,
    buffers: &Buffers,
    cpu: &CpuInfo,
) -> Result<(LoopPartition, usize, usize), &'static str> {
    let can_replicate = |work: &Work| !matches!(work, Work::HostCall(_));
    let partition =
        LoopPartition::analyze(step, buffers, |step, work| work.analyze_rows(step, buffers), can_replicate)?;
    let Action::While { bound, body, .. } = &step.action else { unreachable!("the step is a loop") };
    let (mut partitioned_nanoseconds, mut repeated_nanoseconds, mut max_step_bytes) = (0.0, 0.0, 0);
    visit_steps(body, &mut |step, run_count| {
        let nanoseconds = run_count * step.work().and_then(Work::estimate_nanoseconds).unwrap_or(0.0);
        repeated_nanoseconds += run_count * BatchParallelLoop::STEP_OVERHEAD_NANOSECONDS;
        match step.work().and_then(|work| work.analyze_rows(step, buffers)).filter(|_| partition.is_partitioned(step)) {
            Some(rows) => {
                partitioned_nanoseconds += nanoseconds;
                max_step_bytes = max_step_bytes.max(count_partitioned_bytes(step, &rows, buffers));
            }
            None => repeated_nanoseconds += nanoseconds,
        }
    });
    if partitioned_nanoseconds > MAX_OUTER_ITERATION_NANOSECONDS && body.iter().any(|step| !step.blocks().is_empty()) {
        return Err("its iterations are long, and have loops of their own");
    }
    let min_block_nanoseconds = MIN_BLOCK_ITERATION_NANOSECONDS.max(2.0 * repeated_nanoseconds);
    let max_block_count = partition.partition_count.min((partitioned_nanoseconds / min_block_nanoseconds) as usize);
    if max_block_count < 2 || partitioned_nanoseconds * (bound.trip_count().unwrap_or(0) as f64) < MIN_LOOP_NANOSECONDS
    {
        return Err("it has too little work for two blocks");
    }
    Ok((partition, max_step_bytes.div_ceil(cpu.l2_bytes / 2).clamp(1, max_block_count), max_block_count))
}

/// All buffers of a loop. Blocks are at different iterations, so no two of its temporaries may share memory.
fn collect_args(step: &Step<Work>) -> Vec<Arg> {
    let (mut args, mut indices): (Vec<Arg>, FxHashMap<_, usize>) = Default::default();
    visit_steps(std::slice::from_ref(step), &mut |step, _| {
        for arg in step.list_accesses() {
            let index = *indices.entry(arg.buffer).or_insert(args.len());
            args.extend((index == args.len()).then_some(Arg::read(arg.buffer)));
            args[index].written |= arg.written;
        }
    });
    args
}
