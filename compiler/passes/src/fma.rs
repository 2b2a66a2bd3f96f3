//! FMA contraction: fuses multiplies into adds.
//!
//! This is decided once, on the graph, so that a value has the same bits in every kernel that recomputes it.

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, DType, Elementwise, Error, Func, Op, OpKind, UnaryOp, Value};

use crate::region::ValueMap;

const MULTIPLY: Elementwise = Elementwise::Binary(BinaryOp::Multiply);
const NEGATE: Elementwise = Elementwise::Unary(UnaryOp::Negate);

pub(crate) fn fuse_multiply_adds(func: &Func) -> Result<Func, Error> {
    let uses = func.count_uses();
    let product_indices: Vec<Option<usize>> =
        func.ops().iter().map(|op| find_fusible_product(func, &uses, op)).collect();
    let mut is_absorbed = vec![false; func.value_count()];
    for (op, operand_index) in func.ops().iter().zip(&product_indices) {
        if let Some(operand_index) = *operand_index {
            is_absorbed[op.operands[operand_index].index()] = true;
        }
    }
    let mut b = Builder::with_capacity(func.ops().len());
    let mut value_map = ValueMap::new(func);
    value_map.declare_params(&mut b, func, func.params());
    for (op, operand_index) in func.ops().iter().zip(product_indices) {
        if let Some(operand_index) = operand_index {
            let factors =
                match_elementwise(func, op.operands[operand_index], MULTIPLY).expect("the operand is a multiply");
            let mut operands = value_map.get_all(&[factors[0], factors[1], op.operands[1 - operand_index]]);
            b.location = op.location.clone();
            if op.kind == OpKind::Elementwise(Elementwise::Binary(BinaryOp::Subtract)) {
                let negated = if operand_index == 0 { 2 } else { 0 };
                operands[negated] = b.unary(UnaryOp::Negate, operands[negated])?;
            }
            value_map.set(&op.results, &[b.elementwise(Elementwise::MulAdd, &operands)?]);
        } else if matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. }) {
            let mut kind = op.kind.clone();
            for region in kind.regions_mut() {
                *region = Arc::new(fuse_multiply_adds(region)?);
            }
            value_map.replace_op(&mut b, op, kind, &op.operands, &op.results)?;
        } else if !op.results.iter().any(|result| is_absorbed[result.index()]) {
            value_map.copy_op(&mut b, op)?;
        }
    }
    Ok(b.finish(&value_map.get_all(func.results())))
}

/// The index of the operand of an add or a subtract that is a single-use multiply to contract.
fn find_fusible_product(func: &Func, uses: &[u32], op: &Op) -> Option<usize> {
    let OpKind::Elementwise(Elementwise::Binary(sum @ (BinaryOp::Add | BinaryOp::Subtract))) = op.kind else {
        return None;
    };
    if !matches!(func.ty(op.results[0]).dtype, DType::F32 | DType::F64) {
        return None;
    }
    // Contracting one side of `a * b - c * d` would stop equal products from cancelling, wherever the negation is.
    if let [Some(left), Some(right)] =
        [0, 1].map(|operand_index| find_product_negation(func, op.operands[operand_index]))
        && (sum == BinaryOp::Subtract || left || right)
    {
        return None;
    }
    (0..2).rfind(|&operand_index| {
        uses[op.operands[operand_index].index()] == 1
            && match_elementwise(func, op.operands[operand_index], MULTIPLY).is_some()
    })
}

/// If `value` is a multiply or its negation, returns whether it or one of its factors is negated.
fn find_product_negation(func: &Func, value: Value) -> Option<bool> {
    let negated = |value| match_elementwise(func, value, NEGATE).map(|operands| operands[0]);
    let factors = match_elementwise(func, negated(value).unwrap_or(value), MULTIPLY)?;
    Some(factors.iter().chain([&value]).any(|&operand| negated(operand).is_some()))
}

fn match_elementwise(func: &Func, value: Value, expected: Elementwise) -> Option<&[Value]> {
    func.def(value).filter(|op| matches!(op.kind, OpKind::Elementwise(op) if op == expected)).map(|op| &*op.operands)
}
