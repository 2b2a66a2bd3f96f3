//! Sorts unsigned words: quicksort around a vectorised partition and a sorting network, where the CPU has them.

use std::ops::{BitAnd, BitXor, Not};

use ferro_simd::{HostIsa, match_register};
use ferro_system::pool;

use super::parallelism::{MIN_PARALLEL_LEN, Parallelism, map_on_pool};

/// A partition on several threads moves half of the words a second time, so it needs at least this many.
const MIN_PARTITION_CHUNK_COUNT: usize = 4;

pub(super) trait SortWord:
    bytemuck::Pod + Ord + Send + Sync + Into<u64> + BitAnd<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
    const ZERO: Self;
    const MAX: Self;

    fn truncate(value: u64) -> Self;
}

impl SortWord for u32 {
    const ZERO: Self = 0;
    const MAX: Self = Self::MAX;

    fn truncate(value: u64) -> Self {
        value as Self
    }
}

impl SortWord for u64 {
    const ZERO: Self = 0;
    const MAX: Self = Self::MAX;

    fn truncate(value: u64) -> Self {
        value
    }
}

/// The steps of a quicksort on one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Sorter<W> {
    pub max_base_len: usize,
    /// Sorts at most `max_base_len` words.
    pub sort_base_case: fn(&mut [W]),
    /// Given more than `max_base_len` words, moves those that are less than the pivot to the front, and counts them.
    pub partition: fn(&mut [W], W) -> usize,
}

impl<W: SortWord> Sorter<W> {
    pub fn new(isa: HostIsa) -> Self {
        let scalar = Self {
            max_base_len: MIN_PARALLEL_LEN / 2,
            sort_base_case: <[W]>::sort_unstable,
            partition: partition_scalar,
        };
        // SAFETY: the CPU has the instruction set that `isa` names.
        match_register!(isa, R => unsafe { super::vector::create_sorter::<W, R>() }, _ => scalar)
    }

    /// Sorts each row of `len` words.
    pub fn sort_rows(&self, words: &mut [W], len: usize, parallelism: Parallelism) {
        // A load that overlaps the previous masked store stalls on store forwarding, so adjacent rows are not sorted
        // consecutively.
        const ROW_INTERLEAVE_FACTOR: usize = 8;
        for first in 0..ROW_INTERLEAVE_FACTOR {
            words
                .chunks_exact_mut(len)
                .skip(first)
                .step_by(ROW_INTERLEAVE_FACTOR)
                .for_each(|row| self.sort(row, parallelism));
        }
    }

    #[inline]
    pub fn sort(&self, words: &mut [W], parallelism: Parallelism) {
        if words.len() <= self.max_base_len {
            (self.sort_base_case)(words);
        } else if words.is_sorted() {
            // This is common when a digit is the same throughout, as the top of a 64-bit integer often is.
        } else if parallelism == Parallelism::Pool && words.len() >= MIN_PARALLEL_LEN && pool::get_thread_count() > 1 {
            self.sort_on_pool(words);
        } else {
            self.sort_with_depth_limit(words, 2 * words.len().ilog2());
        }
    }

    /// Introsort: after `depth` levels the standard library's sort is used, which bounds the time by O(n log n).
    fn sort_with_depth_limit(&self, words: &mut [W], depth: u32) {
        if words.len() <= self.max_base_len {
            (self.sort_base_case)(words);
        } else if depth == 0 {
            words.sort_unstable();
        } else {
            self.split_at_pivot(words, self.partition)
                .into_iter()
                .for_each(|range| self.sort_with_depth_limit(range, depth - 1));
        }
    }

    /// Partitions level by level until there are a few ranges for each thread, and then sorts those.
    fn sort_on_pool(&self, words: &mut [W]) {
        let mut ranges = vec![words];
        for _ in 0..pool::get_thread_count().ilog2() + 2 {
            let chunk_count = pool::get_thread_count() / ranges.len().max(1);
            let split = |range, chunk_count| self.split_in_chunks(range, chunk_count);
            let halves = match chunk_count {
                ..MIN_PARTITION_CHUNK_COUNT => map_on_pool(ranges, &|range| split(range, 1)),
                _ => ranges.into_iter().map(|range| split(range, pool::get_thread_count())).collect(),
            };
            ranges = halves.into_iter().flatten().filter(|range| !range.is_empty()).collect();
        }
        map_on_pool(ranges, &|range| self.sort(range, Parallelism::Serial));
    }

    /// As [`Self::split_at_pivot`], for any length, on at most `chunk_count` threads.
    fn split_in_chunks<'a>(&self, words: &'a mut [W], chunk_count: usize) -> [&'a mut [W]; 2] {
        match chunk_count.min(words.len() / MIN_PARALLEL_LEN) {
            _ if words.len() <= self.max_base_len => [words, &mut []],
            ..MIN_PARTITION_CHUNK_COUNT => self.split_at_pivot(words, self.partition),
            count => self.split_at_pivot(words, |words, pivot| self.partition_on_pool(words, pivot, count)),
        }
    }

    /// Partitions each chunk, and then exchanges the words that are on the wrong side of the common boundary.
    fn partition_on_pool(&self, words: &mut [W], pivot: W, chunk_count: usize) -> usize {
        let (len, mut rest) = (words.len(), words);
        let chunks = (0..chunk_count).filter_map(|index| rest.split_off_mut(..(len + index) / chunk_count)).collect();
        let halves = map_on_pool(chunks, &|chunk: &mut [W]| {
            let less_count = (self.partition)(chunk, pivot);
            chunk.split_at_mut(less_count)
        });
        let less_count: usize = halves.iter().map(|(less, _)| less.len()).sum();
        let (mut misplaced_less, mut misplaced_greater, mut start) = (Vec::new(), Vec::new(), 0);
        for (less, greater) in halves {
            let (middle, less_len, greater_len) = (start + less.len(), less.len(), greater.len());
            misplaced_less.push(&mut less[less_count.saturating_sub(start).min(less_len)..]);
            misplaced_greater.push(&mut greater[..less_count.saturating_sub(middle).min(greater_len)]);
            start = middle + greater_len;
        }
        let mut pairs = Vec::new();
        while let Some((less, greater)) = misplaced_less.pop().zip(misplaced_greater.pop()) {
            let len = less.len().min(greater.len());
            let ((less, other_less), (greater, other_greater)) = (less.split_at_mut(len), greater.split_at_mut(len));
            pairs.push((less, greater));
            misplaced_less.extend((!other_less.is_empty()).then_some(other_less));
            misplaced_greater.extend((!other_greater.is_empty()).then_some(other_greater));
        }
        map_on_pool(pairs, &|(less, greater)| less.swap_with_slice(greater));
        less_count
    }

    /// Returns the two ranges that remain to be sorted, both shorter than `words`.
    fn split_at_pivot<'a>(&self, words: &'a mut [W], partition: impl Fn(&mut [W], W) -> usize) -> [&'a mut [W]; 2] {
        let pivot = self.choose_pivot(words);
        let less_count = partition(words, pivot);
        if less_count > 0 {
            return words.split_at_mut(less_count).into();
        }
        // The pivot is the minimum, so its copies are sorted once they are at the front.
        let pivot_count = if pivot == W::MAX { words.len() } else { partition(words, W::truncate(pivot.into() + 1)) };
        [&mut [], &mut words[pivot_count..]]
    }

    /// The median of evenly spaced samples.
    fn choose_pivot(&self, words: &[W]) -> W {
        let mut samples = [W::ZERO; 64];
        let samples = &mut samples[..if words.len() < 16 * self.max_base_len { 16 } else { self.max_base_len.min(64) }];
        // An odd step does not alias with data whose period is a power of two.
        let step = (words.len() / samples.len() - 1) | 1;
        for (index, sample) in samples.iter_mut().enumerate() {
            *sample = words[index * step + step / 2];
        }
        (self.sort_base_case)(samples);
        samples[samples.len() / 2]
    }
}

fn partition_scalar<W: SortWord>(words: &mut [W], pivot: W) -> usize {
    let mut less_count = 0;
    for index in 0..words.len() {
        let word = words[index];
        words.swap(index, less_count);
        less_count += usize::from(word < pivot);
    }
    less_count
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_sorter<W: SortWord>() {
        let mut rng = fastrand::Rng::with_seed(3);
        for len in (0..300).chain([511, 1000, 4099, MIN_PARALLEL_LEN + 7]) {
            let random: Vec<u64> = (0..len).map(|_| rng.u64(..)).collect();
            let few_values = random.iter().map(|word| (word % 3).wrapping_sub(1)).collect();
            let organ_pipe = (0..len).map(|index| index.min(len - index) as u64).collect();
            for words in [random, few_values, organ_pipe, vec![u64::MAX; len]] {
                let words: Vec<W> = words.into_iter().map(W::truncate).collect();
                let mut expected = words.clone();
                expected.sort();
                for isa in HostIsa::list_available() {
                    let mut sorted = words.clone();
                    Sorter::new(isa).sort(&mut sorted, Parallelism::Pool);
                    assert!(sorted == expected, "{isa:?}, {len} words");
                }
            }
        }
    }

    #[test]
    fn partition_in_chunks_separates_all_words() {
        let (mut rng, sorter) = (fastrand::Rng::with_seed(4), Sorter::<u32>::new(HostIsa::get_host()));
        for (chunk_count, value_count) in [(4, 1), (5, 3), (7, u32::MAX)] {
            let mut words = Vec::from_iter((0..7 * MIN_PARALLEL_LEN + 3).map(|_| rng.u32(..value_count)));
            let mut expected = words.clone();
            expected.sort_unstable();
            sorter.split_in_chunks(&mut words, chunk_count).into_iter().for_each(<[u32]>::sort_unstable);
            assert!(words == expected, "{chunk_count} chunks");
        }
    }

    #[test]
    fn sorts_every_length_and_pattern() {
        check_sorter::<u32>();
        check_sorter::<u64>();
    }
}
