//! Gathers, scatters, and the operators that select elements by their values.

use std::sync::Arc;

use ferro_formula::broadcast::stack_indices;
use ferro_ir::{BinaryOp, DType, Dims, IndexMap, OpKind, SortKey, Type, row_major_strides};

use super::Lowering::{self, Multiple, Single};
use super::control::build_func;
use crate::call::{Call, normalize_axis, to_size};
use crate::error::{Result, bail, ensure};
use crate::scope::Tensor;

pub fn find_lowering(op_type: &str) -> Option<Lowering> {
    Some(match op_type {
        "Gather" => Single(|call| {
            let [x, indices] = call.get_inputs()?;
            Ok(gather(x, call.get_axis(0, x.rank())?, indices))
        }),
        "GatherElements" => Single(|call| {
            let [x, indices] = call.get_inputs()?;
            Ok(x.gather_elements(&list_element_indices(x, call.get_axis(0, x.rank())?, indices)))
        }),
        "GatherND" => Single(lower_gather_nd),
        "Scatter" | "ScatterElements" => Single(|call| {
            let [x, indices, updates] = call.get_inputs()?;
            scatter_with_reduction(call, &list_element_indices(x, call.get_axis(0, x.rank())?, indices), updates)
        }),
        "ScatterND" => Single(|call| {
            let [x, indices, updates] = call.get_inputs()?;
            scatter_with_reduction(call, &list_index_components(x, 0, indices)?, updates)
        }),
        "TensorScatter" => Single(lower_tensor_scatter),
        "OneHot" => Single(lower_one_hot),
        "ReverseSequence" => Single(|call| {
            let [x, lengths] = call.get_inputs()?;
            let time_axis = normalize_axis(call.get_integer("time_axis", 0), 2)?;
            Ok(reverse_sequences(x.move_axis(time_axis, 0), lengths).move_axis(0, time_axis))
        }),
        "TopK" => Multiple(lower_top_k),
        "NonZero" => Single(|call| {
            let (shape, positions) = (call.get_input(0)?.shape(), list_nonzero_positions(call, 0)?);
            let (strides, count) = (row_major_strides(&shape), positions.len());
            let get_row = |axis: usize| {
                positions
                    .iter()
                    .map(|&position| position / strides[axis] as i64 % shape[axis] as i64)
                    .collect::<Vec<_>>()
            };
            Ok(call.make_integers(&[shape.len(), count], (0..shape.len()).flat_map(get_row)))
        }),
        "Compress" => Single(|call| {
            let (x, positions) = (call.get_input(0)?, list_nonzero_positions(call, 1)?);
            let x = if call.find_integer("axis").is_some() { x } else { x.reshape(&[x.elements()]) };
            Ok(x.take(call.get_axis(0, x.rank())?, call.make_integers(&[positions.len()], positions.iter().copied())))
        }),
        _ => return None,
    })
}

/// `Gather`, whose negative indices count from the end.
pub fn gather<'f>(x: Tensor<'f>, axis: usize, indices: Tensor<'f>) -> Tensor<'f> {
    x.take(axis, wrap_negative(indices, x.extent(axis)))
}

/// Combines `updates` by `op`, or assigns them, into `array` at one index for each of its leading axes. The indices
/// broadcast to the leading axes of `updates`. An update with an index out of range is dropped.
pub fn scatter<'f>(
    call: &Call<'_, 'f>,
    array: Tensor<'f>,
    indices: &[Tensor<'f>],
    updates: Tensor<'f>,
    op: Option<BinaryOp>,
) -> Result<Tensor<'f>> {
    let values: Vec<_> = indices.iter().map(|index| index.value()).collect();
    let vectors = call.scope.formula.emit(|b| stack_indices(b, &values));
    let (index_vector_axis, axes): (_, Dims) = (vectors.rank().saturating_sub(1), (0..indices.len()).collect());
    let window_axes = (index_vector_axis..updates.rank()).collect();
    let map =
        IndexMap { window_axes, collapsed_axes: axes.clone(), indexed_axes: axes, index_vector_axis, ..<_>::default() };
    let combiner = build_func(call, [array.dtype(); 2].map(Type::scalar), |params| {
        Ok(vec![op.map_or(params[1], |op| params[0].binary(op, params[1]))])
    })?;
    Ok(array.apply(
        OpKind::Scatter { map: Box::new(map), unique: false, combiner: Arc::new(combiner) },
        &[vectors, updates],
    ))
}

/// Writes `update[b]` into `cache[b]` along `axis`, at the i64 `positions[b, :]`.
pub fn write_cache<'f>(
    call: &Call<'_, 'f>,
    cache: Tensor<'f>,
    axis: usize,
    positions: Tensor<'f>,
    update: Tensor<'f>,
) -> Result<Tensor<'f>> {
    let leading_index = |leading: usize| call.make_iota(cache.extent(leading), axis - leading);
    let mut indices: Vec<_> = (0..axis).map(leading_index).collect();
    indices.push((1..axis).fold(positions, |positions, _| positions.insert_axis(1)));
    scatter(call, cache, &indices, update, None)
}

/// Reverses the first `lengths[b]` elements of each `x[:, b]`.
pub fn reverse_sequences<'f>(x: Tensor<'f>, lengths: Tensor<'f>) -> Tensor<'f> {
    let (time, lengths) = (x.iota_like(0), lengths.convert(DType::I64).append_axes(x.rank().saturating_sub(2)));
    x.gather_elements(&list_element_indices(x, 0, time.lt(lengths).select(lengths - 1.0 - time, time)))
}

/// For each axis of `x`, the index that `GatherElements` reads.
pub fn list_element_indices<'f>(x: Tensor<'f>, axis: usize, indices: Tensor<'f>) -> Vec<Tensor<'f>> {
    let get_index =
        |other| if other == axis { wrap_negative(indices, x.extent(axis)) } else { indices.iota_like(other) };
    (0..x.rank()).map(get_index).collect()
}

fn wrap_negative(indices: Tensor<'_>, extent: usize) -> Tensor<'_> {
    let indices = indices.convert(DType::I64);
    indices.lt(0.0).select(indices + extent as f64, indices)
}

/// Splits the index vectors of `GatherND` or `ScatterND` into an index for each leading axis of `x`.
fn list_index_components<'f>(x: Tensor<'f>, batch_rank: usize, vectors: Tensor<'f>) -> Result<Vec<Tensor<'f>>> {
    let last = normalize_axis(-1, vectors.rank())?;
    let count = vectors.extent(last);
    ensure!(count > 0 && batch_rank + count <= x.rank(), "the indices {} do not address {}", vectors.ty(), x.ty());
    let batch_indices = (0..batch_rank).map(|axis| vectors.index_axis(last, 0).iota_like(axis));
    let components =
        (0..count).map(|index| wrap_negative(vectors.index_axis(last, index), x.extent(batch_rank + index)));
    Ok(batch_indices.chain(components).collect())
}

fn lower_gather_nd<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [x, vectors] = call.get_inputs()?;
    let indices = list_index_components(x, to_size(call.get_integer("batch_dims", 0))?, vectors)?;
    let linearize = |linear: Tensor<'f>, axis: usize| linear * x.extent(axis) as f64 + indices[axis];
    Ok(x.merge_axes(0..indices.len()).take(0, (1..indices.len()).fold(indices[0], linearize)))
}

fn scatter_with_reduction<'f>(call: &Call<'_, 'f>, indices: &[Tensor<'f>], updates: Tensor<'f>) -> Result<Tensor<'f>> {
    let x = call.get_input(0)?;
    let op = match call.get_string("reduction", "none") {
        "none" => None,
        "add" => Some(BinaryOp::Add),
        "mul" => Some(BinaryOp::Multiply),
        "max" => Some(BinaryOp::Maximum),
        "min" => Some(BinaryOp::Minimum),
        "mean" => {
            let dtype = if x.dtype().is_float() { x.dtype().accumulator() } else { DType::I64 };
            let (wide, updates) = (x.convert(dtype), updates.convert(dtype));
            let counts = scatter(call, wide.constant(1.0), indices, updates.constant(1.0), Some(BinaryOp::Add))?;
            let sums = scatter(call, wide, indices, updates, Some(BinaryOp::Add))?;
            // The mean of integers is rounded down.
            let sums = if dtype.is_float() { sums } else { sums - (sums % counts + counts) % counts };
            return Ok((sums / counts).convert(x.dtype()));
        }
        _ => return Err(call.reject_attribute("reduction")),
    };
    scatter(call, x, indices, updates, op)
}

fn lower_tensor_scatter<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [cache, update] = call.get_inputs()?;
    let axis = call.get_axis(-2, cache.rank())?;
    let starts = call.find_input(2).unwrap_or_else(|| call.make_zeros(DType::I64, &[1]));
    let positions = starts.append_axes(1) + call.make_iota(update.extent(axis), 0);
    match call.get_string("mode", "linear") {
        "linear" => write_cache(call, cache, axis, positions, update),
        "circular" => write_cache(call, cache, axis, positions % cache.extent(axis) as f64, update),
        _ => Err(call.reject_attribute("mode")),
    }
}

fn lower_one_hot<'f>(call: &Call<'_, 'f>) -> Result<Tensor<'f>> {
    let [indices, _, values] = call.get_inputs()?;
    let (depth, axis) = (to_size(call.get_static_integer(1)?)?, call.get_axis(-1, indices.rank() + 1)?);
    let is_hot = wrap_negative(indices, depth).insert_axis(axis).eq(call.make_iota(depth, indices.rank() - axis));
    Ok(is_hot.select(values.index_axis(0, 1), values.index_axis(0, 0)))
}

fn lower_top_k<'f>(call: &Call<'_, 'f>) -> Result<Vec<Tensor<'f>>> {
    let x = call.get_input(0)?;
    let Some(&[k]) = call.find_attribute_or_input("k", 1)?.as_deref() else { bail!("`k` must have one element") };
    let (k, axis, last) = (to_size(k)?, call.get_axis(-1, x.rank())?, x.rank() - 1);
    let (rows, formula) = (x.move_axis(axis, last), call.scope.formula);
    let results = if call.get_flag("largest", true) {
        formula.op(OpKind::TopK { k }, &[rows])?
    } else {
        let keys = vec![SortKey { descending: false, total_order: false }];
        formula.op(OpKind::SortByKey { keys }, &[rows, rows.iota_like(last)])?
    };
    Ok([results[0], results[1].convert(DType::I64)].map(|result| result.slice(last, 0..k).move_axis(last, axis)).into())
}

/// The row-major positions of the nonzero elements of a static input.
fn list_nonzero_positions(call: &Call, index: usize) -> Result<Vec<i64>> {
    let Some(values) = call.find_static_floats(index)? else { bail!("input {index} is missing") };
    Ok((0..).zip(values).filter(|(_, value)| *value != 0.0).map(|(position, _)| position).collect())
}
