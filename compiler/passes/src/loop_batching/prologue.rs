//! Prologue batching: precomputes, for all iterations, values that do not depend on the loop state, such as random
//! numbers and input projections.
//!
//! Counters and RNG keys are carries, but form independent recurrences. A separate loop computes them first.

use ferro_ir::{BinaryOp, Builder, Elementwise, Error, Func, Op, OpKind, Value, Values};

use super::batching_rules::{self, BatchedOperand};
use super::{CountedLoop, list_needed_ops, read_row, write_row};
use crate::region::{ValueMap, build_counted_loop};

/// The maximum size of an integer carry that is treated as a counter or an RNG key. A key has 2 or 4 elements.
const MAX_RECURRENCE_ELEMENTS: usize = 8;
/// The maximum size of one stack, which should fit in a typical last-level cache.
const MAX_STACK_BYTES: usize = 8 << 20;
/// A matmul with at most this many rows is bound by reading its weights, which batching does once for all iterations.
const MAX_MEMORY_BOUND_ROWS: usize = 4;
/// An op on fewer bytes than this leaves SIMD lanes or issue slots idle on every target. It is also the size of the
/// "vector" in which savings are counted.
const MIN_EFFICIENT_OP_BYTES: f32 = 64.0;
/// The minimum number of vector ops that precomputing a value must save in each iteration, to cover reading its row.
const MIN_SAVED_OPS_PER_ITERATION: f32 = 16.0;
/// The minimum saving per vector of the value's own size, which the stack has to store and reload.
const MIN_SAVED_OPS_PER_VECTOR: f32 = 6.0;
/// The minimum saving over the whole loop, to cover the fixed cost of the additional kernels.
const MIN_SAVED_OPS_PER_LOOP: f32 = 8000.0;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Availability {
    /// Loop-invariant.
    Invariant,
    /// Computable before the loop, which saves about this many vector ops per iteration.
    Precomputable(f32),
    LoopDependent,
}

pub(super) fn batch_prologue(b: &mut Builder, original: &CountedLoop<'_>) -> Result<Option<Values>, Error> {
    let (body, carry_count) = (original.body, original.carries.len());
    let (recurrences, availability) = classify_values(original);
    let in_loop =
        |op: &&Op| op.results.first().is_none_or(|result| availability[result.index()] == Availability::LoopDependent);
    let state = (0..carry_count).filter(|carry| !recurrences.contains(carry)).map(|carry| &body.results()[carry]);
    let mut batched_values: Values =
        body.ops().iter().filter(in_loop).flat_map(|op| &op.operands).chain(state).copied().collect();
    batched_values.retain(|value| {
        let min_saving = MIN_SAVED_OPS_PER_ITERATION
            .max(MIN_SAVED_OPS_PER_VECTOR * count_vectors(body, *value))
            .max(MIN_SAVED_OPS_PER_LOOP / original.trip_count as f32);
        matches!(availability[value.index()], Availability::Precomputable(saving) if saving >= min_saving)
    });
    batched_values.sort_unstable();
    batched_values.dedup();
    reserve_stacks(original, &availability, &mut batched_values);
    if batched_values.is_empty() {
        return Ok(None);
    }

    let mut outside = ValueMap::new(body);
    outside.set(&body.params()[carry_count..], original.invariants);
    let final_values = precompute_recurrences(b, original, &recurrences, &mut outside)?;
    for op in list_needed_ops(body, &batched_values) {
        let to_operand = |&value: &Value| BatchedOperand {
            value: outside[value],
            is_stacked: availability[value.index()] != Availability::Invariant,
        };
        let operands: Vec<BatchedOperand> = op.operands.iter().map(to_operand).collect();
        if operands.iter().any(|operand| operand.is_stacked) {
            b.location = op.location.clone();
            outside.set(&op.results, &batching_rules::batch_op(b, &op.kind, &operands, original.trip_count)?);
        } else {
            outside.copy_op(b, op)?;
        }
    }

    let invariants = [original.invariants, &outside.get_all(&batched_values)].concat();
    let mut results =
        build_counted_loop(b, original.trip_count, original.carries, &invariants, |b, iteration, params| {
            let (params, stacks) = params.split_at(body.params().len());
            let mut value_map = ValueMap::new(body);
            value_map.set(body.params(), params);
            for op in body.ops() {
                value_map.copy_op(b, op)?;
                for index in op.results.iter().filter_map(|result| batched_values.binary_search(result).ok()) {
                    value_map.set(&[batched_values[index]], &[read_row(b, stacks[index], iteration)?]);
                }
            }
            Ok(value_map.get_all(body.results()))
        })?;
    final_values.into_iter().for_each(|(carry, value)| results[carry] = value);
    Ok(Some(results))
}

/// Retains the `values` whose stacks fit in the memory budget, together with those of the carries and of the unfusible
/// ops that they depend on.
fn reserve_stacks(original: &CountedLoop<'_>, availability: &[Availability], values: &mut Values) {
    let body = original.body;
    let mut is_reserved = vec![false; body.value_count()];
    values.retain(|&mut value| {
        let (mut pending, mut visited, mut bytes) = (vec![value], Vec::new(), 0_usize);
        while let Some(next) = pending.pop() {
            if availability[next.index()] == Availability::Invariant
                || std::mem::replace(&mut is_reserved[next.index()], true)
            {
                continue;
            }
            visited.push(next);
            let op = body.def(next);
            pending.extend(op.iter().flat_map(|op| &op.operands));
            if next == value || op.is_none_or(|op| !op.kind.is_fusible()) {
                bytes = bytes.saturating_add(original.get_stacked_bytes(next));
            }
        }
        let fits = original.budget.try_reserve(bytes);
        visited.iter().for_each(|value| is_reserved[value.index()] = fits);
        fits
    });
}

/// Returns the carries that form independent recurrences, and the availability of each value of the body.
fn classify_values(original: &CountedLoop<'_>) -> (Vec<usize>, Vec<Availability>) {
    let (body, carry_count) = (original.body, original.carries.len());
    let fits = |value: Value| original.get_stacked_bytes(value) <= MAX_STACK_BYTES && body.ty(value).elements() > 0;
    let is_recurrence_candidate = |param: Value| {
        body.ty(param).dtype.is_integer() && body.ty(param).elements() <= MAX_RECURRENCE_ELEMENTS && fits(param)
    };
    let mut recurrences: Vec<usize> =
        (0..carry_count).filter(|&carry| is_recurrence_candidate(body.params()[carry])).collect();
    loop {
        let mut availability = vec![Availability::LoopDependent; body.value_count()];
        recurrences
            .iter()
            .for_each(|&carry| availability[body.params()[carry].index()] = Availability::Precomputable(0.0));
        body.params()[carry_count..].iter().for_each(|param| availability[param.index()] = Availability::Invariant);
        for op in body.ops().iter().filter(|op| {
            !matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. } | OpKind::CustomCall(_))
                && !op.kind.is_pinned()
        }) {
            let operands = op.operands.iter().map(|operand| availability[operand.index()]);
            let result_availability = match operands
                .fold(Availability::Invariant, |latest, next| if next > latest { next } else { latest })
            {
                Availability::Precomputable(saving) => {
                    let is_stacked = |value: Value| availability[value.index()] != Availability::Invariant;
                    let is_batchable =
                        op.results.iter().all(|&result| fits(result)) && batching_rules::can_batch(op, is_stacked);
                    if is_batchable {
                        Availability::Precomputable(saving + estimate_saved_ops(original, op, is_stacked))
                    } else {
                        Availability::LoopDependent
                    }
                }
                other => other,
            };
            op.results.iter().for_each(|result| availability[result.index()] = result_availability);
        }
        let old_count = recurrences.len();
        recurrences.retain(|&carry| availability[body.results()[carry].index()] != Availability::LoopDependent);
        if recurrences.len() == old_count {
            return (recurrences, availability);
        }
    }
}

/// The vector ops per iteration that batching `op` saves: idle SIMD lanes, or reloading the weights of a thin matmul.
fn estimate_saved_ops(counted: &CountedLoop<'_>, op: &Op, is_stacked: impl Fn(Value) -> bool) -> f32 {
    let body = counted.body;
    match &op.kind {
        OpKind::Elementwise(elementwise) => {
            let operand = op.operands[op.operands.len() - 1];
            let vector_count = count_vectors(body, operand);
            let instruction_count = counted.costs.count_instructions(*elementwise, body.ty(operand).dtype) as f32;
            instruction_count * (vector_count.ceil() - vector_count)
        }
        OpKind::Dot { axes, .. } => {
            let contraction_size: usize =
                axes.lhs_contracting.iter().map(|&axis| body.ty(op.operands[0]).shape[axis]).product();
            let weight_index = usize::from(is_stacked(op.operands[0]));
            let row_count = body.ty(op.operands[1 - weight_index]).elements() / contraction_size.max(1);
            if row_count <= MAX_MEMORY_BOUND_ROWS { count_vectors(body, op.operands[weight_index]) } else { 0.0 }
        }
        _ => 0.0,
    }
}

fn count_vectors(body: &Func, value: Value) -> f32 {
    body.ty(value).bytes() as f32 / MIN_EFFICIENT_OP_BYTES
}

/// Runs the independent `recurrences` in a separate loop, and maps each in `outside` to the stack of its per-iteration
/// values. Returns the carries whose final value that loop also computes, each with that value.
fn precompute_recurrences(
    b: &mut Builder,
    original: &CountedLoop<'_>,
    recurrences: &[usize],
    outside: &mut ValueMap,
) -> Result<Vec<(usize, Value)>, Error> {
    let body = original.body;
    let select_recurrences = |values: &[Value]| recurrences.iter().map(|&carry| values[carry]).collect::<Values>();
    let (recurrence_params, recurrence_results, mut carries) =
        (select_recurrences(body.params()), select_recurrences(body.results()), select_recurrences(original.carries));
    for &param in &recurrence_params {
        carries.push(b.splat_int(&original.get_stacked_type(param), 0)?);
    }
    let results = build_counted_loop(b, original.trip_count, &carries, original.invariants, |b, iteration, params| {
        let mut value_map = ValueMap::new(body);
        value_map.set(&recurrence_params, params);
        value_map.set(&body.params()[original.carries.len()..], &params[carries.len()..]);
        list_needed_ops(body, &recurrence_results).try_for_each(|op| value_map.copy_op(b, op))?;
        let stacks = params
            .iter()
            .zip(&params[recurrence_params.len()..carries.len()])
            .map(|(&row, &stack)| write_row(b, stack, iteration, row));
        value_map.get_all(&recurrence_results).into_iter().map(Ok).chain(stacks).collect()
    })?;

    let mut final_values = Vec::new();
    for (index, &carry) in recurrences.iter().enumerate() {
        let (param, ty) = (recurrence_params[index], original.get_stacked_type(recurrence_params[index]));
        let stack = match body.def(recurrence_results[index]) {
            Some(Op { kind: OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add)), operands, .. })
                if operands[0] == param
                    && let Some(Op { kind: OpKind::Constant(step), .. }) = body.def(operands[1])
                    && ty.rank() == 1
                    && ty.dtype.bits() >= 32 =>
            {
                let (iterations, step) = (b.iota(ty.clone(), 0)?, b.splat_int(&ty, step.get_integer(0))?);
                let (offsets, start) =
                    (b.binary(BinaryOp::Multiply, iterations, step)?, b.splat(carries[index], &ty.shape)?);
                b.binary(BinaryOp::Add, offsets, start)?
            }
            _ => {
                final_values.push((carry, results[index]));
                results[recurrences.len() + index]
            }
        };
        outside.set(&[param], &[stack]);
    }
    Ok(final_values)
}
