//! The pass along the last axis for many short rows: a batch of them is transposed, and transformed with one row in
//! each lane.

use bytemuck::{cast_slice, cast_slice_mut};
use ferro_array::transpose_matrix;
use ferro_ir::FftKind;
use ferro_system::{LibraryArgs, LibraryKernel, pool, scratch};
use num_complex::Complex;
use pulp::{Arch, Simd, WithSimd};
use rustfft::FftDirection;

use crate::half_length::HalfLengthTwiddles;
use crate::lanes::LaneFft;
use crate::{FftFloat, MIN_TASK_ELEMENTS, compute_spectrum_width, is_real};

/// The maximum number of complex elements in a vector.
const MAX_LANES: usize = 8;
/// The preferred and the maximum size of a batch, such that two of them stay in L1.
const PREFERRED_BATCH_BYTES: usize = 8 << 10;
const MAX_BATCH_BYTES: usize = 32 << 10;
/// From these lengths, rustfft is as fast for `2^i` and `3 * 2^i`, and needs no transposition.
const MIN_RUSTFFT_COMPLEX_LEN: usize = 12;
const MIN_RUSTFFT_REAL_LEN: usize = 64;

pub struct RowBatchPass<T> {
    row_count: usize,
    /// The rows in a batch: a power of two, and a multiple of the lane count.
    batch_rows: usize,
    kind: FftKind,
    scale: T,
    plan: LaneFft<T>,
    /// For a real transform of even length, whose `plan` has half that length.
    twiddles: Option<HalfLengthTwiddles<T>>,
    /// For the operand and the result: the elements in a row, and their size.
    row_layouts: [(usize, usize); 2],
}

impl<T: FftFloat> RowBatchPass<T> {
    /// `None` unless the rows are many and short.
    pub fn new(kind: FftKind, direction: FftDirection, length: usize, row_count: usize, scale: f64) -> Option<Self> {
        let (is_half_length, complex_bytes) = (is_real(kind) && length.is_multiple_of(2), size_of::<Complex<T>>());
        let len = if is_half_length { length / 2 } else { length };
        let min_batch_rows = MAX_LANES * size_of::<Complex<f32>>() / complex_bytes;
        let min_len = if is_real(kind) { MIN_RUSTFFT_REAL_LEN } else { MIN_RUSTFFT_COMPLEX_LEN };
        let prefers_rustfft = len >> len.trailing_zeros() <= 3 && len >= min_len;
        if prefers_rustfft
            || row_count < min_batch_rows
            || len < 2
            || min_batch_rows * len * complex_bytes > MAX_BATCH_BYTES
        {
            return None;
        }
        let batch_rows =
            min_batch_rows.max(1 << (PREFERRED_BATCH_BYTES / (len * complex_bytes)).min(row_count / 8).max(1).ilog2());
        let signal = if is_real(kind) && !is_half_length { (len, complex_bytes / 2) } else { (len, complex_bytes) };
        let spectrum = (compute_spectrum_width(kind, length), complex_bytes);
        let row_layouts = if kind == FftKind::RealInverse { [spectrum, signal] } else { [signal, spectrum] };
        let (plan, twiddles) =
            (LaneFft::new(len, direction)?, is_half_length.then(|| HalfLengthTwiddles::new(length, direction, scale)));
        Some(Self { row_count, batch_rows, kind, scale: T::round_from_f64(scale), plan, twiddles, row_layouts })
    }
}

impl<T: FftFloat> LibraryKernel for RowBatchPass<T> {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let (batch_count, buffer_len) =
            (self.row_count / self.batch_rows, (self.plan.output_indices.len() + 1) * self.batch_rows);
        pool::parallel_for_ranges(batch_count, MIN_TASK_ELEMENTS / buffer_len, &|range| {
            // The remaining rows form a batch that overlaps the last full one.
            let last_row = (range.end == batch_count && !self.row_count.is_multiple_of(self.batch_rows))
                .then(|| self.row_count - self.batch_rows);
            scratch::with_elements(2 * buffer_len, |scratch: &mut [Complex<T>]| {
                let (first, second) = scratch.split_at_mut(buffer_len);
                for row in range.map(|batch| batch * self.batch_rows).chain(last_row) {
                    let [source, target] = [0, 1].map(|arg_index| {
                        let row_bytes = self.row_layouts[arg_index].0 * self.row_layouts[arg_index].1;
                        (args.get::<u8>(arg_index).wrapping_add(row * row_bytes), row_bytes as isize)
                    });
                    let ([(source_len, source_element_bytes), (target_len, target_element_bytes)], batch_rows) =
                        (self.row_layouts, self.batch_rows);
                    let get_transposed_view = |scratch: &mut [Complex<T>], bytes: usize| {
                        (scratch.as_mut_ptr().cast::<u8>(), (batch_rows * bytes) as isize)
                    };
                    // SAFETY: only this task accesses these rows, and each half of the scratch holds a batch.
                    unsafe {
                        transpose_matrix(
                            (source.0, source.1),
                            get_transposed_view(first, source_element_bytes),
                            source_element_bytes,
                            [source_len, batch_rows],
                        );
                        let result = get_transposed_view(
                            Arch::new().dispatch(RowBatch { pass: self, first, second }),
                            target_element_bytes,
                        );
                        transpose_matrix((result.0, result.1), target, target_element_bytes, [batch_rows, target_len]);
                    }
                }
            });
        });
    }
}

/// The transform of one batch, whose input is in `first`.
struct RowBatch<'a, T> {
    pass: &'a RowBatchPass<T>,
    first: &'a mut [Complex<T>],
    second: &'a mut [Complex<T>],
}

impl<'a, T: FftFloat> WithSimd for RowBatch<'a, T> {
    /// The half of the scratch that has the result.
    type Output = &'a mut [Complex<T>];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { pass: &RowBatchPass { batch_rows, kind, scale, ref plan, ref twiddles, .. }, mut first, mut second } =
            self;
        let (output_indices, len) = (&plan.output_indices, plan.output_indices.len());
        let vector_count = batch_rows * size_of::<Complex<T>>() / size_of::<T::Vector<S>>();
        let get_row = |index: usize| index * batch_rows..(index + 1) * batch_rows;
        match (kind, twiddles) {
            (FftKind::RealForward, None) => {
                second
                    .iter_mut()
                    .zip(&cast_slice::<_, T>(first)[..len * batch_rows])
                    .for_each(|(target, source)| *target = source.into());
                (first, second) = (second, first);
            }
            (FftKind::RealInverse, None) => {
                first[get_row(0)].iter_mut().for_each(|x| x.im = T::zero());
                let (low, high) = first[batch_rows..len * batch_rows].split_at_mut(len / 2 * batch_rows);
                for (target, source) in high.chunks_exact_mut(batch_rows).rev().zip(low.chunks_exact(batch_rows)) {
                    target.iter_mut().zip(source).for_each(|(target, source)| *target = source.conj());
                }
            }
            (FftKind::RealInverse, Some(twiddles)) => {
                twiddles.recombine_in_lanes(simd, cast_slice(first), |k| k, cast_slice_mut(second), vector_count);
                for (target, (low, high)) in
                    second[get_row(0)].iter_mut().zip(first[get_row(0)].iter().zip(&first[get_row(len)]))
                {
                    *target = Complex::new(low.re + high.re, low.re - high.re).scale(scale);
                }
                (first, second) = (second, first);
            }
            _ => {}
        }
        plan.run(simd, cast_slice_mut(&mut first[..len * batch_rows]));
        match (kind, twiddles) {
            (FftKind::RealForward, Some(twiddles)) => {
                twiddles.recombine_in_lanes(
                    simd,
                    cast_slice(first),
                    |k| output_indices[k],
                    cast_slice_mut(second),
                    vector_count,
                );
                for (lane, x) in first[get_row(0)].iter().enumerate() {
                    (second[lane], second[len * batch_rows + lane]) = ((x.re + x.im).into(), (x.re - x.im).into());
                }
            }
            (FftKind::RealInverse, None) => {
                for (target, &index) in cast_slice_mut::<_, T>(second).chunks_exact_mut(batch_rows).zip(output_indices)
                {
                    target
                        .iter_mut()
                        .zip(&first[get_row(index)])
                        .for_each(|(target, source)| *target = source.re * scale);
                }
            }
            _ => {
                let (source, target) =
                    (cast_slice::<_, T::Vector<S>>(first), cast_slice_mut::<_, T::Vector<S>>(second));
                let (scale, negative_zero) = (if twiddles.is_some() { T::one() } else { scale }, -T::zero());
                let negative_zero = T::splat(simd, Complex::new(negative_zero, negative_zero));
                for (k, &index) in output_indices.iter().enumerate() {
                    for vector in 0..vector_count {
                        target[k * vector_count + vector] =
                            T::scale_and_add(simd, scale, source[index * vector_count + vector], negative_zero);
                    }
                }
                if kind == FftKind::RealForward {
                    second[get_row(0)].iter_mut().for_each(|x| x.im = T::zero());
                }
            }
        }
        second
    }
}
