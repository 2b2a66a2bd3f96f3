//! Settings for tests and diagnosis. Only `cpu` and `optimizations` can change a result, by rounding.

use std::path::PathBuf;
use std::sync::Arc;

use ferro_target::{CpuInfo, Optimizations};

use crate::{Error, ErrorKind, StoredCode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ExecutorKind {
    /// Each kernel is interpreted until compiling it is profitable.
    #[default]
    Auto,
    /// Each kernel is always interpreted.
    Portable,
    /// Each kernel is compiled before it first runs.
    Llvm,
}

impl ExecutorKind {
    /// The executor called `name`, which is the value of `setting`.
    pub fn parse(setting: &str, name: &str) -> Result<Self, Error> {
        let invalid = |message| Err(Error { kind: ErrorKind::Invalid, message });
        match name {
            "" | "auto" => Ok(Self::Auto),
            "portable" => Ok(Self::Portable),
            "llvm" if cfg!(feature = "llvm") => Ok(Self::Llvm),
            "llvm" => invalid(format!("{setting} is `llvm`, but Ferro was built without that feature")),
            other => invalid(format!("{setting} is `{other}`; it takes `auto`, `portable` or `llvm`")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub executor: ExecutorKind,
    /// The processor to plan for. The host's instruction set must include its own.
    pub cpu: CpuInfo,
    pub optimizations: Optimizations,
    /// Where each program's graphs, schedule and kernels are written.
    pub dump_directory: Option<PathBuf>,
    /// The machine code that the program's kernels start with.
    pub stored_code: Option<Arc<StoredCode>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            executor: ExecutorKind::Auto,
            cpu: CpuInfo::detect(),
            optimizations: Optimizations::all(),
            dump_directory: None,
            stored_code: None,
        }
    }
}

impl Options {
    /// The defaults, changed by `FERRO_EXECUTOR` and `FERRO_DUMP`.
    pub fn from_env() -> Result<Self, Error> {
        let executor = ExecutorKind::parse("FERRO_EXECUTOR", &std::env::var("FERRO_EXECUTOR").unwrap_or_default())?;
        let dump_directory = std::env::var_os("FERRO_DUMP").filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(Self { executor, dump_directory, ..Self::default() })
    }
}
