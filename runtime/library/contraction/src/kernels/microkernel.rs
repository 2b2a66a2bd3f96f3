//! The microkernel of matmuls and convolutions, which accumulates a register tile.
//!
//! Each row of a tile has its own address and the reduction is a loop nest, so the left operand can be read in place
//! whether it is a strided matrix or the windows of an image. Each result is accumulated in loop order, whichever tile
//! contains it.

use std::marker::PhantomData;
use std::ops::Range;

use ferro_library::microkernel::{Arithmetic, MAX_MR, MAX_STREAMING_MR, ReductionLoop, get_max_mr};
use ferro_simd::{CACHE_LINE_BYTES, Simd, SimdKernel, hide_from_optimizer, prefetch_to_l2};
use ferro_target::InstructionSet;

use super::{OperandType, load_words};

/// The unrolling of the reduction in the tiles that do most of the work. It leaves the instruction decoder, which a core may
/// share with another thread, little but loads and multiply-adds.
const UNROLL_FACTOR: usize = 4;

/// What a microkernel for full panels prefetches, in bytes from each row of the right operand that it reads.
#[derive(Clone, Copy)]
pub struct Prefetch {
    offset: usize,
    /// Added to `offset` after each row, with wrapping.
    step: usize,
}

impl Prefetch {
    /// Eight cache lines further along the row, if a tile of `row_count` rows is bound by memory bandwidth.
    #[inline]
    pub fn for_streaming(row_count: usize) -> Self {
        Self { offset: if row_count <= MAX_STREAMING_MR { 8 * CACHE_LINE_BYTES } else { 0 }, step: 0 }
    }

    /// Fetches the packed panel that starts `distance` bytes after the current one, at an even rate while `row_count` rows
    /// are multiplied by the current one. This is the part for the tile of `rows`.
    #[inline]
    pub fn for_next_panel(distance: usize, k_loop: &ReductionLoop, rows: Range<usize>, row_count: usize) -> Self {
        let bytes_per_row = k_loop.b_stride as f32 / row_count as f32;
        let (offset, stride) = (bytes_per_row * (k_loop.count * rows.start) as f32, bytes_per_row * rows.len() as f32);
        let step = (stride as usize + 1).min(k_loop.b_stride).wrapping_sub(k_loop.b_stride);
        Self { offset: distance.wrapping_add(offset as usize), step }
    }
}

/// Up to `mr` rows of the result, across `panel_count` panels of equal width.
pub struct MicrokernelArgs {
    /// The first word of each row of the left operand.
    pub a: [*const u8; MAX_MR],
    /// The first accumulator of each row of the result.
    pub c: [*mut u8; MAX_MR],
    pub row_count: usize,
    pub b: *const u8,
    pub panel_count: usize,
    pub panel_stride: usize,
    /// The width of the panel, if it is less than a vector.
    pub tail_bytes: usize,
    /// Innermost first. No `count` is 0, except that of the first loop if the reduction is empty.
    pub loops: [ReductionLoop; 4],
    /// If [`Arithmetic::needs_compensation`], a row of accumulators that is subtracted from every row.
    pub compensation: *const u8,
    pub prefetch: Prefetch,
    /// Whether to add to the result rather than replace it.
    pub accumulate: bool,
}

type MicrokernelFn = unsafe fn(&MicrokernelArgs);

/// The microkernels for panels of one width.
#[derive(Clone, Copy)]
pub struct MicrokernelSet {
    pub max_mr: usize,
    by_row_count: [MicrokernelFn; MAX_MR],
}

impl MicrokernelSet {
    /// # Safety
    /// `tile.row_count` is in `1..=max_mr`, and `tile` addresses valid memory.
    #[inline]
    pub unsafe fn run(&self, tile: &MicrokernelArgs) {
        self.by_row_count[tile.row_count - 1](tile);
    }

    /// Only some values of `MR` are compiled; a row count between them uses the next larger one.
    fn new<S: Simd, E: OperandType, const VECTORS: usize, const IS_TAIL: bool, const IS_LANEWISE: bool>() -> Self {
        macro_rules! variants {
            ($($row_count:literal)*) => {
                &[$(($row_count, S::run_kernel::<Microkernel<E, $row_count, VECTORS, IS_TAIL, IS_LANEWISE>> as MicrokernelFn)),*]
            };
        }
        let variants: &[(usize, MicrokernelFn)] = if const { IS_LANEWISE } {
            variants!(1 4)
        } else if const { E::ARITHMETIC.is_matrix() && get_max_mr(S::ISA, VECTORS, IS_LANEWISE) <= 6 } {
            variants!(2 4 6)
        } else if const { E::ARITHMETIC.is_matrix() } {
            variants!(2 4 6 8)
        } else if const { get_max_mr(S::ISA, VECTORS, IS_LANEWISE) <= 6 } {
            variants!(1 2 4 6)
        } else {
            variants!(1 2 4 6 8)
        };
        let largest = variants[variants.len() - 1];
        assert!(
            largest.0 >= get_max_mr(S::ISA, VECTORS, IS_LANEWISE),
            "a microkernel is compiled for the largest `mr`"
        );
        let select_variant = |last_row| variants.iter().find(|(mr, _)| last_row < *mr).unwrap_or(&largest).1;
        Self { max_mr: get_max_mr(S::ISA, VECTORS, IS_LANEWISE), by_row_count: std::array::from_fn(select_variant) }
    }
}

/// The microkernels for each panel width in vectors. Index 0 is for a partial vector.
#[derive(Clone)]
pub struct MicrokernelTable {
    sets: Vec<MicrokernelSet>,
    /// See [`Arithmetic::rhs_shift`].
    pub rhs_shift: u32,
}

impl MicrokernelTable {
    /// Microkernels that do rank-1 updates: a broadcast word of the left operand times a row of the right.
    pub(super) fn new_rank1<S: Simd, E: OperandType>() -> Self {
        Self::new::<S, E, false>()
    }

    /// Microkernels in which each column has its own word of the left operand, as in a depthwise convolution.
    pub(super) fn new_lanewise<S: Simd, E: OperandType>() -> Self {
        Self::new::<S, E, true>()
    }

    pub fn panel_vectors(&self) -> usize {
        self.sets.len() - 1
    }

    pub fn get_set(&self, vector_count: usize) -> &MicrokernelSet {
        &self.sets[vector_count]
    }

    fn new<S: Simd, E: OperandType, const IS_LANEWISE: bool>() -> Self {
        let mut sets = vec![
            MicrokernelSet::new::<S, E, 1, true, IS_LANEWISE>(),
            MicrokernelSet::new::<S, E, 1, false, IS_LANEWISE>(),
            MicrokernelSet::new::<S, E, 2, false, IS_LANEWISE>(),
        ];
        if const { S::PANEL_VECTORS > 2 } {
            sets.push(MicrokernelSet::new::<S, E, 3, false, IS_LANEWISE>());
            sets.push(MicrokernelSet::new::<S, E, 4, false, IS_LANEWISE>());
        }
        Self { sets, rhs_shift: E::RHS_SHIFT }
    }
}

struct Microkernel<E, const MR: usize, const VECTORS: usize, const IS_TAIL: bool, const IS_LANEWISE: bool>(
    PhantomData<E>,
);

impl<E: OperandType, const MR: usize, const VECTORS: usize, const IS_TAIL: bool, const IS_LANEWISE: bool> SimdKernel
    for Microkernel<E, MR, VECTORS, IS_TAIL, IS_LANEWISE>
{
    type Args = MicrokernelArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(tile: &MicrokernelArgs) {
        // Rows beyond `row_count` repeat the first, and are not stored.
        let mut a = [tile.a[0]; MR];
        for row in 1..MR {
            if row < tile.row_count {
                a[row] = tile.a[row];
            }
        }
        for panel in 0..tile.panel_count {
            let column = panel * VECTORS * S::BYTES;
            let b = tile.b.wrapping_add(panel * tile.panel_stride);
            let accumulators = if const { E::ARITHMETIC.is_matrix() } {
                Self::accumulate_matrices::<S>(tile, &a, b)
            } else {
                Self::accumulate_tile::<S>(tile, &a, if IS_LANEWISE { column } else { 0 }, b)
            };
            Self::store_tile(tile, accumulators, column);
        }
    }
}

impl<E: OperandType, const MR: usize, const VECTORS: usize, const IS_TAIL: bool, const IS_LANEWISE: bool>
    Microkernel<E, MR, VECTORS, IS_TAIL, IS_LANEWISE>
{
    #[inline(always)]
    unsafe fn load_vector<S: Simd>(tile: &MicrokernelArgs, source: *const u8, vector: usize) -> S {
        if const { IS_TAIL } {
            S::load_partial(source, tile.tail_bytes)
        } else {
            S::load(source.add(vector * S::BYTES))
        }
    }

    #[inline(always)]
    unsafe fn accumulate_tile<S: Simd>(
        tile: &MicrokernelArgs,
        a: &[*const u8; MR],
        a_start: usize,
        b: *const u8,
    ) -> [[S; VECTORS]; MR] {
        let mut accumulators = [[S::zero(); VECTORS]; MR];
        let (inner, mut prefetch) = (tile.loops[0], tile.prefetch);
        let mut nest = LoopNestState { a_offset: a_start, b, indices: [0; 3] };
        loop {
            let (mut a_offset, mut b, mut remaining) = (nest.a_offset, nest.b, inner.count);
            if const { Self::is_unrolled::<S>() } && inner.a_stride == E::WORD_BYTES {
                while remaining >= UNROLL_FACTOR {
                    for word in 0..UNROLL_FACTOR {
                        Self::accumulate_word(
                            tile,
                            &mut accumulators,
                            a,
                            a_offset + word * E::WORD_BYTES,
                            b,
                            &mut prefetch,
                        );
                        b = b.wrapping_add(inner.b_stride);
                    }
                    a_offset = hide_from_optimizer(a_offset + UNROLL_FACTOR * E::WORD_BYTES);
                    remaining -= UNROLL_FACTOR;
                }
            }
            for _ in 0..remaining {
                Self::accumulate_word(tile, &mut accumulators, a, a_offset, b, &mut prefetch);
                a_offset = hide_from_optimizer(a_offset + inner.a_stride);
                b = b.wrapping_add(inner.b_stride);
            }
            if !nest.advance(&tile.loops) {
                return accumulators;
            }
        }
    }

    /// As [`Self::accumulate_tile`], with matrix multiplies. Only a GEMM has them, so there is one loop, the words of a row
    /// of `a` are contiguous, and `b` is packed and padded to full vectors.
    #[inline(always)]
    unsafe fn accumulate_matrices<S: Simd>(
        tile: &MicrokernelArgs,
        a: &[*const u8; MR],
        mut b: *const u8,
    ) -> [[S; VECTORS]; MR] {
        // Until the end, `accumulators[2 * pair + half]` has half of each vector's columns for both rows of a pair.
        let mut accumulators = [[S::zero(); VECTORS]; MR];
        let (inner, pair_bytes) = (tile.loops[0], 2 * E::WORD_BYTES);
        let mut a_offset = 0;
        for _ in 0..inner.count / 2 {
            let mut lhs = [S::zero(); MR];
            for pair in 0..MR / 2 {
                let first = S::load_partial(a[2 * pair].add(a_offset), pair_bytes);
                lhs[pair] = first.zip(S::load_partial(a[2 * pair + 1].add(a_offset), pair_bytes), pair_bytes).0;
            }
            for half in 0..2 {
                for vector in 0..VECTORS {
                    let rhs = S::load(b.add(vector * S::BYTES));
                    for pair in 0..MR / 2 {
                        let accumulator = &mut accumulators[2 * pair + half][vector];
                        *accumulator = accumulator.multiply_add(lhs[pair], rhs, E::ARITHMETIC);
                    }
                }
                b = b.wrapping_add(inner.b_stride);
            }
            a_offset = hide_from_optimizer(a_offset + pair_bytes);
        }
        for pair in 0..MR / 2 {
            for vector in 0..VECTORS {
                (accumulators[2 * pair][vector], accumulators[2 * pair + 1][vector]) =
                    accumulators[2 * pair][vector].zip(accumulators[2 * pair + 1][vector], pair_bytes);
            }
        }
        accumulators
    }

    const fn is_full_panel<S: Simd>() -> bool {
        !IS_LANEWISE && VECTORS == S::PANEL_VECTORS
    }

    /// Unrolled, a multiply-add of two instructions would spill registers, and so would any loop for NEON.
    const fn is_unrolled<S: Simd>() -> bool {
        Self::is_full_panel::<S>() && MR >= 4 && E::RHS_SHIFT == 0 && !matches!(S::ISA, InstructionSet::Neon { .. })
    }

    /// With four vector units, an Arm core has no instruction slots left for prefetches.
    const fn prefetches<S: Simd>() -> bool {
        Self::is_full_panel::<S>() && !matches!(S::ISA, InstructionSet::Neon { .. })
    }

    /// Adds the products of the word at `a_offset` in each row of the left operand and the row `b` of the right.
    #[inline(always)]
    unsafe fn accumulate_word<S: Simd>(
        tile: &MicrokernelArgs,
        accumulators: &mut [[S; VECTORS]; MR],
        a: &[*const u8; MR],
        a_offset: usize,
        b: *const u8,
        prefetch: &mut Prefetch,
    ) {
        let mut rhs = [S::zero(); VECTORS];
        for vector in 0..VECTORS {
            let offset = (vector * S::BYTES) >> E::RHS_SHIFT;
            rhs[vector] = match const { E::RHS_SHIFT } {
                0 => Self::load_vector(tile, b, vector),
                _ => load_words::<S, E>(b.add(offset)),
            };
            if const { Self::prefetches::<S>() } && offset.is_multiple_of(CACHE_LINE_BYTES) {
                prefetch_to_l2(b.wrapping_add(prefetch.offset).wrapping_add(offset));
            }
        }
        if const { Self::prefetches::<S>() } {
            prefetch.offset = hide_from_optimizer(prefetch.offset.wrapping_add(prefetch.step));
        }
        for row in 0..MR {
            let source = a[row].wrapping_add(a_offset);
            for vector in 0..VECTORS {
                let lhs = if const { IS_LANEWISE } {
                    Self::load_vector(tile, source, vector)
                } else {
                    S::load_multiplier(source, E::ARITHMETIC)
                };
                accumulators[row][vector] = accumulators[row][vector].multiply_add(lhs, rhs[vector], E::ARITHMETIC);
            }
        }
    }

    #[inline(always)]
    unsafe fn store_tile<S: Simd>(tile: &MicrokernelArgs, accumulators: [[S; VECTORS]; MR], column: usize) {
        let (row_count, accumulate) = (tile.row_count, tile.accumulate);
        for row in 0..MR {
            if row < row_count {
                let c = tile.c[row].wrapping_add(column);
                let mut row_accumulators = accumulators[row];
                if const { E::ARITHMETIC.needs_compensation() } {
                    let minus_one = S::splat([u8::MAX; 4].as_ptr(), 4);
                    for vector in 0..VECTORS {
                        let offset = Self::load_vector(tile, tile.compensation.add(column), vector);
                        row_accumulators[vector] =
                            row_accumulators[vector].multiply_add(minus_one, offset, Arithmetic::I32);
                    }
                }
                if accumulate {
                    for vector in 0..VECTORS {
                        row_accumulators[vector] =
                            row_accumulators[vector].add(Self::load_vector(tile, c, vector), E::ARITHMETIC);
                    }
                }
                for vector in 0..VECTORS {
                    if const { IS_TAIL } {
                        row_accumulators[vector].store_partial(c, tile.tail_bytes);
                    } else {
                        row_accumulators[vector].store(c.add(vector * S::BYTES));
                    }
                }
            }
        }
    }
}

/// The state of the outer three of [`MicrokernelArgs::loops`].
struct LoopNestState {
    a_offset: usize,
    b: *const u8,
    indices: [usize; 3],
}

impl LoopNestState {
    /// Moves to the next iteration. Returns false after the last.
    #[inline(always)]
    fn advance(&mut self, loops: &[ReductionLoop; 4]) -> bool {
        for (index, axis) in self.indices.iter_mut().zip(&loops[1..]) {
            if *index + 1 < axis.count {
                *index += 1;
                self.a_offset += axis.a_stride;
                self.b = self.b.wrapping_add(axis.b_stride);
                return true;
            }
            self.a_offset -= *index * axis.a_stride;
            self.b = self.b.wrapping_sub(*index * axis.b_stride);
            *index = 0;
        }
        false
    }
}
