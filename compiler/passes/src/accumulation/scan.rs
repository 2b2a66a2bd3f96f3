//! The blocked scan: independent scans of chunks, a scan of the chunks' totals, and a map that combines the two.

use ferro_ir::{Builder, DType, Direction, Error, OpKind, Region, Type, Value, Values};

use crate::arrays::{collapse_around, compare_scalar, map_values, pad_axis};
use crate::region::apply_scalar_region;

/// Adds a scan along `axis`. `get_chunk_length` takes the type of an operand and the scanned axis, at each level, and
/// returns a length below the extent of that axis, or `None` for a sequential scan.
pub fn block_scan(
    b: &mut Builder,
    (axis, reverse, combiner): (usize, bool, &Region),
    operands: &[Value],
    get_chunk_length: &dyn Fn(&Type, usize) -> Option<usize>,
) -> Result<Values, Error> {
    let make_scan = |axis| OpKind::Scan { axis, reverse, combiner: combiner.clone() };
    let Some(chunk_length) = get_chunk_length(b.ty(operands[0]), axis) else { return b.op(make_scan(axis), operands) };
    let shape = b.ty(operands[0]).shape.clone();
    let [outer, length, inner] = collapse_around(&shape, axis);
    let chunk_count = length.div_ceil(chunk_length);
    let chunked_shape = [outer, chunk_count, chunk_length, inner];

    // The padding comes last in the order of the scan, so it enters no result.
    let excess = (chunk_count * chunk_length - length) as i64;
    let padding = if reverse { (excess, 0) } else { (0, excess) };
    let chunks = map_values(b, operands, |b, operand| {
        let padded = pad_axis(b, operand, axis, padding, 0)?;
        b.reshape(padded, &chunked_shape)
    })?;
    let local_scans = b.op(make_scan(2), &chunks)?;
    let last = if reverse { 0 } else { chunk_length - 1 };
    let totals = map_values(b, &local_scans, |b, local| b.slice_axis(local, 2, last..last + 1))?;
    let prefixes = block_scan(b, (1, reverse, combiner), &totals, get_chunk_length)?;
    let mut arguments = map_values(b, &prefixes, |b, prefix| {
        let exclusive = pad_axis(b, prefix, 1, if reverse { (-1, 1) } else { (1, -1) }, 0)?;
        b.broadcast(exclusive, &chunked_shape, &[0, 1, 2, 3])
    })?;
    arguments.extend_from_slice(&local_scans);
    let combined = apply_scalar_region(b, combiner, &arguments)?;

    let chunk_index = b.iota(Type::new(DType::I32, &chunked_shape), 1)?;
    let is_first = compare_scalar(b, Direction::Eq, chunk_index, if reverse { chunk_count as i128 - 1 } else { 0 })?;
    let remove_padding = |(&local, combined)| {
        let result = b.select(is_first, local, combined)?;
        let padded = b.reshape(result, &[outer, chunk_count * chunk_length, inner])?;
        let unpadded = b.slice_axis(padded, 1, padding.0 as usize..padding.0 as usize + length)?;
        b.reshape(unpadded, &shape)
    };
    local_scans.iter().zip(combined).map(remove_padding).collect()
}
