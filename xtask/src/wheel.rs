//! The wheels that users install.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::llvm;
use crate::python::Venv;
use crate::toolchain::{Architecture, GLIBC_VERSION, LinuxToolchain};

/// With an `architecture`, the wheel is for Linux and an old glibc. Otherwise it is built with this machine's toolchain.
pub fn build(sh: &Shell, architecture: Option<Architecture>) -> Result<()> {
    let Some(architecture) = architecture else { return build_native_wheel(sh) };
    ensure!(cfg!(target_os = "linux"), "--architecture needs Linux");
    let needs_mlir = env::var("FERRO_FEATURES").map_or(true, |features| features.contains("tosa"));
    build_manylinux_wheel(sh, &LinuxToolchain::ensure(sh, architecture, needs_mlir)?, &[], "dist".as_ref())
}

/// `auditwheel` fails if a file needs a newer glibc than the toolchain's. `variables` are for the build hook.
pub fn build_manylinux_wheel(
    sh: &Shell,
    toolchain: &LinuxToolchain,
    variables: &[(&str, &str)],
    output_directory: &Path,
) -> Result<()> {
    let (python, staging) = (install_tools(sh)?, sh.create_temp_dir()?);
    let directory = staging.path();
    let build = cmd!(sh, "{python} -m hatchling build --target wheel --directory {directory}");
    build.envs(toolchain.variables.iter().cloned()).envs(variables.iter().copied()).run()?;

    let (unrepaired_wheels, (major, minor)) = (sh.read_dir(directory)?, GLIBC_VERSION);
    let platform = format!("--plat=manylinux_{major}_{minor}_{}", toolchain.architecture.get_name());
    let repair = make_auditwheel_command(sh, &python, Some(toolchain.get_gcc_target_directory().join("bin")))?;
    Ok(repair.args(["--only-plat", &platform, "--wheel-dir"]).arg(output_directory).args(unrepaired_wheels).run()?)
}

/// `auditwheel` or `delocate` copies in zstd, and tags the wheel with the oldest system that its files run on.
fn build_native_wheel(sh: &Shell) -> Result<()> {
    llvm::ensure_installed(sh)?;
    let (python, staging) = (install_tools(sh)?, sh.create_temp_dir()?);
    let directory = staging.path();
    cmd!(sh, "{python} -m hatchling build --target wheel --directory {directory}").run()?;
    let repair = if cfg!(target_os = "macos") {
        sh.cmd(python.with_file_name("delocate-wheel"))
    } else {
        make_auditwheel_command(sh, &python, None)?
    };
    Ok(repair.args(["--wheel-dir", "dist"]).args(sh.read_dir(directory)?).run()?)
}

/// It runs `patchelf` from beside `python`, and `strip` from `binutils_directory` or the system.
fn make_auditwheel_command<'a>(sh: &'a Shell, python: &Path, binutils_directory: Option<PathBuf>) -> Result<Cmd<'a>> {
    let tools = [python.with_file_name("")].into_iter().chain(binutils_directory);
    let path = env::join_paths(tools.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    Ok(cmd!(sh, "{python} -m auditwheel repair --strip").env("PATH", path))
}

/// Returns the Python that has them.
fn install_tools(sh: &Shell) -> Result<PathBuf> {
    let venv = Venv::ensure(sh)?;
    venv.install_requirements(sh, "xtask/wheel-tools.txt")?;
    Ok(venv.python)
}
