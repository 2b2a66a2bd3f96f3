//! `ferro compile`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use crate::invocation::{GeneratedInputs, Invocation};
use crate::profile::ProfileSession;

#[derive(Args)]
pub struct CompileCommand {
    #[command(flatten)]
    invocation: Invocation,
    #[command(flatten)]
    generated: GeneratedInputs,
    /// The file to write.
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

impl CompileCommand {
    pub fn execute(self) -> Result<()> {
        let mut bytes = Vec::new();
        self.invocation.prepare(Some(&self.generated), |prepared| {
            bytes = match prepared.model {
                Some(model) => model.serialize()?,
                None => prepared.executable.executable()?.serialize()?,
            };
            prepared.profile.map_or(Ok(()), ProfileSession::finish)
        })?;
        // The program is no longer mapped here, so the output may replace it.
        fs::write(&self.output, bytes).with_context(|| format!("cannot write {}", self.output.display()))
    }
}
