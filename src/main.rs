//! The `ferro` command: StableHLO and ONNX programs on Ferro, or on any other PJRT plugin.
#![forbid(unsafe_code)]

use std::io;
use std::process::ExitCode;

use clap::Parser;

mod backend;
mod bench;
mod binding;
mod check;
mod compile;
mod devices;
mod files;
mod invocation;
mod profile;
mod run;
mod sharded;

#[global_allocator]
static ALLOCATOR: ferro_backend::HugePageAllocator = ferro_backend::HugePageAllocator;

/// Runs, checks and times StableHLO and ONNX programs on Ferro, or on any other PJRT plugin.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a program, and print or save its outputs.
    Run(run::RunCommand),
    /// Save a program with its machine code, for `run` and `bench` to load.
    Compile(compile::CompileCommand),
    /// Run programs that check their own results.
    Check(check::CheckCommand),
    /// Time the compilation of a program, and its runs.
    Bench(bench::BenchCommand),
    /// List each back end's devices, or why it is unavailable.
    Devices(devices::DevicesCommand),
}

fn main() -> ExitCode {
    ferro_backend::install_logger();
    let outcome = match Command::parse() {
        Command::Run(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Devices(command) => command.execute(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` may close the pipe early, which needs no message.
    let is_broken_pipe =
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if !is_broken_pipe && !error.is::<check::TestsFailed>() {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
