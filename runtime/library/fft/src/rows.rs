//! The pass along the last axis, which also converts between real and complex and scales an inverse transform.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use ferro_ir::FftKind;
use ferro_system::{LibraryArgs, LibraryKernel, pool, scratch};
use num_complex::Complex;
use rustfft::{Fft, FftDirection};

use crate::four_step::FourStepFft;
use crate::half_length::HalfLengthTwiddles;
use crate::{FftFloat, MIN_TASK_ELEMENTS, compute_spectrum_width, is_real};

/// With fewer rows than this, a long row is divided among threads.
const MIN_PARALLEL_ROW_COUNT: usize = 8;

pub struct RowPass<T> {
    row_count: usize,
    length: usize,
    scale: T,
    kind: FftKind,
    plan: Arc<dyn Fft<T>>,
    /// Whether `plan` has parallel regions of its own.
    is_plan_parallel: bool,
    /// For a real transform of even length, whose `plan` has half that length.
    twiddles: Option<HalfLengthTwiddles<T>>,
}

impl<T: FftFloat> LibraryKernel for RowPass<T> {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        if self.is_plan_parallel && self.row_count < pool::get_thread_count() {
            // SAFETY: `args` are the planned arrays.
            return unsafe { self.run_range(args, 0..self.row_count) };
        }
        // SAFETY: `args` are the planned arrays, and the tasks have disjoint rows.
        pool::parallel_for_ranges(self.row_count, MIN_TASK_ELEMENTS / self.length, &|range| unsafe {
            self.run_range(args, range)
        });
    }
}

impl<T: FftFloat> RowPass<T> {
    pub fn new(kind: FftKind, direction: FftDirection, length: usize, row_count: usize, scale: f64) -> Self {
        let is_half_length = is_real(kind) && length.is_multiple_of(2);
        let twiddles = is_half_length.then(|| HalfLengthTwiddles::new(length, direction, scale));
        let plan_length = if is_half_length { length / 2 } else { length };
        let four_step =
            (row_count < MIN_PARALLEL_ROW_COUNT).then(|| FourStepFft::new(plan_length, direction)).flatten();
        let is_plan_parallel = four_step.is_some();
        let plan = four_step.map_or_else(|| T::plan_fft(plan_length, direction), |plan| Arc::new(plan));
        Self { row_count, length, scale: T::round_from_f64(scale), kind, plan, is_plan_parallel, twiddles }
    }

    /// # Safety
    /// `args` are the planned source and target, which are disjoint, and no other thread accesses the rows in `range`
    /// of the target.
    unsafe fn run_range(&self, args: LibraryArgs<'_>, range: Range<usize>) {
        let (length, width) = (self.length, compute_spectrum_width(self.kind, self.length));
        let line_len = if is_real(self.kind) { (self.plan.len() + 1).next_multiple_of(8) } else { 0 };
        let plan_scratch_len = self.plan.get_immutable_scratch_len().max(self.plan.get_inplace_scratch_len());
        scratch::with_elements(line_len + plan_scratch_len, |scratch| {
            let (line, scratch) = scratch.split_at_mut(line_len);
            // SAFETY: `args` have rows of the widths that `self.kind` implies, and only this call accesses those in `range`.
            unsafe {
                match self.kind {
                    FftKind::Forward | FftKind::Inverse => iter_row_pairs(args, range, length, length)
                        .for_each(|(source, target)| self.transform_complex(source, target, scratch)),
                    FftKind::RealForward => iter_row_pairs(args, range, length, width)
                        .for_each(|(source, target)| self.transform_real_forward(source, target, line, scratch)),
                    FftKind::RealInverse => iter_row_pairs(args, range, width, length)
                        .for_each(|(source, target)| self.transform_real_inverse(source, target, line, scratch)),
                }
            }
        });
    }

    fn transform_complex(&self, source: &[Complex<T>], target: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        self.plan.process_immutable_with_scratch(source, target, scratch);
        if self.kind == FftKind::Inverse {
            target.iter_mut().for_each(|x| *x = x.scale(self.scale));
        }
    }

    fn transform_real_forward(
        &self,
        source: &[T],
        target: &mut [Complex<T>],
        line: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        let len = self.plan.len();
        if let Some(twiddles) = &self.twiddles {
            self.plan.process_immutable_with_scratch(bytemuck::cast_slice(source), &mut line[..len], scratch);
            twiddles.recombine(line, &mut target[..len]);
            (target[0], target[len]) = ((line[0].re + line[0].im).into(), (line[0].re - line[0].im).into());
        } else {
            line.iter_mut().zip(source).for_each(|(target, source)| *target = source.into());
            self.plan.process_with_scratch(&mut line[..len], scratch);
            line[0].im = T::zero();
            target.copy_from_slice(&line[..target.len()]);
        }
    }

    fn transform_real_inverse(
        &self,
        source: &[Complex<T>],
        target: &mut [T],
        line: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        let len = self.plan.len();
        let line = &mut line[..len];
        if let Some(twiddles) = &self.twiddles {
            twiddles.recombine(source, line);
            line[0] = Complex::new(source[0].re + source[len].re, source[0].re - source[len].re).scale(self.scale);
            self.plan.process_immutable_with_scratch(line, bytemuck::cast_slice_mut(target), scratch);
        } else {
            line[0] = source[0].re.into();
            (1..source.len()).for_each(|k| (line[k], line[len - k]) = (source[k], source[k].conj()));
            self.plan.process_with_scratch(line, scratch);
            target.iter_mut().zip(line).for_each(|(target, source)| *target = source.re * self.scale);
        }
    }
}

/// # Safety
/// `args` are two arrays with rows of these widths, and nothing else uses the rows in `range` of the second.
unsafe fn iter_row_pairs<'a, A: 'a, B: 'a>(
    args: LibraryArgs<'a>,
    range: Range<usize>,
    source_width: usize,
    target_width: usize,
) -> impl Iterator<Item = (&'a [A], &'a mut [B])> {
    // SAFETY: the caller guarantees that `row` of both arrays is valid, and each target row is borrowed once.
    range.map(move |row| unsafe {
        let source = slice::from_raw_parts(args.get::<A>(0).add(row * source_width), source_width);
        (source, slice::from_raw_parts_mut(args.get::<B>(1).add(row * target_width), target_width))
    })
}
