//! Runs an op's combiner in wider floating-point types, and rounds only the op's results.

use std::sync::Arc;

use ferro_ir::{Builder, DType, Elementwise, Error, Func, OpKind, Type, Value, Values};

use crate::arrays::map_values;
use crate::region::ValueMap;

/// Adds `kind` with each dtype replaced by `widen(dtype)`, which must keep integers. `None` if no operand changes.
pub(super) fn widen_op(
    b: &mut Builder,
    kind: &OpKind,
    operands: &[Value],
    widen: &dyn Fn(DType) -> DType,
) -> Result<Option<Values>, Error> {
    if operands.iter().all(|&operand| widen(b.ty(operand).dtype) == b.ty(operand).dtype) {
        return Ok(None);
    }
    let (types, mut kind) = (b.infer(kind, operands)?, kind.clone());
    for combiner in kind.regions_mut() {
        *combiner = Arc::new(widen_combiner(b, combiner, widen)?);
    }
    let operands = map_values(b, operands, |b, operand| b.convert(operand, widen(b.ty(operand).dtype)))?;
    let results = b.op(kind, &operands)?;
    results.into_iter().zip(types).map(|(result, ty)| b.convert(result, ty.dtype)).collect::<Result<_, _>>().map(Some)
}

fn widen_combiner(outer: &Builder, combiner: &Func, widen: &dyn Fn(DType) -> DType) -> Result<Func, Error> {
    let (mut b, mut wide_values) = (outer.new_nested(), ValueMap::new(combiner));
    for &param in combiner.params() {
        wide_values.set(&[param], &[b.param(Type::scalar(widen(combiner.ty(param).dtype)))]);
    }
    for op in combiner.ops() {
        let (mut kind, mut operands) = (op.kind.clone(), wide_values.get_all(&op.operands));
        match &mut kind {
            // These depend on the format of their operand.
            OpKind::Elementwise(Elementwise::Bitcast(_) | Elementwise::ReducePrecision { .. }) => {
                operands[0] = b.convert(operands[0], combiner.ty(op.operands[0]).dtype)?;
            }
            OpKind::Elementwise(Elementwise::Convert(dtype)) => *dtype = widen(*dtype),
            _ => {}
        }
        let result = b.op1(kind, &operands)?;
        wide_values.set(&op.results, &[b.convert(result, widen(combiner.ty(op.results[0]).dtype))?]);
    }
    Ok(b.finish(&wide_values.get_all(combiner.results())))
}
