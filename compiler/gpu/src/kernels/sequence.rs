//! A sequence of fused kernels, with the control flow between them, as one GPU kernel.
//!
//! Each thread block runs all statements on its own partition of every array that they write, with a barrier between
//! dependent statements. With many blocks this gives a fused softmax or a batch-parallel loop; with one, a whole small
//! loop.

use std::rc::Rc;

use ferro_codegen::SequenceEmitter;
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{MemoryRef, Reg, Ty};
use ferro_schedule::step_fusion::{Sequence, Statement, visit_statements};
use rustc_hash::FxHashMap;

use super::scan::RowScan;
use super::thread_mapping::ThreadMapping;
use super::{FusedKernel, MIN_BLOCK_THREADS, get_max_block_threads};
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type, split_into_words};
use crate::{GpuInfo, PADDING_BYTES};

/// A block has one thread, and so no barriers, if no kernel reduces and no kernel or copy exceeds these sizes.
const MAX_SINGLE_THREAD_POINTS: usize = 8;
const MAX_SINGLE_THREAD_COPY_BYTES: usize = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BlockSequence {
    /// With several blocks, only the votes of loops depend on the data.
    pub block_count: usize,
    /// The arrays of which each block writes its own full copy.
    pub replicated: Vec<MemoryRef>,
    /// The size of each local is the total over all blocks, except that a replicated local has the size of one copy.
    pub sequence: Sequence<Rc<FusedKernel>>,
}

impl BlockSequence {
    /// The blocks among which a statement that writes `written` is partitioned.
    fn count_partitions(&self, written: impl IntoIterator<Item = MemoryRef>) -> usize {
        if written.into_iter().any(|array| self.replicated.contains(&array)) { 1 } else { self.block_count }
    }

    fn count_kernel_partitions(&self, fused: &FusedKernel, memory: &[MemoryRef]) -> usize {
        self.count_partitions(memory.iter().zip(&fused.kernel.params).filter(|pair| pair.1.written).map(|pair| *pair.0))
    }

    pub(super) fn build_ir(&self, device: &GpuInfo) -> KernelIr {
        let (mut thread_count, mut max_index) = (1, 0);
        visit_statements(&self.sequence.statements, 1.0, &mut |statement, _| match statement {
            Statement::Kernel(fused, memory) => {
                max_index = max_index.max(fused.get_index_bound());
                if let Some(scan) = RowScan::new(fused, device) {
                    let row_count = fused.count_outputs() / self.count_kernel_partitions(fused, memory);
                    let scan_threads = (row_count * scan.group.size).next_power_of_two();
                    thread_count =
                        thread_count.max(scan_threads.clamp(MIN_BLOCK_THREADS, get_max_block_threads(device)));
                } else if fused.is_vote {
                    let vote = FusedKernel::new_vote(fused.rows.count, self.block_count);
                    thread_count = thread_count.max(ThreadMapping::new(&vote, device, Some(self.block_count)).threads);
                } else if fused.count_points() > MAX_SINGLE_THREAD_POINTS || fused.get_reduction_size() > 1 {
                    let partition_count = self.count_kernel_partitions(fused, memory);
                    thread_count = thread_count.max(ThreadMapping::new(fused, device, Some(partition_count)).threads);
                }
            }
            Statement::Copy { bytes, .. } if *bytes / self.block_count > MAX_SINGLE_THREAD_COPY_BYTES => {
                let word_count = (bytes / self.block_count / 4).next_power_of_two();
                thread_count = thread_count.max(word_count.clamp(MIN_BLOCK_THREADS, get_max_block_threads(device)));
            }
            _ => {}
        });
        let mut code = GpuKernelBuilder::new(choose_index_type(max_index), thread_count);
        for (index, &bytes) in (0..).zip(&self.sequence.locals) {
            let partition_count = self.count_partitions([MemoryRef::Local(index)]);
            let local = code.b.allocate_local(if partition_count == 1 {
                bytes
            } else {
                bytes / partition_count + PADDING_BYTES
            });
            code.partitioned_locals.extend((partition_count > 1).then_some((local, bytes / partition_count)));
        }
        let mut emitter = BlockSequenceEmitter { code, device, blocks: self, unsynchronized: FxHashMap::default() };
        emitter.emit_statements(&self.sequence.statements);
        emitter.code.finish(if self.block_count == 1 { "sequence" } else { "rows" }, self.block_count)
    }
}

struct BlockSequenceEmitter<'a> {
    code: GpuKernelBuilder,
    device: &'a GpuInfo,
    blocks: &'a BlockSequence,
    /// The arrays that were accessed since the last barrier, and whether they were written.
    unsynchronized: FxHashMap<MemoryRef, bool>,
}

impl BlockSequenceEmitter<'_> {
    /// Records `accesses`, each an array and whether it is written, after a barrier if they conflict with earlier ones.
    fn record_accesses(&mut self, accesses: impl IntoIterator<Item = (MemoryRef, bool), IntoIter: Clone>) {
        let accesses = accesses.into_iter();
        let is_conflict = |(array, writes)| self.unsynchronized.get(&array).is_some_and(|&written| written || writes);
        if accesses.clone().any(is_conflict) {
            self.emit_barrier();
        }
        accesses.for_each(|(array, writes)| *self.unsynchronized.entry(array).or_default() |= writes);
    }
}

impl SequenceEmitter<Rc<FusedKernel>> for BlockSequenceEmitter<'_> {
    fn builder(&mut self) -> &mut FunctionBuilder {
        &mut self.code.b
    }

    fn emit_kernel(&mut self, fused: &Rc<FusedKernel>, memory: &[MemoryRef]) {
        self.record_accesses(memory.iter().zip(&fused.kernel.params).map(|(&array, param)| (array, param.written)));
        let (code, block_count) = (&mut self.code, self.blocks.block_count);
        let vote = fused.is_vote.then(|| FusedKernel::new_vote(fused.rows.count, block_count));
        let partition_count =
            if fused.is_vote { block_count } else { self.blocks.count_kernel_partitions(fused, memory) };
        if let Some(scan) = RowScan::new(fused, self.device) {
            let partition = if partition_count == 1 { code.index_constant(0) } else { code.block_index() };
            return scan.emit_rows(code, memory, partition, fused.count_outputs() / partition_count);
        }
        ThreadMapping::new(vote.as_ref().unwrap_or(fused), self.device, Some(partition_count)).emit_partition(
            code,
            memory,
            partition_count,
        );
    }

    fn emit_copy(&mut self, from: MemoryRef, to: MemoryRef, bytes: usize, swap: bool) {
        self.record_accesses([(from, swap), (to, true)]);
        let partition_count = self.blocks.count_partitions([from, to]);
        let (ty, element_count) = split_into_words(bytes / partition_count);
        let block = if partition_count == 1 { self.code.index_constant(0) } else { self.code.block_index() };
        self.code.emit_block_stride_loop(element_count, |code, index| {
            let index = code.mul_add(block, element_count, index);
            let values = [from, to].map(|array| code.load(array, index, ty));
            code.store(to, index, values[0]);
            if swap {
                code.store(from, index, values[1]);
            }
        });
    }

    fn emit_scalar_load(&mut self, memory: MemoryRef, ty: Ty) -> Reg {
        self.record_accesses([(memory, false)]);
        let index = self.code.index_constant(0);
        let value = self.code.load(memory, index, ty);
        self.emit_barrier();
        value
    }

    fn begin_loop(&mut self, trip_count: Option<u64>) {
        self.code.begin_loop(trip_count.map(|trip_count| trip_count as usize));
    }

    fn emit_barrier(&mut self) {
        if !std::mem::take(&mut self.unsynchronized).is_empty() {
            self.code.sync_threads();
        }
    }
}
