//! Householder reflectors as LAPACK stores them: `I - tau v vᴴ`, where `v` starts with a 1 that is not stored.
//!
//! The matrices that reflectors come from and act on have contiguous columns.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef};
use num_traits::Float;
use pulp::Simd;

use crate::gemm::{self, GemmOperand, Update};
use crate::matrix::{self, column, column_mut};
use crate::scalar::{Real, Scalar};
use crate::vector::{self, axpy_simd, dot_simd, with_simd};

/// The number of reflectors of `row_count` elements that are applied together, as GEMMs. The block factor adds arithmetic
/// in proportion to the block size over `row_count`, which a complex type, with four times the multiplies, cannot hide.
pub fn choose_block_size<T: Scalar>(row_count: usize) -> usize {
    const MAX_SHORT_ROWS: usize = 256;
    if T::COMPLEX && row_count <= MAX_SHORT_ROWS { 16 } else { 32 }
}

/// Finds the reflector whose adjoint takes `x` to a real multiple of the first axis, and returns its `tau`. The
/// multiple replaces `x[0]`, and `v` the rest.
pub fn compute_reflector<T: Scalar>(x: &mut [T]) -> T {
    if x[0].im() == T::Component::ZERO && x[1..].iter().all(|&x| x == T::ZERO) {
        return T::ZERO;
    }
    let (mut squares, mut unit) = (vector::dot(x, x).re(), T::Component::ONE);
    if !vector::is_well_scaled(squares) {
        unit = vector::find_max_abs(x).binade();
        x.iter_mut().for_each(|x| *x = x.scaled(unit.recip()));
        squares = vector::dot(x, x).re();
    }
    let (alpha, beta) = (x[0], -squares.sqrt().copysign(x[0].re()));
    vector::divide(&mut x[1..], alpha - T::from_re(beta));
    x[0] = T::from_re(beta * unit);
    T::from_parts((beta - alpha.re()) / beta, -alpha.im() / beta)
}

/// As [`compute_reflector`], without its overhead for a vector of a few elements.
#[inline(always)]
pub fn compute_short_reflector<T: Scalar, const N: usize>(x: &mut [T; N]) -> T {
    let tail_squares = x[1..].iter().fold(T::Component::ZERO, |sum, &x| sum + (x.conj() * x).re());
    let (alpha, squares) = (x[0], tail_squares + (x[0].conj() * x[0]).re());
    // The complex division below squares a number of up to twice the norm.
    if tail_squares == T::Component::ZERO || !vector::is_well_scaled(squares * T::Component::from_f64(4.0)) {
        return compute_reflector(x);
    }
    let beta = -squares.sqrt().copysign(alpha.re());
    let reciprocal = T::ONE / (alpha - T::from_re(beta));
    x.iter_mut().for_each(|x| *x *= reciprocal);
    x[0] = T::from_re(beta);
    T::from_parts((beta - alpha.re()) / beta, -alpha.im() / beta)
}

/// `c = (I - tau v vᴴ) c`, where `v[0]` is taken as 1.
#[inline(never)]
pub fn reflect<T: Scalar>(v: &[T], tau: T, mut c: MatMut<'_, T>) {
    if tau != T::ZERO {
        with_simd!(|simd| reflect_simd(simd, &v[1..], tau, c.rb_mut()));
    }
}

#[inline(always)]
fn reflect_simd<T: Scalar, S: Simd>(simd: S, v: &[T], tau: T, mut c: MatMut<'_, T>) {
    for j in 0..c.ncols() {
        let (head, tail) = column_mut(c.rb_mut(), j).split_at_mut(1);
        let factor = -tau * (head[0] + dot_simd(simd, v, tail));
        head[0] += factor;
        axpy_simd(simd, tail, factor, v);
    }
}

/// Multiplies `c` from the left by the product of the reflectors under the diagonal of `packed`, or by its adjoint.
pub fn apply<T: Scalar>(packed: MatRef<'_, T>, taus: &[T], is_adjoint: bool, mut c: MatMut<'_, T>) {
    let block_size = choose_block_size::<T>(packed.nrows());
    for (first, taus) in iterate_in_application_order(taus.chunks(block_size).enumerate(), is_adjoint)
        .map(|(i, taus)| (i * block_size, taus))
    {
        apply_block(packed.get(first.., first..first + taus.len()), taus, is_adjoint, c.rb_mut().get_mut(first.., ..));
    }
}

/// Turns the first columns of the identity into those of the product of the reflectors.
pub fn expand<T: Scalar>(packed: MatRef<'_, T>, taus: &[T], mut q: MatMut<'_, T>) {
    let block_size = choose_block_size::<T>(packed.nrows());
    for (first, taus) in taus.chunks(block_size).enumerate().rev().map(|(i, taus)| (i * block_size, taus)) {
        apply_block(packed.get(first.., first..first + taus.len()), taus, false, q.rb_mut().get_mut(first.., first..));
    }
}

/// Yields `factors` in the order in which they are applied: reversed, unless `is_adjoint`.
fn iterate_in_application_order<I: DoubleEndedIterator>(
    mut factors: I,
    is_adjoint: bool,
) -> impl Iterator<Item = I::Item> {
    std::iter::from_fn(move || if is_adjoint { factors.next() } else { factors.next_back() })
}

fn apply_block<T: Scalar>(packed: MatRef<'_, T>, taus: &[T], is_adjoint: bool, mut c: MatMut<'_, T>) {
    // Below any of these sizes, GEMMs do not amortise forming the block factor.
    const MIN_REFLECTORS: usize = 4;
    const MIN_COLUMNS: usize = 8;
    let min_elements = if T::COMPLEX { 2048 } else { 1024 };
    let (count, (m, n)) = (taus.len(), c.shape());
    if count < MIN_REFLECTORS || n < MIN_COLUMNS || m * n < min_elements {
        for (j, &tau) in iterate_in_application_order(taus.iter().enumerate(), is_adjoint) {
            reflect(&column(packed, j)[j..], if is_adjoint { tau.conj() } else { tau }, c.rb_mut().get_mut(j.., ..));
        }
        return;
    }
    let mut v = matrix::to_columns(packed);
    for j in 0..count {
        v.col_as_slice_mut(j)[..j].fill(T::ZERO);
        v[(j, j)] = T::ONE;
    }
    let (v, t) = (v.as_ref(), compute_block_factor(v.as_ref(), taus));
    let t = if is_adjoint { GemmOperand::adjoint(t.as_ref()) } else { t.as_ref().into() };
    matrix::for_column_blocks(c, matrix::get_block_width(n, m * n * count), &|_, c| {
        let [mut projections, mut weights] = [(); 2].map(|()| matrix::allocate_zeros(count, c.ncols()));
        gemm::multiply(projections.as_mut(), Update::Overwrite, GemmOperand::adjoint(v), c.rb().into());
        gemm::multiply(weights.as_mut(), Update::Subtract, t, projections.as_ref().into());
        gemm::multiply(c, Update::Add, v.into(), weights.as_ref().into());
    });
}

/// The upper triangular `t` for which the product of the reflectors is `I - v t vᴴ`.
fn compute_block_factor<T: Scalar>(v: MatRef<'_, T>, taus: &[T]) -> Mat<T> {
    let [mut gram, mut t] = [(); 2].map(|()| matrix::allocate_zeros(taus.len(), taus.len()));
    gemm::multiply(gram.as_mut(), Update::Overwrite, GemmOperand::adjoint(v), v.into());
    for (j, &tau) in taus.iter().enumerate() {
        let (earlier, rest) = t.as_mut().split_at_col_mut(j);
        let next = column_mut(rest, 0);
        (0..j).for_each(|i| vector::axpy(next, -tau * gram[(i, j)], column(earlier.rb(), i)));
        next[j] = tau;
    }
    t
}
