//! Linear quantisation and the integer operators.

use ferro_formula::get_finite_range;
use ferro_ir::{BinaryOp, DType};

use super::Lowering::{self, Multiple, Single};
use super::convolution::{add_channel_bias, convolve};
use super::elementwise::{convert_float, widen};
use crate::call::{Call, to_size};
use crate::error::{Result, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "QuantizeLinear" => Single(lower_quantize),
        "DequantizeLinear" => Single(|call| {
            let [x, scale] = call.get_inputs()?;
            let default_dtype = if scale.dtype().bits() > 8 { scale.dtype() } else { DType::F32 };
            let zero_point = call.find_input(2).filter(|&zero_point| !call.is_zero(zero_point));
            let zero_point = zero_point.map(|zero_point| align_parameter(call, x, zero_point)).transpose()?;
            Ok(dequantize(x, align_parameter(call, x, scale)?, zero_point)
                .convert(call.get_dtype("output_dtype", default_dtype)?))
        }),
        "DynamicQuantizeLinear" => Multiple(|call| Ok(quantize_dynamically(call.get_input(0)?).into())),
        "MatMulInteger" => Single(|call| {
            let [a, b] = call.get_inputs()?;
            multiply_integers(call, [a, b], [2, 3].map(|index| call.find_input(index)))
        }),
        "QLinearMatMul" => Single(|call| {
            let [a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point] = call.get_inputs()?;
            let sums = multiply_integers(call, [a, b], [Some(a_zero), Some(b_zero)])?;
            let factor = align_rows(widen(a_scale)) * squeeze_scalar(widen(b_scale)) / align_rows(widen(scale));
            Ok(round_and_saturate(widen(sums) * factor, Some(align_rows(zero_point)), zero_point.dtype()))
        }),
        "ConvInteger" => {
            Single(|call| convolve_integers(call, call.get_inputs()?, [2, 3].map(|index| call.find_input(index))))
        }
        "QLinearConv" => Single(|call| {
            let [x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero_point] = call.get_inputs()?;
            let sums = add_channel_bias(
                convolve_integers(call, [x, weights], [Some(x_zero), Some(weight_zero)])?,
                call.find_input(8),
            );
            let factor = (x_scale * weight_scale / scale).append_axes(x.rank().saturating_sub(2));
            Ok(round_and_saturate(widen(sums) * factor, Some(zero_point), zero_point.dtype()))
        }),
        _ => return None,
    })
}

/// Returns `(x - zero_point) * scale`, in f32 unless the scale is f64.
pub fn dequantize<'f>(x: Tensor<'f>, scale: Tensor<'f>, zero_point: Option<Tensor<'f>>) -> Tensor<'f> {
    let scale = widen(scale);
    let x = x.convert(scale.dtype());
    zero_point.map_or(x, |zero_point| x - zero_point.convert(scale.dtype())) * scale
}

/// Converts the scaled float `x` to the integer type `dtype`.
pub fn round_and_saturate<'f>(x: Tensor<'f>, zero_point: Option<Tensor<'f>>, dtype: DType) -> Tensor<'f> {
    let (rounded, (min, max)) = (widen(x).round_even(), get_finite_range(dtype));
    zero_point
        .map_or(rounded, |zero_point| rounded + zero_point.convert(rounded.dtype()))
        .clamp(min, max)
        .convert(dtype)
}

/// Returns the u8 array, the scale and the zero point of `DynamicQuantizeLinear`.
pub fn quantize_dynamically(x: Tensor<'_>) -> [Tensor<'_>; 3] {
    let elements = x.reshape(&[x.elements()]);
    let [min, max] =
        [BinaryOp::Minimum, BinaryOp::Maximum].map(|op| elements.reduce(op, &[0]).reshape(&[]).binary(op, 0.0));
    let scale = max.ne(min).select((max - min) / f64::from(u8::MAX), 1.0);
    let zero_point = round_and_saturate(-min / scale, None, DType::U8);
    [round_and_saturate(x / scale, Some(zero_point), DType::U8), scale, zero_point]
}

/// The i32 matrix product of two 8-bit operands, each less its zero point. The dot takes the operands unchanged, and the
/// zero points are applied to its result through the sums of rows and columns.
pub fn multiply_integers<'f>(
    call: &Call<'_, 'f>,
    [a, b]: [Tensor<'f>; 2],
    zero_points: [Option<Tensor<'f>>; 2],
) -> Result<Tensor<'f>> {
    let is_byte = |x: Tensor<'f>| matches!(x.dtype(), DType::U8 | DType::I8) && x.rank() > 0;
    ensure!(is_byte(a) && is_byte(b), "expected arrays of 8-bit integers, found {} and {}", a.ty(), b.ty());
    let [mut a_zero, b_zero] =
        zero_points.map(|zero| zero.filter(|&zero| !call.is_zero(zero)).map(|zero| zero.convert(DType::I32)));
    let mut lhs = if a.rank() == 1 { a.insert_axis(0) } else { a };
    let rhs = if b.rank() == 1 { b.insert_axis(1) } else { b };
    if a.dtype() != b.dtype() {
        // Flipping the top bit converts between u8 and i8, with an offset of 128.
        lhs = lhs.bitcast(DType::U8).binary(BinaryOp::Xor, 128.0).bitcast(b.dtype());
        let offset = call.make_scalar(DType::I32, if b.dtype() == DType::U8 { 128.0 } else { -128.0 });
        a_zero = Some(a_zero.map_or(offset, |zero| zero + offset));
    }
    let (depth_axis, mut sums) = (lhs.rank() - 1, lhs.matmul(rhs, DType::I32));
    if let Some(zero) = a_zero.map(align_rows) {
        let column_sums = match call.node.column_sums {
            Some(id) => call.scope.get_binding(id)?.to_tensor()?,
            None => rhs.convert(DType::I32).sum(&[rhs.rank().saturating_sub(2)]),
        };
        sums = sums - zero * column_sums;
    }
    if let Some(zero) = b_zero {
        let row_sums = lhs.convert(DType::I32).sum(&[depth_axis]);
        sums = sums
            - a_zero.map_or(row_sums, |a_zero| row_sums - align_rows(a_zero) * lhs.extent(depth_axis) as f64) * zero;
    }
    // A vector operand has no axis in the result.
    let row_axis = sums.rank().saturating_sub(2);
    let sums = if b.rank() == 1 { sums.index_axis(row_axis + 1, 0) } else { sums };
    Ok(if a.rank() == 1 { sums.index_axis(row_axis, 0) } else { sums })
}

/// Converts an array of one element to a scalar.
pub fn squeeze_scalar(x: Tensor<'_>) -> Tensor<'_> {
    if x.elements() == 1 { x.reshape(&[]) } else { x }
}

/// Splits each byte of the u8 `x` into elements of `bits` bits along the last axis, least significant first.
pub fn unpack_bytes<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, bits: usize) -> Tensor<'f> {
    if bits == 8 {
        return x;
    }
    let shifts = (call.make_iota(8 / bits, 0) * bits as f64).convert(x.dtype());
    let elements = x.append_axes(1).binary(BinaryOp::ShiftRightLogical, shifts) & f64::from((1 << bits) - 1);
    elements.merge_axes(x.rank().saturating_sub(1)..x.rank() + 1)
}

/// Repeats a parameter of each block of `block_size` elements along `axis`, up to `extent`.
pub fn expand_blocks(parameter: Tensor<'_>, axis: usize, block_size: usize, extent: usize) -> Tensor<'_> {
    parameter.repeat(axis, block_size).slice(axis, 0..extent)
}

/// Reshapes a parameter of the left operand of a product, so that a vector has an element for each row.
fn align_rows(parameter: Tensor<'_>) -> Tensor<'_> {
    let parameter = squeeze_scalar(parameter);
    if parameter.rank() == 1 { parameter.append_axes(1) } else { parameter }
}

/// Reshapes a scale or a zero point of the tensor, of an axis or of each block, so that it broadcasts to `x`.
fn align_parameter<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, parameter: Tensor<'f>) -> Result<Tensor<'f>> {
    if parameter.elements() == 1 {
        return Ok(parameter.reshape(&[]));
    }
    let axis = call.get_axis(1, x.rank())?;
    Ok(match to_size(call.get_integer("block_size", 0))? {
        0 => parameter.append_axes(x.rank() - 1 - axis),
        block_size => expand_blocks(parameter, axis, block_size, x.extent(axis)),
    })
}

fn lower_quantize<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, scale] = call.get_inputs()?;
    let dtype = call.get_dtype("output_dtype", call.find_input(2).map_or(DType::U8, Tensor::dtype))?;
    let is_arithmetic_type = scale.dtype().is_float() && scale.dtype().bits() > 8;
    let precision = call.get_dtype("precision", if is_arithmetic_type { scale.dtype() } else { DType::F32 })?;
    let scaled = x.convert(precision) / align_parameter(call, x, scale)?.convert(precision);
    let zero_point = call.find_input(2).map(|zero_point| align_parameter(call, x, zero_point)).transpose()?;
    if !dtype.is_float() {
        return Ok(round_and_saturate(scaled, zero_point, dtype));
    }
    let shifted = zero_point.map_or(scaled, |zero_point| scaled + zero_point.convert(precision));
    Ok(convert_float(shifted, dtype, call.get_flag("saturate", true)))
}

fn convolve_integers<'f>(
    call: &Call<'_, 'f>,
    operands: [Tensor<'f>; 2],
    zero_points: [Option<Tensor<'f>>; 2],
) -> Result<Tensor<'f>> {
    let [x, weights] = [0, 1].map(|index| {
        let operand = operands[index].convert(DType::I32);
        let align = |zero: Tensor<'f>| zero.convert(DType::I32).append_axes(operand.rank().saturating_sub(1));
        zero_points[index].map_or(operand, |zero| operand - align(zero))
    });
    convolve(call, x, weights)
}
