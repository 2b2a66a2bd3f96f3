//! Loop batching: moves work out of a counted loop, into a prologue or an epilogue that does it for all iterations at
//! once, where this improves vector utilisation or matmul efficiency. Predictive commoning removes work that the
//! previous iteration has done.
//!
//! Values pass between the loop and the batched code in *stacks*: arrays with one row per iteration.

mod batching_rules;
mod commoning;
mod epilogue;
mod prologue;

use ferro_ir::{Builder, Dims, Error, Func, MemoryBudget, Op, OpKind, Type, Value, Values};
use ferro_target::{CostTable, Optimizations};

use crate::dce::Dependencies;
use crate::region::rebuild_func;

/// With fewer iterations, the saving does not cover the cost of the stacks.
const MIN_BATCHED_TRIP_COUNT: u64 = 12;
/// With fewer, commoning saves too little to compile the first iteration's values separately.
const MIN_COMMONED_TRIP_COUNT: u64 = 4;
/// The iteration index and the trip count must fit in i32.
const MAX_TRIP_COUNT: u64 = i32::MAX as u64 - 1;

/// A loop with a known trip count.
pub(crate) struct CountedLoop<'a> {
    body: &'a Func,
    trip_count: usize,
    carries: &'a [Value],
    invariants: &'a [Value],
    budget: &'a MemoryBudget,
    costs: &'a CostTable,
}

/// Adds the transformed loop and returns its results, or returns `None` to keep the original.
pub(crate) type LoopPass = fn(&mut Builder, &CountedLoop<'_>) -> Result<Option<Values>, Error>;

/// Each with the minimum trip count of the loops that it is given.
pub(crate) const PASSES: [(&str, Optimizations, u64, LoopPass); 3] = [
    (
        "carry_repeated_values",
        Optimizations::PREDICTIVE_COMMONING,
        MIN_COMMONED_TRIP_COUNT,
        commoning::carry_repeated_values,
    ),
    ("batch_loop_epilogues", Optimizations::EPILOGUE_BATCHING, MIN_BATCHED_TRIP_COUNT, epilogue::batch_epilogue),
    ("batch_loop_prologues", Optimizations::PROLOGUE_BATCHING, MIN_BATCHED_TRIP_COUNT, prologue::batch_prologue),
];

/// `None` if the pass changes no loop.
pub(crate) fn run_pass(
    func: &Func,
    min_trip_count: u64,
    pass: LoopPass,
    budget: &MemoryBudget,
    costs: &CostTable,
) -> Result<Option<Func>, Error> {
    if !func.ops().iter().any(|op| matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. })) {
        return Ok(None);
    }
    let mut changed = false;
    let rebuilt = rebuild_func(func, &mut |b, kind, operands| {
        let OpKind::While { body, trip_count: Some(trip_count @ ..=MAX_TRIP_COUNT), .. } = kind else {
            return Ok(None);
        };
        if *trip_count < min_trip_count {
            return Ok(None);
        }
        let (carries, invariants) = operands.split_at(body.results().len());
        // A stack may exceed `MAX_RANK`, in which case the loop is left unchanged.
        let results =
            pass(b, &CountedLoop { body, trip_count: *trip_count as usize, carries, invariants, budget, costs })
                .ok()
                .flatten();
        changed |= results.is_some();
        Ok(results)
    })?;
    Ok(changed.then_some(rebuilt))
}

impl CountedLoop<'_> {
    /// The type of the stack of `value`.
    fn get_stacked_type(&self, value: Value) -> Type {
        let ty = self.body.ty(value);
        Type::new(ty.dtype, &prepend_dim(self.trip_count, &ty.shape))
    }

    fn get_stacked_bytes(&self, value: Value) -> usize {
        self.body.ty(value).bytes().saturating_mul(self.trip_count)
    }
}

/// The ops without effects that `values` depend on, in order.
fn list_needed_ops<'a>(body: &'a Func, values: &[Value]) -> impl Iterator<Item = &'a Op> + use<'a> {
    let mut dependencies = Dependencies::without_effects(body, values);
    while dependencies.next_param().is_some() {}
    body.ops().iter().zip(dependencies.needed_ops).filter(|(_, needed)| *needed).map(|(op, _)| op)
}

fn prepend_dim(first: usize, rest: &[usize]) -> Dims {
    [first].iter().chain(rest).copied().collect()
}

/// Renumbers `axes` for a new leading axis.
fn shift_axes(axes: &[usize]) -> Dims {
    axes.iter().map(|axis| axis + 1).collect()
}

fn build_row_starts(b: &mut Builder, stack: Value, iteration: Value) -> Result<Values, Error> {
    let mut starts = Values::from_elem(b.scalar_int(b.ty(iteration).dtype, 0)?, b.ty(stack).rank());
    starts[0] = iteration;
    Ok(starts)
}

fn read_row(b: &mut Builder, stack: Value, iteration: Value) -> Result<Value, Error> {
    let (shape, starts) = (Dims::from_slice(&b.ty(stack).shape[1..]), build_row_starts(b, stack, iteration)?);
    let row = b.dynamic_slice(stack, &starts, &prepend_dim(1, &shape))?;
    b.reshape(row, &shape)
}

fn write_row(b: &mut Builder, stack: Value, iteration: Value, row: Value) -> Result<Value, Error> {
    let (row, starts) = (b.reshape(row, &prepend_dim(1, &b.ty(row).shape))?, build_row_starts(b, stack, iteration)?);
    b.dynamic_update_slice(stack, row, &starts)
}
