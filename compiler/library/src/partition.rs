//! The partitioning of a contraction into tasks. *Work* is counted in vector multiply-adds.
//!
//! Partitioning the reduction axis changes rounding, so it is planned from the op's size alone. Partitioning the output
//! changes no result, so it follows the thread count at run time.

use std::ops::Range;

/// The minimum work for which a task on another thread is profitable: about two microseconds.
const MIN_TASK_WORK: usize = 20_000;
/// A thread's work is divided into a few tasks of at least this size, so that other threads can steal from a slow one.
const MIN_STEALABLE_TASK_WORK: usize = 600_000;
const MAX_STEALABLE_TASKS_PER_THREAD: usize = 4;
/// A task is at most about this size, some 50 ms, since a worker can move to another caller only between tasks.
const MAX_TASK_WORK: usize = 300_000_000;
/// The largest result whose reduction axis is partitioned, since each partition needs its own copy of the result.
pub(crate) const MAX_PARTIAL_RESULT_BYTES: usize = 1 << 20;
/// The reduction axis is partitioned as suits the first thread count. It is partitioned further, towards what suits the
/// second, as far as that costs one thread almost nothing.
const REFERENCE_THREAD_COUNTS: [usize; 2] = [2, 64];
/// The limits of that further partitioning: the reduction size and the work of a partition, and all partial results together.
const MIN_PARTITION_REDUCTION_SIZE: usize = 2048;
const MIN_PARTITION_WORK: usize = 4 * MIN_TASK_WORK;
const MAX_TOTAL_PARTIAL_BYTES: usize = 256 << 10;
/// With this many batch elements per task, assigning whole ones unbalances the tasks by at most a quarter.
const MIN_BATCH_ELEMENTS_PER_TASK: usize = 4;

/// The number of tasks for `work` on `thread_count` threads.
#[inline]
pub fn count_tasks(work: usize, thread_count: usize) -> usize {
    let thread_count = thread_count.min(work / MIN_TASK_WORK);
    if thread_count <= 1 {
        return 1;
    }
    let thread_work = work / thread_count;
    let stealable_count = (thread_work / MIN_STEALABLE_TASK_WORK).clamp(1, MAX_STEALABLE_TASKS_PER_THREAD);
    thread_count * stealable_count.max((thread_work / MAX_TASK_WORK).next_power_of_two())
}

/// The rows, the columns and the reduction axis of a contraction, before they are partitioned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskSpace {
    pub axes: [AxisSplit; 3],
    /// The axis whose partitions have the greatest length times weight is split next, which minimises the data that
    /// several tasks read. An axis of weight 0 is not split.
    pub weights: [usize; 3],
    /// The rows are this many equal batch elements.
    pub batch_size: usize,
    pub policy: SplitPolicy,
}

/// How the grains and weights of a [`TaskSpace`] depend on the task count.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SplitPolicy {
    /// Tasks take whole batch elements if that is balanced, and only rows are split if the batch is large enough.
    Gemm,
    /// The reduction axis is split only if the batch is too small, and with `is_dot_form` only if the rows are too few.
    Gemv { is_dot_form: bool },
    /// Tasks take whole batch elements if that is balanced.
    Convolution,
}

impl TaskSpace {
    /// The axes and their weights for `task_count` tasks.
    fn adjust_for_tasks(&self, task_count: usize) -> ([AxisSplit; 3], [usize; 3]) {
        let Self { mut axes, mut weights, batch_size, policy } = *self;
        let rows_per_element = axes[0].len / batch_size;
        if let SplitPolicy::Gemv { is_dot_form } = policy {
            if batch_size >= task_count || (is_dot_form && rows_per_element >= axes[0].grain * task_count) {
                weights[2] = 0;
            }
        } else if batch_size >= MIN_BATCH_ELEMENTS_PER_TASK * task_count || batch_size.is_multiple_of(task_count) {
            axes[0].grain = rows_per_element;
        }
        if matches!(policy, SplitPolicy::Gemm) && batch_size >= task_count {
            weights[0] = usize::MAX;
        }
        (axes, weights)
    }
}

/// The partitioning of a contraction's rows, columns and reduction axis.
#[derive(Clone, Copy, Debug)]
pub struct TaskPartitioning {
    /// The splits that planning assumes. Only that of the reduction axis also holds for every thread count.
    pub reference: [AxisSplit; 3],
    work: usize,
    space: TaskSpace,
}

impl TaskPartitioning {
    /// `result_bytes` is the size of the result in the accumulator's type.
    pub(crate) fn new(space: TaskSpace, work: usize, reduction_size: usize, result_bytes: usize) -> Self {
        let [mut reference, [.., many_threads]] = REFERENCE_THREAD_COUNTS.map(|thread_count| {
            let task_count = count_tasks(work, thread_count);
            let (axes, weights) = space.adjust_for_tasks(task_count);
            split_axes(axes, weights, task_count)
        });
        let cheap_count = (many_threads.partition_count.min(reduction_size / MIN_PARTITION_REDUCTION_SIZE))
            .min(work / MIN_PARTITION_WORK)
            .min(MAX_TOTAL_PARTIAL_BYTES / result_bytes.max(1));
        // A power of two divides evenly among the usual thread counts.
        reference[2].partition_count = reference[2].partition_count.max(1 << cheap_count.max(1).ilog2());
        Self { reference, work, space }
    }

    pub fn compute_splits(&self, thread_count: usize) -> [AxisSplit; 3] {
        let (task_count, reduction) = (count_tasks(self.work, thread_count), self.reference[2]);
        let ([rows, columns, _], [row_weight, column_weight, _]) = self.space.adjust_for_tasks(task_count);
        let output_task_count = task_count.div_ceil(reduction.partition_count);
        split_axes([rows, columns, reduction], [row_weight, column_weight, 0], output_task_count)
    }
}

/// An axis divided into nearly equal partitions, whose bounds are multiples of `grain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisSplit {
    pub len: usize,
    pub grain: usize,
    pub partition_count: usize,
}

impl AxisSplit {
    /// At most `partition_count` partitions, none of them empty.
    #[inline]
    pub fn new(len: usize, grain: usize, partition_count: usize) -> Self {
        Self { len, grain, partition_count: partition_count.clamp(1, len.div_ceil(grain)) }
    }

    #[inline]
    pub fn get_range(&self, index: usize) -> Range<usize> {
        if self.partition_count == 1 {
            return 0..self.len;
        }
        let grain_count = self.len.div_ceil(self.grain);
        let get_bound = |index: usize| (grain_count * index / self.partition_count * self.grain).min(self.len);
        get_bound(index)..get_bound(index + 1)
    }

    /// The length that no partition exceeds.
    pub fn max_len(&self) -> usize {
        (self.len.div_ceil(self.grain).div_ceil(self.partition_count) * self.grain).min(self.len)
    }
}

/// Splits `axes` into about `task_count` tasks, one prime factor at a time. See [`TaskSpace::weights`].
fn split_axes(mut axes: [AxisSplit; 3], weights: [usize; 3], task_count: usize) -> [AxisSplit; 3] {
    let mut remaining = task_count;
    while remaining > 1 {
        let factor = (2..=remaining).find(|&factor| remaining.is_multiple_of(factor)).unwrap_or(remaining);
        let divisible = (0..3).rev().filter(|&axis| weights[axis] > 0 && axes[axis].max_len() > axes[axis].grain);
        let Some(axis) = divisible.max_by_key(|&axis| axes[axis].max_len().saturating_mul(weights[axis])) else {
            break;
        };
        axes[axis] = AxisSplit::new(axes[axis].len, axes[axis].grain, axes[axis].partition_count * factor);
        remaining /= factor;
    }
    axes
}

/// Consecutive ranges of at most `chunk_len` indices that cover `range`.
#[inline]
pub fn split_range(range: Range<usize>, chunk_len: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let chunk = start..range.end.min(start.saturating_add(chunk_len));
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}
