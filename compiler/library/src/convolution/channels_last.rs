//! The plan of a convolution that is vectorised over output features, as an implicit GEMM.
//!
//! The filter is the right operand, with a row for each element of the reduction and a column for each output feature. In
//! a depthwise convolution the columns are the groups, and the microkernel multiplies lane by lane.

use super::geometry::{ConvolutionGeometry, ReductionBlock};
use crate::RowSplit;
use crate::matmul::gemm::MC;
use crate::microkernel::{MAX_MR, MicrokernelSpec};
use crate::packing::{MAX_PACKED_BYTES, PackingPlan, RhsLayout, RhsMatrix};
use crate::partition::{AxisSplit, MAX_PARTIAL_RESULT_BYTES, SplitPolicy, TaskPartitioning, TaskSpace};

/// The largest reduction of one microkernel call: a 3 by 3 window of 128 features.
const MAX_KC: usize = 1152;
/// The limits of the sizes that are derived from the cache size: a depthwise `kc`, and the pixels in a block of rows.
const MIN_DEPTHWISE_KC: usize = 64;
const MAX_DEPTHWISE_KC: usize = 1024;
const MIN_BLOCK_PIXELS: usize = 512;
const MAX_BLOCK_PIXELS: usize = 4096;
/// The output pixels that amortise packing a filter for a single call.
const MIN_PACKING_PIXELS: usize = 1024;
/// Storing a vector of results costs about as much as this many multiply-adds.
const STORE_WORK: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FilterUse {
    Once,
    /// One packing of the filter would serve many calls.
    Reused,
    AlwaysPacked,
}

#[derive(Clone, Debug)]
pub struct ChannelsLastPlan {
    pub geometry: ConvolutionGeometry,
    pub spec: MicrokernelSpec,
    pub is_depthwise: bool,
    /// The filter of one group, or of all groups if `is_depthwise`.
    pub filter: RhsMatrix,
    pub filter_count: usize,
    /// The bytes from one group's filter to the next, in `layout`.
    pub filter_stride: usize,
    pub layout: RhsLayout,
    pub reduction_blocks: Vec<ReductionBlock>,
    pub block_rows: usize,
    pub nc: usize,
    /// The number of results in a row.
    pub row_len: usize,
    pub packing: Option<PackingPlan>,
    /// The rows (the batch by the first spatial axis), the columns, and the reduction blocks.
    pub partitioning: TaskPartitioning,
    pub row_split: Option<RowSplit>,
}

impl ChannelsLastPlan {
    pub(super) fn new(geometry: ConvolutionGeometry, spec: MicrokernelSpec, filter_use: FilterUse) -> Self {
        let ConvolutionGeometry { groups, output_features, batch, .. } = geometry;
        let word_bytes = spec.word_bytes();
        let is_depthwise = groups.extent > 1 && output_features.extent == 1 && groups.input_stride == word_bytes;
        let feature_count = groups.extent * output_features.extent;
        let (filter_count, n) = if is_depthwise { (1, feature_count) } else { (groups.extent, output_features.extent) };
        let k = geometry.compute_reduction_size();
        let filter = RhsMatrix { k, n, k_stride: feature_count * word_bytes, n_stride: word_bytes };
        let height = geometry.spatial[0].output_len;
        let (row_count, row_pixels) = (batch.extent * height, geometry.count_positions() / height);
        let (pixel_count, row_len) = (row_count * row_pixels, row_pixels * feature_count);

        let packed_bytes = filter.compute_packed_bytes(&spec);
        let is_packed = filter_use == FilterUse::AlwaysPacked
            || !is_depthwise
                && filter.k_stride > spec.panel_bytes
                && k * filter.k_stride > spec.block_bytes
                && (filter_use == FilterUse::Reused || pixel_count >= MIN_PACKING_PIXELS)
                && filter_count * packed_bytes <= MAX_PACKED_BYTES;
        let offsets = (0..filter_count).map(|group| group * groups.filter_stride);
        let packing = is_packed.then(|| PackingPlan::new(spec, filter, offsets.collect()));
        let (layout, filter_stride) = match is_packed {
            true => (RhsLayout::Packed { word_count: k }, packed_bytes),
            false => (RhsLayout::InPlace { row_stride: filter.k_stride }, groups.filter_stride),
        };

        // A lanewise microkernel reuses nothing within a block, so a block of both operands must stay in cache for the
        // next region.
        let kc = match is_depthwise {
            true => (spec.block_bytes / 4 / filter.k_stride).clamp(MIN_DEPTHWISE_KC, MAX_DEPTHWISE_KC),
            false => MAX_KC,
        };
        let reduction_blocks = geometry.split_reduction(kc);
        let max_nc = (spec.block_bytes / k.min(kc) / word_bytes).max(spec.nr());
        let nc = AxisSplit::new(n, spec.nr(), n.div_ceil(max_nc)).max_len();
        let pixel_bytes = feature_count.max(groups.extent * geometry.input_features.extent) * word_bytes;
        let block_pixels = (spec.block_bytes / 2 / pixel_bytes).clamp(MIN_BLOCK_PIXELS, MAX_BLOCK_PIXELS);
        let block_rows = match block_pixels.div_ceil(row_pixels) {
            rows if rows >= height => rows / height * height,
            rows => rows,
        };

        let pixel_vectors = filter_count * (n * word_bytes).div_ceil(spec.vector_bytes);
        let work = (geometry.count_multiply_adds_per_image() + STORE_WORK * geometry.count_positions())
            .saturating_mul(batch.extent * pixel_vectors)
            .saturating_mul(1 + usize::from(is_depthwise));
        let (block_count, result_bytes) = (reduction_blocks.len(), row_count * row_len * word_bytes);
        let may_split_reduction = result_bytes <= MAX_PARTIAL_RESULT_BYTES && k > 2 * pixel_count;
        let space = TaskSpace {
            axes: [(row_count, 1), (n, spec.nr()), (block_count, 1)].map(|(len, grain)| AxisSplit::new(len, grain, 1)),
            weights: [4 * row_pixels, 2, usize::from(may_split_reduction) * k / block_count],
            batch_size: batch.extent,
            policy: SplitPolicy::Convolution,
        };
        let partitioning = TaskPartitioning::new(space, work, k, result_bytes);

        let row_bytes = row_len * spec.result_bytes;
        let has_contiguous_rows = (height == 1 || geometry.spatial[0].result_stride == row_bytes)
            && (batch.extent == 1 || batch.result_stride == height * row_bytes);
        let has_row_split = has_contiguous_rows
            && filter.fits_l2(&spec, filter_count)
            && partitioning.reference[2].partition_count == 1;
        // A region at the left or right border has one pixel in each row, so it takes `MAX_MR` rows to fill a tile.
        let min_rows = if geometry.iter_regions().nth(1).is_some() { MAX_MR } else { 1 };
        let preferred_block = min_rows.max(MC.div_ceil(row_pixels));
        Self {
            geometry,
            spec,
            is_depthwise,
            filter,
            filter_count,
            filter_stride,
            layout,
            reduction_blocks,
            block_rows,
            nc,
            row_len,
            packing,
            partitioning,
            row_split: has_row_split.then_some(RowSplit { row_count, preferred_block_rows: preferred_block }),
        }
    }
}
