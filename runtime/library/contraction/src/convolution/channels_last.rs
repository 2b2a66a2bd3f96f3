//! Convolution that is vectorised over output features. The rows of a register tile are any pixels of one region.

use std::ops::Range;
use std::ptr::{null, null_mut};

use ferro_library::convolution::{ChannelsLastPlan, ConvolutionGeometry, OutputRegion, ReductionNest};
use ferro_library::microkernel::{MAX_MR, ReductionLoop};
use ferro_library::packing::RhsLayout;
use ferro_library::partition::{AxisSplit, split_range};
use ferro_system::{LibraryArgs, LibraryKernel, RowKernel, pool};

use super::skipped_taps::apply_non_finite_weights;
use crate::kernels::{KernelTable, MicrokernelArgs, Prefetch};
use crate::packing::{PanelGroup, split_into_panels};
use crate::parallel::run_partitions;

pub struct ChannelsLastConvolution {
    plan: ChannelsLastPlan,
    kernels: KernelTable,
    splits: [AxisSplit; 3],
}

impl ChannelsLastConvolution {
    pub fn new(plan: ChannelsLastPlan) -> Option<Self> {
        let mut kernels = KernelTable::new(plan.spec)?;
        if plan.is_depthwise {
            kernels.microkernels = kernels.lanewise.take()?.microkernels;
        }
        Some(Self { splits: plan.partitioning.compute_splits(pool::get_thread_count()), plan, kernels })
    }

    /// Completes `rows`, which `run_task` has computed.
    unsafe fn apply_skipped_taps(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        let ChannelsLastPlan { geometry, spec, filter, filter_stride, layout, .. } = &self.plan;
        let locate_weight = |offset: usize, group: usize, feature: usize| match *layout {
            RhsLayout::InPlace { .. } => offset + group * geometry.groups.filter_stride + feature * spec.word_bytes(),
            RhsLayout::Packed { word_count } => {
                let (column, panel) = (feature * spec.word_bytes(), feature / spec.nr() * spec.panel_bytes);
                let width =
                    (filter.n * spec.word_bytes() - panel).next_multiple_of(spec.vector_bytes).min(spec.panel_bytes);
                group * filter_stride + panel * word_count + offset / filter.k_stride * width + column - panel
            }
        };
        let filter_bytes = match layout {
            RhsLayout::InPlace { .. } => filter.k * filter.k_stride,
            RhsLayout::Packed { .. } => self.plan.filter_count * filter_stride,
        };
        for ranges in self.split_by_image(rows) {
            // SAFETY: the caller has computed `rows`, and has exclusive access to them.
            unsafe { apply_non_finite_weights(geometry, spec.result, args, ranges, filter_bytes, locate_weight) };
        }
    }

    unsafe fn run_task(&self, args: LibraryArgs<'_>, [rows, columns, blocks]: [Range<usize>; 3]) {
        let Self { plan, kernels, .. } = self;
        let (word_bytes, vector_bytes) = (plan.spec.word_bytes(), plan.spec.vector_bytes);
        for rows in split_range(rows, plan.block_rows) {
            let images = self.split_by_image(rows);
            for columns in split_range(columns.clone(), plan.nc) {
                let span = columns.start * word_bytes..columns.end * word_bytes;
                for (block_index, block) in plan.reduction_blocks[blocks.clone()].iter().enumerate() {
                    for region in plan.geometry.iter_regions() {
                        let nest = plan.geometry.build_reduction_nest(region, block);
                        if block_index > 0 && nest.is_empty() {
                            continue;
                        }
                        for panels in split_into_panels(&kernels.microkernels, vector_bytes, plan.layout, span.clone())
                        {
                            let tile = self.create_empty_tile(args, &nest, &panels, block_index > 0);
                            // SAFETY: every tap of `region` is within the input, and only this task writes `rows`.
                            unsafe { self.run_region(args, tile, &panels, region, nest.input_offset, &images) };
                        }
                    }
                }
            }
        }
    }

    /// Splits `rows` into ranges of the batch and the first spatial axis: the end of one image, full images, and the start
    /// of another.
    fn split_by_image(&self, rows: Range<usize>) -> [[Range<usize>; 2]; 3] {
        let height = self.plan.geometry.spatial[0].output_len;
        let (first, last) = (rows.start / height, rows.end / height);
        let (top, bottom) = (rows.start % height, rows.end % height);
        if first == last {
            return [[first..first + 1, top..bottom], [0..0, 0..0], [0..0, 0..0]];
        }
        let first_full = rows.start.div_ceil(height);
        [[first..first_full, top..height], [first_full..last, 0..height], [last..rows.end.div_ceil(height), 0..bottom]]
    }

    fn create_empty_tile(
        &self,
        args: LibraryArgs<'_>,
        nest: &ReductionNest,
        panels: &PanelGroup<'_>,
        accumulate: bool,
    ) -> MicrokernelArgs {
        let to_panel_offset = |offset: usize| match self.plan.layout {
            RhsLayout::InPlace { .. } => offset,
            RhsLayout::Packed { .. } => offset / self.plan.filter.k_stride * panels.row_stride,
        };
        MicrokernelArgs {
            a: [null(); MAX_MR],
            c: [null_mut(); MAX_MR],
            row_count: 0,
            b: args.get::<u8>(1).wrapping_add(panels.b_offset + to_panel_offset(nest.filter_offset)),
            panel_count: panels.panel_count,
            panel_stride: panels.panel_stride,
            tail_bytes: panels.tail_bytes,
            loops: nest.loops.map(|axis| ReductionLoop { b_stride: to_panel_offset(axis.b_stride), ..axis }),
            compensation: null(),
            prefetch: Prefetch::for_streaming(1),
            accumulate,
        }
    }

    /// Collects the pixels of `region` in `images` into tiles, in the input's memory order, and runs each tile.
    unsafe fn run_region(
        &self,
        args: LibraryArgs<'_>,
        mut tile: MicrokernelArgs,
        panels: &PanelGroup<'_>,
        region: OutputRegion<'_>,
        input_offset: usize,
        images: &[[Range<usize>; 2]],
    ) {
        let ConvolutionGeometry { spatial, batch, .. } = &self.plan.geometry;
        let input =
            args.get::<u8>(0).wrapping_add(input_offset + if self.plan.is_depthwise { panels.c_offset } else { 0 });
        let result = args.get::<u8>(2).wrapping_add(panels.c_offset);
        let (mut row_count, max_mr) = (0, panels.microkernels.max_mr.min(MAX_MR));
        for [images, rows] in images.iter().filter(|[images, _]| !images.is_empty()) {
            let build_full_loop = |axis: usize| spatial[axis].build_loop(region[axis], &(0..spatial[axis].output_len));
            let mut loops = [
                batch.build_loop(images),
                spatial[0].build_loop(region[0], rows),
                build_full_loop(1),
                build_full_loop(2),
            ];
            loops.sort_unstable_by_key(|axis| if axis.count == 1 { usize::MAX } else { axis.input_stride });
            let [inner, second, third, outer] = loops;
            for (a3, c3) in outer.iter_offsets() {
                for (a2, c2) in third.iter_offsets() {
                    for (a1, c1) in second.iter_offsets() {
                        let (input, result) = (input.wrapping_add(a3 + a2 + a1), result.wrapping_add(c3 + c2 + c1));
                        for (a0, c0) in inner.iter_offsets() {
                            (tile.a[row_count], tile.c[row_count]) = (input.wrapping_add(a0), result.wrapping_add(c0));
                            row_count += 1;
                            if row_count == max_mr {
                                // SAFETY: the first `row_count` rows of `tile` address pixels of `region`.
                                unsafe { self.run_groups(&mut tile, std::mem::take(&mut row_count), panels) };
                            }
                        }
                    }
                }
            }
        }
        if row_count > 0 {
            // SAFETY: the first `row_count` rows of `tile` address pixels of `region`.
            unsafe { self.run_groups(&mut tile, row_count, panels) };
        }
    }

    /// Runs the first `row_count` rows of `tile` for each group. It clobbers `tile.a` and `tile.c`.
    #[inline]
    unsafe fn run_groups(&self, tile: &mut MicrokernelArgs, row_count: usize, panels: &PanelGroup<'_>) {
        let (groups, first_filter) = (&self.plan.geometry.groups, tile.b);
        tile.row_count = row_count;
        for group in 0..self.plan.filter_count {
            if group > 0 {
                tile.a = tile.a.map(|row| row.wrapping_add(groups.input_stride));
                tile.c = tile.c.map(|row| row.wrapping_add(groups.result_stride));
                tile.b = tile.b.wrapping_add(self.plan.filter_stride);
            }
            // SAFETY: `tile` is valid for the first group, and the others follow at these strides.
            unsafe { panels.microkernels.run(tile) };
        }
        tile.b = first_filter;
    }
}

impl LibraryKernel for ChannelsLastConvolution {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let result_len = self.splits[0].len * self.plan.row_len;
        // SAFETY: `args` are the planned arrays, the partitions cover each result once, and the accumulator has the
        // result's type.
        unsafe {
            run_partitions(&self.kernels, args, result_len, &self.splits, |args, ranges, _| {
                self.run_task(args, ranges)
            });
            self.apply_skipped_taps(args, 0..self.splits[0].len);
        }
    }

    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        self.plan.row_split.is_some().then_some(self)
    }
}

impl RowKernel for ChannelsLastConvolution {
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>) {
        // SAFETY: a task accesses only `rows` of the result, and the input elements under their windows.
        unsafe {
            self.run_task(args, [rows.clone(), 0..self.plan.filter.n, 0..self.plan.reduction_blocks.len()]);
            self.apply_skipped_taps(args, rows);
        }
    }
}
