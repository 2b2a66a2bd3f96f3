//! Decides which steps share a launch: consecutive small steps, whole loops, and kernels over the same rows.

mod batch;
mod loops;
mod sort;

use std::rc::Rc;

use ferro_ir::Location;
use ferro_kernel::code::MemoryRef;
use ferro_schedule::step_fusion::{
    BufferPlacement, BufferUses, PromotionCandidate, RowGroup, Sequence, SequenceBuilder, SequenceCost, SequenceTarget,
};
use ferro_schedule::{Action, Arg, Step};

use self::batch::BlockParallelLoop;
use crate::kernels::{BlockSequence, FusedKernel, GpuKernelSpec, TiledGemm};
use crate::launch::Launcher;
use crate::target::PendingWork;
use crate::{Error, GpuInfo, PADDING_BYTES, Work};

/// The maximum dynamic instruction count of a kernel in a sequence: one block runs it in about the time of a launch.
const MAX_SINGLE_BLOCK_INSTRUCTIONS: usize = 64 << 10;
/// The maximum serial steps of such a kernel, and the maximum trip count of a loop inside a sequence.
const MAX_SINGLE_BLOCK_STEPS: usize = 64;
const MAX_SINGLE_BLOCK_COPY_BYTES: usize = 16 << 10;
/// The maximum static instruction count of a sequence, and of a whole loop.
const MAX_CODE_SIZE: usize = 600;
const MAX_LOOP_CODE_SIZE: usize = 4000;
/// The instructions that index arithmetic adds to a statement, and that a reduction among threads adds.
const STATEMENT_CODE_SIZE: usize = 5;
const REDUCTION_CODE_SIZE: usize = 20;
/// The points per thread block of a *row kernel*: one launch for a `RowGroup`, with a block per range of partitions.
/// Fewer points leave threads idle, and more exceed the block's caches.
const MIN_ROW_BLOCK_POINTS: usize = 256;
const TARGET_ROW_BLOCK_POINTS: usize = 1 << 10;
const MAX_ROW_BLOCK_POINTS: usize = 32 << 10;
/// The maximum iteration space of a kernel whose time is dominated by launch overhead.
const MAX_LAUNCH_BOUND_POINTS: usize = 128 << 10;
/// The minimum number of blocks for which a row kernel replaces separate launches.
const MIN_ROW_BLOCK_COUNT: usize = 32;
/// The most shared memory for the locals of a block. Three such blocks fit a multiprocessor of compute capability 9.0.
const MAX_LOCAL_BYTES: usize = 72 << 10;

type Steps = Vec<Step<Work>>;

pub(crate) fn merge_launches(steps: &[Step<PendingWork>], launcher: &mut Launcher<'_>) -> Result<Steps, Error> {
    Merger { launcher, uses: BufferUses::in_steps(steps, &[]) }.lower_steps(steps)
}

fn warn_of_failed_merge(error: &Error) {
    ferro_trace::warn_once!("cannot merge steps into one launch, so each is launched separately: {error}");
}

fn get_fused_kernel(work: &PendingWork) -> Rc<FusedKernel> {
    Rc::clone(work.as_fused().expect("only fused kernels are merged"))
}

/// The distinct buffers of `args`, and the memory of each of `args` in a kernel that takes those.
fn deduplicate_args(args: &[Arg]) -> (Vec<Arg>, Vec<MemoryRef>) {
    let mut distinct: Vec<Arg> = Vec::new();
    let mut memory = Vec::new();
    for arg in args {
        let arg_index = distinct.iter().position(|other| other.buffer == arg.buffer).unwrap_or(distinct.len());
        distinct.extend((arg_index == distinct.len()).then_some(*arg));
        distinct[arg_index].written |= arg.written;
        memory.push(MemoryRef::Arg(arg_index as u32));
    }
    (distinct, memory)
}

/// The shared memory that is left for the locals of a sequence. Half of the static limit is reserved for reductions.
struct SharedMemoryBudget(usize);

impl SharedMemoryBudget {
    fn new(device: &GpuInfo) -> Self {
        Self((device.get_shared_capacity() - device.max_shared_bytes / 2).min(MAX_LOCAL_BYTES))
    }

    /// No local takes more than half of what is left.
    fn get_max_local_bytes(&self) -> usize {
        self.0 / 2
    }

    fn try_reserve(&mut self, bytes: usize) -> bool {
        let padded_bytes = bytes.next_multiple_of(PADDING_BYTES) + PADDING_BYTES;
        let fits = padded_bytes <= self.get_max_local_bytes();
        self.0 -= if fits { padded_bytes } else { 0 };
        fits
    }
}

struct Merger<'a, 'd> {
    launcher: &'a mut Launcher<'d>,
    uses: BufferUses,
}

impl SequenceTarget<PendingWork> for Merger<'_, '_> {
    const MAX_CODE_SIZE: usize = MAX_CODE_SIZE;
    const MAX_LOOP_CODE_SIZE: usize = MAX_LOOP_CODE_SIZE;

    fn max_argument_count(&self) -> usize {
        self.launcher.device.max_bindings
    }

    fn estimate_work(&self, work: &PendingWork) -> Option<SequenceCost> {
        let fused = work
            .as_fused()
            .filter(|fused| fused.atomic.is_none() && fused.count_serial_points() <= MAX_SINGLE_BLOCK_STEPS)?;
        let code_size =
            fused.estimate_code_size() + if fused.is_cooperative() { REDUCTION_CODE_SIZE } else { STATEMENT_CODE_SIZE };
        (fused.count_points().saturating_mul(fused.estimate_code_size()) <= MAX_SINGLE_BLOCK_INSTRUCTIONS)
            .then_some(SequenceCost { code_size, nanoseconds: 0.0 })
    }

    fn estimate_copy(&self, bytes: usize) -> Option<SequenceCost> {
        (bytes <= MAX_SINGLE_BLOCK_COPY_BYTES)
            .then_some(SequenceCost { code_size: STATEMENT_CODE_SIZE, nanoseconds: 0.0 })
    }

    fn can_inline_loop(&self, trip_count: u64, _: SequenceCost) -> bool {
        trip_count <= MAX_SINGLE_BLOCK_STEPS as u64
    }
}

impl Merger<'_, '_> {
    fn lower_steps(&mut self, mut steps: &[Step<PendingWork>]) -> Result<Steps, Error> {
        let mut launches = Steps::new();
        while !steps.is_empty() {
            if let Some((count, merged)) = self.fuse_loop_group(steps) {
                launches.extend(merged);
                steps = &steps[count..];
                continue;
            }
            let small_steps = self.count_fusible_steps(steps, &self.launcher.buffers).map(|count| (count, 1));
            let group = small_steps.or_else(|| self.find_row_group(steps));
            let (head, tail) = steps.split_at(group.map_or(1, |(count, _)| count));
            match group.map(|(_, block_count)| self.fuse_steps(head, block_count)) {
                Some(Ok(merged)) => launches.extend(merged),
                // An error in the steps themselves recurs when they are launched separately.
                failure => {
                    for step in head {
                        launches.extend(self.lower_step(step)?);
                    }
                    failure.and_then(Result::err).inspect(warn_of_failed_merge);
                }
            }
            steps = tail;
        }
        Ok(launches)
    }

    /// The number of leading `steps` that form one row kernel, and its block count. They must be producers and
    /// consumers of the same rows, and either reduce or be launch-bound.
    fn find_row_group(&self, steps: &[Step<PendingWork>]) -> Option<(usize, usize)> {
        let device = self.launcher.device;
        let (mut group, mut max_points, mut code_size, mut reduces, mut best_group) =
            (RowGroup::default(), 0, 0, false, None);
        for (index, step) in steps.iter().enumerate() {
            let Some(fused) = step.work().and_then(PendingWork::as_fused) else { break };
            let is_related = index == 0 || group.is_producer_of(&step.args);
            if !is_related
                || fused.is_vote
                || fused.count_serial_points() > 1
                || fused.atomic.is_some()
                || TiledGemm::match_kernel(fused).is_some()
            {
                break;
            }
            let previous_count = group.partition_count();
            group.push(&step.args, &fused.rows);
            let count = group.partition_count();
            (max_points, code_size) = (max_points.max(fused.count_points()), code_size + fused.estimate_code_size());
            let underutilizes_device =
                reduces && count < previous_count && count * TARGET_ROW_BLOCK_POINTS < device.resident_threads;
            let exceeds_limit = code_size > MAX_CODE_SIZE || group.buffer_count() > device.max_bindings;
            let partition_points = max_points / count;
            if underutilizes_device
                || exceeds_limit
                || count < MIN_ROW_BLOCK_COUNT
                || partition_points > MAX_ROW_BLOCK_POINTS
            {
                break;
            }
            reduces |= fused.is_cooperative();
            let block_points = (max_points / device.resident_threads * batch::RESIDENT_THREADS_PER_BLOCK)
                .clamp(MIN_ROW_BLOCK_POINTS, TARGET_ROW_BLOCK_POINTS);
            let block_size = (1..=block_points.div_ceil(partition_points)).rfind(|&size| count.is_multiple_of(size));
            let is_profitable = index > 0 && (reduces || max_points <= MAX_LAUNCH_BOUND_POINTS);
            best_group = block_size.filter(|_| is_profitable).map(|size| (index + 1, count / size)).or(best_group);
        }
        best_group
    }

    fn fuse_steps(&mut self, steps: &[Step<PendingWork>], block_count: usize) -> Result<Steps, Error> {
        let mut budget = SharedMemoryBudget::new(self.launcher.device);
        let mut choose_placement = |candidate: PromotionCandidate| {
            let is_local = candidate.is_private && budget.try_reserve(candidate.bytes / block_count);
            if is_local { BufferPlacement::Local } else { BufferPlacement::Argument }
        };
        let uses = (&self.uses, BufferUses::in_steps(steps, &[]));
        let mut builder = SequenceBuilder::new(&self.launcher.buffers, uses, get_fused_kernel, &mut choose_placement);
        let statements = builder.translate_steps(steps);
        let (SequenceBuilder { args, locals, .. }, location) = (builder, &steps[steps.len() - 1].location);
        log::debug!("{location}: merged with {} earlier steps, in {block_count} blocks", steps.len() - 1);
        let sequence = BlockSequence { block_count, replicated: Vec::new(), sequence: Sequence { locals, statements } };
        self.launcher.plan_launches(GpuKernelSpec::Sequence(sequence), &args, location)
    }

    fn lower_step(&mut self, step: &Step<PendingWork>) -> Result<Steps, Error> {
        let at = &step.location;
        let action = match &step.action {
            Action::Run(PendingWork::Fused(fused)) => return self.launch_fused(fused, &step.args, at),
            Action::Run(PendingWork::Transposition(copy)) => {
                return self.launcher.plan_launches(GpuKernelSpec::Transposition(copy.clone()), &step.args, at);
            }
            Action::Run(PendingWork::Attention(attention)) => {
                let (args, memory) = deduplicate_args(&step.args);
                return self.launcher.plan_launches(GpuKernelSpec::Attention(Rc::clone(attention), memory), &args, at);
            }
            Action::Run(PendingWork::Sort(sort)) => {
                return self.launch_sort(
                    *sort,
                    [0, 2].map(|first| [first, first + 1].map(|arg| step.args[arg].buffer)),
                    at,
                );
            }
            Action::Run(PendingWork::TopK(top_k)) => return self.launch_top_k(*top_k, &step.args, at),
            Action::Run(PendingWork::Ready(work)) => Action::Run(work.clone()),
            Action::Copy => Action::Copy,
            Action::Concurrent(_) => unreachable!("a GPU plan has no concurrent branches"),
            Action::Case(branches) => {
                Action::Case(branches.iter().map(|steps| self.lower_steps(steps)).collect::<Result<_, _>>()?)
            }
            Action::While { bound, body, swaps } => {
                let is_small = self.can_fuse_loop(step, &self.launcher.buffers);
                let batch = BlockParallelLoop::plan(
                    std::slice::from_ref(step),
                    body,
                    &self.launcher.buffers,
                    self.launcher.device,
                )
                .inspect_err(|reason| log::debug!("{at}: not batch-parallel: {reason}"));
                let batch = batch.ok().filter(|batch| {
                    batch.max_launch_iterations > 1 && (!is_small || batch.block_count >= MIN_ROW_BLOCK_COUNT)
                });
                if (is_small || batch.is_some())
                    && let Some(steps) = self.fuse_loop(step, batch.as_ref())
                {
                    return Ok(steps);
                }
                Action::While {
                    bound: bound.try_map(|steps| self.lower_steps(steps))?,
                    body: self.lower_steps(body)?,
                    swaps: swaps.clone(),
                }
            }
        };
        Ok(vec![Step::new(action, step.args.clone(), at.clone())])
    }

    /// Launches `fused`, with its serial steps split over as few launches as the device's loop limit allows.
    fn launch_fused(&mut self, fused: &Rc<FusedKernel>, args: &[Arg], at: &Location) -> Result<Steps, Error> {
        let (distinct, memory) = deduplicate_args(args);
        let make_spec = |steps| GpuKernelSpec::Fused(Rc::clone(fused), memory.clone(), steps);
        let steps_per_launch = self.launcher.find_max_count(fused.count_serial_points(), |count| make_spec(0..count));
        let mut steps = Steps::new();
        for start in (0..fused.count_serial_points()).step_by(steps_per_launch) {
            steps.extend(self.launcher.plan_launches(
                make_spec(start..fused.count_serial_points().min(start + steps_per_launch)),
                &distinct,
                at,
            )?);
        }
        Ok(steps)
    }
}
