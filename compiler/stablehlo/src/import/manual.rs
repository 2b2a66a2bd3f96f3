//! Manual regions whose boundaries are custom calls. GSPMD has them in this form, and so has Shardy in HLO.

use ferro_ir::{OpKind, Values};
use ferro_partition::{MeshAxes, MeshAxis, ShardingAnnotation};
use smallvec::smallvec;

use super::attrs::{Attrs, NamedAttr};
use super::sharding::MeshTable;
use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};
use crate::gspmd::GspmdSharding;
use crate::text::parse_attribute;
use crate::tree::{Attr, SdyAttr, Tree};

impl<'t> Importer<'t> {
    /// `SPMDFullToShardShape` if `enters`, and otherwise `SPMDShardToFullShape`. The sharding of the global array is
    /// that of the constraint before the former, and the attribute of the latter.
    pub(super) fn import_gspmd_boundary(&mut self, node: &ResolvedOp<'t>, enters: bool) -> Result<Values> {
        let ((spmd, b), [x]) = (self.get_spmd_and_builder(), node.get_operands()?);
        let (rank, partitions) = (b.ty(x).rank(), spmd.devices.partitions);
        let mut sharding =
            GspmdSharding::parse(node.attrs.get_string("mhlo.sharding")?)?.to_sharding(rank, partitions)?;
        if enters
            && let Some(&OpKind::ShardingAnnotation { entry, .. }) = b.func().def(x).map(|op| &op.kind)
            && let ShardingAnnotation::Constraint(constraint) = &spmd.annotations[entry]
        {
            sharding = constraint.clone();
        }
        let axes = sharding.dims.iter().flatten().copied().collect();
        Ok(smallvec![spmd.emit_manual_boundary(b, x, sharding, &complete_axes(axes, partitions), enters)?])
    }

    /// `xla.sdy.GlobalToLocalShape` if `enters`, and otherwise `xla.sdy.LocalToGlobalShape`. Their attributes and the
    /// module's meshes are strings among the frontend attributes.
    pub(super) fn import_sdy_boundary(&mut self, node: &ResolvedOp<'t>, enters: bool) -> Result<Values> {
        let shardings_name = if enters { "xla.sdy.in_shardings" } else { "xla.sdy.out_shardings" };
        let (module_attrs, mut parsed) = (Attrs::from_op(self.tree, &self.tree.root), Tree::new_module());
        for (attrs, name) in
            [(module_attrs, "xla.sdy.meshes"), (node.attrs, shardings_name), (node.attrs, "xla.sdy.manual_axes")]
        {
            let id = parse_attribute(&mut parsed, get_frontend_attribute(attrs, name)?.unwrap_or("{}"))?;
            parsed.root.properties.push((name, id));
        }
        let (attrs, (spmd, b)) = (Attrs::from_op(&parsed, &parsed.root), self.get_spmd_and_builder());
        let meshes = MeshTable::from_dictionary(attrs.get("xla.sdy.meshes")?, spmd.devices.partitions)?;
        let (shardings, names) = (attrs.get_items(shardings_name)?, attrs.get("xla.sdy.manual_axes")?);
        let operand_count = node.operands.len();
        ensure!(shardings.len() == operand_count, "expected {operand_count} shardings, found {}", shardings.len());
        let convert = |(&x, attribute)| {
            let axes = meshes.get_sharding_mesh(attribute)?.resolve_axes(names, names.to_item_ids()?)?;
            let sharding = meshes.parse_sharding(attribute, b.ty(x).rank())?;
            spmd.emit_manual_boundary(b, x, sharding, &axes, enters)
        };
        node.operands.iter().zip(shardings).map(convert).collect()
    }
}

fn get_frontend_attribute<'t>(attrs: Attrs<'t>, name: &'t str) -> Result<Option<&'t str>> {
    let dictionary = attrs.get_optional("mhlo.frontend_attributes", NamedAttr::to_dictionary)?;
    dictionary.and_then(|dictionary| dictionary.find(name)).map(NamedAttr::to_str).transpose()
}

/// Adds the axes between `axes`, so that together they span all `partitions`.
fn complete_axes(mut axes: MeshAxes, partitions: usize) -> MeshAxes {
    let mut bounds: Vec<usize> = axes.iter().flat_map(|axis| [axis.stride, axis.stride * axis.size]).collect();
    bounds.extend([1, partitions]);
    bounds.sort_unstable();
    let gaps = bounds.chunks(2).map(|pair| MeshAxis { stride: pair[0], size: pair[1] / pair[0] });
    axes.extend(gaps.filter(|gap| gap.size > 1));
    axes
}

/// The number of partitions that the program's manual regions are written for, which is 1 if it has none.
pub fn infer_partition_count<'t>(tree: &'t Tree<'t>) -> Result<usize> {
    const BOUNDARIES: [&str; 3] = ["SPMDShardToFullShape", "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"];
    let has_manual_region = tree.iter_ops().any(|op| match op.name {
        "custom_call" => {
            Attrs::from_op(tree, op).get_string("call_target_name").is_ok_and(|name| BOUNDARIES.contains(&name))
        }
        name => name == "manual_computation",
    });
    if !has_manual_region {
        return Ok(1);
    }
    let mut parsed = Tree::new_module();
    if let Some(meshes) = get_frontend_attribute(Attrs::from_op(tree, &tree.root), "xla.sdy.meshes")? {
        parse_attribute(&mut parsed, meshes)
            .map_err(|error| Error::invalid(format_args!("`xla.sdy.meshes`: {error}")))?;
    }
    Ok(get_max_device_count(tree).max(get_max_device_count(&parsed)))
}

/// The size of the largest mesh or tile assignment among the attributes of `tree`.
fn get_max_device_count(tree: &Tree) -> usize {
    let get_axis_size = |id| match tree.attr(id) {
        Attr::Sdy(axis) if let SdyAttr::MeshAxis { size, .. } = **axis => size as usize,
        _ => 1,
    };
    let count_devices = |attr: &Attr| match attr {
        Attr::Sdy(mesh) if let SdyAttr::Mesh { axes, .. } = &**mesh => {
            axes.iter().copied().map(get_axis_size).fold(1, usize::saturating_mul)
        }
        Attr::String(text)
            if text.starts_with(b"{devices=")
                && let Ok(GspmdSharding::Tiled(tiling)) = GspmdSharding::parse(&String::from_utf8_lossy(text)) =>
        {
            tiling.partitions.len()
        }
        _ => 1,
    };
    tree.attrs.iter().map(count_devices).fold(1, usize::max)
}
