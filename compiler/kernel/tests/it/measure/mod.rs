//! Measures the error of the math functions, for the tests and for the `accuracy` example.

mod double_double;
pub mod execute;

use std::f64::consts::{FRAC_PI_2, PI};

use ferro_ir::Elementwise::{Binary, Unary};
use ferro_ir::{BinaryOp, DType, Elementwise, UnaryOp};
use half::{bf16, f16};

use self::double_double::{DoubleDouble, LN_2};
use self::execute::execute;

pub struct MathFunction {
    pub op: Elementwise,
    /// Half the samples have magnitudes below this.
    max_sample_magnitude: f64,
    /// The reference for narrower types than f64, and for special values.
    f64_reference: fn(f64, f64) -> f64,
    double_double_reference: fn(DoubleDouble, DoubleDouble) -> DoubleDouble,
}

const fn describe_unary(
    op: UnaryOp,
    max_sample_magnitude: f64,
    f64_reference: fn(f64, f64) -> f64,
    double_double_reference: fn(DoubleDouble, DoubleDouble) -> DoubleDouble,
) -> MathFunction {
    MathFunction { op: Unary(op), max_sample_magnitude, f64_reference, double_double_reference }
}

pub const FUNCTIONS: &[MathFunction] = &[
    describe_unary(UnaryOp::Exp, 750.0, |x, _| x.exp(), |x, _| x.exp()),
    describe_unary(UnaryOp::Exp2, 1080.0, |x, _| x.exp2(), |x, _| (x * LN_2).exp()),
    describe_unary(UnaryOp::Expm1, 750.0, |x, _| x.exp_m1(), |x, _| x.expm1()),
    describe_unary(UnaryOp::Log, 8.0, |x, _| x.ln(), |x, _| x.ln()),
    describe_unary(UnaryOp::Log2, 8.0, |x, _| x.log2(), |x, _| x.ln() / LN_2),
    describe_unary(UnaryOp::Log1p, 8.0, |x, _| x.ln_1p(), |x, _| x.ln_1p()),
    describe_unary(
        UnaryOp::Logistic,
        100.0,
        |x, _| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) },
        |x, _| if x.0 > 100.0 { 1.0.into() } else { x.exp() / (x.exp() + 1.0) },
    ),
    describe_unary(UnaryOp::Sin, 100.0, |x, _| x.sin(), |x, _| x.sin_cos().0),
    describe_unary(UnaryOp::Cos, 100.0, |x, _| x.cos(), |x, _| x.sin_cos().1),
    describe_unary(UnaryOp::Tan, 100.0, |x, _| x.tan(), |x, _| x.sin_cos().0 / x.sin_cos().1),
    describe_unary(UnaryOp::Tanh, 20.0, |x, _| x.tanh(), |x, _| x.tanh()),
    describe_unary(UnaryOp::Erf, 7.0, |x, _| libm::erf(x), |x, _| x.erf()),
    describe_unary(UnaryOp::Rsqrt, 8.0, |x, _| 1.0 / x.sqrt(), |x, _| x.abs_pow((-0.5).into())),
    describe_unary(UnaryOp::Cbrt, 8.0, |x, _| x.cbrt(), |x, _| x.abs_pow(DoubleDouble::from(1.0) / 3.0) * x.0.signum()),
    describe_unary(UnaryOp::Lgamma, 20.0, |x, _| libm::lgamma(x), |x, _| x.lgamma()),
    describe_unary(UnaryOp::Digamma, 20.0, |x, _| digamma(x), |x, _| x.digamma()),
    MathFunction {
        op: Binary(BinaryOp::Power),
        max_sample_magnitude: 2000.0,
        f64_reference: libm::pow,
        double_double_reference: |x, y| x.abs_pow(y) * x.0.powf(y.0).signum(),
    },
    MathFunction {
        op: Binary(BinaryOp::Atan2),
        max_sample_magnitude: 8.0,
        f64_reference: f64::atan2,
        double_double_reference: DoubleDouble::atan2,
    },
    MathFunction {
        op: Binary(BinaryOp::Remainder),
        max_sample_magnitude: 1e8,
        f64_reference: |x, y| x % y,
        double_double_reference: |x, y| (x.0 % y.0).into(),
    },
];

impl MathFunction {
    /// The largest error in units in the last place, and its arguments. A wrong special value is an infinite error.
    pub fn measure_max_error(&self, dtype: DType, samples: usize) -> (f64, [f64; 2]) {
        let columns = self.generate_arguments(dtype, samples);
        let errors = execute(self.op, &columns).into_iter().enumerate().map(|(row, result)| {
            let [x, y] = [0, columns.len() - 1].map(|column| decode(dtype, columns[column].1[row]));
            (
                self.compute_reference(dtype, x, y)
                    .map_or(0.0, |exact| compute_ulp_error(dtype, decode(dtype, result), exact)),
                [x, y],
            )
        });
        errors.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are samples")
    }

    /// Every input of a unary op on 16 bits; otherwise all combinations of edge values, and seeded samples.
    fn generate_arguments(&self, dtype: DType, samples: usize) -> Vec<(DType, Vec<u128>)> {
        if dtype.bits() == 16 && self.op.arity() == 1 {
            return vec![(dtype, (0..1 << 16).collect())];
        }
        let (edges, mut random) = (list_edge_values(dtype), fastrand::Rng::with_seed(1));
        let mut sample = || {
            let sign = if random.bool() { 1.0 } else { -1.0 };
            let magnitude = match random.u8(..8) {
                0 | 1 => return random.u128(..1 << dtype.bits()),
                2 => (random.f64() * 60.0 - 15.0).exp2(),
                3 => (random.f64() * 40.0).exp2().round() * FRAC_PI_2,
                4 | 5 => random.f64() * 2.0,
                _ => random.f64().powi(2) * self.max_sample_magnitude,
            };
            encode(dtype, sign * magnitude)
        };
        let combinations = edges.len().pow(self.op.arity() as u32);
        let column = |operand_index| {
            let edge = |row: usize| edges[row / edges.len().pow(operand_index) % edges.len()];
            (dtype, (0..combinations).map(edge).chain(std::iter::repeat_with(&mut sample).take(samples)).collect())
        };
        (0..self.op.arity() as u32).map(column).collect()
    }

    /// `None` where relative error is meaningless: in f64, among the zeros that the gamma functions have below 0.
    fn compute_reference(&self, dtype: DType, x: f64, y: f64) -> Option<DoubleDouble> {
        let f64_reference = (self.f64_reference)(x, y);
        let is_special = [x, y, f64_reference].iter().any(|value| !value.is_finite() || *value == 0.0);
        match self.op {
            _ if dtype != DType::F64 || is_special => Some(f64_reference.into()),
            Unary(UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan) if x.abs() > 1e13 => Some(f64_reference.into()),
            Unary(UnaryOp::Lgamma | UnaryOp::Digamma) if x < 0.0 => None,
            // Very near the zeros of `lgamma`, cancellation in the series exceeds the extra precision.
            Unary(UnaryOp::Lgamma) if f64_reference.abs() < 1e-9 => Some(f64_reference.into()),
            _ => Some((self.double_double_reference)(x.into(), y.into()))
                .filter(|exact| exact.0.is_finite())
                .or(Some(f64_reference.into())),
        }
    }
}

/// The value of an element of f16, bf16, f32 or f64.
pub fn decode(dtype: DType, bits: u128) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits as u64),
    }
}

/// An element of f16, bf16, f32 or f64 that is next to `x`.
pub fn encode(dtype: DType, x: f64) -> u128 {
    match dtype {
        DType::F16 => f16::from_f64(x).to_bits().into(),
        DType::BF16 => bf16::from_f64(x).to_bits().into(),
        DType::F32 => (x as f32).to_bits().into(),
        _ => x.to_bits().into(),
    }
}

/// Zeros, infinities, NaNs, small integers, the ends of each range, and their neighbours.
fn list_edge_values(dtype: DType) -> Vec<u128> {
    let format = dtype.float_format().expect("the type is a float");
    let limits = [f64::INFINITY, f64::from(1 - format.bias).exp2(), f64::from(format.mantissa_bits).exp2()];
    let overflow = f64::from(format.bias + 1) * LN_2.0;
    let centres = [0.5, 1.0, 2.0, 3.0, FRAC_PI_2, overflow].into_iter().chain(limits).map(|x| encode(dtype, x));
    let magnitudes = centres.flat_map(|bits| [bits - 1, bits, bits + 1]).chain([0, 1]);
    magnitudes.flat_map(|bits| [bits, bits | 1 << (dtype.bits() - 1)]).collect()
}

fn compute_ulp_error(dtype: DType, result: f64, exact: DoubleDouble) -> f64 {
    let format = dtype.float_format().expect("the type is a float");
    let rounded = decode(dtype, encode(dtype, exact.0));
    if exact.0 == 0.0 || !rounded.is_finite() || !result.is_finite() {
        let is_identical = result.to_bits() == rounded.to_bits() || result.is_nan() && rounded.is_nan();
        return if is_identical { 0.0 } else { f64::INFINITY };
    }
    let ulp_exponent = libm::ilogb(exact.0).max(1 - format.bias) - format.mantissa_bits as i32;
    libm::scalbn((result - exact.0 - exact.1).abs(), -ulp_exponent)
}

/// The derivative of `lgamma`, to about 14 digits.
fn digamma(x: f64) -> f64 {
    if x < 0.0 {
        let offset = x - x.round();
        return if offset == 0.0 { f64::NAN } else { digamma(1.0 - x) - PI / (PI * offset).tan() };
    }
    if x < 30.0 {
        return digamma(x + 1.0) - 1.0 / x;
    }
    let z = 1.0 / (x * x);
    x.ln() - 0.5 / x - z * (1.0 / 12.0 - z * (1.0 / 120.0 - z * (1.0 / 252.0 - z / 240.0)))
}
