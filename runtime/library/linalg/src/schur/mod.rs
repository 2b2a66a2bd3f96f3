//! The Hessenberg and Schur forms.
//!
//! Real and complex matrices take the same QR iteration, whose bulges have two shifts each. They differ only in the
//! blocks of two rows that it leaves: a complex one can always be split, and a real one only if its eigenvalues are real.

mod deflation;
mod double_shift;
mod multishift;
pub mod vectors;

use std::ops::Range;

use faer::{Mat, MatMut, MatRef, c64};
use num_traits::Float;

use crate::balance::Permutation;
use crate::eig::Eigenvalues;
use crate::scalar::Scalar;
use crate::{NoConvergence, householder, matrix, reduce, scaling};

pub fn compute_hessenberg<T: Scalar>(a: MatRef<'_, T>, active: Range<usize>, packed: MatMut<'_, T>, taus: &mut [T]) {
    let mut columns = matrix::to_padded_columns(a);
    reduce::reduce_hessenberg(&mut columns, active, taus);
    matrix::copy(packed, columns.get(..a.nrows(), ..a.ncols()));
}

/// On failure the results are NaN.
pub fn compute_schur<T: Scalar>(
    a: MatRef<'_, T>,
    mut form: MatMut<'_, T>,
    mut vectors: Option<MatMut<'_, T>>,
    mut values: Eigenvalues<'_, T>,
) -> Result<(), NoConvergence> {
    let permutation = Permutation::isolate_eigenvalues(a);
    let mut h = permutation.copy_permuted(a, |x| x);
    let extent = if vectors.is_some() { SchurExtent::FormAndVectors } else { SchurExtent::Form };
    let result = scaling::normalize(&mut h).and_then(|scaling| Ok((scaling, decompose(&mut h, &permutation, extent)?)));
    let Ok((scaling, q)) = result else {
        values.fill_with_nan();
        form.fill(matrix::make_nan());
        vectors.iter_mut().for_each(|vectors| vectors.fill(matrix::make_nan()));
        return Err(NoConvergence);
    };
    matrix::map(&mut h, move |x| scaling.undo(x));
    matrix::copy(form, h.as_ref());
    if let Some(mut vectors) = vectors {
        matrix::copy(vectors.as_mut(), q.as_ref());
        permute_rows(vectors, permutation.order);
    }
    get_eigenvalues(h.as_ref()).enumerate().for_each(|(index, value)| values.set(index, value));
    Ok(())
}

/// Moves each row `i` of a row-major matrix to row `targets[i]`.
fn permute_rows<T>(mut a: MatMut<'_, T>, mut targets: Vec<usize>) {
    for i in 0..targets.len() {
        while let target = targets[i]
            && target != i
        {
            matrix::swap_columns(a.as_mut().transpose_mut(), i, target);
            targets.swap(i, target);
        }
    }
}

/// How much of the decomposition to compute.
#[derive(Clone, Copy, PartialEq)]
pub enum SchurExtent {
    /// Only the diagonal blocks of the form are valid.
    Eigenvalues,
    Form,
    FormAndVectors,
}

/// Replaces a permuted, normalised and padded matrix with its Schur form, without the padding. Returns the Schur
/// vectors, which have no rows unless `extent` includes them.
pub fn decompose<T: Scalar>(
    h: &mut Mat<T>,
    permutation: &Permutation,
    extent: SchurExtent,
) -> Result<Mat<T>, NoConvergence> {
    let n = permutation.order.len();
    let mut q = reduce_to_hessenberg(h, n, permutation.active.clone(), extent == SchurExtent::FormAndVectors);
    SchurIteration { h: h.as_mut(), q: q.as_mut(), is_full: extent != SchurExtent::Eigenvalues }.converge()?;
    Ok(q)
}

/// Reduces a padded matrix of order `n` and removes the padding. Returns the new basis, or a matrix without rows.
fn reduce_to_hessenberg<T: Scalar>(h: &mut Mat<T>, n: usize, active: Range<usize>, returns_basis: bool) -> Mat<T> {
    let mut q = matrix::allocate_identity(if returns_basis { n } else { 0 }, n);
    if active.len() > 1 {
        let (mut taus, rows, columns) =
            (vec![T::ZERO; n - 1], active.start + 1..active.end, active.start..active.end - 1);
        reduce::reduce_hessenberg(h, active, &mut taus);
        if returns_basis {
            householder::expand(
                h.get(rows.clone(), columns.clone()),
                &taus[columns.clone()],
                q.get_mut(rows.clone(), rows),
            );
        }
        columns.for_each(|j| h.col_as_slice_mut(j)[j + 2..].fill(T::ZERO));
    }
    h.truncate(n, n);
    q
}

/// The eigenvalues of a Schur form. Of a conjugate pair, the one with a positive imaginary part is first.
pub fn get_eigenvalues<T: Scalar>(t: MatRef<'_, T>) -> impl Iterator<Item = c64> {
    let get_imaginary_part = move |i: usize| match (1..t.nrows()).contains(&i) && t[(i, i - 1)] != T::ZERO {
        true => t[(i, i - 1)].abs1().into().sqrt() * t[(i - 1, i)].abs1().into().sqrt(),
        false => 0.0,
    };
    (0..t.nrows()).map(move |i| t[(i, i)].widen() + c64::new(0.0, get_imaginary_part(i + 1) - get_imaginary_part(i)))
}

/// The original matrix is `q h qᴴ`, in which `h` is normalised and Hessenberg. `q` may have no rows.
struct SchurIteration<'a, T> {
    h: MatMut<'a, T>,
    q: MatMut<'a, T>,
    /// Whether to update the elements of `h` outside the unreduced block, which do not affect the eigenvalues.
    is_full: bool,
}

impl<T: Scalar> SchurIteration<'_, T> {
    fn converge(&mut self) -> Result<(), NoConvergence> {
        /// After this many steps without a deflation, subdiagonal elements are also compared with the matrix's norm.
        const MAX_RELATIVE_STEPS: usize = 32;
        let (mut end, mut stalled_steps) = (self.h.nrows(), 0);
        let max_steps = 30 * end.max(10);
        while end > 0 {
            let floor = match stalled_steps > MAX_RELATIVE_STEPS {
                true => scaling::get_normalized_magnitude::<T::Component>() * T::Component::epsilon(),
                false => get_underflow_threshold::<T>(),
            };
            let start = (1..end).rev().find(|&i| self.is_negligible(i, floor)).unwrap_or(0);
            if start > 0 {
                self.h[(start, start - 1)] = T::ZERO;
            }
            if end - start == 2 {
                self.standardize(start);
            }
            if end - start <= 2 {
                (end, stalled_steps) = (start, 0);
                continue;
            }
            stalled_steps += 1;
            if stalled_steps > max_steps {
                return Err(NoConvergence);
            } else if self.h.nrows() < multishift::MIN_ORDER {
                self.step_with_double_shift(start..end, stalled_steps);
            } else {
                self.step_with_multiple_shifts(start..end, stalled_steps)?;
            }
        }
        Ok(())
    }

    /// Whether the subdiagonal element of row `i` is at most `floor`, or passes both the classical test against its
    /// neighbours and Ahues and Tisseur's, which bounds the relative change of the eigenvalue.
    fn is_negligible(&self, i: usize, floor: T::Component) -> bool {
        let (h, epsilon) = (&self.h, T::Component::epsilon());
        let (below, last) = (h[(i, i - 1)].abs1(), h[(i, i)].abs1());
        if below <= floor {
            return true;
        }
        let mut neighbours = last + h[(i - 1, i - 1)].abs1();
        if neighbours == T::Component::ZERO {
            let others = [i - 1, i + 1].into_iter().filter(|&k| (1..h.nrows()).contains(&k));
            neighbours = others.fold(neighbours, |sum, k| sum + h[(k, k - 1)].abs1());
        }
        if below > neighbours * epsilon {
            return false;
        }
        let (above, gap) = (h[(i - 1, i)].abs1(), (h[(i - 1, i - 1)] - h[(i, i)]).abs1());
        let scale = below.max(above) + last.max(gap);
        let multiply = |x: T::Component, y: T::Component| x.min(y) * (x.max(y) / scale);
        multiply(below, above) <= (epsilon * multiply(last, gap)).max(floor)
    }
}

/// The magnitude below which an element of a normalised matrix is dropped, whatever its neighbours are.
fn get_underflow_threshold<T: Scalar>() -> T::Component {
    T::Component::min_positive_value() * scaling::get_normalized_magnitude::<T::Component>() / T::Component::epsilon()
}

/// Solves at most `N` equations by elimination with complete pivoting. Element `N` of each, the last, is its right-hand
/// side. Pivots are raised to `min_pivot`, so a singular system has a large but finite solution.
#[inline(always)]
fn solve_small_system<T: Scalar, const N: usize, const WIDTH: usize>(
    system: &mut [[T; WIDTH]],
    min_pivot: T::Component,
) -> [T; N] {
    let (count, mut unknowns) = (system.len(), std::array::from_fn::<_, N, _>(|k| k));
    for k in 0..count {
        let (mut row, mut column, mut size) = (k, k, T::Component::ZERO);
        for (i, equation) in system.iter().enumerate().skip(k) {
            for (j, x) in equation[..count].iter().enumerate().skip(k) {
                (row, column, size) = if x.abs1() > size { (i, j, x.abs1()) } else { (row, column, size) };
            }
        }
        system.swap(k, row);
        system.iter_mut().for_each(|equation| equation.swap(k, column));
        unknowns.swap(k, column);
        let reciprocal = T::ONE.divide_scaled(if size < min_pivot { T::from_re(min_pivot) } else { system[k][k] });
        let pivot_row = system[k].map(|x| x * reciprocal);
        for equation in &mut system[k + 1..] {
            let factor = equation[k];
            equation.iter_mut().zip(pivot_row).for_each(|(x, pivot)| *x -= factor * pivot);
        }
        system[k] = pivot_row;
    }
    let mut solution = [T::ZERO; N];
    for k in (0..count).rev() {
        solution[unknowns[k]] = (k + 1..count).fold(system[k][N], |sum, j| sum - system[k][j] * solution[unknowns[j]]);
    }
    solution
}
