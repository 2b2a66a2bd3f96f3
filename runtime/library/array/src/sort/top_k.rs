//! Top-k: filters a row against a threshold, and sorts the few elements that pass.
//!
//! The row is distributed round-robin into at least `2 * k` groups, and the `k`th greatest of the groups' maxima is the
//! threshold, since at least `k` elements reach it. Unlike a running threshold it is tight for sorted rows too.

use std::ops::Range;

use ferro_ir::{DType, SortKey, Type};
use ferro_simd::HostIsa;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, scratch};

use super::argsort::Argsort;
use super::order::{ElementBits, RankEncoding, with_bits};
use super::parallelism::Parallelism;
use super::quicksort::{SortWord, Sorter};
use super::{MIN_TASK_ELEMENTS, to_byte_rows};
use crate::rows::RowShape;

/// The greatest elements have the smallest ranks.
const GREATEST_FIRST: SortKey = SortKey { descending: true, total_order: true };
/// The number of elements that are compared together: the bits of a `u64` mask.
const CHUNK_LEN: usize = 64;

pub(crate) struct TopKKernel {
    isa: HostIsa,
    rows: RowShape,
    k: usize,
    dtype: DType,
    order: RankEncoding,
    /// `None` if `k` is so large a fraction of a row that a full sort is as fast.
    group_count: Option<usize>,
    argsort: Argsort,
}

impl TopKKernel {
    pub fn new(isa: HostIsa, k: usize, operand: &Type) -> Self {
        let (rows, dtype) = (RowShape::from_type(operand), operand.dtype);
        assert!(k <= rows.len, "k = {k} exceeds the row length {}", rows.len);
        let group_count = Some((2 * k).next_multiple_of(CHUNK_LEN)).filter(|group_count| 2 * group_count <= rows.len);
        let argsort = Argsort::new(isa, [(dtype, GREATEST_FIRST)].into_iter(), rows.get_block_rows() * rows.len);
        Self { isa, rows, k, dtype, order: RankEncoding::new(dtype, GREATEST_FIRST), group_count, argsort }
    }

    /// Fills `candidates` with the indices of the greatest `k` elements of `row`, and usually of few others.
    fn select_candidates<B: ElementBits>(&self, row: &[B], group_count: usize, candidates: &mut Vec<u64>) {
        let (order, k) = (self.order.cast::<B::Rank>(), self.k);
        let threshold = scratch::with_elements(group_count, |min_ranks: &mut [B::Rank]| {
            self.isa.dispatch(
                #[inline(always)]
                || compute_min_ranks(order, row, min_ranks),
            );
            Sorter::new(self.isa).sort(min_ranks, Parallelism::Serial);
            min_ranks[k - 1]
        });
        candidates.clear();
        self.isa.dispatch(
            #[inline(always)]
            || find_candidates(order, row, threshold, k, candidates),
        );
    }

    /// Writes the results of `row` from its sorted `words`, whose indices in `input` start at `start`.
    ///
    /// # Safety
    /// That row of both outputs exists, and nothing else uses it.
    unsafe fn write_row(&self, args: LibraryArgs<'_>, row: usize, input: &[u8], start: usize, words: &[u64]) {
        let (results, row) = (RowShape { len: self.k, ..self.rows }, row..row + 1);
        // SAFETY: the caller guarantees that `row` of both outputs is valid and not aliased.
        let (values, indices) = unsafe {
            (to_byte_rows(results, self.dtype).get_output(args, 1, &row), results.get_output::<i32>(args, 2, &row))
        };
        self.argsort.gather(self.dtype, input, words, values, Parallelism::Serial);
        for (index, &word) in indices.iter_mut().zip(words) {
            *index = (self.argsort.get_index(word) - start) as i32;
        }
    }
}

#[inline(always)]
fn compute_min_ranks<B: ElementBits>(order: RankEncoding<B::Rank>, row: &[B], min_ranks: &mut [B::Rank]) {
    min_ranks.fill(B::Rank::MAX);
    for round in row.chunks_exact(min_ranks.len()) {
        for (min_ranks, chunk) in
            min_ranks.as_chunks_mut::<CHUNK_LEN>().0.iter_mut().zip(round.as_chunks::<CHUNK_LEN>().0)
        {
            let mut minimum = *min_ranks;
            for (minimum, bits) in minimum.iter_mut().zip(chunk) {
                *minimum = (*minimum).min(order.encode_rank(bits.widen()));
            }
            *min_ranks = minimum;
        }
    }
}

#[inline(always)]
fn find_candidates<B: ElementBits>(
    order: RankEncoding<B::Rank>,
    row: &[B],
    mut threshold: B::Rank,
    k: usize,
    candidates: &mut Vec<u64>,
) {
    let (chunks, tail) = row.as_chunks::<CHUNK_LEN>();
    let mut accepts_ties = true;
    for (chunk_index, chunk) in chunks.iter().enumerate() {
        let mut passed = 0_u8;
        for bits in chunk {
            passed |= u8::from(order.encode_rank(bits.widen()) <= threshold);
        }
        if passed == 0 {
            continue;
        }
        let mut mask = 0_u64;
        for (index, bits) in chunk.iter().enumerate() {
            mask |= u64::from(order.encode_rank(bits.widen()) <= threshold) << index;
        }
        while mask != 0 {
            candidates.push((chunk_index * CHUNK_LEN) as u64 + u64::from(mask.trailing_zeros()));
            mask &= mask - 1;
        }
        // Ties go to earlier elements, so once there are `k` candidates a later one must be strictly better than
        // `threshold`.
        if accepts_ties && candidates.len() >= k {
            let Some(better) = threshold.into().checked_sub(1) else { return };
            (threshold, accepts_ties) = (B::Rank::truncate(better), false);
        }
    }
    let passes = |&index: &usize| order.encode_rank(row[index].widen()) <= threshold;
    candidates.extend((row.len() - tail.len()..row.len()).filter(passes).map(|index| index as u64));
}

impl LibraryKernel for TopKKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let elements = if self.group_count.is_some() { 8 * MIN_TASK_ELEMENTS } else { MIN_TASK_ELEMENTS };
        // SAFETY: `args` are the planned arrays, and the tasks have disjoint rows.
        self.rows.run_in_parallel(elements, &|rows| unsafe { self.run_rows(args, rows) });
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        (self.rows.count > 1).then_some(self)
    }
}

impl RowKernel for TopKKernel {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        if self.k == 0 {
            return;
        }
        // SAFETY: the caller guarantees that `rows` of every argument are valid.
        let get_input =
            |rows: &Range<usize>| unsafe { to_byte_rows(self.rows, self.dtype).get_input::<u8>(args, 0, rows) };
        if let Some(group_count) = self.group_count {
            let mut candidates = ferro_system::memory::allocate_vec(group_count);
            for row in rows {
                let input = get_input(&(row..row + 1));
                with_bits!(self.dtype, B => self.select_candidates::<B>(bytemuck::cast_slice(input), group_count, &mut candidates));
                self.argsort.sort_indices(&|_| input, &mut candidates);
                // SAFETY: the row is in `rows`, which no other thread accesses.
                unsafe { self.write_row(args, row, input, 0, &candidates) };
            }
            return;
        }
        for block in self.rows.split_into_blocks(rows) {
            let (input, len) = (get_input(&block), self.rows.len);
            scratch::with_elements(block.len() * len, |words| {
                self.argsort.sort_rows(&|_| input, words, len, Parallelism::Serial);
                for (index, words) in words.chunks_exact(len).enumerate() {
                    // SAFETY: the row is in `rows`, which no other thread accesses.
                    unsafe { self.write_row(args, block.start + index, input, index * len, words) };
                }
            });
        }
    }
}
