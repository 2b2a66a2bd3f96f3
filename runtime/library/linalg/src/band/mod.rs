//! The eigenproblem of a real symmetric tridiagonal matrix, and the SVD of a real upper bidiagonal one.
//!
//! The matrix is split at off-diagonal elements that are negligible relative to their neighbours, and each unreduced
//! block is scaled and solved separately, so a block's accuracy does not depend on the magnitude of the others. Values
//! alone are found by [`bisect`], and vectors by [`divide`]. Scalars are f64, whatever the type `R` of the vectors.

mod bisect;
mod divide;
mod implicit_qr;
mod merge;
mod secular;

use std::ops::Range;

use faer::Mat;

use crate::scalar::{Real, Scalar};
use crate::{NoConvergence, matrix, scaling, vector};
use bisect::TridiagonalRow;

#[derive(Clone, Copy, PartialEq)]
pub enum Structure {
    Tridiagonal,
    Bidiagonal,
}

/// A finite matrix of positive order.
pub struct Band {
    pub structure: Structure,
    pub diagonal: Vec<f64>,
    pub off_diagonal: Vec<f64>,
}

/// The matrix is `left * diag(values) * rightᵀ`, in which `values` are in no particular order.
pub struct Decomposition<R> {
    structure: Structure,
    values: Vec<f64>,
    /// Absent for a tridiagonal matrix, where it equals `right`.
    left: Option<Mat<R>>,
    right: Mat<R>,
}

impl Band {
    /// Computes the ascending eigenvalues or the descending singular values.
    pub fn compute_values<R: Real>(mut self, values: &mut [R]) {
        // The squares of the elements, which bisection uses, must not underflow.
        let magnitude = scaling::get_normalized_magnitude::<R>().into();
        for block in self.find_blocks(R::epsilon().into()) {
            let values = &mut values[block.clone()];
            if let [value] = values {
                let element = self.diagonal[block.start];
                *value = R::from_f64(if self.structure == Structure::Bidiagonal { element.abs() } else { element });
                continue;
            }
            let scaling = self.normalize_block(block.clone(), magnitude);
            let lefts = [0.0].iter().chain(&self.off_diagonal[block.start..]);
            let elements =
                lefts.zip(&self.diagonal[block]).map(|(&left, &diagonal)| [R::from_f64(left), R::from_f64(diagonal)]);
            if self.structure == Structure::Tridiagonal {
                let rows: Vec<_> = elements.map(|[left, diagonal]| TridiagonalRow::new(left, diagonal)).collect();
                bisect::find_largest_eigenvalues(&rows, R::neg_infinity(), values);
            } else {
                // The eigenvalues of the Golub-Kahan matrix are the singular values and their negatives.
                let rows: Vec<_> = elements.flatten().map(|left| TridiagonalRow::new(left, R::ZERO)).collect();
                bisect::find_largest_eigenvalues(&rows, R::ZERO, values);
            }
            values.iter_mut().for_each(|value| *value = R::from_f64(scaling.undo((*value).into())));
        }
        values.sort_by(|&first, &second| self.structure.compare_values(first.into(), second.into()));
    }

    pub fn decompose<R: Real>(mut self) -> Result<Decomposition<R>, NoConvergence> {
        let (structure, n) = (self.structure, self.diagonal.len());
        let mut left = (structure == Structure::Bidiagonal).then(|| matrix::allocate_zeros(n, n));
        let mut right = matrix::allocate_zeros(n, n);
        for block in self.find_blocks(R::epsilon().into()) {
            let scaling = self.normalize_block(block.clone(), 1.0);
            divide::solve(divide::Subproblem {
                values: &mut self.diagonal[block.clone()],
                off_diagonal: &self.off_diagonal[block.start..block.end - 1],
                corner_offsets: [0.0; 2],
                left: left.as_mut().map(|left| left.get_mut(block.clone(), block.clone())),
                right: right.get_mut(block.clone(), block.clone()),
            })?;
            self.diagonal[block].iter_mut().for_each(|value| *value = scaling.undo(*value));
        }
        Ok(Decomposition { structure, values: self.diagonal, left, right })
    }

    /// The unreduced blocks. Dropping the elements between them changes each value by about `epsilon` relative to it.
    fn find_blocks(&self, epsilon: f64) -> Vec<Range<usize>> {
        let (mut blocks, mut start) = (Vec::new(), 0);
        // Demmel and Kahan's estimate of the smallest singular value of the block so far.
        let mut estimate = self.diagonal[0].abs();
        for (i, coupling) in self.off_diagonal.iter().map(|x| x.abs()).enumerate() {
            let next = self.diagonal[i + 1].abs();
            let reference = match self.structure {
                Structure::Tridiagonal => self.diagonal[i].abs().sqrt() * next.sqrt(),
                Structure::Bidiagonal => estimate,
            };
            if coupling <= epsilon * reference {
                blocks.push(start..i + 1);
                (start, estimate) = (i + 1, next);
            } else {
                estimate = next * (estimate / (estimate + coupling));
            }
        }
        blocks.push(start..self.diagonal.len());
        blocks
    }

    fn normalize_block(&mut self, block: Range<usize>, magnitude: f64) -> scaling::Scaling<f64> {
        let off_diagonal = &mut self.off_diagonal[block.start..block.end - 1];
        let diagonal = &mut self.diagonal[block];
        let scaling =
            scaling::Scaling::new(vector::find_max_abs(diagonal).max(vector::find_max_abs(off_diagonal)), magnitude);
        diagonal.iter_mut().chain(off_diagonal).for_each(|x| *x = scaling.apply(*x));
        scaling
    }
}

impl Structure {
    fn compare_values(self, first: f64, second: f64) -> std::cmp::Ordering {
        if self == Self::Tridiagonal { first.total_cmp(&second) } else { second.total_cmp(&first) }
    }
}

impl<R: Real> Decomposition<R> {
    /// Writes the ascending eigenvalues or the descending singular values, and the vectors in the same order to the
    /// upper left corners of `left` and `right`.
    pub fn write_sorted<T: Scalar<Component = R>>(
        self,
        values: &mut [R],
        left: Option<&mut Mat<T>>,
        right: &mut Mat<T>,
    ) {
        let mut order = Vec::from_iter(0..values.len());
        order.sort_by(|&i, &j| self.structure.compare_values(self.values[i], self.values[j]));
        values.iter_mut().zip(&order).for_each(|(value, &index)| *value = R::from_f64(self.values[index]));
        for (target, source) in left.zip(self.left).into_iter().chain([(right, self.right)]) {
            for (j, &index) in order.iter().enumerate() {
                let elements = target.col_as_slice_mut(j).iter_mut().zip(source.col_as_slice(index));
                elements.for_each(|(target, &source)| *target = T::from_re(source));
            }
        }
    }
}

/// A Givens rotation.
#[derive(Clone, Copy)]
struct GivensRotation {
    cosine: f64,
    sine: f64,
}

impl GivensRotation {
    /// The rotation that takes `(x, y)` to `(length, 0)`, and `length`.
    #[inline(always)]
    fn new(x: f64, y: f64) -> (Self, f64) {
        let squares = x * x + y * y;
        if vector::is_well_scaled(squares) {
            let length = squares.sqrt();
            return (Self { cosine: x / length, sine: y / length }, length);
        }
        if y == 0.0 {
            return (Self { cosine: 1.0, sine: 0.0 }, x);
        }
        let unit = x.abs().max(y.abs()).binade();
        let (x, y) = (x / unit, y / unit);
        let length = (x * x + y * y).sqrt();
        (Self { cosine: x / length, sine: y / length }, length * unit)
    }

    #[inline(always)]
    fn apply<R: Real>(self, [first, second]: [&mut [R]; 2]) {
        let (cosine, sine) = (R::from_f64(self.cosine), R::from_f64(self.sine));
        for (x, y) in first.iter_mut().zip(second) {
            (*x, *y) = (cosine * *x + sine * *y, cosine * *y - sine * *x);
        }
    }
}
