//! The simulator's settings and its account of a run, which several commands share.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use xdna_sim::core::FloatModel;
use xdna_sim::{Mode, Options, Progress, Report};

use crate::terminal::{counted, size};

/// A behaviour of the floating-point unit that nobody has established, and that is off by default.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Float {
    /// Subnormal operands count as zero
    FlushInputs,
    /// Subnormal results are kept
    KeepSubnormals,
    /// A NaN result is IEEE's quiet NaN
    QuietNan,
    /// A sum of negative zeros is -0
    NegativeZero,
}

/// The pages that large buffers get.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Pages {
    /// Huge pages, where the machine allows
    #[value(name = "2MiB")]
    Huge,
    /// Ordinary pages, as on a machine without huge ones
    #[value(name = "4KiB")]
    Small,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Simulator options")]
pub(crate) struct SimulatorArgs {
    /// Vary all timing wildly and scramble state that the driver may lose. Results must not change
    #[arg(long, value_name = "SEED")]
    hostile: Option<u64>,
    /// Also fail on what AMD's programs get away with, such as an unset rounding mode or lock
    #[arg(long)]
    strict: bool,
    /// Stop a command that takes more simulated cycles [default: 100,000,000 for `sim`, and
    /// otherwise the driver's 2 s timeout]
    #[arg(long, value_name = "CYCLES", value_parser = clap::value_parser!(u64).range(1..1 << 48))]
    pub(crate) cycle_limit: Option<u64>,
    /// The most threads to simulate on. It changes no result [default: one for each processor]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Choose among the floating-point behaviours that are unknown on this chip
    #[arg(long, value_enum, value_name = "BEHAVIOUR", value_delimiter = ',')]
    float: Vec<Float>,
    /// The pages of buffers of 1 MiB or more. It applies to an NPU too
    #[arg(long, value_enum, value_name = "SIZE", default_value_t = Pages::Huge, ignore_case = true)]
    pub(crate) pages: Pages,
    /// Has no effect, and is accepted for older scripts
    #[arg(long)]
    costly_patches: bool,
}

impl SimulatorArgs {
    pub(crate) fn options(&self, trace: bool) -> Options {
        let chosen = |behaviour| self.float.contains(&behaviour);
        Options {
            mode: self.hostile.map_or(Mode::Exact, Mode::Hostile),
            threads: self.threads.map_or(0, usize::from),
            cycle_limit: self.cycle_limit.unwrap_or(Options::default().cycle_limit),
            strict: self.strict,
            costly_patches: self.costly_patches,
            trace,
            float: FloatModel {
                flush_inputs: chosen(Float::FlushInputs),
                keep_subnormal_results: chosen(Float::KeepSubnormals),
                quiet_nan: chosen(Float::QuietNan),
                negative_zero: chosen(Float::NegativeZero),
            },
            progress: io::stderr().is_terminal().then_some(show_progress),
        }
    }
}

/// Keeps one line of the terminal up to date, and leaves it empty.
fn show_progress(Progress { cycles, done, total, finished, .. }: Progress) {
    let line = format!("simulating: cycle {cycles}, operation {done} of {total}");
    // Progress that cannot be shown is no reason to stop.
    let _ = write!(io::stderr(), "\r{}\x1b[K", if finished { "" } else { &line });
}

/// Says what a simulated run took, where the cores' cycles went, and what binds.
pub(crate) fn say_cost(run: &Report) {
    run.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    log::info!(
        "ran on the simulator (device sim): {}, {} array cycles, {:.0} µs simulated; DDR read {}, wrote {}",
        counted(run.cores(), "core"),
        run.array_cycles,
        run.seconds() * 1e6,
        size(run.ddr_read_bytes),
        size(run.ddr_write_bytes),
    );
    if run.array_cycles == 0 {
        return;
    }
    let causes = run.core_total().causes(run.array_cycles * run.cores() as u64);
    let total: u64 = causes.iter().map(|cause| cause.1).sum();
    let share = |&(cause, cycles): &(&str, u64)| {
        format!("{:.0}% {}", 100.0 * cycles as f64 / total as f64, cause.replace('_', " "))
    };
    let shares: Vec<_> = causes.iter().filter(|cause| cause.1 > 0).map(share).collect();
    let cores = if shares.is_empty() {
        String::new()
    } else {
        format!("; core cycles: {}", shares.join(", "))
    };
    let (part, load) = &run.loads()[0];
    log::info!("bound by {part}, busy {:.0}%{cores}", 100.0 * load);
}

/// The contents of a `--trace` file.
pub(crate) fn trace_file(run: &Report) -> Result<Vec<u8>> {
    let mut trace = Vec::new();
    run.write_trace(&mut trace)?;
    Ok(trace)
}
