//! The GPU runtime: a PJRT backend with memory, streams and executables, over one small trait per vendor.
//!
//! The features `cuda`, `rocm` and `wgpu` each add vendors. The code above [`device::GpuDevice`] is shared by all of
//! them, so it can be tested on any one.
#![cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]

mod aot;
mod array;
mod autotune;
mod backend;
mod collective;
mod communicators;
mod completion;
mod control_flow;
#[cfg(feature = "cuda")]
mod cuda;
mod custom_call;
mod device;
mod executable;
mod gpu;
mod graph_cache;
mod helper_kernel;
mod host;
mod kernel_cache;
mod loader;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod native;
mod node;
mod plan;
mod platform;
mod pool;
mod process_group;
mod profile;
mod program;
#[cfg(feature = "rocm")]
mod rocm;
mod run;
mod sequence;
mod streams;
mod toolchain;
#[cfg(feature = "wgpu")]
mod wgpu;

pub use host::get_host_op_counts;
use once_cell::sync::Lazy;
use pjrt_plugin::Api;
use pjrt_sys::PJRT_Api;

/// The runtime's PJRT function table.
///
/// A client takes these options:
/// - `platform`: `cuda`, `rocm`, `vulkan` or `metal`; by default the first of those in this build.
/// - `visible_devices`: the ordinals of the devices to use; all by default.
/// - `allocator`: `platform` and `address` free memory at once. `default`, `bfc`, `cuda_async` and `vmm` pool it.
/// - `memory_fraction`, 1 by default: the fraction of a device's memory that the pool may grow to.
/// - `execution`: `graphs`, the default, or `streams`. `FERRO_GPU_EXECUTION` applies if the option is absent.
/// - `deterministic`: whether to avoid atomics on floats. `FERRO_GPU_DETERMINISTIC` applies if the option is absent.
/// - `autotune`, true by default: whether to verify and time library calls. `FERRO_GPU_AUTOTUNE` applies if the option
///   is absent.
/// - `dependent_launch`, false by default: whether CUDA kernels use programmatic dependent launch.
///   `FERRO_GPU_DEPENDENT_LAUNCH` applies if the option is absent.
/// - `site_packages`: directories that may hold NVIDIA's wheels, separated as in `PATH`.
/// - `num_nodes` and `node_id`, for a job of several processes, which also needs the key-value store.
/// - `inspect_sharding`, false by default: whether to call the addresses that JAX's `InspectSharding` holds.
///
/// A topology is named by its architecture, such as `sm_90`, `gfx942` or `metal`, and takes the options `device_count`,
/// `core_count`, `compile_kernels`, `use_libraries` and `site_packages`.
pub fn api() -> &'static PJRT_Api {
    static API: Lazy<Api> = Lazy::new(Api::new::<backend::GpuBackend>);
    API.table()
}
