//! The plan of a blocked GEMM: which operands are packed, the block sizes `kc` and `nc`, and the partitioning into tasks.

use ferro_ir::{BatchAxis, Matmul};

use super::{compute_batch_offsets, compute_batch_size};
use crate::RowSplit;
use crate::microkernel::{MAX_MR, MAX_STREAMING_MR, MicrokernelSpec};
use crate::packing::{PackingPlan, RhsMatrix};
use crate::partition::{AxisSplit, MAX_PARTIAL_RESULT_BYTES, SplitPolicy, TaskPartitioning, TaskSpace};

/// The rows of the left operand that are packed at a time: a multiple of every `mr` and of every vector's lane count.
pub const MC: usize = 48;

const CACHE_LINE_BYTES: usize = 64;
/// Addresses this far apart map to the same set of L1.
const L1_SET_STRIDE_BYTES: usize = 4096;
/// A right operand that spans at most this much fits in L1, whatever its stride.
const MAX_L1_OPERAND_BYTES: usize = 32 << 10;
/// Up to this `m`, too few microkernel calls read a block to amortise packing it or to keep a deep one in cache.
const MAX_SKINNY_M: usize = 16;
/// A microkernel that reads several cache lines of each row gains less from packing, so it reads in place up to this `m`.
const MAX_UNPACKED_WIDE_PANEL_M: usize = 128;
/// `kc` in words when the right operand is streamed, and when it is packed for at most `MAX_SKINNY_M` rows. With little
/// reuse, memory is read fastest as a few long rows at a time.
const STREAMING_KC_WORDS: usize = 16;
const SKINNY_KC_WORDS: usize = 64;
/// `kc` in words when an operand's stride along `k` maps it to a few cache sets, and when it is merely not contiguous.
const ALIASED_KC_WORDS: usize = 128;
const STRIDED_KC_WORDS: usize = 256;
/// The width of a block of the greatest `kc`: two cache lines.
const MIN_BLOCK_ROW_BYTES: usize = 128;
/// The width of the widest block, which bounds the buffers that hold rows of accumulators.
const MAX_BLOCK_ROW_BYTES: usize = 16 << 10;
/// `kc` is a multiple of this many elements, so that each block starts at a word.
const KC_ALIGNMENT: usize = 16;
/// A strided left operand is read in place if its stride along `k`, its `k`, or the number of panels that reread it is small.
const MAX_UNPACKED_LHS_STRIDE_BYTES: usize = 512;
const MAX_UNPACKED_LHS_K: usize = 32;
const MAX_UNPACKED_LHS_PANELS: usize = 4;
/// Fetching an operand costs about as much as this many more rows, and storing a result as this many more words of `k`.
const FETCH_COST_ROWS: usize = 6;
const STORE_COST_WORDS: usize = 4;
/// Tasks take rows in pairs, since every compiled `mr` above 1 is even, and `k` in multiples of `KC_ALIGNMENT`.
const ROW_GRAIN: usize = 2;
const K_GRAIN: usize = 4 * KC_ALIGNMENT;
/// See [`TaskSpace::weights`]. Splitting rows is preferred, since adjacent ops are split by rows too, unless each
/// task would then fetch the same blocks of an uncached right operand.
const CACHED_ROW_WEIGHT: usize = 16;
const UNCACHED_ROW_WEIGHT: usize = 3;
const COLUMN_WEIGHT: usize = 4;

/// A prefetched block has one panel for this many rows. Its first use is not prefetched, so it is narrow, but the left
/// operand is read again for each block.
const ROWS_PER_PREFETCHED_PANEL: usize = 32;

/// How the microkernel reads the left operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LhsPacking {
    InPlace,
    /// From a row-major copy of each `MC` by `kc` block.
    RowMajor,
    /// From a column-major copy of each `MC` by `kc` block.
    ColumnMajor,
}

/// How the microkernel reads the right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RhsPacking {
    InPlace,
    /// From a copy of each `kc` by `nc` block, which the task makes.
    PerBlock,
    /// From the buffer that [`GemmPlan::packing`] fills.
    Prepacked,
}

#[derive(Clone, Debug)]
pub struct GemmPlan {
    pub matmul: Matmul,
    pub spec: MicrokernelSpec,
    pub rhs: RhsMatrix,
    pub lhs_packing: LhsPacking,
    pub rhs_packing: RhsPacking,
    pub kc: usize,
    pub nc: usize,
    /// Whether each block of the prepacked right operand is prefetched while the previous one is multiplied.
    pub prefetches_rhs: bool,
    /// The batch axes, with the strides of the prepacked right operand in bytes.
    pub packed_batch: Vec<BatchAxis>,
    pub packing: Option<PackingPlan>,
    /// The rows of the whole batch, the columns, and `k`.
    pub partitioning: TaskPartitioning,
    pub row_split: Option<RowSplit>,
}

impl GemmPlan {
    /// The right operands of the batch are prepacked only if they take at most `max_prepacked_bytes`.
    pub(super) fn new(matmul: Matmul, spec: MicrokernelSpec, reuses_rhs: bool, max_prepacked_bytes: usize) -> Self {
        let [k_stride, n_stride] = matmul.b_strides.map(|stride| stride * spec.operand_bytes);
        let rhs = RhsMatrix { k: matmul.k, n: matmul.n, k_stride, n_stride };
        // A matrix that a batch axis broadcasts is packed once.
        let mut packed_batch = matmul.batch.clone();
        let mut packed_bytes = rhs.compute_packed_bytes(&spec);
        for axis in packed_batch.iter_mut().rev().filter(|axis| axis.b_stride != 0) {
            axis.b_stride = packed_bytes;
            packed_bytes = packed_bytes.saturating_mul(axis.extent);
        }

        let rhs_packing = choose_rhs_packing(&matmul, &spec, &rhs, packed_bytes <= max_prepacked_bytes, reuses_rhs);
        let (kc, nc) = choose_block_sizes(&matmul, &spec, &rhs, rhs_packing);
        let partitioning = choose_partitioning(&matmul, &spec, &rhs, rhs_packing);
        let [rows, columns, reduction] = partitioning.reference;
        let lhs_packing = choose_lhs_packing(&matmul, &spec, nc.min(columns.max_len()));

        let repacks_rhs = rhs_packing == RhsPacking::PerBlock && matmul.m > MC;
        let has_row_split =
            reduction.partition_count == 1 && rows.len >= 2 * MAX_MR && rhs.fits_l2(&spec, 1) && !repacks_rhs;
        let preferred_block = match (rhs_packing, lhs_packing) {
            (RhsPacking::PerBlock, _) => matmul.m,
            (_, LhsPacking::ColumnMajor) => MC,
            _ => MC / 2,
        };
        let row_split =
            has_row_split.then_some(RowSplit { row_count: rows.len, preferred_block_rows: preferred_block });
        let (prefetches_rhs, packing) = (false, None);
        let plan = Self {
            matmul,
            spec,
            rhs,
            lhs_packing,
            rhs_packing,
            kc,
            nc,
            prefetches_rhs,
            packed_batch,
            packing,
            partitioning,
            row_split,
        };
        if rhs_packing == RhsPacking::Prepacked { plan.prepack_rhs() } else { plan }
    }

    /// The plan that gives the same bits from a right operand that was packed in an earlier run, if that is faster.
    pub(crate) fn plan_with_cached_rhs(&self) -> Option<Self> {
        let Self { matmul, spec, rhs, .. } = self;
        let is_streamed = matmul.m <= MAX_STREAMING_MR && matmul.b_strides[1] == 1 && !spec.operand.is_integer();
        let is_profitable = match self.rhs_packing {
            RhsPacking::Prepacked => return Some(self.clone()),
            RhsPacking::InPlace => rhs.compute_packed_bytes(spec) > spec.block_bytes && rhs.k_stride > spec.panel_bytes,
            RhsPacking::PerBlock => !increases_traffic(matmul, spec),
        };
        (is_profitable && !is_streamed).then(|| self.clone().prepack_rhs())
    }

    /// Changes nothing that affects the order of a sum.
    fn prepack_rhs(mut self) -> Self {
        let Self { ref matmul, spec, rhs, .. } = self;
        let axes: Vec<_> = matmul.batch.iter().copied().filter(|axis| axis.b_stride != 0).collect();
        let get_offset = |index| compute_batch_offsets(&axes, index)[1] * spec.operand_bytes;
        self.packing = Some(PackingPlan::new(spec, rhs, (0..compute_batch_size(&axes)).map(get_offset).collect()));
        self.rhs_packing = RhsPacking::Prepacked;
        self.prefetches_rhs = rhs.compute_packed_bytes(&spec) > spec.block_bytes;
        if self.lhs_packing != LhsPacking::InPlace && spec.arithmetic.rhs_shift() > 0 {
            // The left operand is widened again for each block, so a block takes as many columns as the cache holds.
            self.nc = self.nc.next_multiple_of(spec.nr()) << spec.arithmetic.rhs_shift();
        } else if self.prefetches_rhs {
            // The current block and the next share the cache.
            let mut panel_count = spec.block_bytes / 2 / (spec.count_words(self.kc) * spec.panel_bytes);
            if self.lhs_packing == LhsPacking::InPlace {
                panel_count = panel_count.min(self.matmul.m / ROWS_PER_PREFETCHED_PANEL);
            }
            self.nc = self.nc.min(panel_count.max(1) * spec.nr());
        }
        self
    }
}

/// Whether widening the right operand in advance would double the memory traffic, which bounds a GEMM of few rows.
fn increases_traffic(matmul: &Matmul, spec: &MicrokernelSpec) -> bool {
    matmul.m < MC && spec.widens() && spec.arithmetic.rhs_shift() == 0
}

fn choose_rhs_packing(
    matmul: &Matmul,
    spec: &MicrokernelSpec,
    rhs: &RhsMatrix,
    fits_buffer: bool,
    reuses_rhs: bool,
) -> RhsPacking {
    let has_word_rows = matmul.b_strides[1] == 1 && spec.operand_bytes == spec.word_bytes();
    let is_one_panel = rhs.k_stride <= spec.panel_bytes;
    let is_dense = matmul.b_strides[0] <= 2 * matmul.n;
    let is_one_block = rhs.compute_packed_bytes(spec) <= spec.block_bytes;
    let may_prepack = fits_buffer && (is_one_block || !increases_traffic(matmul, spec));
    let needs_no_packing = match is_dense {
        true if spec.panel_bytes > CACHE_LINE_BYTES => is_one_block || matmul.m <= MAX_UNPACKED_WIDE_PANEL_M,
        true => matmul.m <= MC,
        false => matmul.m <= MAX_SKINNY_M,
    } || matmul.k * rhs.k_stride <= MAX_L1_OPERAND_BYTES;
    if has_word_rows && is_one_panel {
        RhsPacking::InPlace
    } else if reuses_rhs && may_prepack {
        RhsPacking::Prepacked
    } else if has_word_rows && needs_no_packing {
        RhsPacking::InPlace
    } else if may_prepack && is_one_block && matmul.m > MC {
        RhsPacking::Prepacked
    } else {
        RhsPacking::PerBlock
    }
}

/// Returns `kc` and `nc`.
fn choose_block_sizes(matmul: &Matmul, spec: &MicrokernelSpec, rhs: &RhsMatrix, packing: RhsPacking) -> (usize, usize) {
    let row_bytes = matmul.n * spec.accumulator_bytes;
    let is_large = rhs.compute_packed_bytes(spec) > spec.block_bytes && row_bytes > spec.panel_bytes;
    let has_long_rows = is_large && matmul.b_strides[1] == 1 && spec.arithmetic.elements_per_word() == 1;
    let max_kc_words = match packing {
        RhsPacking::InPlace | RhsPacking::PerBlock if has_long_rows && matmul.m <= MAX_STREAMING_MR => {
            STREAMING_KC_WORDS
        }
        RhsPacking::PerBlock if has_long_rows && matmul.m <= MAX_SKINNY_M => SKINNY_KC_WORDS,
        _ if matmul.a_strides[1] * spec.operand_bytes >= L1_SET_STRIDE_BYTES => ALIASED_KC_WORDS,
        RhsPacking::InPlace if is_large => STRIDED_KC_WORDS,
        _ if matmul.a_strides[1] > 1 => STRIDED_KC_WORDS,
        _ => spec.block_bytes / MIN_BLOCK_ROW_BYTES / spec.word_bytes(),
    };
    let kc = AxisSplit::new(matmul.k, KC_ALIGNMENT, spec.count_words(matmul.k).div_ceil(max_kc_words)).max_len();
    let block_row_bytes = (spec.block_bytes / spec.count_words(kc)).clamp(spec.panel_bytes, MAX_BLOCK_ROW_BYTES);
    (kc, AxisSplit::new(matmul.n, spec.nr(), row_bytes.div_ceil(block_row_bytes)).max_len())
}

fn choose_partitioning(
    matmul: &Matmul,
    spec: &MicrokernelSpec,
    rhs: &RhsMatrix,
    packing: RhsPacking,
) -> TaskPartitioning {
    let (&Matmul { m, n, k, .. }, batch_size) = (matmul, compute_batch_size(&matmul.batch));
    let row_vectors = (n * spec.accumulator_bytes).div_ceil(spec.vector_bytes);
    let work =
        (batch_size * (m + FETCH_COST_ROWS) * row_vectors).saturating_mul(spec.count_words(k) + STORE_COST_WORDS);
    let result_bytes = batch_size * m * n * spec.accumulator_bytes;
    let is_rhs_cached = packing != RhsPacking::PerBlock && rhs.compute_packed_bytes(spec) <= spec.block_bytes;
    let space = TaskSpace {
        axes: [(batch_size * m, ROW_GRAIN), (n, spec.nr()), (k, K_GRAIN)]
            .map(|(len, grain)| AxisSplit::new(len, grain, 1)),
        weights: [
            if is_rhs_cached { CACHED_ROW_WEIGHT } else { UNCACHED_ROW_WEIGHT },
            COLUMN_WEIGHT,
            usize::from(result_bytes <= MAX_PARTIAL_RESULT_BYTES),
        ],
        batch_size,
        policy: SplitPolicy::Gemm,
    };
    TaskPartitioning::new(space, work, spec.count_words(k), result_bytes)
}

/// `column_count` is the width of the blocks of the right operand that one task multiplies.
fn choose_lhs_packing(matmul: &Matmul, spec: &MicrokernelSpec, column_count: usize) -> LhsPacking {
    let [m_stride, k_stride] = matmul.a_strides;
    let is_element_a_word = spec.operand_bytes == spec.word_bytes();
    let has_word_rows =
        k_stride == 1 && !spec.widens() && matmul.k.is_multiple_of(spec.arithmetic.elements_per_instruction());
    let is_stride_cheap = k_stride * spec.operand_bytes <= MAX_UNPACKED_LHS_STRIDE_BYTES
        || matmul.k <= MAX_UNPACKED_LHS_K
        || column_count <= MAX_UNPACKED_LHS_PANELS * spec.nr();
    let needs_row_major = spec.operand.is_complex() || spec.arithmetic.rhs_shift() > 0 || spec.arithmetic.is_matrix();
    if has_word_rows || (is_element_a_word && is_stride_cheap) {
        LhsPacking::InPlace
    } else if m_stride == 1 && k_stride != 1 && !needs_row_major {
        LhsPacking::ColumnMajor
    } else {
        LhsPacking::RowMajor
    }
}
