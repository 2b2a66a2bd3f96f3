//! Eigenvalues of a symmetric tridiagonal matrix, by bisection.
//!
//! Bisection does more arithmetic than the QR iteration, but every eigenvalue has its own SIMD lane, whereas QR is one
//! long chain of dependent divisions. Halving the count of floats in an interval, rather than its length, ends on the
//! last bit of each eigenvalue however small it is, in as many steps as a float has bits.

use bytemuck::Zeroable;
use pulp::Simd;

use crate::matrix::{self, get_line_length};
use crate::scalar::Real;
use crate::vector::{SimdLanes, with_simd};

/// The number of vectors that hides the latency of division.
const INTERLEAVE_FACTOR: usize = 4;
const MAX_LANES: usize = INTERLEAVE_FACTOR * get_line_length::<f32>();

/// One row of a normalised matrix.
#[derive(Clone, Copy)]
pub struct TridiagonalRow<R> {
    diagonal: R,
    /// The square of the element to the left of the diagonal.
    coupling: R,
}

impl<R: Real> TridiagonalRow<R> {
    pub fn new(left: R, diagonal: R) -> Self {
        // Adding zero clears the sign of a zero, which the counts would misread.
        Self { diagonal: diagonal + R::ZERO, coupling: left * left }
    }
}

/// Finds the largest eigenvalues, in ascending order, given that they are at least `lower_bound`.
pub fn find_largest_eigenvalues<R: Real>(rows: &[TridiagonalRow<R>], lower_bound: R, values: &mut [R]) {
    let (count, skipped) = (values.len(), rows.len() - values.len());
    matrix::for_each_chunk(values, count * rows.len() * 16, &|first, values| {
        with_simd!(|simd| bisect(simd, rows, lower_bound, skipped + first, values));
    });
}

#[inline(always)]
fn bisect<R: Real, S: Simd>(simd: S, rows: &[TridiagonalRow<R>], lower_bound: R, first: usize, values: &mut [R]) {
    let lanes = INTERLEAVE_FACTOR * R::lane_count::<S>();
    for (chunk, values) in values.chunks_mut(lanes).enumerate() {
        // Each eigenvalue is at least its `low`, and less than `low + 2 * step`.
        let mut lows = [lower_bound.to_ordinal(); MAX_LANES];
        let (lows, upper_bound) = (&mut lows[..values.len()], R::infinity().to_ordinal());
        let mut shifts = [R::Vector::<S>::zeroed(); INTERLEAVE_FACTOR];
        for bit in (0..=upper_bound.abs_diff(lower_bound.to_ordinal()).ilog2()).rev() {
            let middle = |low: i64| low.saturating_add_unsigned(1 << bit).min(upper_bound);
            for (shift, &low) in bytemuck::cast_slice_mut(&mut shifts).iter_mut().zip(&*lows) {
                *shift = R::from_ordinal(middle(low));
            }
            let counts = count_below(simd, rows, shifts);
            for (lane, (low, &count)) in lows.iter_mut().zip(bytemuck::cast_slice::<_, R>(&counts)).enumerate() {
                let too_high = count > R::from_f64((first + chunk * lanes + lane) as f64);
                *low = std::hint::select_unpredictable(too_high, *low, middle(*low));
            }
        }
        values.iter_mut().zip(lows).for_each(|(value, low)| *value = R::from_ordinal(*low));
    }
}

/// Counts the eigenvalues below each shift, as the negative pivots of the shifted matrix. A pivot of zero makes the
/// next one infinite, which counts correctly.
#[inline(always)]
fn count_below<R: Real, S: Simd>(
    simd: S,
    rows: &[TridiagonalRow<R>],
    shifts: [R::Vector<S>; INTERLEAVE_FACTOR],
) -> [R::Vector<S>; INTERLEAVE_FACTOR] {
    let (zero, one) = (SimdLanes::splat(simd, R::ZERO), SimdLanes::splat(simd, R::ONE));
    let (mut pivots, mut counts) = ([one; INTERLEAVE_FACTOR], [zero.1; INTERLEAVE_FACTOR]);
    for row in rows {
        if row.coupling == R::ZERO {
            std::hint::cold_path();
            pivots = [one; INTERLEAVE_FACTOR];
        }
        let (diagonal, coupling) = (SimdLanes::splat(simd, row.diagonal), SimdLanes::splat(simd, row.coupling));
        for k in 0..INTERLEAVE_FACTOR {
            pivots[k] = diagonal - SimdLanes(simd, shifts[k]) - coupling / pivots[k];
            let count = SimdLanes(simd, counts[k]);
            counts[k] = zero.select_greater(pivots[k], count + one, count).1;
        }
    }
    counts
}
