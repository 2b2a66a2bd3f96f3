//! Shardings and shapes as XLA's protobuf messages.

use ferro_ir::{Type, row_major_strides};
use ferro_partition::TileAssignment;
use prost::Message;

const REPLICATED: i32 = 0;
const TUPLE: i32 = 2;
const TILED: i32 = 3;
const TUPLE_SHAPE: u32 = 13;

/// A serialised `OpSharding`.
pub fn encode_sharding(tiling: &TileAssignment) -> Vec<u8> {
    ShardingProto::from_tiling(tiling).encode_to_vec()
}

/// From results of [`encode_sharding`], the only one, or else a serialised `OpSharding` of their tuple.
pub fn join_shardings(mut shardings: Vec<Vec<u8>>) -> Vec<u8> {
    if shardings.len() == 1 {
        return shardings.remove(0);
    }
    let decode = |bytes: &Vec<u8>| ShardingProto::decode(&bytes[..]).expect("`encode_sharding` wrote it");
    let tuple_elements = shardings.iter().map(decode).collect();
    ShardingProto { kind: TUPLE, tuple_elements, ..Default::default() }.encode_to_vec()
}

/// A serialised `ShapeProto` and `OpSharding`: those of the array if there is one, and otherwise those of a tuple.
pub fn encode_arrays(arrays: &[(Type, TileAssignment)]) -> Result<[Vec<u8>; 2], String> {
    let shape = |(ty, _): &(Type, TileAssignment)| {
        let element_type = ferro_ffi::to_ffi_data_type(ty.dtype).map_err(|error| error.message)?.0;
        Ok(ShapeProto {
            element_type,
            dims: ty.shape.iter().map(|&extent| extent as u64).collect(),
            tuple_elements: Vec::new(),
        })
    };
    if let [array] = arrays {
        return Ok([shape(array)?.encode_to_vec(), encode_sharding(&array.1)]);
    }
    let tuple_elements = arrays.iter().map(shape).collect::<Result<_, String>>()?;
    let shape = ShapeProto { element_type: TUPLE_SHAPE, dims: Vec::new(), tuple_elements };
    Ok([shape.encode_to_vec(), join_shardings(arrays.iter().map(|(_, tiling)| encode_sharding(tiling)).collect())])
}

/// Decodes the serialised `OpSharding` in `bytes` into a tiling for each of `arrays`.
pub fn decode_tilings(bytes: &[u8], arrays: &[(Type, TileAssignment)]) -> Option<Vec<TileAssignment>> {
    let proto = ShardingProto::decode(bytes).ok()?;
    let tuple_elements = if proto.kind == TUPLE { proto.tuple_elements } else { vec![proto] };
    tuple_elements
        .iter()
        .zip(arrays)
        .map(|(proto, (ty, old))| proto.to_tiling(ty.rank(), old.partitions.len()))
        .collect()
}

#[derive(Message)]
struct ShapeProto {
    #[prost(uint32, tag = "2")]
    element_type: u32,
    #[prost(uint64, repeated, tag = "3")]
    dims: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    tuple_elements: Vec<ShapeProto>,
}

#[derive(Message)]
struct ShardingProto {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, repeated, tag = "3")]
    tiles: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    partitions: Vec<u64>,
    #[prost(message, repeated, tag = "5")]
    tuple_elements: Vec<ShardingProto>,
    /// Whether the last entry of `tiles` is the replication factor.
    #[prost(bool, tag = "6")]
    replicate_on_last_tile_dim: bool,
    /// If `partitions` is empty, it is an iota of this shape, transposed by `iota_permutation`.
    #[prost(uint64, repeated, tag = "9")]
    iota_shape: Vec<u64>,
    #[prost(uint64, repeated, tag = "10")]
    iota_permutation: Vec<u64>,
}

impl ShardingProto {
    fn from_tiling(TileAssignment { tiles, partitions }: &TileAssignment) -> Self {
        let replica_count = partitions.len() / tiles.iter().product::<usize>();
        if replica_count == partitions.len() {
            return Self::default();
        }
        let tiles = tiles
            .iter()
            .chain(Some(&replica_count).filter(|_| replica_count > 1))
            .map(|&device_count| device_count as u64)
            .collect();
        let partitions = partitions.iter().map(|&partition| partition as u64).collect();
        Self { kind: TILED, tiles, partitions, replicate_on_last_tile_dim: replica_count > 1, ..Self::default() }
    }

    fn to_tiling(&self, rank: usize, device_count: usize) -> Option<TileAssignment> {
        let to_usizes = |values: &[u64]| values.iter().map(|&value| value as usize).collect::<Vec<_>>();
        match self.kind {
            REPLICATED => {
                return Some(TileAssignment { tiles: vec![1; rank], partitions: (0..device_count).collect() });
            }
            TILED => {}
            _ => return None,
        }
        let (mut partitions, shape) = (to_usizes(&self.partitions), to_usizes(&self.iota_shape));
        if partitions.is_empty() {
            shape
                .iter()
                .try_fold(1_usize, |product, &size| product.checked_mul(size))
                .filter(|&total| total == device_count)?;
            partitions.push(0);
            for axis in to_usizes(self.iota_permutation.get(..shape.len())?) {
                let (&size, stride) = (shape.get(axis)?, row_major_strides(&shape)[axis]);
                partitions =
                    partitions.iter().flat_map(|first| (0..size).map(move |step| first + step * stride)).collect();
            }
        }
        Some(TileAssignment { tiles: to_usizes(self.tiles.get(..rank)?), partitions })
    }
}

#[cfg(test)]
mod tests {
    use ferro_ir::DType;

    use super::*;

    #[test]
    fn explicit_and_iota_tile_assignments_are_decoded() {
        let tiling = TileAssignment { tiles: vec![2, 1], partitions: vec![0, 2, 1, 3] };
        let arrays = [(Type::new(DType::F32, &[4, 4]), tiling.clone())];
        let iota = [8, 3, 26, 3, 2, 1, 2, 48, 1, 74, 2, 2, 2, 82, 2, 1, 0];
        assert_eq!(decode_tilings(&iota, &arrays), Some(vec![tiling.clone()]));
        assert_eq!(decode_tilings(&encode_sharding(&tiling), &arrays), Some(vec![tiling]));
        assert_eq!(decode_tilings(&iota[..13], &arrays), None);
    }
}
