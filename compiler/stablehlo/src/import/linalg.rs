//! Factorisations, solves and Fourier transforms.

use ferro_ir::{Builder, DType, Direction, FftKind, Linalg, OpKind, SingularVectors, Transposition, Value, Values};

use super::ResolvedOp;
use crate::error::{Result, ensure};

/// The other triangle is zero.
pub fn import_cholesky(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let lower = node.attrs.get_flag("lower")?;
    let factor = import_widened(b, node, Linalg::Cholesky { lower })?[0];
    let ty = b.ty(factor).clone();
    let rows = b.iota(ty.with_dtype(DType::I32), ty.rank() - 2)?;
    let columns = b.iota(ty.with_dtype(DType::I32), ty.rank() - 1)?;
    let in_factor = b.compare(if lower { Direction::Ge } else { Direction::Le }, rows, columns)?;
    let zeros = b.splat_int(&ty, 0)?;
    Ok(b.select(in_factor, factor, zeros)?)
}

pub fn import_triangular_solve(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let attrs = &node.attrs;
    let attribute = attrs.get("transpose_a")?;
    let transpose = match attribute.to_str()? {
        "NO_TRANSPOSE" => Transposition::None,
        "TRANSPOSE" => Transposition::Transpose,
        "ADJOINT" => Transposition::Adjoint,
        _ => return Err(attribute.mismatch_error("a transposition")),
    };
    let (left, lower, unit_diagonal) =
        (attrs.get_flag("left_side")?, attrs.get_flag("lower")?, attrs.get_flag("unit_diagonal")?);
    Ok(import_widened(b, node, Linalg::TriangularSolve { left, lower, transpose, unit_diagonal })?[0])
}

/// A call to one of JAX's LAPACK handlers.
pub fn import_lapack_call(b: &mut Builder, node: &ResolvedOp, op: Linalg) -> Result<Values> {
    let omits_vectors = op == Linalg::Svd(SingularVectors::None);
    let mut results = b.op(OpKind::Linalg(op), &node.operands)?;
    if omits_vectors {
        // The call still declares the U and Vᵀ results, whose contents are unspecified.
        for (result, declared) in results.iter_mut().zip(&node.result_types).skip(2).take(2) {
            *result = b.splat_int(declared, 0)?;
        }
    }
    Ok(results)
}

pub fn import_fft(b: &mut Builder, node: &ResolvedOp) -> Result<Value> {
    let attribute = node.attrs.get("fft_type")?;
    let kind = match attribute.to_str()? {
        "FFT" => FftKind::Forward,
        "IFFT" => FftKind::Inverse,
        "RFFT" => FftKind::RealForward,
        "IRFFT" => FftKind::RealInverse,
        _ => return Err(attribute.mismatch_error("a kind of transform")),
    };
    Ok(b.op1(OpKind::Fft { kind, lengths: node.attrs.get_dims("fft_length")? }, &node.operands)?)
}

/// Imports `node` as `op`, with as many of its results as `node` declares. Narrow floats are computed in f32.
pub fn import_widened(b: &mut Builder, node: &ResolvedOp, op: Linalg) -> Result<Values> {
    ensure!(!node.result_types.is_empty(), "expected a result, found none");
    let widen = |&operand: &Value| b.convert(operand, b.ty(operand).dtype.accumulator());
    let operands = node.operands.iter().map(widen).collect::<Result<Values, _>>()?;
    let results = b.op(OpKind::Linalg(op), &operands)?.into_iter().zip(&node.result_types);
    Ok(results.map(|(result, ty)| b.convert(result, ty.dtype)).collect::<Result<_, _>>()?)
}
