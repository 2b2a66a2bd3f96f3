//! Splits a scan whose rows are too few to occupy the device.

use ferro_ir::{BinaryOp, Builder, DType, Direction, OpKind, Region, Type, Value, Values};
use ferro_passes::accumulation::block_scan;
use ferro_passes::arrays::{collapse_around, compare_scalar, pad_axis};

use super::BuildResult;
use crate::GpuInfo;
use crate::kernels::MIN_ROW_SCAN_LENGTH;

/// The elements that one thread scans along a strided axis, and that a thread block scans along a contiguous one.
const THREAD_CHUNK_LENGTH: usize = 16;
const BLOCK_CHUNK_LENGTH: usize = 8 << 10;
/// The resident threads of the smallest device, [`GpuInfo::wgsl`].
const MIN_SEQUENTIAL_ROWS: usize = 16 << 10;
/// The longest row for one thread, and for one block. The rounding error grows with the tiles of a row.
const MAX_THREAD_LENGTH: usize = 1 << 10;
const MAX_BLOCK_LENGTH: usize = 64 << 10;
/// The resident threads per row at which rows alone occupy the device.
const RESIDENT_THREADS_PER_ROW: usize = 512;

pub(super) fn split_scan(
    b: &mut Builder,
    scan @ (axis, reverse, combiner): (usize, bool, &Region),
    operands: &[Value],
    device: &GpuInfo,
) -> BuildResult<Values> {
    let choose_chunk_length = |ty: &Type, axis: usize| {
        let [outer, length, inner] = collapse_around(&ty.shape, axis);
        if inner == 1 && operands.len() == 1 {
            let has_enough_rows =
                outer * RESIDENT_THREADS_PER_ROW >= device.resident_threads && length <= MAX_BLOCK_LENGTH;
            return (length > 2 * BLOCK_CHUNK_LENGTH && !has_enough_rows).then_some(BLOCK_CHUNK_LENGTH);
        }
        let has_enough_rows = outer * inner >= MIN_SEQUENTIAL_ROWS && length <= MAX_THREAD_LENGTH;
        (length >= MIN_ROW_SCAN_LENGTH && !has_enough_rows).then_some(THREAD_CHUNK_LENGTH)
    };
    let ty = b.ty(operands[0]).clone();
    let [outer, length, _] = collapse_around(&ty.shape, axis);
    // A sum in chunks needs only the totals of the chunks beforehand, and then writes each result once.
    let is_sum = combiner.as_binary_op() == Some(BinaryOp::Add) && !ty.dtype.is_complex();
    if !is_sum
        || choose_chunk_length(&ty, axis) != Some(BLOCK_CHUNK_LENGTH)
        || !length.is_multiple_of(BLOCK_CHUNK_LENGTH)
    {
        return block_scan(b, scan, operands, &choose_chunk_length);
    }
    let shape = [outer, length / BLOCK_CHUNK_LENGTH, BLOCK_CHUNK_LENGTH];
    let (chunks, zero) = (b.reshape(operands[0], &shape)?, b.scalar_f64(ty.dtype, -0.0)?);
    let totals = b.reduce(BinaryOp::Add, chunks, zero, &[2])?;
    let prefixes = split_scan(b, (1, reverse, combiner), &[totals], device)?[0];
    let prefixes = pad_axis(b, prefixes, 1, if reverse { (-1, 1) } else { (1, -1) }, 0)?;
    let (prefixes, columns) = (b.broadcast(prefixes, &shape, &[0, 1])?, b.iota(Type::new(DType::I32, &shape), 2)?);
    let is_first = compare_scalar(b, Direction::Eq, columns, if reverse { BLOCK_CHUNK_LENGTH as i128 - 1 } else { 0 })?;
    let carried = b.binary(BinaryOp::Add, prefixes, chunks)?;
    let elements = b.select(is_first, carried, chunks)?;
    let sums = b.op1(OpKind::Scan { axis: 2, reverse, combiner: combiner.clone() }, &[elements])?;
    Ok(Values::from_elem(b.reshape(sums, &ty.shape)?, 1))
}
