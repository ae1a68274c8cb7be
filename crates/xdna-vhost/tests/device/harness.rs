//! A device on a socket of the test's own.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::thread::JoinHandle;

use tempfile::TempDir;
use virtio_accel_mock::reference::{self, ReferenceArtifact};
use virtio_accel_proto::StatusCode;
use xdna_guest::Image;
use xdna_test_vmm::{Objects, RawGuest, frames};
use xdna_vhost::{Server, Settings, Stopper};

use crate::scripted::{Control, Script};

struct Log(Mutex<Vec<String>>);
static LOG: Log = Log(Mutex::new(Vec::new()));

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Whether one line of the log, which all tests share, has all these words.
pub fn logged(words: &[&str]) -> bool {
    LOG.0.lock().unwrap().iter().any(|line| words.iter().all(|word| line.contains(word)))
}

#[track_caller]
pub fn assert_logged(words: &[&str]) {
    assert!(logged(words), "no line of the log has {words:?}");
}

/// When dropped, checks that the server stops cleanly and that no handle outlives it.
pub struct Harness {
    pub socket: PathBuf,
    pub control: Control,
    stopper: Stopper,
    thread: Option<JoinHandle<Result<(), xdna_vhost::Error>>>,
    _folder: TempDir,
}

impl Harness {
    pub fn new() -> Self {
        Self::with(Settings::default(), Script::default())
    }

    pub fn with(settings: Settings, script: Script) -> Self {
        if log::set_logger(&LOG).is_ok() {
            log::set_max_level(log::LevelFilter::Info);
        }
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let control = Control::default();
        *control.script() = script;
        let opener = control.clone();
        let server = Server::bind(&socket, settings, move || opener.open()).unwrap();
        let stopper = server.stopper();
        let thread = Some(std::thread::spawn(move || server.run()));
        Self { socket, control, stopper, thread, _folder: folder }
    }

    pub fn guest(&self) -> RawGuest {
        RawGuest::connect(&self.socket)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.control.script()
    }

    /// The accelerator's calls since this was last asked.
    pub fn calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.script().calls)
    }

    /// Asserts that `request` gets `status` and nothing more, that the accelerator never hears of
    /// it, and that the log gives a reason with these words.
    #[track_caller]
    pub fn refuses(&self, guest: &mut RawGuest, request: &[u8], status: StatusCode, words: &str) {
        self.calls();
        let response = guest.call(request);
        assert_eq!((response.status(), response.0.len()), (status, 16));
        assert_eq!(frames::id(&response.0), frames::id(request));
        assert_eq!(self.calls(), [""; 0]);
        assert_logged(&[&format!("request {} ", frames::id(request)), words]);
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.stopper.stop();
        if !std::thread::panicking() {
            self.thread.take().unwrap().join().unwrap().unwrap();
            assert_eq!(self.control.live_handles(), 0, "handles leaked");
            assert!(!self.socket.exists());
        }
    }
}

/// One of the mock's programs, ready to load.
pub fn image(artifact: &ReferenceArtifact) -> Image<'_> {
    let format = reference::ARTIFACT_FORMAT.get().try_into().unwrap();
    let mut image = Image::new(artifact.as_bytes(), format, reference::TARGET_IDENTITY.0);
    image.resident_bytes = reference::RESIDENT_BYTES.try_into().ok();
    image
}

pub const READ_WRITE: u8 = 3;

/// The five objects of a submitted job, which XORs its 64-byte buffer with 0x5a.
pub struct Job {
    pub objects: Objects,
    pub buffer: u64,
    pub event: u64,
}

impl Job {
    pub fn submit(guest: &mut RawGuest) -> Self {
        let objects = guest.set_up(image(&ReferenceArtifact::xor(0, 0x5a)), 64);
        let buffer = guest.call(&frames::allocate(objects.context, 64)).word();
        let mut job = Self { objects, buffer, event: 0 };
        job.event = guest.call(&job.again()).word();
        job
    }

    pub fn again(&self) -> Vec<u8> {
        frames::submit(self.objects.queue, self.objects.program, &[(self.buffer, 64, READ_WRITE)])
    }
}
