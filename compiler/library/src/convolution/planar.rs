//! The plan of a convolution that is vectorised over adjacent output positions, for filters with few output features.
//!
//! The filter is the microkernel's left operand, with a row for each output feature of a group; the input is its right.

use super::geometry::{ConvolutionGeometry, ReductionBlock};
use crate::microkernel::MicrokernelSpec;
use crate::partition::AxisSplit;

/// The largest reduction of one microkernel call, after which the accumulators are added to the result.
const MAX_REDUCTION_BLOCK_SIZE: usize = 1024;
/// The outputs of a plane that are completed before the next are started: 32 KiB of f32, the size of L1.
const BLOCK_OUTPUTS: usize = 8192;
/// Each input vector is an unaligned load, which takes as long as this many multiply-adds.
const UNALIGNED_LOAD_WORK: usize = 2;

#[derive(Clone, Debug)]
pub struct PlanarPlan {
    pub geometry: ConvolutionGeometry,
    pub spec: MicrokernelSpec,
    /// The spatial axis that is contiguous in both the input and the result.
    pub vector_axis: usize,
    pub reduction_blocks: Vec<ReductionBlock>,
    /// The batch by the groups by the first spatial axis, not yet partitioned.
    pub rows: AxisSplit,
    pub block_rows: usize,
    /// In vector multiply-adds.
    pub work: usize,
}

impl PlanarPlan {
    pub(super) fn new(geometry: ConvolutionGeometry, spec: MicrokernelSpec, vector_axis: usize) -> Self {
        let (plane_count, height) = (geometry.batch.extent * geometry.groups.extent, geometry.spatial[0].output_len);
        let input_vectors = geometry.count_multiply_adds_per_image() / (spec.vector_bytes / spec.word_bytes());
        Self {
            spec,
            vector_axis,
            reduction_blocks: geometry.split_reduction(MAX_REDUCTION_BLOCK_SIZE),
            rows: AxisSplit::new(plane_count * height, if vector_axis == 0 { spec.nr() } else { 1 }, 1),
            block_rows: BLOCK_OUTPUTS.div_ceil(geometry.count_positions() / height),
            work: input_vectors.saturating_mul(plane_count * geometry.output_features.extent.max(UNALIGNED_LOAD_WORK)),
            geometry,
        }
    }
}
