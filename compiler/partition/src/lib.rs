//! The SPMD partitioner: converts a graph on global arrays to the graph that every device runs on its shards. The
//! design and terms follow GSPMD and Shardy.
//!
//! Each op has a sharding [`ShardingRule`] that maps the axes of its operands and results to factors. Shardings propagate
//! through the rules to a fixed point. Each op is then emitted on shards, preceded by collectives that reshard its
//! operands and followed by collectives that reduce partial results. An axis without a factor is all-gathered, so the
//! choice of shardings affects only performance.
//!
//! A manual region (`shard_map`) needs no op of its own. No value in it is sharded along a manual axis, so the
//! partitioner inserts no collective along one, and the devices may hold different values.
#![forbid(unsafe_code)]

pub mod collectives;
mod emit;
mod op_rules;
mod propagate;
mod rule;
mod sharding;
mod spec;

use std::sync::Arc;

use ferro_ir::{Builder, CustomCall, DType, Error, Func, Type};

pub use rule::{FactorKind, ShardingFactor, ShardingRule};
pub use sharding::{MeshAxes, MeshAxis, Sharding, TileAssignment};

use crate::emit::{PartitionContext, SpmdEmitter};
use crate::propagate::ShardingMap;

/// A function, and the table of sharding annotations that its ops refer to.
pub struct AnnotatedFunc {
    pub func: Func,
    pub annotations: Vec<ShardingAnnotation>,
}

pub enum ShardingAnnotation {
    /// Returns the device id, as a rank-0 u32.
    DeviceId,
    /// A sharding constraint: returns its operand with this sharding.
    Constraint(Sharding),
    /// A sharding group: all operands with this group id get the same sharding.
    ShardingGroup(i64),
    /// Passes the sharding of its operand to [`PartitionCallbacks::inspect`].
    Inspect(Vec<u8>),
    /// Enters a manual region: returns the local shard of a global array.
    EnterManual(ManualSharding),
    /// Leaves a manual region: returns the global array that the local shards form.
    ExitManual(ManualSharding),
    /// Runs a custom call in `partition` only, on replicated operands.
    CallOnPartition { call: Arc<CustomCall>, partition: usize },
    /// Runs a custom call on each device, on the local shards. All results are tokens.
    CallOnShards(Arc<CustomCall>),
    /// A custom-partitioned op, whose per-shard program comes from [`PartitionCallbacks::partition`].
    Custom { target: String, config: Vec<u8>, rule: Option<ShardingRule> },
}

/// The sharding of an operand or a result of a manual region.
pub struct ManualSharding {
    /// For each array axis, the manual mesh axes that shard it.
    pub dims: Vec<MeshAxes>,
    /// All the axes that the region makes manual.
    pub axes: MeshAxes,
}

/// The devices that run a program. Each replica runs the whole program, sharded across its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceCounts {
    pub replicas: usize,
    pub partitions: usize,
}

impl DeviceCounts {
    pub const ONE: Self = Self { replicas: 1, partitions: 1 };

    pub fn count(self) -> usize {
        self.replicas * self.partitions
    }
}

/// Callbacks into the framework during partitioning.
pub trait PartitionCallbacks {
    fn inspect(&self, config: &[u8], get_tiling: &TileAssignment) -> Result<(), String>;

    fn partition(
        &self,
        target: &str,
        config: &[u8],
        operands: &[(Type, TileAssignment)],
        results: &[(Type, TileAssignment)],
    ) -> Result<CustomPartitioning, String>;
}

/// The result of custom partitioning: a per-shard program, and the tile assignments of its operands and results.
pub struct CustomPartitioning {
    pub program: Vec<u8>,
    pub operands: Vec<TileAssignment>,
    pub results: Vec<TileAssignment>,
}

/// The compile options that concern partitioning.
pub struct PartitionOptions<'a> {
    pub devices: DeviceCounts,
    /// For each parameter, or once for all, whether the partitioner may choose its sharding. By default it may not.
    pub open_params: &'a [bool],
    pub open_results: &'a [bool],
    pub callbacks: &'a dyn PartitionCallbacks,
}

pub struct PartitionRequest<'a> {
    pub devices: DeviceCounts,
    pub params: &'a [Sharding],
    pub results: &'a [Sharding],
    pub callbacks: &'a dyn PartitionCallbacks,
    /// Parses the program of a [`CustomPartitioning`].
    pub parse_program: &'a dyn Fn(&[u8]) -> Result<AnnotatedFunc, String>,
}

pub struct PartitionedFunc {
    /// Takes a shard of each parameter and then the device id, as a rank-0 u32.
    pub func: Func,
    pub params: Vec<TileAssignment>,
    pub results: Vec<TileAssignment>,
}

pub fn partition(graph: &AnnotatedFunc, request: &PartitionRequest) -> Result<PartitionedFunc, Error> {
    let PartitionRequest { devices: DeviceCounts { partitions, .. }, params, results, .. } = *request;
    let specs = ShardingMap::propagate(graph, partitions, params, results)?;
    let context = PartitionContext { request, annotations: &graph.annotations, specs: &specs };

    let mut b = Builder::with_capacity(graph.func.ops().len());
    let shard_types = graph.func.params().iter().zip(&specs.root.params);
    let shards: Vec<_> =
        shard_types.map(|(&param, &slot)| b.param(specs[slot].get_shard_type(graph.func.ty(param)))).collect();
    let device = b.param(Type::scalar(DType::U32));
    let values = SpmdEmitter::new(&context, &mut b, device, &graph.func, &specs.root)
        .emit_entry_function(&shards, params, results)?;

    let get_tilings = |slots: &[usize], requested: &[Sharding]| {
        let get_tiling = |(&slot, requested): (&usize, &Sharding)| {
            specs[slot].to_tiling(partitions, requested.device_order.as_deref())
        };
        slots.iter().zip(requested).map(get_tiling).collect()
    };
    let (params, results) = (get_tilings(&specs.root.params, params), get_tilings(&specs.root.results, results));
    Ok(PartitionedFunc { func: b.finish(&values), params, results })
}
