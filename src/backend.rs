//! Choosing what runs a program: one of Ferro's back ends, or a plugin that the user names.

use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use pjrt::{Client, ClientOptions, Plugin, Value};

const GPU_PLUGIN: &str = if cfg!(target_os = "macos") { "libpjrt_gpu_plugin.dylib" } else { "libpjrt_gpu_plugin.so" };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    /// The CPU, with native code for hot kernels.
    #[default]
    Cpu,
    /// The CPU, with the interpreter alone.
    Portable,
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs.
    Rocm,
    /// Any GPU with a Vulkan driver.
    Vulkan,
    /// Apple GPUs.
    Metal,
}

impl Backend {
    /// Loads the plugin that implements this back end, and returns the client options that select it.
    fn load_plugin(self) -> Result<(Plugin, ClientOptions)> {
        let options = ClientOptions::new();
        Ok(match self {
            Self::Cpu => (Plugin::cpu()?, options),
            Self::Portable => (Plugin::cpu()?, options.set("executor", "portable")),
            Self::Cuda | Self::Rocm | Self::Vulkan | Self::Metal => {
                (self.load_gpu_plugin()?, options.set("platform", self.to_string()))
            }
        })
    }

    /// The built-in GPU runtime if it has this back end, and otherwise the plugin in the command's directory.
    fn load_gpu_plugin(self) -> Result<Plugin> {
        let (feature, is_built_in) = match self {
            Self::Cuda => ("cuda", cfg!(feature = "cuda")),
            Self::Rocm => ("rocm", cfg!(feature = "rocm")),
            _ => ("wgpu", cfg!(feature = "wgpu")),
        };
        if is_built_in {
            #[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
            return Ok(Plugin::gpu()?);
        }
        let library = env::current_exe()?.with_file_name(GPU_PLUGIN);
        ensure!(
            library.exists(),
            "the command was built without the feature `{feature}`, and there is no {}",
            library.display()
        );
        Ok(Plugin::load(library)?)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no back end is hidden").get_name())
    }
}

/// The flags that every subcommand takes.
#[derive(Args, Clone)]

pub struct BackendArgs {
    /// The back end to use [default: cpu].
    #[arg(long, short)]
    pub backend: Option<Backend>,
    /// A PJRT plugin to use instead.
    #[arg(long, value_name = "FILE", conflicts_with = "backend")]
    pub plugin: Option<PathBuf>,
    /// An option for the plugin's client, such as cpu_device_count=2.
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = parse_option)]
    pub options: Vec<(String, Value)>,
}

impl BackendArgs {
    pub fn create_client(&self) -> Result<Client> {
        self.connect().with_context(|| format!("{self} is unavailable"))
    }

    /// A client with at least `device_count` devices. Ferro's CPU has as many as the program needs.
    pub fn create_client_with(&self, device_count: usize) -> Result<Client> {
        let mut target = self.clone();
        if self.plugin.is_none() && matches!(self.backend.unwrap_or_default(), Backend::Cpu | Backend::Portable) {
            target.options.insert(0, ("cpu_device_count".into(), Value::Integer(device_count as i64)));
        }
        let client = target.create_client()?;
        let actual_count = client.addressable_devices()?.len();
        ensure!(
            actual_count >= device_count,
            "the program is for {device_count} devices, and {self} has {actual_count}"
        );
        Ok(client)
    }

    /// Like `create_client`, without the back end's name in the error.
    pub fn connect(&self) -> Result<Client> {
        let (plugin, options) = match &self.plugin {
            Some(file) => (Plugin::load(file)?, ClientOptions::new()),
            None => self.backend.unwrap_or_default().load_plugin()?,
        };
        let options = self.options.iter().fold(options, |options, (name, value)| options.set(name, value.clone()));
        Ok(Client::new(plugin, &options)?)
    }
}

impl fmt::Display for BackendArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.plugin {
            Some(file) => file.display().fmt(f),
            None => self.backend.unwrap_or_default().fmt(f),
        }
    }
}

fn parse_option(option: &str) -> Result<(String, Value)> {
    let (name, text) = option.split_once('=').context("it has no `=`")?;
    let value = (text.parse().map(Value::Bool).ok())
        .or_else(|| text.parse().map(Value::Integer).ok())
        .or_else(|| text.parse().map(Value::Float).ok());
    Ok((name.into(), value.unwrap_or_else(|| text.into())))
}
