//! Hermitian eigenproblems and singular value decompositions.

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};
use num_traits::Float;

use crate::band::{Band, Structure};
use crate::reduce::{self, Bidiagonalization};
use crate::scalar::Scalar;
use crate::{NoConvergence, householder, matrix, qr, scaling};

/// The minimum number of rows at which the SVD of a tall matrix starts with a QR factorisation.
const MIN_QR_ROWS: usize = 64;

pub fn compute_tridiagonal<T: Scalar>(
    a: MatRef<'_, T>,
    lower: bool,
    mut packed: MatMut<'_, T>,
    [diagonal, off_diagonal]: [&mut [T::Component]; 2],
    taus: &mut [T],
) {
    if !lower {
        // The upper triangle is reduced from its last column, which is the lower case with rows and columns reversed.
        let bands = [&mut *diagonal, &mut *off_diagonal];
        compute_tridiagonal(a.reverse_rows_and_cols(), true, packed.reverse_rows_and_cols_mut(), bands, taus);
        diagonal.reverse();
        off_diagonal.reverse();
        return taus.reverse();
    }
    let (n, mut columns) = (a.nrows(), reduce::pad_hermitian(a));
    reduce::tridiagonalize(&mut columns, n, taus);
    for i in 0..n {
        (0..n).for_each(|j| packed[(i, j)] = if j <= i { columns[(i, j)] } else { a[(i, j)] });
    }
    diagonal.iter_mut().enumerate().for_each(|(i, x)| *x = columns[(i, i)].re());
    off_diagonal.iter_mut().enumerate().for_each(|(i, x)| *x = columns[(i + 1, i)].re());
}

/// On failure the results are NaN.
pub fn compute_eigh<T: Scalar>(
    a: MatRef<'_, T>,
    lower: bool,
    mut vectors: Option<MatMut<'_, T>>,
    values: &mut [T::Component],
) -> Result<(), NoConvergence> {
    try_eigh(a, lower, vectors.rb_mut(), values).inspect_err(|_| {
        values.fill(matrix::make_nan());
        vectors.into_iter().for_each(|mut vectors| vectors.fill(matrix::make_nan()));
    })
}

fn try_eigh<T: Scalar>(
    a: MatRef<'_, T>,
    lower: bool,
    vectors: Option<MatMut<'_, T>>,
    values: &mut [T::Component],
) -> Result<(), NoConvergence> {
    let n = values.len();
    if n == 0 {
        return Ok(());
    }
    let mut columns = reduce::pad_hermitian(if lower { a } else { a.transpose() });
    if T::COMPLEX && !lower {
        matrix::map(&mut columns, T::conj);
    }
    let scaling = scaling::normalize(&mut columns)?;
    let mut taus = vec![T::ZERO; n - 1];
    reduce::tridiagonalize(&mut columns, n, &mut taus);
    let band = Band {
        structure: Structure::Tridiagonal,
        diagonal: (0..n).map(|i| columns[(i, i)].re().into()).collect(),
        off_diagonal: (1..n).map(|i| columns[(i, i - 1)].re().into()).collect(),
    };
    if let Some(vectors) = vectors {
        let (decomposition, mut basis) = (band.decompose()?, matrix::allocate_zeros(n, n));
        decomposition.write_sorted(values, None, &mut basis);
        householder::apply(columns.get(1..n, ..n - 1), &taus, false, basis.get_mut(1.., ..));
        (0..n).for_each(|j| _ = fix_phase(basis.col_as_slice_mut(j)));
        matrix::copy(vectors, basis.as_ref());
    } else {
        band.compute_values(values);
    }
    values.iter_mut().for_each(|value| *value = scaling.undo(*value));
    Ok(())
}

/// `factors` are `u` and `vᴴ`. On failure the results are NaN.
pub fn compute_svd<T: Scalar>(
    a: MatRef<'_, T>,
    values: &mut [T::Component],
    mut factors: Option<[MatMut<'_, T>; 2]>,
) -> Result<(), NoConvergence> {
    let is_wide = a.nrows() < a.ncols();
    let tall_factors = factors.as_mut().map(|[u, vt]| {
        if is_wide { [vt.rb_mut().transpose_mut(), u.rb_mut().transpose_mut()] } else { [u.rb_mut(), vt.rb_mut()] }
    });
    compute_tall_svd(if is_wide { a.transpose() } else { a }, values, tall_factors, is_wide).inspect_err(|_| {
        values.fill(matrix::make_nan());
        factors.into_iter().flatten().for_each(|mut factor| factor.fill(matrix::make_nan()));
    })
}

/// `a` has at least as many rows as columns. If it `is_transposed`, the phases are those that suit the original.
fn compute_tall_svd<T: Scalar>(
    a: MatRef<'_, T>,
    values: &mut [T::Component],
    factors: Option<[MatMut<'_, T>; 2]>,
    is_transposed: bool,
) -> Result<(), NoConvergence> {
    let (m, n) = a.shape();
    if n == 0 {
        if let Some([mut u, _]) = factors {
            u.fill(T::ZERO);
            (0..u.ncols()).for_each(|j| u[(j, j)] = T::ONE);
        }
        return Ok(());
    }
    // The triangular factor has the same singular values, and most of the work of finding it is GEMMs.
    let starts_with_qr = m >= (2 * n).max(MIN_QR_ROWS);
    let mut columns = if starts_with_qr { matrix::to_columns(a) } else { matrix::to_padded_columns(a) };
    let scaling = scaling::normalize(&mut columns)?;
    let qr_reflectors = starts_with_qr.then(|| {
        let mut taus = vec![T::ZERO; n];
        qr::factor(columns.as_mut(), &mut taus);
        let mut triangle = matrix::to_padded_columns(columns.get(..n, ..n));
        (0..n).for_each(|j| triangle.col_as_slice_mut(j)[j + 1..].fill(T::ZERO));
        (std::mem::replace(&mut columns, triangle), taus)
    });
    let mut right_reflectors = factors.is_some().then(|| matrix::allocate_zeros(n - 1, n - 1));
    let Bidiagonalization { diagonal, off_diagonal, left_taus, right_taus } =
        reduce::bidiagonalize(&mut columns, n, right_reflectors.as_mut());
    let band = Band { structure: Structure::Bidiagonal, diagonal, off_diagonal };

    if let Some(([u, vt], right_reflectors)) = factors.zip(right_reflectors) {
        let decomposition = band.decompose()?;
        let (mut left, mut right) = (matrix::allocate_identity(m, u.ncols()), matrix::allocate_zeros(n, n));
        decomposition.write_sorted(values, Some(&mut left), &mut right);
        householder::apply(right_reflectors.as_ref(), &right_taus, false, right.get_mut(1.., ..));
        if let Some((qr_reflectors, qr_taus)) = qr_reflectors {
            householder::apply(columns.get(..n, ..n), &left_taus, false, left.get_mut(..n, ..n));
            householder::apply(qr_reflectors.as_ref(), &qr_taus, false, left.as_mut());
        } else {
            householder::apply(columns.get(..m, ..n), &left_taus, false, left.as_mut());
        }
        let (leading, following) = if is_transposed { (&mut left, &mut right) } else { (&mut right, &mut left) };
        for j in 0..n {
            let phase = fix_phase(leading.col_as_slice_mut(j));
            following.col_as_slice_mut(j).iter_mut().for_each(|x| *x *= phase);
        }
        if T::COMPLEX {
            matrix::map(&mut right, T::conj);
        }
        matrix::copy(u, left.as_ref());
        matrix::copy(vt, right.transpose());
    } else {
        band.compute_values(values);
    }
    values.iter_mut().for_each(|value| *value = scaling.undo(*value));
    Ok(())
}

/// Makes the first element that is not zero positive, and returns the factor that did so.
fn fix_phase<T: Scalar>(vector: &mut [T]) -> T {
    let first = vector.iter().position(|x| x.abs1().is_normal());
    first.map_or(T::ONE, |first| make_positive(vector, first))
}

/// Multiplies by the number of modulus one that makes an element positive, and returns it.
pub fn make_positive<T: Scalar>(vector: &mut [T], index: usize) -> T {
    let modulus = T::from_re(vector[index].modulus());
    let phase = vector[index].conj().divide_scaled(modulus);
    vector.iter_mut().for_each(|x| *x *= phase);
    vector[index] = modulus;
    phase
}
