//! The streaming attention kernel, which never stores the scores.
//!
//! A thread block stages its queries in shared memory, 16 for each warp. For each tile of keys it computes the dots and
//! the scores in registers, and adds them to its results; a softmax rescales those as its maximum grows. Tiles outside a
//! mask's band are skipped, unless a check at run time finds that their scores would change a result.

mod band;
mod products;

use ferro_ir::{
    Attention, AttentionReduction, BinaryOp, DType, Dims, Elementwise, OpKind, Type, UnaryOp, Value, row_major_strides,
    select_dims,
};
use ferro_kernel::code::{Access, MatrixType, MemoryRef, Prim, Reg, ThreadExpr, ThreadStmt, Ty};
use ferro_kernel::expand::{self, ElementRegs};
use ferro_schedule::OpCost;

use self::band::MaskedRegion;
use self::products::{FeatureTile, convert};
use super::get_max_block_threads;
use super::tensor_core::{self, QUAD_THREADS, SharedTile, TILE_ROWS, VECTOR_WORDS, WARP_THREADS};
use super::thread_group::ThreadGroup;
use crate::GpuInfo;
use crate::builder::{GpuKernelBuilder, KernelIr, choose_index_type};

/// Every feature axis is a multiple of this: one K step of 16-bit elements.
pub(crate) const FEATURE_ALIGNMENT: usize = 16;
/// The most features of the values. Each thread has a register for every second one.
const MAX_VALUE_FEATURES: usize = 256;
/// The most registers of a thread for its results and dots, out of 255, above the smallest key tile.
const MAX_ACCUMULATOR_REGISTERS: usize = 112;
/// The warps of a block and the keys of a tile, in order of preference.
const TENSOR_CORE_TILINGS: [(usize, usize); 5] = [(4, 64), (4, 32), (4, 16), (2, 16), (1, 16)];
const SCALAR_TILINGS: [(usize, usize); 5] = [(4, 32), (4, 16), (2, 16), (2, 8), (1, 8)];
/// With fewer queries or keys, most of a tile would be padding.
const MIN_MATRIX_EXTENT: usize = 16;
/// The most keys that a block may process while it is one of few, and the resident threads per block at which it is.
const MAX_SERIAL_KEYS: usize = 4096;
const RESIDENT_THREADS_PER_BLOCK: usize = 4096;
/// The shared memory that is reserved for passing values between threads, in bytes per thread.
const SCRATCH_BYTES_PER_THREAD: usize = 12;
/// `exp` of an f32 below this is 0.
const MIN_EXPONENT: f64 = -104.0;

/// An `Attention` whose feature axes are multiples of [`FEATURE_ALIGNMENT`].
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct StreamingAttention {
    op: Attention,
    operands: Vec<Type>,
    query_axis: usize,
    key_axis: usize,
}

impl StreamingAttention {
    /// `None` if the op has no kernel that fits the shared memory of `device`, in both forms.
    pub fn new(op: &Attention, operands: &[Type], device: &GpuInfo) -> Option<Self> {
        let [query_axis, key_axis] = op.find_matrix_axes()?;
        let attention = Self { op: op.clone(), operands: operands.to_vec(), query_axis, key_axis };
        (attention.count_value_features() <= MAX_VALUE_FEATURES && operands.iter().all(|ty| !ty.dtype.is_complex()))
            .then_some(())?;
        attention.choose_tiling(attention.can_use_tensor_cores(device), device)?;
        attention.choose_tiling(false, device).map(|_| attention)
    }

    /// Whether the kernel is within the device's loop limit, and has enough work in parallel.
    pub fn is_profitable(&self, device: &GpuInfo) -> bool {
        let (shape, memory) = (&self.op.shape, Vec::from_iter((0..self.operands.len() as u32 + 3).map(MemoryRef::Arg)));
        let key_count: usize = select_dims(shape, &self.op.list_reduced_axes()).iter().product();
        let block_count = shape.iter().product::<usize>() / key_count / (4 * TILE_ROWS);
        shape[self.query_axis].min(shape[self.key_axis]) >= MIN_MATRIX_EXTENT
            && (key_count <= MAX_SERIAL_KEYS || block_count * RESIDENT_THREADS_PER_BLOCK >= device.resident_threads)
            && (device.max_loop_iterations.is_none() || self.build_ir(&memory, device).fits(device))
    }

    pub fn compute_cost(&self) -> OpCost {
        let product_features: usize = (0..self.op.product_count).map(|pair| self.count_features(2 * pair)).sum();
        let flops_per_score = 2 * (product_features + self.count_value_features()) + self.op.score.ops().len();
        OpCost { flops: flops_per_score as f64 * self.op.shape.iter().product::<usize>() as f64, bytes: f64::INFINITY }
    }

    pub(super) fn build_ir(&self, memory: &[MemoryRef], device: &GpuInfo) -> KernelIr {
        let (op, uses_tensor_cores) = (&self.op, self.can_use_tensor_cores(device));
        let (warp_count, key_tile_length) =
            self.choose_tiling(uses_tensor_cores, device).expect("`new` found a tiling");
        let result_count: usize = select_dims(&op.shape, &op.result_axes).iter().product();
        let sizes =
            self.operands.iter().map(Type::bytes).chain([4 * result_count * self.count_value_features().max(1)]);
        let mut builder = GpuKernelBuilder::new(choose_index_type(sizes.max().unwrap_or(0)), warp_count * WARP_THREADS);
        let code = &mut builder;

        // Consecutive blocks take consecutive queries, and so share their keys in the L2 cache.
        let mut grid_axes = op.result_axes.clone();
        grid_axes.sort_by_key(|&axis| axis == self.query_axis);
        let (mut grid, block_rows) = (select_dims(&op.shape, &grid_axes), warp_count * TILE_ROWS);
        grid[grid_axes.len() - 1] = op.shape[self.query_axis].div_ceil(block_rows);
        let (block, thread) = (code.block_index(), code.thread_index());
        let mut indices = vec![code.index_constant(0); op.shape.len()];
        grid_axes.iter().zip(code.delinearize(block, &grid)).for_each(|(&axis, index)| indices[axis] = index);
        indices[self.query_axis] = code.apply_constant(Prim::Mul, indices[self.query_axis], block_rows);

        let (warp, lane) = code.div_mod(thread, WARP_THREADS);
        let ((group, quad_lane), warp_row) =
            (code.div_mod(lane, QUAD_THREADS), code.apply_constant(Prim::Mul, warp, TILE_ROWS));
        let first_row = code.add(warp_row, group);
        let mut emitter = AttentionEmitter {
            attention: self,
            device,
            memory,
            uses_tensor_cores,
            block_rows,
            key_tile_length,
            tiles: Vec::new(),
            warp_row,
            local_rows: [first_row, code.apply_constant(Prim::Add, first_row, TILE_ROWS / 2)],
            quad_lane,
        };
        emitter.allocate_tiles(code);
        emitter.emit_block(code, &indices);
        builder.finish("attention", grid.iter().product())
    }

    fn count_features(&self, operand: usize) -> usize {
        self.operands[operand].shape[self.op.operand_axes[operand].len()]
    }

    fn count_value_features(&self) -> usize {
        self.op.get_values_index().map_or(0, |index| self.count_features(index))
    }

    fn is_queries(&self, operand: usize) -> bool {
        operand < 2 * self.op.product_count && operand.is_multiple_of(2)
    }

    fn get_pitch_words(&self, operand: usize) -> usize {
        self.count_features(operand) * self.operands[operand].dtype.bytes() / 4 + VECTOR_WORDS
    }

    fn find_matrix_type(&self, operand: usize, device: &GpuInfo) -> Option<MatrixType> {
        tensor_core::find_matrix_type(self.operands[operand].dtype, self.op.precision, device)
    }

    fn can_use_tensor_cores(&self, device: &GpuInfo) -> bool {
        (0..self.op.count_matrices()).all(|operand| self.find_matrix_type(operand, device).is_some())
    }

    /// The warps of a block and the keys of a tile.
    fn choose_tiling(&self, uses_tensor_cores: bool, device: &GpuInfo) -> Option<(usize, usize)> {
        let fits = |&(warp_count, key_count): &(usize, usize)| {
            let (row_count, thread_count) = (warp_count * TILE_ROWS, warp_count * WARP_THREADS);
            let count_tile_words =
                |operand| self.get_pitch_words(operand) * if self.is_queries(operand) { row_count } else { key_count };
            let weight_words = if uses_tensor_cores { 0 } else { row_count * (key_count + 1) };
            let word_count = (0..self.op.count_matrices()).map(count_tile_words).sum::<usize>() + weight_words;
            let register_count = (self.count_value_features() + self.op.product_count * key_count) / 2;
            4 * word_count + SCRATCH_BYTES_PER_THREAD * thread_count <= device.get_shared_capacity()
                && thread_count <= get_max_block_threads(device)
                && (register_count <= MAX_ACCUMULATOR_REGISTERS || key_count <= TILE_ROWS)
        };
        if uses_tensor_cores { TENSOR_CORE_TILINGS } else { SCALAR_TILINGS }.into_iter().find(fits)
    }
}

/// Every list of `indices` has one for each axis of the scores. Those of the query axis and the key axis are the first
/// of the block and of the tile, unless stated otherwise.
struct AttentionEmitter<'a> {
    attention: &'a StreamingAttention,
    device: &'a GpuInfo,
    memory: &'a [MemoryRef],
    uses_tensor_cores: bool,
    block_rows: usize,
    key_tile_length: usize,
    /// For each operand with a feature axis.
    tiles: Vec<FeatureTile>,
    /// The first row of this warp in the block, and this thread's two rows.
    warp_row: Reg,
    local_rows: [Reg; 2],
    quad_lane: Reg,
}

/// The accumulators of a thread: a maximum and a sum for each of its rows, then the weighted sums of the values. The
/// reduction uses only some of them.
struct RunningState {
    maxima: [Reg; 2],
    sums: [Reg; 2],
    outputs: Vec<Reg>,
}

impl RunningState {
    fn from_registers(registers: &[Reg]) -> Self {
        Self {
            maxima: [registers[0], registers[1]],
            sums: [registers[2], registers[3]],
            outputs: registers[4..].to_vec(),
        }
    }

    fn into_registers(self) -> Vec<Reg> {
        [&self.maxima, &self.sums, &self.outputs[..]].concat()
    }
}

impl AttentionEmitter<'_> {
    /// Values that are the same array as some keys, as in a gradient, share their tile.
    fn allocate_tiles(&mut self, code: &mut GpuKernelBuilder) {
        let attention = self.attention;
        let describe = |operand: usize| {
            let layout = (&attention.op.operand_axes[operand], &attention.operands[operand]);
            (self.memory[operand], layout, attention.is_queries(operand))
        };
        for operand in 0..attention.op.count_matrices() {
            let pitch_words = attention.get_pitch_words(operand);
            let row_count = if attention.is_queries(operand) { self.block_rows } else { self.key_tile_length };
            let memory = match (0..operand).find(|&other| describe(other) == describe(operand)) {
                Some(other) => self.tiles[other].tile.memory,
                None => code.b.allocate_local(4 * row_count * pitch_words),
            };
            self.tiles.push(FeatureTile {
                tile: SharedTile { memory, pitch_words },
                dtype: attention.operands[operand].dtype,
                feature_count: attention.count_features(operand),
                matrix_type: attention.find_matrix_type(operand, self.device).filter(|_| self.uses_tensor_cores),
            });
        }
    }

    fn emit_block(&self, code: &mut GpuKernelBuilder, indices: &[Reg]) {
        let StreamingAttention { op, key_axis, .. } = self.attention;
        self.stage_tiles(code, indices, true);
        let (lowest, zero) = (code.b.float(Ty::F32, f64::NEG_INFINITY), code.b.float(Ty::F32, 0.0));
        let outputs = vec![zero; self.attention.count_value_features() / 2];
        let inits = RunningState { maxima: [lowest; 2], sums: [zero; 2], outputs }.into_registers();
        let outer_axes: Dims = op.list_reduced_axes().into_iter().filter(|axis| axis != key_axis).collect();
        let outer_extents = select_dims(&op.shape, &outer_axes);
        let totals = code.emit_counted_register_loop(outer_extents.iter().product(), &inits, |code, index, running| {
            let mut indices = indices.to_vec();
            let outer_indices = code.delinearize(index, &outer_extents);
            outer_axes.iter().zip(outer_indices).for_each(|(&axis, index)| indices[axis] = index);
            self.emit_key_loop(code, &indices, running)
        });
        self.store_results(code, indices, RunningState::from_registers(&totals));
    }

    /// Visits the tiles in the band, and then the others if they are needed.
    fn emit_key_loop(&self, code: &mut GpuKernelBuilder, indices: &[Reg], running: Vec<Reg>) -> Vec<Reg> {
        let &StreamingAttention { ref op, query_axis, key_axis, .. } = self.attention;
        let tile_count = op.shape[key_axis].div_ceil(self.key_tile_length);
        let emit_tile = |code: &mut GpuKernelBuilder, tile: Reg, running: Vec<Reg>| {
            let mut indices = indices.to_vec();
            indices[key_axis] = code.apply_constant(Prim::Mul, tile, self.key_tile_length);
            self.emit_tile(code, &indices, RunningState::from_registers(&running)).into_registers()
        };
        let regions = [-1, 1].map(|direction| {
            band::find_masked_region(op, [query_axis, key_axis], direction)
                .filter(|region| !region.varies_with_key || !self.has_running_maximum())
        });
        if tile_count == 1 || regions.iter().all(Option::is_none) {
            return code.emit_counted_register_loop(tile_count, &running, emit_tile);
        }
        let (zero, all_tiles) = (code.index_constant(0), code.index_constant(tile_count));
        let mut find_tile = |offset: i64| {
            let offset = code.b.int(code.index_type, offset);
            let key = code.add(indices[query_axis], offset);
            let key = code.b.prim(Prim::Max, &[key, zero]);
            let tile = code.apply_constant(Prim::UDiv, key, self.key_tile_length);
            code.b.prim(Prim::UMin, &[tile, all_tiles])
        };
        let first_tile = regions[0].as_ref().map_or(zero, |region| find_tile(region.boundary));
        let end_offset = (self.block_rows + self.key_tile_length - 1) as i64;
        let end_tile = regions[1].as_ref().map_or(all_tiles, |region| find_tile(region.boundary + end_offset));
        let band_count = code.b.prim(Prim::Sub, &[end_tile, first_tile]);
        let flag = code.b.allocate_local(4);

        let inits = [&[zero, band_count], &running[..]].concat();
        let totals = code.emit_counted_register_loop(2, &inits, |code, _, state| {
            // The two passes together visit each tile at most once.
            let bounds = (state[0], state[1], 1);
            let running =
                code.emit_register_loop(bounds, tile_count.div_ceil(2), &state[2..], |code, step, running| {
                    let tile = code.add(first_tile, step);
                    let tile = code.apply_constant(Prim::URem, tile, tile_count);
                    emit_tile(code, tile, running)
                });
            let (thread, [cleared, set]) = (code.thread_index(), [0, 1].map(|value| code.b.int(Ty::I32, value)));
            let is_first_thread = code.apply_constant(Prim::Eq, thread, 0);
            code.emit_if(is_first_thread, |code| code.store(flag, zero, cleared));
            code.sync_threads();
            for region in regions.iter().flatten() {
                let state = RunningState::from_registers(&running);
                self.check_region(code, indices, region, &state, &|code, is_needed| {
                    let set_flag = ThreadStmt::Atomic(Prim::Or, Access::dense(flag, zero), set);
                    code.emit_if(is_needed, |code| code.b.thread_stmt(set_flag));
                });
            }
            code.sync_threads();
            let flag_value = code.load(flag, zero, Ty::I32);
            code.sync_threads();
            let is_needed = code.b.prim(Prim::Ne, &[flag_value, cleared]);
            [&[band_count, code.select(is_needed, all_tiles, band_count)], &running[..]].concat()
        });
        totals[2..].to_vec()
    }

    fn has_running_maximum(&self) -> bool {
        matches!(self.attention.op.reduction, AttentionReduction::Maximum | AttentionReduction::Softmax)
    }

    /// Passes to `report` whether each distinct score in `region` could change `state`. The block's threads together
    /// cover them all.
    fn check_region(
        &self,
        code: &mut GpuKernelBuilder,
        indices: &[Reg],
        region: &MaskedRegion,
        state: &RunningState,
        report: &dyn Fn(&mut GpuKernelBuilder, Reg),
    ) {
        let &StreamingAttention { ref op, key_axis, .. } = self.attention;
        let check = |code: &mut GpuKernelBuilder, row: usize, key: Reg| {
            let (zero, point) = (code.b.float(Ty::F32, 0.0), self.locate_score(code, indices, row, key));
            let score = self.emit_score(code, &vec![zero; op.product_count], &point, &region.comparisons);
            let is_needed = if self.has_running_maximum() {
                let (excess, limit) =
                    (code.b.prim(Prim::Sub, &[score, state.maxima[row]]), code.b.float(Ty::F32, MIN_EXPONENT));
                let operands = [code.b.prim(Prim::Lt, &[excess, limit]), code.b.int(Ty::Bool, 1)];
                code.b.prim(Prim::Xor, &operands)
            } else {
                code.b.prim(Prim::Ne, &[score, zero])
            };
            report(code, is_needed);
        };
        if region.varies_with_key {
            code.emit_block_stride_loop(op.shape[key_axis], |code, key| check(code, 0, key));
        } else {
            (0..2).for_each(|row| check(code, row, indices[key_axis]));
        }
    }

    fn emit_tile(&self, code: &mut GpuKernelBuilder, indices: &[Reg], mut state: RunningState) -> RunningState {
        let &StreamingAttention { ref op, key_axis, .. } = self.attention;
        self.stage_tiles(code, indices, false);
        code.sync_threads();
        let pairs = self.tiles[..2 * op.product_count].chunks(2);
        let products: Vec<Vec<Reg>> = pairs.map(|pair| self.multiply_keys(code, pair[0], pair[1])).collect();
        let identity = code.b.float(Ty::F32, if self.has_running_maximum() { f64::NEG_INFINITY } else { 0.0 });
        let emit_score = |register: usize| {
            let column = self.get_local_column(code, register);
            let key = code.add(indices[key_axis], column);
            let (exists, key) = code.clamp_index(key, op.shape[key_axis], self.key_tile_length);
            let point = self.locate_score(code, indices, register % 4 / 2, key);
            let products: Vec<Reg> = products.iter().map(|product| product[register]).collect();
            let score = self.emit_score(code, &products, &point, &[]);
            code.select(exists, score, identity)
        };
        let mut scores: Vec<Reg> = (0..self.key_tile_length / 2).map(emit_score).collect();
        match op.reduction {
            AttentionReduction::Maximum => state.maxima = fold_rows(code, Prim::Max, state.maxima, &scores),
            AttentionReduction::Sum => state.sums = add_rows(code, state.sums, &scores),
            AttentionReduction::Dot => {}
            AttentionReduction::Softmax => self.update_softmax(code, &mut state, &mut scores),
        }
        if let Some(values) = op.get_values_index() {
            let weight_count = if self.uses_tensor_cores { 0 } else { self.block_rows * (self.key_tile_length + 1) };
            let weights = (&scores[..], code.b.allocate_local(4 * weight_count));
            state.outputs = self.multiply_values(code, weights, self.tiles[values], state.outputs);
        }
        code.sync_threads();
        state
    }

    /// Replaces `scores` by their exponentials relative to the new maxima, and rescales `state` to those.
    fn update_softmax(&self, code: &mut GpuKernelBuilder, state: &mut RunningState, scores: &mut [Reg]) {
        let maxima = fold_rows(code, Prim::Max, state.maxima, scores);
        let maxima = self.reduce_quad(code, Prim::Max, maxima);
        let (lowest, zero) = (code.b.float(Ty::F32, f64::NEG_INFINITY), code.b.float(Ty::F32, 0.0));
        let emit_exponential = |code: &mut GpuKernelBuilder, score: Reg, row: usize| {
            // While all scores of a row are -inf, its weights must be 0 and not NaN.
            let is_empty = code.b.prim(Prim::Eq, &[maxima[row], lowest]);
            let shift = code.select(is_empty, zero, maxima[row]);
            let exponent = ElementRegs::from_regs(DType::F32, &[code.b.prim(Prim::Sub, &[score, shift])]);
            self.emit_elementwise(code, Elementwise::Unary(UnaryOp::Exp), &[exponent]).regs()[0]
        };
        scores.iter_mut().enumerate().for_each(|(index, score)| *score = emit_exponential(code, *score, index % 4 / 2));
        let scales = [0, 1].map(|row| emit_exponential(code, state.maxima[row], row));
        let sums = [0, 1].map(|row| code.b.prim(Prim::Mul, &[state.sums[row], scales[row]]));
        (state.maxima, state.sums) = (maxima, add_rows(code, sums, scores));
        for (register, output) in state.outputs.iter_mut().enumerate() {
            *output = code.b.prim(Prim::Mul, &[*output, scales[register / self.get_feature_run_length() % 2]]);
        }
    }

    /// Combines the values of each row among the four threads that share it.
    fn reduce_quad(&self, code: &mut GpuKernelBuilder, prim: Prim, values: [Reg; 2]) -> [Reg; 2] {
        ThreadGroup::new(QUAD_THREADS, self.device).reduce(code, prim, values)
    }

    /// Copies the queries of the block, or else the keys and values of the tile, to shared memory. Rows that are out of
    /// range are zeros.
    fn stage_tiles(&self, code: &mut GpuKernelBuilder, indices: &[Reg], is_queries: bool) {
        let attention = self.attention;
        let (axis, row_count) = if is_queries {
            (attention.query_axis, self.block_rows)
        } else {
            (attention.key_axis, self.key_tile_length)
        };
        for (operand, features) in self.tiles.iter().enumerate() {
            let is_shared = self.tiles[..operand].iter().any(|other| other.tile.memory == features.tile.memory);
            if attention.is_queries(operand) != is_queries || is_shared {
                continue;
            }
            let row_words = features.tile.pitch_words - VECTOR_WORDS;
            code.emit_block_stride_loop(row_count * row_words / VECTOR_WORDS, |code, vector| {
                let (row, vector) = code.div_mod(vector, row_words / VECTOR_WORDS);
                let (mut point, word) = (indices.to_vec(), code.apply_constant(Prim::Mul, vector, VECTOR_WORDS));
                let index = code.add(indices[axis], row);
                let (exists, index) = code.clamp_index(index, attention.op.shape[axis], row_count);
                point[axis] = index;
                let source_row = self.linearize(code, &attention.op.operand_axes[operand], &point);
                let source = code.mul_add(source_row, row_words, word);
                let mut words = code.load_vector(self.memory[operand], source, Ty::I32, VECTOR_WORDS);
                if features.matrix_type == Some(MatrixType::Tf32) {
                    let floats = code.b.prim(Prim::Bitcast(Ty::F32), &[words]);
                    words = tensor_core::round_to_tf32(code, floats);
                }
                let (zero, destination) = (code.b.int(Ty::I32, 0), code.mul_add(row, features.tile.pitch_words, word));
                let words = code.select(exists, words, zero);
                code.store(features.tile.memory, destination, words);
            });
        }
    }

    /// The exact indices of the score at this thread's `row` and at `key`. A query that is out of range is clamped.
    fn locate_score(&self, code: &mut GpuKernelBuilder, indices: &[Reg], row: usize, key: Reg) -> Vec<Reg> {
        let (mut point, query_axis) = (indices.to_vec(), self.attention.query_axis);
        let query = code.add(indices[query_axis], self.local_rows[row]);
        point[query_axis] = code.clamp_index(query, self.attention.op.shape[query_axis], self.block_rows).1;
        point[self.attention.key_axis] = key;
        point
    }

    /// The row-major index of `point` in an array over `axes`.
    fn linearize(&self, code: &mut GpuKernelBuilder, axes: &[usize], point: &[Reg]) -> Reg {
        let (strides, zero) = (row_major_strides(&select_dims(&self.attention.op.shape, axes)), code.index_constant(0));
        let mut terms: Vec<_> = axes.iter().copied().zip(strides).collect();
        terms.sort_by_key(|term| (term.0 == self.attention.key_axis, term.0 == self.attention.query_axis));
        terms.into_iter().fold(zero, |sum, (axis, stride)| code.mul_add(point[axis], stride, sum))
    }

    /// Evaluates the score function at the exact indices `point`. `known_values` replace some of its booleans.
    fn emit_score(
        &self,
        code: &mut GpuKernelBuilder,
        products: &[Reg],
        point: &[Reg],
        known_values: &[(Value, bool)],
    ) -> Reg {
        let (op, score) = (&self.attention.op, &self.attention.op.score);
        let mut arguments: Vec<_> = products.iter().map(|&dot| ElementRegs::from_regs(DType::F32, &[dot])).collect();
        for operand in op.count_matrices()..op.operand_axes.len() {
            let (dtype, index) =
                (self.attention.operands[operand].dtype, self.linearize(code, &op.operand_axes[operand], point));
            let stored = code.b.load(Access::dense(self.memory[operand], index), expand::get_storage_type(dtype).0, 1);
            arguments.push(ElementRegs::from_storage(&mut code.b, dtype, &[stored]));
        }
        for &index in point {
            arguments.push(ElementRegs::from_regs(DType::I32, &[code.b.prim(Prim::UCast(Ty::I32), &[index])]));
        }
        let mut values = vec![arguments[0]; score.value_count()];
        score.params().iter().zip(arguments).for_each(|(param, argument)| values[param.index()] = argument);
        for op in score.ops() {
            let operands: Vec<_> = op.operands.iter().map(|operand| values[operand.index()]).collect();
            let known_value = known_values.iter().find(|known| known.0 == op.results[0]);
            values[op.results[0].index()] = match (&op.kind, known_value) {
                (_, Some(&(_, holds))) => ElementRegs::constant(&mut code.b, DType::Bool, holds.into()),
                (OpKind::Constant(literal), _) => {
                    ElementRegs::constant(&mut code.b, literal.ty.dtype, literal.get_bits(0))
                }
                (OpKind::Elementwise(elementwise), _) => self.emit_elementwise(code, *elementwise, &operands),
                (kind, _) => unreachable!("a scalar region has no `{}`", kind.name()),
            };
        }
        // Weights are rounded to the dtype of the values anyway.
        let result = score.results()[0];
        let find_source = |value: Value| {
            score
                .def(value)
                .filter(|op| matches!(op.kind, OpKind::Elementwise(Elementwise::Convert(_))))
                .map(|op| op.operands[0])
        };
        let unrounded = op.get_values_index().filter(|_| op.reduction == AttentionReduction::Dot).and_then(|index| {
            let rounded = find_source(result).filter(|&value| score.ty(value).dtype == self.tiles[index].dtype)?;
            find_source(rounded).filter(|&value| score.ty(value).dtype == DType::F32)
        });
        values[unrounded.unwrap_or(result).index()].regs()[0]
    }

    /// Tensor cores round the weights to 11 bits at most, so that form approximates `exp` and division.
    fn emit_elementwise(&self, code: &mut GpuKernelBuilder, op: Elementwise, operands: &[ElementRegs]) -> ElementRegs {
        let is_approximate = self.uses_tensor_cores && operands[0].dtype == DType::F32;
        let result = match op {
            Elementwise::Unary(UnaryOp::Exp) if is_approximate => {
                let factors = [operands[0].regs()[0], code.b.float(Ty::F32, std::f64::consts::LOG2_E)];
                let exponent = code.b.prim(Prim::Mul, &factors);
                code.b.thread_expr(ThreadExpr::ApproximateExp2(exponent))
            }
            Elementwise::Binary(BinaryOp::Divide) if is_approximate => {
                let reciprocal = code.b.thread_expr(ThreadExpr::ApproximateReciprocal(operands[1].regs()[0]));
                code.b.prim(Prim::Mul, &[operands[0].regs()[0], reciprocal])
            }
            _ => return expand::emit_elementwise(&mut code.b, op, operands),
        };
        ElementRegs::from_regs(DType::F32, &[result])
    }

    fn store_results(&self, code: &mut GpuKernelBuilder, indices: &[Reg], state: RunningState) {
        let &StreamingAttention { ref op, query_axis, key_axis, .. } = self.attention;
        let statistics = match op.reduction {
            AttentionReduction::Maximum => vec![(0, op.result, self.reduce_quad(code, Prim::Max, state.maxima))],
            AttentionReduction::Sum => vec![(0, op.result, self.reduce_quad(code, Prim::Add, state.sums))],
            AttentionReduction::Dot => Vec::new(),
            AttentionReduction::Softmax => {
                // `maximum - maximum` is the NaN that `exp(score - maximum)` has in a row of -inf, and otherwise 0.
                let sums = self.reduce_quad(code, Prim::Add, state.sums);
                let sums = [0, 1].map(|row| {
                    let difference = code.b.prim(Prim::Sub, &[state.maxima[row]; 2]);
                    code.add(sums[row], difference)
                });
                vec![(1, DType::F32, state.maxima), (2, DType::F32, sums)]
            }
        };
        let (results, run_length) = (&self.memory[op.operand_axes.len()..], self.get_feature_run_length());
        for row in 0..2 {
            let query = code.add(indices[query_axis], self.local_rows[row]);
            let exists = code.clamp_index(query, op.shape[query_axis], self.block_rows).0;
            code.emit_if(exists, |code| {
                let point = self.locate_score(code, indices, row, indices[key_axis]);
                let index = self.linearize(code, &op.result_axes, &point);
                let is_leader = code.apply_constant(Prim::Eq, self.quad_lane, 0);
                for &(result, dtype, values) in &statistics {
                    let value = convert(code, values[row], DType::F32, dtype);
                    code.emit_if(is_leader, |code| code.store(results[result], index, value));
                }
                let first_feature = code.apply_constant(Prim::Mul, self.quad_lane, run_length);
                let first = code.mul_add(index, self.attention.count_value_features(), first_feature);
                for (run, outputs) in state.outputs.chunks(run_length).skip(row).step_by(2).enumerate() {
                    let mut outputs = code.join_lanes(outputs);
                    if let [_, (_, _, sums)] = statistics[..] {
                        let operands = [code.b.float(Ty::F32, 1.0), sums[row]];
                        let reciprocal = code.b.prim(Prim::Div, &operands);
                        outputs = code.b.prim(Prim::Mul, &[outputs, reciprocal]);
                    }
                    let index = code.apply_constant(Prim::Add, first, run * run_length * QUAD_THREADS);
                    let outputs = convert(code, outputs, DType::F32, op.result);
                    code.store(results[0], index, outputs);
                }
            });
        }
    }
}

/// Combines the `scores` of each of a thread's rows with that row's entry in `totals`.
fn fold_rows(code: &mut GpuKernelBuilder, prim: Prim, mut totals: [Reg; 2], scores: &[Reg]) -> [Reg; 2] {
    for (register, &score) in scores.iter().enumerate() {
        totals[register % 4 / 2] = code.b.prim(prim, &[totals[register % 4 / 2], score]);
    }
    totals
}

/// Sums each row of `scores` before adding it to `sums`, which bounds the rounding error.
fn add_rows(code: &mut GpuKernelBuilder, sums: [Reg; 2], scores: &[Reg]) -> [Reg; 2] {
    let zero = code.b.float(Ty::F32, 0.0);
    let partials = fold_rows(code, Prim::Add, [zero; 2], scores);
    [0, 1].map(|row| code.add(sums[row], partials[row]))
}
