//! Compiles a graph for a GPU: a schedule of kernel launches and library calls, and the source of each kernel.
//!
//! `prepare` rewrites the graph, the shared scheduler fuses it for `target`, `merge` decides which steps share a
//! launch, `kernels` maps each launch onto threads, and `write` prints the result as CUDA, HIP or WGSL. Results are
//! deterministic, unless a scatter adds floats atomically.
#![forbid(unsafe_code)]

mod arena;
mod attention;
mod builder;
mod convolution;
mod device;
mod epilogue;
mod kernels;
mod launch;
mod merge;
mod plan;
mod prepare;
mod reference;
mod target;
mod write;

pub use attention::AttentionDescriptor;
pub use convolution::{ConvolutionDescriptor, ConvolutionKind};
pub use device::{Dialect, GpuInfo};
use ferro_ir::Module;
use ferro_passes::PassObserver;
use ferro_schedule::{Schedule, add_dependences};
pub use plan::{ALIGNMENT_BYTES, ENTRY_POINT, Epilogue, KernelSource, PADDING_BYTES, Plan, VendorCall, Work};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] ferro_ir::Error),
    #[error(transparent)]
    Unsupported(#[from] ferro_schedule::Unsupported),
    #[error("{at}: this device has no {dtype} arithmetic")]
    MissingType { at: ferro_ir::Location, dtype: &'static str },
    #[error(
        "{at}: a kernel's arrays of {bytes} bytes exceed the device's {binding_count} bindings of {binding_bytes} bytes"
    )]
    TooLarge { at: ferro_ir::Location, bytes: usize, binding_count: usize, binding_bytes: usize },
    #[error("{at}: kernel `{kernel}` needs {needed} {resource}, which exceeds the device limit of {limit}")]
    OverLimit { at: ferro_ir::Location, kernel: &'static str, resource: &'static str, needed: usize, limit: usize },
}

/// Runs the graph passes and compiles `module`. `has_library_kernel` returns whether a vendor library implements a
/// call, and may be called repeatedly for it. `observe` receives the graph after each pass.
pub fn compile(
    module: &Module,
    device: &GpuInfo,
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
    observe: &mut PassObserver<'_>,
) -> Result<Plan, Error> {
    let main = prepare::prepare_graph(&module.main, device, has_library_kernel, observe)?;
    let module = Module { name: module.name.clone(), main, aliases: module.aliases.clone() };
    let Schedule { steps, buffers, .. } =
        ferro_schedule::schedule(&module, &mut target::GpuTarget::new(device, has_library_kernel))?;
    let mut launcher = launch::Launcher::new(device, buffers);
    let steps = merge::merge_launches(&steps, &mut launcher)?;
    let mut schedule = Schedule { initializers: Vec::new(), steps, buffers: launcher.buffers };
    let mut indexed_sources: Vec<(KernelSource, usize)> = launcher.sources.into_iter().collect();
    indexed_sources.sort_by_key(|&(_, index)| index);
    let kernels = indexed_sources.into_iter().map(|(source, _)| source).collect();
    let arena = arena::plan_arena(&schedule);
    add_dependences(&mut schedule, &arena, |work| matches!(work, Work::CustomCall(..) | Work::Collective(..)));
    Ok(Plan { arena, schedule, kernels })
}
