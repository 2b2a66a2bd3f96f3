//! Makes sure that LLVM 22 and its MLIR are there to link statically.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::apt;

/// LLVM, MLIR, what bindgen reads its headers with, and the libraries that the archives refer to.
const PACKAGES: &[&str] =
    &["llvm-22-dev", "libmlir-22-dev", "libclang1-22", "libclang-common-22-dev", "libzstd-dev", "zlib1g-dev", "g++"];
pub const PREFIX_VARIABLE: &str = "LLVM_SYS_221_PREFIX";
pub const DEBIAN_PREFIX: &str = "/usr/lib/llvm-22";

pub fn ensure_installed(sh: &Shell) -> Result<()> {
    let custom_prefix = env::var_os(PREFIX_VARIABLE).map(PathBuf::from).filter(|prefix| prefix != DEBIAN_PREFIX);
    if custom_prefix.is_some() {
        return Ok(());
    }
    let output = |command: xshell::Cmd<'_>| command.ignore_stderr().read().ok();
    if cfg!(target_os = "macos") && output(cmd!(sh, "brew --version")).is_some() {
        if output(cmd!(sh, "brew list --versions llvm@22")).is_none() {
            cmd!(sh, "brew install llvm@22").run()?;
        }
        return Ok(());
    }
    if !apt::is_available(sh) {
        let is_22 = |name| output(cmd!(sh, "{name} --version")).is_some_and(|version| version.starts_with("22."));
        if !["llvm-config-22", "llvm-config"].into_iter().any(is_22) {
            bail!(
                "LLVM 22 is missing. Install it with MLIR and their static libraries, and set {PREFIX_VARIABLE} to its prefix."
            );
        }
        return Ok(());
    }

    apt::install(sh, PACKAGES).context("Where the distribution lacks LLVM 22, https://apt.llvm.org has it")
}
