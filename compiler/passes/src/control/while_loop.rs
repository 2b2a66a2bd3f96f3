//! Simplifies `While`: unrolling, removal of invariant and duplicate carries, and LICM.

use ferro_ir::{Error, Func, Literal, Op, OpKind, Region, Value, Values};
use rustc_hash::FxHashMap;

use super::induction::LoopAnalysis;
use super::{RegionRewriter, is_data_movement};
use crate::range::IntRange;
use crate::rewriter::{RewriteMode, Rewriter};

/// The maximum trip count for fully unrolling a loop whose ops are all fusible. Bounds code growth.
const MAX_UNROLLED_ITERATIONS: u64 = 8;
/// The maximum trip count for unrolling a pointwise loop over a large array, which then fuses into one pass over
/// memory. Covers a binary search with 32-bit indices.
const MAX_POINTWISE_ITERATIONS: u64 = 32;
/// The minimum size of a carry for which a pointwise loop is unrolled. At 64 KiB of f32, it exceeds a typical L1 cache.
const MIN_POINTWISE_ELEMENTS: usize = 1 << 14;
/// The maximum of the trip count times the op count of the body, before simplification. Bounds compile time.
const MAX_UNROLLED_OPS: usize = 800;

/// The classification of a loop operand.
#[derive(Clone, Copy)]
enum OperandKind {
    /// A carry, with its index in the rewritten loop.
    Carried(usize),
    Invariant,
}

/// The carries of the rewritten loop.
#[derive(Default)]
struct Carries {
    operand_kinds: Vec<OperandKind>,
    /// The operand index of each carry in the original loop.
    original_indices: Vec<usize>,
}

impl Rewriter {
    pub fn rewrite_while(
        &mut self,
        condition: &Func,
        body: &Func,
        trip_count: Option<u64>,
        operands: &[Value],
    ) -> Result<Values, Error> {
        let carry_count = body.results().len();
        if self.mode == RewriteMode::Legalize {
            let kind = |index| if index < carry_count { OperandKind::Carried(index) } else { OperandKind::Invariant };
            let carries = Carries {
                operand_kinds: (0..operands.len()).map(kind).collect(),
                original_indices: (0..carry_count).collect(),
            };
            let (condition, _) = self.rewrite_region(condition, operands, &carries, &[], &[0])?;
            let (body, operands) = self.rewrite_region(body, operands, &carries, &[], &carries.original_indices)?;
            return self.emit_unchanged(
                OpKind::While { condition: condition.into(), body: body.into(), trip_count },
                &operands,
            );
        }
        let original = LoopAnalysis { outer: self, condition, body, operands };
        let induction = original.find_induction_variables(trip_count);
        let trip_count = induction.trip_count;
        if let Some(trip_count) = trip_count.filter(|&trip_count| is_profitable_to_unroll(&original, trip_count)) {
            let mut state = Values::from_slice(operands);
            for _ in 0..trip_count {
                let next = self.inline(body, &state)?;
                state[..carry_count].copy_from_slice(&next);
            }
            return Ok(state[..carry_count].into());
        }
        let carries = Carries::from_loop(&original);
        let (condition, _) = self.rewrite_region(condition, operands, &carries, &[], &[0])?;
        let (body, new_operands) =
            self.rewrite_region(body, operands, &carries, &induction.ranges, &carries.original_indices)?;
        let rewritten = LoopAnalysis { outer: self, condition: &condition, body: &body, operands: &new_operands };
        let induction = rewritten.find_induction_variables(trip_count);
        let stacked_rows: Vec<_> =
            (0..carries.original_indices.len()).map(|carry| rewritten.match_stacked_row(&induction, carry)).collect();
        self.needs_another_round |= induction.trip_count != trip_count
            || Carries::from_loop(&rewritten).original_indices.len() < carries.original_indices.len();

        let hoisted = self.hoist_invariants(
            [&condition, &body],
            &new_operands,
            trip_count.is_some_and(|trip_count| trip_count > 0),
        )?;
        let [condition, body] = hoisted.regions.map(Region::new);
        let trip_count = induction.trip_count.filter(|_| !condition.has_effects());
        let mut results = self.emit_unchanged(OpKind::While { condition, body, trip_count }, &hoisted.operands)?;
        // The derivative of a scan stacks loop-invariant values too. Replace such a stack with a broadcast.
        for (result, row) in results.iter_mut().zip(stacked_rows) {
            if let Some(row) = row.filter(|&row| hoisted.invariants.contains(row)) {
                let shape = self.ty(*result).shape.clone();
                *result = self
                    .emit(OpKind::Broadcast { axes: (0..shape.len()).collect(), shape }, &[hoisted.invariants[row]])?
                    [0];
            }
        }
        let result = |index: usize| match carries.operand_kinds[index] {
            OperandKind::Carried(carry) => results[carry],
            OperandKind::Invariant => operands[index],
        };
        Ok((0..carry_count).map(result).collect())
    }

    /// Rewrites a condition or a body, keeping only `result_indices`. Returns the new region and its arguments.
    fn rewrite_region(
        &mut self,
        region: &Func,
        operands: &[Value],
        carries: &Carries,
        ranges: &[Option<IntRange>],
        result_indices: &[usize],
    ) -> Result<(Func, Values), Error> {
        let mut nested = RegionRewriter::new(self);
        let declare = |&original_index: &usize| {
            nested.inner.param(self.ty(operands[original_index]).clone(), ranges.get(original_index).copied().flatten())
        };
        let params: Values = carries.original_indices.iter().map(declare).collect();
        let argument = |(kind, &operand): (&OperandKind, &Value)| match *kind {
            OperandKind::Carried(carry) => Ok(params[carry]),
            OperandKind::Invariant => nested.import(self, operand),
        };
        let arguments = carries.operand_kinds.iter().zip(operands).map(argument).collect::<Result<Values, _>>()?;
        let results = nested.inner.inline(region, &arguments)?;
        let (region, captures) =
            nested.finish(self, &result_indices.iter().map(|&index| results[index]).collect::<Values>());
        Ok((
            region,
            carries.original_indices.iter().map(|&original_index| operands[original_index]).chain(captures).collect(),
        ))
    }
}

impl Carries {
    /// Drops invariant carries, and merges carries that have the same initial value and the same recurrence.
    fn from_loop(original: &LoopAnalysis) -> Self {
        let mut carries = Self::default();
        let mut seen = FxHashMap::default();
        for (index, &operand) in original.operands.iter().enumerate() {
            if !original.is_variant(index) {
                carries.operand_kinds.push(OperandKind::Invariant);
                continue;
            }
            let next = carries.original_indices.len();
            let carry = match_recurrence(original.body, index)
                .map_or(next, |recurrence| *seen.entry((operand, recurrence)).or_insert(next));
            if carry == next {
                carries.original_indices.push(index);
            }
            carries.operand_kinds.push(OperandKind::Carried(carry));
        }
        carries
    }
}

/// An operand of the op that computes the next value of a carry.
#[derive(PartialEq, Eq, Hash)]
enum RecurrenceOperand<'a> {
    Previous,
    Constant(&'a Literal),
    Other(Value),
}

/// The op that updates the carry at `index`, in a form that is comparable between carries.
fn match_recurrence(body: &Func, index: usize) -> Option<(&OpKind, Vec<RecurrenceOperand<'_>>)> {
    let op = body.def(body.results()[index]).filter(|op| op.results.len() == 1 && !op.kind.is_pinned())?;
    let classify_operand = |&operand: &Value| match body.def(operand).map(|op| &op.kind) {
        Some(OpKind::Constant(literal)) => RecurrenceOperand::Constant(literal),
        _ if operand == body.params()[index] => RecurrenceOperand::Previous,
        _ => RecurrenceOperand::Other(operand),
    };
    Some((&op.kind, op.operands.iter().map(classify_operand).collect()))
}

/// Unrolling is profitable if the iterations can then fuse with each other and with the ops around the loop.
fn is_profitable_to_unroll(original: &LoopAnalysis, trip_count: u64) -> bool {
    let body = original.body;
    let is_fusible = |op: &Op| match &op.kind {
        OpKind::Scatter { map, .. } => body.ty(op.operands[op.results.len()]).elements() == map.indexed_axes.len(),
        kind => is_data_movement(kind) || matches!(kind, OpKind::Elementwise(_) | OpKind::DynamicUpdateSlice),
    };
    let is_pointwise = |op: &Op| match op.kind {
        OpKind::Gather { .. } => {
            body.params().binary_search(&op.operands[0]).is_ok_and(|table| !original.is_variant(table))
        }
        OpKind::Broadcast { .. } => {
            [1, body.ty(op.results[0]).elements()].contains(&body.ty(op.operands[0]).elements())
        }
        _ => matches!(op.kind, OpKind::Constant(_) | OpKind::Elementwise(_) | OpKind::Reshape { .. }),
    };
    let is_large = |&value: &Value| body.ty(value).elements() >= MIN_POINTWISE_ELEMENTS;
    let is_profitable = match trip_count {
        0 | 1 => true,
        _ if trip_count > MAX_POINTWISE_ITERATIONS || trip_count as usize * body.ops().len() > MAX_UNROLLED_OPS => {
            false
        }
        ..=MAX_UNROLLED_ITERATIONS => body.ops().iter().all(is_fusible),
        _ => body.ops().iter().all(is_pointwise) && body.results().iter().any(is_large),
    };
    is_profitable && !original.condition.has_effects()
}
