//! Sharding propagation: infers a sharding for every value from the annotated ones, with a worklist algorithm.
//!
//! Values that must have the same sharding, such as the parameters and results of one loop carry, share a *slot*. The
//! sharding of a slot grows monotonically by a bounded number of sub-axes, so the time is linear in the graph size.

use std::collections::{BTreeMap, VecDeque};

use ferro_ir::{Builder, Error, Func, Op, OpKind, Type, Value};

use crate::sharding::count_shards;
use crate::spec::ShardingSpec;
use crate::{
    AnnotatedFunc, FactorKind, ManualSharding, MeshAxes, MeshAxis, Sharding, ShardingAnnotation, ShardingRule, op_rules,
};

/// The sharding of every value of a graph, by slot index.
pub struct ShardingMap {
    slots: Vec<ShardingSlot>,
    /// The prime sub-axes of each mesh axis that the program names.
    named_axes: Vec<MeshAxes>,
    pub root: FuncSlots,
}

/// The slots of one function.
#[derive(Default)]
pub struct FuncSlots {
    pub params: Vec<usize>,
    pub values: Vec<usize>,
    /// The slots of the function's results.
    pub results: Vec<usize>,
    /// The slots of the regions of loops and branches, by op index.
    pub nested: BTreeMap<usize, Vec<FuncSlots>>,
}

struct ShardingSlot {
    ty: Type,
    spec: ShardingSpec,
    open: Vec<bool>,
    constraint_ids: Vec<usize>,
}

/// A sharding rule applied to `slots`.
struct Constraint {
    rule: ShardingRule,
    slots: Vec<usize>,
    /// Indices into `slots`, in the order in which conflicts are resolved.
    priority_order: Vec<usize>,
    /// The initial sharding of the factors. They may not be sharded along `excluded_axes`.
    initial_spec: ShardingSpec,
    excluded_axes: MeshAxes,
    stage: PropagationStage,
}

/// Shardings propagate through pass-through ops first, so that ops with conflicts see the shardings of all neighbours.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PropagationStage {
    PassThroughOps,
    AllOps,
    ReductionFactors,
}

impl std::ops::Index<usize> for ShardingMap {
    type Output = ShardingSpec;

    fn index(&self, slot: usize) -> &ShardingSpec {
        &self.slots[slot].spec
    }
}

impl ShardingMap {
    pub fn propagate(
        graph: &AnnotatedFunc,
        partitions: usize,
        params: &[Sharding],
        results: &[Sharding],
    ) -> Result<Self, Error> {
        let AnnotatedFunc { func, annotations } = graph;
        let specs = Self { slots: Vec::new(), named_axes: Vec::new(), root: FuncSlots::default() };
        let mut constraints = ConstraintGraph {
            specs,
            annotations,
            partitions,
            constraints: Vec::new(),
            sharding_groups: BTreeMap::new(),
        };
        let (params, results) = (
            constraints.add_io_slots(func, func.params(), params)?,
            constraints.add_io_slots(func, func.results(), results)?,
        );
        let root = constraints.add_function(func, &params, &results)?;
        [PropagationStage::PassThroughOps, PropagationStage::AllOps, PropagationStage::ReductionFactors]
            .into_iter()
            .for_each(|stage| constraints.propagate_to_fixed_point(stage));

        let mut specs = constraints.specs;
        params.into_iter().chain(results).for_each(|slot| specs.slots[slot].spec = specs.truncate_to_named_axes(slot));
        Ok(Self { root, ..specs })
    }

    /// The longest prefix of the sharding of `slot` that consists of whole mesh axes, since users cannot name a
    /// sub-axis.
    pub fn truncate_to_named_axes(&self, slot: usize) -> ShardingSpec {
        let truncate = |sub_axes: &MeshAxes| {
            let mut ends = vec![0];
            for end in 1..=sub_axes.len() {
                if ends.iter().any(|&start| self.named_axes.iter().any(|axis| **axis == sub_axes[start..end])) {
                    ends.push(end);
                }
            }
            sub_axes[..ends[ends.len() - 1]].into()
        };
        ShardingSpec(self[slot].0.iter().map(truncate).collect())
    }
}

struct ConstraintGraph<'a> {
    specs: ShardingMap,
    annotations: &'a [ShardingAnnotation],
    partitions: usize,
    constraints: Vec<Constraint>,
    /// The first slot of each sharding group, by group id.
    sharding_groups: BTreeMap<i64, usize>,
}

impl ConstraintGraph<'_> {
    fn add_io_slots(&mut self, func: &Func, values: &[Value], shardings: &[Sharding]) -> Result<Vec<usize>, Error> {
        let add_io_slot = |(&value, sharding): (&Value, &Sharding)| {
            let slot = self.add_slot(func.ty(value));
            self.resolve_exact_spec(&sharding.dims, func.ty(value))?;
            self.constrain_slot(slot, sharding);
            Ok(slot)
        };
        values.iter().zip(shardings).map(add_io_slot).collect()
    }

    fn add_function(&mut self, func: &Func, params: &[usize], results: &[usize]) -> Result<FuncSlots, Error> {
        let values = vec![0; func.value_count()];
        let mut scope = FuncSlots { params: params.into(), values, results: results.into(), nested: BTreeMap::new() };
        func.params().iter().zip(params).for_each(|(param, &slot)| scope.values[param.index()] = slot);
        let uses = func.count_uses();
        for (op_index, op) in func.ops().iter().enumerate() {
            op.results.iter().for_each(|&result| scope.values[result.index()] = self.add_slot(func.ty(result)));
            let slots: Vec<usize> =
                op.operands.iter().chain(&op.results).map(|value| scope.values[value.index()]).collect();
            let (operands, results) = slots.split_at(op.operands.len());
            match &op.kind {
                OpKind::While { condition, body, .. } => {
                    operands
                        .iter()
                        .zip(results)
                        .for_each(|(&initial, &carry)| self.add_identity_constraint(initial, carry));
                    let params = [results, &operands[results.len()..]].concat();
                    let predicate = self.add_slot(condition.ty(condition.results()[0]));
                    let regions = vec![
                        self.add_function(condition, &params, &[predicate])?,
                        self.add_function(body, &params, results)?,
                    ];
                    scope.nested.insert(op_index, regions);
                }
                OpKind::Case { branches } => {
                    let regions = branches.iter().map(|branch| self.add_function(branch, &operands[1..], results));
                    scope.nested.insert(op_index, regions.collect::<Result<_, _>>()?);
                }
                OpKind::Barrier => {
                    operands.iter().zip(results).for_each(|(&from, &to)| self.add_identity_constraint(from, to))
                }
                OpKind::ShardingAnnotation { entry, .. } => {
                    let add_location = |error| Error { location: op.location.clone(), ..error };
                    self.add_annotation(&self.annotations[*entry], func, op, &slots, &uses).map_err(add_location)?;
                }
                // These are free in any sharding, and would propagate shardings between otherwise unrelated users.
                OpKind::Constant(_) | OpKind::Iota { .. } => self.specs.slots[results[0]].open.fill(false),
                OpKind::Broadcast { axes, .. } if axes.is_empty() => self.specs.slots[results[0]].open.fill(false),
                OpKind::Elementwise(_) | OpKind::Transpose { .. } | OpKind::Reshape { .. } => {
                    self.add_constraint(
                        op_rules::get_sharding_rule(func, op),
                        &slots,
                        operands.len(),
                        PropagationStage::PassThroughOps,
                    );
                }
                _ => {
                    _ = self.add_constraint(
                        op_rules::get_sharding_rule(func, op),
                        &slots,
                        operands.len(),
                        PropagationStage::AllOps,
                    )
                }
            }
        }
        func.results()
            .iter()
            .zip(results)
            .for_each(|(value, &slot)| self.add_identity_constraint(scope.values[value.index()], slot));
        Ok(scope)
    }

    fn add_annotation(
        &mut self,
        annotation: &ShardingAnnotation,
        func: &Func,
        op: &Op,
        slots: &[usize],
        uses: &[u32],
    ) -> Result<(), Error> {
        match annotation {
            ShardingAnnotation::Constraint(sharding) => {
                self.constrain_slot(slots[1], sharding);
                let (operand, is_open) = (op.operands[0], !self.specs.slots[slots[0]].open.contains(&false));
                if is_open && uses[operand.index()] == 1 && func.def(operand).is_some() {
                    self.constrain_slot(slots[0], sharding);
                }
                self.add_identity_constraint(slots[0], slots[1]);
            }
            ShardingAnnotation::ShardingGroup(group_id) => {
                let first = *self.sharding_groups.entry(*group_id).or_insert(slots[0]);
                if self.specs.slots[first].ty.shape == self.specs.slots[slots[0]].ty.shape {
                    self.add_identity_constraint(first, slots[0]);
                }
            }
            ShardingAnnotation::EnterManual(manual) => self.add_manual_boundary(manual, slots[0], slots[1])?,
            ShardingAnnotation::ExitManual(manual) => self.add_manual_boundary(manual, slots[1], slots[0])?,
            ShardingAnnotation::Custom { rule: Some(rule), .. } => {
                if !rule.matches_shapes(&op_rules::list_shapes(func, op)) {
                    return Err(make_sharding_error(format!(
                        "the sharding rule does not match the shapes {:?}",
                        op_rules::list_shapes(func, op)
                    )));
                }
                self.add_constraint(rule.clone(), slots, op.operands.len(), PropagationStage::AllOps);
            }
            _ => {}
        }
        Ok(())
    }

    /// Each axis of `outer` has two factors: one fully sharded by the manual axes, then the axis of `inner`.
    fn add_manual_boundary(&mut self, manual: &ManualSharding, outer: usize, inner: usize) -> Result<(), Error> {
        let [outer_type, inner_type] = [outer, inner].map(|slot| self.specs.slots[slot].ty.clone());
        let spec = self.resolve_exact_spec(&manual.dims, &outer_type)?;
        let (mut rule, mut initial) = (ShardingRule::empty(&[&outer_type.shape, &inner_type.shape]), Vec::new());
        for (axis, sub_axes) in spec.0.into_iter().enumerate() {
            rule.add_factor(count_shards(&sub_axes), FactorKind::PassThrough, [(0, axis)]);
            rule.add_factor(inner_type.shape[axis], FactorKind::PassThrough, [(0, axis), (1, axis)]);
            initial.extend([sub_axes, MeshAxes::new()]);
        }
        let constraint = self.add_constraint(rule, &[outer, inner], 1, PropagationStage::PassThroughOps);
        (constraint.initial_spec, constraint.excluded_axes) = (ShardingSpec(initial), manual.axes.clone());
        Ok(())
    }

    fn resolve_exact_spec(&mut self, dims: &[MeshAxes], ty: &Type) -> Result<ShardingSpec, Error> {
        self.record_named_axes(dims);
        ShardingSpec::from_dims_exact(dims, &ty.shape, self.partitions)
            .ok_or_else(|| make_sharding_error(format!("{ty} does not divide evenly")))
    }

    fn record_named_axes(&mut self, dims: &[MeshAxes]) {
        for sub_axes in dims.iter().flatten().map(|axis| axis.sub_axes()) {
            if !self.specs.named_axes.contains(&sub_axes) {
                self.specs.named_axes.push(sub_axes);
            }
        }
    }

    fn add_slot(&mut self, ty: &Type) -> usize {
        let (spec, open) = (ShardingSpec::replicated(ty.rank()), vec![true; ty.rank()]);
        self.specs.slots.push(ShardingSlot { ty: ty.clone(), spec, open, constraint_ids: Vec::new() });
        self.specs.slots.len() - 1
    }

    fn constrain_slot(&mut self, slot: usize, sharding: &Sharding) {
        self.record_named_axes(&sharding.dims);
        let slot = &mut self.specs.slots[slot];
        slot.spec = ShardingSpec::from_dims_truncated(&sharding.dims, &slot.ty.shape, self.partitions);
        slot.open.iter_mut().zip(&sharding.open).for_each(|(open, &initial)| *open = initial);
    }

    fn add_identity_constraint(&mut self, from: usize, to: usize) {
        let shape = &*self.specs.slots[from].ty.shape;
        self.add_constraint(
            op_rules::make_elementwise_rule(&[shape, shape]),
            &[from, to],
            1,
            PropagationStage::PassThroughOps,
        );
    }

    fn add_constraint(
        &mut self,
        rule: ShardingRule,
        slots: &[usize],
        operands: usize,
        stage: PropagationStage,
    ) -> &mut Constraint {
        slots.iter().for_each(|&slot| self.specs.slots[slot].constraint_ids.push(self.constraints.len()));
        let priority_order = order_by_priority(slots.iter().map(|&slot| &self.specs.slots[slot].ty), operands);
        let initial = ShardingSpec::replicated(rule.factors.len());
        self.constraints.push_mut(Constraint {
            rule,
            slots: slots.into(),
            priority_order,
            initial_spec: initial,
            excluded_axes: MeshAxes::new(),
            stage,
        })
    }

    fn propagate_to_fixed_point(&mut self, stage: PropagationStage) {
        let slots = &mut self.specs.slots;
        let mut queue = VecDeque::from_iter(0..self.constraints.len());
        let mut queued = vec![true; self.constraints.len()];
        while let Some(index) = queue.pop_front() {
            let constraint = &self.constraints[index];
            queued[index] = false;
            if constraint.stage > stage
                || constraint.initial_spec.is_replicated()
                    && constraint.slots.iter().all(|&slot| slots[slot].spec.is_replicated())
            {
                continue;
            }
            let arrays = constraint.priority_order.iter().map(|&array| (array, &slots[constraint.slots[array]].spec));
            let is_allowed = |factor_kind: FactorKind, sub_axis: MeshAxis| {
                (factor_kind != FactorKind::Reduction || stage == PropagationStage::ReductionFactors)
                    && constraint.excluded_axes.iter().all(|axis| axis.is_independent(sub_axis))
            };
            let factor_spec = constraint.rule.shard_factors(constraint.initial_spec.clone(), arrays, is_allowed);
            for (array, &slot) in constraint.slots.iter().enumerate() {
                if slots[slot].extend_spec(&constraint.rule.derive_array_spec(array, &factor_spec)) {
                    queue.extend(
                        slots[slot]
                            .constraint_ids
                            .iter()
                            .filter(|&&other| !std::mem::replace(&mut queued[other], true)),
                    );
                }
            }
        }
    }
}

impl ShardingSlot {
    /// Extends the open axes toward `target`, and returns whether the sharding changed.
    fn extend_spec(&mut self, target: &ShardingSpec) -> bool {
        let old_count = self.spec.sub_axes().count();
        for (axis, sub_axes) in target.0.iter().enumerate().filter(|(axis, _)| self.open[*axis]) {
            for &sub_axis in sub_axes.strip_prefix(&*self.spec.0[axis]).unwrap_or_default() {
                if !self.spec.is_available(sub_axis) {
                    break;
                }
                self.spec.0[axis].push(sub_axis);
            }
        }
        self.spec.sub_axes().count() > old_count
    }
}

/// Orders an op's arrays by priority: results first, then operands by decreasing size and thus resharding cost.
pub fn order_by_priority<'a>(types: impl Iterator<Item = &'a Type>, operands: usize) -> Vec<usize> {
    let mut arrays: Vec<_> = types.enumerate().filter(|(_, ty)| ty.rank() > 0).collect();
    arrays.sort_by_key(|&(array, ty)| (array < operands, std::cmp::Reverse(ty.elements())));
    arrays.into_iter().map(|(array, _)| array).collect()
}

fn make_sharding_error(message: String) -> Error {
    Builder::default().error("sharding", message)
}
