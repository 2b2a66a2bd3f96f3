//! Attention: a reduction over the keys of a score array that need never be stored.
//!
//! The scores are any scalar function of query-key dot products, of other arrays and of the indices. That covers masks,
//! biases and soft caps, and also each term of the gradient, whose scores are functions of two dot products.

use crate::{DType, Dims, Precision, Region, complement_axes};

/// The operands are `product_count` pairs of queries and keys, then the values if `reduction` has any, then the
/// *inputs* of `score`. Queries, keys and values are f16, bf16 or f32, and their last axis is a *feature* axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The shape of the scores.
    pub shape: Dims,
    /// For each operand, the axis of the scores that each of its axes indexes, without the feature axis. No queries
    /// have a reduced axis, and the values have them all.
    pub operand_axes: Vec<Dims>,
    /// The same for every result. The other axes of the scores are *reduced*.
    pub result_axes: Dims,
    pub product_count: usize,
    /// A scalar region that returns an f32. It takes the dot product of each pair as an f32, an element of each input,
    /// and an i32 index for each axis of the scores.
    pub score: Region,
    pub reduction: AttentionReduction,
    /// The dtype of the first result.
    pub result: DType,
    /// That of every dot of f32 operands.
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionReduction {
    Maximum,
    Sum,
    /// The sum of the values, each times its score in the dtype of the values. The result has their feature axis.
    Dot,
    /// The `Dot` of the softmax of the scores. Two more results, in f32, are the maximum score and the sum of
    /// `exp(score - maximum)`.
    Softmax,
}

impl Attention {
    pub fn list_reduced_axes(&self) -> Dims {
        complement_axes(self.shape.len(), &[&self.result_axes])
    }

    /// The operand index of the values.
    pub fn get_values_index(&self) -> Option<usize> {
        matches!(self.reduction, AttentionReduction::Dot | AttentionReduction::Softmax)
            .then_some(2 * self.product_count)
    }

    /// The number of operands that have a feature axis, which is also the index of the first input.
    pub fn count_matrices(&self) -> usize {
        2 * self.product_count + usize::from(self.get_values_index().is_some())
    }

    /// The longest result axis that no keys or values have, and the longest reduced axis. At fixed indices of the other
    /// axes, the scores are a matrix over these two.
    pub fn find_matrix_axes(&self) -> Option<[usize; 2]> {
        let keys_and_values = || (1..2 * self.product_count).step_by(2).chain(self.get_values_index());
        let is_query_axis = |axis: &usize| keys_and_values().all(|index| !self.operand_axes[index].contains(axis));
        let query_axis = self.result_axes.iter().copied().filter(is_query_axis).max_by_key(|&axis| self.shape[axis]);
        Some([query_axis?, self.list_reduced_axes().into_iter().max_by_key(|&axis| self.shape[axis])?])
    }
}
