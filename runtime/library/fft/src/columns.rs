//! The pass along an axis other than the last, a narrow strip of columns at a time so that the strip stays in cache.

use std::slice;
use std::sync::Arc;

use ferro_system::{LibraryArgs, pool, scratch};
use num_complex::Complex;
use pulp::{Arch, Simd, WithSimd};
use rustfft::{Fft, FftDirection};

use crate::lanes::LaneFft;
use crate::{FftFloat, MIN_TASK_ELEMENTS};

/// The number of columns in a strip: a multiple of the cache line and of every vector.
const STRIP_COLUMNS: usize = 8;

/// Transforms the columns of several `length` by `width` matrices.
pub struct ColumnPass<T> {
    matrix_count: usize,
    length: usize,
    width: usize,
    plan: ColumnAlgorithm<T>,
}

enum ColumnAlgorithm<T> {
    Lanes(LaneFft<T>),
    /// Each column is copied into a row and back.
    Transposed(Arc<dyn Fft<T>>),
}

impl<T: FftFloat> ColumnPass<T> {
    pub fn new(direction: FftDirection, matrix_count: usize, length: usize, width: usize) -> Self {
        let lane_fft = (width >= STRIP_COLUMNS / 2).then(|| LaneFft::new(length, direction)).flatten();
        let plan = lane_fft
            .map_or_else(|| ColumnAlgorithm::Transposed(T::plan_fft(length, direction)), ColumnAlgorithm::Lanes);
        Self { matrix_count, length, width, plan }
    }

    /// # Safety
    /// `args` are the planned source and target matrices, which are identical or disjoint.
    pub unsafe fn run(&self, args: LibraryArgs<'_>) {
        let strip_count = self.width.div_ceil(STRIP_COLUMNS);
        pool::parallel_for_ranges(
            self.matrix_count * strip_count,
            MIN_TASK_ELEMENTS / (STRIP_COLUMNS * self.length),
            &|range| {
                let plan_scratch_len =
                    if let ColumnAlgorithm::Transposed(plan) = &self.plan { plan.get_inplace_scratch_len() } else { 0 };
                scratch::with_elements(STRIP_COLUMNS * self.length + plan_scratch_len, |scratch| {
                    for index in range {
                        let column = index % strip_count * STRIP_COLUMNS;
                        let start = index / strip_count * self.length * self.width + column;
                        let [source, target] =
                            [0, 1].map(|arg_index| args.get::<Complex<T>>(arg_index).wrapping_add(start));
                        let strip = ColumnStrip {
                            pass: self,
                            source,
                            target,
                            column_count: STRIP_COLUMNS.min(self.width - column),
                        };
                        match &self.plan {
                            ColumnAlgorithm::Lanes(plan) => Arch::new().dispatch(LaneStripFft { strip, plan, scratch }),
                            ColumnAlgorithm::Transposed(plan) => transform_transposed(strip, &**plan, scratch),
                        }
                    }
                });
            },
        );
    }
}

/// Columns that no other task uses.
struct ColumnStrip<'a, T> {
    pass: &'a ColumnPass<T>,
    source: *const Complex<T>,
    target: *mut Complex<T>,
    column_count: usize,
}

impl<T> ColumnStrip<'_, T> {
    #[inline(always)]
    fn get_source_row(&self, row: usize) -> &[Complex<T>] {
        assert!(row < self.pass.length);
        // SAFETY: `row` is within the strip, and this borrow prevents a mutable one through `get_target_row`.
        unsafe { slice::from_raw_parts(self.source.add(row * self.pass.width), self.column_count) }
    }

    #[inline(always)]
    fn get_target_row(&mut self, row: usize) -> &mut [Complex<T>] {
        assert!(row < self.pass.length);
        // SAFETY: `row` is within the strip, which is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.target.add(row * self.pass.width), self.column_count) }
    }
}

fn transform_transposed<T: FftFloat>(mut strip: ColumnStrip<'_, T>, plan: &dyn Fft<T>, scratch: &mut [Complex<T>]) {
    let length = strip.pass.length;
    let (lines, scratch) = scratch.split_at_mut(strip.column_count * length);
    for row in 0..length {
        strip.get_source_row(row).iter().enumerate().for_each(|(column, &x)| lines[column * length + row] = x);
    }
    plan.process_with_scratch(lines, scratch);
    for row in 0..length {
        strip.get_target_row(row).iter_mut().enumerate().for_each(|(column, x)| *x = lines[column * length + row]);
    }
}

struct LaneStripFft<'a, T> {
    strip: ColumnStrip<'a, T>,
    plan: &'a LaneFft<T>,
    scratch: &'a mut [Complex<T>],
}

impl<T: FftFloat> WithSimd for LaneStripFft<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { mut strip, plan, scratch } = self;
        let lanes = size_of::<T::Vector<S>>() / size_of::<Complex<T>>();
        // All columns are transformed together, so each cache line of the matrix is accessed once.
        let used_count = strip.column_count.div_ceil(lanes);
        let row_len = used_count.next_power_of_two();
        let vectors: &mut [T::Vector<S>] =
            bytemuck::cast_slice_mut(&mut scratch[..strip.pass.length * row_len * lanes]);
        for (row, vectors) in vectors.chunks_exact_mut(row_len).enumerate() {
            let source = strip.get_source_row(row);
            match <&[_; STRIP_COLUMNS]>::try_from(source) {
                Ok(source) => bytemuck::cast_slice_mut(vectors)[..STRIP_COLUMNS].copy_from_slice(source),
                Err(_) => {
                    for (index, vector) in vectors.iter_mut().enumerate() {
                        *vector = T::load_partial(simd, &source[source.len().min(index * lanes)..]);
                    }
                }
            }
        }
        plan.run(simd, vectors);
        for (row, &output_index) in plan.output_indices.iter().enumerate() {
            let (target, vectors) = (strip.get_target_row(row), &vectors[output_index * row_len..][..used_count]);
            if target.len() == STRIP_COLUMNS {
                target[..STRIP_COLUMNS].copy_from_slice(&bytemuck::cast_slice(vectors)[..STRIP_COLUMNS]);
                continue;
            }
            for (index, &vector) in vectors.iter().enumerate() {
                T::store_partial(simd, &mut target[index * lanes..], vector);
            }
        }
    }
}
