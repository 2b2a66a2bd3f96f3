//! Packing: copies of strided operands into words that the microkernel can read.

use std::marker::PhantomData;
use std::ops::Neg;
use std::ptr::copy_nonoverlapping;

use ferro_simd::{MAX_LANES, Simd, SimdKernel, prefetch};

use super::{OperandType, load_element_bits, load_partial_words, load_words, store_rhs_words};

/// How many rows ahead the source is prefetched. The hardware prefetcher does not follow the stride between rows.
const PREFETCH_DISTANCE_ROWS: usize = 8;

/// A matrix to pack. Its *lines* are the rows of a left operand or the columns of a right one, each of `k` elements.
/// The rows of `target` are zero-padded to a multiple of the vector size.
#[derive(Clone, Copy)]
pub struct PackArgs {
    pub source: *const u8,
    pub line_count: usize,
    pub line_stride: usize,
    pub k: usize,
    pub k_stride: usize,
    pub target: *mut u8,
    pub target_stride: usize,
}

/// Packs each line into a row of `target`.
pub(super) struct PackRows<E>(PhantomData<E>);

impl<E: OperandType> SimdKernel for PackRows<E> {
    type Args = PackArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(&args: &PackArgs) {
        let elements_per_vector = S::BYTES / E::WORD_BYTES * E::ELEMENTS_PER_WORD;
        for line in 0..args.line_count {
            let (source, target) =
                (args.source.add(line * args.line_stride), args.target.add(line * args.target_stride));
            for vector in 0..args.k.div_ceil(elements_per_vector) {
                let first = vector * elements_per_vector;
                prefetch(source.wrapping_add(PREFETCH_DISTANCE_ROWS * args.line_stride + first * args.k_stride));
                let words = gather_words::<S, E>(source.add(first * args.k_stride), args.k_stride, args.k - first);
                words.store(target.add(vector * S::BYTES));
            }
        }
    }
}

/// Packs each line into a column of `target`.
pub(super) struct PackPanel<E>(PhantomData<E>);

impl<E: OperandType> SimdKernel for PackPanel<E> {
    type Args = PackArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(&args: &PackArgs) {
        if args.k_stride == E::BYTES && args.line_stride != E::BYTES {
            pack_transposed::<S, E>(args);
        } else if const { E::ELEMENTS_PER_WORD == 1 } {
            let transposed = PackArgs {
                line_count: args.k,
                line_stride: args.k_stride,
                k: args.line_count,
                k_stride: args.line_stride,
                ..args
            };
            PackRows::<E>::run::<S>(&transposed);
        } else {
            pack_interleaved::<S, E>(args);
        }
        if const { E::ARITHMETIC.is_matrix() } {
            interleave_row_pairs::<S, E>(args);
        }
    }
}

/// Gives a packed panel the layout of `Arithmetic::is_matrix`. An odd last row is paired with zeros.
#[inline(always)]
unsafe fn interleave_row_pairs<S: Simd, E: OperandType>(args: PackArgs) {
    let word_count = args.k.div_ceil(E::ELEMENTS_PER_WORD);
    for word in (0..word_count).step_by(2) {
        for offset in (0..args.line_count * E::WORD_BYTES).step_by(S::BYTES) {
            let first = args.target.add(word * args.target_stride + offset);
            let second = first.add(args.target_stride);
            let second_words = if word + 1 < word_count { S::load(second) } else { S::zero() };
            let (low, high) = S::load(first).zip(second_words, E::WORD_BYTES);
            low.store(first);
            high.store(second);
        }
    }
}

/// Loads a vector of words from at most `available_count` elements that are `stride` bytes apart.
#[inline(always)]
unsafe fn gather_words<S: Simd, E: OperandType>(source: *const u8, stride: usize, available_count: usize) -> S {
    let element_count = S::BYTES / E::WORD_BYTES * E::ELEMENTS_PER_WORD;
    if stride != E::BYTES {
        let mut elements = S::zero();
        for index in 0..available_count.min(element_count) {
            copy_nonoverlapping(
                source.add(index * stride),
                (&raw mut elements).cast::<u8>().add(index * E::BYTES),
                E::BYTES,
            );
        }
        load_words::<S, E>((&raw const elements).cast())
    } else if available_count >= element_count {
        load_words::<S, E>(source)
    } else {
        load_partial_words::<S, E>(source, available_count)
    }
}

/// Packs a panel from contiguous lines, by transposing square blocks of words.
#[inline(always)]
unsafe fn pack_transposed<S: Simd, E: OperandType>(args: PackArgs) {
    let lanes = S::BYTES / E::WORD_BYTES;
    let words = args.k.div_ceil(E::ELEMENTS_PER_WORD);
    for line in (0..args.line_count).step_by(lanes) {
        for word in (0..words).step_by(lanes) {
            let (line_count, k) = (args.line_count - line, args.k - word * E::ELEMENTS_PER_WORD);
            let source = args.source.add(line * args.line_stride + word * E::ELEMENTS_PER_WORD * E::BYTES);
            let target = args.target.add(word * args.target_stride + line * (E::WORD_BYTES >> E::RHS_SHIFT));
            let mut square = [S::zero(); MAX_LANES];
            if line_count >= lanes && k >= lanes * E::ELEMENTS_PER_WORD {
                for lane in 0..lanes {
                    square[lane] = load_words::<S, E>(source.add(lane * args.line_stride));
                }
                let square = transpose_square::<S, E>(square);
                for lane in 0..lanes {
                    store_rhs_words::<S, E>(square[lane], target.add(lane * args.target_stride));
                }
            } else {
                for lane in 0..line_count.min(lanes) {
                    square[lane] = gather_words::<S, E>(source.add(lane * args.line_stride), E::BYTES, k);
                }
                let square = transpose_square::<S, E>(square);
                for lane in 0..(words - word).min(lanes) {
                    store_rhs_words::<S, E>(square[lane], target.add(lane * args.target_stride));
                }
            }
        }
    }
}

/// Each perfect shuffle rotates the bits of a word's index in `square` by one, so that rows and lanes end up swapped.
#[inline(always)]
unsafe fn transpose_square<S: Simd, E: OperandType>(mut square: [S; MAX_LANES]) -> [S; MAX_LANES] {
    let lanes = S::BYTES / E::WORD_BYTES;
    for _ in 0..lanes.ilog2() {
        let previous = square;
        for row in 0..lanes / 2 {
            (square[2 * row], square[2 * row + 1]) = previous[row].zip(previous[row + lanes / 2], E::WORD_BYTES);
        }
    }
    square
}

/// Packs a panel whose words each take elements from several rows of the source.
#[inline(always)]
unsafe fn pack_interleaved<S: Simd, E: OperandType>(args: PackArgs) {
    let lanes = S::BYTES / E::WORD_BYTES;
    for word in 0..args.k.div_ceil(E::ELEMENTS_PER_WORD) {
        let row_count = (args.k - word * E::ELEMENTS_PER_WORD).min(E::ELEMENTS_PER_WORD);
        for line in (0..args.line_count).step_by(lanes) {
            let source = args.source.add(word * E::ELEMENTS_PER_WORD * args.k_stride + line * args.line_stride);
            let line_count = (args.line_count - line).min(lanes);
            for row in 0..E::ELEMENTS_PER_WORD {
                prefetch(source.wrapping_add((PREFETCH_DISTANCE_ROWS + row) * args.k_stride));
            }
            // The same call twice: with constant bounds it compiles to a few vector instructions.
            let words = if args.line_stride == E::BYTES && line_count == lanes && row_count == E::ELEMENTS_PER_WORD {
                merge_into_words::<E>(source, lanes, E::BYTES, E::ELEMENTS_PER_WORD, args.k_stride)
            } else {
                merge_into_words::<E>(source, line_count, args.line_stride, row_count, args.k_stride)
            };
            let target = args.target.add(word * args.target_stride + line * (E::WORD_BYTES >> E::RHS_SHIFT));
            store_rhs_words::<S, E>(S::load(words.as_ptr().cast()), target);
        }
    }
}

#[inline(always)]
unsafe fn merge_into_words<E: OperandType>(
    source: *const u8,
    line_count: usize,
    line_stride: usize,
    row_count: usize,
    row_stride: usize,
) -> [u32; MAX_LANES] {
    let mut words = [0; MAX_LANES];
    for row in 0..row_count {
        for line in 0..line_count {
            let address = source.add(line * line_stride + row * row_stride);
            words[line] |= u32::from(load_element_bits::<E>(address)) << (32 / E::ELEMENTS_PER_WORD * row);
        }
    }
    words
}

/// The component type of a complex number.
pub(super) trait ComplexComponent: Copy + Neg<Output = Self> {}
impl ComplexComponent for f32 {}
impl ComplexComponent for f64 {}

pub(super) unsafe fn pack_complex_rows<T: ComplexComponent>(args: &PackArgs) {
    for index in 0..args.k {
        for line in 0..args.line_count {
            let element = args.source.add(line * args.line_stride + index * args.k_stride).cast::<[T; 2]>().read();
            args.target.add(line * args.target_stride).cast::<[T; 2]>().add(index).write(element);
        }
    }
}

/// Packs each row `b` as `b` and then `i * b`, which the real and imaginary components of the left operand multiply.
pub(super) struct PackComplexPanel<T>(PhantomData<T>);

impl<T: ComplexComponent> SimdKernel for PackComplexPanel<T> {
    type Args = PackArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(&args: &PackArgs) {
        let lanes = S::BYTES / size_of::<[T; 2]>();
        for index in 0..args.k {
            for line in (0..args.line_count).step_by(lanes) {
                let source = args.source.add(index * args.k_stride + line * args.line_stride);
                let target = args.target.add(2 * index * args.target_stride + line * size_of::<[T; 2]>());
                let mut elements = S::zero();
                if args.line_stride == size_of::<[T; 2]>() && line + lanes <= args.line_count {
                    elements = S::load(source);
                } else {
                    for lane in 0..(args.line_count - line).min(lanes) {
                        let element = source.add(lane * args.line_stride).cast::<[T; 2]>().read();
                        (&raw mut elements).cast::<[T; 2]>().add(lane).write_unaligned(element);
                    }
                }
                elements.store(target);
                for lane in 0..lanes {
                    let [real, imaginary] = (&raw const elements).cast::<[T; 2]>().add(lane).read_unaligned();
                    target.add(args.target_stride).cast::<[T; 2]>().add(lane).write([-imaginary, real]);
                }
            }
        }
    }
}
