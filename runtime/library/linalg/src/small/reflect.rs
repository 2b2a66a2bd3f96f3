//! QR factorisations, and the uses of their reflectors.

use pulp::Simd;

use super::LaneKernel;
use super::tile::{LaneGroup, LaneMatrix, MatrixLayout};
use crate::scalar::Real;
use crate::vector::SimdLanes;

/// The order is the number of rows, here and in the other kernels.
pub struct Qr {
    pub columns: usize,
}

impl LaneKernel for Qr {
    const CUBIC_COST: usize = 2;

    fn get_workspace_len(&self, m: usize) -> usize {
        (m + 1) * self.columns
    }

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, m: usize, mut workspace: &mut [R::Vector<S>]) {
        let (n, k) = (self.columns, self.columns.min(m));
        let (mut a, mut taus) =
            (LaneMatrix::new(group.simd, &mut workspace, m, n), LaneMatrix::new(group.simd, &mut workspace, 1, k));
        // SAFETY: the caller guarantees the planned types, so argument 0 is the input matrix.
        unsafe { group.load(0, MatrixLayout::dense(m, n), &mut a) };
        for j in 0..k {
            let tau = compute_reflector(&mut a, j);
            taus.set(0, j, tau);
            for column in j + 1..n {
                let factor = tau * compute_projection(&a, j, &a, column);
                a.set(j, column, a.get(j, column) - factor);
                for i in j + 1..m {
                    a.set(i, column, a.get(i, column) - factor * a.get(i, j));
                }
            }
        }
        // SAFETY: the caller guarantees the planned types, and exclusive access to these results.
        unsafe {
            group.store(1, MatrixLayout::dense(m, n), &a);
            group.store(2, MatrixLayout::dense(1, k), &taus);
        }
    }
}

/// Multiplies a matrix from the left by the product of some reflectors.
pub struct ApplyReflectors {
    /// Of the matrix that holds the reflectors, and of the one that they multiply.
    pub columns: [usize; 2],
    pub reflectors: usize,
    /// Whether the product is transposed, if the matrix is an operand. Otherwise it is the identity.
    pub transposed: Option<bool>,
}

impl LaneKernel for ApplyReflectors {
    const CUBIC_COST: usize = 2;

    fn get_workspace_len(&self, m: usize) -> usize {
        m * (self.columns[0] + self.columns[1]) + self.reflectors
    }

    #[inline(always)]
    unsafe fn run<R: Real, S: Simd>(&self, group: LaneGroup<'_, R, S>, m: usize, mut workspace: &mut [R::Vector<S>]) {
        let ([width, n], k, simd) = (self.columns, self.reflectors, group.simd);
        let (mut packed, mut taus) =
            (LaneMatrix::new(simd, &mut workspace, m, width), LaneMatrix::new(simd, &mut workspace, 1, k));
        let mut c = LaneMatrix::new(simd, &mut workspace, m, n);
        // SAFETY: the caller guarantees the planned types, and these argument indices are operands.
        unsafe {
            group.load(0, MatrixLayout::dense(m, width), &mut packed);
            group.load(1, MatrixLayout::dense(1, k), &mut taus);
            if self.transposed.is_some() {
                group.load(2, MatrixLayout::dense(m, n), &mut c);
            } else {
                for index in 0..m * n {
                    c.set(0, index, c.constant(f64::from(index / n == index % n)));
                }
            }
        }
        for step in 0..k {
            let j = if self.transposed == Some(true) { step } else { k - 1 - step };
            for column in if self.transposed.is_some() { 0 } else { j }..n {
                let factor = taus.get(0, j) * compute_projection(&packed, j, &c, column);
                c.set(j, column, c.get(j, column) - factor);
                for i in j + 1..m {
                    c.set(i, column, c.get(i, column) - factor * packed.get(i, j));
                }
            }
        }
        // SAFETY: the result follows the operands.
        unsafe { group.store(2 + usize::from(self.transposed.is_some()), MatrixLayout::dense(m, n), &c) };
    }
}

/// The product of reflector `j` and a column of `c`.
#[inline(always)]
fn compute_projection<R: Real, S: Simd>(
    packed: &LaneMatrix<'_, R, S>,
    j: usize,
    c: &LaneMatrix<'_, R, S>,
    column: usize,
) -> SimdLanes<R, S> {
    let mut sum = c.get(j, column);
    for i in j + 1..c.rows {
        sum = sum + packed.get(i, j) * c.get(i, column);
    }
    sum
}

/// As [`crate::householder::compute_reflector`], for a column from the diagonal down.
#[inline(always)]
fn compute_reflector<R: Real, S: Simd>(a: &mut LaneMatrix<'_, R, S>, j: usize) -> SimdLanes<R, S> {
    let (zero, one, head) = (a.constant(0.0), a.constant(1.0), a.get(j, j));
    let (mut unit, mut below) = (a.constant(R::min_positive_value().into()), zero);
    for i in j..a.rows {
        let size = a.get(i, j).abs();
        unit = size.select_greater(unit, size, unit);
        below = if i > j { below + size } else { below };
    }
    let (shrink, mut squares) = (one / unit, zero);
    for i in j..a.rows {
        squares = squares + (a.get(i, j) * shrink) * (a.get(i, j) * shrink);
    }
    let (alpha, norm) = (head * shrink, squares.sqrt());
    let beta = zero.select_greater(one / alpha, norm, zero - norm);
    let factor = below.select_equal(zero, zero, one / (alpha - beta));
    for i in j + 1..a.rows {
        a.set(i, j, a.get(i, j) * shrink * factor);
    }
    a.set(j, j, below.select_equal(zero, head, beta * unit));
    below.select_equal(zero, zero, (beta - alpha) / beta)
}
