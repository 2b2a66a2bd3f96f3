//! The quantised operators of `com.microsoft`.

use ferro_ir::{BinaryOp, DType};

use super::{add_optional, embed_and_normalize};
use crate::call::{Call, normalize_axis};
use crate::error::{Error, Result, ensure};
use crate::ops::Lowering::{self, Multiple, Single};
use crate::ops::indexing::gather;
use crate::ops::matmul::{scale_by_attribute, transpose_if};
use crate::ops::pooling::{compute_average_pool, list_spatial_axes};
use crate::ops::quantization::{
    self, dequantize, expand_blocks, multiply_integers, quantize_dynamically, round_and_saturate, squeeze_scalar,
    unpack_bytes,
};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "QuantizeLinear" | "DequantizeLinear" => return quantization::find_lowering(op_type),
        "MatMulNBits" => Single(lower_matmul_n_bits),
        "GatherBlockQuantized" => Single(lower_gather_block_quantized),
        "DynamicQuantizeMatMul" => Single(|call| {
            let [a, b, b_scale] = call.get_inputs()?;
            let [a, a_scale, a_zero] = quantize_dynamically(a);
            Ok(add_optional(
                multiply_to_float(call, [a, b], [a_scale, b_scale], [Some(a_zero), call.find_input(3)])?,
                call.find_input(4),
            ))
        }),
        "MatMulIntegerToFloat" => Single(|call| {
            let [a, b, a_scale, b_scale] = call.get_inputs()?;
            Ok(add_optional(
                multiply_to_float(call, [a, b], [a_scale, b_scale], [4, 5].map(|index| call.find_input(index)))?,
                call.find_input(6),
            ))
        }),
        "QGemm" => Single(lower_quantized_gemm),
        "QEmbedLayerNormalization" => Multiple(|call| {
            // The scale and the zero point of each table or parameter follow it by 6 and 11 inputs.
            let restore = |index: usize, x| Ok(dequantize(x, call.get_input(index + 6)?, call.find_input(index + 11)));
            let parameters = [restore(5, call.get_input(5)?)?, restore(6, call.get_input(6)?)?];
            embed_and_normalize(
                call,
                |index, ids| restore(index, call.get_input(index)?.take(0, ids)),
                parameters,
                None,
            )
        }),
        "QLinearAdd" => Single(|call| requantize(call, dequantize_input(call, 0)? + dequantize_input(call, 3)?, 6)),
        "QLinearMul" => Single(|call| requantize(call, dequantize_input(call, 0)? * dequantize_input(call, 3)?, 6)),
        "QLinearSigmoid" => Single(|call| requantize(call, dequantize_input(call, 0)?.logistic(), 3)),
        "QLinearLeakyRelu" => Single(|call| {
            let x = dequantize_input(call, 0)?;
            requantize(call, x.lt(0.0).select(x * call.get_float("alpha", 0.01), x), 3)
        }),
        "QLinearSoftmax" => Single(|call| {
            let x = dequantize_input(call, 0)?;
            let axis = call.get_axis(-1, x.rank())?;
            let end = if call.get_integer("opset", 13) < 13 { x.rank() } else { axis + 1 };
            requantize(call, x.softmax(&(axis..end).collect::<Vec<_>>()), 3)
        }),
        "QLinearGlobalAveragePool" => Single(|call| pool_quantized(call, |x| Ok(x.mean(&list_spatial_axes(x))))),
        "QLinearAveragePool" => Single(|call| pool_quantized(call, |x| compute_average_pool(call, x))),
        "QLinearConcat" => Single(|call| {
            let first = dequantize_input(call, 2)?;
            let others = (5..call.inputs.len())
                .step_by(3)
                .map(|index| dequantize_input(call, index))
                .collect::<Result<Vec<_>>>()?;
            requantize(call, first.concatenate(&others, call.get_axis(0, first.rank())?), 0)
        }),
        _ => return None,
    })
}

/// The product of two quantised operands, in the dtype of their scales.
pub fn multiply_to_float<'f>(
    call: &Call<'_, 'f>,
    operands: [Tensor<'f>; 2],
    scales: [Tensor<'f>; 2],
    zero_points: [Option<Tensor<'f>>; 2],
) -> Result<Tensor<'f>> {
    let [a_scale, b_scale] = scales.map(|scale| squeeze_scalar(scale).convert(DType::F32));
    Ok(dequantize(multiply_integers(call, operands, zero_points)?, a_scale * b_scale, None).convert(scales[0].dtype()))
}

/// Dequantises the input `index`, whose scale and zero point are the next two inputs.
fn dequantize_input<'f>(call: &Call<'_, 'f>, index: usize) -> Result<Tensor<'f>> {
    Ok(dequantize(
        call.get_input(index)?,
        squeeze_scalar(call.get_input(index + 1)?),
        call.find_input(index + 2).map(squeeze_scalar),
    ))
}

/// Quantises `x` with the scale that is the input `scale_index`, and the zero point that follows it.
fn requantize<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, scale_index: usize) -> Result<Tensor<'f>> {
    let zero_point = call.find_input(scale_index + 1).map(squeeze_scalar);
    let dtype = zero_point.unwrap_or(call.get_input(0)?).dtype();
    Ok(round_and_saturate(x / squeeze_scalar(call.get_input(scale_index)?), zero_point, dtype))
}

fn pool_quantized<'f>(call: &Call<'_, 'f>, pool: impl FnOnce(Tensor<'f>) -> Result<Tensor<'f>>) -> Result<Tensor<'f>> {
    let x = dequantize_input(call, 0)?;
    let channel_axis = normalize_axis(if call.get_flag("channels_last", false) { -1 } else { 1 }, x.rank())?;
    requantize(call, pool(x.move_axis(channel_axis, 1))?.move_axis(1, channel_axis), 3)
}

fn lower_quantized_gemm<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = call.get_inputs()?;
    let operands = [transpose_if(call, "transA", a), transpose_if(call, "transB", b)];
    let sums = add_optional(multiply_integers(call, operands, [Some(a_zero), Some(b_zero)])?, call.find_input(6));
    let product = dequantize(sums, scale_by_attribute(call, "alpha", a_scale * b_scale), None);
    if call.find_input(7).is_some() { requantize(call, product, 7) } else { Ok(product) }
}

fn get_bit_count(call: &Call) -> Result<usize> {
    let bits = call.get_count("bits", Some(4))?;
    if matches!(bits, 2 | 4 | 8) {
        Ok(bits)
    } else {
        Err(Error::unsupported(format!("`bits` = {bits} is not supported")))
    }
}

/// The weights are `[N, blocks, bytes]`. They are dequantised in that layout, as the operand of a float dot.
fn lower_matmul_n_bits<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [a, packed, scales] = call.get_inputs()?;
    let (depth, columns, bits) = (call.get_count("K", None)?, call.get_count("N", None)?, get_bit_count(call)?);
    let block_size = call.get_count("block_size", None)?;
    let block_count = depth.div_ceil(block_size);
    let split_columns = |x: Tensor<'f>| x.reshape(&[columns, x.elements() / columns]);
    let zero_points = match call.find_input(3).map(split_columns) {
        Some(zero_points) if zero_points.dtype() == DType::U8 => {
            unpack_bytes(call, zero_points, bits).slice(1, 0..block_count)
        }
        Some(zero_points) => zero_points,
        None => call.make_scalar(DType::U8, f64::from(1 << (bits - 1))).broadcast_to(&[columns, block_count]),
    };
    let (codes, parameters) = (unpack_bytes(call, split_columns(packed), bits), [split_columns(scales), zero_points]);
    let weights = if let Some(block_indices) = call.find_input(4) {
        let [scales, zero_points] = parameters.map(|parameter| parameter.take(1, block_indices.slice(0, 0..depth)));
        dequantize(codes.slice(1, 0..depth), scales, Some(zero_points))
    } else {
        let [scales, zero_points] = parameters.map(|parameter| parameter.append_axes(1));
        dequantize(codes.split_axis(1, block_count), scales, Some(zero_points)).merge_axes(1..3).slice(1, 0..depth)
    };
    Ok(add_optional(a.matmul(weights.convert(a.dtype()).move_axis(1, 0), a.dtype()), call.find_input(5)))
}

fn lower_gather_block_quantized<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [table, indices, scales] = call.get_inputs()?;
    let get_axis = |name, default| normalize_axis(call.get_integer(name, default), table.rank());
    let (gather_axis, block_axis) = (get_axis("gather_axis", 0)?, get_axis("quantize_axis", 1)?);
    let (block_size, is_packed, bits) =
        (call.get_count("block_size", Some(128))?, table.dtype() == DType::U8, get_bit_count(call)?);
    let unpack = |x: Tensor<'f>| if is_packed { unpack_bytes(call, x, bits) } else { x };
    let codes = unpack(table);
    let default_zero_point =
        is_packed.then(|| call.make_scalar(DType::U8, 1.0).binary(BinaryOp::ShiftLeft, (bits - 1) as f64));
    let gather_parameter = |x: Tensor<'f>| {
        gather(expand_blocks(x, block_axis, block_size, codes.extent(block_axis)), gather_axis, indices)
    };
    ensure!(scales.rank() == table.rank(), "the scales {} do not match {}", scales.ty(), table.ty());
    let zero_points =
        call.find_input(3).map(|zero_points| gather_parameter(unpack(zero_points))).or(default_zero_point);
    Ok(dequantize(gather(codes, gather_axis, indices), gather_parameter(scales), zero_points).convert(scales.dtype()))
}
