//! A call of a program for several devices, on global arrays.

use anyhow::{Context, Result, ensure};
use ferro_ir::{Type, row_major_strides};
use ferro_partition::TileAssignment;
use pjrt::{Argument, Array, Buffer, Execution, LaunchOptions, LoadedExecutable, Shape};

/// The arguments of each device. Every replica has the same ones.
pub struct ShardedCall<'a> {
    executable: &'a LoadedExecutable,
    partition_count: usize,
    arguments: Vec<Vec<Buffer>>,
}

impl<'a> ShardedCall<'a> {
    /// Uploads each device's shard of `arrays`.
    pub fn new(executable: &'a LoadedExecutable, arrays: &[Array]) -> Result<Self> {
        let program = executable.executable()?;
        let partition_count = program.partitions()?;
        let shardings = if partition_count > 1 { program.parameter_shardings()? } else { Vec::new() };
        let devices = executable.devices()?;
        let mut arguments: Vec<Vec<Buffer>> = devices.iter().map(|_| Vec::new()).collect();
        for (index, array) in arrays.iter().enumerate() {
            let global = array.shape();
            let tiling = decode_tiling(shardings.get(index), global, partition_count)?;
            let axes = || global.dims.iter().zip(&tiling.tiles);
            let is_even = axes().all(|(extent, &count)| extent.is_multiple_of(count));
            ensure!(is_even, "input {index} is {global}, which does not divide into {:?} tiles", tiling.tiles);
            let shape = Shape::new(global.dtype, &Vec::from_iter(axes().map(|(extent, count)| extent / count)));
            for (device_index, device) in devices.iter().enumerate() {
                let rows = list_shard_rows(&tiling, &shape, device_index % partition_count)?;
                let bytes = Vec::from_iter(rows.into_iter().map(|row| &array.bytes()[row])).concat();
                arguments[device_index].push(device.upload(pjrt::ArrayView::from_bytes(&bytes, shape.clone())?)?);
            }
        }
        Ok(Self { executable, partition_count, arguments })
    }

    /// Runs the program, and waits for every device.
    pub fn launch(&self) -> Result<Vec<Execution>> {
        let arguments = self.arguments.iter().map(|list| list.iter().map(Argument::from).collect()).collect();
        let executions = self.executable.launch(arguments, LaunchOptions::default())?;
        executions.iter().try_for_each(|execution| execution.done.wait())?;
        Ok(executions)
    }

    /// Runs the program, and assembles each output from its shards. With several replicas, an output has a first axis
    /// for them.
    pub fn compute_outputs(&self) -> Result<Vec<Array>> {
        let (executions, partition_count) = (self.launch()?, self.partition_count);
        let shardings =
            if partition_count > 1 { self.executable.executable()?.output_shardings()? } else { Vec::new() };
        let replica_count = executions.len() / partition_count;
        let assemble = |(index, first): (usize, &Buffer)| {
            let shape = first.shape()?;
            let tiling = decode_tiling(shardings.get(index), &shape, partition_count)?;
            let extents = shape.dims.iter().zip(&tiling.tiles).map(|(extent, count)| extent * count);
            let dims: Vec<usize> = (replica_count > 1).then_some(replica_count).into_iter().chain(extents).collect();
            let global = Shape::new(shape.dtype, &dims);
            let mut bytes = vec![0; global.bytes()];
            let copy_count = partition_count / tiling.tiles.iter().product::<usize>();
            let owners = Vec::from_iter(tiling.partitions.iter().copied().step_by(copy_count.max(1)));
            for (device_index, execution) in executions.iter().enumerate() {
                // The first of the partitions that hold a tile supplies it.
                if !owners.contains(&(device_index % partition_count)) {
                    continue;
                }
                let shard = execution.outputs[index].to_array()?;
                let replica = &mut bytes[device_index / partition_count * (global.bytes() / replica_count)..];
                for (row_index, row) in
                    list_shard_rows(&tiling, &shape, device_index % partition_count)?.into_iter().enumerate()
                {
                    let source = &shard.bytes()[row_index * row.len()..][..row.len()];
                    replica[row].copy_from_slice(source);
                }
            }
            Ok(pjrt::ArrayView::from_bytes(&bytes, global)?.to_array()?)
        };
        executions[0].outputs.iter().enumerate().map(assemble).collect()
    }
}

/// `sharding` is a serialised `xla.OpSharding`. An array without one is replicated.
fn decode_tiling(sharding: Option<&Vec<u8>>, shape: &Shape, partition_count: usize) -> Result<TileAssignment> {
    let replicated = TileAssignment { tiles: vec![1; shape.dims.len()], partitions: (0..partition_count).collect() };
    let arrays = [(Type::new(ferro_ir::DType::U8, &shape.dims), replicated)];
    let tilings = ferro_backend::decode_tilings(sharding.map_or(&[], Vec::as_slice), &arrays);
    tilings.and_then(|tilings| tilings.into_iter().next()).context("the plugin reports a sharding that is not a tiling")
}

/// For each row along the last axis of the shard of `partition`, its byte range in the global array.
fn list_shard_rows(tiling: &TileAssignment, shard: &Shape, partition: usize) -> Result<Vec<std::ops::Range<usize>>> {
    let position = tiling.partitions.iter().position(|&other| other == partition);
    let position = position.with_context(|| format!("partition {partition} has no tile"))?;
    let tile_index = position * tiling.tiles.iter().product::<usize>() / tiling.partitions.len();
    let global_dims: Vec<usize> = shard.dims.iter().zip(&tiling.tiles).map(|(extent, count)| extent * count).collect();
    let (strides, tile_strides) = (row_major_strides(&global_dims), row_major_strides(&tiling.tiles));
    let mut offsets = vec![0];
    for (axis, &extent) in shard.dims.iter().enumerate() {
        let (start, stride) = (tile_index / tile_strides[axis] % tiling.tiles[axis] * extent, strides[axis]);
        let indices = start..start + if axis + 1 == shard.dims.len() { 1 } else { extent };
        offsets = offsets.iter().flat_map(|offset| indices.clone().map(move |index| offset + index * stride)).collect();
    }
    let (element_bytes, row_length) = (shard.dtype.bytes(), shard.dims.last().copied().unwrap_or(1));
    Ok(offsets.into_iter().map(|offset| offset * element_bytes..(offset + row_length) * element_bytes).collect())
}
