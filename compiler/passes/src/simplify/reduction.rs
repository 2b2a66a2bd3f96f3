//! Replaces reductions by simpler ops.

use ferro_ir::{Builder, Dims, Func, OpKind, Region, Type, Value, Values, WindowAxis};
use smallvec::smallvec;

use crate::region::{combine_with_initials, is_elementwise};
use crate::rewriter::Rewriter;

impl Rewriter {
    pub(super) fn simplify_unit_reduction(
        &mut self,
        axes: &[usize],
        combiner: &Func,
        operands: &[Value],
        ty: &Type,
    ) -> Option<Values> {
        if axes.iter().any(|&axis| self.ty(operands[0]).shape[axis] > 1) || !is_elementwise(combiner) {
            return None;
        }
        let combine = |b: &mut Builder, operands: &[Value]| {
            let (arrays, initials) = operands.split_at(operands.len() / 2);
            let arrays = arrays.iter().map(|&array| b.reshape(array, &ty.shape)).collect::<Result<Values, _>>()?;
            combine_with_initials(b, combiner, initials, &arrays)
        };
        self.emit_expansion(operands, combine).ok()
    }

    /// Rewrites a window that covers entire axes as a `Reduce`. Applies only to a commutative binary op.
    pub(super) fn simplify_full_window(
        &mut self,
        window: &[WindowAxis],
        combiner: &Region,
        operands: &[Value],
        ty: &Type,
    ) -> Option<Values> {
        combiner.as_binary_op().filter(|op| op.is_commutative())?;
        let shape = &self.ty(operands[0]).shape;
        let axes: Dims = (0..shape.len()).filter(|&axis| window[axis] != WindowAxis::UNIT).collect();
        let covers_axis = |axis: usize| {
            window[axis] == WindowAxis { size: shape[axis], stride: window[axis].stride, ..WindowAxis::UNIT }
        };
        if !axes.iter().copied().all(covers_axis) {
            return None;
        }
        let reduced = self.try_emit(OpKind::Reduce { axes, combiner: combiner.clone() }, operands)?;
        Some(smallvec![self.reshape(reduced, &ty.shape)?])
    }
}
