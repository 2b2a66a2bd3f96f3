//! Normalisations. Narrow floats are computed in f32 and rounded once.

use ferro_ir::{BinaryOp, Dims, WindowAxis, complement_axes};

use super::Lowering::{self, Multiple, Single};
use super::elementwise::widen;
use super::pooling::reduce_window;
use super::reduction::compute_norm;
use crate::call::{Call, normalize_axes};
use crate::error::{Result, ensure};
use crate::scope::Tensor;

const DEFAULT_EPSILON: f32 = 1e-5;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "LayerNormalization" => Multiple(|call| lower_layer_norm(call, true)),
        // ONNX Runtime registers `SimplifiedLayerNormalization` in the standard domain.
        "RMSNormalization" | "SimplifiedLayerNormalization" => Multiple(|call| lower_layer_norm(call, false)),
        "BatchNormalization" => Multiple(lower_batch_norm),
        "InstanceNormalization" => Single(|call| lower_group_norm(call, call.get_input(0)?.extent(1))),
        "GroupNormalization" => Single(|call| lower_group_norm(call, call.get_count("num_groups", None)?)),
        "MeanVarianceNormalization" => Single(|call| {
            let x = call.get_input(0)?;
            let axes = normalize_axes(call.find_integers("axes").unwrap_or(&[0, 2, 3]), x.rank())?;
            let moments = Moments::compute(widen(x), &if axes.is_empty() { (0..x.rank()).collect() } else { axes });
            Ok((moments.centered / (moments.variance.sqrt() + call.get_float("epsilon", 1e-9))).convert(x.dtype()))
        }),
        "LpNormalization" => Single(|call| {
            let x = call.get_input(0)?;
            let axis = call.get_axis(-1, x.rank())?;
            let norm = compute_norm(widen(x), call.get_integer("p", 2) as f64, |x| x.sum(&[axis]));
            Ok(norm.ne(0.0).select(widen(x) / norm, 0.0).convert(x.dtype()))
        }),
        "LRN" => Single(lower_local_response_norm),
        _ => return None,
    })
}

/// The statistics of an array over some axes, which they keep with extent 1.
pub struct Moments<'f> {
    mean: Tensor<'f>,
    centered: Tensor<'f>,
    variance: Tensor<'f>,
}

impl<'f> Moments<'f> {
    pub fn compute(x: Tensor<'f>, axes: &[usize]) -> Self {
        let mean = x.mean(axes);
        Self { mean, ..Self::compute_about_zero(x - mean, axes) }
    }

    pub fn compute_about_zero(x: Tensor<'f>, axes: &[usize]) -> Self {
        let variance = (x * x).mean(axes);
        Self { mean: variance.constant(0.0), centered: x, variance }
    }

    pub fn normalize(&self, epsilon: f64, scale: Tensor<'f>, bias: Option<Tensor<'f>>) -> Tensor<'f> {
        let dtype = self.centered.dtype();
        let scaled = self.centered * (self.variance + epsilon).rsqrt() * scale.convert(dtype);
        bias.map_or(scaled, |bias| scaled + bias.convert(dtype))
    }

    /// The mean and the inverse standard deviation.
    pub fn list_statistics(&self, epsilon: f64) -> [Tensor<'f>; 2] {
        [self.mean, (self.variance + epsilon).rsqrt()]
    }
}

fn lower_layer_norm<'f>(call: &Call<'_, 'f>, subtracts_mean: bool) -> Result<Vec<Tensor<'f>>> {
    let [x, scale] = call.get_inputs()?;
    let axes: Dims = (call.get_axis(-1, x.rank())?..x.rank()).collect();
    let moments = if subtracts_mean { Moments::compute } else { Moments::compute_about_zero }(widen(x), &axes);
    let (epsilon, stash_dtype) =
        (call.get_float("epsilon", DEFAULT_EPSILON), call.get_dtype("stash_type", ferro_ir::DType::F32)?);
    let output = moments.normalize(epsilon, scale, call.find_input(2)).convert(scale.dtype());
    let [mean, inverse_deviation] = moments.list_statistics(epsilon).map(|statistic| statistic.convert(stash_dtype));
    Ok(if subtracts_mean { vec![output, mean, inverse_deviation] } else { vec![output, inverse_deviation] })
}

fn lower_batch_norm<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let [x, scale, bias, mean, variance] = call.get_inputs()?;
    let (wide, epsilon) = (widen(x), call.get_float("epsilon", DEFAULT_EPSILON));
    let align =
        |vector: Tensor<'f>| vector.convert(wide.dtype()).append_axes(x.rank().saturating_sub(1 + vector.rank()));
    if !call.get_flag("training_mode", false) {
        let factor = align(scale) * (align(variance) + epsilon).rsqrt();
        return Ok(vec![((wide - align(mean)) * factor + align(bias)).convert(x.dtype())]);
    }
    let (moments, momentum) =
        (Moments::compute(wide, &complement_axes(x.rank(), &[&[1]])), call.get_float("momentum", 0.9));
    let update = |running: Tensor<'f>, current: Tensor<'f>| {
        (align(running) * momentum + current * (1.0 - momentum)).reshape(&running.shape()).convert(running.dtype())
    };
    let output = moments.normalize(epsilon, align(scale), Some(align(bias))).convert(x.dtype());
    Ok(vec![output, update(mean, moments.mean), update(variance, moments.variance)])
}

/// The scale and the bias have an element for each channel or, in opset 18, for each group.
fn lower_group_norm<'f>(call: &Call<'_, 'f>, group_count: usize) -> Result<Tensor<'f>> {
    let [x, scale, bias] = call.get_inputs()?;
    let groups = widen(x).split_axis(1, group_count);
    let moments = Moments::compute(groups, &(2..groups.rank()).collect::<Dims>());
    let [scale, bias] =
        [scale, bias].map(|vector| vector.split_axis(0, group_count).append_axes(x.rank().saturating_sub(2)));
    Ok(moments
        .normalize(call.get_float("epsilon", DEFAULT_EPSILON), scale, Some(bias))
        .reshape(&x.shape())
        .convert(x.dtype()))
}

fn lower_local_response_norm<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, size) = (call.get_input(0)?, call.get_count("size", None)?);
    ensure!(x.rank() >= 2, "{} has no channel axis", x.ty());
    let (wide, mut window) = (widen(x), vec![WindowAxis::UNIT; x.rank()]);
    window[1] = WindowAxis { size, pad_low: (size as i64 - 1) / 2, pad_high: size as i64 / 2, ..WindowAxis::UNIT };
    let sum = reduce_window(call, wide * wide, &window, BinaryOp::Add);
    let base = sum * (call.get_float("alpha", 1e-4) / size as f64) + call.get_float("bias", 1.0);
    Ok((wide / base.binary(BinaryOp::Power, call.get_float("beta", 0.75))).convert(x.dtype()))
}
