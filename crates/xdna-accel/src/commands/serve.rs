//! `serve`: the NPU as a vhost-user device, for one virtual machine.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use virtio_accel_core::ArtifactFormat;
use xdna_array::artifact::{Artifact, Executable};
use xdna_backend::{ARTIFACT_FORMAT, Backend, XDNP_FORMAT};
use xdna_driver::SimulatedNode;
use xdna_vhost::{Compiler, Server, Settings};

use crate::device::{self, DeviceArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The socket to create, for the VMM to connect to
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The memory that all the guest's buffers may take
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    buffer_quota: NonZeroU64,
    /// The most that the resident_bytes of the guest's programs may add up to
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    program_quota: NonZeroU64,
    /// Charge this for a program that declares u64::MAX resident bytes, rather than its real size
    #[arg(long, value_name = "SIZE", value_parser = size)]
    unbounded_charge: Option<NonZeroU64>,
    /// Refuse a graph that takes longer to compile
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    compile_time: Duration,
    /// Refuse a graph that takes more memory to compile
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    compile_memory: NonZeroU64,
    /// The longest chain of descriptors. A driver with a shorter queue may refuse the device
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(2..=256))]
    chain_descriptors: u16,
    /// Do not clear tile memory after each command. It is quicker, and the NPU's next user can read what is left
    #[arg(long)]
    keep_tile_memory: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

fn size(text: &str) -> Result<NonZeroU64, &'static str> {
    let bytes = parse_size::parse_size(text).ok().and_then(NonZeroU64::new);
    bytes.ok_or("give a size above zero, such as 4096 or 512MiB")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a number of seconds above zero")
}

/// After one large block is freed, glibc serves the next from its heap, and seldom gives that
/// back. A fixed threshold keeps the device's memory from creeping up over a guest's lifetime.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the allocator's settings have no safe interface")]
fn return_freed_memory() {
    // SAFETY: it takes two integers, and no other thread is running yet.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

fn resident_bytes(format: ArtifactFormat, file: &[u8]) -> Option<u64> {
    let artifact =
        if format == XDNP_FORMAT { Artifact::from_xdnp(file) } else { Artifact::parse(file) };
    Some(Executable::new(artifact.ok()?).ok()?.resident_bytes())
}

pub(crate) fn run(args: &Args) -> Result<()> {
    crate::terminal::log_refusals();
    #[cfg(target_env = "gnu")]
    return_freed_memory();
    // This path still names the running program after a package upgrade has replaced its file.
    let (program, arguments) = ("/proc/self/exe", ["compile-for-guest"]);
    let mut compiler =
        Compiler::new(program, &arguments, virtio_accel_tosa::ARTIFACT_FORMAT, ARTIFACT_FORMAT);
    compiler.time_limit = args.compile_time;
    compiler.memory_limit = args.compile_memory.get();
    compiler.start_launcher().context("cannot start the process for compiles")?;
    let mut settings = Settings::default();
    settings.buffer_quota = args.buffer_quota;
    settings.program_quota = args.program_quota;
    settings.unbounded_charge = args.unbounded_charge;
    settings.compiler = Some(compiler);
    settings.measure = Some(resident_bytes);
    settings.jobs_outlive_events = true;
    settings.chain_descriptors = args.chain_descriptors;

    // Chosen once, so that an NPU that goes away is not replaced by the simulator in silence.
    let simulator =
        args.device.simulates().then(|| SimulatedNode::new(args.device.simulator.options(false)));
    let name = if simulator.is_some() { "the simulator" } else { "the NPU" };
    let (pages, keeps) = (args.device.simulator.pages, args.keep_tile_memory);
    let open = move || {
        let device = device::open(simulator.as_ref(), pages)?;
        Ok(Backend::on(if keeps { device } else { device.clearing_tiles()? })?)
    };

    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let server = Server::bind(&args.socket, settings, open)?;
    let stopper = server.stopper();
    std::thread::spawn(move || signals.forever().for_each(|_| stopper.stop()));
    log::info!("listening on {}, to serve {name}", args.socket.display());
    Ok(server.run()?)
}

/// The process that compiles one graph of a guest, or that starts those.
pub(crate) fn compile_for_guest() -> ! {
    Compiler::child(|target, graph| {
        xdna_backend::compile(target, graph).map_err(|error| (error.code(), error.to_string()))
    })
}
