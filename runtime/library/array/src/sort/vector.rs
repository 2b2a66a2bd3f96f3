//! The two vectorised steps of the quicksort: a partition in place, and a bitonic network for short runs.

use ferro_simd::LaneOps;

use super::quicksort::{SortWord, Sorter};

/// The maximum number of registers that a sorting network sorts: all those of AVX2.
const MAX_NETWORK_REGISTERS: usize = 16;
/// The registers that a partition reads from one end at a time, so as to choose an end less often.
const BATCH_REGISTERS: usize = 4;

/// # Safety
/// Here and below: the CPU has the register's instruction set.
pub(super) unsafe fn create_sorter<W: SortWord, R: LaneOps>() -> Sorter<W> {
    Sorter {
        max_base_len: MAX_NETWORK_REGISTERS * R::count_lanes::<W>(),
        // SAFETY: the caller guarantees that the CPU supports `R`.
        sort_base_case: |words| unsafe {
            match words.len().div_ceil(R::count_lanes::<W>()) {
                0..=1 => sort_registers::<W, R, 1>(words),
                2 => sort_registers::<W, R, 2>(words),
                3..=4 => sort_registers::<W, R, 4>(words),
                5..=8 => sort_registers::<W, R, 8>(words),
                _ => sort_registers::<W, R, MAX_NETWORK_REGISTERS>(words),
            }
        },
        // SAFETY: the caller guarantees that the CPU supports `R`.
        partition: |words, pivot| unsafe {
            R::dispatch(
                #[inline(always)]
                || partition::<W, R>(words, pivot),
            )
        },
    }
}

/// The state of an in-place partition. Words before `low` are less than the pivot, those from `high` on are not, and
/// those in `unread` have not been loaded. The gaps on both sides of `unread` are free space.
struct PartitionState<W, R> {
    words: *mut W,
    pivot: R,
    low: usize,
    high: usize,
    unread: std::ops::Range<usize>,
}

impl<W: SortWord, R: LaneOps> PartitionState<W, R> {
    /// Stores the first `count` lanes. The others must not be less than the pivot, and each gap must hold a register.
    #[inline(always)]
    unsafe fn store_partitioned(&mut self, register: R, count: usize) {
        // SAFETY: the caller guarantees a register of free space after `low` and before `high`.
        unsafe {
            let (partitioned, less_count) = register.partition_lanes::<W>(self.pivot);
            partitioned.store(self.words.add(self.low).cast());
            partitioned.store(self.words.add(self.high - R::count_lanes::<W>()).cast());
            self.low += less_count;
            self.high -= count - less_count;
        }
    }

    /// Partitions `N` registers at a time. Loading next to the smaller gap keeps both large enough.
    #[inline(always)]
    unsafe fn partition_unread<const N: usize>(&mut self) {
        let (lanes, len) = (R::count_lanes::<W>(), N * R::count_lanes::<W>());
        while self.unread.end - self.unread.start >= len {
            let start = if self.unread.start - self.low <= self.high - self.unread.end {
                self.unread.start += len;
                self.unread.start - len
            } else {
                self.unread.end -= len;
                self.unread.end
            };
            // SAFETY: these words were unread, and the two gaps together hold two batches.
            unsafe {
                for register in self.words.add(start).cast::<[R; N]>().read_unaligned() {
                    self.store_partitioned(register, lanes);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn partition<W: SortWord, R: LaneOps>(words: &mut [W], pivot: W) -> usize {
    let (len, lanes) = (words.len(), R::count_lanes::<W>());
    let batch = BATCH_REGISTERS * lanes;
    assert!(len >= 2 * batch);
    let words = words.as_mut_ptr();
    let mut state =
        PartitionState { words, pivot: R::splat_value(pivot), low: 0, high: len, unread: batch..len - batch };
    // SAFETY: holding a batch from each end in registers creates the gaps that the stores need. Once all is read, they
    // merge into one gap that is exactly as large as what the registers still hold.
    unsafe {
        let first = words.cast::<[R; BATCH_REGISTERS]>().read_unaligned();
        let last = words.add(len - batch).cast::<[R; BATCH_REGISTERS]>().read_unaligned();
        state.partition_unread::<BATCH_REGISTERS>();
        state.partition_unread::<1>();
        let tail_len = state.unread.len();
        state.store_partitioned(
            R::load_lanes(words.add(state.unread.start), tail_len, R::splat_value(W::MAX)),
            tail_len,
        );
        for index in 0..BATCH_REGISTERS {
            state.store_partitioned(first[index], lanes);
            state.store_partitioned(last[index], lanes);
        }
    }
    state.low
}

/// Sorts words that fit in `N` registers.
///
/// The network indexes its wires by register first and by lane second, so that most compare-exchanges are between full
/// registers and need no shuffle. A final transpose puts the words in memory order.
unsafe fn sort_registers<W: SortWord, R: LaneOps, const N: usize>(words: &mut [W]) {
    let (len, lanes, words) = (words.len(), R::count_lanes::<W>(), words.as_mut_ptr());
    assert!(len <= N * lanes);
    // SAFETY: the caller guarantees that the CPU supports `R`, and each access is masked to the lanes that hold words.
    unsafe {
        R::dispatch(
            #[inline(always)]
            move || {
                let mut registers = [R::splat_value(W::MAX); N];
                for (index, register) in registers.iter_mut().enumerate() {
                    let count = len.saturating_sub(index * lanes).min(lanes);
                    *register = R::load_lanes(words.wrapping_add(index * lanes), count, *register);
                }
                macro_rules! merges {
                    ($($size:literal: $($mask:literal)*;)*) => {$(
                        if const { $size * size_of::<W>() <= N * size_of::<R>() } {
                            $(compare_exchange::<W, R, N, $mask>(&mut registers);)*
                        }
                    )*};
                }
                merges! {
                    2: 1;
                    4: 3 1;
                    8: 7 2 1;
                    16: 15 4 2 1;
                    32: 31 8 4 2 1;
                    64: 63 16 8 4 2 1;
                    128: 127 32 16 8 4 2 1;
                    256: 255 64 32 16 8 4 2 1;
                }
                for _ in 0..N.ilog2() {
                    let previous = registers;
                    for pair in 0..N / 2 {
                        (registers[2 * pair], registers[2 * pair + 1]) =
                            previous[pair].zip(previous[pair + N / 2], size_of::<W>());
                    }
                }
                for (index, register) in registers.iter().enumerate() {
                    let count = len.saturating_sub(index * lanes).min(lanes);
                    register.store_lanes(words.wrapping_add(index * lanes), count);
                }
            },
        );
    }
}

/// Orders each pair of wires `i` and `i ^ MASK`.
#[inline(always)]
unsafe fn compare_exchange<W, R: LaneOps, const N: usize, const MASK: usize>(registers: &mut [R; N]) {
    // SAFETY: the caller guarantees that the CPU supports `R`.
    unsafe {
        if const { MASK < N } {
            let bit = const { 1 << MASK.ilog2() };
            for pair in 0..N / 2 {
                let low = pair + (pair & !(bit - 1));
                [registers[low], registers[low ^ MASK]] = registers[low].min_max::<W>(registers[low ^ MASK]);
            }
        } else if const { MASK.is_multiple_of(N) } {
            for register in registers {
                let [min, max] = register.min_max::<W>(register.swap_lanes::<W>(MASK / N));
                *register = min.blend::<W>(max, 1 << (MASK / N).ilog2());
            }
        } else {
            let bit = 1 << (MASK / N).ilog2();
            for low in 0..N / 2 {
                let [min, max] = registers[low].min_max::<W>(registers[N - 1 - low].swap_lanes::<W>(MASK / N));
                registers[low] = min.blend::<W>(max, bit);
                registers[N - 1 - low] = max.blend::<W>(min, bit).swap_lanes::<W>(MASK / N);
            }
        }
    }
}
