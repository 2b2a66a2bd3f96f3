//! The platforms, and the client options that choose one and its devices.

use std::env;
use std::sync::Arc;

use ferro_backend::{ClientOptions, Error, Result};
use ferro_gpu_compiler::GpuInfo;

use crate::autotune::TuningMode;
use crate::device::GpuDevice;
use crate::pool::PoolPolicy;
use crate::toolchain::LibrarySearchPath;

type OpenDevices = fn(&DeviceSelection) -> Result<Vec<Arc<dyn GpuDevice>>>;

/// Each platform, and the Cargo feature that provides it.
const PLATFORM_FEATURES: [(&str, &str); 4] =
    [("cuda", "cuda"), ("rocm", "rocm"), ("vulkan", "wgpu"), ("metal", "wgpu")];

/// The platforms in this build. The first is the default.
const BUILT_PLATFORMS: &[(&str, OpenDevices)] = &[
    #[cfg(feature = "cuda")]
    ("cuda", crate::cuda::open_devices),
    #[cfg(feature = "rocm")]
    ("rocm", crate::rocm::open_devices),
    #[cfg(all(feature = "wgpu", not(target_vendor = "apple")))]
    ("vulkan", |selection| crate::wgpu::open_devices(::wgpu::Backends::VULKAN, selection)),
    #[cfg(feature = "wgpu")]
    ("metal", |selection| crate::wgpu::open_devices(::wgpu::Backends::METAL, selection)),
];

/// Which devices to open, and where their libraries are.
pub struct DeviceSelection {
    visible_ordinals: Option<Vec<i64>>,
    pub search: LibrarySearchPath,
    is_deterministic: bool,
    #[cfg(feature = "cuda")]
    pub allows_dependent_launch: bool,
}

impl DeviceSelection {
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let search = LibrarySearchPath::new(&options.get_string("site_packages")?.unwrap_or_default());
        let is_deterministic = get_flag(options, "deterministic", "FERRO_GPU_DETERMINISTIC")?.unwrap_or(false);
        Ok(Self {
            visible_ordinals: options.get_integers("visible_devices")?,
            search,
            is_deterministic,
            #[cfg(feature = "cuda")]
            allows_dependent_launch: get_flag(options, "dependent_launch", "FERRO_GPU_DEPENDENT_LAUNCH")?
                .unwrap_or(false),
        })
    }

    /// `limits`, without the features that the client options forbid.
    pub fn restrict_limits(&self, limits: GpuInfo) -> GpuInfo {
        GpuInfo { has_wide_atomics: limits.has_wide_atomics && !self.is_deterministic, ..limits }
    }

    pub fn is_visible(&self, ordinal: usize) -> bool {
        self.visible_ordinals.as_ref().is_none_or(|list| list.contains(&(ordinal as i64)))
    }
}

pub struct ClientSettings {
    pub platform: &'static str,
    open: OpenDevices,
    pub selection: DeviceSelection,
    memory_fraction: f32,
    max_cached_block_bytes: usize,
    pub use_graphs: bool,
    pub tuning_mode: TuningMode,
}

impl ClientSettings {
    pub fn new(options: &ClientOptions) -> Result<Self> {
        let (platform, open) = choose_platform(options.get_string("platform")?.as_deref())?;
        let memory_fraction = options.get_float("memory_fraction")?.unwrap_or(1.0);
        if !(memory_fraction > 0.0 && memory_fraction <= 1.0) {
            return Err(Error::invalid(format_args!(
                "memory_fraction is {memory_fraction}, not above 0 and at most 1"
            )));
        }
        let max_cached_block_bytes = match options.get_string("allocator")?.as_deref() {
            None | Some("default" | "bfc" | "cuda_async" | "vmm") => usize::MAX,
            Some("platform" | "address") => 0,
            Some(other) => {
                return Err(Error::invalid(format_args!(
                    "allocator is `{other}`, not default, bfc, cuda_async, vmm, platform or address"
                )));
            }
        };
        let use_graphs =
            match options.get_string("execution")?.or_else(|| env::var("FERRO_GPU_EXECUTION").ok()).as_deref() {
                None | Some("graphs") => true,
                Some("streams") => false,
                Some(other) => {
                    return Err(Error::invalid(format_args!("GPU execution is `{other}`, not graphs or streams")));
                }
            };
        let selection = DeviceSelection::new(options)?;
        let tuning_mode = match get_flag(options, "autotune", "FERRO_GPU_AUTOTUNE")? {
            Some(false) => TuningMode::Off,
            _ if selection.is_deterministic => TuningMode::Verify,
            _ => TuningMode::Time,
        };
        Ok(Self { platform, open, selection, tuning_mode, memory_fraction, max_cached_block_bytes, use_graphs })
    }

    pub fn open_devices(&self) -> Result<Vec<Arc<dyn GpuDevice>>> {
        let devices = (self.open)(&self.selection)?;
        if devices.is_empty() {
            let among = self
                .selection
                .visible_ordinals
                .as_ref()
                .map_or(String::new(), |list| format!(" among visible_devices {list:?}"));
            return Err(make_unavailable_error(format_args!("found no {} device{among}", self.platform)));
        }
        Ok(devices)
    }

    pub fn get_pool_policy(&self, device: &dyn GpuDevice) -> PoolPolicy {
        let apply_fraction = |bytes: usize| (bytes as f64 * f64::from(self.memory_fraction)) as usize;
        PoolPolicy {
            max_pool_bytes: device.properties().memory_bytes.map_or(usize::MAX, apply_fraction),
            max_cached_block_bytes: self.max_cached_block_bytes,
        }
    }
}

/// The boolean option `name`, or else whether the environment's `variable` is other than 0.
fn get_flag(options: &ClientOptions, name: &str, variable: &str) -> Result<Option<bool>> {
    Ok(options.get_bool(name)?.or_else(|| env::var_os(variable).map(|value| value != "0")))
}

fn choose_platform(requested: Option<&str>) -> Result<(&'static str, OpenDevices)> {
    if let Some(&built) = BUILT_PLATFORMS.iter().find(|(name, _)| requested.is_none_or(|requested| requested == *name))
    {
        return Ok(built);
    }
    let requested = requested.unwrap_or(PLATFORM_FEATURES[0].0);
    Err(match PLATFORM_FEATURES.iter().find(|(name, _)| *name == requested) {
        Some((name, feature)) => make_unavailable_error(format_args!(
            "this plugin was built without {name}; build it with the feature {feature}"
        )),
        None => Error::invalid(format_args!("platform is `{requested}`, not cuda, rocm, vulkan or metal")),
    })
}

/// The error for a missing driver, library or device.
pub fn make_unavailable_error(message: impl std::fmt::Display) -> Error {
    Error::new(pjrt_sys::PJRT_Error_Code_FAILED_PRECONDITION, message)
}
