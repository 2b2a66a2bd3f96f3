//! Non-default builds: with sanitizers, and with other features.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::checks::run_all;
use crate::{conda, llvm};

/// The crates whose `unsafe` code runs on the CPU.
const RUNTIME_CRATES: [&str; 14] = [
    "ferro-array",
    "ferro-collective",
    "ferro-contraction",
    "ferro-cpu",
    "ferro-backend",
    "ferro-engine",
    "ferro-fft",
    "ferro-linalg",
    "ferro-portable",
    "ferro-system",
    "ferro-sync",
    "ferro-trace",
    "pjrt",
    "pjrt-plugin",
];

/// Runs the runtime's tests under each sanitizer.
pub fn run_sanitizers(sh: &Shell, sanitizers: &[String]) -> Result<()> {
    llvm::ensure_installed(sh)?;
    let mut checks = Vec::new();
    for sanitizer in sanitizers {
        let packages = RUNTIME_CRATES.map(|name| format!("--package={name}"));
        // Build scripts see `RUSTC_BOOTSTRAP`, so sharing the default target directory would rebuild what is in it.
        let directory = crate::get_target_directory().join("unstable");
        let test = cmd!(sh, "cargo test --target=host-tuple --target-dir={directory}").env("RUSTC_BOOTSTRAP", "1");
        // ThreadSanitizer must see the standard library's locks. Without that, dependencies can do without optimisation.
        let test = match &**sanitizer {
            "thread" => test.envs(list_build_std_variables(sh)?),
            _ => test.arg("--config=profile.sanitize.package.'*'.opt-level=0"),
        };
        let test = test
            .args(["--profile=sanitize", "--features=pjrt/llvm", "--tests", "--no-fail-fast"])
            .arg(format!("--config=build.rustflags=['-Zsanitizer={sanitizer}']"))
            .args(packages);
        // Some tests ask for more memory than there is.
        checks.push(test.envs(["ASAN_OPTIONS", "TSAN_OPTIONS"].map(|name| (name, "allocator_may_return_null=1"))));
    }
    run_all(checks)
}

/// Type-checks each set of features that the manual names. `cargo xtask test` covers `rocm`, and `xpu` and NCCL
/// have tasks of their own.
pub fn check_all(sh: &Shell) -> Result<()> {
    llvm::ensure_installed(sh)?;
    let workspace = ["", "llvm", "llvm,tosa", "llvm,cuda", "llvm,wgpu", "llvm,tosa,cuda,wgpu"].map(|on| (None, on));
    let client = ["", "cpu", "llvm", "tosa", "onnx", "cuda", "rocm", "wgpu", "ndarray", "safetensors"]
        .map(|on| (Some("--package=pjrt"), on));
    let mlir = ["", "cuda,rocm", "execution-engine", "all"].map(|on| (Some("--package=mlir"), on));
    let check = |(package, features): (Option<&str>, &str)| {
        cmd!(sh, "cargo check --release {package...} --no-default-features --features={features}")
    };
    run_all(workspace.into_iter().chain(client).chain(mlir).map(check).collect())
}

/// The environment in which cargo builds the standard library too. Its source is rustup's or conda-forge's, unless
/// `RUST_SRC_PATH` names a directory `library`.
pub fn list_build_std_variables(sh: &Shell) -> Result<[(String, String); 3]> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let installed = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    let source = match env::var_os("RUST_SRC_PATH") {
        Some(directory) => PathBuf::from(directory),
        None if installed.exists() => installed,
        None => {
            let version = cmd!(sh, "rustc --version").read()?;
            let version = version.split(' ').nth(1).context("`rustc --version` printed no version")?;
            let prefix = sh.current_dir().join(crate::get_target_directory()).join(format!("rust-src-{version}"));
            let package = format!("rust-src={version}");
            if conda::install(sh, &[&package], &prefix, LIBRARY).unwrap_or(false) {
                prefix.join(LIBRARY)
            } else {
                cmd!(sh, "rustup component add rust-src").run().context("without rustup, set RUST_SRC_PATH")?;
                installed
            }
        }
    };
    let source = source.display().to_string();
    // Cargo would add `test` for tests only, and then build every crate again.
    let variables =
        [("RUSTC_BOOTSTRAP", "1"), ("CARGO_UNSTABLE_BUILD_STD", "std,test"), ("__CARGO_TESTS_ONLY_SRC_ROOT", &source)];
    Ok(variables.map(|(name, value)| (name.into(), value.into())))
}
