//! Finds the stable order of elements by sorting 64-bit words, with a *digit* of the keys in the high bits and an index
//! in the low.
//!
//! Indices break ties, which makes the order stable. A key of up to 32 bits is one digit. With wider or further keys,
//! each run of words whose digits are equal is sorted again by the next digit, as in an MSD radix sort.

use std::ops::Range;

use ferro_ir::{DType, SortKey};
use ferro_simd::HostIsa;

use super::order::{ElementBits, RankEncoding, with_bits};
use super::parallelism::Parallelism;
use super::quicksort::Sorter;
use super::with_any_bits;

struct KeyDigit {
    key: usize,
    dtype: DType,
    order: RankEncoding,
    /// Brings the digit's first bit to the top of a word.
    shift: u32,
}

pub(super) struct Argsort {
    isa: HostIsa,
    sorter: Sorter<u64>,
    digits: Vec<KeyDigit>,
    /// The bits of a word that hold its index.
    index_mask: u64,
}

impl Argsort {
    /// Indices are less than `index_bound`.
    pub fn new(isa: HostIsa, keys: impl Iterator<Item = (DType, SortKey)>, index_bound: usize) -> Self {
        let index_bits = index_bound.next_power_of_two().ilog2();
        let digits = keys.enumerate().flat_map(|(key, (dtype, direction))| {
            let rank_bits = dtype.bits().max(32);
            let shifts = (64 - rank_bits..64).step_by(64 - index_bits as usize);
            shifts.map(move |shift| KeyDigit { key, dtype, order: RankEncoding::new(dtype, direction), shift })
        });
        Self { isa, sorter: Sorter::new(isa), digits: digits.collect(), index_mask: (1 << index_bits) - 1 }
    }

    pub fn get_index(&self, word: u64) -> usize {
        (word & self.index_mask) as usize
    }

    /// Fills `words` with the indices of the keys' elements, and sorts each row of `len`. `get_key` returns the bytes
    /// of a key.
    pub fn sort_rows<'a>(
        &self,
        get_key: &dyn Fn(usize) -> &'a [u8],
        words: &mut [u64],
        len: usize,
        parallelism: Parallelism,
    ) {
        match self.digits.first() {
            Some(digit) => {
                with_bits!(digit.dtype, B => self.initialize_words::<B>(digit, get_key(digit.key), words, parallelism))
            }
            None => words.iter_mut().zip(0..).for_each(|(word, index)| *word = index),
        }
        self.sorter.sort_rows(words, len, parallelism);
        if self.digits.len() > 1 {
            words.chunks_exact_mut(len).for_each(|row| self.break_ties(get_key, row, parallelism));
        }
    }

    /// Sorts the indices in `words` by their keys.
    pub fn sort_indices<'a>(&self, get_key: &dyn Fn(usize) -> &'a [u8], words: &mut [u64]) {
        self.set_digit(&self.digits[0], get_key, words);
        self.sorter.sort(words, Parallelism::Serial);
        if self.digits.len() > 1 {
            self.break_ties(get_key, words, Parallelism::Serial);
        }
    }

    /// Copies the elements of `input` at the indices in `words`.
    pub fn gather(&self, dtype: DType, input: &[u8], words: &[u64], output: &mut [u8], parallelism: Parallelism) {
        with_any_bits!(dtype, B => {
            let input: &[B] = bytemuck::cast_slice(input);
            let mask = self.index_mask;
            parallelism.for_each_chunk(bytemuck::cast_slice_mut(output), &|start, output: &mut [B]| {
                for (element, word) in output.iter_mut().zip(&words[start..]) {
                    *element = input[(word & mask) as usize];
                }
            });
        });
    }

    /// Given `words` sorted by the first digit, sorts them by the later ones.
    fn break_ties<'a>(&self, get_key: &dyn Fn(usize) -> &'a [u8], words: &mut [u64], parallelism: Parallelism) {
        // For each digit so far, the words that are sorted by it and have yet to be searched for ties.
        let mut pending = smallvec::SmallVec::<[Range<usize>; 4]>::new();
        pending.push(0..words.len());
        while let Some(range) = pending.pop() {
            let is_tie = |a: u64, b: u64| a ^ b <= self.index_mask;
            let Some(offset) = words[range.clone()].windows(2).position(|pair| is_tie(pair[0], pair[1])) else {
                continue;
            };
            let start = range.start + offset;
            let end = start + words[start..range.end].iter().take_while(|&&word| is_tie(word, words[start])).count();
            pending.push(end..range.end);
            self.set_digit(&self.digits[pending.len()], get_key, &mut words[start..end]);
            self.sorter.sort(&mut words[start..end], parallelism);
            if pending.len() + 1 < self.digits.len() {
                pending.push(start..end);
            }
        }
    }

    /// Initialises each word with its index and that element's `digit`.
    fn initialize_words<B: ElementBits>(
        &self,
        digit: &KeyDigit,
        key: &[u8],
        words: &mut [u64],
        parallelism: Parallelism,
    ) {
        let key: &[B] = bytemuck::cast_slice(key);
        let (order, shift, mask) = (digit.order.cast::<B::Rank>(), digit.shift, self.index_mask);
        parallelism.for_each_chunk(words, &|start, words| {
            self.isa.dispatch(
                #[inline(always)]
                move || {
                    for (index, (word, bits)) in words.iter_mut().zip(&key[start..]).enumerate() {
                        *word = order.encode_rank(bits.widen()).into() << shift & !mask | (start + index) as u64;
                    }
                },
            );
        });
    }

    fn set_digit<'a>(&self, digit: &KeyDigit, get_key: &dyn Fn(usize) -> &'a [u8], words: &mut [u64]) {
        with_bits!(digit.dtype, B => {
            let (key, order): (&[B], _) = (bytemuck::cast_slice(get_key(digit.key)), digit.order.cast());
            for word in words {
                let rank = Into::<u64>::into(order.encode_rank(key[self.get_index(*word)].widen()));
                *word = rank << digit.shift & !self.index_mask | *word & self.index_mask;
            }
        });
    }
}
