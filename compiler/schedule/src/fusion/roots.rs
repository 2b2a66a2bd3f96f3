//! Producer-consumer fusion: chooses the roots. Every other op is inlined into the roots that use it.
//!
//! One backward pass gives each value its *use contexts*. A use context is a root together with an indexing map from
//! the root's iteration space to the value. An inlined value is computed once per context, so it is materialised if
//! that recomputation costs more than a store and the loads.

use std::hash::BuildHasher;
use std::ops::Range;

use ferro_ir::{Func, Op, OpKind, Value, row_major_strides};
use ferro_target::CostTable;
use index_vec::{IndexSlice, IndexVec, define_index_type, index_vec};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::kinds::{FusionKind, MAX_TINY_ARRAY_ELEMENTS, get_mapped_value, match_rotation};
use super::recompute_cost::{RecomputeCost, estimate_op_cost, estimate_recompute_costs};
use super::{InitialValue, OpId, find_initial_value, find_storage, get_ops};
use crate::barrier::find_stored_array;

/// Compile time is superlinear in the length of a basic block, and longer blocks spill registers.
pub(super) const MAX_KERNEL_OPS: usize = 400;
/// The most ops in one kernel that expand to a loop. Each counts as its fraction of `MAX_KERNEL_OPS`.
const MAX_LOOPING_OPS: usize = 10;
/// The most copies of one op that nested unrolled reductions may make, which bounds code growth.
const MAX_UNROLL_FACTOR: usize = 16;
/// A trailing axis this short is unrolled, so a value that is broadcast along it is still computed once.
const MAX_UNROLLED_AXIS_EXTENT: usize = 4;
/// The most operands of a concatenation that one kernel writes: an input and an output stream each.
const MAX_CONCATENATED_OPERANDS: usize = 16;
/// The cost, in instructions per element, of storing a value to the L2 cache and loading it again.
const MATERIALIZATION_INSTRUCTIONS: f32 = 8.0;
/// An *expansion*, such as the distances between all pairs of points, exceeds the caches and is computed from arrays that
/// are smaller by this factor. Computing it again reads only cached data.
const MIN_EXPANSION_FACTOR: usize = 64;
const MIN_EXPANSION_BYTES: usize = 32 << 20;
/// A value that reads no memory is recomputed any number of times if an element takes at most this many instructions.
const MAX_FREE_INSTRUCTIONS: f32 = 4.0;
/// An inlined concatenation evaluates all its operands for each element, so it may take at most this many instructions.
const MAX_FUSED_CONCATENATION_INSTRUCTIONS: f32 = 6.0;
/// The maximum nesting of divisions in an index expression. Each level uses the previous one in both a quotient and a
/// remainder, so the time to simplify the expression grows exponentially with this.
const MAX_DIVISION_DEPTH: u8 = 4;
/// A transpose in which at most one permuted axis exceeds this extent moves elements only within a few cache lines.
const MAX_BLOCK_TRANSPOSE_EXTENT: usize = 16;
/// The operand of a smaller transpose is cheap enough to compute with few lanes.
const MIN_MATERIALIZED_TRANSPOSE_ELEMENTS: usize = 1 << 16;
/// The approximate elements per vector instruction. A gather's operand counts as scalar code if the gather reads more
/// than one in this many of its elements.
const VECTOR_SPEEDUP_FACTOR: usize = 8;
/// The reuse factor that stands for scalar evaluation. It is large enough to materialise any nontrivial producer.
const SCALAR_REUSE_FACTOR: f32 = 16.0;
/// A pad that grows its operand by less than this factor counts as evaluating each element once.
const MIN_PAD_REUSE_FACTOR: f32 = 1.5;

/// A root's read of a materialised value.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub value: Value,
    /// Whether the root reads only the element at the linear index that it computes.
    pub is_identity: bool,
}

#[derive(Clone, Default)]
pub(super) struct Root {
    pub reads: Vec<Read>,
    pub op_count: usize,
}

#[derive(Clone, Copy)]
struct UseContext {
    root: OpId,
    /// Whether the indexing map preserves the linear index.
    is_identity: bool,
    /// How many times each element is evaluated.
    reuse_factor: f32,
    /// How many times unrolling replicates the code.
    unroll_factor: usize,
}

define_index_type! {
    struct ContextId = u32;
}

type Contexts = SmallVec<[ContextId; 2]>;

struct RootAnalysis<'a> {
    func: &'a Func,
    costs: &'a CostTable,
    fuses_producers: bool,
    recompute_costs: Vec<RecomputeCost>,
    /// For each value, whether some op can update it in place.
    is_overwritten: Vec<bool>,
    /// For each value, whether it concatenates the components of index vectors. These are read at constant indices, so
    /// no select remains.
    is_index_vector: Vec<bool>,
    must_materialize: Vec<bool>,
    /// For each value, the maximum nesting of divisions in the indices at which its consumers need it.
    division_depths: Vec<u8>,
    use_contexts: Vec<Contexts>,
    contexts: IndexVec<ContextId, UseContext>,
    /// Contexts by their parent and a hash of the indexing map from it. A collision affects only the cost estimate.
    derived_contexts: FxHashMap<(ContextId, u64), ContextId>,
    /// For each root, the context of all its one-element operands.
    scalar_contexts: IndexVec<OpId, ContextId>,
    roots: IndexVec<OpId, Option<Root>>,
}

/// Returns `Some` for each op that is a root.
pub(super) fn choose_roots(
    func: &Func,
    kinds: &IndexSlice<OpId, [FusionKind]>,
    costs: &CostTable,
    fuses_producers: bool,
) -> IndexVec<OpId, Option<Root>> {
    let mut analysis = RootAnalysis {
        func,
        costs,
        fuses_producers,
        recompute_costs: estimate_recompute_costs(func, kinds, costs),
        is_overwritten: vec![false; func.value_count()],
        is_index_vector: vec![false; func.value_count()],
        must_materialize: vec![false; func.value_count()],
        division_depths: vec![0; func.value_count()],
        use_contexts: vec![Contexts::new(); func.value_count()],
        contexts: IndexVec::new(),
        derived_contexts: FxHashMap::default(),
        scalar_contexts: index_vec![ContextId::new(0); func.ops().len()],
        roots: index_vec![None; func.ops().len()],
    };
    for (op, kind) in func.ops().iter().zip(kinds) {
        let overwritten_count = match (&op.kind, kind) {
            (_, FusionKind::Update) | (OpKind::While { .. }, _) => op.results.len(),
            (OpKind::Case { .. }, _) => op.operands.len(),
            _ => 0,
        };
        if let OpKind::Gather { map, .. } | OpKind::Scatter { map, unique: true, .. } = &op.kind {
            let concatenation = OpKind::Concatenate { axis: map.index_vector_axis };
            let indices = op.operands[op.results.len()];
            analysis.is_index_vector[indices.index()] |= func.def(indices).is_some_and(|def| def.kind == concatenation);
        }
        op.operands[..overwritten_count]
            .iter()
            .for_each(|&value| analysis.is_overwritten[find_storage(func, value).index()] = true);
    }
    func.results().iter().for_each(|&result| analysis.must_materialize[find_storage(func, result).index()] = true);
    for (op_id, op) in get_ops(func).iter_enumerated().rev() {
        analysis.visit_op(op_id, op, &kinds[op_id]);
    }
    func.params().iter().for_each(|&param| analysis.record_reads(param));
    analysis.roots
}

/// Splits the operands of the concatenation `op` into ranges of one shape, each of which one kernel writes.
pub(crate) fn split_concatenation(func: &Func, op: &Op) -> Vec<Range<usize>> {
    let ranges = op
        .operands
        .chunk_by(|&a, &b| func.ty(a) == func.ty(b))
        .flat_map(|range| range.chunks(MAX_CONCATENATED_OPERANDS));
    ranges.scan(0, |end, range| Some(std::mem::replace(end, *end + range.len())..*end)).collect()
}

/// The number of elements that stay contiguous in a transpose, or `usize::MAX` if it permutes only small blocks.
fn count_contiguous_elements(permutation: &[usize], shape: &[usize]) -> usize {
    let is_moved = |axis: &usize| permutation[*axis] != *axis;
    let (first, last) = ((0..shape.len()).find(is_moved).unwrap_or(0), (0..shape.len()).rfind(is_moved).unwrap_or(0));
    let has_large_axes = shape[first..=last].iter().filter(|&&extent| extent > MAX_BLOCK_TRANSPOSE_EXTENT).count() > 1;
    if has_large_axes { shape[last + 1..].iter().product() } else { usize::MAX }
}

/// Whether the indices into the operands of `op` are quotients or remainders of the indices into its result.
fn divides_indices(func: &Func, op: &Op) -> bool {
    match &op.kind {
        OpKind::Reshape { shape } => {
            let (from, to) = (func.ty(op.operands[0]), row_major_strides(shape));
            row_major_strides(&from.shape).iter().any(|stride| *stride < from.elements() && !to.contains(stride))
        }
        OpKind::Pad(padding) => padding.iter().any(|axis| axis.interior > 0),
        OpKind::ReduceWindow { window, .. } => window.iter().any(|axis| axis.base_dilation > 1),
        OpKind::Convolution { conv, .. } => {
            conv.feature_groups * conv.batch_groups > 1 || conv.window.iter().any(|axis| axis.base_dilation > 1)
        }
        _ => match_rotation(func, op).is_some(),
    }
}

impl RootAnalysis<'_> {
    fn visit_op(&mut self, op_id: OpId, op: &Op, kind: &FusionKind) {
        let mut contexts: Contexts =
            op.results.iter().flat_map(|result| self.use_contexts[result.index()].iter().copied()).collect();
        contexts.sort_unstable();
        contexts.dedup();
        let must_materialize = op.results.iter().any(|result| self.must_materialize[result.index()]);
        if contexts.is_empty() && !must_materialize && !op.kind.has_effects() && !matches!(kind, FusionKind::Barrier) {
            return;
        }
        let depth = op.results.iter().map(|result| self.division_depths[result.index()]).max().unwrap_or(0);
        let is_fused = matches!(kind, FusionKind::Pointwise) && !must_materialize && {
            let reason = self.find_reason_to_materialize(op, &contexts, depth);
            reason
                .inspect(|reason| log::debug!("{}: `{}` is not fused: {reason}", op.location, op.kind.name()))
                .is_none()
        };
        let operand_depth = if is_fused { depth } else { 0 }.saturating_add(divides_indices(self.func, op).into());
        for operand in op.operands.iter().copied().chain(match_rotation(self.func, op).map(|(source, _)| source)) {
            self.division_depths[operand.index()] = self.division_depths[operand.index()].max(operand_depth);
        }
        if is_fused {
            return contexts.into_iter().for_each(|context| self.add_operand_uses(op_id, op, context));
        }
        op.results.iter().for_each(|&result| self.record_reads(result));
        self.roots[op_id] = Some(Root::default());
        let root_context =
            self.contexts.push(UseContext { root: op_id, is_identity: true, reuse_factor: 1.0, unroll_factor: 1 });
        let is_scalar = get_mapped_value(op, kind).is_some_and(|mapped| self.func.ty(mapped).elements() == 1);
        self.scalar_contexts[op_id] =
            if is_scalar { root_context } else { self.derive_context(root_context, "scalar", 1.0, 1) };
        match (kind, &op.kind) {
            (FusionKind::Pointwise, OpKind::Concatenate { .. }) => {
                for range in split_concatenation(self.func, op) {
                    let range_context = self.derive_context(root_context, range.start, 1.0, 1);
                    op.operands[range].iter().for_each(|&operand| self.add_use(operand, range_context));
                }
            }
            (FusionKind::Reduction, OpKind::Reduce { .. }) => {
                op.operands.iter().for_each(|&operand| self.add_use(operand, root_context))
            }
            (FusionKind::Pointwise | FusionKind::Reduction, _) => self.add_operand_uses(op_id, op, root_context),
            (FusionKind::Update | FusionKind::Scan, _) => self.add_sequential_uses(op, kind, root_context),
            (FusionKind::Matmul { operands, .. }, _) => {
                operands.iter().for_each(|view| self.materialize(view.base, op_id))
            }
            (FusionKind::LibraryTranspose { source, .. }, _) => self.materialize(source.base, op_id),
            (FusionKind::View { start, .. }, _) => {
                [op.operands[0], *start].into_iter().for_each(|value| self.materialize(value, op_id))
            }
            (FusionKind::Barrier, _) => {
                let func = self.func;
                let arrays = op.operands.iter().filter_map(|&operand| find_stored_array(func, operand));
                arrays.for_each(|array| self.materialize(array, op_id));
            }
            (_, OpKind::While { .. }) => {
                (0..op.results.len()).for_each(|operand_index| self.add_initial_use(op, operand_index, op_id));
                op.operands[op.results.len()..].iter().for_each(|&operand| self.materialize(operand, op_id));
            }
            (FusionKind::Constant | FusionKind::Unfusible, _) => {
                op.operands.iter().for_each(|&operand| self.materialize(operand, op_id))
            }
        }
    }

    /// Why `op` should be materialised rather than inlined in each of `contexts`, if it should.
    fn find_reason_to_materialize(&self, op: &Op, contexts: &[ContextId], division_depth: u8) -> Option<&'static str> {
        let ty = self.func.ty(op.results[0]);
        let cost = self.recompute_costs[op.results[0].index()];
        let (op_instructions, reduction_size) = estimate_op_cost(self.func, op, self.costs);
        let contexts = || contexts.iter().map(|&context| self.contexts[context]);
        let check_kernel_size = |limit| {
            let exceeds_limit =
                |context: UseContext| self.roots[context.root].as_ref().is_some_and(|root| root.op_count > limit);
            contexts().any(exceeds_limit).then_some("its consumer's kernel is too large")
        };
        match op.kind {
            OpKind::Constant(_) | OpKind::Iota { .. } | OpKind::Reshape { .. } => return None,
            _ if division_depth >= MAX_DIVISION_DEPTH => return Some("its consumers' indices have too many divisions"),
            _ if !self.fuses_producers => return Some("producer fusion is disabled"),
            OpKind::Slice { .. } | OpKind::DynamicSlice { .. } | OpKind::Gather { .. } => {
                let source = find_storage(self.func, op.operands[0]);
                if self.is_overwritten[source.index()] && ty.elements() * 2 <= self.func.ty(source).elements() {
                    return Some("reading it first lets its operand be updated in place");
                }
            }
            OpKind::Concatenate { .. } if match_rotation(self.func, op).is_some() => {}
            OpKind::Concatenate { .. } if self.is_index_vector[op.results[0].index()] => {
                return check_kernel_size(MAX_KERNEL_OPS);
            }
            OpKind::Concatenate { .. }
                if ty.elements() > MAX_TINY_ARRAY_ELEMENTS
                    && cost.instructions > MAX_FUSED_CONCATENATION_INSTRUCTIONS =>
            {
                return Some("its consumer would compute every operand for every element");
            }
            _ => {}
        }
        if op_instructions == 0.0 {
            return check_kernel_size(2 * MAX_KERNEL_OPS);
        }
        let (use_count, bytes) = (contexts().map(|context| context.reuse_factor).sum::<f32>(), ty.bytes() as f32);
        // Random bits come from scalars, in long chains whose cost the estimate misses.
        let is_expansion = ty.bytes() >= MIN_EXPANSION_BYTES
            && (MAX_TINY_ARRAY_ELEMENTS + 1..=ty.elements() / MIN_EXPANSION_FACTOR).contains(&cost.max_source_elements);
        let traffic_instructions = (use_count + 1.0) * ty.dtype.bytes() as f32 * self.costs.uncached_byte as f32;
        check_kernel_size(MAX_KERNEL_OPS).or_else(|| {
            if reduction_size > 1
                && contexts().any(|context| context.unroll_factor * reduction_size > MAX_UNROLL_FACTOR)
            {
                Some("unrolling would copy it too often")
            } else if use_count <= 1.0
                || is_expansion && cost.instructions * (use_count - 1.0) < traffic_instructions
                || cost.bytes == 0.0 && cost.instructions <= MAX_FREE_INSTRUCTIONS
            {
                None
            } else if cost.instructions * (use_count - 1.0) > MATERIALIZATION_INSTRUCTIONS {
                Some("computing it again takes more instructions than a store and a load")
            } else {
                // A stored array is written once, which also reads its cache lines, and read by each use.
                let reads_more = (use_count - 1.0) * cost.bytes > (use_count + 2.0) * bytes;
                reads_more.then_some("computing it again reads more bytes than storing it")
            }
        })
    }

    /// Propagates `context` from the results of `op` to its operands.
    fn add_operand_uses(&mut self, op_id: OpId, op: &Op, context: ContextId) {
        let UseContext { root, unroll_factor, .. } = self.contexts[context];
        let result = self.func.ty(op.results[0]);
        let has_loop = matches!(op.kind, OpKind::Elementwise(op) if op.has_loop(result.dtype));
        let op_count = if has_loop { MAX_KERNEL_OPS / MAX_LOOPING_OPS } else { 1 };
        self.roots[root].as_mut().expect("a context has a root").op_count += unroll_factor * op_count;
        if let Some((array, shift)) = match_rotation(self.func, op) {
            let child = self.derive_context(context, (&op.kind, shift), 1.0, 1);
            return self.add_use(array, child);
        }
        let reduction_size = estimate_op_cost(self.func, op, self.costs).1;
        let operand_unroll_factor =
            if self.roots[op_id].is_some() && reduction_size > MAX_UNROLL_FACTOR { 1 } else { reduction_size };
        for (operand_index, &operand) in op.operands.iter().enumerate() {
            let source = self.func.ty(operand);
            let mut reuse_factor =
                (result.elements() as f32 * reduction_size as f32 / source.elements() as f32).max(1.0);
            let indexing = (&op.kind, operand_index, &source.shape);
            let child = match &op.kind {
                OpKind::Elementwise(_) | OpKind::Reshape { .. } => context,
                OpKind::Concatenate { .. } if self.is_index_vector[op.results[0].index()] => context,
                OpKind::Gather { map, .. }
                    if operand_index == 1
                        && source.elements() == result.elements() * map.indexed_axes.len()
                        && (map.indexed_axes.len() == 1 || self.is_index_vector[operand.index()]) =>
                {
                    context
                }
                OpKind::DynamicUpdateSlice if operand_index == 0 => context,
                // A producer does not vectorise at gathered indices.
                OpKind::Gather { .. }
                    if operand_index == 0 && result.elements() * VECTOR_SPEEDUP_FACTOR > source.elements() =>
                {
                    self.derive_context(context, op_id, reuse_factor.max(SCALAR_REUSE_FACTOR), 1)
                }
                OpKind::Gather { .. } | OpKind::DynamicSlice { .. } | OpKind::DynamicUpdateSlice => {
                    self.derive_context(context, (op_id, operand_index), 1.0, 1)
                }
                OpKind::Broadcast { shape, axes } => {
                    let broadcasts_last_axis =
                        axes.iter().zip(&source.shape).all(|(&axis, &extent)| axis + 1 < shape.len() || extent == 1);
                    if let Some(&last) =
                        shape.last().filter(|&&last| broadcasts_last_axis && last <= MAX_UNROLLED_AXIS_EXTENT)
                    {
                        reuse_factor /= last as f32;
                    }
                    self.derive_context(context, indexing, reuse_factor, 1)
                }
                // An expensive producer does not vectorise if the transpose leaves few elements contiguous.
                OpKind::Transpose { permutation }
                    if count_contiguous_elements(permutation, &source.shape) <= MAX_UNROLLED_AXIS_EXTENT
                        && source.elements() >= MIN_MATERIALIZED_TRANSPOSE_ELEMENTS
                        && self.recompute_costs[operand.index()].instructions
                            > self.costs.transcendental as f32 + MAX_FREE_INSTRUCTIONS =>
                {
                    self.derive_context(context, indexing, SCALAR_REUSE_FACTOR, 1)
                }
                OpKind::Reduce { .. } => {
                    self.derive_context(context, (&op.kind, &source.shape), 1.0, operand_unroll_factor)
                }
                OpKind::Pad(_) if reuse_factor < MIN_PAD_REUSE_FACTOR => self.derive_context(context, indexing, 1.0, 1),
                _ => self.derive_context(context, indexing, reuse_factor, operand_unroll_factor),
            };
            self.add_use(operand, child);
        }
    }

    /// Adds the uses of an update or a scan. An operand that a scalar loop reads is materialised unless it is trivial,
    /// so that its arithmetic is vectorised.
    fn add_sequential_uses(&mut self, op: &Op, kind: &FusionKind, root_context: ContextId) {
        let overwritten_count = if matches!(kind, FusionKind::Update) { op.results.len() } else { 0 };
        // A scatter waits for memory, which hides about this many instructions. Storing the operand would cost more.
        const MAX_SCATTER_OPERAND_INSTRUCTIONS: f32 = 8.0;
        let is_scatter = matches!(op.kind, OpKind::Scatter { .. });
        let max_instructions = if is_scatter { MAX_SCATTER_OPERAND_INSTRUCTIONS } else { 1.0 };
        for (operand_index, &operand) in op.operands.iter().enumerate() {
            let is_scalar_loop = match &op.kind {
                // Indices that read no memory are most likely affine, and then the scatter is vectorised.
                OpKind::Scatter { unique: true, .. }
                    if self.recompute_costs[op.operands[overwritten_count].index()].bytes == 0.0 =>
                {
                    false
                }
                OpKind::Scatter { map, .. } => operand_index == overwritten_count || map.window_axes.is_empty(),
                OpKind::Scan { axis, .. } => axis + 1 == self.func.ty(operand).rank(),
                _ => false,
            };
            let root = self.contexts[root_context].root;
            if operand_index < overwritten_count {
                self.add_initial_use(op, operand_index, root);
            } else if is_scalar_loop && self.recompute_costs[operand.index()].instructions > max_instructions {
                self.materialize(operand, root);
            } else if get_mapped_value(op, kind) == Some(operand) && operand_index == 1 {
                self.add_use(operand, root_context);
            } else {
                let context = self.derive_context(root_context, operand_index, 1.0, 1);
                self.add_use(operand, context);
            }
        }
    }

    fn add_initial_use(&mut self, op: &Op, operand_index: usize, root: OpId) {
        if matches!(find_initial_value(self.func, op, operand_index), InitialValue::Operand) {
            self.materialize(op.operands[operand_index], root);
        }
    }

    fn add_use(&mut self, value: Value, context: ContextId) {
        let is_scalar = self.func.ty(value).elements() == 1;
        let context = if is_scalar { self.scalar_contexts[self.contexts[context].root] } else { context };
        self.use_contexts[value.index()].push(context);
    }

    /// Materialises `value`, and records that `root` reads it.
    fn materialize(&mut self, value: Value, root: OpId) {
        let value = find_storage(self.func, value);
        self.must_materialize[value.index()] = true;
        self.roots[root].as_mut().expect("only a root reads memory").reads.push(Read { value, is_identity: false });
    }

    fn record_reads(&mut self, value: Value) {
        for context in std::mem::take(&mut self.use_contexts[value.index()]) {
            let UseContext { root, is_identity, .. } = self.contexts[context];
            self.roots[root].as_mut().expect("a context has a root").reads.push(Read { value, is_identity });
        }
    }

    fn derive_context(
        &mut self,
        parent: ContextId,
        indexing: impl std::hash::Hash,
        reuse_factor: f32,
        unroll_factor: usize,
    ) -> ContextId {
        let key = (parent, FxBuildHasher.hash_one(indexing));
        if let Some(&context) = self.derived_contexts.get(&key) {
            return context;
        }
        let from = self.contexts[parent];
        let context = self.contexts.push(UseContext {
            is_identity: false,
            reuse_factor: from.reuse_factor * reuse_factor,
            unroll_factor: from.unroll_factor * unroll_factor,
            ..from
        });
        self.derived_contexts.insert(key, context);
        context
    }
}
