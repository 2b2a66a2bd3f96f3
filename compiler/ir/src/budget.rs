//! The limit on memory that optimisations may add to a program by moving work out of its loops.

use std::cell::Cell;

use crate::{Func, OpKind, Value};

/// A budget includes the program's peak memory divided by this: a 12.5% allowance.
const PEAK_DIVISOR: usize = 8;

/// The bytes that one compilation stage may still add, summed over all loops of a program.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    remaining_bytes: Cell<usize>,
}

impl MemoryBudget {
    /// `base_bytes`, plus a fraction of the peak memory of `main`, plus the largest array that a loop of `main` would
    /// compute and store in every iteration: hoisting that one array costs next to nothing.
    pub fn new(main: &Func, base_bytes: usize) -> Self {
        let has_loop = main.ops().iter().any(|op| matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. }));
        if !has_loop {
            return Self::default();
        }
        let param_bytes = sum_bytes(main, main.params());
        let peak_bytes = param_bytes.saturating_add(estimate_peak_bytes(main));
        let bytes = (base_bytes + peak_bytes / PEAK_DIVISOR).saturating_add(find_largest_loop_array(main, false));
        Self { remaining_bytes: Cell::new(bytes) }
    }

    pub fn can_reserve(&self, bytes: usize) -> bool {
        bytes <= self.remaining_bytes.get()
    }

    /// Subtracts `bytes` from the budget if they fit, and returns whether they did.
    pub fn try_reserve(&self, bytes: usize) -> bool {
        self.remaining_bytes.get().checked_sub(bytes).map(|rest| self.remaining_bytes.set(rest)).is_some()
    }
}

impl OpKind {
    /// Whether each element of the result can be computed inside a consumer, so that the array may never be stored.
    pub fn is_fusible(&self) -> bool {
        matches!(
            self,
            Self::Iota { .. }
                | Self::Elementwise(_)
                | Self::Broadcast { .. }
                | Self::Transpose { .. }
                | Self::Reshape { .. }
                | Self::Slice { .. }
                | Self::Reverse { .. }
                | Self::Pad(_)
                | Self::Concatenate { .. }
                | Self::DynamicSlice { .. }
                | Self::Gather { .. }
        )
    }
}

fn sum_bytes(func: &Func, values: &[Value]) -> usize {
    values.iter().map(|&value| func.ty(value).bytes()).fold(0, usize::saturating_add)
}

/// Whether the results of an op need memory other than that of its operands, whatever is fused.
fn allocates_results(kind: &OpKind) -> bool {
    !kind.is_fusible() && !matches!(kind, OpKind::Barrier | OpKind::DynamicUpdateSlice | OpKind::Scatter { .. })
}

/// The maximum total size of the results of unfusible ops that are live at once, when the ops run in order.
fn estimate_peak_bytes(func: &Func) -> usize {
    let mut is_live = vec![false; func.value_count()];
    let get_bytes = |value: Value| match func.def(value) {
        Some(op) if allocates_results(&op.kind) => func.ty(value).bytes() as u128,
        _ => 0,
    };
    let mut mark_live = |values: &[Value]| -> u128 {
        let new_values = values.iter().filter(|value| !std::mem::replace(&mut is_live[value.index()], true));
        new_values.map(|&value| get_bytes(value)).sum()
    };
    let mut live_bytes = mark_live(func.results());
    let mut peak_bytes = live_bytes;
    for op in func.ops().iter().rev() {
        live_bytes += mark_live(&op.results) + mark_live(&op.operands);
        let region_bytes = op.kind.regions().iter().map(|region| estimate_peak_bytes(region)).max().unwrap_or(0);
        peak_bytes = peak_bytes.max(live_bytes + region_bytes as u128);
        live_bytes -= op.results.iter().map(|&result| get_bytes(result)).sum::<u128>();
    }
    usize::try_from(peak_bytes).unwrap_or(usize::MAX)
}

/// The size of the largest results that one op other than control flow allocates inside a loop.
fn find_largest_loop_array(func: &Func, is_in_loop: bool) -> usize {
    let sizes = func.ops().iter().map(|op| match &op.kind {
        OpKind::While { .. } | OpKind::Case { .. } => {
            let is_in_loop = is_in_loop || matches!(op.kind, OpKind::While { .. });
            op.kind.regions().iter().map(|region| find_largest_loop_array(region, is_in_loop)).max().unwrap_or(0)
        }
        OpKind::Constant(_) => 0,
        kind if is_in_loop && allocates_results(kind) => sum_bytes(func, &op.results),
        _ => 0,
    });
    sizes.max().unwrap_or(0)
}
