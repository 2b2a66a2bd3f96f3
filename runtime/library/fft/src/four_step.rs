//! Bailey's four-step algorithm, which divides one long transform into many short ones that threads can share.
//!
//! The signal is a `height` by `width` matrix. Its columns are transformed, element `(i, j)` is multiplied by the root
//! of unity to the power `i * j`, its rows are transformed, and it is transposed.

use std::f64::consts::TAU;
use std::slice;
use std::sync::Arc;

use ferro_array::transpose_matrix;
use ferro_system::{LibraryArgs, pool, scratch};
use num_complex::Complex;
use pulp::{Arch, Simd, WithSimd};
use rustfft::{Direction, Fft, FftDirection, Length};

use crate::FftFloat;
use crate::columns::ColumnPass;

/// A shorter transform stays in the L2 cache, where it is faster on one thread.
const MIN_LENGTH: usize = 1 << 18;
/// The range of the height. A strip of columns stays in the L1 cache.
const HEIGHTS: std::ops::RangeInclusive<usize> = 32..=256;
/// The rows that are transposed together, which write whole cache lines.
const STRIP_ROWS: usize = 8;

pub struct FourStepFft<T> {
    height: usize,
    direction: FftDirection,
    columns: ColumnPass<T>,
    rows: Arc<dyn Fft<T>>,
    twiddles: Vec<Complex<T>>,
}

impl<T: FftFloat> FourStepFft<T> {
    /// `None` if `length` is short, or has no factor among `HEIGHTS`.
    pub fn new(length: usize, direction: FftDirection) -> Option<Self> {
        let height = HEIGHTS.rev().find(|&height| length >= MIN_LENGTH && length.is_multiple_of(height))?;
        let (width, sign) = (length / height, if direction == FftDirection::Forward { -1.0 } else { 1.0 });
        // A root is the product of two from short tables, in f64, which is as accurate as one within 2 ulp.
        let table_len = length.isqrt() + 1;
        let [fine, coarse] = [1, table_len].map(|step| {
            Vec::from_iter((0..table_len).map(|power| Complex::cis(sign * TAU * (power * step) as f64 / length as f64)))
        });
        let compute_root = |power: usize| {
            let root = coarse[power / table_len] * fine[power % table_len];
            Complex::new(T::round_from_f64(root.re), T::round_from_f64(root.im))
        };
        let mut twiddles = Vec::with_capacity(length);
        (0..height).for_each(|i| twiddles.extend((0..width).map(|j| compute_root(i * j))));
        let (columns, rows) = (ColumnPass::new(direction, 1, height, width), T::plan_fft(width, direction));
        Some(Self { height, direction, columns, rows, twiddles })
    }

    /// # Safety
    /// Each address has `self.len()` elements, which nothing else accesses. `matrix` is disjoint from the other two.
    unsafe fn transform(&self, source: *const Complex<T>, matrix: *mut Complex<T>, target: *mut Complex<T>) {
        let (height, width, bytes) = (self.height, self.rows.len(), size_of::<Complex<T>>());
        let addresses = [source.cast_mut(), matrix, target].map(<*mut Complex<T>>::cast);
        let args = LibraryArgs(&addresses);
        // SAFETY: the first two arguments are disjoint `height` by `width` matrices.
        unsafe { self.columns.run(args) };
        pool::parallel_for(height.div_ceil(STRIP_ROWS), &|index| {
            let first_row = index * STRIP_ROWS;
            let (start, row_count) = (first_row * width, STRIP_ROWS.min(height - first_row));
            // SAFETY: these rows are within the matrix, and belong to this task.
            let strip = unsafe { slice::from_raw_parts_mut(args.get::<Complex<T>>(1).add(start), row_count * width) };
            scratch::with_elements(self.rows.get_inplace_scratch_len(), |scratch| {
                for (row, twiddles) in strip.chunks_exact_mut(width).zip(self.twiddles[start..].chunks_exact(width)) {
                    Arch::new().dispatch(ElementwiseProduct { target: &mut *row, factors: twiddles });
                    self.rows.process_with_scratch(row, scratch);
                }
            });
            // SAFETY: the target is a `width` by `height` matrix, in which these columns belong to this task.
            unsafe {
                let columns = (args.get::<Complex<T>>(2).add(first_row).cast(), (height * bytes) as isize);
                transpose_matrix((strip.as_ptr().cast(), (width * bytes) as isize), columns, bytes, [width, row_count]);
            }
        });
    }
}

struct ElementwiseProduct<'a, T> {
    target: &'a mut [Complex<T>],
    factors: &'a [Complex<T>],
}

impl<T: FftFloat> WithSimd for ElementwiseProduct<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let lanes = size_of::<T::Vector<S>>() / size_of::<Complex<T>>();
        let len = self.target.len() - self.target.len() % lanes;
        let ((target, target_tail), (factors, factor_tail)) =
            (self.target.split_at_mut(len), self.factors.split_at(len));
        for (x, &factor) in bytemuck::cast_slice_mut(target).iter_mut().zip(bytemuck::cast_slice(factors)) {
            *x = T::multiply_vectors(simd, factor, *x);
        }
        target_tail.iter_mut().zip(factor_tail).for_each(|(x, &factor)| *x = factor * *x);
    }
}

/// Each method transforms exactly one signal.
impl<T: FftFloat> Fft<T> for FourStepFft<T> {
    fn process_with_scratch(&self, buffer: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        assert_eq!(buffer.len(), self.len());
        let buffer = buffer.as_mut_ptr();
        // SAFETY: both slices are borrowed exclusively, and have `self.len()` elements.
        unsafe { self.transform(buffer, scratch[..self.len()].as_mut_ptr(), buffer) }
    }

    fn process_immutable_with_scratch(
        &self,
        input: &[Complex<T>],
        output: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        assert_eq!([input.len(), output.len()], [self.len(); 2]);
        // SAFETY: the three slices are disjoint, and have `self.len()` elements.
        unsafe { self.transform(input.as_ptr(), scratch[..self.len()].as_mut_ptr(), output.as_mut_ptr()) }
    }

    fn process_outofplace_with_scratch(
        &self,
        input: &mut [Complex<T>],
        output: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        self.process_immutable_with_scratch(input, output, scratch);
    }

    fn get_inplace_scratch_len(&self) -> usize {
        self.len()
    }

    fn get_immutable_scratch_len(&self) -> usize {
        self.len()
    }

    fn get_outofplace_scratch_len(&self) -> usize {
        self.len()
    }
}

impl<T> Length for FourStepFft<T> {
    fn len(&self) -> usize {
        self.twiddles.len()
    }
}

impl<T> Direction for FourStepFft<T> {
    fn fft_direction(&self) -> FftDirection {
        self.direction
    }
}
