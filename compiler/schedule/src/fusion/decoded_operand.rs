//! Operands of dots that are much larger than the arrays that they are computed from, such as dequantised weights.

use ferro_ir::{Elementwise, Func, Op, OpKind, Value};

/// With at most this many rows in the other operand, generated code decodes each element in a register and multiplies it.
pub const MAX_GENERATED_DECODING_ROWS: usize = 4;
/// A smaller operand can be stored in the L2 cache.
const MIN_DECODED_BYTES: usize = 128 << 10;
/// The most ops that are visited in the search for an operand's sources, which bounds the time.
const MAX_DECODING_OPS: usize = 48;

/// The index of an operand of the dot `op` that is decoded from at most half its size, and the number of rows of the other
/// operand that multiply each of its elements.
pub fn find_decoded_operand(func: &Func, op: &Op) -> Option<(usize, usize)> {
    let OpKind::Dot { axes, .. } = &op.kind else { return None };
    let index = usize::from(func.ty(op.operands[1]).elements() > func.ty(op.operands[0]).elements());
    let (decoded, other) = (op.operands[index], func.ty(op.operands[1 - index]));
    let free_axes = if index == 0 { axes.rhs_free(other.rank()) } else { axes.lhs_free(other.rank()) };
    let bytes = func.ty(decoded).bytes();
    (bytes >= MIN_DECODED_BYTES && 2 * count_source_bytes(func, decoded)? <= bytes)
        .then(|| (index, free_axes.iter().map(|&axis| other.shape[axis]).product()))
}

/// `None` unless `value` is computed by a few fusible ops, at least one of which is a conversion or a table lookup.
fn count_source_bytes(func: &Func, value: Value) -> Option<usize> {
    let (mut visited, mut pending, mut bytes, mut decodes) = (Vec::new(), vec![value], 0_usize, false);
    while let Some(value) = pending.pop() {
        if visited.contains(&value) {
            continue;
        }
        (visited.len() < MAX_DECODING_OPS).then(|| visited.push(value))?;
        match func
            .def(value)
            .filter(|op| op.kind.is_fusible() && !matches!(op.kind, OpKind::Slice { .. } | OpKind::DynamicSlice { .. }))
        {
            Some(op) => {
                let is_table_lookup = matches!(op.kind, OpKind::Gather { .. }) && func.ty(op.operands[0]).rank() == 1;
                decodes |= is_table_lookup
                    || matches!(op.kind, OpKind::Elementwise(Elementwise::Convert(_)))
                        && func.def(op.operands[0]).is_none_or(|source| !is_predicate(&source.kind));
                pending.extend(&op.operands);
            }
            None => bytes = bytes.saturating_add(func.ty(value).bytes()),
        }
    }
    decodes.then_some(bytes)
}

/// A one-hot matrix is not decoded: it is cheap to store, and often shared.
fn is_predicate(kind: &OpKind) -> bool {
    matches!(kind, OpKind::Elementwise(Elementwise::Compare { .. }))
}
