//! Chooses, among the installed NVRTC libraries, one that can compile for an architecture.

use std::ffi::c_int;

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::Dialect;
use libloading::Library;

use super::{LibrarySearchPath, RuntimeCompiler, find_function, get_version};
use crate::platform::make_unavailable_error;

impl RuntimeCompiler {
    /// The first NVRTC of these major `versions` that supports `target`, such as `sm_90`; it emits cubins. If `target`
    /// is newer than all of them, the compiler emits PTX for the closest older architecture, which the driver compiles.
    pub fn load_nvrtc(search: &LibrarySearchPath, versions: &[i32], target: &str) -> Result<Self> {
        let digits = target.trim_start_matches("sm_").trim_end_matches(|c: char| c.is_ascii_lowercase());
        let make_parse_error = |_| Error::invalid(format_args!("`{target}` is not an architecture such as sm_90"));
        let architecture: c_int = digits.parse().map_err(make_parse_error)?;
        let names = Vec::from_iter(versions.iter().map(|version| format!("libnvrtc.so.{version}")));
        let (mut load_errors, mut rejected) = (String::new(), Vec::new());
        let mut ptx_fallback: Option<(&Library, c_int)> = None;
        for library in
            search.load_each(&names).filter_map(|outcome| outcome.map_err(|cause| load_errors += &cause).ok())
        {
            let library = &*Box::leak(Box::new(library));
            let supported = list_architectures(library)?;
            if supported.contains(&architecture) {
                return Self::from_nvrtc(search, library, target, "CUBIN");
            }
            let closest = supported.iter().copied().filter(|&other| other < architecture).max();
            if closest > ptx_fallback.map(|(_, other)| other) {
                ptx_fallback = closest.map(|closest| (library, closest));
            }
            let [major, minor] = get_version(library, "nvrtc")?;
            rejected.push(format!("NVRTC {major}.{minor} supports {supported:?}"));
        }
        rejected.dedup();
        let reason = format!("no installed NVRTC supports {target} ({})", rejected.join("; "));
        match ptx_fallback {
            Some((library, closest)) => {
                ferro_trace::warn_once!("{reason}, so the driver compiles each kernel from PTX for compute_{closest}");
                Self::from_nvrtc(search, library, &format!("compute_{closest}"), "PTX")
            }
            None if rejected.is_empty() => Err(make_unavailable_error(format_args!(
                "{}; install NVIDIA's wheel of NVRTC with pip, or set CUDA_HOME to a toolkit",
                search.describe_failure(&names, &load_errors)
            ))),
            None => {
                Err(make_unavailable_error(format_args!("{reason}; nvidia-cuda-nvrtc-cu12 supports sm_50 and later")))
            }
        }
    }

    fn from_nvrtc(
        search: &LibrarySearchPath,
        library: &'static Library,
        target: &str,
        image_kind: &str,
    ) -> Result<Self> {
        let architecture = format!("--gpu-architecture={target}");
        let mut options = [&[&*architecture], Dialect::Cuda.compiler_flags()].concat();
        let [major, minor] = get_version(library, "nvrtc")?;
        // This omits the declarations for textures and the device runtime, which NVRTC would parse for every kernel.
        options.extend(([major, minor] >= [12, 4]).then_some("--minimal"));
        // NVRTC loads this library by file name only, and reports its own error if that fails.
        search.preload_library(format!("libnvrtc-builtins.so.{major}.{minor}"));
        Self::new("nvrtc", library, format!("nvrtc {major}.{minor}"), image_kind, &options)
    }
}

/// Compute capabilities, as in 90 for `sm_90`.
fn list_architectures(library: &'static Library) -> Result<Vec<c_int>> {
    type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut count = 0;
    // SAFETY: `Query` is the type of both functions in `nvrtc.h`, and `architectures` has `count` elements.
    unsafe {
        find_function::<Query>(library, "nvrtc", "GetNumSupportedArchs")?(&raw mut count);
        let mut architectures = vec![0; count.max(0) as usize];
        find_function::<Query>(library, "nvrtc", "GetSupportedArchs")?(architectures.as_mut_ptr());
        Ok(architectures)
    }
}
