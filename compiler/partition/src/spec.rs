//! The partitioner's internal representation of a sharding.

use ferro_ir::{ReplicaGroups, Type};

use crate::sharding::{count_shards, get_shard_index};
use crate::{MeshAxes, MeshAxis, TileAssignment};

/// For each array axis, the mesh sub-axes of prime size that shard it, major to minor. All sub-axes are pairwise
/// independent, and all shards have the same size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardingSpec(pub Vec<MeshAxes>);

impl ShardingSpec {
    pub fn replicated(rank: usize) -> Self {
        Self(vec![MeshAxes::new(); rank])
    }

    /// The longest prefix of each of `dims` that shards `shape` evenly.
    pub fn from_dims_truncated(dims: &[MeshAxes], shape: &[usize], partitions: usize) -> Self {
        let mut spec = Self::replicated(shape.len());
        for (axis, (axes, &extent)) in dims.iter().zip(shape).enumerate() {
            let exists = |axis: &&MeshAxis| partitions.is_multiple_of(axis.stride.saturating_mul(axis.size));
            for sub_axis in axes.iter().take_while(exists).flat_map(|axis| axis.sub_axes()) {
                if !spec.is_available(sub_axis) || !extent.is_multiple_of(count_shards(&spec.0[axis]) * sub_axis.size) {
                    break;
                }
                spec.0[axis].push(sub_axis);
            }
        }
        spec
    }

    pub fn from_dims_exact(dims: &[MeshAxes], shape: &[usize], partitions: usize) -> Option<Self> {
        let spec = Self::from_dims_truncated(dims, shape, partitions);
        let is_complete = spec.0.iter().zip(dims).all(|(sub_axes, axes)| count_shards(sub_axes) == count_shards(axes));
        (is_complete && dims.len() == shape.len()).then_some(spec)
    }

    pub fn sub_axes(&self) -> impl Iterator<Item = MeshAxis> {
        self.0.iter().flatten().copied()
    }

    pub fn is_replicated(&self) -> bool {
        self.sub_axes().next().is_none()
    }

    /// Whether `sub_axis` is independent of all sub-axes in use.
    pub fn is_available(&self, sub_axis: MeshAxis) -> bool {
        self.sub_axes().all(|used| used.is_independent(sub_axis))
    }

    /// Shards each shard further by `inner`.
    pub fn compose(&self, inner: &Self) -> Self {
        Self(self.0.iter().zip(&inner.0).map(|(outer, inner)| outer.iter().chain(inner).copied().collect()).collect())
    }

    pub fn get_shard_type(&self, ty: &Type) -> Type {
        let shape = ty.shape.iter().zip(&self.0).map(|(extent, sub_axes)| extent / count_shards(sub_axes)).collect();
        Type { dtype: ty.dtype, shape }
    }

    /// Estimates the bytes that a device receives when an array of type `ty` is resharded from `self` to `to`.
    pub fn estimate_transfer_bytes(&self, to: &Self, ty: &Type) -> usize {
        if self.0.iter().zip(&to.0).all(|(from, to)| to.starts_with(from)) {
            return 0;
        }
        let common_axes: MeshAxes =
            self.sub_axes().filter(|&sub_axis| to.sub_axes().any(|other| other == sub_axis)).collect();
        ty.bytes() / count_shards(&common_axes)
    }

    pub fn to_tiling(&self, partitions: usize, order: Option<&[usize]>) -> TileAssignment {
        let sub_axes = self.0.concat();
        let make_entry = |mesh_index: usize| {
            (get_shard_index(&sub_axes, mesh_index), order.map_or(mesh_index, |order| order[mesh_index]))
        };
        let mut table: Vec<_> = (0..partitions).map(make_entry).collect();
        table.sort_unstable();
        let tiles = self.0.iter().map(|sub_axes| count_shards(sub_axes)).collect();
        TileAssignment { tiles, partitions: table.into_iter().map(|(_, partition)| partition).collect() }
    }
}

/// Groups of the devices that differ only along the independent `axes`, each ordered by shard index.
pub fn make_replica_groups(axes: &[MeshAxis], devices: usize) -> ReplicaGroups {
    let expand_along = |group: Vec<usize>, axis: &MeshAxis| {
        group.iter().flat_map(|device| (0..axis.size).map(move |step| device + step * axis.stride)).collect()
    };
    let first_devices = (0..devices).filter(|&device| get_shard_index(axes, device) == 0);
    first_devices.map(|first| axes.iter().fold(vec![first], expand_along)).collect()
}
