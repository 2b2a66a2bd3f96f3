//! The interface between the scheduler and a back end.

use ferro_ir::{Func, Matmul, Op, StridedCopy};
use ferro_target::{CostTable, Optimizations};

use crate::kernel::Kernel;
use crate::{Arg, BlockStack, Buffer, Buffers, Step, Unsupported};

/// Work for one step. Its arguments are a kernel's parameters, or else its inputs and then its outputs.
pub enum LoweringTask<'a> {
    Kernel(Kernel),
    Matmul(&'a Matmul),
    Copy(&'a StridedCopy),
    /// An op on dense arrays, and the function that contains it.
    Op(&'a Op, &'a Func),
}

/// A contiguous dynamic slice of a loop-invariant array. Its step takes that array, the start index, and a buffer of
/// [`BufferKind::View`](crate::BufferKind::View), whose address it sets to that of the slice.
#[derive(Clone, Copy, Debug)]
pub struct SliceView {
    /// Whether the start is an i64 rather than an i32.
    pub is_start_i64: bool,
    /// The maximum start index, to which the start is clamped.
    pub max_start: usize,
    /// The bytes per unit of the start index.
    pub stride_bytes: usize,
}

pub trait Target {
    type Work;
    type Error: From<Unsupported>;
    /// The fewest rows per chunk of a column reduction. On a CPU, each row is one stream for the hardware prefetcher.
    const MIN_COLUMN_CHUNK_ROWS: usize = 32;

    fn cost_table(&self) -> &CostTable;

    fn optimizations(&self) -> Optimizations;

    /// Whether a library kernel should run a matmul, a copy, a convolution or a scan; the error says why generated code
    /// should. The other tasks have only one form, and go to [`Target::lower`] without this question.
    fn choose_library_kernel(&mut self, task: &LoweringTask<'_>) -> Result<(), &'static str>;

    /// The work for a view, if the target can change the address of a buffer at run time.
    fn lower_view(&self, _: SliceView) -> Option<Self::Work> {
        None
    }

    /// Returns the work for a task, having added any steps that prepare its arguments and changed `args` to match.
    fn lower(
        &mut self,
        task: LoweringTask<'_>,
        args: &mut Vec<Arg>,
        blocks: &mut BlockStack<Self::Work>,
    ) -> Result<Self::Work, Self::Error>;

    /// May reorder and fuse `steps`, before buffer assignment. They are the part of a block between two barriers, or
    /// all of it. `live_out` has the buffers that are read after them.
    fn fuse_block(
        &mut self,
        steps: Vec<Step<Self::Work>>,
        live_out: &[Buffer],
        buffers: &Buffers,
    ) -> Vec<Step<Self::Work>>;
}
