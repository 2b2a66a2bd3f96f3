//! Expands factorisations and solves of small matrices into loops whose iterations each update the whole batch.

mod jacobi;

use ferro_ir::BinaryOp::{Add, And, Divide, Maximum, Minimum, Multiply, Or, Subtract};
use ferro_ir::Direction::{Eq, Ge, Gt, Le, Lt, Ne};
use ferro_ir::{Builder, DType, Direction, Linalg, OpKind, Transposition, Type, UnaryOp, Value, Values};
use ferro_passes::arrays::{apply_scalar, collapse_around, compare_scalar, fill_where, map_values, take_along_rows};
use ferro_passes::region::build_counted_loop;

use super::{BuildResult, conjugate};

/// The maximum trip count of such a loop. Each iteration accesses all the data, so larger matrices need blocked
/// algorithms.
const MAX_EXPANDED_ORDER: usize = 64;

/// Above this order a library's eigendecomposition or SVD is preferred.
const MAX_JACOBI_ORDER_WITH_LIBRARY: usize = 32;

/// `None` if the op is left to a library or to the host.
pub(super) fn expand_small(
    b: &mut Builder,
    linalg: &Linalg,
    operands: &[Value],
    has_library: bool,
) -> BuildResult<Option<Values>> {
    let types = b.infer(&OpKind::Linalg(linalg.clone()), operands)?;
    let extents = || b.ty(operands[0]).shape.iter().rev().take(2);
    let is_expandable = match linalg {
        Linalg::Cholesky { .. }
        | Linalg::TriangularSolve { .. }
        | Linalg::Lu
        | Linalg::Qr
        | Linalg::HouseholderProduct => extents().any(|&extent| extent <= MAX_EXPANDED_ORDER),
        Linalg::Eigh { .. } | Linalg::Svd(_) => extents()
            .all(|&extent| extent <= if has_library { MAX_JACOBI_ORDER_WITH_LIBRARY } else { MAX_EXPANDED_ORDER }),
        _ => false,
    };
    if !is_expandable || operands.iter().any(|&operand| b.ty(operand).elements() == 0) {
        return Ok(None);
    }
    let batch_axes = b.ty(operands[0]).rank() - 2;
    let matrices = map_values(b, operands, |b, x| {
        let shape = collapse_around(&b.ty(x).shape, batch_axes);
        b.reshape(x, &shape)
    })?;
    let results = match *linalg {
        Linalg::Cholesky { lower } => {
            let a = transpose_if(b, matrices[0], !lower)?;
            let mut results = factor_cholesky(b, a)?;
            results[0] = transpose_if(b, results[0], !lower)?;
            results
        }
        Linalg::TriangularSolve { left, lower, transpose, unit_diagonal } => {
            // A solve from the right is one from the left, with everything transposed.
            let is_transposed = (transpose == Transposition::None) != left;
            let a = transpose_if(b, matrices[0], is_transposed)?;
            let a = if transpose == Transposition::Adjoint { conjugate(b, a)? } else { a };
            let rhs = transpose_if(b, matrices[1], !left)?;
            let x = solve_triangular(b, a, rhs, lower != is_transposed, unit_diagonal)?;
            Values::from_elem(transpose_if(b, x, !left)?, 1)
        }
        Linalg::Eigh { lower, .. } => jacobi::decompose_hermitian(b, matrices[0], lower)?,
        Linalg::Svd(vectors) => jacobi::decompose_singular(b, matrices[0], vectors)?,
        Linalg::Qr => factor_qr(b, matrices[0])?,
        Linalg::HouseholderProduct => multiply_reflectors(b, matrices[0], matrices[1])?,
        _ => factor_lu(b, matrices[0])?,
    };
    results
        .into_iter()
        .zip(&types)
        .map(|(result, ty)| b.reshape(result, &ty.shape))
        .collect::<BuildResult<_>>()
        .map(Some)
}

fn factor_cholesky(b: &mut Builder, a: Value) -> BuildResult<Values> {
    let ty = b.ty(a).clone();
    let info = make_zero_info(b, a)?;
    let mut results = build_loop(b, ty.shape[1], &[a, info], &[], |step, state| {
        let a = state[0];
        let column = step.slice_column(a)?;
        let diagonal = step.slice_row(column)?;
        let diagonal = step.b.unary(UnaryOp::Real, diagonal)?;
        let positive = compare_scalar(step.b, Gt, diagonal, 0)?;
        let failed = step.b.unary(UnaryOp::Not, positive)?;
        let root = step.b.unary(UnaryOp::Sqrt, diagonal)?;
        let root = step.b.convert(root, ty.dtype)?;
        let column = step.binary(Divide, column, root)?;
        let column = step.select(1, Eq, root, column)?;
        let row = transpose_if(step.b, column, true)?;
        let row = conjugate(step.b, row)?;
        let reduced = step.subtract_outer_product(a, column, row)?;
        let a = step.select(2, Gt, reduced, a)?;
        Ok(vec![step.select(2, Eq, column, a)?, step.record_failure(state[1], failed)?])
    })?;
    let (rows, columns) = (b.iota(ty.with_dtype(DType::I32), 1)?, b.iota(ty.with_dtype(DType::I32), 2)?);
    let above = b.compare(Lt, rows, columns)?;
    results[0] = b.select(above, a, results[0])?;
    mask_failures_with_nan(b, results)
}

/// Wraps a cuSOLVER call so that a failed factorisation gives NaN results, and replaces non-finite inputs of `eigh` and
/// `svd`. Returns `None` if `linalg` needs no wrapper.
pub(super) fn wrap_library_call(b: &mut Builder, linalg: &Linalg, a: Value) -> BuildResult<Option<Values>> {
    let ty = b.ty(a).with_dtype(DType::I32);
    let axes = [ty.rank() - 2, ty.rank() - 1];
    let is_read = match *linalg {
        Linalg::Cholesky { lower } | Linalg::Eigh { lower, .. } => {
            let (rows, columns) = (b.iota(ty.clone(), axes[0])?, b.iota(ty, axes[1])?);
            b.compare(if lower { Ge } else { Le }, rows, columns)?
        }
        Linalg::Svd(_) => b.splat_int(&ty.with_dtype(DType::Bool), 1)?,
        _ => return Ok(None),
    };
    let mut results;
    if let Linalg::Cholesky { .. } = linalg {
        // The batched call uses the other triangle as a workspace.
        results = b.op(OpKind::Linalg(linalg.clone()), &[a])?;
        results[0] = b.select(is_read, results[0], a)?;
    } else {
        // On non-finite input, cuSOLVER may return an error status instead of setting `info`.
        let difference = b.binary(Subtract, a, a)?;
        let is_non_finite = compare_scalar(b, Ne, difference, 0)?;
        let (is_invalid, false_value) = (b.binary(And, is_non_finite, is_read)?, b.scalar_int(DType::Bool, 0)?);
        let (finite, has_non_finite) =
            (fill_where(b, is_non_finite, a, 0)?, b.reduce(Or, is_invalid, false_value, &axes)?);
        results = b.op(OpKind::Linalg(linalg.clone()), &[finite])?;
        let info = results.last_mut().expect("there is an info");
        *info = fill_where(b, has_non_finite, *info, 1)?;
    }
    mask_failures_with_nan(b, results).map(Some)
}

/// Fills with NaN the results of each matrix whose `info`, the last result, is not 0.
fn mask_failures_with_nan(b: &mut Builder, mut results: Values) -> BuildResult<Values> {
    let (info, others) = results.split_last_mut().expect("there is an info");
    let failed = compare_scalar(b, Ne, *info, 0)?;
    for result in others {
        let (ty, axes) = (b.ty(*result).clone(), Vec::from_iter(0..b.ty(failed).rank()));
        let (failed, nan) = (b.broadcast(failed, &ty.shape, &axes)?, b.splat_f64(&ty, f64::NAN)?);
        *result = b.select(failed, nan, *result)?;
    }
    Ok(results)
}

fn solve_triangular(b: &mut Builder, a: Value, rhs: Value, lower: bool, unit_diagonal: bool) -> BuildResult {
    let order = b.ty(a).shape[1];
    let solved = build_loop(b, order, &[rhs], &[a], |step, state| {
        if !lower {
            step.count_down(order)?;
        }
        let (column, mut row) = (step.slice_column(state[1])?, step.slice_row(state[0])?);
        if !unit_diagonal {
            let diagonal = step.slice_row(column)?;
            row = step.binary(Divide, row, diagonal)?;
        }
        let reduced = step.subtract_outer_product(state[0], column, row)?;
        let x = step.select(1, if lower { Gt } else { Lt }, reduced, state[0])?;
        Ok(vec![step.select(1, Eq, row, x)?])
    })?;
    Ok(solved[0])
}

fn factor_lu(b: &mut Builder, a: Value) -> BuildResult<Values> {
    let shape = b.ty(a).shape.clone();
    let (batch, order) = (shape[0], shape[1].min(shape[2]));
    let (pivots, info) = (b.splat_int(&Type::new(DType::I32, &[batch, order, 1]), 0)?, make_zero_info(b, a)?);
    build_loop(b, order, &[a, pivots, info], &[], |step, state| {
        let column = step.slice_column(state[0])?;
        let selected = step.find_pivot_row(column)?;
        let pivot_index = step.b.reshape(selected, &[batch, 1])?;
        let (row, displaced) = (take_along_rows(step.b, state[0], pivot_index)?, step.slice_row(state[0])?);
        let (rows, selected_rows) =
            (step.b.iota(Type::new(DType::I32, &shape), 1)?, broadcast_to(step.b, selected, &shape)?);
        let (is_selected, displaced) =
            (step.b.compare(Eq, rows, selected_rows)?, broadcast_to(step.b, displaced, &shape)?);
        let a = step.b.select(is_selected, displaced, state[0])?;

        let (column, pivot) = (step.slice_column(a)?, step.slice_column(row)?);
        let singular = compare_scalar(step.b, Eq, pivot, 0)?;
        let pivot = fill_where(step.b, singular, pivot, 1)?;
        let column = step.binary(Divide, column, pivot)?;
        let reduced = step.subtract_outer_product(a, column, row)?;
        let below = step.select(2, Gt, reduced, a)?;
        let below = step.select(2, Eq, column, below)?;
        let a = step.select(1, Gt, below, a)?;
        let one_based_index = apply_scalar(step.b, Add, selected, 1)?;
        Ok(vec![
            step.select(1, Eq, row, a)?,
            step.select(1, Eq, one_based_index, state[1])?,
            step.record_failure(state[2], singular)?,
        ])
    })
}

fn factor_qr(b: &mut Builder, a: Value) -> BuildResult<Values> {
    let Type { dtype, shape } = b.ty(a).clone();
    let order = shape[1].min(shape[2]);
    let taus = b.splat_int(&Type::new(dtype, &[shape[0], order, 1]), 0)?;
    build_loop(b, order, &[a, taus], &[], |step, state| {
        let column = step.slice_column(state[0])?;
        let magnitudes = step.b.unary(UnaryOp::Abs, column)?;
        let zeros = step.b.splat_int(&step.b.ty(magnitudes).clone(), 0)?;
        let (tail, active) = (step.select(1, Gt, magnitudes, zeros)?, step.select(1, Ge, magnitudes, zeros)?);
        let (tail, scale) = (reduce_columns(step.b, Maximum, tail)?, compute_scale(step.b, active)?);

        // The reflector is computed from the scaled column: no square overflows, and `tau` matches `packed` even when
        // the column's length is subnormal, as in the last columns of a matrix of low rank.
        let scale = step.b.convert(scale, dtype)?;
        let scaled = step.binary(Divide, column, scale)?;
        let (alpha, magnitudes) = (step.slice_row(scaled)?, step.b.unary(UnaryOp::Abs, scaled)?);
        let squares = step.b.binary(Multiply, magnitudes, magnitudes)?;
        let squares = step.select(1, Ge, squares, zeros)?;
        let length = reduce_columns(step.b, Add, squares)?;
        let length = step.b.unary(UnaryOp::Sqrt, length)?;
        let (re, im) = (step.b.unary(UnaryOp::Real, alpha)?, step.b.unary(UnaryOp::Imag, alpha)?);
        let (negative, negated) = (compare_scalar(step.b, Lt, re, 0)?, step.b.unary(UnaryOp::Negate, length)?);
        let beta = step.b.select(negative, length, negated)?;
        let beta = step.b.convert(beta, dtype)?;

        // As in LAPACK, a column that is already real and zero below the diagonal is not reflected.
        let (no_tail, is_real) = (compare_scalar(step.b, Eq, tail, 0)?, compare_scalar(step.b, Eq, im, 0)?);
        let (is_identity, divisor) = (step.b.binary(And, no_tail, is_real)?, step.b.binary(Subtract, alpha, beta)?);
        let tau = step.b.binary(Divide, divisor, beta)?;
        let tau = step.b.unary(UnaryOp::Negate, tau)?;
        let (tau, divisor) = (fill_where(step.b, is_identity, tau, 0)?, fill_where(step.b, is_identity, divisor, 1)?);
        let (head, beta) = (step.slice_row(column)?, step.b.binary(Multiply, beta, scale)?);
        let (diagonal, packed) = (step.b.select(is_identity, head, beta)?, step.binary(Divide, scaled, divisor)?);

        let adjoint = conjugate(step.b, tau)?;
        let reflected = step.apply_reflector(state[0], packed, adjoint)?;
        let column = step.select(1, Gt, packed, column)?;
        let (column, a) = (step.select(1, Eq, diagonal, column)?, step.select(2, Gt, reflected, state[0])?);
        Ok(vec![step.select(2, Eq, column, a)?, step.select(1, Eq, tau, state[1])?])
    })
}

/// Applies the reflectors to the identity, the last one first.
fn multiply_reflectors(b: &mut Builder, packed: Value, taus: Value) -> BuildResult<Values> {
    let (ty, count) = (b.ty(packed).clone(), b.ty(taus).shape[1]);
    let (rows, columns) = (b.iota(ty.with_dtype(DType::I32), 1)?, b.iota(ty.with_dtype(DType::I32), 2)?);
    let identity = b.compare(Eq, rows, columns)?;
    let identity = b.convert(identity, ty.dtype)?;
    build_loop(b, count, &[identity], &[packed, taus], |step, state| {
        step.count_down(count)?;
        let (packed, tau) = (step.slice_column(state[1])?, step.slice_row(state[2])?);
        Ok(vec![step.apply_reflector(state[0], packed, tau)?])
    })
}

/// Iteration `k` of a loop. Every array has the axes (batch, row, column), and axes of extent 1 are broadcast.
struct LoopIteration<'a> {
    b: &'a mut Builder,
    k: Value,
}

impl LoopIteration<'_> {
    /// Makes `k` count down from `trip_count - 1` to 0.
    fn count_down(&mut self, trip_count: usize) -> BuildResult<()> {
        let last = self.b.scalar_int(DType::I32, trip_count as i128 - 1)?;
        self.k = self.b.binary(Subtract, last, self.k)?;
        Ok(())
    }

    /// `(1 - tau v v*) x`, where `v` is 0 above row `k`, 1 there, and `packed` below.
    fn apply_reflector(&mut self, x: Value, packed: Value, tau: Value) -> BuildResult {
        let ty = self.b.ty(packed).clone();
        let (zeros, ones) = (self.b.splat_int(&ty, 0)?, self.b.splat_int(&ty, 1)?);
        let v = self.select(1, Gt, packed, zeros)?;
        let v = self.select(1, Eq, ones, v)?;
        let adjoint = conjugate(self.b, v)?;
        let products = self.binary(Multiply, x, adjoint)?;
        let row = reduce_columns(self.b, Add, products)?;
        let row = self.binary(Multiply, row, tau)?;
        let reflected = self.subtract_outer_product(x, v, row)?;
        self.select(1, Ge, reflected, x)
    }

    fn slice_row(&mut self, x: Value) -> BuildResult {
        self.slice_at_k(x, 1)
    }

    fn slice_column(&mut self, x: Value) -> BuildResult {
        self.slice_at_k(x, 2)
    }

    fn slice_at_k(&mut self, x: Value, axis: usize) -> BuildResult {
        let (mut starts, mut sizes) = ([self.b.scalar_int(DType::I32, 0)?; 3], self.b.ty(x).shape.clone());
        (starts[axis], sizes[axis]) = (self.k, 1);
        self.b.dynamic_slice(x, &starts, &sizes)
    }

    /// The result has the shape of `x`.
    fn binary(&mut self, op: ferro_ir::BinaryOp, x: Value, y: Value) -> BuildResult {
        let y = broadcast_to(self.b, y, &self.b.ty(x).shape.clone())?;
        self.b.binary(op, x, y)
    }

    /// The rank-1 update `x - column * row`.
    fn subtract_outer_product(&mut self, x: Value, column: Value, row: Value) -> BuildResult {
        let column = broadcast_to(self.b, column, &self.b.ty(x).shape.clone())?;
        let product = self.binary(Multiply, column, row)?;
        self.b.binary(Subtract, x, product)
    }

    /// `new` where `direction(index along axis, k)` holds, and `old` elsewhere.
    fn select(&mut self, axis: usize, direction: Direction, new: Value, old: Value) -> BuildResult {
        let shape = self.b.ty(old).shape.clone();
        let (index, k) = (self.b.iota(Type::new(DType::I32, &shape), axis)?, self.b.splat(self.k, &shape)?);
        let (selected, new) = (self.b.compare(direction, index, k)?, broadcast_to(self.b, new, &shape)?);
        self.b.select(selected, new, old)
    }

    /// Sets `info` to `k + 1` where `failed` holds and `info` is still 0.
    fn record_failure(&mut self, info: Value, failed: Value) -> BuildResult {
        let has_succeeded = compare_scalar(self.b, Eq, info, 0)?;
        let (first, k) =
            (self.b.binary(And, has_succeeded, failed)?, self.b.splat(self.k, &self.b.ty(info).shape.clone())?);
        let one_based_index = apply_scalar(self.b, Add, k, 1)?;
        self.b.select(first, one_based_index, info)
    }

    /// The first row from `k` on that maximises `|re| + |im|` in `column`, as in LAPACK. A NaN counts as 0.
    fn find_pivot_row(&mut self, column: Value) -> BuildResult {
        let shape = self.b.ty(column).shape.clone();
        let re = self.b.unary(UnaryOp::Real, column)?;
        let (re, im) = (self.b.unary(UnaryOp::Abs, re)?, self.b.unary(UnaryOp::Imag, column)?);
        let im = self.b.unary(UnaryOp::Abs, im)?;
        let magnitude = self.b.binary(Add, re, im)?;
        let is_nan = self.b.compare(Ne, magnitude, magnitude)?;
        let magnitude = fill_where(self.b, is_nan, magnitude, 0)?;
        let lowest = self.b.scalar_int(self.b.ty(magnitude).dtype, -1)?;
        let excluded = self.b.splat(lowest, &shape)?;
        let magnitude = self.select(1, Ge, magnitude, excluded)?;
        let greatest = self.b.reduce(Maximum, magnitude, lowest, &[1])?;
        let greatest = self.b.broadcast(greatest, &shape, &[0, 2])?;
        let (smaller, rows) =
            (self.b.compare(Lt, magnitude, greatest)?, self.b.iota(Type::new(DType::I32, &shape), 1)?);
        let (rows, max_index) =
            (fill_where(self.b, smaller, rows, i32::MAX.into())?, self.b.scalar_int(DType::I32, i32::MAX.into())?);
        let first = self.b.reduce(Minimum, rows, max_index, &[1])?;
        self.b.reshape(first, &[shape[0], 1, 1])
    }
}

/// Returns the final `carries` of a counted loop. `build_body` receives `carries` followed by `invariants`.
fn build_loop(
    b: &mut Builder,
    trip_count: usize,
    carries: &[Value],
    invariants: &[Value],
    build_body: impl FnOnce(&mut LoopIteration<'_>, &[Value]) -> BuildResult<Vec<Value>>,
) -> BuildResult<Values> {
    build_counted_loop(b, trip_count, carries, invariants, |b, k, state| {
        build_body(&mut LoopIteration { b, k }, state).map(Values::from_vec)
    })
}

fn transpose_if(b: &mut Builder, x: Value, is_transposed: bool) -> BuildResult {
    b.transpose(x, if is_transposed { &[0, 2, 1] } else { &[0, 1, 2] })
}

fn broadcast_to(b: &mut Builder, x: Value, shape: &[usize]) -> BuildResult {
    b.broadcast(x, shape, &[0, 1, 2])
}

fn make_zero_info(b: &mut Builder, a: Value) -> BuildResult {
    b.splat_int(&Type::new(DType::I32, &[b.ty(a).shape[0], 1, 1]), 0)
}

/// Reduces each column of `x` with `op`, starting from 0.
fn reduce_columns(b: &mut Builder, op: ferro_ir::BinaryOp, x: Value) -> BuildResult {
    let Type { dtype, shape } = b.ty(x).clone();
    let zero = b.scalar_int(dtype, 0)?;
    let combined = b.reduce(op, x, zero, &[1])?;
    b.reshape(combined, &[shape[0], 1, shape[2]])
}

/// The largest of a column's `magnitudes`, clamped so that it and its reciprocal are normal numbers.
fn compute_scale(b: &mut Builder, magnitudes: Value) -> BuildResult {
    let largest = reduce_columns(b, Maximum, magnitudes)?;
    let ty = b.ty(largest).clone();
    let min_normal = if ty.dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let (min_scale, max_scale) = (b.splat_f64(&ty, min_normal)?, b.splat_f64(&ty, min_normal.recip())?);
    let scale = b.binary(Maximum, largest, min_scale)?;
    b.binary(Minimum, scale, max_scale)
}
