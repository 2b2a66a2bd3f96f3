//! Reductions, prefix scans, softmax and the losses.

use std::sync::Arc;

use ferro_ir::{BinaryOp, DType, Dims, Literal, OpKind, Region, Type, complement_axes, select_dims};

use super::Lowering::{self, Multiple, Single};
use super::control::build_func;
use super::elementwise::{abs, widen};
use super::indexing::list_element_indices;
use crate::call::{Call, normalize_axes, normalize_axis};
use crate::error::Result;
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "ReduceSum" => Single(|call| lower_reduce(call, |x, axes| x.sum(axes))),
        "ReduceMean" => Single(|call| lower_reduce(call, |x, axes| x.mean(axes))),
        "ReduceProd" => Single(|call| lower_reduce(call, |x, axes| x.reduce(BinaryOp::Multiply, axes))),
        "ReduceMax" => Single(|call| lower_reduce(call, |x, axes| x.reduce(BinaryOp::Maximum, axes))),
        "ReduceMin" => Single(|call| lower_reduce(call, |x, axes| x.reduce(BinaryOp::Minimum, axes))),
        "ReduceL1" => Single(|call| lower_reduce(call, |x, axes| abs(x).sum(axes))),
        "ReduceL2" => Single(|call| lower_reduce(call, |x, axes| compute_norm(widen(x), 2.0, |x| x.sum(axes)))),
        "ReduceSumSquare" => Single(|call| lower_reduce(call, |x, axes| (x * x).sum(axes))),
        "ReduceLogSum" => Single(|call| lower_reduce(call, |x, axes| widen(x).sum(axes).log())),
        "ReduceLogSumExp" => Single(|call| lower_reduce(call, |x, axes| log_sum_exp(widen(x), axes))),
        "ArgMax" => Single(|call| lower_arg_reduce(call, BinaryOp::Maximum)),
        "ArgMin" => Single(|call| lower_arg_reduce(call, BinaryOp::Minimum)),
        "CumSum" => Single(|call| lower_cumulative(call, BinaryOp::Add)),
        "CumProd" => Single(|call| lower_cumulative(call, BinaryOp::Multiply)),
        "LogCumSumExp" => Single(lower_log_cumulative_sum_exp),
        "Softmax" => Single(|call| lower_softmax(call, |x, axis| Ok(x.softmax(&[axis])))),
        "LogSoftmax" => Single(|call| lower_softmax(call, |x, axis| Ok(log_softmax(x, axis)))),
        "Hardmax" => Single(|call| {
            lower_softmax(call, |x, axis| {
                Ok(find_extremum(call, x, axis, BinaryOp::Maximum)?.insert_axis(axis).eq(x.iota_like(axis)))
            })
        }),
        "NegativeLogLikelihoodLoss" => Single(|call| compute_likelihood_loss(call, widen(call.get_input(0)?))),
        "SoftmaxCrossEntropyLoss" => Multiple(|call| {
            let scores = call.get_input(0)?;
            let log_probabilities = log_softmax(widen(scores), 1);
            Ok(vec![compute_likelihood_loss(call, log_probabilities)?, log_probabilities.convert(scores.dtype())])
        }),
        _ => return None,
    })
}

/// The `p`-norm of the elements that `sum` adds.
pub fn compute_norm<'f>(x: Tensor<'f>, p: f64, sum: impl FnOnce(Tensor<'f>) -> Tensor<'f>) -> Tensor<'f> {
    match p {
        1.0 => sum(x.abs()),
        2.0 => sum(x * x).sqrt(),
        _ => sum(x.abs().binary(BinaryOp::Power, p)).binary(BinaryOp::Power, 1.0 / p),
    }
}

/// The combiner and the operands of a reduction that finds the maximum or minimum (`op`) of `x` and its i64 index.
/// NaN is an extremum, and of equal elements the one with the least index is.
pub fn build_arg_reduction<'f>(
    call: &Call<'_, 'f>,
    x: Tensor<'f>,
    indices: Tensor<'f>,
    op: BinaryOp,
) -> Result<(Region, [Tensor<'f>; 4])> {
    let combiner = build_func(call, [x.dtype(), DType::I64, x.dtype(), DType::I64].map(Type::scalar), |params| {
        let [a, a_index, b, b_index] = [0, 1, 2, 3].map(|index| params[index]);
        let keeps_value = if op == BinaryOp::Maximum { a.gt(b) } else { a.lt(b) } | a.ne(a);
        let keeps_index = keeps_value | (a.eq(b) & a_index.lt(b_index));
        Ok(vec![keeps_value.select(a, b), keeps_index.select(a_index, b_index)])
    })?;
    let no_index = call.scope.formula.constant(Literal::from_integer(DType::I64, i64::MAX.into()));
    Ok((Arc::new(combiner), [x, indices, x.make_identity(op), no_index]))
}

/// The i64 index of the maximum or minimum (`op`) along `axis`.
pub fn find_extremum<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, axis: usize, op: BinaryOp) -> Result<Tensor<'f>> {
    let (combiner, operands) = build_arg_reduction(call, x, x.iota_like(axis), op)?;
    Ok(call.scope.formula.op(OpKind::Reduce { axes: Dims::from_elem(axis, 1), combiner }, &operands)?[1])
}

fn lower_reduce<'f>(
    call: &Call<'_, 'f>,
    reduce: impl FnOnce(Tensor<'f>, &[usize]) -> Tensor<'f>,
) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let mut axes = normalize_axes(&call.find_attribute_or_input("axes", 1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !call.get_flag("noop_with_empty_axes", false) {
        axes = (0..x.rank()).collect();
    }
    let reduced = reduce(x.convert(x.dtype().accumulator()), &axes).convert(x.dtype());
    let remaining_shape = select_dims(&x.shape(), &complement_axes(x.rank(), &[&axes]));
    Ok(if call.get_flag("keepdims", true) { reduced } else { reduced.reshape(&remaining_shape) })
}

fn lower_arg_reduce<'f>(call: &Call<'_, 'f>, op: BinaryOp) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let axis = call.get_axis(0, x.rank())?;
    let index = match call.get_flag("select_last_index", false) {
        true => x.extent(axis) as f64 - 1.0 - find_extremum(call, x.reverse(&[axis]), axis, op)?,
        false => find_extremum(call, x, axis, op)?,
    };
    Ok(if call.get_flag("keepdims", true) { index.insert_axis(axis) } else { index })
}

fn lower_cumulative<'f>(call: &Call<'_, 'f>, op: BinaryOp) -> Result<Tensor<'f>> {
    let mut x = call.get_input(0)?;
    let (axis, reverse) = (normalize_axis(call.get_static_integer(1)?, x.rank())?, call.get_flag("reverse", false));
    if call.get_flag("exclusive", false) && x.elements() > 0 {
        let shift = if reverse { -1 } else { 1 };
        x = x.pad(axis, shift, -shift, x.make_identity(op));
    }
    let combiner =
        build_func(call, [x.dtype(); 2].map(Type::scalar), |params| Ok(vec![params[0].binary(op, params[1])]))?;
    Ok(x.apply(OpKind::Scan { axis, reverse, combiner: Arc::new(combiner) }, &[]))
}

fn lower_log_cumulative_sum_exp<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let (axis, wide) = (call.get_axis(0, x.rank())?, widen(x));
    let combiner = build_func(call, [wide.dtype(); 2].map(Type::scalar), |params| {
        let (a, b) = (params[0], params[1]);
        // The difference of equal infinities is NaN.
        let distance = (a - b).abs().replace_where(a.eq(b), 0.0);
        Ok(vec![a.max(b) + (-distance).exp().log1p()])
    })?;
    Ok(wide.apply(OpKind::Scan { axis, reverse: false, combiner: Arc::new(combiner) }, &[]).convert(x.dtype()))
}

fn log_sum_exp<'f>(x: Tensor<'f>, axes: &[usize]) -> Tensor<'f> {
    let max = x.reduce(BinaryOp::Maximum, axes);
    let shift = max.abs().lt(f64::INFINITY).select(max, 0.0);
    (x - shift).exp().sum(axes).log() + shift
}

fn log_softmax(x: Tensor<'_>, axis: usize) -> Tensor<'_> {
    let shifted = x - x.reduce(BinaryOp::Maximum, &[axis]);
    // The term of one maximum is 1. Leaving it out of the sum keeps a log-probability near zero accurate.
    let is_maximum = shifted.eq(0.0);
    let tie_count = is_maximum.convert(x.dtype()).sum(&[axis]) - 1.0;
    shifted - (shifted.exp().replace_where(is_maximum, 0.0).sum(&[axis]) + tie_count).log1p()
}

/// Before opset 13, these operators treat all axes from `axis` on as one.
fn lower_softmax<'f>(
    call: &Call<'_, 'f>,
    normalize: impl FnOnce(Tensor<'f>, usize) -> Result<Tensor<'f>>,
) -> Result<Tensor<'f>> {
    let (x, is_legacy) = (call.get_input(0)?, call.node.version < 13);
    let axis = call.get_axis(if is_legacy { 1 } else { -1 }, x.rank())?;
    let rows = if is_legacy { x.merge_axes(axis..x.rank()) } else { x };
    Ok(normalize(widen(rows), axis)?.convert(x.dtype()).reshape(&x.shape()))
}

fn compute_likelihood_loss<'f>(call: &Call<'_, 'f>, log_probabilities: Tensor<'f>) -> Result<Tensor<'f>> {
    let [input, target] = call.get_inputs()?;
    let indices = list_element_indices(input, 1, target.insert_axis(1));
    let selected = -log_probabilities.gather_elements(&indices).index_axis(1, 0);
    let weights = call.find_input(2).map_or_else(|| selected.constant(1.0), |weights| widen(weights).take(0, target));
    let [losses, weights] = [selected * weights, weights].map(|x| match call.find_integer("ignore_index") {
        Some(ignored) => x.replace_where(target.eq(ignored as f64), 0.0),
        None => x,
    });
    let sum_all = |x: Tensor<'f>| x.reshape(&[x.elements()]).sum(&[0]).reshape(&[]);
    let loss = match call.get_string("reduction", "mean") {
        "none" => losses,
        "sum" => sum_all(losses),
        "mean" => sum_all(losses) / sum_all(weights),
        _ => return Err(call.reject_attribute("reduction")),
    };
    Ok(loss.convert(input.dtype()))
}
