//! Builder operations with TOSA's implicit broadcasting, which also accept integer literals as operands.

use ferro_formula::{broadcast, get_integer_range};
use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, Literal, OpKind, Type, Value};

use crate::error::Result;
use crate::types::with_sign;

/// A value, or an integer literal that takes the dtype of the other operand.
pub(crate) trait IntoValue {
    fn into_value(self, b: &mut Builder, dtype: DType) -> Result<Value>;
}

impl IntoValue for Value {
    fn into_value(self, _: &mut Builder, _: DType) -> Result<Value> {
        Ok(self)
    }
}

impl IntoValue for i128 {
    fn into_value(self, b: &mut Builder, dtype: DType) -> Result<Value> {
        Ok(b.scalar_int(dtype, self)?)
    }
}

pub(crate) trait BroadcastingOps {
    fn builder(&mut self) -> &mut Builder;

    /// Broadcasts `x` to `shape` by NumPy's rules.
    fn broadcast_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        Ok(broadcast::broadcast_to(self.builder(), x, shape)?)
    }

    fn apply_elementwise(&mut self, op: Elementwise, operands: &[Value]) -> Result<Value> {
        Ok(broadcast::apply_elementwise(self.builder(), op, operands)?)
    }

    fn dtype(&mut self, x: Value) -> DType {
        self.builder().ty(x).dtype
    }

    fn apply_binary(&mut self, op: BinaryOp, x: Value, y: impl IntoValue) -> Result<Value> {
        let dtype = self.dtype(x);
        let y = y.into_value(self.builder(), dtype)?;
        self.apply_elementwise(Elementwise::Binary(op), &[x, y])
    }

    fn add(&mut self, x: Value, y: impl IntoValue) -> Result<Value> {
        self.apply_binary(BinaryOp::Add, x, y)
    }

    fn sub(&mut self, x: Value, y: impl IntoValue) -> Result<Value> {
        self.apply_binary(BinaryOp::Subtract, x, y)
    }

    fn mul(&mut self, x: Value, y: impl IntoValue) -> Result<Value> {
        self.apply_binary(BinaryOp::Multiply, x, y)
    }

    fn shift_right(&mut self, x: Value, bits: impl IntoValue) -> Result<Value> {
        self.apply_binary(BinaryOp::ShiftRightArithmetic, x, bits)
    }

    fn apply_compare(&mut self, direction: Direction, x: Value, y: impl IntoValue) -> Result<Value> {
        let dtype = self.dtype(x);
        let y = y.into_value(self.builder(), dtype)?;
        self.apply_elementwise(Elementwise::Compare { direction, total_order: false }, &[x, y])
    }

    fn is_nan(&mut self, x: Value) -> Result<Value> {
        self.apply_compare(Direction::Ne, x, x)
    }

    fn apply_select(&mut self, condition: Value, if_true: Value, if_false: impl IntoValue) -> Result<Value> {
        let dtype = self.dtype(if_true);
        let if_false = if_false.into_value(self.builder(), dtype)?;
        self.apply_elementwise(Elementwise::Select, &[condition, if_true, if_false])
    }

    /// Applies `op`. With `skip_nan`, if one operand is NaN the result is the other.
    fn apply_combiner(&mut self, op: BinaryOp, x: Value, y: Value, skip_nan: bool) -> Result<Value> {
        let combined = self.apply_binary(op, x, y)?;
        if !skip_nan || !self.dtype(x).is_float() {
            return Ok(combined);
        }
        let (x_is_nan, y_is_nan) = (self.is_nan(x)?, self.is_nan(y)?);
        let unless_y = self.apply_select(y_is_nan, x, combined)?;
        self.apply_select(x_is_nan, y, unless_y)
    }

    /// The quotient of integers rounded down, and the remainder that goes with it.
    fn floor_divide(&mut self, x: Value, y: impl IntoValue) -> Result<(Value, Value)> {
        let dtype = self.dtype(x);
        let y = y.into_value(self.builder(), dtype)?;
        let (quotient, remainder) =
            (self.apply_binary(BinaryOp::Divide, x, y)?, self.apply_binary(BinaryOp::Remainder, x, y)?);
        let signs = self.apply_binary(BinaryOp::Xor, remainder, y)?;
        let (differ, is_inexact) =
            (self.apply_compare(Direction::Lt, signs, 0)?, self.apply_compare(Direction::Ne, remainder, 0)?);
        let is_above = self.apply_binary(BinaryOp::And, differ, is_inexact)?;
        let (lower, wrapped) = (self.sub(quotient, 1)?, self.add(remainder, y)?);
        Ok((self.apply_select(is_above, lower, quotient)?, self.apply_select(is_above, wrapped, remainder)?))
    }

    /// The quotient of integers rounded up.
    fn ceil_divide(&mut self, x: Value, y: Value) -> Result<Value> {
        let (quotient, remainder) = self.floor_divide(x, y)?;
        let (is_exact, next) = (self.apply_compare(Direction::Eq, remainder, 0)?, self.add(quotient, 1)?);
        self.apply_select(is_exact, quotient, next)
    }

    /// Converts an integer to a type that is no wider, clamping it to that type's range.
    fn saturate(&mut self, x: Value, to: DType) -> Result<Value> {
        let (min, max) = get_integer_range(to);
        let lower_bounded = self.apply_binary(BinaryOp::Maximum, x, min)?;
        let clamped = self.apply_binary(BinaryOp::Minimum, lower_bounded, max)?;
        Ok(self.builder().convert(clamped, to)?)
    }

    /// Reads the bits of an integer as unsigned.
    fn bitcast_unsigned(&mut self, x: Value) -> Result<Value> {
        let dtype = with_sign(self.dtype(x), false);
        Ok(self.builder().bitcast(x, dtype)?)
    }

    /// The elements of `array` at one index for each of its axes. The result has the indices' common shape.
    fn gather_elements(&mut self, array: Value, indices: &[Value]) -> Result<Value> {
        Ok(broadcast::gather_elements(self.builder(), array, indices)?)
    }

    /// An iota of `count` elements along `axis`, in an array of `rank` axes whose other extents are 1.
    fn iota_along(&mut self, dtype: DType, count: usize, axis: usize, rank: usize) -> Result<Value> {
        let shape = (0..rank).map(|other| if other == axis { count } else { 1 }).collect();
        Ok(self.builder().iota(Type { dtype, shape }, axis)?)
    }
}

impl BroadcastingOps for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}

/// The data of a value that is a constant.
pub(crate) fn get_literal(b: &Builder, x: Value) -> Option<&Literal> {
    match &b.func().def(x)?.kind {
        OpKind::Constant(literal) => Some(literal),
        _ => None,
    }
}

/// Whether all bits of a value are known to be zero.
pub(crate) fn is_zero(b: &Builder, x: Value) -> bool {
    match b.func().def(x) {
        Some(op) if matches!(op.kind, OpKind::Broadcast { .. }) => is_zero(b, op.operands[0]),
        _ => get_literal(b, x).is_some_and(|literal| literal.bytes.iter().all(|&byte| byte == 0)),
    }
}
