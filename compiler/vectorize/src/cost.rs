//! The vectoriser's cost model. Its weights are estimates for an out-of-order core, which serve to rank plans.

use ferro_ir::DType;
use ferro_schedule::kernel::{AxisDependences, AxisKind, AxisSet, Index, Kernel, Node};
use ferro_target::CpuInfo;

/// The largest stride, in elements, that is loaded contiguously and then shuffled.
const MAX_SHUFFLED_STRIDE: i64 = 8;
/// The largest array that is repacked (copied with the lane axis contiguous). It should stay in the L2 cache.
const MAX_REPACK_BYTES: usize = 1 << 20;
/// A smaller loop-invariant array is a few registers, whose loads are hoisted anyway.
const MIN_INVARIANT_REPACK_ELEMENTS: usize = 32;
/// The strided element loads that cost as much as repacking: per element, and for the extra step.
const REPACK_LOADS_PER_ELEMENT: usize = 8;
const REPACK_OVERHEAD_LOADS: usize = 512;
/// Narrower elements get the lane count of this size, because byte arithmetic is often widened to 16 bits.
const MIN_LANE_BYTES: usize = 2;
const CACHE_LINE_BYTES: usize = 64;

/// Reciprocal throughputs: a core issues two or three vector instructions per cycle, three or four scalar ones, and one
/// or two stores.
const VECTOR_INSTRUCTION_CYCLES: f64 = 0.4;
const SCALAR_INSTRUCTION_CYCLES: f64 = 0.3;
const STORE_CYCLES: f64 = 0.6;
/// A division by a constant or a clamp in an index: about three scalar instructions, and more in vectors.
const SCALAR_ATOM_CYCLES: f64 = 1.0;
const VECTOR_ATOM_CYCLES: f64 = 3.0;
/// One shuffle and combine of a horizontal reduction.
const HORIZONTAL_LEVEL_CYCLES: f64 = 1.2;
/// The increment and the branch of one iteration.
const LOOP_OVERHEAD_CYCLES: f64 = 0.7;

/// An index as a value, or its bounds check: an addition and a multiplication or comparison.
const INDEX_INSTRUCTIONS: f64 = 2.0;
/// A contiguous load, and its part of the repacking.
const REPACKED_LOAD_INSTRUCTIONS: f64 = 1.2;
/// A scalar access and an insertion or extraction. A store or a guarded load also tests a mask.
const LOAD_INSTRUCTIONS_PER_LANE: f64 = 2.0;
const MASKED_INSTRUCTIONS_PER_LANE: f64 = 2.5;
/// A contiguous access and one shuffle.
const REVERSED_ACCESS_INSTRUCTIONS: f64 = 2.0;
/// Two contiguous loads and one shuffle.
const SHUFFLED_LOAD_INSTRUCTIONS: f64 = 3.0;
/// For each register that an interleaved access spans: its load or store, and part of a shuffle.
const INTERLEAVED_INSTRUCTIONS_PER_REGISTER: f64 = 1.6;
/// Two components, each of which is accessed and shuffled.
const COMPLEX_ACCESS_FACTOR: f64 = 4.0;
/// Multiplies the per-lane cost of a gather or scatter, for its address computation. The second factor applies if each
/// lane also accesses its own cache line.
const GATHER_FACTOR: f64 = 1.5;
const CACHE_MISS_GATHER_FACTOR: f64 = 3.0;

/// One way to vectorise and unroll a kernel.
#[derive(Clone, Copy, Default)]
pub(crate) struct VectorizationPlan {
    pub lane_axis: Option<usize>,
    pub unrolled: AxisSet,
    /// The number of axes after `lane_axis` that are collapsed into its vectors.
    pub collapsed_axis_count: usize,
}

impl VectorizationPlan {
    fn lane_axes(self) -> AxisSet {
        self.lane_axis.map_or(AxisSet::EMPTY, |axis| (axis..=axis + self.collapsed_axis_count).collect())
    }
}

pub(crate) struct CostModel<'a> {
    kernel: &'a Kernel,
    pub dependences: AxisDependences,
    /// For each parameter, whether it is invariant in an enclosing loop.
    invariant: &'a [bool],
    pub cpu: &'a CpuInfo,
}

/// The axes that remain loops, outermost first. The lane axis moves inside the other axes of its kind.
pub(crate) fn get_loop_order(kernel: &Kernel, plan: VectorizationPlan) -> Vec<usize> {
    let mut order: Vec<usize> = (0..kernel.axes.len()).collect();
    if let Some(lanes) = plan.lane_axis.filter(|_| plan.collapsed_axis_count == 0) {
        let same_kind_count =
            kernel.axes[lanes..].iter().take_while(|axis| axis.kind == kernel.axes[lanes].kind).count();
        order[lanes..lanes + same_kind_count].rotate_left(1);
    }
    order.retain(|&axis| !plan.unrolled.contains(axis));
    order
}

impl<'a> CostModel<'a> {
    pub fn new(kernel: &'a Kernel, invariant: &'a [bool], cpu: &'a CpuInfo) -> Self {
        Self { kernel, dependences: kernel.compute_dependences(), invariant, cpu }
    }

    /// The lanes that fill a register with the widest of the values that vary along `axis`.
    pub fn count_register_lanes(&self, axis: usize) -> usize {
        let varying = self.kernel.nodes.iter().zip(&self.dependences.nodes).filter(|(_, set)| set.contains(axis));
        let stored = self.kernel.stores.iter().map(|store| self.kernel.dtype(store.value));
        let widest =
            varying.map(|((_, dtype), _)| *dtype).chain(stored).map(|dtype| dtype.accumulator().real().bytes()).max();
        self.cpu.isa.vector_bytes() / widest.unwrap_or(1).max(MIN_LANE_BYTES)
    }

    /// The product of the extents of the collapsed axes.
    pub fn get_collapsed_size(&self, plan: VectorizationPlan) -> usize {
        let collapsed_axes =
            plan.lane_axis.map_or(&[][..], |axis| &self.kernel.axes[axis + 1..][..plan.collapsed_axis_count]);
        collapsed_axes.iter().fold(1, |points: usize, axis| points.saturating_mul(axis.extent))
    }

    /// Whether the load `node` should read a transposed copy of its array, in which the lane axis is contiguous.
    pub fn should_repack(&self, plan: VectorizationPlan, node: &Node) -> bool {
        let (Node::Load { arg, index, guard: None }, Some(lanes)) = (node, plan.lane_axis) else { return false };
        let (axes, param) = (&self.kernel.axes, self.kernel.params[*arg]);
        let is_affine = |&(atom, stride): &(usize, i64)| stride > 0 && atom < axes.len();
        if plan.collapsed_axis_count > 0
            || index.coefficient(lanes) <= 1
            || param.written
            || !index.terms.iter().all(is_affine)
            || axes.iter().any(|axis| axis.limit.is_some())
        {
            return false;
        }
        let elements: usize = index.terms.iter().map(|term| axes[term.0].extent).product();
        let loaded_elements = self.count_evaluations(plan, self.dependences.get_index_axes(index))
            * self.count_register_lanes(lanes).min(axes[lanes].extent) as f64;
        let is_reused = self.invariant.get(*arg) == Some(&true) && elements >= MIN_INVARIANT_REPACK_ELEMENTS
            || loaded_elements >= (REPACK_LOADS_PER_ELEMENT * elements + REPACK_OVERHEAD_LOADS) as f64;
        is_reused && elements * param.dtype.bytes() <= MAX_REPACK_BYTES
    }

    pub fn estimate_cycles(&self, plan: VectorizationPlan) -> f64 {
        let kernel = self.kernel;
        let is_vector = |set: AxisSet| set.intersects(plan.lane_axes());
        // Most nodes vary along the same few sets of axes.
        let mut cached = (AxisSet::EMPTY, self.count_evaluations(plan, AxisSet::EMPTY));
        let mut cycles = 0.0;
        for ((node, dtype), &set) in kernel.nodes.iter().zip(&self.dependences.nodes) {
            let instructions = match node {
                Node::Op(op, operands) => {
                    self.cpu.costs.count_instructions(*op, kernel.dtype(operands[operands.len() - 1]))
                }
                Node::Load { .. } if self.should_repack(plan, node) => REPACKED_LOAD_INSTRUCTIONS,
                Node::Load { index, guard, .. } => self.count_access_instructions(plan, index, *dtype, guard.is_none()),
                Node::Index(_) | Node::InBounds(..) if !(set - plan.unrolled).is_empty() => INDEX_INSTRUCTIONS,
                _ => continue,
            };
            if cached.0 != set {
                cached = (set, self.count_evaluations(plan, set));
            }
            cycles += instructions
                * cached.1
                * if is_vector(set) { VECTOR_INSTRUCTION_CYCLES } else { SCALAR_INSTRUCTION_CYCLES };
        }
        for &set in &self.dependences.atoms[kernel.axes.len()..] {
            cycles += self.count_evaluations(plan, set)
                * if is_vector(set) { VECTOR_ATOM_CYCLES } else { SCALAR_ATOM_CYCLES };
        }
        let outer = (0..kernel.axes.len()).filter(|&axis| !kernel.axes[axis].is_reduction()).collect();
        let result_count = self.count_evaluations(plan, outer);
        for store in &kernel.stores {
            cycles += STORE_CYCLES
                * result_count
                * self.count_access_instructions(plan, &store.index, kernel.dtype(store.value), false);
        }
        if let Some(axis) = plan.lane_axis.filter(|&axis| kernel.axes[axis].is_reduction()) {
            let levels = self.count_register_lanes(axis).min(kernel.axes[axis].extent.next_power_of_two()).ilog2();
            cycles +=
                result_count * f64::from(levels) * (kernel.accumulators.len() as f64).powi(2) * HORIZONTAL_LEVEL_CYCLES;
        }
        let order = get_loop_order(kernel, plan);
        cycles
            + order
                .iter()
                .map(|&axis| LOOP_OVERHEAD_CYCLES * self.count_evaluations(plan, AxisSet::from_axis(axis)))
                .sum::<f64>()
    }

    /// How often a value that depends on the axes `set` is computed, after loop-invariant code motion.
    pub fn count_evaluations(&self, plan: VectorizationPlan, set: AxisSet) -> f64 {
        let order = get_loop_order(self.kernel, plan);
        if let Some(lanes) = plan.lane_axis.filter(|_| plan.collapsed_axis_count > 0) {
            // A value that depends only on the collapsed axes is loop-invariant.
            let loop_axes = set - (plan.lane_axes() - AxisSet::from_axis(lanes));
            let depth = order.iter().rposition(|&axis| loop_axes.contains(axis)).map_or(0, |deepest| deepest + 1);
            let depth = if depth > lanes { depth.max(lanes + plan.collapsed_axis_count + 1) } else { depth };
            let points: f64 = order[..depth].iter().map(|&axis| self.kernel.axes[axis].extent as f64).product();
            return if depth > lanes { points / self.count_register_lanes(lanes + 1) as f64 } else { points };
        }
        let depth = order.iter().rposition(|&axis| set.contains(axis)).map_or(0, |deepest| deepest + 1);
        let copies = (set & plan.unrolled).iter();
        let count_iterations = |axis: usize| {
            let step = if plan.lane_axis == Some(axis) { self.count_register_lanes(axis) } else { 1 };
            self.kernel.axes[axis].extent.div_ceil(step) as f64
        };
        order[..depth].iter().copied().chain(copies).map(count_iterations).product()
    }

    /// The instructions for one vector load or store at `index`.
    fn count_access_instructions(
        &self,
        plan: VectorizationPlan,
        index: &Index,
        dtype: DType,
        is_unguarded_load: bool,
    ) -> f64 {
        let per_lane = if is_unguarded_load { LOAD_INSTRUCTIONS_PER_LANE } else { MASKED_INSTRUCTIONS_PER_LANE };
        let Some(axis) = plan.lane_axis else { return 1.0 };
        let lanes = self.count_register_lanes(axis).min(self.kernel.axes[axis].extent) as f64;
        let complex_factor = if dtype.is_complex() { COMPLEX_ACCESS_FACTOR } else { 1.0 };
        if plan.collapsed_axis_count > 0 {
            let strides: Option<Vec<i64>> = (axis..=axis + plan.collapsed_axis_count)
                .map(|axis| self.dependences.get_stride(index, axis).filter(|&stride| stride >= 0))
                .collect();
            let extents = || self.kernel.axes[axis + 1..].iter().map(|axis| axis.extent as i64);
            let max_span = 2 * self.get_collapsed_size(plan) as i64;
            let is_uniform =
                |strides: &[i64]| strides.windows(2).zip(extents()).all(|(pair, extent)| pair[0] == pair[1] * extent);
            let compute_span = |strides: &[i64]| {
                strides[1..].iter().zip(extents()).map(|(stride, extent)| stride * (extent - 1)).sum::<i64>()
            };
            return complex_factor
                * match strides {
                    Some(strides) if strides[plan.collapsed_axis_count] <= 1 && is_uniform(&strides) => 1.0,
                    Some(strides)
                        if is_unguarded_load && strides[0] <= max_span && compute_span(&strides) < max_span =>
                    {
                        SHUFFLED_LOAD_INSTRUCTIONS
                    }
                    _ => GATHER_FACTOR * per_lane * self.count_register_lanes(axis + 1) as f64,
                };
        }
        let is_serial = self.kernel.axes.iter().any(|axis| axis.kind == AxisKind::Serial);
        complex_factor
            * match self.dependences.get_stride(index, axis) {
                Some(0 | 1) => 1.0,
                Some(-1) => REVERSED_ACCESS_INSTRUCTIONS,
                Some(stride @ 2..=MAX_SHUFFLED_STRIDE) if !is_serial => {
                    (stride as f64 * INTERLEAVED_INSTRUCTIONS_PER_REGISTER).min(per_lane * lanes)
                }
                // Each lane touches its own cache line, which may be evicted before an outer loop reuses it.
                Some(stride) if stride.unsigned_abs() as usize * dtype.bytes() >= CACHE_LINE_BYTES => {
                    CACHE_MISS_GATHER_FACTOR * per_lane * lanes
                }
                _ => GATHER_FACTOR * per_lane * lanes,
            }
    }
}
