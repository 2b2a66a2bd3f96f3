//! Conversions between real types.

use ferro_ir::{Class, DType};

use super::value::{ExprValue, power_of_two};
use super::{get_storage_type, integer, narrow};
use crate::code::Ty;

pub fn convert(from: DType, to: DType, x: ExprValue) -> ExprValue {
    if from == to {
        return x;
    }
    match (from.is_float(), to.class()) {
        (true, Class::Bool) => narrow::widen(from, x).ne(0.0),
        (true, Class::Float) => narrow::round(to, narrow::widen(from, x)),
        (true, _) => saturate(to, narrow::widen(from, x)),
        (false, Class::Bool) => x.ne(0),
        (false, Class::Float) => integer_to_float(from, to, x),
        (false, _) => integer::wrap(to, cast_integer(from, x, get_storage_type(to).0)),
    }
}

fn cast_integer(from: DType, x: ExprValue, to: Ty) -> ExprValue {
    if from.class() == Class::Signed { x.cast(to) } else { x.ucast(to) }
}

fn integer_to_float(from: DType, to: DType, mut x: ExprValue) -> ExprValue {
    if from.class() == Class::Signed && from.bits() < 8 && to != DType::F64 {
        // The shift discards the sign extension, so the compiler removes it. x86 has no shifts of bytes to do it with.
        let shift = 32 - from.bits();
        return narrow::round(
            to,
            (x.ucast(Ty::I32) << i64::from(shift)).cast(Ty::F32) * (1.0 / power_of_two(shift.into())),
        );
    }
    // Other narrow floats overflow before f32 runs out of bits; these two would be rounded twice.
    let needs_double = matches!(to, DType::BF16 | DType::F8E8M0FNU) && from.bits() > 16;
    if needs_double && from.bits() == 64 {
        // The bits that f64 would round away are ORed into a sticky bit, the lowest one that it keeps.
        let exact = if from == DType::I64 { (x + (1 << 53)).ult(1 << 54) } else { x.ult(1 << 53) };
        x = exact.select(x, (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff);
    }
    narrow::round(to, cast_integer(from, x, if needs_double || to == DType::F64 { Ty::F64 } else { Ty::F32 }))
}

/// Truncates an f32 or an f64 to the nearest integer in range. NaN becomes 0.
fn saturate(to: DType, x: ExprValue) -> ExprValue {
    let (ty, signed) = (get_storage_type(to).0, to.class() == Class::Signed);
    let magnitude_bits = to.bits() - u32::from(signed);
    let limit = power_of_two(magnitude_bits.into());
    let bounded = x.clamp_min(if signed { -limit } else { 0.0 }).replace_where(x.is_nan(), 0.0);
    let truncated = match to {
        DType::U32 | DType::U64 => bounded.ucast(ty),
        DType::I64 => bounded.cast(ty),
        _ => bounded.cast(Ty::I32).cast(ty),
    };
    truncated.replace_where(x.ge(limit), (u64::MAX >> (64 - magnitude_bits)) as i64)
}
