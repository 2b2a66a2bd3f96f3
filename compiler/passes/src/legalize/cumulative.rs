//! Converts cumulative windows to scans. JAX emits a prefix sum as a window as long as its axis, which is quadratic.

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, Error, Func, Literal, OpKind, Region, Value, Values, WindowAxis};

use crate::range::IntRange;
use crate::region::combine_with_initials;
use crate::rewriter::Rewriter;

impl Rewriter {
    pub(super) fn convert_cumulative_to_scan(
        &mut self,
        window: &[WindowAxis],
        combiner: &Region,
        operands: &[Value],
    ) -> Result<Option<Values>, Error> {
        let Some((axis, reverse)) = find_cumulative_axis(window, &self.ty(operands[0]).shape) else {
            return Ok(None);
        };
        let commutative_op = combiner.as_binary_op().filter(|op| op.is_commutative());
        let starts_at_identity =
            commutative_op.zip(self.match_literal(operands[1])).is_some_and(|(op, initial)| is_identity(op, initial));
        let scan = |b: &mut Builder, operands: &[Value]| {
            let (arrays, initials) = operands.split_at(operands.len() / 2);
            // A window is combined from its low end, where a reverse scan puts each new element.
            let scan_combiner =
                if reverse && commutative_op.is_none() { swap_operands(b, combiner)? } else { combiner.clone() };
            let scanned = b.op(OpKind::Scan { axis, reverse, combiner: scan_combiner }, arrays)?;
            if starts_at_identity { Ok(scanned) } else { combine_with_initials(b, combiner, initials, &scanned) }
        };
        self.emit_expansion(operands, scan).map(Some)
    }
}

/// The axis along which each window reaches one end of the array, and whether that is the high end.
fn find_cumulative_axis(window: &[WindowAxis], shape: &[usize]) -> Option<(usize, bool)> {
    let mut sliding = window.iter().enumerate().filter(|(_, axis)| **axis != WindowAxis::UNIT);
    let (axis, &window_axis) = sliding.next()?;
    let (size, padding) = (window_axis.size, window_axis.size as i64 - 1);
    let forward = window_axis == WindowAxis { size, pad_low: padding, ..WindowAxis::UNIT };
    let reverse = window_axis == WindowAxis { size, pad_high: padding, ..WindowAxis::UNIT };
    (sliding.next().is_none() && size >= shape[axis] && (forward || reverse)).then_some((axis, reverse))
}

/// +0.0 counts as the identity of a sum, so a prefix sum that starts with -0.0 keeps its sign, as NumPy's does.
fn is_identity(op: BinaryOp, initial: &Literal) -> bool {
    let dtype = initial.ty.dtype;
    let is_extreme = |infinity: f64, end: fn(IntRange) -> i128| match IntRange::from_dtype(dtype) {
        Some(dtype_range) => initial.get_integer(0) == end(dtype_range),
        None => initial.get_float(0) == Some(infinity),
    };
    match op {
        BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor => *initial == Literal::from_integer(dtype, 0),
        BinaryOp::Multiply => *initial == Literal::from_integer(dtype, 1),
        BinaryOp::And => *initial == Literal::from_integer(dtype, -1),
        BinaryOp::Maximum => is_extreme(f64::NEG_INFINITY, |dtype_range| dtype_range.low),
        BinaryOp::Minimum => is_extreme(f64::INFINITY, |dtype_range| dtype_range.high),
        _ => false,
    }
}

fn swap_operands(outer: &Builder, combiner: &Func) -> Result<Region, Error> {
    let mut b = outer.new_nested();
    let mut params: Values = combiner.params().iter().map(|&param| b.param(combiner.ty(param).clone())).collect();
    params.rotate_left(combiner.results().len());
    let results = b.inline(combiner, &params)?;
    Ok(Arc::new(b.finish(&results)))
}
