//! Data-movement ops with static indexing.

use super::*;
use crate::{Padding, select_dims};

pub(super) fn infer_broadcast(array: &Type, shape: &[usize], axes: &[usize]) -> InferResult<Type> {
    check_one_per_axis("axes", axes.len(), array)?;
    check_axes(&[axes], shape.len())?;
    let is_compatible = array.shape.iter().zip(axes).all(|(&extent, &axis)| extent == 1 || extent == shape[axis]);
    ensure!(is_compatible, "{array} does not broadcast to {shape:?} along {axes:?}");
    Ok(Type::new(array.dtype, shape))
}

pub(super) fn infer_transpose(array: &Type, permutation: &[usize]) -> InferResult<Type> {
    check_one_per_axis("axes", permutation.len(), array)?;
    check_axes(&[permutation], array.rank())?;
    Ok(Type { dtype: array.dtype, shape: select_dims(&array.shape, permutation) })
}

pub(super) fn infer_reshape(array: &Type, shape: &[usize]) -> InferResult<Type> {
    let result = Type::new(array.dtype, shape);
    result.validate()?;
    ensure!(result.elements() == array.elements(), "{array} and {result} differ in size");
    Ok(result)
}

pub(super) fn infer_slice(array: &Type, starts: &[usize], limits: &[usize], strides: &[usize]) -> InferResult<Type> {
    check_one_per_axis("starts", starts.len(), array)?;
    check_one_per_axis("limits", limits.len(), array)?;
    check_one_per_axis("strides", strides.len(), array)?;
    let mut result = array.clone();
    for (axis, extent) in result.shape.iter_mut().enumerate() {
        let (start, limit) = (starts[axis], limits[axis]);
        ensure!(start <= limit && limit <= *extent, "{start}..{limit} is outside axis {axis} of {array}");
        check_step("stride", strides[axis])?;
        *extent = (limit - start).div_ceil(strides[axis]);
    }
    Ok(result)
}

pub(super) fn infer_pad([array, padding_value]: [&Type; 2], padding: &[Padding]) -> InferResult<Type> {
    check_scalar("the padding value", padding_value, array.dtype)?;
    check_one_per_axis("paddings", padding.len(), array)?;
    let mut result = array.clone();
    for (elements, &Padding { low, high, interior }) in result.shape.iter_mut().zip(padding) {
        check_padding(low, high)?;
        check_step("interior padding", interior.saturating_add(1))?;
        *elements = check_extent(dilate_extent(*elements, interior + 1)? + i128::from(low + high))?;
    }
    Ok(result)
}

pub(super) fn infer_concatenate(arrays: &[&Type], axis: usize) -> InferResult<Type> {
    let first = *arrays.first().ok_or("expected at least one array operand")?;
    check_axes(&[&[axis]], first.rank())?;
    let mut total = 0;
    for array in arrays {
        check_same_dtype(first, array)?;
        let extent_matches = |other| other == axis || array.shape[other] == first.shape[other];
        ensure!(
            array.rank() == first.rank() && (0..first.rank()).all(extent_matches),
            "{first} and {array} cannot be concatenated along axis {axis}"
        );
        total += array.shape[axis] as i128;
    }
    let mut result = first.clone();
    result.shape[axis] = check_extent(total)?;
    Ok(result)
}
