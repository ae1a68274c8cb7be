//! `sim`: someone else's design, on the simulated node.

mod buffers;
mod parts;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use buffers::Buffers;
use parts::{Parts, checked_pdi};
use xdna_array::{Op, control_elf, pdi};
use xdna_driver::{Design, Error};
use xdna_sim::FaultKind;

use super::compile::CONSTANTS_FILE;
use crate::design::MAX_DESIGN_BYTES;
use crate::files::{self, Outputs};
use crate::simulator::{Pages, SimulatorArgs, say_cost, trace_file};
use crate::terminal::Account;

/// 56 ms of the chip's time. It is lower than the driver's timeout because a core that spins is
/// simulated in every cycle.
const CYCLE_LIMIT: u64 = 100_000_000;

const USAGE: &str = "xdna-accel sim [OPTIONS] <IMAGE> <STREAM> [BUFFER]...
       xdna-accel sim [OPTIONS] <FULL.elf> [BUFFER]...";

#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub(crate) struct Args {
    /// An xclbin, a PDI, or a full ELF, which holds its own stream
    image: PathBuf,
    /// The transaction stream, which mlir-aie calls insts.bin or insts.elf. A full ELF takes none
    stream: Option<PathBuf>,
    /// A file of raw bytes for each argument, in order. Those that the design writes are updated.
    /// One file given twice is one buffer
    #[arg(value_name = "BUFFER")]
    buffers: Vec<PathBuf>,
    /// The stream to run, of an ELF with several: KERNEL or KERNEL:INSTANCE [default: main]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// A PDI that the stream loads by this number. Repeat it for each
    #[arg(long, value_name = "ID=FILE", value_parser = numbered_file)]
    pdi: Vec<(u16, PathBuf)>,
    /// Go on, with a warning, past faults that the chip would go on past, such as an unaligned access
    #[arg(long, conflicts_with = "strict")]
    keep_going: bool,
    /// Write what the run cost and where its cycles went, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the timeline, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    simulator: SimulatorArgs,
}

fn numbered_file(text: &str) -> Result<(u16, PathBuf), &'static str> {
    let pair = text.split_once('=').and_then(|(id, file)| Some((id.parse().ok()?, file.into())));
    pair.ok_or("it is not ID=FILE with an ID from 0 to 65535")
}

fn name(path: &Path) -> String {
    path.display().to_string()
}

/// Reads the design. It also gives the file that holds the stream, and the buffers' paths.
fn read_design(args: &Args) -> Result<(Parts, &PathBuf, Vec<PathBuf>)> {
    let (image, kernel) = (files::read(&args.image, MAX_DESIGN_BYTES)?, args.kernel.as_deref());
    if control_elf::recognise(&image) {
        let parts = Parts::of_full_elf(&image, kernel).with_context(|| name(&args.image))?;
        let buffers = args.stream.iter().chain(&args.buffers).cloned().collect();
        return Ok((parts, &args.image, buffers));
    }
    let image = checked_pdi(&image).with_context(|| name(&args.image))?;
    let Some(path) = &args.stream else {
        let message = format!("an xclbin or a PDI needs its <STREAM>\n\nUsage: {USAGE}\n");
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
    };
    let parts = Parts::of_stream(&files::read(path, MAX_DESIGN_BYTES)?, kernel);
    let parts = Parts { image: Some(image), ..parts.with_context(|| name(path))? };
    Ok((parts, path, args.buffers.clone()))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (mut parts, source, mut paths) = read_design(args)?;
    for (id, path) in &args.pdi {
        parts.add_pdi(*id, path)?;
    }
    parts.resolve_loads().with_context(|| name(source))?;
    let constants = source.with_file_name(CONSTANTS_FILE);
    if buffers_named(&parts) == paths.len() + 1
        && constants.is_file()
        && !paths.contains(&constants)
    {
        log::info!("the last buffer was not given, so it is {}", name(&constants));
        paths.push(constants);
    }
    let buffers = Buffers::read(&paths)?;

    let empty = pdi::write(&[])?;
    let mut design = Design::new(parts.image.as_ref().unwrap_or(&empty), &parts.stream);
    design.loaded_pdis = parts.pdis.iter().map(|(&id, pdi)| (id, &pdi[..])).collect();
    design.arguments = Some(buffers.arguments.clone());
    design.keep_going = args.keep_going;
    design.huge_pages = args.simulator.pages == Pages::Huge;
    let mut options = args.simulator.options(args.trace.is_some());
    options.cycle_limit = args.simulator.cycle_limit.unwrap_or(CYCLE_LIMIT);
    let mut after = buffers.contents.clone();
    let simulated = design
        .run(options, &mut after)
        .map_err(|error| Account(format!("{:#}", explain(error, &parts, paths.len()))))
        .with_context(|| name(source))?;
    say_cost(&simulated.report);

    let (changed, unchanged): (Vec<_>, Vec<_>) = after
        .into_iter()
        .enumerate()
        .partition(|(index, after)| buffers.contents[*index] != *after);
    let unchanged = unchanged.iter().flat_map(|(index, _)| buffers.names(*index));
    let pdis = args.pdi.iter().map(|(_, path)| path);
    let mut outputs = Outputs::sparing(unchanged.chain(pdis).chain([&args.image, source]));
    let (mut updated, mut links) = (Vec::new(), Vec::new());
    for (index, after) in changed {
        let names = buffers.names(index);
        updated.extend(names.iter().map(|path| name(path)));
        links.extend(names[1..].iter().map(|&path| (path, after.clone())));
        outputs.add(names[0], after);
    }
    if let Some(path) = &args.report {
        let mut json = simulated.to_json();
        json["submissions"] = 1.into();
        json["ddr_working_set_bytes"] = buffers.contents.iter().map(Vec::len).sum::<usize>().into();
        outputs.add_json(path, &json);
    }
    if let Some(path) = &args.trace {
        outputs.add(path, trace_file(&simulated.report)?);
    }
    outputs.commit()?;
    // A hard link is a file of its own once the name before it has been replaced.
    for (path, contents) in links {
        let mut outputs = Outputs::default();
        outputs.add(path, contents);
        outputs.commit()?;
    }
    if updated.is_empty() {
        log::info!("no buffer changed");
    } else {
        log::info!("updated {}", updated.join(", "));
    }
    Ok(())
}

/// A stream may name buffers that it never uses, so too few is no error by itself.
fn buffers_named(parts: &Parts) -> usize {
    let patched = parts.ops.iter().filter_map(|op| match op {
        Op::Patch { argument, .. } => Some(*argument as usize + 1),
        _ => None,
    });
    patched.max().unwrap_or(0)
}

/// The simulator's own account of a failure, where the driver could only say that it timed out.
fn explain(error: Error, parts: &Parts, buffers: usize) -> anyhow::Error {
    let wanted = buffers_named(parts);
    let loads = parts.ops.iter().any(|op| matches!(op, Op::LoadPdi { .. }));
    match error {
        Error::TimedOut(Some(fault)) | Error::Command { detail: Some(fault), .. }
            if wanted > buffers && fault.starts_with(&FaultKind::HostAddress.to_string()) =>
        {
            anyhow!("{fault}\nthe stream takes {wanted} buffers, and was given {buffers}")
        }
        Error::TimedOut(Some(fault)) if fault.starts_with(&FaultKind::CycleLimit.to_string()) => {
            anyhow!("{fault}\nif it only needs longer, raise --cycle-limit")
        }
        Error::TimedOut(Some(fault)) if parts.image.is_none() && !loads => {
            anyhow!("{fault}\nthis stream loads no PDI; give the one that it needs before the ELF")
        }
        Error::TimedOut(Some(fault)) | Error::Command { detail: Some(fault), .. } => anyhow!(fault),
        other => other.into(),
    }
}
