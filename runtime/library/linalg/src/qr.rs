//! QR factorisations, and the uses of their reflectors.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Mat, MatMut, MatRef};
use ferro_system::memory;
use num_traits::Float;

use crate::householder;
use crate::matrix::{self, column_mut};
use crate::scalar::Scalar;
use crate::vector;

pub fn compute_qr<T: Scalar>(a: MatRef<'_, T>, packed: MatMut<'_, T>, taus: &mut [T]) {
    let mut columns = matrix::to_columns(a);
    factor(columns.as_mut(), taus);
    matrix::copy(packed, columns.as_ref());
}

/// Factors a matrix with contiguous columns in place.
pub fn factor<T: Scalar>(mut a: MatMut<'_, T>, taus: &mut [T]) {
    let block_size = householder::choose_block_size::<T>(a.nrows());
    for (index, taus) in taus.chunks_mut(block_size).enumerate() {
        let first = index * block_size;
        let (mut panel, rest) = a.rb_mut().get_mut(first.., first..).split_at_col_mut(taus.len());
        for (j, tau) in taus.iter_mut().enumerate() {
            *tau = eliminate(panel.rb_mut(), j);
        }
        householder::apply(panel.rb(), taus, true, rest);
    }
}

/// Clears a column below the diagonal, and returns the reflector's `tau`.
fn eliminate<T: Scalar>(a: MatMut<'_, T>, j: usize) -> T {
    let (first, rest) = a.get_mut(j.., j..).split_at_col_mut(1);
    let v = column_mut(first, 0);
    let tau = householder::compute_reflector(v);
    householder::reflect(v, tau.conj(), rest);
    tau
}

/// Columns for which `fixed` is not zero come first, and the others by decreasing norm of their unfactored rows.
pub fn compute_pivoted_qr<T: Scalar>(
    a: MatRef<'_, T>,
    fixed: &[i32],
    packed: MatMut<'_, T>,
    order: &mut [i32],
    taus: &mut [T],
) {
    let mut a = matrix::to_columns(a);
    let mut columns = memory::allocate_vec(a.ncols());
    columns.extend((0..a.ncols()).map(|j| TrailingColumn::new(j, a.col_as_slice(j))));
    let mut leading = 0;
    for j in (0..fixed.len()).filter(|&j| fixed[j] != 0) {
        matrix::swap_columns(a.as_mut(), leading, j);
        columns.swap(leading, j);
        leading += 1;
    }
    for (j, tau) in taus.iter_mut().enumerate() {
        if j >= leading {
            let longer = |best: usize, k: usize| if columns[k].norm > columns[best].norm { k } else { best };
            let longest = (j..a.ncols()).fold(j, longer);
            matrix::swap_columns(a.as_mut(), j, longest);
            columns.swap(j, longest);
        }
        *tau = eliminate(a.as_mut(), j);
        (j + 1..a.ncols()).for_each(|k| columns[k].downdate_norm(&a.col_as_slice(k)[j..]));
    }
    order.iter_mut().zip(columns).for_each(|(slot, column)| *slot = column.original_index as i32 + 1);
    matrix::copy(packed, a.as_ref());
}

/// The part of a column that is below the finished rows.
struct TrailingColumn<T: Scalar> {
    original_index: usize,
    norm: T::Component,
    /// The norm when it was last computed in full.
    exact_norm: T::Component,
}

impl<T: Scalar> TrailingColumn<T> {
    fn new(original_index: usize, elements: &[T]) -> Self {
        let norm = vector::norm(elements);
        Self { original_index, norm, exact_norm: norm }
    }

    /// Subtracts the first element's square, unless too much has cancelled since the norm was measured.
    fn downdate_norm(&mut self, elements: &[T]) {
        let remaining_fraction = T::Component::ONE - (elements[0].modulus() / self.norm).powi(2);
        if remaining_fraction * (self.norm / self.exact_norm).powi(2) > T::Component::epsilon().sqrt() {
            self.norm *= remaining_fraction.sqrt();
        } else {
            *self = Self::new(self.original_index, &elements[1..]);
        }
    }
}

pub fn form_q<T: Scalar>(packed: MatRef<'_, T>, taus: &[T], q: MatMut<'_, T>) {
    let mut columns = matrix::allocate_identity(q.nrows(), q.ncols());
    householder::expand(matrix::to_columns(packed.subcols(0, taus.len())).as_ref(), taus, columns.as_mut());
    matrix::copy(q, columns.as_ref());
}

pub fn multiply_by_q<T: Scalar>(
    packed: MatRef<'_, T>,
    taus: &[T],
    c: MatRef<'_, T>,
    out: MatMut<'_, T>,
    left: bool,
    adjoint: bool,
) {
    // `c q` is the adjoint of `qᴴ cᴴ`.
    let (c, out) = if left { (c, out) } else { (c.transpose(), out.transpose_mut()) };
    let conjugate = |columns: &mut Mat<T>| {
        if T::COMPLEX && !left {
            matrix::map(columns, T::conj);
        }
    };
    let (packed, mut columns) = (matrix::to_columns(packed.subcols(0, taus.len())), matrix::to_columns(c));
    conjugate(&mut columns);
    householder::apply(packed.as_ref(), taus, adjoint == left, columns.as_mut());
    conjugate(&mut columns);
    matrix::copy(out, columns.as_ref());
}
