//! Builder functions with NumPy's broadcasting.

use ferro_ir::{Builder, Dims, Elementwise, Error, IndexMap, OpKind, Value, Values};

/// The shape to which all of `shapes` broadcast, if they are compatible.
pub fn get_common_shape<'s>(shapes: impl Iterator<Item = &'s [usize]> + Clone) -> Dims {
    let mut common = Dims::from_elem(1, shapes.clone().map(<[_]>::len).max().unwrap_or(0));
    for shape in shapes {
        let pairs = common.iter_mut().rev().zip(shape.iter().rev());
        pairs.filter(|(common, _)| **common == 1).for_each(|(common, &extent)| *common = extent);
    }
    common
}

/// Broadcasts `x` along the trailing axes of `shape`.
pub fn broadcast_to(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value, Error> {
    let axes: Dims = (shape.len().saturating_sub(b.ty(x).rank())..shape.len()).collect();
    b.broadcast(x, shape, &axes)
}

/// Broadcasts `values` to their common shape.
pub fn broadcast_all(b: &mut Builder, values: &[Value]) -> Result<Values, Error> {
    let shape = get_common_shape(values.iter().map(|&x| &b.ty(x).shape[..]));
    values.iter().map(|&x| broadcast_to(b, x, &shape)).collect()
}

pub fn apply_elementwise(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Result<Value, Error> {
    let operands = broadcast_all(b, operands)?;
    b.elementwise(op, &operands)
}

/// Broadcasts `indices` to their common shape, and stacks them along a new last axis.
pub fn stack_indices(b: &mut Builder, indices: &[Value]) -> Result<Value, Error> {
    let indices = broadcast_all(b, indices)?;
    let mut shape = indices.first().map(|&first| b.ty(first).shape.clone()).unwrap_or_default();
    shape.push(1);
    let columns = indices.iter().map(|&index| b.reshape(index, &shape)).collect::<Result<Values, _>>()?;
    b.concatenate(&columns, shape.len() - 1)
}

/// The elements of `array` at one index for each of its axes. The result has the indices' common shape.
pub fn gather_elements(b: &mut Builder, array: Value, indices: &[Value]) -> Result<Value, Error> {
    if indices.is_empty() {
        return Ok(array);
    }
    let vectors = stack_indices(b, indices)?;
    let (axes, index_vector_axis): (Dims, _) = ((0..indices.len()).collect(), b.ty(vectors).rank() - 1);
    let map = IndexMap { collapsed_axes: axes.clone(), indexed_axes: axes, index_vector_axis, ..<_>::default() };
    b.op1(OpKind::Gather { map: Box::new(map), slice_sizes: Dims::from_elem(1, indices.len()) }, &[array, vectors])
}
