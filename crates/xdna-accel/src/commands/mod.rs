//! One module for each command.

mod check;
mod manual;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say whether a graph would run, as what, and if not, why
    Check(check::Args),
    /// Write the manual pages and shell completions, for packaging
    #[command(hide = true)]
    Manual(manual::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Check(args) => check::run(&args),
            Self::Manual(args) => manual::run(&args),
        }
    }
}
