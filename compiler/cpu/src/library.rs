//! The choice between a library kernel and generated code, and the description of each library call in a plan.

use std::sync::Arc;

use ferro_ir::{DType, Func, Matmul, Op, OpKind, StridedCopy, Type, row_major_strides};
use ferro_library::LibraryOperation;
use ferro_schedule::step_fusion::{Partitioning, RowPartitioning, count_partitions};
use ferro_schedule::{LoweringTask, OpCost};
use ferro_target::CpuInfo;
use rustc_hash::FxHashMap;

/// Multiply-adds in one matmul or convolution, up to which the fixed cost of a library call exceeds the work.
const MAX_GENERATED_MACS: usize = 4096;
/// The same limit for a whole batch of matrix-vector products, in which a library has no operand to reuse.
const MAX_GENERATED_GEMV_MACS: usize = 32 << 10;
/// The same limit for each matmul in a batch of any size.
const MAX_GENERATED_BATCHED_GEMV_MACS: usize = 512;
/// A matmul with at most this `k` is bound by its stores. Up to `MAX_UNROLLED_K`, its reduction is fully unrolled.
const MAX_GENERATED_K: usize = 4;
const MAX_UNROLLED_K: usize = ferro_schedule::MAX_UNROLLED_REDUCTION_SIZE;
/// Columns that generated code keeps in registers when `k` is unrolled.
const MAX_UNROLLED_N: usize = 4;
/// A matmul with few columns is vectorised along `k` if it has at least this many rows. Up to `MAX_NARROW_K`, its
/// operand stays in the L1 cache.
const MIN_NARROW_M: usize = 16;
const MAX_NARROW_K: usize = 512;
/// A transpose within blocks of this many elements, or to or from this many channels, is a shuffle in generated code.
const MAX_SHUFFLED_BLOCK_ELEMENTS: usize = 36;
const MAX_SHUFFLED_CHANNELS: usize = 4;
/// The minimum row length at which the library's in-register scan is faster than generated code.
const MIN_LIBRARY_SCAN_LENGTH: usize = 16;

/// The distinct library operations that planning considers are numbered from 0. A plan may use only some of them.
#[derive(Clone, Copy)]
pub struct LibraryCallId(pub usize);

pub struct LibraryCall {
    pub id: LibraryCallId,
    pub operation: LibraryOperation,
    /// Whether the call has one more argument: the [`CachedOperand`](crate::CachedOperand) of a contraction, or null. If
    /// it is not null, a packing step does nothing, and a contraction takes it in place of its second operand.
    pub takes_cached_operand: bool,
    pub cost: OpCost,
    /// The time on one thread.
    pub nanoseconds: f64,
    pub(crate) packed_rhs_bytes: Option<usize>,
    pub(crate) rows: Option<RowPartitioning>,
    /// Multiples of this many rows run most efficiently.
    pub(crate) preferred_row_multiple: usize,
    pub(crate) lhs_bytes: usize,
    /// The bytes that every range of rows reads again: the second operand of a matmul or a convolution.
    pub(crate) reread_bytes: usize,
}

/// Why generated code is the better choice for `task`, if it is.
pub(crate) fn find_reason_to_generate(task: &LoweringTask<'_>, cpu: &CpuInfo) -> Option<&'static str> {
    match task {
        LoweringTask::Kernel(_) => Some("it is a fused kernel"),
        LoweringTask::Copy(copy) => is_shuffle(copy).then_some("shuffles in its consumer need no pass over memory"),
        LoweringTask::Matmul(matmul) => {
            let &Matmul { m, n, k, .. } = *matmul;
            let (macs, is_gemv) = (m.saturating_mul(n).saturating_mul(k), m.min(n) == 1);
            let batch_count: usize = matmul.batch.iter().map(|axis| axis.extent).product();
            let reasons = [
                (k <= MAX_GENERATED_K || n <= MAX_UNROLLED_N && k <= MAX_UNROLLED_K, "its reduction is short"),
                (macs <= MAX_GENERATED_MACS && (k <= MAX_UNROLLED_K || batch_count == 1), "it is small"),
                (m == 1 && n == 1, "it is an inner product"),
                (
                    is_gemv
                        && (macs <= MAX_GENERATED_BATCHED_GEMV_MACS
                            || macs.saturating_mul(batch_count) <= MAX_GENERATED_GEMV_MACS),
                    "it is a small matrix-vector product",
                ),
                (is_narrow(matmul, cpu), "its columns would leave most lanes empty"),
            ];
            reasons.into_iter().find(|reason| reason.0).map(|reason| reason.1)
        }
        LoweringTask::Op(op, func) => match op.kind {
            OpKind::Convolution { .. } => {
                (task.compute_cost().flops <= 2.0 * MAX_GENERATED_MACS as f64).then_some("it is small")
            }
            OpKind::Scan { axis, .. } => {
                (func.ty(op.results[0]).shape[axis] < MIN_LIBRARY_SCAN_LENGTH).then_some("its rows are short")
            }
            _ => None,
        },
    }
}

fn is_shuffle(copy: &StridedCopy) -> bool {
    let dense_strides = row_major_strides(&copy.shape);
    let axes = || (0..copy.shape.len()).filter(|&axis| copy.shape[axis] > 1);
    let moved_axes = axes().skip_while(|&axis| copy.strides[axis] == dense_strides[axis]);
    moved_axes.map(|axis| copy.shape[axis]).product::<usize>() <= MAX_SHUFFLED_BLOCK_ELEMENTS
        || axes().next_back().is_none_or(|axis| copy.shape[axis].min(copy.strides[axis]) <= MAX_SHUFFLED_CHANNELS)
}

/// Whether the columns fill at most 3/8 of a register, while the reduction is contiguous and fills two.
fn is_narrow(matmul: &Matmul, cpu: &CpuInfo) -> bool {
    let lanes = cpu.isa.vector_bytes() / matmul.result.bytes();
    matches!(matmul.operands, DType::F32 | DType::F64)
        && matmul.a_strides[1] == 1
        && matmul.m >= MIN_NARROW_M
        && (2..=3 * lanes / 8).contains(&matmul.n)
        && (2 * lanes..=MAX_NARROW_K).contains(&matmul.k)
}

/// The library operation that computes `task`, if it has that form. `reuses_rhs` is as in [`LibraryOperation::Matmul`].
pub(crate) fn describe_task(task: &LoweringTask<'_>, reuses_rhs: bool) -> Option<LibraryOperation> {
    match *task {
        LoweringTask::Kernel(_) => None,
        LoweringTask::Copy(copy) => Some(LibraryOperation::Copy(copy.clone())),
        LoweringTask::Matmul(matmul) => Some(LibraryOperation::Matmul { matmul: matmul.clone(), reuses_rhs }),
        LoweringTask::Op(op, func) => describe_op(op, func, reuses_rhs),
    }
}

fn describe_op(op: &Op, func: &Func, reuses_rhs: bool) -> Option<LibraryOperation> {
    let (operands, results) = (func.list_types(&op.operands), func.list_types(&op.results));
    let operand = operands.first()?.clone();
    Some(match op.kind.clone() {
        OpKind::Convolution { conv, .. } => LibraryOperation::Convolution {
            conv: *conv,
            types: [operand, operands[1].clone(), results[0].clone()],
            reuses_rhs,
        },
        OpKind::Scan { axis, reverse, combiner } if axis + 1 == operand.rank() => {
            LibraryOperation::Scan { op: combiner.as_binary_op()?, reverse, operand }
        }
        OpKind::SortByKey { keys } => LibraryOperation::Sort { keys, operands },
        OpKind::TopK { k } => LibraryOperation::TopK { k, operand },
        OpKind::Fft { kind, lengths } => LibraryOperation::Fft { kind, lengths, operand },
        OpKind::Linalg(linalg) => {
            let use_counts = func.count_uses();
            let is_used = op.results.iter().map(|result| use_counts[result.index()] > 0).collect();
            LibraryOperation::Linalg { op: linalg, operands, results, is_used }
        }
        _ => return None,
    })
}

/// Gives equal operations one [`LibraryCall`].
#[derive(Default)]
pub(crate) struct LibraryCallTable(FxHashMap<(LibraryOperation, bool), Option<Arc<LibraryCall>>>);

impl LibraryCallTable {
    /// `None` if no library kernel implements `operation`.
    pub fn intern(
        &mut self,
        operation: LibraryOperation,
        takes_cached_operand: bool,
        cost: OpCost,
        cpu: &CpuInfo,
    ) -> Option<Arc<LibraryCall>> {
        let id = LibraryCallId(self.0.len());
        let call = self.0.entry((operation, takes_cached_operand)).or_insert_with_key(|(operation, _)| {
            let properties = operation.compute_properties(cpu)?;
            let (lhs_partition_count, lhs_bytes, reread_bytes) = analyze_operands(operation);
            let rows = properties.row_split.map(|split| {
                let mut counts = match operation {
                    LibraryOperation::Scan { .. } => vec![split.row_count; 2],
                    LibraryOperation::TopK { .. } => vec![split.row_count; 3],
                    _ => vec![lhs_partition_count, 1, split.row_count],
                };
                counts.extend(takes_cached_operand.then_some(1));
                RowPartitioning { count: split.row_count, args: counts.into_iter().map(Partitioning::new).collect() }
            });
            Some(Arc::new(LibraryCall {
                id,
                operation: operation.clone(),
                takes_cached_operand,
                cost,
                nanoseconds: estimate_nanoseconds(operation, cost, cpu),
                packed_rhs_bytes: properties.packed_rhs_bytes,
                rows,
                preferred_row_multiple: properties.row_split.map_or(1, |split| split.preferred_block_rows),
                lhs_bytes,
                reread_bytes,
            }))
        });
        call.clone()
    }
}

/// The partitions and the size of the first operand, and the size of one matrix or filter of the second.
fn analyze_operands(operation: &LibraryOperation) -> (usize, usize, usize) {
    match operation {
        LibraryOperation::Matmul { matmul: Matmul { batch, m, n, k, a_strides, operands, .. }, .. } => {
            let batch_axes = batch.iter().map(|axis| (axis.extent, axis.a_stride));
            let axes =
                Vec::from_iter(batch_axes.chain([(*m, a_strides[0]), (*k, a_strides[1])]).filter(|axis| axis.0 > 1));
            let get_range = |first: usize| {
                (0, axes[first..].iter().map(|&(extent, stride)| (extent - 1) * stride).sum::<usize>() as i64)
            };
            let row_axes =
                axes[..axes.len() - usize::from(*k > 1)].iter().map(|&(extent, stride)| (extent, stride as i64));
            let element_count = axes.iter().map(|axis| axis.0).product();
            (
                count_partitions(row_axes, element_count, get_range),
                element_count * operands.bytes(),
                k * n * operands.bytes(),
            )
        }
        LibraryOperation::Convolution { conv, types: [input, filter, _], .. } => {
            let is_batch_major = conv.input_axes[0] == 0 && conv.output_axes[0] == 0 && conv.batch_groups == 1;
            (if is_batch_major { input.shape[0] } else { 1 }, input.bytes(), filter.bytes())
        }
        LibraryOperation::Scan { operand, .. } | LibraryOperation::TopK { operand, .. } => (1, operand.bytes(), 0),
        _ => (1, 0, 0),
    }
}

/// Contractions run at the peak rate, and the rest at a time for each element that is typical of rows in the L2 cache.
fn estimate_nanoseconds(operation: &LibraryOperation, cost: OpCost, cpu: &CpuInfo) -> f64 {
    let estimate_per_element = |operands: &[Type], nanoseconds: f64| {
        operands.iter().map(Type::elements).max().unwrap_or(0) as f64 * nanoseconds
    };
    match operation {
        LibraryOperation::Matmul { matmul, .. } => {
            let rhs_bytes = cost.flops / 2.0 / matmul.m as f64 * matmul.operands.bytes() as f64;
            cost.flops / cpu.compute_flops_per_nanosecond(matmul.result)
                + rhs_bytes / CpuInfo::MEMORY_BYTES_PER_NANOSECOND
        }
        LibraryOperation::Convolution { types, .. } => cost.flops / cpu.compute_flops_per_nanosecond(types[2].dtype),
        LibraryOperation::PackRhs(_) | LibraryOperation::Copy(_) => cost.bytes / CpuInfo::MEMORY_BYTES_PER_NANOSECOND,
        LibraryOperation::Scan { operand, .. } => operand.elements() as f64 * 0.3,
        LibraryOperation::TopK { operand, .. } => operand.elements() as f64 * 0.5,
        LibraryOperation::Fft { operand, .. } => operand.elements() as f64 * 2.0,
        LibraryOperation::Sort { operands, .. } => estimate_per_element(operands, 5.0),
        LibraryOperation::Linalg { operands, .. } => {
            estimate_per_element(operands, 2.0 + operands[0].shape.last().map_or(0.0, |&order| order as f64 / 8.0))
        }
    }
}
