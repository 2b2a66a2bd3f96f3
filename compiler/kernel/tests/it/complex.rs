//! Complex numbers, against the textbook formulas at ordinary arguments and against C99 at the others.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use ferro_ir::Elementwise::{Binary, Unary};
use ferro_ir::{BinaryOp, DType, Elementwise, UnaryOp};
use ferro_kernel::expand::fold_elementwise;
use num_complex::{Complex64, c64};

use crate::measure::{decode, encode};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn apply(op: Elementwise, dtype: DType, operands: &[Complex64]) -> Complex64 {
    let (real, half) = (dtype.real(), dtype.real().bits());
    let operands: Vec<_> = operands.iter().map(|z| (dtype, encode(real, z.re) | encode(real, z.im) << half)).collect();
    let bits = fold_elementwise(op, &operands[..op.arity()]);
    c64(decode(real, bits), decode(real, bits >> half))
}

/// Checks each component separately, the signs of zeros included.
fn assert_components_close(op: Elementwise, dtype: DType, operands: &[Complex64], expected: Complex64) {
    let result = apply(op, dtype, operands);
    let tolerance = if dtype == DType::C64 { 1e-6 } else { 2e-15 };
    let is_close = |a: f64, b: f64| {
        a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() || (a - b).abs() < tolerance * b.abs().min(f64::MAX)
    };
    assert!(
        is_close(result.re, expected.re) && is_close(result.im, expected.im),
        "{op:?} of {dtype} {operands:?}: {result:?}"
    );
}

#[test]
fn ordinary_arguments_match_the_formulas() {
    type Formula = fn(Complex64, Complex64) -> Complex64;
    let formulas: [(Elementwise, Formula); 21] = [
        (Unary(UnaryOp::Abs), |z, _| z.norm().into()),
        (Unary(UnaryOp::Sign), |z, _| z / z.norm()),
        (Unary(UnaryOp::Sqrt), |z, _| z.sqrt()),
        (Unary(UnaryOp::Rsqrt), |z, _| z.sqrt().inv()),
        (Unary(UnaryOp::Cbrt), |z, _| z.cbrt()),
        (Unary(UnaryOp::Exp), |z, _| z.exp()),
        (Unary(UnaryOp::Exp2), |z, _| z.exp2()),
        (Unary(UnaryOp::Expm1), |z, _| z.exp() - 1.0),
        (Unary(UnaryOp::Log), |z, _| z.ln()),
        (Unary(UnaryOp::Log2), |z, _| z.log2()),
        (Unary(UnaryOp::Log1p), |z, _| (z + 1.0).ln()),
        (Unary(UnaryOp::Logistic), |z, _| ((-z).exp() + 1.0).inv()),
        (Unary(UnaryOp::Sin), |z, _| z.sin()),
        (Unary(UnaryOp::Cos), |z, _| z.cos()),
        (Unary(UnaryOp::Tan), |z, _| z.tan()),
        (Unary(UnaryOp::Tanh), |z, _| z.tanh()),
        (Binary(BinaryOp::Multiply), |z, w| z * w),
        (Binary(BinaryOp::Divide), |z, w| z / w),
        (Binary(BinaryOp::Maximum), |z, w| if z.re > w.re { z } else { w }),
        (Binary(BinaryOp::Power), |z, w| z.powc(w)),
        (Binary(BinaryOp::Atan2), |y, x| -Complex64::I * ((x + Complex64::I * y) / (x * x + y * y).sqrt()).ln()),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut sample_component = || f64::from(random.f32() * 6.0 - 3.0);
    for (op, formula) in formulas {
        for (dtype, tolerance) in [(DType::C64, 1e-6), (DType::C128, 1e-14)].repeat(20) {
            let (z, w) = (c64(sample_component(), sample_component()), c64(sample_component(), sample_component()));
            let (result, expected) = (apply(op, dtype, &[z, w]), formula(z, w));
            assert!((result - expected).norm() < tolerance * expected.norm(), "{op:?} of {dtype} {z}, {w}: {result}");
        }
    }
}

#[test]
fn special_values_follow_c99() {
    let unary = [
        (UnaryOp::Abs, c64(NAN, -INF), c64(INF, 0.0)),
        (UnaryOp::Sign, c64(0.0, 0.0), c64(0.0, 0.0)),
        (UnaryOp::Sqrt, c64(-4.0, -0.0), c64(0.0, -2.0)),
        (UnaryOp::Sqrt, c64(-0.0, 0.0), c64(0.0, 0.0)),
        (UnaryOp::Sqrt, c64(-INF, 1.0), c64(0.0, INF)),
        (UnaryOp::Sqrt, c64(NAN, -INF), c64(INF, -INF)),
        (UnaryOp::Exp, c64(INF, 0.0), c64(INF, 0.0)),
        (UnaryOp::Exp, c64(-INF, INF), c64(0.0, 0.0)),
        (UnaryOp::Exp, c64(NAN, -0.0), c64(NAN, -0.0)),
        (UnaryOp::Expm1, c64(1e-10, 1e-10), c64(1e-10, 1.000_000_000_1e-10)),
        (UnaryOp::Log, c64(-0.0, 0.0), c64(-INF, PI)),
        (UnaryOp::Log, c64(INF, NAN), c64(INF, NAN)),
        (UnaryOp::Log, c64(1.0, 1e-10), c64(5e-21, 1e-10)),
        (UnaryOp::Log1p, c64(1e-20, 1e-20), c64(1e-20, 1e-20)),
        (UnaryOp::Log1p, c64(-1.0, 0.0), c64(-INF, 0.0)),
        (UnaryOp::Logistic, c64(-1000.0, 0.0), c64(0.0, 0.0)),
        (UnaryOp::Sin, c64(0.0, INF), c64(0.0, INF)),
        (UnaryOp::Cos, c64(0.0, 0.0), c64(1.0, -0.0)),
        (UnaryOp::Cos, c64(INF, INF), c64(INF, NAN)),
        (UnaryOp::Tanh, c64(-1000.0, 1.0), c64(-1.0, 0.0)),
        (UnaryOp::Tanh, c64(INF, NAN), c64(1.0, 0.0)),
        (UnaryOp::Tan, c64(-0.0, 1000.0), c64(-0.0, 1.0)),
    ];
    let binary = [
        (BinaryOp::Divide, [c64(1.0, -1.0), c64(0.0, 0.0)], c64(INF, -INF)),
        (BinaryOp::Divide, [c64(1.0, 0.0), c64(INF, INF)], c64(0.0, -0.0)),
        (BinaryOp::Power, [c64(0.0, 0.0), c64(0.0, 0.0)], c64(1.0, 0.0)),
        (BinaryOp::Power, [c64(0.0, 0.0), c64(2.0, 0.0)], c64(0.0, 0.0)),
        (BinaryOp::Atan2, [c64(1.0, 0.0), c64(0.0, 0.0)], c64(FRAC_PI_2, 0.0)),
    ];
    for dtype in [DType::C64, DType::C128] {
        unary.iter().for_each(|&(op, z, expected)| assert_components_close(Unary(op), dtype, &[z], expected));
        binary
            .iter()
            .for_each(|(op, operands, expected)| assert_components_close(Binary(*op), dtype, operands, *expected));
    }
}

#[test]
fn nothing_overflows_or_underflows_before_the_result() {
    for (dtype, exponent) in [(DType::C64, 127), (DType::C64, -126), (DType::C128, 1023), (DType::C128, -1022)] {
        let magnitude = libm::scalbn(1.0, exponent);
        let z = c64(magnitude, magnitude);
        assert_components_close(Unary(UnaryOp::Abs), dtype, &[z], c64(magnitude * SQRT_2, 0.0));
        assert_components_close(Unary(UnaryOp::Sqrt), dtype, &[z], c64(1.0, 1.0).sqrt() * magnitude.sqrt());
        assert_components_close(Unary(UnaryOp::Log), dtype, &[z], c64((f64::from(exponent) + 0.5) * LN_2, FRAC_PI_4));
        assert_components_close(Binary(BinaryOp::Divide), dtype, &[z, z.conj()], c64(0.0, 1.0));
    }
    for (dtype, x) in [(DType::C64, 89.0), (DType::C128, 710.0)] {
        let root = f64::exp(x / 2.0);
        assert_components_close(Unary(UnaryOp::Exp), dtype, &[c64(x, 0.75)], Complex64::cis(0.75) * root * root);
        assert_components_close(Unary(UnaryOp::Cos), dtype, &[c64(0.75, -x)], Complex64::cis(0.75) * root * 0.5 * root);
    }
}
