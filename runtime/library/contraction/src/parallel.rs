//! Runs the partitions of a contraction on the thread pool.

use std::ops::Range;

use ferro_library::partition::AxisSplit;
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, pool};

use crate::kernels::{EpilogueArgs, KernelTable};

/// Two cache lines, which the adjacent-line prefetcher fetches together. It prevents false sharing between partitions.
const PARTIAL_RESULT_ALIGNMENT: usize = 128;
/// The minimum number of partial accumulators that a task of the final reduction reads.
const MIN_REDUCTION_TASK_ELEMENTS: usize = 32_768;

/// Splits a range of the rows of a batch of `m`-row matrices, giving each matrix's index and its own range of rows.
pub fn split_by_matrix(rows: Range<usize>, m: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let matrices = if rows.end <= m { 0..1 } else { rows.start / m..rows.end.div_ceil(m) };
    matrices.map(move |index| (index, rows.start.saturating_sub(index * m)..(rows.end - index * m).min(m)))
}

/// Calls `task` with the rows, the columns and the reduction range of each partition of `splits`.
///
/// If the reduction axis is partitioned (split-K), `task` gets a dense buffer of accumulators in place of `args[2]`, and
/// its last argument is true. The buffers are then added in order into the `result_len` elements of `args[2]`.
///
/// # Safety
/// `task` writes every result in its rows and columns, and `args[2]` is valid for writes of `result_len` results.
#[inline]
pub unsafe fn run_partitions(
    kernels: &KernelTable,
    args: LibraryArgs<'_>,
    result_len: usize,
    [rows, columns, reduction]: &[AxisSplit; 3],
    task: impl Fn(LibraryArgs<'_>, [Range<usize>; 3], bool) + Sync,
) {
    let (task_count, partition_count) = (rows.partition_count * columns.partition_count, reduction.partition_count);
    let get_ranges = |index, partition| {
        let (row, column) = (index / columns.partition_count, index % columns.partition_count);
        [rows.get_range(row), columns.get_range(column), reduction.get_range(partition)]
    };
    if partition_count == 1 {
        return pool::parallel_for(task_count, &|index| task(args, get_ranges(index, 0), false));
    }
    let spec = &kernels.spec;
    let partition_stride = (result_len * spec.accumulator_bytes).next_multiple_of(PARTIAL_RESULT_ALIGNMENT);
    let (_scratch, [partial_results]) = Scratch::with_buffers([partition_count * partition_stride]);
    let addresses = [args.get(0), args.get(1), args.get(2), partial_results];
    let args = LibraryArgs(&addresses);
    pool::parallel_for(partition_count * task_count, &|index| {
        let partition = index / task_count;
        let accumulators = args.get::<u8>(3).wrapping_add(partition * partition_stride);
        task(LibraryArgs(&[args.get(0), args.get(1), accumulators]), get_ranges(index % task_count, partition), true);
    });
    pool::parallel_for_ranges(
        result_len,
        (MIN_REDUCTION_TASK_ELEMENTS / partition_count).next_multiple_of(32),
        &|range| {
            let epilogue = EpilogueArgs {
                accumulators: args.get::<u8>(3).wrapping_add(range.start * spec.accumulator_bytes),
                bytes: range.len() * spec.accumulator_bytes,
                partition_count,
                partition_stride,
                result: args.get::<u8>(2).wrapping_add(range.start * spec.result_bytes),
            };
            // SAFETY: every partial result has been written, and the ranges are disjoint.
            unsafe { (kernels.store_results)(&epilogue) };
        },
    );
}
