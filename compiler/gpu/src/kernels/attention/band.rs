//! Finds the band of a score matrix outside which a causal or a window mask makes the scores independent of the dots.

use ferro_ir::{Attention, BinaryOp, DType, Direction, Elementwise, OpKind, Value};
use ferro_kernel::expand::fold_elementwise;

/// The largest magnitude of a term of an index expression; sums of such terms cannot overflow an i32.
const MAX_TERM: i64 = 1 << 24;

/// The part of the matrix on one side of the band.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct MaskedRegion {
    /// The last value of `key index - query index` that is inside the band.
    pub boundary: i64,
    /// The comparisons of indices in the score function, each with its value in this region.
    pub comparisons: Vec<(Value, bool)>,
    /// Whether the scores here vary with the key. If so they do not vary with the query.
    pub varies_with_key: bool,
}

#[derive(Clone, Copy)]
enum AbstractValue {
    Constant(u128),
    /// Whether it varies with the query index, and with the key index. A dot varies with both.
    Variable([bool; 2]),
}

/// The region of later keys if `direction` is 1, and that of earlier keys if it is -1. `axes` are the query axis and
/// the key axis.
pub(super) fn find_masked_region(attention: &Attention, axes: [usize; 2], direction: i64) -> Option<MaskedRegion> {
    let score = &attention.score;
    let mut values = vec![AbstractValue::Variable([true; 2]); score.value_count()];
    // The coefficients of the query index and of the key index, and a constant.
    let mut affine_forms: Vec<Option<[i64; 3]>> = vec![None; score.value_count()];
    let input_axes = &attention.operand_axes[attention.count_matrices()..];
    let (inputs, indices) = score.params()[attention.product_count..].split_at(input_axes.len());
    for (input, input_axes) in inputs.iter().zip(input_axes) {
        values[input.index()] = AbstractValue::Variable(axes.map(|axis| input_axes.contains(&axis)));
    }
    for (axis, index) in indices.iter().enumerate() {
        values[index.index()] = AbstractValue::Variable(axes.map(|other| other == axis));
        affine_forms[index.index()] = (axes.contains(&axis) && attention.shape[axis] <= MAX_TERM as usize).then_some([
            i64::from(axis == axes[0]),
            i64::from(axis == axes[1]),
            0,
        ]);
    }
    let (mut comparisons, mut boundary) = (Vec::new(), None);
    for op in score.ops() {
        let (result, dtype) = (op.results[0], score.ty(op.results[0]).dtype);
        let is_index = matches!(dtype, DType::I32 | DType::I64);
        let combine = |sign: i64| {
            let [lhs, rhs] = [affine_forms[op.operands[0].index()]?, affine_forms[op.operands[1].index()]?];
            let form = [0, 1, 2].map(|term| lhs[term] + sign * rhs[term]);
            (form[0].abs() <= 1 && form[1].abs() <= 1 && form[2].abs() <= MAX_TERM).then_some(form)
        };
        let elementwise = match &op.kind {
            OpKind::Elementwise(elementwise) => *elementwise,
            OpKind::Constant(literal) => {
                let bits = literal.get_bits(0);
                let constant = if dtype == DType::I32 { i64::from(bits as i32) } else { bits as i64 };
                affine_forms[result.index()] =
                    (is_index && (-MAX_TERM..=MAX_TERM).contains(&constant)).then_some([0, 0, constant]);
                values[result.index()] = AbstractValue::Constant(bits);
                continue;
            }
            _ => return None,
        };
        if let Elementwise::Compare { direction: comparison, .. } = elementwise
            && let Some([query_coefficient, sign @ (-1 | 1), constant]) = combine(-1)
            && query_coefficient == -sign
        {
            // The operands are equal on one diagonal, and their difference has one sign beyond it.
            let diagonal = -sign * constant;
            boundary =
                Some(boundary.map_or(diagonal, |other: i64| direction * (direction * other).max(direction * diagonal)));
            let holds = match comparison {
                Direction::Eq | Direction::Ne => comparison == Direction::Ne,
                Direction::Gt | Direction::Ge => sign == direction,
                Direction::Lt | Direction::Le => sign != direction,
            };
            comparisons.push((result, holds));
            values[result.index()] = AbstractValue::Constant(holds.into());
            continue;
        }
        affine_forms[result.index()] = match elementwise {
            Elementwise::Binary(BinaryOp::Add) => combine(1),
            Elementwise::Binary(BinaryOp::Subtract) => combine(-1),
            Elementwise::Convert(_) if is_index => affine_forms[op.operands[0].index()],
            _ => None,
        };
        let operands = op.operands.iter().map(|&operand| (score.ty(operand).dtype, values[operand.index()]));
        values[result.index()] = evaluate_abstractly(elementwise, &operands.collect::<Vec<_>>());
    }
    let varies_with_key = match values[score.results()[0].index()] {
        AbstractValue::Variable([true, true]) => return None,
        value => matches!(value, AbstractValue::Variable([_, true])),
    };
    Some(MaskedRegion { boundary: boundary?, comparisons, varies_with_key })
}

/// Folds only what `FunctionBuilder` also folds, so that the code for a masked score reads no dot.
fn evaluate_abstractly(op: Elementwise, operands: &[(DType, AbstractValue)]) -> AbstractValue {
    use AbstractValue::{Constant, Variable};
    match (op, operands) {
        (Elementwise::Select, [(_, Constant(condition)), ..]) => {
            return operands[if *condition == 0 { 2 } else { 1 }].1;
        }
        (Elementwise::Binary(BinaryOp::And), [(DType::Bool, Constant(0)), _] | [_, (DType::Bool, Constant(0))]) => {
            return Constant(0);
        }
        (Elementwise::Binary(BinaryOp::Or), [(DType::Bool, Constant(1)), _] | [_, (DType::Bool, Constant(1))]) => {
            return Constant(1);
        }
        _ => {}
    }
    let (mut constants, mut variations) = (Vec::new(), [false; 2]);
    for &(dtype, value) in operands {
        match value {
            Constant(bits) => constants.push((dtype, bits)),
            Variable(varies) => variations = [0, 1].map(|side| variations[side] || varies[side]),
        }
    }
    if constants.len() == operands.len() { Constant(fold_elementwise(op, &constants)) } else { Variable(variations) }
}
