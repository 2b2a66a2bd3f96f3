//! Calls the GPU compiler, which needs no device, and writes its output to `FERRO_DUMP`.

use std::path::Path;
use std::{env, fs};

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{Dialect, GpuInfo, Plan, VendorCall, Work};
use ferro_ir::{Func, Module};
use ferro_schedule::{Action, Step, visit_steps};
use xxhash_rust::xxh3::xxh3_64;

use crate::control_flow::{can_run_as_graph, has_condition};

/// Compiles `module` for a device with `limits`, which need not be present.
pub fn compile_plan(
    module: &Module,
    limits: &GpuInfo,
    has_library_kernel: &dyn Fn(&VendorCall) -> bool,
) -> Result<Plan> {
    let (dump_directory, mut graphs) = (env::var_os("FERRO_DUMP").filter(|path| !path.is_empty()), String::new());
    let mut observe = |pass: &str, func: &Func| {
        if dump_directory.is_some() {
            graphs += &format!("# After {pass}\n{func}\n");
        }
    };
    let plan = ferro_gpu_compiler::compile(module, limits, has_library_kernel, &mut observe)
        .map_err(convert_compiler_error)?;
    if let Some(collective) = find_collective(&plan.schedule.steps).filter(|_| limits.dialect == Dialect::Wgsl) {
        return Err(Error::unimplemented(format_args!(
            "the program needs `{collective}` between devices, and Vulkan and Metal have no collectives"
        )));
    }
    if let Some(directory) = dump_directory {
        dump_plan(directory.as_ref(), &module.name, &plan, &graphs, limits)
            .map_err(|error| Error::invalid(format_args!("cannot write to FERRO_DUMP: {error}")))?;
    }
    Ok(plan)
}

pub fn convert_compiler_error(error: ferro_gpu_compiler::Error) -> Error {
    match error {
        ferro_gpu_compiler::Error::Invalid(_) => Error::invalid(error),
        ferro_gpu_compiler::Error::TooLarge { .. } => Error::exhausted(error),
        _ => Error::unimplemented(error),
    }
}

/// The name of the first collective in `steps`, at any depth.
pub fn find_collective(steps: &[Step<Work>]) -> Option<&'static str> {
    steps.iter().find_map(|step| match &step.action {
        Action::Run(Work::Collective(collective, _)) => Some(collective.name()),
        _ => step.blocks().into_iter().find_map(|block| find_collective(block)),
    })
}

fn dump_plan(directory: &Path, name: &str, plan: &Plan, graphs: &str, limits: &GpuInfo) -> std::io::Result<()> {
    let dialect = limits.dialect;
    let extension = match dialect {
        Dialect::Cuda => "cu",
        Dialect::Hip => "hip",
        Dialect::Wgsl => "wgsl",
    };
    fs::create_dir_all(directory)?;
    let mut listing = plan.schedule.to_string();
    let mut host_read_count = 0;
    visit_steps(&plan.schedule.steps, &mut |step, _| {
        host_read_count += usize::from(has_condition(step) && !can_run_as_graph(step, limits));
    });
    listing += &format!("{host_read_count} conditions are read on the host\n");
    for (index, source) in plan.kernels.iter().enumerate() {
        let file = format!("{}_{:016x}.{extension}", source.name, xxh3_64(source.text.as_bytes()));
        fs::write(
            directory.join(&file),
            format!("// Options: {}\n{}", dialect.compiler_flags().join(" "), source.text),
        )?;
        listing += &format!("kernel_{index} is {file}\n");
    }
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let stem = directory.join(format!("{name:.100}_{:016x}", xxh3_64(listing.as_bytes())));
    fs::write(stem.with_extension("passes"), graphs)?;
    fs::write(stem.with_extension("plan"), listing)
}
