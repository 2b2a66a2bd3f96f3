//! Elementwise ops.

use ferro_formula::random::apply_with_integer;
use ferro_ir::{BinaryOp, Builder, Class, DType, Direction, Elementwise, Type, UnaryOp, Value};

use super::ResolvedOp;
use super::attrs::NamedAttr;
use crate::error::{Error, Result, ensure};

/// Returns `None` for an op of another kind. A `result_accuracy` is not consulted: there is one version of each function.
pub fn import_op(b: &mut Builder, node: &ResolvedOp) -> Result<Option<Value>> {
    let op = match node.op.name {
        name if let Some(op) = BinaryOp::from_name(name) => Elementwise::Binary(op),
        name if let Some(op) = UnaryOp::from_name(name) => Elementwise::Unary(op),
        "fma" => Elementwise::MulAdd,
        "compare" => parse_comparison(node)?,
        "reduce_precision" => {
            let bits = |name| node.attrs.get_size(name).map(|bits| bits.min(i32::MAX as usize) as u32);
            Elementwise::ReducePrecision {
                exponent_bits: bits("exponent_bits")?,
                mantissa_bits: bits("mantissa_bits")?,
            }
        }
        "convert" => {
            let [x] = node.get_operands()?;
            return Ok(Some(b.convert(x, node.get_result_type()?.dtype)?));
        }
        "bitcast_convert" => {
            let [x] = node.get_operands()?;
            return emit_bitcast(b, x, node.get_result_type()?).map(Some);
        }
        "select" => {
            let [condition, if_true, if_false] = node.get_operands()?;
            let condition = broadcast_if_scalar(b, condition, node.get_result_type()?)?;
            return Ok(Some(b.select(condition, if_true, if_false)?));
        }
        "clamp" => {
            let [low, x, high] = node.get_operands()?;
            let (low, high) = (
                broadcast_if_scalar(b, low, node.get_result_type()?)?,
                broadcast_if_scalar(b, high, node.get_result_type()?)?,
            );
            let lower_bounded = b.binary(BinaryOp::Maximum, x, low)?;
            return Ok(Some(b.binary(BinaryOp::Minimum, lower_bounded, high)?));
        }
        _ => return Ok(None),
    };
    Ok(Some(b.elementwise(op, &node.operands)?))
}

/// The unsigned type that is as wide as `dtype`.
pub fn get_unsigned_dtype(dtype: DType) -> Result<DType> {
    let is_compatible = |other: &DType| other.class() == Class::Unsigned && other.bits() == dtype.bits();
    let found = DType::ALL.iter().copied().find(is_compatible).filter(|_| !dtype.is_complex());
    found.ok_or_else(|| Error::unsupported(format_args!("{dtype} as raw bits")))
}

/// Broadcasts `x` to the shape of `like` if it has rank 0.
fn broadcast_if_scalar(b: &mut Builder, x: Value, like: &Type) -> Result<Value> {
    Ok(if b.ty(x).rank() == 0 { b.splat(x, &like.shape)? } else { x })
}

pub fn parse_comparison(node: &ResolvedOp) -> Result<Elementwise> {
    let attribute = node.attrs.get("comparison_direction")?;
    let direction = match attribute.to_str()? {
        "EQ" => Direction::Eq,
        "NE" => Direction::Ne,
        "LT" => Direction::Lt,
        "LE" => Direction::Le,
        "GT" => Direction::Gt,
        "GE" => Direction::Ge,
        _ => return Err(attribute.mismatch_error("a direction")),
    };
    let total_order = node.attrs.get_optional("compare_type", NamedAttr::to_str)? == Some("TOTALORDER");
    Ok(Elementwise::Compare { direction, total_order })
}

/// Between dtypes of different widths, the narrower type has an extra last axis, least significant element first.
fn emit_bitcast(b: &mut Builder, x: Value, to: &Type) -> Result<Value> {
    let from = b.ty(x).clone();
    if from.dtype.bits() == to.dtype.bits() {
        return Ok(b.bitcast(x, to.dtype)?);
    }
    let is_narrowing = from.dtype.bits() > to.dtype.bits();
    let (wide, narrow) = if is_narrowing { (&from, to) } else { (to, &from) };
    let (axis, width) = (wide.rank(), narrow.dtype.bits());
    let pieces = (wide.dtype.bits() / width) as usize;
    let is_compatible =
        narrow.shape.split_last() == Some((&pieces, &wide.shape)) && wide.dtype.bits().is_multiple_of(width);
    ensure!(is_compatible, "{from} does not have the bits of {to}");
    if wide.dtype.is_complex() {
        return emit_complex_bitcast(b, x, wide, narrow);
    }
    let wide_bits = get_unsigned_dtype(wide.dtype)?;
    let narrow_bits = if narrow.dtype == DType::Bool { DType::Bool } else { get_unsigned_dtype(narrow.dtype)? };

    let bits = if is_narrowing {
        let combined = b.bitcast(x, wide_bits)?;
        let repeated = b.broadcast(combined, &narrow.shape, &Vec::from_iter(0..axis))?;
        let piece_index = b.iota(narrow.with_dtype(wide_bits), axis)?;
        let shift = apply_with_integer(b, BinaryOp::Multiply, piece_index, width.into())?;
        let shifted = b.binary(BinaryOp::ShiftRightLogical, repeated, shift)?;
        let piece = apply_with_integer(b, BinaryOp::And, shifted, (1 << width) - 1)?;
        b.convert(piece, narrow_bits)?
    } else {
        let narrow_elements = b.bitcast(x, narrow_bits)?;
        let piece = |b: &mut Builder, piece_index: usize| {
            let piece = b.slice_axis(narrow_elements, axis, piece_index..piece_index + 1)?;
            let piece = b.reshape(piece, &wide.shape)?;
            b.convert(piece, wide_bits)
        };
        let mut combined = piece(b, 0)?;
        for piece_index in 1..pieces {
            let next = piece(b, piece_index)?;
            let shifted = apply_with_integer(b, BinaryOp::ShiftLeft, next, piece_index as u64 * u64::from(width))?;
            combined = b.binary(BinaryOp::Or, combined, shifted)?;
        }
        combined
    };
    Ok(b.bitcast(bits, to.dtype)?)
}

/// No integer dtype is as wide as c128, so the real and imaginary parts are bitcast separately, to or from the two
/// halves of the last axis.
fn emit_complex_bitcast(b: &mut Builder, x: Value, wide: &Type, narrow: &Type) -> Result<Value> {
    let (axis, part) = (wide.rank(), wide.with_dtype(wide.dtype.real()));
    let mut half = narrow.clone();
    half.shape[axis] /= 2;
    let pieces = half.shape[axis];
    let cast = if pieces == 1 { wide.with_dtype(narrow.dtype) } else { half.clone() };
    if b.ty(x) == wide {
        let [real, imag] = [UnaryOp::Real, UnaryOp::Imag].map(|op| -> Result<Value> {
            let part = b.unary(op, x)?;
            let pieces = emit_bitcast(b, part, &cast)?;
            Ok(b.reshape(pieces, &half.shape)?)
        });
        return Ok(b.concatenate(&[real?, imag?], axis)?);
    }
    let [real, imag] = [0, pieces].map(|start| {
        let pieces = b.slice_axis(x, axis, start..start + pieces)?;
        let pieces = b.reshape(pieces, &cast.shape)?;
        emit_bitcast(b, pieces, &part)
    });
    Ok(b.binary(BinaryOp::Complex, real?, imag?)?)
}
