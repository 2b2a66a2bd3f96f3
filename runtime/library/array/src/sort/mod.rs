//! Stable sorts and top-k. Both work on the ranks of elements, so one integer sort handles every type and direction.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferro_ir::{DType, SortKey, Type};
use ferro_simd::HostIsa;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool, scratch};

use self::argsort::Argsort;
use self::order::{ElementBits, RankEncoding, with_bits};
use self::parallelism::{MIN_PARALLEL_LEN, Parallelism};
use self::quicksort::{SortWord, Sorter};
pub(crate) use self::top_k::TopKKernel;
use crate::rows::RowShape;

mod argsort;
mod order;
pub(crate) mod parallelism;
mod quicksort;
#[cfg(test)]
mod tests;
mod top_k;
mod vector;

/// Sorting this many elements takes a few microseconds.
const MIN_TASK_ELEMENTS: usize = 2048;

/// As [`with_bits`], for complex types too. Their bits are arrays, which need no more alignment than their components.
macro_rules! with_any_bits {
    ($dtype:expr, $bits:ident => $body:expr) => {
        with_bits!($dtype, $bits => $body; 1 => u8, 2 => u16, 4 => u32, 8 => [u32; 2], _ => [u64; 2])
    };
}
use with_any_bits;

/// `rows` of `dtype` elements, as rows of bytes.
fn to_byte_rows(rows: RowShape, dtype: DType) -> RowShape {
    RowShape { len: rows.len * dtype.bytes(), ..rows }
}

pub(crate) struct SortKernel {
    isa: HostIsa,
    rows: RowShape,
    dtypes: Vec<DType>,
    /// Set if the only operand is a key, whose ranks can then be sorted without indices.
    single_key: Option<RankEncoding>,
    argsort: Argsort,
}

impl SortKernel {
    pub fn new(isa: HostIsa, keys: &[SortKey], operands: &[Type]) -> Self {
        let rows = RowShape::from_type(&operands[0]);
        let dtypes: Vec<DType> = operands.iter().map(|ty| ty.dtype).collect();
        let single_key =
            if let ([key], [ty]) = (keys, operands) { Some(RankEncoding::new(ty.dtype, *key)) } else { None };
        let argsort =
            Argsort::new(isa, dtypes.iter().copied().zip(keys.iter().copied()), rows.get_block_rows() * rows.len);
        Self { isa, rows, dtypes, single_key, argsort }
    }

    /// # Safety
    /// As for [`RowKernel::run_rows`].
    unsafe fn sort_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>, parallelism: Parallelism) {
        for block in self.rows.split_into_blocks(rows) {
            let get_rows = |operand: usize| to_byte_rows(self.rows, self.dtypes[operand]);
            // SAFETY: the caller guarantees that `rows` of every argument are valid.
            let get_input = |operand| unsafe { get_rows(operand).get_input::<u8>(args, operand, &block) };
            // SAFETY: `rows` of every argument are valid, and each output has one borrow at a time.
            let get_output =
                |operand| unsafe { get_rows(operand).get_output::<u8>(args, self.dtypes.len() + operand, &block) };
            if let Some(order) = self.single_key
                && with_bits!(self.dtypes[0], B => self.sort_ranks::<B>(order.cast(), get_input(0), get_output(0), parallelism))
            {
                continue;
            }
            scratch::with_elements(block.len() * self.rows.len, |words| {
                self.argsort.sort_rows(&get_input, words, self.rows.len, parallelism);
                for (operand, &dtype) in self.dtypes.iter().enumerate() {
                    self.argsort.gather(dtype, get_input(operand), words, get_output(operand), parallelism);
                }
            });
        }
    }

    /// Sorts rows by converting them to ranks and back. Returns false if that would lose the sign of a zero or the
    /// payload of a NaN.
    fn sort_ranks<B: ElementBits>(
        &self,
        order: RankEncoding<B::Rank>,
        input: &[u8],
        output: &mut [u8],
        parallelism: Parallelism,
    ) -> bool {
        let input: &[B] = bytemuck::cast_slice(input);
        let sort_into = |ranks: &mut [B::Rank]| {
            let is_lossless = self.encode_ranks(order, input, ranks, parallelism);
            if is_lossless {
                Sorter::new(self.isa).sort_rows(ranks, self.rows.len, parallelism);
                self.decode_ranks(order, ranks, parallelism);
            }
            is_lossless
        };
        if size_of::<B>() == size_of::<B::Rank>() {
            return sort_into(bytemuck::cast_slice_mut(output));
        }
        scratch::with_elements(input.len(), |words| {
            let is_lossless = sort_into(words);
            bytemuck::cast_slice_mut(output).iter_mut().zip(words).for_each(|(bits, word)| *bits = B::narrow(*word));
            is_lossless
        })
    }

    /// Returns whether every element is canonical.
    fn encode_ranks<B: ElementBits>(
        &self,
        order: RankEncoding<B::Rank>,
        input: &[B],
        ranks: &mut [B::Rank],
        parallelism: Parallelism,
    ) -> bool {
        let is_lossless = AtomicBool::new(true);
        parallelism.for_each_chunk(ranks, &|start, ranks| {
            let changed_bits = self.isa.dispatch(
                #[inline(always)]
                move || {
                    let mut changed_bits = B::Rank::ZERO;
                    for (rank, bits) in ranks.iter_mut().zip(&input[start..]) {
                        *rank = order.encode_rank(bits.widen());
                        changed_bits = changed_bits.max(order.canonicalize(bits.widen()) ^ bits.widen());
                    }
                    changed_bits
                },
            );
            if changed_bits != B::Rank::ZERO {
                is_lossless.store(false, Relaxed);
            }
        });
        is_lossless.into_inner()
    }

    fn decode_ranks<W: SortWord>(&self, order: RankEncoding<W>, ranks: &mut [W], parallelism: Parallelism) {
        parallelism.for_each_chunk(ranks, &|_, ranks| {
            self.isa.dispatch(
                #[inline(always)]
                move || {
                    for rank in ranks {
                        *rank = order.decode_rank(*rank);
                    }
                },
            );
        });
    }

    /// Whether a few long rows are better sorted one after the other, each by all of `thread_count` threads.
    fn parallelizes_within_rows(&self, thread_count: usize) -> bool {
        self.rows.len >= MIN_PARALLEL_LEN && self.rows.count < thread_count
    }
}

impl LibraryKernel for SortKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        if self.parallelizes_within_rows(pool::get_thread_count()) {
            // SAFETY: `args` are the planned arrays.
            return unsafe { self.sort_rows(args, 0..self.rows.count, Parallelism::Pool) };
        }
        // SAFETY: `args` are the planned arrays, and the tasks have disjoint rows.
        self.rows.run_in_parallel(MIN_TASK_ELEMENTS, &|rows| unsafe { self.run_rows(args, rows) });
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        // A plan must suit any machine, and fusing by rows would limit a large one to a thread for each row.
        const MAX_THREAD_COUNT: usize = 128;
        (self.rows.count > 1 && !self.parallelizes_within_rows(MAX_THREAD_COUNT)).then_some(self)
    }
}

impl RowKernel for SortKernel {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        // SAFETY: the caller guarantees that `rows` of every argument are valid.
        unsafe { self.sort_rows(args, rows, Parallelism::Serial) }
    }
}
