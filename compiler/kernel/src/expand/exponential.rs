//! The exponentials of f32 and f64, and the functions that are built on them.

use std::f64::consts::LOG2_E;

use super::coefficients::{ERF, ERFC, EXP, EXP2, LN_2, TANH};
use super::double_word::DoubleWord;
use super::value::{CoefficientTable, ExprValue, power_of_two};

pub fn exp(x: ExprValue) -> ExprValue {
    exp_in_range(x.clamp_min(-get_exp_saturation_bound(x)).clamp_max(get_exp_saturation_bound(x)))
}

pub fn exp2(x: ExprValue) -> ExprValue {
    let limit = get_exp_saturation_bound(x) * LOG2_E;
    let x = x.clamp_min(-limit).clamp_max(limit);
    let n = x.round_even();
    exp2_near_zero(x - n, &EXP2).scale(n)
}

pub fn expm1(x: ExprValue) -> ExprValue {
    let clamped = x.clamp_min(-40.0).clamp_max(x.select_by_precision(89.0, 710.0));
    let n = RoundedInteger::from_product(clamped, LOG2_E);
    let (head, tail) = reduced_expm1(DoubleWord { high: clamped, low: x.make_constant(-0.0) }, n.value());
    // Half the result is formed first, since 2^n may overflow when the result does not.
    let power = n.power_of_two(-1);
    let half = tail.fma(power, head.fma(power, power - 0.5));
    (half + half).replace_where(x.abs().lt(power_of_two(-54)), x)
}

/// The exponential of a double-word number, with little more error than its final rounding.
pub fn exp_double_word(x: DoubleWord) -> ExprValue {
    let limit = get_exp_saturation_bound(x.high);
    let x =
        DoubleWord { high: x.high.clamp_min(-limit).clamp_max(limit), low: x.high.abs().lt(limit).select(x.low, 0.0) };
    let n = RoundedInteger::from_product(x.high, LOG2_E).value();
    let (head, tail) = reduced_expm1(x, n);
    let sum = DoubleWord::fast_two_sum(head.make_constant(1.0), head);
    (sum.high + (sum.low + tail)).scale(n)
}

/// 2^x by the given polynomial, where the result is known to be a normal number.
pub fn normal_exp2<'a>(x: ExprValue<'a>, table: &CoefficientTable) -> ExprValue<'a> {
    let n = RoundedInteger::from_product(x, 1.0);
    exp2_near_zero(x - n.value(), table) * n.power_of_two(0)
}

pub fn logistic(x: ExprValue) -> ExprValue {
    let e = exp_in_range((-x.abs()).clamp_min(-get_exp_saturation_bound(x)));
    // The result is `numerator / (1 + e)`, arranged so that the error of the division shrinks with `e`.
    let numerator = x.lt(0.0).select(e, 1.0);
    (-numerator).fma(e / (e + 1.0), numerator)
}

pub fn tanh(x: ExprValue) -> ExprValue {
    let a = x.abs().clamp_max(20.0);
    let square = a * a;
    let small_case = (a * square).fma(square.evaluate_polynomial(&TANH), a);

    // The result's sensitivity to errors in exp(2a) falls as `a` grows, so the range reduction needs one constant.
    let n = RoundedInteger::from_product(a, 2.0 * LOG2_E);
    let fraction = exp2_near_zero(a.fma(2.0 * LOG2_E, -n.value()), &EXP2);
    let large_case = 1.0 - 2.0 / fraction.fma(n.power_of_two(0), 1.0);
    a.lt(0.55).select(small_case, large_case).flip_sign_by(x)
}

pub fn erf(x: ExprValue) -> ExprValue {
    let a = x.abs().clamp_max(x.select_by_precision(4.0, 6.0));
    let small_case = a.fma((a * a).evaluate_polynomial(&ERF), a);
    let large_case = 1.0 - normal_exp2((a - 0.875).evaluate_polynomial(&ERFC), &EXP2);
    a.lt(0.875).select(small_case, large_case).flip_sign_by(x)
}

/// An integer `n` below 2^(mantissa_bits - 2), rounded by adding the magic number `shift`, whose ulp is 1.
#[derive(Clone, Copy)]
pub struct RoundedInteger<'a> {
    shifted: ExprValue<'a>,
    shift: f64,
}

impl<'a> RoundedInteger<'a> {
    /// The integer that is nearest to `x * factor`.
    pub fn from_product(x: ExprValue<'a>, factor: f64) -> Self {
        // With the bias in the shift, the low bits are the exponent field of 2^n.
        let shift = 1.5 * power_of_two(x.mantissa_bits()) + x.bias() as f64;
        Self { shifted: if factor == 1.0 { x + shift } else { x.fma(factor, shift) }, shift }
    }

    pub fn value(self) -> ExprValue<'a> {
        self.shifted - self.shift
    }

    /// An integer whose low bits are those of `n + bias`. The bias is one less than a power of two.
    pub fn biased(self) -> ExprValue<'a> {
        self.shifted.bits()
    }

    /// 2^(n + offset), which must be a normal number.
    fn power_of_two(self, offset: i64) -> ExprValue<'a> {
        ((self.biased() + offset) << self.shifted.mantissa_bits()).bitcast(self.shifted.ty())
    }
}

/// Beyond this magnitude the exponential is 0 or infinite.
fn get_exp_saturation_bound(x: ExprValue) -> f64 {
    x.select_by_precision(128.0, 800.0)
}

fn exp_in_range(x: ExprValue) -> ExprValue {
    let n = RoundedInteger::from_product(x, LOG2_E).value();
    let r = x.get_coefficients(&LN_2).iter().fold(x, |r, &part| n.fma(-part, r));
    r.evaluate_polynomial(&EXP).fma(r, 1.0).fma(r, 1.0).scale(n)
}

fn exp2_near_zero<'a>(r: ExprValue<'a>, table: &CoefficientTable) -> ExprValue<'a> {
    r.evaluate_polynomial(table).fma(r, 1.0)
}

/// `expm1(x - n log(2))`, as an exact head and a smaller tail.
fn reduced_expm1<'a>(x: DoubleWord<'a>, n: ExprValue<'a>) -> (ExprValue<'a>, ExprValue<'a>) {
    let ln_2 = n.get_coefficients(&LN_2);
    let (head, low) = (n.fma(-ln_2[0], x.high), n.fma(-ln_2[1], x.low));
    let r = head + low;
    (head, (r * r).fma(r.evaluate_polynomial(&EXP), low))
}
