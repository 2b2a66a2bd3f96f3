//! Reductions over axes and over windows.

use super::*;
use crate::{WindowAxis, complement_axes, select_dims};

pub(super) fn infer_reduce(operands: &[&Type], axes: &[usize], combiner: &Func) -> InferResult<Types> {
    let arrays = check_operands(operands, combiner)?;
    check_axes(&[axes], arrays[0].rank())?;
    ensure!(axes.is_sorted(), "the axes {axes:?} do not ascend");
    let shape = select_dims(&arrays[0].shape, &complement_axes(arrays[0].rank(), &[axes]));
    Ok(arrays.iter().map(|array| Type::new(array.dtype, &shape)).collect())
}

pub(super) fn infer_reduce_window(operands: &[&Type], window: &[WindowAxis], combiner: &Func) -> InferResult<Types> {
    let arrays = check_operands(operands, combiner)?;
    let shape = infer_windowed_shape(arrays[0], window)?;
    Ok(arrays.iter().map(|array| Type::new(array.dtype, &shape)).collect())
}

pub(super) fn infer_select_and_scatter(
    [array, source, initial]: [&Type; 3],
    window: &[WindowAxis],
    select: &Func,
    combiner: &Func,
) -> InferResult<Type> {
    check_operands(&[source, initial], combiner)?;
    check_scalar_region("selector", select, [array.dtype; 2].into_iter(), [DType::Bool].into_iter())?;
    let shape = infer_windowed_shape(array, window)?;
    ensure!(source.shape == shape, "the source is {source}, but the window output shape is {shape:?}");
    Ok(array.with_dtype(source.dtype))
}

/// The number of windows along an axis of extent `elements`.
pub(super) fn count_windows(elements: usize, window: &WindowAxis) -> InferResult<usize> {
    check_step("stride", window.stride)?;
    check_step("dilation", window.base_dilation)?;
    check_step("dilation", window.window_dilation)?;
    check_padding(window.pad_low, window.pad_high)?;
    let padded = dilate_extent(elements, window.base_dilation)? + i128::from(window.pad_low + window.pad_high);
    let span = dilate_extent(window.size, window.window_dilation)?;
    check_extent(if padded <= 0 || span > padded { 0 } else { (padded - span) / window.stride as i128 + 1 })
}

fn infer_windowed_shape(array: &Type, window: &[WindowAxis]) -> InferResult<Dims> {
    check_one_per_axis("window axes", window.len(), array)?;
    window.iter().try_for_each(|axis| check_step("window size", axis.size))?;
    array.shape.iter().zip(window).map(|(&elements, axis)| count_windows(elements, axis)).collect()
}

/// Checks N arrays and their N initial values, and returns the arrays.
fn check_operands<'a>(operands: &'a [&'a Type], combiner: &Func) -> InferResult<&'a [&'a Type]> {
    ensure!(
        operands.len().is_multiple_of(2),
        "expected N arrays and N initial values, found {} operands",
        operands.len()
    );
    let (arrays, initials) = operands.split_at(operands.len() / 2);
    get_common_shape(arrays)?;
    for (array, initial) in arrays.iter().zip(initials) {
        check_scalar("an initial value", initial, array.dtype)?;
    }
    check_combiner(combiner, arrays)?;
    Ok(arrays)
}
