//! The ops on f32 and f64.

use ferro_ir::{BinaryOp, UnaryOp};

use super::value::{ExprValue, power_of_two};
use super::{exponential, gamma, logarithm, power, trigonometry};
use crate::code::{LibmCall, Prim};

pub fn expand_unary(op: UnaryOp, x: ExprValue) -> ExprValue {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.abs().gt(0.0).select(x.make_constant(1.0).flip_sign_by(x), x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.prim(Prim::Ceil, &[]),
        UnaryOp::RoundEven => x.round_even(),
        // Adding exactly 0.5 would round the largest float below 0.5 up to 1.
        UnaryOp::RoundAway => (x + x.make_constant(0.5 - power_of_two(-2 - x.mantissa_bits())).flip_sign_by(x)).trunc(),
        UnaryOp::IsFinite => x.is_finite(),
        UnaryOp::Real => x,
        UnaryOp::Imag => x.make_constant(0.0),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Cbrt => power::cbrt(x),
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Exp2 => exponential::exp2(x),
        UnaryOp::Expm1 => exponential::expm1(x),
        UnaryOp::Log => logarithm::log(x),
        UnaryOp::Log2 => logarithm::log2(x),
        UnaryOp::Log1p => logarithm::log1p(x),
        UnaryOp::Logistic => exponential::logistic(x),
        UnaryOp::Sin => trigonometry::sin(x),
        UnaryOp::Cos => trigonometry::cos(x),
        UnaryOp::Tan => trigonometry::tan(x),
        UnaryOp::Tanh => exponential::tanh(x),
        UnaryOp::Erf => exponential::erf(x),
        UnaryOp::Lgamma => gamma::lgamma(x),
        UnaryOp::Digamma => gamma::digamma(x),
        UnaryOp::Not | UnaryOp::Popcnt | UnaryOp::Clz => unreachable!("verified: {op:?} does not support floats"),
    }
}

pub fn expand_binary<'a>(op: BinaryOp, x: ExprValue<'a>, y: ExprValue<'a>) -> ExprValue<'a> {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => x / y,
        BinaryOp::Remainder => remainder(x, y),
        BinaryOp::Maximum => x.max(y),
        BinaryOp::Minimum => x.min(y),
        BinaryOp::Power => power::pow(x, y),
        BinaryOp::Atan2 => trigonometry::atan2(x, y),
        _ => unreachable!("verified: {op:?} has no real float result"),
    }
}

/// C's `fmod`, which is exact.
fn remainder<'a>(x: ExprValue<'a>, y: ExprValue<'a>) -> ExprValue<'a> {
    let (a, b) = (x.abs(), y.abs());
    // Below 2^mantissa_bits, the rounded quotient is exact or one too large.
    let quotient = (a / b).trunc();
    let residual = (-quotient).fma(b, a);
    let general_case = residual.replace_where(residual.lt(0.0), residual + b).replace_where(a.lt(b), a).flip_sign_by(x);
    quotient.gt(power_of_two(x.mantissa_bits())).prim(Prim::SlowPath(LibmCall::Remainder), &[general_case, x, y])
}
