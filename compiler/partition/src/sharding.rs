//! The two input formats for shardings: mesh axes (Shardy) and tile assignments (GSPMD).

use smallvec::SmallVec;

/// A mesh axis or a sub-axis. The coordinate of device `d` on it is `d / stride % size`, so axes of different meshes
/// can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeshAxis {
    pub stride: usize,
    pub size: usize,
}

/// The mesh axes that shard one array axis, major to minor.
pub type MeshAxes = SmallVec<[MeshAxis; 2]>;

impl MeshAxis {
    /// Factorises the axis into sub-axes of prime size, major to minor.
    pub(crate) fn sub_axes(self) -> MeshAxes {
        let (mut sub_axes, mut remaining_size) = (MeshAxes::new(), self.size);
        while let Some(size) = (2..=remaining_size).find(|&size| remaining_size.is_multiple_of(size)) {
            remaining_size /= size;
            sub_axes.push(Self { stride: self.stride * remaining_size, size });
        }
        sub_axes
    }

    /// Whether the two axes are orthogonal: a device's coordinate on one does not constrain that on the other.
    pub fn is_independent(self, other: Self) -> bool {
        self.stride.is_multiple_of(other.stride * other.size) || other.stride.is_multiple_of(self.stride * self.size)
    }
}

/// The number of shards along `axes`.
pub(crate) fn count_shards(axes: &[MeshAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The index of the shard of `device` along `axes`.
pub(crate) fn get_shard_index(axes: &[MeshAxis], device: usize) -> usize {
    axes.iter().fold(0, |shard_index, axis| shard_index * axis.size + device / axis.stride % axis.size)
}

/// The sharding of an array, as the program annotates it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharding {
    /// For each array axis, the mesh axes that shard it.
    pub dims: Vec<MeshAxes>,
    /// For each array axis, whether propagation may shard it further.
    pub open: Vec<bool>,
    /// The partition at each linear index of the mesh; `None` for the identity order.
    pub device_order: Option<Vec<usize>>,
}

impl Sharding {
    /// The replicated sharding, with all axes open or all closed.
    pub fn replicated(rank: usize, open: bool) -> Self {
        Self { dims: vec![MeshAxes::new(); rank], open: vec![open; rank], device_order: None }
    }
}

/// A tile assignment: an array as a grid of equal tiles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileAssignment {
    /// The number of tiles along each axis of the array.
    pub tiles: Vec<usize>,
    /// For each tile in row-major order, the partitions that hold it. All tiles have the same replication count.
    pub partitions: Vec<usize>,
}

impl TileAssignment {
    /// `None` unless `partitions` is a permutation of `0..count` and the tile count divides `count`.
    pub fn to_sharding(&self, count: usize) -> Option<Sharding> {
        let mut sorted = self.partitions.clone();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..count) {
            return None;
        }
        let (mut grid, mut stride) = (Sharding::replicated(self.tiles.len(), false), count);
        for (axes, &size) in grid.dims.iter_mut().zip(&self.tiles) {
            stride = stride.is_multiple_of(size).then(|| stride / size)?;
            axes.push(MeshAxis { stride, size });
        }
        let dims: Option<Vec<MeshAxes>> = grid.dims.iter().map(|axes| self.infer_mesh_axes(axes[0])).collect();
        let matches = |dims: &Vec<MeshAxes>| {
            let (actual, expected) = (dims.concat(), grid.dims.concat());
            (0..count).all(|mesh_index| {
                get_shard_index(&actual, self.partitions[mesh_index]) == get_shard_index(&expected, mesh_index)
            })
        };
        Some(match dims.filter(matches) {
            Some(dims) => Sharding { dims, ..grid },
            None => Sharding { device_order: Some(self.partitions.clone()), ..grid },
        })
    }

    /// Infers the mesh axes that produce the partitions along one axis of the tile grid.
    fn infer_mesh_axes(&self, MeshAxis { stride: mut step, size: mut remaining_size }: MeshAxis) -> Option<MeshAxes> {
        let mut axes = MeshAxes::new();
        while remaining_size > 1 {
            let stride = self.partitions[step];
            let run_length =
                (0..remaining_size).take_while(|&index| self.partitions[index * step] == index * stride).count();
            let size = (2..=run_length).rfind(|&size| remaining_size.is_multiple_of(size))?;
            axes.insert(0, MeshAxis { stride, size });
            (step, remaining_size) = (step * size, remaining_size / size);
        }
        Some(axes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::ShardingSpec;

    fn assert_round_trip(tiles: &[usize], partitions: &[usize]) -> Sharding {
        let tiling = TileAssignment { tiles: tiles.into(), partitions: partitions.into() };
        let sharding = tiling.to_sharding(partitions.len()).unwrap();
        let spec = ShardingSpec::from_dims_exact(&sharding.dims, tiles, partitions.len()).unwrap();
        assert_eq!(spec.to_tiling(partitions.len(), sharding.device_order.as_deref()), tiling);
        sharding
    }

    #[test]
    fn tile_assignments_convert_to_mesh_axes_where_possible() {
        let sharding = assert_round_trip(&[6], &[0, 3, 1, 4, 2, 5]);
        assert_eq!(*sharding.dims[0], [MeshAxis { stride: 1, size: 3 }, MeshAxis { stride: 3, size: 2 }]);
        assert_eq!(assert_round_trip(&[2, 1], &[0, 2, 1, 3]).device_order, None);
        assert_eq!(assert_round_trip(&[2, 2], &[3, 0, 1, 2]).device_order, Some(vec![3, 0, 1, 2]));
    }

    #[test]
    fn invalid_tile_assignments_are_rejected() {
        for (tiles, partitions) in [(2, [0, 0]), (2, [0, 2]), (3, [0, 1]), (0, [0, 1])] {
            assert_eq!(TileAssignment { tiles: vec![tiles], partitions: partitions.into() }.to_sharding(2), None);
        }
    }
}
