//! TOSA's operators that only move data.

use std::sync::Arc;

use ferro_ir::{Builder, Dims, IndexMap, OpKind, Padding, Type, Value};

use crate::error::{Error, Result};
use crate::math::BroadcastingOps;
use crate::op::{SourceOp, to_fixed_array, to_sizes};

pub(super) fn import_concat(b: &mut Builder, op: &SourceOp<'_>, axis_name: &str) -> Result<Value> {
    let rank = op.operands.first().map_or(0, |&first| b.ty(first).rank());
    Ok(b.concatenate(&op.operands, op.get_axis(axis_name, rank)?)?)
}

pub(super) fn import_pad(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x, pad_value] = op.get_operands()?;
    let padding = |&[low, high]: &[i64; 2]| Padding { low, high, interior: 0 };
    let padding: Vec<_> = op.get_shape_operand(1)?.as_chunks().0.iter().map(padding).collect();
    let pad_value = b.reshape(pad_value, &[])?;
    Ok(b.pad(x, pad_value, &padding)?)
}

/// One extent may be -1, and is then inferred from the element count.
pub(super) fn import_reshape(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([x], mut shape) = (op.get_operands()?, op.get_shape_operand(1)?);
    if let Some(inferred_axis) = shape.iter().position(|&extent| extent == -1) {
        let others = shape.iter().fold(-1i64, |product, &extent| product.saturating_mul(extent));
        shape[inferred_axis] = b.ty(x).elements() as i64 / others.max(1);
    }
    Ok(b.reshape(x, &to_sizes(&shape)?)?)
}

pub(super) fn import_reverse(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [x] = op.get_operands()?;
    Ok(b.reverse(x, &[op.get_axis("axis", b.ty(x).rank())?])?)
}

/// A size of -1 reaches the end.
pub(super) fn import_slice(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([x], starts) = (op.get_operands()?, op.get_shape_operand(1)?);
    let limit = |((&start, size), &extent): ((&i64, i64), &usize)| match size {
        -1 => extent as i64,
        _ => start.saturating_add(size),
    };
    let limits: Vec<_> = starts.iter().zip(op.get_shape_operand(2)?).zip(&b.ty(x).shape).map(limit).collect();
    Ok(b.slice(x, &to_sizes(&starts)?, &to_sizes(&limits)?)?)
}

pub(super) fn import_tile(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let ([x], multiples) = (op.get_operands()?, to_sizes(&op.get_shape_operand(1)?)?);
    let shape = b.ty(x).shape.clone();
    if multiples.len() != shape.len() {
        return Err(Error::invalid(format_args!("{} cannot be tiled by {multiples:?}", b.ty(x))));
    }
    let pairs: Dims = multiples.iter().zip(&shape).flat_map(|(&times, &extent)| [times, extent]).collect();
    let repeated = b.broadcast(x, &pairs, &(1..pairs.len()).step_by(2).collect::<Dims>())?;
    Ok(b.reshape(repeated, &pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Dims>())?)
}

/// Indices `[N, W]` pick rows of an array `[N, K, C]`.
fn make_row_index_map() -> Box<IndexMap> {
    let axis = |axis| Dims::from_elem(axis, 1);
    Box::new(IndexMap {
        window_axes: axis(2),
        collapsed_axes: axis(1),
        array_batch_axes: axis(0),
        index_batch_axes: axis(0),
        indexed_axes: axis(1),
        index_vector_axis: 2,
    })
}

pub(super) fn import_gather(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let [values, indices] = op.get_operands()?;
    let [_, _, channels] = to_fixed_array(&b.ty(values).shape)?;
    let slice_sizes = Dims::from_slice(&[1, 1, channels]);
    Ok(b.op1(OpKind::Gather { map: make_row_index_map(), slice_sizes }, &[values, indices])?)
}

pub(super) fn import_scatter(b: &mut Builder, op: &SourceOp<'_>) -> Result<Value> {
    let operands @ [values, ..] = op.get_operands::<3>()?;
    let mut replace = b.new_nested();
    let [_, update] = [(); 2].map(|()| replace.param(Type::scalar(b.dtype(values))));
    let combiner = Arc::new(replace.finish(&[update]));
    Ok(b.op1(OpKind::Scatter { map: make_row_index_map(), unique: false, combiner }, &operands)?)
}
