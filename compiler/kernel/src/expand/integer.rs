//! The ops on integers and booleans. Where StableHLO leaves a result unspecified, it is the one that XLA gives.
//!
//! An integer of under 8 bits is held in an `I8`, sign- or zero-extended according to its type.

use ferro_ir::{BinaryOp, Class, DType, UnaryOp};

use super::value::ExprValue;
use crate::code::Prim;

pub fn expand_unary(op: UnaryOp, dtype: DType, x: ExprValue) -> ExprValue {
    let result = match op {
        UnaryOp::Abs => x.max(-x),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.min(1).max(-1),
        UnaryOp::Not => !x,
        UnaryOp::Popcnt => zero_extend(dtype, x).prim(Prim::Popcount, &[]),
        UnaryOp::Clz => zero_extend(dtype, x).prim(Prim::Clz, &[]) - count_unused_bits(dtype, x),
        _ => unreachable!("verified: {op:?} does not support {dtype}"),
    };
    wrap(dtype, result)
}

pub fn expand_binary<'a>(op: BinaryOp, dtype: DType, x: ExprValue<'a>, y: ExprValue<'a>) -> ExprValue<'a> {
    let signed = dtype.class() == Class::Signed;
    let apply_by_signedness = |if_signed, if_unsigned, y| x.prim(if signed { if_signed } else { if_unsigned }, &[y]);
    let width = i64::from(dtype.bits());
    let result = match op {
        BinaryOp::Add | BinaryOp::Maximum if dtype == DType::Bool => x | y,
        BinaryOp::Multiply | BinaryOp::Minimum if dtype == DType::Bool => x & y,
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide | BinaryOp::Remainder => {
            // The guards look at the divisor alone, so that they fold away when it is a constant.
            let (by_zero, by_minus_one) = (y.eq(0), y.eq(-1) & i64::from(signed));
            let divisor = y.replace_where(by_zero | by_minus_one, 1);
            if op == BinaryOp::Divide {
                apply_by_signedness(Prim::Div, Prim::UDiv, divisor)
                    .replace_where(by_minus_one, -x)
                    .replace_where(by_zero, -1)
            } else {
                apply_by_signedness(Prim::Rem, Prim::URem, divisor).replace_where(by_zero, x)
            }
        }
        BinaryOp::Maximum => apply_by_signedness(Prim::Max, Prim::UMax, y),
        BinaryOp::Minimum => apply_by_signedness(Prim::Min, Prim::UMin, y),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::ShiftLeft => y.ult(width).select(x << y, 0),
        BinaryOp::ShiftRightLogical => y.ult(width).select(zero_extend(dtype, x) >> y, 0),
        BinaryOp::ShiftRightArithmetic => sign_extend(dtype, x).ashr(y.prim(Prim::UMin, &[y.make_constant(width - 1)])),
        BinaryOp::Power if signed => power(x, y, width - 1).replace_where(y.lt(0) & x.ne(1) & x.ne(-1), 0),
        BinaryOp::Power => power(x, y, width),
        BinaryOp::Complex | BinaryOp::Atan2 => unreachable!("verified: {op:?} does not support {dtype}"),
    };
    wrap(dtype, result)
}

/// The value of `dtype` that has the low bits of `x`.
pub fn wrap(dtype: DType, x: ExprValue) -> ExprValue {
    if dtype.class() == Class::Signed { sign_extend(dtype, x) } else { zero_extend(dtype, x) }
}

pub fn zero_extend(dtype: DType, x: ExprValue) -> ExprValue {
    x & (x.ty().mask() >> count_unused_bits(dtype, x)) as i64
}

fn sign_extend(dtype: DType, x: ExprValue) -> ExprValue {
    (x << count_unused_bits(dtype, x)).ashr(count_unused_bits(dtype, x))
}

fn count_unused_bits(dtype: DType, x: ExprValue) -> i64 {
    (x.ty().bits() - dtype.bits()).into()
}

/// `base` to the power of the low `bits` bits of `exponent`, by repeated squaring.
fn power<'a>(mut base: ExprValue<'a>, exponent: ExprValue<'a>, bits: i64) -> ExprValue<'a> {
    let mut result = base.make_constant(1);
    for bit in 0..bits {
        result = result.replace_where((exponent & (1 << bit)).ne(0), result * base);
        base = base * base;
    }
    result
}
