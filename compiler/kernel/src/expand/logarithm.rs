//! The logarithms of f32 and f64.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::coefficients::{self, ATANH, LOG, POW_ATANH, POW_LOG2, TWO_THIRDS};
use super::double_word::DoubleWord;
use super::value::{ExprValue, power_of_two};
use crate::code::Ty;

pub fn log(x: ExprValue) -> ExprValue {
    let (k, f) = decompose(x);
    let (u, v) = compute_correction_factors(f);
    apply_special_values(x, k.fma(LN_2, u.fma(v, f)))
}

pub fn log2(x: ExprValue) -> ExprValue {
    let (k, f) = decompose(x);
    let (u, v) = compute_correction_factors(f);
    apply_special_values(x, k + f.fma(LOG2_E, u * v * LOG2_E))
}

pub fn log1p(x: ExprValue) -> ExprValue {
    let (ty, shift) = (x.ty(), x.mantissa_bits());
    let sum = x + 1.0;
    let k = (sum.bits() - x.make_constant(FRAC_1_SQRT_2).bits()).ashr(shift);
    // f = (1 + x) / 2^k - 1, without the rounding of the sum. Unlike 1 / 2^k, 4 / 2^k is always a normal number.
    let [x_scaled, four_scaled] = [x, x.make_constant(4.0)].map(|value| (value.bits() - (k << shift)).bitcast(ty));
    let f = DoubleWord::fast_two_sum(four_scaled.fma(0.25, -1.0), x_scaled);
    let (u, v) = compute_correction_factors(f.high);
    apply_special_values(sum, k.cast(ty).fma(LN_2, f.high + u.fma(v, f.low))).replace_where(x.eq(0.0), x)
}

/// The binary logarithm of an f32 that is not negative, as an f64 with about 37 correct bits.
pub fn widened_log2(x: ExprValue) -> ExprValue {
    let (k, f) = decompose(x);
    let (k, f) = (apply_special_values(x, k).cast(Ty::F64), f.cast(Ty::F64));
    let s = f / (f + 2.0);
    s.fma((s * s).evaluate_polynomial(&POW_LOG2), k)
}

/// The logarithm of an f64, with about 64 correct bits. `low` means nothing unless `high` is finite.
pub fn log_double_word(x: ExprValue) -> DoubleWord {
    let (k, f) = decompose(x);
    let s = DoubleWord { high: f, low: x.make_constant(0.0) }
        .divide(DoubleWord::fast_two_sum(x.make_constant(2.0), f))
        .normalize();
    let square = s.multiply(s);
    let two_thirds = x.get_coefficients(&TWO_THIRDS);
    let series =
        DoubleWord::fma(square.high, square.high.evaluate_polynomial(&POW_ATANH), x.make_constant(two_thirds[0]));
    let cubic = square.multiply(s).multiply(series.add_to_low(square.low.fma(0.4, two_thirds[1])));
    let mantissa = DoubleWord::fast_two_sum(s.high + s.high, cubic.high).add_to_low(s.low.fma(2.0, cubic.low));

    let ln_2 = x.get_coefficients(&coefficients::LN_2);
    let exponent = DoubleWord::two_product(k, ln_2[0]);
    let sum =
        DoubleWord::fast_two_sum(exponent.high, mantissa.high).add_to_low(k.fma(ln_2[1], exponent.low) + mantissa.low);
    DoubleWord { high: apply_special_values(x, sum.high), low: sum.low }
}

/// `k` and `f` with `x = 2^k (1 + f)`, and `1 + f` between the roots of 1/2 and 2. Both are finite for any `x`.
fn decompose(x: ExprValue) -> (ExprValue, ExprValue) {
    let (ty, shift) = (x.ty(), x.mantissa_bits());
    let subnormal = x.lt(power_of_two(1 - x.bias()));
    let min_mantissa_bits = x.make_constant(FRAC_1_SQRT_2).bits();
    // No subnormal number enters the arithmetic that scales one, since some GPUs would read it as zero.
    let normal = x.replace_where(subnormal, (x.bits() | x.make_constant(1.0).bits()).bitcast(ty) - 1.0);
    let offset =
        normal.bits() - min_mantissa_bits.replace_where(subnormal, min_mantissa_bits + ((x.bias() - 1) << shift));
    let mantissa = ((offset & ((1 << shift) - 1)) + min_mantissa_bits).bitcast(ty);
    (offset.ashr(shift).cast(ty), mantissa - 1.0)
}

/// Two factors of `log(1 + f) - f`.
fn compute_correction_factors(f: ExprValue) -> (ExprValue, ExprValue) {
    if f.ty() == Ty::F32 {
        return (f * f, f.evaluate_polynomial(&LOG));
    }
    // log(1 + f) = 2 atanh(s), where 2s = f - sf. The division saves a dozen terms.
    let s = f / (f + 2.0);
    let square = s * s;
    (s, square.fma(square.evaluate_polynomial(&ATANH), -f))
}

/// `general_case` where `x` is positive and finite, and the logarithm of `x` elsewhere.
fn apply_special_values<'a>(x: ExprValue<'a>, general_case: ExprValue<'a>) -> ExprValue<'a> {
    x.lt(f64::INFINITY)
        .select(general_case, x)
        .replace_where(x.lt(0.0), f64::NAN)
        .replace_where(x.eq(0.0), f64::NEG_INFINITY)
}
