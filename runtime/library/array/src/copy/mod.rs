//! Copies strided memory into a dense array, as a loop nest around small two-dimensional planes.
//!
//! A plane spans the result's last axis, along which writes are contiguous, and the axis with the smallest source
//! stride. Nothing here needs any alignment.

use std::ops::Range;

use ferro_simd::HostIsa;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool};
use smallvec::{SmallVec, smallvec};

use self::plane::CopyPlane;

mod plane;
mod tile;

/// The size of a plane, whose source and destination both fit in L2. It is also the smallest task.
const PLANE_BYTES: usize = 128 << 10;
/// A transposing plane reads contiguous ranges of this size, eight cache lines, if the array is wide enough.
const MIN_CONTIGUOUS_READ_BYTES: usize = 512;
const MAX_ELEMENT_BYTES: usize = 16;

/// A loop, with its strides in bytes.
#[derive(Clone, Copy)]
struct CopyAxis {
    extent: usize,
    source_stride: isize,
    destination_stride: isize,
}

impl CopyAxis {
    const UNIT: Self = Self { extent: 1, source_stride: 0, destination_stride: 0 };

    /// The loop over blocks of `size` indices.
    fn build_block_loop(self, size: usize) -> Self {
        Self {
            extent: self.extent.div_ceil(size),
            source_stride: self.source_stride * size as isize,
            destination_stride: self.destination_stride * size as isize,
        }
    }
}

pub(crate) struct CopyKernel {
    isa: HostIsa,
    element_bytes: usize,
    /// The other axes, then the blocks of `line_axis`, then the blocks of `inner_axis`.
    loops: Vec<CopyAxis>,
    line_axis: CopyAxis,
    inner_axis: CopyAxis,
    block_lines: usize,
    block_len: usize,
    /// The product of the extents that precede `line_axis` in the result.
    row_count: usize,
}

impl CopyKernel {
    pub fn new(isa: HostIsa, element_bytes: usize, shape: &[usize], byte_strides: &[isize]) -> Self {
        let (element_bytes, mut axes) = merge_axes(element_bytes, shape, byte_strides);
        let inner_axis = axes.pop().unwrap_or(CopyAxis::UNIT);
        let has_smaller_stride = |&axis: &usize| {
            (1..inner_axis.source_stride.unsigned_abs()).contains(&axes[axis].source_stride.unsigned_abs())
        };
        let transposed =
            (0..axes.len()).filter(has_smaller_stride).min_by_key(|&axis| axes[axis].source_stride.unsigned_abs());
        let line_axis_index = transposed.unwrap_or(axes.len().saturating_sub(1));
        let line_axis = if axes.is_empty() { CopyAxis::UNIT } else { axes.remove(line_axis_index) };
        let row_count = axes[..line_axis_index].iter().map(|axis| axis.extent).product();

        let elements = PLANE_BYTES / element_bytes;
        let min_lines =
            if transposed.is_some() { line_axis.extent.min(MIN_CONTIGUOUS_READ_BYTES / element_bytes) } else { 1 };
        let block_len = (elements / min_lines).next_power_of_two().min(inner_axis.extent).max(1);
        let block_lines = (elements / block_len).next_power_of_two().max(min_lines).min(line_axis.extent);
        axes.extend([line_axis.build_block_loop(block_lines), inner_axis.build_block_loop(block_len)]);
        Self { isa, element_bytes, loops: axes, line_axis, inner_axis, block_lines, block_len, row_count }
    }

    fn count_planes(&self) -> usize {
        self.loops.iter().map(|axis| axis.extent).product()
    }

    fn get_plane_bytes(&self) -> usize {
        self.block_lines * self.block_len * self.element_bytes
    }

    /// # Safety
    /// The elements that these planes read and write exist, and nothing else writes them meanwhile.
    unsafe fn copy_planes(&self, args: LibraryArgs<'_>, planes: Range<usize>) {
        if planes.is_empty() {
            return;
        }
        let (mut source, mut destination) = (args.get::<u8>(0).cast_const(), args.get::<u8>(1));
        let mut indices: SmallVec<[usize; 8]> = smallvec![0; self.loops.len()];
        let mut quotient = planes.start;
        for (index, axis) in indices.iter_mut().zip(&self.loops).rev() {
            (*index, quotient) = (quotient % axis.extent, quotient / axis.extent);
            source = source.wrapping_offset(*index as isize * axis.source_stride);
            destination = destination.wrapping_offset(*index as isize * axis.destination_stride);
        }
        let indices = indices.as_mut_slice();
        for _ in planes {
            let &mut [.., line_block, inner_block] = indices else { unreachable!("two loops run over blocks") };
            let plane = CopyPlane {
                source,
                destination,
                line_count: self.block_lines.min(self.line_axis.extent - line_block * self.block_lines),
                len: self.block_len.min(self.inner_axis.extent - inner_block * self.block_len),
                source_line_stride: self.line_axis.source_stride,
                destination_line_stride: self.line_axis.destination_stride,
                element_stride: self.inner_axis.source_stride,
            };
            // SAFETY: the caller guarantees that the elements of each plane in `planes` are valid.
            unsafe { plane.copy(self.isa, self.element_bytes) };
            for (index, axis) in indices.iter_mut().zip(&self.loops).rev() {
                let steps = if *index + 1 < axis.extent { 1 } else { -(*index as isize) };
                *index = index.wrapping_add_signed(steps);
                (source, destination) = (
                    source.wrapping_offset(steps * axis.source_stride),
                    destination.wrapping_offset(steps * axis.destination_stride),
                );
                if steps == 1 {
                    break;
                }
            }
        }
    }
}

/// Transposes one small matrix on this thread, so that the destination has `line_count` lines of `len` elements. The
/// source and the destination are each an address and a line stride in bytes.
///
/// # Safety
/// The elements are valid in both arrays and have 1, 2, 4, 8 or 16 bytes, and nothing else accesses those of the
/// destination.
pub unsafe fn transpose_matrix(
    (source, element_stride): (*const u8, isize),
    (destination, destination_line_stride): (*mut u8, isize),
    element_bytes: usize,
    [line_count, len]: [usize; 2],
) {
    let plane = CopyPlane {
        source,
        destination,
        line_count,
        len,
        source_line_stride: element_bytes as isize,
        destination_line_stride,
        element_stride,
    };
    // SAFETY: the caller guarantees that the elements of `plane` are valid and that their size is supported.
    unsafe { plane.copy(HostIsa::get_host(), element_bytes) }
}

/// Describes a copy with the largest elements and the fewest axes possible, outermost first.
fn merge_axes(element_bytes: usize, shape: &[usize], byte_strides: &[isize]) -> (usize, Vec<CopyAxis>) {
    if element_bytes == 0 || shape.contains(&0) {
        return (1, vec![CopyAxis { extent: 0, ..CopyAxis::UNIT }]);
    }
    // An element's bytes are one more axis, into which contiguous axes merge.
    let mut axes = vec![CopyAxis { extent: element_bytes, source_stride: 1, destination_stride: 1 }];
    for (&extent, &source_stride) in shape.iter().zip(byte_strides).rev().filter(|(extent, _)| **extent > 1) {
        let inner = axes.last_mut().expect("the bytes are an axis");
        if source_stride == inner.source_stride * inner.extent as isize {
            inner.extent *= extent;
        } else {
            let destination_stride = inner.destination_stride * inner.extent as isize;
            axes.push(CopyAxis { extent, source_stride, destination_stride });
        }
    }
    let contiguous_bytes = axes[0].extent;
    let element_bytes = if contiguous_bytes.is_power_of_two() && contiguous_bytes <= MAX_ELEMENT_BYTES {
        axes.remove(0).extent
    } else {
        1
    };
    axes.reverse();
    (element_bytes, axes)
}

impl LibraryKernel for CopyKernel {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        // SAFETY: `args` are the planned arrays, and different planes write different elements.
        let task = |planes| unsafe { self.copy_planes(args, planes) };
        pool::parallel_for_ranges(self.count_planes(), PLANE_BYTES / self.get_plane_bytes(), &task);
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        (self.row_count > 1).then_some(self)
    }
}

impl RowKernel for CopyKernel {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        let planes_per_row = self.count_planes() / self.row_count;
        // SAFETY: rows are the outermost loops, so these planes access only `rows`, which the caller guarantees are
        // valid.
        unsafe { self.copy_planes(args, rows.start * planes_per_row..rows.end * planes_per_row) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run_and_check_kernel;

    fn check_copy(size: usize, shape: &[usize], strides: &[isize]) {
        let compute_span = |sign: isize| -> usize {
            let spans = shape.iter().zip(strides).map(|(&n, &stride)| n.saturating_sub(1) as isize * stride * sign);
            spans.map(|span| span.max(0) as usize).sum()
        };
        let mut rng = fastrand::Rng::with_seed(1);
        let mut source = vec![0; compute_span(-1) + compute_span(1) + size];
        rng.fill(&mut source);
        let mut offsets = vec![compute_span(-1) as isize];
        for (&extent, &stride) in shape.iter().zip(strides) {
            offsets = offsets.iter().flat_map(|base| (0..extent as isize).map(move |i| base + i * stride)).collect();
        }
        let expected: Vec<u8> =
            offsets.iter().flat_map(|&offset| &source[offset as usize..][..size]).copied().collect();
        for isa in HostIsa::list_available() {
            let kernel = CopyKernel::new(isa, size, shape, strides);
            let outputs = run_and_check_kernel(
                &kernel,
                kernel.row_count,
                &[source[compute_span(-1)..].as_ptr()],
                &[expected.len()],
            );
            assert!(outputs[0] == expected, "{isa:?}, {size} bytes, {shape:?} by {strides:?}");
        }
    }

    #[test]
    fn transposes_at_every_size_of_tile() {
        let extents = [1, 2, 3, 4, 5, 17, 48, 67];
        for size in [1, 2, 4, 8, 16] {
            for (line_count, len) in extents.iter().flat_map(|&line_count| extents.map(|len| (line_count, len))) {
                check_copy(
                    size,
                    &[2, line_count, len],
                    &[line_count * len * size, size, line_count * size].map(|n| n as isize),
                );
            }
            check_copy(size, &[261, 259], &[size as isize, 263 * size as isize]);
        }
    }

    #[test]
    fn strides_may_be_negative_zero_or_unaligned() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..600 {
            let size = [1, 2, 3, 4, 8, 16][rng.usize(..6)];
            let shape: Vec<usize> = (0..rng.usize(..5)).map(|_| [0, 1, 2, 3, 3, 4, 6, 9][rng.usize(..8)]).collect();
            let mut stride = || [0, 1, 1, -1, 2, 3, 4, 18, -40][rng.usize(..9)] * size as isize + rng.isize(0..8) / 7;
            let strides: Vec<isize> = shape.iter().map(|_| stride()).collect();
            check_copy(size, &shape, &strides);
        }
        check_copy(4, &[3, 50_000], &[-200_004, 4]);
    }
}
