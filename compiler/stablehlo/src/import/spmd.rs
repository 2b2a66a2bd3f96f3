//! Programs for several devices: their sharding ops become annotations for the partitioner.

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, CustomCall, DType, Func, OpKind, Type, Value, Values};
use ferro_partition::{DeviceCounts, ManualSharding, MeshAxes, Sharding, ShardingAnnotation};
use ferro_program::ProgramShardings;
use smallvec::smallvec;

use super::attrs::{Attrs, NamedAttr};
use super::functions::get_single_region;
use super::sharding::{self, MeshTable};
use super::{Importer, ResolvedOp, custom_call, random, signature};
use crate::error::{Error, Result, ensure};
use crate::gspmd::GspmdSharding;
use crate::tree::{Attr, Tree, TreeOp};

/// The importer's state in a program for several devices.
pub struct SpmdState<'t> {
    pub devices: DeviceCounts,
    pub meshes: MeshTable<'t>,
    pub annotations: Vec<ShardingAnnotation>,
    /// The manual axes of the enclosing manual regions.
    manual_axes: MeshAxes,
    /// The number of enclosing manual regions.
    manual_depth: usize,
}

type ImportFn<'t> = fn(&mut Importer<'t>, &ResolvedOp<'t>) -> Result<Values>;

/// Returns the import function for an `op` whose multi-device semantics differ from its single-device ones.
pub fn find_import_fn<'t>(op: &TreeOp) -> Option<ImportFn<'t>> {
    Some(match (op.dialect, op.name) {
        ("sdy", "manual_computation") => Importer::import_manual_computation,
        ("sdy", "sharding_constraint" | "reshard") => Importer::import_sharding_constraint,
        ("sdy", "sharding_group") => Importer::import_sharding_group,
        ("stablehlo", "custom_call") => Importer::import_spmd_custom_call,
        ("stablehlo", "rng") => Importer::import_spmd_rng,
        ("stablehlo", "partition_id" | "replica_id") => Importer::import_device_id,
        ("stablehlo", "all_gather" | "all_reduce" | "all_to_all" | "reduce_scatter")
        | ("stablehlo", "collective_broadcast" | "collective_permute" | "collective_reduce") => {
            Importer::import_collective
        }
        _ => return None,
    })
}

impl<'t> SpmdState<'t> {
    pub fn new(tree: &'t Tree<'t>, devices: DeviceCounts) -> Result<Self> {
        Ok(Self {
            devices,
            meshes: MeshTable::new(tree, devices.partitions)?,
            annotations: Vec::new(),
            manual_axes: MeshAxes::new(),
            manual_depth: 0,
        })
    }

    /// Emits the index of the executing device.
    pub fn emit_device_index(&mut self, b: &mut Builder) -> Result<Value> {
        Ok(b.op1(self.add_annotation(ShardingAnnotation::DeviceId, [Type::scalar(DType::U32)]), &[])?)
    }

    fn add_annotation(&mut self, directive: ShardingAnnotation, results: impl IntoIterator<Item = Type>) -> OpKind {
        self.annotations.push(directive);
        OpKind::ShardingAnnotation { entry: self.annotations.len() - 1, results: results.into_iter().collect() }
    }

    /// Whether the current op is outside every manual region of a partitioned program.
    pub fn has_global_arrays(&self) -> bool {
        self.manual_depth == 0 && self.devices.partitions > 1
    }

    pub fn add_single_partition_call(&mut self, call: Arc<CustomCall>, partition: usize) -> OpKind {
        let results = call.results.clone();
        self.add_annotation(ShardingAnnotation::CallOnPartition { call, partition }, results)
    }

    /// Collects the sharding annotations of `main`, which was imported from `entry`.
    pub fn into_shardings(self, tree: &'t Tree<'t>, entry: &'t TreeOp<'t>, main: &Func) -> Result<ProgramShardings> {
        let (params, results) = signature::parse_signature(tree, entry, main, |attrs| Ok(Some(attrs)))?;
        let parse_all = |attrs: Vec<Option<Attrs<'t>>>, values: &[Value]| {
            let shardings = attrs.into_iter().zip(values);
            shardings.map(|(attrs, &value)| self.parse_io_sharding(attrs, main.ty(value).rank())).collect::<Result<_>>()
        };
        let (params, results) = (parse_all(params, main.params())?, parse_all(results, main.results())?);
        Ok(ProgramShardings { annotations: self.annotations, params, results })
    }

    fn parse_io_sharding(&self, attrs: Option<Attrs<'t>>, rank: usize) -> Result<Sharding> {
        let find = |name| attrs.and_then(|attrs| attrs.find(name));
        if let Some(attribute) = find("sdy.sharding") {
            return self.meshes.parse_sharding(attribute, rank);
        }
        let text = find("mhlo.sharding").map(NamedAttr::to_str).transpose()?.filter(|text| !text.is_empty());
        text.map_or(Ok(GspmdSharding::Unknown), GspmdSharding::parse)?.to_sharding(rank, self.devices.partitions)
    }

    fn emit_constraint(&mut self, b: &mut Builder, x: Value, mut sharding: Sharding) -> Result<Value> {
        let ty = b.ty(x).clone();
        if ty.rank() == 0 {
            return Ok(x);
        }
        sharding.dims.iter_mut().for_each(|axes| axes.retain(|axis| self.is_automatic(*axis)));
        Ok(b.op1(self.add_annotation(ShardingAnnotation::Constraint(sharding), [ty]), &[x])?)
    }

    fn is_automatic(&self, axis: ferro_partition::MeshAxis) -> bool {
        self.manual_axes.iter().all(|manual| manual.is_independent(axis))
    }

    /// Converts `x` from global to local shape if `enters`, and otherwise back, for a manual region over `axes`.
    pub fn emit_manual_boundary(
        &mut self,
        b: &mut Builder,
        mut x: Value,
        mut sharding: Sharding,
        axes: &MeshAxes,
        enters: bool,
    ) -> Result<Value> {
        let mut ty = b.ty(x).clone();
        if ty.rank() == 0 {
            return Ok(x);
        }
        if sharding.device_order.is_some() {
            return Err(Error::unsupported("a manual region on a mesh with its own order of devices"));
        }
        let manual = |dim: &MeshAxes| dim.iter().copied().filter(|axis| axes.contains(axis)).collect();
        let dims: Vec<MeshAxes> = sharding.dims.iter().map(manual).collect();
        for (extent, dim) in ty.shape.iter_mut().zip(&dims) {
            let shard_count: usize = dim.iter().map(|axis| axis.size).product();
            *extent = if enters { *extent / shard_count } else { extent.saturating_mul(shard_count) };
        }
        sharding.dims.iter_mut().for_each(|dim| dim.retain(|axis| !axes.contains(axis)));
        let manual = ManualSharding { dims, axes: axes.clone() };
        if enters {
            x = b.op1(self.add_annotation(ShardingAnnotation::EnterManual(manual), [ty]), &[x])?;
            self.emit_constraint(b, x, sharding)
        } else {
            x = self.emit_constraint(b, x, sharding)?;
            Ok(b.op1(self.add_annotation(ShardingAnnotation::ExitManual(manual), [ty]), &[x])?)
        }
    }
}

impl<'t> Importer<'t> {
    pub(super) fn get_spmd_and_builder(&mut self) -> (&mut SpmdState<'t>, &mut Builder) {
        (self.spmd.as_mut().expect("the program is for several devices"), self.scope.builder())
    }

    fn import_manual_computation(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (inputs, outputs) = (node.attrs.get_items("in_shardings")?, node.attrs.get_items("out_shardings")?);
        ensure!(
            inputs.len() == node.operands.len(),
            "expected {} `in_shardings`, found {}",
            node.operands.len(),
            inputs.len()
        );
        let (spmd, b) = self.get_spmd_and_builder();
        let names = node.attrs.get("manual_axes")?;
        let axes = match inputs.iter().chain(&outputs).next_back() {
            Some(&attribute) => spmd.meshes.get_sharding_mesh(attribute)?.resolve_axes(names, names.to_item_ids()?)?,
            None => MeshAxes::new(),
        };
        let (outer, depth) = (spmd.manual_axes.clone(), spmd.manual_depth);
        spmd.manual_axes.extend(axes.iter().copied());
        spmd.manual_depth += 1;
        let enter = |(&x, &attribute)| {
            let sharding = spmd.meshes.parse_sharding(attribute, b.ty(x).rank())?;
            spmd.emit_manual_boundary(b, x, sharding, &axes, true)
        };
        let arguments = node.operands.iter().zip(&inputs).map(enter).collect::<Result<Values>>()?;

        let results = self.inline_region(get_single_region(node.op)?, &arguments, &node.location)?;
        ensure!(outputs.len() == results.len(), "expected {} `out_shardings`, found {}", results.len(), outputs.len());
        let (spmd, b) = self.get_spmd_and_builder();
        let results = results
            .into_iter()
            .zip(outputs)
            .map(|(x, attribute)| {
                let sharding = spmd.meshes.parse_sharding(attribute, b.ty(x).rank())?;
                spmd.emit_manual_boundary(b, x, sharding, &axes, false)
            })
            .collect();
        (spmd.manual_axes, spmd.manual_depth) = (outer, depth);
        results
    }

    fn import_sharding_constraint(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let ((spmd, b), [x]) = (self.get_spmd_and_builder(), node.get_operands()?);
        let sharding = spmd.meshes.parse_sharding(node.attrs.get("sharding")?, b.ty(x).rank())?;
        Ok(smallvec![spmd.emit_constraint(b, x, sharding)?])
    }

    fn import_sharding_group(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (spmd, b) = self.get_spmd_and_builder();
        let directive = ShardingAnnotation::ShardingGroup(node.attrs.get("group_id")?.to_integer()?);
        Ok(b.op(spmd.add_annotation(directive, []), &node.get_operands::<1>()?)?)
    }

    fn import_device_id(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (spmd, b) = self.get_spmd_and_builder();
        let (device, partitions) =
            (spmd.emit_device_index(b)?, b.scalar_int(DType::U32, spmd.devices.partitions as i128)?);
        let op = if node.op.name == "replica_id" { BinaryOp::Divide } else { BinaryOp::Remainder };
        Ok(smallvec![b.binary(op, device, partitions)?])
    }

    /// Outside a manual region all partitions generate one global array, so they share one key.
    fn import_spmd_rng(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (spmd, b) = self.get_spmd_and_builder();
        let is_shared = spmd.has_global_arrays();
        let kind = |call| if is_shared { spmd.add_single_partition_call(call, 0) } else { OpKind::CustomCall(call) };
        Ok(smallvec![random::import_rng(b, node, kind)?])
    }

    /// Imports a custom call that may be a partitioner annotation or have a maximal sharding.
    fn import_spmd_custom_call(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (spmd, b) = self.get_spmd_and_builder();
        let config = || match node.attrs.find("backend_config").map(NamedAttr::attr) {
            Some(Attr::String(bytes)) => bytes.to_vec(),
            _ => Vec::new(),
        };
        let target = node.attrs.get_string("call_target_name")?;
        let results = node.result_types.iter().copied().cloned();
        let sharding = node.attrs.get_items("sdy.sharding")?.first().copied().filter(|_| spmd.manual_depth == 0);
        match target {
            "SPMDFullToShardShape" | "SPMDShardToFullShape" => {
                self.import_gspmd_boundary(node, target == "SPMDFullToShardShape")
            }
            "xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape" => {
                self.import_sdy_boundary(node, target == "xla.sdy.GlobalToLocalShape")
            }
            // A constraint of another kind is ignored, which affects only performance.
            "Sharding"
                if let Some(parsed @ (GspmdSharding::Replicated | GspmdSharding::Tiled(_))) =
                    find_gspmd_sharding(node) =>
            {
                let [x] = node.get_operands()?;
                let sharding = parsed.to_sharding(b.ty(x).rank(), spmd.devices.partitions)?;
                Ok(smallvec![spmd.emit_constraint(b, x, sharding)?])
            }
            "InspectSharding" => {
                b.op(spmd.add_annotation(ShardingAnnotation::Inspect(config()), []), &node.get_operands::<1>()?)?;
                Ok(node.operands.clone())
            }
            "CustomSPMDPartitioning" => {
                let rule = node.attrs.get_optional("sdy.sharding_rule", sharding::parse_sharding_rule)?;
                let directive = ShardingAnnotation::Custom { target: target.into(), config: config(), rule };
                Ok(b.op(spmd.add_annotation(directive, results), &node.operands)?)
            }
            "xla_ffi_partitioned_python_cpu_callback" | "xla_ffi_partitioned_python_gpu_callback" => {
                ensure!(
                    node.result_types.iter().all(|ty| ty.dtype == DType::Token),
                    "a callback on shards has results"
                );
                custom_call::emit_ffi_call(b, node, target, |call| {
                    spmd.add_annotation(ShardingAnnotation::CallOnShards(call), results)
                })
            }
            _ if let Some(partition) =
                sharding.map(|attribute| spmd.meshes.get_maximal_partition(attribute)).transpose()?.flatten() =>
            {
                custom_call::emit_ffi_call(b, node, target, |call| spmd.add_single_partition_call(call, partition))
            }
            _ => self.import_custom_call(node),
        }
    }
}

fn find_gspmd_sharding(node: &ResolvedOp) -> Option<GspmdSharding> {
    GspmdSharding::parse(node.attrs.get_string("mhlo.sharding").ok()?).ok()
}
