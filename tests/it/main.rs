//! Tests of the build artifacts: the command and the plugins.

mod c_api;
mod command;
mod tpu;

const COMMAND: &str = env!("CARGO_BIN_EXE_ferro");
