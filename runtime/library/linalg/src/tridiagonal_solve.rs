//! Tridiagonal solves, by elimination with partial pivoting.

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};
use ferro_system::memory;
use num_traits::Float;

use crate::matrix;
use crate::scalar::Scalar;
use crate::vector;

/// Returns the one-based index of the first pivot that is zero, or zero.
pub fn solve<T: Scalar>(bands: [&[T]; 3], b: MatRef<'_, T>, mut scratch: [&mut [T]; 3], mut x: MatMut<'_, T>) -> usize {
    let x = copy_to_dense(x.rb_mut(), b);
    eliminate(bands, &mut scratch, x);
    substitute(&scratch, x);
    scratch[0].iter().position(|&pivot| pivot == T::ZERO).map_or(0, |i| i + 1)
}

/// Pivots are raised to the rounding error of the largest element, so a singular matrix gives a large, finite result.
pub fn solve_perturbed<T: Scalar>(bands: [&[T]; 3], b: MatRef<'_, T>, mut x: MatMut<'_, T>) {
    let mut scratch = [(); 3].map(|()| memory::allocate_zeroed_vec(b.nrows()));
    let mut upper = scratch.each_mut().map(Vec::as_mut_slice);
    let x = copy_to_dense(x.rb_mut(), b);
    eliminate(bands, &mut upper, x);
    let largest = upper.iter().map(|band| vector::find_max_abs(band)).fold(T::Component::ZERO, Float::max);
    let min_pivot = if largest > T::Component::ZERO { largest } else { T::Component::ONE } * T::Component::epsilon();
    for pivot in upper[0].iter_mut().filter(|pivot| pivot.abs1() < min_pivot) {
        *pivot = T::from_re(min_pivot.copysign(pivot.re()));
    }
    substitute(&upper, x);
}

/// Copies `b` into the dense row-major `x`, and returns all of its elements.
fn copy_to_dense<'a, T: Scalar>(mut x: MatMut<'a, T>, b: MatRef<'_, T>) -> &'a mut [T] {
    matrix::copy(x.rb_mut(), b);
    assert_eq!((x.row_stride(), x.col_stride()), (x.ncols() as isize, 1));
    // SAFETY: with those strides the elements are contiguous, and `x` borrows them exclusively for `'a`.
    unsafe { std::slice::from_raw_parts_mut(x.as_ptr_mut(), x.nrows() * x.ncols()) }
}

/// Leaves the diagonal and the two bands above it of the upper triangular factor.
fn eliminate<T: Scalar>([below, diagonal, above]: [&[T]; 3], upper: &mut [&mut [T]; 3], x: &mut [T]) {
    let n = diagonal.len();
    if n == 0 {
        return;
    }
    let width = x.len() / n;
    let above = |i: usize| if i + 1 < n { above[i] } else { T::ZERO };
    let mut row = [diagonal[0], above(0), T::ZERO];
    for i in 1..n {
        let mut next = [below[i], diagonal[i], above(i)];
        let (x_row, x_next) = x[(i - 1) * width..][..2 * width].split_at_mut(width);
        if next[0].abs1() > row[0].abs1() {
            std::mem::swap(&mut row, &mut next);
            x_row.swap_with_slice(x_next);
        }
        let factor = if row[0] == T::ZERO { T::ZERO } else { next[0].divide_scaled(row[0]) };
        x_next.iter_mut().zip(x_row).for_each(|(next, row)| *next -= factor * *row);
        (0..3).for_each(|band| upper[band][i - 1] = row[band]);
        row = [next[1] - factor * row[1], next[2] - factor * row[2], T::ZERO];
    }
    (0..3).for_each(|band| upper[band][n - 1] = row[band]);
}

fn substitute<T: Scalar>(upper: &[&mut [T]; 3], x: &mut [T]) {
    let n = upper[0].len();
    let width = x.len() / n.max(1);
    for i in (0..n).rev() {
        let (row, solved) = x[i * width..].split_at_mut(width);
        for (j, x) in row.iter_mut().enumerate() {
            let term = |band: usize| solved.get((band - 1) * width + j).map_or(T::ZERO, |&x| upper[band][i] * x);
            *x = (*x - term(2) - term(1)).divide_scaled(upper[0][i]);
        }
    }
}
