//! Collects the steps of nested blocks while a function is lowered.

use ferro_ir::{Func, MemoryBudget};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Action, Arg, Buffer, BufferKind, Buffers, Step};

/// The program-independent part of the [`MemoryBudget`] for buffers that are hoisted out of loops.
const BASE_BUDGET_BYTES: usize = 16 << 20;

struct OpenBlock<W> {
    steps: Vec<Step<W>>,
    /// The number of steps before each barrier.
    barriers: Vec<usize>,
    is_loop: bool,
    /// The results of `derive_buffer` in this block since its last barrier, by their source and key.
    prepared: FxHashMap<(Arg, usize), Buffer>,
}

/// The stack of blocks under construction, outermost first. It hoists operand packing out of loops (LICM).
pub struct BlockStack<W> {
    pub(crate) buffers: Buffers,
    pub(crate) initializers: Vec<Step<W>>,
    /// The buffers that `initializers` write, by their source and key.
    derived: FxHashMap<(Arg, usize), Buffer>,
    may_hoist: bool,
    open: Vec<OpenBlock<W>>,
    /// For each buffer, the depth of the block that last writes it.
    depths: FxHashMap<Buffer, usize>,
    budget: MemoryBudget,
    /// The sources from which a buffer has been derived outside a loop.
    hoisted: FxHashSet<Arg>,
}

impl<W> BlockStack<W> {
    /// Whether `buffer` is invariant in some enclosing loop.
    pub fn is_invariant(&self, buffer: Buffer) -> bool {
        self.find_invariant_loop(buffer).is_some()
    }

    /// Whether [`Self::derive_buffer`] can be expected to derive `bytes` from `source` once for many uses.
    pub fn can_hoist(&self, source: Arg, bytes: usize) -> bool {
        let fits_budget = || self.hoisted.contains(&source) || self.budget.can_reserve(bytes);
        self.may_hoist && (self.is_constant(source) || self.is_invariant(source.buffer) && fits_budget())
    }

    /// The index of the program's parameter that `buffer` is, if it is one.
    pub fn find_param(&self, buffer: Buffer) -> Option<usize> {
        if let BufferKind::Param(index) = *self.buffers.kind(buffer) { Some(index) } else { None }
    }

    /// Adds a parameter that the runtime supplies after those of the graph. It counts as empty.
    pub fn add_runtime_param(&mut self, index: usize) -> Buffer {
        self.buffers.add(0, BufferKind::Param(index))
    }

    fn is_constant(&self, source: Arg) -> bool {
        matches!(self.buffers.kind(source.buffer), BufferKind::Constant(_))
    }

    /// A buffer of `bytes` that `work` derives from `source`: in an initializer if that is a constant, and otherwise
    /// outside as many loops as possible if the memory budget allows. Requests with one source and one `key` share a
    /// buffer, unless a barrier is between them. `last_arg` follows the source and the buffer in the step's arguments.
    pub fn derive_buffer(&mut self, source: Arg, key: usize, bytes: usize, work: W, last_arg: Option<Arg>) -> Buffer {
        let list_args = |buffer| [source, Arg::write(buffer)].into_iter().chain(last_arg).collect();
        let make_step = |buffer| Step::new(Action::Run(work), list_args(buffer), Default::default());
        if self.may_hoist && self.is_constant(source) {
            return *self.derived.entry((source, key)).or_insert_with(|| {
                let buffer = self.buffers.add(bytes, BufferKind::Derived);
                self.initializers.push(make_step(buffer));
                buffer
            });
        }
        let outer_depth =
            self.find_invariant_loop(source.buffer).filter(|_| self.may_hoist).map(|depth| depth - 1).filter(
                |&depth| self.open[depth].prepared.contains_key(&(source, key)) || self.budget.try_reserve(bytes),
            );
        self.hoisted.extend(outer_depth.map(|_| source));
        let depth = outer_depth.unwrap_or(self.open.len() - 1);
        let block = &mut self.open[depth];
        *block.prepared.entry((source, key)).or_insert_with(|| {
            let buffer = self.buffers.add(bytes, BufferKind::Temporary);
            block.steps.push(make_step(buffer));
            self.depths.insert(buffer, depth);
            buffer
        })
    }

    pub(crate) fn new(main: &Func, may_hoist: bool) -> Self {
        let (buffers, initializers, derived, open, depths, hoisted) = Default::default();
        let budget = MemoryBudget::new(main, BASE_BUDGET_BYTES);
        Self { buffers, initializers, derived, may_hoist, open, depths, budget, hoisted }
    }

    pub(crate) fn open(&mut self, is_loop: bool) {
        self.open.push(OpenBlock { steps: Vec::new(), barriers: Vec::new(), is_loop, prepared: FxHashMap::default() });
    }

    /// Returns the steps of the innermost block, and the number of them before each barrier.
    pub(crate) fn close(&mut self) -> (Vec<Step<W>>, Vec<usize>) {
        let block = self.open.pop().expect("a block is open");
        (block.steps, block.barriers)
    }

    pub(crate) fn push_barrier(&mut self) {
        let block = self.open.last_mut().expect("a block is open");
        block.barriers.push(block.steps.len());
        block.prepared.clear();
    }

    pub(crate) fn push(&mut self, step: Step<W>) {
        step.args.iter().filter(|arg| arg.written).for_each(|arg| self.mark_written(arg.buffer));
        self.open.last_mut().expect("a block is open").steps.push(step);
    }

    pub(crate) fn mark_written(&mut self, buffer: Buffer) {
        self.depths.insert(buffer, self.open.len() - 1);
    }

    /// The depth of the outermost open loop that is inside the block that writes `buffer`.
    fn find_invariant_loop(&self, buffer: Buffer) -> Option<usize> {
        let write_depth = self.depths.get(&buffer).copied().unwrap_or(0);
        (write_depth + 1..self.open.len()).find(|&depth| self.open[depth].is_loop)
    }
}
