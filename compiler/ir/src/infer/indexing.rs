//! Ops that read or write at dynamic indices.

use super::*;
use crate::{IndexMap, complement_axes, select_dims};

pub(super) fn infer_dynamic_slice(operands: &[&Type], sizes: &[usize]) -> InferResult<Type> {
    let (array, starts) = operands.split_first().ok_or("expected at least one array operand")?;
    check_starts(array, starts)?;
    check_window(array, sizes)?;
    Ok(Type::new(array.dtype, sizes))
}

pub(super) fn infer_dynamic_update_slice(operands: &[&Type]) -> InferResult<Type> {
    let (&[array, update], starts) = operands.split_first_chunk().ok_or("the array or the update is missing")?;
    check_same_dtype(array, update)?;
    check_starts(array, starts)?;
    check_window(array, &update.shape)?;
    Ok(array.clone())
}

pub(super) fn infer_gather([array, indices]: [&Type; 2], map: &IndexMap, slice_sizes: &[usize]) -> InferResult<Type> {
    let (window_operand_axes, batch_shape) = check_map(array, indices, map)?;
    check_window(array, slice_sizes)?;
    let mut shape = batch_shape;
    for (&axis, &array_axis) in map.window_axes.iter().zip(&window_operand_axes) {
        shape.insert(axis, slice_sizes[array_axis]);
    }
    let reads_nothing = shape.contains(&0) || array.elements() == 0;
    for &axis in map.collapsed_axes.iter().chain(&map.array_batch_axes) {
        let size = slice_sizes[axis];
        ensure!(size == 1 || size == 0 && reads_nothing, "a window has {size} elements along the dropped axis {axis}");
    }
    Ok(Type { dtype: array.dtype, shape })
}

pub(super) fn infer_scatter(operands: &[&Type], map: &IndexMap, combiner: &Func) -> InferResult<Types> {
    ensure!(operands.len() % 2 == 1, "expected N arrays, indices and N updates, found {} operands", operands.len());
    let (arrays, rest) = operands.split_at(operands.len() / 2);
    let (indices, updates) = (rest[0], &rest[1..]);
    let (array_shape, update_shape) = (get_common_shape(arrays)?, get_common_shape(updates)?);
    arrays.iter().zip(updates).try_for_each(|(array, update)| check_same_dtype(array, update))?;
    check_combiner(combiner, arrays)?;
    let (window_operand_axes, batch_shape) = check_map(arrays[0], indices, map)?;
    let is_compatible = update_shape.len() == batch_shape.len() + window_operand_axes.len()
        && select_dims(update_shape, &complement_axes(update_shape.len(), &[&map.window_axes])) == batch_shape
        && map
            .window_axes
            .iter()
            .zip(&window_operand_axes)
            .all(|(&axis, &target)| update_shape[axis] <= array_shape[target]);
    ensure!(
        is_compatible,
        "the updates {} are incompatible with the array {} and the indices {indices}",
        updates[0],
        arrays[0]
    );
    Ok(clone_types(arrays))
}

/// Returns the axes of the array that a window spans, and the shape of the indices without their components.
fn check_map(array: &Type, indices: &Type, map: &IndexMap) -> InferResult<(Dims, Dims)> {
    ensure!(indices.dtype.is_integer(), "expected integer indices, found {indices}");
    let vector_axis = map.index_vector_axis;
    ensure!(vector_axis <= indices.rank(), "the indices {indices} have no axis {vector_axis}");
    let components = indices.shape.get(vector_axis).copied().unwrap_or(1);
    ensure!(components == map.indexed_axes.len(), "{components} components cannot address {:?}", map.indexed_axes);
    check_axes(&[&map.collapsed_axes, &map.array_batch_axes], array.rank())?;
    check_axes(&[&map.indexed_axes, &map.array_batch_axes], array.rank())?;
    check_axes(&[&map.index_batch_axes], indices.rank())?;
    ensure!(!map.index_batch_axes.contains(&vector_axis), "the index vector axis {vector_axis} is a batch axis");
    ensure!(
        select_dims(&array.shape, &map.array_batch_axes) == select_dims(&indices.shape, &map.index_batch_axes),
        "the batch axes of {array} and {indices} differ"
    );
    let window_operand_axes = complement_axes(array.rank(), &[&map.collapsed_axes, &map.array_batch_axes]);
    let batch_shape = select_dims(&indices.shape, &complement_axes(indices.rank(), &[&[vector_axis]]));
    ensure!(
        map.window_axes.len() == window_operand_axes.len(),
        "{array} needs {} window axes",
        window_operand_axes.len()
    );
    check_axes(&[&map.window_axes], window_operand_axes.len() + batch_shape.len())?;
    ensure!(map.window_axes.is_sorted(), "the window axes {:?} do not ascend", map.window_axes);
    Ok((window_operand_axes, batch_shape))
}

fn check_starts(array: &Type, starts: &[&Type]) -> InferResult<()> {
    check_one_per_axis("starts", starts.len(), array)?;
    for start in starts {
        ensure!(start.rank() == 0 && start.dtype.is_integer(), "a start is {start}, not an integer scalar");
    }
    Ok(())
}

fn check_window(array: &Type, sizes: &[usize]) -> InferResult<()> {
    check_one_per_axis("sizes", sizes.len(), array)?;
    ensure!(sizes.iter().zip(&array.shape).all(|(size, extent)| size <= extent), "{sizes:?} does not fit in {array}");
    Ok(())
}
