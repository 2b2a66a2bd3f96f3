//! Attention.

use super::*;
use crate::{Attention, AttentionReduction, select_dims};

pub(super) fn infer_attention(operands: &[&Type], attention: &Attention) -> InferResult<Types> {
    let Attention { shape, operand_axes, result_axes, product_count, .. } = attention;
    Type::new(DType::F32, shape).validate()?;
    ensure!(shape.iter().all(|&extent| extent <= i32::MAX as usize), "the indices of {shape:?} do not fit in i32");
    ensure!(operands.len() == operand_axes.len(), "expected {} operands, found {}", operand_axes.len(), operands.len());
    ensure!(
        *product_count <= operands.len() && attention.count_matrices() <= operands.len(),
        "{} operands are too few for `product_count` = {product_count}",
        operands.len()
    );
    check_axes(&[result_axes], shape.len())?;
    let matrix_count = attention.count_matrices();
    for (index, (ty, axes)) in operands.iter().zip(operand_axes).enumerate() {
        check_axes(&[axes], shape.len())?;
        let has_features = index < matrix_count;
        ensure!(
            ty.rank() == axes.len() + usize::from(has_features) && ty.shape.starts_with(&select_dims(shape, axes)),
            "operand {index}, {ty}, does not match the axes {axes:?} of {shape:?}"
        );
        ensure!(
            !has_features || matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32),
            "operand {index} is {ty}, not f16, bf16 or f32"
        );
    }
    for query_index in (0..2 * product_count).step_by(2) {
        let (queries, keys) = (operands[query_index], operands[query_index + 1]);
        check_same_dtype(queries, keys)?;
        ensure!(queries.shape.last() == keys.shape.last(), "the feature axes of {queries} and {keys} differ");
        ensure!(
            operand_axes[query_index].iter().all(|axis| result_axes.contains(axis)),
            "the queries {queries} have a reduced axis"
        );
    }
    let params = std::iter::repeat_n(DType::F32, *product_count)
        .chain(operands[matrix_count..].iter().map(|ty| ty.dtype))
        .chain(shape.iter().map(|_| DType::I32));
    check_scalar_region("score", &attention.score, params, [DType::F32].into_iter())?;
    ensure!(attention.result.is_float(), "the result is {}, not a float", attention.result);

    let statistic = Type::new(DType::F32, &select_dims(shape, result_axes));
    let mut result = statistic.with_dtype(attention.result);
    if let Some(index) = attention.get_values_index() {
        ensure!(
            attention.list_reduced_axes().iter().all(|axis| operand_axes[index].contains(axis)),
            "the values {} lack a reduced axis",
            operands[index]
        );
        result.shape.extend(operands[index].shape.last().copied());
    }
    Ok(match attention.reduction {
        AttentionReduction::Softmax => smallvec![result, statistic.clone(), statistic],
        _ => smallvec![result],
    })
}
