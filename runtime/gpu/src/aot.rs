//! Ahead-of-time compilation, for devices that need not be present.
//!
//! This reports every error that compiling on the device would, and stores CUDA and HIP kernels in the disk cache.
//! Libraries cannot be queried without a device, so GEMMs, convolutions and FFTs become generated kernels. With the
//! option `use_libraries`, NVIDIA's libraries are assumed to accept every call that Ferro would offer them.

use ferro_backend::{ClientOptions, CompileOptions, Error, PlatformInfo, ProgramDescription, Result};
use ferro_gpu_compiler::{GpuInfo, KernelSource, VendorCall};

use crate::kernel_cache::compile_in_parallel;
use crate::plan::compile_plan;
use crate::platform::DeviceSelection;
use crate::process_group::{describe_device, describe_platform};
use crate::toolchain::RuntimeCompiler;

/// The multiprocessors of an A100.
const DEFAULT_CORE_COUNT: i64 = 108;
/// The limit of the options `device_count` and `core_count`.
const MAX_COUNT: i64 = 4096;

type CompileKernel = Box<dyn Fn(&KernelSource) -> Result<()> + Send + Sync>;

pub struct AotTarget {
    limits: GpuInfo,
    has_library_kernel: fn(&VendorCall) -> bool,
    compile_kernel: Option<CompileKernel>,
}

impl AotTarget {
    pub fn new(name: &str, options: &ClientOptions) -> Result<(Self, PlatformInfo)> {
        let devices = options.get_count("device_count", 1, 1..=MAX_COUNT)?;
        let cores = options.get_count("core_count", DEFAULT_CORE_COUNT, 1..=MAX_COUNT)?;
        let (selection, should_compile_kernels) =
            (DeviceSelection::new(options)?, options.get_bool("compile_kernels")?.unwrap_or(true));
        let wrap_compiler = |compiler: RuntimeCompiler| -> CompileKernel {
            Box::new(move |source| compiler.read_cached(source).map_or_else(|| compiler.compile(source), Ok).map(drop))
        };
        let (platform, limits, compile_kernel) = match name {
            _ if name.starts_with("sm_") => (
                "cuda",
                GpuInfo::cuda(cores, name[3..].trim_end_matches(char::is_alphabetic).parse().unwrap_or(0)),
                wrap_compiler(RuntimeCompiler::load_nvrtc(&selection.search, &[13, 12], name)?),
            ),
            _ if name.starts_with("gfx") => {
                ("rocm", GpuInfo::hip(cores), wrap_compiler(RuntimeCompiler::load_hiprtc(&selection.search, name)?))
            }
            #[cfg(feature = "wgpu")]
            "metal" => ("metal", crate::wgpu::metal::get_limits(), Box::new(crate::wgpu::metal::translate_to_msl) as _),
            _ => {
                return Err(Error::invalid(format_args!(
                    "`{name}` is not a topology: name one such as sm_90 or gfx942, or metal in a build with wgpu"
                )));
            }
        };
        let has_library_kernel: fn(&VendorCall) -> bool = match (platform, options.get_bool("use_libraries")?) {
            #[cfg(feature = "cuda")]
            ("cuda", Some(true)) => crate::cuda::is_offered_to_library,
            _ => |_| false,
        };
        let limits = selection.restrict_limits(limits);
        let devices = (0..devices).map(|id| describe_device(platform, id, 0, name)).collect();
        Ok((
            Self { limits, has_library_kernel, compile_kernel: should_compile_kernels.then_some(compile_kernel) },
            describe_platform(platform, 0, devices),
        ))
    }
}

impl ferro_backend::AotCompiler for AotTarget {
    fn compile(&self, stablehlo: &[u8], options: &CompileOptions) -> Result<ProgramDescription> {
        let (module, mut description) = ferro_backend::read_program(stablehlo, options)?;
        let plan = compile_plan(&module, &self.limits, &self.has_library_kernel)?;
        self.compile_kernel
            .iter()
            .try_for_each(|compile_kernel| compile_in_parallel(&plan.kernels, compile_kernel).map(drop))?;
        description.usage.scratch_bytes = plan.arena.bytes;
        let cost = crate::profile::estimate_cost(&plan.schedule.steps, &plan);
        description.cost = vec![("flops", cost.flops), ("bytes accessed", cost.bytes)];
        Ok(description)
    }
}
