//! Loop-invariant code motion (LICM).
//!
//! A hoisted value is materialised and reloaded in each iteration. An op therefore stays in the loop if it fuses at no
//! cost, if its result is much larger than its inputs, or if it exceeds the program's memory budget.

use ferro_ir::{BinaryOp, Builder, Cost, Elementwise, Error, Func, Op, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use crate::dce::Dependencies;
use crate::region::ValueMap;
use crate::rewriter::Rewriter;

/// The size up to which the result of a cheap op is hoisted even if it is larger than its inputs: a typical L1 data
/// cache.
const MAX_CHEAP_BYTES: usize = 32 << 10;
/// The same limit for an expensive op, which is worth a reload from a typical last-level cache.
const MAX_EXPENSIVE_BYTES: usize = 32 << 20;
/// A value of this size takes less memory than the op that computes it, and is hoisted whatever the budget.
const MAX_UNBUDGETED_BYTES: usize = 64;

/// A loop after LICM.
pub(super) struct HoistedLoop {
    /// The condition and the body.
    pub regions: [Func; 2],
    pub operands: Values,
    /// Maps each invariant value of the original body to the equal value outside the loop.
    pub invariants: ValueMap,
}

/// The partition of a region into hoisted and remaining ops.
struct RegionPartition<'a> {
    region: &'a Func,
    /// The indices of the ops that remain in the region, in reverse order.
    remaining_ops: Vec<usize>,
    /// Pairs of a hoisted value of the region and its replacement outside the loop.
    inputs: Vec<(Value, Value)>,
    outside: ValueMap,
}

impl Rewriter {
    /// `regions` are the condition and the body. Control flow and custom calls are hoisted only if
    /// `runs_at_least_once`.
    pub(super) fn hoist_invariants(
        &mut self,
        regions: [&Func; 2],
        operands: &[Value],
        runs_at_least_once: bool,
    ) -> Result<HoistedLoop, Error> {
        let carry_count = regions[1].results().len();
        let location = self.b.location.clone();
        let partitions = [
            self.partition_region(regions[0], carry_count, operands, runs_at_least_once)?,
            self.partition_region(regions[1], carry_count, operands, runs_at_least_once)?,
        ];
        self.b.location = location;
        let mut loop_operands = Values::from_slice(&operands[..carry_count]);
        let mut param_indices = FxHashMap::default();
        for &(_, outside) in partitions.iter().flat_map(|partition| &partition.inputs) {
            param_indices.entry(outside).or_insert_with(|| {
                loop_operands.push(outside);
                loop_operands.len() - 1
            });
        }
        let [condition, body] =
            partitions.each_ref().map(|RegionPartition { region, remaining_ops, inputs, .. }| {
                let mut b = Builder::with_capacity(remaining_ops.len());
                let params: Values = loop_operands.iter().map(|&value| b.param(self.ty(value).clone())).collect();
                let mut value_map = ValueMap::new(region);
                value_map.set(region.params(), &params[..carry_count]);
                inputs
                    .iter()
                    .for_each(|(inside, outside)| value_map.set(&[*inside], &[params[param_indices[outside]]]));
                remaining_ops
                    .iter()
                    .rev()
                    .try_for_each(|&op_index| value_map.copy_op(&mut b, &region.ops()[op_index]))?;
                Ok(b.finish(&value_map.get_all(region.results())))
            });
        let [_, RegionPartition { outside, .. }] = partitions;
        Ok(HoistedLoop { regions: [condition?, body?], operands: loop_operands, invariants: outside })
    }

    /// Emits every invariant op of `region` outside the loop. DCE removes those that end up remaining in the region.
    fn partition_region<'a>(
        &mut self,
        region: &'a Func,
        carry_count: usize,
        operands: &[Value],
        runs_at_least_once: bool,
    ) -> Result<RegionPartition<'a>, Error> {
        let mut dependencies = Dependencies::new(region, region.results());
        while dependencies.next_param().is_some() {}
        let ops = || region.ops().iter().enumerate().filter(|(op_index, _)| dependencies.needed_ops[*op_index]);

        let mut outside = ValueMap::new(region);
        outside.set(&region.params()[carry_count..], &operands[carry_count..]);
        // For each invariant value, the bytes of materialised arrays that the region reads to compute it.
        let mut footprints = vec![0; region.value_count()];
        region.params().iter().for_each(|&param| footprints[param.index()] = region.ty(param).bytes());
        let mut is_hoistable = vec![false; region.ops().len()];
        for (op_index, op) in ops() {
            let is_control = matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. } | OpKind::CustomCall(_));
            if !op.operands.iter().all(|&operand| outside.contains(operand))
                || is_control && !runs_at_least_once
                || op.kind.is_pinned()
            {
                continue;
            }
            self.b.location = op.location.clone();
            let (kind, operands) = (op.kind.clone(), outside.get_all(&op.operands));
            outside.set(
                &op.results,
                &if is_control { self.emit_unchanged(kind, &operands)? } else { self.emit(kind, &operands)? },
            );
            let input_bytes =
                op.operands.iter().map(|operand| footprints[operand.index()]).fold(0, usize::saturating_add);
            is_hoistable[op_index] = self.hoists_invariants && is_profitable_to_hoist(region, op, input_bytes);
            for &result in &op.results {
                let bytes = region.ty(result).bytes();
                footprints[result.index()] = if is_hoistable[op_index] { bytes } else { bytes.min(input_bytes) };
            }
        }

        let mut needed = vec![false; region.value_count()];
        region.results().iter().for_each(|result| needed[result.index()] = true);
        let (mut remaining_ops, mut inputs) = (Vec::new(), Vec::new());
        for (op_index, op) in ops().rev() {
            let used_results: Values = op.results.iter().copied().filter(|result| needed[result.index()]).collect();
            let bytes = used_results.iter().map(|&result| region.ty(result).bytes()).fold(0, usize::saturating_add);
            if is_hoistable[op_index] && (bytes <= MAX_UNBUDGETED_BYTES || self.budget.try_reserve(bytes)) {
                inputs.extend(used_results);
            } else if !used_results.is_empty() || op.kind.has_effects() {
                remaining_ops.push(op_index);
                op.operands.iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        let params = region.params()[carry_count..].iter().copied().filter(|param| needed[param.index()]);
        let inputs = params.chain(inputs.into_iter().rev()).map(|inside| (inside, outside[inside])).collect();
        Ok(RegionPartition { region, remaining_ops, inputs, outside })
    }
}

/// `input_bytes` is the size of the materialised arrays that `op` depends on.
fn is_profitable_to_hoist(region: &Func, op: &Op, input_bytes: usize) -> bool {
    let max_bytes = match &op.kind {
        OpKind::Constant(_)
        | OpKind::Iota { .. }
        | OpKind::Broadcast { .. }
        | OpKind::Reshape { .. }
        | OpKind::Slice { .. } => return false,
        // Index arithmetic on iotas is free in a kernel, and fusing it exposes the access pattern.
        OpKind::Elementwise(Elementwise::Binary(BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply))
        | OpKind::Concatenate { .. }
            if input_bytes == 0 && region.ty(op.results[0]).dtype.is_integer() =>
        {
            return false;
        }
        OpKind::Elementwise(op) if op.cost() == Cost::Cheap => MAX_CHEAP_BYTES,
        kind if super::is_data_movement(kind) => MAX_CHEAP_BYTES,
        _ => MAX_EXPENSIVE_BYTES,
    };
    op.results.iter().all(|&result| region.ty(result).bytes() <= max_bytes.max(input_bytes))
}
