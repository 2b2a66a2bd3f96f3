//! Floats of under 32 bits, against the list of each format's values.

use ferro_ir::Elementwise::{Convert, MulAdd};
use ferro_ir::{DType, SpecialValues};
use ferro_kernel::expand::fold_elementwise;

use crate::list_element_types;
use crate::measure::execute::execute;
use crate::measure::{decode, encode};

fn list_signed_formats() -> impl Iterator<Item = DType> {
    list_element_types().filter(|&dtype| dtype.is_float() && dtype.bits() < 32 && dtype != DType::F8E8M0FNU)
}

/// What a code without a sign would mean if the format had no special values.
fn decode_magnitude(dtype: DType, code: u128) -> f64 {
    let format = dtype.float_format().unwrap();
    let unit = 1 << format.mantissa_bits;
    let significand = if code < unit { code } else { code % unit + unit };
    libm::scalbn(significand as f64, (code / unit).max(1) as i32 - format.bias - format.mantissa_bits as i32)
}

fn decode_value(dtype: DType, code: u128) -> f64 {
    let (format, sign_bit) = (dtype.float_format().unwrap(), 1 << (dtype.bits() - 1));
    let (unsigned, infinity) = (code % sign_bit, sign_bit - (1 << format.mantissa_bits));
    let magnitude = match format.specials {
        SpecialValues::Ieee if unsigned == infinity => f64::INFINITY,
        SpecialValues::Ieee if unsigned > infinity => f64::NAN,
        SpecialValues::NanOnly if unsigned == sign_bit - 1 => f64::NAN,
        SpecialValues::NanForNegativeZero if code == sign_bit => f64::NAN,
        _ => decode_magnitude(dtype, unsigned),
    };
    if code < sign_bit { magnitude } else { -magnitude }
}

fn is_identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[test]
fn every_code_widens_exactly() {
    for dtype in list_signed_formats() {
        let widened = execute(Convert(DType::F64), &[(dtype, (0..1 << dtype.bits()).collect())]);
        for (code, bits) in (0..).zip(widened) {
            assert!(is_identical(decode(DType::F64, bits), decode_value(dtype, code)), "{dtype} {code:#x}");
        }
    }
}

#[test]
fn every_midpoint_and_its_neighbours_round_once() {
    for (dtype, from) in list_signed_formats().flat_map(|dtype| [(dtype, DType::F32), (dtype, DType::F64)]) {
        let specials = dtype.float_format().unwrap().specials;
        let finite =
            (0..1 << (dtype.bits() - 1)).take_while(|&code| decode_value(dtype, code).is_finite()).count() as u128;
        let rounded = |code| match specials {
            _ if code < finite => decode_magnitude(dtype, code),
            SpecialValues::Ieee => f64::INFINITY,
            SpecialValues::Finite => decode_magnitude(dtype, finite - 1),
            _ => f64::NAN,
        };
        let mut cases = vec![(0, 0.0), (1, 0.0), (encode(from, f64::INFINITY), rounded(finite))];
        for code in 0..finite {
            let midpoint = encode(from, decode_magnitude(dtype, code).midpoint(decode_magnitude(dtype, code + 1)));
            let neighbours = [(midpoint - 1, code), (midpoint, code + code % 2), (midpoint + 1, code + 1)];
            cases.extend(neighbours.map(|(bits, code)| (bits, rounded(code))));
        }
        let negated = |&(bits, magnitude): &(u128, f64)| {
            let unsigned_zero = magnitude == 0.0 && specials == SpecialValues::NanForNegativeZero;
            (bits | 1 << (from.bits() - 1), if unsigned_zero { 0.0 } else { -magnitude })
        };
        cases.extend(cases.clone().iter().map(negated));
        cases.push((encode(from, f64::NAN), if specials == SpecialValues::Finite { -0.0 } else { f64::NAN }));

        let codes = execute(Convert(dtype), &[(from, cases.iter().map(|case| case.0).collect())]);
        for ((bits, expected), code) in cases.into_iter().zip(codes) {
            assert!(
                is_identical(decode_value(dtype, code), expected),
                "{from} {} is {code:#x} in {dtype}",
                decode(from, bits)
            );
        }
    }
}

#[test]
fn e8m0_has_no_sign_and_no_zero() {
    let round = |x| fold_elementwise(Convert(DType::F8E8M0FNU), &[(DType::F64, encode(DType::F64, x))]);
    for code in 0..255 {
        let power = libm::scalbn(1.0, code as i32 - 127);
        assert_eq!(decode(DType::F64, fold_elementwise(Convert(DType::F64), &[(DType::F8E8M0FNU, code)])), power);
        assert_eq!([round(power), round(power * 1.5)], [code, code + 1]);
    }
    assert_eq!([0.0, -1.0, f64::INFINITY, f64::NAN].map(round), [0xff; 4]);
}

#[test]
fn wide_integers_and_multiply_add_round_once() {
    let bf16 = |bits| decode(DType::BF16, bits);
    for (from, top) in [(DType::I32, 30), (DType::I64, 62), (DType::U64, 63)] {
        let (power, half_step) = (1u128 << top, 1u128 << (top - 8));
        assert_eq!(bf16(fold_elementwise(Convert(DType::BF16), &[(from, power + half_step)])), power as f64);
        assert_eq!(
            bf16(fold_elementwise(Convert(DType::BF16), &[(from, power + half_step + 1)])),
            (power + 2 * half_step) as f64
        );
    }
    // The product, 289, lies midway between two numbers, so the smallest addend decides the rounding.
    for (addend, expected) in [(1e-30, 290.0), (0.0, 288.0), (-1e-30, 288.0)] {
        let operands = [17.0, 17.0, addend].map(|x| (DType::BF16, encode(DType::BF16, x)));
        assert_eq!(bf16(fold_elementwise(MulAdd, &operands)), expected);
    }
}
