//! Dead code elimination (DCE) of ops, loop carries, branch results and region arguments.

use std::sync::Arc;

use ferro_ir::{Builder, Error, Func, OpKind, Region, Value, Values};

use crate::region::ValueMap;

pub fn eliminate_dead_code(func: &Func) -> Result<Func, Error> {
    LiveSet::compute(func, func.results().into())?.copy_live_ops(func.params())
}

/// The backward slice of `roots` and of a function's effects. A loop or a branch depends on all its operands.
pub(crate) struct Dependencies<'a> {
    func: &'a Func,
    pub needed_ops: Vec<bool>,
    pending: Vec<Value>,
}

impl<'a> Dependencies<'a> {
    pub fn new(func: &'a Func, roots: &[Value]) -> Self {
        let needed_ops: Vec<bool> = func.ops().iter().map(|op| op.kind.has_effects()).collect();
        let effects = func.ops().iter().zip(&needed_ops).filter(|(_, needed)| **needed);
        let pending = effects.flat_map(|(op, _)| &op.operands).chain(roots).copied().collect();
        Self { func, needed_ops, pending }
    }

    /// As [`Self::new`], but without regard to effects.
    pub fn without_effects(func: &'a Func, roots: &[Value]) -> Self {
        Self { func, needed_ops: vec![false; func.ops().len()], pending: roots.to_vec() }
    }

    /// Marks ops until it reaches a parameter, and returns that parameter.
    pub fn next_param(&mut self) -> Option<Value> {
        while let Some(value) = self.pending.pop() {
            let Some(op_index) = self.func.def_index(value) else { return Some(value) };
            if !std::mem::replace(&mut self.needed_ops[op_index], true) {
                self.pending.extend(&self.func.ops()[op_index].operands);
            }
        }
        None
    }
}

/// The values and ops of `func` that `results` depend on.
struct LiveSet<'a> {
    func: &'a Func,
    results: Values,
    live: Vec<bool>,
    /// The indices of the live ops, in reverse order.
    live_ops: Vec<(usize, Option<Box<NarrowedOp>>)>,
}

/// A `While`, a `Case` or a `Barrier` with fewer operands and results.
struct NarrowedOp {
    kind: OpKind,
    operands: Values,
    results: Values,
}

impl<'a> LiveSet<'a> {
    fn compute(func: &'a Func, results: Values) -> Result<Self, Error> {
        let mut live = vec![false; func.value_count()];
        results.iter().for_each(|value| live[value.index()] = true);
        let mut live_ops = Vec::new();
        for (op_index, op) in func.ops().iter().enumerate().rev() {
            if !op.results.iter().any(|value| live[value.index()]) && !op.kind.has_effects() {
                continue;
            }
            let used = || op.results.iter().map(|value| live[value.index()]).collect::<Vec<_>>();
            let narrowed = match &op.kind {
                OpKind::While { condition, body, trip_count } => {
                    let is_carried = find_live_carries(condition, body, used());
                    let analyses = [
                        Self::compute(condition, condition.results().into())?,
                        Self::compute(body, filter_values(body.results(), &is_carried))?,
                    ];
                    let (regions, operands) = narrow_regions(&analyses, &is_carried)?;
                    let kind = OpKind::While {
                        condition: regions[0].clone(),
                        body: regions[1].clone(),
                        trip_count: *trip_count,
                    };
                    Some(NarrowedOp {
                        kind,
                        operands: filter_values(&op.operands, &operands),
                        results: filter_values(&op.results, &is_carried),
                    })
                }
                OpKind::Case { branches } => {
                    let used = used();
                    let analyses =
                        branches.iter().map(|branch| Self::compute(branch, filter_values(branch.results(), &used)));
                    let (branches, mut operands) = narrow_regions(&analyses.collect::<Result<Vec<_>, _>>()?, &[])?;
                    operands.insert(0, true);
                    let kind = OpKind::Case { branches };
                    Some(NarrowedOp {
                        kind,
                        operands: filter_values(&op.operands, &operands),
                        results: filter_values(&op.results, &used),
                    })
                }
                // As on XLA, an operand whose result is unused stays only if it is computed for another user.
                OpKind::Barrier => {
                    let is_live = |(operand, result): (&Value, &Value)| live[operand.index()] || live[result.index()];
                    let used: Vec<bool> = op.operands.iter().zip(&op.results).map(is_live).collect();
                    let (operands, results) = (filter_values(&op.operands, &used), filter_values(&op.results, &used));
                    Some(NarrowedOp { kind: OpKind::Barrier, operands, results })
                }
                _ => None,
            };
            let operands = narrowed.as_ref().map_or(&op.operands, |narrowed| &narrowed.operands);
            operands.iter().for_each(|value| live[value.index()] = true);
            live_ops.push((op_index, narrowed.map(Box::new)));
        }
        Ok(Self { func, results, live, live_ops })
    }

    fn copy_live_ops(&self, params: &[Value]) -> Result<Func, Error> {
        let mut b = Builder::with_capacity(self.live_ops.len());
        let mut value_map = ValueMap::new(self.func);
        value_map.declare_params(&mut b, self.func, params);
        for (op_index, narrowed) in self.live_ops.iter().rev() {
            let op = &self.func.ops()[*op_index];
            match narrowed {
                Some(new) => value_map.replace_op(&mut b, op, new.kind.clone(), &new.operands, &new.results)?,
                None => value_map.copy_op(&mut b, op)?,
            }
        }
        Ok(b.finish(&value_map.get_all(&self.results)))
    }
}

/// Copies `regions`, which share a signature, without their dead parameters. Also returns which parameters are kept:
/// the used and the `required` ones.
fn narrow_regions(regions: &[LiveSet], required: &[bool]) -> Result<(Vec<Region>, Vec<bool>), Error> {
    let is_used = |index: usize| regions.iter().any(|region| region.live[region.func.params()[index].index()]);
    let indices = 0..regions[0].func.params().len();
    let is_kept: Vec<bool> = indices.map(|index| required.get(index) == Some(&true) || is_used(index)).collect();
    let new_regions =
        regions.iter().map(|region| region.copy_live_ops(&filter_values(region.func.params(), &is_kept)).map(Arc::new));
    Ok((new_regions.collect::<Result<_, _>>()?, is_kept))
}

/// Extends `needed`, the carries used after the loop, with those that they, the condition or the effects depend on.
fn find_live_carries(condition: &Func, body: &Func, mut needed: Vec<bool>) -> Vec<bool> {
    let get_param_index = |func: &Func, param: Value| func.params().binary_search(&param).expect("parameters ascend");
    let mut condition_deps = Dependencies::new(condition, condition.results());
    let mut body_deps = Dependencies::new(body, &filter_values(body.results(), &needed));
    while let Some(carry) = (condition_deps.next_param().map(|param| get_param_index(condition, param)))
        .or_else(|| body_deps.next_param().map(|param| get_param_index(body, param)))
    {
        if needed.get(carry) == Some(&false) {
            needed[carry] = true;
            body_deps.pending.push(body.results()[carry]);
        }
    }
    needed
}

/// The values whose flag is set.
pub(crate) fn filter_values(values: &[Value], flags: &[bool]) -> Values {
    values.iter().zip(flags).filter(|(_, flag)| **flag).map(|(&value, _)| value).collect()
}
