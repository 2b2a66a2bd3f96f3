//! Builds for Linux with glibc 2.28, on either architecture from either.
//!
//! GCC, libstdc++ and glibc are conda-forge's. LLVM's archives are Debian 12's, unpacked and not installed;
//! `xtask/glibc.c` defines the few newer functions that they call.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::builds::list_build_std_variables;
use crate::{apt, conda, llvm};

pub const GLIBC_VERSION: (u32, u32) = (2, 28);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Architecture {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Architecture {
    pub fn get_name(self) -> &'static str {
        if self == Self::Aarch64 { "aarch64" } else { "x86_64" }
    }

    fn get_debian_name(self) -> &'static str {
        if self == Self::Aarch64 { "arm64" } else { "amd64" }
    }

    fn get_conda_platform(self) -> &'static str {
        if self == Self::Aarch64 { "linux-aarch64" } else { "linux-64" }
    }
}

pub struct LinuxToolchain {
    pub architecture: Architecture,
    /// Holds the toolchain, and is cargo's target directory.
    pub directory: PathBuf,
    /// The environment in which cargo builds with this toolchain.
    pub variables: Vec<(String, String)>,
}

impl LinuxToolchain {
    pub fn ensure(sh: &Shell, architecture: Architecture, needs_mlir: bool) -> Result<Self> {
        llvm::ensure_installed(sh)?;
        let (name, platform) = (architecture.get_name(), architecture.get_conda_platform());
        let triple = format!("{name}-unknown-linux-gnu");
        let (directory, variables) = (get_cross_directory(sh), list_target_variables(sh, &triple)?);
        let [gcc, debian, archives] = ["gcc", "debian", "archives"].map(|part| directory.join(name).join(part));
        let mut toolchain = Self { architecture, directory, variables };
        let (major, minor) = GLIBC_VERSION;
        let packages = [&*format!("gxx_impl_{platform}=14"), &format!("sysroot_{platform}={major}.{minor}")];
        conda::require(sh, &packages, &gcc, &format!("bin/{name}-conda-linux-gnu-g++"))?;

        let mut packages = vec!["llvm-22-dev", "libffi-dev", "libzstd-dev", "zlib1g-dev"];
        packages.extend(needs_mlir.then_some("libmlir-22-dev"));
        apt::unpack(sh, &packages, architecture.get_debian_name(), &debian)?;
        let llvm_prefix = debian.join("usr/lib/llvm-22");
        // `llvm-config` reports the directories around itself, so a copy of the host's describes the target's LLVM.
        if !llvm_prefix.join("bin/llvm-config").exists() {
            sh.copy_file(format!("{}/bin/llvm-config", llvm::DEBIAN_PREFIX), sh.create_dir(llvm_prefix.join("bin"))?)?;
        }
        toolchain.write_archives(sh, &debian.join(format!("usr/lib/{name}-linux-gnu")), &archives)?;

        let (suffix, host_libraries) = (triple.replace('-', "_"), cmd!(sh, "rustc --print target-libdir").read()?);
        let get_cargo_variable = |key: &str| format!("CARGO_TARGET_{}_{key}", suffix.to_uppercase());
        // Rust's own LLD links LLVM several times faster than GNU ld.
        let link_arguments = [&*format!("-B{host_libraries}/../bin/gcc-ld"), "-fuse-ld=lld", "-Wl,--no-undefined"];
        let link_flags = link_arguments.map(|argument| format!("-Clink-arg={argument}")).join(" ");
        toolchain.variables.extend([
            (get_cargo_variable("LINKER"), toolchain.get_tool("gcc")),
            (get_cargo_variable("RUSTFLAGS"), format!("-Lnative={} {link_flags}", archives.display())),
            (format!("CC_{suffix}"), toolchain.get_tool("gcc")),
            (format!("CXX_{suffix}"), toolchain.get_tool("g++")),
            (format!("AR_{suffix}"), toolchain.get_tool("ar")),
            (format!("BINDGEN_EXTRA_CLANG_ARGS_{suffix}"), format!("--sysroot={}", toolchain.get_sysroot().display())),
            (llvm::PREFIX_VARIABLE.into(), llvm_prefix.display().to_string()),
        ]);
        Ok(toolchain)
    }

    /// Fills the directory that the linker searches first: with the static libraries that it would otherwise link
    /// dynamically, and with a `libc.so` that adds the missing symbols to glibc.
    fn write_archives(&self, sh: &Shell, debian_libraries: &Path, directory: &Path) -> Result<()> {
        let gcc = &self.get_tool("gcc");
        let find_library = |name: &str| cmd!(sh, "{gcc} -print-file-name={name}").read();
        sh.create_dir(directory)?;
        sh.copy_file(find_library("libstdc++.a")?, directory)?;
        for archive in ["libffi.a", "libz.a", "libzstd.a"] {
            sh.copy_file(debian_libraries.join(archive), directory)?;
        }
        let (object, libc) = (directory.join("glibc.o"), find_library("libc.so")?);
        cmd!(sh, "{gcc} -O2 -fPIC -c xtask/glibc.c -o {object}").quiet().run()?;
        Ok(sh.write_file(directory.join("libc.so"), format!("INPUT({object:?} {libc:?})\n"))?)
    }

    /// The path of a program of GCC or of binutils.
    pub fn get_tool(&self, tool: &str) -> String {
        let name = self.architecture.get_name();
        format!("{}/{name}/gcc/bin/{name}-conda-linux-gnu-{tool}", self.directory.display())
    }

    /// The root directory of the target's glibc.
    pub fn get_sysroot(&self) -> PathBuf {
        self.get_gcc_target_directory().join("sysroot")
    }

    /// Holds the target's binutils in `bin`, under their plain names.
    pub fn get_gcc_target_directory(&self) -> PathBuf {
        let name = self.architecture.get_name();
        self.directory.join(format!("{name}/gcc/{name}-conda-linux-gnu"))
    }
}

/// The environment in which cargo builds for `triple`, with the standard library if that is not installed.
pub fn list_target_variables(sh: &Shell, triple: &str) -> Result<Vec<(String, String)>> {
    let mut variables = vec![
        ("CARGO_BUILD_TARGET".into(), triple.into()),
        ("CARGO_TARGET_DIR".into(), get_cross_directory(sh).display().to_string()),
    ];
    if !sh.path_exists(cmd!(sh, "rustc --print target-libdir --target {triple}").read()?) {
        variables.extend(list_build_std_variables(sh)?);
    }
    Ok(variables)
}

fn get_cross_directory(sh: &Shell) -> PathBuf {
    sh.current_dir().join(crate::get_target_directory()).join("cross")
}
