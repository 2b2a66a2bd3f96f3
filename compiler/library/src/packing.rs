//! The layout of the right operand of a contraction.
//!
//! A packed matrix is a sequence of panels, each of which stores its rows of words contiguously. A panel has `nr`
//! columns, except that the last is only as many vectors wide as it needs.

use ferro_ir::StridedCopy;

use crate::convolution::WinogradTile;
use crate::microkernel::MicrokernelSpec;

/// The largest buffer that a plan requests for a packed operand, which bounds the memory that packing adds.
pub(crate) const MAX_PACKED_BYTES: usize = 64 << 20;

/// A `k` by `n` right operand, with strides in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RhsMatrix {
    pub k: usize,
    pub n: usize,
    pub k_stride: usize,
    pub n_stride: usize,
}

impl RhsMatrix {
    #[inline]
    pub fn compute_packed_bytes(&self, spec: &MicrokernelSpec) -> usize {
        let row_bytes = (self.n * spec.accumulator_bytes).next_multiple_of(spec.vector_bytes);
        spec.count_words(self.k) * (row_bytes >> spec.arithmetic.rhs_shift())
    }

    /// Whether `matrix_count` packed copies fit in L2, so that a row block does not fetch them from memory again.
    pub(crate) fn fits_l2(&self, spec: &MicrokernelSpec, matrix_count: usize) -> bool {
        matrix_count * self.compute_packed_bytes(spec) <= 2 * spec.block_bytes
    }
}

/// How a microkernel addresses the right operand.
#[derive(Clone, Copy, Debug)]
pub enum RhsLayout {
    InPlace { row_stride: usize },
    Packed { word_count: usize },
}

/// A step that packs matrices consecutively into one buffer. It need only run again when the operand changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PackingPlan {
    pub spec: MicrokernelSpec,
    /// If set, the operand is first transposed by this copy, and the other fields describe the copy's result.
    pub transpose: Option<StridedCopy>,
    pub matrix: RhsMatrix,
    /// The byte offset of each matrix in the operand.
    pub source_offsets: Vec<usize>,
    /// If set, the one matrix is a 3 by 3 filter, and its transform for this tile follows it in the buffer.
    pub winograd: Option<WinogradTile>,
}

impl PackingPlan {
    pub(crate) fn new(spec: MicrokernelSpec, matrix: RhsMatrix, source_offsets: Vec<usize>) -> Self {
        Self { spec, transpose: None, matrix, source_offsets, winograd: None }
    }

    /// The size of the buffer, which should be aligned to 64 bytes.
    pub fn compute_packed_bytes(&self) -> usize {
        let transformed = self.winograd.map(|tile| tile.get_transformed_filter(&self.matrix));
        self.source_offsets.len() * self.matrix.compute_packed_bytes(&self.spec)
            + transformed.map_or(0, |matrix| matrix.compute_packed_bytes(&self.spec))
    }
}
