//! Floats of under 32 bits. They are held as their storage bits, so that moving one never changes it; an op widens its
//! operands to f32 and rounds its result back.

use ferro_ir::{DType, FloatFormat, SpecialValues};

use super::double_word::DoubleWord;
use super::get_storage_type;
use super::value::{ExprValue, power_of_two};
use crate::code::{Prim, Ty};

const INFINITY_BITS: i64 = 0x7f80_0000;
const QUIET_BIT: i64 = 0x0040_0000;

/// The exact value of a real float of any type, as an f32 or an f64.
pub fn widen(dtype: DType, x: ExprValue) -> ExprValue {
    match dtype {
        DType::F32 | DType::F64 => x,
        DType::F16 => x.prim(Prim::FromHalf, &[]),
        DType::BF16 => (x.ucast(Ty::I32) << 16).bitcast(Ty::F32),
        DType::F8E8M0FNU => {
            // The minimum code is 2^-127, which is subnormal in f32.
            let bits = (x.ucast(Ty::I32) << 23).max(1 << 22);
            bits.bitcast(Ty::F32).replace_where(x.eq(-1), f64::NAN)
        }
        _ => Minifloat::from_dtype(dtype).decode(x.ucast(Ty::I32)),
    }
}

/// Rounds an f32 or an f64 to a real float of any type: once, to nearest, with ties to even.
pub fn round(dtype: DType, x: ExprValue) -> ExprValue {
    let ty = get_storage_type(dtype).0;
    if ty.is_float() {
        return x.cast(ty);
    }
    let x = if x.ty() == Ty::F64 {
        let single = x.cast(Ty::F32);
        let round_trip = single.cast(Ty::F64);
        round_to_odd(single, round_trip.ne(x), round_trip.abs().gt(x.abs()))
    } else {
        x
    };
    let code = match dtype {
        DType::F16 => x.prim(Prim::ToHalf, &[]),
        DType::BF16 => add_rounding_bias(x.bits(), 16).replace_where(x.is_nan(), x.bits() | QUIET_BIT) >> 16,
        DType::F8E8M0FNU => {
            // Ties go up, and whatever is not a positive number in range is NaN.
            let code = ((x.bits() + (1 << 22)) >> 23).replace_where(x.lt(1.5 * power_of_two(-127)), 0);
            (x.gt(0.0) & x.is_finite()).select(code, 0xff)
        }
        _ => Minifloat::from_dtype(dtype).encode(x),
    };
    code.ucast(ty)
}

/// `a * b + c` of three widened narrow floats, as an f64 that [`round`] takes to the right result.
pub fn mul_add<'a>(a: ExprValue<'a>, b: ExprValue<'a>, c: ExprValue<'a>) -> ExprValue<'a> {
    let sum = DoubleWord::two_sum(a.cast(Ty::F64) * b.cast(Ty::F64), c.cast(Ty::F64));
    round_to_odd(sum.high, sum.low.abs().gt(0.0), sum.low.flip_sign_by(sum.high).lt(0.0))
}

/// StableHLO's `reduce_precision`.
pub fn reduce_precision(dtype: DType, x: ExprValue, exponent_bits: u32, mantissa_bits: u32) -> ExprValue {
    let format = dtype.float_format().expect("verified: reduce_precision takes a float");
    if format.specials != SpecialValues::Ieee {
        let exponent_bits = if exponent_bits < format.exponent_bits { exponent_bits } else { 8 };
        return round(dtype, reduce_precision(DType::F32, widen(dtype, x), exponent_bits, mantissa_bits));
    }
    let mut bits = x.bits();
    if mantissa_bits < format.mantissa_bits {
        let dropped_bits = i64::from(format.mantissa_bits - mantissa_bits);
        bits = add_rounding_bias(bits, dropped_bits) & (-1 << dropped_bits);
    }
    if exponent_bits < format.exponent_bits {
        let field = |exponent: i64| (exponent + i64::from(format.bias)) << format.mantissa_bits;
        let infinity = field(i64::from(format.bias) + 1);
        let reduced_bias = (1 << exponent_bits.saturating_sub(1)) - 1;
        let (sign, exponent) = (bits & (1 << (dtype.bits() - 1)), bits & infinity);
        bits = bits.replace_where(exponent.gt(field(reduced_bias)), sign | infinity);
        bits = bits.replace_where(exponent.le(field(-reduced_bias)), sign);
    }
    bits.bitcast(x.ty()).replace_where(widen(dtype, x).is_nan(), x)
}

/// Adds the bias that makes truncating the low `dropped_bits` of `bits` round to nearest, with ties to even.
fn add_rounding_bias(bits: ExprValue, dropped_bits: i64) -> ExprValue {
    bits + ((bits >> dropped_bits) & 1) + ((1 << (dropped_bits - 1)) - 1)
}

/// Of the two floats around an inexact result, the one whose last bit is set. Rounding that to a type with at least two
/// bits fewer gives what rounding the exact result would.
fn round_to_odd<'a>(nearest: ExprValue<'a>, inexact: ExprValue<'a>, too_large: ExprValue<'a>) -> ExprValue<'a> {
    let bits = nearest.bits();
    bits.replace_where(inexact, bits.replace_where(too_large, bits - 1) | 1).bitcast(nearest.ty())
}

/// A signed format of at most 8 bits. Its codes are handled as `I32`.
struct Minifloat {
    specials: SpecialValues,
    /// The mantissa bits that f32 has and this format lacks.
    dropped_bits: i64,
    sign_shift: i64,
    /// The codes of the minimum normal and the maximum finite number.
    min_normal_code: i64,
    max_finite_code: i64,
    /// What turns the exponent field of a code into that of an f32.
    rebias: i64,
    /// The distance between subnormal numbers.
    quantum: f64,
}

impl Minifloat {
    fn from_dtype(dtype: DType) -> Self {
        let FloatFormat { exponent_bits, mantissa_bits, bias, specials } =
            dtype.float_format().expect("the type is a real float");
        let (mantissa_bits, bias) = (i64::from(mantissa_bits), i64::from(bias));
        let sign_shift = i64::from(exponent_bits) + mantissa_bits;
        let reserved_code_count = match specials {
            SpecialValues::Ieee => 1 << mantissa_bits,
            SpecialValues::NanOnly => 1,
            SpecialValues::NanForNegativeZero | SpecialValues::Finite => 0,
        };
        Self {
            specials,
            dropped_bits: 23 - mantissa_bits,
            sign_shift,
            min_normal_code: 1 << mantissa_bits,
            max_finite_code: (1 << sign_shift) - 1 - reserved_code_count,
            rebias: (127 - bias) << mantissa_bits,
            quantum: power_of_two(1 - bias - mantissa_bits),
        }
    }

    fn decode<'a>(&self, code: ExprValue<'a>) -> ExprValue<'a> {
        let magnitude = code & ((1 << self.sign_shift) - 1);
        let subnormal = (magnitude.cast(Ty::F32) * self.quantum).bits();
        let mut bits = ((magnitude + self.rebias) << self.dropped_bits)
            .replace_where(magnitude.lt(self.min_normal_code), subnormal);
        if matches!(self.specials, SpecialValues::Ieee | SpecialValues::NanOnly) {
            bits = bits.replace_where(magnitude.gt(self.max_finite_code), bits | INFINITY_BITS);
        }
        let value = bits.bitcast(Ty::F32).flip_sign_by(code << (31 - self.sign_shift));
        match self.specials {
            SpecialValues::NanForNegativeZero => value.replace_where(code.eq(1 << self.sign_shift), f64::NAN),
            _ => value,
        }
    }

    fn encode<'a>(&self, x: ExprValue<'a>) -> ExprValue<'a> {
        let a = x.abs();
        // The ulp of `magic` is `quantum`, so adding it rounds to the subnormal grid.
        let magic = x.make_constant(self.quantum * power_of_two(23));
        let normal = (add_rounding_bias(a.bits(), self.dropped_bits) >> self.dropped_bits) - self.rebias;
        let subnormal = (a + magic).bits() - magic.bits();
        let magnitude = normal.replace_where(a.lt(self.quantum * self.min_normal_code as f64), subnormal);

        let sign_bit = 1 << self.sign_shift;
        let sign = (x.bits() >> (31 - self.sign_shift)) & sign_bit;
        let overflow = self.max_finite_code + 1;
        match self.specials {
            SpecialValues::Ieee => {
                magnitude.min(overflow).replace_where(x.is_nan(), overflow + self.min_normal_code / 2) | sign
            }
            SpecialValues::NanOnly => magnitude.min(overflow) | sign,
            SpecialValues::NanForNegativeZero => {
                (magnitude | sign).replace_where(magnitude.eq(0), 0).replace_where(magnitude.ge(overflow), sign_bit)
            }
            SpecialValues::Finite => (magnitude.min(self.max_finite_code) | sign).replace_where(x.is_nan(), sign_bit),
        }
    }
}
