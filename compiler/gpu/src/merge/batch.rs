//! Batch-parallel loops: each thread block runs all iterations of a loop for some of its rows, in one launch.
//! [`LoopPartition`] proves that this is legal.

use ferro_schedule::step_fusion::LoopPartition;
use ferro_schedule::{Action, Buffer, Buffers, LoopBound, Step, visit_steps};

use super::SharedMemoryBudget;
use crate::kernels::TiledGemm;
use crate::target::{MAX_NARROW_EXTENT, PendingWork};
use crate::{Dialect, GpuInfo};

/// With fewer blocks, separate launches over the whole device are preferred.
const MIN_BLOCK_COUNT: usize = 4;
/// The maximum instructions that one block executes for one kernel.
const MAX_BLOCK_INSTRUCTIONS: usize = 256 << 10;
/// A block with fewer points than this in its largest kernel takes more rows: two warps.
const MIN_BLOCK_POINTS: usize = 64;
/// The resident threads budgeted per block when rows are distributed over the device: two default blocks.
pub(super) const RESIDENT_THREADS_PER_BLOCK: usize = 512;
/// The maximum iteration space of a kernel that every block recomputes.
const MAX_REPLICATED_POINTS: usize = 64;
/// A contraction of more multiply-adds than this needs its tiled kernel, unless its K is narrow.
const MAX_UNTILED_MACS: usize = 4 << 20;
/// The maximum serial steps of a kernel in the loop body.
const MAX_SERIAL_STEPS: usize = 64;
/// The maximum instructions in one launch, per resident thread. A driver's watchdog may reset a device that is busy for
/// seconds.
const MAX_LAUNCH_INSTRUCTIONS: f64 = (1 << 20) as f64;

pub(crate) struct BlockParallelLoop {
    pub partition: LoopPartition,
    pub block_count: usize,
    pub max_launch_iterations: usize,
}

impl BlockParallelLoop {
    /// Plans launches that each run `steps`, in which `repeated` may run several times: it is the body of the one loop in
    /// `steps`, or all of `steps`. The error says why they are not batch-parallel.
    pub fn plan(
        steps: &[Step<PendingWork>],
        repeated: &[Step<PendingWork>],
        buffers: &Buffers,
        device: &GpuInfo,
    ) -> Result<Self, &'static str> {
        let get_rows = |_, work: &PendingWork| {
            let fused = work
                .as_fused()
                .filter(|fused| fused.atomic.is_none() && fused.count_serial_points() <= MAX_SERIAL_STEPS)?;
            (fused.count_points() <= MAX_UNTILED_MACS
                || fused.get_reduction_size() <= MAX_NARROW_EXTENT
                || TiledGemm::match_kernel(fused).is_none())
            .then(|| fused.rows.clone())
        };
        let can_replicate = |work: &PendingWork| {
            work.as_fused().is_some_and(|fused| fused.atomic.is_none() && fused.count_points() <= MAX_REPLICATED_POINTS)
        };
        let is_vote = |work: &PendingWork| work.as_fused().is_some_and(|fused| fused.is_vote);
        let partition = LoopPartition::analyze_steps(steps, buffers, get_rows, can_replicate, is_vote)?;

        let (mut code_size, mut iteration_instructions, mut max_instructions, mut is_bounded) = (0, 0.0, 1, true);
        visit_steps(repeated, &mut |step, run_count| {
            is_bounded &= !matches!(step.action, Action::While { bound: LoopBound::Conditional(_), .. });
            let Some(fused) = step.work().and_then(PendingWork::as_fused) else { return };
            let instruction_count = fused.count_points().saturating_mul(fused.estimate_code_size());
            code_size += fused.estimate_code_size() + super::REDUCTION_CODE_SIZE;
            iteration_instructions += run_count * instruction_count as f64;
            if partition.is_partitioned(step) {
                max_instructions = max_instructions.max(instruction_count);
            }
        });
        let max_launch_iterations =
            (MAX_LAUNCH_INSTRUCTIONS * device.resident_threads as f64 / iteration_instructions) as usize;
        if code_size > super::MAX_LOOP_CODE_SIZE || max_launch_iterations == 0 {
            return Err("its body is too large for one launch");
        } else if !is_bounded && device.dialect == Dialect::Wgsl {
            return Err("it contains a loop of unknown length, which the driver may terminate");
        }
        let mut max_points = 1;
        for block in steps.iter().flat_map(Step::blocks) {
            visit_steps(block, &mut |step, _| {
                let fused = step.work().and_then(PendingWork::as_fused).filter(|_| partition.is_partitioned(step));
                max_points = max_points.max(fused.map_or(0, |fused| fused.count_points()));
            });
        }
        let count = partition.partition_count;
        let state = partition.partitioned.iter().filter(|(_, slice_bytes)| slice_bytes.is_none());
        let state_bytes: usize = state.map(|(&buffer, _)| buffers.bytes(buffer) / count).sum();
        let target_size = (count * RESIDENT_THREADS_PER_BLOCK / device.resident_threads)
            .min(SharedMemoryBudget::new(device).get_max_local_bytes() / state_bytes.max(1))
            .max(MIN_BLOCK_POINTS * count / max_points);
        let max_size = (MAX_BLOCK_INSTRUCTIONS / (max_instructions / count).max(1)).min(count / MIN_BLOCK_COUNT);
        let block_size = (1..=target_size.max(1).min(max_size)).rfind(|&size| count.is_multiple_of(size));
        let block_size = block_size.ok_or("it has too few rows, or too much work in each")?;
        Ok(Self { partition, block_count: count / block_size, max_launch_iterations })
    }

    /// Whether `buffer` is a stack of slices that are each partitioned, and so cannot be in shared memory.
    pub fn is_stacked(&self, buffer: Buffer) -> bool {
        matches!(self.partition.partitioned.get(&buffer), Some(Some(_)))
    }
}
