//! Integers and booleans, against arithmetic in 128 bits.

use ferro_ir::Elementwise::{Binary, Compare, Convert, Unary};
use ferro_ir::{BinaryOp, Class, DType, Direction, Elementwise, UnaryOp};
use ferro_kernel::expand::fold_elementwise;

use crate::measure::encode;
use crate::measure::execute::execute;
use crate::{list_element_types, list_supported_ops};

fn truncate(dtype: DType, x: i128) -> u128 {
    x as u128 & ((1 << dtype.bits()) - 1)
}

fn get_limits(dtype: DType) -> (i128, i128) {
    let min = if dtype.class() == Class::Signed { -1 << (dtype.bits() - 1) } else { 0 };
    (min, min + (1 << dtype.bits()) - 1)
}

/// The result before it wraps, if `op` is arithmetic.
fn compute_reference(op: Elementwise, dtype: DType, x: i128, y: i128) -> Option<i128> {
    let (bits, unsigned, count) = (dtype.bits(), truncate(dtype, x), truncate(dtype, y).min(64) as u32);
    Some(match op {
        Unary(UnaryOp::Abs) => x.abs(),
        Unary(UnaryOp::Negate) => -x,
        Unary(UnaryOp::Sign) => x.signum(),
        Unary(UnaryOp::Not) => !x,
        Unary(UnaryOp::Popcnt) => unsigned.count_ones().into(),
        Unary(UnaryOp::Clz) => (unsigned.leading_zeros() + bits - 128).into(),
        Binary(BinaryOp::Add) if dtype == DType::Bool => x | y,
        Binary(BinaryOp::Add) => x + y,
        Binary(BinaryOp::Subtract) => x - y,
        Binary(BinaryOp::Multiply) => x.wrapping_mul(y),
        Binary(BinaryOp::Divide) => x.checked_div(y).unwrap_or(-1),
        Binary(BinaryOp::Remainder) => x.checked_rem(y).unwrap_or(x),
        Binary(BinaryOp::Maximum) => x.max(y),
        Binary(BinaryOp::Minimum) => x.min(y),
        Binary(BinaryOp::And) => x & y,
        Binary(BinaryOp::Or) => x | y,
        Binary(BinaryOp::Xor) => x ^ y,
        Binary(BinaryOp::ShiftLeft) => x << count,
        Binary(BinaryOp::ShiftRightLogical) => (unsigned >> count) as i128,
        Binary(BinaryOp::ShiftRightArithmetic) => (x << (128 - bits) >> (128 - bits)) >> count,
        Binary(BinaryOp::Power) if y < 0 => {
            if x.abs() == 1 {
                x.pow((y & 1) as u32)
            } else {
                0
            }
        }
        Binary(BinaryOp::Power) => x
            .wrapping_pow(1 << 16)
            .wrapping_pow(1 << 16)
            .wrapping_pow((y >> 32) as u32)
            .wrapping_mul(x.wrapping_pow(y as u32)),
        Compare { direction: Direction::Ne, .. } => (x != y).into(),
        Compare { direction: Direction::Ge, .. } => (x >= y).into(),
        Convert(DType::Bool) => (x != 0).into(),
        Convert(DType::F32) => (x as f32).to_bits().into(),
        Convert(DType::F64) => (x as f64).to_bits().into(),
        Convert(to) if to.is_integer() => x,
        _ => return None,
    })
}

#[test]
fn arithmetic_wraps_and_never_traps() {
    for dtype in list_element_types().filter(|dtype| dtype.is_integer() || *dtype == DType::Bool) {
        let ((min, max), bits) = (get_limits(dtype), i128::from(dtype.bits()));
        let values = [min, min + 1, -7, -2, -1, 0, 1, 2, 3, bits - 1, bits, max / 3, max - 1, max];
        let values = values.map(|x| x.clamp(min, max));
        let pairs: Vec<[i128; 2]> = values.iter().flat_map(|&x| values.map(|y| [x, y])).collect();
        let columns = [0, 1]
            .map(|operand_index| (dtype, pairs.iter().map(|pair| truncate(dtype, pair[operand_index])).collect()));
        for op in list_supported_ops(dtype).into_iter().filter(|&op| compute_reference(op, dtype, 0, 0).is_some()) {
            for (&[x, y], result) in pairs.iter().zip(execute(op, &columns[..op.arity()])) {
                let expected =
                    compute_reference(op, dtype, x, y).map(|exact| truncate(op.infer_result_dtype(dtype), exact));
                assert_eq!(Some(result), expected, "{op:?} of {dtype} {x} and {y}");
            }
        }
    }
}

#[test]
fn floats_saturate() {
    for to in list_element_types().filter(|dtype| dtype.is_integer()) {
        let (min, max) = get_limits(to);
        let near_limits = [min, max].into_iter().flat_map(|end| [end as f32 - 0.5, (end as f32).next_down()]);
        for x in near_limits.chain([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.9, 1.9, -1.9, 3e9, 1e19]) {
            for from in [DType::F32, DType::F64] {
                let expected = truncate(to, (x as i128).clamp(min, max));
                assert_eq!(
                    fold_elementwise(Convert(to), &[(from, encode(from, x.into()))]),
                    expected,
                    "{from} {x} to {to}"
                );
            }
        }
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    assert_eq!(execute(Unary(UnaryOp::Not), &[(DType::Bool, vec![0, 1, 2, 0x80])]), [1, 0, 0, 0]);
}
