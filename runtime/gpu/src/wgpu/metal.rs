//! Metal as an ahead-of-time target: kernels are translated to the MSL that wgpu would pass to Apple's compiler.

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{GpuInfo, KernelSource};
use naga::back::msl;
use naga::valid::{ValidationFlags, Validator};

/// The minimum limits that wgpu reports for Apple GPUs.
pub fn get_limits() -> GpuInfo {
    GpuInfo {
        max_block_threads: 1024,
        max_shared_bytes: 32 << 10,
        max_bindings: 29,
        max_loop_iterations: None,
        i64: true,
        ..GpuInfo::wgsl()
    }
}

pub fn translate_to_msl(source: &KernelSource) -> Result<()> {
    let make_error = |cause: String| Error::internal(format_args!("naga failed on a {} kernel: {cause}", source.name));
    let module =
        naga::front::wgsl::parse_str(&source.text).map_err(|error| make_error(error.emit_to_string(&source.text)))?;
    let module_info = Validator::new(ValidationFlags::all(), msl::supported_capabilities()).validate(&module);
    let module_info = module_info.map_err(|error| make_error(error.emit_to_string(&source.text)))?;
    let options = msl::Options { lang_version: (3, 0), fake_missing_bindings: true, ..Default::default() };
    let (_, translation_info) = msl::write_string(&module, &module_info, &options, &Default::default())
        .map_err(|error| make_error(error.to_string()))?;
    translation_info
        .entry_point_names
        .into_iter()
        .try_for_each(|name| name.map(drop).map_err(|error| make_error(error.to_string())))
}
