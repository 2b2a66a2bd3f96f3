//! Collectives, and the encodings of their groups.

use ferro_ir::{DType, Type};
use ferro_stablehlo::ensure;
use ferro_stablehlo::gspmd::expand_iota;
use ferro_stablehlo::tree::{Attr, AttrId, ValueId};

use super::ops::get_axis;
use super::{Properties, Translator};
use crate::proto::{IdList, Instruction, MeshGroups, Shape};
use crate::{Error, Result};

impl<'a> Translator<'a> {
    /// `shape` is that of the results, without the context of an asynchronous operation.
    pub fn translate_collective(
        &mut self,
        instruction: &'a Instruction,
        arrays: &[ValueId],
        shape: &Shape,
    ) -> Result<Vec<ValueId>> {
        let mut properties = vec![
            ("channel_id", self.add_integer(instruction.channel_id)),
            ("use_global_device_ids", self.add_integer(instruction.use_global_device_ids)),
            ("replica_groups", self.add_id_table(&list_groups(instruction)?)?),
        ];
        let (name, axis_names): (_, &[_]) = match instruction.opcode.trim_end_matches("-start") {
            "all-gather" => ("all_gather", &["all_gather_dim"]),
            "all-reduce" => ("all_reduce", &[]),
            "all-to-all" if instruction.dimensions.is_empty() => {
                return self.translate_tuple_all_to_all(arrays, properties);
            }
            "all-to-all" => ("all_to_all", &["split_dimension", "concat_dimension"]),
            "reduce-scatter" => ("reduce_scatter", &["scatter_dimension"]),
            "collective-broadcast" => ("collective_broadcast", &[]),
            "collective-reduce" => ("collective_reduce", &[]),
            _ if arrays.len() != shape.count_arrays() => {
                return Err(Error::unsupported("a collective permute of slices"));
            }
            _ => {
                let pairs = instruction.source_target_pairs.iter().map(|pair| vec![pair.source, pair.target]);
                properties.push(("source_target_pairs", self.add_id_table(&Vec::from_iter(pairs))?));
                ("collective_permute", &[])
            }
        };
        for name in axis_names {
            properties.push((name, self.add_integer(get_axis(instruction)?)));
        }
        let types = self.add_types([shape])?;
        let results = self.emit_op(name, arrays, properties, &types)?;
        instruction.called_computation_ids.iter().try_for_each(|&combiner| self.attach_region(combiner, None))?;
        Ok(results)
    }

    /// Each member of a group gets one of `arrays`. They are stacked, so that the members get one row each.
    fn translate_tuple_all_to_all(
        &mut self,
        arrays: &[ValueId],
        mut properties: Properties<'a>,
    ) -> Result<Vec<ValueId>> {
        let ty = self.get_type(*arrays.first().ok_or_else(|| Error::invalid("an operand is missing"))?)?;
        let [row_type, stack_type] = [1, arrays.len()].map(|count| Type::new(ty.dtype, &[count, ty.elements()]));
        let rows = arrays.iter().map(|&x| self.emit_reshape(x, &row_type.shape)).collect::<Result<Vec<_>>>()?;
        let first_axis = self.add_integer(0);
        let stack = self.emit_array_op("concatenate", &rows, vec![("dimension", first_axis)], &stack_type)?;
        properties.extend([("split_dimension", first_axis), ("concat_dimension", first_axis)]);
        let received = self.emit_array_op("all_to_all", &[stack], properties, &stack_type)?;
        let extract_row = |row_index: i64| {
            let properties = vec![
                ("start_indices", self.add_integers([row_index, 0])),
                ("limit_indices", self.add_integers([row_index + 1, ty.elements() as i64])),
                ("strides", self.add_integers([1, 1])),
            ];
            let row = self.emit_array_op("slice", &[received], properties, &row_type)?;
            self.emit_reshape(row, &ty.shape)
        };
        (0..arrays.len() as i64).map(extract_row).collect()
    }

    /// A matrix with a row for each group. Short rows are padded with -1.
    pub fn add_id_table(&mut self, groups: &[Vec<i64>]) -> Result<AttrId> {
        let width = groups.iter().map(Vec::len).max().unwrap_or(0);
        self.reserve_nodes(groups.len().saturating_mul(width))?;
        let ids = groups.iter().flat_map(|group| (0..width).map(|index| group.get(index).copied().unwrap_or(-1)));
        let bytes = ids.flat_map(i64::to_le_bytes).collect();
        Ok(self.tree.add_attr(Attr::Dense { ty: Type::new(DType::I64, &[groups.len(), width]), bytes }))
    }
}

fn list_groups(instruction: &Instruction) -> Result<Vec<Vec<i64>>> {
    let device_list = instruction.device_list.as_deref();
    let iota = instruction.iota_groups.as_deref().or(device_list.and_then(|list| list.iota_groups.as_deref()));
    let (ids, group_size) = match (iota, &instruction.mesh_groups) {
        (Some(iota), _) => (expand_iota(&iota.reshape_dims, &iota.transpose_perm)?, iota.group_size),
        (None, Some(groups)) => order_mesh_devices(groups)?,
        (None, None) => {
            let groups = device_list.map_or(&instruction.replica_groups, |list| &list.replica_groups);
            return Ok(groups.iter().map(|IdList { ids }| ids.clone()).collect());
        }
    };
    ensure!(group_size > 0, "the size of a group is {group_size}");
    Ok(ids.chunks(group_size as usize).map(<[i64]>::to_vec).collect())
}

/// Returns the devices of the mesh with the members of each group adjacent, and the size of a group.
fn order_mesh_devices(MeshGroups { mesh, axes }: &MeshGroups) -> Result<(Vec<i64>, i64)> {
    let sizes: Vec<i64> = mesh.axes.iter().map(|axis| axis.size).collect();
    let mesh_indices = expand_iota(&sizes, &[])?;
    let devices = match &mesh.iota_transform {
        Some(iota) => &expand_iota(&iota.reshape_dims, &iota.transpose_perm)?,
        None if mesh.device_ids.is_empty() => &mesh_indices,
        None => &mesh.device_ids,
    };
    ensure!(devices.len() == mesh_indices.len(), "a mesh of the shape {sizes:?} lists {} devices", devices.len());
    ensure!(axes.len() <= ferro_ir::MAX_RANK, "a group has {} mesh axes", axes.len());
    let (mut strides_and_sizes, mut group_size) = (Vec::new(), 1_i64);
    for axis in axes {
        let index = axis.axis_index as usize;
        let &full_size =
            sizes.get(index).ok_or_else(|| Error::invalid(format_args!("the mesh has no axis {index}")))?;
        let (pre_size, size) = axis.sub_axis.as_ref().map_or((1, full_size), |part| (part.pre_size, part.size));
        let end = pre_size.saturating_mul(size);
        ensure!(pre_size > 0 && size > 0 && full_size % end == 0, "({pre_size}){size} is not a part of {full_size}");
        strides_and_sizes.push((sizes[index + 1..].iter().product::<i64>() * (full_size / end), size));
        group_size = group_size.saturating_mul(size);
    }
    // The key is the mesh index of the group's first member, and then the rank in the group.
    let mut order = mesh_indices.clone();
    order.sort_by_cached_key(|&index| {
        strides_and_sizes.iter().fold((index, 0_i64), |(first, rank), &(stride, size)| {
            let coordinate = index / stride % size;
            (first - coordinate * stride, rank.saturating_mul(size).saturating_add(coordinate))
        })
    });
    Ok((order.into_iter().map(|index| devices[index as usize]).collect(), group_size))
}
