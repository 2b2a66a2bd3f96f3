//! GEMMs on strided matrices, by the kernels of `ferro-contraction`, whose packing buffers are allocated fallibly.

use faer::{Mat, MatMut, MatRef};
use ferro_contraction::GemmOutput;
use ferro_ir::{Matmul, Precision};
use ferro_system::LibraryArgs;

use crate::matrix;
use crate::scalar::Scalar;

/// How `a * b` changes `c`.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Overwrite,
    Add,
    Subtract,
}

/// A matrix whose strides are not negative, or its complex conjugate.
#[derive(Clone, Copy)]
pub struct GemmOperand<'a, T> {
    pub matrix: MatRef<'a, T>,
    pub conjugate: bool,
}

impl<'a, T> From<MatRef<'a, T>> for GemmOperand<'a, T> {
    fn from(matrix: MatRef<'a, T>) -> Self {
        Self { matrix, conjugate: false }
    }
}

impl<'a, T: Scalar> GemmOperand<'a, T> {
    pub fn adjoint(matrix: MatRef<'a, T>) -> Self {
        Self { matrix: matrix.transpose(), conjugate: true }
    }

    fn transpose(self) -> Self {
        Self { matrix: self.matrix.transpose(), ..self }
    }

    /// The kernels neither conjugate nor negate, so either is applied to a copy, which `storage` then owns.
    fn materialize(self, negate: bool, storage: &'a mut Option<Mat<T>>) -> MatRef<'a, T> {
        let conjugate = T::COMPLEX && self.conjugate;
        if !conjugate && !negate {
            return self.matrix;
        }
        if self.matrix.row_stride() != 1 && self.matrix.col_stride() == 1 {
            return self.transpose().materialize(negate, storage).transpose();
        }
        let copy = storage.insert(matrix::to_columns(self.matrix));
        match (conjugate, negate) {
            (true, true) => matrix::map(copy, |x| -x.conj()),
            (true, false) => matrix::map(copy, T::conj),
            (false, _) => matrix::map(copy, |x| -x),
        }
        Mat::as_ref(copy)
    }
}

/// Updates `c`, whose rows or columns are contiguous, with `a * b` on the calling thread.
#[inline(never)]
pub fn multiply<T: Scalar>(mut c: MatMut<'_, T>, update: Update, a: GemmOperand<'_, T>, b: GemmOperand<'_, T>) {
    let ((m, n), k) = (c.shape(), a.matrix.ncols());
    assert_eq!([a.matrix.shape(), b.matrix.shape()], [(m, k), (k, n)]);
    if m == 0 || n == 0 || k == 0 {
        if update == Update::Overwrite {
            c.fill(T::ZERO);
        }
        return;
    }
    if c.col_stride() != 1 {
        assert_eq!(c.row_stride(), 1, "the rows or the columns of `c` are contiguous");
        return multiply(c.transpose_mut(), update, b.transpose(), a.transpose());
    }
    // Negate the operand that is copied anyway, or else the smaller one.
    let negate_a = if T::COMPLEX && a.conjugate != b.conjugate { a.conjugate } else { m <= n };
    let (subtract, mut a_storage, mut b_storage) = (update == Update::Subtract, None, None);
    let (a, b) =
        (a.materialize(subtract && negate_a, &mut a_storage), b.materialize(subtract && !negate_a, &mut b_storage));
    let to_unsigned = |stride: isize| usize::try_from(stride).expect("the strides of a GEMM are not negative");
    let [a_strides, b_strides] = [a, b].map(|operand| [operand.row_stride(), operand.col_stride()].map(to_unsigned));
    let spec = Matmul {
        operands: T::DTYPE,
        result: T::DTYPE,
        batch: Vec::new(),
        m,
        n,
        k,
        a_strides,
        b_strides,
        precision: Precision::Full,
    };
    let output = GemmOutput { row_stride: to_unsigned(c.row_stride()), accumulate: update != Update::Overwrite };
    let addresses = [a.as_ptr().cast_mut(), b.as_ptr().cast_mut(), c.as_ptr_mut()].map(<*mut T>::cast);
    // SAFETY: `spec` and `output` have the shapes and strides of the three views, and `c` is borrowed exclusively.
    unsafe { ferro_contraction::run_gemm(&spec, LibraryArgs(&addresses), output) };
}

/// As [`multiply`], on the thread pool.
pub fn multiply_in_parallel<T: Scalar>(c: MatMut<'_, T>, update: Update, a: GemmOperand<'_, T>, b: GemmOperand<'_, T>) {
    if c.nrows() > c.ncols() {
        return multiply_in_parallel(c.transpose_mut(), update, b.transpose(), a.transpose());
    }
    let width = matrix::get_block_width(c.ncols(), c.nrows() * c.ncols() * b.matrix.nrows());
    matrix::for_column_blocks(c, width, &|first, c| {
        let b = GemmOperand { matrix: b.matrix.subcols(first, c.ncols()), ..b };
        multiply(c, update, a, b);
    });
}
