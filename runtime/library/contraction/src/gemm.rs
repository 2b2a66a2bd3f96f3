//! Blocked GEMM.
//!
//! A `kc` by `nc` block of the right operand stays in L2 while it is multiplied by `MC` by `kc` blocks of the left one. Each
//! task owns a range of the result's rows and columns and packs its own blocks, so tasks never synchronise.

use std::ops::Range;

use ferro_library::matmul::compute_batch_offsets;
use ferro_library::matmul::gemm::{GemmPlan, LhsPacking, MC, RhsPacking};
use ferro_library::packing::{RhsLayout, RhsMatrix};
use ferro_library::partition::{AxisSplit, split_range};
use ferro_simd::CACHE_LINE_BYTES;
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool};

use crate::GemmOutput;
use crate::kernels::{EpilogueArgs, KernelTable, PackArgs};
use crate::macrokernel::{NextBlock, RhsBlock, RowView, run_macrokernel};
use crate::packing::pack_rhs;
use crate::parallel::{run_partitions, split_by_matrix};

/// The largest buffer for accumulators that are kept across `kc` blocks before they are rounded to a narrower result.
const MAX_ACCUMULATOR_BUFFER_BYTES: usize = 1 << 20;

/// A task's scratch buffers for an [`RhsBlock`].
struct RhsBuffers {
    packed: *mut u8,
    compensation: *mut u8,
}

pub struct BlockedGemm {
    plan: GemmPlan,
    kernels: KernelTable,
    output: GemmOutput,
}

impl BlockedGemm {
    pub fn new(plan: GemmPlan, output: GemmOutput) -> Option<Self> {
        Some(Self { kernels: KernelTable::new(plan.spec)?, plan, output })
    }

    /// Computes `rows` by `columns` of the result over `reduction`. If `is_partial`, the result has the accumulator's type.
    ///
    /// # Safety
    /// The ranges are within the plan's extents, `args` are valid for the elements in them, and no other thread accesses
    /// those of the result.
    pub unsafe fn run_task(
        &self,
        args: LibraryArgs<'_>,
        [rows, columns, reduction]: [Range<usize>; 3],
        is_partial: bool,
    ) {
        let GemmPlan { ref matmul, ref spec, kc, nc, lhs_packing, rhs_packing, .. } = self.plan;
        let narrows = spec.narrows() && !is_partial;
        let row_stride = (nc * spec.accumulator_bytes).next_multiple_of(CACHE_LINE_BYTES);
        // Wide accumulators are kept until the last `kc` block, so their buffer limits the rows that are in progress.
        let keeps_accumulators = narrows && reduction.len() > kc;
        let band_rows =
            if keeps_accumulators { (MAX_ACCUMULATOR_BUFFER_BYTES / row_stride).min(matmul.m) } else { matmul.m };
        let (_scratch, [packed_lhs, packed, compensation, accumulators]) = Scratch::with_buffers([
            if lhs_packing == LhsPacking::InPlace { 0 } else { MC * self.get_packed_lhs_row_stride() },
            if rhs_packing == RhsPacking::PerBlock { spec.count_words(kc) * row_stride } else { 0 },
            if spec.arithmetic.needs_compensation() { row_stride } else { 0 },
            if keeps_accumulators { band_rows * row_stride } else { usize::from(narrows) * MC * row_stride },
        ]);
        let (buffers, accumulators) =
            (RhsBuffers { packed, compensation }, RowView { start: accumulators, row_stride });

        let element_bytes = if is_partial { spec.accumulator_bytes } else { spec.result_bytes };
        let result = RowView { start: args.get(2), row_stride: self.output.row_stride * element_bytes };
        for (index, rows) in split_by_matrix(rows, matmul.m) {
            let [a, b] = self.get_operands(args, index);
            for columns in split_range(columns.clone(), nc) {
                let c = result.offset_by(index * matmul.m, columns.start * element_bytes);
                for band in split_range(rows.clone(), band_rows) {
                    for k_block in split_range(reduction.clone(), kc) {
                        let accumulate = self.output.accumulate || k_block.start > reduction.start;
                        // SAFETY: the ranges are within the planned arrays, and the buffers are sized for them above.
                        unsafe {
                            let mut rhs = self.prepare_rhs_block(b, &k_block, &columns, &buffers);
                            let distance = self.find_next_block(&rhs, &reduction);
                            for m_block in split_range(band.clone(), MC) {
                                let c = c.offset_by(m_block.start, 0);
                                let buffer_row = if keeps_accumulators { m_block.start - band.start } else { 0 };
                                let target = if narrows { accumulators.offset_by(buffer_row, 0) } else { c };
                                let lhs = self.prepare_lhs_block(a, &m_block, &k_block, packed_lhs);
                                let (first_row, row_count) = (m_block.start - band.start, band.len());
                                rhs.next = distance.map(|distance| NextBlock { distance, first_row, row_count });
                                run_macrokernel(&self.kernels, lhs, m_block.len(), &rhs, target, accumulate);
                                if narrows && k_block.end == reduction.end {
                                    self.store_results(target, c, m_block.len(), rhs.span.len());
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn get_operands(&self, args: LibraryArgs<'_>, batch_index: usize) -> [*mut u8; 2] {
        let GemmPlan { matmul, spec, packed_batch, .. } = &self.plan;
        let [a, mut b] = compute_batch_offsets(&matmul.batch, batch_index).map(|offset| offset * spec.operand_bytes);
        if self.plan.rhs_packing == RhsPacking::Prepacked {
            b = compute_batch_offsets(packed_batch, batch_index)[1];
        }
        [args.get::<u8>(0).wrapping_add(a), args.get::<u8>(1).wrapping_add(b)]
    }

    /// The bytes from `block` to the block after it in a task over `reduction`, if the plan prefetches that.
    fn find_next_block(&self, block: &RhsBlock, reduction: &Range<usize>) -> Option<usize> {
        let GemmPlan { spec, rhs, prefetches_rhs, .. } = &self.plan;
        let shift = spec.arithmetic.rhs_shift();
        prefetches_rhs.then(|| match block.words.end < spec.count_words(reduction.end) {
            true => block.words.len() * (spec.panel_bytes >> shift),
            false => {
                let words_done = block.words.start - spec.count_words(reduction.start);
                ((block.span.len() >> shift) * spec.count_words(rhs.k))
                    .wrapping_sub(words_done * (spec.panel_bytes >> shift))
            }
        })
    }

    fn get_packed_lhs_row_stride(&self) -> usize {
        (self.plan.spec.count_words(self.plan.kc) * self.plan.spec.word_bytes()).next_multiple_of(CACHE_LINE_BYTES)
    }

    unsafe fn prepare_rhs_block(
        &self,
        b: *const u8,
        k_block: &Range<usize>,
        columns: &Range<usize>,
        buffers: &RhsBuffers,
    ) -> RhsBlock {
        let GemmPlan { spec, rhs, .. } = &self.plan;
        let span = columns.start * spec.accumulator_bytes..columns.end * spec.accumulator_bytes;
        let words = spec.count_words(k_block.start)..spec.count_words(k_block.end);
        let (start, layout, span, words) = match self.plan.rhs_packing {
            RhsPacking::InPlace => (b, RhsLayout::InPlace { row_stride: rhs.k_stride }, span, words),
            RhsPacking::Prepacked => (b, RhsLayout::Packed { word_count: spec.count_words(rhs.k) }, span, words),
            RhsPacking::PerBlock => {
                let source = b.wrapping_add(k_block.start * rhs.k_stride + columns.start * rhs.n_stride);
                let matrix = RhsMatrix { k: k_block.len(), n: columns.len(), ..*rhs };
                // SAFETY: `k_block` and `columns` are within the operand, and `buffers.packed` holds a block.
                unsafe { pack_rhs(&self.kernels, &matrix, source, buffers.packed, [0..matrix.k, 0..matrix.n]) };
                let layout = RhsLayout::Packed { word_count: words.len() };
                (buffers.packed.cast_const(), layout, 0..span.len(), 0..words.len())
            }
        };
        let block = RhsBlock { start, layout, span, words, compensation: buffers.compensation, next: None };
        if spec.arithmetic.needs_compensation() {
            let mut zero_word = [0; 4];
            let [zeros, target] =
                [zero_word.as_mut_ptr(), block.compensation].map(|start| RowView { start, row_stride: 0 });
            // SAFETY: `buffers.compensation` holds a row of accumulators, and with a stride of 0 one word makes a row.
            unsafe {
                block.compensation.write_bytes(0, block.span.len());
                run_macrokernel(&self.kernels, (zeros, 0), 1, &block, target, false);
            }
        }
        block
    }

    /// Returns `rows` by `k_block` of the left operand as words, and the stride between the words of a row.
    unsafe fn prepare_lhs_block(
        &self,
        a: *mut u8,
        rows: &Range<usize>,
        k_block: &Range<usize>,
        buffer: *mut u8,
    ) -> (RowView, usize) {
        let GemmPlan { matmul, spec, .. } = &self.plan;
        let word_bytes = spec.word_bytes();
        let [line_stride, k_stride] = matmul.a_strides.map(|stride| stride * spec.operand_bytes);
        let source = RowView { start: a, row_stride: line_stride }.offset_by(rows.start, k_block.start * k_stride);
        let (pack, target_stride, [row_stride, word_stride]) = match self.plan.lhs_packing {
            LhsPacking::InPlace => return (source, if matmul.a_strides[1] == 1 { word_bytes } else { k_stride }),
            LhsPacking::RowMajor => {
                let row_stride = self.get_packed_lhs_row_stride();
                (self.kernels.pack_rows, row_stride, [row_stride, word_bytes])
            }
            LhsPacking::ColumnMajor => (self.kernels.pack_panel, MC * word_bytes, [word_bytes, MC * word_bytes]),
        };
        let (source, line_count, k) = (source.start.cast_const(), rows.len(), k_block.len());
        // SAFETY: `rows` and `k_block` are within the operand, and `buffer` holds `MC` packed rows.
        unsafe { pack(&PackArgs { source, line_count, line_stride, k, k_stride, target: buffer, target_stride }) };
        (RowView { start: buffer, row_stride }, word_stride)
    }

    /// Rounds `row_count` rows of `bytes` of `accumulators` into `c`.
    unsafe fn store_results(&self, accumulators: RowView, c: RowView, row_count: usize, bytes: usize) {
        for row in 0..row_count {
            let [accumulators, result] = [accumulators, c].map(|view| view.offset_by(row, 0).start);
            let args = EpilogueArgs { accumulators, bytes, partition_count: 1, partition_stride: 0, result };
            // SAFETY: both views have `row_count` rows of the same columns.
            unsafe { (self.kernels.store_results)(&args) };
        }
    }
}

/// A GEMM with a dense result, partitioned for this process's threads.
pub struct ParallelGemm {
    gemm: BlockedGemm,
    splits: [AxisSplit; 3],
}

impl ParallelGemm {
    pub fn new(plan: GemmPlan) -> Option<Self> {
        let output = GemmOutput { row_stride: plan.matmul.n, accumulate: false };
        Some(Self {
            splits: plan.partitioning.compute_splits(pool::get_thread_count()),
            gemm: BlockedGemm::new(plan, output)?,
        })
    }
}

impl LibraryKernel for ParallelGemm {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let Self { gemm, splits } = self;
        // SAFETY: `args` are the planned arrays, and the partitions cover each result once.
        unsafe {
            run_partitions(&gemm.kernels, args, splits[0].len * splits[1].len, splits, |args, ranges, is_partial| {
                gemm.run_task(args, ranges, is_partial);
            });
        }
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        self.gemm.plan.row_split.is_some().then_some(self)
    }
}

impl RowKernel for ParallelGemm {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        let matmul = &self.gemm.plan.matmul;
        // SAFETY: a task accesses only `rows` of the left operand and of the result.
        unsafe { self.gemm.run_task(args, [rows, 0..matmul.n, 0..matmul.k], false) }
    }
}
