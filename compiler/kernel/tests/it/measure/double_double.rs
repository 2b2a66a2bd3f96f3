//! Slow series in twice the precision of f64, as the reference for f64. They take finite arguments only.

use std::f64::consts;
use std::ops;

/// The sum of a float and a much smaller one.
#[derive(Clone, Copy)]
pub struct DoubleDouble(pub f64, pub f64);

pub const LN_2: DoubleDouble = DoubleDouble(consts::LN_2, 2.319_046_813_846_299_6e-17);
const HALF_PI: [f64; 3] = [consts::FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
const PI: DoubleDouble = DoubleDouble(2.0 * HALF_PI[0], 2.0 * HALF_PI[1]);
/// The Bernoulli numbers of index 2, 4 and so on, as fractions.
const BERNOULLI: [(f64, f64); 8] =
    [(1., 6.), (-1., 30.), (1., 42.), (-1., 30.), (5., 66.), (-691., 2730.), (7., 6.), (-3617., 510.)];
/// From here on, those terms of Stirling's series are enough.
const STIRLING_START: f64 = 40.0;

impl DoubleDouble {
    pub fn exp(self) -> Self {
        let n = (self.0 / LN_2.0).round();
        ((self - LN_2 * n).expm1() + 1.0).scale(n as i32)
    }

    pub fn expm1(self) -> Self {
        if self.0.abs() > 0.5 { self.exp() - 1.0 } else { sum_series(self, |k| self / (k + 1.0)) }
    }

    pub fn ln(self) -> Self {
        let exponent = self.0.log2().round();
        let mantissa = self.scale(-exponent as i32);
        let estimate = Self::from(mantissa.0.ln());
        estimate + (mantissa * (-estimate).exp() - 1.0) + LN_2 * exponent
    }

    pub fn ln_1p(self) -> Self {
        if self.0.abs() < 1e-3 { sum_series(self, |k| -self * k / (k + 1.0)) } else { (self + 1.0).ln() }
    }

    pub fn tanh(self) -> Self {
        let expm1 = if self.0.abs() > 100.0 { Self::from(100f64.copysign(self.0)) } else { self * 2.0 }.expm1();
        expm1 / (expm1 + 2.0)
    }

    /// For magnitudes below 2^45.
    pub fn sin_cos(self) -> (Self, Self) {
        let n = (self.0 / HALF_PI[0]).round();
        let r = HALF_PI.iter().fold(self, |r, &part| r - Self::from(part) * n);
        let sin = sum_series(r, |k| -r * r / (2.0 * k * (2.0 * k + 1.0)));
        let cos = sum_series(1.0.into(), |k| -r * r / (2.0 * k * (2.0 * k - 1.0)));
        [(sin, cos), (cos, -sin), (-sin, -cos), (-cos, sin)][n.rem_euclid(4.0) as usize]
    }

    pub fn atan2(self, x: Self) -> Self {
        let estimate = Self::from(self.0.atan2(x.0));
        let [y, x] = [self, x].map(|part| part.scale(-libm::ilogb(self.0.abs().max(x.0.abs()))));
        let (sin, cos) = estimate.sin_cos();
        estimate + (y * cos - x * sin) / (x * cos + y * sin)
    }

    /// The magnitude to the power `exponent`.
    pub fn abs_pow(self, exponent: Self) -> Self {
        ((self * self.0.signum()).ln() * exponent).exp()
    }

    pub fn erf(self) -> Self {
        let x = Self::from(self.0.clamp(-8.0, 8.0));
        sum_series(x, |k| x * x / (k + 0.5)) * (-x * x).exp() * 2.0 / PI.abs_pow(0.5.into())
    }

    /// For positive arguments, as is `digamma`.
    pub fn lgamma(self) -> Self {
        let (x, product) = self.shift_to_stirling_range(1.0.into(), |product, x| product * x);
        let tail =
            list_stirling_terms(x).map(|(k, term)| term * x / (k - 1.0)).fold((PI * 2.0).ln() * 0.5, ops::Add::add);
        (x - 0.5) * (x.ln() - 1.0) - 0.5 + tail - product.ln()
    }

    pub fn digamma(self) -> Self {
        let (x, sum) = self.shift_to_stirling_range(0.0.into(), |sum, x| sum + Self::from(1.0) / x);
        list_stirling_terms(x).fold(x.ln() - Self::from(0.5) / x - sum, |sum, (_, term)| sum - term)
    }

    /// Increments `self` into the range of Stirling's series, folding each skipped argument into `accumulator`.
    fn shift_to_stirling_range(mut self, mut accumulator: Self, step: impl Fn(Self, Self) -> Self) -> (Self, Self) {
        while self.0 < STIRLING_START {
            (accumulator, self) = (step(accumulator, self), self + 1.0);
        }
        (self, accumulator)
    }

    fn scale(self, exponent: i32) -> Self {
        Self(libm::scalbn(self.0, exponent), libm::scalbn(self.1, exponent))
    }
}

/// The sum of a series in which term `k` is `ratio(k)` times the term before.
fn sum_series(first: DoubleDouble, ratio: impl Fn(f64) -> DoubleDouble) -> DoubleDouble {
    let (mut sum, mut term, mut k) = (first, first, 1.0);
    while term.0.abs() > sum.0.abs() * 1e-32 {
        term = term * ratio(k);
        (sum, k) = (sum + term, k + 1.0);
    }
    sum
}

/// `k` and `B(k) / (k x^k)` for even `k`.
fn list_stirling_terms(x: DoubleDouble) -> impl Iterator<Item = (f64, DoubleDouble)> {
    BERNOULLI.into_iter().scan((0.0, DoubleDouble::from(1.0)), move |(k, power), (numerator, denominator)| {
        (*k, *power) = (*k + 2.0, *power / x / x);
        Some((*k, *power * numerator / (denominator * *k)))
    })
}

fn two_sum(a: f64, b: f64) -> DoubleDouble {
    let (large, small) = if a.abs() >= b.abs() { (a, b) } else { (b, a) };
    DoubleDouble(a + b, (large - (a + b)) + small)
}

impl From<f64> for DoubleDouble {
    fn from(x: f64) -> Self {
        Self(x, 0.0)
    }
}

impl ops::Neg for DoubleDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl<T: Into<Self>> ops::Add<T> for DoubleDouble {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        let (high, low) = (two_sum(self.0, other.0), two_sum(self.1, other.1));
        let sum = two_sum(high.0, high.1 + low.0);
        two_sum(sum.0, sum.1 + low.1)
    }
}

impl<T: Into<Self>> ops::Sub<T> for DoubleDouble {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + -other.into()
    }
}

impl<T: Into<Self>> ops::Mul<T> for DoubleDouble {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let high = self.0 * other.0;
        two_sum(high, self.0.mul_add(other.0, -high) + (self.0 * other.1 + self.1 * other.0))
    }
}

impl<T: Into<Self>> ops::Div<T> for DoubleDouble {
    type Output = Self;

    fn div(self, other: T) -> Self {
        let other = other.into();
        let high = self.0 / other.0;
        two_sum(high, (self - other * high).0 / other.0)
    }
}
