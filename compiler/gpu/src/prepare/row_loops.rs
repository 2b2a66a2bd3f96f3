//! Marks the loops that each row may leave on its own, such as a `while_loop` under `vmap`.
//!
//! Such a loop runs while any row is active, and leaves the state of the other rows unchanged. Its condition becomes a
//! *vote*: a call that a thread block may answer for its own rows alone.

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, CustomCall, DType, Dims, Elementwise, Func, OpKind, Type, Value, Values};
use rustc_hash::FxHashSet;

use super::BuildResult;

const VOTE_TARGET: &str = "ferro.any_row_active";

pub(crate) fn is_vote(call: &CustomCall) -> bool {
    call.target == VOTE_TARGET
}

/// Adds a vote: whether any element of `is_active` is true.
pub(super) fn emit_vote(b: &mut Builder, is_active: Value) -> BuildResult {
    let call = CustomCall {
        target: VOTE_TARGET.into(),
        attributes: Vec::new(),
        results: vec![Type::scalar(DType::Bool)],
        declared_shapes: vec![b.ty(is_active).shape.clone(), Dims::new()],
        aliases: Vec::new(),
        has_effects: false,
    };
    b.op1(OpKind::CustomCall(Arc::new(call)), &[is_active])
}

/// Adds the loop with a vote as its condition. `None` if its rows cannot leave it on their own.
pub(super) fn mark_loop(
    b: &mut Builder,
    condition: &Func,
    body: &Arc<Func>,
    operands: &[Value],
) -> BuildResult<Option<Values>> {
    let Some(is_active) = find_row_predicate(condition, body) else { return Ok(None) };
    let (mut region, mut value_map) = (b.new_nested(), ferro_passes::region::ValueMap::new(condition));
    value_map.declare_params(&mut region, condition, condition.params());
    condition.ops().iter().try_for_each(|op| value_map.copy_op(&mut region, op))?;
    let vote = emit_vote(&mut region, value_map[is_active])?;
    let kind = OpKind::While { condition: Arc::new(region.finish(&[vote])), body: Arc::clone(body), trip_count: None };
    b.op(kind, operands).map(Some)
}

/// The array whose disjunction is the result of `condition`, if `body` updates each row of every carry only where that
/// array is true.
fn find_row_predicate(condition: &Func, body: &Func) -> Option<Value> {
    let reduction = condition.def(condition.results()[0])?;
    let (OpKind::Reduce { combiner, .. }, &[predicate, initial]) = (&reduction.kind, &reduction.operands[..]) else {
        return None;
    };
    let row_shape = &condition.ty(predicate).shape;
    let is_guarded = |(&result, &param): (&Value, &Value)| {
        let Some(select) = body.def(result).filter(|op| op.kind == OpKind::Elementwise(Elementwise::Select)) else {
            return result == param;
        };
        let guard = match body.def(select.operands[0]) {
            Some(op) if matches!(&op.kind, OpKind::Broadcast { axes, .. } if axes.iter().copied().eq(0..row_shape.len())) => {
                op.operands[0]
            }
            _ => select.operands[0],
        };
        select.operands[2] == param
            && body.ty(result).shape.starts_with(row_shape)
            && are_equal((condition, predicate), (body, guard))
    };
    let is_row_loop = combiner.as_binary_op() == Some(BinaryOp::Or)
        && matches!(&condition.def(initial)?.kind, OpKind::Constant(literal) if literal.get_bits(0) == 0)
        && condition.ty(predicate).elements() > 1
        && !(condition.has_effects() || body.has_effects())
        && body.results().iter().zip(body.params()).all(is_guarded);
    is_row_loop.then_some(predicate)
}

/// Whether two values are the same expression of the parameters of their functions.
fn are_equal((left_func, left): (&Func, Value), (right_func, right): (&Func, Value)) -> bool {
    let (mut pending, mut visited) = (vec![(left, right)], FxHashSet::default());
    while let Some((left, right)) = pending.pop() {
        let (left_values, right_values) = match (left_func.def(left), right_func.def(right)) {
            (None, None) => (left_func.params(), right_func.params()),
            (Some(left_op), Some(right_op))
                if left_op.kind == right_op.kind && left_op.operands.len() == right_op.operands.len() =>
            {
                let pairs = left_op.operands.iter().copied().zip(right_op.operands.iter().copied());
                pending.extend(pairs.filter(|&pair| visited.insert(pair)));
                (&left_op.results[..], &right_op.results[..])
            }
            _ => return false,
        };
        if !left_values.iter().zip(right_values).any(|pair| pair == (&left, &right)) {
            return false;
        }
    }
    true
}
