//! Array operations that expansions of ops have in common, each written as a few ops of the graph.

use ferro_ir::{BinaryOp, Builder, Dims, Direction, Error, IndexMap, OpKind, Padding, Value, Values};

/// `op(x, scalar)` for each element.
pub fn apply_scalar(b: &mut Builder, op: BinaryOp, x: Value, scalar: i128) -> Result<Value, Error> {
    let scalar = b.splat_int(&b.ty(x).clone(), scalar)?;
    b.binary(op, x, scalar)
}

pub fn compare_scalar(b: &mut Builder, direction: Direction, x: Value, scalar: i128) -> Result<Value, Error> {
    let scalar = b.splat_int(&b.ty(x).clone(), scalar)?;
    b.compare(direction, x, scalar)
}

/// `scalar` where `condition` holds, and `x` elsewhere.
pub fn fill_where(b: &mut Builder, condition: Value, x: Value, scalar: i128) -> Result<Value, Error> {
    let scalar = b.splat_int(&b.ty(x).clone(), scalar)?;
    b.select(condition, scalar, x)
}

/// Adds `low` and `high` elements of value `padding_value` to `axis`. A negative count removes elements.
pub fn pad_axis(
    b: &mut Builder,
    x: Value,
    axis: usize,
    (low, high): (i64, i64),
    padding_value: i128,
) -> Result<Value, Error> {
    if (low, high) == (0, 0) {
        return Ok(x);
    }
    let mut padding = vec![Padding::default(); b.ty(x).rank()];
    (padding[axis].low, padding[axis].high) = (low, high);
    let padding_value = b.scalar_int(b.ty(x).dtype, padding_value)?;
    b.pad(x, padding_value, &padding)
}

/// `array[row, indices[row, n], ..]` for each `row` and `n`.
pub fn take_along_rows(b: &mut Builder, array: Value, indices: Value) -> Result<Value, Error> {
    let mut slice_sizes = b.ty(array).shape.clone();
    slice_sizes[..2].fill(1);
    b.op1(OpKind::Gather { map: make_row_index_map(slice_sizes.len()), slice_sizes }, &[array, indices])
}

/// The index map of [`take_along_rows`] for an array of rank `rank`.
pub fn make_row_index_map(rank: usize) -> Box<IndexMap> {
    Box::new(IndexMap {
        window_axes: (2..rank).collect(),
        collapsed_axes: Dims::from_slice(&[1]),
        array_batch_axes: Dims::from_slice(&[0]),
        index_batch_axes: Dims::from_slice(&[0]),
        indexed_axes: Dims::from_slice(&[1]),
        index_vector_axis: 2,
    })
}

/// `shape` as three axes: all those before `axis`, `axis` itself, and all those after it.
pub fn collapse_around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

pub fn map_values(
    b: &mut Builder,
    values: &[Value],
    mut transform: impl FnMut(&mut Builder, Value) -> Result<Value, Error>,
) -> Result<Values, Error> {
    values.iter().map(|&value| transform(b, value)).collect()
}
