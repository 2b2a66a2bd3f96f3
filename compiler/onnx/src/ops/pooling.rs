//! Pooling.

use ferro_ir::{BinaryOp, Dims, OpKind, WindowAxis};

use super::Lowering::{self, Multiple, Single};
use super::convolution::{get_span, get_spatial_shape, parse_window};
use super::elementwise::widen;
use super::indexing::scatter;
use super::reduction::{build_arg_reduction, compute_norm};
use crate::call::{Call, to_size, to_sizes};
use crate::error::Result;
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "MaxPool" => Multiple(lower_max_pool),
        "AveragePool" => Single(|call| compute_average_pool(call, call.get_input(0)?)),
        "LpPool" => Single(|call| {
            let x = call.get_input(0)?;
            let window = extend_for_ceil_mode(call, x, parse_pool_window(call, x)?);
            let sum = |x| reduce_window(call, x, &window, BinaryOp::Add);
            Ok(compute_norm(widen(x), call.get_integer("p", 2) as f64, sum).convert(x.dtype()))
        }),
        "GlobalMaxPool" => {
            Single(|call| call.get_inputs().map(|[x]| x.reduce(BinaryOp::Maximum, &list_spatial_axes(x))))
        }
        "GlobalAveragePool" => {
            Single(|call| call.get_inputs().map(|[x]| widen(x).mean(&list_spatial_axes(x)).convert(x.dtype())))
        }
        "GlobalLpPool" => Single(|call| {
            let x = call.get_input(0)?;
            Ok(compute_norm(widen(x), call.get_integer("p", 2) as f64, |x| x.sum(&list_spatial_axes(x)))
                .convert(x.dtype()))
        }),
        "MaxUnpool" => Single(lower_max_unpool),
        _ => return None,
    })
}

pub fn reduce_window<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, window: &[WindowAxis], op: BinaryOp) -> Tensor<'f> {
    let (operands, dtype) = ([x.value(), x.make_identity(op).value()], x.dtype());
    call.scope.formula.emit(|b| {
        b.op1(OpKind::ReduceWindow { window: window.to_vec(), combiner: b.build_combiner(op, dtype)? }, &operands)
    })
}

pub fn list_spatial_axes(x: Tensor<'_>) -> Dims {
    (2..x.rank()).collect()
}

pub fn compute_average_pool<'f>(call: &Call<'_, 'f>, x: Tensor<'f>) -> Result<Tensor<'f>> {
    let declared = parse_pool_window(call, x)?;
    let window = extend_for_ceil_mode(call, x, declared.clone());
    let sums = reduce_window(call, widen(x), &window, BinaryOp::Add);
    // The number of elements in a window is the product of its overlaps along each axis.
    let mut counts = call.make_scalar(sums.dtype(), 1.0);
    for (axis, mut window) in window.into_iter().enumerate().skip(2) {
        let mut extent = x.extent(axis);
        if call.get_flag("count_include_pad", false) {
            extent += (declared[axis].pad_low + declared[axis].pad_high) as usize;
            (window.pad_low, window.pad_high) = (0, window.pad_high - declared[axis].pad_high);
        }
        counts = if (window.pad_low, window.pad_high) == (0, 0) {
            counts * window.size as f64
        } else {
            let ones = call.make_scalar(sums.dtype(), 1.0).broadcast_to(&[extent]);
            counts * reduce_window(call, ones, &[window], BinaryOp::Add).append_axes(x.rank() - 1 - axis)
        };
    }
    Ok((sums / counts).convert(x.dtype()))
}

/// The window along all axes of `x`.
fn parse_pool_window(call: &Call, x: Tensor<'_>) -> Result<Vec<WindowAxis>> {
    let extents = get_spatial_shape(x)?;
    let spatial = parse_window(call, &extents, &call.get_sizes("kernel_shape", extents.len(), 0)?)?;
    Ok([WindowAxis::UNIT; 2].into_iter().chain(spatial).collect())
}

/// With `ceil_mode`, pads for a last partial window, unless it would start after the input.
fn extend_for_ceil_mode(call: &Call, x: Tensor<'_>, mut window: Vec<WindowAxis>) -> Vec<WindowAxis> {
    for (axis, window) in window.iter_mut().enumerate().filter(|_| call.get_flag("ceil_mode", false)) {
        let (end, stride, span) = (x.extent(axis) as i64 + window.pad_low, window.stride as i64, get_span(window));
        let last_start = (end + window.pad_high - span + stride - 1).div_euclid(stride) * stride;
        let last_start = if last_start >= end { last_start - stride } else { last_start };
        window.pad_high = window.pad_high.min(last_start + span + stride - 1 - end).max(last_start + span - end);
    }
    window
}

fn lower_max_pool<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let x = call.get_input(0)?;
    let window = extend_for_ceil_mode(call, x, parse_pool_window(call, x)?);
    if !call.has_output(1) {
        return Ok(vec![reduce_window(call, x, &window, BinaryOp::Maximum)]);
    }
    let mut storage_axes: Dims = (0..x.rank()).collect();
    if call.get_flag("storage_order", false) {
        storage_axes[2..].reverse();
    }
    let indices = call.make_iota(x.elements(), 0).reshape(&x.transpose(&storage_axes).shape()).transpose(&storage_axes);
    let (combiner, operands) = build_arg_reduction(call, x, indices, BinaryOp::Maximum)?;
    Ok(call.scope.formula.op(OpKind::ReduceWindow { window, combiner }, &operands)?)
}

fn lower_max_unpool<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, indices] = call.get_inputs()?;
    let get_extent = |(axis, window): (usize, &WindowAxis)| {
        let last_start = (x.extent(axis) as i64 - 1).saturating_mul(window.stride as i64);
        to_size(last_start.saturating_add(get_span(window) - window.pad_low - window.pad_high))
    };
    let shape = match call.find_static_integers(2)? {
        Some(shape) => to_sizes(&shape)?,
        None => parse_pool_window(call, x)?.iter().enumerate().map(get_extent).collect::<Result<_>>()?,
    };
    let zeros = call.make_zeros(x.dtype(), &shape);
    Ok(scatter(call, zeros.reshape(&[zeros.elements()]), &[indices], x, None)?.reshape(&shape))
}
