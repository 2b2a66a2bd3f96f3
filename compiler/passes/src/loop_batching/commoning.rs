//! Predictive commoning: a value that the previous iteration has already computed is carried instead.
//!
//! A leapfrog or velocity Verlet step evaluates the force at its old state and at its new one, which is the old state of
//! the next iteration.

use ferro_ir::{Builder, Error, Func, Op, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use super::{CountedLoop, list_needed_ops};
use crate::region::{ValueMap, build_counted_loop};

/// The instructions that must be saved for each element that is carried, to cover storing and loading it.
const MIN_SAVED_INSTRUCTIONS_PER_ELEMENT: f64 = 8.0;
/// The new carries are at most this multiple of the size of the existing ones.
const MAX_CARRY_GROWTH: usize = 2;

pub(super) fn carry_repeated_values(b: &mut Builder, original: &CountedLoop<'_>) -> Result<Option<Values>, Error> {
    let (body, carry_count) = (original.body, original.carries.len());
    let successors = find_successors(body);
    let is_repeated =
        |value: Value| body.def(value).is_some() && successors.get(&value).is_some_and(|&next| next != value);
    let other_ops = body.ops().iter().filter(|op| !op.results.first().is_some_and(|&result| is_repeated(result)));
    let mut carried: Values = other_ops.flat_map(|op| &op.operands).chain(body.results()).copied().collect();
    carried.retain(|value| is_repeated(*value));
    carried.sort_unstable();
    carried.dedup();
    let next_values: Values = carried.iter().map(|value| successors[value]).collect();
    if carried.is_empty() || !is_profitable(original, &carried, &next_values) {
        return Ok(None);
    }

    let mut outside = ValueMap::new(body);
    outside.set(body.params(), &[original.carries, original.invariants].concat());
    for op in list_needed_ops(body, &carried) {
        outside.copy_op(b, op)?;
    }
    let carries = [original.carries, &outside.get_all(&carried)].concat();
    let mut results = build_counted_loop(b, original.trip_count, &carries, original.invariants, |b, _, params| {
        let (new_carries, invariants) = params[carry_count..].split_at(carried.len());
        let mut value_map = ValueMap::new(body);
        value_map.set(body.params(), &[&params[..carry_count], invariants].concat());
        for op in body.ops() {
            value_map.copy_op(b, op)?;
            for index in op.results.iter().filter_map(|result| carried.binary_search(result).ok()) {
                value_map.set(&[carried[index]], &[new_carries[index]]);
            }
        }
        Ok(value_map.get_all(&[body.results(), &next_values].concat()))
    })?;
    results.truncate(carry_count);
    Ok(Some(results))
}

/// Maps a value of the loop's `body` to the one that equals, in each iteration, what the former is in the next.
fn find_successors(body: &Func) -> FxHashMap<Value, Value> {
    let next_params = body.results().iter().chain(&body.params()[body.results().len()..]);
    let mut successors: FxHashMap<Value, Value> = body.params().iter().copied().zip(next_params.copied()).collect();
    let list_pure_ops = || body.ops().iter().filter(|op| !op.kind.is_pinned() && !op.kind.has_effects());
    let mut users: FxHashMap<&[Value], Vec<&Op>> = FxHashMap::default();
    list_pure_ops().for_each(|op| users.entry(&op.operands).or_default().push(op));
    for op in list_pure_ops() {
        let operands: Option<Values> = op.operands.iter().map(|operand| successors.get(operand).copied()).collect();
        let successor = operands.and_then(|operands| match operands == op.operands {
            true => Some(op),
            false => users.get(&operands[..])?.iter().copied().find(|other| other.kind == op.kind),
        });
        successors.extend(op.results.iter().copied().zip(successor.iter().flat_map(|op| op.results.iter().copied())));
    }
    successors
}

/// Compares the ops that become dead with the size of the `carried` values.
fn is_profitable(original: &CountedLoop<'_>, carried: &[Value], next_values: &[Value]) -> bool {
    let body = original.body;
    let mut is_live = vec![false; body.value_count()];
    body.results().iter().chain(next_values).for_each(|value| is_live[value.index()] = true);
    let mut saved_instructions = 0.0;
    for op in body.ops().iter().rev() {
        let is_computed = |result: &Value| is_live[result.index()] && carried.binary_search(result).is_err();
        if op.kind.has_effects() || op.results.iter().any(is_computed) {
            op.operands.iter().for_each(|operand| is_live[operand.index()] = true);
            continue;
        }
        let elements = op.operands.iter().chain(&op.results).map(|&value| body.ty(value).elements()).max();
        saved_instructions += elements.unwrap_or(0) as f64
            * match op.kind {
                OpKind::Elementwise(kind) => original.costs.count_instructions(kind, body.ty(op.operands[0]).dtype),
                OpKind::DynamicUpdateSlice | OpKind::Scatter { .. } => 0.0,
                _ => f64::from(!op.kind.is_fusible()),
            };
    }
    let count_bytes =
        |values: &[Value]| values.iter().map(|&value| body.ty(value).bytes()).fold(0, usize::saturating_add);
    let carried_elements: f64 = carried.iter().map(|&value| body.ty(value).elements() as f64).sum();
    saved_instructions >= MIN_SAVED_INSTRUCTIONS_PER_ELEMENT * carried_elements
        && count_bytes(carried) / MAX_CARRY_GROWTH <= count_bytes(body.results())
}
