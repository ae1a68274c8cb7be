//! The thread that runs a backend's jobs, so that no protocol call waits for the device.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use virtio_accel_core::{BackendError, EventState};

use crate::device::{Device, Job};
use crate::error::demand;
use crate::event::{Ending, Progress};
use crate::{Error, Report, lock};

/// The most submissions that may wait for the device.
pub(crate) const MAX_QUEUED: usize = 256;

pub(crate) struct Queued {
    pub job: Job,
    pub progress: Arc<Progress>,
    /// What is known before the job runs.
    pub report: Report,
}

pub(crate) struct Worker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    device: Device,
    line: Mutex<Line>,
    changed: Condvar,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Queued>,
    running: bool,
    closed: bool,
}

impl Worker {
    pub fn start(device: Device) -> Result<Self, Error> {
        let shared = Arc::new(Shared { device, line: Mutex::default(), changed: Condvar::new() });
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("xdna-jobs".into()).spawn(move || theirs.work());
        let thread = thread.map_err(|error| {
            Error::new(BackendError::OutOfMemory, format!("cannot start a thread: {error}"))
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn device(&self) -> &Device {
        &self.shared.device
    }

    pub fn push(&self, queued: Queued) -> Result<(), Error> {
        let mut line = lock(&self.shared.line);
        demand!(
            line.waiting.len() < MAX_QUEUED,
            Busy,
            "{MAX_QUEUED} submissions are already waiting for the device"
        );
        line.waiting.push_back(queued);
        self.shared.changed.notify_one();
        Ok(())
    }

    /// Drops a submission that has ended before its turn, which frees its buffers at once.
    pub fn withdraw(&self, progress: &Arc<Progress>) {
        lock(&self.shared.line).waiting.retain(|queued| !Arc::ptr_eq(&queued.progress, progress));
    }
}

impl Shared {
    fn next(&self) -> Option<Queued> {
        let mut line = lock(&self.line);
        loop {
            // Under the lock, so that a job is either withdrawn whole or really started.
            match line.waiting.pop_front() {
                Some(queued) if queued.progress.state() != EventState::Pending => {}
                Some(queued) => {
                    line.running = true;
                    return Some(queued);
                }
                None if line.closed => return None,
                None => line = self.changed.wait(line).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    fn work(&self) {
        while let Some(Queued { job, progress, report }) = self.next() {
            let start = Instant::now();
            // A fault in the simulator must fail the event, not leave it pending for ever.
            let run = catch_unwind(AssertUnwindSafe(|| self.device.run(job)));
            let run = run.unwrap_or_else(|_| {
                Err(Error::new(BackendError::DeviceLost, "the job's thread panicked"))
            });
            lock(&self.line).running = false;
            progress.end(match run {
                Ok(run) => Ending::Complete(Box::new(report.finished(run, start.elapsed()))),
                Err(error) => {
                    log::warn!("a submission failed: {error}");
                    Ending::Failed(error)
                }
            });
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let mut line = lock(&self.shared.line);
        line.closed = true;
        for queued in line.waiting.drain(..) {
            queued.progress.end(Ending::Cancelled);
        }
        if line.running {
            self.shared.device.interrupt();
        }
        drop(line);
        self.shared.changed.notify_one();
        // The thread catches its own panics.
        self.thread.take().map(JoinHandle::join);
    }
}
