//! Eigendecompositions and SVDs of small matrices by Jacobi rotations.
//!
//! A *round* rotates disjoint pairs of columns at once, and a *sweep* has the rounds in which every pair occurs once.
//! Each matrix is swept until no pair needs a rotation. Arrays have the axes (batch, row, column).

use std::sync::Arc;

use ferro_ir::BinaryOp::{Add, And, Divide, Maximum, Minimum, Multiply, Or, Subtract};
use ferro_ir::Direction::{Eq, Ge, Gt, Le, Lt, Ne};
use ferro_ir::{Builder, DType, Dims, IndexMap, Literal, OpKind, SingularVectors, Type, UnaryOp, Value, Values};
use ferro_passes::arrays::{apply_scalar, compare_scalar, fill_where, map_values, pad_axis};
use smallvec::smallvec;

use super::{
    LoopIteration, broadcast_to, build_loop, compute_scale, factor_qr, mask_failures_with_nan, multiply_reflectors,
    reduce_columns, transpose_if,
};
use crate::prepare::row_loops::emit_vote;
use crate::prepare::{BuildResult, conjugate};

/// Convergence is quadratic, and takes about 10 sweeps at order 64.
const MAX_SWEEPS: i128 = 40;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Rotates the rows and the columns of a Hermitian matrix until it is diagonal.
    TwoSided,
    /// Rotates the columns until they are orthogonal.
    OneSided,
}

/// Returns the eigenvectors, the eigenvalues and `info`.
pub(super) fn decompose_hermitian(b: &mut Builder, a: Value, lower: bool) -> BuildResult<Values> {
    let ty = b.ty(a).clone();
    let ([rows, columns], transposed) = (make_indices(b, &ty.shape)?, transpose_if(b, a, true)?);
    let (is_read, adjoint) = (b.compare(if lower { Ge } else { Le }, rows, columns)?, conjugate(b, transposed)?);
    let (hermitian, real) = (b.select(is_read, a, adjoint)?, b.unary(UnaryOp::Real, a)?);
    let (is_diagonal, real) = (b.compare(Eq, rows, columns)?, b.convert(real, ty.dtype)?);
    let hermitian = b.select(is_diagonal, real, hermitian)?;
    let (normalized, scales, info) = normalize(b, hermitian)?;
    let [diagonalized, vectors] = sweep_until_converged(b, normalized, Method::TwoSided)?;
    let values = take_diagonal(b, diagonalized)?;
    let values = b.unary(UnaryOp::Real, values)?;
    let order = sort_columns(b, values)?;
    let values = permute_columns(b, values, order)?;
    let results = smallvec![permute_columns(b, vectors, order)?, undo_scales(b, values, scales)?, info];
    mask_failures_with_nan(b, results)
}

/// Returns the results of [`ferro_ir::Linalg::Svd`].
pub(super) fn decompose_singular(b: &mut Builder, a: Value, vectors: SingularVectors) -> BuildResult<Values> {
    let Type { dtype, shape } = b.ty(a).clone();
    let is_wide = shape[1] < shape[2];
    let tall = transpose_if(b, a, is_wide)?;
    let (batch, row_count, column_count) = (shape[0], shape[1].max(shape[2]), shape[1].min(shape[2]));
    let (normalized, scales, info) = normalize(b, tall)?;
    let [orthogonal, right] = sweep_until_converged(b, normalized, Method::OneSided)?;
    let squares = multiply_columns(b, orthogonal, orthogonal)?;
    let squares = b.unary(UnaryOp::Real, squares)?;
    let (norms, keys) = (b.unary(UnaryOp::Sqrt, squares)?, b.unary(UnaryOp::Negate, squares)?);
    let order = sort_columns(b, keys)?;
    let norms = permute_columns(b, norms, order)?;
    let mut results: Values = smallvec![a, undo_scales(b, norms, scales)?, info];
    if vectors == SingularVectors::None {
        let empty = b.splat_int(&Type::new(dtype, &[0]), 0)?;
        results = mask_failures_with_nan(b, results)?;
        results.insert_many(2, [empty; 2]);
        return Ok(results);
    }

    // A QR factorisation normalises the columns, and completes those that are zero to an orthonormal basis.
    let sorted = permute_columns(b, orthogonal, order)?;
    let factors = factor_qr(b, sorted)?;
    let padding = (0, if vectors == SingularVectors::Full { row_count - column_count } else { 0 } as i64);
    let packed = pad_axis(b, factors[0], 2, padding, 0)?;
    let left = multiply_reflectors(b, packed, factors[1])?[0];
    let diagonal = take_diagonal(b, factors[0])?;
    let diagonal = b.unary(UnaryOp::Real, diagonal)?;
    let (is_negative, ones) =
        (compare_scalar(b, Lt, diagonal, 0)?, b.splat_int(&Type::new(dtype, &[batch, 1, column_count]), 1)?);
    let (signs, right) = (fill_where(b, is_negative, ones, -1)?, permute_columns(b, right, order)?);
    let right = scale_by(b, right, signs)?;
    let right = conjugate(b, right)?;
    let (u, v) = if is_wide { (right, left) } else { (left, right) };
    results.insert_many(2, [u, transpose_if(b, v, true)?]);
    mask_failures_with_nan(b, results)
}

/// The largest magnitude in a normalised matrix. It is as large as a sum of squares allows, so that the smallest
/// elements of a graded matrix do not underflow.
fn get_normal_magnitude(dtype: DType) -> f64 {
    2_f64.powi(if dtype == DType::F64 { 480 } else { 54 })
}

/// Returns `a` divided by two scales in turn, whose product may be out of range; those scales; and an `info` that is 1
/// if `a` is not finite.
fn normalize(b: &mut Builder, a: Value) -> BuildResult<(Value, [Value; 2], Value)> {
    let (ty, magnitudes) = (b.ty(a).clone(), b.unary(UnaryOp::Abs, a)?);
    let flat = b.reshape(magnitudes, &[ty.shape[0], ty.shape[1] * ty.shape[2], 1])?;
    let (largest, clamped) = (reduce_columns(b, Maximum, flat)?, compute_scale(b, flat)?);
    let root = b.unary(UnaryOp::Sqrt, clamped)?;
    let factor = b.splat_f64(&b.ty(root).clone(), get_normal_magnitude(ty.dtype.real()).recip())?;
    let (scales, mut normalized) = ([b.binary(Multiply, root, factor)?, root], a);
    for scale in scales {
        let divisor = b.convert(scale, ty.dtype)?;
        let divisor = broadcast_to(b, divisor, &ty.shape)?;
        normalized = b.binary(Divide, normalized, divisor)?;
    }
    let difference = b.binary(Subtract, largest, largest)?;
    let is_invalid = compare_scalar(b, Ne, difference, 0)?;
    let is_zeroed = broadcast_to(b, is_invalid, &ty.shape)?;
    Ok((fill_where(b, is_zeroed, normalized, 0)?, scales, b.convert(is_invalid, DType::I32)?))
}

fn undo_scales(b: &mut Builder, values: Value, scales: [Value; 2]) -> BuildResult {
    scales.into_iter().rev().try_fold(values, |values, scale| scale_by(b, values, scale))
}

/// Returns the rotated matrix, and the product of the rotations.
fn sweep_until_converged(b: &mut Builder, a: Value, method: Method) -> BuildResult<[Value; 2]> {
    let Type { dtype, shape } = b.ty(a).clone();
    let (batch, order) = (shape[0], shape[2]);
    let [rows, columns] = make_indices(b, &[batch, order, order])?;
    let identity = b.compare(Eq, rows, columns)?;
    let identity = b.convert(identity, dtype)?;
    if order == 1 {
        return Ok([a, identity]);
    }
    let inits = [a, identity, b.splat_int(&Type::new(DType::I32, &[batch]), MAX_SWEEPS)?];
    let [(mut condition, condition_params), (mut body, params)] = [(); 2].map(|()| {
        let mut region = b.new_nested();
        let params = inits.map(|init| region.param(b.ty(init).clone()));
        (region, params)
    });
    let is_active = compare_scalar(&mut condition, Gt, condition_params[2], 0)?;
    let vote = emit_vote(&mut condition, is_active)?;

    // A sweep changes no bit of a matrix that has converged, so it needs no mask.
    let (no_rotations, round_count) =
        (body.splat_int(&Type::new(DType::Bool, &[batch, 1, order]), 0)?, (order - 1) | 1);
    let swept = build_loop(&mut body, round_count, &[params[0], params[1], no_rotations], &[], |step, state| {
        let ([matrix, product], is_rotated) = rotate_pairs(step, [state[0], state[1]], method)?;
        Ok(vec![matrix, product, step.b.binary(Or, state[2], is_rotated)?])
    })?;
    let false_value = body.scalar_int(DType::Bool, 0)?;
    let (has_changed, fewer) =
        (body.reduce(Or, swept[2], false_value, &[1, 2])?, apply_scalar(&mut body, Subtract, params[2], 1)?);
    let has_converged = body.unary(UnaryOp::Not, has_changed)?;
    let remaining_sweeps = fill_where(&mut body, has_converged, fewer, 0)?;
    let (condition, body) = (condition.finish(&[vote]), body.finish(&[swept[0], swept[1], remaining_sweeps]));
    let results =
        b.op(OpKind::While { condition: Arc::new(condition), body: Arc::new(body), trip_count: None }, &inits)?;
    Ok([results[0], results[1]])
}

/// The column that is paired with `column` in `round` of a round-robin tournament, or itself if it has none.
fn find_partner(order: usize, round: usize, column: usize) -> usize {
    let modulus = (order - 1) | 1;
    match (round + modulus - column % modulus) % modulus {
        _ if column == modulus => round * order / 2 % modulus,
        partner if partner == column && modulus < order => modulus,
        partner => partner,
    }
}

/// Runs one round on a matrix and on the product of its rotations. Also returns which columns were rotated.
fn rotate_pairs(
    step: &mut LoopIteration<'_>,
    [a, product]: [Value; 2],
    method: Method,
) -> BuildResult<([Value; 2], Value)> {
    let Type { dtype, shape } = step.b.ty(a).clone();
    let (order, round_count, row_shape) = (shape[2], (shape[2] - 1) | 1, [shape[0], 1, shape[2]]);
    let mut look_up = |get_entry: &dyn Fn(usize, usize) -> usize| {
        let get_bytes =
            |index| (get_entry(index % order, find_partner(order, index / order, index % order)) as i32).to_le_bytes();
        let bytes: Vec<u8> = (0..round_count * order).flat_map(get_bytes).collect();
        let table =
            step.b.constant(Literal { ty: Type::new(DType::I32, &[1, round_count, order]), bytes: bytes.into() })?;
        let row = step.slice_row(table)?;
        step.b.reshape(row, &[order])
    };
    // Both columns of a pair compute the same rotation, from the entries (low, low), (high, high) and (low, high).
    let partners = look_up(&|_, partner| partner)?;
    let tables = match method {
        Method::TwoSided => [
            look_up(&|i, j| i.min(j) * (order + 1))?,
            look_up(&|i, j| i.max(j) * (order + 1))?,
            look_up(&|i, j| i.min(j) * order + i.max(j))?,
        ],
        Method::OneSided => [look_up(&usize::min)?, look_up(&usize::max)?, partners],
    };
    let b = &mut *step.b;
    let entries = if method == Method::TwoSided {
        let flat = b.reshape(a, &[shape[0], 1, order * order])?;
        map_values(b, &tables, |b, table| take(b, flat, 2, table))?
    } else {
        let (low, high) = (take(b, a, 2, tables[0])?, take(b, a, 2, tables[1])?);
        smallvec![multiply_columns(b, low, low)?, multiply_columns(b, high, high)?, multiply_columns(b, low, high)?]
    };
    let (low, high) = (b.unary(UnaryOp::Real, entries[0])?, b.unary(UnaryOp::Real, entries[1])?);
    let magnitude = b.unary(UnaryOp::Abs, entries[2])?;
    let (columns, row_partners) = (make_indices(b, &row_shape)?[1], b.broadcast(partners, &row_shape, &[2])?);
    let (is_paired, is_significant) =
        (b.compare(Ne, columns, row_partners)?, exceeds_tolerance(b, [low, high, magnitude], method, shape[1])?);
    let is_rotated = b.binary(And, is_paired, is_significant)?;

    let [cosine, sine] = compute_rotation(b, [low, high, magnitude])?;
    let [cosine, sine, magnitude] = [b.convert(cosine, dtype)?, b.convert(sine, dtype)?, b.convert(magnitude, dtype)?];
    let phase = b.binary(Divide, entries[2], magnitude)?;
    let high_sine = b.binary(Multiply, sine, phase)?;
    let (low_sine, is_low) = (conjugate(b, high_sine)?, b.compare(Lt, columns, row_partners)?);
    let low_sine = b.unary(UnaryOp::Negate, low_sine)?;
    let (sine, is_idle) = (b.select(is_low, low_sine, high_sine)?, b.unary(UnaryOp::Not, is_rotated)?);
    let rotation = [fill_where(b, is_idle, cosine, 1)?, fill_where(b, is_idle, sine, 0)?];

    let (mut a, product) = (rotate(b, a, 2, partners, rotation)?, rotate(b, product, 2, partners, rotation)?);
    if method == Method::TwoSided {
        let adjoint = [rotation[0], conjugate(b, rotation[1])?];
        let adjoint = map_values(b, &adjoint, |b, factors| b.reshape(factors, &[shape[0], order, 1]))?;
        a = rotate(b, a, 1, partners, [adjoint[0], adjoint[1]])?;
        let ([rows, columns], partners) = (make_indices(b, &shape)?, b.broadcast(partners, &shape, &[2])?);
        let (is_partner, is_off_diagonal) = (b.compare(Eq, rows, partners)?, b.compare(Ne, rows, columns)?);
        let is_annihilated = b.binary(And, is_partner, is_off_diagonal)?;
        a = fill_where(b, is_annihilated, a, 0)?;
    }
    Ok(([a, product], is_rotated))
}

fn get_epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// Whether the `magnitude` between two diagonal entries of a normalised matrix is above its rounding error.
fn exceeds_tolerance(
    b: &mut Builder,
    [low, high, magnitude]: [Value; 3],
    method: Method,
    row_count: usize,
) -> BuildResult {
    let ty = b.ty(low).clone();
    let (epsilon, largest) = (get_epsilon(ty.dtype), get_normal_magnitude(ty.dtype));
    if method == Method::TwoSided {
        let tolerance = b.splat_f64(&ty, epsilon * largest / 4.0)?;
        return b.compare(Gt, magnitude, tolerance);
    }
    // A column whose norm is below the square of epsilon, relative to the matrix, counts as zero.
    let (mut tolerance, min_square) = (
        b.splat_f64(&ty, epsilon * (row_count as f64).sqrt())?,
        b.splat_f64(&ty, (epsilon * epsilon * largest).powi(2))?,
    );
    for square in [low, high] {
        let norm = b.unary(UnaryOp::Sqrt, square)?;
        tolerance = b.binary(Multiply, tolerance, norm)?;
    }
    let smaller = b.binary(Minimum, low, high)?;
    let (is_nonzero, is_oblique) = (b.compare(Gt, smaller, min_square)?, b.compare(Gt, magnitude, tolerance)?);
    b.binary(And, is_nonzero, is_oblique)
}

/// The cosine and the sine of the smaller rotation that diagonalises `[[low, magnitude], [magnitude, high]]`.
fn compute_rotation(b: &mut Builder, [low, high, magnitude]: [Value; 3]) -> BuildResult<[Value; 2]> {
    let compute_secant = |b: &mut Builder, tangent: Value| {
        let square = b.binary(Multiply, tangent, tangent)?;
        let sum = apply_scalar(b, Add, square, 1)?;
        b.unary(UnaryOp::Sqrt, sum)
    };
    let ty = b.ty(low).clone();
    let (gap, twice) = (b.binary(Subtract, high, low)?, b.binary(Add, magnitude, magnitude)?);
    let ratio = b.binary(Divide, gap, twice)?;
    let (ratio, limit) = (b.unary(UnaryOp::Abs, ratio)?, b.splat_f64(&ty, get_epsilon(ty.dtype).recip())?);
    // The square of a large ratio may overflow.
    let (is_large, root) = (b.compare(Gt, ratio, limit)?, compute_secant(b, ratio)?);
    let (root, one) = (b.select(is_large, ratio, root)?, b.splat_int(&ty, 1)?);
    let (is_negative, cotangent) = (compare_scalar(b, Lt, gap, 0)?, b.binary(Add, ratio, root)?);
    let sign = fill_where(b, is_negative, one, -1)?;
    let tangent = b.binary(Divide, sign, cotangent)?;
    let secant = compute_secant(b, tangent)?;
    Ok([b.binary(Divide, one, secant)?, b.binary(Divide, tangent, secant)?])
}

/// `cosine * x + sine * y`, where `y` is `x` at the `partners` of its indices along `axis`.
fn rotate(b: &mut Builder, x: Value, axis: usize, partners: Value, [cosine, sine]: [Value; 2]) -> BuildResult {
    let other = take(b, x, axis, partners)?;
    let (own_term, other_term) = (scale_by(b, x, cosine)?, scale_by(b, other, sine)?);
    b.binary(Add, own_term, other_term)
}

fn scale_by(b: &mut Builder, x: Value, factors: Value) -> BuildResult {
    let factors = broadcast_to(b, factors, &b.ty(x).shape.clone())?;
    b.binary(Multiply, x, factors)
}

/// The inner product of each column of `x` with that of `y`.
fn multiply_columns(b: &mut Builder, x: Value, y: Value) -> BuildResult {
    let adjoint = conjugate(b, x)?;
    let products = b.binary(Multiply, adjoint, y)?;
    reduce_columns(b, Add, products)
}

/// `x` at the rank-1 `indices` along `axis`.
fn take(b: &mut Builder, x: Value, axis: usize, indices: Value) -> BuildResult {
    let (mut slice_sizes, axes) = (b.ty(x).shape.clone(), Dims::from_elem(axis, 1));
    slice_sizes[axis] = 1;
    let window_axes = ferro_ir::complement_axes(3, &[&axes]);
    let map = IndexMap {
        window_axes,
        collapsed_axes: axes.clone(),
        indexed_axes: axes,
        index_vector_axis: 1,
        ..IndexMap::default()
    };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes }, &[x, indices])
}

/// The diagonal of a matrix that is not wide, as one row.
fn take_diagonal(b: &mut Builder, x: Value) -> BuildResult {
    let shape = b.ty(x).shape.clone();
    let flat = b.reshape(x, &[shape[0], 1, shape[1] * shape[2]])?;
    let (limits, strides) = (smallvec![shape[0], 1, shape[2] * shape[2]], smallvec![1, 1, shape[2] + 1]);
    b.op1(OpKind::Slice { starts: smallvec![0; 3], limits, strides }, &[flat])
}

/// The row index and the column index of each element.
fn make_indices(b: &mut Builder, shape: &[usize]) -> BuildResult<[Value; 2]> {
    Ok([b.iota(Type::new(DType::I32, shape), 1)?, b.iota(Type::new(DType::I32, shape), 2)?])
}

/// The stable ascending order of the row `keys` of each matrix, with the shape (batch, column).
fn sort_columns(b: &mut Builder, keys: Value) -> BuildResult {
    let shape = b.ty(keys).shape.clone();
    let (keys, pair_shape) = (b.reshape(keys, &[shape[0], shape[2]])?, [shape[0], shape[2], shape[2]]);
    let (own, other) = (b.broadcast(keys, &pair_shape, &[0, 1])?, b.broadcast(keys, &pair_shape, &[0, 2])?);
    let ([rows, columns], zero) = (make_indices(b, &pair_shape)?, b.scalar_int(DType::I32, 0)?);
    let [is_earlier, is_at_most, is_less] =
        [b.compare(Lt, columns, rows)?, b.compare(Le, other, own)?, b.compare(Lt, other, own)?];
    let precedes = b.select(is_earlier, is_at_most, is_less)?;
    let precedes = b.convert(precedes, DType::I32)?;
    let ranks = b.reduce(Add, precedes, zero, &[2])?;
    let ranks = b.broadcast(ranks, &pair_shape, &[0, 2])?;
    let is_other_rank = b.compare(Ne, ranks, rows)?;
    let sources = fill_where(b, is_other_rank, columns, 0)?;
    b.reduce(Add, sources, zero, &[2])
}

/// `x[batch, row, order[batch, column]]`.
fn permute_columns(b: &mut Builder, x: Value, order: Value) -> BuildResult {
    let map = IndexMap {
        window_axes: smallvec![1],
        collapsed_axes: smallvec![2],
        array_batch_axes: smallvec![0],
        index_batch_axes: smallvec![0],
        indexed_axes: smallvec![2],
        index_vector_axis: 2,
    };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes: smallvec![1, b.ty(x).shape[1], 1] }, &[x, order])
}
