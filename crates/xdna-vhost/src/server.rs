//! The listening socket: takes one VMM after another until it is told to stop.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use vhost::vhost_user::{Error as VhostError, Listener};
use vhost_user_backend::{Error as DaemonError, ShutdownHandle, VhostUserDaemon};
use virtio_accel_core::Accelerator;
use virtio_accel_proto::WireConfig;
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::Settings;
use crate::connection::{BELL, Connection, Memory, SharedEngine, lock};
use crate::engine::{Engine, Next};

/// Why a server could not start or go on. Nothing that a guest sends causes one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The socket could not be made.
    #[error("cannot listen on {}: {reason}", path.display())]
    Socket {
        /// The socket's path.
        path: PathBuf,
        /// What the system said.
        reason: io::Error,
    },
    /// The accelerator could not be opened.
    #[error(transparent)]
    Open(Box<dyn std::error::Error + Send + Sync>),
    /// The system refused a thread or a file descriptor.
    #[error("cannot take a connection: {0}")]
    Accept(String),
}

/// A device that listens on a socket. Dropping it removes the socket.
pub struct Server {
    path: PathBuf,
    socket_file: (u64, u64),
    listener: Listener,
    engine: SharedEngine,
    config: WireConfig,
    bell: Arc<EventFd>,
    stopper: Stopper,
}

/// Stops a [`Server`] from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<Shared>);

struct Shared {
    listener: UnixListener,
    abandoned: Arc<AtomicBool>,
    state: Mutex<State>,
}

enum State {
    Listening,
    Serving(ShutdownHandle),
    Stopped,
}

impl Stopper {
    /// Ends the connection, and makes [`Server::run`] release everything and return.
    pub fn stop(&self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
        if let State::Serving(connection) = self.enter(State::Stopped) {
            connection.shutdown();
        }
        // This fails the `accept` that waits. It is itself refused only if done twice.
        let _ = rustix::net::shutdown(&self.0.listener, rustix::net::Shutdown::Both);
    }

    /// Moves to `next` unless stopped, and returns the state before.
    fn enter(&self, next: State) -> State {
        match &mut *lock(&self.0.state) {
            State::Stopped => State::Stopped,
            state => std::mem::replace(state, next),
        }
    }

    fn stopped(&self) -> bool {
        matches!(*lock(&self.0.state), State::Stopped)
    }
}

impl Server {
    /// Opens the accelerator, and listens on `path`.
    ///
    /// `open` is called again after each guest, and when a reset finds the accelerator busy or
    /// lost. The old one is dropped first, and must by then have ended its work and freed its
    /// memory.
    ///
    /// A socket left by a dead server is replaced. Anything else at `path` is an error.
    pub fn bind<A>(
        path: &Path,
        settings: Settings,
        open: impl FnMut() -> Result<A, Box<dyn std::error::Error + Send + Sync>> + Send + 'static,
    ) -> Result<Self, Error>
    where
        A: Accelerator<Context: Send, Buffer: Send, Program: Send, Queue: Send, Event: Send>,
        A: Send + 'static,
    {
        let socket_error = |reason| Error::Socket { path: path.into(), reason };
        let bell = Arc::new(EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).map_err(socket_error)?);
        let config = settings.wire_config();
        let engine = Engine::new(open, settings, bell.clone()).map_err(Error::Open)?;
        let listener = listen(path).map_err(socket_error)?;
        Ok(Self {
            path: path.into(),
            socket_file: identity(path).map_err(socket_error)?,
            listener: listener.try_clone().map_err(socket_error)?.into(),
            engine: Arc::new(Mutex::new(engine)),
            config,
            bell,
            stopper: Stopper(Arc::new(Shared {
                listener,
                abandoned: Arc::default(),
                state: Mutex::new(State::Listening),
            })),
        })
    }

    /// A handle that ends [`Server::run`].
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves one VMM after another. Each finds the device empty.
    pub fn run(mut self) -> Result<(), Error> {
        loop {
            let served = self.serve_one();
            if self.stopper.stopped() {
                return Ok(());
            }
            served?;
        }
    }

    fn serve_one(&mut self) -> Result<(), Error> {
        let refused = |error: &dyn std::fmt::Display| Error::Accept(error.to_string());
        let abandoned = &self.stopper.0.abandoned;
        abandoned.store(false, Ordering::Relaxed);
        let memory = Memory::new(GuestMemoryMmap::new());
        let connection = Connection::new(
            self.engine.clone(),
            self.config,
            self.bell.clone(),
            memory.clone(),
            abandoned.clone(),
        )
        .map_err(|error| refused(&error))?;
        let mut daemon = VhostUserDaemon::new("vhost-user".into(), Arc::new(connection), memory)
            .map_err(|error| refused(&error))?;
        daemon.get_epoll_handlers()[0]
            .register_listener(self.bell.as_raw_fd(), EventSet::IN, BELL.into())
            .map_err(|error| refused(&error))?;
        daemon.start(&mut self.listener).map_err(|error| refused(&error))?;
        log::info!("a VMM has connected");

        if let Some(handle) = daemon.shutdown_handle()
            && matches!(self.stopper.enter(State::Serving(handle)), State::Stopped)
        {
            daemon.request_shutdown();
        }
        match daemon.wait() {
            Ok(()) | Err(DaemonError::HandleRequest(VhostError::Disconnected)) => {}
            Err(error) => log::warn!("the connection failed: {error}"),
        }
        self.stopper.enter(State::Listening);
        abandoned.store(true, Ordering::Relaxed);
        // Joins the queue's thread, and unmaps the guest's memory.
        drop(daemon);
        lock(&self.engine).reset(Next::AnotherGuest);
        log::info!("the VMM has gone, and all that it held is released");
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The name may since have gone to another server's socket, or to a user's file.
        if identity(&self.path).is_ok_and(|found| found == self.socket_file)
            && let Err(error) = std::fs::remove_file(&self.path)
        {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    path.symlink_metadata().map(|found| (found.dev(), found.ino()))
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Ok(found) = path.symlink_metadata() {
        if !found.file_type().is_socket() {
            return Err(io::Error::other("it exists, and is not a socket"));
        }
        match UnixStream::connect(path) {
            Ok(_) => return Err(io::Error::other("another server is listening there")),
            Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => return Err(error),
            Err(_) => std::fs::remove_file(path)?,
        }
    }
    UnixListener::bind(path)
}
