//! A stable insertion sorting network of elementwise ops, for sort and top-k on many short rows.

use ferro_ir::{BinaryOp, Builder, DType, Direction, Elementwise, Error, SortKey, Type, Value, Values};

/// Covers the median of a 3x3 window (9 * 8 / 2 compare-exchanges) and the top 2 of 16.
const MAX_COMPARE_EXCHANGES: usize = 36;
/// The network vectorises across rows; this many fill two 64-byte vectors of f32.
const MIN_ROWS: usize = 32;

pub(crate) fn is_profitable(ty: &Type, axis: usize, key_dtype: DType, output_length: usize) -> bool {
    let length = ty.shape[axis];
    length <= MAX_COMPARE_EXCHANGES
        && (0..length).map(|index| index.min(output_length)).sum::<usize>() <= MAX_COMPARE_EXCHANGES
        && ty.elements() / length >= MIN_ROWS
        && !key_dtype.is_complex()
}

/// Sorts `arrays` along `axis` by `arrays[0]`, and returns the first `output_length` elements.
pub(crate) fn sort_by_insertion(
    b: &mut Builder,
    axis: usize,
    order: SortKey,
    arrays: &[Value],
    output_length: usize,
) -> Result<Values, Error> {
    let mut columns: Vec<Values> = Vec::new();
    for index in 0..b.ty(arrays[0]).shape[axis] {
        columns
            .push(arrays.iter().map(|&array| b.slice_axis(array, axis, index..index + 1)).collect::<Result<_, _>>()?);
        for low in (0..columns.len() - 1).rev() {
            let (first, second) = (columns[low].clone(), columns[low + 1].clone());
            let (greater, lesser) = if order.descending { (second[0], first[0]) } else { (first[0], second[0]) };
            let swaps = build_greater_than(b, order.total_order, greater, lesser)?;
            for array in 0..arrays.len() {
                columns[low][array] = b.select(swaps, second[array], first[array])?;
                columns[low + 1][array] = b.select(swaps, first[array], second[array])?;
            }
        }
        columns.truncate(output_length);
    }
    let concatenate_columns =
        |array: usize| b.concatenate(&columns.iter().map(|column| column[array]).collect::<Values>(), axis);
    (0..arrays.len()).map(concatenate_columns).collect()
}

fn build_greater_than(b: &mut Builder, total_order: bool, x: Value, y: Value) -> Result<Value, Error> {
    if total_order || !b.ty(x).dtype.is_float() {
        return b.elementwise(Elementwise::Compare { direction: Direction::Gt, total_order }, &[x, y]);
    }
    // NaN exceeds every number.
    let (is_less_or_equal, is_number) = (b.compare(Direction::Le, x, y)?, b.compare(Direction::Eq, y, y)?);
    let is_greater_or_nan = b.unary(ferro_ir::UnaryOp::Not, is_less_or_equal)?;
    b.binary(BinaryOp::And, is_greater_or_nan, is_number)
}
