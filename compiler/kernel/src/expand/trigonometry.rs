//! The trigonometric functions of f32 and f64.

use std::f64::consts::{FRAC_2_PI, PI};

use super::coefficients::{ATAN, COS, HALF_PI, SIN};
use super::double_word::DoubleWord;
use super::exponential::RoundedInteger;
use super::value::{ExprValue, power_of_two};
use crate::code::{LibmCall, Prim};

pub fn sin(x: ExprValue) -> ExprValue {
    let multiple = round_to_quadrant(x);
    add_slow_path(x, LibmCall::Sin, compute_quadrant_sine(x, multiple.biased() + 1).flip_sign_by(x))
}

pub fn cos(x: ExprValue) -> ExprValue {
    let multiple = round_to_quadrant(x);
    add_slow_path(x, LibmCall::Cos, compute_quadrant_sine(x, multiple.biased() + 2))
}

pub fn tan(x: ExprValue) -> ExprValue {
    // The errors of the sine and the cosine add in the quotient, so both are computed as double words.
    let (multiple, half_pi) = (round_to_quadrant(x), x.get_coefficients(&HALF_PI));
    let n = multiple.value();
    let second = DoubleWord::two_product(n, -half_pi[1]);
    let r = DoubleWord::two_sum(n.fma(-half_pi[0], x.abs()), second.high)
        .add_to_low(n.fma(-half_pi[2], second.low))
        .normalize();
    let square = r.high * r.high;
    let sine = DoubleWord::fma(r.high * square, square.evaluate_polynomial(&SIN), r.high);
    let cosine = DoubleWord::fma(square, square.evaluate_polynomial(&COS), x.make_constant(1.0));
    let (sine, cosine) = (sine.add_to_low(r.low * cosine.high), cosine.add_to_low(-r.low * sine.high));

    let is_odd = (multiple.biased() & 1).eq(0);
    let quotient = sine.replace_where(is_odd, cosine).divide(cosine.replace_where(is_odd, sine));
    let tangent = quotient.high + quotient.low;
    add_slow_path(x, LibmCall::Tan, tangent.replace_where(is_odd, -tangent).flip_sign_by(x))
}

/// The sine and the cosine of `πt`, for `t` from 0 to 1/2.
pub fn sin_cos_pi(t: ExprValue) -> (ExprValue, ExprValue) {
    let is_reflected = t.gt(0.25);
    let (sine, cosine) = sin_cos_near_zero(t.replace_where(is_reflected, 0.5 - t) * PI);
    (sine.replace_where(is_reflected, cosine), cosine.replace_where(is_reflected, sine))
}

pub fn atan2<'a>(y: ExprValue<'a>, x: ExprValue<'a>) -> ExprValue<'a> {
    let (abs_x, abs_y) = (x.abs(), y.abs());
    let is_y_larger = abs_y.gt(abs_x);
    let ratio = is_y_larger.select(abs_x, abs_y) / is_y_larger.select(abs_y, abs_x);
    let ratio = ratio.replace_where(abs_y.eq(abs_x), abs_y.eq(0.0).select(abs_y, 1.0));

    // The angle is measured from the nearest axis, which is at 0, π/2 or π.
    let multiple = x.is_negative().select(x.make_constant(2.0), 0.0).replace_where(is_y_larger, 1.0);
    let t = ratio.replace_where(is_y_larger, -ratio).flip_sign_by(x);
    let (square, half_pi) = (t * t, x.get_coefficients(&HALF_PI));
    let angle = t + (t * square).fma(square.evaluate_polynomial(&ATAN), multiple * half_pi[1]);
    multiple.fma(half_pi[0], angle).flip_sign_by(y)
}

/// The multiple of π/2 that is nearest to `|x|`. Modulo 4, its bias is -1.
fn round_to_quadrant(x: ExprValue) -> RoundedInteger {
    RoundedInteger::from_product(x.abs(), FRAC_2_PI)
}

/// `sin(r + quadrant π/2)`, where `r` is `|x|` after Cody-Waite range reduction.
fn compute_quadrant_sine<'a>(x: ExprValue<'a>, quadrant: ExprValue<'a>) -> ExprValue<'a> {
    let n = round_to_quadrant(x).value();
    let r = x.get_coefficients(&HALF_PI).iter().fold(x.abs(), |r, &part| n.fma(-part, r));
    let (sine, cosine) = sin_cos_near_zero(r);
    (quadrant & 1).eq(0).select(sine, cosine).flip_sign_by(quadrant << x.select_by_precision(30, 62))
}

fn sin_cos_near_zero(r: ExprValue) -> (ExprValue, ExprValue) {
    let square = r * r;
    ((r * square).fma(square.evaluate_polynomial(&SIN), r), square.fma(square.evaluate_polynomial(&COS), 1.0))
}

/// `fast_path` where three terms of π/2 are enough to reduce `x`, and a call of `function` elsewhere.
fn add_slow_path<'a>(x: ExprValue<'a>, function: LibmCall, fast_path: ExprValue<'a>) -> ExprValue<'a> {
    x.abs().gt(power_of_two(x.select_by_precision(18, 40))).prim(Prim::SlowPath(function), &[fast_path, x])
}
