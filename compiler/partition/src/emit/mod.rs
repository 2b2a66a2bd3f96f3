//! Emits the per-device SPMD graph.
//!
//! Each sharding in which a value has been produced or requested is cached, and a new one is resharded from the
//! cheapest cached version. Data is therefore transferred only on demand, and at most once per sharding.

mod annotation;
mod local;
mod reshard;

use std::sync::Arc;

use ferro_ir::{Builder, DType, Error, Func, Op, OpKind, Region, Type, Value, Values};

use crate::propagate::{FuncSlots, ShardingMap};
use crate::spec::ShardingSpec;
use crate::{PartitionRequest, Sharding, ShardingAnnotation};

pub struct PartitionContext<'a> {
    pub request: &'a PartitionRequest<'a>,
    pub annotations: &'a [ShardingAnnotation],
    pub specs: &'a ShardingMap,
}

pub struct SpmdEmitter<'a> {
    context: &'a PartitionContext<'a>,
    b: &'a mut Builder,
    /// The device id, as a value of the function under construction.
    device: Value,
    func: &'a Func,
    scope: &'a FuncSlots,
    /// For each value of `func`, the cached shardings and the local shard under each.
    versions: Vec<Vec<(ShardingSpec, Value)>>,
}

impl<'a> SpmdEmitter<'a> {
    pub fn new(
        context: &'a PartitionContext<'a>,
        b: &'a mut Builder,
        device: Value,
        func: &'a Func,
        scope: &'a FuncSlots,
    ) -> Self {
        Self { context, b, device, func, scope, versions: vec![Vec::new(); func.value_count()] }
    }

    /// Emits an entry function, whose `params` and `results` may have a non-default device order.
    pub fn emit_entry_function(
        mut self,
        shards: &[Value],
        params: &[Sharding],
        results: &[Sharding],
    ) -> Result<Values, Error> {
        let reorder_param = |(&shard, sharding): (&Value, &Sharding)| self.reorder_devices(shard, sharding, false);
        let shards = shards.iter().zip(params).map(reorder_param).collect::<Result<Values, _>>()?;
        let values = self.emit_function(&shards)?;
        values.into_iter().zip(results).map(|(shard, sharding)| self.reorder_devices(shard, sharding, true)).collect()
    }

    fn emit_function(&mut self, shards: &[Value]) -> Result<Values, Error> {
        let (func, scope) = (self.func, self.scope);
        self.define_shards(func.params(), &scope.params, shards);
        for (op_index, op) in func.ops().iter().enumerate() {
            self.b.location = op.location.clone();
            match &op.kind {
                OpKind::While { .. } | OpKind::Case { .. } => self.emit_control_flow(op, &scope.nested[&op_index])?,
                OpKind::ShardingAnnotation { entry, .. } => {
                    self.emit_annotation(&self.context.annotations[*entry], op)?
                }
                OpKind::Barrier => {
                    let slots = Vec::from_iter(op.results.iter().map(|result| scope.values[result.index()]));
                    let operands = self.get_shards(&op.operands, &slots)?;
                    let results = self.b.barrier(&operands)?;
                    self.define_shards(&op.results, &slots, &results);
                }
                _ => self.emit_local_op(op)?,
            }
        }
        self.get_shards(func.results(), &scope.results)
    }

    fn emit_control_flow(&mut self, op: &Op, scopes: &[FuncSlots]) -> Result<(), Error> {
        let last = &scopes[scopes.len() - 1];
        // The branch index of a `Case` is not a parameter of its regions.
        let (index, arguments) = op.operands.split_at(op.operands.len() - last.params.len());
        let mut operands: Values = index.iter().map(|&index| self.get_replicated(index)).collect::<Result<_, _>>()?;
        let shards = self.get_shards(arguments, &last.params)?;
        let mut kind = op.kind.clone();
        for (region, scope) in kind.regions_mut().into_iter().zip(scopes) {
            *region = self.emit_region(region, scope, &shards)?;
        }
        operands.extend(shards.into_iter().chain([self.device]));
        let results = self.b.op(kind, &operands)?;
        self.define_shards(&op.results, &last.results, &results);
        Ok(())
    }

    fn emit_region(&self, func: &Func, scope: &FuncSlots, arguments: &[Value]) -> Result<Region, Error> {
        let mut b = self.b.new_nested();
        let params: Values = arguments.iter().map(|&argument| b.param(self.b.ty(argument).clone())).collect();
        let device = b.param(Type::scalar(DType::U32));
        let results = SpmdEmitter::new(self.context, &mut b, device, func, scope).emit_function(&params)?;
        Ok(Arc::new(b.finish(&results)))
    }

    /// The sharding that propagation assigned to `value`.
    fn get_propagated_spec(&self, value: Value) -> &'a ShardingSpec {
        &self.context.specs[self.scope.values[value.index()]]
    }

    fn define_shard(&mut self, value: Value, spec: ShardingSpec, shard: Value) {
        self.versions[value.index()].push((spec, shard));
    }

    fn define_shards(&mut self, values: &[Value], slots: &[usize], shards: &[Value]) {
        for ((&value, &slot), &shard) in values.iter().zip(slots).zip(shards) {
            self.define_shard(value, self.context.specs[slot].clone(), shard);
        }
    }

    /// The cached version of `value` that is cheapest to reshard to `to`, and the bytes that this transfers.
    fn find_cheapest_source(&self, value: Value, to: &ShardingSpec) -> (&(ShardingSpec, Value), usize) {
        let versions = self.versions[value.index()]
            .iter()
            .map(|version| (version, version.0.estimate_transfer_bytes(to, self.func.ty(value))));
        versions.min_by_key(|&(version, bytes)| (bytes, version.0 != *to)).expect("operands precede their users")
    }

    fn get_shard(&mut self, value: Value, spec: &ShardingSpec) -> Result<Value, Error> {
        let (from, shard) = self.find_cheapest_source(value, spec).0.clone();
        if from == *spec {
            return Ok(shard);
        }
        let shard = self.reshard(shard, from, spec)?;
        self.define_shard(value, spec.clone(), shard);
        Ok(shard)
    }

    fn get_shards(&mut self, values: &[Value], slots: &[usize]) -> Result<Values, Error> {
        values.iter().zip(slots).map(|(&value, &slot)| self.get_shard(value, &self.context.specs[slot])).collect()
    }

    fn get_replicated(&mut self, value: Value) -> Result<Value, Error> {
        self.get_shard(value, &ShardingSpec::replicated(self.func.ty(value).rank()))
    }
}
