//! The plan of a matmul in which one operand is a vector. Its speed is that of reading the matrix.

use ferro_ir::{BatchAxis, Matmul};

use super::compute_batch_size;
use crate::microkernel::MicrokernelSpec;
use crate::partition::{AxisSplit, MAX_PARTIAL_RESULT_BYTES, SplitPolicy, TaskPartitioning, TaskSpace};

/// The most outputs of one kernel call: 16 KiB of f32 accumulators, which stay in L1.
pub const MAX_BLOCK_OUTPUTS: usize = 4096;
/// The most elements of `k` in one kernel call: as much of the vector, likewise.
pub const MAX_BLOCK_K: usize = 4096;
/// A matrix up to this size is assumed to be in cache, where prefetching only slows the kernel down.
const MAX_CACHED_MATRIX_BYTES: usize = 4 << 20;
/// Loading a vector from L2 or L3 takes about as long as this many multiply-adds.
const LOAD_WORK: usize = 6;
/// Tasks take outputs and `k` in multiples of one and two cache lines of f32.
const OUTPUT_GRAIN: usize = 16;
const K_GRAIN: usize = 32;
/// See [`TaskSpace::weights`]. Tasks take whole rows of the matrix where they can, since long contiguous ranges are
/// read fastest, so the dot form prefers to split the outputs and the AXPY form `k`.
const OUTPUT_WEIGHT: usize = 16;
const DOT_K_WEIGHT: usize = 1;
const AXPY_K_WEIGHT: usize = 256;

/// Strides are in elements.
#[derive(Clone, Debug)]
pub struct GemvPlan {
    pub spec: MicrokernelSpec,
    pub batch: Vec<BatchAxis>,
    /// The index of the operand that is the matrix; the other is the vector.
    pub matrix_index: usize,
    /// The length of each result of the batch.
    pub output_count: usize,
    pub output_stride: usize,
    pub k_stride: usize,
    pub vector_stride: usize,
    /// Whether the matrix is contiguous along `k`, so that each output is a dot product. Otherwise each row is an AXPY.
    pub is_dot_form: bool,
    pub prefetches: bool,
    /// The outputs of the whole batch, one column, and `k`.
    pub partitioning: TaskPartitioning,
}

impl GemvPlan {
    /// `None` unless one operand is a vector and the other is contiguous along one axis.
    pub(super) fn new(matmul: &Matmul, spec: MicrokernelSpec) -> Option<Self> {
        let ([a_m_stride, a_k_stride], [b_k_stride, b_n_stride]) = (matmul.a_strides, matmul.b_strides);
        let (matrix_index, output_count, output_stride, k_stride, vector_stride) = match (matmul.m, matmul.n) {
            (1, n) => (1, n, b_n_stride, b_k_stride, a_k_stride),
            (m, 1) => (0, m, a_m_stride, a_k_stride, b_k_stride),
            _ => return None,
        };
        let is_dot_form = k_stride == 1 && (output_stride != 1 || matmul.k >= output_count);
        if !(is_dot_form || output_stride == 1) || !spec.has_lanewise_kernels() {
            return None;
        }

        let batch_size = compute_batch_size(&matmul.batch);
        let total_outputs = batch_size * output_count;
        let result_bytes = total_outputs * spec.accumulator_bytes;
        let work = LOAD_WORK * (result_bytes * matmul.k / spec.vector_bytes);
        let k_weight = usize::from(result_bytes <= MAX_PARTIAL_RESULT_BYTES)
            * if is_dot_form { DOT_K_WEIGHT } else { AXPY_K_WEIGHT };
        let space = TaskSpace {
            axes: [(total_outputs, OUTPUT_GRAIN), (1, 1), (matmul.k, K_GRAIN)]
                .map(|(len, grain)| AxisSplit::new(len, grain, 1)),
            weights: [OUTPUT_WEIGHT, 0, k_weight],
            batch_size,
            policy: SplitPolicy::Gemv { is_dot_form },
        };
        Some(Self {
            spec,
            batch: matmul.batch.clone(),
            matrix_index,
            output_count,
            output_stride,
            k_stride,
            vector_stride,
            is_dot_form,
            prefetches: total_outputs * matmul.k * spec.operand_bytes > MAX_CACHED_MATRIX_BYTES,
            partitioning: TaskPartitioning::new(space, work, matmul.k, result_bytes),
        })
    }
}
