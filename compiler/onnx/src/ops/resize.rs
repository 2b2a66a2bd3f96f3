//! `Resize` and `Upsample`, as a weighted sum of gathers along one axis at a time.

use ferro_ir::{DType, Dims};

use super::Lowering::{self, Single};
use super::elementwise::widen;
use crate::call::{Call, normalize_axes, to_size, to_sizes};
use crate::error::{Result, bail, ensure};
use crate::scope::Tensor;

/// The limit on the indices that are computed for one axis.
const MAX_TABLE_ENTRIES: usize = 1 << 22;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    matches!(op_type, "Resize" | "Upsample").then_some(Single(lower_resize))
}

/// Keys' cubic convolution kernel with the coefficient `a`, as polynomials in the distance: that below 1, and that from
/// 1 to 2. The highest power is first.
pub fn get_cubic_polynomials(a: f64) -> [[f64; 4]; 2] {
    [[a + 2.0, -(a + 3.0), 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a]]
}

struct ResizedAxis {
    axis: usize,
    input_extent: usize,
    output_extent: usize,
    scale: f64,
    /// The start and the end of the region of interest, as fractions of the input.
    region: [f64; 2],
}

fn lower_resize<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let is_nearest = call.get_string("mode", "nearest") == "nearest";
    let mut result = if is_nearest { x } else { widen(x) };
    let mut masks = Vec::new();
    for axis in parse_axes(call, x)? {
        ensure!(axis.output_extent <= MAX_TABLE_ENTRIES, "an output extent of {} is too large", axis.output_extent);
        let coordinates = (0..axis.output_extent)
            .map(|index| map_coordinate(call, &axis, index as f64))
            .collect::<Result<Vec<_>>>()?;
        if axis.scale == 1.0 && coordinates.iter().copied().eq((0..axis.input_extent).map(|index| index as f64)) {
            continue;
        }
        result = if is_nearest {
            take_nearest(call, result, &axis, &coordinates)?
        } else {
            interpolate(call, result, &axis, &coordinates)?
        };
        if get_transformation(call) == "tf_crop_and_resize" {
            let is_outside = coordinates
                .iter()
                .map(|&coordinate| f64::from(coordinate < 0.0 || coordinate > axis.input_extent as f64 - 1.0));
            masks.push(
                call.make_floats(DType::Bool, &[axis.output_extent], is_outside).append_axes(x.rank() - 1 - axis.axis),
            );
        }
    }
    let result = masks
        .into_iter()
        .fold(result, |result, mask| result.replace_where(mask, call.get_float("extrapolation_value", 0.0)));
    Ok(if is_nearest || x.dtype().is_float() { result } else { result.round_even() }.convert(x.dtype()))
}

/// Whether the operator has only the inputs and attributes of `Upsample`.
fn is_legacy(call: &Call) -> bool {
    call.node.op_type == "Upsample" || call.node.version < 11
}

fn get_transformation<'c>(call: &Call<'c, '_>) -> &'c str {
    call.get_string("coordinate_transformation_mode", if is_legacy(call) { "asymmetric" } else { "half_pixel" })
}

fn parse_axes(call: &Call, x: Tensor<'_>) -> Result<Vec<ResizedAxis>> {
    let axes = call.find_integers("axes").map_or(Ok((0..x.rank()).collect()), |axes| normalize_axes(axes, x.rank()))?;
    let extents: Vec<f64> = axes.iter().map(|&axis| x.extent(axis) as f64).collect();
    let mut scales = match call.find_floats("scales") {
        Some(scales) => scales.iter().map(|&scale| scale.into()).collect(),
        None => call.find_static_floats(if is_legacy(call) { 1 } else { 2 })?.unwrap_or_default(),
    };
    let mut sizes = to_sizes(&call.find_static_integers(3)?.unwrap_or_default())?;
    ensure!(
        scales.len() + sizes.len() == axes.len(),
        "expected {} scales or sizes, found {scales:?} and {sizes:?}",
        axes.len()
    );
    if sizes.is_empty() {
        // The product is rounded to f32, so that 0.7 of 10 elements is 7.
        sizes = extents
            .iter()
            .zip(&scales)
            .map(|(extent, scale)| to_size((extent * scale) as f32 as i64))
            .collect::<Result<Dims>>()?;
    } else {
        ensure!(scales.is_empty(), "both `scales` and `sizes` are given");
        scales = sizes.iter().zip(&extents).map(|(&size, extent)| size as f64 / extent).collect();
        let common_scale = match call.get_string("keep_aspect_ratio_policy", "stretch") {
            "stretch" => None,
            "not_larger" => scales.iter().copied().reduce(f64::min),
            "not_smaller" => scales.iter().copied().reduce(f64::max),
            _ => return Err(call.reject_attribute("keep_aspect_ratio_policy")),
        };
        if let Some(scale) = common_scale {
            scales.fill(scale);
            sizes = extents.iter().map(|extent| (extent * scale).round() as usize).collect();
        }
    }
    let mut region = [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat();
    if get_transformation(call) == "tf_crop_and_resize" {
        region = call.find_static_floats(1)?.unwrap_or(region);
        ensure!(region.len() == 2 * axes.len(), "`roi` must have {} elements, found {region:?}", 2 * axes.len());
    }
    let describe_axis = |index: usize| ResizedAxis {
        axis: axes[index],
        input_extent: extents[index] as usize,
        output_extent: sizes[index],
        scale: scales[index],
        region: [region[index], region[index + axes.len()]],
    };
    Ok((0..axes.len()).map(describe_axis).collect())
}

/// The input coordinate of the output element at `index`.
fn map_coordinate(call: &Call, axis: &ResizedAxis, index: f64) -> Result<f64> {
    let (input, output, [start, end]) = (axis.input_extent as f64, axis.output_extent as f64, axis.region);
    let half_pixel = (index + 0.5) / axis.scale - 0.5;
    Ok(match get_transformation(call) {
        "pytorch_half_pixel" | "align_corners" if output == 1.0 => 0.0,
        "half_pixel" | "pytorch_half_pixel" => half_pixel,
        "half_pixel_symmetric" => half_pixel + (input - output / axis.scale) / 2.0,
        "tf_half_pixel_for_nn" => half_pixel + 0.5,
        "asymmetric" => index / axis.scale,
        "tf_crop_and_resize" if output == 1.0 => (start + end) / 2.0 * (input - 1.0),
        "align_corners" | "tf_crop_and_resize" => {
            start * (input - 1.0) + index * (end - start) * (input - 1.0) / (output - 1.0)
        }
        _ => return Err(call.reject_attribute("coordinate_transformation_mode")),
    })
}

fn take_nearest<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, axis: &ResizedAxis, coordinates: &[f64]) -> Result<Tensor<'f>> {
    let legacy_mode = if axis.scale < 1.0 { "ceil" } else { "floor" };
    let round: fn(f64) -> f64 =
        match call.get_string("nearest_mode", if is_legacy(call) { legacy_mode } else { "round_prefer_floor" }) {
            "round_prefer_floor" => |coordinate| (coordinate - 0.5).ceil(),
            "round_prefer_ceil" => |coordinate| (coordinate + 0.5).floor(),
            "floor" => f64::floor,
            "ceil" => f64::ceil,
            _ => return Err(call.reject_attribute("nearest_mode")),
        };
    let indices: Vec<i64> = coordinates.iter().map(|&coordinate| round(coordinate) as i64).collect();
    // An integer factor is a broadcast, which needs no indices.
    let factor = axis.output_extent / axis.input_extent.max(1);
    if factor * axis.input_extent == axis.output_extent
        && (0..).zip(&indices).all(|(position, &index)| index == position / factor as i64)
    {
        return Ok(x.repeat(axis.axis, factor));
    }
    Ok(x.take(axis.axis, call.make_integers(&[indices.len()], indices.iter().copied())))
}

fn interpolate<'f>(call: &Call<'_, 'f>, x: Tensor<'f>, axis: &ResizedAxis, coordinates: &[f64]) -> Result<Tensor<'f>> {
    let polynomials = match call.get_string("mode", "") {
        "linear" | "bilinear" => vec![[0.0, 0.0, -1.0, 1.0]],
        "cubic" => get_cubic_polynomials(call.get_float("cubic_coeff_a", -0.75)).to_vec(),
        _ => return Err(call.reject_attribute("mode")),
    };
    // Antialiasing stretches the kernel by the factor of a downscaling.
    let kernel_scale = if call.get_flag("antialias", false) { axis.scale.min(1.0) } else { 1.0 };
    let radius = (polynomials.len() as f64 / kernel_scale).ceil() as usize;
    if radius == 0 || radius.saturating_mul(2 * coordinates.len().max(64)) > MAX_TABLE_ENTRIES {
        bail!("a scale of {} for {} output elements is out of range", axis.scale, coordinates.len());
    }
    let excludes_outside = call.get_flag("exclude_outside", false);
    let get_index = |coordinate: f64, tap: usize| coordinate.floor() + 1.0 - radius as f64 + tap as f64;
    let get_weight = |coordinate: f64, tap: usize| {
        let index = get_index(coordinate, tap);
        let distance = (index - coordinate).abs() * kernel_scale;
        let polynomial = polynomials
            .get(distance as usize)
            .filter(|_| !excludes_outside || (0.0..axis.input_extent as f64).contains(&index));
        polynomial
            .map_or(0.0, |polynomial| polynomial.iter().fold(0.0, |sum, coefficient| sum * distance + coefficient))
    };
    let totals: Vec<f64> =
        coordinates.iter().map(|&coordinate| (0..2 * radius).map(|tap| get_weight(coordinate, tap)).sum()).collect();
    let weigh_tap = |tap: usize| {
        let indices = call
            .make_integers(&[totals.len()], coordinates.iter().map(|&coordinate| get_index(coordinate, tap) as i64));
        let weights = coordinates.iter().zip(&totals).map(|(&coordinate, total)| get_weight(coordinate, tap) / total);
        x.take(axis.axis, indices)
            * call.make_floats(x.dtype(), &[totals.len()], weights).append_axes(x.rank().saturating_sub(1 + axis.axis))
    };
    Ok((1..2 * radius).fold(weigh_tap(0), |sum, tap| sum + weigh_tap(tap)))
}
