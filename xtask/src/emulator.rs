//! 64-bit Arm Linux under qemu's user-mode emulation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::conda;
use crate::toolchain::{Architecture, LinuxToolchain};

/// It has every extension that Ferro has kernels for. Tests also run the kernels of the processors that lack them.
const CPU: &str = "neoverse-n2";
pub const PROFILE: &str = "emulate";

pub struct Emulator {
    pub toolchain: LinuxToolchain,
    qemu: PathBuf,
    /// Holds `libgcc_s.so.1`.
    gcc_library_directory: PathBuf,
}

impl Emulator {
    pub fn ensure(sh: &Shell) -> Result<Self> {
        let mut toolchain = LinuxToolchain::ensure(sh, Architecture::Aarch64, false)?;
        // This build of qemu also emulates child processes, which otherwise needs root to register it with the kernel.
        let (prefix, file) = (toolchain.directory.join("qemu"), "bin/qemu-execve-aarch64");
        conda::require(sh, &["qemu-execve-aarch64"], &prefix, file)?;
        let (qemu, gcc) = (prefix.join(file), toolchain.get_tool("gcc"));
        let library = PathBuf::from(cmd!(sh, "{gcc} -print-file-name=libgcc_s.so.1").read()?);
        let gcc_library_directory = library.parent().context("GCC has no libgcc_s.so.1")?.into();
        let variables = [
            ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", &*qemu.to_string_lossy()),
            // Each crate is then built once, whichever packages a command selects.
            ("RUSTC_BOOTSTRAP", "1"),
            ("CARGO_UNSTABLE_FEATURE_UNIFICATION", "true"),
            ("CARGO_RESOLVER_FEATURE_UNIFICATION", "workspace"),
        ];
        toolchain.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        Ok(Self { toolchain, qemu, gcc_library_directory })
    }

    /// A cargo command that builds for the emulator, and runs tests in it.
    pub fn make_cargo_command<'a>(&self, sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
        let cargo = cmd!(sh, "cargo {subcommand} --profile={PROFILE}").envs(self.toolchain.variables.iter().cloned());
        self.add_qemu_variables(cargo, &self.gcc_library_directory)
    }

    /// Runs `program`, which finds the shared libraries beyond glibc in `library_directory`, or else in GCC's.
    pub fn make_command<'a>(&self, sh: &'a Shell, program: &Path, library_directory: Option<&Path>) -> Cmd<'a> {
        self.add_qemu_variables(
            sh.cmd(&self.qemu).arg(program),
            library_directory.unwrap_or(&self.gcc_library_directory),
        )
    }

    /// Builds the command `ferro`, and returns its path.
    pub fn build_ferro(&self, sh: &Shell) -> Result<PathBuf> {
        self.make_cargo_command(sh, "build").arg("--package=ferro").run()?;
        Ok(self.toolchain.directory.join("aarch64-unknown-linux-gnu").join(PROFILE).join("ferro"))
    }

    fn add_qemu_variables<'a>(&self, command: Cmd<'a>, library_directory: &Path) -> Cmd<'a> {
        command
            .env("QEMU_CPU", CPU)
            .env("QEMU_EXECVE", &self.qemu)
            .env("QEMU_LD_PREFIX", self.toolchain.get_sysroot())
            .env("QEMU_SET_ENV", format!("LD_LIBRARY_PATH={}", library_directory.display()))
    }
}
