//! The ops on f32 and f64, and the math functions on 16 bits.

use ferro_ir::Elementwise::{Binary, Compare, ReducePrecision, Unary};
use ferro_ir::{BinaryOp, DType, Direction, Elementwise, UnaryOp};
use ferro_kernel::expand::fold_elementwise;

use crate::measure::{FUNCTIONS, decode, encode};

fn apply(op: Elementwise, dtype: DType, operands: &[f64]) -> f64 {
    decode(dtype, fold_elementwise(op, &operands.iter().map(|&x| (dtype, encode(dtype, x))).collect::<Vec<_>>()))
}

fn assert_accurate(dtype: DType, max_ulp_error: f64) {
    for function in FUNCTIONS {
        let limit = match function.op {
            Binary(BinaryOp::Remainder) => 0.0,
            Unary(UnaryOp::Lgamma | UnaryOp::Digamma) if dtype == DType::F64 => 8.0,
            _ => max_ulp_error,
        };
        let (error, arguments) = function.measure_max_error(dtype, 2000);
        assert!(error <= limit, "{} has an error of {error} ulp at {arguments:?}", function.op.name());
    }
}

#[test]
fn f16_functions_are_nearly_correctly_rounded() {
    assert_accurate(DType::F16, 0.501);
}

#[test]
fn bf16_functions_are_nearly_correctly_rounded() {
    assert_accurate(DType::BF16, 0.501);
}

#[test]
fn f32_functions_are_within_two_ulp() {
    assert_accurate(DType::F32, 2.0);
}

#[test]
fn f64_functions_are_within_two_ulp() {
    assert_accurate(DType::F64, 2.0);
}

#[test]
fn representable_results_are_exact() {
    for dtype in [DType::F32, DType::F64] {
        for base in (-30..30).map(f64::from) {
            for exponent in 0..5 {
                assert_eq!(apply(Binary(BinaryOp::Power), dtype, &[base, exponent.into()]), base.powi(exponent));
            }
            assert_eq!(apply(Binary(BinaryOp::Power), dtype, &[base * base, 0.5]), base.abs());
            assert_eq!(apply(Unary(UnaryOp::Cbrt), dtype, &[base.powi(3)]), base);
            assert_eq!(apply(Unary(UnaryOp::Exp2), dtype, &[base]), 2f64.powi(base as i32));
            assert_eq!(apply(Unary(UnaryOp::Log2), dtype, &[2f64.powi(base as i32)]), base);
        }
    }
}

#[test]
fn lgamma_of_negative_f64_has_a_small_absolute_error() {
    for x in (1..400).map(|step| f64::from(step) * -0.0731) {
        let (result, exact) = (apply(Unary(UnaryOp::Lgamma), DType::F64, &[x]), libm::lgamma(x));
        assert!((result - exact).abs() < 2e-15 * exact.abs().max(1.0), "lgamma({x}) is {result}, not {exact}");
    }
}

#[test]
fn sign_and_rounding_keep_zeros() {
    for x in [0.0, -0.0, 0.5f32.next_down().into(), -0.25, 0.5, -2.5, 8_388_609.0, f64::NEG_INFINITY] {
        for dtype in [DType::F32, DType::F64] {
            assert_eq!(apply(Unary(UnaryOp::RoundAway), dtype, &[x]).to_bits(), x.round().to_bits());
            let sign = if x == 0.0 { x } else { x.signum() };
            assert_eq!(apply(Unary(UnaryOp::Sign), dtype, &[x]).to_bits(), sign.to_bits());
        }
    }
    assert!(apply(Unary(UnaryOp::Sign), DType::F32, &[f64::NAN]).is_nan());
}

#[test]
fn total_order_ranks_nans_and_zeros() {
    let ascending = [-f64::NAN, f64::NEG_INFINITY, -2.0, -1.0, -0.0, 0.0, 1.0, f64::INFINITY, f64::NAN];
    let less = Compare { direction: Direction::Lt, total_order: true };
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let operands = ascending.map(|x| (dtype, encode(dtype, x)));
        for (i, j) in (0..operands.len()).flat_map(|i| (0..operands.len()).map(move |j| (i, j))) {
            assert_eq!(fold_elementwise(less, &[operands[i], operands[j]]), u128::from(i < j), "{dtype} {i} {j}");
        }
    }
}

#[test]
fn reduce_precision_rounds_overflows_and_flushes() {
    let to_half = ReducePrecision { exponent_bits: 5, mantissa_bits: 10 };
    let cases = [(2049.0, 2048.0), (2051.0, 2052.0), (65519.0, 65504.0), (-65520.0, f64::NEG_INFINITY), (-1e-5, -0.0)];
    for dtype in [DType::F32, DType::F64] {
        for (x, expected) in cases {
            assert_eq!(apply(to_half, dtype, &[x]).to_bits(), expected.to_bits(), "{x}");
        }
        assert!(apply(to_half, dtype, &[f64::NAN]).is_nan());
    }
}
