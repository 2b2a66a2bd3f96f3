//! Reductions and pooling.

use std::sync::Arc;

use ferro_formula::get_integer_range;
use ferro_ir::{BinaryOp, Builder, Class, DType, Dims, Direction, OpKind, Region, Type, UnaryOp, Value, WindowAxis};

use super::{contraction, quantized};
use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::{SourceOp, to_fixed_array};

pub(super) fn import_reduce(b: &mut Builder, op: &SourceOp<'_>, combine: BinaryOp) -> Result<Value> {
    let [x] = op.get_operands()?;
    let Type { dtype, shape } = b.ty(x).clone();
    if shape.is_empty() {
        return Ok(x);
    }
    let x = widen_float(b, x)?;
    let reduced = reduce_axes(b, combine, x, &[op.get_axis("axis", shape.len())?], op.skips_nan())?;
    Ok(b.convert(reduced, dtype)?)
}

/// Narrow floats are reduced in f32, which keeps long sums accurate and has the infinities that min and max need as
/// identities.
fn widen_float(b: &mut Builder, x: Value) -> Result<Value> {
    Ok(b.convert(x, b.ty(x).dtype.accumulator())?)
}

/// Reduces ascending `axes` to extent 1.
pub(super) fn reduce_axes(
    b: &mut Builder,
    combine: BinaryOp,
    x: Value,
    axes: &[usize],
    skip_nan: bool,
) -> Result<Value> {
    let Type { dtype, mut shape } = b.ty(x).clone();
    let (combiner, identity) = make_combiner_and_identity(b, combine, dtype, skip_nan)?;
    let reduced = b.op1(OpKind::Reduce { axes: axes.into(), combiner }, &[x, identity])?;
    axes.iter().for_each(|&axis| shape[axis] = 1);
    Ok(b.reshape(reduced, &shape)?)
}

/// Returns the combiner region for `combine`, and its identity element.
pub(super) fn make_combiner_and_identity(
    b: &mut Builder,
    combine: BinaryOp,
    dtype: DType,
    skip_nan: bool,
) -> Result<(Region, Value)> {
    if skip_nan && dtype.is_float() {
        let mut region = b.new_nested();
        let [x, y] = [(); 2].map(|()| region.param(Type::scalar(dtype)));
        let result = region.apply_combiner(combine, x, y, true)?;
        return Ok((Arc::new(region.finish(&[result])), b.scalar_f64(dtype, f64::NAN)?));
    }
    let identity = match (combine, dtype.class()) {
        (BinaryOp::Maximum | BinaryOp::Minimum, Class::Float) if dtype.bits() < 16 => {
            return Err(Error::unsupported(format_args!("this reduction of {dtype}")));
        }
        (BinaryOp::Maximum, Class::Float) => b.scalar_f64(dtype, f64::NEG_INFINITY),
        (BinaryOp::Minimum, Class::Float) => b.scalar_f64(dtype, f64::INFINITY),
        (BinaryOp::Maximum, Class::Signed | Class::Unsigned) => b.scalar_int(dtype, get_integer_range(dtype).0),
        (BinaryOp::Minimum, Class::Signed | Class::Unsigned) => b.scalar_int(dtype, get_integer_range(dtype).1),
        (BinaryOp::And | BinaryOp::Minimum, _) => b.scalar_int(dtype, -1),
        (BinaryOp::Multiply, _) => b.scalar_int(dtype, 1),
        _ => b.scalar_int(dtype, 0),
    };
    Ok((b.build_combiner(combine, dtype)?, identity?))
}

/// The first index of the maximum, which may be NaN.
pub(super) fn import_argmax(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let x = widen_float(b, op.get_operands::<1>()?[0])?;
    let mut shape = b.ty(x).shape.clone();
    let axis = op.get_axis("axis", shape.len())?;
    let max = reduce_axes(b, BinaryOp::Maximum, x, &[axis], op.skips_nan())?;
    let mut is_max = b.apply_compare(Direction::Eq, x, max)?;
    if b.dtype(x).is_float() {
        let (is_nan, is_max_nan) = (b.is_nan(x)?, b.is_nan(max)?);
        let both = b.apply_binary(BinaryOp::And, is_nan, is_max_nan)?;
        is_max = b.apply_binary(BinaryOp::Or, is_max, both)?;
    }
    let dtype = op.result_dtype()?;
    let indices = b.iota_along(dtype, shape[axis], axis, shape.len())?;
    let candidates = b.apply_select(is_max, indices, get_integer_range(dtype).1)?;
    let first = reduce_axes(b, BinaryOp::Minimum, candidates, &[axis], false)?;
    shape.remove(axis);
    Ok(b.reshape(first, &shape)?)
}

fn get_pool_window(op: &SourceOp<'_>) -> Result<[WindowAxis; 2]> {
    to_fixed_array(&contraction::make_window(
        &op.get_sizes("kernel")?,
        &op.get_sizes("stride")?,
        &op.get_integers("pad")?,
        &[1, 1],
    ))
}

fn emit_pool(b: &mut Builder, op: &SourceOp<'_>, combine: BinaryOp, x: Value) -> Result<Value> {
    let ([rows, columns], dtype) = (get_pool_window(op)?, b.dtype(x));
    let (combiner, identity) = make_combiner_and_identity(b, combine, dtype, op.skips_nan())?;
    let window = vec![WindowAxis::UNIT, rows, columns, WindowAxis::UNIT];
    Ok(b.op1(OpKind::ReduceWindow { window, combiner }, &[x, identity])?)
}

pub(super) fn import_max_pool(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let x = widen_float(b, op.get_operands::<1>()?[0])?;
    let pooled = emit_pool(b, op, BinaryOp::Maximum, x)?;
    Ok(b.convert(pooled, op.result_dtype()?)?)
}

pub(super) fn import_average_pool(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, input_zero, output_zero] = op.get_operands()?;
    let Type { dtype, shape } = b.ty(x).clone();
    let wide = if dtype.is_float() { dtype.accumulator() } else { DType::I32 };
    let centred = quantized::subtract_zero_point(b, x, input_zero, wide)?;
    let window_sums = emit_pool(b, op, BinaryOp::Add, centred)?;
    let ([rows, columns], pooled) = (get_pool_window(op)?, b.ty(window_sums).shape.clone());
    let (height, width) = (
        count_unpadded_elements(b, rows, 1, &shape, &pooled)?,
        count_unpadded_elements(b, columns, 2, &shape, &pooled)?,
    );
    let count = b.mul(height, width)?;
    if dtype.is_float() {
        let count = b.convert(count, wide)?;
        let mean = b.apply_binary(BinaryOp::Divide, window_sums, count)?;
        return Ok(b.convert(mean, dtype)?);
    }

    // The specification divides by multiplying with (2^30 + 1) * 2^k / count, where 2^k is the count rounded up.
    let below = b.sub(count, 1)?;
    let (zeros, bits) = (b.unary(UnaryOp::Clz, below)?, b.scalar_int(DType::I64, 64)?);
    let (k, base) = (b.sub(bits, zeros)?, b.scalar_int(DType::I64, (1 << 30) + 1)?);
    let numerator = b.apply_binary(BinaryOp::ShiftLeft, base, k)?;
    let (multiplier, shift) = (b.apply_binary(BinaryOp::Divide, numerator, count)?, b.add(k, 30)?);
    let mean = quantized::scale_fixed_point(b, window_sums, multiplier, shift, false)?;
    quantized::requantize(b, mean, output_zero, dtype)
}

/// The number of non-padding elements in each window along `axis`.
fn count_unpadded_elements(
    b: &mut Builder,
    window: WindowAxis,
    axis: usize,
    input: &Dims,
    output: &Dims,
) -> Result<Value> {
    if window.pad_low == 0 && window.pad_high == 0 {
        return Ok(b.scalar_int(DType::I64, window.size as i128)?);
    }
    let indices = b.iota_along(DType::I64, output[axis], axis, output.len())?;
    let offsets = b.mul(indices, window.stride as i128)?;
    let starts = b.sub(offsets, i128::from(window.pad_low))?;
    let ends = b.add(starts, window.size as i128)?;
    let (starts, ends) =
        (b.apply_binary(BinaryOp::Maximum, starts, 0)?, b.apply_binary(BinaryOp::Minimum, ends, input[axis] as i128)?);
    b.sub(ends, starts)
}
