//! Runs the iterations of a loop inside a kernel.

use ferro_kernel::code::MemoryRef;
use ferro_schedule::step_fusion::{
    BufferPlacement, BufferUses, PromotionCandidate, Sequence, SequenceBuilder, SequenceTarget, Statement,
};
use ferro_schedule::{Action, Arg, BufferKind, LoopBound, Step};

use super::batch::BlockParallelLoop;
use super::{MIN_ROW_BLOCK_COUNT, Merger, SharedMemoryBudget, Steps, get_fused_kernel, warn_of_failed_merge};
use crate::kernels::{BlockSequence, GpuKernelSpec};
use crate::launch::Launcher;
use crate::target::PendingWork;

/// The most iterations in one launch, so that no launch runs for seconds.
const MAX_LAUNCH_ITERATIONS: usize = 1 << 14;
/// The most steps that share the launch of a batch-parallel loop: before that loop, and in all.
const MAX_PROLOGUE_STEPS: usize = 12;
const MAX_GROUP_STEPS: usize = 48;

impl Merger<'_, '_> {
    /// One launch for the leading `steps` that have the rows of a batch-parallel loop among them, and how many they are.
    pub(super) fn fuse_loop_group(&mut self, steps: &[Step<PendingWork>]) -> Option<(usize, Steps)> {
        let (batch, steps) = self.find_loop_group(steps)?;
        let (device, loop_uses) =
            (self.launcher.device, Vec::from_iter(steps.iter().filter(is_loop).map(BufferUses::in_loop)));
        let mut budget = SharedMemoryBudget::new(device);
        let mut choose_placement = |PromotionCandidate { buffer, bytes, is_private, .. }| {
            let is_worth_promoting = is_private || loop_uses.iter().any(|uses| uses.is_written(buffer));
            let partition_count = if batch.partition.replicated.contains(&buffer) { 1 } else { batch.block_count };
            match is_worth_promoting && !batch.is_stacked(buffer) && budget.try_reserve(bytes / partition_count) {
                true if is_private => BufferPlacement::Local,
                true => BufferPlacement::PromotedArgument,
                false => BufferPlacement::Argument,
            }
        };
        let uses = (&self.uses, BufferUses::in_steps(steps, &[]));
        let mut builder = SequenceBuilder::new(&self.launcher.buffers, uses, get_fused_kernel, &mut choose_placement);
        let replicated = Vec::from_iter(batch.partition.replicated.iter().map(|&buffer| builder.assign_memory(buffer)));
        replicated.iter().all(|memory| matches!(memory, MemoryRef::Local(_))).then_some(())?;
        let body = builder.translate_steps(steps);
        let statements = builder.wrap_in_promotions(Statement::Loop { trip_count: Some(1), condition: None, body });
        let (SequenceBuilder { args, locals, .. }, location) = (builder, &steps[steps.len() - 1].location);
        let sequence = Sequence { locals, statements };
        let spec = GpuKernelSpec::Sequence(BlockSequence { block_count: batch.block_count, replicated, sequence });
        let fits = args.len() <= device.max_bindings
            && (device.max_loop_iterations.is_none() || spec.build_ir(device).fits(device));
        fits.then_some(())?;
        log::debug!(
            "{location}: merged with {} earlier steps and their loops, in {} blocks",
            steps.len() - 1,
            batch.block_count
        );
        Some((steps.len(), self.launcher.plan_launches(spec, &args, location).inspect_err(warn_of_failed_merge).ok()?))
    }

    /// The longest prefix of `steps` that contains a loop, is batch-parallel, and keeps its replicated buffers to itself.
    fn find_loop_group<'a>(
        &self,
        steps: &'a [Step<PendingWork>],
    ) -> Option<(BlockParallelLoop, &'a [Step<PendingWork>])> {
        let (buffers, device) = (&self.launcher.buffers, self.launcher.device);
        let loop_index = steps.iter().take(MAX_PROLOGUE_STEPS + 1).position(|step| is_loop(&step))?;
        let plan = |steps| BlockParallelLoop::plan(steps, steps, buffers, device).ok();
        let alone = plan(&steps[loop_index..=loop_index])?;
        if alone.block_count < MIN_ROW_BLOCK_COUNT && self.can_fuse_loop(&steps[loop_index], buffers) {
            return None;
        }
        let is_short = |step: &Step<_>| !matches!(step.action, Action::While { bound: LoopBound::Counted(count), .. } if count > MAX_LAUNCH_ITERATIONS as u64);
        let groups = (loop_index + 1..=steps.len().min(MAX_GROUP_STEPS)).map_while(|end| {
            let batch = plan(&steps[..end]).filter(|batch| 2 * batch.block_count >= alone.block_count)?;
            is_short(&steps[end - 1]).then_some((batch, &steps[..end]))
        });
        let is_self_contained = |(batch, steps): &(BlockParallelLoop, &[Step<_>])| {
            let uses = BufferUses::in_steps(steps, &[]);
            batch.partition.replicated.iter().all(|&buffer| {
                *buffers.kind(buffer) == BufferKind::Temporary && uses.count(buffer) == self.uses.count(buffer)
            })
        };
        groups.filter(is_self_contained).last()
    }

    /// Launches that each run many iterations of the loop `step`, with its small carried values in shared memory.
    /// Without `batch` the whole loop is one block. `None` if the kernel would exceed a limit of the device.
    pub(super) fn fuse_loop(&mut self, step: &Step<PendingWork>, batch: Option<&BlockParallelLoop>) -> Option<Steps> {
        let Action::While { bound, .. } = &step.action else { unreachable!("the step is a loop") };
        let block_count = batch.map_or(1, |batch| batch.block_count);
        let replicated_buffers = batch.map_or(&[][..], |batch| &batch.partition.replicated);
        let mut budget = SharedMemoryBudget::new(self.launcher.device);
        let mut choose_placement = |candidate: PromotionCandidate| {
            let is_stacked = batch.is_some_and(|batch| batch.is_stacked(candidate.buffer));
            let partition_count = if replicated_buffers.contains(&candidate.buffer) { 1 } else { block_count };
            match candidate.is_written && !is_stacked && budget.try_reserve(candidate.bytes / partition_count) {
                true if candidate.is_private => BufferPlacement::Local,
                true => BufferPlacement::PromotedArgument,
                false => BufferPlacement::Argument,
            }
        };
        let uses = (&self.uses, BufferUses::in_loop(step));
        let mut builder = SequenceBuilder::new(&self.launcher.buffers, uses, get_fused_kernel, &mut choose_placement);
        let mut replicated = Vec::from_iter(replicated_buffers.iter().map(|&buffer| builder.assign_memory(buffer)));
        replicated.iter().all(|memory| matches!(memory, MemoryRef::Local(_))).then_some(())?;
        let replicated_args = builder.promoted_args.clone();
        let loop_statement = builder.translate_step(step);
        let (loop_index, mut statements) = (builder.promoted_args.len(), builder.wrap_in_promotions(loop_statement));
        let SequenceBuilder { mut args, locals, .. } = builder;

        // Blocks are not synchronised and each stores the replicated arguments, so they load those from a snapshot.
        let make_copy = |from, to, bytes| Statement::Copy { from, to, bytes, swap: false };
        let (mut snapshot_args, mut snapshot_copies) = (Vec::new(), Vec::new());
        for (index, (argument, local, bytes)) in replicated_args.into_iter().enumerate() {
            let snapshot = self.launcher.buffers.add(bytes, BufferKind::Temporary);
            snapshot_copies.push(make_copy(
                MemoryRef::Arg(2 * index as u32),
                MemoryRef::Arg(2 * index as u32 + 1),
                bytes,
            ));
            snapshot_args.extend([Arg::read(args[index].buffer), Arg::write(snapshot)]);
            statements[index] = make_copy(MemoryRef::Arg(args.len() as u32), local, bytes);
            args.push(Arg::read(snapshot));
            replicated.push(argument);
        }
        let make_spec = |iteration_count: usize| {
            let mut sequence = Sequence { locals: locals.clone(), statements: statements.clone() };
            if let Statement::Loop { trip_count, .. } = &mut sequence.statements[loop_index] {
                *trip_count = Some(iteration_count as u64);
            }
            GpuKernelSpec::Sequence(BlockSequence { block_count, replicated: replicated.clone(), sequence })
        };
        let launch = |launcher: &mut Launcher<'_>, iteration_count| {
            let sequence = Sequence { locals: Vec::new(), statements: snapshot_copies.clone() };
            let snapshot = GpuKernelSpec::Sequence(BlockSequence { block_count: 1, replicated: Vec::new(), sequence });
            let mut steps = Steps::new();
            for (spec, args) in [(snapshot, &snapshot_args), (make_spec(iteration_count), &args)] {
                if !args.is_empty() {
                    steps.extend(
                        launcher.plan_launches(spec, args, &step.location).inspect_err(warn_of_failed_merge).ok()?,
                    );
                }
            }
            Some(steps)
        };

        let trip_count = bound.trip_count().map(|trip_count| trip_count as usize);
        let limit = batch.map_or(usize::MAX, |batch| batch.max_launch_iterations).min(MAX_LAUNCH_ITERATIONS);
        let launch_iterations =
            self.launcher.find_max_count(trip_count.unwrap_or(usize::MAX).clamp(1, limit), make_spec);
        let mut bound = bound.try_map(|steps| self.lower_steps(steps)).ok()?;
        if let LoopBound::Counted(count) = &mut bound {
            *count /= launch_iterations as u64;
        }
        let mut steps = launch(self.launcher, launch_iterations)?;
        if bound.trip_count() != Some(1) {
            let action = Action::While { bound, body: steps, swaps: Vec::new() };
            steps = vec![Step::new(action, step.args.clone(), step.location.clone())];
        }
        if let Some(remainder) = trip_count.map(|count| count % launch_iterations).filter(|&remainder| remainder > 0) {
            steps.extend(launch(self.launcher, remainder)?);
        }
        Some(steps)
    }
}

fn is_loop(step: &&Step<PendingWork>) -> bool {
    matches!(step.action, Action::While { .. })
}
