//! Double-word arithmetic, for the few steps that need twice the precision of their type.

use super::value::{ExprValue, Operand};

/// The number `high + low`, where `low` is of the order of the last bit of `high`.
#[derive(Clone, Copy)]
pub struct DoubleWord<'a> {
    pub high: ExprValue<'a>,
    pub low: ExprValue<'a>,
}

impl<'a> DoubleWord<'a> {
    /// The exact sum.
    pub fn two_sum(a: ExprValue<'a>, b: ExprValue<'a>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// The exact sum, if `large` is 0 or has at least the exponent of `small`.
    pub fn fast_two_sum(large: ExprValue<'a>, small: ExprValue<'a>) -> Self {
        let high = large + small;
        Self { high, low: (large - high) + small }
    }

    /// The exact product.
    pub fn two_product(a: ExprValue<'a>, b: impl Operand<'a>) -> Self {
        let high = a * b;
        Self { high, low: a.fma(b, -high) }
    }

    /// `a * b + c`, if that is within a factor of two of `c`.
    pub fn fma(a: ExprValue<'a>, b: ExprValue<'a>, c: ExprValue<'a>) -> Self {
        let high = a.fma(b, c);
        Self { high, low: a.fma(b, c - high) }
    }

    /// Adds a term of the order of `low`.
    pub fn add_to_low(self, small: ExprValue<'a>) -> Self {
        Self { high: self.high, low: self.low + small }
    }

    pub fn multiply(self, other: Self) -> Self {
        let Self { high, low } = Self::two_product(self.high, other.high);
        Self { high, low: self.high.fma(other.low, self.low.fma(other.high, low)) }
    }

    pub fn divide(self, divisor: Self) -> Self {
        let reciprocal = 1.0 / divisor.high;
        let high = self.high * reciprocal;
        let residual = (-high).fma(divisor.high, self.high) + (-high).fma(divisor.low, self.low);
        Self { high, low: residual * reciprocal }
    }

    /// The same number, with `high` the float nearest to it.
    pub fn normalize(self) -> Self {
        Self::fast_two_sum(self.high, self.low)
    }

    pub fn replace_where(self, condition: ExprValue<'a>, other: Self) -> Self {
        Self { high: self.high.replace_where(condition, other.high), low: self.low.replace_where(condition, other.low) }
    }
}
