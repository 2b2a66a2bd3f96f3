//! Top-k by selection.
//!
//! A warp holds a chunk of a row in registers, finds its k-th key by a binary search over the bits, and writes the k
//! best in their original order. That repeats until the candidates of a row fit one chunk, and are sorted.

use ferro_ir::{Class, DType};
use ferro_kernel::code::{MemoryRef, Prim, Reg, Ty};

use super::thread_group::ThreadGroup;
use super::thread_mapping::VECTOR_BYTES;
use super::{MIN_BLOCK_THREADS, RowSort, get_max_block_threads};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

const THREAD_ELEMENTS: usize = 32;
const CHUNK_LENGTH: usize = THREAD_ELEMENTS * MIN_BLOCK_THREADS;
/// A pass keeps at most a quarter of a chunk.
const MAX_K: usize = CHUNK_LENGTH / 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowTopK {
    row_count: usize,
    row_length: usize,
    k: usize,
    dtype: DType,
}

/// One launch, on rows of `length` elements or candidates. Candidates are two arrays: keys, smallest for the largest
/// element, and indices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TopKPass {
    /// From the operand if `length` is that of its rows, and otherwise from candidates, to fewer candidates.
    Select { length: usize },
    /// From the operand and the indices of the sorted candidates, to both results.
    Gather { length: usize },
}

impl RowTopK {
    /// `None` if sorting the rows of an operand of this `shape` is as good, or `dtype` has no simple key.
    pub fn new(dtype: DType, shape: &[usize], k: usize) -> Option<Self> {
        let (&row_length, outer) = shape.split_last()?;
        (row_length > CHUNK_LENGTH && k <= MAX_K && dtype.bits() >= if dtype.is_float() { 16 } else { 8 })
            .then(|| Self { row_count: outer.iter().product(), row_length, k, dtype })
    }

    /// Each selection pass, with the sort of its candidates. Only the last of those is needed.
    pub fn plan_selections(&self) -> Vec<(TopKPass, RowSort)> {
        let (mut passes, mut length) = (Vec::new(), self.row_length);
        while length > CHUNK_LENGTH {
            let sort = RowSort {
                row_count: self.row_count,
                row_length: self.count_candidates(length),
                key_type: self.get_key_type(),
            };
            passes.push((TopKPass::Select { length }, sort));
            length = sort.row_length;
        }
        passes
    }

    pub(super) fn build_ir(&self, pass: TopKPass, device: &GpuInfo) -> KernelIr {
        let index_type =
            choose_index_type(self.row_count * (self.row_length + CHUNK_LENGTH) * self.get_key_type().bytes());
        let code = GpuKernelBuilder::new(index_type, get_max_block_threads(device));
        match pass {
            TopKPass::Select { length } => self.build_selection(code, length, device),
            TopKPass::Gather { length } => self.build_gather(code, length),
        }
    }

    fn get_element_type(&self) -> Ty {
        [Ty::I8, Ty::I16, Ty::I32, Ty::I64][self.dtype.bytes().ilog2() as usize]
    }

    fn get_key_type(&self) -> Ty {
        if self.dtype.bits() > 32 { Ty::I64 } else { Ty::I32 }
    }

    fn count_candidates(&self, length: usize) -> usize {
        length / CHUNK_LENGTH * self.k + self.k.min(length % CHUNK_LENGTH)
    }

    fn encode_keys(&self, code: &mut GpuKernelBuilder, elements: Reg) -> Reg {
        let (ty, all_bits) = (self.get_key_type(), self.get_element_type().mask());
        let flipped_bits = code.b.constant(ty, all_bits >> u32::from(self.dtype.class() != Class::Unsigned));
        let bits = code.b.prim(Prim::UCast(ty), &[elements]);
        let (flipped, is_negative) =
            (code.b.prim(Prim::Xor, &[bits, flipped_bits]), code.b.prim(Prim::ULt, &[flipped_bits, bits]));
        if self.dtype.is_float() { code.select(is_negative, bits, flipped) } else { flipped }
    }

    fn build_selection(&self, mut builder: GpuKernelBuilder, length: usize, device: &GpuInfo) -> KernelIr {
        let (code, group, key_type) = (&mut builder, ThreadGroup::new(MIN_BLOCK_THREADS, device), self.get_key_type());
        let (is_first_pass, row_chunks) = (length == self.row_length, length.div_ceil(CHUNK_LENGTH));
        let (chunk_count, block_chunks) = (self.row_count * row_chunks, code.thread_count / group.size);
        let (block, thread) = (code.block_index(), code.thread_index());
        let (local_chunk, rank) = code.div_mod(thread, group.size);
        let chunk = code.mul_add(block, block_chunks, local_chunk);
        let (chunk_exists, chunk) = code.clamp_index(chunk, chunk_count, block_chunks);
        let (row, chunk) = code.div_mod(chunk, row_chunks);
        let thread_in_row = code.mul_add(chunk, group.size, rank);

        // The padding has the largest key and comes last, so it displaces no element.
        let source_type = if is_first_pass { self.get_element_type() } else { key_type };
        let width = 1 << (length | (VECTOR_BYTES / source_type.bytes())).trailing_zeros();
        let (padding, mut keys) = (code.b.constant(key_type, self.get_element_type().mask()), Vec::new());
        for vector in 0..THREAD_ELEMENTS / width {
            let vector = code.index_constant(vector);
            let vector = code.mul_add(thread_in_row, THREAD_ELEMENTS / width, vector);
            let (exists, vector) = code.clamp_index(vector, length / width, CHUNK_LENGTH / width);
            let vector = code.mul_add(row, length / width, vector);
            let index = code.apply_constant(Prim::Mul, vector, width);
            let loaded = code.load_vector(MemoryRef::Arg(0), index, source_type, width);
            let loaded = if is_first_pass { self.encode_keys(code, loaded) } else { loaded };
            let loaded = code.select(exists, loaded, padding);
            keys.extend(code.split_lanes(loaded));
        }
        let count_keys = |code: &mut GpuKernelBuilder, prim: Prim, bound: Reg| {
            keys.iter().fold(code.index_constant(0), |count, &key| {
                let holds = code.b.prim(prim, &[key, bound]);
                code.increment_if(count, holds)
            })
        };
        let inits = [0, 1 << (self.dtype.bits() - 1)].map(|bits| code.b.constant(key_type, bits));
        let threshold = code.emit_counted_register_loop(self.dtype.bits() as usize, &inits, |code, _, state| {
            let (trial, one) = (code.b.prim(Prim::Or, &state), code.b.int(key_type, 1));
            let count = count_keys(code, Prim::ULt, trial);
            let [count] = group.reduce(code, Prim::Add, [count]);
            let is_low = code.apply_constant(Prim::ULt, count, self.k);
            vec![code.select(is_low, trial, state[0]), code.b.prim(Prim::LShr, &[state[1], one])]
        })[0];

        // All keys below the threshold are selected, and the first `tie_quota` that equal it.
        let counts = [Prim::ULt, Prim::Eq].map(|prim| count_keys(code, prim, threshold));
        let ([below_count, mut tie_count], [total_below, _]) = group.scan_counts(code, counts).into();
        let k = code.index_constant(self.k);
        let tie_quota = code.b.prim(Prim::Sub, &[k, total_below]);
        let selected_ties = code.b.prim(Prim::UMin, &[tie_count, tie_quota]);
        let position = code.add(below_count, selected_ties);
        let position = code.mul_add(chunk, self.k, position);
        let mut destination = code.mul_add(row, self.count_candidates(length), position);
        let first_output = if is_first_pass { 1 } else { 2 };
        for (element, &key) in keys.iter().enumerate() {
            let element = code.index_constant(element);
            let column = code.mul_add(thread_in_row, THREAD_ELEMENTS, element);
            let [is_below, is_tie] = [Prim::ULt, Prim::Eq].map(|prim| code.b.prim(prim, &[key, threshold]));
            let has_quota = code.b.prim(Prim::ULt, &[tie_count, tie_quota]);
            let (is_selected, in_row) =
                (code.select(is_tie, has_quota, is_below), code.check_bound(column, length, row_chunks * CHUNK_LENGTH));
            let exists = code.and(chunk_exists, in_row);
            let should_store = code.and(exists, is_selected);
            code.emit_if(should_store, |code| {
                let source = code.mul_add(row, length, column);
                let index = if is_first_pass {
                    code.b.prim(Prim::UCast(Ty::I32), &[column])
                } else {
                    code.load(MemoryRef::Arg(1), source, Ty::I32)
                };
                code.store(MemoryRef::Arg(first_output), destination, key);
                code.store(MemoryRef::Arg(first_output + 1), destination, index);
            });
            (destination, tie_count) =
                (code.increment_if(destination, is_selected), code.increment_if(tie_count, is_tie));
        }
        builder.finish("select", chunk_count.div_ceil(block_chunks))
    }

    fn build_gather(&self, mut code: GpuKernelBuilder, length: usize) -> KernelIr {
        let (result_count, thread_count) = (self.row_count * self.k, code.thread_count);
        let (block, thread) = (code.block_index(), code.thread_index());
        let result = code.mul_add(block, thread_count, thread);
        let exists = code.check_bound(result, result_count, result_count.next_multiple_of(thread_count));
        code.emit_if(exists, |code| {
            let (row, position) = code.div_mod(result, self.k);
            let candidate = code.mul_add(row, length, position);
            let index = code.load(MemoryRef::Arg(1), candidate, Ty::I32);
            let column = code.b.prim(Prim::UCast(code.index_type), &[index]);
            let source = code.mul_add(row, self.row_length, column);
            let element = code.load(MemoryRef::Arg(0), source, self.get_element_type());
            code.store(MemoryRef::Arg(2), result, element);
            code.store(MemoryRef::Arg(3), result, index);
        });
        code.finish("gather_top_k", result_count.div_ceil(thread_count))
    }
}
