//! Sequence fusion: several steps, with the control flow between them, as the body of one function or GPU kernel.
//! Buffers that only the sequence uses are promoted to locals.

use ferro_kernel::code::MemoryRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::BufferUses;
use crate::{Action, Arg, Buffer, BufferKind, Buffers, Condition, LoopBound, OpCost, Step};

/// `K` is a kernel in the target's form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sequence<K> {
    /// The size in bytes of each `MemoryRef::Local`.
    pub locals: Vec<usize>,
    pub statements: Vec<Statement<K>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement<K> {
    /// With the memory of each parameter.
    Kernel(K, Vec<MemoryRef>),
    /// With `swap`, `from` and `to` exchange their contents.
    Copy { from: MemoryRef, to: MemoryRef, bytes: usize, swap: bool },
    /// Without a `trip_count`, the function's caller gives one. The loop exits early once its `condition` is false.
    Loop { trip_count: Option<u64>, condition: Option<Condition<Statement<K>, MemoryRef>>, body: Vec<Statement<K>> },
    /// The i32 selects a branch; the last one if it is out of range.
    Branch(MemoryRef, Vec<Vec<Statement<K>>>),
}

/// Calls `visit` on each statement and those nested in it, with the number of times that it runs if `statements` run
/// `run_count` times. A loop of unknown length counts once, and all branches are equally likely.
pub fn visit_statements<'a, K>(
    statements: &'a [Statement<K>],
    run_count: f64,
    visit: &mut dyn FnMut(&'a Statement<K>, f64),
) {
    for statement in statements {
        visit(statement, run_count);
        match statement {
            Statement::Kernel(..) | Statement::Copy { .. } => {}
            Statement::Loop { trip_count, condition: None, body } => {
                visit_statements(body, run_count * trip_count.unwrap_or(1) as f64, visit);
            }
            Statement::Loop { condition: Some(condition), body, .. } => {
                [&condition.steps, body].into_iter().for_each(|block| visit_statements(block, run_count, visit));
            }
            Statement::Branch(_, branches) => {
                branches.iter().for_each(|branch| visit_statements(branch, run_count / branches.len() as f64, visit));
            }
        }
    }
}

impl<K> Sequence<K> {
    pub fn compute_cost(&self, compute_kernel_cost: impl Fn(&K) -> OpCost) -> OpCost {
        let mut costs = Vec::new();
        visit_statements(&self.statements, 1.0, &mut |statement, run_count| match statement {
            Statement::Kernel(kernel, _) => costs.push(compute_kernel_cost(kernel).scale(run_count)),
            Statement::Copy { bytes, .. } => costs.push(OpCost::for_copy(*bytes).scale(run_count)),
            Statement::Loop { .. } | Statement::Branch(..) => {}
        });
        costs.into_iter().sum()
    }
}

/// What a step adds to a sequence.
#[derive(Clone, Copy, Default)]
pub struct SequenceCost {
    /// In instructions.
    pub code_size: usize,
    /// 0 on a target that limits no sequence by its time.
    pub nanoseconds: f64,
}

/// A target's limits on the steps that are small enough for a sequence. `W` is its work.
pub trait SequenceTarget<W> {
    /// The most instructions in a sequence of consecutive steps, and in one that is a whole loop.
    const MAX_CODE_SIZE: usize;
    const MAX_LOOP_CODE_SIZE: usize;

    fn max_argument_count(&self) -> usize;

    /// `None` if `work` is too large, or is not a generated kernel.
    fn estimate_work(&self, work: &W) -> Option<SequenceCost>;

    fn estimate_copy(&self, bytes: usize) -> Option<SequenceCost>;

    /// Whether a loop is short enough to run to its end inside a sequence.
    fn can_inline_loop(&self, trip_count: u64, iteration: SequenceCost) -> bool;

    /// How many of the leading `steps` make up a sequence. `None` if that would not combine anything.
    fn count_fusible_steps(&self, steps: &[Step<W>], buffers: &Buffers) -> Option<usize> {
        let (mut code_size, mut arguments) = (0, FxHashSet::default());
        let fits = |step: &&Step<W>| {
            let Some(cost) = self.estimate_step(step, buffers) else { return false };
            code_size += cost.code_size;
            arguments.extend(step.args.iter().map(|arg| arg.buffer));
            code_size <= Self::MAX_CODE_SIZE && arguments.len() <= self.max_argument_count()
        };
        let count = steps.iter().take_while(fits).count();
        (count > 1 || count == 1 && !steps[0].blocks().is_empty()).then_some(count)
    }

    /// Whether `step` is a loop, of any length, whose iterations can be one sequence.
    fn can_fuse_loop(&self, step: &Step<W>, buffers: &Buffers) -> bool {
        matches!(step.action, Action::While { .. })
            && self.estimate_blocks(step, buffers).is_some_and(|cost| cost.code_size <= Self::MAX_LOOP_CODE_SIZE)
    }

    fn estimate_step(&self, step: &Step<W>, buffers: &Buffers) -> Option<SequenceCost> {
        match &step.action {
            Action::Run(work) => self.estimate_work(work),
            Action::Copy => self.estimate_copy(buffers.bytes(step.args[0].buffer)),
            Action::While { bound, .. } => {
                let trip_count = bound.trip_count()?;
                let iteration =
                    self.estimate_blocks(step, buffers).filter(|&cost| self.can_inline_loop(trip_count, cost))?;
                Some(SequenceCost { nanoseconds: iteration.nanoseconds * trip_count as f64, ..iteration })
            }
            Action::Case(_) => self.estimate_blocks(step, buffers),
            Action::Concurrent(_) => None,
        }
    }

    /// The cost of one iteration of a loop, or of all branches.
    fn estimate_blocks(&self, step: &Step<W>, buffers: &Buffers) -> Option<SequenceCost> {
        let swaps = if let Action::While { swaps, .. } = &step.action { &swaps[..] } else { &[] };
        let swap_costs = swaps.iter().map(|&(buffer, _)| self.estimate_copy(buffers.bytes(buffer)));
        let step_costs = step.blocks().into_iter().flatten().map(|step| self.estimate_step(step, buffers));
        swap_costs.chain(step_costs).try_fold(SequenceCost::default(), |total, cost| {
            let cost = cost?;
            Some(SequenceCost {
                code_size: total.code_size + cost.code_size,
                nanoseconds: total.nanoseconds + cost.nanoseconds,
            })
        })
    }
}

/// Where a sequence keeps a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum BufferPlacement {
    Argument,
    /// In a local variable. Valid only if `PromotionCandidate::is_private` holds.
    Local,
    /// In a local that is loaded from an argument at the start, and stored to it at the end.
    PromotedArgument,
}

pub struct PromotionCandidate {
    pub buffer: Buffer,
    pub bytes: usize,
    pub is_written: bool,
    /// Whether it is a temporary that no step outside the sequence references.
    pub is_private: bool,
}

/// Translates steps into statements, and gives each buffer its `MemoryRef`.
pub struct SequenceBuilder<'a, W, K> {
    buffers: &'a Buffers,
    program_uses: &'a BufferUses,
    sequence_uses: BufferUses,
    get_kernel: fn(&W) -> K,
    choose_placement: &'a mut dyn FnMut(PromotionCandidate) -> BufferPlacement,
    memories: FxHashMap<Buffer, MemoryRef>,
    pub args: Vec<Arg>,
    pub locals: Vec<usize>,
    /// For each promoted argument: the argument, its local and its size.
    pub promoted_args: Vec<(MemoryRef, MemoryRef, usize)>,
}

impl<'a, W, K> SequenceBuilder<'a, W, K> {
    /// `program_uses` are those of the whole schedule, and `sequence_uses` those of the steps to be translated.
    pub fn new(
        buffers: &'a Buffers,
        (program_uses, sequence_uses): (&'a BufferUses, BufferUses),
        get_kernel: fn(&W) -> K,
        choose_placement: &'a mut dyn FnMut(PromotionCandidate) -> BufferPlacement,
    ) -> Self {
        let (memories, args, locals, promoted_args) = Default::default();
        Self {
            buffers,
            program_uses,
            sequence_uses,
            get_kernel,
            choose_placement,
            memories,
            args,
            locals,
            promoted_args,
        }
    }

    pub fn assign_memory(&mut self, buffer: Buffer) -> MemoryRef {
        if let Some(&memory) = self.memories.get(&buffer) {
            return memory;
        }
        let (bytes, is_written) = (self.buffers.bytes(buffer), self.sequence_uses.is_written(buffer));
        let is_private = is_written
            && *self.buffers.kind(buffer) == BufferKind::Temporary
            && self.sequence_uses.count(buffer) == self.program_uses.count(buffer);
        let placement = (self.choose_placement)(PromotionCandidate { buffer, bytes, is_written, is_private });
        let (argument, local) = (MemoryRef::Arg(self.args.len() as u32), MemoryRef::Local(self.locals.len() as u32));
        self.args.extend((placement != BufferPlacement::Local).then_some(Arg {
            buffer,
            offset: 0,
            written: is_written,
        }));
        self.locals.extend((placement != BufferPlacement::Argument).then_some(bytes));
        self.promoted_args.extend((placement == BufferPlacement::PromotedArgument).then_some((argument, local, bytes)));
        *self.memories.entry(buffer).or_insert(if placement == BufferPlacement::Argument { argument } else { local })
    }

    pub fn translate_steps(&mut self, steps: &[Step<W>]) -> Vec<Statement<K>> {
        steps.iter().map(|step| self.translate_step(step)).collect()
    }

    pub fn translate_step(&mut self, step: &Step<W>) -> Statement<K> {
        match &step.action {
            Action::Run(work) => Statement::Kernel(
                (self.get_kernel)(work),
                step.args.iter().map(|arg| self.assign_memory(arg.buffer)).collect(),
            ),
            Action::Copy => self.translate_copy((step.args[0].buffer, step.args[1].buffer), false),
            Action::While { bound, body, swaps } => {
                let condition = match bound {
                    LoopBound::Counted(_) => None,
                    LoopBound::Conditional(Condition { steps, flag }) => {
                        Some(Condition { steps: self.translate_steps(steps), flag: self.assign_memory(*flag) })
                    }
                };
                // The addresses in a function are fixed, so swapped buffers exchange their contents.
                let mut body = self.translate_steps(body);
                body.extend(swaps.iter().map(|&pair| self.translate_copy(pair, true)));
                Statement::Loop { trip_count: bound.trip_count(), condition, body }
            }
            Action::Case(branches) => {
                let index = self.assign_memory(step.args[0].buffer);
                Statement::Branch(index, branches.iter().map(|branch| self.translate_steps(branch)).collect())
            }
            Action::Concurrent(_) => unreachable!("`estimate_step` rejects concurrent branches"),
        }
    }

    /// The loads of the promoted arguments, `statement`, and their stores.
    pub fn wrap_in_promotions(&self, statement: Statement<K>) -> Vec<Statement<K>> {
        let make_copy = |from, to, bytes| Statement::Copy { from, to, bytes, swap: false };
        let loads = self.promoted_args.iter().map(|&(argument, local, bytes)| make_copy(argument, local, bytes));
        let stores = self.promoted_args.iter().map(|&(argument, local, bytes)| make_copy(local, argument, bytes));
        loads.chain([statement]).chain(stores).collect()
    }

    fn translate_copy(&mut self, (from, to): (Buffer, Buffer), swap: bool) -> Statement<K> {
        let bytes = self.buffers.bytes(to);
        Statement::Copy { from: self.assign_memory(from), to: self.assign_memory(to), bytes, swap }
    }
}
