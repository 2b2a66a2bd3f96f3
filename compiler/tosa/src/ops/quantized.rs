//! Fixed-point arithmetic: zero points, scaling and tables.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Value};

use crate::error::{Error, Result};
use crate::math::{BroadcastingOps, is_zero};
use crate::op::SourceOp;
use crate::types::with_sign;

/// A zero point as a scalar of type `to`.
pub(super) fn convert_zero_point(b: &mut Builder, zero: Value, to: DType) -> Result<Value> {
    let scalar = b.reshape(zero, &[])?;
    Ok(b.convert(scalar, to)?)
}

/// Converts `x` to `to`, and subtracts the zero point `zero`.
pub(super) fn subtract_zero_point(b: &mut Builder, x: Value, zero: Value, to: DType) -> Result<Value> {
    let wide = b.convert(x, to)?;
    if is_zero(b, zero) {
        return Ok(wide);
    }
    let zero = convert_zero_point(b, zero, to)?;
    b.sub(wide, zero)
}

/// Adds a zero point to a wide integer, and clamps the sum to the type `to`.
pub(super) fn requantize(b: &mut Builder, x: Value, zero: Value, to: DType) -> Result<Value> {
    let wide = b.dtype(x);
    let zero = convert_zero_point(b, zero, wide)?;
    let sum = b.add(x, zero)?;
    b.saturate(sum, to)
}

/// `x * multiplier >> shift` in i64, with halves rounded up. Double rounding first moves the product by 2^30 away
/// from zero, where the shift is above 31.
pub(super) fn scale_fixed_point(
    b: &mut Builder,
    x: Value,
    multiplier: Value,
    shift: Value,
    double_round: bool,
) -> Result<Value> {
    // All that does not depend on `x` is computed before anything is broadcast.
    let shift = b.convert(shift, DType::I64)?;
    let one = b.scalar_int(DType::I64, 1)?;
    let unit = b.apply_binary(BinaryOp::ShiftLeft, one, shift)?;
    let mut round = b.apply_binary(BinaryOp::ShiftRightLogical, unit, 1)?;
    if double_round {
        let (is_large_shift, quarter) =
            (b.apply_compare(Direction::Gt, shift, 31)?, b.scalar_int(DType::I64, 1 << 30)?);
        let adjustment = b.apply_select(is_large_shift, quarter, 0)?;
        let (up, down) = (b.add(round, adjustment)?, b.sub(round, adjustment)?);
        let is_negative = b.apply_compare(Direction::Lt, x, 0)?;
        round = b.apply_select(is_negative, down, up)?;
    }
    let (x, multiplier) = (b.convert(x, DType::I64)?, b.convert(multiplier, DType::I64)?);
    let product = b.mul(x, multiplier)?;
    let rounded = b.add(product, round)?;
    b.shift_right(rounded, shift)
}

pub(super) fn import_apply_scale(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, multiplier, shift] = op.get_operands()?;
    let scaled = scale_fixed_point(b, x, multiplier, shift, op.has_enum_case("rounding_mode", "DOUBLE_ROUND"))?;
    Ok(b.convert(scaled, op.result_dtype()?)?)
}

pub(super) fn import_rescale(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [mut x, mut multiplier, mut shift, mut input_zero, mut output_zero] = op.get_operands()?;
    let declared = op.result_dtype()?;
    let mut to = declared;
    if op.get_flag("input_unsigned") {
        (x, input_zero) = (b.bitcast_unsigned(x)?, b.bitcast_unsigned(input_zero)?);
    }
    if op.get_flag("output_unsigned") {
        (to, output_zero) = (with_sign(to, false), b.bitcast_unsigned(output_zero)?);
    }
    if !op.get_flag("per_channel") {
        (multiplier, shift) = (b.reshape(multiplier, &[])?, b.reshape(shift, &[])?);
    }
    let wide = if b.dtype(x).bits() < 32 || b.dtype(x) == DType::I32 { DType::I32 } else { DType::I64 };
    let centred = subtract_zero_point(b, x, input_zero, wide)?;
    let double_round = op.get_flag("scale32") && op.has_enum_case("rounding_mode", "DOUBLE_ROUND");
    let scaled = scale_fixed_point(b, centred, multiplier, shift, double_round)?;
    // The specification requires this to fit 32 bits, which halves the vectors of what follows.
    let scaled = b.convert(scaled, if to.bits() < 32 || to == DType::I32 { DType::I32 } else { DType::I64 })?;
    let result = requantize(b, scaled, output_zero, to)?;
    Ok(b.bitcast(result, declared)?)
}

pub(super) fn import_table(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, table] = op.get_operands()?;
    let wide = b.convert(x, DType::I32)?;
    match (b.dtype(x), &b.ty(table).shape[..]) {
        (DType::I8, [256]) => {
            let index = b.add(wide, 128)?;
            b.gather_elements(table, &[index])
        }
        // The top nine bits pick an interval, and the other seven interpolate in it.
        (DType::I16, [513]) => {
            let (top, fraction) = (b.shift_right(wide, 7)?, b.apply_binary(BinaryOp::And, wide, 0x7f)?);
            let table = b.convert(table, DType::I32)?;
            let (index, next) = (b.add(top, 256)?, b.add(top, 257)?);
            let (start, end) = (b.gather_elements(table, &[index])?, b.gather_elements(table, &[next])?);
            let (base, slope) = (b.mul(start, 128)?, b.sub(end, start)?);
            let rise = b.mul(slope, fraction)?;
            b.add(base, rise)
        }
        (dtype, shape) => Err(Error::invalid(format_args!("a table of shape {shape:?} does not suit {dtype}"))),
    }
}
