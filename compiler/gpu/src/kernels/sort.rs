//! Sorts rows of unsigned keys, each with a 32-bit index that breaks ties.
//!
//! A bitonic network sorts tiles in shared memory, as if rows were padded to a power of two. Each of its merges starts
//! by mirroring the second half, so every compare-exchange is ascending and the padding never moves. Multiway merges
//! then combine the sorted runs: each element finds its output index by a binary search in each other run.

use ferro_ir::DType;
use ferro_kernel::code::{MemoryRef, Prim, Reg, Ty};
use ferro_kernel::expand::ElementRegs;

use super::{floor_power_of_two, get_max_block_threads};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

/// The elements of a tile, at two per thread: blocks of 256 to 1,024 threads.
const MIN_TILE_ELEMENTS: usize = 512;
const MAX_TILE_ELEMENTS: usize = 2048;
/// The maximum sorted runs in one merge: for a sort that is bound by launch overhead, and by its binary searches.
const MAX_MERGE_WAYS: [usize; 2] = [12, 4];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowSort {
    pub row_count: usize,
    /// At least 2.
    pub row_length: usize,
    pub key_type: Ty,
}

/// One launch. Its arguments are the input keys and indices, then the output keys and indices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum SortPass {
    Tiles,
    Merge { run: usize, ways: usize },
}

impl RowSort {
    pub fn plan_passes(&self, device: &GpuInfo) -> Vec<SortPass> {
        let (mut passes, mut run) = (vec![SortPass::Tiles], self.choose_tile_length(device));
        let max_ways = MAX_MERGE_WAYS[usize::from(self.row_count * self.row_length > 2 * device.resident_threads)];
        while run < self.row_length {
            let run_count = self.row_length.div_ceil(run);
            let remaining_passes = (run_count - 1).ilog(max_ways) + 1;
            let ways = (2..max_ways).find(|ways| ways.pow(remaining_passes) >= run_count).unwrap_or(max_ways);
            passes.push(SortPass::Merge { run, ways });
            run *= ways;
        }
        passes
    }

    pub(super) fn build_ir(&self, pass: SortPass, device: &GpuInfo) -> KernelIr {
        match pass {
            SortPass::Tiles => self.build_tile_sort(device),
            SortPass::Merge { run, ways } => self.build_merge(run, ways, device),
        }
    }

    fn build_merge(&self, run: usize, ways: usize, device: &GpuInfo) -> KernelIr {
        let (elements, threads) = (self.row_count * self.row_length, get_max_block_threads(device));
        let mut code =
            GpuKernelBuilder::new(choose_index_type((elements + run * ways) * self.key_type.bytes()), threads);
        let (block, thread) = (code.block_index(), code.thread_index());
        let index = code.mul_add(block, threads, thread);
        let exists = code.check_bound(index, elements, elements.next_multiple_of(threads));
        code.emit_if(exists, |code| {
            let (row, column) = code.div_mod(index, self.row_length);
            let (row, key) = (
                code.apply_constant(Prim::Mul, row, self.row_length),
                code.load(MemoryRef::Arg(0), index, self.key_type),
            );
            let (group, within) = code.div_mod(column, run * ways);
            let (group, (own_run, offset)) =
                (code.apply_constant(Prim::Mul, group, run * ways), code.div_mod(within, run));
            let locate_run = |distance: usize| {
                let run_index = code.apply_constant(Prim::Add, own_run, distance);
                let run_index = code.apply_constant(Prim::URem, run_index, ways);
                (code.mul_add(run_index, run, group), code.b.prim(Prim::ULt, &[run_index, own_run]))
            };
            let other_runs: Vec<(Reg, Reg)> = (1..ways).map(locate_run).collect();
            let dtype = if code.index_type == Ty::I32 { DType::I32 } else { DType::I64 };
            let (zero, first_step) = (
                ElementRegs::from_regs(dtype, &[code.index_constant(0)]),
                code.index_constant(floor_power_of_two(run)),
            );
            let counts =
                code.emit_fold_loop(run.ilog2() as usize + 1, vec![zero; ways - 1], |code, iteration, counts| {
                    let step = code.b.prim(Prim::LShr, &[first_step, iteration]);
                    let search_run = |(count, &(start, is_earlier)): (&ElementRegs, &(Reg, Reg))| {
                        let next_count = code.b.prim(Prim::Add, &[count.regs()[0], step]);
                        let end = code.b.prim(Prim::Add, &[start, next_count]);
                        let (in_run, in_row) = (
                            code.apply_constant(Prim::ULe, next_count, run),
                            code.apply_constant(Prim::ULe, end, self.row_length),
                        );
                        let (is_in_bounds, end) =
                            (code.and(in_run, in_row), code.apply_constant(Prim::UMin, end, self.row_length));
                        let last = code.apply_constant(Prim::Sub, end, 1);
                        let last = code.b.prim(Prim::Add, &[row, last]);
                        let found = code.load(MemoryRef::Arg(0), last, self.key_type);
                        let [at_most, less] = [Prim::ULe, Prim::ULt].map(|prim| code.b.prim(prim, &[found, key]));
                        let precedes = code.b.prim(Prim::Select, &[is_earlier, at_most, less]);
                        let precedes = code.and(is_in_bounds, precedes);
                        ElementRegs::from_regs(
                            dtype,
                            &[code.b.prim(Prim::Select, &[precedes, next_count, count.regs()[0]])],
                        )
                    };
                    counts.iter().zip(&other_runs).map(search_run).collect()
                });
            let addends = counts.iter().map(|count| count.regs()[0]).chain([group, offset]);
            let output_index = addends.fold(row, |sum, addend| code.b.prim(Prim::Add, &[sum, addend]));
            self.copy_element(code, (get_argument_pair(0), index), (get_argument_pair(2), output_index));
        });
        code.finish("merge", elements.div_ceil(threads))
    }

    fn build_tile_sort(&self, device: &GpuInfo) -> KernelIr {
        let tile = self.choose_tile_length(device);
        let slots = self.row_count * self.get_row_pitch(tile);
        let threads = floor_power_of_two(device.max_block_threads).min(tile / 2);
        let mut code = GpuKernelBuilder::new(choose_index_type(slots * self.key_type.bytes()), threads);
        let block = code.block_index();
        let types = [self.key_type, Ty::I32];
        let shared = types.map(|ty| code.b.allocate_local(tile * ty.bytes()));
        code.emit_block_stride_loop(tile, |code, slot| {
            let global_slot = code.mul_add(block, tile, slot);
            let (index, exists) = self.locate_slot(code, global_slot, tile);
            for (ty, to) in types.into_iter().zip(shared) {
                let max_value = code.b.int(ty, -1);
                code.store(to, slot, max_value);
            }
            code.emit_if(exists, |code| self.copy_element(code, (get_argument_pair(0), index), (shared, slot)));
        });
        code.sync_threads();
        let levels = tile.min(self.get_padded_length()).ilog2() as usize;
        code.emit_counted_loop(levels, |code, level| {
            let (start, end) = (code.index_constant(0), code.apply_constant(Prim::Add, level, 1));
            code.emit_strided_loop((start, end, 1), levels, Vec::new(), |code, step, no_carries| {
                let bit = code.b.prim(Prim::Sub, &[level, step]);
                let mirrored = code.apply_constant(Prim::Eq, step, 0);
                code.emit_block_stride_loop(tile / 2, |code, pair| {
                    let slots = get_pair_slots(code, pair, bit, mirrored);
                    self.compare_exchange(code, shared, slots);
                });
                code.sync_threads();
                no_carries
            });
        });
        code.emit_block_stride_loop(tile, |code, slot| {
            let global_slot = code.mul_add(block, tile, slot);
            let (index, exists) = self.locate_slot(code, global_slot, tile);
            code.emit_if(exists, |code| self.copy_element(code, (shared, slot), (get_argument_pair(2), index)));
        });
        code.finish("sort_tiles", slots.div_ceil(tile))
    }

    fn get_padded_length(&self) -> usize {
        self.row_length.next_power_of_two()
    }

    /// The slots between the starts of consecutive rows.
    fn get_row_pitch(&self, tile: usize) -> usize {
        self.get_padded_length().min(self.row_length.next_multiple_of(tile))
    }

    /// The slots in a tile, which may hold several short rows.
    fn choose_tile_length(&self, device: &GpuInfo) -> usize {
        let fits = floor_power_of_two(device.max_shared_bytes / (self.key_type.bytes() + Ty::I32.bytes()));
        self.get_padded_length()
            .clamp(MIN_TILE_ELEMENTS, MAX_TILE_ELEMENTS)
            .min(fits)
            .min((self.row_count * self.get_padded_length()).next_power_of_two())
    }

    /// The index in global memory of `slot`, and whether `slot` holds an element and not padding.
    fn locate_slot(&self, code: &mut GpuKernelBuilder, slot: Reg, tile: usize) -> (Reg, Reg) {
        let (row, column) = code.div_mod(slot, self.get_row_pitch(tile));
        let (in_rows, in_row) = (
            code.apply_constant(Prim::ULt, row, self.row_count),
            code.check_bound(column, self.row_length, self.get_row_pitch(tile)),
        );
        (code.mul_add(row, self.row_length, column), code.and(in_rows, in_row))
    }

    pub(super) fn copy_element(
        &self,
        code: &mut GpuKernelBuilder,
        from: ([MemoryRef; 2], Reg),
        to: ([MemoryRef; 2], Reg),
    ) {
        for (array, ty) in [self.key_type, Ty::I32].into_iter().enumerate() {
            let value = code.load(from.0[array], from.1, ty);
            code.store(to.0[array], to.1, value);
        }
    }

    fn compare_exchange(&self, code: &mut GpuKernelBuilder, arrays: [MemoryRef; 2], slots: [Reg; 2]) {
        let keys = slots.map(|slot| code.load(arrays[0], slot, self.key_type));
        let indices = slots.map(|slot| code.load(arrays[1], slot, Ty::I32));
        let [less, earlier] = [keys, indices].map(|[low, high]| code.b.prim(Prim::ULt, &[high, low]));
        let tied = code.b.prim(Prim::Eq, &keys);
        let should_swap = code.b.prim(Prim::Select, &[tied, earlier, less]);
        code.emit_if(should_swap, |code| {
            for (array, values) in arrays.into_iter().zip([keys, indices]) {
                code.store(array, slots[0], values[1]);
                code.store(array, slots[1], values[0]);
            }
        });
    }
}

fn get_argument_pair(first: u32) -> [MemoryRef; 2] {
    [MemoryRef::Arg(first), MemoryRef::Arg(first + 1)]
}

/// The lower and the upper slot of compare-exchange number `pair`.
fn get_pair_slots(code: &mut GpuKernelBuilder, pair: Reg, bit: Reg, mirrored: Reg) -> [Reg; 2] {
    let one = code.index_constant(1);
    let distance = code.b.prim(Prim::Shl, &[one, bit]);
    let lower_bits = code.b.prim(Prim::Sub, &[distance, one]);
    let within = code.and(pair, lower_bits);
    let above = code.b.prim(Prim::Sub, &[pair, within]);
    let low = code.mul_add(above, 2, within);
    let all_bits = code.b.prim(Prim::Or, &[distance, lower_bits]);
    let flipped = code.b.prim(Prim::Select, &[mirrored, all_bits, distance]);
    [low, code.b.prim(Prim::Xor, &[low, flipped])]
}
