//! One module for each command.

mod bench;
mod cache;
mod check;
mod compile;
mod doctor;
mod generate;
mod inspect;
mod manual;
mod plan;
mod run;
mod selftest;
mod serve;
mod sim;
mod tune;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say whether a graph would run, as what, and if not, why
    Check(check::Args),
    /// Compile a graph to an artifact. It needs no device
    Compile(compile::Args),
    /// Run a graph or an artifact, on the NPU or the simulator
    Run(run::Args),
    /// Have a language model answer a prompt, or chat
    Generate(generate::Args),
    /// Describe an artifact, xclbin, PDI, stream or core ELF, and disassemble its programs
    Inspect(inspect::Args),
    /// Run a design that another toolchain built on the simulator, and say why if it hangs
    Sim(sim::Args),
    /// Offer the NPU or the simulator to one virtual machine, as a vhost-user device
    Serve(serve::Args),
    /// Say what this machine has, and what keeps its NPU from working
    Doctor,
    /// Test the NPU stage by stage, and write one file for a bug report
    Selftest(selftest::Args),
    /// Time a graph or the standard workloads, fused beside unfused, after checking each result
    Bench(bench::Args),
    /// Search a graph's tilings and fusions, and write the quickest as a plan
    Tune(tune::Args),
    /// Say which precision of weights fits a memory budget
    Plan(plan::Args),
    /// Show or clear the tuned plans that are kept
    Cache(cache::Args),
    /// Compile one graph for `serve`, which runs this under limits
    #[command(hide = true)]
    CompileForGuest,
    /// Write the manual pages and shell completions, for packaging
    #[command(hide = true)]
    Manual(manual::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        // A daemon answers a guest who asks for too much, and lives on.
        if !matches!(self, Self::Serve(_) | Self::CompileForGuest) {
            crate::memory::guard();
        }
        match self {
            Self::Check(args) => check::run(&args),
            Self::Compile(args) => compile::run(&args),
            Self::Run(args) => run::run(&args),
            Self::Generate(args) => generate::run(&args),
            Self::Serve(args) => serve::run(&args),
            Self::Doctor => doctor::run(),
            Self::Selftest(args) => selftest::run(&args),
            Self::Bench(args) => bench::run(&args),
            Self::Tune(args) => tune::run(&args),
            Self::Plan(args) => plan::run(&args),
            Self::Cache(args) => cache::run(&args),
            Self::CompileForGuest => serve::compile_for_guest(),
            Self::Inspect(args) => inspect::run(&args),
            Self::Sim(args) => sim::run(&args),
            Self::Manual(args) => manual::run(&args),
        }
    }
}
