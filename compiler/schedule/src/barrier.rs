//! Optimization barriers, which order the steps of a block and move no data.

use std::sync::Arc;

use ferro_ir::{Builder, Func, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use crate::{Buffer, Step};

/// Makes the users of each barrier's results read its operands, so that both are one buffer. The barrier stays, with
/// unused results, to mark its position. Returns `None` if `func` has no barrier.
pub(crate) fn forward_operands(func: &Func) -> Option<Func> {
    if !has_barrier(func) {
        return None;
    }
    let mut b = Builder::with_capacity(func.ops().len());
    let mut value_map: FxHashMap<Value, Value> =
        func.params().iter().map(|&param| (param, b.param(func.ty(param).clone()))).collect();
    for op in func.ops() {
        let mut kind = op.kind.clone();
        for region in kind.regions_mut() {
            if let Some(forwarded) = forward_operands(region) {
                *region = Arc::new(forwarded);
            }
        }
        let operands: Values = op.operands.iter().map(|operand| value_map[operand]).collect();
        b.location = op.location.clone();
        let results = b.op(kind, &operands).expect("the operand types are unchanged");
        value_map.extend(op.results.iter().copied().zip(if op.kind == OpKind::Barrier { operands } else { results }));
    }
    Some(b.finish(&func.results().iter().map(|result| value_map[result]).collect::<Values>()))
}

/// Whether `func` or a region in it has an optimization barrier.
pub fn has_barrier(func: &Func) -> bool {
    func.ops().iter().any(|op| op.kind == OpKind::Barrier || op.kind.regions().iter().any(|region| has_barrier(region)))
}

/// The array that a barrier on `operand` materialises, if any. For a data movement op this is the array that it reads,
/// except that a slice is materialised itself, so that no larger temporary stays live.
pub(crate) fn find_stored_array(func: &Func, operand: Value) -> Option<Value> {
    let (mut value, mut first_slice) = (operand, None);
    loop {
        let op = func.def(value)?;
        match op.kind {
            OpKind::Constant(_) | OpKind::Iota { .. } => return None,
            OpKind::Reshape { .. } | OpKind::Transpose { .. } | OpKind::Broadcast { .. } | OpKind::Reverse { .. } => {}
            OpKind::Slice { .. } | OpKind::DynamicSlice { .. } => first_slice = first_slice.or(Some(value)),
            _ => return first_slice.or(Some(value)),
        }
        value = op.operands[0];
    }
}

/// Applies `regroup` to each run of `steps` between two barriers, passing it the buffers that are read after that run.
/// `barriers` holds the number of steps before each barrier, and `results` the buffers that are read after all steps.
pub(crate) fn regroup_between_barriers<W>(
    steps: Vec<Step<W>>,
    barriers: &[usize],
    results: &[Buffer],
    mut regroup: impl FnMut(Vec<Step<W>>, &[Buffer]) -> Vec<Step<W>>,
) -> Vec<Step<W>> {
    if barriers.is_empty() {
        return regroup(steps, results);
    }
    fn list_buffers<W>(step: &Step<W>) -> impl Iterator<Item = Buffer> {
        step.args.iter().map(|arg| arg.buffer).chain(step.in_place.iter().map(|pair| pair.0))
    }
    let uses = steps.iter().enumerate().flat_map(|(index, step)| list_buffers(step).map(move |buffer| (buffer, index)));
    let last_uses: FxHashMap<Buffer, usize> = uses.chain(results.iter().map(|&buffer| (buffer, usize::MAX))).collect();
    let (step_count, mut start) = (steps.len(), 0);
    let (mut remaining, mut regrouped) = (steps.into_iter(), Vec::with_capacity(step_count));
    for &end in barriers.iter().chain([&step_count]) {
        let run: Vec<Step<W>> = remaining.by_ref().take(end - start).collect();
        let live_out = Vec::from_iter(run.iter().flat_map(list_buffers).filter(|buffer| last_uses[buffer] >= end));
        regrouped.extend(regroup(run, &live_out));
        start = end;
    }
    regrouped
}
