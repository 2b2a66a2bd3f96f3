//! Sharding rules, as in Shardy: an op is an einsum-like loop nest, and each loop (factor) indexes some array axes.

use ferro_ir::Dims;

use crate::sharding::count_shards;
use crate::spec::ShardingSpec;
use crate::{MeshAxes, MeshAxis};

#[derive(Clone, Debug)]
pub struct ShardingRule {
    pub factors: Vec<ShardingFactor>,
    /// For each operand and then each result, the factors of each axis, major to minor. The product of their sizes
    /// divides the extent of the axis.
    pub arrays: Vec<Vec<Dims>>,
}

/// One loop of the op's iteration space.
#[derive(Clone, Copy, Debug)]
pub struct ShardingFactor {
    pub size: usize,
    pub kind: FactorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactorKind {
    /// The factor can be sharded without communication.
    PassThrough,
    /// The factor can be sharded, and the partial results must then be reduced across devices.
    Reduction,
    /// The factor must be replicated to compute the op, but shardings propagate through it.
    NeedReplication,
}

impl ShardingRule {
    /// A rule without factors.
    pub(crate) fn empty(shapes: &[&[usize]]) -> Self {
        Self { factors: Vec::new(), arrays: shapes.iter().map(|shape| vec![Dims::new(); shape.len()]).collect() }
    }

    /// Adds a factor of `size` to each `(array, axis)` in `array_axes`.
    pub(crate) fn add_factor(
        &mut self,
        size: usize,
        role: FactorKind,
        array_axes: impl IntoIterator<Item = (usize, usize)>,
    ) {
        array_axes.into_iter().for_each(|(array, axis)| self.arrays[array][axis].push(self.factors.len()));
        self.factors.push(ShardingFactor { size, kind: role });
    }

    /// Whether the ranks match `shapes`, and the factor sizes of each axis divide its extent.
    pub(crate) fn matches_shapes(&self, shapes: &[&[usize]]) -> bool {
        let divides = |(factors, extent): (&Dims, &usize)| {
            let multiply = |product: usize, &factor: &usize| product.checked_mul(self.factors.get(factor)?.size);
            factors.iter().try_fold(1, multiply).is_some_and(|product| extent.is_multiple_of(product))
        };
        let matches_shape =
            |(axes, shape): (&Vec<Dims>, &&[usize])| axes.len() == shape.len() && axes.iter().zip(*shape).all(divides);
        self.arrays.len() == shapes.len() && self.arrays.iter().zip(shapes).all(matches_shape)
    }

    /// Extends `factor_spec`, which has one entry per factor, with the shardings of `arrays`; earlier arrays win
    /// conflicts. `is_allowed` says whether a kind of factor may be sharded along a sub-axis.
    pub(crate) fn shard_factors<'a>(
        &self,
        mut factor_spec: ShardingSpec,
        arrays: impl IntoIterator<Item = (usize, &'a ShardingSpec)>,
        is_allowed: impl Fn(FactorKind, MeshAxis) -> bool,
    ) -> ShardingSpec {
        for (array, spec) in arrays {
            for (factors, sub_axes) in self.arrays[array].iter().zip(&spec.0) {
                for (factor, sub_axes) in self.distribute_sub_axes(factors, sub_axes) {
                    for &sub_axis in sub_axes.strip_prefix(&*factor_spec.0[factor]).unwrap_or_default() {
                        if !factor_spec.is_available(sub_axis) || !is_allowed(self.factors[factor].kind, sub_axis) {
                            break;
                        }
                        factor_spec.0[factor].push(sub_axis);
                    }
                }
            }
        }
        // A shard is contiguous, so a factor can be sharded only if the more major factors of its axes are fully
        // sharded.
        let find_noncontiguous_factor = |factor_spec: &ShardingSpec| {
            let mut minor_factors = self.arrays.iter().flatten().flat_map(|factors| {
                factors
                    .iter()
                    .skip_while(|&&factor| count_shards(&factor_spec.0[factor]) == self.factors[factor].size)
                    .skip(1)
            });
            minor_factors.find(|&&factor| !factor_spec.0[factor].is_empty()).copied()
        };
        while let Some(factor) = find_noncontiguous_factor(&factor_spec) {
            factor_spec.0[factor].clear();
        }
        factor_spec
    }

    /// The sharding of `array` that `factor_spec` implies.
    pub(crate) fn derive_array_spec(&self, array: usize, factor_spec: &ShardingSpec) -> ShardingSpec {
        let sub_axes = |factors: &Dims| factors.iter().flat_map(|&factor| &factor_spec.0[factor]).copied().collect();
        ShardingSpec(self.arrays[array].iter().map(sub_axes).collect())
    }

    /// The sub-axes along which results are partial.
    pub(crate) fn get_reduction_axes(&self, factor_spec: &ShardingSpec) -> MeshAxes {
        let reduced =
            self.factors.iter().zip(&factor_spec.0).filter(|(factor, _)| factor.kind == FactorKind::Reduction);
        reduced.flat_map(|(_, sub_axes)| sub_axes).copied().collect()
    }

    /// Distributes the `sub_axes` of an array axis over its `factors`, major to minor.
    fn distribute_sub_axes<'a>(
        &self,
        factors: &[usize],
        mut sub_axes: &'a [MeshAxis],
    ) -> impl Iterator<Item = (usize, &'a [MeshAxis])> {
        factors.iter().map(move |&factor| {
            let size = self.factors[factor].size;
            let count =
                (1..=sub_axes.len()).take_while(|&count| size.is_multiple_of(count_shards(&sub_axes[..count]))).count();
            let (assigned, rest) = sub_axes.split_at(count);
            sub_axes = if count_shards(assigned) == size { rest } else { &[] };
            (factor, assigned)
        })
    }
}
