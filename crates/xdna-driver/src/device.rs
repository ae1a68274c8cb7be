//! An open NPU, its programs and their jobs.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use xdna_array::artifact::{self, Artifact, Executable, Setup, State};
use xdna_array::verify::Violation;

use crate::buffer::Claim;
use crate::client::Client;
use crate::context::{COLUMNS, CORE_ROWS};
use crate::node::Node;
use crate::runner::Runner;
use crate::uapi::PAGE_BYTES;
use crate::{Buffer, Error, Host, Simulated, SimulatedNode, lock};

/// An NPU, real or simulated. It holds one hardware context, however many programs are loaded.
pub struct Device {
    client: Client,
    simulated: bool,
    runner: Mutex<Runner>,
    programs: Mutex<Vec<Weak<Loaded>>>,
    lost: OnceLock<String>,
    /// If tile memory is to be cleared: the program that does only that, and its one buffer.
    clearer: Option<(Program, Buffer)>,
}

/// A verified program with its constants and scratch. Clones share it.
#[derive(Clone)]
pub struct Program(Arc<Loaded>);

pub(crate) struct Loaded {
    pub executable: Executable,
    /// The arguments after the slots.
    own: Vec<Buffer>,
}

/// A program and its bindings, which the CPU may not change until the job is run or dropped.
pub struct Job {
    pub(crate) program: Arc<Loaded>,
    pub(crate) claims: Vec<Claim>,
    /// The commands that it runs.
    pub(crate) commands: Range<usize>,
}

impl Job {
    /// How many of the driver's commands it takes.
    pub fn commands(&self) -> usize {
        self.commands.len()
    }
}

/// What a finished job tells of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// Where its set-up came from.
    pub setup: Setup,
    /// The simulator's figures. Silicon gives none.
    pub simulated: Option<Simulated>,
}

impl Device {
    /// Opens this machine's NPU.
    pub fn open() -> Result<Self, Error> {
        Host::this().open()
    }

    /// Opens a simulated NPU.
    pub fn simulated(node: &SimulatedNode) -> Result<Self, Error> {
        let opened = node
            .open()
            .map_err(|source| Error::Open { path: "the simulated node".into(), source })?;
        Self::over(opened, true)
    }

    #[cfg(va_xdna)]
    pub(crate) fn at(path: &Path) -> Result<Self, Error> {
        let opened = crate::kernel::open(path);
        Self::over(opened.map_err(|source| Error::Open { path: path.into(), source })?, false)
    }

    #[cfg(not(va_xdna))]
    pub(crate) fn at(_: &Path) -> Result<Self, Error> {
        Err(Error::NotBuilt)
    }

    fn over(node: Arc<dyn Node>, simulated: bool) -> Result<Self, Error> {
        let client = Client::new(node);
        let array = client.array()?;
        if (array.cols, array.core.row_count) != (COLUMNS, CORE_ROWS) {
            return Err(Error::Geometry { columns: array.cols, core_rows: array.core.row_count });
        }
        let runner = Mutex::new(Runner::new(&client)?);
        Ok(Self {
            client,
            simulated,
            runner,
            programs: Mutex::default(),
            lost: OnceLock::new(),
            clearer: None,
        })
    }

    /// Keeps every later buffer on 4 KiB pages, as a machine without huge pages does.
    #[must_use]
    pub fn on_small_pages(mut self) -> Self {
        self.client.huge_pages = false;
        self
    }

    /// Leaves nothing in tile memory for the array's next user. Make its programs with [`Self::verify`].
    pub fn clearing_tiles(mut self) -> Result<Self, Error> {
        self.clearer = Some((self.load(Executable::clearing_all())?, self.allocate(4, 4)?));
        Ok(self)
    }

    /// Makes an artifact ready for this device.
    pub fn verify(&self, artifact: Artifact) -> Result<Executable, Violation> {
        if self.clearer.is_some() {
            Executable::clearing(artifact)
        } else {
            Executable::new(artifact)
        }
    }

    /// Whether this is the simulator.
    pub fn is_simulated(&self) -> bool {
        self.simulated
    }

    /// The firmware's version, if the driver tells it.
    pub fn firmware(&self) -> Option<String> {
        self.client.firmware()
    }

    /// Fails once the device is lost.
    pub fn check(&self) -> Result<(), Error> {
        self.lost.get().map_or(Ok(()), |reason| Err(Error::Lost(reason.clone())))
    }

    /// Allocates zeroed memory, rounded up to whole words.
    pub fn allocate(&self, bytes: u64, alignment: u64) -> Result<Buffer, Error> {
        self.check()?;
        Buffer::allocate(&self.client, bytes, alignment)
    }

    /// Gives a program its constants and scratch. This never waits for a running job.
    pub fn load(&self, mut executable: Executable) -> Result<Program, Error> {
        self.check()?;
        let (mut constants, mut own) = (executable.take_constants(), Vec::new());
        for argument in &executable.arguments()[executable.artifact().slots.len()..] {
            let buffer = self.allocate(argument.bytes, PAGE_BYTES)?;
            if argument.buffer == artifact::Buffer::Constants {
                move_into(&buffer, std::mem::take(&mut constants))?;
            }
            own.push(buffer);
        }
        let loaded = Arc::new(Loaded { executable, own });
        let mut programs = lock(&self.programs);
        programs.retain(|program| program.strong_count() > 0);
        programs.push(Arc::downgrade(&loaded));
        Ok(Program(loaded))
    }

    /// Runs a job to its end. Jobs run one at a time, and a job's commands are pipelined.
    ///
    /// After any failure but [`Error::Lost`] the device has stopped, and the next job starts afresh.
    pub fn run(&self, job: Job) -> Result<Run, Error> {
        self.with_runner(|runner, others| {
            let mut run = runner.run(&job, others);
            if let Some((program, buffer)) = &self.clearer {
                match &run {
                    // It did not come to its own clearing.
                    Err(Error::TimedOut(_) | Error::Command { .. }) => {
                        match program.bind(&[(buffer, 0)]).and_then(|job| runner.run(&job, others))
                        {
                            Err(lost @ Error::Lost(_)) => run = Err(lost),
                            Err(error) => {
                                log::warn!("tile memory may not have been cleared: {error}")
                            }
                            Ok(_) => {}
                        }
                    }
                    // Clearing has reset cores that were waiting, whose requests only a new context forgets.
                    Ok(_) if job.program.executable.is_exclusive() => runner.end_session(),
                    _ => {}
                }
            }
            match run {
                // The device may write this memory at any time from now on.
                Err(Error::Lost(_)) => std::mem::forget(job),
                // The CPU never reads the program's own buffers, so they need no flush.
                _ => {
                    let bound = job.claims.len() - job.program.own.len();
                    job.claims[..bound].iter().for_each(Claim::give_to_cpu);
                }
            }
            run
        })
    }

    /// Pays a program's first-run cost now: a hardware context that lists its PDI, and that PDI's
    /// load. The load is paid again after another program, another process or 5 s of idleness.
    pub fn warm_up(&self, program: &Program) -> Result<(), Error> {
        self.with_runner(|runner, others| runner.warm_up(&program.0, others))
    }

    /// Ends a simulated job early, and fails all later ones. Silicon cannot be interrupted.
    pub fn interrupt(&self) {
        self.client.node.interrupt();
    }

    fn with_runner<T>(
        &self,
        work: impl FnOnce(&mut Runner, &[Weak<Loaded>]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut runner = lock(&self.runner);
        self.check()?;
        let programs = lock(&self.programs).clone();
        let outcome = work(&mut runner, &programs);
        if let Err(Error::Lost(reason)) = &outcome {
            self.lost.get_or_init(|| reason.clone());
        }
        outcome
    }
}

/// Gives each piece back once it is copied, so that the host holds about one copy throughout.
fn move_into(buffer: &Buffer, mut bytes: Vec<u8>) -> Result<(), Error> {
    const PIECE_BYTES: usize = 16 << 20;
    while !bytes.is_empty() {
        let start = bytes.len().saturating_sub(PIECE_BYTES);
        buffer.write(start as u64..bytes.len() as u64, |to| to.copy_from_slice(&bytes[start..]))?;
        bytes.truncate(start);
        bytes.shrink_to_fit();
    }
    Ok(())
}

impl Program {
    /// The code and the slots. Its constants have moved to device memory.
    pub fn executable(&self) -> &Executable {
        &self.0.executable
    }

    /// Binds each slot, in order, to a buffer of the same device and an offset in it. Only the two slots
    /// of a state may be given the same bytes.
    pub fn bind(&self, bindings: &[(&Buffer, u64)]) -> Result<Job, Error> {
        let slots = self.executable().artifact().slots.len();
        if bindings.len() != slots {
            return Err(Error::Misfit(format!(
                "the program has {slots} slots, and {} are bound",
                bindings.len()
            )));
        }
        let buffers = bindings.iter().copied().chain(self.0.own.iter().map(|buffer| (buffer, 0)));
        let (artifact, mut claims, mut in_place) =
            (self.executable().artifact(), Vec::<Claim>::new(), 0);
        for ((buffer, offset), argument) in buffers.zip(self.executable().arguments()) {
            let name = argument.buffer;
            if !offset.is_multiple_of(4) {
                return Err(Error::Misfit(format!(
                    "{name} starts at byte {offset}, and DMA moves whole 4-byte words"
                )));
            }
            let claim = Claim::new(buffer, offset, argument.bytes, argument.writable)?;
            for (at, other) in
                claims.iter().enumerate().filter(|(_, other)| other.conflicts_with(&claim))
            {
                let pair = State { input: at as u16, output: claims.len() as u16 };
                if other.address() != claim.address() || !artifact.states.contains(&pair) {
                    return Err(Error::Overlap(at, claims.len()));
                }
                in_place += 1;
            }
            claims.push(claim);
        }
        let first = if in_place == artifact.states.len() { artifact.state_commands } else { 0 };
        Ok(Job {
            program: self.0.clone(),
            claims,
            commands: first as usize..artifact.commands.len(),
        })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("simulated", &self.simulated).finish_non_exhaustive()
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.executable().artifact().slots).finish()
    }
}
