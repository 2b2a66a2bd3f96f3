//! Expands `SelectAndScatter`, the gradient of pooling: computes the linear index that each window selects, then
//! scatters the window's `source` element to it.

use std::sync::Arc;

use ferro_ir::{
    BinaryOp, Builder, DType, Dims, Direction, Error, Func, IndexMap, MAX_RANK, OpKind, Padding, Region, Type, Value,
    Values, WindowAxis,
};
use smallvec::smallvec;

use crate::region::{combine_with_initials, is_elementwise};

pub(super) fn expand_select_and_scatter(
    b: &mut Builder,
    window: &[WindowAxis],
    select: &Func,
    combiner: &Region,
    operands: &[Value],
) -> Result<Values, Error> {
    let (array, source, initial) = (operands[0], operands[1], operands[2]);
    let ty = b.ty(array).clone();
    let index_dtype = if i32::try_from(ty.elements()).is_ok() { DType::I32 } else { DType::I64 };
    let indices = b.iota(Type::new(index_dtype, &[ty.elements()]), 0)?;
    let indices = b.reshape(indices, &ty.shape)?;
    let (zero, invalid_index) = (b.scalar_int(ty.dtype, 0)?, b.scalar_int(index_dtype, -1)?);
    let search = OpKind::ReduceWindow {
        window: window.to_vec(),
        combiner: build_selection_combiner(b, select, ty.dtype, index_dtype)?,
    };
    let selected = b.op(search, &[array, indices, zero, invalid_index])?[1];

    let are_disjoint = |(axis, &extent): (&WindowAxis, &usize)| {
        axis.base_dilation == 1 && (axis.size - 1) * axis.window_dilation < axis.stride && axis.stride <= extent
    };
    if window.iter().zip(&ty.shape).all(are_disjoint) && is_elementwise(combiner) && 2 * ty.rank() <= MAX_RANK {
        let combined = combine_with_initials(b, combiner, &[initial], &[source])?[0];
        let combined = repeat_over_windows(b, combined, initial, window, &ty.shape)?;
        let selected = repeat_over_windows(b, selected, invalid_index, window, &ty.shape)?;
        let is_selected = b.compare(Direction::Eq, selected, indices)?;
        let initial_array = b.splat(initial, &ty.shape)?;
        return Ok(smallvec![b.select(is_selected, combined, initial_array)?]);
    }
    let map = IndexMap {
        collapsed_axes: smallvec![0],
        indexed_axes: smallvec![0],
        index_vector_axis: ty.rank(),
        ..IndexMap::default()
    };
    let initial_array = b.splat(initial, &[ty.elements()])?;
    let scatter = OpKind::Scatter { map: Box::new(map), unique: false, combiner: combiner.clone() };
    let scattered = b.op1(scatter, &[initial_array, selected, source])?;
    Ok(smallvec![b.reshape(scattered, &ty.shape)?])
}

/// The combiner of pairs of an element and its index. The index is negative until an element has been selected.
fn build_selection_combiner(outer: &Builder, select: &Func, dtype: DType, index_dtype: DType) -> Result<Region, Error> {
    let mut b = outer.new_nested();
    let [best, best_index, next, next_index] =
        [dtype, index_dtype, dtype, index_dtype].map(|dtype| b.param(Type::scalar(dtype)));
    let zero = b.scalar_int(index_dtype, 0)?;
    let has_best = b.compare(Direction::Ge, best_index, zero)?;
    let prefers_best = b.inline(select, &[best, next])?[0];
    let keeps_best = b.binary(BinaryOp::And, has_best, prefers_best)?;
    let results = [b.select(keeps_best, best, next)?, b.select(keeps_best, best_index, next_index)?];
    Ok(Arc::new(b.finish(&results)))
}

/// Upsamples `per_window` to `shape` by repeating each element over the stride of its window.
fn repeat_over_windows(
    b: &mut Builder,
    per_window: Value,
    padding_value: Value,
    window: &[WindowAxis],
    shape: &[usize],
) -> Result<Value, Error> {
    let counts = b.ty(per_window).shape.clone();
    let (mut split_shape, mut axes, mut merged_shape, mut padding) =
        (Dims::new(), Dims::new(), Dims::new(), Vec::new());
    for ((&count, axis), &extent) in counts.iter().zip(window).zip(shape) {
        axes.push(split_shape.len());
        split_shape.push(count);
        split_shape.extend((axis.stride > 1).then_some(axis.stride));
        merged_shape.push(count * axis.stride);
        let high = extent as i64 + axis.pad_low - (count * axis.stride) as i64;
        padding.push(Padding { low: -axis.pad_low, high, interior: 0 });
    }
    let repeated = b.broadcast(per_window, &split_shape, &axes)?;
    let repeated = b.reshape(repeated, &merged_shape)?;
    b.pad(repeated, padding_value, &padding)
}
