//! Legalisation: replaces the ops that back ends do not support.

mod cumulative;
mod empty;
mod select_and_scatter;
mod serial;

use ferro_ir::{Error, OpKind, Type, Value, Values};

use crate::region::is_elementwise;
use crate::rewriter::Rewriter;

impl Rewriter {
    /// The replacement of an op whose results have `types`, if it needs one.
    pub fn legalize(&mut self, kind: &OpKind, operands: &[Value], types: &[Type]) -> Result<Option<Values>, Error> {
        let mut all_types = operands.iter().map(|&operand| self.ty(operand)).chain(types);
        if all_types.any(|ty| ty.shape.contains(&0)) && !matches!(kind, OpKind::Constant(_) | OpKind::CustomCall(_)) {
            return self.legalize_empty_arrays(kind, operands, types).map(Some);
        }
        match kind {
            OpKind::Sort { axis, comparator } => self
                .emit_expansion(operands, |b, operands| crate::sort::expand_sort(b, *axis, comparator, operands))
                .map(Some),
            OpKind::SelectAndScatter { window, select, combiner } => self
                .emit_expansion(operands, |b, operands| {
                    select_and_scatter::expand_select_and_scatter(b, window, select, combiner, operands)
                })
                .map(Some),
            OpKind::Reduce { combiner, .. }
            | OpKind::ReduceWindow { combiner, .. }
            | OpKind::Scatter { combiner, .. }
                if !is_elementwise(combiner) =>
            {
                self.emit_expansion(operands, |b, operands| {
                    serial::expand_to_loop(b, kind, combiner, operands, &types[0].shape)
                })
                .map(Some)
            }
            OpKind::ReduceWindow { window, combiner } => self.convert_cumulative_to_scan(window, combiner, operands),
            _ => Ok(None),
        }
    }
}
