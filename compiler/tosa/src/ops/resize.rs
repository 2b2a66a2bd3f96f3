//! `resize`, as one step along the rows and one along the columns.

use ferro_ir::{BinaryOp, Builder, DType, Dims, Direction, IndexMap, OpKind, Value, complement_axes};

use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::{SourceOp, to_fixed_array};

pub(super) fn import_resize(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([mut x], to) = (op.get_operands()?, op.result_dtype()?);
    let shape: [usize; 4] = to_fixed_array(&b.ty(x).shape)?;
    let scale: [i64; 4] = to_fixed_array(&op.get_shape_operand(1)?)?;
    let (offset, border): ([i64; 2], [i64; 2]) =
        (to_fixed_array(&op.get_shape_operand(2)?)?, to_fixed_array(&op.get_shape_operand(3)?)?);
    let is_bilinear = op.has_enum_case("mode", "BILINEAR");
    if is_bilinear {
        x = b.convert(x, to.accumulator())?;
    }
    for (spatial_index, axis) in [1, 2].into_iter().enumerate() {
        let [numerator, denominator, offset, border] =
            [scale[2 * spatial_index], scale[2 * spatial_index + 1], offset[spatial_index], border[spatial_index]]
                .map(i128::from);
        let span = (shape[axis] as i128 - 1) * numerator - offset + border;
        if numerator < 1 || denominator < 1 || !(0..=i128::from(i32::MAX)).contains(&span) {
            return Err(Error::invalid(format_args!(
                "scale {numerator}/{denominator}, offset {offset} or border {border} is out of range"
            )));
        }

        // Each output is at `fraction / numerator` between the input indices `before` and `after`.
        let outputs = b.iota_along(DType::I64, (span / denominator + 1) as usize, 0, 1)?;
        let scaled_indices = b.mul(outputs, denominator)?;
        let coordinates = b.add(scaled_indices, offset)?;
        let (before, fraction) = b.floor_divide(coordinates, numerator)?;
        let after = b.add(before, 1)?;
        x = if is_bilinear {
            let ends = [gather_along_axis(b, x, axis, before)?, gather_along_axis(b, x, axis, after)?];
            let shape: Dims =
                (axis..4).map(|other| if other == axis { b.ty(fraction).elements() } else { 1 }).collect();
            let fraction = b.reshape(fraction, &shape)?;
            interpolate(b, ends, fraction, numerator)?
        } else {
            let rounds_up = b.apply_compare(Direction::Ge, fraction, (numerator + 1) / 2)?;
            let nearest = b.apply_select(rounds_up, after, before)?;
            gather_along_axis(b, x, axis, nearest)?
        };
    }
    Ok(b.convert(x, to)?)
}

/// The planes of `x` at `indices` along an axis. The graph clamps indices, as TOSA does here.
fn gather_along_axis(b: &mut Builder, x: Value, axis: usize, indices: Value) -> Result<Value> {
    let mut slice_sizes = b.ty(x).shape.clone();
    slice_sizes[axis] = 1;
    let map = IndexMap {
        window_axes: complement_axes(slice_sizes.len(), &[&[axis]]),
        collapsed_axes: Dims::from_elem(axis, 1),
        indexed_axes: Dims::from_elem(axis, 1),
        index_vector_axis: 1,
        ..IndexMap::default()
    };
    Ok(b.op1(OpKind::Gather { map: Box::new(map), slice_sizes }, &[x, indices])?)
}

/// Linear interpolation. Integer results are not normalised, so they are scaled by `numerator`.
fn interpolate(b: &mut Builder, [start, end]: [Value; 2], fraction: Value, numerator: i128) -> Result<Value> {
    let (dtype, total_weight) = (b.dtype(start), b.scalar_int(DType::I64, numerator)?);
    let rest = b.sub(total_weight, fraction)?;
    let mut weighted = |x, raw_weight| {
        let mut weight = b.convert(raw_weight, dtype)?;
        if dtype.is_float() {
            weight = b.apply_binary(BinaryOp::Divide, weight, numerator)?;
        }
        b.mul(x, weight)
    };
    let (first, second) = (weighted(start, rest)?, weighted(end, fraction)?);
    b.add(first, second)
}
