//! `cache`: where tuned plans are kept, and clearing them.

use std::fs;

use anyhow::{Context, Result};

use crate::terminal::{counted, say, size};
use crate::tuning::Cache;

#[derive(clap::Args)]
#[command(after_help = "Set XDNA_ACCEL_CACHE to another folder, or to `off` to bypass the cache.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Clone, Copy, clap::Subcommand)]
enum Action {
    /// Say where the plans are, how many there are, and their size. This is the default
    Show,
    /// Delete the plans, and nothing else
    Clear,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let cache = match Cache::locate() {
        Ok(cache) => cache,
        Err(reason) => {
            say!("no plans are kept: {reason}");
            return Ok(());
        }
    };
    let plans = cache.plans()?;
    let amount = format!(
        "{}, {}",
        counted(plans.len(), "plan"),
        size(plans.iter().map(|plan| plan.1).sum())
    );
    if let Some(Action::Clear) = args.action {
        for (file, _) in &plans {
            fs::remove_file(file).with_context(|| file.display().to_string())?;
        }
        say!("{}: cleared {amount}", cache.folder.display());
    } else {
        say!("{}: {amount}", cache.folder.display());
    }
    Ok(())
}
