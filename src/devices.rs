//! `ferro devices`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use pjrt::Client;

use crate::backend::{Backend, BackendArgs};

#[derive(Args)]

pub struct DevicesCommand {
    #[command(flatten)]
    target: BackendArgs,
}

impl DevicesCommand {
    /// A back end that the user asked for by name must be available; in the full list it need not be.
    pub fn execute(self) -> Result<()> {
        if self.target.backend.is_some() || self.target.plugin.is_some() {
            return print_devices(&self.target, &self.target.create_client()?);
        }
        for &backend in Backend::value_variants() {
            let target = BackendArgs { backend: Some(backend), ..self.target.clone() };
            match target.connect() {
                Ok(client) => print_devices(&target, &client)?,
                Err(error) => writeln!(io::stdout(), "{target}: unavailable: {error:#}")?,
            }
        }
        Ok(())
    }
}

fn print_devices(target: &BackendArgs, client: &Client) -> Result<()> {
    let (mut out, (major, minor)) = (io::stdout(), client.plugin().api_version());
    writeln!(out, "{target}: {}, PJRT {major}.{minor}", client.platform_version()?.trim().replace('\n', ", "))?;
    for device in client.addressable_devices()? {
        let description = device.description()?;
        let memories = device.memories()?.iter().map(|memory| memory.kind()).collect::<Result<Vec<_>, _>>()?;
        writeln!(out, "  {}: {} (memories: {})", description.id()?, description.kind()?, memories.join(", "))?;
    }
    Ok(())
}
