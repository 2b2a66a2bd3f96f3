//! Expands a reduction or a scatter whose combiner is not elementwise, for example one with a loop or a table lookup.
//! No kernel can inline such a combiner, so a `While` applies it to one element per iteration.

use ferro_ir::BinaryOp::{Add, And, Divide, Multiply, Remainder};
use ferro_ir::DType::{Bool, I32, I64};
use ferro_ir::{
    BinaryOp, Builder, Dims, Direction, Error, Func, IndexMap, OpKind, Type, Value, Values, WindowAxis,
    complement_axes, select_dims,
};
use smallvec::smallvec;

use crate::region::build_counted_loop;

/// `kind` is a `Reduce`, a `ReduceWindow` or a `Scatter`, and its results have `shape`.
pub(super) fn expand_to_loop(
    b: &mut Builder,
    kind: &OpKind,
    combiner: &Func,
    operands: &[Value],
    shape: &[usize],
) -> Result<Values, Error> {
    let (arrays, rest) = operands.split_at(combiner.results().len());
    let array_shape = b.ty(arrays[0]).shape.clone();
    let linear_indices = build_linear_indices(b, shape)?;
    if let OpKind::Scatter { map, .. } = kind {
        let targets = build_scatter_targets(b, map, linear_indices, rest[0], rest[1])?;
        return combine_into(b, combiner, arrays, targets, &rest[1..]);
    }
    let initials = rest.iter().map(|&initial| b.splat(initial, shape)).collect::<Result<Values, _>>()?;
    let (targets, elements) = match kind {
        OpKind::Reduce { axes, .. } => {
            (b.broadcast(linear_indices, &array_shape, &complement_axes(array_shape.len(), &[axes]))?, arrays.into())
        }
        OpKind::ReduceWindow { window, .. } => gather_window_elements(b, window, linear_indices, arrays)?,
        _ => unreachable!("no other op is expanded"),
    };
    combine_into(b, combiner, &initials, targets, &elements)
}

/// An array of `shape` that holds the row-major linear index of each element.
fn build_linear_indices(b: &mut Builder, shape: &[usize]) -> Result<Value, Error> {
    let flat = b.iota(Type::new(I64, &[shape.iter().product()]), 0)?;
    b.reshape(flat, shape)
}

/// The linear index of the destination of each element of `updates`, or -1 if its window is out of bounds.
fn build_scatter_targets(
    b: &mut Builder,
    map: &IndexMap,
    linear_indices: Value,
    indices: Value,
    updates: Value,
) -> Result<Value, Error> {
    let (shape, update_shape) = (b.ty(linear_indices).shape.clone(), b.ty(updates).shape.clone());
    let mut slice_sizes = Dims::from_elem(1, shape.len());
    let window_operand_axes = complement_axes(shape.len(), &[&map.collapsed_axes, &map.array_batch_axes]);
    window_operand_axes
        .iter()
        .zip(&map.window_axes)
        .for_each(|(&axis, &source)| slice_sizes[axis] = update_shape[source]);

    let batch_axes = complement_axes(update_shape.len(), &[&map.window_axes]);
    let batch_shape = select_dims(&update_shape, &batch_axes);
    let mut is_in_bounds = b.splat_int(&Type::new(Bool, &batch_shape), 1)?;
    for (component, &axis) in map.indexed_axes.iter().enumerate() {
        let mut start = b.convert(indices, I64)?;
        if map.index_vector_axis < b.ty(start).rank() {
            start = b.slice_axis(start, map.index_vector_axis, component..component + 1)?;
        }
        let start = b.reshape(start, &batch_shape)?;
        is_in_bounds = and_in_range(b, is_in_bounds, start, shape[axis] - slice_sizes[axis])?;
    }
    let is_in_bounds = b.broadcast(is_in_bounds, &update_shape, &batch_axes)?;
    let clamped = b.op1(OpKind::Gather { map: Box::new(map.clone()), slice_sizes }, &[linear_indices, indices])?;
    invalidate_unless(b, is_in_bounds, clamped)
}

/// For each element of each window, returns the window's linear index (-1 for padding) and the elements of `arrays`.
fn gather_window_elements(
    b: &mut Builder,
    window: &[WindowAxis],
    linear_indices: Value,
    arrays: &[Value],
) -> Result<(Value, Values), Error> {
    let (array_shape, rank) = (b.ty(arrays[0]).shape.clone(), window.len());
    let shape: Dims = b.ty(linear_indices).shape.iter().copied().chain(window.iter().map(|axis| axis.size)).collect();
    let ty = Type::new(I64, &shape);
    let (mut source, mut is_in_bounds) = (b.splat_int(&ty, 0)?, b.splat_int(&ty.with_dtype(Bool), 1)?);
    for (axis, (window_axis, &extent)) in window.iter().zip(&array_shape).enumerate() {
        let (window_index, tap_index) = (b.iota(ty.clone(), axis)?, b.iota(ty.clone(), rank + axis)?);
        let start = apply_constant(b, Multiply, window_index, window_axis.stride as i64)?;
        let offset = apply_constant(b, Multiply, tap_index, window_axis.window_dilation as i64)?;
        let padded = b.binary(Add, start, offset)?;
        let dilated = apply_constant(b, Add, padded, -window_axis.pad_low)?;
        let hole_offset = apply_constant(b, Remainder, dilated, window_axis.base_dilation as i64)?;
        let index = apply_constant(b, Divide, dilated, window_axis.base_dilation as i64)?;
        is_in_bounds = and_in_range(b, is_in_bounds, hole_offset, 0)?;
        is_in_bounds = and_in_range(b, is_in_bounds, index, extent - 1)?;
        let row = apply_constant(b, Multiply, source, extent as i64)?;
        source = b.binary(Add, row, index)?;
    }
    let map = IndexMap {
        collapsed_axes: smallvec![0],
        indexed_axes: smallvec![0],
        index_vector_axis: shape.len(),
        ..IndexMap::default()
    };
    let gather = OpKind::Gather { map: Box::new(map), slice_sizes: smallvec![1] };
    let elements = flatten_arrays(b, arrays)?.into_iter().map(|flat| b.op1(gather.clone(), &[flat, source]));
    let elements = elements.collect::<Result<_, _>>()?;
    let targets = b.broadcast(linear_indices, &shape, &Dims::from_iter(0..rank))?;
    Ok((invalidate_unless(b, is_in_bounds, targets)?, elements))
}

/// Combines each of `elements`, in row-major order, into `accumulators` at its index in `targets`. Skips negative
/// indices.
fn combine_into(
    b: &mut Builder,
    combiner: &Func,
    accumulators: &[Value],
    targets: Value,
    elements: &[Value],
) -> Result<Values, Error> {
    let (shape, count) = (b.ty(accumulators[0]).shape.clone(), b.ty(targets).elements());
    let (carries, invariants) =
        (flatten_arrays(b, accumulators)?, flatten_arrays(b, &[&[targets], elements].concat())?);
    let results = build_counted_loop(b, count, &carries, &invariants, |b, iteration, arrays| {
        combine_element(b, combiner, iteration, arrays)
    })?;
    results.iter().map(|&result| b.reshape(result, &shape)).collect()
}

/// The loop body. `arrays` are the accumulators, the targets and the elements.
fn combine_element(b: &mut Builder, combiner: &Func, counter: Value, arrays: &[Value]) -> Result<Values, Error> {
    let (accumulators, rest) = arrays.split_at(combiner.results().len());
    let read_elements = |b: &mut Builder, arrays: &[Value], index: Value| {
        let element = |&array: &Value| b.dynamic_slice(array, &[index], &[1]).and_then(|one| b.reshape(one, &[]));
        arrays.iter().map(element).collect::<Result<Values, _>>()
    };
    let next = read_elements(b, rest, counter)?;
    let (target, old_value) = (next[0], read_elements(b, accumulators, next[0])?);
    let zero = b.scalar_int(I64, 0)?;
    let is_valid = b.compare(Direction::Ge, target, zero)?;
    let arguments = [&old_value, &next[1..]].concat();
    let new_value = match combiner.has_effects() {
        true => combine_if(b, combiner, is_valid, &arguments)?,
        false => b.inline(combiner, &arguments)?,
    };
    let mut carries: Values = Values::new();
    for ((&array, old_value), new_value) in accumulators.iter().zip(old_value).zip(new_value) {
        let element = b.select(is_valid, new_value, old_value)?;
        let element = b.reshape(element, &[1])?;
        carries.push(b.dynamic_update_slice(array, element, &[target])?);
    }
    Ok(carries)
}

/// Runs `combiner` only if `condition` holds; otherwise returns the accumulators among its `arguments`.
fn combine_if(b: &mut Builder, combiner: &Func, condition: Value, arguments: &[Value]) -> Result<Values, Error> {
    let mut identity = b.new_nested();
    let params: Values = arguments.iter().map(|&argument| identity.param(b.ty(argument).clone())).collect();
    let branches = vec![identity.finish(&params[..combiner.results().len()]).into(), combiner.clone().into()];
    let branch_index = b.convert(condition, I32)?;
    b.op(OpKind::Case { branches }, &[&[branch_index], arguments].concat())
}

fn flatten_arrays(b: &mut Builder, arrays: &[Value]) -> Result<Values, Error> {
    arrays.iter().map(|&array| b.reshape(array, &[b.ty(array).elements()])).collect()
}

fn apply_constant(b: &mut Builder, op: BinaryOp, x: Value, constant: i64) -> Result<Value, Error> {
    let constant = b.splat_int(&b.ty(x).clone(), constant.into())?;
    b.binary(op, x, constant)
}

/// `mask && 0 <= x <= last`, elementwise.
fn and_in_range(b: &mut Builder, mask: Value, x: Value, last: usize) -> Result<Value, Error> {
    let nonnegative = apply_constant(b, BinaryOp::Maximum, x, 0)?;
    let clamped = apply_constant(b, BinaryOp::Minimum, nonnegative, last as i64)?;
    let is_within = b.compare(Direction::Eq, x, clamped)?;
    b.binary(And, mask, is_within)
}

fn invalidate_unless(b: &mut Builder, is_in_bounds: Value, targets: Value) -> Result<Value, Error> {
    let nowhere = b.splat_int(&b.ty(targets).clone(), -1)?;
    b.select(is_in_bounds, targets, nowhere)
}
