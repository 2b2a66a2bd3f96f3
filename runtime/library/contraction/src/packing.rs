//! Packs the right operand into the layout of [`ferro_library::packing`], and addresses its panels.

use std::ops::Range;

use ferro_library::convolution::WinogradTile;
use ferro_library::packing::{PackingPlan, RhsLayout, RhsMatrix};
use ferro_library::partition::{AxisSplit, count_tasks, split_range};
use ferro_system::scratch::Scratch;
use ferro_system::{LibraryArgs, LibraryKernel, pool};
use ferro_target::CpuInfo;

use crate::kernels::{FilterArgs, KernelTable, MicrokernelSet, MicrokernelTable, PackArgs, WinogradKernels};

/// A row-major source is packed this many rows at a time across all panels, so that it is read nearly in order.
const PACK_BAND_ROWS: usize = 8;
/// The rows and the columns of the tiles that tasks pack: a multiple of every `nr` and of the elements in a word.
const PACK_TILE_LEN: usize = 256;
/// Copying a vector takes about as long as this many multiply-adds.
const COPY_WORK: usize = 8;

/// Packs `rows` by `columns` of `matrix`, where `rows` start at a word and `columns` at a panel.
///
/// # Safety
/// `source` is valid for reads of `matrix`, and `target` for writes of [`RhsMatrix::compute_packed_bytes`].
pub unsafe fn pack_rhs(
    kernels: &KernelTable,
    matrix: &RhsMatrix,
    source: *const u8,
    target: *mut u8,
    [rows, columns]: [Range<usize>; 2],
) {
    let spec = &kernels.spec;
    let (word_count, nr) = (spec.count_words(matrix.k), spec.nr());
    let band_rows = if matrix.n_stride < matrix.k_stride && columns.len() > nr { PACK_BAND_ROWS } else { rows.len() };
    for rows in split_range(rows, band_rows) {
        for panel in split_range(columns.clone(), nr) {
            let width = (panel.len() * spec.accumulator_bytes + spec.vector_bytes - 1) & !(spec.vector_bytes - 1);
            let offset = panel.start * spec.accumulator_bytes * word_count + spec.count_words(rows.start) * width;
            let args = PackArgs {
                source: source.wrapping_add(rows.start * matrix.k_stride + panel.start * matrix.n_stride),
                line_count: panel.len(),
                line_stride: matrix.n_stride,
                k: rows.len(),
                k_stride: matrix.k_stride,
                target: target.wrapping_add(offset >> spec.arithmetic.rhs_shift()),
                target_stride: width >> spec.arithmetic.rhs_shift(),
            };
            // SAFETY: `rows` by `panel` is within both `matrix` and its packed form.
            unsafe { (kernels.pack_panel)(&args) };
        }
    }
}

/// Adjacent panels of one width. Offsets and strides are in bytes.
#[derive(Clone, Copy)]
pub struct PanelGroup<'a> {
    pub microkernels: &'a MicrokernelSet,
    /// The offset of the first column in a row of accumulators.
    pub c_offset: usize,
    /// The offset of the first column in the first row of the right operand.
    pub b_offset: usize,
    pub row_stride: usize,
    pub panel_count: usize,
    pub panel_stride: usize,
    pub tail_bytes: usize,
}

/// Covers `span`, a byte range of a row of accumulators, with full panels, then full vectors, then a partial vector. `span`
/// starts at a panel, and ends at one or at the end of the row.
#[inline]
pub fn split_into_panels(
    table: &MicrokernelTable,
    vector_bytes: usize,
    layout: RhsLayout,
    span: Range<usize>,
) -> impl Iterator<Item = PanelGroup<'_>> {
    // Both sizes are powers of two. Masks and shifts replace divisions, whose latency matters to small matmuls.
    let panel_bytes = table.panel_vectors() * vector_bytes;
    let (remainder, tail_bytes) = (span.len() & (panel_bytes - 1), span.len() & (vector_bytes - 1));
    let last_panel = span.end - remainder;
    let last_width = (remainder + vector_bytes - 1) & !(vector_bytes - 1);
    let create_group = |vector_count, panel_count, panel_offset: usize, offset_in_panel: usize, width| {
        let (scale, row_stride) = match layout {
            RhsLayout::InPlace { row_stride } => (1, row_stride),
            RhsLayout::Packed { word_count } => (word_count, width),
        };
        PanelGroup {
            microkernels: table.get_set(vector_count),
            c_offset: panel_offset + offset_in_panel,
            b_offset: (panel_offset * scale + offset_in_panel) >> table.rhs_shift,
            row_stride: row_stride >> table.rhs_shift,
            panel_count,
            panel_stride: (panel_bytes * scale) >> table.rhs_shift,
            tail_bytes,
        }
    };
    let vector_count = remainder >> vector_bytes.trailing_zeros();
    let groups = [
        create_group(table.panel_vectors(), span.len() >> panel_bytes.trailing_zeros(), span.start, 0, panel_bytes),
        create_group(vector_count, vector_count.min(1), last_panel, 0, last_width),
        create_group(0, tail_bytes.min(1), last_panel, remainder - tail_bytes, last_width),
    ];
    groups.into_iter().filter(|group| group.panel_count > 0)
}

pub struct RhsPacker {
    plan: PackingPlan,
    kernels: KernelTable,
    transpose: Option<Box<dyn LibraryKernel>>,
}

impl LibraryKernel for RhsPacker {
    unsafe fn run(&self, args: LibraryArgs<'_>) {
        let transposed_bytes =
            self.plan.transpose.as_ref().map_or(0, |copy| copy.shape.iter().product::<usize>() * copy.element_bytes);
        let (mut scratch, mut source) = (Scratch::new(transposed_bytes), args.get(0));
        // SAFETY: `args` are the planned operand and buffer, and `scratch` holds the transposed operand.
        unsafe {
            if let Some(transpose) = &self.transpose {
                transpose.run(LibraryArgs(&[source, scratch.as_mut_ptr()]));
                source = scratch.as_mut_ptr();
            }
            let addresses = [source, args.get(1)];
            self.pack_matrices(LibraryArgs(&addresses));
            self.plan.winograd.inspect(|&tile| self.transform_filter(LibraryArgs(&addresses), tile));
        }
    }
}

impl RhsPacker {
    pub fn new(plan: PackingPlan) -> Option<Self> {
        let transpose = match &plan.transpose {
            Some(copy) => Some(ferro_array::create_copy_kernel(&CpuInfo::new(plan.spec.isa), copy)?),
            None => None,
        };
        Some(Self { kernels: KernelTable::new(plan.spec)?, transpose, plan })
    }

    unsafe fn transform_filter(&self, args: LibraryArgs<'_>, tile: WinogradTile) {
        let PackingPlan { spec, matrix, .. } = &self.plan;
        let (kernels, transformed) = (WinogradKernels::new(spec.isa, tile), tile.get_transformed_filter(matrix));
        let panel_work = COPY_WORK * transformed.k * spec.panel_bytes / spec.vector_bytes;
        let panel_count = matrix.n.div_ceil(spec.nr());
        let tasks =
            AxisSplit::new(matrix.n, spec.nr(), count_tasks(panel_count * panel_work, pool::get_thread_count()));
        pool::parallel_for(tasks.partition_count, &|task| {
            for panel in split_range(tasks.get_range(task), spec.nr()) {
                let offset = panel.start * spec.word_bytes();
                let filter = FilterArgs {
                    source: args.get::<u8>(0).wrapping_add(offset),
                    source_row_stride: matrix.k_stride,
                    target: args.get::<u8>(1).wrapping_add(matrix.compute_packed_bytes(spec) + offset * transformed.k),
                    row_count: transformed.k / tile.count_points(),
                    bytes: panel.len() * spec.word_bytes(),
                };
                // SAFETY: `panel` is within the filter and its transform, and `new` has checked the instruction set.
                unsafe { (kernels.transform_filter)(&filter) };
            }
        });
    }

    unsafe fn pack_matrices(&self, args: LibraryArgs<'_>) {
        let PackingPlan { spec, matrix, source_offsets, .. } = &self.plan;
        let matrix_bytes = matrix.compute_packed_bytes(spec);
        let (n_tiles, k_tiles) = (matrix.n.div_ceil(PACK_TILE_LEN), matrix.k.div_ceil(PACK_TILE_LEN));
        let tile_count = source_offsets.len() * n_tiles * k_tiles;
        let work = COPY_WORK * source_offsets.len() * matrix_bytes / spec.vector_bytes;
        let task_count = count_tasks(work, pool::get_thread_count()).min(tile_count);
        let get_range = |tile: usize, len: usize| tile * PACK_TILE_LEN..len.min((tile + 1) * PACK_TILE_LEN);
        pool::parallel_for(task_count, &|task| {
            for tile in tile_count * task / task_count..tile_count * (task + 1) / task_count {
                let index = tile / k_tiles / n_tiles;
                let source = args.get::<u8>(0).wrapping_add(source_offsets[index]);
                let target = args.get::<u8>(1).wrapping_add(index * matrix_bytes);
                let ranges = [get_range(tile % k_tiles, matrix.k), get_range(tile / k_tiles % n_tiles, matrix.n)];
                // SAFETY: `args` are the planned operand and buffer, and tiles are disjoint.
                unsafe { pack_rhs(&self.kernels, matrix, source, target, ranges) };
            }
        });
    }
}
