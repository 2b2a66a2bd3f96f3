//! The Cholesky factorisation, by recursive bisection.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};
use ferro_ir::Transposition;
use num_traits::Float;
use pulp::Simd;

use crate::gemm::{self, GemmOperand, Update};
use crate::matrix::{self, MIN_PARALLEL_MULTIPLIES, column_mut};
use crate::scalar::Scalar;
use crate::triangular::{self, Triangle};
use crate::vector::{axpy_simd, with_simd};

/// The largest order that is factored a column at a time.
const MAX_UNBLOCKED_ORDER: usize = 32;
/// The width of the blocks in which a triangle is updated.
const UPDATE_BLOCK_WIDTH: usize = 48;

/// Returns the order of the first minor that is not positive definite, or zero.
pub fn compute_cholesky<T: Scalar>(a: MatRef<'_, T>, mut factor: MatMut<'_, T>, lower: bool) -> usize {
    matrix::copy(factor.rb_mut(), a);
    // The transpose of the upper factor is the lower factor of the transpose.
    let result = factor_lower(if lower { factor.rb_mut() } else { factor.rb_mut().transpose_mut() });
    for i in 0..a.nrows() {
        let row = column_mut(factor.rb_mut().transpose_mut(), i);
        let (triangle, other) = if lower { (0..i + 1, i + 1..row.len()) } else { (i..row.len(), 0..i) };
        other.for_each(|j| row[j] = a[(i, j)]);
        if result.is_err() {
            row[triangle].fill(matrix::make_nan());
        }
    }
    result.err().unwrap_or(0)
}

/// The elements above the diagonal are unspecified afterwards.
fn factor_lower<T: Scalar>(mut a: MatMut<'_, T>) -> Result<(), usize> {
    let n = a.nrows();
    if n <= MAX_UNBLOCKED_ORDER {
        let mut columns = matrix::to_columns(a.rb());
        with_simd!(|simd| factor_columns(simd, columns.as_mut()))?;
        matrix::copy(a.rb_mut(), columns.as_ref());
        return Ok(());
    }
    let middle = matrix::get_split_index(n, MAX_UNBLOCKED_ORDER);
    let (mut first, _, mut below, mut second) = a.split_at_mut(middle, middle);
    factor_lower(first.rb_mut())?;
    let conjugate = Triangle::new(first.rb(), true, false)
        .with_transposition(Transposition::Adjoint)
        .with_transposition(Transposition::Transpose);
    triangular::solve(conjugate, None, below.rb_mut().transpose_mut());

    let below = below.rb();
    let width = if n * n * n < 8 * MIN_PARALLEL_MULTIPLIES { n } else { UPDATE_BLOCK_WIDTH };
    matrix::for_column_blocks(second.rb_mut(), width, &|start, block| {
        let (left, right) = (below.get(start.., ..), below.subrows(start, block.ncols()));
        gemm::multiply(block.get_mut(start.., ..), Update::Subtract, left.into(), GemmOperand::adjoint(right));
    });
    factor_lower(second).map_err(|order| middle + order)
}

#[inline(always)]
fn factor_columns<T: Scalar, S: Simd>(simd: S, mut a: MatMut<'_, T>) -> Result<(), usize> {
    for j in 0..a.ncols() {
        let (done, mut rest) = a.rb_mut().split_at_col_mut(j + 1);
        let column = column_mut(done, j);
        let pivot = Some(column[j].re()).filter(|&pivot| pivot > T::Component::ZERO).ok_or(j + 1)?.sqrt();
        let reciprocal = pivot.recip();
        column[j] = T::from_re(pivot);
        column[j + 1..].iter_mut().for_each(|x| *x = x.scaled(reciprocal));
        for k in j + 1..column.len() {
            // Starting on a vector's boundary lets each load take its value from the last store.
            let top = k - k % T::lane_count::<S>();
            axpy_simd(simd, &mut column_mut(rest.rb_mut(), k - j - 1)[top..], -column[k].conj(), &column[top..]);
        }
    }
    Ok(())
}
