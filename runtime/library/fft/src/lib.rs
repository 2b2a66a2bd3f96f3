//! StableHLO's Fourier transforms, over the last one to three axes of an array.
//!
//! A transform is a pass along the last axis, in [`rows`] or [`row_batches`], and a pass along each of the others, in
//! [`columns`].

use ferro_ir::{DType, FftKind, Type};
use ferro_system::{LibraryArgs, LibraryKernel, memory, scratch};
use num_complex::Complex;
use rustfft::FftDirection;

mod columns;
mod four_step;
mod half_length;
mod lanes;
mod precision;
mod row_batches;
mod rows;

use columns::ColumnPass;
use precision::FftFloat;
use row_batches::RowBatchPass;
use rows::RowPass;

/// The minimum number of elements for which a task on another thread is profitable.
const MIN_TASK_ELEMENTS: usize = 4096;
/// Planning allocates at most about as much memory as this many rows. The worst case is a prime length.
const MAX_PLAN_MEMORY_ROWS: usize = 12;

/// Creates the kernel of a transform whose types the graph has verified. Its arguments are the operand and the result.
/// Inverse transforms are scaled, and the real one ignores the imaginary components that a real signal's spectrum
/// cannot have.
pub fn create_fft_kernel(kind: FftKind, lengths: &[usize], operand: &Type) -> Box<dyn LibraryKernel> {
    match operand.dtype {
        _ if operand.elements() == 0 || lengths.contains(&0) => Box::new(EmptyFft),
        DType::F32 | DType::C64 => Box::new(FftKernel::<f32>::new(kind, lengths, &operand.shape)),
        _ => Box::new(FftKernel::<f64>::new(kind, lengths, &operand.shape)),
    }
}

struct EmptyFft;

impl LibraryKernel for EmptyFft {
    unsafe fn run(&self, _: LibraryArgs<'_>) {}
}

struct FftKernel<T: FftFloat> {
    kind: FftKind,
    rows: Box<dyn LibraryKernel>,
    columns: Vec<ColumnPass<T>>,
    /// The number of elements of the spectrum.
    spectrum_len: usize,
}

impl<T: FftFloat> FftKernel<T> {
    fn new(kind: FftKind, lengths: &[usize], shape: &[usize]) -> Self {
        let (&last, others) = lengths.split_last().expect("a transform has an axis");
        memory::ensure_available(MAX_PLAN_MEMORY_ROWS * size_of::<Complex<T>>() * lengths.iter().sum::<usize>());
        let (direction, scale) = match kind {
            FftKind::Forward | FftKind::RealForward => (FftDirection::Forward, 1.0),
            _ => (FftDirection::Inverse, 1.0 / lengths.iter().product::<usize>() as f64),
        };
        let (count, mut width) = (shape[..shape.len() - 1].iter().product(), compute_spectrum_width(kind, last));
        let rows: Box<dyn LibraryKernel> = match RowBatchPass::<T>::new(kind, direction, last, count, scale) {
            Some(groups) => Box::new(groups),
            None => Box::new(RowPass::<T>::new(kind, direction, last, count, scale)),
        };
        let spectrum_len = count * width;
        let mut columns = Vec::new();
        for &length in others.iter().rev().filter(|&&length| length > 1) {
            columns.push(ColumnPass::new(direction, spectrum_len / (length * width), length, width));
            width *= length;
        }
        Self { kind, rows, columns, spectrum_len }
    }
}

impl<T: FftFloat> LibraryKernel for FftKernel<T> {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let (operand, result) = (args.0[0], args.0[1]);
        // SAFETY: each pass gets arrays of the shapes that it was planned for.
        unsafe {
            if self.kind != FftKind::RealInverse {
                self.rows.run(args);
                self.columns.iter().for_each(|pass| pass.run(LibraryArgs(&[result, result])));
            } else if self.columns.is_empty() {
                self.rows.run(args);
            } else {
                scratch::with_elements(self.spectrum_len, |spectrum: &mut [Complex<T>]| {
                    let spectrum = spectrum.as_mut_ptr().cast();
                    for (index, pass) in self.columns.iter().enumerate() {
                        pass.run(LibraryArgs(&[if index == 0 { operand } else { spectrum }, spectrum]));
                    }
                    self.rows.run(LibraryArgs(&[spectrum, result]));
                });
            }
        }
    }
}

fn is_real(kind: FftKind) -> bool {
    matches!(kind, FftKind::RealForward | FftKind::RealInverse)
}

/// The length of a row of the spectrum.
fn compute_spectrum_width(kind: FftKind, length: usize) -> usize {
    if is_real(kind) { length / 2 + 1 } else { length }
}

#[cfg(test)]
mod tests;
