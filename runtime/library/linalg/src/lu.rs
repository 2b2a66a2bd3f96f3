//! The LU factorisation with partial pivoting, by recursive bisection of the columns.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use pulp::Simd;

use crate::gemm::{self, Update};
use crate::matrix::{self, column_mut};
use crate::scalar::Scalar;
use crate::triangular::{self, Triangle};
use crate::vector::{self, axpy_simd, with_simd};

/// The width of the panels that are factored a column at a time.
const PANEL_WIDTH: usize = 16;

/// Returns the one-based index of the first pivot that is zero, or zero.
pub fn compute_lu<T: Scalar>(a: MatRef<'_, T>, mut lu: MatMut<'_, T>, pivots: &mut [i32]) -> usize {
    let k = pivots.len();
    matrix::copy(lu.rb_mut(), a);
    factor(lu.rb_mut(), 0..k, pivots);
    if k < a.ncols() {
        eliminate(lu.rb_mut(), 0..k, k..a.ncols());
    }
    (0..k).position(|i| lu[(i, i)] == T::ZERO).map_or(0, |i| i + 1)
}

/// Factors some columns from the diagonal down, and swaps whole rows.
fn factor<T: Scalar>(mut a: MatMut<'_, T>, columns: Range<usize>, pivots: &mut [i32]) {
    let Range { start, end } = columns;
    if columns.len() > PANEL_WIDTH {
        let middle = start + matrix::get_split_index(columns.len(), PANEL_WIDTH);
        factor(a.rb_mut(), start..middle, pivots);
        eliminate(a.rb_mut(), start..middle, middle..end);
        return factor(a, middle..end, pivots);
    }
    let mut panel = matrix::to_columns(a.rb().get(start.., start..end));
    with_simd!(|simd| factor_panel(simd, panel.as_mut(), &mut pivots[start..end]));
    for i in columns {
        let other = start + pivots[i] as usize;
        pivots[i] = other as i32 + 1;
        matrix::swap_columns(a.rb_mut().transpose_mut(), i, other);
    }
    matrix::copy(a.get_mut(start.., start..end), panel.as_ref());
}

/// Updates the columns `next` with the `factored` ones: a triangular solve and a Schur complement.
fn eliminate<T: Scalar>(a: MatMut<'_, T>, factored: Range<usize>, next: Range<usize>) {
    let (lower, mut upper, below, rest) =
        a.get_mut(factored.start.., factored.start..next.end).split_at_mut(factored.len(), factored.len());
    triangular::solve(Triangle::new(lower.rb(), true, true), None, upper.rb_mut());
    gemm::multiply_in_parallel(rest, Update::Subtract, below.rb().into(), upper.rb().into());
}

/// Leaves pivots that count from the panel's first row.
#[inline(always)]
fn factor_panel<T: Scalar, S: Simd>(simd: S, mut a: MatMut<'_, T>, pivots: &mut [i32]) {
    for (j, pivot) in pivots.iter_mut().enumerate() {
        let (mut best, mut size) = (j, a[(j, j)].abs1());
        for (i, x) in matrix::column(a.rb(), j).iter().enumerate().skip(j + 1) {
            if x.abs1() > size {
                std::hint::cold_path();
                (best, size) = (i, x.abs1());
            }
        }
        *pivot = best as i32;
        (0..a.ncols()).for_each(|k| column_mut(a.rb_mut(), k).swap(j, best));

        let (factored, mut rest) = a.rb_mut().split_at_col_mut(j + 1);
        let (head, multipliers) = column_mut(factored, j).split_at_mut(j + 1);
        if head[j] != T::ZERO {
            vector::divide(multipliers, head[j]);
        }
        for k in 0..rest.ncols() {
            let (head, tail) = column_mut(rest.rb_mut(), k).split_at_mut(j + 1);
            axpy_simd(simd, tail, -head[j], multipliers);
        }
    }
}
