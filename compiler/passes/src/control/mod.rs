//! Simplifies control flow: `While` and `Case`.

mod case;
mod induction;
mod licm;
mod while_loop;

use ferro_ir::{Error, Func, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use crate::rewriter::{RewriteMode, Rewriter};
use crate::simplify::MAX_FOLDED_ELEMENTS;

/// A region under construction, and the values that it captures from the enclosing function.
struct RegionRewriter {
    inner: Rewriter,
    /// One for each parameter that [`RegionRewriter::import`] added.
    captures: Values,
    imported: FxHashMap<Value, Value>,
}

impl RegionRewriter {
    fn new(outer: &Rewriter) -> Self {
        let mut inner = Rewriter::new(outer.mode, outer.budget.clone());
        (inner.b, inner.hoists_invariants) = (outer.b.new_nested(), outer.hoists_invariants);
        Self { inner, captures: Values::new(), imported: FxHashMap::default() }
    }

    /// Makes `value` available in the region. Small constants, iotas and broadcasts are rematerialised, so that rules
    /// and fusion can match them; other values are captured.
    fn import(&mut self, outer: &Rewriter, value: Value) -> Result<Value, Error> {
        if let Some(&imported_value) = self.imported.get(&value) {
            return Ok(imported_value);
        }
        let is_broadcast = |value| matches!(outer.get_def_parts(value), Some((OpKind::Broadcast { .. }, _)));
        let is_rematerializable = |(kind, operands): &(&OpKind, &[Value])| match kind {
            _ if outer.mode == RewriteMode::Legalize => false,
            OpKind::Constant(literal) => literal.ty.elements() <= MAX_FOLDED_ELEMENTS,
            OpKind::Broadcast { .. } => !is_broadcast(operands[0]),
            _ => matches!(kind, OpKind::Iota { .. }),
        };
        let inner_value = if let Some((kind, operands)) = outer.get_def_parts(value).filter(is_rematerializable) {
            let operands =
                operands.iter().map(|&operand| self.import(outer, operand)).collect::<Result<Values, _>>()?;
            self.inner.emit(kind.clone(), &operands)?[0]
        } else {
            self.captures.push(value);
            self.inner.param(outer.ty(value).clone(), outer.get_range(value))
        };
        self.imported.insert(value, inner_value);
        Ok(inner_value)
    }

    /// Returns the region, and its captures.
    fn finish(self, outer: &mut Rewriter, results: &[Value]) -> (Func, Values) {
        outer.needs_another_round |= self.inner.needs_another_round;
        (self.inner.b.finish(results), self.captures)
    }
}

/// Whether the op is a constant, an iota, or only moves elements.
fn is_data_movement(kind: &OpKind) -> bool {
    matches!(kind, OpKind::Constant(_)) || kind.is_fusible() && !matches!(kind, OpKind::Elementwise(_))
}
