//! The CPU as a target of the scheduler.

use std::sync::Arc;

use ferro_ir::{Module, OpKind};
use ferro_library::LibraryOperation;
use ferro_schedule::kernel::Kernel;
use ferro_schedule::{Arg, BlockStack, Buffer, Buffers, LoweringTask, OpCost, SliceView, Step, Target, Unsupported};
use ferro_target::{CostTable, CpuInfo, Optimizations};
use ferro_vectorize::{Repack, plan_vectorization};
use rustc_hash::FxHashMap;

use crate::cached_operands::CachedOperandTable;
use crate::kernel::KernelInterner;
use crate::library::{LibraryCallTable, describe_task, find_reason_to_generate};
use crate::{Error, HostCall, HostCallId, HostCallee, KernelBody, KernelSpec, LibraryCall, Work, tiled_fusion};

/// A kernel and, for each of its parameters, whether it may be repacked once for many runs.
type VectorizationKey = (Kernel, Vec<bool>);

pub(crate) struct CpuTarget<'a> {
    cpu: &'a CpuInfo,
    enabled: Optimizations,
    pub kernels: KernelInterner,
    pub cached_operands: CachedOperandTable,
    vectorized: FxHashMap<VectorizationKey, (Arc<KernelSpec>, Vec<Repack>)>,
    library_calls: LibraryCallTable,
    host_call_count: usize,
}

impl Target for CpuTarget<'_> {
    type Work = Work;
    type Error = Error;

    fn cost_table(&self) -> &CostTable {
        &self.cpu.costs
    }

    fn optimizations(&self) -> Optimizations {
        self.enabled
    }

    fn choose_library_kernel(&mut self, task: &LoweringTask<'_>) -> Result<(), &'static str> {
        if let Some(reason) = find_reason_to_generate(task, self.cpu) {
            return Err(reason);
        }
        self.plan_library_call(task, false).map(drop).ok_or("no library kernel takes its types and layout")
    }

    fn lower_view(&self, view: SliceView) -> Option<Work> {
        Some(Work::View(view))
    }

    fn lower(
        &mut self,
        task: LoweringTask<'_>,
        args: &mut Vec<Arg>,
        blocks: &mut BlockStack<Work>,
    ) -> Result<Work, Error> {
        let rhs_bytes = match task {
            LoweringTask::Kernel(kernel) => return Ok(self.lower_kernel(kernel, args, blocks)),
            LoweringTask::Matmul(matmul) => Some(matmul.k * matmul.n * matmul.operands.bytes()),
            LoweringTask::Copy(_) => None,
            LoweringTask::Op(op, func) => {
                let callee = match &op.kind {
                    OpKind::CustomCall(call) => Some(HostCallee::CustomCall(Arc::clone(call))),
                    OpKind::Collective(collective) => Some(HostCallee::Collective(Arc::clone(collective))),
                    _ => None,
                };
                if let Some(callee) = callee {
                    let id = HostCallId(self.host_call_count);
                    self.host_call_count += 1;
                    return Ok(Work::HostCall(HostCall { id, callee, operands: func.list_types(&op.operands) }));
                }
                matches!(op.kind, OpKind::Convolution { .. }).then(|| func.ty(op.operands[1]).bytes())
            }
        };
        // A convolution has no second plan for a cached filter, so it expects the cache to serve a parameter.
        let expects_cache = |rhs| {
            matches!(task, LoweringTask::Op(..)) && self.cached_operands.find_cacheable_param(rhs, blocks).is_some()
        };
        let reuses_rhs = rhs_bytes.is_some_and(|bytes| blocks.can_hoist(args[1], bytes) || expects_cache(args[1]));
        let Some(mut call) = self.plan_library_call(&task, reuses_rhs) else {
            let LoweringTask::Op(op, func) = task else { unreachable!("`choose_library_kernel` accepted the task") };
            let types = Vec::from_iter(op.operands.iter().map(|&operand| func.ty(operand).to_string())).join(", ");
            return Err(Unsupported::new(op, format!("no library kernel takes operands of the types {types}")).into());
        };
        let cached =
            rhs_bytes.and_then(|_| self.cached_operands.find_or_add_arg(&call.operation, args[1], self.cpu, blocks));
        if let Some(bytes) = call.packed_rhs_bytes {
            let packing = LibraryOperation::PackRhs(Box::new(call.operation.clone()));
            args[1] = self.pack_operand(args[1], packing, bytes, cached, blocks);
        }
        if let Some(cached) = cached {
            args.push(cached);
            call = self.library_calls.intern(call.operation.clone(), true, call.cost, self.cpu).expect("it has a plan");
        }
        Ok(Work::Library(call))
    }

    fn fuse_block(&mut self, steps: Vec<Step<Work>>, live_out: &[Buffer], buffers: &Buffers) -> Vec<Step<Work>> {
        if !self.enabled.contains(Optimizations::TILED_FUSION) {
            return steps;
        }
        tiled_fusion::fuse_tiles(steps, live_out, buffers, self.cpu)
    }
}

impl<'a> CpuTarget<'a> {
    pub fn new(module: &Module, cpu: &'a CpuInfo, enabled: Optimizations) -> Self {
        let cached_operands = CachedOperandTable::new(module, enabled.contains(Optimizations::OPERAND_PREPACKING));
        let (kernels, vectorized, library_calls) = Default::default();
        Self { cpu, enabled, kernels, cached_operands, vectorized, library_calls, host_call_count: 0 }
    }

    fn plan_library_call(&mut self, task: &LoweringTask<'_>, reuses_rhs: bool) -> Option<Arc<LibraryCall>> {
        self.library_calls.intern(describe_task(task, reuses_rhs)?, false, task.compute_cost(), self.cpu)
    }

    fn lower_kernel(&mut self, kernel: Kernel, args: &mut Vec<Arg>, blocks: &mut BlockStack<Work>) -> Work {
        let sizes = kernel.params.iter().map(|param| param.elements * param.dtype.bytes());
        let is_reused =
            args.iter().zip(sizes).map(|(&arg, bytes)| !arg.written && blocks.can_hoist(arg, bytes)).collect();
        let vectorized = self.vectorized.entry((kernel, is_reused)).or_insert_with_key(|(kernel, is_reused)| {
            let (nest, repacks) = plan_vectorization(kernel.clone(), is_reused, self.cpu);
            (self.kernels.intern(KernelBody::LoopNest(Arc::new(nest))), repacks)
        });
        let (spec, repacks) = vectorized.clone();
        for Repack { param, offset, copy } in repacks {
            let bytes = copy.shape.iter().product::<usize>() * copy.element_bytes;
            args.push(self.pack_operand(
                Arg { offset, ..args[param] },
                LibraryOperation::Copy(copy),
                bytes,
                None,
                blocks,
            ));
        }
        Work::Kernel(spec)
    }

    /// The buffer of `bytes` that `packing` derives from `source`, unless `cached` has those bytes at run time.
    fn pack_operand(
        &mut self,
        source: Arg,
        packing: LibraryOperation,
        bytes: usize,
        cached: Option<Arg>,
        blocks: &mut BlockStack<Work>,
    ) -> Arg {
        let call = self
            .library_calls
            .intern(packing, cached.is_some(), OpCost::for_copy(bytes), self.cpu)
            .expect("any operand can be packed");
        Arg::read(blocks.derive_buffer(source, call.id.0, bytes, Work::Library(call), cached))
    }
}
