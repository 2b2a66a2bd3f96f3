//! The initial contents of a buffer that a loop or an update overwrites in place.

use ferro_ir::{BinaryOp, Elementwise, Func, Literal, Op, OpKind, Value};

/// The most additions between an index and the induction variable. The search is exponential in this depth.
const MAX_INDUCTION_DEPTH: usize = 4;

pub(crate) enum InitialValue<'a> {
    /// A copy of the operand, which must be materialised.
    Operand,
    /// A splat constant. A fill has half the memory traffic of a copy.
    Fill(&'a Literal),
    /// The loop writes every element before any is read, as for the stacked outputs of a scan.
    Uninitialized,
}

/// The initial contents of result `index` of the loop or update `op`.
pub(crate) fn find_initial_value<'a>(func: &'a Func, op: &Op, index: usize) -> InitialValue<'a> {
    if is_fully_overwritten(func, op, index) == Some(true) {
        return InitialValue::Uninitialized;
    }
    find_splat(func, op.operands[index]).map_or(InitialValue::Operand, InitialValue::Fill)
}

fn find_splat(func: &Func, value: Value) -> Option<&Literal> {
    let op = func.def(value)?;
    let op = if matches!(op.kind, OpKind::Broadcast { .. }) { func.def(op.operands[0])? } else { op };
    match &op.kind {
        OpKind::Constant(literal) if literal.ty.elements() == 1 && func.ty(value).elements() > 0 => Some(literal),
        _ => None,
    }
}

fn is_fully_overwritten(func: &Func, op: &Op, index: usize) -> Option<bool> {
    let OpKind::While { body, trip_count: Some(trip_count), .. } = &op.kind else { return None };
    let (param, result) = (body.params()[index], body.results()[index]);
    let update =
        body.def(result).filter(|update| update.kind == OpKind::DynamicUpdateSlice && update.operands[0] == param)?;
    let (array_shape, update_shape) = (&body.ty(param).shape, &body.ty(update.operands[1]).shape);
    let (first, step) = match_induction(func, op, body, *update.operands.get(2)?, MAX_INDUCTION_DEPTH)?;
    let last = i128::from(*trip_count) - 1;
    let covers = array_shape[0] as u64 == *trip_count
        && array_shape[1..] == update_shape[1..]
        && [(0, 1), (last, -1)].contains(&(first, step));
    let count_uses = |value: Value| {
        body.ops().iter().flat_map(|op| &op.operands).chain(body.results()).filter(|&&used| used == value).count()
    };
    Some(covers && count_uses(param) == 1 && count_uses(result) == 1)
}

/// Induction variable analysis: the value of the i32 or i64 `value` in the first iteration of the loop `op`, and its
/// step.
fn match_induction(func: &Func, op: &Op, body: &Func, value: Value, depth: usize) -> Option<(i128, i128)> {
    let get_constant = |func: &Func, value: Value| {
        find_splat(func, value)
            .filter(|literal| literal.ty.dtype.is_integer() && literal.ty.dtype.bits() >= 32)
            .map(|literal| literal.get_integer(0))
    };
    let Some(def) = body.def(value) else {
        let index = body.params().iter().position(|&param| param == value)?;
        let next = body.def(*body.results().get(index)?)?;
        let is_counter =
            next.kind == OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)) && next.operands[0] == value;
        return is_counter.then(|| get_constant(func, op.operands[index]).zip(get_constant(body, next.operands[1])))?;
    };
    let sign = match def.kind {
        OpKind::Constant(_) => return Some((get_constant(body, value)?, 0)),
        OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)) => 1,
        OpKind::Elementwise(Elementwise::Binary(BinaryOp::Subtract)) => -1,
        _ => return None,
    };
    let match_operand = |index: usize| match_induction(func, op, body, def.operands[index], depth.checked_sub(1)?);
    let (left, right) = (match_operand(0)?, match_operand(1)?);
    Some((left.0 + sign * right.0, left.1 + sign * right.1))
}
