//! A batch of tridiagonal solves with partial pivoting. Each is one chain of dependent divisions, so lanes across the
//! batch are faster at any order.

use pulp::Simd;

use super::LaneKernel;
use super::tile::{LaneGroup, LaneMatrix, MatrixLayout};
use crate::scalar::Real;

pub struct TridiagonalSolve {
    pub columns: usize,
}

impl LaneKernel for TridiagonalSolve {
    const CUBIC_COST: usize = 1;

    fn get_workspace_len(&self, n: usize) -> usize {
        n * (3 + self.columns)
    }

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, n: usize, mut workspace: &mut [R::Vector<S>]) {
        // The bands of the matrix, from the lowest, become those of the upper triangular factor, from the diagonal.
        let mut bands = [(); 3].map(|()| LaneMatrix::new(group.simd, &mut workspace, n, 1));
        let mut x = LaneMatrix::new(group.simd, &mut workspace, n, self.columns);
        // SAFETY: the caller guarantees the planned types, so the operands are three bands and the right-hand sides.
        unsafe {
            for (arg_index, band) in bands.iter_mut().enumerate() {
                group.load(arg_index, MatrixLayout::dense(n, 1), band);
            }
            group.load(3, MatrixLayout::dense(n, self.columns), &mut x);
        }
        let zero = x.constant(0.0);
        bands[2].set(n - 1, 0, zero);
        let mut row = [bands[1].get(0, 0), bands[2].get(0, 0), zero];
        for i in 1..n {
            let next = [bands[0].get(i, 0), bands[1].get(i, 0), bands[2].get(i, 0)];
            let (next_size, size) = (next[0].abs(), row[0].abs());
            let (mut upper, mut lower) = (row, next);
            for k in 0..3 {
                upper[k] = next_size.select_greater(size, next[k], row[k]);
                lower[k] = next_size.select_greater(size, row[k], next[k]);
                bands[k].set(i - 1, 0, upper[k]);
            }
            let factor = upper[0].select_equal(zero, zero, lower[0] / upper[0]);
            for j in 0..self.columns {
                let (first, second) = (x.get(i - 1, j), x.get(i, j));
                let pivot_element = next_size.select_greater(size, second, first);
                x.set(i - 1, j, pivot_element);
                x.set(i, j, next_size.select_greater(size, first, second) - factor * pivot_element);
            }
            row = [lower[1] - factor * upper[1], lower[2] - factor * upper[2], zero];
        }
        for (band, element) in bands.iter_mut().zip(row) {
            band.set(n - 1, 0, element);
        }

        let mut info = zero;
        for i in (0..n).rev() {
            info = bands[0].get(i, 0).select_equal(zero, x.constant(i as f64 + 1.0), info);
            for j in 0..self.columns {
                let mut rest = x.get(i, j);
                for k in [2, 1] {
                    if i + k < n {
                        rest = rest - bands[k].get(i, 0) * x.get(i + k, j);
                    }
                }
                x.set(i, j, rest / bands[0].get(i, 0));
            }
        }
        // SAFETY: the caller guarantees the planned types, and exclusive access to these results.
        unsafe {
            for (index, band) in bands.iter().enumerate() {
                group.store(4 + index, MatrixLayout::dense(n, 1), band);
            }
            group.store(7, MatrixLayout::dense(n, self.columns), &x);
            group.store_integer(8, 1, 0, info);
        }
    }
}
