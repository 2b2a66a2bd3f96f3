//! Lowers sharding annotations.

use std::sync::Arc;

use ferro_ir::{CustomCall, DType, Error, Literal, Op, OpKind, Type, Value, Values};

use super::{PartitionContext, SpmdEmitter};
use crate::propagate::ShardingMap;
use crate::spec::ShardingSpec;
use crate::{ManualSharding, MeshAxis, Sharding, ShardingAnnotation, TileAssignment};

impl SpmdEmitter<'_> {
    pub(super) fn emit_annotation(&mut self, annotation: &ShardingAnnotation, op: &Op) -> Result<(), Error> {
        let (operands, results) = (&op.operands, &op.results);
        match annotation {
            ShardingAnnotation::DeviceId => self.define_shard(results[0], ShardingSpec::replicated(0), self.device),
            ShardingAnnotation::Constraint(_) => {
                let spec = self.get_propagated_spec(results[0]);
                let shard = self.get_shard(operands[0], spec)?;
                self.define_shard(results[0], spec.clone(), shard);
            }
            ShardingAnnotation::ShardingGroup(_) => {}
            ShardingAnnotation::Inspect(config) => {
                let outcome = self.context.request.callbacks.inspect(config, &self.get_type_and_tiling(operands[0]).1);
                outcome.map_err(|message| self.b.error("inspect_sharding", message))?;
            }
            ShardingAnnotation::EnterManual(manual) => {
                let inner = self.get_propagated_spec(results[0]);
                let shard = self.get_shard(operands[0], &self.get_outer_spec(manual, operands[0], inner))?;
                self.define_shard(results[0], inner.clone(), shard);
            }
            ShardingAnnotation::ExitManual(manual) => {
                let inner = self.get_propagated_spec(operands[0]);
                let shard = self.get_shard(operands[0], inner)?;
                self.define_shard(results[0], self.get_outer_spec(manual, results[0], inner), shard);
            }
            ShardingAnnotation::CallOnPartition { call, partition } => {
                self.emit_single_partition_call(op, call, *partition)?
            }
            ShardingAnnotation::CallOnShards(call) => {
                let shards = operands
                    .iter()
                    .map(|&x| self.get_shard(x, self.get_propagated_spec(x)))
                    .collect::<Result<Values, _>>()?;
                let mut call = CustomCall::clone(call);
                call.declared_shapes
                    .iter_mut()
                    .zip(&shards)
                    .for_each(|(shape, &x)| *shape = self.b.ty(x).shape.clone());
                let tokens = self.b.op(OpKind::CustomCall(Arc::new(call)), &shards)?;
                results
                    .iter()
                    .zip(tokens)
                    .for_each(|(&result, token)| self.define_shard(result, ShardingSpec::replicated(0), token));
            }
            ShardingAnnotation::Custom { target, config, .. } => self.emit_custom_partitioning(op, target, config)?,
        }
        Ok(())
    }

    /// The sharding of `outer`, outside a manual region, that corresponds to `inner` inside it.
    fn get_outer_spec(&self, manual: &ManualSharding, outer: Value, inner: &ShardingSpec) -> ShardingSpec {
        ShardingSpec::from_dims_truncated(
            &manual.dims,
            &self.func.ty(outer).shape,
            self.context.request.devices.partitions,
        )
        .compose(inner)
    }

    fn get_type_and_tiling(&self, value: Value) -> (Type, TileAssignment) {
        let spec = self.context.specs.truncate_to_named_axes(self.scope.values[value.index()]);
        (self.func.ty(value).clone(), spec.to_tiling(self.context.request.devices.partitions, None))
    }

    fn emit_single_partition_call(&mut self, op: &Op, call: &Arc<CustomCall>, partition: usize) -> Result<(), Error> {
        let arguments =
            op.operands.iter().map(|&operand| self.get_replicated(operand)).collect::<Result<Values, _>>()?;
        let build_branch = |is_caller: bool| {
            let mut b = self.b.new_nested();
            let params: Values = arguments.iter().map(|&argument| b.param(self.b.ty(argument).clone())).collect();
            let results = if is_caller {
                b.op(OpKind::CustomCall(Arc::clone(call)), &params)?
            } else {
                let mut build_zeros =
                    |ty: &Type| b.constant(Literal::from_bits(ty.dtype, 0)).and_then(|x| b.splat(x, &ty.shape));
                call.results.iter().map(&mut build_zeros).collect::<Result<_, _>>()?
            };
            Ok(Arc::new(b.finish(&results)))
        };
        let branches = vec![build_branch(true)?, build_branch(false)?];
        let partition_id =
            self.emit_shard_offset(&[MeshAxis { stride: 1, size: self.context.request.devices.partitions }], 1)?;
        let (partition_id, caller) =
            (self.b.convert(partition_id, DType::I32)?, self.b.scalar_int(DType::I32, partition as i128)?);
        let index = self.b.binary(ferro_ir::BinaryOp::Subtract, partition_id, caller)?;
        let values = self.b.op(OpKind::Case { branches }, &[&[index][..], &arguments].concat())?;
        for ((&result, value), ty) in op.results.iter().zip(values).zip(&call.results) {
            let value = if ty.dtype == DType::Token { value } else { self.permute_partitions(value, |_| partition)? };
            self.define_shard(result, ShardingSpec::replicated(ty.rank()), value);
        }
        Ok(())
    }

    fn emit_custom_partitioning(&mut self, op: &Op, target: &str, config: &[u8]) -> Result<(), Error> {
        let (request, partitions) = (self.context.request, self.context.request.devices.partitions);
        let to_error = |message: String| Error { location: op.location.clone(), op: "custom_partitioning", message };
        let [operands, results] =
            [&op.operands, &op.results].map(|all| Vec::from_iter(all.iter().map(|&x| self.get_type_and_tiling(x))));
        let partitioning = request.callbacks.partition(target, config, &operands, &results).map_err(to_error)?;
        let graph = (request.parse_program)(&partitioning.program).map_err(to_error)?;

        // Returns the sharding of each value, and the replicated sharding that its shard has inside the per-shard
        // program.
        let resolve_shardings = |values: &[Value], tilings: &[TileAssignment], inner: &[Value]| {
            let resolve = |(index, &value): (usize, &Value)| {
                let (ty, sharding) = (self.func.ty(value), tilings.get(index)?.to_sharding(partitions)?);
                let spec = ShardingSpec::from_dims_exact(&sharding.dims, &ty.shape, partitions)?;
                let types_match =
                    inner.len() == values.len() && spec.get_shard_type(ty) == *graph.func.ty(inner[index]);
                types_match.then(|| ((sharding, spec), Sharding::replicated(ty.rank(), false)))
            };
            let resolved: Option<(Vec<_>, Vec<_>)> = values.iter().enumerate().map(resolve).collect();
            resolved.ok_or_else(|| to_error(format!("the shardings do not match the function for shards: {tilings:?}")))
        };
        let (operands, replicated_params) =
            resolve_shardings(&op.operands, &partitioning.operands, graph.func.params())?;
        let (results, replicated_results) =
            resolve_shardings(&op.results, &partitioning.results, graph.func.results())?;

        let mut shards = Values::new();
        for (&operand, (sharding, spec)) in op.operands.iter().zip(&operands) {
            let shard = self.get_shard(operand, spec)?;
            shards.push(self.reorder_devices(shard, sharding, true)?);
        }
        let specs = ShardingMap::propagate(&graph, partitions, &replicated_params, &replicated_results)?;
        let context = PartitionContext { request, annotations: &graph.annotations, specs: &specs };
        let shards =
            SpmdEmitter::new(&context, self.b, self.device, &graph.func, &specs.root).emit_function(&shards)?;
        for ((&result, shard), (sharding, spec)) in op.results.iter().zip(shards).zip(results) {
            let shard = self.reorder_devices(shard, &sharding, false)?;
            self.define_shard(result, spec, shard);
        }
        Ok(())
    }
}
