//! From StableHLO to an executable and its description.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use ferro_backend::{AotCompiler, ClientOptions, CompileOptions, Error, ProgramDescription, Result};
use ferro_collective::CollectivePlan;
use ferro_engine::{CpuProgram, CustomCallHandler, ErrorKind, ExecutorKind, Host, Options};
use ferro_ffi::CallSite;
use ferro_ir::{Collective, CustomCall, Type};
use ferro_target::{CpuInfo, InstructionSet, Optimizations};

use crate::executable::{CpuExecutable, HandlerContext};

/// The options of a client or a topology that affect compilation.
pub struct CompilerSettings {
    executor: Option<ExecutorKind>,
    isa: InstructionSet,
    use_library_kernels: bool,
}

impl CompilerSettings {
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let executor = options.get_string("executor")?.map(|name| ExecutorKind::parse("the option `executor`", &name));
        let executor = executor.transpose().map_err(convert_engine_error)?;
        let isa = match options.get_string("isa")?.as_deref() {
            None | Some("host") => CpuInfo::detect().isa,
            Some("generic") => InstructionSet::Baseline,
            Some(other) => {
                return Err(Error::invalid(format_args!("`isa` is `{other}`; it takes `host` or `generic`")));
            }
        };
        Ok(Self { executor, isa, use_library_kernels: options.get_bool("routines")?.unwrap_or(true) })
    }

    pub fn create_engine_options(&self) -> Result<Options> {
        let mut options = Options::from_env().map_err(convert_engine_error)?;
        options.cpu.isa = self.isa;
        options.optimizations.set(Optimizations::LIBRARY_KERNELS, self.use_library_kernels);
        options.executor = self.executor.unwrap_or(options.executor);
        Ok(options)
    }
}

impl AotCompiler for CompilerSettings {
    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<ProgramDescription> {
        compile_executable(stablehlo, options, &self.create_engine_options()?).map(|(_, description)| description)
    }
}

/// The executable has no placement yet.
pub fn compile_executable(
    stablehlo: &[u8],
    options: &CompileOptions,
    engine_options: &Options,
) -> Result<(CpuExecutable, ProgramDescription)> {
    let (module, mut description) = ferro_backend::read_program(stablehlo, options)?;
    let host = HandlerBinder {
        device_count: options.device_ids.len(),
        calls_host: Cell::new(false),
        communicates: Cell::new(false),
    };
    let program = CpuProgram::compile(&module, engine_options, &host).map_err(convert_engine_error)?;
    let cost = program.cost();
    description.cost =
        vec![("flops", cost.flops), ("transcendentals", cost.transcendentals), ("bytes accessed", cost.bytes_accessed)];
    description.usage.scratch_bytes = program.scratch_bytes();
    let result_bytes = description.results.iter().map(|spec| spec.shape.bytes()).collect();
    let mut executable = CpuExecutable::new(program, description.params.len(), result_bytes, module.aliases);
    (executable.calls_host, executable.communicates) = (host.calls_host.get(), host.communicates.get());
    Ok((executable, description))
}

pub fn convert_engine_error(error: ferro_engine::Error) -> Error {
    match error.kind {
        ErrorKind::Invalid => Error::invalid(error),
        ErrorKind::Unsupported => Error::unimplemented(error),
        ErrorKind::Exhausted => Error::exhausted(error),
        ErrorKind::Internal => Error::internal(error),
        ErrorKind::Status(code) => Error::new(pjrt_sys::PJRT_Error_Code(code as _), error),
    }
}

/// Binds the engine's custom calls and collectives to handlers, and records whether there are any.
struct HandlerBinder {
    device_count: usize,
    calls_host: Cell<bool>,
    communicates: Cell<bool>,
}

struct FfiHandler(CallSite);

struct CollectiveHandler(CollectivePlan);

impl Host for HandlerBinder {
    fn bind(
        &self,
        call: &Arc<CustomCall>,
        operands: &[Type],
    ) -> Result<Box<dyn CustomCallHandler>, ferro_engine::Error> {
        if call.is_rng_key_call() && operands.is_empty() {
            return Ok(Box::new(RngKeyHandler));
        }
        self.calls_host.set(true);
        Ok(Box::new(FfiHandler(CallSite::bind(call, operands).map_err(convert_ffi_error)?)))
    }

    fn bind_collective(
        &self,
        collective: &Arc<Collective>,
        operand: &Type,
    ) -> Result<Box<dyn CustomCallHandler>, ferro_engine::Error> {
        collective
            .check_devices(self.device_count)
            .map_err(|message| ferro_engine::Error { kind: ErrorKind::Invalid, message })?;
        self.communicates.set(true);
        Ok(Box::new(CollectiveHandler(CollectivePlan::new(collective, operand))))
    }
}

impl CustomCallHandler for FfiHandler {
    unsafe fn call(&self, args: &[*mut u8], context: &dyn Any) -> Result<(), ferro_engine::Error> {
        // SAFETY: the engine passes arrays of the types that it bound.
        unsafe { self.0.call(args, &HandlerContext::from_any(context).ffi) }.map_err(convert_ffi_error)
    }
}

impl CustomCallHandler for CollectiveHandler {
    unsafe fn call(&self, args: &[*mut u8], context: &dyn Any) -> Result<(), ferro_engine::Error> {
        let link = HandlerContext::from_any(context).link.as_ref().expect("devices that communicate have links");
        // SAFETY: the engine passes arrays of the bound types, and the executable leaks them if MPI may still use them.
        unsafe { self.0.run(link, args[0], args[1]) }.map_err(convert_collective_error)
    }
}

struct RngKeyHandler;

impl CustomCallHandler for RngKeyHandler {
    unsafe fn call(&self, args: &[*mut u8], _: &dyn Any) -> Result<(), ferro_engine::Error> {
        // SAFETY: this is bound only to calls whose one array is a u64 result.
        unsafe { args[0].cast::<u64>().write_unaligned(ferro_backend::generate_rng_key()) };
        Ok(())
    }
}

pub fn convert_collective_error(error: ferro_collective::Error) -> ferro_engine::Error {
    let error = Error::from(error);
    ferro_engine::Error { kind: ErrorKind::Status(error.code().0 as i32), message: error.message().into() }
}

pub fn convert_ffi_error(error: ferro_ffi::Error) -> ferro_engine::Error {
    ferro_engine::Error { kind: ErrorKind::Status(error.code as i32), message: error.message }
}
