//! The one LLVM that every crate links, so that a library with both the CPU compiler and MLIR holds it once.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// An installation of LLVM, known by its `llvm-config`.
pub struct Llvm {
    config: PathBuf,
}

impl Llvm {
    pub const VERSION: &str = "22";
    const VARIABLE: &str = "LLVM_SYS_221_PREFIX";

    pub fn find() -> Result<Self> {
        Self::find_with_variable(Self::VARIABLE)
    }

    /// As [`find`](Self::find), unless `variable` is set to a prefix.
    pub fn find_with_variable(variable: &str) -> Result<Self> {
        let variables = [variable, Self::VARIABLE];
        variables.iter().for_each(|variable| println!("cargo::rerun-if-env-changed={variable}"));
        let version = Self::VERSION;
        let candidates: Vec<PathBuf> = match variables.iter().find_map(env::var_os) {
            Some(prefix) => vec![Path::new(&prefix).join("bin/llvm-config")],
            None => vec![
                format!("llvm-config-{version}").into(),
                "llvm-config".into(),
                format!("/usr/lib/llvm-{version}/bin/llvm-config").into(),
                format!("/opt/homebrew/opt/llvm@{version}/bin/llvm-config").into(),
                "/opt/homebrew/opt/llvm/bin/llvm-config".into(),
            ],
        };
        let has_expected_version =
            |llvm: &Self| llvm.query_config(&["--version"]).is_ok_and(|v| v.split('.').next() == Some(version));
        candidates.iter().map(|config| Self { config: config.clone() }).find(has_expected_version).with_context(|| {
            format!("none of {candidates:?} is LLVM {version}: install llvm-{version}-dev (on macOS, llvm@{version}), or set {variable}")
        })
    }

    pub fn get_include_directory(&self) -> Result<PathBuf> {
        self.query_config(&["--includedir"]).map(PathBuf::from)
    }

    pub fn get_library_directory(&self) -> Result<PathBuf> {
        self.query_config(&["--libdir"]).map(PathBuf::from)
    }

    /// The flags for C++ that includes LLVM's headers.
    pub fn get_cxx_flags(&self) -> Result<String> {
        self.query_config(&["--cxxflags"])
    }

    /// Links the archives of `components`, without copying them into the crate, and the system's libraries for them.
    pub fn link(&self, components: &[&str]) -> Result<()> {
        println!("cargo::rustc-link-search=native={}", self.get_library_directory()?.display());
        for library in parse_library_names(&self.query_config(&[&["--link-static", "--libs"], components].concat())?) {
            println!("cargo::rustc-link-lib=static:-bundle={library}");
        }
        // Only tools that Ferro does not link read XML.
        let system = self.query_config(&["--link-static", "--system-libs"])?;
        for library in parse_library_names(&system).filter(|&library| library != "xml2") {
            println!("cargo::rustc-link-lib={library}");
        }
        if env::var("CARGO_CFG_TARGET_OS")? == "macos" {
            // Apple's linker does not search Homebrew's libraries, one of which is zstd.
            println!("cargo::rustc-link-search=native=/opt/homebrew/lib");
            println!("cargo::rustc-link-lib=c++");
        } else {
            println!("cargo::rustc-link-lib=stdc++");
        }
        Ok(())
    }

    fn query_config(&self, arguments: &[&str]) -> Result<String> {
        let config = &self.config;
        let output = Command::new(config).args(arguments).output().with_context(|| format!("running {config:?}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{config:?} {arguments:?} failed: {stderr}");
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

fn parse_library_names(flags: &str) -> impl Iterator<Item = &str> {
    flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l"))
}
