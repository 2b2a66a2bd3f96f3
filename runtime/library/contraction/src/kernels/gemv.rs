//! GEMV kernels, which read the matrix once, in place, along its rows.

use std::marker::PhantomData;

use ferro_simd::{MAX_LANES, Simd, SimdKernel, prefetch};

use super::{OperandType, load_partial_words, load_words};

/// The rows that are read together, which share a load of the vector (dot form) or of the accumulators (AXPY form).
const DOT_ROWS: usize = 4;
const AXPY_ROWS: usize = 8;
/// A row of at least a page is prefetched along itself; a shorter one, this many rows ahead.
const MIN_LONG_ROW_BYTES: usize = 4096;
const PREFETCH_DISTANCE_BYTES: usize = 1024;
const PREFETCH_DISTANCE_ROWS: usize = 8;

#[derive(Clone, Copy)]
pub struct GemvArgs {
    pub matrix: *const u8,
    pub row_count: usize,
    pub row_stride: usize,
    /// The number of elements in a row, which is contiguous.
    pub column_count: usize,
    /// Whether to prefetch the matrix.
    pub prefetches: bool,
    /// The outputs of one batch element, of which a task may compute any range.
    pub output_count: usize,
    /// Contiguous words.
    pub vector: *const u8,
    pub accumulators: *mut u8,
}

/// `accumulators[row]` is the dot product of `matrix[row, :]` and `vector`.
pub(super) struct DotKernel<E>(PhantomData<E>);

impl<E: OperandType> SimdKernel for DotKernel<E> {
    type Args = GemvArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(&args: &GemvArgs) {
        let lanes = S::BYTES / E::WORD_BYTES;
        for first in (0..args.row_count).step_by(lanes) {
            let row_count = (args.row_count - first).min(lanes);
            let mut accumulators = [S::zero(); MAX_LANES];
            let mut row = 0;
            while row + DOT_ROWS <= row_count {
                accumulators[row..row + DOT_ROWS]
                    .copy_from_slice(&compute_dots::<S, E, DOT_ROWS, 2>(&args, first + row));
                row += DOT_ROWS;
            }
            for row in row..row_count {
                // Which rows are left over depends on the task's range, so they are summed in the order of the others.
                [accumulators[row]] = match args.output_count < DOT_ROWS {
                    true => compute_dots::<S, E, 1, 4>(&args, first + row),
                    false => compute_dots::<S, E, 1, 2>(&args, first + row),
                };
            }
            // A transposing reduction: each round halves the vectors, until each lane is the result for one row.
            for round in 1..=lanes.ilog2() {
                let half = lanes >> round;
                for row in 0..half {
                    let (low, high) = accumulators[row].zip(accumulators[row + half], E::WORD_BYTES);
                    accumulators[row] = low.add(high, E::ARITHMETIC);
                }
            }
            accumulators[0].store_partial(args.accumulators.add(first * E::WORD_BYTES), row_count * E::WORD_BYTES);
        }
    }
}

/// The lanewise dot products of `ROWS` rows, each in `CHAINS` accumulators to hide the multiply-add's latency.
#[inline(always)]
unsafe fn compute_dots<S: Simd, E: OperandType, const ROWS: usize, const CHAINS: usize>(
    args: &GemvArgs,
    first_row: usize,
) -> [S; ROWS] {
    let lanes = S::BYTES / E::WORD_BYTES;
    let matrix = args.matrix.add(first_row * args.row_stride);
    let mut chains = [[S::zero(); ROWS]; CHAINS];
    let mut column = 0;
    while column + CHAINS * lanes <= args.column_count {
        for accumulators in &mut chains {
            let factor = S::load(args.vector.add(column * E::WORD_BYTES));
            for row in 0..ROWS {
                let words = load_and_prefetch::<S, E>(matrix.add(row * args.row_stride + column * E::BYTES), args);
                accumulators[row] = accumulators[row].multiply_add(factor, words, E::ARITHMETIC);
            }
            column += lanes;
        }
    }
    let mut accumulators = chains[0];
    for chain in &chains[1..] {
        for row in 0..ROWS {
            accumulators[row] = accumulators[row].add(chain[row], E::ARITHMETIC);
        }
    }
    while column < args.column_count {
        let count = (args.column_count - column).min(lanes);
        let factor = S::load_partial(args.vector.add(column * E::WORD_BYTES), count * E::WORD_BYTES);
        for row in 0..ROWS {
            let words = load_partial_words::<S, E>(matrix.add(row * args.row_stride + column * E::BYTES), count);
            accumulators[row] = accumulators[row].multiply_add(factor, words, E::ARITHMETIC);
        }
        column += lanes;
    }
    accumulators
}

/// `accumulators[column]` is the dot product of `matrix[:, column]` and `vector`. `accumulators` is written in full
/// vectors.
pub(super) struct AxpyKernel<E>(PhantomData<E>);

impl<E: OperandType> SimdKernel for AxpyKernel<E> {
    type Args = GemvArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(&args: &GemvArgs) {
        args.accumulators.write_bytes(0, (args.column_count * E::WORD_BYTES).next_multiple_of(S::BYTES));
        let mut row = 0;
        while row + AXPY_ROWS <= args.row_count {
            accumulate_rows::<S, E, AXPY_ROWS>(&args, row);
            row += AXPY_ROWS;
        }
        for row in row..args.row_count {
            accumulate_rows::<S, E, 1>(&args, row);
        }
    }
}

#[inline(always)]
unsafe fn accumulate_rows<S: Simd, E: OperandType, const ROWS: usize>(args: &GemvArgs, first_row: usize) {
    let lanes = S::BYTES / E::WORD_BYTES;
    let mut factors = [S::zero(); ROWS];
    for row in 0..ROWS {
        factors[row] = S::splat(args.vector.add((first_row + row) * E::WORD_BYTES), E::WORD_BYTES);
    }
    for column in (0..args.column_count).step_by(lanes) {
        let source = args.matrix.add(first_row * args.row_stride + column * E::BYTES);
        let mut accumulator = S::zero();
        if column + lanes <= args.column_count {
            for row in 0..ROWS {
                accumulator = accumulator.multiply_add(
                    factors[row],
                    load_and_prefetch::<S, E>(source.add(row * args.row_stride), args),
                    E::ARITHMETIC,
                );
            }
        } else {
            for row in 0..ROWS {
                let words = load_partial_words::<S, E>(source.add(row * args.row_stride), args.column_count - column);
                accumulator = accumulator.multiply_add(factors[row], words, E::ARITHMETIC);
            }
        }
        let target = args.accumulators.add(column * E::WORD_BYTES);
        accumulator.add(S::load(target), E::ARITHMETIC).store(target);
    }
}

#[inline(always)]
unsafe fn load_and_prefetch<S: Simd, E: OperandType>(source: *const u8, args: &GemvArgs) -> S {
    // A short row ends before a prefetch along it would complete, so a later row is prefetched instead.
    let distance = if args.column_count * E::BYTES >= MIN_LONG_ROW_BYTES {
        PREFETCH_DISTANCE_BYTES
    } else {
        PREFETCH_DISTANCE_ROWS * args.row_stride
    };
    if args.prefetches {
        prefetch(source.wrapping_add(distance));
    }
    load_words::<S, E>(source)
}
