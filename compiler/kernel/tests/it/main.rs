//! Checks the expansion of elementwise ops against independent references.

mod complex;
mod integer;
mod measure;
mod narrow;
mod real;

use ferro_ir::{BinaryOp, Class, DType, Direction, Elementwise, UnaryOp};
use ferro_kernel::expand::fold_elementwise;

use crate::measure::execute::execute;

/// Every op that takes operands of `dtype`.
fn list_supported_ops(dtype: DType) -> Vec<Elementwise> {
    let unary = UnaryOp::ALL.iter().copied().filter(|op| op.accepts(dtype)).map(Elementwise::Unary);
    let binary = BinaryOp::ALL.iter().copied().filter(|op| op.accepts(dtype) && *op != BinaryOp::Complex);
    let mut ops: Vec<_> = unary.chain(binary.map(Elementwise::Binary)).collect();
    ops.extend([Elementwise::Select, Elementwise::MulAdd]);
    for direction in [Direction::Ne, Direction::Ge] {
        ops.extend([false, true].map(|total_order| Elementwise::Compare { direction, total_order }));
    }
    ops.extend(list_element_types().map(Elementwise::Convert));
    ops.extend(list_element_types().filter(|to| to.bits() == dtype.bits()).map(Elementwise::Bitcast));
    ops.extend(dtype.is_float().then_some(Elementwise::ReducePrecision { exponent_bits: 2, mantissa_bits: 1 }));
    ops
}

fn list_element_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| dtype.class() != Class::Token)
}

#[test]
fn every_op_folds_to_the_bits_that_it_executes_to() {
    let mut random = fastrand::Rng::with_seed(2);
    for dtype in list_element_types() {
        for op in list_supported_ops(dtype) {
            let column = |operand_index| {
                let dtype = if op == Elementwise::Select && operand_index == 0 { DType::Bool } else { dtype };
                (dtype, (0..2).map(|_| random.u128(..) >> (128 - dtype.bits())).collect())
            };
            let columns: Vec<(DType, Vec<u128>)> = (0..op.arity()).map(column).collect();
            let result = op.infer_result_dtype(dtype);
            let canonical = |bits| {
                let unequal = Elementwise::Compare { direction: Direction::Ne, total_order: false };
                (fold_elementwise(unequal, &[(result, bits); 2]) == 0).then_some(bits)
            };
            for (row, executed) in execute(op, &columns).into_iter().enumerate() {
                let operands: Vec<_> = columns.iter().map(|(dtype, bits)| (*dtype, bits[row])).collect();
                assert_eq!(canonical(fold_elementwise(op, &operands)), canonical(executed), "{op:?} of {operands:x?}");
                assert!(executed.leading_zeros() >= 128 - result.bits(), "{op:?} of {operands:x?} sets unused bits");
            }
        }
    }
}

#[test]
fn bitcasts_keep_every_bit() {
    for from in list_element_types() {
        for to in list_element_types().filter(|to| to.bits() == from.bits()) {
            // In the IEEE formats of 16 bits or more, the first of these is a signalling NaN.
            let nan = from.float_format().map_or(0, |format| ((1 << format.exponent_bits) - 1) << format.mantissa_bits);
            for bits in [nan | 1, 0x9e37_79b9_7f4a_7c15 & (u128::MAX >> (128 - from.bits()))] {
                assert_eq!(fold_elementwise(Elementwise::Bitcast(to), &[(from, bits)]), bits, "{from} to {to}");
            }
        }
    }
}
