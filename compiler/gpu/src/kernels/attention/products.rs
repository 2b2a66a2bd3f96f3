//! The two matmuls of a key tile, on tensor cores or with scalar arithmetic.
//!
//! Both forms hold the scores in the layout of accumulator tiles: register `4 * tile + 2 * row + column` of a thread.

use ferro_ir::DType;
use ferro_kernel::code::{MatrixType, MemoryRef, Prim, Reg, Ty};
use ferro_kernel::expand::{self, ElementRegs};

use super::AttentionEmitter;
use crate::builder::GpuKernelBuilder;
use crate::kernels::tensor_core::{
    self, K_STEP_WORDS, QUAD_THREADS, SharedTile, TILE_COLUMNS, TILE_ROWS, TileLayout, count_word_elements,
};

/// The consecutive features in one load of the scalar form.
const VECTOR_FEATURES: usize = 4;

/// Rows of queries, keys or values in shared memory.
#[derive(Clone, Copy)]
pub(super) struct FeatureTile {
    pub tile: SharedTile,
    pub dtype: DType,
    pub feature_count: usize,
    /// `None` in the scalar form.
    pub matrix_type: Option<MatrixType>,
}

impl FeatureTile {
    /// Loads vector number `vector` of `row`, as f32.
    fn load_features(self, code: &mut GpuKernelBuilder, row: Reg, vector: Reg) -> Vec<Reg> {
        let word_count = VECTOR_FEATURES * self.dtype.bytes() / 4;
        let word = code.apply_constant(Prim::Mul, vector, word_count);
        let index = code.mul_add(row, self.tile.pitch_words, word);
        let words = code.load_vector(self.tile.memory, index, Ty::I32, word_count);
        let mut features = Vec::new();
        for word in code.split_lanes(words) {
            if self.dtype == DType::F32 {
                features.push(code.b.prim(Prim::Bitcast(Ty::F32), &[word]));
                continue;
            }
            for shift in [0, 16] {
                let shift = code.b.int(Ty::I32, shift);
                let half = code.b.prim(Prim::LShr, &[word, shift]);
                let half = code.b.prim(Prim::UCast(Ty::I16), &[half]);
                features.push(convert(code, half, self.dtype, DType::F32));
            }
        }
        features
    }
}

pub(super) fn convert(code: &mut GpuKernelBuilder, x: Reg, from: DType, to: DType) -> Reg {
    let operand = ElementRegs::from_regs(from, &[x]);
    if from == to {
        x
    } else {
        expand::emit_elementwise(&mut code.b, ferro_ir::Elementwise::Convert(to), &[operand]).regs()[0]
    }
}

impl AttentionEmitter<'_> {
    /// This thread's dots of `queries` and `keys`.
    pub(super) fn multiply_keys(
        &self,
        code: &mut GpuKernelBuilder,
        queries: FeatureTile,
        keys: FeatureTile,
    ) -> Vec<Reg> {
        let mut sums = vec![code.b.float(Ty::F32, 0.0); self.key_tile_length / 2];
        let Some(ty) = keys.matrix_type else {
            return code.emit_counted_register_loop(
                keys.feature_count / VECTOR_FEATURES,
                &sums,
                |code, vector, mut sums| {
                    let rows = self.local_rows.map(|row| queries.load_features(code, row, vector));
                    for first in (0..sums.len()).filter(|register| register % 4 < 2) {
                        let column = self.get_local_column(code, first);
                        let key = keys.load_features(code, column, vector);
                        for (query, register) in rows.iter().zip([first, first + 2]) {
                            let add_term = |sum, (&query, &key)| code.multiply_add([query, key, sum], self.device);
                            sums[register] = query.iter().zip(&key).fold(sums[register], add_term);
                        }
                    }
                    sums
                },
            );
        };
        let (format, origin) = ((ty, TileLayout::ContiguousK), code.index_constant(0));
        for k_step in 0..keys.feature_count / (K_STEP_WORDS * count_word_elements(ty)) {
            let left = queries.tile.load_block(code, format, (self.warp_row, 0), k_step);
            for (block, sums) in sums.chunks_mut(8).enumerate() {
                let right = keys.tile.load_block(code, format, (origin, block * TILE_ROWS), k_step);
                tensor_core::multiply_blocks(code, ty, [left, right], sums);
            }
        }
        sums
    }

    /// Adds the product of this warp's `weights` and `values` to `sums`. The scalar form passes the weights through
    /// `weight_memory`.
    pub(super) fn multiply_values(
        &self,
        code: &mut GpuKernelBuilder,
        (weights, weight_memory): (&[Reg], MemoryRef),
        values: FeatureTile,
        mut sums: Vec<Reg>,
    ) -> Vec<Reg> {
        if let Some(ty) = values.matrix_type {
            let (format, origin) = ((ty, TileLayout::Interleaved), code.index_constant(0));
            for (k_step, weights) in weights.chunks(4 * count_word_elements(ty)).enumerate() {
                let left = tensor_core::convert_to_operand(code, ty, weights);
                for (block, sums) in sums.chunks_mut(8).enumerate() {
                    let right = values.tile.load_block(code, format, (origin, block * TILE_ROWS), k_step);
                    tensor_core::multiply_blocks(code, ty, [left, right], sums);
                }
            }
            return sums;
        }
        let pitch = self.key_tile_length + 1;
        for (register, &weight) in weights.iter().enumerate() {
            let (column, rounded) =
                (self.get_local_column(code, register), convert(code, weight, DType::F32, values.dtype));
            let (index, weight) = (
                code.mul_add(self.local_rows[register % 4 / 2], pitch, column),
                convert(code, rounded, values.dtype, DType::F32),
            );
            code.store(weight_memory, index, weight);
        }
        code.sync_threads();
        code.emit_counted_register_loop(self.key_tile_length, &sums, |code, key, mut sums| {
            let weights = self.local_rows.map(|row| {
                let index = code.mul_add(row, pitch, key);
                code.load(weight_memory, index, Ty::F32)
            });
            for (vector, sums) in sums.chunks_mut(2 * VECTOR_FEATURES).enumerate() {
                let vector = code.apply_constant(Prim::Add, self.quad_lane, vector * QUAD_THREADS);
                let features = values.load_features(code, key, vector);
                for (register, sum) in sums.iter_mut().enumerate() {
                    let factors = [weights[register / VECTOR_FEATURES], features[register % VECTOR_FEATURES]];
                    *sum = code.multiply_add([factors[0], factors[1], *sum], self.device);
                }
            }
            sums
        })
    }

    /// The consecutive features of one row in the sums of [`Self::multiply_values`]. Such runs alternate between the
    /// thread's two rows, and those of a quad's threads are adjacent.
    pub(super) fn get_feature_run_length(&self) -> usize {
        if self.uses_tensor_cores { TILE_COLUMNS / QUAD_THREADS } else { VECTOR_FEATURES }
    }

    /// The index in its key tile of a score register.
    pub(super) fn get_local_column(&self, code: &mut GpuKernelBuilder, register: usize) -> Reg {
        let first = code.apply_constant(Prim::Mul, self.quad_lane, 2);
        code.apply_constant(Prim::Add, first, register / 4 * TILE_COLUMNS + register % 2)
    }
}
