//! The plan of a 3 by 3 convolution by Winograd's minimal filtering algorithm (Lavin and Gray, 2016).
//!
//! The result is divided into square *tiles*. The input under a tile and the filter are each transformed to a grid of
//! *points*. Each point is one matmul of the tiles by the features, and the inverse transform gives the results.

use ferro_ir::{Convolution, DType, Precision, Type, WindowAxis, select_dims};
use ferro_target::CpuInfo;

use super::ChannelsLastPlan;
use crate::RowSplit;
use crate::packing::{MAX_PACKED_BYTES, RhsMatrix};
use crate::partition::{AxisSplit, SplitPolicy, TaskPartitioning, TaskSpace};

pub const MAX_TILE_POINTS: usize = WinogradTile::Size4.count_points();
const FILTER_TAPS: usize = 9;
/// The features of a point are summed in one block, so their number bounds the rounding error.
const MAX_INPUT_FEATURES: usize = 2048;
/// The tiles that are transformed together: enough that reading the filter again for each block is hidden by the arithmetic.
const BLOCK_TILES: usize = 24;
/// The cycles to transform one vector of one point, with its load and store.
const TRANSFORM_CYCLES: f64 = 4.0;
/// The bytes of a transformed filter that one core reads from memory in a cycle, and that it computes and writes.
const FILTER_READ_BYTES_PER_CYCLE: f64 = 6.0;
const FILTER_WRITE_BYTES_PER_CYCLE: f64 = 2.0;
/// The direct sum is more accurate, so it is kept unless its estimated time is greater by this factor.
const MIN_SPEEDUP: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WinogradTile {
    /// F(2x2, 3x3), with 4/9 of the multiplications.
    Size2,
    /// F(4x4, 3x3), with a quarter.
    Size4,
}

impl WinogradTile {
    /// The results along each side. The input and the points have two more.
    pub const fn get_size(self) -> usize {
        match self {
            Self::Size2 => 2,
            Self::Size4 => 4,
        }
    }

    pub const fn count_points(self) -> usize {
        (self.get_size() + 2).pow(2)
    }

    /// The transform of `filter`, whose rows are the taps by the input features. Its rows are the points by the features.
    pub fn get_transformed_filter(self, filter: &RhsMatrix) -> RhsMatrix {
        RhsMatrix { k: filter.k / FILTER_TAPS * self.count_points(), ..*filter }
    }
}

/// The input and the result are dense, with the axes batch, height, width and features.
#[derive(Clone, Debug)]
pub struct WinogradPlan {
    pub tile: WinogradTile,
    /// Computes an image again if any of its results is not finite, since the transforms would spread an infinity over
    /// its tile as NaN. Its packing step writes both forms of the filter.
    pub direct: ChannelsLastPlan,
    /// For the height and then the width.
    pub input_extents: [usize; 2],
    pub pad_low: [i64; 2],
    pub tile_counts: [usize; 2],
    pub block_tiles: usize,
    /// The tiles of all images, and the output features.
    pub partitioning: TaskPartitioning,
    /// A row is an image.
    pub row_split: Option<RowSplit>,
}

/// The fastest tile, if the convolution permits the algorithm and it is faster than the direct sum.
pub(super) fn choose_tile(
    cpu: &CpuInfo,
    conv: &Convolution,
    types: &[Type; 3],
    reuses_filter: bool,
) -> Option<WinogradTile> {
    let [input, _, result] = types;
    let is_dense_window = |axis: &WindowAxis| {
        *axis == WindowAxis { size: 3, pad_low: axis.pad_low, pad_high: axis.pad_high, ..WindowAxis::UNIT }
    };
    let is_supported = result.dtype == DType::F32
        && conv.precision != Precision::Full
        && conv.feature_groups * conv.batch_groups == 1
        && [&conv.input_axes, &conv.output_axes].iter().all(|axes| axes[..] == [0, 3, 1, 2])
        && conv.window.iter().all(is_dense_window)
        && input.shape[3] <= MAX_INPUT_FEATURES;
    let (true, &[batch, height, width, outputs]) = (is_supported, &result.shape[..]) else { return None };
    let lanes = cpu.isa.vector_bytes() / 4;
    let (inputs, output_vectors) = (input.shape[3], outputs.div_ceil(lanes));
    // A core issues two multiply-adds in a cycle.
    let cycles_per_point = (inputs * output_vectors) as f64 / 2.0;
    let get_filter_bytes = |point_count: usize| (point_count * inputs * output_vectors * lanes * 4) as f64;
    let estimate_cycles = |tile: WinogradTile| {
        let tile_count = batch * height.div_ceil(tile.get_size()) * width.div_ceil(tile.get_size());
        let filter_bytes = get_filter_bytes(tile.count_points());
        let point_count = (tile_count * tile.count_points()) as f64;
        (point_count * cycles_per_point).max(filter_bytes / FILTER_READ_BYTES_PER_CYCLE)
            + point_count * (inputs.div_ceil(lanes) + output_vectors) as f64 * TRANSFORM_CYCLES
            + if reuses_filter { 0.0 } else { filter_bytes / FILTER_WRITE_BYTES_PER_CYCLE }
    };
    let direct_cycles = (batch * height * width * FILTER_TAPS) as f64 * cycles_per_point;
    [WinogradTile::Size2, WinogradTile::Size4]
        .into_iter()
        .filter(|tile| get_filter_bytes(tile.count_points() + FILTER_TAPS) <= MAX_PACKED_BYTES as f64)
        .filter(|&tile| estimate_cycles(tile) * MIN_SPEEDUP <= direct_cycles)
        .min_by(|&a, &b| estimate_cycles(a).total_cmp(&estimate_cycles(b)))
}

impl WinogradPlan {
    pub(super) fn new(direct: ChannelsLastPlan, tile: WinogradTile, conv: &Convolution, input: &Type) -> Self {
        let (geometry, spec) = (&direct.geometry, &direct.spec);
        let (batch_size, outputs) = (geometry.batch.extent, geometry.output_features.extent);
        let tile_counts = [0, 1].map(|axis| geometry.spatial[axis].output_len.div_ceil(tile.get_size()));
        let image_tiles = tile_counts[0] * tile_counts[1];
        let transformed = tile.get_transformed_filter(&direct.filter);
        let work =
            (batch_size * image_tiles).saturating_mul(transformed.compute_packed_bytes(spec) / spec.vector_bytes);
        // Tasks that share tiles each transform them, and tasks that share features each read their filter.
        let space = TaskSpace {
            axes: [(batch_size * image_tiles, 1), (outputs, spec.nr()), (1, 1)]
                .map(|(len, grain)| AxisSplit::new(len, grain, 1)),
            weights: [3, 1, 0],
            batch_size,
            policy: SplitPolicy::Convolution,
        };
        let preferred_block_rows = BLOCK_TILES.div_ceil(image_tiles);
        let has_row_split = batch_size > preferred_block_rows && transformed.fits_l2(spec, 1);
        let input_extents = select_dims(&input.shape, &conv.input_axes[2..]);
        Self {
            tile,
            input_extents: [input_extents[0], input_extents[1]],
            pad_low: [conv.window[0].pad_low, conv.window[1].pad_low],
            tile_counts,
            block_tiles: BLOCK_TILES,
            partitioning: TaskPartitioning::new(space, work, 1, usize::MAX),
            row_split: has_row_split.then_some(RowSplit { row_count: batch_size, preferred_block_rows }),
            direct,
        }
    }
}
