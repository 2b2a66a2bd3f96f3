//! Operand fragments for NVIDIA's warp-level matrix instructions.
//!
//! Thread `4 * group + quad_lane` of a warp holds, of a 16x8 accumulator tile, columns `2 * quad_lane` and the next in
//! row `group`, then the same columns in row `group + 8`. An instruction consumes a *K step* of 32 bytes. An *operand
//! block* of 16 rows of M or N by one K step is four registers, for its quarters: the first and the last 8 rows of the
//! first half of K, then those of the second half. That is one left fragment, or the right fragments of two tiles.

use ferro_ir::{DType, Precision};
use ferro_kernel::code::{Access, MatrixType, MemoryRef, Prim, Reg, ThreadExpr, Ty};

use crate::GpuInfo;
use crate::builder::GpuKernelBuilder;

pub(super) const WARP_THREADS: usize = 32;
/// The rows of an operand block and of an accumulator tile, and the columns of that tile.
pub(super) const TILE_ROWS: usize = 16;
pub(super) const TILE_COLUMNS: usize = 8;
/// The threads that hold one row of an accumulator tile.
pub(super) const QUAD_THREADS: usize = 4;
/// The 32-bit words of a K step, and of a 16-byte vector.
pub(super) const K_STEP_WORDS: usize = 8;
pub(super) const VECTOR_WORDS: usize = 4;

/// The type in which tensor cores multiply operands of `dtype`, if `device` has them and `precision` allows it.
pub(super) fn find_matrix_type(dtype: DType, precision: Precision, device: &GpuInfo) -> Option<MatrixType> {
    match (dtype, precision) {
        _ if !device.has_tensor_cores => None,
        (DType::F16, _) => Some(MatrixType::F16),
        (DType::BF16, _) => Some(MatrixType::BF16),
        (DType::F32, Precision::Tf32) => Some(MatrixType::Tf32),
        _ => None,
    }
}

pub(super) fn count_word_elements(ty: MatrixType) -> usize {
    if ty == MatrixType::Tf32 { 1 } else { 2 }
}

/// How an operand is stored in shared memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TileLayout {
    /// A row for each index of M or N.
    ContiguousK,
    /// A row for each index of K.
    StridedK,
    /// The same, for the right operand of a left one from [`convert_to_operand`].
    Interleaved,
}

/// A matrix in shared memory.
#[derive(Clone, Copy)]
pub(super) struct SharedTile {
    pub memory: MemoryRef,
    /// The words between consecutive rows: an odd number of vectors, which avoids bank conflicts.
    pub pitch_words: usize,
}

impl SharedTile {
    /// Loads the operand block that starts at index `origin + offset` of M or N, in K step `k_step`.
    pub fn load_block(
        self,
        code: &mut GpuKernelBuilder,
        (ty, layout): (MatrixType, TileLayout),
        (origin, offset): (Reg, usize),
        k_step: usize,
    ) -> [Reg; 4] {
        let thread = code.thread_index();
        let lane = code.apply_constant(Prim::URem, thread, WARP_THREADS);
        let (second_half, row) = code.div_mod(lane, TILE_ROWS);
        let first_k = k_step * K_STEP_WORDS * count_word_elements(ty);
        let (base, constant) = match layout {
            TileLayout::ContiguousK => {
                let (row, word) = (code.add(origin, row), code.apply_constant(Prim::Mul, second_half, VECTOR_WORDS));
                (code.mul_add(row, self.pitch_words, word), offset * self.pitch_words + k_step * K_STEP_WORDS)
            }
            // `ldmatrix` transposes only 16-bit elements.
            _ if ty == MatrixType::Tf32 => {
                let (group, quad_lane) = code.div_mod(lane, QUAD_THREADS);
                let (lane_stride, half_stride) =
                    if layout == TileLayout::StridedK { (1, QUAD_THREADS) } else { (2, 1) };
                let column = code.add(origin, group);
                let base = code.mul_add(quad_lane, lane_stride * self.pitch_words, column);
                return [0, 1, 2, 3].map(|quarter| {
                    let row = first_k + quarter / 2 * half_stride;
                    let index = code.apply_constant(Prim::Add, base, row * self.pitch_words + offset + quarter % 2 * 8);
                    code.load(self.memory, index, Ty::I32)
                });
            }
            _ => {
                let ((last_rows, k), origin) = (code.div_mod(row, 8), code.apply_constant(Prim::UDiv, origin, 2));
                let (k, word) = (code.mul_add(second_half, 8, k), code.mul_add(last_rows, VECTOR_WORDS, origin));
                (code.mul_add(k, self.pitch_words, word), first_k * self.pitch_words + offset / 2)
            }
        };
        let access = Access::dense(self.memory, code.apply_constant(Prim::Add, base, constant));
        let block = code.b.thread_expr(ThreadExpr::LoadMatrices(access, layout != TileLayout::ContiguousK));
        code.split_lanes(block).try_into().expect("`ldmatrix.x4` loads four registers")
    }
}

/// Adds the product of two operand blocks to `accumulators`: the 4 registers each of two adjacent tiles.
pub(super) fn multiply_blocks(
    code: &mut GpuKernelBuilder,
    ty: MatrixType,
    [left, right]: [[Reg; 4]; 2],
    accumulators: &mut [Reg],
) {
    for (tile, accumulators) in accumulators.chunks_mut(4).enumerate() {
        let fragments = [&left[..], &[right[tile], right[tile + 2]], accumulators].map(|regs| code.join_lanes(regs));
        let sums = code.b.thread_expr(ThreadExpr::MatrixMultiplyAdd(ty, fragments));
        accumulators.copy_from_slice(&code.split_lanes(sums));
    }
}

/// Rounds the accumulator tiles of one K step into a left operand block, without moving data between threads. For TF32
/// that permutes K, as [`TileLayout::Interleaved`] does.
pub(super) fn convert_to_operand(code: &mut GpuKernelBuilder, ty: MatrixType, accumulators: &[Reg]) -> [Reg; 4] {
    if ty == MatrixType::Tf32 {
        return [0, 2, 1, 3].map(|index| round_to_tf32(code, accumulators[index]));
    }
    [0, 2, 4, 6].map(|first| {
        let pair = code.join_lanes(&accumulators[first..first + 2]);
        code.b.thread_expr(ThreadExpr::PackPair(ty, pair))
    })
}

/// The bits of the f32 `x`, biased so that ignoring the low 13 rounds to nearest. A NaN stays one.
pub(super) fn round_to_tf32(code: &mut GpuKernelBuilder, x: Reg) -> Reg {
    let (bits, half_ulp) = (code.b.prim(Prim::Bitcast(Ty::I32), &[x]), code.b.int(Ty::I32, 1 << 12));
    let (biased, quiet_nan) = (code.add(bits, half_ulp), code.b.int(Ty::I32, f32::NAN.to_bits().into()));
    let is_nan = code.b.prim(Prim::Ne, &[x, x]);
    code.select(is_nan, quiet_nan, biased)
}
