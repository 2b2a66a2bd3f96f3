//! Batching rules, as in `vmap`: each applies an op to every row of stacked operands.

use ferro_ir::{Builder, DotAxes, Error, IndexMap, Op, OpKind, Padding, Value, Values};

use super::{prepend_dim, shift_axes};

/// An operand: a stack with one row per iteration, or a loop-invariant value.
#[derive(Clone, Copy)]
pub(super) struct BatchedOperand {
    pub value: Value,
    pub is_stacked: bool,
}

/// Whether [`batch_op`] supports `op`, given which operands are stacked. At least one must be.
pub(super) fn can_batch(op: &Op, is_stacked: impl Fn(Value) -> bool) -> bool {
    let are_invariant = |values: &[Value]| !values.iter().any(|&value| is_stacked(value));
    match &op.kind {
        OpKind::Elementwise(_)
        | OpKind::Broadcast { .. }
        | OpKind::Reshape { .. }
        | OpKind::Transpose { .. }
        | OpKind::Slice { .. }
        | OpKind::Reverse { .. }
        | OpKind::Concatenate { .. } => true,
        OpKind::Pad(_) | OpKind::Reduce { .. } => are_invariant(&op.operands[op.results.len()..]),
        OpKind::DynamicSlice { .. } => {
            are_invariant(&op.operands[..1]) && op.operands.iter().filter(|&&start| is_stacked(start)).count() == 1
        }
        OpKind::Dot { axes, .. } => {
            axes.lhs_batch.is_empty() && (are_invariant(&op.operands[..1]) || are_invariant(&op.operands[1..]))
        }
        _ => false,
    }
}

pub(super) fn batch_op(
    b: &mut Builder,
    kind: &OpKind,
    operands: &[BatchedOperand],
    trip_count: usize,
) -> Result<Values, Error> {
    let with_batch_axis = |axes: &[usize]| prepend_dim(0, &shift_axes(axes));
    let (kind, stacked_count) = match kind {
        OpKind::Broadcast { shape, axes } => {
            (OpKind::Broadcast { shape: prepend_dim(trip_count, shape), axes: with_batch_axis(axes) }, 1)
        }
        OpKind::Reshape { shape } => (OpKind::Reshape { shape: prepend_dim(trip_count, shape) }, 1),
        OpKind::Transpose { permutation } => (OpKind::Transpose { permutation: with_batch_axis(permutation) }, 1),
        OpKind::Slice { starts, limits, strides } => (
            OpKind::Slice {
                starts: prepend_dim(0, starts),
                limits: prepend_dim(trip_count, limits),
                strides: prepend_dim(1, strides),
            },
            1,
        ),
        OpKind::Reverse { axes } => (OpKind::Reverse { axes: shift_axes(axes) }, 1),
        OpKind::Concatenate { axis } => (OpKind::Concatenate { axis: axis + 1 }, operands.len()),
        OpKind::Pad(padding) => (OpKind::Pad([Padding::default()].iter().chain(padding).copied().collect()), 1),
        OpKind::Reduce { axes, combiner } => {
            (OpKind::Reduce { axes: shift_axes(axes), combiner: combiner.clone() }, operands.len() / 2)
        }
        OpKind::DynamicSlice { sizes } => return Ok(Values::from_elem(batch_dynamic_slice(b, sizes, operands)?, 1)),
        &OpKind::Dot { ref axes, result, precision } => {
            let mut axes = DotAxes::clone(axes);
            let contracting =
                if operands[0].is_stacked { &mut axes.lhs_contracting } else { &mut axes.rhs_contracting };
            *contracting = shift_axes(contracting);
            let iteration_axis =
                if operands[0].is_stacked { 0 } else { b.ty(operands[0].value).rank() - axes.lhs_contracting.len() };
            let dot = b.op1(
                OpKind::Dot { axes: Box::new(axes), result, precision },
                &[operands[0].value, operands[1].value],
            )?;
            let others = ferro_ir::complement_axes(b.ty(dot).rank(), &[&[iteration_axis]]);
            return Ok(Values::from_elem(b.transpose(dot, &prepend_dim(iteration_axis, &others))?, 1));
        }
        elementwise => (elementwise.clone(), operands.len()),
    };
    let operand = |(index, &BatchedOperand { value, is_stacked }): (usize, &BatchedOperand)| match is_stacked
        || index >= stacked_count
    {
        true => Ok(value),
        false => {
            let shape = prepend_dim(trip_count, &b.ty(value).shape);
            b.broadcast(value, &shape, &(1..shape.len()).collect::<Vec<_>>())
        }
    };
    let operands = operands.iter().enumerate().map(operand).collect::<Result<Values, _>>()?;
    b.op(kind, &operands)
}

/// Batches a dynamic slice that has exactly one stacked start index, as a gather.
fn batch_dynamic_slice(b: &mut Builder, sizes: &[usize], operands: &[BatchedOperand]) -> Result<Value, Error> {
    let (array, starts) = (operands[0].value, &operands[1..]);
    let axis = starts.iter().position(|start| start.is_stacked).expect("one start is stacked");
    let mut band = ferro_ir::Dims::from_slice(sizes);
    band[axis] = b.ty(array).shape[axis];
    let mut invariant_starts: Values = starts.iter().map(|start| start.value).collect();
    invariant_starts[axis] = b.scalar_int(b.ty(invariant_starts[axis]).dtype, 0)?;
    let band = b.dynamic_slice(array, &invariant_starts, &band)?;
    let map = IndexMap {
        window_axes: (1..=sizes.len()).collect(),
        indexed_axes: prepend_dim(axis, &[]),
        index_vector_axis: 1,
        ..IndexMap::default()
    };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes: sizes.into() }, &[band, starts[axis].value])
}
