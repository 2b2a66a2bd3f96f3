//! The operators that interpolate an image at coordinates computed at run time.

use ferro_ir::{BinaryOp, DType};

use super::Lowering::{self, Single};
use super::convolution::{add_channel_bias, get_spatial_shape, list_window_coordinates, parse_window};
use super::elementwise::widen;
use super::resize::get_cubic_polynomials;
use crate::call::{Call, get_shape, to_sizes};
use crate::error::{Error, Result, ensure};
use crate::scope::Tensor;

/// The number of gathers is exponential in the number of spatial axes.
const MAX_SPATIAL_RANK: usize = 4;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "GridSample" => Single(lower_grid_sample),
        "AffineGrid" => Single(lower_affine_grid),
        "RoiAlign" => Single(lower_roi_align),
        "DeformConv" => Single(lower_deformable_convolution),
        _ => return None,
    })
}

/// One neighbor of a coordinate along one axis. Both fields are floats.
#[derive(Clone, Copy)]
struct Tap<'f> {
    index: Tensor<'f>,
    weight: Tensor<'f>,
}

impl Tap<'_> {
    /// Gives weight 0 to an index outside `0..extent`.
    fn exclude_outside(self, extent: usize) -> Self {
        Self { weight: (self.index.ge(0.0) & self.index.lt(extent as f64)).select(self.weight, 0.0), ..self }
    }
}

fn list_linear_taps(coordinate: Tensor<'_>) -> Vec<Tap<'_>> {
    let index = coordinate.floor();
    vec![Tap { index, weight: 1.0 - (coordinate - index) }, Tap { index: index + 1.0, weight: coordinate - index }]
}

fn list_cubic_taps(coordinate: Tensor<'_>) -> Vec<Tap<'_>> {
    let [near, far] = get_cubic_polynomials(-0.75);
    let make_tap = |(offset, polynomial): (f64, [f64; 4])| {
        let index = coordinate.floor() + offset;
        let distance = (coordinate - index).abs();
        Tap {
            index,
            weight: polynomial
                .into_iter()
                .fold(distance.constant(0.0), |sum, coefficient| sum * distance + coefficient),
        }
    };
    [(-1.0, far), (0.0, near), (1.0, near), (2.0, far)].map(make_tap).into()
}

/// Combines by `op` the weighted elements of `image` at each combination of the `taps` of the spatial axes.
/// `leading_indices` are the i64 batch and channel indices.
fn combine_taps<'f>(
    image: Tensor<'f>,
    leading_indices: [Tensor<'f>; 2],
    taps: &[Vec<Tap<'f>>],
    op: BinaryOp,
) -> Result<Tensor<'f>> {
    ensure!(taps.len() <= MAX_SPATIAL_RANK, "{} has more than {MAX_SPATIAL_RANK} spatial axes", image.ty());
    let weigh_combination = |mut combination: usize| {
        let (mut indices, mut weights) = (leading_indices.to_vec(), Vec::new());
        for taps in taps {
            let tap = taps[combination % taps.len()];
            combination /= taps.len();
            indices.push(tap.index.convert(DType::I64));
            weights.push(tap.weight.convert(image.dtype()));
        }
        weights.into_iter().fold(image.gather_elements(&indices), |product, weight| product * weight)
    };
    let count = taps.iter().map(Vec::len).product();
    Ok((1..count).fold(weigh_combination(0), |result, combination| result.binary(op, weigh_combination(combination))))
}

fn lower_grid_sample<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, grid] = call.get_inputs()?;
    let (extents, aligns_corners) = (get_spatial_shape(x)?, call.get_flag("align_corners", false));
    let (rank, padding_mode) = (extents.len(), call.get_string("padding_mode", "zeros"));
    let list_taps = |(axis, &extent): (usize, &usize)| {
        let (low, span) = if aligns_corners { (0.0, extent as f64 - 1.0) } else { (-0.5, extent as f64) };
        let apply_padding = |coordinate: Tensor<'f>| match padding_mode {
            "reflection" if span > 0.0 => low + span - ((coordinate - low).abs() % (2.0 * span) - span).abs(),
            _ => coordinate,
        };
        // The grid lists the coordinates of the last axis first. The gather's clamping gives the mode `border`.
        let normalized = widen(grid).index_axis(rank + 1, rank - 1 - axis).insert_axis(1);
        let coordinate = (normalized + 1.0) * (span / 2.0) + low;
        let taps = match call.get_string("mode", "linear") {
            "linear" | "bilinear" => list_linear_taps(apply_padding(coordinate)),
            "nearest" => vec![Tap { index: apply_padding(coordinate).round_even(), weight: coordinate.constant(1.0) }],
            "cubic" | "bicubic" => list_cubic_taps(coordinate)
                .into_iter()
                .map(|tap| Tap { index: apply_padding(tap.index), ..tap })
                .collect(),
            _ => return Err(call.reject_attribute("mode")),
        };
        match padding_mode {
            "zeros" => Ok(taps.into_iter().map(|tap| tap.exclude_outside(extent)).collect()),
            "border" | "reflection" => Ok(taps),
            _ => Err(call.reject_attribute("padding_mode")),
        }
    };
    let taps = extents.iter().enumerate().map(list_taps).collect::<Result<Vec<_>>>()?;
    let leading_indices = [0, 1].map(|axis| call.make_iota(x.extent(axis), rank + 1 - axis));
    Ok(combine_taps(widen(x), leading_indices, &taps, BinaryOp::Add)?.convert(x.dtype()))
}

fn lower_affine_grid<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (theta, shape) = (call.get_input(0)?, to_sizes(&call.get_static_integers(1)?)?);
    let [batch, rank, _] = get_shape(theta)?;
    ensure!(shape.len() == rank + 2, "the size {shape:?} does not match {}", theta.ty());
    let get_column =
        |index| widen(theta).index_axis(2, index).reshape(&[&[batch], &vec![1; rank][..], &[rank]].concat());
    let grid = shape[2..].iter().enumerate().fold(get_column(rank), |grid, (axis, &extent)| {
        let index = call.make_iota(extent, rank - axis).convert(grid.dtype());
        let coordinate = match call.get_flag("align_corners", false) {
            true => index * (2.0 / (extent as f64 - 1.0).max(1.0)) - 1.0,
            false => (2.0 * index + 1.0) / extent as f64 - 1.0,
        };
        grid + coordinate * get_column(rank - 1 - axis)
    });
    Ok(grid.convert(theta.dtype()))
}

fn lower_roi_align<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, regions, batch_indices] = call.get_inputs()?;
    let [_, channels, height, width] = get_shape(x)?;
    if call.get_integer("sampling_ratio", 0) == 0 {
        return Err(Error::unsupported("with `sampling_ratio` = 0, the number of samples depends on data"));
    }
    let sample_count = call.get_count("sampling_ratio", None)?;
    let default_transformation = if call.node.version < 16 { "output_half_pixel" } else { "half_pixel" };
    let is_half_pixel = call.get_string("coordinate_transformation_mode", default_transformation) == "half_pixel";
    let bounds = widen(regions) * call.get_float("spatial_scale", 1.0) - if is_half_pixel { 0.5 } else { 0.0 };
    // The samples are [region, channel, row, column, sample row, sample column], and a region is [x1, y1, x2, y2].
    let list_taps = |axis: usize, extent: usize, name| {
        let bin_count = call.get_count(name, Some(1))?;
        let [start, end] = [1 - axis, 3 - axis].map(|index| bounds.index_axis(1, index).append_axes(5));
        let size = if is_half_pixel { end - start } else { (end - start).max(1.0) };
        let [bin, sample] = [call.make_iota(bin_count, 3 - axis), call.make_iota(sample_count, 1 - axis)]
            .map(|x| x.convert(size.dtype()));
        let coordinate = start + (bin + (sample + 0.5) / sample_count as f64) * (size / bin_count as f64);
        let is_inside = coordinate.ge(-1.0) & coordinate.le(extent as f64);
        let taps = list_linear_taps(coordinate.clamp(0.0, extent as f64 - 1.0));
        Ok::<_, Error>(taps.into_iter().map(|tap| Tap { weight: is_inside.select(tap.weight, 0.0), ..tap }).collect())
    };
    let taps = [list_taps(0, height, "output_height")?, list_taps(1, width, "output_width")?];
    let sample = |op| combine_taps(widen(x), [batch_indices.append_axes(5), call.make_iota(channels, 4)], &taps, op);
    let pooled = match call.get_string("mode", "avg") {
        "avg" => sample(BinaryOp::Add)?.mean(&[4, 5]),
        "max" => sample(BinaryOp::Maximum)?.reduce(BinaryOp::Maximum, &[4, 5]),
        _ => return Err(call.reject_attribute("mode")),
    };
    Ok(pooled.reshape_axes(4..6, &[]).convert(x.dtype()))
}

fn lower_deformable_convolution<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, weights, offsets] = call.get_inputs()?;
    let (extents, sizes, output_extents) =
        (get_spatial_shape(x)?, get_spatial_shape(weights)?, get_spatial_shape(offsets)?);
    let (rank, offset_groups, groups) =
        (extents.len(), call.get_count("offset_group", Some(1))?, call.get_count("group", Some(1))?);
    let coordinates = list_window_coordinates(call, &extents, &parse_window(call, &extents, &sizes)?)?;
    // The samples are [batch, offset group, channel in the group, window axes.., output axes..].
    let offsets = widen(offsets).reshape_axes(1..2, &[&[offset_groups, 1], &sizes[..], &[rank]].concat());
    let list_taps = |axis: usize| {
        let taps = list_linear_taps(coordinates[axis].convert(offsets.dtype()) + offsets.index_axis(3 + rank, axis));
        taps.into_iter().map(|tap| tap.exclude_outside(extents[axis])).collect()
    };
    let leading_indices =
        [call.make_iota(x.extent(0), 2 + 2 * rank), call.make_iota(x.extent(1), 2 * rank).split_axis(0, offset_groups)];
    let mut samples =
        combine_taps(widen(x), leading_indices, &(0..rank).map(list_taps).collect::<Vec<_>>(), BinaryOp::Add)?;
    if let Some(mask) = call.find_input(4) {
        samples = samples * widen(mask).reshape_axes(1..2, &[&[offset_groups, 1], &sizes[..]].concat());
    }
    let columns = samples.merge_axes(3 + rank..3 + 2 * rank).merge_axes(1..3 + rank).split_axis(1, groups);
    let product = widen(weights).merge_axes(1..2 + rank).split_axis(0, groups).matmul(columns, columns.dtype());
    Ok(add_channel_bias(
        product.merge_axes(1..3).reshape_axes(2..3, &output_extents).convert(x.dtype()),
        call.find_input(3),
    ))
}
