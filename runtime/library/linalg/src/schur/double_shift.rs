//! Francis's double-shift sweep, and the short reflectors that every step of the iteration is made of.
#![expect(clippy::needless_range_loop, reason = "loops of a constant length unroll, and keep arrays in registers")]

use std::ops::Range;

use faer::reborrow::ReborrowMut;
use faer::{MatMut, c64};
use num_traits::Float;
use pulp::Simd;

use super::SchurIteration;
use crate::householder::compute_short_reflector;
use crate::matrix::column_mut;
use crate::scalar::{Real, Scalar};
use crate::vector::with_simd;

/// The interval, in sweeps without a deflation, at which the shifts are replaced to break a cycle.
const EXCEPTIONAL_SHIFT_INTERVAL: usize = 10;

/// The shifts of one bulge. Those of a real matrix are both real, or conjugates.
pub type Shifts = [c64; 2];

/// `I - tau v vᴴ`, which acts on `N` rows or columns from `index` on.
#[derive(Clone, Copy)]
pub struct Reflector<T, const N: usize> {
    index: usize,
    v: [T; N],
    tau: T,
}

impl<T: Scalar, const N: usize> Reflector<T, N> {
    /// The reflector whose adjoint takes `x` to a multiple of the first axis, and that multiple.
    #[inline(always)]
    pub fn new(index: usize, mut x: [T; N]) -> (Self, T) {
        let tau = compute_short_reflector(&mut x);
        let beta = std::mem::replace(&mut x[0], T::ONE);
        (Self { index, v: x, tau }, beta)
    }

    #[inline(always)]
    pub fn with_index(self, index: usize) -> Self {
        Self { index, ..self }
    }

    /// Multiplies `a` from the left by the adjoint.
    #[inline(always)]
    pub fn apply_to_rows<S: Simd>(self, simd: S, a: MatMut<'_, T>) {
        let (mut conjugate, mut weights) = (self.v, self.v);
        for k in 0..N {
            (conjugate[k], weights[k]) = (self.v[k].conj(), -self.tau.conj() * self.v[k]);
        }
        let (mut rows, lanes) = (a.subrows_mut(self.index, N), T::lane_count::<S>());
        // Only complex arithmetic is expensive enough to be worth gathering one column into each lane.
        let vector_end = if T::COMPLEX { rows.ncols() - rows.ncols() % lanes } else { 0 };
        for first in (0..vector_end).step_by(lanes) {
            let (mut x, mut group) = ([T::splat(simd, T::ZERO); N], rows.rb_mut().subcols_mut(first, lanes));
            for lane in 0..lanes {
                let column = column_mut(group.rb_mut(), lane);
                for k in 0..N {
                    bytemuck::cast_slice_mut(&mut x)[k * lanes + lane] = column[k];
                }
            }
            let x = reflect_vectors(simd, x, conjugate, weights);
            for lane in 0..lanes {
                let column = column_mut(group.rb_mut(), lane);
                for k in 0..N {
                    column[k] = bytemuck::cast_slice(&x)[k * lanes + lane];
                }
            }
        }
        for j in vector_end..rows.ncols() {
            let x = column_mut(rows.rb_mut(), j).first_chunk_mut().expect("there are N rows");
            *x = reflect_elements(*x, conjugate, weights);
        }
    }

    /// Multiplies `a` from the right.
    #[inline(always)]
    pub fn apply_to_columns<S: Simd>(self, simd: S, a: MatMut<'_, T>) {
        let (row_count, vector_count) = (a.nrows(), a.nrows() / T::lane_count::<S>());
        let (mut weights, mut rest) = (self.v, a.subcols_mut(self.index, N));
        let mut columns: [&mut [T]; N] = std::array::from_fn(|_| Default::default());
        for k in 0..N {
            let column;
            (column, rest) = rest.split_at_col_mut(1);
            (columns[k], weights[k]) = (&mut column_mut(column, 0)[..row_count], -self.tau * self.v[k].conj());
        }
        let vector_end = vector_count * T::lane_count::<S>();
        let mut vectors: [&mut [T::Vector<S>]; N] = std::array::from_fn(|_| Default::default());
        for (vectors, column) in vectors.iter_mut().zip(&mut columns) {
            *vectors = &mut bytemuck::cast_slice_mut(&mut column[..vector_end])[..vector_count];
        }
        for i in 0..vector_count {
            let mut x = [vectors[0][i]; N];
            (1..N).for_each(|k| x[k] = vectors[k][i]);
            let x = reflect_vectors(simd, x, self.v, weights);
            (0..N).for_each(|k| vectors[k][i] = x[k]);
        }
        for i in vector_end..row_count {
            let mut x = [T::ZERO; N];
            (0..N).for_each(|k| x[k] = columns[k][i]);
            let x = reflect_elements(x, self.v, weights);
            (0..N).for_each(|k| columns[k][i] = x[k]);
        }
    }
}

/// `x + weights * (vᵀ x)`, where `v[0]` is 1.
#[inline(always)]
fn reflect_elements<T: Scalar, const N: usize>(mut x: [T; N], v: [T; N], weights: [T; N]) -> [T; N] {
    let mut projection = x[0];
    for k in 1..N {
        projection += v[k] * x[k];
    }
    for k in 0..N {
        x[k] += weights[k] * projection;
    }
    x
}

/// As [`reflect_elements`], in each lane.
#[inline(always)]
fn reflect_vectors<T: Scalar, S: Simd, const N: usize>(
    simd: S,
    mut x: [T::Vector<S>; N],
    v: [T; N],
    weights: [T; N],
) -> [T::Vector<S>; N] {
    let mut projection = x[0];
    for k in 1..N {
        projection = T::mul_add_lanes(simd, x[k], T::splat(simd, v[k]), projection);
    }
    for k in 0..N {
        x[k] = T::mul_add_lanes(simd, projection, T::splat(simd, weights[k]), x[k]);
    }
    x
}

impl<T: Scalar> SchurIteration<'_, T> {
    pub(super) fn step_with_double_shift(&mut self, block: Range<usize>, stalled_steps: usize) {
        let shifts = if stalled_steps.is_multiple_of(EXCEPTIONAL_SHIFT_INTERVAL) {
            // A cycle that the bottom of the block does not break may be broken by its top.
            let is_even = stalled_steps.is_multiple_of(2 * EXCEPTIONAL_SHIFT_INTERVAL);
            self.compute_exceptional_shifts(if is_even { block.start + 2 } else { block.end - 1 })
        } else {
            let shifts = self.compute_block_eigenvalues(block.end - 2);
            // Two different real shifts can balance each other so that neither converges.
            if T::COMPLEX || shifts[0].im != 0.0 { shifts } else { [shifts[1]; 2] }
        };
        let window = self.get_updated_range(block.clone());
        with_simd!(|simd| {
            for i in block.start..block.end - 1 {
                if i + 2 < block.end {
                    self.move_bulge::<_, 3>(simd, i, &block, &window, shifts).apply_to_columns(simd, self.q.rb_mut());
                } else {
                    self.move_bulge::<_, 2>(simd, i, &block, &window, shifts).apply_to_columns(simd, self.q.rb_mut());
                }
            }
        });
    }

    /// The rows and columns of `h` that a transformation of `block` updates.
    pub(super) fn get_updated_range(&self, block: Range<usize>) -> Range<usize> {
        if self.is_full { 0..self.h.nrows() } else { block }
    }

    /// Shifts near the diagonal element of row `i`, at the distance of the two subdiagonal elements up to that row.
    pub(super) fn compute_exceptional_shifts(&self, i: usize) -> Shifts {
        let distance: f64 = (self.h[(i, i - 1)].abs1() + self.h[(i - 1, i - 2)].abs1()).into();
        [0.66, -0.66].map(|imaginary| self.h[(i, i)].widen() + c64::new(0.75, imaginary) * distance)
    }

    /// Moves a bulge to the `N` rows from `i` on, or creates it from `shifts` if `i` is the first row of `block`. Updates
    /// only the rows and columns of `h` in `window`, and the row below it.
    #[inline(always)]
    pub(super) fn move_bulge<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        i: usize,
        block: &Range<usize>,
        window: &Range<usize>,
        shifts: Shifts,
    ) -> Reflector<T, N> {
        let reflector = if i == block.start {
            let column = self.compute_first_column(i, shifts);
            Reflector::new(i, *column.first_chunk().expect("a bulge has at most 3 rows")).0
        } else {
            let bulge = column_mut(self.h.rb_mut(), i - 1)[i..].first_chunk_mut().expect("the bulge is within `h`");
            let (reflector, beta) = Reflector::new(i, *bulge);
            bulge.fill(T::ZERO);
            bulge[0] = beta;
            reflector
        };
        reflector.apply_to_rows(simd, self.h.rb_mut().get_mut(.., i..window.end));
        reflector.apply_to_columns(simd, self.h.rb_mut().get_mut(window.start..block.end.min(i + N + 1), ..));
        reflector
    }

    /// A multiple of column `i` of `(h - shifts[0]) (h - shifts[1])`. The shifts are subtracted before any
    /// multiplication: expanding the polynomial would cancel every digit when the eigenvalues are clustered.
    #[inline(never)]
    fn compute_first_column(&self, i: usize, shifts: Shifts) -> [T; 3] {
        let [a, b, c, d] = self.get_block(i).map(T::widen);
        let reciprocal = ((a - shifts[1]).abs1() + c.abs1()).binade().recip();
        let (gap, c) = ((a - shifts[1]) * reciprocal, c * reciprocal);
        let next = self.h[(i + 2, i + 1)].widen();
        [(a - shifts[0]) * gap + b * c, c * ((a - shifts[0]) + (d - shifts[1])), c * next].map(T::narrow)
    }

    fn get_block(&self, i: usize) -> [T; 4] {
        [(i, i), (i, i + 1), (i + 1, i), (i + 1, i + 1)].map(|position| self.h[position])
    }

    /// The eigenvalues of the block of two rows at `i`. The second is the nearer to its last element.
    pub(super) fn compute_block_eigenvalues(&self, i: usize) -> Shifts {
        let [a, _, _, d] = self.get_block(i).map(T::widen);
        let (half_gap, root) = self.compute_discriminant_root(i);
        if !T::COMPLEX && root.im != 0.0 {
            return [d + half_gap + root, d + half_gap - root];
        }
        let [_, b, c, _] = self.get_block(i).map(T::widen);
        let correction = if half_gap + root == c64::ZERO { c64::ZERO } else { b * c.divide_scaled(half_gap + root) };
        [a + correction, d - correction]
    }

    /// For the block of two rows at `i`, half the difference of its diagonal elements and half that of its eigenvalues,
    /// with the sign for which their sum does not cancel.
    fn compute_discriminant_root(&self, i: usize) -> (c64, c64) {
        let [a, b, c, d] = self.get_block(i).map(T::widen);
        let half_gap = (a - d) * 0.5;
        let unit = half_gap.abs1().max(b.abs1().sqrt() * c.abs1().sqrt()).binade();
        let (gap, reciprocal) = (half_gap / unit, unit.recip());
        let (larger, smaller) = if b.abs1() > c.abs1() { (b, c) } else { (c, b) };
        let discriminant = gap * gap + larger * (smaller * reciprocal) * reciprocal;
        // `c64::sqrt` goes through polar form, which is slower and less accurate.
        let modulus = if T::COMPLEX { discriminant.norm_sqr().sqrt() } else { discriminant.re.abs() };
        let major = (0.5 * (modulus + discriminant.re.abs())).sqrt();
        let minor = if major == 0.0 { 0.0 } else { 0.5 * discriminant.im / major };
        let root = if discriminant.re >= 0.0 { c64::new(major, minor) } else { c64::new(minor, major) };
        (half_gap, root * if (gap.conj() * root).re >= 0.0 { unit } else { -unit })
    }

    /// Makes a block triangular or, failing that, gives it equal diagonal elements and others of opposite signs.
    pub(super) fn standardize(&mut self, i: usize) {
        let [a, b, c, d] = self.get_block(i);
        let splits = |root: c64| T::COMPLEX || root.im == 0.0;
        if !splits(self.compute_discriminant_root(i).1) && a != d {
            let (sine, cosine) = ((d - a).re().atan2((b + c).re()) * T::Component::from_f64(0.5)).sin_cos();
            self.transform(Reflector::new(i, [cosine, sine].map(T::from_re)).0, i..i + 2);
            let mean = (a + d).scaled(T::Component::from_f64(0.5));
            (self.h[(i, i)], self.h[(i + 1, i + 1)]) = (mean, mean);
        }
        let (half_gap, root) = self.compute_discriminant_root(i);
        if splits(root) {
            let eigenvalues = self.compute_block_eigenvalues(i);
            self.transform(Reflector::new(i, [T::narrow(half_gap + root), self.h[(i + 1, i)]]).0, i..i + 2);
            [self.h[(i, i)], self.h[(i + 1, i + 1)]] = eigenvalues.map(T::narrow);
            self.h[(i + 1, i)] = T::ZERO;
        }
    }

    /// Changes the basis of a diagonal `block` that has zeros to its left and below it.
    #[inline(never)]
    pub(super) fn transform<const N: usize>(&mut self, reflector: Reflector<T, N>, block: Range<usize>) {
        let window = self.get_updated_range(block.clone());
        with_simd!(|simd| {
            reflector.apply_to_rows(simd, self.h.rb_mut().get_mut(.., block.start..window.end));
            reflector.apply_to_columns(simd, self.h.rb_mut().get_mut(window.start..block.end, ..));
            reflector.apply_to_columns(simd, self.q.rb_mut());
        });
    }
}
