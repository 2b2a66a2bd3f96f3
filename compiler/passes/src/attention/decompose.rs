//! The general lowering of an `Attention`: dots, elementwise ops and reductions on the whole score array.

use ferro_ir::{
    Attention, AttentionReduction, BinaryOp, Builder, DType, Dims, DotAxes, Error, OpKind, Precision, Type, UnaryOp,
    Value, Values,
};
use smallvec::smallvec;

use super::find_positions;

pub(crate) fn decompose_attention(b: &mut Builder, attention: &Attention, operands: &[Value]) -> Result<Values, Error> {
    let Attention { shape, operand_axes, result_axes, .. } = attention;
    // Feature axes are labelled as one more axis of the scores.
    let feature_axis = shape.len();
    let label = |index: usize| (operands[index], operand_axes[index].iter().copied().chain([feature_axis]).collect());
    let mut arguments = Values::new();
    for index in (0..2 * attention.product_count).step_by(2) {
        let (product, axes) = contract(b, [label(index), label(index + 1)], &[feature_axis], attention.precision)?;
        arguments.push(b.broadcast(product, shape, &axes)?);
    }
    for (&input, axes) in operands.iter().zip(operand_axes).skip(attention.count_matrices()) {
        arguments.push(b.broadcast(input, shape, axes)?);
    }
    for axis in 0..shape.len() {
        arguments.push(b.iota(Type::new(DType::I32, shape), axis)?);
    }
    let scores = b.map_scalar_func(&attention.score, &arguments, shape)?[0];

    let reduced_axes = attention.list_reduced_axes();
    let outer_axes = ferro_ir::complement_axes(shape.len(), &[&reduced_axes]);
    let reduce = |b: &mut Builder, op, x| {
        let identity = b.scalar_f64(DType::F32, if op == BinaryOp::Add { 0.0 } else { f64::NEG_INFINITY })?;
        b.reduce(op, x, identity, &reduced_axes)
    };
    let (weights, statistics): (_, Values) = match attention.reduction {
        AttentionReduction::Maximum => (None, smallvec![reduce(b, BinaryOp::Maximum, scores)?]),
        AttentionReduction::Sum => (None, smallvec![reduce(b, BinaryOp::Add, scores)?]),
        AttentionReduction::Dot => (Some(scores), Values::new()),
        AttentionReduction::Softmax => {
            let maximum = reduce(b, BinaryOp::Maximum, scores)?;
            let shift = b.broadcast(maximum, shape, &outer_axes)?;
            let shifted = b.binary(BinaryOp::Subtract, scores, shift)?;
            let exponentials = b.unary(UnaryOp::Exp, shifted)?;
            let sum = reduce(b, BinaryOp::Add, exponentials)?;
            let divisor = b.broadcast(sum, shape, &outer_axes)?;
            (Some(b.binary(BinaryOp::Divide, exponentials, divisor)?), smallvec![maximum, sum])
        }
    };
    let mut results = Values::new();
    if let Some((weights, index)) = weights.zip(attention.get_values_index()) {
        let weights = (b.convert(weights, b.ty(operands[index]).dtype)?, (0..shape.len()).collect());
        let (output, axes) = contract(b, [weights, label(index)], &reduced_axes, attention.precision)?;
        results.push(b.transpose(output, &find_positions(&axes, &[result_axes, &[feature_axis][..]].concat()))?);
    }
    for statistic in statistics {
        results.push(b.transpose(statistic, &find_positions(&outer_axes, result_axes))?);
    }
    results[0] = b.convert(results[0], attention.result)?;
    Ok(results)
}

/// The f32 dot of two arrays with labelled axes over the labels `contracted`, and the labels of its axes.
fn contract(
    b: &mut Builder,
    [(lhs, lhs_labels), (rhs, rhs_labels)]: [(Value, Dims); 2],
    contracted: &[usize],
    precision: Precision,
) -> Result<(Value, Dims), Error> {
    let is_batch = |label: &usize| rhs_labels.contains(label) && !contracted.contains(label);
    let mut labels: Dims = lhs_labels.iter().copied().filter(is_batch).collect();
    let axes = DotAxes {
        lhs_batch: find_positions(&lhs_labels, &labels),
        rhs_batch: find_positions(&rhs_labels, &labels),
        lhs_contracting: find_positions(&lhs_labels, contracted),
        rhs_contracting: find_positions(&rhs_labels, contracted),
    };
    labels.extend(lhs_labels.iter().copied().filter(|label| !rhs_labels.contains(label)));
    labels.extend(rhs_labels.iter().copied().filter(|label| !lhs_labels.contains(label)));
    let precision = if b.ty(lhs).dtype == DType::F32 { precision } else { Precision::Full };
    Ok((b.op1(OpKind::Dot { axes: Box::new(axes), result: DType::F32, precision }, &[lhs, rhs])?, labels))
}
