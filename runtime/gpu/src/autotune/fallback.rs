//! A library call without its library: generated kernels, or a step on the host.

use std::sync::Arc;

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{ALIGNMENT_BYTES, GpuInfo, Plan, VendorCall};
use ferro_ir::Module;
use once_cell::sync::OnceCell;

use super::LibraryCommands;
use crate::device::{Command, DeviceSpan, Stream};
use crate::executable::GpuExecutable;
use crate::gpu::Gpu;
use crate::plan::convert_compiler_error;
use crate::run::PreparedRun;

/// The plan of [`VendorCall::build_reference`].
pub struct ReferencePlan {
    pub module: Module,
    pub plan: Plan,
}

/// It runs only on the device's own stream, since it allocates from the pool.
pub struct LoadedReference {
    gpu: Arc<Gpu>,
    executable: Arc<GpuExecutable>,
    operand_bytes: Vec<usize>,
}

/// Runs the reference from the first time that the library returns an error.
pub struct CommandWithFallback {
    library: Arc<dyn Command>,
    gpu: Arc<Gpu>,
    call: VendorCall,
    reference: OnceCell<LoadedReference>,
}

impl ReferencePlan {
    pub fn new(gpu: &Gpu, call: &VendorCall, has_tensor_cores: bool) -> Result<Self> {
        let limits = GpuInfo { has_tensor_cores, ..gpu.device.properties().limits.clone() };
        let module = call.build_reference().map_err(Error::internal)?;
        let plan = ferro_gpu_compiler::compile(&module, &limits, &|_| false, &mut |_, _| {});
        Ok(Self { module, plan: plan.map_err(convert_compiler_error)? })
    }

    pub fn load(&self, gpu: &Arc<Gpu>) -> Result<LoadedReference> {
        let main = &self.module.main;
        Ok(LoadedReference {
            gpu: gpu.clone(),
            executable: Arc::new(GpuExecutable::load(gpu, &self.module, &self.plan, 1, LibraryCommands::default())?),
            operand_bytes: main.params().iter().map(|&param| main.ty(param).bytes()).collect(),
        })
    }
}

impl Command for LoadedReference {
    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        let gpu = &*self.gpu;
        if stream != gpu.device.stream() {
            return Err(Error::internal("the replacement of a library call cannot be captured"));
        }
        let (operands, results) = args.split_at(self.operand_bytes.len());
        let (mut operands, mut aligned_copies) = (operands.to_vec(), Vec::new());
        for (operand, &bytes) in operands.iter_mut().zip(&self.operand_bytes) {
            if !operand.address.is_multiple_of(ALIGNMENT_BYTES as u64) {
                let copy = gpu.pool.allocate(bytes)?;
                // SAFETY: both hold `bytes` bytes, and a device with libraries copies from any address.
                unsafe { gpu.copy(DeviceSpan { bytes, ..*operand }, copy.span().address)? };
                *operand = copy.span();
                aligned_copies.push(copy);
            }
        }
        // SAFETY: the caller guarantees the types of `args`, and the pool reuses `aligned_copies` only for later work.
        unsafe { PreparedRun::new(gpu, &self.executable, &operands, results)?.run(None, None, false).map(drop) }
    }
}

impl CommandWithFallback {
    pub fn new(gpu: &Arc<Gpu>, call: &VendorCall, library: Arc<dyn Command>) -> Self {
        Self { library, gpu: gpu.clone(), call: call.clone(), reference: OnceCell::new() }
    }
}

impl Command for CommandWithFallback {
    fn workspace_bytes(&self) -> usize {
        self.library.workspace_bytes()
    }

    fn is_capturable(&self) -> bool {
        self.call.is_capturable()
    }

    unsafe fn enqueue(&self, stream: Stream, args: &[DeviceSpan]) -> Result<()> {
        // SAFETY: the caller guarantees the preconditions of `enqueue`, and the reference takes the same arguments.
        unsafe {
            if let Some(reference) = self.reference.get() {
                return reference.enqueue(stream, args);
            }
            match self.library.enqueue(stream, args) {
                // After a failed capture the commands run on the device's stream, where the library may work.
                Err(error) if stream == self.gpu.device.stream() => {
                    ferro_trace::warn_once!("{:?} runs without its library from now on: {error}", self.call);
                    let load_reference = || ReferencePlan::new(&self.gpu, &self.call, false)?.load(&self.gpu);
                    self.reference.get_or_try_init(load_reference)?.enqueue(stream, args)
                }
                outcome => outcome,
            }
        }
    }
}
