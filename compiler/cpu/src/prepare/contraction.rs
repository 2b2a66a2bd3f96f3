//! Layout assignment: gives dots and convolutions the types and layouts that their library kernels run fastest.

use std::mem::take;

use ferro_ir::{Builder, Convolution, DType, Dims, DotAxes, Error, Op, OpKind, Padding, Precision, Value};
use ferro_library::convolution::SPATIAL_RANK;
use ferro_schedule::MAX_UNROLLED_REDUCTION_SIZE;
use ferro_target::CpuInfo;

/// With a smaller K, concatenating the blocks of a symmetric matmul costs more than the multiply-adds that it saves.
const MIN_SYMMETRIC_REDUCTION_SIZE: usize = 384;
/// A multiple of the width of every microkernel tile.
const SYMMETRIC_BLOCK_ROWS: usize = 64;
/// Less padding along an axis affects few windows.
const MIN_MATERIALIZED_PADDING_ELEMENTS: i64 = 32;
/// The most padding that is materialised, as a multiple of the extent, which bounds the size of the copy.
const MAX_MATERIALIZED_PADDING_FACTOR: i64 = 4;
/// A dot with no more multiply-adds than this does not amortise a transpose.
const MAX_UNTRANSPOSED_MULTIPLY_ADDS: usize = 32 << 10;
/// With this many rows per batch element, the loads of the right operand are amortised without a transpose.
const SUFFICIENT_ROW_COUNT: usize = 24;
/// Swapping the operands adds a transpose of the result, which a smaller K does not amortise.
const MIN_SWAPPED_REDUCTION_SIZE: usize = 64;
/// The operands are swapped if that divides the number of vector multiply-adds by at least this fraction.
const MIN_SWAP_SPEEDUP: (usize, usize) = (3, 2);

pub(super) fn assign_convolution_layout(
    b: &mut Builder,
    conv: &Convolution,
    result: DType,
    operands: &[Value],
) -> Result<Value, Error> {
    // The library kernels use one type for operands and result; narrower integers wrap to the same result.
    let compute_dtype = if result.is_integer() && result.bits() <= 32 { DType::I32 } else { result.accumulator() };
    let operands = [b.convert(operands[0], compute_dtype)?, b.convert(operands[1], compute_dtype)?];
    let (conv, padded) = materialize_padding(b, conv, operands[0])?;
    let (conv, operands) = (&conv, [padded, operands[1]]);
    let mut preferred = ferro_library::choose_convolution_layout(conv, b.ty(operands[0]), b.ty(operands[1]));
    // The packing step transposes a filter that is a parameter, so that the runtime can cache the result.
    let is_forward = preferred.kernel_axes[1] + 2 == preferred.kernel_axes.len();
    if b.func().def(operands[1]).is_none()
        && is_forward
        && conv.feature_groups * conv.batch_groups == 1
        && conv.window.len() <= SPATIAL_RANK
    {
        preferred.kernel_axes = conv.kernel_axes.clone();
    }
    let Convolution { input_axes, kernel_axes, output_axes, .. } = preferred.clone();
    let input = move_axes(b, operands[0], &conv.input_axes, &input_axes)?;
    let kernel = move_axes(b, operands[1], &conv.kernel_axes, &kernel_axes)?;
    let output = b.op1(OpKind::Convolution { conv: Box::new(preferred), result: compute_dtype }, &[input, kernel])?;
    let output = move_axes(b, output, &output_axes, &conv.output_axes)?;
    b.convert(output, result)
}

/// Materialises wide padding, because the library kernels handle each window that overlaps the padding separately.
fn materialize_padding(b: &mut Builder, conv: &Convolution, input: Value) -> Result<(Convolution, Value), Error> {
    let (mut conv, ty) = (conv.clone(), b.ty(input).clone());
    let mut padding = vec![Padding::default(); ty.rank()];
    for (window, &axis) in conv.window.iter_mut().zip(&conv.input_axes[2..]) {
        let is_wide = (MIN_MATERIALIZED_PADDING_ELEMENTS..=MAX_MATERIALIZED_PADDING_FACTOR * ty.shape[axis] as i64)
            .contains(&(window.pad_low + window.pad_high));
        if is_wide && window.base_dilation == 1 {
            padding[axis] = Padding { low: take(&mut window.pad_low), high: take(&mut window.pad_high), interior: 0 };
        }
    }
    if padding.iter().all(|&axis| axis == Padding::default()) {
        return Ok((conv, input));
    }
    let zero = b.scalar_int(ty.dtype, 0)?;
    Ok((conv, b.pad(input, zero, &padding)?))
}

/// Transposes the operands of a large dot so that it is a batched matmul with a large M.
pub(super) fn assign_dot_layout(
    b: &mut Builder,
    axes: &DotAxes,
    result: DType,
    operands: &[Value],
    cpu: &CpuInfo,
) -> Result<Value, Error> {
    let mut axes = axes.clone();
    let (left, right) = (b.ty(operands[0]).shape.clone(), b.ty(operands[1]).shape.clone());
    let (rows, columns) = (axes.lhs_free(left.len()), axes.rhs_free(right.len()));
    let count = |shape: &[usize], axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
    let (reduction_size, column_count) = (count(&left, &axes.lhs_contracting), count(&right, &columns));
    let is_large = reduction_size > MAX_UNROLLED_REDUCTION_SIZE
        && column_count > 1
        && (count(&left, &rows) * column_count).saturating_mul(reduction_size) > MAX_UNTRANSPOSED_MULTIPLY_ADDS;
    // Whether `axes` are adjacent in memory, in the order given.
    let are_adjacent = |shape: &[usize], axes: &[usize]| {
        let non_unit_axes: Dims = axes.iter().copied().filter(|&axis| shape[axis] > 1).collect();
        non_unit_axes
            .windows(2)
            .all(|pair| pair[0] < pair[1] && shape[pair[0] + 1..pair[1]].iter().all(|&extent| extent == 1))
    };
    let innermost_rows = rows.iter().map(|&axis| left[axis]).rfind(|&extent| extent > 1).unwrap_or(1);
    let needs_transpose = [
        !are_adjacent(&left, &axes.lhs_contracting)
            || !are_adjacent(&left, &rows) && innermost_rows < SUFFICIENT_ROW_COUNT,
        !are_adjacent(&right, &axes.rhs_contracting) || !are_adjacent(&right, &columns),
    ];
    let mut operands = [operands[0], operands[1]];
    let batch = axes.lhs_batch.len();
    let is_symmetric =
        operands[0] == operands[1] && axes.lhs_batch == axes.rhs_batch && axes.lhs_contracting == axes.rhs_contracting;
    if let ([free], true) = (
        &rows[..],
        is_symmetric && reduction_size >= MIN_SYMMETRIC_REDUCTION_SIZE && column_count >= 2 * SYMMETRIC_BLOCK_ROWS,
    ) {
        return split_symmetric_dot(b, &axes, result, operands[0], *free, cpu);
    }
    // The columns are vectorised. If they are few and the rows are contiguous, the transposed matmul fills more lanes.
    let count_registers = |count: usize| (count * result.accumulator().bytes()).div_ceil(cpu.isa.vector_bytes());
    let row_count = count(&left, &rows);
    let are_rows_minor = rows.last().is_some_and(|&axis| left[axis + 1..].iter().all(|&extent| extent == 1));
    if is_large
        && are_rows_minor
        && !needs_transpose[0]
        && reduction_size >= MIN_SWAPPED_REDUCTION_SIZE
        && MIN_SWAP_SPEEDUP.0 * column_count * count_registers(row_count)
            <= MIN_SWAP_SPEEDUP.1 * row_count * count_registers(column_count)
    {
        let DotAxes { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = axes;
        let axes = DotAxes {
            lhs_batch: rhs_batch,
            rhs_batch: lhs_batch,
            lhs_contracting: rhs_contracting,
            rhs_contracting: lhs_contracting,
        };
        let swapped = assign_dot_layout(b, &axes, result, &[operands[1], operands[0]], cpu)?;
        let (middle, end) = (batch + columns.len(), b.ty(swapped).rank());
        return b.transpose(swapped, &(0..batch).chain(middle..end).chain(batch..middle).collect::<Dims>());
    }
    if is_large && needs_transpose[0] {
        operands[0] = b.transpose(operands[0], &[&axes.lhs_batch[..], &rows, &axes.lhs_contracting].concat())?;
        (axes.lhs_batch, axes.lhs_contracting) = ((0..batch).collect(), (batch + rows.len()..left.len()).collect());
    }
    if is_large && needs_transpose[1] {
        operands[1] = b.transpose(operands[1], &[&axes.rhs_batch[..], &axes.rhs_contracting, &columns].concat())?;
        (axes.rhs_batch, axes.rhs_contracting) = ((0..batch).collect(), (batch..right.len() - columns.len()).collect());
    }
    b.op1(OpKind::Dot { axes: Box::new(axes), result, precision: Precision::Full }, &operands)
}

/// Computes the symmetric product `x * xᵀ` (SYRK) as 2x2 blocks. The upper-right block is the transpose of the
/// lower-left; the diagonal blocks recurse.
fn split_symmetric_dot(
    b: &mut Builder,
    axes: &DotAxes,
    result: DType,
    x: Value,
    free: usize,
    cpu: &CpuInfo,
) -> Result<Value, Error> {
    let (extent, batch) = (b.ty(x).shape[free], axes.lhs_batch.len());
    let middle = (extent + SYMMETRIC_BLOCK_ROWS) / 2 / SYMMETRIC_BLOCK_ROWS * SYMMETRIC_BLOCK_ROWS;
    let (first, second) = (b.slice_axis(x, free, 0..middle)?, b.slice_axis(x, free, middle..extent)?);
    let (upper_left, lower_left, lower_right) = (
        assign_dot_layout(b, axes, result, &[first, first], cpu)?,
        assign_dot_layout(b, axes, result, &[second, first], cpu)?,
        assign_dot_layout(b, axes, result, &[second, second], cpu)?,
    );
    let upper_right = b.transpose(lower_left, &(0..batch).chain([batch + 1, batch]).collect::<Dims>())?;
    let halves =
        [b.concatenate(&[upper_left, upper_right], batch + 1)?, b.concatenate(&[lower_left, lower_right], batch + 1)?];
    b.concatenate(&halves, batch)
}

/// Transposes `value` so that each axis in `from` moves to the corresponding one in `to`. A transpose that produces
/// `value` is folded in.
fn move_axes(b: &mut Builder, mut value: Value, from: &[usize], to: &[usize]) -> Result<Value, Error> {
    let mut permutation = Dims::from_elem(0, from.len());
    from.iter().zip(to).for_each(|(&from, &to)| permutation[to] = from);
    if let Some(Op { kind: OpKind::Transpose { permutation: inner }, operands, .. }) = b.func().def(value) {
        permutation.iter_mut().for_each(|axis| *axis = inner[*axis]);
        value = operands[0];
    }
    b.transpose(value, &permutation)
}
