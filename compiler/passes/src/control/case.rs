//! Simplifies `Case`: constant folding of the index, and if-conversion.

use std::sync::Arc;

use ferro_ir::{Builder, Cost, DType, Direction, Error, Func, OpKind, Region, Value, Values};

use super::{RegionRewriter, is_data_movement};
use crate::range::IntRange;
use crate::rewriter::{RewriteMode, Rewriter};

/// If-conversion limit on the total op count of all branches. Below it, executing every branch costs less than a jump.
const MAX_SPECULATED_OPS: usize = 32;
/// If-conversion limit on the size of each array in a branch: one 64-byte vector of f32.
const MAX_SPECULATED_ELEMENTS: usize = 16;

impl Rewriter {
    pub fn rewrite_case(&mut self, branches: &[Region], operands: &[Value]) -> Result<Values, Error> {
        let (index, arguments) = (operands[0], &operands[1..]);
        let last = branches.len() - 1;
        if self.mode != RewriteMode::Legalize {
            if let Some(constant_index) =
                self.get_range(index).and_then(IntRange::as_point).or((last == 0).then_some(0))
            {
                return self.inline(&branches[usize::try_from(constant_index).unwrap_or(last).min(last)], arguments);
            }
            let is_pure = || branches.iter().all(|branch| branch.ops().iter().all(|op| is_speculatable(&op.kind)));
            if (self.mode == RewriteMode::Scalar || are_cheap(branches)) && is_pure() {
                return self.emit_expansion(operands, |b, operands| {
                    build_select_chain(b, branches, operands[0], &operands[1..])
                });
            }
        }
        let mut rewritten = Vec::new();
        let mut operands = Values::new();
        for branch in branches {
            let mut nested = RegionRewriter::new(self);
            let arguments = arguments.iter().map(|&value| nested.import(self, value)).collect::<Result<Values, _>>()?;
            let results = nested.inner.inline(branch, &arguments)?;
            let (branch, captures) = nested.finish(self, &results);
            rewritten.push(Arc::new(branch));
            operands = captures;
        }
        operands.insert(0, index);
        self.emit_unchanged(OpKind::Case { branches: rewritten }, &operands)
    }
}

/// Whether the op can be executed speculatively: it has no effects and always terminates.
fn is_speculatable(kind: &OpKind) -> bool {
    !matches!(kind, OpKind::CustomCall(_) | OpKind::Collective(_) | OpKind::While { trip_count: None, .. })
        && kind.regions().iter().all(|region| region.ops().iter().all(|op| is_speculatable(&op.kind)))
}

fn are_cheap(branches: &[Region]) -> bool {
    let is_cheap = |branch: &Func| {
        let is_small = |&value: &Value| {
            branch.ty(value).elements() <= MAX_SPECULATED_ELEMENTS && branch.ty(value).dtype != DType::Token
        };
        let is_cheap_op = |kind: &OpKind| {
            is_data_movement(kind) || matches!(kind, OpKind::Elementwise(op) if op.cost() != Cost::Transcendental)
        };
        branch.results().iter().all(is_small)
            && branch.ops().iter().all(|op| is_cheap_op(&op.kind) && op.results.iter().all(is_small))
    };
    branches.iter().map(|branch| branch.ops().len().max(1)).sum::<usize>() <= MAX_SPECULATED_OPS
        && branches.iter().all(|branch| is_cheap(branch))
}

fn build_select_chain(
    b: &mut Builder,
    branches: &[Region],
    index: Value,
    arguments: &[Value],
) -> Result<Values, Error> {
    let (last, others) = branches.split_last().expect("a case has a branch");
    let mut results = b.inline(last, arguments)?;
    for (branch_index, branch) in others.iter().enumerate() {
        let branch_index = b.scalar_int(DType::I32, branch_index as i128)?;
        let is_taken = b.compare(Direction::Eq, index, branch_index)?;
        for (result, candidate) in results.iter_mut().zip(b.inline(branch, arguments)?) {
            let is_taken = b.splat(is_taken, &b.ty(candidate).shape.clone())?;
            *result = b.select(is_taken, candidate, *result)?;
        }
    }
    Ok(results)
}
