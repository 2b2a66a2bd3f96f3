//! Convolution by Winograd's algorithm. A block of tiles is transformed once, and then multiplied by each panel of the filter.

use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferro_library::convolution::{ConvolutionGeometry, MAX_TILE_POINTS, WinogradPlan};
use ferro_library::packing::RhsLayout;
use ferro_library::partition::{AxisSplit, split_range};
use ferro_simd::{CACHE_LINE_BYTES, MAX_LANES};
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool};

use super::ChannelsLastConvolution;
use crate::kernels::{InputArgs, KernelTable, OutputArgs, WinogradKernels};
use crate::macrokernel::{NextBlock, RhsBlock, RowView, run_macrokernel};

pub struct WinogradConvolution {
    plan: WinogradPlan,
    kernels: KernelTable,
    transforms: WinogradKernels,
    direct: ChannelsLastConvolution,
    splits: [AxisSplit; 3],
}

/// A tile's image, and the row and the column of its first result.
#[derive(Clone, Copy)]
struct TileOrigin {
    image: usize,
    position: [usize; 2],
}

/// A matrix for each point, with a row for each tile of a block.
#[derive(Clone, Copy)]
struct PointMatrices {
    rows: RowView,
    point_stride: usize,
}

impl PointMatrices {
    /// An odd number of cache lines between points spreads the accesses of a transform over the cache's sets.
    fn compute_point_stride(tile_count: usize, row_stride: usize) -> usize {
        ((tile_count * row_stride).div_ceil(CACHE_LINE_BYTES) | 1) * CACHE_LINE_BYTES
    }

    fn get_matrix(self, point: usize) -> RowView {
        self.rows.offset_by(0, point * self.point_stride)
    }
}

impl WinogradConvolution {
    pub fn new(plan: WinogradPlan) -> Option<Self> {
        Some(Self {
            kernels: KernelTable::new(plan.direct.spec)?,
            transforms: WinogradKernels::new(plan.direct.spec.isa, plan.tile),
            direct: ChannelsLastConvolution::new(plan.direct.clone())?,
            splits: plan.partitioning.compute_splits(pool::get_thread_count()),
            plan,
        })
    }

    /// Computes `columns` of `tiles`, and calls `report` with the image of each tile that has a non-finite result.
    unsafe fn run_task(
        &self,
        args: LibraryArgs<'_>,
        tiles: Range<usize>,
        columns: Range<usize>,
        report: &mut dyn FnMut(usize),
    ) {
        let (plan, spec) = (&self.plan, &self.kernels.spec);
        let feature_bytes = plan.direct.geometry.input_features.extent * size_of::<f32>();
        let blocks = AxisSplit::new(tiles.len(), 2, (tiles.len() / plan.block_tiles).max(1));
        let block_len = blocks.max_len();
        // Rows that are an odd number of cache lines apart do not share a set.
        let row_strides = [PointMatrices::compute_point_stride(1, feature_bytes), spec.panel_bytes];
        let point_strides = row_strides.map(|row_stride| PointMatrices::compute_point_stride(block_len, row_stride));
        let (_scratch, [inputs, products, zeros, discarded, checks]) = Scratch::with_buffers([
            plan.tile.count_points() * point_strides[0],
            plan.tile.count_points() * point_strides[1],
            feature_bytes,
            spec.panel_bytes,
            block_len * size_of::<[f32; MAX_LANES]>(),
        ]);
        let [inputs, products] = [(inputs, 0), (products, 1)].map(|(start, index)| PointMatrices {
            rows: RowView { start, row_stride: row_strides[index] },
            point_stride: point_strides[index],
        });
        let checks = checks.cast::<[f32; MAX_LANES]>();
        let mut origins = Vec::with_capacity(block_len);
        for block in (0..blocks.partition_count).map(|index| blocks.get_range(index)) {
            origins.clear();
            origins.extend(block.map(|index| self.locate_tile(tiles.start + index)));
            // SAFETY: the scratch buffers hold `block_len` tiles, and the tiles and `columns` are within the planned arrays.
            unsafe {
                zeros.write_bytes(0, feature_bytes);
                checks.write_bytes(0, origins.len());
                for (index, &origin) in origins.iter().enumerate() {
                    let (pixels, target) =
                        (self.locate_inputs(args, origin, zeros), inputs.rows.offset_by(index, 0).start);
                    let point_stride = inputs.point_stride;
                    (self.transforms.transform_input)(&InputArgs {
                        pixels,
                        bytes: feature_bytes,
                        target,
                        point_stride,
                    });
                }
                for panel in split_range(columns.clone(), spec.nr()) {
                    self.multiply_points(args, inputs, origins.len(), &panel, products);
                    for (index, &origin) in origins.iter().enumerate() {
                        (self.transforms.transform_output)(&OutputArgs {
                            source: products.rows.offset_by(index, 0).start,
                            point_stride: products.point_stride,
                            pixels: self.locate_results(args, origin, panel.start, discarded),
                            bytes: panel.len() * size_of::<f32>(),
                            check: checks.add(index).cast(),
                        });
                    }
                }
                for (index, origin) in origins.iter().enumerate() {
                    if checks.add(index).read().iter().any(|lane| lane.is_nan()) {
                        report(origin.image);
                    }
                }
            }
        }
    }

    fn locate_tile(&self, index: usize) -> TileOrigin {
        let [row_count, column_count] = self.plan.tile_counts;
        let position = [index / column_count % row_count, index % column_count];
        TileOrigin {
            image: index / column_count / row_count,
            position: position.map(|tile| tile * self.plan.tile.get_size()),
        }
    }

    /// The features of each pixel under a tile; `zeros` for one in the padding.
    fn locate_inputs(
        &self,
        args: LibraryArgs<'_>,
        origin: TileOrigin,
        zeros: *const u8,
    ) -> [*const u8; MAX_TILE_POINTS] {
        let WinogradPlan { tile, input_extents: [height, width], pad_low, .. } = self.plan;
        let pixel_bytes = self.plan.direct.geometry.input_features.extent * size_of::<f32>();
        let [top, left] = [0, 1].map(|axis| (origin.position[axis] as i64 - pad_low[axis]) as usize);
        let (side, mut pixels) = (tile.get_size() + 2, [null(); MAX_TILE_POINTS]);
        for (y, row) in (0..side).map(|y| (y, top.wrapping_add(y))) {
            for (x, column) in (0..side).map(|x| (x, left.wrapping_add(x))) {
                pixels[y * side + x] = match row < height && column < width {
                    true => {
                        args.get::<u8>(0).wrapping_add(((origin.image * height + row) * width + column) * pixel_bytes)
                    }
                    false => zeros,
                };
            }
        }
        pixels
    }

    /// The output feature `feature` of each result of a tile; `discarded` for one outside the image.
    fn locate_results(
        &self,
        args: LibraryArgs<'_>,
        TileOrigin { image, position: [top, left] }: TileOrigin,
        feature: usize,
        discarded: *mut u8,
    ) -> [*mut u8; MAX_TILE_POINTS] {
        let ConvolutionGeometry { spatial, output_features, .. } = &self.plan.direct.geometry;
        let (height, width, side) = (spatial[0].output_len, spatial[1].output_len, self.plan.tile.get_size());
        let mut pixels = [discarded; MAX_TILE_POINTS];
        for y in 0..side.min(height - top) {
            for x in 0..side.min(width - left) {
                let pixel = (image * height + top + y) * width + left + x;
                pixels[y * side + x] = args.get::<f32>(2).wrapping_add(pixel * output_features.extent + feature).cast();
            }
        }
        pixels
    }

    /// Multiplies the matrix of each point by its rows of one panel, which are consecutive in the transformed filter.
    unsafe fn multiply_points(
        &self,
        args: LibraryArgs<'_>,
        inputs: PointMatrices,
        tile_count: usize,
        panel: &Range<usize>,
        products: PointMatrices,
    ) {
        let (direct, spec, point_count) = (&self.plan.direct, &self.kernels.spec, self.plan.tile.count_points());
        let (feature_count, word_bytes) = (direct.geometry.input_features.extent, spec.word_bytes());
        let mut rhs = RhsBlock {
            start: args.get::<u8>(1).wrapping_add(direct.filter.compute_packed_bytes(spec)),
            layout: RhsLayout::Packed { word_count: point_count * feature_count },
            span: panel.start * word_bytes..(panel.end * word_bytes).next_multiple_of(spec.vector_bytes),
            words: 0..0,
            compensation: null_mut(),
            next: Some(NextBlock { distance: feature_count * spec.panel_bytes, first_row: 0, row_count: tile_count }),
        };
        for point in 0..point_count {
            rhs.words = point * feature_count..(point + 1) * feature_count;
            let (lhs, result) = ((inputs.get_matrix(point), word_bytes), products.get_matrix(point));
            // SAFETY: both matrices have `tile_count` rows, and a row of `products` holds a panel.
            unsafe { run_macrokernel(&self.kernels, lhs, tile_count, &rhs, result, false) };
        }
    }

    unsafe fn recompute_image(&self, args: LibraryArgs<'_>, image: usize) {
        let height = self.plan.direct.geometry.spatial[0].output_len;
        // SAFETY: the caller has exclusive access to the results of `image`, and the packed filter starts with the direct form.
        unsafe { self.direct.run_rows(args, image * height..(image + 1) * height) }
    }
}

impl LibraryKernel for WinogradConvolution {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let [tiles, columns, _] = &self.splits;
        let is_non_finite = Vec::from_iter((0..self.plan.direct.geometry.batch.extent).map(|_| AtomicBool::new(false)));
        pool::parallel_for(tiles.partition_count * columns.partition_count, &|task| {
            let (tiles, columns) =
                (tiles.get_range(task / columns.partition_count), columns.get_range(task % columns.partition_count));
            // SAFETY: `args` are the planned arrays, and the tasks cover each result once.
            unsafe { self.run_task(args, tiles, columns, &mut |image| is_non_finite[image].store(true, Relaxed)) };
        });
        let images = Vec::from_iter((0..is_non_finite.len()).filter(|&image| is_non_finite[image].load(Relaxed)));
        if !images.is_empty() {
            // SAFETY: each task has a different image.
            pool::parallel_for(images.len(), &|task| unsafe { self.recompute_image(args, images[task]) });
        }
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        self.plan.row_split.is_some().then_some(self)
    }
}

impl RowKernel for WinogradConvolution {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, images: Range<usize>) {
        let image_tiles: usize = self.plan.tile_counts.iter().product();
        let (tiles, mut non_finite) = (images.start * image_tiles..images.end * image_tiles, Vec::new());
        // SAFETY: both calls access only `images` of the input and of the result.
        unsafe {
            self.run_task(args, tiles, 0..self.plan.direct.filter.n, &mut |image| non_finite.push(image));
            non_finite.dedup();
            non_finite.into_iter().for_each(|image| self.recompute_image(args, image));
        }
    }
}
