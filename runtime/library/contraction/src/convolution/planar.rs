//! Convolution that is vectorised over adjacent output positions. The rows of a register tile are output features.

use std::array::from_fn;
use std::ops::Range;

use ferro_library::convolution::{ConvolutionGeometry, OutputLoop, PlanarPlan, ReductionNest, SPATIAL_RANK};
use ferro_library::microkernel::ReductionLoop;
use ferro_library::packing::RhsLayout;
use ferro_library::partition::{AxisSplit, count_tasks, split_range};
use ferro_system::{LibraryArgs, LibraryKernel, pool};

use super::skipped_taps::apply_non_finite_weights;
use crate::kernels::{KernelTable, MicrokernelArgs, Prefetch};
use crate::packing::split_into_panels;
use crate::parallel::split_by_matrix;

pub struct PlanarConvolution {
    plan: PlanarPlan,
    kernels: KernelTable,
    rows: AxisSplit,
}

impl PlanarConvolution {
    pub fn new(plan: PlanarPlan) -> Option<Self> {
        let rows = AxisSplit::new(plan.rows.len, plan.rows.grain, count_tasks(plan.work, pool::get_thread_count()));
        Some(Self { kernels: KernelTable::new(plan.spec)?, plan, rows })
    }

    /// Computes `rows` of the first spatial axis, for the batch element and the group that `plane` indexes.
    unsafe fn run_block(&self, args: LibraryArgs<'_>, plane: usize, rows: Range<usize>) {
        let geometry = &self.plan.geometry;
        let ConvolutionGeometry { spatial, batch, groups, .. } = geometry;
        let (image, group) = (plane / groups.extent, plane % groups.extent);
        let input = args.get::<u8>(0).wrapping_add(image * batch.input_stride + group * groups.input_stride);
        let filter = args.get::<u8>(1).wrapping_add(group * groups.filter_stride);
        let result = args.get::<u8>(2).wrapping_add(image * batch.result_stride + group * groups.result_stride);
        for region in geometry.iter_regions() {
            let mut loops: [OutputLoop; SPATIAL_RANK] = from_fn(|axis| {
                spatial[axis]
                    .build_loop(region[axis], &if axis == 0 { rows.clone() } else { 0..spatial[axis].output_len })
            });
            if loops[0].count == 0 {
                continue;
            }
            loops.swap(self.plan.vector_axis, SPATIAL_RANK - 1);
            for (block_index, block) in self.plan.reduction_blocks.iter().enumerate() {
                let nest = geometry.build_reduction_nest(region, block);
                if block_index == 0 || !nest.is_empty() {
                    // SAFETY: every tap of `region` is within the input, and only this task writes `rows`.
                    unsafe { self.run_region([input, filter, result], &nest, loops, block_index > 0) };
                }
            }
        }
    }

    unsafe fn run_region(
        &self,
        [input, filter, result]: [*mut u8; 3],
        nest: &ReductionNest,
        [outer, inner, vectorized]: [OutputLoop; SPATIAL_RANK],
        accumulate: bool,
    ) {
        let (spec, features) = (&self.plan.spec, self.plan.geometry.output_features);
        let (layout, span) = (RhsLayout::InPlace { row_stride: 0 }, 0..vectorized.count * spec.word_bytes());
        for panels in split_into_panels(&self.kernels.microkernels, spec.vector_bytes, layout, span) {
            let input = input.wrapping_add(nest.input_offset + vectorized.input_offset + panels.b_offset);
            let result = result.wrapping_add(vectorized.result_offset + panels.c_offset);
            let mut tile = MicrokernelArgs {
                a: from_fn(|row| filter.wrapping_add(nest.filter_offset + row * features.filter_stride).cast_const()),
                c: from_fn(|_| result),
                row_count: features.extent,
                b: input,
                panel_count: panels.panel_count,
                panel_stride: panels.panel_stride,
                tail_bytes: panels.tail_bytes,
                loops: nest.loops.map(|axis| ReductionLoop {
                    a_stride: axis.b_stride,
                    b_stride: axis.a_stride,
                    ..axis
                }),
                compensation: std::ptr::null(),
                prefetch: Prefetch::for_streaming(features.extent),
                accumulate,
            };
            for (outer_input, outer_result) in outer.iter_offsets() {
                for (inner_input, inner_result) in inner.iter_offsets() {
                    tile.b = input.wrapping_add(outer_input + inner_input);
                    tile.c =
                        from_fn(|row| result.wrapping_add(outer_result + inner_result + row * features.result_stride));
                    // SAFETY: the loops are within the arrays, and a planar plan has at most `max_mr` output features.
                    unsafe { panels.microkernels.run(&tile) };
                }
            }
        }
    }
}

impl LibraryKernel for PlanarConvolution {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        pool::parallel_for(self.rows.partition_count, &|task| {
            for (plane, rows) in split_by_matrix(self.rows.get_range(task), self.plan.geometry.spatial[0].output_len) {
                // SAFETY: `args` are the planned arrays, and blocks of rows are disjoint.
                split_range(rows, self.plan.block_rows).for_each(|rows| unsafe { self.run_block(args, plane, rows) });
            }
        });
        let PlanarPlan { geometry, spec, .. } = &self.plan;
        let ConvolutionGeometry { groups, output_features: features, .. } = geometry;
        let ranges = [0..geometry.batch.extent, 0..geometry.spatial[0].output_len];
        let filter_bytes = groups.extent * features.extent * geometry.compute_reduction_size() * spec.word_bytes();
        let locate_weight =
            |offset, group, feature| offset + group * groups.filter_stride + feature * features.filter_stride;
        // SAFETY: every task has finished.
        unsafe { apply_non_finite_weights(geometry, spec.result, args, ranges, filter_bytes, locate_weight) };
    }
}
