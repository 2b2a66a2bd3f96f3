//! Matmuls in which one operand is a vector.

use std::ops::Range;

use ferro_library::matmul::compute_batch_offsets;
use ferro_library::matmul::gemv::{GemvPlan, MAX_BLOCK_K, MAX_BLOCK_OUTPUTS};
use ferro_library::partition::{AxisSplit, split_range};
use ferro_simd::CACHE_LINE_BYTES;
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, LibraryKernel, pool};

use crate::kernels::{EpilogueArgs, GemvArgs, KernelTable, PackArgs};
use crate::parallel::{run_partitions, split_by_matrix};

pub struct Gemv {
    plan: GemvPlan,
    kernels: KernelTable,
    kernel: unsafe fn(&GemvArgs),
    splits: [AxisSplit; 3],
}

impl Gemv {
    pub fn new(plan: GemvPlan) -> Option<Self> {
        let kernels = KernelTable::new(plan.spec)?;
        let lanewise = kernels.lanewise.as_ref()?;
        let kernel = if plan.is_dot_form { lanewise.gemv_dot } else { lanewise.gemv_axpy };
        Some(Self { splits: plan.partitioning.compute_splits(pool::get_thread_count()), plan, kernels, kernel })
    }

    /// Computes `outputs` over `reduction`. If `is_partial`, the result has the accumulator's type.
    unsafe fn run_task(&self, args: LibraryArgs<'_>, [outputs, _, reduction]: [Range<usize>; 3], is_partial: bool) {
        let Self { plan, kernels, .. } = self;
        let (operand_bytes, accumulator_bytes) = (plan.spec.operand_bytes, plan.spec.accumulator_bytes);
        let buffer_bytes =
            (outputs.len().min(MAX_BLOCK_OUTPUTS) * accumulator_bytes).next_multiple_of(CACHE_LINE_BYTES);
        let (_scratch, [accumulators, packed_vector]) =
            Scratch::with_buffers([2 * buffer_bytes, reduction.len().min(MAX_BLOCK_K) * accumulator_bytes]);
        for (index, outputs) in split_by_matrix(outputs, plan.output_count) {
            let offsets = compute_batch_offsets(&plan.batch, index);
            let get_operand = |arg: usize| args.get::<u8>(arg).wrapping_add(offsets[arg] * operand_bytes).cast_const();
            let (matrix, vector) = (get_operand(plan.matrix_index), get_operand(1 - plan.matrix_index));
            for outputs in split_range(outputs, MAX_BLOCK_OUTPUTS) {
                let bytes = outputs.len() * accumulator_bytes;
                let create_epilogue = |partition_count, result| EpilogueArgs {
                    accumulators,
                    bytes,
                    partition_count,
                    partition_stride: buffer_bytes,
                    result,
                };
                for k_block in split_range(reduction.clone(), MAX_BLOCK_K) {
                    let vector = vector.wrapping_add(k_block.start * plan.vector_stride * operand_bytes);
                    let offset = outputs.start * plan.output_stride + k_block.start * plan.k_stride;
                    let (row_count, row_stride, column_count) = match plan.is_dot_form {
                        true => (outputs.len(), plan.output_stride, k_block.len()),
                        false => (k_block.len(), plan.k_stride, outputs.len()),
                    };
                    let is_first = k_block.start == reduction.start;
                    // SAFETY: the blocks are within the operands, and the scratch holds two blocks of accumulators and
                    // one of the vector.
                    unsafe {
                        (self.kernel)(&GemvArgs {
                            matrix: matrix.wrapping_add(offset * operand_bytes),
                            row_count,
                            row_stride: row_stride * operand_bytes,
                            column_count,
                            prefetches: plan.prefetches,
                            output_count: plan.output_count,
                            vector: self.pack_vector(vector, k_block.len(), packed_vector),
                            accumulators: if is_first { accumulators } else { accumulators.add(buffer_bytes) },
                        });
                        if !is_first {
                            (kernels.store_accumulators)(&create_epilogue(2, accumulators));
                        }
                    }
                }
                let (store, element_bytes) = match is_partial {
                    true => (kernels.store_accumulators, accumulator_bytes),
                    false => (kernels.store_results, plan.spec.result_bytes),
                };
                let result =
                    args.get::<u8>(2).wrapping_add((index * plan.output_count + outputs.start) * element_bytes);
                // SAFETY: no other task writes `outputs`.
                unsafe { store(&create_epilogue(1, result)) };
            }
        }
    }

    /// Returns `k` elements of the vector as contiguous words: `source` if it has that form, or else a copy in `target`.
    unsafe fn pack_vector(&self, source: *const u8, k: usize, target: *mut u8) -> *const u8 {
        if self.plan.vector_stride == 1 && !self.plan.spec.widens() {
            return source;
        }
        let k_stride = self.plan.vector_stride * self.plan.spec.operand_bytes;
        let args = PackArgs { source, line_count: 1, line_stride: 0, k, k_stride, target, target_stride: 0 };
        // SAFETY: `source` has `k` elements, and `target` holds `k` words rounded up to a vector.
        unsafe { (self.kernels.pack_rows)(&args) };
        target
    }
}

impl LibraryKernel for Gemv {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        // SAFETY: `args` are the planned arrays, and the partitions cover each result once.
        unsafe {
            run_partitions(&self.kernels, args, self.splits[0].len, &self.splits, |args, ranges, is_partial| {
                self.run_task(args, ranges, is_partial);
            });
        }
    }
}
