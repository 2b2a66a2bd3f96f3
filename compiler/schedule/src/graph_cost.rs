//! Operation counts of a graph, independent of any target and of fusion.

use ferro_ir::{Cost, Elementwise, Func, OpKind, Value};

use crate::get_reduction_size;

/// A loop of unknown trip count counts once, and every branch counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphCost {
    /// Arithmetic operations, of which a multiply-add is two.
    pub flops: f64,
    pub transcendentals: f64,
    /// The sizes of the operands and results of every array op that has operands.
    pub bytes_accessed: f64,
}

impl GraphCost {
    pub fn from_func(func: &Func) -> Self {
        let mut cost = Self::default();
        for op in func.ops() {
            let elements = |values: &[Value]| values.first().map_or(0.0, |&value| func.ty(value).elements() as f64);
            let (read, written) = (elements(&op.operands), elements(&op.results));
            let mut run_count = 1.0;
            match &op.kind {
                OpKind::Elementwise(op) if op.cost() == Cost::Transcendental => cost.transcendentals += written,
                OpKind::Elementwise(Elementwise::MulAdd) => cost.flops += 2.0 * written,
                OpKind::Elementwise(_) => cost.flops += written,
                OpKind::Dot { .. } | OpKind::Convolution { .. } => {
                    cost.flops += 2.0 * written * get_reduction_size(func, op) as f64;
                }
                OpKind::Reduce { .. } | OpKind::Scan { .. } => run_count = read,
                OpKind::ReduceWindow { .. } => run_count = written * get_reduction_size(func, op) as f64,
                OpKind::Scatter { .. } => run_count = elements(&op.operands[op.operands.len() - 1..]),
                OpKind::While { trip_count: Some(trips), .. } => run_count = *trips as f64,
                _ => {}
            }
            let is_control_flow = matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. });
            if !is_control_flow && !op.operands.is_empty() {
                let values = op.operands.iter().chain(&op.results);
                cost.bytes_accessed += values.map(|&value| func.ty(value).bytes() as f64).sum::<f64>();
            }
            for inner in op.kind.regions().into_iter().map(|region| Self::from_func(region)) {
                cost.flops += run_count * inner.flops;
                cost.transcendentals += run_count * inner.transcendentals;
                cost.bytes_accessed += if is_control_flow { run_count * inner.bytes_accessed } else { 0.0 };
            }
        }
        cost
    }
}
