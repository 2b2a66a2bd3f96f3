//! A naive evaluator of the ops that the test programs expand to. An array is a list of element bit patterns.

use ferro_ir::{BinaryOp, DType, Direction, Elementwise, Func, Literal, Op, OpKind, UnaryOp, row_major_strides};

pub type ElementBits = Vec<u128>;

pub fn evaluate(func: &Func, arguments: &[ElementBits]) -> Vec<ElementBits> {
    let mut values = vec![ElementBits::new(); func.value_count()];
    for (param, argument) in func.params().iter().zip(arguments) {
        values[param.index()] = argument.clone();
    }
    for op in func.ops() {
        let mut operands: Vec<ElementBits> = op.operands.iter().map(|value| values[value.index()].clone()).collect();
        let results = match &op.kind {
            OpKind::While { condition, body, .. } => {
                while evaluate(condition, &operands)[0] == [1] {
                    operands.splice(..op.results.len(), evaluate(body, &operands));
                }
                operands
            }
            OpKind::Case { branches } => evaluate(&branches[operands[0][0] as usize], &operands[1..]),
            _ => vec![
                iter_indices(&func.ty(op.results[0]).shape)
                    .map(|indices| evaluate_element(func, op, &operands, &indices))
                    .collect(),
            ],
        };
        for (value, result) in op.results.iter().zip(results) {
            values[value.index()] = result;
        }
    }
    func.results().iter().map(|value| values[value.index()].clone()).collect()
}

fn iter_indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let strides = row_major_strides(shape);
    (0..shape.iter().product())
        .map(move |linear_index: usize| strides.iter().zip(shape).map(|(s, n)| linear_index / s % n).collect())
}

fn to_linear_index(shape: &[usize], indices: &[usize]) -> usize {
    row_major_strides(shape).iter().zip(indices).map(|(stride, index)| stride * index).sum()
}

/// One element of an op's only result.
fn evaluate_element(func: &Func, op: &Op, operands: &[ElementBits], indices: &[usize]) -> u128 {
    let ty = |operand: usize| func.ty(op.operands[operand]);
    let read = |operand: usize, indices: Vec<usize>| operands[operand][to_linear_index(&ty(operand).shape, &indices)];
    let linear_index = to_linear_index(&func.ty(op.results[0]).shape, indices);
    match &op.kind {
        OpKind::Constant(literal) => literal.get_bits(linear_index),
        OpKind::Iota { axis, .. } => indices[*axis] as u128,
        OpKind::Reshape { .. } => operands[0][linear_index],
        OpKind::Broadcast { axes, .. } => {
            read(0, axes.iter().zip(&ty(0).shape).map(|(&a, n)| indices[a] % n).collect())
        }
        OpKind::Slice { starts, strides, .. } => {
            read(0, (0..indices.len()).map(|a| starts[a] + indices[a] * strides[a]).collect())
        }
        OpKind::Concatenate { axis } => {
            let (mut indices, mut operand_index) = (indices.to_vec(), 0);
            while indices[*axis] >= ty(operand_index).shape[*axis] {
                indices[*axis] -= ty(operand_index).shape[*axis];
                operand_index += 1;
            }
            read(operand_index, indices)
        }
        OpKind::Reduce { axes, combiner } => {
            let output_axes = ferro_ir::complement_axes(ty(0).rank(), &[axes]);
            let sources =
                iter_indices(&ty(0).shape).filter(|source| *ferro_ir::select_dims(source, &output_axes) == *indices);
            sources
                .fold(operands[1][0], |total, source| evaluate(combiner, &[vec![total], vec![read(0, source)]])[0][0])
        }
        OpKind::Elementwise(op) => {
            let scalars = (0..operands.len()).map(|i| Literal::from_bits(ty(i).dtype, operands[i][linear_index]));
            evaluate_scalar(*op, &scalars.collect::<Vec<_>>()).get_bits(0)
        }
        other => panic!("the evaluator lacks `{}`", other.name()),
    }
}

fn evaluate_scalar(op: Elementwise, operands: &[Literal]) -> Literal {
    let (first, last) = (&operands[0], &operands[operands.len() - 1]);
    let (dtype, x, y) = (op.infer_result_dtype(last.ty.dtype), first.get_integer(0), last.get_integer(0));
    match (op, first.get_float(0).zip(last.get_float(0))) {
        (Elementwise::Bitcast(_), _) => Literal::from_bits(dtype, first.get_bits(0)),
        (Elementwise::Select, _) => operands[2 - x as usize].clone(),
        (_, Some((x, y))) => Literal::from_f64(dtype, evaluate_float(op, x, y)),
        (_, None) => Literal::from_integer(dtype, evaluate_integer(op, first.ty.dtype, x, y)),
    }
}

fn evaluate_float(op: Elementwise, x: f64, y: f64) -> f64 {
    match op {
        Elementwise::Unary(UnaryOp::Sqrt) => x.sqrt(),
        Elementwise::Binary(BinaryOp::Add) => x + y,
        Elementwise::Binary(BinaryOp::Subtract) => x - y,
        Elementwise::Binary(BinaryOp::Multiply) => x * y,
        Elementwise::Binary(BinaryOp::Divide) => x / y,
        other => panic!("the evaluator lacks {other:?} of floats"),
    }
}

fn evaluate_integer(op: Elementwise, dtype: DType, x: i128, y: i128) -> i128 {
    match op {
        Elementwise::Convert(_) => x,
        Elementwise::Compare { direction: Direction::Lt, .. } => (x < y).into(),
        Elementwise::Binary(BinaryOp::Add) => x + y,
        Elementwise::Binary(BinaryOp::Multiply) => x.wrapping_mul(y),
        Elementwise::Binary(BinaryOp::Divide) => x / y,
        Elementwise::Binary(BinaryOp::Remainder) => x % y,
        Elementwise::Binary(BinaryOp::And) => x & y,
        Elementwise::Binary(BinaryOp::Or) => x | y,
        Elementwise::Binary(BinaryOp::Xor) => x ^ y,
        Elementwise::Binary(BinaryOp::ShiftLeft) => x << y,
        Elementwise::Binary(BinaryOp::ShiftRightLogical) => (x & ((1 << dtype.bits()) - 1)) >> y,
        other => panic!("the evaluator lacks {other:?} of integers"),
    }
}
