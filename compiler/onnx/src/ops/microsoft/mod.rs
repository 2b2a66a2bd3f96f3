//! The operators of ONNX Runtime's domain `com.microsoft`. This module has the fused float operators.

pub mod attention;
pub mod quantized;

use ferro_ir::DType;

use super::Lowering::{self, Multiple, Single};
use super::convolution::{add_channel_bias, convolve};
use super::elementwise::{apply_activation, gelu, swish, widen};
use super::matmul::{lower_gemm, scale_by_attribute, transpose_if};
use super::normalization::Moments;
use crate::call::{Call, get_shape, normalize_axis};
use crate::error::Result;
use crate::scope::Tensor;

const DEFAULT_EPSILON: f32 = 1e-12;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Gelu" | "BiasGelu" => Single(|call| Ok(gelu(add_optional(call.get_input(0)?, call.find_input(1)), false))),
        "FastGelu" => Single(|call| Ok(gelu(add_optional(call.get_input(0)?, call.find_input(1)), true))),
        "QuickGelu" => Single(|call| {
            call.get_inputs().map(|[x]| swish(widen(x), call.get_float("alpha", 1.702)).convert(x.dtype()))
        }),
        "SkipLayerNormalization" => Multiple(|call| lower_skip_layer_norm(call, true)),
        "SkipSimplifiedLayerNormalization" => Multiple(|call| lower_skip_layer_norm(call, false)),
        "EmbedLayerNormalization" => Multiple(|call| {
            let parameters = [call.get_input(5)?, call.get_input(6)?];
            embed_and_normalize(
                call,
                |index, ids| Ok(call.get_input(index)?.take(0, ids)),
                parameters,
                call.find_input(8),
            )
        }),
        "FusedMatMul" | "TransposeMatMul" => Single(|call| {
            let [a, b] = call.get_inputs()?;
            let [a, b] = [(a, "transBatchA", "transA"), (b, "transBatchB", "transB")].map(|(x, batch_flag, flag)| {
                transpose_if(
                    call,
                    flag,
                    if call.get_flag(batch_flag, false) { x.move_axis(0, x.rank().saturating_sub(2)) } else { x },
                )
            });
            Ok(scale_by_attribute(call, "alpha", a.matmul(b, a.dtype())))
        }),
        "FusedGemm" => Single(|call| {
            let find_parameter = &mut |name: &str| call.find_float(&format!("activation_{name}"));
            apply_activation(call.get_string("activation", ""), lower_gemm(call)?, find_parameter)
                .ok_or_else(|| call.reject_attribute("activation"))
        }),
        "FusedConv" => Single(lower_fused_convolution),
        _ => return None,
    })
}

fn add_optional<'f>(x: Tensor<'f>, addend: Option<Tensor<'f>>) -> Tensor<'f> {
    addend.map_or(x, |addend| x + addend)
}

fn lower_skip_layer_norm<'f>(call: &Call<'_, 'f>, subtracts_mean: bool) -> Result<Vec<Tensor<'f>>> {
    let [x, skip, scale] = call.get_inputs()?;
    let (offset, bias) =
        if subtracts_mean { (call.find_input(3), call.find_input(4)) } else { (None, call.find_input(3)) };
    let (sum, epsilon) =
        (add_optional(widen(x) + widen(skip), bias.map(widen)), call.get_float("epsilon", DEFAULT_EPSILON));
    let moments = if subtracts_mean { Moments::compute } else { Moments::compute_about_zero }(
        sum,
        &[normalize_axis(-1, sum.rank())?],
    );
    let [mean, inverse_deviation] = moments.list_statistics(epsilon);
    Ok(vec![
        moments.normalize(epsilon, scale, offset).convert(x.dtype()),
        mean,
        inverse_deviation,
        sum.convert(x.dtype()),
    ])
}

/// The outputs of `EmbedLayerNormalization`. `look_up` gathers rows of the table that is the input with a given index.
fn embed_and_normalize<'f>(
    call: &Call<'_, 'f>,
    look_up: impl Fn(usize, Tensor<'f>) -> Result<Tensor<'f>>,
    [scale, bias]: [Tensor<'f>; 2],
    positions: Option<Tensor<'f>>,
) -> Result<Vec<Tensor<'f>>> {
    let tokens = call.get_input(0)?;
    let [batch, length] = get_shape(tokens)?;
    let sum = widen(look_up(2, tokens)?) + widen(look_up(3, positions.unwrap_or_else(|| call.make_iota(length, 0)))?);
    let sum = add_optional(sum, call.find_input(1).map(|segments| look_up(4, segments)).transpose()?.map(widen));
    let output = Moments::compute(sum, &[2]).normalize(call.get_float("epsilon", DEFAULT_EPSILON), scale, Some(bias));
    let count_tokens = |mask: Tensor<'f>| mask.eq(1.0).convert(DType::I32).sum(&[1]).reshape(&[batch]);
    let lengths = call.find_input(7).map_or_else(|| call.make_zeros(DType::I32, &[batch]), count_tokens);
    Ok(vec![output.convert(scale.dtype()), lengths, sum.convert(scale.dtype())])
}

fn lower_fused_convolution<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, weights] = call.get_inputs()?;
    let sum = add_optional(add_channel_bias(convolve(call, x, weights)?, call.find_input(2)), call.find_input(3));
    match (call.get_string("activation", ""), call.find_floats("activation_params").unwrap_or(&[])) {
        ("", _) => Ok(sum),
        ("Clip", &[min, max]) => Ok(sum.clamp(f64::from(min), f64::from(max))),
        (name, parameters) => {
            let find_parameter =
                &mut |name: &str| parameters.get(usize::from(name != "alpha")).map(|&value| value.into());
            apply_activation(name, sum, find_parameter).ok_or_else(|| call.reject_attribute("activation"))
        }
    }
}
