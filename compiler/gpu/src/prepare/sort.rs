//! Expands sorts and top-k into the one sort that has kernels: rows of unsigned keys with their indices.

use ferro_ir::{BinaryOp, Builder, Class, DType, Direction, OpKind, SortKey, Type, UnaryOp, Value, Values};
use ferro_passes::arrays::{apply_scalar, collapse_around, compare_scalar, fill_where, map_values, take_along_rows};

use super::BuildResult;

/// Sorts stably by each key in turn, the least significant first, and then gathers.
pub(super) fn expand_sort(b: &mut Builder, keys: &[SortKey], operands: &[Value]) -> BuildResult<Values> {
    let shape = b.ty(operands[0]).shape.clone();
    let arrays = map_values(b, operands, |b, array| b.reshape(array, &collapse_around(&shape, shape.len() - 1)[..2]))?;
    let mut order = None;
    for (&key, &array) in keys.iter().zip(&arrays).rev() {
        let array = order.map_or(Ok(array), |order| take_along_rows(b, array, order))?;
        let encoded_keys = encode_keys(b, array, key)?;
        let indices = sort_with_indices(b, encoded_keys)?[1];
        order = Some(order.map_or(Ok(indices), |order| take_along_rows(b, order, indices))?);
    }
    map_values(b, &arrays, |b, array| {
        let sorted = order.map_or(Ok(array), |order| take_along_rows(b, array, order))?;
        b.reshape(sorted, &shape)
    })
}

/// Takes the first `k` of each sorted row.
pub(super) fn expand_top_k(b: &mut Builder, k: usize, x: Value) -> BuildResult<Values> {
    let mut shape = b.ty(x).shape.clone();
    let [rows, len, _] = collapse_around(&shape, shape.len() - 1);
    let x = b.reshape(x, &[rows, len])?;
    let encoded_keys = encode_keys(b, x, SortKey { descending: true, total_order: true })?;
    let order = sort_with_indices(b, encoded_keys)?[1];
    let order = b.slice_axis(order, 1, 0..k)?;
    let values = take_along_rows(b, x, order)?;
    shape.pop();
    shape.push(k);
    map_values(b, &[values, order], |b, array| b.reshape(array, &shape))
}

/// Sorts rows of unsigned `keys`, and also returns each key's original index.
fn sort_with_indices(b: &mut Builder, keys: Value) -> BuildResult<Values> {
    let indices = make_indices(b, keys)?;
    sort_pairs(b, &[keys, indices])
}

fn make_indices(b: &mut Builder, keys: Value) -> BuildResult {
    let ty = b.ty(keys).with_dtype(DType::I32);
    if ty.shape[1] > i32::MAX as usize {
        return Err(b.error("sort", format!("a row has {} elements, and the GPU limit is 2^31 - 1", ty.shape[1])));
    }
    b.iota(ty, 1)
}

fn sort_pairs(b: &mut Builder, pair: &[Value]) -> BuildResult<Values> {
    if b.ty(pair[0]).shape[1] == 1 {
        return Ok(pair.into());
    }
    b.op(OpKind::SortByKey { keys: vec![SortKey { descending: false, total_order: false }; 2] }, pair)
}

/// Maps `x` to unsigned integers whose ascending order is that of `key`.
fn encode_keys(b: &mut Builder, x: Value, key: SortKey) -> BuildResult {
    let Type { dtype, .. } = *b.ty(x);
    let [unsigned, signed, float] =
        if dtype.bits() > 32 { [DType::U64, DType::I64, DType::F64] } else { [DType::U32, DType::I32, DType::F32] };
    let sign = 1 << (unsigned.bits() - 1);
    let encoded_keys = match dtype.class() {
        Class::Signed => {
            let widened = b.convert(x, signed)?;
            let bits = b.bitcast(widened, unsigned)?;
            apply_scalar(b, BinaryOp::Xor, bits, sign)?
        }
        Class::Float => {
            let widened = b.convert(x, float)?;
            let mut bits = b.bitcast(widened, unsigned)?;
            if !key.total_order {
                let magnitude = apply_scalar(b, BinaryOp::And, bits, sign - 1)?;
                let infinity = ferro_ir::Literal::from_f64(float, f64::INFINITY).get_bits(0) as i128;
                let (is_zero, is_nan) = (
                    compare_scalar(b, Direction::Eq, magnitude, 0)?,
                    compare_scalar(b, Direction::Gt, magnitude, infinity)?,
                );
                bits = fill_where(b, is_zero, bits, 0)?;
                bits = fill_where(b, is_nan, bits, sign - 1)?;
            }
            let is_negative = compare_scalar(b, Direction::Ge, bits, sign)?;
            let (inverted, with_sign) = (b.unary(UnaryOp::Not, bits)?, apply_scalar(b, BinaryOp::Or, bits, sign)?);
            b.select(is_negative, inverted, with_sign)?
        }
        _ => b.convert(x, unsigned)?,
    };
    if key.descending { b.unary(UnaryOp::Not, encoded_keys) } else { Ok(encoded_keys) }
}
