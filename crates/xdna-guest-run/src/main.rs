//! Runs a graph or an artifact on a virtio-accel device, from user space in a Linux guest.
//!
//! It may depend on `xdna-guest`, and on `xdna-io`, `xdna-graph` and `xdna-array` for files. It
//! never links MLIR: the host compiles.

mod dma;
mod pci;
mod program;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use xdna_graph::{Value, npy};
use xdna_guest::{Device, Wait};
use xdna_io::Outputs;
use xdna_io::terminal::{message, parse_arguments};

use crate::program::Program;

/// Run a TOSA graph or a compiled artifact on the host's NPU, from inside a virtual machine
#[derive(Parser)]
#[command(version)]
struct Args {
    /// A .tosa graph or an .xdna artifact
    program: PathBuf,
    /// One .npy file for each input, in the graph's order
    inputs: Vec<PathBuf>,
    /// Where to write output-0.npy and so on
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Round inputs of other types to the graph's
    #[arg(long)]
    convert: bool,
    /// The virtio device ID that the VMM lends the device (2 is a block device)
    #[arg(long, value_name = "ID", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..64))]
    device_id: u16,
    /// Use the device at this PCI address, such as 0000:00:01.0, rather than the first
    #[arg(long, value_name = "ADDRESS")]
    pci: Option<String>,
    /// Run so many times, on inputs that are uploaded once
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    repeat: u64,
}

/// User space gets no interrupts, so it polls, and sleeps once an answer is slow to come.
struct Backoff;

impl Wait for Backoff {
    fn response(&mut self, round: u64) -> ControlFlow<()> {
        const SPINS: u64 = 10_000;
        // At least two minutes, which is far more than the host allows a compile by default.
        const SLEEPS: u64 = 120_000;
        match round.checked_sub(SPINS) {
            None => std::hint::spin_loop(),
            Some(0..SLEEPS) => std::thread::sleep(Duration::from_millis(1)),
            Some(_) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn job(&mut self, round: u64) {
        std::thread::sleep(Duration::from_micros(50 * round.min(100)));
    }
}

fn run(args: &Args) -> Result<()> {
    let program = Program::read(&args.program)?;
    let inputs = program.read_inputs(&args.inputs, args.convert)?;
    let mut files = Outputs::sparing(args.inputs.iter().chain([&args.program]));
    let path = |index| args.out.join(format!("output-{index}.npy"));
    files.check((0..program.outputs.len()).map(path))?;

    let (address, transport) = pci::open(args.device_id, args.pci.as_deref())?;
    dma::reserve()?;
    let mut device = Device::<dma::HugePages, _, _>::new(transport, Backoff)
        .with_context(|| format!("cannot set up the device at {address}"))?;
    let loaded = device.load(program.image()).map_err(|error| program.refused(error))?;
    let inputs = inputs.iter().map(|input| device.upload(&input.to_binding()));
    let inputs = inputs.collect::<Result<Vec<_>, _>>().context("cannot upload the inputs")?;
    let outputs = program.outputs.iter().map(|output| device.allocate(output.bytes()));
    let outputs = outputs.collect::<Result<Vec<_>, _>>().context("cannot allocate the outputs")?;

    message(&format_args!("running {} on the device at {address}", args.program.display()));
    let start = Instant::now();
    for _ in 0..args.repeat {
        device.run(&loaded, &Vec::from_iter(&inputs), &Vec::from_iter(&outputs))?;
    }
    message(&format_args!("a run took {:.1?}", start.elapsed().div_f64(args.repeat as f64)));

    for (index, (buffer, output)) in outputs.iter().zip(&program.outputs).enumerate() {
        let mut bytes = vec![0; output.bytes() as usize];
        device.read(buffer, 0, &mut bytes).context("cannot read the outputs")?;
        files.add(
            path(index),
            npy::write(&Value::from_binding(output.dtype, &output.shape, bytes)?),
        );
    }
    files.commit()
}

fn main() -> ExitCode {
    match run(&parse_arguments()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            message(&format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
