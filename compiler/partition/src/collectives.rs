//! Collectives along any axis and with any combiner, built from those of the graph.

use std::sync::Arc;

use ferro_ir::{BinaryOp, Builder, Collective, DType, Dims, Error, Func, OpKind, ReplicaGroups, Type, Value, Values};

pub use crate::spec::make_replica_groups;

type ValueResult = Result<Value, Error>;

pub fn all_gather(b: &mut Builder, x: Value, axis: usize, groups: ReplicaGroups) -> ValueResult {
    let stack = emit_collective(b, Collective::AllGather(groups), x)?;
    concatenate_chunks(b, stack, axis)
}

pub fn all_to_all(
    b: &mut Builder,
    x: Value,
    split_axis: usize,
    concat_axis: usize,
    groups: ReplicaGroups,
) -> ValueResult {
    let stack = split_into_chunks(b, x, split_axis, &groups)?;
    let stack = emit_collective(b, Collective::AllToAll(groups), stack)?;
    concatenate_chunks(b, stack, concat_axis)
}

/// `device` is the device id, which is used only if `groups` differ in size.
pub fn all_reduce(
    b: &mut Builder,
    arrays: &[Value],
    combiner: &Func,
    groups: ReplicaGroups,
    device: Value,
) -> Result<Values, Error> {
    if let Some(x) = match_native_sum(b, arrays, combiner) {
        return emit_sum(b, Collective::AllReduce(groups), x).map(|sum| Values::from_elem(sum, 1));
    }
    let gather = |b: &mut Builder, groups: ReplicaGroups| -> Result<Values, Error> {
        arrays.iter().map(|&x| emit_collective(b, Collective::AllGather(groups.clone()), x)).collect()
    };
    if groups.iter().all(|group| group.len() == groups[0].len()) {
        let size = groups.first().map_or(0, Vec::len);
        let stacks = gather(b, groups)?;
        return reduce_chunks(b, &stacks, 0..size, combiner);
    }
    // Every device reduces every group, and selects the result of its own.
    let device_ids = groups.concat();
    let stacks = gather(b, vec![device_ids.clone()])?;
    let (mut results, mut start) = (Values::from_slice(arrays), 0);
    for group in &groups {
        let combined = reduce_chunks(b, &stacks, start..start + group.len(), combiner)?;
        let bytes = (0..device_ids.len()).map(|device| u8::from(group.contains(&device))).collect();
        let table = b.constant(ferro_ir::Literal { ty: Type::new(DType::Bool, &[device_ids.len()]), bytes })?;
        let is_in_group = b.dynamic_slice(table, &[device], &[1])?;
        let is_in_group = b.reshape(is_in_group, &[])?;
        for (results, combined) in results.iter_mut().zip(combined) {
            let is_in_group = b.splat(is_in_group, &b.ty(combined).shape.clone())?;
            *results = b.select(is_in_group, combined, *results)?;
        }
        start += group.len();
    }
    Ok(results)
}

pub fn reduce_scatter(b: &mut Builder, x: Value, axis: usize, combiner: &Func, groups: ReplicaGroups) -> ValueResult {
    let stack = split_into_chunks(b, x, axis, &groups)?;
    if match_native_sum(b, &[x], combiner).is_some() {
        return emit_sum(b, Collective::ReduceScatter(groups), stack);
    }
    let stack = emit_collective(b, Collective::AllToAll(groups), stack)?;
    Ok(reduce_chunks(b, &[stack], 0..b.ty(stack).shape[0], combiner)?[0])
}

/// Collective permute: device `d` receives `x` from `sources[d]`, or zeros.
pub fn collective_permute(b: &mut Builder, x: Value, sources: Vec<Option<usize>>) -> ValueResult {
    emit_collective(b, Collective::CollectivePermute(sources), x)
}

fn emit_collective(b: &mut Builder, collective: Collective, x: Value) -> ValueResult {
    b.op1(OpKind::Collective(Arc::new(collective)), &[x])
}

/// Returns the operand if the reduction is a sum that the runtimes implement natively.
fn match_native_sum(b: &Builder, arrays: &[Value], combiner: &Func) -> Option<Value> {
    let &[x] = arrays else { return None };
    (combiner.as_binary_op() == Some(BinaryOp::Add)
        && Collective::REDUCIBLE_DTYPES.contains(&b.ty(x).dtype.accumulator()))
    .then_some(x)
}

fn emit_sum(b: &mut Builder, collective: Collective, x: Value) -> ValueResult {
    let dtype = b.ty(x).dtype;
    let wide = b.convert(x, dtype.accumulator())?;
    let sum = emit_collective(b, collective, wide)?;
    b.convert(sum, dtype)
}

/// Reduces the range `chunks` of each of `stacks` with `combiner`, in order.
fn reduce_chunks(
    b: &mut Builder,
    stacks: &[Value],
    chunks: std::ops::Range<usize>,
    combiner: &Func,
) -> Result<Values, Error> {
    let Some(&first) = stacks.first().filter(|_| combiner.results().len() == stacks.len()) else {
        return Err(b.error("all_reduce", "the combiner does not give one value for each array"));
    };
    let shape = Dims::from_slice(&b.ty(first).shape[1..]);
    let mut combined = Values::new();
    for chunk in chunks.clone() {
        for &stack in stacks {
            let slice = b.slice_axis(stack, 0, chunk..chunk + 1)?;
            combined.push(b.reshape(slice, &shape)?);
        }
        if chunk > chunks.start {
            combined = b.map_scalar_func(combiner, &combined, &shape)?;
        }
    }
    Ok(combined)
}

/// Splits `axis` into one chunk per rank, and stacks the chunks along a new leading axis.
fn split_into_chunks(b: &mut Builder, x: Value, axis: usize, groups: &ReplicaGroups) -> ValueResult {
    let (mut shape, chunk_count) = (b.ty(x).shape.clone(), groups.first().map_or(0, Vec::len));
    if chunk_count == 0 || !shape.get(axis).is_some_and(|extent| extent.is_multiple_of(chunk_count)) {
        return Err(
            b.error("collective", format!("{} has no axis {axis} divisible by the group size {chunk_count}", b.ty(x)))
        );
    }
    shape[axis] /= chunk_count;
    shape.insert(axis, chunk_count);
    let chunked = b.reshape(x, &shape)?;
    b.transpose(chunked, &Dims::from_iter([axis].into_iter().chain(0..axis).chain(axis + 1..shape.len())))
}

/// Concatenates the chunks of `stack` along `axis`.
fn concatenate_chunks(b: &mut Builder, stack: Value, axis: usize) -> ValueResult {
    let mut shape = b.ty(stack).shape.clone();
    let chunk_count = shape.remove(0);
    *shape.get_mut(axis).ok_or_else(|| b.error("collective", format!("the operand has no axis {axis}")))? *=
        chunk_count;
    let transposed = b.transpose(stack, &Dims::from_iter((1..=axis).chain([0]).chain(axis + 1..=shape.len())))?;
    b.reshape(transposed, &shape)
}
