//! Convolutions, matmuls and Fourier transforms.
//!
//! Where possible, a quantised contraction keeps its narrow operands, for which processors have dot-product
//! instructions, and applies the zero-point correction to the accumulator afterwards.

use ferro_ir::{
    BinaryOp, Builder, Convolution, DType, Dims, DotAxes, FftKind, Literal, OpKind, Padding, Precision, Type, UnaryOp,
    Value, Values, WindowAxis,
};

use super::quantized::{convert_zero_point, subtract_zero_point};
use crate::error::{Error, Result};
use crate::math::{BroadcastingOps, get_literal, is_zero};
use crate::op::{SourceOp, to_fixed_array};

/// The window of a convolution or a pooling over the given sizes. `pad` has a pair for each axis.
pub(super) fn make_window(sizes: &[usize], stride: &[usize], pad: &[i64], dilation: &[usize]) -> Vec<WindowAxis> {
    let axes = sizes.iter().zip(stride).zip(pad.as_chunks::<2>().0).zip(dilation);
    axes.map(|(((&size, &stride), &[pad_low, pad_high]), &window_dilation)| WindowAxis {
        size,
        stride,
        pad_low,
        pad_high,
        window_dilation,
        base_dilation: 1,
    })
    .collect()
}

/// `conv2d` and `conv3d`.
pub(super) fn import_conv(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [input, weights, _, input_zero, weight_zero] = op.get_operands()?;
    let shape = b.ty(weights).shape.clone();
    let [outputs, ref sizes @ .., _] = shape[..] else { return Err(Error::invalid("the weights have too few axes")) };
    let mut window = make_window(sizes, &op.get_sizes("stride")?, &op.get_integers("pad")?, &op.get_sizes("dilation")?);
    let (input_dtype, accumulator_dtype) = (b.dtype(input), get_accumulator_dtype(op)?);
    if is_zero(b, input_zero) || !is_zero(b, weight_zero) || input_dtype != DType::I8 {
        let accumulator = convolve_without_zero_points(b, op, weights, make_convolution(window))?;
        return add_bias(b, op, accumulator, None);
    }

    // Padding represents the real value 0, so it holds the zero point.
    let mut padding = vec![Padding::default(); window.len() + 2];
    for (padding, axis) in padding[1..].iter_mut().zip(&mut window) {
        (padding.low, padding.high) = (std::mem::take(&mut axis.pad_low), std::mem::take(&mut axis.pad_high));
    }
    let pad_value = convert_zero_point(b, input_zero, input_dtype)?;
    let operands = [b.pad(input, pad_value, &padding)?, b.convert(weights, input_dtype)?];
    let accumulator =
        b.op1(OpKind::Convolution { conv: Box::new(make_convolution(window)), result: accumulator_dtype }, &operands)?;
    let axis_sums = sum_middle_axis(b, weights, [outputs, shape[1..].iter().product(), 1], accumulator_dtype)?;
    let (axis_sums, zero) = (b.reshape(axis_sums, &[outputs])?, b.convert(pad_value, accumulator_dtype)?);
    let correction = b.mul(axis_sums, zero)?;
    add_bias(b, op, accumulator, Some(correction))
}

pub(super) fn import_depthwise_conv(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [_, weights, ..] = op.get_operands::<5>()?;
    let [height, width, channels, multiplier] = to_fixed_array(&b.ty(weights).shape)?;
    let weights = b.reshape(weights, &[height, width, 1, channels * multiplier])?;
    let window =
        make_window(&[height, width], &op.get_sizes("stride")?, &op.get_integers("pad")?, &op.get_sizes("dilation")?);
    let conv = Convolution { kernel_axes: [3, 2, 0, 1].into(), feature_groups: channels, ..make_convolution(window) };
    let accumulator = convolve_without_zero_points(b, op, weights, conv)?;
    add_bias(b, op, accumulator, None)
}

/// A convolution of the dilated input with the reversed kernel.
pub(super) fn import_transpose_conv(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [_, weights, ..] = op.get_operands::<5>()?;
    let [_, height, width, _] = to_fixed_array(&b.ty(weights).shape)?;
    let mut window = make_window(&[height, width], &op.get_sizes("stride")?, &op.get_integers("out_pad")?, &[1, 1]);
    for axis in &mut window {
        let max_offset = axis.size as i64 - 1;
        (axis.pad_low, axis.pad_high) =
            (axis.pad_low.saturating_add(max_offset), axis.pad_high.saturating_add(max_offset));
        (axis.base_dilation, axis.stride) = (axis.stride, 1);
    }
    let reversed = b.reverse(weights, &[1, 2])?;
    let accumulator = convolve_without_zero_points(b, op, reversed, make_convolution(window))?;
    add_bias(b, op, accumulator, None)
}

/// TOSA's layout, in which all three arrays have their features last.
fn make_convolution(window: Vec<WindowAxis>) -> Convolution {
    let axes: Dims = [0, window.len() + 1].into_iter().chain(1..=window.len()).collect();
    let [input_axes, kernel_axes, output_axes] = [axes.clone(), axes.clone(), axes];
    Convolution {
        input_axes,
        kernel_axes,
        output_axes,
        window,
        feature_groups: 1,
        batch_groups: 1,
        precision: Precision::Full,
    }
}

/// A float accumulator is at least f32, whatever `acc_type` allows.
fn get_accumulator_dtype(op: &SourceOp<'_>) -> Result<DType> {
    Ok(op.result_dtype()?.accumulator())
}

/// Convolves the input of `op` with `weights`, after subtracting both zero points.
fn convolve_without_zero_points(
    b: &mut Builder,
    op: &SourceOp<'_>,
    weights: Value,
    conv: Convolution,
) -> Result<Value> {
    let ([input, _, _, input_zero, weight_zero], result) = (op.get_operands()?, get_accumulator_dtype(op)?);
    let can_use_operands = is_zero(b, input_zero) && is_zero(b, weight_zero) && b.dtype(input) == b.dtype(weights);
    let operands = match can_use_operands {
        true => [input, weights],
        false => {
            [subtract_zero_point(b, input, input_zero, result)?, subtract_zero_point(b, weights, weight_zero, result)?]
        }
    };
    Ok(b.op1(OpKind::Convolution { conv: Box::new(conv), result }, &operands)?)
}

/// Adds the bias of `op` to `accumulator`, minus the per-channel zero-point `correction`.
fn add_bias(b: &mut Builder, op: &SourceOp<'_>, accumulator: Value, correction: Option<Value>) -> Result<Value> {
    let [_, _, bias, ..] = op.get_operands::<5>()?;
    let mut bias = b.convert(bias, get_accumulator_dtype(op)?)?;
    if let Some(correction) = correction {
        bias = b.sub(bias, correction)?;
    }
    let biased = b.add(accumulator, bias)?;
    Ok(b.convert(biased, op.result_dtype()?)?)
}

pub(super) fn import_matmul(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([mut lhs, mut rhs, lhs_zero, rhs_zero], accumulator_dtype) = (op.get_operands()?, get_accumulator_dtype(op)?);
    let (lhs_shape, rhs_shape) = (to_fixed_array::<_, 3>(&b.ty(lhs).shape)?, to_fixed_array(&b.ty(rhs).shape)?);
    if b.dtype(lhs) != b.dtype(rhs) {
        (lhs, rhs) = (b.convert(lhs, accumulator_dtype)?, b.convert(rhs, accumulator_dtype)?);
    }
    let [lhs_batch, rhs_batch, lhs_contracting, rhs_contracting] = [0, 0, 2, 1].map(|axis| Dims::from_elem(axis, 1));
    let axes = Box::new(DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting });
    let mut accumulator =
        b.op1(OpKind::Dot { axes, result: accumulator_dtype, precision: Precision::Full }, &[lhs, rhs])?;

    // With zero points p and q: Σ(l - p)(r - q) = Σlr - pΣr - qΣ(l - p).
    let [batch, rows, reduction_size] = lhs_shape;
    let (p, q) =
        (convert_zero_point(b, lhs_zero, accumulator_dtype)?, convert_zero_point(b, rhs_zero, accumulator_dtype)?);
    if accumulator_dtype.is_integer() && !is_zero(b, lhs_zero) {
        let axis_sums = sum_middle_axis(b, rhs, rhs_shape, accumulator_dtype)?;
        let correction = b.mul(axis_sums, p)?;
        accumulator = b.sub(accumulator, correction)?;
    }
    if accumulator_dtype.is_integer() && !is_zero(b, rhs_zero) {
        let (axis_sums, offset) = (
            sum_middle_axis(b, lhs, [batch * rows, reduction_size, 1], accumulator_dtype)?,
            b.mul(p, reduction_size as i128)?,
        );
        let axis_sums = b.reshape(axis_sums, &[batch, rows, 1])?;
        let centred = b.sub(axis_sums, offset)?;
        let correction = b.mul(centred, q)?;
        accumulator = b.sub(accumulator, correction)?;
    }
    Ok(b.convert(accumulator, op.result_dtype()?)?)
}

/// Sums `x`, reshaped to `shape`, along the middle axis. Constant i8 weights are folded at import.
fn sum_middle_axis(b: &mut Builder, x: Value, shape: [usize; 3], to: DType) -> Result<Value> {
    let [outer, count, inner] = shape;
    let weights = get_literal(b, x).filter(|literal| literal.ty.dtype == DType::I8 && !literal.bytes.is_empty());
    let axis_sums = match weights {
        Some(weights) => {
            let total = |index: usize| {
                let column = &weights.bytes[index / inner * count * inner + index % inner..];
                column.iter().step_by(inner).take(count).map(|&byte| i64::from(byte.cast_signed())).sum::<i64>()
            };
            let bytes = (0..outer * inner).flat_map(|index| total(index).to_le_bytes().into_iter().take(to.bytes()));
            b.constant(Literal { ty: Type::new(to, &[outer, inner]), bytes: bytes.collect() })?
        }
        None => {
            let (view, zero) = (b.reshape(x, &shape)?, b.scalar_int(to, 0)?);
            let accumulator_dtype = b.convert(view, to)?;
            b.reduce(BinaryOp::Add, accumulator_dtype, zero, &[1])?
        }
    };
    Ok(b.reshape(axis_sums, &[outer, 1, inner])?)
}

/// `fft2d` and `rfft2d`. TOSA's inverse does not divide, so it is the forward transform with the parts swapped.
pub(super) fn import_fft(b: &mut Builder, op: &SourceOp<'_>) -> Result<Values> {
    let mut parts = [UnaryOp::Real, UnaryOp::Imag];
    let (kind, input) = match op.operands[..] {
        [real, imaginary] if op.get_flag("inverse") => {
            parts.reverse();
            (FftKind::Forward, b.binary(BinaryOp::Complex, imaginary, real)?)
        }
        [real, imaginary] => (FftKind::Forward, b.binary(BinaryOp::Complex, real, imaginary)?),
        _ => (FftKind::RealForward, op.get_operands::<1>()?[0]),
    };
    let [_, height, width] = to_fixed_array(&b.ty(input).shape)?;
    let spectrum = b.op1(OpKind::Fft { kind, lengths: Dims::from_slice(&[height, width]) }, &[input])?;
    parts.into_iter().map(|part| Ok(b.unary(part, spectrum)?)).collect()
}
