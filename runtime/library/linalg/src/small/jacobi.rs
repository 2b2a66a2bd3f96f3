//! Eigenvalues and singular values by Jacobi's rotations, whose order does not depend on the data.
//!
//! A lane that has converged is rotated by zero until the others have. A matrix that is not finite becomes all NaN,
//! which passes the convergence test.

use pulp::Simd;

use super::LaneKernel;
use super::tile::{LaneGroup, LaneMatrix, MatrixLayout};
use crate::scalar::Real;
use crate::scaling::Scaling;
use crate::vector::SimdLanes;

/// An upper bound that finite inputs do not reach, since convergence is quadratic.
const MAX_SWEEPS: usize = 40;
/// Bounds twice the norm of a matrix of order 16 or less whose elements are below 4.
const NORM_MARGIN: f64 = 256.0;

pub struct Eigh {
    pub lower: bool,
    pub vectors: bool,
}

impl LaneKernel for Eigh {
    const CUBIC_COST: usize = 16;

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, workspace: &mut [R::Vector<S>]) {
        let (mut state, dense) =
            (JacobiState::new(group.simd, workspace, n, [false, self.vectors]), MatrixLayout::dense(n, n));
        // SAFETY: the caller guarantees the planned types, so argument 0 is the input matrix.
        unsafe { group.load(0, dense.transposed_if(!self.lower), &mut state.a) };
        for i in 0..n {
            for j in 0..i {
                state.a.set(j, i, state.a.get(i, j));
            }
        }
        state.decompose(true);
        // SAFETY: the caller guarantees the planned types, and exclusive access to these results.
        unsafe {
            group.store(2, MatrixLayout::dense(1, n), &state.a);
            group.store(1, dense, &state.v);
            group.store_integer(3, 1, 0, state.a.constant(0.0));
        }
    }
}

pub struct Svd {
    pub vectors: bool,
}

impl LaneKernel for Svd {
    const CUBIC_COST: usize = 32;

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, workspace: &mut [R::Vector<S>]) {
        let (mut state, dense) =
            (JacobiState::new(group.simd, workspace, n, [self.vectors; 2]), MatrixLayout::dense(n, n));
        // SAFETY: the caller guarantees the planned types, so argument 0 is the input matrix.
        unsafe { group.load(0, dense, &mut state.a) };
        state.decompose(false);
        // SAFETY: the caller guarantees exclusive access to these results. Unrequested vectors have no rows.
        unsafe {
            group.store(2, MatrixLayout::dense(1, n), &state.a);
            group.store(3, dense, &state.u);
            group.store(4, dense.transposed_if(true), &state.v);
            group.store_integer(5, 1, 0, state.a.constant(0.0));
        }
    }
}

/// The matrix is `u a vᵀ`, up to a scale. A factor that is not requested has no rows.
struct JacobiState<'a, R: Real, S: Simd> {
    a: LaneMatrix<'a, R, S>,
    u: LaneMatrix<'a, R, S>,
    v: LaneMatrix<'a, R, S>,
}

/// A cosine and a sine.
type Rotation<R, S> = (SimdLanes<R, S>, SimdLanes<R, S>);

impl<'a, R: Real, S: Simd> JacobiState<'a, R, S> {
    #[inline(always)]
    fn new(simd: S, mut workspace: &'a mut [R::Vector<S>], n: usize, [left, right]: [bool; 2]) -> Self {
        let a = LaneMatrix::new(simd, &mut workspace, n, n);
        let u = LaneMatrix::new(simd, &mut workspace, n * usize::from(left), n);
        Self { a, u, v: LaneMatrix::new(simd, &mut workspace, n * usize::from(right), n) }
    }

    /// Leaves `a` as one row: the ascending eigenvalues if it is `symmetric`, or else the descending singular values.
    #[inline(always)]
    fn decompose(&mut self, symmetric: bool) {
        let n = self.a.rows;
        let inverse_factors = self.normalize();
        for _ in 0..MAX_SWEEPS {
            let mut rotated = false;
            for p in 0..n {
                for q in p + 1..n {
                    rotated |= self.annihilate(p, q, symmetric);
                }
            }
            if !rotated {
                break;
            }
        }
        for j in 0..n {
            let value = self.a.get(j, j) * inverse_factors[0] * inverse_factors[1];
            self.a.set(0, j, if symmetric { value } else { value.abs() });
            self.fix_signs(j, value);
        }
        self.a.rows = 1;
        self.sort(symmetric);
    }

    /// Scales `a` as far up as its squares allow, so that those of small elements do not underflow, and starts `u` and
    /// `v` as the identity. Returns the two factors that undo the scaling.
    #[inline(always)]
    fn normalize(&mut self) -> [SimdLanes<R, S>; 2] {
        let (n, zero) = (self.a.rows, self.a.constant(0.0));
        let (mut unit, mut nan_if_not_finite) = (zero, zero);
        for i in 0..n {
            for j in 0..n {
                let size = self.a.get(i, j).abs();
                unit = size.select_greater(unit, size, unit);
                nan_if_not_finite = nan_if_not_finite + size * zero;
            }
        }
        let mut vectors = [unit.1; 2];
        let (first, second) = bytemuck::cast_slice_mut::<_, R>(&mut vectors).split_at_mut(R::lane_count::<S>());
        for (first, second) in first.iter_mut().zip(second) {
            [*first, *second] = Scaling::new(*first, R::SQRT_OVERFLOW / R::from_f64(NORM_MARGIN)).inverse_factors;
        }
        let (inverse_factors, one) =
            ([SimdLanes(zero.0, vectors[0]), SimdLanes(zero.0, vectors[1])], self.a.constant(1.0));
        let factors = [one / inverse_factors[1] + nan_if_not_finite, one / inverse_factors[0]];
        for i in 0..n {
            for j in 0..n {
                self.a.set(i, j, self.a.get(i, j) * factors[0] * factors[1]);
            }
        }
        for factor in [&mut self.u, &mut self.v] {
            for i in 0..factor.rows {
                for j in 0..n {
                    factor.set(i, j, factor.constant(f64::from(i == j)) + nan_if_not_finite);
                }
            }
        }
        inverse_factors
    }

    /// Clears the elements `(p, q)` and `(q, p)`, unless they are negligible in every lane.
    #[inline(always)]
    fn annihilate(&mut self, p: usize, q: usize, symmetric: bool) -> bool {
        let a = &mut self.a;
        let (zero, one, tiny) = (a.constant(0.0), a.constant(1.0), SimdLanes::splat(a.simd, R::min_positive_value()));
        let (above, below) = (a.get(p, q), a.get(q, p));
        let negligible =
            (a.get(p, p) * a.get(q, q)).abs() * SimdLanes::splat(a.simd, R::epsilon() * R::epsilon()) + tiny;
        let active = (above * above + below * below).select_greater(negligible, one, zero);
        if active.sum_lanes() == R::ZERO {
            return false;
        }
        if !symmetric {
            // A rotation from the left makes the block symmetric.
            let (trace, skew) = (a.get(p, p) + a.get(q, q), (above - below) * active);
            let length = (trace * trace + skew * skew).sqrt();
            let cosine = (skew * skew).select_greater(tiny, trace / length, one);
            let rotation = (cosine, (skew * skew).select_greater(tiny, skew / length, zero));
            rotate_rows(a, p, q, rotation);
            rotate_columns(&mut self.u, p, q, rotation);
        }
        let (first, second, off) = (a.get(p, p), a.get(q, q), a.get(p, q) * active);
        let (gap, twice) = (second - first, off + off);
        let root = (gap * gap + twice * twice).sqrt();
        let tangent =
            (twice * twice).select_greater(tiny, twice / zero.select_greater(gap, gap - root, gap + root), zero);
        let cosine = one / (one + tangent * tangent).sqrt();
        let rotation = (cosine, tangent * cosine);
        rotate_rows(a, p, q, rotation);
        rotate_columns(a, p, q, rotation);
        rotate_columns(&mut self.u, p, q, rotation);
        rotate_columns(&mut self.v, p, q, rotation);
        a.set(p, p, first - tangent * off);
        a.set(q, q, second + tangent * off);
        a.set(p, q, active.select_equal(one, zero, above));
        a.set(q, p, active.select_equal(one, zero, below));
        true
    }

    /// Makes the first element of `v`'s column that is not zero positive. `u`'s follows it, and takes `value`'s sign.
    #[inline(always)]
    fn fix_signs(&mut self, j: usize, value: SimdLanes<R, S>) {
        let (zero, minus_one) = (self.a.constant(0.0), self.a.constant(-1.0));
        let mut leading = zero;
        for i in (0..self.v.rows).rev() {
            leading = self.v.get(i, j).select_equal(zero, leading, self.v.get(i, j));
        }
        let sign = zero.select_greater(leading, minus_one, self.a.constant(1.0));
        for (factor, sign) in [(&mut self.v, sign), (&mut self.u, zero.select_greater(value, sign * minus_one, sign))] {
            for i in 0..factor.rows {
                factor.set(i, j, factor.get(i, j) * sign + zero);
            }
        }
    }

    /// An insertion sort of the columns that always does every comparison.
    #[inline(always)]
    fn sort(&mut self, ascending: bool) {
        for end in 1..self.a.columns {
            for j in (0..end).rev() {
                let (first, second) = (self.a.get(0, j), self.a.get(0, j + 1));
                let (low, high) = if ascending { (first, second) } else { (second, first) };
                for tile in [&mut self.a, &mut self.u, &mut self.v] {
                    for i in 0..tile.rows {
                        let (x, y) = (tile.get(i, j), tile.get(i, j + 1));
                        tile.set(i, j, low.select_greater(high, y, x));
                        tile.set(i, j + 1, low.select_greater(high, x, y));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn rotate_rows<R: Real, S: Simd>(tile: &mut LaneMatrix<'_, R, S>, p: usize, q: usize, (cosine, sine): Rotation<R, S>) {
    for j in 0..tile.columns {
        let (x, y) = (tile.get(p, j), tile.get(q, j));
        tile.set(p, j, cosine * x - sine * y);
        tile.set(q, j, sine * x + cosine * y);
    }
}

#[inline(always)]
fn rotate_columns<R: Real, S: Simd>(
    tile: &mut LaneMatrix<'_, R, S>,
    p: usize,
    q: usize,
    (cosine, sine): Rotation<R, S>,
) {
    for i in 0..tile.rows {
        let (x, y) = (tile.get(i, p), tile.get(i, q));
        tile.set(i, p, cosine * x - sine * y);
        tile.set(i, q, sine * x + cosine * y);
    }
}
