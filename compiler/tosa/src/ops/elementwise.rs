//! TOSA's elementwise operators.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, UnaryOp, Value};

use super::{quantized, unsupported_op_error};
use crate::error::Result;
use crate::math::{BroadcastingOps, is_zero};
use crate::op::SourceOp;
use crate::types;

pub(super) fn import_op(b: &mut Builder, op: &SourceOp<'_>, name: &str) -> Result<Value> {
    match name {
        "arithmetic_right_shift" => import_shift_right(b, op),
        "cast" => import_cast(b, op),
        "clamp" => import_clamp(b, op),
        "maximum" | "minimum" => {
            let [x, y] = op.get_operands()?;
            b.apply_combiner(
                if name == "maximum" { BinaryOp::Maximum } else { BinaryOp::Minimum },
                x,
                y,
                op.skips_nan(),
            )
        }
        "mul" => import_mul(b, op),
        "negate" => import_negate(b, op),
        "reciprocal" => {
            let one = b.scalar_int(op.result_dtype()?, 1)?;
            b.apply_binary(BinaryOp::Divide, one, op.get_operands::<1>()?[0])
        }
        _ => b.apply_elementwise(find_direct_op(name).ok_or_else(unsupported_op_error)?, &op.operands),
    }
}

/// The operators that map directly to an elementwise graph op.
fn find_direct_op(name: &str) -> Option<Elementwise> {
    use Elementwise::{Binary, Unary};
    let compare = |direction| Elementwise::Compare { direction, total_order: false };
    Some(match name {
        "abs" => Unary(UnaryOp::Abs),
        "bitwise_not" | "logical_not" => Unary(UnaryOp::Not),
        "ceil" => Unary(UnaryOp::Ceil),
        "clz" => Unary(UnaryOp::Clz),
        "cos" => Unary(UnaryOp::Cos),
        "erf" => Unary(UnaryOp::Erf),
        "exp" => Unary(UnaryOp::Exp),
        "floor" => Unary(UnaryOp::Floor),
        "log" => Unary(UnaryOp::Log),
        "rsqrt" => Unary(UnaryOp::Rsqrt),
        "sigmoid" => Unary(UnaryOp::Logistic),
        "sin" => Unary(UnaryOp::Sin),
        "tanh" => Unary(UnaryOp::Tanh),
        "add" => Binary(BinaryOp::Add),
        "bitwise_and" | "logical_and" => Binary(BinaryOp::And),
        "bitwise_or" | "logical_or" => Binary(BinaryOp::Or),
        "bitwise_xor" | "logical_xor" => Binary(BinaryOp::Xor),
        "intdiv" => Binary(BinaryOp::Divide),
        "logical_left_shift" => Binary(BinaryOp::ShiftLeft),
        "logical_right_shift" => Binary(BinaryOp::ShiftRightLogical),
        "pow" => Binary(BinaryOp::Power),
        "sub" => Binary(BinaryOp::Subtract),
        "equal" => compare(Direction::Eq),
        "greater" => compare(Direction::Gt),
        "greater_equal" => compare(Direction::Ge),
        "select" => Elementwise::Select,
        _ => return None,
    })
}

fn import_shift_right(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, bits] = op.get_operands()?;
    let shifted = b.shift_right(x, bits)?;
    if !op.get_flag("round") {
        return Ok(shifted);
    }
    // Extracts the last bit shifted out, which is 0 for a shift of 0.
    let doubled = b.apply_binary(BinaryOp::ShiftLeft, x, 1)?;
    let last_shifted_out = b.apply_binary(BinaryOp::ShiftRightLogical, doubled, bits)?;
    let carry = b.apply_binary(BinaryOp::And, last_shifted_out, 1)?;
    b.add(shifted, carry)
}

fn import_cast(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([mut x], to) = (op.get_operands()?, op.result_dtype()?);
    if b.dtype(x).is_float() && to.is_integer() {
        x = b.unary(UnaryOp::RoundEven, x)?;
    }
    Ok(b.convert(x, to)?)
}

fn import_clamp(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x] = op.get_operands()?;
    let dtype = b.dtype(x);
    let low = types::emit_constant(b, op.get_attribute("min_val", Some)?, dtype)?;
    let high = types::emit_constant(b, op.get_attribute("max_val", Some)?, dtype)?;
    let lower_bounded = b.apply_combiner(BinaryOp::Maximum, x, low, op.skips_nan())?;
    b.apply_binary(BinaryOp::Minimum, lower_bounded, high)
}

fn import_mul(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([x, y, shift], to) = (op.get_operands()?, op.result_dtype()?);
    if is_zero(b, shift) || to.is_float() {
        let (x, y) = (b.convert(x, to)?, b.convert(y, to)?);
        return b.mul(x, y);
    }
    let shift = b.reshape(shift, &[])?;
    let product = quantized::scale_fixed_point(b, x, y, shift, false)?;
    Ok(b.convert(product, to)?)
}

fn import_negate(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, input_zero, output_zero] = op.get_operands()?;
    let dtype = b.dtype(x);
    // Only narrow integers have zero points.
    if dtype.is_float() || dtype.bits() >= 32 {
        return Ok(b.unary(UnaryOp::Negate, x)?);
    }
    let centred = quantized::subtract_zero_point(b, x, input_zero, DType::I32)?;
    let negated = b.unary(UnaryOp::Negate, centred)?;
    quantized::requantize(b, negated, output_zero, dtype)
}
