//! Convolutions, and the window attributes that they share with pooling.

use ferro_ir::{BinaryOp, Convolution, Dims, MAX_BYTES, OpKind, Precision, WindowAxis};

use super::Lowering::{self, Multiple, Single};
use super::elementwise::{swish, widen};
use super::indexing::scatter;
use crate::call::{Call, get_shape, to_sizes};
use crate::error::{Result, bail, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Conv" => Single(|call| {
            let [x, weights] = call.get_inputs()?;
            Ok(add_channel_bias(convolve(call, x, weights)?, call.find_input(2)))
        }),
        "ConvTranspose" => Single(lower_transposed_convolution),
        "CausalConvWithState" => Multiple(lower_causal_convolution),
        "Col2Im" => Single(lower_col2im),
        _ => return None,
    })
}

/// Convolves `x` and `weights` as the attributes of `Conv` specify.
pub fn convolve<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, weights: Tensor<'f>) -> Result<Tensor<'f>> {
    let window = parse_window(call, &get_spatial_shape(x)?, &get_spatial_shape(weights)?)?;
    Ok(emit_convolution(x, weights, window, call.get_count("group", Some(1))?))
}

pub fn add_channel_bias<'f>(x: Tensor<'f>, bias: Option<Tensor<'f>>) -> Tensor<'f> {
    bias.map_or(x, |bias| x + bias.append_axes(x.rank().saturating_sub(2)))
}

/// The extents after the batch and the channel axis.
pub fn get_spatial_shape(x: Tensor<'_>) -> Result<Dims> {
    ensure!(x.rank() >= 3, "{} has no spatial axis", x.ty());
    Ok(x.shape()[2..].into())
}

/// Reads `strides`, `dilations`, `pads` and `auto_pad`, for a window of `sizes` over axes of `extents`.
pub fn parse_window(call: &Call, extents: &[usize], sizes: &[usize]) -> Result<Vec<WindowAxis>> {
    let rank = extents.len();
    ensure!(sizes.len() == rank, "the kernel shape {sizes:?} does not match the spatial shape {extents:?}");
    let (strides, dilations) = (call.get_sizes("strides", rank, 1)?, call.get_sizes("dilations", rank, 1)?);
    let pads = call.get_sizes("pads", 2 * rank, 0)?;
    let parse_axis = |axis: usize| {
        let (size, stride, window_dilation) = (sizes[axis], strides[axis], dilations[axis]);
        let is_valid = size.min(stride).min(window_dilation) > 0 && size.saturating_mul(window_dilation) <= MAX_BYTES;
        ensure!(is_valid, "a window has size {size}, stride {stride} and dilation {window_dilation}");
        let window = WindowAxis { size, stride, window_dilation, ..WindowAxis::UNIT };
        let last_start = extents[axis].saturating_sub(1) / stride * stride;
        let total = (last_start as i64 + get_span(&window) - extents[axis] as i64).max(0);
        let (pad_low, pad_high) = match call.get_string("auto_pad", "NOTSET") {
            "NOTSET" | "" => (pads[axis] as i64, pads[axis + rank] as i64),
            "VALID" => (0, 0),
            "SAME_UPPER" => (total / 2, total - total / 2),
            "SAME_LOWER" => (total - total / 2, total / 2),
            _ => return Err(call.reject_attribute("auto_pad")),
        };
        Ok(WindowAxis { pad_low, pad_high, ..window })
    };
    (0..rank).map(parse_axis).collect()
}

/// The extent of the dilated window.
pub fn get_span(window: &WindowAxis) -> i64 {
    ((window.size - 1) * window.window_dilation + 1) as i64
}

/// For each spatial axis, the i64 input coordinate of each window element. The coordinates broadcast to the window's
/// sizes followed by the number of windows along each axis.
pub fn list_window_coordinates<'f>(
    call: &Call<'_, 'f>,
    extents: &[usize],
    window: &[WindowAxis],
) -> Result<Vec<Tensor<'f>>> {
    let rank = window.len();
    let get_coordinate = |(axis, window): (usize, &WindowAxis)| {
        let last_start = extents[axis] as i64 + window.pad_low + window.pad_high - get_span(window);
        ensure!(last_start >= 0, "the window exceeds the padded extent of spatial axis {axis}");
        let starts = call.make_iota(last_start as usize / window.stride + 1, rank - 1 - axis) * window.stride as f64;
        Ok(call.make_iota(window.size, 2 * rank - 1 - axis) * window.window_dilation as f64
            + (starts - window.pad_low as f64))
    };
    window.iter().enumerate().map(get_coordinate).collect()
}

fn emit_convolution<'f>(
    x: Tensor<'f>,
    weights: Tensor<'f>,
    window: Vec<WindowAxis>,
    feature_groups: usize,
) -> Tensor<'f> {
    let axes: Dims = (0..window.len() + 2).collect();
    let (input_axes, kernel_axes, output_axes) = (axes.clone(), axes.clone(), axes);
    let conv = Convolution {
        input_axes,
        kernel_axes,
        output_axes,
        window,
        feature_groups,
        batch_groups: 1,
        precision: Precision::Full,
    };
    x.apply(OpKind::Convolution { conv: Box::new(conv), result: x.dtype() }, &[weights])
}

fn lower_transposed_convolution<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, weights] = call.get_inputs()?;
    let (extents, group_count) = (get_spatial_shape(x)?, call.get_count("group", Some(1))?);
    let (rank, auto_pad) = (extents.len(), call.get_string("auto_pad", "NOTSET"));
    let output_padding = call.get_sizes("output_padding", rank, 0)?;
    let output_shape = call
        .find_integers("output_shape")
        .map(|shape| to_sizes(&shape[shape.len().saturating_sub(rank)..]))
        .transpose()?;
    let mut window = parse_window(call, &extents, &get_spatial_shape(weights)?)?;
    for (axis, window) in window.iter_mut().enumerate() {
        ensure!(extents[axis].saturating_mul(window.stride) <= MAX_BYTES, "the output of {} is too large", x.ty());
        let (extent, stride, span) = (extents[axis] as i64, window.stride as i64, get_span(window));
        let requested_extent = match &output_shape {
            Some(shape) => shape.get(axis).map(|&extent| extent as i64),
            None => auto_pad.starts_with("SAME").then_some(extent * stride),
        };
        let (mut crop_low, mut crop_high) = (window.pad_low, window.pad_high);
        if let Some(requested_extent) = requested_extent {
            let total = (extent - 1) * stride + span + output_padding[axis] as i64 - requested_extent;
            crop_low = (total.max(0) + i64::from(auto_pad != "SAME_UPPER")) / 2;
            crop_high = total - crop_low;
        }
        let (pad_low, pad_high) = (span - 1 - crop_low, span - 1 - crop_high + output_padding[axis] as i64);
        *window = WindowAxis { stride: 1, base_dilation: window.stride, pad_low, pad_high, ..*window };
    }
    let kernel =
        weights.split_axis(0, group_count).move_axis(2, 1).merge_axes(0..2).reverse(&(2..rank + 2).collect::<Dims>());
    Ok(add_channel_bias(emit_convolution(x, kernel, window, group_count), call.find_input(2)))
}

fn lower_causal_convolution<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let [x, weights] = call.get_inputs()?;
    let ([batch, channels, length], [_, _, size]) = (get_shape(x)?, get_shape(weights)?);
    let window = WindowAxis { size, window_dilation: call.get_count("dilation", Some(1))?, ..WindowAxis::UNIT };
    let history = size.saturating_sub(1).saturating_mul(window.window_dilation);
    let past = call.find_input(3).unwrap_or_else(|| call.make_zeros(x.dtype(), &[batch, channels, history]));
    let samples = past.concatenate(&[x], 2);
    let output = add_channel_bias(
        emit_convolution(widen(samples), widen(weights), vec![window], channels),
        call.find_input(2).map(widen),
    );
    let output = match call.get_string("activation", "none") {
        "none" => output,
        "silu" | "swish" => swish(output, 1.0),
        _ => return Err(call.reject_attribute("activation")),
    };
    Ok(vec![output.convert(x.dtype()), samples.slice(2, length..samples.extent(2))])
}

fn lower_col2im<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let (extents, sizes) = (to_sizes(&call.get_static_integers(1)?)?, to_sizes(&call.get_static_integers(2)?)?);
    let coordinates = list_window_coordinates(call, &extents, &parse_window(call, &extents, &sizes)?)?;
    let Some(column_shape) = coordinates.iter().copied().reduce(|a, b| a + b).map(Tensor::shape) else {
        bail!("the image has no axis")
    };
    let [batch, rows, _] = get_shape(x)?;
    let channels = sizes.iter().fold(rows, |channels, size| channels / size);
    let leading = [batch, channels];
    let indices = [0, 1].map(|axis| call.make_iota(leading[axis], column_shape.len() + 1 - axis));
    let (image, columns) = (
        call.make_zeros(x.dtype(), &[&leading, &extents[..]].concat()),
        x.reshape(&[&leading, &column_shape[..]].concat()),
    );
    scatter(call, image, &[&indices, &coordinates[..]].concat(), columns, Some(BinaryOp::Add))
}
