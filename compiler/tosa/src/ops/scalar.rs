//! The `arith` and `math` dialects, on scalars and on tensors.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, UnaryOp, Value, Values};

use super::unsupported_op_error;
use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::SourceOp;

/// The predicates of `arith.cmpi` in the order of their numbers, of which the last four are unsigned.
const INTEGER_PREDICATES: [Direction; 10] = {
    use Direction::*;
    [Eq, Ne, Lt, Le, Gt, Ge, Lt, Le, Gt, Ge]
};
/// Those of `arith.cmpf` from 1 to 6, which are ordered, and from 8 to 13, which are not.
const FLOAT_PREDICATES: [Direction; 6] = {
    use Direction::*;
    [Eq, Gt, Ge, Lt, Le, Ne]
};

/// The graph op for a signed or float binary operation, and whether it ignores NaN operands.
pub(super) fn find_binary_op(name: &str) -> Option<(BinaryOp, bool)> {
    let op = match name {
        "addf" | "addi" => BinaryOp::Add,
        "subf" | "subi" => BinaryOp::Subtract,
        "mulf" | "muli" => BinaryOp::Multiply,
        "divf" | "divsi" => BinaryOp::Divide,
        "remf" | "remsi" => BinaryOp::Remainder,
        "maximumf" | "maxnumf" | "maxsi" => BinaryOp::Maximum,
        "minimumf" | "minnumf" | "minsi" => BinaryOp::Minimum,
        "andi" => BinaryOp::And,
        "ori" => BinaryOp::Or,
        "xori" => BinaryOp::Xor,
        "shli" => BinaryOp::ShiftLeft,
        "shrsi" => BinaryOp::ShiftRightArithmetic,
        "shrui" => BinaryOp::ShiftRightLogical,
        _ => return None,
    };
    Some((op, name.ends_with("numf")))
}

pub(super) fn import_arith_op(b: &mut Builder, op: &SourceOp<'_>, name: &str) -> Result<Value> {
    let predicate = || op.get_attribute("predicate", |value| usize::try_from(value.as_integer()?).ok());
    let is_unsigned = match name {
        "cmpi" => predicate()? >= 6,
        _ => name.ends_with("ui") && name != "fptoui" || name == "uitofp",
    };
    let read = |&x: &Value| if is_unsigned { as_unsigned(b, x) } else { as_signed(b, x) };
    let to = op.result_dtype()?;
    let result = match (name, &op.operands[..]) {
        ("select", operands) => return b.apply_elementwise(Elementwise::Select, operands),
        ("bitcast", &[x]) => return Ok(b.bitcast(x, to)?),
        ("andi" | "ori" | "xori", &[x, y]) => {
            return b.apply_binary(find_binary_op(name).ok_or_else(unsupported_op_error)?.0, x, y);
        }
        ("cmpf", &[x, y]) => return compare_floats(b, predicate()?, x, y),
        ("truncf", _) if op.source.attribute("roundingmode").is_some() => {
            return Err(Error::unsupported("a choice of rounding mode"));
        }
        (_, operands) => match (name, &operands.iter().map(read).collect::<Result<Values>>()?[..]) {
            ("cmpi", &[x, y]) => {
                return b.apply_compare(*INTEGER_PREDICATES.get(predicate()?).ok_or_else(unsupported_op_error)?, x, y);
            }
            ("negf", &[x]) => b.unary(UnaryOp::Negate, x)?,
            ("fptoui", &[x]) => b.convert(x, DType::U64)?,
            ("fptosi", &[x]) => b.convert(x, DType::I64)?,
            ("extf" | "truncf" | "extsi" | "extui" | "trunci" | "sitofp" | "uitofp", &[x])
            | ("index_cast" | "index_castui", &[x]) => x,
            ("floordivsi", &[x, y]) => b.floor_divide(x, y)?.0,
            ("ceildivsi" | "ceildivui", &[x, y]) => b.ceil_divide(x, y)?,
            (_, &[x, y]) => {
                let (combine, skip_nan) = find_binary_op(name)
                    .or(find_binary_op(&name.replace("ui", "si")))
                    .ok_or_else(unsupported_op_error)?;
                b.apply_combiner(combine, x, y, skip_nan)?
            }
            _ => return Err(unsupported_op_error()),
        },
    };
    // An `i1` is the lowest bit, where the graph's conversion would test for zero.
    let result = if to == DType::Bool { b.apply_binary(BinaryOp::And, result, 1)? } else { result };
    Ok(b.convert(result, to)?)
}

fn as_unsigned(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x) == DType::Bool { Ok(b.convert(x, DType::U8)?) } else { b.bitcast_unsigned(x) }
}

/// A signed `i1` is 0 or -1.
fn as_signed(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x) != DType::Bool {
        return Ok(x);
    }
    let bit = b.convert(x, DType::I8)?;
    Ok(b.unary(UnaryOp::Negate, bit)?)
}

fn compare_floats(b: &mut Builder, predicate: usize, x: Value, y: Value) -> Result<Value> {
    let (x_is_nan, y_is_nan) = (b.is_nan(x)?, b.is_nan(y)?);
    let unordered = b.apply_binary(BinaryOp::Or, x_is_nan, y_is_nan)?;
    let ordered = b.unary(UnaryOp::Not, unordered)?;
    match predicate {
        0 => b.apply_binary(BinaryOp::And, ordered, unordered),
        1..=5 => b.apply_compare(FLOAT_PREDICATES[predicate - 1], x, y),
        6 => {
            let differ = b.apply_compare(Direction::Ne, x, y)?;
            b.apply_binary(BinaryOp::And, ordered, differ)
        }
        7 => Ok(ordered),
        8..=13 => {
            let holds = b.apply_compare(FLOAT_PREDICATES[predicate - 8], x, y)?;
            b.apply_binary(BinaryOp::Or, unordered, holds)
        }
        14 => Ok(unordered),
        _ => b.apply_binary(BinaryOp::Or, ordered, unordered),
    }
}

pub(super) fn import_math_op(b: &mut Builder, op: &SourceOp<'_>, name: &str) -> Result<Value> {
    let unary = match name {
        "atan2" => return b.apply_elementwise(Elementwise::Binary(BinaryOp::Atan2), &op.operands),
        "powf" | "ipowi" => return b.apply_elementwise(Elementwise::Binary(BinaryOp::Power), &op.operands),
        "fma" => return b.apply_elementwise(Elementwise::MulAdd, &op.operands),
        "isnan" => return b.is_nan(op.get_operands::<1>()?[0]),
        "absf" | "absi" => UnaryOp::Abs,
        "cos" => UnaryOp::Cos,
        "ctlz" => UnaryOp::Clz,
        "ctpop" => UnaryOp::Popcnt,
        "exp" => UnaryOp::Exp,
        "expm1" => UnaryOp::Expm1,
        "isfinite" => UnaryOp::IsFinite,
        "log1p" => UnaryOp::Log1p,
        "round" => UnaryOp::RoundAway,
        "roundeven" => UnaryOp::RoundEven,
        "sin" => UnaryOp::Sin,
        _ => UnaryOp::from_name(name).ok_or_else(unsupported_op_error)?,
    };
    b.apply_elementwise(Elementwise::Unary(unary), &op.operands)
}
