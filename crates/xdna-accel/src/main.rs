//! The `xdna-accel` command.
//!
//! It may depend on any crate of the workspace, and none depends on it. Each command is a module
//! of `commands`, with its arguments and a `run` function.

mod commands;
mod design;
mod device;
mod memory;
mod onnx;
mod program;
mod simulator;
mod speed;
mod terminal;
mod tuning;
mod verification;

use std::process::ExitCode;

use clap::Parser;
use xdna_io as files;

/// Compile and run ONNX and TOSA models on the AMD XDNA2 NPU or its simulator
#[derive(Parser)]
#[command(name = "xdna-accel", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const AFTER_HELP: &str = "Exit status: 0 done, 1 refused or failed, 2 wrong usage.
Set XDNA_ACCEL_LOG to error, warn, info or debug to choose how much is said.";

fn main() -> ExitCode {
    let cli: Cli = xdna_io::terminal::parse_arguments();
    terminal::start_logging();
    match cli.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}
