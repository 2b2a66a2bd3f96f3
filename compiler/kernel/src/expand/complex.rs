//! The ops on complex numbers.
//!
//! Infinities, NaNs and the signs of zeros on branch cuts follow Annex G of C99, except in multiplication, which is the
//! textbook formula. Operands are scaled where an intermediate would otherwise overflow or underflow before the result does.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops;

use ferro_ir::{BinaryOp, DType, Direction, UnaryOp};

use super::compare;
use super::double_word::DoubleWord;
use super::exponential::{exp, exp2, expm1};
use super::logarithm::log;
use super::power::cbrt;
use super::trigonometry::{atan2, cos, sin};
use super::value::{ExprValue, Operand, power_of_two};
use crate::code::Ty;

#[derive(Clone, Copy)]
pub struct Complex<'a> {
    pub re: ExprValue<'a>,
    pub im: ExprValue<'a>,
}

/// Above this argument, hyperbolic functions and exponentials are computed as two factors that do not overflow. It is
/// below f32's overflow at 88.7, and large enough that `tanh` rounds to 1 in f64.
const MAX_UNSPLIT_ARGUMENT: f64 = 40.0;

/// Applies an op whose result is complex.
pub fn expand_unary(op: UnaryOp, z: Complex) -> Complex {
    match op {
        UnaryOp::Negate => z.map(|component| -component),
        UnaryOp::Sign => z.sign(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Rsqrt => z.rsqrt(),
        UnaryOp::Cbrt => z.cbrt(),
        UnaryOp::Exp => z.exp(),
        UnaryOp::Exp2 => Complex::new(z.re, z.im * LN_2).exp_with(exp2),
        UnaryOp::Expm1 => z.expm1(),
        UnaryOp::Log => z.log(),
        UnaryOp::Log2 => z.log().map(|component| component * LOG2_E),
        UnaryOp::Log1p => z.log1p(),
        UnaryOp::Logistic => z.logistic(),
        UnaryOp::Sin => z.multiply_by_i().sinh().divide_by_i(),
        UnaryOp::Cos => z.multiply_by_i().cosh(),
        UnaryOp::Tan => z.multiply_by_i().tanh().divide_by_i(),
        UnaryOp::Tanh => z.tanh(),
        _ => unreachable!("verified: {op:?} has no complex result"),
    }
}

pub fn expand_binary<'a>(op: BinaryOp, z: Complex<'a>, w: Complex<'a>) -> Complex<'a> {
    match op {
        BinaryOp::Add => z + w,
        BinaryOp::Subtract => Complex::new(z.re - w.re, z.im - w.im),
        BinaryOp::Multiply => z * w,
        BinaryOp::Divide => z.divide(w),
        BinaryOp::Maximum => w.replace_where(z.compare(Direction::Ge, w), z),
        BinaryOp::Minimum => w.replace_where(z.compare(Direction::Le, w), z),
        // Both lose precision in intermediate results, so f32 is computed in f64.
        BinaryOp::Power => z.cast(Ty::F64).pow(w.cast(Ty::F64)).cast(z.re.ty()),
        BinaryOp::Atan2 => z.cast(Ty::F64).atan2(w.cast(Ty::F64)).cast(z.re.ty()),
        _ => unreachable!("verified: {op:?} does not support complex operands"),
    }
}

impl<'a> Complex<'a> {
    pub fn new(re: ExprValue<'a>, im: ExprValue<'a>) -> Self {
        Self { re, im }
    }

    pub fn abs(self) -> ExprValue<'a> {
        self.scaled_abs() * self.map_scale_exponent(|exponent| power_of_two(-exponent))
    }

    /// Orders by the real parts, and by the imaginary parts where those are equal.
    pub fn compare(self, direction: Direction, other: Self) -> ExprValue<'a> {
        let compare_component = |x, y| compare::compare_reals(direction, false, DType::F64, x, y);
        let (re, im) = (compare_component(self.re, other.re), compare_component(self.im, other.im));
        match direction {
            Direction::Eq => re & im,
            Direction::Ne => re | im,
            _ => self.re.eq(other.re).select(im, re),
        }
    }

    fn map(self, f: impl Fn(ExprValue<'a>) -> ExprValue<'a>) -> Self {
        Self::new(f(self.re), f(self.im))
    }

    fn make_constant(self, re: impl Operand<'a>, im: impl Operand<'a>) -> Self {
        Self::new(self.re.make_constant(re), self.re.make_constant(im))
    }

    fn replace_where(self, condition: ExprValue<'a>, other: Self) -> Self {
        Self::new(self.re.replace_where(condition, other.re), self.im.replace_where(condition, other.im))
    }

    fn cast(self, to: Ty) -> Self {
        self.map(|component| component.cast(to))
    }

    fn conjugate(self) -> Self {
        Self::new(self.re, -self.im)
    }

    fn multiply_by_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    fn divide_by_i(self) -> Self {
        Self::new(self.im, -self.re)
    }

    fn is_zero(self) -> ExprValue<'a> {
        self.re.eq(0.0) & self.im.eq(0.0)
    }

    fn is_infinite(self) -> ExprValue<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    /// The magnitude of the larger part.
    fn max_abs(self) -> ExprValue<'a> {
        let (re, im) = (self.re.abs(), self.im.abs());
        re.gt(im).select(re, im)
    }

    /// `f(k)`, where scaling by 2^k lets the parts be squared. `k` is a multiple of 6, so that roots of 2^k are exact.
    fn map_scale_exponent(self, f: impl Fn(i64) -> f64) -> ExprValue<'a> {
        let (max_abs, threshold_exponent) = (self.max_abs(), self.re.select_by_precision(48, 402));
        let general_case = max_abs
            .make_constant(f(0))
            .replace_where(max_abs.gt(power_of_two(threshold_exponent)), f(-2 * threshold_exponent));
        general_case.replace_where(max_abs.lt(power_of_two(-threshold_exponent)), f(2 * threshold_exponent))
    }

    fn rescale(self) -> Self {
        self.map(|component| component * self.map_scale_exponent(power_of_two))
    }

    fn scaled_abs(self) -> ExprValue<'a> {
        let Self { re, im } = self.rescale();
        re.fma(re, im * im).sqrt().replace_where(self.is_infinite(), f64::INFINITY)
    }

    fn sign(self) -> Self {
        self.rescale().map(|component| component / self.scaled_abs()).replace_where(self.is_zero(), self)
    }

    /// Smith's division.
    fn divide(self, divisor: Self) -> Self {
        let (bias, max_abs) = (self.re.bias(), Self::new(self.max_abs(), divisor.max_abs()).max_abs());
        let scale = max_abs.make_constant(1.0).replace_where(max_abs.gt(power_of_two(bias - 1)), 0.5);
        let scale = scale.replace_where(max_abs.lt(power_of_two(-bias / 2)), power_of_two(bias / 2));
        // Dividing both by i makes the divisor's real part its larger one.
        let is_imaginary_larger = divisor.re.abs().lt(divisor.im.abs());
        let [z, w] = [self, divisor]
            .map(|z| z.replace_where(is_imaginary_larger, z.divide_by_i()).map(|component| component * scale));
        let ratio = w.im / w.re;
        let denominator = w.im.fma(ratio, w.re);
        let general_case =
            Self::new(z.im.fma(ratio, z.re), (-z.re).fma(ratio, z.im)).map(|component| component / denominator);

        // If both components are NaN, recover as C99 does: an infinite operand is replaced by its direction.
        let direction = |z: Self| {
            z.replace_where(
                z.is_infinite(),
                z.map(|component| {
                    component.is_infinite().select(component.make_constant(1.0), 0.0).flip_sign_by(component)
                }),
            )
        };
        let magnitude =
            max_abs.make_constant(f64::NAN).replace_where(self.is_infinite() & !divisor.is_infinite(), f64::INFINITY);
        let magnitude = magnitude.replace_where(divisor.is_infinite() & !self.is_infinite(), 0.0);
        let limit = (direction(self) * direction(divisor).conjugate()).map(|component| component * magnitude);
        let pole = self.map(|component| component * component.make_constant(f64::INFINITY).flip_sign_by(divisor.re));
        general_case.replace_where(
            general_case.re.is_nan() & general_case.im.is_nan(),
            limit.replace_where(divisor.is_zero(), pole),
        )
    }

    fn sqrt(self) -> Self {
        let larger = ((self.rescale().re.abs() + self.scaled_abs()) * 0.5).sqrt();
        let larger = larger * self.map_scale_exponent(|exponent| power_of_two(-exponent / 2));
        let smaller = (self.im.abs() / (larger + larger)).replace_where(self.is_zero(), 0.0);
        let root = Self::new(larger, smaller).replace_where(self.re.lt(0.0), Self::new(smaller, larger));
        Self::new(root.re, root.im.copysign(self.im))
            .replace_where(self.im.is_infinite(), self.make_constant(f64::INFINITY, self.im))
    }

    fn rsqrt(self) -> Self {
        let general_case = self
            .sqrt()
            .conjugate()
            .map(|component| component * self.map_scale_exponent(power_of_two) / self.scaled_abs());
        let at_infinity = self.make_constant(0.0, self.im.make_constant(-0.0).flip_sign_by(self.im));
        general_case
            .replace_where(self.is_infinite(), at_infinity)
            .replace_where(self.is_zero(), self.make_constant(f64::INFINITY, f64::NAN))
    }

    fn cbrt(self) -> Self {
        let radius = cbrt(self.scaled_abs()) * self.map_scale_exponent(|exponent| power_of_two(-exponent / 3));
        let angle = atan2(self.im, self.re) / 3.0;
        Self::new(radius * cos(angle), multiply_absorbing_zero(radius, sin(angle)))
    }

    fn exp(self) -> Self {
        self.exp_with(exp)
    }

    /// The number of magnitude `f(re)` and angle `im`, for an exponential function `f`.
    fn exp_with(self, f: fn(ExprValue<'a>) -> ExprValue<'a>) -> Self {
        let Self { re: x, im: y } = self;
        let is_split = x.gt(MAX_UNSPLIT_ARGUMENT);
        let first = f(x.replace_where(is_split, x * 0.5));
        let second = is_split.select(first, 1.0);
        let general_case = Self::new(first * cos(y) * second, (first * sin(y) * second).replace_where(y.eq(0.0), y));
        general_case.replace_where(x.is_infinite() & !y.is_finite(), self.make_constant(first, first * 0.0))
    }

    fn expm1(self) -> Self {
        let (exp_z, sine, cosine) = (self.exp(), sin(self.im), cos(self.im));
        let cosine_less_one = cosine.gt(0.0).select(-(sine * sine) / (cosine + 1.0), cosine - 1.0);
        let small_case = expm1(self.re).fma(cosine, cosine_less_one);
        Self::new(self.re.abs().lt(1.0).select(small_case, exp_z.re - 1.0), exp_z.im)
    }

    fn log(self) -> Self {
        self.log_with_residual(self.re.make_constant(0.0))
    }

    fn log1p(self) -> Self {
        let sum = DoubleWord::two_sum(self.re, self.re.make_constant(1.0));
        Self::new(sum.high, self.im).log_with_residual(sum.low)
    }

    /// The logarithm of this number plus `low`, a rounding error of its real part.
    fn log_with_residual(self, low: ExprValue<'a>) -> Self {
        // Near the unit circle the logarithm is the small difference of the squared magnitude from 1.
        let Self { re, im } = self.rescale();
        let (re_squared, im_squared) = (DoubleWord::two_product(re, re), DoubleWord::two_product(im, im));
        let residual = (re + re).fma(low * self.map_scale_exponent(power_of_two), re_squared.low + im_squared.low);
        let sum_of_squares = DoubleWord::two_sum(re_squared.high, im_squared.high);
        let norm = sum_of_squares.add_to_low(residual).normalize();
        let scaled = log(norm.high) + norm.low / norm.high;
        let magnitude = scaled.fma(0.5, self.map_scale_exponent(|exponent| -exponent as f64 * LN_2));
        let magnitude =
            magnitude.replace_where(self.is_zero(), f64::NEG_INFINITY).replace_where(self.is_infinite(), f64::INFINITY);
        Self::new(magnitude, atan2(self.im, self.re))
    }

    fn logistic(self) -> Self {
        let is_negative = self.re.lt(0.0);
        let exponent = self.map(|component| -component).replace_where(is_negative, self);
        let (e, one) = (exponent.exp(), self.make_constant(1.0, 0.0));
        one.replace_where(is_negative, e).divide(one + e)
    }

    fn sinh(self) -> Self {
        let (sinh, cosh, factor) = compute_scaled_sinh_cosh(self.re);
        self.combine_hyperbolic(sinh, cosh, factor)
    }

    fn cosh(self) -> Self {
        let (sinh, cosh, factor) = compute_scaled_sinh_cosh(self.re);
        self.combine_hyperbolic(cosh, sinh, factor)
    }

    /// `(a cos(im) + i b sin(im)) factor`.
    fn combine_hyperbolic(self, a: ExprValue<'a>, b: ExprValue<'a>, factor: ExprValue<'a>) -> Self {
        let re =
            multiply_absorbing_zero(a, cos(self.im)).replace_where(self.re.is_infinite() & !self.im.is_finite(), a);
        Self::new(re, multiply_absorbing_zero(b, sin(self.im)))
            .map(|component| multiply_absorbing_zero(component, factor))
    }

    fn tanh(self) -> Self {
        let Self { re: x, im: y } = self;
        let ((sinh, cosh, factor), sine, cosine) = (compute_scaled_sinh_cosh(x), sin(y), cos(y));
        let denominator = sinh.fma(sinh, cosine * cosine);
        let is_saturated = x.is_infinite() | (x.abs().gt(MAX_UNSPLIT_ARGUMENT) & y.is_finite());
        let re = (sinh * cosh / denominator)
            .replace_where(is_saturated, x.make_constant(1.0).flip_sign_by(x))
            .replace_where(x.eq(0.0), x);
        let im = sine * cosine / (denominator * factor * factor);
        Self::new(re, im.replace_where(x.is_infinite() & !y.is_finite(), 0.0).replace_where(y.eq(0.0), y))
    }

    fn pow(self, exponent: Self) -> Self {
        // The zero parts of a real exponent or base must not make NaN of an infinite logarithm.
        let (log, multiply) = (self.log(), multiply_absorbing_zero);
        let re = multiply(exponent.re, log.re) - multiply(exponent.im, log.im);
        let im = multiply(exponent.re, log.im) + multiply(exponent.im, log.re);
        Self::new(re, im).exp()
    }

    /// `-i log((x + iy) / sqrt(x² + y²))`, where this number is `y`.
    fn atan2(self, x: Self) -> Self {
        let scale = Self::new(self.max_abs(), x.max_abs()).map_scale_exponent(power_of_two);
        let [y, x] = [self, x].map(|z| z.map(|component| component * scale));
        let general_case = (x + y.multiply_by_i()).divide((x * x + y * y).sqrt()).log().divide_by_i();
        general_case.replace_where(x.im.eq(0.0) & y.im.eq(0.0), self.make_constant(atan2(y.re, x.re), 0.0))
    }
}

/// `sinh(x) / f`, `cosh(x) / f`, and a factor `f` that keeps them from overflowing early.
fn compute_scaled_sinh_cosh(x: ExprValue) -> (ExprValue, ExprValue, ExprValue) {
    let a = x.abs();
    let is_split = a.gt(MAX_UNSPLIT_ARGUMENT);
    let expm1_a = expm1(a.replace_where(is_split, a * 0.5));
    let e = expm1_a + 1.0;
    let cosh = (e + 1.0 / e) * 0.5;
    let sinh = is_split.select(cosh, (expm1_a + expm1_a / e) * 0.5);
    (sinh.flip_sign_by(x), cosh, is_split.select(e, 1.0))
}

/// `a * b`, except that zero times an infinity or a NaN is zero.
fn multiply_absorbing_zero<'a>(a: ExprValue<'a>, b: ExprValue<'a>) -> ExprValue<'a> {
    // The sign of a NaN differs between machines, so it is kept out of the result.
    let sign = |x: ExprValue<'a>| x.replace_where(x.is_nan(), 0.0);
    (a * b).replace_where(a.eq(0.0), a.flip_sign_by(sign(b))).replace_where(b.eq(0.0), b.flip_sign_by(sign(a)))
}

impl ops::Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}
