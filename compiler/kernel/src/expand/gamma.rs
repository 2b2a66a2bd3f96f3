//! The logarithm of the gamma function, and its derivative.
//!
//! Both are computed in f64, whose extra precision absorbs for f32 the cancellation near their zeros. Small arguments
//! are shifted to the positive zeros by the recurrence, large ones use Stirling's series, and negative ones use the
//! reflection formula.

use std::f64::consts::{FRAC_1_PI, PI};

use super::coefficients::{DIGAMMA, DIGAMMA_ASYMPTOTIC, DIGAMMA_ROOT, LGAMMA, STIRLING};
use super::logarithm::log;
use super::trigonometry::sin_cos_pi;
use super::value::ExprValue;
use crate::code::Ty;

/// The integer part from which the asymptotic series apply. `fit_coefficients.py` fits them from here on.
const MIN_ASYMPTOTIC_ARGUMENT: u8 = 8;

/// `(log(2π) - 1) / 2`.
const STIRLING_OFFSET: f64 = 0.418_938_533_204_672_7;

pub fn lgamma(argument: ExprValue) -> ExprValue {
    let x = argument.cast(Ty::F64);
    let is_reflected = x.lt(-0.5);
    let a = x.replace_where(is_reflected, -x);
    let n = a.round_even();
    let t = a - n;

    // Γ(a) is Γ(2 + t) times this product, or over it for `n` below 2.
    let (is_below_two, is_asymptotic) = (n.lt(2.0), n.ge(f64::from(MIN_ASYMPTOTIC_ARGUMENT)));
    let rising = (2..MIN_ASYMPTOTIC_ARGUMENT - 1)
        .map(f64::from)
        .fold(x.make_constant(1.0), |product, k| product.replace_where(n.gt(k), product * (t + k)));
    let product = rising.replace_where(is_below_two, a).replace_where(n.eq(0.0), t.fma(t, t).abs());
    let logarithm = log(product.replace_where(is_asymptotic, a));
    let small_case = t.fma(t.evaluate_polynomial(&LGAMMA), logarithm.replace_where(is_below_two, 0.0 - logarithm));

    let inverse = 1.0 / a;
    let series = inverse.fma((inverse * inverse).evaluate_polynomial(&STIRLING), STIRLING_OFFSET);
    let direct = small_case.replace_where(is_asymptotic, (a - 0.5).fma(logarithm - 1.0, series));

    let reflection = -log(sin_cos_pi(t.abs()).0 * a * FRAC_1_PI) - direct;
    let is_pole = is_reflected & n.eq(a);
    direct.replace_where(is_reflected, reflection).replace_where(is_pole, f64::INFINITY).cast(argument.ty())
}

pub fn digamma(argument: ExprValue) -> ExprValue {
    let x = argument.cast(Ty::F64);
    let is_reflected = x.lt(0.0);
    let a = x.replace_where(is_reflected, 1.0 - x);
    let n = a.floor();
    let t = a - n;

    let root = x.get_coefficients(&DIGAMMA_ROOT);
    let from_one = (t - root[0] - root[1]) * (t - 0.5).evaluate_polynomial(&DIGAMMA) / (t + 1.0);
    // The recurrence's sum of 1 / (t + k) is kept as one fraction.
    let (mut numerator, mut denominator) = (x.make_constant(0.0), x.make_constant(1.0));
    for k in (1..MIN_ASYMPTOTIC_ARGUMENT - 1).map(f64::from) {
        numerator = numerator.replace_where(n.gt(k), numerator.fma(t + k, denominator));
        denominator = denominator.replace_where(n.gt(k), denominator * (t + k));
    }
    let inverse = 1.0 / a;
    let small_case = from_one + (numerator / denominator).replace_where(n.eq(0.0), -inverse);

    let series = inverse.fma((inverse * inverse).evaluate_polynomial(&DIGAMMA_ASYMPTOTIC), -0.5);
    let direct = small_case.replace_where(n.ge(f64::from(MIN_ASYMPTOTIC_ARGUMENT)), inverse.fma(series, log(a)));

    let offset = x - x.round_even();
    let (sine, cosine) = sin_cos_pi(offset.abs());
    let reflection = (cosine / sine).flip_sign_by(offset).fma(-PI, direct).replace_where(offset.eq(0.0), f64::NAN);
    direct.replace_where(is_reflected, reflection).cast(argument.ty())
}
