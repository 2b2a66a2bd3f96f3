//! Induction variable analysis: the steps and ranges of loop counters, and the trip count.

use ferro_ir::{BinaryOp, DType, Direction, Elementwise, Func, OpKind, Value};

use crate::range::IntRange;
use crate::rewriter::Rewriter;

/// The maximum number of nodes of a condition's `and` tree that are searched for exit bounds. Bounds compile time.
const MAX_CONJUNCTS: usize = 8;

/// A loop, with its operands in `outer`.
pub(super) struct LoopAnalysis<'a> {
    pub outer: &'a Rewriter,
    pub condition: &'a Func,
    pub body: &'a Func,
    pub operands: &'a [Value],
}

/// The basic induction variables of a loop: integer scalars to which each iteration adds a constant.
pub(super) struct InductionVariables {
    pub trip_count: Option<u64>,
    /// For each carry, its step if it is an induction variable.
    steps: Vec<Option<i128>>,
    /// For each carried value, its bounds on entry to the body.
    pub ranges: Vec<Option<IntRange>>,
}

/// An exit test under which the induction variable at `carry_index` does not pass `last`.
struct ExitBound {
    carry_index: usize,
    last: IntRange,
}

impl LoopAnalysis<'_> {
    /// Whether the body changes the operand at `carry_index`.
    pub fn is_variant(&self, carry_index: usize) -> bool {
        self.body.results().get(carry_index).is_some_and(|&result| result != self.body.params()[carry_index])
    }

    pub fn find_induction_variables(&self, mut trip_count: Option<u64>) -> InductionVariables {
        let steps: Vec<Option<i128>> =
            (0..self.body.results().len()).map(|carry_index| self.find_step(carry_index)).collect();
        let mut ranges = vec![None; steps.len()];
        let mut tests = vec![self.condition.results()[0]];
        for visited in 0..MAX_CONJUNCTS {
            let Some(test) = tests.pop().and_then(|test| self.condition.def(test)) else { continue };
            match test.kind {
                OpKind::Elementwise(Elementwise::Binary(BinaryOp::And)) => tests.extend(&test.operands),
                OpKind::Elementwise(Elementwise::Compare { direction, .. }) => {
                    let (a, b) = (test.operands[0], test.operands[1]);
                    let bound = self
                        .match_exit_bound(&steps, direction, a, b)
                        .or_else(|| self.match_exit_bound(&steps, direction.swap_operands(), b, a));
                    let Some(ExitBound { carry_index, last }) = bound else { continue };
                    let (start, step) =
                        self.get_initial_range(carry_index).zip(steps[carry_index]).expect("a bound is on a counter");
                    let counter_range = if step > 0 {
                        IntRange::new(start.low, last.high)
                    } else {
                        IntRange::new(last.low, start.high)
                    };
                    if counter_range.low > counter_range.high {
                        trip_count = Some(0);
                    } else if IntRange::new(counter_range.low + step, counter_range.high + step)
                        .fits_in(self.get_dtype(carry_index))
                    {
                        ranges[carry_index] = Some(counter_range);
                        if visited == 0 && start.as_point().and(last.as_point()).is_some() {
                            trip_count = u64::try_from((counter_range.high - counter_range.low) / step.abs() + 1).ok();
                        }
                    }
                }
                _ => {}
            }
        }
        for (carry_index, range) in ranges.iter_mut().enumerate() {
            let range_from_trip_count = || {
                let (start, distance) = (
                    self.get_initial_range(carry_index)?,
                    steps[carry_index]?.checked_mul(trip_count?.checked_sub(1)?.into())?,
                );
                Some(start.union(IntRange::new(start.low.checked_add(distance)?, start.high.checked_add(distance)?)))
            };
            *range = range_from_trip_count().filter(|range| range.fits_in(self.get_dtype(carry_index))).or(*range);
        }
        InductionVariables { trip_count, steps, ranges }
    }

    /// If the loop fills the array at `carry_index` with one row per iteration, returns the row that the body writes.
    pub fn match_stacked_row(&self, induction: &InductionVariables, carry_index: usize) -> Option<Value> {
        let op = self.body.def(self.body.results()[carry_index]).filter(|op| op.kind == OpKind::DynamicUpdateSlice)?;
        let &[array, row, index, ..] = &*op.operands else { return None };
        let counter = self.body.params().binary_search(&index).ok()?;
        let (shape, row_shape) = (&self.body.ty(array).shape, &self.body.ty(row).shape);
        let visits_each_row = induction.trip_count == Some(shape[0] as u64)
            && induction.steps.get(counter)?.is_some_and(|step| step.abs() == 1)
            && induction.ranges[counter] == Some(IntRange::new(0, shape[0] as i128 - 1));
        let is_row = row_shape[0] == 1 && row_shape[1..] == shape[1..];
        (array == self.body.params()[carry_index] && is_row && visits_each_row).then_some(row)
    }

    fn get_dtype(&self, carry_index: usize) -> DType {
        self.outer.ty(self.operands[carry_index]).dtype
    }

    fn get_initial_range(&self, carry_index: usize) -> Option<IntRange> {
        self.outer.get_range(self.operands[carry_index])
    }

    fn find_step(&self, carry_index: usize) -> Option<i128> {
        let param = self.body.params()[carry_index];
        let op = self.body.def(self.body.results()[carry_index])?;
        let OpKind::Elementwise(Elementwise::Binary(binary)) = op.kind else { return None };
        let get_constant = |value| self.get_invariant_range(self.body, value)?.as_point().filter(|&step| step != 0);
        match (binary, op.operands[0], op.operands[1]) {
            _ if !self.get_dtype(carry_index).is_integer() || self.body.ty(param).rank() > 0 => None,
            (BinaryOp::Add, a, b) | (BinaryOp::Add, b, a) if a == param => get_constant(b),
            (BinaryOp::Subtract, a, b) if a == param => get_constant(b).map(|step| -step),
            _ => None,
        }
    }

    /// Matches the comparison `counter direction limit` as an exit bound.
    fn match_exit_bound(
        &self,
        steps: &[Option<i128>],
        direction: Direction,
        counter: Value,
        limit: Value,
    ) -> Option<ExitBound> {
        let carry_index = self.condition.params().binary_search(&counter).ok()?;
        let step = (*steps.get(carry_index)?)?;
        let (start, limit) = (self.get_initial_range(carry_index)?, self.get_invariant_range(self.condition, limit)?);
        let offset = match (direction, step) {
            (Direction::Le, 1..) | (Direction::Ge, ..0) => 0,
            (Direction::Lt, 1..) => -1,
            (Direction::Gt, ..0) => 1,
            (Direction::Ne, 1) if start.high <= limit.low => -1,
            (Direction::Ne, -1) if start.low >= limit.high => 1,
            _ => return None,
        };
        Some(ExitBound { carry_index, last: IntRange::new(limit.low + offset, limit.high + offset) })
    }

    /// The range of `value`, an integer scalar of `region`, if it is a constant or a loop-invariant parameter.
    fn get_invariant_range(&self, region: &Func, value: Value) -> Option<IntRange> {
        match region.def(value).map(|op| &op.kind) {
            Some(OpKind::Constant(literal)) => Some(IntRange::point(literal.get_integer(0))),
            Some(_) => None,
            None => self.get_initial_range(
                region.params().binary_search(&value).ok().filter(|&carry_index| !self.is_variant(carry_index))?,
            ),
        }
    }
}
