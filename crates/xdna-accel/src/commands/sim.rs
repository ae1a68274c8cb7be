//! `sim`: someone else's design, on the simulated node.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use xdna_array::artifact::MAX_BUFFER_BYTES;
use xdna_array::{Op, pdi, stream};
use xdna_driver::Error;
use xdna_sim::FaultKind;

use crate::design::{MAX_DESIGN_BYTES, pdi_in, stream_in};
use crate::files::{self, Outputs};
use crate::simulator::{SimulatorArgs, say_cost, trace_file};
use crate::terminal::Account;

/// 56 ms of the chip's time. It is lower than the driver's timeout because a core that spins is
/// simulated in every cycle.
const CYCLE_LIMIT: u64 = 100_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An xclbin or a PDI
    image: PathBuf,
    /// The transaction stream, which mlir-aie calls insts.bin
    stream: PathBuf,
    /// A file of raw bytes for each argument, in order. Those that the design writes are updated
    #[arg(value_name = "BUFFER")]
    buffers: Vec<PathBuf>,
    /// Write what the run cost and where its cycles went, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the timeline, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    simulator: SimulatorArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let name = |path: &Path| path.display().to_string();
    let image = files::read(&args.image, MAX_DESIGN_BYTES)?;
    let image = pdi_in(&image).with_context(|| name(&args.image))?;
    pdi::parse(image).with_context(|| name(&args.image))?;
    let commands = files::read(&args.stream, MAX_DESIGN_BYTES)?;
    let commands = stream_in(&commands);
    let ops = stream::parse(&commands).with_context(|| name(&args.stream))?;
    let read = |path: &PathBuf| files::read(path, MAX_BUFFER_BYTES as usize);
    let before = args.buffers.iter().map(read).collect::<Result<Vec<_>>>()?;

    let mut options = args.simulator.options(args.trace.is_some());
    options.cycle_limit = args.simulator.cycle_limit.unwrap_or(CYCLE_LIMIT);
    let mut after = before.clone();
    let simulated = xdna_driver::run_design(options, image, &commands, &mut after)
        .map_err(|error| Account(format!("{:#}", explain(error, &ops, before.len()))))
        .with_context(|| name(&args.stream))?;
    say_cost(&simulated.report);

    let buffers = args.buffers.iter().zip(before.iter().zip(after));
    let (changed, unchanged): (Vec<_>, Vec<_>) =
        buffers.partition(|(_, (before, after))| *before != after);
    let only_read = unchanged.iter().map(|(path, _)| *path);
    let mut outputs = Outputs::sparing(only_read.chain([&args.image, &args.stream]));
    let updated: Vec<_> = changed.iter().map(|(path, _)| name(path)).collect();
    changed.into_iter().for_each(|(path, (_, after))| outputs.add(path, after));
    if let Some(path) = &args.report {
        let mut json = simulated.to_json();
        json["submissions"] = 1.into();
        json["ddr_working_set_bytes"] = before.iter().map(Vec::len).sum::<usize>().into();
        outputs.add_json(path, &json);
    }
    if let Some(path) = &args.trace {
        outputs.add(path, trace_file(&simulated.report)?);
    }
    outputs.commit()?;
    if updated.is_empty() {
        log::info!("no buffer changed");
    } else {
        log::info!("updated {}", updated.join(", "));
    }
    Ok(())
}

/// The simulator's own account of a failure, where the driver could only say that it timed out.
fn explain(error: Error, ops: &[Op], buffers: usize) -> anyhow::Error {
    let patched = ops.iter().filter_map(|op| match op {
        Op::Patch { argument, .. } => Some(*argument as usize + 1),
        _ => None,
    });
    // A stream may name buffers that it never uses, so too few is no error by itself.
    let wanted = patched.max().unwrap_or(0);
    match error {
        Error::TimedOut(Some(fault)) | Error::Command { detail: Some(fault), .. }
            if wanted > buffers && fault.starts_with(&FaultKind::HostAddress.to_string()) =>
        {
            anyhow!("{fault}\nthe stream takes {wanted} buffers, and was given {buffers}")
        }
        Error::TimedOut(Some(fault)) if fault.starts_with(&FaultKind::CycleLimit.to_string()) => {
            anyhow!("{fault}\nif it only needs longer, raise --cycle-limit")
        }
        Error::TimedOut(Some(fault)) | Error::Command { detail: Some(fault), .. } => anyhow!(fault),
        other => other.into(),
    }
}
