//! Eigenvectors from a Schur form, by back substitution that rescales each vector before it can overflow.

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef, c64};
use ferro_system::pool;
use pulp::Simd;

use super::{get_eigenvalues, solve_small_system};
use crate::gemm::{self, Update};
use crate::matrix::{self, column, column_mut};
use crate::scalar::Scalar;
use crate::vector::{axpy_simd, with_simd};

/// The number of vectors in a task.
const BLOCK_WIDTH: usize = 64;
/// A vector is rescaled when an element exceeds this. Multiplied by the normalised form, whose norm is below 1e155, and
/// divided by `MIN_PIVOT`, it is still finite.
const MAX_ELEMENT: f64 = 1e30;
const MIN_PIVOT: f64 = 1e-110;

/// The right eigenvectors of `q t qᴴ`, where `t` is normalised, with arbitrary lengths. For a conjugate pair of a real
/// matrix, the two columns are the real and the imaginary part of the first vector.
pub fn compute_right_vectors<T: Scalar<Component = f64>>(t: MatRef<'_, T>, q: MatRef<'_, T>) -> Mat<T> {
    let (n, values) = (t.nrows(), Vec::from_iter(get_eigenvalues(t)));
    let vectors = matrix::allocate_zeros(n, n);
    // Blocks do not separate the columns of a pair.
    let get_boundary = |index: usize| (index + usize::from(index < n && continues_pair(t, index))).min(n);
    let block_count = n.div_ceil(BLOCK_WIDTH);
    pool::parallel_for(block_count, &|task| {
        // The cost grows with the index, so cheap and expensive blocks alternate.
        let index = if task % 2 == 0 { task / 2 } else { block_count - 1 - task / 2 };
        let [start, end] = [index, index + 1].map(|index| get_boundary(index * BLOCK_WIDTH));
        let mut solutions = matrix::allocate_zeros(end, end - start);
        for j in (start..end).filter(|&j| !continues_pair(t, j)) {
            let x = solutions.subcols_mut(j - start, 1 + usize::from(j + 1 < n && continues_pair(t, j + 1)));
            with_simd!(|simd| substitute(simd, t, j, values[j], Eigenvector(x)));
        }
        // SAFETY: `vectors` is owned by this function, and each task has different columns of it.
        let target = unsafe { vectors.get(.., start..end).const_cast() };
        gemm::multiply(target, Update::Overwrite, q.subcols(0, end).into(), solutions.as_ref().into());
    });
    vectors
}

/// Whether row `i` is the second of a block of two.
#[inline(always)]
fn continues_pair<T: Scalar>(t: MatRef<'_, T>, i: usize) -> bool {
    !T::COMPLEX && i > 0 && t[(i, i - 1)] != T::ZERO
}

/// One column, or the real and the imaginary part in two.
struct Eigenvector<'a, T>(MatMut<'a, T>);

impl<T: Scalar<Component = f64>> Eigenvector<'_, T> {
    #[inline(always)]
    fn get(&self, i: usize) -> c64 {
        if self.0.ncols() == 1 { self.0[(i, 0)].widen() } else { c64::new(self.0[(i, 0)].re(), self.0[(i, 1)].re()) }
    }

    #[inline(always)]
    fn set(&mut self, i: usize, x: c64) {
        self.0[(i, 0)] = T::narrow(x);
        if self.0.ncols() == 2 {
            self.0[(i, 1)] = T::from_re(x.im);
        }
    }
}

/// Solves `(t - value) x = 0`, where `value` belongs to the block at row `index`, and `x` is initially zero.
#[inline(always)]
fn substitute<T: Scalar<Component = f64>, S: Simd>(
    simd: S,
    t: MatRef<'_, T>,
    index: usize,
    value: c64,
    mut x: Eigenvector<'_, T>,
) {
    let mut solved = index..index + x.0.ncols();
    x.set(index, c64::ONE);
    if solved.len() == 2 {
        let (above, below) = (t[(index, index + 1)].re(), t[(index + 1, index)].re());
        let (larger, other, divisor) =
            if above.abs() >= below.abs() { (index, index + 1, above) } else { (index + 1, index, below) };
        x.set(larger, c64::ONE);
        x.set(other, c64::new(0.0, value.im / divisor));
    }
    // Raising a pivot to this perturbs an equal eigenvalue by a rounding error.
    let min_pivot = (f64::EPSILON * value.abs1()).max(MIN_PIVOT);
    while solved.start > 0 {
        let end = solved.start;
        for part in 0..x.0.ncols() {
            let (rest, known) = column_mut(x.0.rb_mut(), part).split_at_mut(end);
            for j in solved.clone() {
                axpy_simd(simd, rest, -known[j - end], column(t, j));
            }
        }
        let i = end - 1 - usize::from(continues_pair(t, end - 1));
        let get_element = |row: usize, column: usize| t[(i + row, i + column)].widen();
        let solution = if i + 1 == end {
            let pivot = get_element(0, 0) - value;
            [x.get(i).divide_scaled(if pivot.abs1() < min_pivot { min_pivot.into() } else { pivot }), c64::ZERO]
        } else {
            let first = [get_element(0, 0) - value, get_element(0, 1), x.get(i)];
            solve_small_system(&mut [first, [get_element(1, 0), get_element(1, 1) - value, x.get(i + 1)]], min_pivot)
        };
        solved = i..end;
        solved.clone().zip(solution).for_each(|(i, element)| x.set(i, element));
        let size = solution[0].abs1().max(solution[1].abs1());
        if size > MAX_ELEMENT {
            for part in 0..x.0.ncols() {
                column_mut(x.0.rb_mut(), part).iter_mut().for_each(|x| *x = x.scaled(size.recip()));
            }
        }
    }
}
