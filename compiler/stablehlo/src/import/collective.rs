//! StableHLO's collectives among several devices.

use ferro_ir::{Builder, DType, Direction, Literal, ReplicaGroups, Type, Value, Values};
use ferro_partition::DeviceCounts;
use ferro_partition::collectives::{self, all_gather, all_reduce, all_to_all, collective_permute, reduce_scatter};

use super::attrs::{Attrs, NamedAttr};
use super::functions::get_single_region;
use super::sharding::as_sdy_attr;
use super::spmd::SpmdState;
use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};
use crate::tree::{SdyAttr, Tree};

impl<'t> Importer<'t> {
    pub(super) fn import_collective(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let name = node.op.name;
        if name == "collective_permute" {
            return self.permute_arrays(node, &node.operands);
        }
        let combiner = name
            .contains("reduce")
            .then(|| self.import_scalar_region(get_single_region(node.op)?, node))
            .transpose()?;
        let (spmd, b) = self.get_spmd_and_builder();
        let (groups, count) = (get_device_groups(spmd, node)?, spmd.devices.count());
        // An optional last operand gives, for each array, the rank of the root in its group.
        let split = node.operands.split_at_checked(node.result_types.len());
        let (arrays, roots) = split.ok_or_else(|| Error::invalid("there are more results than operands"))?;
        let device = spmd.emit_device_index(b)?;

        let mut results = Values::new();
        for (array_index, (&x, ty)) in arrays.iter().zip(&node.result_types).enumerate() {
            let (x, attrs, groups) = (b.convert(x, ty.dtype)?, node.attrs, groups.clone());
            let root = |b: &mut Builder| match roots.first() {
                Some(&roots) => {
                    b.slice(roots, &[array_index], &[array_index + 1]).and_then(|root| b.reshape(root, &[]))
                }
                None => b.scalar_int(DType::I32, 0),
            };
            results.push(match (name, &combiner) {
                ("all_gather", _) => all_gather(b, x, attrs.get_size("all_gather_dim")?, groups)?,
                ("all_to_all", _) => {
                    all_to_all(b, x, attrs.get_size("split_dimension")?, attrs.get_size("concat_dimension")?, groups)?
                }
                ("all_reduce", Some(combiner)) => all_reduce(b, &[x], combiner, groups, device)?[0],
                ("reduce_scatter", Some(combiner)) => {
                    reduce_scatter(b, x, attrs.get_size("scatter_dimension")?, combiner, groups)?
                }
                ("collective_reduce", Some(combiner)) => {
                    let root = root(b)?;
                    let combined = all_reduce(b, &[x], combiner, groups.clone(), device)?[0];
                    zero_except_at_root(b, combined, root, &groups, device)?
                }
                _ if roots.is_empty() => {
                    let pairs =
                        groups.iter().flat_map(|group| group.iter().map(|&device_index| (group[0], device_index)));
                    collective_permute(b, x, make_source_table(count, pairs))?
                }
                _ => {
                    let (root, size) = (root(b)?, b.ty(x).elements());
                    let row = b.reshape(x, &[1, size])?;
                    let (rows, zero) = (all_gather(b, row, 0, groups)?, b.scalar_int(DType::I32, 0)?);
                    let row = b.dynamic_slice(rows, &[root, zero], &[1, size])?;
                    b.reshape(row, &ty.shape)?
                }
            });
        }
        Ok(results)
    }

    /// Moves `arrays` along the op's `source_target_pairs`.
    pub(super) fn permute_arrays(&mut self, node: &ResolvedOp<'t>, arrays: &[Value]) -> Result<Values> {
        let (spmd, b) = self.get_spmd_and_builder();
        let pairs = get_device_groups(spmd, node)?;
        ensure!(pairs.iter().all(|pair| pair.len() == 2), "expected pairs of a source and a target");
        let sources = make_source_table(spmd.devices.count(), pairs.iter().map(|pair| (pair[0], pair[1])));
        arrays.iter().map(|&x| Ok(collective_permute(b, x, sources.clone())?)).collect()
    }
}

/// The fewest devices that have every id in the tables of the program's collectives.
pub fn infer_device_counts<'t>(tree: &'t Tree<'t>) -> DeviceCounts {
    let mut devices = DeviceCounts::ONE;
    for op in tree.iter_ops() {
        let attrs = Attrs::from_op(tree, op);
        let table = attrs.find("source_target_pairs").or_else(|| attrs.find("replica_groups"));
        if let Some(Ok((_, ids))) = table.map(NamedAttr::to_tensor)
            && ids.ty.dtype.is_integer()
        {
            let id_count = (0..ids.ty.elements()).map(|index| ids.get_integer(index) + 1).fold(1, i128::max);
            let has_replica_ids =
                matches!(get_group_mode(op.name, attrs), GroupMode::CrossReplica | GroupMode::CrossReplicaAndPartition);
            let count = if has_replica_ids { &mut devices.replicas } else { &mut devices.partitions };
            *count = (*count).max(id_count as usize);
        }
    }
    devices
}

/// What the ids in the table of a collective denote, by the names of StableHLO's specification.
enum GroupMode {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    FlattenedIds,
}

fn get_group_mode(op_name: &str, attrs: Attrs) -> GroupMode {
    let has_channel = attrs.find("channel_id").is_some_and(|channel| channel.to_integer().is_ok_and(|id| id > 0));
    let is_global = attrs.find("use_global_device_ids").is_some_and(|flag| flag.to_integer().ok() != Some(0));
    match (has_channel, op_name) {
        _ if is_global => GroupMode::FlattenedIds,
        (false, _) => GroupMode::CrossReplica,
        (true, "all_to_all" | "collective_broadcast" | "collective_permute" | "send") => GroupMode::CrossPartition,
        (true, _) => GroupMode::CrossReplicaAndPartition,
    }
}

fn make_source_table(count: usize, pairs: impl Iterator<Item = (usize, usize)>) -> Vec<Option<usize>> {
    let mut sources = vec![None; count];
    pairs.for_each(|(source, target)| sources[target] = Some(source));
    sources
}

/// Returns `x` on the device of rank `root` in each group, and zeros on the others.
fn zero_except_at_root(b: &mut Builder, x: Value, root: Value, groups: &ReplicaGroups, device: Value) -> Result<Value> {
    let mut ranks: Vec<_> = groups.iter().flat_map(|group| group.iter().zip(0_i32..)).collect();
    ranks.sort_unstable();
    let bytes = ranks.iter().flat_map(|(_, rank)| rank.to_le_bytes()).collect();
    let table = b.constant(Literal { ty: Type::new(DType::I32, &[ranks.len()]), bytes })?;
    let rank = b.dynamic_slice(table, &[device], &[1])?;
    let (rank, ty) = (b.reshape(rank, &[])?, b.ty(x).clone());
    let is_root = b.compare(Direction::Eq, rank, root)?;
    let (is_root, zeros) = (b.splat(is_root, &ty.shape)?, b.splat_int(&ty, 0)?);
    Ok(b.select(is_root, x, zeros)?)
}

/// The replica groups or source-target pairs of the op, as device indices. Depending on the op's mode, its table holds
/// replica ids, partition ids or flattened ids.
fn get_device_groups<'t>(spmd: &SpmdState<'t>, node: &ResolvedOp<'t>) -> Result<ReplicaGroups> {
    let (DeviceCounts { replicas, partitions }, name) = (spmd.devices, node.op.name);
    // An entry `e` denotes `width` devices from `e * step`, and the table is repeated at each of `offsets`.
    let (entry_count, step, width, offsets) = match get_group_mode(name, node.attrs) {
        GroupMode::FlattenedIds => (replicas * partitions, 1, 1, (0..1).step_by(1)),
        GroupMode::CrossReplica => (replicas, partitions, 1, (0..partitions).step_by(1)),
        GroupMode::CrossPartition => (partitions, 1, 1, (0..replicas * partitions).step_by(partitions)),
        GroupMode::CrossReplicaAndPartition => (replicas, partitions, partitions, (0..1).step_by(1)),
    };
    let is_permute = matches!(name, "collective_permute" | "send");
    let mut rows =
        parse_id_table(spmd, node.attrs.get(if is_permute { "source_target_pairs" } else { "replica_groups" })?)?;
    if rows.is_empty() && !is_permute {
        rows.push((0..entry_count).collect());
    }
    ensure!(
        rows.iter().flatten().all(|&entry| entry < entry_count),
        "the table has an id that is not below {entry_count}"
    );
    let group = |offset: usize, row: &Vec<usize>| {
        (offset..offset + width).flat_map(|first| row.iter().map(move |entry| first + entry * step)).collect()
    };
    Ok(offsets.flat_map(|offset| rows.iter().map(move |row| group(offset, row))).collect())
}

fn parse_id_table<'t>(spmd: &SpmdState<'t>, attribute: NamedAttr<'t>) -> Result<ReplicaGroups> {
    if let Some(&SdyAttr::Groups { mesh, axes }) = as_sdy_attr(attribute) {
        let mesh = spmd.meshes.parse_mesh(attribute.with_id(mesh))?;
        let mut groups = collectives::make_replica_groups(
            &mesh.resolve_axes(attribute, attribute.with_id(axes).to_item_ids()?)?,
            spmd.devices.partitions,
        );
        if let Some(order) = mesh.order.filter(|order| order.len() == spmd.devices.partitions) {
            groups.iter_mut().flatten().for_each(|device_index| *device_index = order[*device_index]);
        }
        return Ok(groups);
    }
    let (ty, literal) = attribute.to_tensor()?;
    let max_elements = spmd.devices.count().max(2).saturating_pow(2);
    if ty.elements() == 0 {
        return Ok(ReplicaGroups::new());
    } else if ty.rank() != 2 || !ty.dtype.is_integer() || ty.elements() > max_elements {
        return Err(attribute.mismatch_error("a table of devices"));
    }
    // Short groups are padded with -1.
    let entry_count: Vec<i128> =
        (0..ty.elements()).map(|index| literal.get_integer(index % literal.ty.elements())).collect();
    let row = |row: &[i128]| row.iter().filter(|&&entry| entry != -1).map(|&entry| entry as usize).collect();
    Ok(entry_count.chunks(ty.shape[1]).map(row).collect())
}
