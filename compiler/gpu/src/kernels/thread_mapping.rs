//! The general mapping of a fused kernel onto threads: one thread, or one reduction group, per output element.
//!
//! Accesses are coalesced, and vectorised up to 16 bytes. The threads of a reduction group accumulate strided subsets
//! of one reduction, then combine their partial results by warp shuffles and through shared memory, in a fixed order.

use std::ops::Range;

use ferro_codegen::{BodyEmitter, EmitContext, Lanes, LoopState, map_registers};
use ferro_kernel::code::{Access, MemoryRef, Prim, Reg, ThreadExpr, ThreadStmt};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::kernel::{Accumulator, AxisDependences, AxisKind, Index, Kernel, NodeId};

use super::{FusedKernel, MIN_BLOCK_THREADS, floor_power_of_two, get_max_block_threads};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

/// The widest global load or store of one thread: 128 bits.
pub(super) const VECTOR_BYTES: usize = 16;
/// The maximum instructions over all vector lanes of a thread. A longer body is not memory-bound.
pub(super) const MAX_VECTORIZED_INSTRUCTIONS: usize = 800;
/// The minimum points of a vectorised kernel: for a whole grid, and for one block of a sequence. With fewer, occupancy
/// matters more than vectorised accesses.
const MIN_VECTORIZED_ITERATIONS: [usize; 2] = [32 << 10, 512];
/// A trailing axis up to this extent is unrolled in one thread, which computes its invariant values once.
const MAX_UNROLLED_EXTENT: usize = 4;
/// Minimum reduction iterations per thread. `threads_per_output` is reduced until each thread runs at least this many.
const MIN_THREAD_ITERATIONS: usize = 4;
/// The maximum reduction group without shuffles, where one thread combines all partial results. The device's loop limit
/// overrides it.
const MAX_GROUP_THREADS_WITHOUT_SHUFFLES: usize = 32;
/// A reduction's own loop uses at most the device's iteration limit divided by this, leaving the rest for other loops.
const ITERATION_LIMIT_DIVISOR: usize = 4;
/// A multiprocessor is counted as this many full-size blocks: 1,024 resident threads in blocks of 256.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

pub(super) struct ThreadMapping<'a> {
    fused: &'a FusedKernel,
    /// `fused.kernel`, with the reduced axes in memory order.
    kernel: Kernel,
    dependences: AxisDependences,
    /// The vectorised axis, and the vector width.
    lanes: Option<(usize, usize)>,
    /// The size of a reduction group.
    threads_per_output: usize,
    /// Whether the reduced axes are strided in memory, so that consecutive threads work on different outputs.
    is_column_reduction: bool,
    warp_size: usize,
    /// The preferred block size.
    pub threads: usize,
}

/// The outputs of one thread block: `first..first + count`, clipped to `total`.
#[derive(Clone, Copy)]
struct BlockPartition {
    first: Reg,
    count: usize,
    total: usize,
}

impl<'a> ThreadMapping<'a> {
    /// Maps `fused` onto a grid of any size, or onto `block_count` blocks with equal partitions.
    pub fn new(fused: &'a FusedKernel, device: &GpuInfo, block_count: Option<usize>) -> Self {
        let kernel = sort_reduced_axes(&fused.kernel);
        let dependences = kernel.compute_dependences();
        let warp_size = floor_power_of_two(device.warp_size.min(MIN_BLOCK_THREADS));
        let mut mapping = Self {
            fused,
            kernel,
            dependences,
            lanes: None,
            threads_per_output: 1,
            is_column_reduction: false,
            warp_size,
            threads: 0,
        };
        let is_reorderable = (0..mapping.kernel.axes.len()).any(|axis| mapping.kernel.can_vectorize_reduction(axis));
        let innermost_axis = (0..mapping.kernel.axes.len())
            .min_by_key(|&axis| get_reduction_stride(&mapping.kernel, &mapping.dependences, axis));
        mapping.is_column_reduction = innermost_axis.is_none_or(|axis| !mapping.kernel.axes[axis].is_reduction());
        mapping.lanes = mapping.choose_vectorization(block_count, is_reorderable && !mapping.is_column_reduction);

        let (max_threads, output_count) =
            (get_max_block_threads(device), mapping.count_output_vectors() / block_count.unwrap_or(1));
        let adjacent_outputs =
            if mapping.is_column_reduction { output_count.next_power_of_two().min(MIN_BLOCK_THREADS) } else { 1 };
        let accumulator_bytes: usize =
            mapping.kernel.accumulators.iter().map(|accumulator| mapping.kernel.dtype(accumulator.init).bytes()).sum();
        let scratch_bytes = max_threads / if mapping.is_column_reduction { 1 } else { warp_size }
            * accumulator_bytes
            * mapping.get_parallel_lanes();
        if is_reorderable && scratch_bytes <= device.max_shared_bytes / 2 {
            let iteration_count = fused.get_reduction_size() / mapping.get_reduction_lanes();
            let available_threads =
                if block_count.is_some() { max_threads } else { device.resident_threads } / output_count;
            let target_threads = if mapping.is_column_reduction {
                available_threads.min(max_threads / adjacent_outputs)
            } else {
                available_threads.max(MIN_BLOCK_THREADS)
            };
            let target_threads =
                if warp_size == 1 { target_threads.min(MAX_GROUP_THREADS_WITHOUT_SHUFFLES) } else { target_threads };
            let min_threads = device
                .max_loop_iterations
                .map_or(1, |limit| (ITERATION_LIMIT_DIVISOR * iteration_count).div_ceil(limit).next_power_of_two());
            mapping.threads_per_output =
                floor_power_of_two(target_threads.min(iteration_count / MIN_THREAD_ITERATIONS))
                    .max(min_threads)
                    .min(max_threads);
        }
        // Small blocks distribute a small kernel over more multiprocessors.
        let multiprocessor_count = if block_count.is_some() {
            1
        } else {
            device.resident_threads.div_ceil(BLOCKS_PER_MULTIPROCESSOR * max_threads)
        };
        let target_threads = (output_count * mapping.threads_per_output / multiprocessor_count)
            .next_power_of_two()
            .max(mapping.threads_per_output * adjacent_outputs);
        mapping.threads = target_threads.clamp(MIN_BLOCK_THREADS, max_threads);
        mapping
    }

    /// Builds a standalone kernel that runs the serial steps in `steps`.
    pub fn build_ir(&self, memory: &[MemoryRef], steps: Range<usize>) -> KernelIr {
        let mut code = GpuKernelBuilder::new(choose_index_type(self.fused.get_index_bound()), self.threads);
        let (count, block) = (self.threads / self.threads_per_output, code.block_index());
        let partition = BlockPartition {
            first: code.apply_constant(Prim::Mul, block, count),
            count,
            total: self.count_output_vectors(),
        };
        self.emit_block(&mut code, memory, partition, steps);
        let name = match (self.fused.get_reduction_size(), self.is_column_reduction) {
            _ if self.fused.count_serial_points() > 1 => "serial",
            (1, _) => "map",
            (_, true) => "reduce_columns",
            (_, false) => "reduce_rows",
        };
        code.finish(name, self.count_output_vectors().div_ceil(count))
    }

    /// Emits the code for this block's partition, of `block_count` partitions.
    pub fn emit_partition(&self, code: &mut GpuKernelBuilder, memory: &[MemoryRef], block_count: usize) {
        let (count, block) = (
            self.count_output_vectors() / block_count,
            if block_count == 1 { code.index_constant(0) } else { code.block_index() },
        );
        let partition = BlockPartition {
            first: code.apply_constant(Prim::Mul, block, count),
            count,
            total: self.count_output_vectors(),
        };
        self.emit_block(code, memory, partition, 0..self.fused.count_serial_points());
    }

    fn get_reduction_lanes(&self) -> usize {
        self.lanes.filter(|lanes| self.kernel.axes[lanes.0].is_reduction()).map_or(1, |lanes| lanes.1)
    }

    fn get_parallel_lanes(&self) -> usize {
        self.lanes.map_or(1, |lanes| lanes.1) / self.get_reduction_lanes()
    }

    /// The extents of `axes`, counted in vectors.
    fn list_vector_extents(&self, axes: Range<usize>) -> Vec<usize> {
        let get_width = |axis| self.lanes.filter(|lanes| lanes.0 == axis).map_or(1, |lanes| lanes.1);
        axes.map(|axis| self.kernel.axes[axis].extent / get_width(axis)).collect()
    }

    fn count_output_vectors(&self) -> usize {
        self.fused.count_outputs() / self.get_parallel_lanes()
    }

    fn choose_vectorization(&self, block_count: Option<usize>, is_row_reduction: bool) -> Option<(usize, usize)> {
        let (kernel, parallel) = (&self.kernel, self.fused.list_parallel_extents());
        let (output_count, max_width) = (
            self.fused.count_outputs() / block_count.unwrap_or(1),
            MAX_VECTORIZED_INSTRUCTIONS / self.fused.estimate_code_size().max(1),
        );
        let is_profitable = self.fused.count_points() / block_count.unwrap_or(1)
            >= MIN_VECTORIZED_ITERATIONS[usize::from(block_count.is_some())];
        if !is_profitable || self.fused.atomic.is_some() {
            return None;
        }
        if let [_, .., last] = parallel[..]
            && last <= MAX_UNROLLED_EXTENT.min(max_width)
            && output_count.is_multiple_of(last)
            && kernel.can_unroll(parallel.len() - 1)
        {
            return Some((parallel.len() - 1, last));
        }
        let axis = if is_row_reduction { kernel.axes.len() } else { parallel.len() }.checked_sub(1)?;
        let has_enough_outputs = is_row_reduction
            || output_count >= MIN_VECTORIZED_ITERATIONS[usize::from(block_count.is_some())] && kernel.can_unroll(axis);
        let contiguous_accesses =
            kernel.list_accesses().filter(|(_, index)| self.dependences.get_stride(index, axis) == Some(1));
        let bytes = contiguous_accesses
            .map(|(arg, _)| kernel.params[arg].dtype.bytes())
            .max()
            .filter(|_| has_enough_outputs)?;
        let limit = kernel.axes[axis]
            .limit
            .iter()
            .flat_map(|limit| limit.terms.iter().map(|term| term.1).chain([limit.constant]));
        let counts = limit
            .map(|count| count as usize)
            .chain([kernel.axes[axis].extent, if is_row_reduction { 0 } else { output_count }]);
        let max_divisor = 1 << counts.map(usize::trailing_zeros).min()?;
        let width = (VECTOR_BYTES / bytes).min(max_divisor).min(floor_power_of_two(max_width));
        (width > 1).then_some((axis, width))
    }

    fn emit_block(
        &self,
        code: &mut GpuKernelBuilder,
        memory: &[MemoryRef],
        partition: BlockPartition,
        steps: Range<usize>,
    ) {
        code.b.barrier();
        let context = EmitContext {
            kernel: &self.kernel,
            dependences: &self.dependences,
            memory,
            index_type: code.index_type,
            is_native: false,
        };
        let (thread, group_count) = (code.thread_index(), code.thread_count / self.threads_per_output);
        let (group, rank) = match self.is_column_reduction {
            _ if self.threads_per_output == 1 => (thread, code.index_constant(0)),
            true => (
                code.apply_constant(Prim::URem, thread, group_count),
                code.apply_constant(Prim::UDiv, thread, group_count),
            ),
            false => code.div_mod(thread, self.threads_per_output),
        };
        let parallel = self.fused.list_parallel_extents().len();
        code.emit_counted_loop(partition.count.div_ceil(group_count), |code, iteration| {
            let local_index = code.mul_add(iteration, group_count, group);
            let output_index = code.b.prim(Prim::Add, &[partition.first, local_index]);
            let in_partition =
                code.check_bound(local_index, partition.count, partition.count.next_multiple_of(group_count));
            let in_total =
                code.check_bound(output_index, partition.total, partition.total.next_multiple_of(partition.count));
            let exists = code.and(in_partition, in_total);
            if self.threads_per_output == 1 {
                return code.emit_if(exists, |code| {
                    let loop_state = self.extend_indices(code, &LoopState::default(), output_index, parallel);
                    self.emit_single_thread(code, context, &loop_state, steps.clone());
                });
            }
            // Every thread must reach the shuffles and barriers, so an out-of-range thread recomputes the first output.
            let output_index = code.b.prim(Prim::Select, &[exists, output_index, partition.first]);
            let loop_state = self.extend_indices(code, &LoopState::default(), output_index, parallel);
            let partials = self.emit_partial_reduction(code, context, &loop_state, rank);
            let is_leader = code.apply_constant(Prim::Eq, rank, 0);
            let should_store = code.and(exists, is_leader);
            self.emit_group_reduction(code, context, &loop_state, partials, should_store);
        });
    }

    /// Extends `loop_state` with indices for the next `axes` axes, from their row-major `linear_index`.
    fn extend_indices(
        &self,
        code: &mut GpuKernelBuilder,
        loop_state: &LoopState,
        linear_index: Reg,
        axes: usize,
    ) -> LoopState {
        let mut loop_state = loop_state.clone();
        let axes = loop_state.indices.len()..loop_state.indices.len() + axes;
        loop_state.indices.extend(code.delinearize(linear_index, &self.list_vector_extents(axes.clone())));
        if let Some((axis, width)) = self.lanes.filter(|lanes| axes.contains(&lanes.0)) {
            loop_state.indices[axis] = code.apply_constant(Prim::Mul, loop_state.indices[axis], width);
            loop_state.lanes = Some(Lanes { axis, width: width as u32, count: None, collapsed_size: 1 });
        }
        loop_state
    }

    /// Emits all the work of one output in one thread.
    fn emit_single_thread(
        &self,
        code: &mut GpuKernelBuilder,
        context: EmitContext<'_>,
        loop_state: &LoopState,
        steps: Range<usize>,
    ) {
        code.emit_counted_loop(steps.len(), |code, step| {
            let step = code.apply_constant(Prim::Add, step, steps.start);
            let loop_state = self.extend_indices(code, loop_state, step, self.fused.list_serial_extents().len());
            let rank = code.index_constant(0);
            let partials = self.emit_partial_reduction(code, context, &loop_state, rank);
            let mut body = BodyEmitter::new(context, &loop_state, &partials, &[]);
            let Some(prim) = self.fused.atomic else { return body.emit_stores(&mut code.b) };
            let store = &self.kernel.stores[0];
            let value = body.emit_node(&mut code.b, store.value).regs()[0];
            let mask = body.emit_mask(&mut code.b, store.guard);
            let access = body.emit_access(&mut code.b, store.arg, &store.index, mask, 1);
            code.b.thread_stmt(ThreadStmt::Atomic(prim, access, value));
        });
    }

    /// Emits the partial reduction of the thread with `rank` in its group, and returns its accumulators.
    fn emit_partial_reduction(
        &self,
        code: &mut GpuKernelBuilder,
        context: EmitContext<'_>,
        loop_state: &LoopState,
        rank: Reg,
    ) -> Vec<ElementRegs> {
        let inits = emit_accumulator_nodes(code, context, loop_state, &[], &[], |accumulator| accumulator.init);
        let width = self.lanes.map_or(1, |lanes| lanes.1) as u32;
        let inits = map_registers(&inits, |reg| code.b.splat(reg, width));
        let mut partials = self.emit_reduction_loops(code, context, loop_state, rank, inits);
        for half in (0..self.get_reduction_lanes().ilog2()).rev().map(|level| 1 << level) {
            partials = map_registers(&partials, |reg| code.b.splat(reg, 2 * half));
            let [low, high] =
                [0, half].map(|first| map_registers(&partials, |reg| code.b.shuffle(reg, reg, first..first + half)));
            partials = emit_accumulator_nodes(code, context, loop_state, &low, &high, |accumulator| accumulator.merge);
        }
        partials
    }

    /// Emits the reduction loops inside `loop_state`. A reduction group collapses them into one, so that short axes
    /// leave no thread idle.
    fn emit_reduction_loops(
        &self,
        code: &mut GpuKernelBuilder,
        context: EmitContext<'_>,
        loop_state: &LoopState,
        rank: Reg,
        running: Vec<ElementRegs>,
    ) -> Vec<ElementRegs> {
        let (first, all) = (loop_state.indices.len(), self.kernel.axes.len());
        if first == all {
            return emit_accumulator_nodes(code, context, loop_state, &running, &[], |accumulator| accumulator.next);
        }
        let extents = self.list_vector_extents(first..if self.threads_per_output == 1 { first + 1 } else { all });
        let (count, axis) = (extents.iter().product::<usize>(), &self.kernel.axes[first]);
        let mut end = code.index_constant(count);
        if let Some(limit) = &axis.limit {
            let limit = BodyEmitter::new(context, loop_state, &[], &[]).emit_index(&mut code.b, limit, code.index_type);
            let limit = code.apply_constant(Prim::UDiv, limit, axis.extent / extents[0]);
            let limit = code.apply_constant(Prim::UMin, limit, extents[0]);
            end = code.apply_constant(Prim::Mul, limit, count / extents[0]);
        }
        code.emit_strided_loop(
            (rank, end, self.threads_per_output),
            count.div_ceil(self.threads_per_output),
            running,
            |code, linear_index, running| {
                let loop_state = self.extend_indices(code, loop_state, linear_index, extents.len());
                self.emit_reduction_loops(code, context, &loop_state, rank, running)
            },
        )
    }

    /// Combines the partial results of a reduction group. The thread for which `should_store` is true stores the
    /// outputs.
    fn emit_group_reduction(
        &self,
        code: &mut GpuKernelBuilder,
        context: EmitContext<'_>,
        loop_state: &LoopState,
        partials: Vec<ElementRegs>,
        should_store: Reg,
    ) {
        let width = self.get_parallel_lanes();
        let mut partials = map_registers(&partials, |reg| code.b.splat(reg, width as u32));
        let shuffle_width = if self.is_column_reduction { 1 } else { self.warp_size.min(self.threads_per_output) };
        for level in 0..shuffle_width.ilog2() {
            let others = map_registers(&partials, |reg| code.b.thread_expr(ThreadExpr::ShuffleXor(reg, 1 << level)));
            partials =
                emit_accumulator_nodes(code, context, loop_state, &partials, &others, |accumulator| accumulator.merge);
        }
        if shuffle_width == self.threads_per_output {
            return code.emit_if(should_store, |code| {
                BodyEmitter::new(context, loop_state, &partials, &[]).emit_stores(&mut code.b)
            });
        }

        let (thread, entries) = (code.thread_index(), code.thread_count / shuffle_width);
        let registers: Vec<Reg> = partials.iter().flat_map(|total| total.to_storage(&mut code.b)).collect();
        let sizes: Vec<usize> =
            registers.iter().map(|&register| entries * width * code.b.ty(register).bytes()).collect();
        let scratch = code.allocate_scratch(sizes);
        let (entry, lane) = code.div_mod(thread, shuffle_width);
        let is_leader = code.apply_constant(Prim::Eq, lane, 0);
        code.emit_if(is_leader, |code| {
            let index = code.apply_constant(Prim::Mul, entry, width);
            registers.iter().zip(&scratch).for_each(|(&register, &memory)| code.store(memory, index, register));
        });
        code.sync_threads();
        code.emit_if(should_store, |code| {
            let entry_stride = if self.is_column_reduction { code.thread_count / self.threads_per_output } else { 1 };
            let partials = code.emit_fold_loop(
                self.threads_per_output / shuffle_width - 1,
                partials.clone(),
                |code, other, running| {
                    let other = code.apply_constant(Prim::Add, other, 1);
                    let entry = code.mul_add(other, entry_stride, entry);
                    let (index, mut scratch) = (code.apply_constant(Prim::Mul, entry, width), scratch.iter());
                    let load = |total: &ElementRegs| {
                        let (ty, count) = expand::get_storage_type(total.dtype);
                        let make_access = |&memory| Access::dense(memory, index);
                        let registers = scratch.by_ref().take(count).map(make_access);
                        let registers: Vec<Reg> =
                            registers.map(|access| code.b.load_unhoisted(access, ty, width as u32)).collect();
                        ElementRegs::from_storage(&mut code.b, total.dtype, &registers)
                    };
                    let others: Vec<ElementRegs> = partials.iter().map(load).collect();
                    emit_accumulator_nodes(code, context, loop_state, &running, &others, |accumulator| {
                        accumulator.merge
                    })
                },
            );
            BodyEmitter::new(context, loop_state, &partials, &[]).emit_stores(&mut code.b);
        });
        code.sync_threads();
    }
}

fn emit_accumulator_nodes(
    code: &mut GpuKernelBuilder,
    context: EmitContext<'_>,
    loop_state: &LoopState,
    running: &[ElementRegs],
    partials: &[ElementRegs],
    select_node: fn(&Accumulator) -> NodeId,
) -> Vec<ElementRegs> {
    let mut body = BodyEmitter::new(context, loop_state, running, partials);
    context
        .kernel
        .accumulators
        .iter()
        .map(|accumulator| body.emit_node(&mut code.b, select_node(accumulator)))
        .collect()
}

/// The stride along `axis` of the largest array that depends on a reduced axis; `u64::MAX` if it is zero or unknown.
fn get_reduction_stride(kernel: &Kernel, dependences: &AxisDependences, axis: usize) -> u64 {
    let is_reduced = |index: &Index| {
        (0..kernel.axes.len())
            .any(|axis| kernel.axes[axis].is_reduction() && dependences.get_index_axes(index).contains(axis))
    };
    let largest = kernel
        .list_accesses()
        .filter(|access| is_reduced(access.1))
        .max_by_key(|access| kernel.params[access.0].elements);
    let stride = largest.and_then(|(_, index)| dependences.get_stride(index, axis)).filter(|&stride| stride != 0);
    stride.map_or(u64::MAX, i64::unsigned_abs)
}

/// Sorts the reduced axes by decreasing stride, except that an axis with a limit comes first.
fn sort_reduced_axes(kernel: &Kernel) -> Kernel {
    let dependences = kernel.compute_dependences();
    let mut order: Vec<usize> = (0..kernel.axes.len()).collect();
    if let Some(first) = kernel.axes.iter().position(|axis| axis.kind == AxisKind::UnorderedReduction) {
        let get_sort_key = |axis: usize| {
            (kernel.axes[axis].limit.is_none(), std::cmp::Reverse(get_reduction_stride(kernel, &dependences, axis)))
        };
        order[first..].sort_by_key(|&axis| get_sort_key(axis));
    }
    if order.is_sorted() { kernel.clone() } else { kernel.reorder_axes(&order) }
}
