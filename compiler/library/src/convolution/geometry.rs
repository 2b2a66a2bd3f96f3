//! A convolution as strides in bytes, divided into regions that are each a strided matmul.

use std::ops::Range;

use ferro_ir::{Convolution, Dims, Type, WindowAxis, row_major_strides};

use super::window::{TapClass, TapClasses};
use crate::microkernel::ReductionLoop;
use crate::partition::{AxisSplit, split_range};

/// A convolution with fewer spatial axes is extended to this many by trailing axes of one element.
pub const SPATIAL_RANK: usize = 3;

/// Ranges of the taps along each spatial axis, then of a group's input features.
pub type ReductionBlock = [Range<usize>; SPATIAL_RANK + 1];

/// The output positions that are in one tap class along each spatial axis.
pub type OutputRegion<'a> = [&'a TapClass; SPATIAL_RANK];

#[derive(Clone, Debug)]
pub struct SpatialAxis {
    pub output_len: usize,
    classes: TapClasses,
    tap_count: usize,
    input_stride: usize,
    filter_stride: usize,
    pub(super) result_stride: usize,
}

/// A batch, group or feature axis. Its stride is 0 in an array that lacks it.
#[derive(Clone, Copy, Debug)]
pub struct NonSpatialAxis {
    pub extent: usize,
    pub input_stride: usize,
    pub filter_stride: usize,
    pub result_stride: usize,
}

#[derive(Clone, Debug)]
pub struct ConvolutionGeometry {
    pub spatial: [SpatialAxis; SPATIAL_RANK],
    pub batch: NonSpatialAxis,
    /// Feature groups and batch groups differ only in their `input_stride`.
    pub groups: NonSpatialAxis,
    /// The features of one group.
    pub input_features: NonSpatialAxis,
    pub output_features: NonSpatialAxis,
    /// The axes of a [`ReductionBlock`], by increasing `filter_stride`.
    reduction_order: [usize; SPATIAL_RANK + 1],
}

/// The reduction of one [`OutputRegion`] over one [`ReductionBlock`]. Operand `a` of the loops is the input.
pub struct ReductionNest {
    pub input_offset: usize,
    pub filter_offset: usize,
    pub loops: [ReductionLoop; SPATIAL_RANK + 1],
}

impl ReductionNest {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.loops[0].count == 0
    }
}

impl ConvolutionGeometry {
    pub(super) fn new(conv: &Convolution, input: &Type, filter: &Type, result: &Type) -> Self {
        let get_shape_and_strides = |array: &Type, axes: &Dims| -> (Dims, Dims) {
            let strides = row_major_strides(&array.shape);
            let present = axes.iter().map(|&axis| (array.shape[axis], strides[axis] * array.dtype.bytes()));
            present.chain(std::iter::repeat((1, 0))).take(2 + SPATIAL_RANK).unzip()
        };
        let (input_shape, input) = get_shape_and_strides(input, &conv.input_axes);
        let (filter_shape, filter) = get_shape_and_strides(filter, &conv.kernel_axes);
        let (result_shape, result) = get_shape_and_strides(result, &conv.output_axes);
        let unit = WindowAxis { size: 1, stride: 1, pad_low: 0, pad_high: 0, base_dilation: 1, window_dilation: 1 };
        let spatial = [2, 3, 4].map(|axis| SpatialAxis {
            classes: TapClasses::new(conv.window.get(axis - 2).unwrap_or(&unit), input_shape[axis], result_shape[axis]),
            output_len: result_shape[axis],
            tap_count: filter_shape[axis],
            input_stride: input[axis],
            filter_stride: filter[axis],
            result_stride: result[axis],
        });
        let group_count = conv.feature_groups * conv.batch_groups;
        let (batch_size, input_count, output_count) = (result_shape[0], filter_shape[1], filter_shape[0] / group_count);
        let group_stride = if conv.batch_groups > 1 { batch_size * input[0] } else { input_count * input[1] };
        let create_axis = |extent, input_stride, filter_stride, result_stride| NonSpatialAxis {
            extent,
            input_stride,
            filter_stride,
            result_stride,
        };
        let mut reduction_order = [0, 1, 2, 3];
        reduction_order.sort_by_key(|&axis| spatial.get(axis).map_or(filter[1], |axis| axis.filter_stride));
        Self {
            spatial,
            batch: create_axis(batch_size, input[0], 0, result[0]),
            groups: create_axis(group_count, group_stride, output_count * filter[0], output_count * result[1]),
            input_features: create_axis(input_count, input[1], filter[1], 0),
            output_features: create_axis(output_count, 0, filter[0], result[1]),
            reduction_order,
        }
    }

    /// The number of outputs for one batch element and one output feature.
    #[inline]
    pub fn count_positions(&self) -> usize {
        self.spatial.iter().map(|axis| axis.output_len).product()
    }

    /// The reduction size of one output, including the taps that fall on padding.
    pub fn compute_reduction_size(&self) -> usize {
        self.get_reduction_extents().iter().product()
    }

    /// The scalar multiply-adds for one batch element and one output feature.
    pub(super) fn count_multiply_adds_per_image(&self) -> usize {
        let count_along =
            |axis: &SpatialAxis| axis.classes.all.iter().map(|class| class.positions.count * class.taps.count).sum();
        self.spatial.iter().map(count_along).fold(self.input_features.extent, usize::saturating_mul)
    }

    #[inline]
    pub fn iter_regions(&self) -> impl Iterator<Item = OutputRegion<'_>> {
        let [first, second, third] = self.spatial.each_ref().map(|axis| &axis.classes.all);
        first.iter().flat_map(move |x| second.iter().flat_map(move |y| third.iter().map(move |z| [x, y, z])))
    }

    /// Whether some window has a tap on padding, or between the elements of a dilated input.
    pub fn skips_taps(&self) -> bool {
        self.spatial.iter().any(|axis| axis.classes.all.iter().any(|class| class.taps.count < axis.tap_count))
    }

    /// Whether each tap reads the input at some position in `rows` of the first spatial axis.
    pub fn uses_all_taps(&self, rows: &Range<usize>) -> bool {
        self.spatial.iter().enumerate().all(|(index, axis)| {
            let is_in_rows = |class: &&TapClass| index > 0 || axis.build_loop(class, rows).count > 0;
            let classes = axis.classes.all.iter().filter(is_in_rows);
            let is_used = |tap| classes.clone().any(|class| axis.uses_tap(class, tap));
            (0..axis.tap_count).all(is_used)
        })
    }

    /// The index along each spatial axis, and the offset in the filter, of each tap.
    pub fn iter_taps(&self) -> impl Iterator<Item = ([usize; SPATIAL_RANK], usize)> {
        let [first, second, third] = self.spatial.each_ref().map(|axis| axis.tap_count);
        (0..first * second * third).map(move |index| {
            let tap = [index / third / second, index / third % second, index % third];
            (tap, self.spatial.iter().zip(tap).map(|(axis, tap)| tap * axis.filter_stride).sum())
        })
    }

    /// Divides the reduction into blocks of at most `max_block_size` elements, in the filter's memory order.
    pub(super) fn split_reduction(&self, max_block_size: usize) -> Vec<ReductionBlock> {
        let extents = self.get_reduction_extents();
        let mut blocks = vec![extents.map(|extent| 0..extent)];
        let mut max_len = max_block_size;
        for axis in self.reduction_order {
            let len = AxisSplit::new(extents[axis], 1, extents[axis].div_ceil(max_len)).max_len();
            max_len = if len == extents[axis] { max_len / len } else { 1 };
            let mut split_blocks = Vec::new();
            for range in split_range(0..extents[axis], len) {
                for mut block in blocks.iter().cloned() {
                    block[axis] = range.clone();
                    split_blocks.push(block);
                }
            }
            blocks = split_blocks;
        }
        blocks
    }

    /// Drops unit loops and collapses contiguous ones.
    #[inline]
    pub fn build_reduction_nest(&self, region: OutputRegion<'_>, block: &ReductionBlock) -> ReductionNest {
        let mut nest =
            ReductionNest { input_offset: 0, filter_offset: 0, loops: [ReductionLoop::UNIT; SPATIAL_RANK + 1] };
        let mut loop_count = 0;
        for index in self.reduction_order {
            let range = &block[index];
            let next = if let Some(axis) = self.spatial.get(index) {
                let (class, classes) = (region[index], &axis.classes);
                let taps = class.taps.find_ordinals(classes.tap_step, range);
                nest.input_offset += (class.first_input + taps.start * classes.input_per_tap) * axis.input_stride;
                nest.filter_offset += (class.taps.first + taps.start * classes.tap_step) * axis.filter_stride;
                let a_stride = classes.input_per_tap * axis.input_stride;
                ReductionLoop { count: taps.len(), a_stride, b_stride: classes.tap_step * axis.filter_stride }
            } else {
                let NonSpatialAxis { input_stride, filter_stride, .. } = self.input_features;
                nest.input_offset += range.start * input_stride;
                nest.filter_offset += range.start * filter_stride;
                ReductionLoop { count: range.len(), a_stride: input_stride, b_stride: filter_stride }
            };
            let is_contiguous = |last: &ReductionLoop| {
                next.a_stride == last.count * last.a_stride && next.b_stride == last.count * last.b_stride
            };
            match (next.count, nest.loops[..loop_count].last_mut()) {
                (0, _) => {
                    nest.loops = [next, ReductionLoop::UNIT, ReductionLoop::UNIT, ReductionLoop::UNIT];
                    return nest;
                }
                (1, _) => {}
                (_, Some(last)) if is_contiguous(last) => last.count *= next.count,
                _ => {
                    nest.loops[loop_count] = next;
                    loop_count += 1;
                }
            }
        }
        nest
    }

    fn get_reduction_extents(&self) -> [usize; SPATIAL_RANK + 1] {
        let [first, second, third] = self.spatial.each_ref().map(|axis| axis.tap_count);
        [first, second, third, self.input_features.extent]
    }
}

/// A loop over evenly spaced outputs, with the byte offsets of the first in the input and the result.
#[derive(Clone, Copy)]
pub struct OutputLoop {
    pub count: usize,
    pub input_offset: usize,
    pub input_stride: usize,
    pub result_offset: usize,
    pub result_stride: usize,
}

impl OutputLoop {
    /// The offsets in the input and the result of each output.
    #[inline]
    pub fn iter_offsets(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count)
            .map(move |i| (self.input_offset + i * self.input_stride, self.result_offset + i * self.result_stride))
    }
}

impl SpatialAxis {
    /// Whether `tap` reads the input at the positions of `class`.
    pub fn uses_tap(&self, class: &TapClass, tap: usize) -> bool {
        !class.taps.find_ordinals(self.classes.tap_step, &(tap..tap + 1)).is_empty()
    }

    /// The loop over the positions of `class` that are in `range`. Input offsets are relative to `class.first_input`.
    #[inline]
    pub fn build_loop(&self, class: &TapClass, range: &Range<usize>) -> OutputLoop {
        let ordinals = class.positions.find_ordinals(self.classes.position_step, range);
        let input_stride = self.classes.input_per_position * self.input_stride;
        let result_stride = self.classes.position_step * self.result_stride;
        OutputLoop {
            count: ordinals.len(),
            input_offset: ordinals.start * input_stride,
            input_stride,
            result_offset: class.positions.first * self.result_stride + ordinals.start * result_stride,
            result_stride,
        }
    }
}

impl NonSpatialAxis {
    #[inline]
    pub fn build_loop(&self, range: &Range<usize>) -> OutputLoop {
        OutputLoop {
            count: range.len(),
            input_offset: range.start * self.input_stride,
            input_stride: self.input_stride,
            result_offset: range.start * self.result_stride,
            result_stride: self.result_stride,
        }
    }
}
