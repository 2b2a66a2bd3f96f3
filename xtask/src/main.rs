//! The project's development tasks, run as `cargo xtask`. Each first installs what is missing, and says so.
#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

use crate::python::Venv;
use crate::toolchain::Architecture;

mod apt;
mod builds;
mod checks;
mod clients;
mod conda;
mod cross;
mod emulator;
mod examples;
mod gpu;
mod llvm;
mod nccl;
mod onnx;
mod python;
mod toolchain;
mod tosa;
mod wheel;
mod xpu;

const PLUGIN: &str = if cfg!(target_os = "macos") { "libpjrt_cpu_plugin.dylib" } else { "libpjrt_cpu_plugin.so" };
/// What every build here turns on, beyond the defaults.
const FEATURES: &str = "--features=tosa";
const PACKAGE: &str = "python/jax_plugins/ferro";

/// Ferro's development tasks. Each first installs what is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum XtaskCommand {
    /// Train a small model and solve a differential equation in JAX, on Ferro and on XLA.
    Demo,
    /// Build Ferro and install it, with JAX, into .venv.
    Develop,
    /// Run the formatters, the linters and the tests that every change must pass.
    Test,
    /// Compare Ferro with XLA on all of JAX's harnesses, on real libraries and on the benchmarks. This takes long.
    Conformance,
    /// Run the tests of the CPU runtime under AddressSanitizer and ThreadSanitizer. This takes long.
    Sanitize {
        #[arg(value_parser = ["address", "thread"], default_values = ["address", "thread"])]
        sanitizers: Vec<String>,
    },
    /// Type-check each set of features in the manual.
    Builds,
    /// Test on 64-bit Arm Linux under emulation, and type-check for macOS. This takes long.
    Cross(cross::CrossOptions),
    /// Lint and run the applications in examples/, which download MiniLM and GPT-2.
    Examples,
    /// Time an embedding service on Ferro, ONNX Runtime, tract and candle.
    Embedding {
        /// The number of cores for each engine.
        #[arg(long, default_value_t = 1)]
        threads: usize,
    },
    /// Run Arm's TOSA conformance tests, and time a network against IREE. This takes long.
    Tosa,
    /// Run ONNX's node tests, and compare whole models with ONNX Runtime. This takes long.
    Onnx,
    /// Run PyTorch/XLA, torchax and a client with an old header on Ferro, and time PyTorch models. This takes long.
    Clients,
    /// Test the NCCL crates on the real library, and on a reduced one that is built from source.
    Nccl,
    /// Pack the GPU plugin with its checks into dist/, for a machine with a GPU and JAX but no Rust and no network.
    GpuBundle,
    /// Build a wheel for Linux or macOS, with the plugins and the command, into dist.
    Wheel {
        /// Build for Linux with glibc 2.28 on this architecture, and not with this machine's toolchain.
        #[arg(long, value_enum)]
        architecture: Option<Architecture>,
    },
    /// Test the feature `xpu` against Intel's wheels, with a mock GPU driver.
    Xpu,
}

fn main() -> Result<()> {
    let task = XtaskCommand::parse();
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is inside the repository")?);
    match task {
        XtaskCommand::Demo => {
            let python = develop(sh, &[])?.python;
            cmd!(sh, "{python} benches/demo.py").run()?;
        }
        XtaskCommand::Develop => {
            let python = develop(sh, &[gpu::FEATURES])?.python;
            gpu::install_vulkan(sh).unwrap_or_else(|error| eprintln!("Vulkan needs a driver. {error}"));
            eprintln!("JAX now runs on Ferro in {}", python.display());
        }
        XtaskCommand::Test => checks::run_tests(sh, &develop(sh, checks::BUILD_WITH_TESTS)?)?,
        XtaskCommand::Tosa => tosa::check(sh, &develop(sh, &[])?)?,
        XtaskCommand::Onnx => onnx::run_long_checks(sh, &develop(sh, checks::BUILD_WITH_TESTS)?)?,
        XtaskCommand::Conformance => checks::run_conformance(sh, &develop(sh, &[gpu::FEATURES])?)?,
        XtaskCommand::Sanitize { sanitizers } => builds::run_sanitizers(sh, &sanitizers)?,
        XtaskCommand::Builds => builds::check_all(sh)?,
        XtaskCommand::Cross(options) => cross::run_checks(sh, &options)?,
        XtaskCommand::Examples => examples::run_examples(sh)?,
        XtaskCommand::Embedding { threads } => examples::run_embedding_benchmark(sh, &Venv::ensure(sh)?, threads)?,
        XtaskCommand::Clients => {
            develop(sh, &[gpu::FEATURES])?;
            gpu::install_vulkan(sh)?;
            clients::run_checks(sh)?;
        }
        XtaskCommand::Nccl => nccl::check(sh)?,
        XtaskCommand::GpuBundle => gpu::build_bundle(sh)?,
        XtaskCommand::Wheel { architecture } => wheel::build(sh, architecture)?,
        XtaskCommand::Xpu => xpu::run_tests(sh, &Venv::ensure(sh)?)?,
    }
    Ok(())
}

fn get_target_directory() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from)
}

/// Builds the default packages, or what `selection` names, and installs the plugins and the command.
fn develop(sh: &Shell, selection: &[&str]) -> Result<Venv> {
    llvm::ensure_installed(sh)?;
    let venv = Venv::ensure(sh)?;
    cmd!(sh, "cargo build --release {FEATURES} {selection...}").run()?;

    install_artifact(sh, PLUGIN)?;
    install_artifact(sh, "ferro")?;
    if selection.contains(&gpu::FEATURES) {
        install_artifact(sh, gpu::PLUGIN)?;
    }
    venv.install(sh, "pyproject.toml", &["--editable", "."])?;
    Ok(venv)
}

/// Copies a file that has been built into the Python package.
fn install_artifact(sh: &Shell, name: &str) -> Result<()> {
    // Writing over a library in place would crash the processes that have it loaded.
    let package = sh.current_dir().join(PACKAGE);
    let staged = package.join(format!("new-{name}"));
    sh.copy_file(get_target_directory().join("release").join(name), &staged)?;
    fs::rename(&staged, package.join(name)).with_context(|| format!("cannot put {name} in the Python package"))
}
