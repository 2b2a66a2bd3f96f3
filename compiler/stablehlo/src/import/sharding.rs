//! Meshes, shardings and sharding rules.

use ferro_partition::{FactorKind, MeshAxes, MeshAxis, Sharding, ShardingFactor, ShardingRule};
use rustc_hash::FxHashMap;

use super::attrs::{Attrs, NamedAttr, to_dims};
use super::functions::get_single_region;
use crate::error::{Error, Result, ensure};
use crate::tree::{Attr, AttrId, SdyAttr, Tree};

/// The meshes of a module, by name.
pub struct MeshTable<'t> {
    by_name: FxHashMap<&'t str, NamedAttr<'t>>,
    partitions: usize,
}

/// A device mesh. One without axes denotes all partitions, or the single partition in `order`.
pub struct Mesh<'t> {
    axes: Vec<(&'t [u8], MeshAxis)>,
    pub order: Option<Vec<usize>>,
}

impl<'t> MeshTable<'t> {
    pub fn new(tree: &'t Tree<'t>, partitions: usize) -> Result<Self> {
        let ops =
            get_single_region(&tree.root)?.ops.iter().filter(|op| op.name == "mesh").map(|op| Attrs::from_op(tree, op));
        let named = ops.map(|attrs| Ok((attrs.get_string("sym_name")?, attrs.get("mesh")?)));
        Ok(Self { by_name: named.collect::<Result<_>>()?, partitions })
    }

    /// `meshes` is a dictionary.
    pub fn from_dictionary(meshes: NamedAttr<'t>, partitions: usize) -> Result<Self> {
        Ok(Self { by_name: meshes.to_dictionary()?.entries().collect::<Result<_>>()?, partitions })
    }

    /// Parses `attribute`, which is an inline mesh or a symbol reference to one.
    pub fn parse_mesh(&self, attribute: NamedAttr<'t>) -> Result<Mesh<'t>> {
        let attribute = attribute.to_str().ok().and_then(|name| self.by_name.get(name).copied()).unwrap_or(attribute);
        let Some(SdyAttr::Mesh { axes: ids, devices }) = as_sdy_attr(attribute) else {
            return Err(attribute.mismatch_error("a mesh"));
        };
        let (mut axes, mut stride, partitions) = (Vec::new(), 1_usize, self.partitions);
        for &id in ids.iter().rev() {
            let Some(&SdyAttr::MeshAxis { name, size }) = as_sdy_attr(attribute.with_id(id)) else {
                return Err(attribute.mismatch_error("a mesh"));
            };
            axes.push((name, MeshAxis { stride, size: size as usize }));
            stride = stride.saturating_mul(size as usize);
        }
        ensure!(
            axes.is_empty() || stride == partitions,
            "a mesh of {stride} devices does not fit {partitions} partitions"
        );
        let order = to_dims(devices)?.into_vec();
        let mut distinct = order.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let is_valid = order.len() == stride && distinct.len() == stride && distinct[stride - 1] < partitions;
        ensure!(order.is_empty() || is_valid, "a mesh does not list {stride} of the {partitions} partitions");
        Ok(Mesh { axes, order: Some(order).filter(|order| !order.is_empty()) })
    }

    /// Parses `attribute` as the sharding of an array with `rank` axes.
    pub fn parse_sharding(&self, attribute: NamedAttr<'t>, rank: usize) -> Result<Sharding> {
        let Some(SdyAttr::Sharding { mesh, dims, unreduced }) = as_sdy_attr(attribute) else {
            return Err(attribute.mismatch_error("a sharding"));
        };
        let mesh = self.parse_mesh(attribute.with_id(*mesh))?;
        if !mesh.resolve_axes(attribute, unreduced)?.is_empty() {
            return Err(Error::unsupported("unreduced shardings"));
        }
        let mut sharding = Sharding::replicated(rank, false);
        ensure!(dims.len() == rank || dims.is_empty(), "a sharding of {} axes does not fit {rank}", dims.len());
        for (axis, &id) in dims.iter().enumerate() {
            let Some(SdyAttr::Dimension { axes, closed }) = as_sdy_attr(attribute.with_id(id)) else {
                return Err(attribute.mismatch_error("a sharding"));
            };
            (sharding.dims[axis], sharding.open[axis]) = (mesh.resolve_axes(attribute, axes)?, !closed);
        }
        sharding.device_order = mesh.order.clone().filter(|_| !mesh.axes.is_empty());
        Ok(sharding)
    }

    /// The mesh of a sharding.
    pub fn get_sharding_mesh(&self, attribute: NamedAttr<'t>) -> Result<Mesh<'t>> {
        let Some(SdyAttr::Sharding { mesh, .. }) = as_sdy_attr(attribute) else {
            return Err(attribute.mismatch_error("a sharding"));
        };
        self.parse_mesh(attribute.with_id(*mesh))
    }

    /// Returns the partition of a maximal (single-device) sharding, and `None` for any other.
    pub fn get_maximal_partition(&self, attribute: NamedAttr<'t>) -> Result<Option<usize>> {
        let Mesh { axes, order } = self.get_sharding_mesh(attribute)?;
        Ok(order.filter(|_| axes.is_empty()).map(|order| order[0]))
    }
}

impl<'t> Mesh<'t> {
    /// Resolves the axis references `ids` within `attribute`, omitting axes of size 1.
    pub fn resolve_axes(&self, attribute: NamedAttr<'t>, ids: &[AttrId]) -> Result<MeshAxes> {
        let mut axes = MeshAxes::new();
        for axis in ids.iter().map(|&id| self.resolve_axis(attribute.with_id(id))) {
            let axis = axis?;
            if axis.size > 1 {
                ensure!(axes.iter().all(|other| other.is_independent(axis)), "an axis of a mesh is named twice");
                axes.push(axis);
            }
        }
        Ok(axes)
    }

    fn resolve_axis(&self, attribute: NamedAttr<'t>) -> Result<MeshAxis> {
        let (name, part) = match as_sdy_attr(attribute) {
            Some(&SdyAttr::Axis { name, sub_axis: part }) => (name, part),
            _ => (attribute.to_str()?.as_bytes(), None),
        };
        let found = self.axes.iter().find(|axis| axis.0 == name).map(|axis| axis.1);
        let full_axis =
            found.ok_or_else(|| Error::invalid(format_args!("the mesh has no axis `{}`", name.escape_ascii())))?;
        match part.map(|id| as_sdy_attr(attribute.with_id(id))) {
            None => Ok(full_axis),
            Some(Some(&SdyAttr::SubAxis { pre_size: before, size }))
                if let end = (before as usize).saturating_mul(size as usize)
                    && full_axis.size.is_multiple_of(end) =>
            {
                Ok(MeshAxis { stride: full_axis.stride * (full_axis.size / end), size: size as usize })
            }
            Some(_) => Err(attribute.mismatch_error("a part of an axis")),
        }
    }
}

/// Parses the sharding rule of a custom op. It only guides propagation; the op's callback partitions it.
pub fn parse_sharding_rule(attribute: NamedAttr) -> Result<ShardingRule> {
    let Some(SdyAttr::Rule { sizes, arrays }) = as_sdy_attr(attribute) else {
        return Err(attribute.mismatch_error("a sharding rule"));
    };
    let factors = |axis: NamedAttr| match as_sdy_attr(axis) {
        Some(SdyAttr::Factors(factors)) => to_dims(factors),
        _ => Err(attribute.mismatch_error("a sharding rule")),
    };
    let arrays = arrays.iter().map(|&id| attribute.with_id(id).to_items()?.into_iter().map(factors).collect());
    let factors =
        to_dims(sizes)?.into_iter().map(|size| ShardingFactor { size, kind: FactorKind::PassThrough }).collect();
    Ok(ShardingRule { factors, arrays: arrays.collect::<Result<_>>()? })
}

pub fn as_sdy_attr<'t>(attribute: NamedAttr<'t>) -> Option<&'t SdyAttr<'t>> {
    if let Attr::Sdy(sdy) = attribute.attr() { Some(sdy) } else { None }
}
