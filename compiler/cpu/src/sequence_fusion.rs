//! Fuses consecutive tiny steps, and whole loops of them, into single functions.

use std::collections::VecDeque;
use std::sync::Arc;

use ferro_schedule::step_fusion::{
    BufferPlacement, BufferUses, PromotionCandidate, Sequence, SequenceBuilder, SequenceCost, SequenceTarget, Statement,
};
use ferro_schedule::{Action, Buffers, LoopBound, Schedule, Step};
use ferro_target::Optimizations;
use ferro_vectorize::LoopNest;

use crate::kernel::KernelInterner;
use crate::{KernelBody, TimeEstimate, Work};

/// The longest step that is fused. Starting a step takes some tens of nanoseconds, which is minor for a longer one.
const MAX_STEP_NANOSECONDS: f64 = 150.0;
/// The longest loop that runs to its end inside a sequence. A longer one is a sequence of its own.
const MAX_INLINED_LOOP_NANOSECONDS: f64 = 4.0 * MAX_STEP_NANOSECONDS;
/// The largest array that is copied in registers or kept on the stack.
const MAX_LOCAL_BYTES: usize = 512;

pub(crate) fn fuse_sequences(schedule: &mut Schedule<Work>, kernels: &mut KernelInterner, enabled: Optimizations) {
    let uses = BufferUses::in_steps(&schedule.steps, &[]);
    SequenceFuser { buffers: &schedule.buffers, uses, kernels, enabled }.fuse_block(&mut schedule.steps);
}

struct SequenceFuser<'a> {
    buffers: &'a Buffers,
    uses: BufferUses,
    kernels: &'a mut KernelInterner,
    enabled: Optimizations,
}

impl SequenceTarget<Work> for SequenceFuser<'_> {
    // LLVM takes some 17 µs for each instruction, so these compile in about 15 ms and 50 ms.
    const MAX_CODE_SIZE: usize = 800;
    const MAX_LOOP_CODE_SIZE: usize = 3000;

    fn max_argument_count(&self) -> usize {
        usize::MAX
    }

    fn estimate_work(&self, work: &Work) -> Option<SequenceCost> {
        let Work::Kernel(kernel) = work else { return None };
        Some(to_sequence_cost(kernel.estimate)).filter(|cost| cost.nanoseconds <= MAX_STEP_NANOSECONDS)
    }

    fn estimate_copy(&self, bytes: usize) -> Option<SequenceCost> {
        (bytes <= MAX_LOCAL_BYTES).then_some(to_sequence_cost(TimeEstimate::COPY))
    }

    fn can_inline_loop(&self, trip_count: u64, iteration: SequenceCost) -> bool {
        iteration.nanoseconds * trip_count as f64 <= MAX_INLINED_LOOP_NANOSECONDS
    }
}

fn to_sequence_cost(estimate: TimeEstimate) -> SequenceCost {
    SequenceCost { code_size: estimate.code_size, nanoseconds: estimate.native_nanoseconds }
}

fn get_loop_nest(work: &Work) -> Arc<LoopNest> {
    match work.kernel().map(|kernel| &kernel.body) {
        Some(KernelBody::LoopNest(nest)) => Arc::clone(nest),
        _ => unreachable!("`estimate_work` accepts only the scheduler's kernels"),
    }
}

impl SequenceFuser<'_> {
    fn fuse_block(&mut self, steps: &mut Vec<Step<Work>>) {
        let mut pending = VecDeque::from(std::mem::take(steps));
        loop {
            let remaining = pending.make_contiguous();
            if self.enabled.contains(Optimizations::SEQUENCE_FUSION)
                && let Some(count) = self.count_fusible_steps(remaining, self.buffers)
            {
                steps.push(self.fuse_steps(&remaining[..count]));
                pending.drain(..count);
                continue;
            }
            let Some(mut step) = pending.pop_front() else { return };
            if self.enabled.contains(Optimizations::LOOP_FUSION) && self.can_fuse_loop(&step, self.buffers) {
                step = self.fuse_loop(&step);
            }
            step.blocks_mut().into_iter().for_each(|block| self.fuse_block(block));
            steps.push(step);
        }
    }

    fn fuse_steps(&mut self, steps: &[Step<Work>]) -> Step<Work> {
        let mut choose_placement = |candidate: PromotionCandidate| {
            if candidate.is_private && candidate.bytes <= MAX_LOCAL_BYTES {
                BufferPlacement::Local
            } else {
                BufferPlacement::Argument
            }
        };
        let uses = (&self.uses, BufferUses::in_steps(steps, &[]));
        let mut builder = SequenceBuilder::new(self.buffers, uses, get_loop_nest, &mut choose_placement);
        let statements = builder.translate_steps(steps);
        let kernel =
            self.kernels.intern(KernelBody::Sequence(Arc::new(Sequence { locals: builder.locals, statements })));
        Step::new(Action::Run(Work::Kernel(kernel)), builder.args, steps[steps.len() - 1].location.clone())
    }

    /// A function that runs a given number of iterations of the loop `step`, with the small carried values in
    /// registers.
    fn fuse_loop(&mut self, step: &Step<Work>) -> Step<Work> {
        let Action::While { bound, .. } = &step.action else { unreachable!("the step is a loop") };
        // The runtime reads the flag between calls of the function.
        let flag = bound.condition().map(|condition| condition.flag);
        let mut choose_placement = |candidate: PromotionCandidate| match candidate {
            _ if !candidate.is_written || candidate.bytes > MAX_LOCAL_BYTES => BufferPlacement::Argument,
            _ if candidate.is_private && Some(candidate.buffer) != flag => BufferPlacement::Local,
            _ => BufferPlacement::PromotedArgument,
        };
        let uses = (&self.uses, BufferUses::in_loop(step));
        let mut builder = SequenceBuilder::new(self.buffers, uses, get_loop_nest, &mut choose_placement);
        let Statement::Loop { condition, body, .. } = builder.translate_step(step) else {
            unreachable!("it is a loop")
        };
        let statements = builder.wrap_in_promotions(Statement::Loop { trip_count: None, condition, body });
        let flag_index =
            || builder.args.iter().position(|arg| Some(arg.buffer) == flag).expect("the flag is an argument");
        let bound = bound.trip_count().map_or_else(|| LoopBound::Conditional(flag_index()), LoopBound::Counted);
        let kernel =
            self.kernels.intern(KernelBody::Sequence(Arc::new(Sequence { locals: builder.locals, statements })));
        Step::new(Action::Run(Work::FusedLoop(kernel, bound)), builder.args, step.location.clone())
    }
}
