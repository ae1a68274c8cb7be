//! `doctor`: what this machine has, and why its NPU cannot be used if it cannot.

use anyhow::Result;
use xdna_driver::Host;

use crate::terminal::{say, say_lines};

pub(crate) fn run() -> Result<()> {
    let diagnosis = Host::this().examine();
    say_lines(&diagnosis);
    diagnosis.verdict?;
    say!("The NPU answers. Run `xdna-accel selftest` next.");
    Ok(())
}
