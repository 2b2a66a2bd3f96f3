//! Operator fusion: decides which values are materialised in memory, and which of those one kernel computes.
//!
//! A *root* is an op whose results are materialised, as in XLA. Every other op is inlined into the roots that use it
//! (producer-consumer fusion). A *group* is a set of roots that share one loop nest (sibling or multi-output fusion).

mod decoded_operand;
mod groups;
mod initial_value;
mod kinds;
mod recompute_cost;
mod roots;
mod strided;

pub use decoded_operand::{MAX_GENERATED_DECODING_ROWS, find_decoded_operand};
use ferro_ir::{Func, Op, OpKind, Value};
use ferro_target::Optimizations;
use index_vec::{IndexSlice, IndexVec, define_index_type};
pub(crate) use initial_value::{InitialValue, find_initial_value};
pub use kinds::MAX_UNROLLED_REDUCTION_SIZE;
pub(crate) use kinds::{FusionKind, get_mapped_value, match_rotation};
pub(crate) use roots::split_concatenation;

use crate::Target;

define_index_type! {
    /// The index of an op in its function.
    pub(crate) struct OpId = u32;
}

pub(crate) struct Fusion {
    pub kinds: IndexVec<OpId, FusionKind>,
    pub is_root: IndexVec<OpId, bool>,
    /// The roots of each group, in execution order.
    pub groups: Vec<Vec<OpId>>,
    /// For each value, whether it is a result of a root that is read outside its group.
    pub is_live_out: Vec<bool>,
}

impl Fusion {
    pub fn new(func: &Func, target: &mut impl Target, is_invariant: impl Fn(Value) -> bool) -> Self {
        let enabled = target.optimizations();
        let kinds = kinds::classify_ops(func, target, is_invariant);
        let roots =
            roots::choose_roots(func, &kinds, target.cost_table(), enabled.contains(Optimizations::PRODUCER_FUSION));
        let (groups, is_live_out) =
            groups::group_roots(func, &kinds, &roots, enabled.contains(Optimizations::SIBLING_FUSION));
        Self { is_root: roots.iter().map(Option::is_some).collect(), kinds, groups, is_live_out }
    }
}

pub(crate) fn get_ops(func: &Func) -> &IndexSlice<OpId, [Op]> {
    IndexSlice::new(func.ops())
}

/// The op that defines `value`, unless that is a parameter.
pub(crate) fn find_defining_op(func: &Func, value: Value) -> Option<OpId> {
    func.def_index(value).map(OpId::new)
}

/// The value whose buffer `value` shares: a reshape is a bitcast.
pub(crate) fn find_storage(func: &Func, mut value: Value) -> Value {
    while let Some(op) = func.def(value).filter(|op| matches!(op.kind, OpKind::Reshape { .. })) {
        value = op.operands[0];
    }
    value
}
