//! `doctor`: what this machine has, and why its NPU cannot be used if it cannot.

use anyhow::{Result, ensure};
use xdna_array::artifact::Artifact;
use xdna_backend::Backend;
use xdna_driver::Host;

use crate::terminal::{say, say_lines};

pub(crate) fn run() -> Result<()> {
    if !Backend::has_npu() && Backend::has_virtio() {
        return in_a_guest();
    }
    let diagnosis = Host::this().examine();
    say_lines(&diagnosis);
    diagnosis.verdict?;
    say!("The NPU answers. Run `xdna-accel selftest` next.");
    Ok(())
}

fn in_a_guest() -> Result<()> {
    let (backend, bytes) = (Backend::virtio()?, Vec::from_iter(0..=u8::MAX));
    let outcome =
        backend.load(&Artifact::loopback(bytes.len() as u32)?.to_bytes()?)?.run(&[&bytes])?;
    ensure!(
        outcome.outputs == [bytes],
        "the virtio device completed a copy, and left the wrong bytes"
    );
    let host = if outcome.report.host_device == Some("sim") { "the simulator" } else { "an NPU" };
    say!("The virtio device answers, and its host runs {host}.");
    Ok(())
}
