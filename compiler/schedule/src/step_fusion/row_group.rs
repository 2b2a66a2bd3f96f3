//! Groups of consecutive steps that can run one partition of their rows at a time.

use num_integer::gcd;
use rustc_hash::FxHashMap;

use super::RowPartitioning;
use crate::{Arg, Buffer};

/// Steps in which partition `p` of each depends only on partition `p` of those before it.
#[derive(Default)]
pub struct RowGroup {
    /// For each buffer that a step references: the partitions common to all those steps, and whether one writes it.
    buffers: FxHashMap<Buffer, (usize, bool)>,
    /// 0 while the group is empty.
    partition_count: usize,
}

impl RowGroup {
    /// The partitions that all steps and all written buffers have in common.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// What [`Self::partition_count`] would be with one more step.
    pub fn count_partitions_with(&self, args: &[Arg], rows: &RowPartitioning) -> usize {
        let constraints = args.iter().zip(&rows.args).filter_map(|(arg, partitioning)| {
            let (count, is_written) = self.buffers.get(&arg.buffer).copied().unwrap_or_default();
            // After buffer assignment, a step can read the buffer that it writes through another argument.
            let is_written = is_written || args.iter().any(|other| other.written && other.buffer == arg.buffer);
            is_written.then(|| gcd(count, partitioning.count_contiguous()))
        });
        constraints.fold(gcd(self.partition_count, rows.count), gcd)
    }

    pub fn push(&mut self, args: &[Arg], rows: &RowPartitioning) {
        self.partition_count = self.count_partitions_with(args, rows);
        for (arg, partitioning) in args.iter().zip(&rows.args) {
            let (count, is_written) = self.buffers.entry(arg.buffer).or_default();
            *count = gcd(*count, partitioning.count_contiguous());
            *is_written |= arg.written;
        }
    }

    /// The partitions of `buffer` under all steps; 0 if none references it.
    pub fn count_buffer_partitions(&self, buffer: Buffer) -> usize {
        self.buffers.get(&buffer).map_or(0, |entry| entry.0)
    }

    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    pub fn is_written(&self, buffer: Buffer) -> bool {
        self.buffers.get(&buffer).is_some_and(|entry| entry.1)
    }

    /// Whether a step with `args` references a buffer that the group writes.
    pub fn is_producer_of(&self, args: &[Arg]) -> bool {
        args.iter().any(|arg| self.is_written(arg.buffer))
    }
}
