//! The process that starts every compile, so that the device's own process never forks.
//!
//! On Linux 6.14 to 6.19 a child that closes an inherited `amdxdna` descriptor destroys its parent's hardware
//! contexts (documented: `amdxdna_flush`), and a fork waits for running jobs (measured: artlite-project/artlite).
//!
//! For each compile the launcher is passed a socket. It reads a [`Job`] and a graph there, and answers with a
//! code and then the artifact or a reason. Closing the socket ends the compile.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use virtio_accel_core::{BackendError, TargetIdentity};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Compiler;
use crate::compiler::{FAILED, Outcome, REFUSALS};

/// Set in a launcher's environment.
pub(crate) const ROLE: &str = "XDNA_VHOST_LAUNCHER";
const TOO_SLOW: (i32, BackendError) = (69, BackendError::DeadlineExpired);
const ASKING_PERIOD: Duration = Duration::from_millis(5);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Job {
    target: [u32; 12],
    nanoseconds: u64,
    memory_limit: u64,
    graph_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Launcher {
    socket: UnixStream,
    process: Child,
}

fn codes() -> impl Iterator<Item = (i32, BackendError)> {
    REFUSALS.into_iter().chain([TOO_SLOW])
}

impl Launcher {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        Ok(Self { socket, process: command.env(ROLE, "1").stdin(OwnedFd::from(theirs)).spawn()? })
    }

    pub fn compile(
        &self,
        limits: &Compiler,
        target: TargetIdentity,
        graph: &[u8],
        abandoned: &AtomicBool,
    ) -> Outcome {
        let job = Job {
            target: target.0,
            nanoseconds: limits.time_limit.as_nanos().try_into().unwrap_or(u64::MAX),
            memory_limit: limits.memory_limit,
            graph_bytes: graph.len() as u64,
        };
        let (code, bytes) = self.ask(&job, graph, abandoned).map_err(|error| {
            (
                FAILED,
                format!(
                    "the process that starts compiles does not answer ({error}): restart the device"
                ),
            )
        })?;
        if code == 0 {
            return Ok(bytes);
        }
        let error = codes().find(|known| known.0 == code.into()).map_or(FAILED, |known| known.1);
        Err((error, String::from_utf8_lossy(&bytes).into()))
    }

    fn ask(&self, job: &Job, graph: &[u8], abandoned: &AtomicBool) -> io::Result<(u8, Vec<u8>)> {
        let (mut line, theirs) = UnixStream::pair()?;
        let (mut space, passed) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [theirs.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&passed));
        sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        drop(theirs);
        line.write_all(job.as_bytes()).and_then(|()| line.write_all(graph))?;

        let (mut code, mut bytes) = ([0], Vec::new());
        line.set_read_timeout(Some(ASKING_PERIOD))?;
        while let Err(error) = line.read_exact(&mut code) {
            if error.kind() != ErrorKind::WouldBlock || abandoned.load(Ordering::Relaxed) {
                return Err(error);
            }
        }
        line.set_read_timeout(None)?;
        line.read_to_end(&mut bytes)?;
        Ok((code[0], bytes))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // It exits at the end of its input. If it has gone already, nothing is left to do.
        let _ = self.socket.shutdown(Shutdown::Both).and_then(|()| self.process.wait());
    }
}

/// If this process is a launcher, serves its parent until that has gone, and exits.
pub(crate) fn serve_if_asked() {
    if std::env::var_os(ROLE).is_none() {
        return;
    }
    thread::scope(|scope| {
        while let Some(line) = next_line() {
            // A failure here closes the line, which the device reports.
            let _ = thread::Builder::new().spawn_scoped(scope, move || answer(&line));
        }
    });
    std::process::exit(0)
}

fn next_line() -> Option<UnixStream> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || {
        recvmsg(
            io::stdin(),
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    };
    rustix::io::retry_on_intr(receive).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut passed) => passed.next().map(UnixStream::from),
        _ => None,
    }
}

fn answer(mut line: &UnixStream) -> io::Result<()> {
    let job = Job::read_from_io(line)?;
    let mut graph = vec![0; job.graph_bytes as usize];
    line.read_exact(&mut graph)?;
    let compiler = Compiler::own(Duration::from_nanos(job.nanoseconds), job.memory_limit);
    let abandoned = AtomicBool::new(false);
    thread::scope(|scope| {
        let (mut watched, abandoned) = (line, &abandoned);
        // Nothing more is sent, so this read ends when either side closes the line.
        scope.spawn(move || {
            abandoned.store(watched.read_exact(&mut [0]).is_err(), Ordering::Relaxed)
        });
        let (code, bytes) = match compiler.in_a_child(TargetIdentity(job.target), &graph, abandoned)
        {
            Ok(artifact) => (0, artifact),
            Err((error, reason)) => {
                (codes().find(|known| known.1 == error).map_or(1, |known| known.0), reason.into())
            }
        };
        let sent = line.write_all(&[code as u8]).and_then(|()| line.write_all(&bytes));
        line.shutdown(Shutdown::Both).and(sent)
    })
}
