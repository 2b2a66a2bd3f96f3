//! The code behind each kernel, library call and host call of a plan.

use std::sync::Arc;

use ferro_cpu_compiler::{HostCall, HostCallee, KernelSpec, LibraryCall, Plan, Work};
use ferro_library::LibraryOperation;
use ferro_schedule::{Step, visit_steps};
use ferro_system::LibraryKernel;
use ferro_target::CpuInfo;

use crate::cached_operands::CachingKernel;
use crate::code::KernelCode;
use crate::{CustomCallHandler, Error, ErrorKind, Host, Options};

/// Each table is indexed by the plan's ids, and has an entry for each id that some step uses.
#[derive(Default)]
pub(crate) struct Bindings {
    codes: Vec<Option<Arc<KernelCode>>>,
    library_kernels: Vec<Option<Box<dyn LibraryKernel>>>,
    handlers: Vec<Option<Box<dyn CustomCallHandler>>>,
}

impl Bindings {
    pub fn new(plan: &Plan, options: &Options, host: &dyn Host) -> Result<Self, Error> {
        let (mut bindings, mut outcome) = (Self::default(), Ok(()));
        for steps in [&plan.schedule.initializers, &plan.schedule.steps] {
            visit_steps(steps, &mut |step: &Step<Work>, _| {
                let Some(work) = step.work() else { return };
                work.visit_leaves(&mut |leaf, _| {
                    if outcome.is_ok() {
                        let add_location =
                            |error: Error| Error { message: format!("{}: {error}", step.location), ..error };
                        outcome = bindings.bind(leaf, &plan.cpu, options, host).map_err(add_location);
                    }
                });
            });
        }
        outcome.map(|()| bindings)
    }

    #[inline]
    pub fn get_code(&self, kernel: &KernelSpec) -> &Arc<KernelCode> {
        self.codes[kernel.id.0].as_ref().expect("every kernel of the plan is bound")
    }

    pub fn list_codes(&self) -> Vec<&Arc<KernelCode>> {
        self.codes.iter().flatten().collect()
    }

    #[inline]
    pub fn get_library_kernel(&self, call: &LibraryCall) -> &dyn LibraryKernel {
        self.library_kernels[call.id.0].as_deref().expect("every library call of the plan is bound")
    }

    pub fn get_handler(&self, call: &HostCall) -> &dyn CustomCallHandler {
        self.handlers[call.id.0].as_deref().expect("every host call of the plan is bound")
    }

    fn bind(&mut self, leaf: &Work, cpu: &CpuInfo, options: &Options, host: &dyn Host) -> Result<(), Error> {
        match leaf {
            Work::Kernel(kernel) | Work::FusedLoop(kernel, _) => {
                fill_entry(&mut self.codes, kernel.id.0, || Ok(KernelCode::find_or_create(kernel, options)))
            }
            Work::Library(call) => fill_entry(&mut self.library_kernels, call.id.0, || {
                let message = || {
                    format!(
                        "`{call}` is not supported: this processor has no {:?} library kernel for these types",
                        cpu.isa
                    )
                };
                bind_library_call(call, cpu).ok_or_else(|| Error { kind: ErrorKind::Unsupported, message: message() })
            }),
            Work::HostCall(call) => fill_entry(&mut self.handlers, call.id.0, || match &call.callee {
                HostCallee::CustomCall(callee) => host.bind(callee, &call.operands),
                HostCallee::Collective(collective) => host.bind_collective(collective, &call.operands[0]),
            }),
            Work::TiledFusion(_) | Work::BatchParallelLoop(_) | Work::View(_) => Ok(()),
        }
    }
}

fn fill_entry<T>(
    table: &mut Vec<Option<T>>,
    index: usize,
    create: impl FnOnce() -> Result<T, Error>,
) -> Result<(), Error> {
    if table.len() <= index {
        table.resize_with(index + 1, || None);
    }
    if table[index].is_none() {
        table[index] = Some(create()?);
    }
    Ok(())
}

fn bind_library_call(call: &LibraryCall, cpu: &CpuInfo) -> Option<Box<dyn LibraryKernel>> {
    let kernel = create_library_kernel(&call.operation, cpu)?;
    Some(if call.takes_cached_operand { Box::new(CachingKernel::new(kernel, &call.operation, cpu)?) } else { kernel })
}

fn create_library_kernel(operation: &LibraryOperation, cpu: &CpuInfo) -> Option<Box<dyn LibraryKernel>> {
    Some(match operation {
        LibraryOperation::Matmul { .. } | LibraryOperation::Convolution { .. } => {
            ferro_contraction::create_contraction_kernel(operation.plan_contraction(cpu)?)?
        }
        LibraryOperation::PackRhs(contraction) => {
            ferro_contraction::create_packing_kernel(contraction.plan_contraction(cpu)?.packing()?.clone())?
        }
        LibraryOperation::Copy(copy) => ferro_array::create_copy_kernel(cpu, copy)?,
        LibraryOperation::Scan { op, reverse, operand } => {
            ferro_array::create_scan_kernel(cpu, *op, *reverse, operand)?
        }
        LibraryOperation::Sort { keys, operands } => ferro_array::create_sort_kernel(cpu, keys, operands)?,
        LibraryOperation::TopK { k, operand } => ferro_array::create_top_k_kernel(cpu, *k, operand)?,
        LibraryOperation::Fft { kind, lengths, operand } => ferro_fft::create_fft_kernel(*kind, lengths, operand),
        LibraryOperation::Linalg { op, operands, results, is_used } => {
            ferro_linalg::plan(op, operands, results, is_used)?
        }
    })
}
