//! A stable least-significant-digit radix sort of long rows of unsigned keys, each with a 32-bit index.
//!
//! Each digit takes three launches: a histogram of each tile, a scan of each digit's counts over the tiles, and a
//! scatter. The scatter first sorts its tile by the digit in shared memory, so that its stores are coalesced.

use ferro_kernel::code::{Access, MemoryRef, Prim, Reg, ThreadStmt, Ty};

use super::RowSort;
use super::thread_group::ThreadGroup;
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

const DIGIT_BITS: usize = 8;
/// The values of a digit, which is also the block size.
const DIGIT_COUNT: usize = 1 << DIGIT_BITS;
/// A tile is sorted by this many bits at a time, with four counters of 16 bits in two words.
const SPLIT_BITS: usize = 2;
/// Shorter rows need at most two merges, which are fewer launches.
const MIN_ROW_LENGTH: usize = (32 << 10) + 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RadixSort {
    rows: RowSort,
    thread_elements: usize,
}

/// One launch. `shift` is the position of the digit. *Counts* are indexed by row, digit and tile, and *totals* by row
/// and digit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RadixPass {
    /// From keys to counts.
    Count { shift: usize },
    /// Replaces the counts by their exclusive sums over the tiles, and writes the totals.
    Scan,
    /// From keys, indices, counts and totals, to keys and indices.
    Scatter { shift: usize },
}

impl RadixSort {
    /// `None` if the rows are short, or the blocks of `device` are too small.
    pub fn new(rows: RowSort, device: &GpuInfo) -> Option<Self> {
        // Besides the tile, a thread has a word of offsets and up to two of scratch memory.
        let fits = |count: &usize| DIGIT_COUNT * (count * (rows.key_type.bytes() + 4) + 12) <= device.max_shared_bytes;
        let thread_elements = [8, 4].into_iter().find(fits)?;
        (rows.row_length >= MIN_ROW_LENGTH && device.max_block_threads >= DIGIT_COUNT)
            .then_some(Self { rows, thread_elements })
    }

    /// The position of each digit, least significant first.
    pub fn list_shifts(&self) -> Vec<usize> {
        (0..self.rows.key_type.bits() as usize).step_by(DIGIT_BITS).collect()
    }

    /// The bytes of the counts and of the totals.
    pub fn get_table_bytes(&self) -> [usize; 2] {
        [self.count_row_tiles(), 1].map(|tile_count| 4 * self.rows.row_count * DIGIT_COUNT * tile_count)
    }

    pub(super) fn build_ir(&self, pass: RadixPass, device: &GpuInfo) -> KernelIr {
        let index_bound =
            self.rows.row_count * self.count_row_tiles() * self.get_tile_length() * self.rows.key_type.bytes();
        let (mut code, group) =
            (GpuKernelBuilder::new(choose_index_type(index_bound), DIGIT_COUNT), ThreadGroup::new(DIGIT_COUNT, device));
        let (name, row_blocks) = match pass {
            RadixPass::Count { shift } => {
                self.emit_count(&mut code, shift);
                ("radix_count", self.count_row_tiles())
            }
            RadixPass::Scan => {
                self.emit_scan(&mut code, group);
                ("radix_scan", DIGIT_COUNT)
            }
            RadixPass::Scatter { shift } => {
                self.emit_scatter(&mut code, group, shift);
                ("radix_scatter", self.count_row_tiles())
            }
        };
        code.finish(name, self.rows.row_count * row_blocks)
    }

    fn get_tile_length(&self) -> usize {
        DIGIT_COUNT * self.thread_elements
    }

    fn count_row_tiles(&self) -> usize {
        self.rows.row_length.div_ceil(self.get_tile_length())
    }

    /// The row of this block, and the indices in the totals and in the counts of this thread's digit.
    fn locate_tables(&self, code: &mut GpuKernelBuilder) -> [Reg; 3] {
        let (block, thread) = (code.block_index(), code.thread_index());
        let (row, tile) = code.div_mod(block, self.count_row_tiles());
        let total = code.mul_add(row, DIGIT_COUNT, thread);
        [row, total, code.mul_add(total, self.count_row_tiles(), tile)]
    }

    /// Calls `emit_body` for each slot of this block's tile, with whether it is in the row and its clamped index.
    fn visit_slots(
        &self,
        code: &mut GpuKernelBuilder,
        mut emit_body: impl FnMut(&mut GpuKernelBuilder, Reg, Reg, Reg),
    ) {
        let block = code.block_index();
        let (row, tile) = code.div_mod(block, self.count_row_tiles());
        code.emit_block_stride_loop(self.get_tile_length(), |code, slot| {
            let column = code.mul_add(tile, self.get_tile_length(), slot);
            let (exists, column) = code.clamp_index(column, self.rows.row_length, self.get_tile_length());
            let index = code.mul_add(row, self.rows.row_length, column);
            emit_body(code, slot, exists, index);
        });
    }

    fn load_digit(&self, code: &mut GpuKernelBuilder, (keys, index): (MemoryRef, Reg), shift: usize) -> Reg {
        let (key, shift) = (code.load(keys, index, self.rows.key_type), code.index_constant(shift));
        let digit = extract_bits(code, key, shift, DIGIT_BITS);
        code.b.prim(Prim::UCast(code.index_type), &[digit])
    }

    fn emit_count(&self, code: &mut GpuKernelBuilder, shift: usize) {
        let (histogram, thread) = (code.b.allocate_local(4 * DIGIT_COUNT), code.thread_index());
        let [zero, one] = [0, 1].map(|value| code.b.int(Ty::I32, value));
        code.store(histogram, thread, zero);
        code.sync_threads();
        self.visit_slots(code, |code, _, exists, index| {
            let access = Access::dense(histogram, self.load_digit(code, (MemoryRef::Arg(0), index), shift));
            code.emit_if(exists, |code| code.b.thread_stmt(ThreadStmt::Atomic(Prim::Add, access, one)));
        });
        code.sync_threads();
        let (count, [_, _, index]) = (code.load(histogram, thread, Ty::I32), self.locate_tables(code));
        code.store(MemoryRef::Arg(1), index, count);
    }

    fn emit_scan(&self, code: &mut GpuKernelBuilder, group: ThreadGroup) {
        let (block, thread, zero, tile_count) =
            (code.block_index(), code.thread_index(), code.b.int(Ty::I32, 0), self.count_row_tiles());
        let total =
            code.emit_counted_register_loop(tile_count.div_ceil(group.size), &[zero], |code, iteration, carry| {
                let tile = code.mul_add(iteration, group.size, thread);
                let (exists, index) = (
                    code.check_bound(tile, tile_count, tile_count.next_multiple_of(group.size)),
                    code.mul_add(block, tile_count, tile),
                );
                let access = Access { mask: Some(exists), ..Access::dense(MemoryRef::Arg(0), index) };
                let count = code.b.load_unhoisted(access, Ty::I32, 1);
                let [[prefix], [total]] = group.scan_counts(code, [count]);
                let prefix = code.add(carry[0], prefix);
                code.b.store(access, &[prefix]);
                vec![code.add(carry[0], total)]
            });
        let is_first = group.is_first_thread(code);
        code.emit_if(is_first, |code| code.store(MemoryRef::Arg(1), block, total[0]));
    }

    fn emit_scatter(&self, code: &mut GpuKernelBuilder, group: ThreadGroup, shift: usize) {
        let types = [self.rows.key_type, Ty::I32];
        let tiles = types.map(|ty| code.b.allocate_local(self.get_tile_length() * ty.bytes()));
        let (offsets, thread) = (code.b.allocate_local(4 * DIGIT_COUNT), code.thread_index());
        // The padding has the largest digit, so it stays at the end of the tile.
        self.visit_slots(code, |code, slot, exists, index| {
            for (array, ty) in types.into_iter().enumerate() {
                let (value, padding) = (code.load(MemoryRef::Arg(array as u32), index, ty), code.b.int(ty, -1));
                let value = code.select(exists, value, padding);
                code.store(tiles[array], slot, value);
            }
        });
        let [row, total_index, count_index] = self.locate_tables(code);
        let (total, earlier_tiles) =
            (code.load(MemoryRef::Arg(3), total_index, Ty::I32), code.load(MemoryRef::Arg(2), count_index, Ty::I32));
        let [[smaller_digits], _] = group.scan_counts(code, [total]);
        let offset = code.add(smaller_digits, earlier_tiles);
        code.store(offsets, thread, offset);
        code.sync_threads();
        code.emit_counted_loop(DIGIT_BITS / SPLIT_BITS, |code, split| {
            let first_bit = code.index_constant(shift);
            let first_bit = code.mul_add(split, SPLIT_BITS, first_bit);
            self.split_tile(code, group, tiles, first_bit);
        });

        // The first slot of each digit makes its offset relative to the tile.
        self.visit_slots(code, |code, slot, _, _| {
            let previous = code.apply_constant(Prim::UMax, slot, 1);
            let previous = code.apply_constant(Prim::Sub, previous, 1);
            let digits = [slot, previous].map(|slot| self.load_digit(code, (tiles[0], slot), shift));
            let is_first = code.b.prim(Prim::Ne, &digits);
            code.emit_if(is_first, |code| {
                let operands = [code.load(offsets, digits[0], Ty::I32), code.b.prim(Prim::UCast(Ty::I32), &[slot])];
                let offset = code.b.prim(Prim::Sub, &operands);
                code.store(offsets, digits[0], offset);
            });
        });
        code.sync_threads();
        self.visit_slots(code, |code, slot, exists, _| {
            code.emit_if(exists, |code| {
                let digit = self.load_digit(code, (tiles[0], slot), shift);
                let terms = [code.load(offsets, digit, Ty::I32), code.b.prim(Prim::UCast(Ty::I32), &[slot])];
                let column = code.add(terms[0], terms[1]);
                let column = code.b.prim(Prim::UCast(code.index_type), &[column]);
                let destination = code.mul_add(row, self.rows.row_length, column);
                self.rows.copy_element(code, (tiles, slot), ([MemoryRef::Arg(4), MemoryRef::Arg(5)], destination));
            });
        });
    }

    /// Sorts the keys and indices in `tiles` stably by `SPLIT_BITS` of the keys, from `first_bit` up.
    fn split_tile(&self, code: &mut GpuKernelBuilder, group: ThreadGroup, tiles: [MemoryRef; 2], first_bit: Reg) {
        let thread = code.thread_index();
        let first_slot = code.apply_constant(Prim::Mul, thread, self.thread_elements);
        let [keys, indices] = [(tiles[0], self.rows.key_type), (tiles[1], Ty::I32)].map(|(tile, ty)| {
            let vector = code.load_vector(tile, first_slot, ty, self.thread_elements);
            code.split_lanes(vector)
        });
        let [zero, one, half_bits] = [0, 1, 16].map(|value| code.b.int(Ty::I32, value));
        // For each key: whether its counter is in the second word, and the position of that counter in its word.
        let locate_counter = |&key: &Reg| {
            let bits = extract_bits(code, key, first_bit, SPLIT_BITS);
            let low_bit = code.and(bits, one);
            (code.b.prim(Prim::ULt, &[one, bits]), code.b.prim(Prim::Mul, &[low_bit, half_bits]))
        };
        let counters: Vec<(Reg, Reg)> = keys.iter().map(locate_counter).collect();
        let increment = |code: &mut GpuKernelBuilder, words: [Reg; 2], (is_second, position): (Reg, Reg)| {
            let unit = code.b.prim(Prim::Shl, &[one, position]);
            let addends = [code.select(is_second, zero, unit), code.select(is_second, unit, zero)];
            [0, 1].map(|word| code.add(words[word], addends[word]))
        };
        let counts = counters.iter().fold([zero; 2], |words, &counter| increment(code, words, counter));
        // The scan has barriers, so all threads have read their slots before any is overwritten.
        let [prefixes, totals] = group.scan_counts(code, counts);
        let carried = totals.map(|total| code.b.prim(Prim::Shl, &[total, half_bits]));
        let first_half_count = code.add(totals[0], carried[0]);
        let operands = [code.b.prim(Prim::LShr, &[first_half_count, half_bits]), code.b.int(Ty::I32, 0x1_0001)];
        let second_start = code.b.prim(Prim::Mul, &operands);
        let starts = [carried[0], code.add(second_start, carried[1])];
        let mut next_slots = [0, 1].map(|word| code.add(starts[word], prefixes[word]));
        for (element, &counter) in counters.iter().enumerate() {
            let word = code.select(counter.0, next_slots[1], next_slots[0]);
            let slot = extract_bits(code, word, counter.1, 16);
            code.store(tiles[0], slot, keys[element]);
            code.store(tiles[1], slot, indices[element]);
            next_slots = increment(code, next_slots, counter);
        }
        code.sync_threads();
    }
}

/// `bit_count` bits of `value` from `first_bit` up, as an `I32`.
fn extract_bits(code: &mut GpuKernelBuilder, value: Reg, first_bit: Reg, bit_count: usize) -> Reg {
    let first_bit = code.b.prim(Prim::UCast(code.b.ty(value)), &[first_bit]);
    let shifted = code.b.prim(Prim::LShr, &[value, first_bit]);
    let (low_word, mask) = (code.b.prim(Prim::UCast(Ty::I32), &[shifted]), code.b.int(Ty::I32, (1 << bit_count) - 1));
    code.and(low_word, mask)
}
