//! Packages of conda-forge's.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub fn is_available(sh: &Shell) -> bool {
    cmd!(sh, "micromamba --version").ignore_stderr().read().is_ok()
}

/// Gives `packages` an environment of their own, unless that has `file` already. Returns whether it is there, which
/// without micromamba it is not.
pub fn install(sh: &Shell, packages: &[&str], prefix: &Path, file: &str) -> Result<bool> {
    if !prefix.join(file).exists() && is_available(sh) {
        eprintln!("Installing {} into {}", packages.join(" "), prefix.display());
        cmd!(sh, "micromamba create --quiet --yes --channel conda-forge --prefix {prefix} {packages...}").run()?;
    }
    Ok(prefix.join(file).exists())
}

/// As [`install`], but fails without micromamba.
pub fn require(sh: &Shell, packages: &[&str], prefix: &Path, file: &str) -> Result<()> {
    let names = packages.join(" ");
    ensure!(
        install(sh, packages, prefix, file)?,
        "installing {names} needs micromamba: see https://mamba.readthedocs.io"
    );
    Ok(())
}
