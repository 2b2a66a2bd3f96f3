//! The macrokernel: the loop over the register tiles of one block of the left operand and one of the right.

use std::ops::Range;
use std::ptr::{null, null_mut};

use ferro_library::microkernel::{MAX_MR, ReductionLoop};
use ferro_library::packing::RhsLayout;

use crate::kernels::{KernelTable, MicrokernelArgs, Prefetch};
use crate::packing::split_into_panels;

/// Rows of words or accumulators in memory.
#[derive(Clone, Copy)]
pub struct RowView {
    pub start: *mut u8,
    pub row_stride: usize,
}

impl RowView {
    #[inline]
    pub fn offset_by(self, row_count: usize, byte_count: usize) -> Self {
        Self { start: self.start.wrapping_add(row_count * self.row_stride + byte_count), ..self }
    }
}

/// A block of the right operand.
pub struct RhsBlock {
    pub start: *const u8,
    pub layout: RhsLayout,
    /// The columns, as a byte range of a row of accumulators.
    pub span: Range<usize>,
    pub words: Range<usize>,
    /// If the arithmetic needs compensation, the result of multiplying a row of zeros by this block.
    pub compensation: *mut u8,
    pub next: Option<NextBlock>,
}

/// A packed block that is prefetched while the current one is multiplied, so that memory and arithmetic overlap.
#[derive(Clone, Copy)]
pub struct NextBlock {
    /// In bytes from the current block.
    pub distance: usize,
    /// The current block multiplies `row_count` rows in all, and the rows of this call start at `first_row` of them.
    pub first_row: usize,
    pub row_count: usize,
}

/// Stores `a * b` in `row_count` rows of `c`, or adds it to them if `accumulate`. `a_stride` is between the words of a row.
///
/// # Safety
/// `a` and `c` have `row_count` rows, with the words and the columns of `b`.
pub unsafe fn run_macrokernel(
    kernels: &KernelTable,
    (a, a_stride): (RowView, usize),
    row_count: usize,
    b: &RhsBlock,
    c: RowView,
    accumulate: bool,
) {
    for panels in split_into_panels(&kernels.microkernels, kernels.spec.vector_bytes, b.layout, b.span.clone()) {
        let k_loop = ReductionLoop { count: b.words.len(), a_stride, b_stride: panels.row_stride };
        let mut tile = MicrokernelArgs {
            a: [null(); MAX_MR],
            c: [null_mut(); MAX_MR],
            row_count: 0,
            b: b.start.wrapping_add(panels.b_offset + b.words.start * panels.row_stride),
            panel_count: panels.panel_count,
            panel_stride: panels.panel_stride,
            tail_bytes: panels.tail_bytes,
            loops: [k_loop, ReductionLoop::UNIT, ReductionLoop::UNIT, ReductionLoop::UNIT],
            compensation: b.compensation.wrapping_add(panels.c_offset - b.span.start),
            prefetch: Prefetch::for_streaming(row_count),
            accumulate,
        };
        let max_mr = panels.microkernels.max_mr;
        let mut start = 0;
        while start < row_count {
            // A tile of one or two rows is bound by latency, so the last two tiles share their rows.
            let remaining = row_count - start;
            let is_last_pair = (max_mr + 1..=max_mr + 2).contains(&remaining);
            tile.row_count = remaining.min(if is_last_pair { max_mr - 2 } else { max_mr });
            for row in 0..MAX_MR {
                tile.a[row] = a.offset_by(start + row, 0).start;
                tile.c[row] = c.offset_by(start + row, panels.c_offset - b.span.start).start;
            }
            if let Some(NextBlock { distance, first_row, row_count }) = b.next {
                let rows = first_row + start..first_row + start + tile.row_count;
                tile.prefetch = Prefetch::for_next_panel(distance, &k_loop, rows, row_count);
            }
            // SAFETY: the first `tile.row_count` rows are within `a` and `c`, and the panels are within `b`.
            unsafe { panels.microkernels.run(&tile) };
            start += tile.row_count;
        }
    }
}
