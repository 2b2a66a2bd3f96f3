//! Powers and roots of f32 and f64.

use super::coefficients::POW_EXP2;
use super::double_word::DoubleWord;
use super::exponential::{exp_double_word, normal_exp2};
use super::logarithm::{log_double_word, widened_log2};
use super::value::{ExprValue, power_of_two};
use crate::code::Ty;

/// C's `pow`. The error before the last rounding is small enough that results such as 3² and 10⁵ are exact.
pub fn pow<'a>(x: ExprValue<'a>, y: ExprValue<'a>) -> ExprValue<'a> {
    let a = x.abs();
    let magnitude = if x.ty() == Ty::F32 {
        let exponent = y.cast(Ty::F64) * widened_log2(a);
        normal_exp2(exponent.clamp_min(-200.0).clamp_max(200.0), &POW_EXP2).cast(Ty::F32)
    } else {
        let log = log_double_word(a);
        exp_double_word(DoubleWord::two_product(y, log.high).add_to_low(y * log.low))
    };
    let magnitude = magnitude.replace_where(y.eq(0.0) | a.eq(1.0), 1.0);

    let is_fractional = y.trunc().ne(y);
    let is_odd = (y * 0.5).trunc().ne(y * 0.5) & !is_fractional;
    magnitude
        .replace_where(is_odd, magnitude.flip_sign_by(x))
        .replace_where(is_fractional & x.lt(0.0) & a.lt(f64::INFINITY), f64::NAN)
}

pub fn cbrt(x: ExprValue) -> ExprValue {
    let (ty, magnitude) = (x.ty(), x.abs());
    // Scaling towards 1 keeps the cubes below from overflowing or being subnormal.
    let is_small = magnitude.lt(1.0);
    let a = magnitude * is_small.select(x.make_constant(power_of_two(54)), power_of_two(-54));

    // The bits of a float are nearly a linear function of its logarithm, so this initial estimate is within 4%.
    let offset = (x.bias() as f64 * 2.0 / 3.0 - 0.0337) * power_of_two(x.mantissa_bits());
    let mut root = a.bits().cast(ty).fma(1.0 / 3.0, offset).cast(a.bits().ty()).bitcast(ty);
    // Halley's steps triple the correct bits. Newton's, at the end, has the smaller rounding error.
    for _ in 0..x.select_by_precision(1, 2) {
        let cube = root * root * root;
        root = root * (a.fma(2.0, cube) / cube.fma(2.0, a));
    }
    let square = root * root;
    let root = (square.fma(root, -a) / square).fma(-1.0 / 3.0, root);

    let root = root * is_small.select(x.make_constant(power_of_two(-18)), power_of_two(18));
    (x.is_finite() & x.ne(0.0)).select(root.flip_sign_by(x), x)
}
