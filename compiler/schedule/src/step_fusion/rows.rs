//! Dependence analysis of the rows of a step. Every transformation that lets threads run different steps at the same
//! time, without a barrier, requires it.
//!
//! The *rows* of a step are the points of its outermost parallel axes, in row-major order. An array has `n`
//! *partitions* if, with both the rows and the array split into `n` equal ranges, each range of rows accesses only its
//! own range of the array. Any divisor of `n` is then a valid count too, so the counts of several accesses combine by
//! their GCD.

use crate::kernel::{Atom, Index, Kernel};

/// How a step divides into rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowPartitioning {
    pub count: usize,
    /// For each argument of the step.
    pub args: Vec<Partitioning>,
}

/// How one array divides into `count` partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Partitioning {
    pub count: usize,
    /// If set, the array is a stack of slices of this size, such as the outputs of a scan. The data select a slice, and
    /// `count` is the number of partitions of each slice.
    pub slice_bytes: Option<usize>,
}

impl Partitioning {
    pub fn new(count: usize) -> Self {
        Self { count, slice_bytes: None }
    }

    /// The number of partitions of the whole array that are each one contiguous range.
    pub fn count_contiguous(self) -> usize {
        if self.slice_bytes.is_some() { 1 } else { self.count }
    }
}

/// The partitions of an array of `element_count` elements under one access. `row_axes` has the extent and the stride of
/// each axis of the rows, and `get_range(n)` bounds the index, inclusively, where the first `n` of those axes are 0.
pub fn count_partitions(
    row_axes: impl IntoIterator<Item = (usize, i64)>,
    element_count: usize,
    get_range: impl Fn(usize) -> (i64, i64),
) -> usize {
    let (mut partition_count, mut partition_length) = (1, element_count as i64);
    for (axis, (extent, stride)) in row_axes.into_iter().enumerate() {
        let is_contained = || matches!(get_range(axis + 1), (0.., high) if high < stride);
        if stride.saturating_mul(extent as i64) != partition_length || !is_contained() {
            break;
        }
        (partition_count, partition_length) = (partition_count * extent, stride);
    }
    partition_count
}

impl Kernel {
    /// The rows that the first `row_axis_count` axes make up. Those must be parallel.
    pub fn analyze_rows(&self, row_axis_count: usize) -> RowPartitioning {
        let row_count = self.axes[..row_axis_count].iter().map(|axis| axis.extent).product();
        let partition_param = |param: usize| {
            let contiguous = Partitioning::new(self.count_param_partitions(param, row_axis_count, row_count, None));
            let terms = self.list_accesses().filter(|access| access.0 == param).flat_map(|access| &access.1.terms);
            let data_strides =
                terms.filter(|term| matches!(self.atoms[term.0].0, Atom::Clamped(..))).map(|term| term.1);
            let Some(slice_length @ 1..) = data_strides.max().filter(|_| contiguous.count == 1) else {
                return contiguous;
            };
            Partitioning {
                count: self.count_param_partitions(param, row_axis_count, row_count, Some(slice_length)),
                slice_bytes: Some(slice_length as usize * self.params[param].dtype.bytes()),
            }
        };
        RowPartitioning { count: row_count, args: (0..self.params.len()).map(partition_param).collect() }
    }

    fn count_param_partitions(
        &self,
        param: usize,
        row_axis_count: usize,
        row_count: usize,
        slice_length: Option<i64>,
    ) -> usize {
        let element_count = slice_length.map_or(self.params[param].elements, |length| length as usize);
        let accesses = self.list_guarded_accesses().filter(|access| access.0 == param);
        let counts = accesses.map(|(_, index, guard)| {
            let get_range = |fixed_axis_count: usize| {
                let mut remainder: Index = index.clone();
                remainder.terms.retain(|&mut (atom, stride)| {
                    atom >= fixed_axis_count && (atom < self.axes.len() || Some(stride) != slice_length)
                });
                self.compute_guarded_range(&remainder, guard)
            };
            let row_axes = (0..row_axis_count).map(|axis| (self.axes[axis].extent, index.coefficient(axis)));
            count_partitions(row_axes, element_count, get_range)
        });
        counts.fold(num_integer::gcd(row_count, element_count), num_integer::gcd)
    }
}
