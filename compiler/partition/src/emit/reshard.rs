//! Resharding: converts an array from one sharding to another.

use ferro_ir::{BinaryOp, DType, Error, ReplicaGroups, Value, Values};

use super::SpmdEmitter;
use crate::sharding::count_shards;
use crate::spec::{ShardingSpec, make_replica_groups};
use crate::{MeshAxis, Sharding, collectives};

impl SpmdEmitter<'_> {
    /// Reshards `x` from `from` to `to`. Slices before each collective, to minimise the bytes transferred.
    pub(super) fn reshard(&mut self, mut x: Value, mut from: ShardingSpec, to: &ShardingSpec) -> Result<Value, Error> {
        loop {
            x = self.slice_toward(x, &mut from, to)?;
            let Some(axis) = (0..to.0.len()).find(|&axis| !to.0[axis].starts_with(&from.0[axis])) else { return Ok(x) };
            let common_length = from.0[axis].iter().zip(&to.0[axis]).take_while(|(from, to)| from == to).count();
            let find_move = |start: usize| Some((start, find_target_axis(&from, to, &from.0[axis][start..])?));
            let (start, target) = (common_length..from.0[axis].len()).find_map(find_move).unzip();
            let sub_axes: Vec<MeshAxis> = from.0[axis].drain(start.unwrap_or(common_length)..).collect();
            let groups = self.get_groups(&sub_axes);
            x = match target {
                Some(target) => {
                    from.0[target].extend(sub_axes);
                    collectives::all_to_all(self.b, x, target, axis, groups)?
                }
                None => collectives::all_gather(self.b, x, axis, groups)?,
            };
        }
    }

    /// Slices `x` locally along each available sub-axis by which `to` extends `from`, and updates `from`.
    fn slice_toward(&mut self, x: Value, from: &mut ShardingSpec, to: &ShardingSpec) -> Result<Value, Error> {
        let mut sizes = self.b.ty(x).shape.clone();
        let mut starts = Values::new();
        for (axis, size) in sizes.iter_mut().enumerate() {
            let next = to.0[axis].strip_prefix(&*from.0[axis]).unwrap_or_default();
            let sub_axes = &next[..next.iter().take_while(|&&sub_axis| from.is_available(sub_axis)).count()];
            from.0[axis].extend_from_slice(sub_axes);
            *size /= count_shards(sub_axes);
            starts.push(self.emit_shard_offset(sub_axes, *size)?);
        }
        self.b.dynamic_slice(x, &starts, &sizes)
    }

    /// The offset of this device's shard along `sub_axes`, for shards of `size` elements.
    pub(super) fn emit_shard_offset(&mut self, sub_axes: &[MeshAxis], mut size: usize) -> Result<Value, Error> {
        let mut offset = self.b.scalar_int(DType::U64, 0)?;
        for sub_axis in sub_axes.iter().rev() {
            let mut term = self.b.convert(self.device, DType::U64)?;
            for (op, constant) in
                [(BinaryOp::Divide, sub_axis.stride), (BinaryOp::Remainder, sub_axis.size), (BinaryOp::Multiply, size)]
            {
                let constant = self.b.scalar_int(DType::U64, constant as i128)?;
                term = self.b.binary(op, term, constant)?;
            }
            offset = self.b.binary(BinaryOp::Add, offset, term)?;
            size *= sub_axis.size;
        }
        Ok(offset)
    }

    /// Permutes shards from the device order of `sharding` to the default order, or the reverse if `is_inverse`.
    pub(super) fn reorder_devices(&mut self, x: Value, sharding: &Sharding, is_inverse: bool) -> Result<Value, Error> {
        let is_sharded = sharding.open.contains(&true) || count_shards(&sharding.dims.concat()) > 1;
        let Some(order) = sharding.device_order.as_ref().filter(|_| is_sharded) else { return Ok(x) };
        let mut sources = order.clone();
        if is_inverse {
            order.iter().enumerate().for_each(|(mesh_index, &partition)| sources[partition] = mesh_index);
        }
        self.permute_partitions(x, |partition| sources[partition])
    }

    /// Emits a collective permute within each replica; `source` maps a partition to the one that it receives from.
    pub(super) fn permute_partitions(&mut self, x: Value, source: impl Fn(usize) -> usize) -> Result<Value, Error> {
        let devices = self.context.request.devices;
        let source = |device: usize| Some(device - device % devices.partitions + source(device % devices.partitions));
        collectives::collective_permute(self.b, x, (0..devices.count()).map(source).collect())
    }

    pub(super) fn get_groups(&self, sub_axes: &[MeshAxis]) -> ReplicaGroups {
        make_replica_groups(sub_axes, self.context.request.devices.count())
    }
}

/// The array axis on which `to` extends `from` by `sub_axes`.
pub(super) fn find_target_axis(from: &ShardingSpec, to: &ShardingSpec, sub_axes: &[MeshAxis]) -> Option<usize> {
    from.0
        .iter()
        .zip(&to.0)
        .position(|(from, to)| to.strip_prefix(&**from).is_some_and(|next| next.starts_with(sub_axes)))
}
