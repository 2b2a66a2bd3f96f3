//! Emits an op on local shards.

use ferro_ir::{BinaryOp, Dims, Error, Func, Op, OpKind, Type, Value, Values};

use super::SpmdEmitter;
use super::reshard::find_target_axis;
use crate::propagate::order_by_priority;
use crate::spec::ShardingSpec;
use crate::{FactorKind, MeshAxis, ShardingRule, collectives, op_rules};

/// The number of operands and results whose sharding is tried as the preferred one. The bound keeps the search linear
/// in the operand count.
const MAX_CANDIDATE_ARRAYS: usize = 4;

impl SpmdEmitter<'_> {
    pub(super) fn emit_local_op(&mut self, op: &Op) -> Result<(), Error> {
        let rule = op_rules::get_sharding_rule(self.func, op);
        let factor_spec = self.choose_factor_spec(op, &rule);
        let operands = op
            .operands
            .iter()
            .enumerate()
            .map(|(array, &x)| self.get_shard(x, &rule.derive_array_spec(array, &factor_spec)));
        let operands = operands.collect::<Result<Values, _>>()?;
        let Some(&first) = op.results.first() else { return self.b.op(op.kind.clone(), &operands).map(drop) };

        let mut spec = rule.derive_array_spec(operands.len(), &factor_spec);
        let kind = self.resize_for_shards(op, &operands, spec.get_shard_type(self.func.ty(first)).shape);
        let reduction_axes = rule.get_reduction_axes(&factor_spec);
        if reduction_axes.is_empty() {
            for (result_index, shard) in self.b.op(kind, &operands)?.into_iter().enumerate() {
                self.define_shard(
                    op.results[result_index],
                    rule.derive_array_spec(operands.len() + result_index, &factor_spec),
                    shard,
                );
            }
        } else {
            let shards =
                self.emit_reduction(kind, operands, &reduction_axes, &mut spec, self.get_propagated_spec(first))?;
            op.results.iter().zip(shards).for_each(|(&result, shard)| self.define_shard(result, spec.clone(), shard));
        }
        Ok(())
    }

    /// Chooses the sharding of the factors of `rule` that transfers the fewest bytes.
    fn choose_factor_spec(&self, op: &Op, rule: &ShardingRule) -> ShardingSpec {
        let values: Values = op.operands.iter().chain(&op.results).copied().collect();
        let order = order_by_priority(values.iter().map(|&value| self.func.ty(value)), op.operands.len());
        let derive_candidate = |preferred: &usize| {
            let arrays =
                [preferred].into_iter().chain(&order).map(|&array| (array, self.get_propagated_spec(values[array])));
            rule.shard_factors(ShardingSpec::replicated(rule.factors.len()), arrays, |kind, _| {
                kind != FactorKind::NeedReplication
            })
        };
        let count_transfer_bytes = |factor_spec: &ShardingSpec| {
            let is_partial = !rule.get_reduction_axes(factor_spec).is_empty();
            let count_array_bytes = |(array, &value): (usize, &Value)| {
                let (spec, ty) = (rule.derive_array_spec(array, factor_spec), self.func.ty(value));
                match array < op.operands.len() {
                    true => self.find_cheapest_source(value, &spec).1,
                    false => {
                        spec.estimate_transfer_bytes(self.get_propagated_spec(value), ty)
                            + usize::from(is_partial) * spec.get_shard_type(ty).bytes()
                    }
                }
            };
            values.iter().enumerate().map(count_array_bytes).fold(0, usize::saturating_add)
        };
        let best = order.iter().take(MAX_CANDIDATE_ARRAYS).map(derive_candidate).min_by_key(count_transfer_bytes);
        best.unwrap_or_else(|| ShardingSpec::replicated(rule.factors.len()))
    }

    /// Returns the kind of `op` with shard extents in its attributes.
    fn resize_for_shards(&self, op: &Op, operands: &[Value], result: Dims) -> OpKind {
        // An axis is sharded only if the slice covers its full extent.
        let resize = |sizes: &mut Dims| {
            let extents = self.func.ty(op.operands[0]).shape.iter().zip(&self.b.ty(operands[0]).shape);
            for (size, (global_extent, &shard)) in sizes.iter_mut().zip(extents) {
                if size == global_extent {
                    *size = shard;
                }
            }
        };
        let mut kind = op.kind.clone();
        match &mut kind {
            OpKind::Broadcast { shape, .. } | OpKind::Reshape { shape } => *shape = result,
            OpKind::Slice { limits: sizes, .. }
            | OpKind::DynamicSlice { sizes }
            | OpKind::Gather { slice_sizes: sizes, .. } => resize(sizes),
            _ => {}
        }
        kind
    }

    /// Emits an op whose results are partial along `sub_axes`, and reduces them across devices. Sets `spec` to the
    /// sharding of the result.
    fn emit_reduction(
        &mut self,
        mut kind: OpKind,
        mut operands: Values,
        sub_axes: &[MeshAxis],
        spec: &mut ShardingSpec,
        target: &ShardingSpec,
    ) -> Result<Values, Error> {
        // Each device's partial sum starts at the identity, and the initial value is added once, after the collective.
        let (dtype, initial) = match &mut kind {
            OpKind::Dot { result, .. } | OpKind::Convolution { result, .. } => {
                (std::mem::replace(result, result.accumulator()), None)
            }
            OpKind::Reduce { combiner, .. } if combiner.as_binary_op() == Some(BinaryOp::Add) => {
                let (dtype, initial) = (self.b.ty(operands[0]).dtype, operands[1]);
                *combiner = self.b.build_combiner(BinaryOp::Add, dtype.accumulator())?;
                operands[0] = self.b.convert(operands[0], dtype.accumulator())?;
                operands[1] = self.b.scalar_f64(dtype.accumulator(), -0.0)?;
                (dtype, Some(initial))
            }
            OpKind::Scatter { .. } => {
                let (ty, array) = (self.b.ty(operands[0]).clone(), operands[0]);
                operands[0] = self.b.splat_f64(&ty, -0.0)?;
                (ty.dtype, Some(array))
            }
            // StableHLO allows the initial values of a reduction to be applied any number of times.
            other => {
                let combiner = other.regions()[0].clone();
                let partial = self.b.op(kind, &operands)?;
                return self.combine_partial_results(&partial, &combiner, sub_axes, spec, target);
            }
        };
        let (partial, partial_spec) = (self.b.op1(kind, &operands)?, spec.clone());
        let add = self.b.build_combiner(BinaryOp::Add, self.b.ty(partial).dtype)?;
        let mut sum = self.combine_partial_results(&[partial], &add, sub_axes, spec, target)?[0];
        if let Some(initial) = initial {
            let Type { dtype, shape } = self.b.ty(sum).clone();
            let initial = match self.b.ty(initial).rank() {
                0 => self.b.splat(initial, &shape)?,
                _ => self.reshard(initial, partial_spec, spec)?,
            };
            let initial = self.b.convert(initial, dtype)?;
            sum = self.b.binary(BinaryOp::Add, initial, sum)?;
        }
        Ok(Values::from_elem(self.b.convert(sum, dtype)?, 1))
    }

    /// Emits a reduce-scatter if `target` is sharded along `sub_axes`, and an all-reduce otherwise.
    fn combine_partial_results(
        &mut self,
        partial: &[Value],
        combiner: &Func,
        sub_axes: &[MeshAxis],
        spec: &mut ShardingSpec,
        target: &ShardingSpec,
    ) -> Result<Values, Error> {
        let groups = self.get_groups(sub_axes);
        match (partial, find_target_axis(spec, target, sub_axes)) {
            (&[partial], Some(axis)) => {
                spec.0[axis].extend_from_slice(sub_axes);
                Ok(Values::from_elem(collectives::reduce_scatter(self.b, partial, axis, combiner, groups)?, 1))
            }
            _ => collectives::all_reduce(self.b, partial, combiner, groups, self.device),
        }
    }
}
