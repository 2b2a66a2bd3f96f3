//! Builds and tests the feature `xpu` against Intel's wheels, on a machine with no Intel GPU.

use std::env;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::python::Venv;

/// PTI, SYCL, and the two wheels with the libraries that PTI and the tests load. Their dependencies are not needed.
const WHEELS: &[&str] =
    &["intel-pti==1.2.0", "intel-sycl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1", "intel-cmplr-lib-ur==2026.2.1"];

pub fn run_tests(sh: &Shell, venv: &Venv) -> Result<()> {
    let (intel, level_zero) =
        (sh.current_dir().join("target/xpu/intel"), sh.current_dir().join("target/xpu/level-zero"));
    if !intel.join("lib/libpti_view.so").exists() {
        eprintln!("Installing PTI and SYCL into {}", intel.display());
        let python = &venv.python;
        cmd!(sh, "{python} -m pip install --quiet --no-deps --ignore-installed --prefix {intel} {WHEELS...}").run()?;
    }
    if !level_zero.join("lib/libze_loader.so.1").exists() {
        eprintln!("Installing the Level Zero loader into {}", level_zero.display());
        let install =
            cmd!(sh, "micromamba create --quiet --yes --prefix {level_zero} --channel conda-forge level-zero");
        install.run().context("Debian 12's loader is too old for PTI, so this needs micromamba")?;
    }
    let _toolkit = [sh.push_env("SYCL_ROOT", &intel), sh.push_env("PTI_ROOT", &intel)];
    let libraries = env::join_paths([intel.join("lib"), level_zero.join("lib")])?;
    cmd!(sh, "cargo test --release -p kineto-xpu --features xpu").env("LD_LIBRARY_PATH", libraries).run()?;
    crate::llvm::ensure_installed(sh)?;
    Ok(cmd!(sh, "cargo check --release --features xpu").run()?)
}
