//! Matrix products, `Einsum` and the determinant.

use ferro_formula::einsum::{expand_einsum, extract_diagonal};
use ferro_ir::{BinaryOp, Dims, DotAxes, Linalg, OpKind};

use super::Lowering::{self, Single};
use super::elementwise::widen;
use crate::call::{Call, get_shape, normalize_axis};
use crate::error::{Error, Result, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "MatMul" => Single(|call| call.get_inputs().map(|[a, b]| a.matmul(b, a.dtype()))),
        "Gemm" => Single(lower_gemm),
        "GroupedMatMul" => Single(lower_grouped_matmul),
        "Einsum" => Single(lower_einsum),
        "Det" => Single(lower_determinant),
        _ => return None,
    })
}

/// Swaps the last two axes of `x` if the attribute `flag` is set.
pub fn transpose_if<'f>(call: &Call<'_, 'f>, flag: &str, x: Tensor<'f>) -> Tensor<'f> {
    if call.get_flag(flag, false) && x.rank() >= 2 { x.move_axis(x.rank() - 1, x.rank() - 2) } else { x }
}

/// Multiplies by the attribute `name`, whose default is 1. Integers are scaled as floats.
pub fn scale_by_attribute<'f>(call: &Call<'_, 'f>, name: &str, x: Tensor<'f>) -> Tensor<'f> {
    match call.get_float(name, 1.0) {
        1.0 => x,
        factor => (widen(x) * factor).convert(x.dtype()),
    }
}

pub fn lower_gemm<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [a, b] = call.get_inputs()?;
    get_shape::<2>(b)?;
    let dtype = a.dtype().accumulator();
    let mut result = scale_by_attribute(
        call,
        "alpha",
        transpose_if(call, "transA", a).matmul(transpose_if(call, "transB", b), dtype),
    );
    if let Some(c) = call.find_input(2).filter(|_| call.get_float("beta", 1.0) != 0.0) {
        result = result + scale_by_attribute(call, "beta", c.convert(dtype));
    }
    Ok(result.convert(a.dtype()))
}

fn lower_grouped_matmul<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, weights, groups] = call.get_inputs()?;
    let weights = transpose_if(call, "transB", weights);
    let ([rows, selections], [group_count, depth, _]) = (get_shape(groups)?, get_shape(weights)?);
    // Either gather a matrix for each selection or multiply by all matrices, whichever has the smaller intermediate.
    let product = if selections.saturating_mul(depth) <= group_count {
        x.reshape(&[rows, 1, 1, depth]).matmul(weights.take(0, groups), x.dtype()).merge_axes(1..3)
    } else {
        let axes = DotAxes {
            lhs_contracting: Dims::from_elem(1, 1),
            rhs_contracting: Dims::from_elem(1, 1),
            ..<_>::default()
        };
        let indices = groups.iota_like(0) * group_count as f64 + groups.convert(ferro_ir::DType::I64);
        x.dot(weights, axes, x.dtype()).merge_axes(0..2).take(0, indices)
    };
    Ok(call.find_input(3).map_or(product, |bias| product + bias.take(0, groups)))
}

fn lower_determinant<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let row_axis = normalize_axis(-2, x.rank())?;
    ensure!(x.extent(row_axis) == x.extent(row_axis + 1), "{} is not square", x.ty());
    let factors = call.scope.formula.op(OpKind::Linalg(Linalg::Lu), &[widen(x)])?;
    let (lu, pivots) = (factors[0], factors[1]);
    let diagonal = extract_diagonal(lu, row_axis, row_axis + 1);
    // The pivots are one-based, and each row exchange negates the determinant.
    let is_exchanged = (pivots.iota_like(row_axis) + 1.0).convert(pivots.dtype()).ne(pivots);
    let product = is_exchanged.select(-diagonal, diagonal).reduce(BinaryOp::Multiply, &[row_axis]);
    Ok(product.index_axis(row_axis, 0).convert(x.dtype()))
}

fn lower_einsum<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    expand_einsum(call.get_string("equation", ""), &call.list_inputs()?).map_err(Error::invalid)
}
