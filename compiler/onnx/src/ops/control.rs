//! `If`, `Loop` and `Scan`.

use std::sync::Arc;

use ferro_ir::{DType, Dims, Func, Literal, OpKind, Type};
use ferro_passes::evaluate::ConstantEvaluator;

use super::Lowering::{self, General, Multiple};
use super::sequence::stack;
use crate::Argument;
use crate::call::{Call, normalize_axis};
use crate::error::{Error, Result, ensure};
use crate::scope::{Binding, Tensor};

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "If" => General(lower_if),
        "Loop" => General(lower_loop),
        "Scan" => Multiple(lower_scan),
        _ => return None,
    })
}

/// Builds a function with parameters of `types`.
pub fn build_func(
    call: &Call,
    types: impl IntoIterator<Item = Type>,
    build: impl for<'g> FnOnce(&[Tensor<'g>]) -> Result<Vec<Tensor<'g>>>,
) -> Result<Func> {
    let formula = call.scope.formula.new_nested();
    let results = build(&types.into_iter().map(|ty| formula.param(ty)).collect::<Vec<_>>());
    formula.take_error()?;
    Ok(formula.finish(&results?)?)
}

/// Runs `step` for each i64 index in `0..trip_count`. It takes the index, the states and the invariants, and returns the
/// next states and then its outputs. The result is the final states, and then each output stacked along a new axis 0.
pub fn emit_counted_loop<'f>(
    call: &Call<'_, 'f>,
    trip_count: usize,
    states: &[Tensor<'f>],
    invariants: &[Tensor<'f>],
    step: impl for<'g> FnOnce(Tensor<'g>, &[Tensor<'g>], &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>>,
) -> Result<Vec<Tensor<'f>>> {
    let (start, state_count) = (call.make_integers(&[], [0]), states.len());
    let step_types = list_types(&[&[start], states, invariants].concat());
    let step =
        build_func(call, step_types, |params| step(params[0], &params[1..=state_count], &params[1 + state_count..]))?;
    ensure!(step.results().len() >= state_count, "the body must return {state_count} states");
    let make_stack = |ty: &Type| call.make_zeros(ty.dtype, &[&[trip_count], &ty.shape[..]].concat());
    let stacks: Vec<_> = step.list_types(&step.results()[state_count..]).iter().map(make_stack).collect();
    if trip_count == 0 {
        return Ok([states, &stacks].concat());
    }
    let operands = [&[start], states, &stacks, invariants].concat();
    let condition = build_func(call, list_types(&operands), |params| Ok(vec![params[0].lt(trip_count as f64)]))?;
    let body = build_func(call, list_types(&operands), |params| {
        let (index, (leading, rest)) = (params[0], params.split_at(1 + state_count));
        let (stacks, invariants) = rest.split_at(stacks.len());
        let mut results = index.formula().inline(&step, &[leading, invariants].concat())?;
        for (output, &stack) in results[state_count..].iter_mut().zip(stacks) {
            *output = stack.apply(
                OpKind::DynamicUpdateSlice,
                &[&[output.insert_axis(0)], &list_starts(stack, 0, index)[..]].concat(),
            );
        }
        results.insert(0, index + 1.0);
        Ok(results)
    })?;
    let kind =
        OpKind::While { condition: Arc::new(condition), body: Arc::new(body), trip_count: Some(trip_count as u64) };
    Ok(call.scope.formula.op(kind, &operands)?.split_off(1))
}

/// The subarray of `x` at the scalar `index` along `axis`, without that axis. It is zero if the axis is empty.
pub fn index_dynamically<'f>(x: Tensor<'f>, axis: usize, index: Tensor<'f>) -> Tensor<'f> {
    let x = if x.extent(axis) == 0 { x.sum(&[axis]) } else { x };
    let sizes =
        x.shape().into_iter().enumerate().map(|(other, extent)| if other == axis { 1 } else { extent }).collect();
    x.apply(OpKind::DynamicSlice { sizes }, &list_starts(x, axis, index)).index_axis(axis, 0)
}

fn list_starts<'f>(x: Tensor<'f>, axis: usize, index: Tensor<'f>) -> Vec<Tensor<'f>> {
    (0..x.rank()).map(|other| if other == axis { index } else { index.constant(0.0) }).collect()
}

fn list_types(tensors: &[Tensor<'_>]) -> Vec<Type> {
    tensors.iter().map(|tensor| tensor.ty()).collect()
}

/// The value of a one-element condition, if it is known at compile time.
fn evaluate_condition<'f>(call: &Call<'_, 'f>, condition: Tensor<'f>) -> Option<bool> {
    call.scope.evaluate(condition.reshape(&[])).map(|literal| literal.get_bits(0) != 0)
}

fn lower_if<'f>(call: &Call<'_, 'f>) -> Result<Vec<Binding<'f>>> {
    let (condition, graphs) = (call.get_input(0)?, [call.get_graph("else_branch")?, call.get_graph("then_branch")?]);
    if let Some(is_true) = evaluate_condition(call, condition) {
        return call.scope.inline_graph(graphs[usize::from(is_true)], Vec::new());
    }
    let (else_func, captures) = call.scope.lower_region(call.node, graphs[0], &[])?;
    let (then_func, _) = call.scope.lower_region(call.node, graphs[1], &[])?;
    if else_func.list_types(else_func.results()) != then_func.list_types(then_func.results()) {
        return Err(Error::data_dependent());
    }
    let operands = [&[condition.reshape(&[]).convert(DType::I32)], &captures[..]].concat();
    let results =
        call.scope.formula.op(OpKind::Case { branches: vec![Arc::new(else_func), Arc::new(then_func)] }, &operands)?;
    Ok(results.into_iter().map(Binding::Tensor).collect())
}

/// A loop is unrolled if a shape depends on its results or on the iteration, or if it carries a sequence.
fn lower_loop<'f>(call: &Call<'_, 'f>) -> Result<Vec<Binding<'f>>> {
    let state_count = call.inputs.len().saturating_sub(2);
    let has_sequence = call.inputs.iter().take(2).any(|input| matches!(input, Binding::Sequence(_)));
    ensure!(!has_sequence, "the trip count and the condition must be tensors");
    ensure!(
        call.get_graph("body")?.outputs.len() > state_count,
        "the body must return a condition and {state_count} states"
    );
    let limit =
        call.find_input(0).map_or(Some(usize::MAX), |_| Some(call.find_static_integer(0).ok()??.max(0) as usize));
    let emit_rolled = || Ok(emit_rolled_loop(call, limit)?.into_iter().map(Binding::Tensor).collect());
    let unroll = || unroll_loop(call, limit.ok_or_else(Error::data_dependent)?);
    if call.node.outputs.iter().flatten().any(|&id| call.scope.is_static(id)) {
        unroll().or_else(|error| emit_rolled().map_err(|_: Error| error))
    } else {
        emit_rolled().or_else(|error| unroll().map_err(|_| error))
    }
}

/// `limit` is the maximum trip count, if it is known at compile time.
fn emit_rolled_loop<'f>(call: &Call<'_, 'f>, limit: Option<usize>) -> Result<Vec<Tensor<'f>>> {
    let states = call.inputs.iter().skip(2).map(Binding::to_tensor).collect::<Result<Vec<_>>>()?;
    let (initial_condition, state_count) = (call.find_input(1), states.len());
    let mut inputs =
        vec![Argument::Type(Type::scalar(DType::I64)), Argument::Value(Literal::from_integer(DType::Bool, 1))];
    inputs.extend(list_types(&states).into_iter().map(Argument::Type));
    let (body, captures) = call.scope.lower_region(call.node, call.get_graph("body")?, &inputs)?;
    if body.list_types(&body.results()[1..=state_count]) != list_types(&states) {
        return Err(Error::unsupported(
            "the shape of a loop-carried value changes in a number of iterations that depends on data",
        ));
    }
    let stays_true =
        ConstantEvaluator::default().evaluate(&body, body.results()[0]).is_some_and(|literal| *literal.bytes == [1]);
    let is_counted =
        initial_condition.is_none_or(|condition| stays_true && evaluate_condition(call, condition) == Some(true));
    if let Some(trip_count) = limit.filter(|&limit| is_counted && limit < usize::MAX) {
        return emit_counted_loop(call, trip_count, &states, &captures, |index, states, captures| {
            let arguments = [&[index, index.eq(index)], states, captures].concat();
            Ok(index.formula().inline(&body, &arguments)?.split_off(1))
        });
    }
    if body.results().len() > 1 + state_count {
        return Err(Error::data_dependent());
    }
    let limit = call.find_input(0).unwrap_or_else(|| call.make_integers(&[], [i64::MAX])).reshape(&[]);
    let condition = initial_condition.unwrap_or_else(|| call.make_scalar(DType::Bool, 1.0)).reshape(&[]);
    let operands = [&[call.make_integers(&[], [0]), condition], &states[..], &captures, &[limit]].concat();
    let limit_index = operands.len() - 1;
    let condition =
        build_func(call, list_types(&operands), |params| Ok(vec![params[0].lt(params[limit_index]) & params[1]]))?;
    let body = build_func(call, list_types(&operands), |params| {
        let mut results = params[0].formula().inline(&body, &params[..limit_index])?;
        results[0] = if initial_condition.is_some() { results[0].reshape(&[]) } else { params[1] };
        results.insert(0, params[0] + 1.0);
        Ok(results)
    })?;
    let kind = OpKind::While { condition: Arc::new(condition), body: Arc::new(body), trip_count: None };
    Ok(call.scope.formula.op(kind, &operands)?.split_off(2))
}

fn unroll_loop<'f>(call: &Call<'_, 'f>, limit: usize) -> Result<Vec<Binding<'f>>> {
    let (body, mut condition) = (call.get_graph("body")?, call.find_input(1));
    let mut states: Vec<_> = call.inputs.iter().skip(2).cloned().collect();
    let mut scan_outputs = vec![Vec::new(); body.outputs.len() - 1 - states.len()];
    for index in 0..limit {
        if !condition
            .map_or(Some(true), |condition| evaluate_condition(call, condition))
            .ok_or_else(Error::data_dependent)?
        {
            break;
        }
        let header = [call.make_integers(&[], [index as i64]), call.make_scalar(DType::Bool, 1.0)].map(Binding::Tensor);
        let mut results = call.scope.inline_graph(body, [&header, &states[..]].concat())?;
        for (outputs, output) in scan_outputs.iter_mut().zip(results.split_off(1 + states.len())) {
            outputs.push(output.to_tensor()?);
        }
        states = results.split_off(1);
        condition = condition.and(Some(results[0].to_tensor()?));
    }
    for outputs in scan_outputs {
        states.push(Binding::Tensor(stack(&outputs, 0)?));
    }
    Ok(states)
}

fn lower_scan<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let (inputs, scan_count) = (call.list_inputs()?, call.get_count("num_scan_inputs", None)?);
    ensure!(scan_count <= inputs.len(), "`num_scan_inputs` = {scan_count} exceeds the {} inputs", inputs.len());
    let (states, scanned) = inputs.split_at(inputs.len() - scan_count);
    let get_entry =
        |name, index: usize| call.find_integers(name).and_then(|values| values.get(index).copied()).unwrap_or(0);
    let orient = |x: Tensor<'f>, name, index| if get_entry(name, index) == 0 { x } else { x.reverse(&[0]) };
    let mut sequences = Vec::new();
    for (index, x) in scanned.iter().enumerate() {
        let axis = normalize_axis(get_entry("scan_input_axes", index), x.rank())?;
        sequences.push(orient(x.move_axis(axis, 0), "scan_input_directions", index));
    }
    let lengths: Dims = sequences.iter().map(|x| x.extent(0)).collect();
    ensure!(lengths.iter().all(|&length| length == lengths[0]), "the scanned inputs differ in length: {lengths:?}");
    let element_types =
        sequences.iter().map(|x| Type { dtype: x.dtype(), shape: x.shape().into_iter().skip(1).collect() });
    let body_inputs: Vec<_> = list_types(states).into_iter().chain(element_types).map(Argument::Type).collect();
    let (body, captures) = call.scope.lower_region(call.node, call.get_graph("body")?, &body_inputs)?;
    let mut results =
        emit_counted_loop(call, lengths[0], states, &[sequences, captures].concat(), |index, states, invariants| {
            let (sequences, captures) = invariants.split_at(scan_count);
            let elements: Vec<_> = sequences.iter().map(|&x| index_dynamically(x, 0, index)).collect();
            Ok(index.formula().inline(&body, &[states, &elements, captures].concat())?)
        })?;
    for (index, output) in results[states.len()..].iter_mut().enumerate() {
        let axis = normalize_axis(get_entry("scan_output_axes", index), output.rank())?;
        *output = orient(*output, "scan_output_directions", index).move_axis(0, axis);
    }
    Ok(results)
}
