//! The checks for other processors: 64-bit Arm Linux under emulation, and a type check for macOS.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use xshell::{Cmd, Shell, cmd};

use crate::checks::run_all;
use crate::emulator::{self, Emulator};
use crate::python::{Venv, pip_install};
use crate::toolchain::{GLIBC_VERSION, list_target_variables};
use crate::{FEATURES, conda, get_target_directory, gpu, llvm, wheel};

const EXECUTORS: [&str; 2] = ["portable", "llvm"];
/// The crates with NEON code, which build without the compiler.
const KERNEL_CRATES: &[&str] = &["ferro-array", "ferro-contraction"];
const RUNTIME_CRATES: &[&str] =
    &["ferro-sync", "ferro-system", "ferro-fft", "ferro-linalg", "ferro-llvm", "ferro-engine", "ferro-cpu", "pjrt"];
/// The kernel tests that take over half a minute under emulation.
const LONG_KERNEL_TESTS: [&str; 3] = ["several_blocks", "narrow_results", "small_convolutions"];

#[derive(Args)]
pub struct CrossOptions {
    /// The checks to run; all by default.
    checks: Vec<CrossCheck>,
    /// Run only the checks that take a few minutes.
    #[arg(long, conflicts_with_all = ["checks", "programs"])]
    quick: bool,
    /// A directory of self-checking programs, such as StableHLO's `testdata`. The same ones must pass as on this machine.
    #[arg(long)]
    programs: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum CrossCheck {
    /// The thread pool under a weak memory model.
    MemoryModel,
    /// The tests of the NEON kernels.
    Kernels,
    /// The tests of the other crates that run on the CPU.
    Runtime,
    /// `ferro check` with both executors.
    Programs,
    /// llvm-mca's estimates for the inner loops.
    Estimates,
    /// The Arm wheel in an Arm Python, with JAX.
    Wheel,
    /// Clippy on the workspace, for Apple silicon.
    Macos,
}

pub fn run_checks(sh: &Shell, options: &CrossOptions) -> Result<()> {
    if options.quick {
        return run_all(list_quick_checks(sh)?);
    }
    let selected = if options.checks.is_empty() { CrossCheck::value_variants() } else { &options.checks };
    run_all(list_checks(sh, selected)?)?;
    if selected.contains(&CrossCheck::Programs) {
        options.programs.iter().try_for_each(|directory| compare_with_host(sh, directory))?;
    }
    Ok(())
}

fn list_quick_checks(sh: &Shell) -> Result<Vec<Cmd<'_>>> {
    let skips = LONG_KERNEL_TESTS.map(|name| format!("--skip={name}"));
    let mut checks = list_checks(sh, &[CrossCheck::MemoryModel])?;
    checks.push(make_emulated_test(sh, KERNEL_CRATES)?.arg("--").args(skips));
    checks.push(make_macos_check(sh, &["--package=ferro", "--package=pjrt-cpu-plugin"])?);
    Ok(checks)
}

/// Installs what `selected` need, and builds what they share.
fn list_checks<'a>(sh: &'a Shell, selected: &[CrossCheck]) -> Result<Vec<Cmd<'a>>> {
    let mut checks = Vec::new();
    for check in selected {
        match check {
            CrossCheck::MemoryModel => {
                checks.push(cmd!(sh, "cargo test --package=ferro-system --features=loom --test=memory_model"));
            }
            CrossCheck::Kernels => checks.push(make_emulated_test(sh, KERNEL_CRATES)?),
            CrossCheck::Runtime => checks.push(make_emulated_test(sh, RUNTIME_CRATES)?),
            CrossCheck::Programs => {
                let emulator = Emulator::ensure(sh)?;
                let ferro = emulator.build_ferro(sh)?;
                let make_check = |executor| {
                    let option = format!("--option=executor={executor}");
                    emulator.make_command(sh, &ferro, None).args(["check", "tests/e2e/core_ops", &option])
                };
                checks.extend(EXECUTORS.map(make_check));
            }
            CrossCheck::Estimates => {
                let (emulator, python) = (Emulator::ensure(sh)?, Venv::ensure(sh)?.python);
                let (ferro, dump) = (emulator.build_ferro(sh)?, emulator.toolchain.directory.join("dump"));
                sh.remove_path(&dump)?;
                for program in sh.read_dir("benches/arm")? {
                    let compile = emulator.make_command(sh, &ferro, None).arg("compile").arg(&program).arg("-o");
                    let name = program.file_stem().context("a program has a name")?;
                    compile.arg(dump.with_extension("ferro")).env("FERRO_DUMP", dump.join(name)).run()?;
                }
                let tools = format!("{}/bin", llvm::DEBIAN_PREFIX);
                checks.push(cmd!(sh, "{python} benches/arm_estimates.py {ferro} {dump} --llvm {tools}"));
            }
            CrossCheck::Wheel => checks.push(prepare_wheel_check(sh)?),
            CrossCheck::Macos => {
                checks.push(make_macos_check(sh, &["--workspace", "--exclude=xtask", "--features=tosa,wgpu"])?)
            }
        }
    }
    Ok(checks)
}

fn make_emulated_test<'a>(sh: &'a Shell, crates: &[&str]) -> Result<Cmd<'a>> {
    let test = Emulator::ensure(sh)?.make_cargo_command(sh, "test").args(["--tests", "--no-fail-fast"]);
    Ok(test.args(crates.iter().map(|name| format!("--package={name}"))))
}

/// Fails unless each executor gives every program in `directory` the verdict under emulation that it has on this machine.
fn compare_with_host(sh: &Shell, directory: &Path) -> Result<()> {
    let list_verdicts = |ferro: Cmd<'_>| -> Result<BTreeSet<String>> {
        let report = ferro.arg("check").arg(directory).ignore_status().read()?;
        eprintln!("{}", report.lines().last().unwrap_or_default());
        let get_verdict = |line: &str| line.split_once(" ... ").map(|(name, rest)| format!("{name}: {}", rest == "ok"));
        Ok(report.lines().filter_map(get_verdict).collect())
    };
    let features = gpu::FEATURES;
    cmd!(sh, "cargo build --release {FEATURES} {features}").run()?;
    let expected = list_verdicts(sh.cmd(get_target_directory().join("release/ferro")))?;
    ensure!(!expected.is_empty(), "{} has no self-checking program", directory.display());
    let emulator = Emulator::ensure(sh)?;
    let ferro = emulator.build_ferro(sh)?;
    for executor in EXECUTORS {
        let actual = list_verdicts(emulator.make_command(sh, &ferro, None).env("FERRO_EXECUTOR", executor))?;
        let differences = Vec::from_iter(actual.symmetric_difference(&expected));
        ensure!(differences.is_empty(), "with the executor {executor}, these differ on Arm: {differences:#?}");
    }
    Ok(())
}

/// Installs a wheel without the GPU and TOSA features, and JAX, into an Arm Python.
fn prepare_wheel_check(sh: &Shell) -> Result<Cmd<'_>> {
    let (emulator, venv) = (Emulator::ensure(sh)?, Venv::ensure(sh)?);
    let (directory, host_python) = (&emulator.toolchain.directory, &venv.python);
    let [prefix, packages, wheels] = ["python", "packages", "wheels"].map(|name| directory.join("aarch64").join(name));
    sh.remove_path(&wheels)?;
    let variables = [("FERRO_FEATURES", "llvm,onnx"), ("FERRO_PROFILE", emulator::PROFILE)];
    wheel::build_manylinux_wheel(sh, &emulator.toolchain, &variables, &wheels)?;

    // With the host's version, pip compiles bytecode that the emulated Python can use.
    let version = cmd!(sh, "{host_python} -c 'import sysconfig; print(sysconfig.get_python_version())'").read()?;
    let specification = ["--platform=linux-aarch64", "--no-pyc", &format!("python={version}"), "libstdcxx"];
    conda::require(sh, &specification, &prefix, "bin/python3")?;
    let platforms = (17..=GLIBC_VERSION.1).map(|minor| format!("--platform=manylinux_2_{minor}_aarch64"));
    let mut arguments = Vec::from_iter(platforms.chain([format!("--target={}", packages.display())]));
    arguments.extend(sh.read_dir(&wheels)?.iter().map(|wheel| wheel.display().to_string()));
    arguments.push("--only-binary=:all:".into());
    sh.remove_path(&packages)?;
    pip_install(sh, host_python, &Vec::from_iter(arguments.iter().map(String::as_str)))?;
    let python = emulator.make_command(sh, &prefix.join("bin/python3"), Some(&prefix.join("lib")));
    Ok(python.args(["tests/agree.py", "tests/reported_faults.py"]).env("PYTHONPATH", packages))
}

/// Build scripts that compile C or C++ for the target are skipped, since that needs Apple's SDK.
fn make_macos_check<'a>(sh: &'a Shell, selection: &[&str]) -> Result<Cmd<'a>> {
    const TRIPLE: &str = "aarch64-apple-darwin";
    llvm::ensure_installed(sh)?;
    let overrides =
        ["llvm-22", "ferro-llvm"].map(|links| format!("--config=target.{TRIPLE}.{links}.rustc-link-lib=[]"));
    let check = cmd!(sh, "cargo clippy {overrides...} {selection...} -- -D warnings");
    Ok(check
        .envs(list_target_variables(sh, TRIPLE)?)
        .env("BINDGEN_EXTRA_CLANG_ARGS_aarch64_apple_darwin", "-ffreestanding"))
}
