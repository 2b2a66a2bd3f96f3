//! Contiguous copies, and transposes through shared-memory tiles so that both loads and stores are coalesced.

use ferro_ir::{StridedCopy, row_major_strides};
use ferro_kernel::code::{MemoryRef, Prim, Reg};

use super::get_max_block_threads;
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type, split_into_words};

/// The side of a tile: one warp.
const TILE_EXTENT: usize = 32;
/// With a shorter axis, more than three quarters of a tile would be empty.
const MIN_TILED_EXTENT: usize = 8;

/// Copies the first argument to the second.
pub(super) fn build_contiguous_copy(bytes: usize, device: &GpuInfo) -> KernelIr {
    let ((ty, count), threads) = (split_into_words(bytes), get_max_block_threads(device));
    let mut code = GpuKernelBuilder::new(choose_index_type(bytes), threads);
    let (block, thread) = (code.block_index(), code.thread_index());
    let index = code.mul_add(block, threads, thread);
    let exists = code.check_bound(index, count, count.next_multiple_of(threads));
    code.emit_if(exists, |code| {
        let value = code.load(MemoryRef::Arg(0), index, ty);
        code.store(MemoryRef::Arg(1), index, value);
    });
    code.finish("copy", count.div_ceil(threads))
}

/// A strided copy whose source is contiguous along `dense_axis`, and whose result is contiguous along the last axis.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TiledTranspose {
    element_bytes: usize,
    /// In elements.
    offset: usize,
    extents: Vec<usize>,
    strides: Vec<usize>,
    dense_axis: usize,
}

impl TiledTranspose {
    /// `None` if tiling would not help. `offset` is in bytes.
    pub fn from_copy(copy: &StridedCopy, offset: usize) -> Option<Self> {
        let mut merged_axes: Vec<(usize, usize)> = Vec::new();
        for (&extent, &stride) in copy.shape.iter().zip(&copy.strides).filter(|axis| *axis.0 > 1) {
            match merged_axes.last_mut() {
                Some(outer) if outer.1 == extent * stride => *outer = (outer.0 * extent, stride),
                _ => merged_axes.push((extent, stride)),
            }
        }
        let (last, outer) = merged_axes.split_last()?;
        let dense_axis = outer.iter().position(|&(extent, stride)| {
            stride == 1 && extent.min(last.0) >= MIN_TILED_EXTENT && extent.max(last.0) >= TILE_EXTENT
        })?;
        let (element_bytes, (extents, strides)) = (copy.element_bytes, merged_axes.into_iter().unzip());
        Some(Self { element_bytes, offset: offset / element_bytes, extents, strides, dense_axis })
    }

    pub(super) fn build_ir(&self, device: &GpuInfo) -> KernelIr {
        let span: usize = self.extents.iter().zip(&self.strides).map(|(extent, stride)| extent * stride).sum();
        let index_bound = (self.offset + span).max(self.extents.iter().product()) * self.element_bytes;
        let mut code = GpuKernelBuilder::new(choose_index_type(index_bound), get_max_block_threads(device));
        let tiled_axes = [self.dense_axis, self.extents.len() - 1];
        let mut grid = self.extents.clone();
        tiled_axes.iter().for_each(|&axis| grid[axis] = grid[axis].div_ceil(TILE_EXTENT));
        let block = code.block_index();
        let origin = code.delinearize(block, &grid);
        let (ty, word_count) = split_into_words(self.element_bytes);
        // The extra column avoids bank conflicts.
        let tile = code.b.allocate_local(TILE_EXTENT * (TILE_EXTENT + 1) * self.element_bytes);
        let dense_strides = row_major_strides(&self.extents);

        for is_load_phase in [true, false] {
            code.emit_block_stride_loop(TILE_EXTENT * TILE_EXTENT, |code, linear_index| {
                let (slow, fast) = code.div_mod(linear_index, TILE_EXTENT);
                let tile_coordinates = if is_load_phase { [fast, slow] } else { [slow, fast] };
                let mut point = origin.clone();
                let [first, second] = [0, 1].map(|n| {
                    let axis = tiled_axes[n];
                    point[axis] = code.mul_add(point[axis], TILE_EXTENT, tile_coordinates[n]);
                    code.check_bound(point[axis], self.extents[axis], grid[axis] * TILE_EXTENT)
                });
                let (offset, strides) =
                    if is_load_phase { (self.offset, &self.strides[..]) } else { (0, &dense_strides[..]) };
                let offset = code.index_constant(offset);
                let global_index: Reg =
                    point.iter().zip(strides).fold(offset, |sum, (&index, &stride)| code.mul_add(index, stride, sum));
                let shared_location = (tile, code.mul_add(tile_coordinates[0], TILE_EXTENT + 1, tile_coordinates[1]));
                let locations = if is_load_phase {
                    [(MemoryRef::Arg(0), global_index), shared_location]
                } else {
                    [shared_location, (MemoryRef::Arg(1), global_index)]
                };
                let exists = code.and(first, second);
                code.emit_if(exists, |code| {
                    for word in 0..word_count {
                        let [from, to] = locations.map(|(_, element)| {
                            let start = code.apply_constant(Prim::Mul, element, word_count);
                            code.apply_constant(Prim::Add, start, word)
                        });
                        let value = code.load(locations[0].0, from, ty);
                        code.store(locations[1].0, to, value);
                    }
                });
            });
            if is_load_phase {
                code.sync_threads();
            }
        }
        code.finish("transpose", grid.iter().product())
    }
}
