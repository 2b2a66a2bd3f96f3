//! The form of a tiled GEMM in which each warp accumulates a tile of the result on tensor cores.
//!
//! The operands of the next K tile are computed into registers while the current one is multiplied.

use ferro_ir::{DType, Elementwise};
use ferro_kernel::code::{MatrixType, MemoryRef, Prim, Reg, Ty};
use ferro_schedule::kernel::{Node, NodeId};

use super::{BlockState, MIN_OCCUPANCY_DIVISOR, TiledGemm};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};
use crate::kernels::tensor_core::{
    self, K_STEP_WORDS, QUAD_THREADS, SharedTile, TILE_COLUMNS, TILE_ROWS, TileLayout, VECTOR_WORDS, WARP_THREADS,
    count_word_elements,
};

/// The K steps that are staged per iteration of the main loop.
const K_TILE_STEPS: usize = 2;
/// The rows and columns of a block's tile and of a warp's, largest first.
const TILINGS: [([usize; 2], [usize; 2]); 3] = [([128, 128], [64, 32]), ([64, 64], [32, 32]), ([32, 32], [16, 16])];
/// The most elements of an operand that a thread computes for a K tile of the largest tiling, if it loads them singly.
const MAX_SCALAR_ELEMENTS: usize = 8;

/// How an operand reaches shared memory.
struct OperandStage {
    side: usize,
    node: NodeId,
    tile: SharedTile,
    layout: TileLayout,
    /// The elements of a vector, and the rows of `tile` with the vectors in each.
    width: usize,
    vector_shape: [usize; 2],
}

impl TiledGemm<'_> {
    /// The type in which tensor cores can multiply the operands, and the node of each operand in that type.
    pub(super) fn match_tensor_core_operands(&self, device: &GpuInfo) -> Option<(MatrixType, [NodeId; 2])> {
        let (kernel, nodes) = (&self.fused.kernel, self.operands.each_ref().map(|operand| operand.node));
        let sources = nodes.map(|node| match kernel.node(node) {
            Node::Op(Elementwise::Convert(_), operands) => operands[0],
            _ => node,
        });
        let find_type = |nodes: [NodeId; 2]| {
            let dtype = Some(kernel.dtype(nodes[0])).filter(|&dtype| dtype == kernel.dtype(nodes[1]))?;
            Some((tensor_core::find_matrix_type(dtype, self.fused.precision, device)?, nodes))
        };
        [sources, nodes].into_iter().find_map(find_type).filter(|_| self.get_accumulator_dtype() == DType::F32)
    }

    pub(super) fn build_tensor_core_ir(
        &self,
        ty: MatrixType,
        nodes: [NodeId; 2],
        memory: &[MemoryRef],
        device: &GpuInfo,
    ) -> KernelIr {
        let word_elements = count_word_elements(ty);
        let k_tile_length = K_TILE_STEPS * K_STEP_WORDS * word_elements;
        let widths = [0, 1].map(|side| {
            let axes = if self.is_k_contiguous(side) { &self.reduced } else { &self.operands[side].axes };
            self.find_vector_width(axes, VECTOR_WORDS * word_elements)
        });
        let is_suitable = |&(tile, warp_tile): &([usize; 2], [usize; 2])| {
            let thread_results = warp_tile[0] * warp_tile[1] / WARP_THREADS;
            let thread_elements = k_tile_length * thread_results / tile[1];
            (0..2).all(|side| self.get_extent(side) > tile[side] / 2)
                && self.fused.count_outputs() / thread_results >= device.resident_threads / MIN_OCCUPANCY_DIVISOR / 2
                && (tile != TILINGS[0].0 || thread_elements <= MAX_SCALAR_ELEMENTS || !widths.contains(&1))
        };
        let (tile_extents, warp_extents) = TILINGS.into_iter().find(is_suitable).unwrap_or(TILINGS[TILINGS.len() - 1]);
        let warp_grid = [0, 1].map(|side| tile_extents[side] / warp_extents[side]);
        let index_type = choose_index_type(self.fused.get_index_bound());
        let mut builder = GpuKernelBuilder::new(index_type, warp_grid[0] * warp_grid[1] * WARP_THREADS);
        let code = &mut builder;
        let block = self.begin_block(code, memory, tile_extents);
        let stages = [0, 1].map(|side| {
            let (layout, [row_count, row_length]) = match self.is_k_contiguous(side) {
                true => (TileLayout::ContiguousK, [tile_extents[side], k_tile_length]),
                false => (TileLayout::StridedK, [k_tile_length, tile_extents[side]]),
            };
            // Without `ldmatrix`, a warp reads 8 consecutive words of each of 4 rows.
            let padding_words = if (ty, layout) == (MatrixType::Tf32, TileLayout::StridedK) { 8 } else { VECTOR_WORDS };
            let pitch_words = row_length / word_elements + padding_words;
            let tile = SharedTile { memory: code.b.allocate_local(4 * row_count * pitch_words), pitch_words };
            let (node, width) = (nodes[side], widths[side]);
            OperandStage { side, node, tile, layout, width, vector_shape: [row_count, row_length / width] }
        });
        let thread = code.thread_index();
        let (warp, lane) = code.div_mod(thread, WARP_THREADS);
        let warp_coordinates = code.delinearize(warp, &warp_grid);
        let warp_origins =
            [0, 1].map(|side| code.apply_constant(Prim::Mul, warp_coordinates[side], warp_extents[side]));

        let fetch = |code: &mut GpuKernelBuilder, k_tile: Reg| -> Vec<Reg> {
            stages.iter().flat_map(|stage| self.fetch_vectors(code, &block, stage, k_tile)).collect()
        };
        let (sum_count, first_tile) = (warp_extents[0] * warp_extents[1] / WARP_THREADS, code.index_constant(0));
        let inits = [vec![block.init; sum_count], fetch(code, first_tile)].concat();
        let k_tile_count = self.fused.get_reduction_size().div_ceil(k_tile_length);
        let totals = code.emit_counted_register_loop(k_tile_count, &inits, |code, k_tile, mut sums| {
            let mut vectors = sums.split_off(sum_count).into_iter();
            stages.iter().for_each(|stage| stage.store_vectors(code, ty, &mut vectors));
            code.sync_threads();
            let next_tile = code.apply_constant(Prim::Add, k_tile, 1);
            let next_vectors = fetch(code, next_tile);
            for k_step in 0..K_TILE_STEPS {
                let [left_blocks, right_blocks] = stages.each_ref().map(|stage| {
                    let (format, origin) = ((ty, stage.layout), warp_origins[stage.side]);
                    let offsets = (0..warp_extents[stage.side]).step_by(TILE_ROWS);
                    Vec::from_iter(offsets.map(|offset| stage.tile.load_block(code, format, (origin, offset), k_step)))
                });
                let pairs = left_blocks.iter().flat_map(|&left| right_blocks.iter().map(move |&right| [left, right]));
                pairs
                    .zip(sums.chunks_mut(8))
                    .for_each(|(pair, sums)| tensor_core::multiply_blocks(code, ty, pair, sums));
            }
            code.sync_threads();
            [sums, next_vectors].concat()
        });

        let column_axes = &self.operands[1].axes;
        let can_vectorize = self.fused.kernel.can_unroll(column_axes[column_axes.len() - 1]);
        let width = self.find_vector_width(column_axes, if can_vectorize { 2 } else { 1 });
        let [row, column] = [0, 1].map(|side| code.add(block.origins[side], warp_origins[side]));
        let (group, quad_lane) = code.div_mod(lane, QUAD_THREADS);
        let (row, column) = (code.add(row, group), code.mul_add(quad_lane, 2, column));
        let (column, row_tile_count) = (code.apply_constant(Prim::UDiv, column, width), warp_extents[1] / TILE_COLUMNS);
        for register in (0..sum_count).step_by(width) {
            let (tile, sums) = (register / 4, code.join_lanes(&totals[register..register + width]));
            let row_offset = tile / row_tile_count * TILE_ROWS + register % 4 / 2 * (TILE_ROWS / 2);
            let column_offset = (tile % row_tile_count * TILE_COLUMNS + register % 2) / width;
            let point = [
                code.apply_constant(Prim::Add, row, row_offset),
                code.apply_constant(Prim::Add, column, column_offset),
            ];
            self.store_results(code, &block, point, sums);
        }
        builder.finish("contraction", block.block_count)
    }

    /// The largest power of two up to `max_width` that divides the extent and the limit of the last of `axes`.
    fn find_vector_width(&self, axes: &[usize], max_width: usize) -> usize {
        let axis = &self.fused.kernel.axes[axes[axes.len() - 1]];
        let limit = axis.limit.iter().flat_map(|limit| limit.terms.iter().map(|term| term.1).chain([limit.constant]));
        1 << limit.fold(axis.extent | max_width, |bits, term| bits | term as usize).trailing_zeros()
    }

    /// Computes this thread's vectors of K tile `k_tile`.
    fn fetch_vectors(
        &self,
        code: &mut GpuKernelBuilder,
        block: &BlockState<'_>,
        stage: &OperandStage,
        k_tile: Reg,
    ) -> Vec<Reg> {
        let ([row_count, row_vectors], coordinates) = (stage.vector_shape, stage.list_thread_vectors(code));
        let fetch = |(row, vector): (Reg, Reg)| {
            let point = if stage.layout == TileLayout::ContiguousK {
                [code.add(block.origins[stage.side], row), code.mul_add(k_tile, row_vectors, vector)]
            } else {
                let origin = code.apply_constant(Prim::UDiv, block.origins[stage.side], stage.width);
                [code.add(origin, vector), code.mul_add(k_tile, row_count, row)]
            };
            let elements = self.emit_operand(code, block, (stage.side, stage.node), point, stage.width);
            if code.b.ty(elements) != Ty::I16 || stage.width == 1 {
                return elements;
            }
            let (widened, half_bits) = (code.b.prim(Prim::UCast(Ty::I32), &[elements]), code.b.int(Ty::I32, 16));
            let [low, high] =
                [0, 1].map(|first| code.b.shuffle(widened, widened, (first..stage.width as u32).step_by(2)));
            let high = code.b.prim(Prim::Shl, &[high, half_bits]);
            code.b.prim(Prim::Or, &[low, high])
        };
        coordinates.into_iter().map(fetch).collect()
    }
}

impl OperandStage {
    /// The row and the index in that row of each vector of this thread. No tile has fewer vectors than threads.
    fn list_thread_vectors(&self, code: &mut GpuKernelBuilder) -> Vec<(Reg, Reg)> {
        let ([row_count, row_vectors], thread) = (self.vector_shape, code.thread_index());
        let (first_row, vector) = code.div_mod(thread, row_vectors);
        let offsets = (0..row_count).step_by(code.thread_count / row_vectors);
        offsets.map(|offset| (code.apply_constant(Prim::Add, first_row, offset), vector)).collect()
    }

    fn store_vectors(&self, code: &mut GpuKernelBuilder, ty: MatrixType, vectors: &mut impl Iterator<Item = Reg>) {
        for ((row, vector), elements) in self.list_thread_vectors(code).into_iter().zip(vectors) {
            let elements = if ty == MatrixType::Tf32 { tensor_core::round_to_tf32(code, elements) } else { elements };
            let column = code.apply_constant(Prim::Mul, vector, code.b.lanes(elements) as usize);
            let index = code.mul_add(row, self.tile.pitch_words * 4 / code.b.ty(elements).bytes(), column);
            code.store(self.tile.memory, index, elements);
        }
    }
}
