//! Shapes, views and generated arrays.

use ferro_ir::{DType, Dims, Type, complement_axes, select_dims};

use super::Lowering::{self, General, Multiple, Single};
use super::elementwise::widen;
use crate::call::{Call, get_shape, normalize_axes, to_size, to_sizes};
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Attribute;
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Identity" => General(|call| Ok(call.inputs.clone())),
        "Shape" => Single(lower_shape),
        "Size" => Single(|call| Ok(call.make_integers(&[], [call.get_input(0)?.elements() as i64]))),
        "Reshape" => Single(lower_reshape),
        "Flatten" => Single(|call| {
            let x = call.get_input(0)?;
            let is_last = call.get_integer("axis", 1) == x.rank() as i64;
            let axis = if is_last { x.rank() } else { call.get_axis(1, x.rank())? };
            Ok(x.merge_axes(axis..x.rank()).merge_axes(0..axis))
        }),
        "Squeeze" => Single(lower_squeeze),
        "Unsqueeze" => Single(lower_unsqueeze),
        "Transpose" => Single(|call| {
            let x = call.get_input(0)?;
            let reversed = || Ok((0..x.rank()).rev().collect());
            Ok(x.transpose(&call.find_integers("perm").map_or_else(reversed, |axes| normalize_axes(axes, x.rank()))?))
        }),
        "Expand" => Single(|call| {
            let (x, shape) = (call.get_input(0)?, to_sizes(&call.get_static_integers(1)?)?);
            Ok(x.broadcast_to(&ferro_formula::broadcast::get_common_shape([&x.shape()[..], &shape].into_iter())))
        }),
        "Tile" => Single(lower_tile),
        "Concat" => Single(|call| {
            let inputs = call.list_inputs()?;
            Ok(inputs[0].concatenate(&inputs[1..], call.get_axis(1, inputs[0].rank())?))
        }),
        "Split" => Multiple(lower_split),
        "Slice" => Single(lower_slice),
        "Pad" => Single(lower_pad),
        "CenterCropPad" => Single(lower_center_crop_pad),
        "DepthToSpace" => Single(lower_depth_to_space),
        "SpaceToDepth" => Single(lower_space_to_depth),
        "ConstantOfShape" => Single(|call| {
            let value = match call.find_attribute("value") {
                Some(Attribute::Tensor(literal)) => call.scope.formula.constant(literal.clone()).reshape(&[]),
                _ => call.make_scalar(DType::F32, 0.0),
            };
            Ok(value.broadcast_to(&to_sizes(&call.get_static_integers(0)?)?))
        }),
        "Range" => Single(lower_range),
        "EyeLike" => Single(|call| {
            let x = call.get_input(0)?;
            let is_diagonal = (x.iota_like(1) - x.iota_like(0)).eq(call.get_integer("k", 0) as f64);
            Ok(is_diagonal.convert(call.get_dtype("dtype", x.dtype())?))
        }),
        "Trilu" => Single(|call| {
            let x = call.get_input(0)?;
            let offset = x.iota_like(x.rank().wrapping_sub(1)) - x.iota_like(x.rank().wrapping_sub(2));
            let k = call.find_input(1).unwrap_or_else(|| call.make_integers(&[], [0]));
            Ok(if call.get_flag("upper", true) { offset.ge(k) } else { offset.le(k) }.select(x, 0.0))
        }),
        _ => return None,
    })
}

/// Slices `x` into consecutive parts of `sizes` along `axis`.
pub fn split_by_sizes<'f>(x: Tensor<'f>, axis: usize, sizes: &[usize]) -> Result<Vec<Tensor<'f>>> {
    ensure!(sizes.iter().sum::<usize>() == x.extent(axis), "sizes {sizes:?} do not divide axis {axis} of {}", x.ty());
    let mut end = 0;
    let slice = |&size: &usize| {
        end += size;
        x.slice(axis, end - size..end)
    };
    Ok(sizes.iter().map(slice).collect())
}

/// The sizes of `count` parts of `part_size` elements, of which the last are truncated at `extent`.
pub fn list_part_sizes(extent: usize, part_size: usize, count: usize) -> Dims {
    (0..count).map(|part| extent.saturating_sub(part.saturating_mul(part_size)).min(part_size)).collect()
}

fn lower_shape<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let shape = call.get_input(0)?.shape();
    let rank = shape.len() as i64;
    let clamp = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let extents = shape.get(clamp(call.get_integer("start", 0))..clamp(call.get_integer("end", rank))).unwrap_or(&[]);
    Ok(call.make_integers(&[extents.len()], extents.iter().map(|&extent| extent as i64)))
}

fn lower_reshape<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let Some(requested) = call.find_attribute_or_input("shape", 1)? else { bail!("the shape is missing") };
    let to_extent = |(axis, &extent): (usize, &i64)| match extent {
        0 if !call.get_flag("allowzero", false) => Ok(x.extent(axis)),
        -1 => Ok(1),
        _ => usize::try_from(extent).map_err(|_| Error::invalid(format!("the shape {requested:?} is negative"))),
    };
    let mut shape = requested.iter().enumerate().map(to_extent).collect::<Result<Dims>>()?;
    if let Some(inferred_axis) = requested.iter().position(|&extent| extent == -1) {
        let known_elements = shape.iter().fold(1usize, |product, &extent| product.saturating_mul(extent));
        shape[inferred_axis] = x.elements() / known_elements.max(1);
    }
    Ok(x.reshape(&shape))
}

fn lower_squeeze<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let axes = match call.find_attribute_or_input("axes", 1)? {
        Some(axes) => normalize_axes(&axes, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.extent(axis) == 1).collect(),
    };
    Ok(x.reshape(&select_dims(&x.shape(), &complement_axes(x.rank(), &[&axes]))))
}

fn lower_unsqueeze<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let Some(axes) = call.find_attribute_or_input("axes", 1)? else { bail!("the axes are missing") };
    let mut axes = normalize_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    Ok(axes.into_iter().fold(x, Tensor::insert_axis))
}

fn lower_tile<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, repeats) = (call.get_input(0)?, to_sizes(&call.get_static_integers(1)?)?);
    ensure!(repeats.len() == x.rank(), "the repeats {repeats:?} do not match the axes of {}", x.ty());
    let tile = |x: Tensor<'f>, (axis, &count)| x.insert_axis(axis).repeat(axis, count).merge_axes(axis..axis + 2);
    Ok(repeats.iter().enumerate().filter(|(_, count)| **count != 1).fold(x, tile))
}

fn lower_split<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let (x, count) = (call.get_input(0)?, call.node.outputs.len());
    let axis = call.get_axis(0, x.rank())?;
    let sizes = match call.find_attribute_or_input("split", 1)? {
        Some(sizes) if !sizes.is_empty() => to_sizes(&sizes)?,
        _ => list_part_sizes(x.extent(axis), x.extent(axis).div_ceil(count), count),
    };
    split_by_sizes(x, axis, &sizes)
}

/// The optional list `axes`, which defaults to the first `count` axes.
fn get_axes(axes: Option<Vec<i64>>, count: usize, rank: usize) -> Result<Dims> {
    let axes = axes.unwrap_or_else(|| (0..count as i64).collect());
    ensure!(axes.len() == count, "expected {count} axes, found {axes:?}");
    normalize_axes(&axes, rank)
}

fn lower_slice<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let mut x = call.get_input(0)?;
    let starts = call.find_attribute_or_input("starts", 1)?.unwrap_or_default();
    let ends = call.find_attribute_or_input("ends", 2)?.unwrap_or_default();
    let steps = call.find_static_integers(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(ends.len() == starts.len() && steps.len() == starts.len(), "`starts`, `ends` and `steps` differ in length");
    for (index, axis) in
        get_axes(call.find_attribute_or_input("axes", 3)?, starts.len(), x.rank())?.into_iter().enumerate()
    {
        let (extent, step) = (x.extent(axis) as i64, steps[index]);
        let [start, end] = [starts[index], ends[index]].map(|bound| if bound < 0 { bound + extent } else { bound });
        let [start, end] = if step < 0 {
            x = x.reverse(&[axis]);
            [start.max(0), end.max(-1)].map(|bound| extent - 1 - bound)
        } else {
            [start, end]
        };
        let start = start.clamp(0, extent);
        let stride = step.unsigned_abs().min(extent as u64 + 1) as usize;
        x = x.slice_strided(axis, start as usize..end.clamp(start, extent) as usize, stride);
    }
    Ok(x)
}

fn lower_pad<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let mut x = call.get_input(0)?;
    let pads = call.find_attribute_or_input("pads", 1)?.unwrap_or_default();
    let value = call.find_input(2).filter(|value| value.elements() > 0).map(|value| value.reshape(&[]));
    let value = value.unwrap_or_else(|| call.make_scalar(x.dtype(), call.get_float("value", 0.0)));
    let (axes, mode) =
        (get_axes(call.find_static_integers(3)?, pads.len() / 2, x.rank())?, call.get_string("mode", "constant"));
    for (index, &axis) in axes.iter().enumerate() {
        let (low, high) = (pads[index], pads[index + axes.len()]);
        if mode == "constant" || low.max(high) <= 0 {
            x = x.pad(axis, low, high, value);
            continue;
        }
        x = x.pad(axis, low.min(0), high.min(0), value);
        let (low, high, extent) = (to_size(low.max(0))?, to_size(high.max(0))?, x.extent(axis));
        ensure!(extent > 0, "mode `{mode}` cannot pad the empty axis {axis}");
        let position = call.make_iota(low + extent + high, 0) - low as f64;
        let wrap = |period: usize| (position % period as f64 + period as f64) % period as f64;
        let source = match mode {
            "edge" => position,
            "wrap" => wrap(extent),
            "reflect" => (extent - 1) as f64 - (wrap((2 * extent - 2).max(1)) - (extent - 1) as f64).abs(),
            _ => return Err(call.reject_attribute("mode")),
        };
        let [before, after] =
            [0..low, low + extent..low + extent + high].map(|range| x.take(axis, source.slice(0, range)));
        x = before.concatenate(&[x, after], axis);
    }
    Ok(x)
}

fn lower_center_crop_pad<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, sizes) = (call.get_input(0)?, to_sizes(&call.get_static_integers(1)?)?);
    let axes = get_axes(call.find_integers("axes").map(<[_]>::to_vec), sizes.len(), x.rank())?;
    Ok(axes.into_iter().zip(sizes).fold(x, |x, (axis, size)| {
        let total = size as i64 - x.extent(axis) as i64;
        x.pad(axis, total / 2, total - total / 2, call.make_scalar(x.dtype(), 0.0))
    }))
}

/// Whether the channel varies slower than the position in a block, along the depth axis.
fn is_channel_major(call: &Call) -> Result<bool> {
    match call.get_string("mode", "DCR") {
        "DCR" => Ok(false),
        "CRD" => Ok(true),
        _ => Err(call.reject_attribute("mode")),
    }
}

fn lower_depth_to_space<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, block) = (call.get_input(0)?, call.get_count("blocksize", None)?);
    let channels = get_shape::<4>(x)?[1] / block / block;
    let blocks = match is_channel_major(call)? {
        true => x.reshape_axes(1..2, &[channels, block, block]).transpose(&[0, 1, 4, 2, 5, 3]),
        false => x.reshape_axes(1..2, &[block, block, channels]).transpose(&[0, 3, 4, 1, 5, 2]),
    };
    Ok(blocks.merge_axes(4..6).merge_axes(2..4))
}

fn lower_space_to_depth<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let (x, block) = (call.get_input(0)?, call.get_count("blocksize", None)?);
    let [_, _, height, width] = get_shape(x)?;
    let permutation = if is_channel_major(call)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    Ok(x.reshape_axes(2..4, &[height / block, block, width / block, block]).transpose(&permutation).merge_axes(1..4))
}

fn lower_range<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [start, _, delta] = call.get_inputs()?;
    let dtype = start.dtype();
    let count = if dtype.is_float() {
        ((call.get_static_float(1)? - call.get_static_float(0)?) / call.get_static_float(2)?).ceil()
    } else {
        let distance = i128::from(call.get_static_integer(1)?) - i128::from(call.get_static_integer(0)?);
        (distance as f64 / call.get_static_integer(2)? as f64).ceil()
    };
    ensure!(count.is_finite(), "the range has {count} elements");
    let [start, delta] = [start, delta].map(|bound| if dtype.is_float() { widen(bound) } else { bound }.reshape(&[]));
    Ok((call.scope.formula.iota(Type::new(start.dtype(), &[count as usize]), 0) * delta + start).convert(dtype))
}
