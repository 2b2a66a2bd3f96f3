//! Trades a little temporary memory for concurrency between steps.
//!
//! Reusing memory adds a false dependence between steps, and small steps gain most from running concurrently. So the
//! memory of a dead buffer is reused only after a delay.

use ferro_schedule::{Arena, Schedule};

use crate::{ALIGNMENT_BYTES, Work};

/// A buffer's delay is one of these, over its size, in steps. The first whose arena is within the budget is taken.
const REUSE_DELAY_BYTES: [usize; 3] = [16 << 20, 1 << 20, 64 << 10];
const MAX_REUSE_DELAY_STEPS: usize = 32;
/// Delays may add the arena's size over this, and at least `MIN_BUDGET_BYTES`.
const BUDGET_DIVISOR: usize = 16;
const MIN_BUDGET_BYTES: usize = 1 << 20;

pub(crate) fn plan_arena(schedule: &Schedule<Work>) -> Arena {
    let plan = |delay_bytes: usize| {
        Arena::plan_aligned(schedule, ALIGNMENT_BYTES, |bytes| (delay_bytes / bytes.max(1)).min(MAX_REUSE_DELAY_STEPS))
    };
    let smallest = plan(0);
    let max_bytes = smallest.bytes.saturating_add(MIN_BUDGET_BYTES.max(smallest.bytes / BUDGET_DIVISOR));
    REUSE_DELAY_BYTES.into_iter().map(plan).find(|arena| arena.bytes <= max_bytes).unwrap_or(smallest)
}
