//! Bounds the rounding error of long accumulations.
//!
//! The error of a sequential sum grows with its length, until the addends no longer change it: at 2^8 equal addends in
//! bf16 and at 2^24 in f32. [`bound_rounding_error`] widens accumulators and splits windows, for every target. Each
//! target blocks its own scans with [`block_scan`], and the scheduler splits reductions and contractions into chunks.

mod scan;
mod scatter;
mod widen;
mod window;

use ferro_ir::{Builder, DType, Error, Func, OpKind, Value, Values};
pub use scan::block_scan;
pub use scatter::Scatter;

use self::widen::widen_op;
use crate::region::rebuild_where;

/// `has_f64` is whether the target has f64 arithmetic.
pub fn bound_rounding_error(func: Func, has_f64: bool) -> Result<Func, Error> {
    let is_candidate = |kind: &OpKind| match kind {
        // The scheduler widens the accumulator of a single op itself.
        OpKind::Reduce { combiner, .. } => combiner.as_binary_op().is_none() && combiner.has_rounding_error(),
        kind => {
            matches!(kind, OpKind::ReduceWindow { .. } | OpKind::Scan { .. } | OpKind::Scatter { unique: false, .. })
        }
    };
    rebuild_where(func, is_candidate, &mut |b, kind, operands| rewrite_op(b, kind, operands, has_f64))
}

fn rewrite_op(b: &mut Builder, kind: &OpKind, operands: &[Value], has_f64: bool) -> Result<Option<Values>, Error> {
    match kind {
        OpKind::Scatter { map, combiner, .. } => Scatter { map, combiner, operands }.bound_rounding_error(b, has_f64),
        OpKind::ReduceWindow { window, combiner } if let Some(op) = combiner.as_binary_op() => {
            Ok(window::split_window(b, op, window, operands)?.map(|result| Values::from_elem(result, 1)))
        }
        OpKind::Reduce { combiner, .. } | OpKind::ReduceWindow { combiner, .. } | OpKind::Scan { combiner, .. }
            if combiner.has_rounding_error() =>
        {
            widen_op(b, kind, operands, &DType::accumulator)
        }
        _ => Ok(None),
    }
}
