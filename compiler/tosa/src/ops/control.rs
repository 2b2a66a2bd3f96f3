//! Branches and loops, of TOSA and of `scf`.

use ferro_ir::{DType, Direction, OpKind, Value, Values};

use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::SourceOp;
use crate::scope::FuncImporter;

fn split_first(values: &[Value]) -> Result<(Value, &[Value])> {
    let (&first, rest) = values.split_first().ok_or_else(|| Error::invalid("a condition or a bound is missing"))?;
    Ok((first, rest))
}

/// `tosa.cond_if` and `scf.if`.
pub(super) fn import_if<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let (condition, inputs) = split_first(&op.operands)?;
    let import_branch = |scope: &mut FuncImporter<'_, 'm>, region, inputs: &[Value]| {
        op.get_optional_block(region)?.map_or(Ok(Values::new()), |block| scope.import_block(block, inputs))
    };
    // The condition varies between the iterations of a `linalg` body, so use if-conversion.
    if !scope.loop_extents.is_empty() {
        let (if_true, if_false) = (import_branch(scope, 0, inputs)?, import_branch(scope, 1, inputs)?);
        return if_true.into_iter().zip(if_false).map(|(x, y)| scope.b.apply_select(condition, x, y)).collect();
    }
    let signature = scope.capture_outer_values(op, inputs)?;
    let region =
        |region_index| scope.build_region(&signature, |inner, inputs| import_branch(inner, region_index, inputs));
    let branches = vec![region(1)?, region(0)?];
    let condition = scope.b.reshape(condition, &[])?;
    let operands: Values = [scope.b.convert(condition, DType::I32)?].into_iter().chain(signature.operands).collect();
    Ok(scope.b.op(OpKind::Case { branches }, &operands)?)
}

/// A loop over `state`. `step` may return fewer values, and then the rest never change.
fn emit_while<'p, 'm>(
    scope: &mut FuncImporter<'p, 'm>,
    op: &SourceOp<'m>,
    state: &[Value],
    emit_condition: impl FnOnce(&mut FuncImporter<'p, 'm>, &[Value]) -> Result<Value>,
    step: impl FnOnce(&mut FuncImporter<'p, 'm>, &[Value]) -> Result<Values>,
) -> Result<Values> {
    if !scope.loop_extents.is_empty() {
        return Err(Error::unsupported("loops in the body of a `linalg` or `tensor` operation"));
    }
    let signature = scope.capture_outer_values(op, state)?;
    let condition = scope.build_region(&signature, |inner, state| {
        let condition = emit_condition(inner, state)?;
        Ok(Values::from_elem(inner.b.reshape(condition, &[])?, 1))
    })?;
    let body = scope.build_region(&signature, step)?;
    Ok(scope.b.op(OpKind::While { condition, body, trip_count: None }, &signature.operands)?)
}

pub(super) fn import_while_loop<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let (condition, body) = (op.get_block(0)?, op.get_block(1)?);
    emit_while(
        scope,
        op,
        &op.operands,
        |inner, state| Ok(split_first(&inner.import_block(condition, state)?)?.0),
        |inner, state| inner.import_block(body, state),
    )
}

/// The state is what the first region yields: the condition, and the values that it passes on.
pub(super) fn import_scf_while<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let (before, after) = (op.get_block(0)?, op.get_block(1)?);
    let first = scope.import_block(before, &op.operands)?;
    let last = emit_while(
        scope,
        op,
        &first,
        |_, state| Ok(split_first(state)?.0),
        |inner, state| {
            let next = inner.import_block(after, split_first(state)?.1)?;
            inner.import_block(before, &next)
        },
    )?;
    Ok(split_first(&last)?.1.into())
}

/// The state is the counter, the carried values, the limit and the step.
pub(super) fn import_scf_for<'m>(scope: &mut FuncImporter<'_, 'm>, op: &SourceOp<'m>) -> Result<Values> {
    let [start, limit, step, ref initial @ ..] = op.operands[..] else { return Err(Error::invalid("no bounds")) };
    let (body, carried) = (op.get_block(0)?, 1 + initial.len());
    let last = emit_while(
        scope,
        op,
        &[&[start], initial, &[limit, step]].concat(),
        |inner, state| {
            let (mut counter, mut limit) = (state[0], state[carried]);
            if op.source.attribute("unsignedCmp").is_some() {
                (counter, limit) = (inner.b.bitcast_unsigned(counter)?, inner.b.bitcast_unsigned(limit)?);
            }
            inner.b.apply_compare(Direction::Lt, counter, limit)
        },
        |inner, state| {
            let mut next = inner.import_block(body, &state[..carried])?;
            next.insert(0, inner.b.add(state[0], state[carried + 1])?);
            Ok(next)
        },
    )?;
    Ok(split_first(&last)?.1.into())
}
