//! For devices without f64: f32 expansions of the common ops whose default expansions use f64 internally.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, UnaryOp, Value};
use ferro_passes::arrays::{apply_scalar, compare_scalar, fill_where};

use super::BuildResult;

/// `None` if `op` needs no such expansion, or has none.
pub(super) fn expand_elementwise(b: &mut Builder, op: Elementwise, operands: &[Value]) -> BuildResult<Option<Value>> {
    let dtype = b.ty(operands[0]).dtype;
    let (result, to) = match op {
        Elementwise::Binary(BinaryOp::Power) if dtype.is_float() && dtype != DType::F64 => {
            let (x, y) = (b.convert(operands[0], DType::F32)?, b.convert(operands[1], DType::F32)?);
            (expand_power(b, x, y)?, dtype)
        }
        Elementwise::Convert(to @ (DType::BF16 | DType::F8E8M0FNU)) if dtype.is_integer() => {
            (b.convert(operands[0], DType::F32)?, to)
        }
        _ => return Ok(None),
    };
    b.convert(result, to).map(Some)
}

/// C's `pow`, with an error that grows with the logarithm of the result.
fn expand_power(b: &mut Builder, x: Value, y: Value) -> BuildResult {
    let base = b.unary(UnaryOp::Abs, x)?;
    let logarithm = b.unary(UnaryOp::Log2, base)?;
    let exponent = b.binary(BinaryOp::Multiply, y, logarithm)?;
    let magnitude = b.unary(UnaryOp::Exp2, exponent)?;
    let (is_zero_exponent, is_unit_base) =
        (compare_scalar(b, Direction::Eq, y, 0)?, compare_scalar(b, Direction::Eq, base, 1)?);
    let is_one = b.binary(BinaryOp::Or, is_zero_exponent, is_unit_base)?;
    let magnitude = fill_where(b, is_one, magnitude, 1)?;

    let half = apply_scalar(b, BinaryOp::Divide, y, 2)?;
    let (fractional, is_not_even) = (is_fractional(b, y)?, is_fractional(b, half)?);
    let bits = b.bitcast(x, DType::I32)?;
    let signed = compare_scalar(b, Direction::Lt, bits, 0)?;
    let odd = b.binary(BinaryOp::Xor, is_not_even, fractional)?;
    let (is_negated, negated) = (b.binary(BinaryOp::And, odd, signed)?, b.unary(UnaryOp::Negate, magnitude)?);
    let result = b.select(is_negated, negated, magnitude)?;

    let (negative, finite) = (compare_scalar(b, Direction::Lt, x, 0)?, b.unary(UnaryOp::IsFinite, x)?);
    let invalid = b.binary(BinaryOp::And, negative, finite)?;
    let (invalid, nan) = (b.binary(BinaryOp::And, invalid, fractional)?, b.splat_f64(&b.ty(x).clone(), f64::NAN)?);
    b.select(invalid, nan, result)
}

fn is_fractional(b: &mut Builder, x: Value) -> BuildResult {
    let floor = b.unary(UnaryOp::Floor, x)?;
    b.compare(Direction::Ne, floor, x)
}
