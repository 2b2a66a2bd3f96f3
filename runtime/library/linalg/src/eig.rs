//! General eigenproblems, always solved in double precision.

use faer::{Mat, MatMut, MatRef, c64};
use num_complex::Complex;

use crate::balance::{self, Permutation};
use crate::scalar::{Real, Scalar};
use crate::schur::vectors::compute_right_vectors;
use crate::schur::{self, SchurExtent};
use crate::{NoConvergence, matrix, scaling, spectral, vector};

/// The eigenvalue results. For a real matrix, the imaginary parts are in a separate array.
pub struct Eigenvalues<'a, T> {
    pub values: &'a mut [T],
    pub imaginary: Option<&'a mut [T]>,
}

impl<T: Scalar> Eigenvalues<'_, T> {
    pub fn set(&mut self, index: usize, value: c64) {
        self.values[index] = T::narrow(value);
        if let Some(imaginary) = &mut self.imaginary {
            imaginary[index] = T::narrow(value.im.into());
        }
    }

    pub fn fill_with_nan(&mut self) {
        (0..self.values.len()).for_each(|index| self.set(index, matrix::make_nan()));
    }
}

/// `vectors` are the left and the right. Each has length one, and its largest element is real. Eigenvalues of a real
/// matrix that are not real come in exactly conjugate pairs. On failure the results are NaN.
pub fn compute_eig<T: Scalar>(
    a: MatRef<'_, T>,
    mut values: Eigenvalues<'_, T>,
    mut vectors: [Option<MatMut<'_, Complex<T::Component>>>; 2],
) -> Result<(), NoConvergence> {
    let permutation = Permutation::isolate_eigenvalues(a);
    let sides = vectors.each_ref().map(Option::is_some);
    let narrow = |x: c64| Complex::new(T::Component::from_f64(x.re), T::Component::from_f64(x.im));
    let write_vector = &mut |side: usize, j: usize, vector: &[c64]| {
        let target = vectors[side].as_mut().expect("the side was requested");
        permutation.order.iter().zip(vector).for_each(|(&i, &x)| target[(i, j)] = narrow(x));
    };
    let result = if T::COMPLEX {
        solve(permutation.copy_permuted(a, T::widen), &permutation, sides, write_vector)
    } else {
        solve(permutation.copy_permuted(a, |x| x.widen().re), &permutation, sides, write_vector)
    };
    let Ok(eigenvalues) = result else {
        values.fill_with_nan();
        vectors.into_iter().flatten().for_each(|mut target| target.fill(narrow(matrix::make_nan())));
        return Err(NoConvergence);
    };
    eigenvalues.into_iter().enumerate().for_each(|(index, value)| values.set(index, value));
    Ok(())
}

/// Takes a permuted and padded matrix, and returns its eigenvalues. Calls `write_vector` with the index in `sides`, the
/// column and the elements of each requested vector.
fn solve<T: Scalar<Component = f64>>(
    mut t: Mat<T>,
    permutation: &Permutation,
    sides: [bool; 2],
    write_vector: &mut dyn FnMut(usize, usize, &[c64]),
) -> Result<Vec<c64>, NoConvergence> {
    let first_scaling = scaling::normalize(&mut t)?;
    let scales = balance::equilibrate(&mut t, permutation.active.clone());
    let second_scaling = scaling::normalize(&mut t)?;
    let extent = if sides == [false; 2] { SchurExtent::Eigenvalues } else { SchurExtent::FormAndVectors };
    let q = schur::decompose(&mut t, permutation, extent)?;
    let (n, values) = (t.nrows(), Vec::from_iter(schur::get_eigenvalues(t.as_ref())));

    let mut vector = vec![c64::ZERO; n];
    for side in (0..2).filter(|&side| sides[side]) {
        let is_left = side == 0;
        let parts = if is_left {
            // Left vectors are right ones of the adjoint, whose form is upper triangular in reverse order.
            let mut adjoint = matrix::to_columns(t.transpose().reverse_rows_and_cols());
            matrix::map(&mut adjoint, T::conj);
            compute_right_vectors(adjoint.as_ref(), matrix::to_columns(q.reverse_cols()).as_ref())
        } else {
            compute_right_vectors(t.as_ref(), q.as_ref())
        };
        let get_index = |k: usize| if is_left { n - 1 - k } else { k };
        let mut k = 0;
        while k < n {
            let is_pair = !T::COMPLEX && values[get_index(k)].im != 0.0;
            for (i, (x, &scale)) in vector.iter_mut().zip(&scales).enumerate() {
                *x = if is_pair { c64::new(parts[(i, k)].re(), parts[(i, k + 1)].re()) } else { parts[(i, k)].widen() };
                *x *= if is_left { scale.recip() } else { scale };
            }
            normalize_vector(&mut vector);
            write_vector(side, get_index(k), &vector);
            if is_pair {
                vector.iter_mut().for_each(|x| *x = x.conj());
                write_vector(side, get_index(k + 1), &vector);
            }
            k += 1 + usize::from(is_pair);
        }
    }
    Ok(values.into_iter().map(|value| first_scaling.undo(second_scaling.undo(value))).collect())
}

fn normalize_vector(x: &mut [c64]) {
    vector::divide(x, vector::norm(x).into());
    let largest = (0..x.len()).rev().max_by(|&i, &k| x[i].norm_sqr().total_cmp(&x[k].norm_sqr()));
    spectral::make_positive(x, largest.expect("the vector is not empty"));
}
