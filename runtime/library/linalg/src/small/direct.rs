//! The factorisations and the solve that take a fixed number of steps.

use pulp::Simd;

use super::LaneKernel;
use super::tile::{LaneGroup, LaneMatrix, MatrixLayout};
use crate::scalar::Real;

pub struct Cholesky {
    pub lower: bool,
}

impl LaneKernel for Cholesky {
    const CUBIC_COST: usize = 1;

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, mut workspace: &mut [R::Vector<S>]) {
        let (mut a, layout) =
            (LaneMatrix::new(group.simd, &mut workspace, n, n), MatrixLayout::dense(n, n).transposed_if(!self.lower));
        // SAFETY: the caller guarantees the planned types, so argument 0 is the input matrix.
        unsafe { group.load(0, layout, &mut a) };
        let zero = a.constant(0.0);
        let mut info = zero;
        for j in 0..n {
            for i in j..n {
                let mut rest = a.get(i, j);
                for k in 0..j {
                    rest = rest - a.get(i, k) * a.get(j, k);
                }
                if i == j {
                    info = info.select_equal(zero, rest.select_greater(zero, zero, a.constant(j as f64 + 1.0)), info);
                }
                a.set(i, j, if i == j { rest.sqrt() } else { rest / a.get(j, j) });
            }
        }
        for i in 0..n {
            for j in 0..=i {
                a.set(i, j, info.select_equal(zero, a.get(i, j), a.constant(f64::NAN)));
            }
        }
        // SAFETY: the caller guarantees the planned types, and exclusive access to these results.
        unsafe {
            group.store(1, layout, &a);
            group.store_integer(2, 1, 0, info);
        }
    }
}

pub struct Lu;

impl LaneKernel for Lu {
    const CUBIC_COST: usize = 1;

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, mut workspace: &mut [R::Vector<S>]) {
        let mut a = LaneMatrix::new(group.simd, &mut workspace, n, n);
        // SAFETY: the caller guarantees the planned types, so argument 0 is the input matrix.
        unsafe { group.load(0, MatrixLayout::dense(n, n), &mut a) };
        let (zero, one) = (a.constant(0.0), a.constant(1.0));
        let mut info = zero;
        for k in 0..n {
            let position = a.constant(k as f64 + 1.0);
            let (mut pivot, mut size) = (position, a.get(k, k).abs());
            for i in k + 1..n {
                let candidate = a.get(i, k).abs();
                pivot = candidate.select_greater(size, a.constant(i as f64 + 1.0), pivot);
                size = candidate.select_greater(size, candidate, size);
            }
            // SAFETY: the caller guarantees exclusive access to argument 2, which holds `n` pivots per matrix.
            unsafe { group.store_integer(2, n, k, pivot) };
            for i in k + 1..n {
                let row = a.constant(i as f64 + 1.0);
                if R::lane_count::<S>() == 1 && pivot.sum_lanes() != row.sum_lanes() {
                    continue;
                }
                for j in 0..n {
                    let (upper, lower) = (a.get(k, j), a.get(i, j));
                    a.set(k, j, pivot.select_equal(row, lower, upper));
                    a.set(i, j, pivot.select_equal(row, upper, lower));
                }
            }
            info = info.select_equal(zero, size.select_equal(zero, position, zero), info);
            let divisor = size.select_equal(zero, one, a.get(k, k));
            for i in k + 1..n {
                let multiplier = a.get(i, k) / divisor;
                a.set(i, k, multiplier);
                for j in k + 1..n {
                    a.set(i, j, a.get(i, j) - multiplier * a.get(k, j));
                }
            }
        }
        // SAFETY: the caller guarantees the planned types, and exclusive access to these results.
        unsafe {
            group.store(1, MatrixLayout::dense(n, n), &a);
            group.store_integer(3, 1, 0, info);
        }
    }
}

/// A triangular solve, with layouts that make it a lower one from the left.
pub struct TriangularSolve {
    pub a: MatrixLayout,
    pub b: MatrixLayout,
    pub columns: usize,
    pub unit_diagonal: bool,
}

impl LaneKernel for TriangularSolve {
    const CUBIC_COST: usize = 1;

    fn get_workspace_len(&self, n: usize) -> usize {
        n * (n + self.columns)
    }

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, mut workspace: &mut [R::Vector<S>]) {
        let (mut a, mut x) = (
            LaneMatrix::new(group.simd, &mut workspace, n, n),
            LaneMatrix::new(group.simd, &mut workspace, 1, n * self.columns),
        );
        let flat = MatrixLayout::dense(1, n * self.columns);
        // SAFETY: the caller guarantees the planned types, and these argument indices are operands.
        unsafe {
            group.load(0, MatrixLayout::dense(n, n), &mut a);
            group.load(1, flat, &mut x);
        }
        let at = |layout: MatrixLayout, i: usize, j: usize| layout.offset(i, j) as usize;
        for i in 0..n {
            for column in 0..self.columns {
                let mut rest = x.get(0, at(self.b, i, column));
                for k in 0..i {
                    rest = rest - a.get(0, at(self.a, i, k)) * x.get(0, at(self.b, k, column));
                }
                x.set(
                    0,
                    at(self.b, i, column),
                    if self.unit_diagonal { rest } else { rest / a.get(0, at(self.a, i, i)) },
                );
            }
        }
        // SAFETY: the result has the second operand's type.
        unsafe { group.store(2, flat, &x) };
    }
}
