//! Dots and convolutions.

use super::*;
use crate::{Convolution, DotAxes, select_dims};

pub(super) fn infer_dot([lhs, rhs]: [&Type; 2], axes: &DotAxes, result: DType) -> InferResult<Type> {
    check_dtypes(lhs, rhs, result)?;
    check_axes(&[&axes.lhs_batch, &axes.lhs_contracting], lhs.rank())?;
    check_axes(&[&axes.rhs_batch, &axes.rhs_contracting], rhs.rank())?;
    let mut shape = select_dims(&lhs.shape, &axes.lhs_batch);
    ensure!(shape == select_dims(&rhs.shape, &axes.rhs_batch), "the batch axes of {lhs} and {rhs} differ");
    ensure!(
        select_dims(&lhs.shape, &axes.lhs_contracting) == select_dims(&rhs.shape, &axes.rhs_contracting),
        "the contracting axes of {lhs} and {rhs} differ"
    );
    shape.extend(select_dims(&lhs.shape, &axes.lhs_free(lhs.rank())));
    shape.extend(select_dims(&rhs.shape, &axes.rhs_free(rhs.rank())));
    Ok(Type { dtype: result, shape })
}

pub(super) fn infer_convolution([input, kernel]: [&Type; 2], conv: &Convolution, result: DType) -> InferResult<Type> {
    check_dtypes(input, kernel, result)?;
    let rank = conv.window.len() + 2;
    ensure!(input.rank() == rank && kernel.rank() == rank, "{input} and {kernel} must both have rank {rank}");
    for axes in [&conv.input_axes, &conv.kernel_axes, &conv.output_axes] {
        check_one_per_axis("axes", axes.len(), input)?;
        check_axes(&[axes], rank)?;
    }
    let (input_shape, kernel_shape) =
        (select_dims(&input.shape, &conv.input_axes), select_dims(&kernel.shape, &conv.kernel_axes));
    let (batch, features, outputs) = (input_shape[0], input_shape[1], kernel_shape[0]);
    let Convolution { feature_groups, batch_groups, .. } = *conv;
    check_step("group count", feature_groups)?;
    check_step("group count", batch_groups)?;
    ensure!(
        feature_groups == 1 || batch_groups == 1,
        "feature_groups = {feature_groups} and batch_groups = {batch_groups} both exceed 1"
    );
    ensure!(
        kernel_shape[1].checked_mul(feature_groups) == Some(features)
            && batch.is_multiple_of(batch_groups)
            && outputs.is_multiple_of(feature_groups * batch_groups),
        "{input} and {kernel} do not split into {feature_groups} feature groups and {batch_groups} batch groups"
    );
    let mut shape = Dims::from_elem(0, rank);
    shape[conv.output_axes[0]] = batch / batch_groups;
    shape[conv.output_axes[1]] = outputs;
    for (axis, window) in (2..).zip(&conv.window) {
        ensure!(window.size == kernel_shape[axis], "a window of {} does not match {kernel}", window.size);
        shape[conv.output_axes[axis]] = reduction::count_windows(input_shape[axis], window)?;
    }
    Ok(Type { dtype: result, shape })
}

fn check_dtypes(lhs: &Type, rhs: &Type, result: DType) -> InferResult<()> {
    ensure!(result != DType::Token, "the result is a token");
    check_same_dtype(lhs, rhs)
}
