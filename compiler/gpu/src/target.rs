//! The GPU as a scheduler target: assigns each task to a vendor library, the host or a generated kernel.

use std::rc::Rc;
use std::sync::Arc;

use ferro_ir::{Func, Op, OpKind, Type};
use ferro_kernel::expand::get_storage_type;
use ferro_schedule::kernel::Kernel;
use ferro_schedule::{Arg, BlockStack, Buffer, Buffers, LoweringTask, Step, Target, Unsupported, get_reduction_size};
use ferro_target::{CostTable, Optimizations};
use rustc_hash::FxHashMap;

use crate::kernels::{FusedKernel, RowSort, RowTopK, StreamingAttention, TiledTranspose};
use crate::prepare::is_vote;
use crate::{ConvolutionDescriptor, Error, GpuInfo, VendorCall, Work};

/// Below this many multiply-accumulates, a library call gains less than fusion saves.
const MIN_LIBRARY_MACS: usize = 1 << 19;
/// With a smaller K the operation is memory-bound, so it is fused too.
const MIN_LIBRARY_REDUCTION_SIZE: usize = 16;

/// A matmul with this many rows, whose N and K are at most `MAX_NARROW_EXTENT`, is memory-bound too. Generated, it can also
/// be part of a loop's kernel.
const MIN_NARROW_ROWS: usize = 1 << 10;
pub(crate) const MAX_NARROW_EXTENT: usize = 64;

/// The work of a step until `merge` turns it into launches. A kernel's code depends on which of its arguments alias, so
/// it is built only after buffer assignment.
pub(crate) enum PendingWork {
    Fused(Rc<FusedKernel>),
    Transposition(TiledTranspose),
    Sort(RowSort),
    TopK(RowTopK),
    Attention(Rc<StreamingAttention>),
    Ready(Work),
}

impl PendingWork {
    pub fn as_fused(&self) -> Option<&Rc<FusedKernel>> {
        if let Self::Fused(fused) = self { Some(fused) } else { None }
    }
}

pub(crate) struct GpuTarget<'a> {
    device: &'a GpuInfo,
    has_library_kernel: &'a dyn Fn(&VendorCall) -> bool,
    fused_kernels: FxHashMap<Kernel, Rc<FusedKernel>>,
}

impl<'a> GpuTarget<'a> {
    pub fn new(device: &'a GpuInfo, has_library_kernel: &'a dyn Fn(&VendorCall) -> bool) -> Self {
        Self { device, has_library_kernel, fused_kernels: FxHashMap::default() }
    }
}

impl Target for GpuTarget<'_> {
    type Work = PendingWork;
    type Error = Error;
    /// The threads of a block divide a chunk further.
    const MIN_COLUMN_CHUNK_ROWS: usize = 128;

    fn cost_table(&self) -> &CostTable {
        &CostTable::GPU
    }

    fn optimizations(&self) -> Optimizations {
        Optimizations::all()
    }

    fn choose_library_kernel(&mut self, task: &LoweringTask<'_>) -> Result<(), &'static str> {
        let call = match task {
            LoweringTask::Copy(copy) => {
                return TiledTranspose::from_copy(copy, 0).map(drop).ok_or("it is no tiled transpose");
            }
            LoweringTask::Matmul(matmul) if matmul.m.min(matmul.n) == 1 => return Err("it is a matrix-vector product"),
            LoweringTask::Matmul(matmul) => {
                let batch_count: usize = matmul.batch.iter().map(|axis| axis.extent).product();
                if matmul.n.max(matmul.k) <= MAX_NARROW_EXTENT && batch_count * matmul.m >= MIN_NARROW_ROWS {
                    return Err("it is narrow, and so bound by memory");
                }
                is_library_profitable(batch_count * matmul.m * matmul.n, matmul.k)
                    .then(|| VendorCall::Matmul { matmul: (*matmul).clone(), epilogue: Default::default() })
            }
            LoweringTask::Op(op, func) => describe_profitable_call(op, func),
            LoweringTask::Kernel(_) => None,
        };
        let call = call.ok_or("it is small, or has no form that libraries take")?;
        if (self.has_library_kernel)(&call) { Ok(()) } else { Err("no library accepts it") }
    }

    fn lower(
        &mut self,
        task: LoweringTask<'_>,
        args: &mut Vec<Arg>,
        _: &mut BlockStack<PendingWork>,
    ) -> Result<PendingWork, Error> {
        let (op, func) = match task {
            LoweringTask::Kernel(kernel) => {
                let fused = self
                    .fused_kernels
                    .entry(kernel)
                    .or_insert_with_key(|kernel| Rc::new(FusedKernel::new(kernel.clone(), self.device)));
                return Ok(PendingWork::Fused(Rc::clone(fused)));
            }
            LoweringTask::Copy(copy) => {
                let offset = std::mem::take(&mut args[0].offset);
                return Ok(PendingWork::Transposition(
                    TiledTranspose::from_copy(copy, offset).expect("choose_library_kernel accepted this copy"),
                ));
            }
            LoweringTask::Matmul(matmul) => {
                return Ok(PendingWork::Ready(Work::Library(VendorCall::Matmul {
                    matmul: matmul.clone(),
                    epilogue: Default::default(),
                })));
            }
            LoweringTask::Op(op, func) => (op, func),
        };
        Ok(PendingWork::Ready(
            match (&op.kind, describe_call(&op.kind, func.list_types(&op.operands), func.list_types(&op.results))) {
                (_, Some(call)) if (self.has_library_kernel)(&call) => Work::Library(call),
                (_, Some(call)) => Work::Host(call),
                (OpKind::CustomCall(call), _) if is_vote(call) => {
                    return Ok(PendingWork::Fused(Rc::new(FusedKernel::new_vote(
                        func.ty(op.operands[0]).elements(),
                        1,
                    ))));
                }
                (OpKind::TopK { k }, _) => {
                    let Type { dtype, shape } = func.ty(op.operands[0]);
                    return Ok(PendingWork::TopK(
                        RowTopK::new(*dtype, shape, *k).expect("any other top-k has become a sort"),
                    ));
                }
                (OpKind::CustomCall(call), _) => Work::CustomCall(Arc::clone(call), func.list_types(&op.operands)),
                (OpKind::Collective(collective), _) => {
                    Work::Collective(Arc::clone(collective), func.ty(op.operands[0]).clone())
                }
                (OpKind::Attention(attention), _) => {
                    let descriptor = crate::AttentionDescriptor::from_op(attention, op, func);
                    if let Some(call) = descriptor.map(|descriptor| VendorCall::Attention(Box::new(descriptor)))
                        && (self.has_library_kernel)(&call)
                    {
                        args.truncate(op.operands.len() + 1);
                        return Ok(PendingWork::Ready(Work::Library(call)));
                    }
                    let attention = StreamingAttention::new(attention, &func.list_types(&op.operands), self.device);
                    return Ok(PendingWork::Attention(Rc::new(attention.expect("only supported ops are formed"))));
                }
                (OpKind::SortByKey { .. }, _) => {
                    let keys = func.ty(op.operands[0]);
                    let len = keys.shape[keys.rank() - 1];
                    return Ok(PendingWork::Sort(RowSort {
                        row_count: keys.elements() / len,
                        row_length: len,
                        key_type: get_storage_type(keys.dtype).0,
                    }));
                }
                _ => return Err(Unsupported::new(op, "no GPU kernel implements it").into()),
            },
        ))
    }

    fn fuse_block(
        &mut self,
        steps: Vec<Step<PendingWork>>,
        live_out: &[Buffer],
        _: &Buffers,
    ) -> Vec<Step<PendingWork>> {
        crate::epilogue::fuse_epilogues(steps, live_out, self.has_library_kernel)
    }
}

pub(crate) fn is_library_profitable(result_count: usize, reduction_size: usize) -> bool {
    reduction_size >= MIN_LIBRARY_REDUCTION_SIZE && result_count.saturating_mul(reduction_size) >= MIN_LIBRARY_MACS
}

/// The call for an op that could also be fused, if a library would be faster.
pub(crate) fn describe_profitable_call(op: &Op, func: &Func) -> Option<VendorCall> {
    describe_call(&op.kind, func.list_types(&op.operands), func.list_types(&op.results))
        .filter(|_| is_library_profitable(func.ty(op.results[0]).elements(), get_reduction_size(func, op)))
}

/// The library call that would implement an op of `kind` with these types, if there is one.
pub(crate) fn describe_call(kind: &OpKind, operands: Vec<Type>, results: Vec<Type>) -> Option<VendorCall> {
    Some(match kind {
        OpKind::Convolution { conv, .. } => VendorCall::Convolution(Box::new(ConvolutionDescriptor::from_convolution(
            conv,
            [&operands[0], &operands[1], &results[0]],
        )?)),
        OpKind::Fft { kind, lengths } => VendorCall::Fft {
            kind: *kind,
            lengths: lengths.clone(),
            operand: operands[0].clone(),
            result: results[0].clone(),
        },
        OpKind::Linalg(op) => VendorCall::Linalg { op: op.clone(), operands, results },
        _ => return None,
    })
}
