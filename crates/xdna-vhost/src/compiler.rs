//! Compiles a guest's graph in a child process, under limits of time and memory.
//!
//! The child reads the twelve target words and then the graph from its standard input. It either
//! writes the artifact to its standard output, or gives a reason on its standard error and exits
//! with the code of one of [`REFUSALS`].

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use virtio_accel_core::{ArtifactFormat, BackendError, TargetIdentity};
use zerocopy::IntoBytes;

use crate::launcher::{self, Launcher};

/// What a child may answer, by exit code. Losing the device is not among them.
pub(crate) const REFUSALS: [(i32, BackendError); 5] = [
    (64, BackendError::InvalidArgument),
    (65, BackendError::Unsupported),
    (66, BackendError::Incompatible),
    (67, BackendError::ResourceLimit),
    (68, BackendError::OutOfMemory),
];
/// Reaches the guest as `INTERNAL_ERROR`.
pub(crate) const FAILED: BackendError = BackendError::External { domain: 0, code: 0 };
const MAX_REASON_BYTES: u64 = 4096;
/// How Rust, libstdc++, LLVM and the C library say that an allocation failed.
const OUT_OF_MEMORY_WORDS: [&str; 4] =
    ["memory allocation of", "bad_alloc", "out of memory", "cannot allocate memory"];

/// An artifact, or a refusal with its reason.
pub(crate) type Outcome = Result<Vec<u8>, (BackendError, String)>;

/// A program that turns graphs into artifacts, and the limits that it runs under.
///
/// The NPU can address the whole of the device's process, so a guest's graph is not parsed there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiler {
    program: PathBuf,
    arguments: Vec<OsString>,
    launcher: Option<Arc<Launcher>>,
    pub(crate) input: ArtifactFormat,
    pub(crate) output: ArtifactFormat,
    /// A compile that takes longer is ended, and refused with `DEADLINE_EXPIRED`.
    pub time_limit: Duration,
    /// A compile that needs more bytes is refused with `OUT_OF_MEMORY`.
    pub memory_limit: u64,
}

impl Compiler {
    /// Compiles payloads of format `input` into format `output` by running `program`, which is to
    /// call [`Compiler::child`]. The limits start at 10 s and 1 GiB.
    pub fn new(
        program: impl Into<PathBuf>,
        arguments: &[&str],
        input: ArtifactFormat,
        output: ArtifactFormat,
    ) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.iter().map(OsString::from).collect(),
            launcher: None,
            input,
            output,
            time_limit: Duration::from_secs(10),
            memory_limit: 1 << 30,
        }
    }

    /// Starts the program once more, now, to be the parent of every compile. Call this before opening a device
    /// whose driver suffers when its process forks, as `amdxdna` does.
    pub fn start_launcher(&mut self) -> io::Result<()> {
        self.launcher =
            Some(Arc::new(Launcher::start(Command::new(&self.program).args(&self.arguments))?));
        Ok(())
    }

    /// This very process's program and arguments, as a launcher runs them.
    pub(crate) fn own(time_limit: Duration, memory_limit: u64) -> Self {
        // This path still names the running program after a package upgrade has replaced its file.
        // Only the device looks at the formats.
        let plain = Self::new("/proc/self/exe", &[], crate::staged::FORMAT, crate::staged::FORMAT);
        Self { arguments: std::env::args_os().skip(1).collect(), time_limit, memory_limit, ..plain }
    }

    /// The child's half: gives `compile` the graph, passes on its artifact or its refusal, and exits.
    pub fn child(
        compile: impl FnOnce(TargetIdentity, &[u8]) -> Result<Vec<u8>, (BackendError, String)>,
    ) -> ! {
        launcher::serve_if_asked();
        let broken = |error: io::Error| (FAILED, error.to_string());
        let outcome = (|| {
            let (mut target, mut graph) = ([0_u32; 12], Vec::new());
            io::stdin().read_exact(target.as_mut_bytes()).map_err(broken)?;
            io::stdin().read_to_end(&mut graph).map_err(broken)?;
            let artifact = compile(TargetIdentity(target), &graph)?;
            io::stdout().write_all(&artifact).and_then(|()| io::stdout().flush()).map_err(broken)
        })();
        let Err((error, reason)) = outcome else { std::process::exit(0) };
        eprintln!("{reason}");
        std::process::exit(
            REFUSALS.iter().find(|known| known.1 == error).map_or(1, |known| known.0),
        )
    }

    pub(crate) fn compile(
        &self,
        target: TargetIdentity,
        graph: &[u8],
        abandoned: &AtomicBool,
    ) -> Result<Vec<u8>, BackendError> {
        let outcome = match &self.launcher {
            Some(launcher) => launcher.compile(self, target, graph, abandoned),
            None => self.in_a_child(target, graph, abandoned),
        };
        outcome.map_err(|(error, reason)| {
            let reason = if abandoned.load(Ordering::Relaxed) {
                "the guest has reset or gone"
            } else {
                &reason
            };
            log::warn!("a graph of {} bytes was not compiled: {reason}", graph.len());
            error
        })
    }

    pub(crate) fn in_a_child(
        &self,
        target: TargetIdentity,
        graph: &[u8],
        abandoned: &AtomicBool,
    ) -> Outcome {
        Err(match self.run(target, graph, abandoned) {
            Ok(Some((status, artifact, _))) if status.success() => return Ok(artifact),
            Ok(Some((status, _, said))) => self.refusal(status, &String::from_utf8_lossy(&said)),
            Ok(None) => (
                BackendError::DeadlineExpired,
                format!("it took longer than the limit of {:?}", self.time_limit),
            ),
            Err(error) => (FAILED, format!("cannot run {}: {error}", self.program.display())),
        })
    }

    fn refusal(&self, status: ExitStatus, said: &str) -> (BackendError, String) {
        // The words may quote the guest's tensor names, which must not forge lines of the log.
        let said = said.trim().replace(char::is_control, " ");
        if let Some(known) = REFUSALS.iter().find(|known| status.code() == Some(known.0)) {
            (known.1, said)
        } else if OUT_OF_MEMORY_WORDS.iter().any(|words| said.to_lowercase().contains(words)) {
            let reason = format!("it needed more than the limit of {} bytes", self.memory_limit);
            (BackendError::OutOfMemory, reason)
        } else {
            (FAILED, format!("the compiler ended with {status}: {said}"))
        }
    }

    /// The child's status, output and words, or `None` if it had to be ended.
    #[expect(clippy::type_complexity, reason = "one caller takes it apart at once")]
    fn run(
        &self,
        target: TargetIdentity,
        graph: &[u8],
        abandoned: &AtomicBool,
    ) -> io::Result<Option<(ExitStatus, Vec<u8>, Vec<u8>)>> {
        let (graph_out, mut graph_in) = io::pipe()?;
        let mut child = Command::new(&self.program)
            .args(&self.arguments)
            .env_remove(launcher::ROLE)
            .stdin(graph_out)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        // The child has not seen the graph yet, so the limits are in time.
        let limited = self.limit(&child);
        thread::scope(|scope| {
            let artifact = scope.spawn(|| keep_first(stdout, self.memory_limit));
            let said = scope.spawn(|| keep_first(stderr, MAX_REASON_BYTES));
            let status = limited.and_then(|()| {
                // A child that stops reading says why by its status.
                scope.spawn(move || {
                    graph_in.write_all(target.0.as_bytes()).and_then(|()| graph_in.write_all(graph))
                });
                self.wait(&mut child, abandoned)
            });
            child.kill()?;
            child.wait()?;
            let read = |reader: thread::ScopedJoinHandle<'_, _>| {
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            status?.map(|status| Ok((status, read(artifact)?, read(said)?))).transpose()
        })
    }

    fn limit(&self, child: &Child) -> io::Result<()> {
        // The processor limit ends a child whose parent was killed.
        let cores = thread::available_parallelism().map_or(1, usize::from) as u64;
        let seconds = self.time_limit.as_secs().saturating_add(2).saturating_mul(cores);
        let limits =
            [(Resource::Data, self.memory_limit), (Resource::Cpu, seconds), (Resource::Core, 0)];
        for (resource, wanted) in limits {
            let inherited = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
            let limit = Some(wanted.min(inherited));
            let limit = Rlimit { current: limit, maximum: limit };
            prlimit(Some(Pid::from_child(child)), resource, limit)?;
        }
        Ok(())
    }

    fn wait(&self, child: &mut Child, abandoned: &AtomicBool) -> io::Result<Option<ExitStatus>> {
        let start = Instant::now();
        while start.elapsed() < self.time_limit && !abandoned.load(Ordering::Relaxed) {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(status));
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }
}

/// Reads a pipe to its end, so that the writer never blocks, and keeps the first `limit` bytes.
fn keep_first(pipe: Option<impl Read>, limit: u64) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        pipe.by_ref().take(limit).read_to_end(&mut kept)?;
        io::copy(&mut pipe, &mut io::sink())?;
    }
    Ok(kept)
}
