//! With the feature `xpu`, finds the SYCL toolkit and PTI, and tells the crate where they are.
//!
//! Nothing is linked: PTI may be loaded only once Level Zero is known to have a driver.

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=cmake");
    #[cfg(feature = "xpu")]
    {
        let sycl = locate::find_sycl()?;
        println!("cargo::rustc-env=KINETO_XPU_SYCL_LIBRARIES={}", sycl.libraries.display());
        println!("cargo::rustc-env=KINETO_XPU_PTI={}", locate::find_pti(&sycl.prefix)?.display());
    }
    Ok(())
}

#[cfg(feature = "xpu")]
mod locate {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    use anyhow::{Context, Result, anyhow};

    const DISABLE_FEATURE_HINT: &str = "or build without the feature `xpu`";
    /// Where a prefix keeps shared libraries. The last two are for Windows, with oneAPI and with wheels.
    const LIBRARY_DIRECTORIES: [&str; 4] = ["lib", "lib64", "bin", "Library/bin"];

    pub struct SyclToolkit {
        pub prefix: PathBuf,
        pub libraries: PathBuf,
    }

    pub fn find_sycl() -> Result<SyclToolkit> {
        let make_error = |cause: anyhow::Error| {
            anyhow!(
                "Intel's SYCL toolkit is missing ({cause}). Install oneAPI and run its `setvars` script, or run \
                 `pip install intel-sycl-rt` in an active environment, {DISABLE_FEATURE_HINT}."
            )
        };
        let path = env::var_os("PATH").unwrap_or_default();
        let has_compiler = |bin: &PathBuf| bin.join("icpx").is_file() || bin.join("icpx.exe").is_file();
        let by_compiler = env::split_paths(&path).find(has_compiler).and_then(|bin| Some(bin.parent()?.into()));
        let windows_wheels =
            ["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(read_path_variable).map(|p| p.join("Library"));
        let roots = read_path_variable("CMPLR_ROOT").into_iter().chain(by_compiler).chain(windows_wheels);
        let toolkit = ferro_locate::NativeLibrary::new("sycl", "SYCL_ROOT", "sycl/sycl.hpp");
        let include = toolkit.find_with_prefixes(roots).map_err(make_error)?.include;
        let prefix = include.parent().unwrap_or(&include).to_owned();
        let libraries = find_library(&prefix, "sycl").and_then(|file| Some(file.parent()?.to_owned()));
        let libraries = libraries.ok_or_else(|| make_error(anyhow!("no SYCL library under {}", prefix.display())))?;
        Ok(SyclToolkit { prefix, libraries })
    }

    /// If `PTI_ROOT` is set, no other prefix is searched.
    pub fn find_pti(sycl: &Path) -> Result<PathBuf> {
        let explicit_root = read_path_variable("PTI_ROOT");
        let list_default_prefixes = || {
            ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(read_path_variable).chain([sycl.into()]).collect()
        };
        let prefixes: Vec<PathBuf> = explicit_root.clone().map_or_else(list_default_prefixes, |root| vec![root]);
        let packaged =
            find_cmake_package(&prefixes)?.filter(|file| explicit_root.is_none_or(|root| file.starts_with(root)));
        let found = packaged.or_else(|| prefixes.iter().find_map(|prefix| find_library(prefix, "pti_view")));
        let found = found.with_context(|| {
            format!(
                "Intel's profiling library PTI is missing: CMake has no package `Pti`, and there is no `pti_view` \
                 library under {prefixes:?}. Run `pip install intel-pti` in an active environment, or set PTI_ROOT \
                 to where it is installed, {DISABLE_FEATURE_HINT}."
            )
        })?;
        println!("cargo::rerun-if-changed={}", found.display());
        Ok(found)
    }

    /// Intel's wheels have no such package, so their users need no CMake.
    fn find_cmake_package(prefixes: &[PathBuf]) -> Result<Option<PathBuf>> {
        ["CMAKE_PREFIX_PATH", "Pti_DIR"].iter().for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
        if Command::new(read_path_variable("CMAKE").unwrap_or("cmake".into())).arg("--version").output().is_err() {
            return Ok(None);
        }
        let prefixes = Vec::from_iter(prefixes.iter().map(|prefix| prefix.to_string_lossy())).join(";");
        let mut project = cmake::Config::new("cmake");
        // CMake would remember the package that it found last time.
        project.configure_arg("-UPti_DIR").define("CMAKE_PREFIX_PATH", prefixes);
        let output_file = project.profile("Release").no_build_target(true).build().join("build/pti_view.txt");
        let file = fs::read_to_string(&output_file).with_context(|| format!("reading {}", output_file.display()))?;
        Ok((!file.is_empty()).then(|| file.into()))
    }

    /// The newest of `libNAME.so`, `libNAME.so.1`, `NAME.dll`, `NAME9.dll`, `NAME-0-12.dll` and so on.
    fn find_library(prefix: &Path, name: &str) -> Option<PathBuf> {
        let parse_version = |file: &str| -> Option<Vec<u32>> {
            let on_windows = || file.strip_prefix(name)?.strip_suffix(".dll");
            let rest = file.strip_prefix(&format!("lib{name}.so")).or_else(on_windows)?;
            rest.split(['.', '-']).filter(|part| !part.is_empty()).map(|part| part.parse().ok()).collect()
        };
        let files = LIBRARY_DIRECTORIES
            .iter()
            .filter_map(|directory| fs::read_dir(prefix.join(directory)).ok())
            .flatten()
            .flatten();
        files
            .filter_map(|file| Some((parse_version(file.file_name().to_str()?)?, file.path())))
            .max()
            .map(|newest| newest.1)
    }

    fn read_path_variable(name: &str) -> Option<PathBuf> {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).map(PathBuf::from)
    }
}
