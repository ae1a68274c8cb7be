//! The state of one submission, which changes exactly once.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use virtio_accel_core::{BackendError, EventState};

use crate::handles::Counted;
use crate::{Error, Report, lock};

/// A submission.
#[derive(Debug)]
pub struct Event {
    pub(crate) progress: Arc<Progress>,
    pub(crate) _counted: Counted,
}

#[derive(Debug)]
pub(crate) enum Ending {
    Complete(Box<Report>),
    Failed(Error),
    Cancelled,
}

#[derive(Debug)]
pub(crate) struct Progress {
    ending: Mutex<Option<Ending>>,
    ended: Condvar,
    deadline: Option<Instant>,
}

impl Progress {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self { ending: Mutex::new(None), ended: Condvar::new(), deadline }
    }

    /// The ending, which is a timeout if there is none by the deadline.
    fn ending(&self) -> MutexGuard<'_, Option<Ending>> {
        let mut ending = lock(&self.ending);
        if ending.is_none() && self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            let reason = "the submission's timeout passed; its outputs are not valid";
            *ending = Some(Ending::Failed(Error::new(BackendError::DeadlineExpired, reason)));
        }
        ending
    }

    /// Ends the submission, unless something else was first.
    pub fn end(&self, new: Ending) -> bool {
        let mut ending = self.ending();
        let first = ending.is_none();
        ending.get_or_insert(new);
        self.ended.notify_all();
        first
    }

    pub fn state(&self) -> EventState {
        match &*self.ending() {
            None => EventState::Pending,
            Some(Ending::Complete(_)) => EventState::Complete,
            Some(Ending::Failed(error)) => EventState::Failed(error.code()),
            Some(Ending::Cancelled) => EventState::Cancelled,
        }
    }

    /// Whether it ends within this time.
    pub fn ends_within(&self, time: Duration) -> bool {
        let waited = self.ended.wait_timeout_while(self.ending(), time, |ending| ending.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.is_some()
    }

    pub fn wait(&self) -> Result<Report, Error> {
        loop {
            let ending = self.ending();
            match (&*ending, self.deadline) {
                (Some(Ending::Complete(report)), _) => return Ok(Report::clone(report)),
                (Some(Ending::Failed(error)), _) => return Err(error.clone()),
                (Some(Ending::Cancelled), _) => {
                    return Err(Error::new(BackendError::Busy, "the submission was cancelled"));
                }
                (None, None) => {
                    drop(self.ended.wait(ending).unwrap_or_else(PoisonError::into_inner))
                }
                (None, Some(deadline)) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    drop(
                        self.ended
                            .wait_timeout(ending, left)
                            .unwrap_or_else(PoisonError::into_inner),
                    );
                }
            }
        }
    }
}
