//! `--profile`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pjrt::trace::Trace;
use pjrt::{Client, Profiler};

pub struct ProfileSession {
    profiler: Profiler,
    path: PathBuf,
    file: File,
}

impl ProfileSession {
    /// Creates the file first, so that an invalid `path` fails before a long run.
    pub fn start(client: &Client, path: &Path) -> Result<Self> {
        let profiler = client.profile().context("cannot start the profiler")?;
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { profiler, path: path.into(), file })
    }

    /// The table goes to standard error, since standard output has the program's results.
    pub fn finish(mut self) -> Result<()> {
        let xspace = self.profiler.stop()?;
        let trace = Trace::from_xspace(&xspace)?;
        let is_xspace = self.path.extension().is_some_and(|extension| extension == "pb");
        let written = if is_xspace { self.file.write_all(&xspace) } else { trace.write_chrome(self.file) };
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(write!(io::stderr(), "{}", trace.summary())?)
    }
}
