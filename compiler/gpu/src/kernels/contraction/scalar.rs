//! The form of a tiled GEMM in which each thread accumulates a small tile of the result with scalar arithmetic.

use ferro_ir::DType;
use ferro_kernel::code::{Access, MemoryRef, Prim, Reg};
use ferro_kernel::expand;

use super::{BlockState, MIN_OCCUPANCY_DIVISOR, TiledGemm, multiply_extents};
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};
use crate::kernels::get_max_block_threads;

/// The consecutive rows or columns in one vector load from shared memory: 16 bytes of f32.
const VECTOR_WIDTH: usize = 4;
/// The reduction elements that are staged in shared memory per iteration of the main loop.
const K_TILE_ELEMENTS: usize = 16;
/// The unroll factor of the loop over a staged tile.
const K_UNROLL_FACTOR: usize = 4;
/// The rows and columns of a thread block's tile. With 256 threads, the large tile gives each thread 8x8 results and
/// the medium one 4x4.
const LARGE_TILE_EXTENT: usize = 128;
const MEDIUM_TILE_EXTENT: usize = 64;
const SMALL_TILE_EXTENT: usize = 32;

/// The tiling of the M or the N dimension.
#[derive(Clone, Copy)]
struct TileDimension {
    tile: usize,
    /// The rows or columns that each thread accumulates.
    per_thread: usize,
}

impl TileDimension {
    fn count_threads(self) -> usize {
        self.tile / self.per_thread
    }

    /// The leading dimension of the tile in shared memory, padded to avoid bank conflicts.
    fn get_pitch(self) -> usize {
        self.tile + VECTOR_WIDTH
    }
}

impl TiledGemm<'_> {
    pub(super) fn build_scalar_ir(&self, memory: &[MemoryRef], device: &GpuInfo) -> KernelIr {
        let dtype = self.get_accumulator_dtype();
        let dims = self.choose_tiles(dtype, device);
        let mut builder = GpuKernelBuilder::new(
            choose_index_type(self.fused.get_index_bound()),
            dims[0].count_threads() * dims[1].count_threads(),
        );
        let code = &mut builder;
        let block = self.begin_block(code, memory, dims.map(|dimension| dimension.tile));
        let (thread, origins) = (code.thread_index(), block.origins);

        // A thread's vectors are strided over the tile, so that consecutive threads read consecutive addresses.
        let thread_offset = code.div_mod(thread, dims[1].count_threads());
        let vectors = [(0, thread_offset.0), (1, thread_offset.1)].map(|(n, thread_offset)| {
            let first = code.apply_constant(Prim::Mul, thread_offset, VECTOR_WIDTH);
            (0..dims[n].per_thread / VECTOR_WIDTH)
                .map(|vector| code.apply_constant(Prim::Add, first, vector * VECTOR_WIDTH * dims[n].count_threads()))
                .collect::<Vec<_>>()
        });
        let tiles =
            dims.map(|dimension| code.b.allocate_local(K_TILE_ELEMENTS * dimension.get_pitch() * dtype.bytes()));
        let inits = vec![code.b.splat(block.init, VECTOR_WIDTH as u32); dims[0].per_thread * vectors[1].len()];
        let k_tile_count = self.fused.get_reduction_size().div_ceil(K_TILE_ELEMENTS);
        let accumulators = code.emit_counted_register_loop(k_tile_count, &inits, |code, k_tile, running| {
            (0..2).for_each(|n| self.stage_tile(code, &block, n, dims[n], k_tile, tiles[n]));
            code.sync_threads();
            let running = code.emit_counted_register_loop(
                K_TILE_ELEMENTS / K_UNROLL_FACTOR,
                &running,
                |code, iteration, mut running| {
                    for k in 0..K_UNROLL_FACTOR {
                        let k = code.index_constant(k);
                        let k = code.mul_add(iteration, K_UNROLL_FACTOR, k);
                        let [rows, columns] = [0, 1].map(|n| {
                            let load = |&vector: &Reg| {
                                let access = Access::dense(tiles[n], code.mul_add(k, dims[n].get_pitch(), vector));
                                code.b.load_unhoisted(access, expand::get_storage_type(dtype).0, VECTOR_WIDTH as u32)
                            };
                            vectors[n].iter().map(load).collect::<Vec<_>>()
                        });
                        let rows: Vec<Reg> = rows.into_iter().flat_map(|vector| code.split_lanes(vector)).collect();
                        let pairs = rows.iter().flat_map(|&row| columns.iter().map(move |&column| [row, column]));
                        running = pairs
                            .zip(running)
                            .map(|([row, column], accumulator)| code.multiply_add([row, column, accumulator], device))
                            .collect();
                    }
                    running
                },
            );
            code.sync_threads();
            running
        });

        let offsets = [0, 1].map(|n| {
            let starts: Vec<Reg> =
                vectors[n].iter().map(|&vector| code.b.prim(Prim::Add, &[origins[n], vector])).collect();
            (0..dims[n].per_thread)
                .map(|i| code.apply_constant(Prim::Add, starts[i / VECTOR_WIDTH], i % VECTOR_WIDTH))
                .collect::<Vec<_>>()
        });
        let accumulators: Vec<Reg> = accumulators.into_iter().flat_map(|vector| code.split_lanes(vector)).collect();
        let points = offsets[0].iter().flat_map(|&row| offsets[1].iter().map(move |&column| [row, column]));
        points.zip(accumulators).for_each(|(point, accumulator)| self.store_results(code, &block, point, accumulator));
        builder.finish("contraction", block.block_count)
    }

    /// Chooses the largest tiles that still occupy the device.
    fn choose_tiles(&self, dtype: DType, device: &GpuInfo) -> [TileDimension; 2] {
        let extents = [0, 1].map(|n| multiply_extents(&self.fused.kernel, &self.operands[n].axes));
        let make_tiles = |tile: usize, per_thread| {
            extents.map(|extent| TileDimension { tile: tile.min(extent.next_power_of_two()), per_thread })
        };
        let is_suitable = |dims: &[TileDimension; 2]| {
            let staged_bytes = K_TILE_ELEMENTS * (dims[0].get_pitch() + dims[1].get_pitch()) * dtype.bytes();
            self.fused.count_outputs() / (dims[0].per_thread * dims[1].per_thread)
                >= device.resident_threads / MIN_OCCUPANCY_DIVISOR
                && dims[0].count_threads() * dims[1].count_threads() <= get_max_block_threads(device)
                && staged_bytes <= device.max_shared_bytes
        };
        let allows_large_tile =
            device.has_fma && dtype.bytes() == 4 && extents.iter().all(|&extent| extent >= LARGE_TILE_EXTENT);
        allows_large_tile
            .then(|| make_tiles(LARGE_TILE_EXTENT, 2 * VECTOR_WIDTH))
            .into_iter()
            .chain([make_tiles(MEDIUM_TILE_EXTENT, VECTOR_WIDTH)])
            .find(is_suitable)
            .unwrap_or(make_tiles(SMALL_TILE_EXTENT, VECTOR_WIDTH))
    }

    /// Stages K tile `k_tile` of operand `side` in `tile`.
    fn stage_tile(
        &self,
        code: &mut GpuKernelBuilder,
        block: &BlockState<'_>,
        side: usize,
        dimension: TileDimension,
        k_tile: Reg,
        tile: MemoryRef,
    ) {
        code.emit_block_stride_loop(K_TILE_ELEMENTS * dimension.tile, |code, linear_index| {
            let (row, k) = if self.is_k_contiguous(side) {
                code.div_mod(linear_index, K_TILE_ELEMENTS)
            } else {
                let (k, row) = code.div_mod(linear_index, dimension.tile);
                (row, k)
            };
            let tile_index = code.mul_add(k, dimension.get_pitch(), row);
            let point = [code.add(block.origins[side], row), code.mul_add(k_tile, K_TILE_ELEMENTS, k)];
            let value = self.emit_operand(code, block, (side, self.operands[side].node), point, 1);
            code.store(tile, tile_index, value);
        });
    }
}
