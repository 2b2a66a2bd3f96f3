//! Similarity transformations without rounding errors, which make eigenvalues less sensitive to later ones.

use std::ops::Range;

use faer::{Mat, MatRef};

use crate::scalar::{Real, Scalar};
use crate::{matrix, vector};

/// An order of the rows and columns in which a matrix is upper triangular outside the `active` block, so that the
/// diagonal elements outside that block are exact eigenvalues.
pub struct Permutation {
    /// The original index of each row and column.
    pub order: Vec<usize>,
    pub active: Range<usize>,
}

impl Permutation {
    pub fn isolate_eigenvalues<T: Scalar>(a: MatRef<'_, T>) -> Self {
        let n = a.nrows();
        let is_coupled = |i: usize, j: usize| usize::from(i != j && a[(i, j)] != T::ZERO);
        // The off-diagonal nonzeros of each row and column within the remaining block.
        let (mut row_counts, mut column_counts) = (vec![0; n], vec![0; n]);
        for (i, row_count) in row_counts.iter_mut().enumerate() {
            for (j, column_count) in column_counts.iter_mut().enumerate() {
                *row_count += is_coupled(i, j);
                *column_count += is_coupled(i, j);
            }
        }
        let (mut leading, mut remaining, mut trailing) = (Vec::new(), Vec::from_iter(0..n), Vec::new());
        loop {
            let (group, position) = match remaining.iter().rposition(|&i| row_counts[i] == 0) {
                Some(position) => (&mut trailing, Some(position)),
                None => (&mut leading, remaining.iter().position(|&j| column_counts[j] == 0)),
            };
            let Some(isolated) = position.map(|position| remaining.remove(position)) else { break };
            group.push(isolated);
            for &k in &remaining {
                row_counts[k] -= is_coupled(k, isolated);
                column_counts[k] -= is_coupled(isolated, k);
            }
        }
        let active = leading.len()..n - trailing.len();
        Self { order: leading.into_iter().chain(remaining).chain(trailing.into_iter().rev()).collect(), active }
    }

    /// The permuted matrix, padded as by [`matrix::allocate_padded`].
    pub fn copy_permuted<T: Scalar, U: Scalar>(&self, a: MatRef<'_, T>, convert: impl Fn(T) -> U) -> Mat<U> {
        let mut permuted = matrix::allocate_padded(a.nrows(), a.ncols());
        for (j, &source) in self.order.iter().enumerate() {
            permuted.col_as_slice_mut(j).iter_mut().zip(&self.order).for_each(|(x, &i)| *x = convert(a[(i, source)]));
        }
        permuted
    }
}

/// Replaces `a` with `d⁻¹ a d`, in whose `active` block rows and columns have similar norms, and returns the diagonal
/// `d`, whose elements are powers of two. `a` is normalised.
pub fn equilibrate<T: Scalar<Component = f64>>(a: &mut Mat<T>, active: Range<usize>) -> Vec<f64> {
    const MAX_PASSES: usize = 32;
    /// Keeps the elements outside the active block finite.
    const SCALE_RANGE: Range<f64> = 1e-100..1e100;
    let (mut scales, mut row) = (vec![1.0; a.ncols()], Vec::<T>::new());
    for _ in 0..MAX_PASSES {
        let mut changed = false;
        for i in active.clone() {
            row.clear();
            row.extend(a.get(i, active.clone()).iter());
            let (row_norm, column_norm) = (vector::norm(&row), vector::norm(&a.col_as_slice(i)[active.clone()]));
            let factor = (f64::sqrt(2.0 * row_norm) / column_norm.sqrt()).binade();
            let is_reduced = column_norm * factor + row_norm / factor < 0.95 * (column_norm + row_norm);
            if is_reduced && SCALE_RANGE.contains(&(scales[i] * factor)) {
                for k in (0..a.ncols()).filter(|&k| k != i) {
                    (a[(k, i)], a[(i, k)]) = (a[(k, i)].scaled(factor), a[(i, k)].scaled(factor.recip()));
                }
                scales[i] *= factor;
                changed = true;
            }
        }
        if !changed {
            break;
        }
    }
    scales
}
