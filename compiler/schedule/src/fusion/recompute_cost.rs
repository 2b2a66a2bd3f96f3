//! Estimates the cost of inlining a producer into its consumers.

use ferro_ir::{Func, Op, OpKind, Value};
use ferro_target::CostTable;
use index_vec::IndexSlice;

use super::{FusionKind, OpId, match_rotation};
use crate::emit::get_reduction_size;

/// A gather of slices this long loads full vectors: 8 f32 elements fill a 256-bit register.
const MIN_VECTOR_SLICE_ELEMENTS: usize = 8;
/// Per element of a gather that loads vectors: the address and the load.
const SLICE_GATHER_INSTRUCTIONS: f32 = 2.0;
/// Per element of any other gather, which clamps an index and loads each lane separately.
const SCALAR_GATHER_INSTRUCTIONS: f32 = 12.0;
/// An operand with several uses and more instructions per element than this is assumed to be materialised.
const MAX_SHARED_INSTRUCTIONS: f32 = 3.0;
/// An operand that reads memory is assumed to be materialised if each element is used more often than this.
const MAX_INLINED_REUSE_FACTOR: usize = 4;

/// The cost of recomputing a value from the values that are likely to be materialised.
#[derive(Clone, Copy, Default)]
pub(super) struct RecomputeCost {
    /// Per element.
    pub instructions: f32,
    /// For the full array.
    pub bytes: f32,
    /// The size of the largest array that is read if every pointwise producer is inlined.
    pub max_source_elements: usize,
}

impl RecomputeCost {
    pub fn for_load(func: &Func, value: Value) -> Self {
        Self { instructions: 0.0, bytes: func.ty(value).bytes() as f32, max_source_elements: func.ty(value).elements() }
    }
}

/// The instructions for one result element of the pointwise `op`, and the number of elements that it reads per operand.
pub(super) fn estimate_op_cost(func: &Func, op: &Op, costs: &CostTable) -> (f32, usize) {
    match &op.kind {
        OpKind::Elementwise(elementwise) => {
            (costs.count_instructions(*elementwise, func.ty(op.operands[op.operands.len() - 1]).dtype) as f32, 1)
        }
        OpKind::Pad(_) | OpKind::DynamicUpdateSlice => (1.0, 1),
        OpKind::Concatenate { .. } if match_rotation(func, op).is_some() => (0.0, 1),
        OpKind::Concatenate { .. } => ((op.operands.len() - 1) as f32, 1),
        OpKind::Gather { slice_sizes, .. } => {
            let is_contiguous =
                slice_sizes.last().is_some_and(|&operand_elements| operand_elements >= MIN_VECTOR_SLICE_ELEMENTS);
            (if is_contiguous { SLICE_GATHER_INSTRUCTIONS } else { SCALAR_GATHER_INSTRUCTIONS }, 1)
        }
        OpKind::Reduce { .. } | OpKind::ReduceWindow { .. } | OpKind::Dot { .. } | OpKind::Convolution { .. } => {
            let reduction_size = get_reduction_size(func, op);
            (reduction_size as f32 * op.results.len() as f32, reduction_size)
        }
        _ => (0.0, 1),
    }
}

/// The cost of each value of `func`.
pub(super) fn estimate_recompute_costs(
    func: &Func,
    kinds: &IndexSlice<OpId, [FusionKind]>,
    costs: &CostTable,
) -> Vec<RecomputeCost> {
    let use_counts = func.count_uses();
    let mut recompute_costs = vec![RecomputeCost::default(); func.value_count()];
    func.params().iter().for_each(|&param| recompute_costs[param.index()] = RecomputeCost::for_load(func, param));
    for (op, kind) in func.ops().iter().zip(kinds) {
        if !matches!(kind, FusionKind::Pointwise) {
            op.results
                .iter()
                .for_each(|&result| recompute_costs[result.index()] = RecomputeCost::for_load(func, result));
            continue;
        }
        let (instructions, reduction_size) = estimate_op_cost(func, op, costs);
        let elements = func.ty(op.results[0]).elements() * reduction_size;
        let mut cost = RecomputeCost { instructions, bytes: 0.0, max_source_elements: 0 };
        let rotated = match_rotation(func, op).map(|(array, _)| [array]);
        for &operand in rotated.as_ref().map_or(&op.operands[..], |array| array) {
            let (inlined_cost, operand_elements) = (recompute_costs[operand.index()], func.ty(operand).elements());
            let is_likely_materialized = inlined_cost.instructions > MAX_SHARED_INSTRUCTIONS
                && use_counts[operand.index()] > 1
                || inlined_cost.bytes > 0.0 && operand_elements * MAX_INLINED_REUSE_FACTOR < elements;
            let operand_cost =
                if is_likely_materialized { RecomputeCost::for_load(func, operand) } else { inlined_cost };
            cost.instructions += operand_cost.instructions * reduction_size as f32;
            cost.max_source_elements = cost.max_source_elements.max(inlined_cost.max_source_elements);
            cost.bytes += operand_cost.bytes * (elements as f32 / operand_elements as f32).min(1.0);
        }
        op.results.iter().for_each(|&result| recompute_costs[result.index()] = cost);
    }
    recompute_costs
}
