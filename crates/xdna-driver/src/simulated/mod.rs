//! A device node in front of the simulator, as unforgiving as the real one.

mod array;
mod connection;
mod kernel;
mod pages;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use xdna_array::artifact::JOB_TIMEOUT;
use xdna_sim::Simulator;

use crate::node::Node;
use crate::packet::State;
use crate::{SimulatorOptions, lock};
pub use array::Simulated;
use array::{Array, Failure};
use connection::Connection;
use kernel::{Dispatch, refuse, require};

/// Documented: `npu4_regs.c` in amd/xdna-driver.
const MACHINE_CONTEXTS: usize = 16;

/// A simulated NPU with its kernel driver. Clones share it, as processes share a machine.
#[derive(Clone)]
pub struct SimulatedNode(Arc<Machine>);

/// Something that happens to real machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// After this many more system calls, one fails with this error number.
    NthCallFails(usize, i32),
    /// The next call of this name (`open`, `mmap`, `AMDXDNA_EXEC_CMD`, ...) fails with this error number.
    CallFails(&'static str, i32),
    /// Other processes hold this many of the 16 hardware contexts.
    ContextsTaken(usize),
    /// The driver's job timeout is this long, in simulated time.
    JobTimeout(Duration),
    /// The driver is too old to know the optional queries, or to take the process's own memory.
    OldDriver,
    /// Transparent huge pages are off.
    NoHugePages,
    /// A process may pin this many bytes. Without this there is no limit.
    MemlockLimit(u64),
    /// The device is suspended: the array forgets everything.
    Suspend,
    /// Before the next command, a child process closes the descriptor that it inherited. Older drivers then
    /// destroy the parent's contexts (documented: `amdxdna_flush` in Linux 6.14).
    ChildClosesDescriptor,
    /// After this many more commands, one writes its outputs and then hangs until the job timeout.
    CommandHangs(usize),
    /// After this many more commands, firmware aborts one.
    CommandAborts(usize),
    /// Every command completes, and runs nothing.
    CommandsDoNothing,
    /// No command makes progress until [`SimulatedNode::resume`].
    Stall,
    /// No command ever ends again, and the driver does not recover.
    Wedge,
}

/// What a simulated node holds, and what it has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Open buffer objects and syncobjs.
    pub handles: usize,
    /// Open hardware contexts.
    pub contexts: usize,
    /// Hardware contexts ever asked for.
    pub contexts_created: u64,
    /// System calls so far.
    pub calls: usize,
    /// Commands that have begun to run.
    pub commands: usize,
    /// The most commands that one context has had in flight.
    pub most_in_flight: usize,
    /// Callers that a [`Mishap::Stall`] is holding up.
    pub stalled: usize,
}

struct Machine {
    array: Mutex<Array>,
    conditions: Mutex<Conditions>,
    resumed: Condvar,
    interrupted: Arc<AtomicBool>,
    connections: Mutex<Vec<Weak<Connection>>>,
}

#[derive(Default)]
struct Conditions {
    mishaps: Vec<Mishap>,
    census: Census,
}

impl Conditions {
    /// Removes the oldest mishap that `matches` answers for.
    fn take<T>(&mut self, mut matches: impl FnMut(&mut Mishap) -> Option<T>) -> Option<T> {
        let mut mishaps = self.mishaps.iter_mut().enumerate();
        let (index, answer) =
            mishaps.find_map(|(index, mishap)| Some((index, matches(mishap)?)))?;
        self.mishaps.remove(index);
        Some(answer)
    }

    /// The newest setting that `matches` answers for.
    fn setting<T>(&self, matches: impl Fn(Mishap) -> Option<T>) -> Option<T> {
        self.mishaps.iter().rev().copied().find_map(matches)
    }
}

/// Counts down, and says whether the count was already zero.
fn is_due(remaining: &mut usize) -> bool {
    std::mem::replace(remaining, remaining.saturating_sub(1)) == 0
}

impl SimulatedNode {
    /// A machine whose array starts from garbage.
    pub fn new(options: SimulatorOptions) -> Self {
        let interrupted = Arc::<AtomicBool>::default();
        Self(Arc::new(Machine {
            array: Mutex::new(Array::new(options, interrupted.clone())),
            conditions: Mutex::default(),
            resumed: Condvar::new(),
            interrupted,
            connections: Mutex::default(),
        }))
    }

    /// Makes something go wrong.
    pub fn inject(&self, mishap: Mishap) {
        lock(&self.0.conditions).mishaps.push(mishap);
    }

    /// Ends every [`Mishap::Stall`].
    pub fn resume(&self) {
        lock(&self.0.conditions).mishaps.retain(|&mishap| mishap != Mishap::Stall);
        self.0.resumed.notify_all();
    }

    /// Counts what is open, and what has happened.
    pub fn census(&self) -> Census {
        self.0.census()
    }

    pub(crate) fn with_simulator<T>(&self, set_up: impl FnOnce(&mut Simulator) -> T) -> T {
        set_up(&mut lock(&self.0.array).simulator)
    }

    pub(crate) fn open(&self) -> io::Result<Arc<dyn Node>> {
        self.0.admit("open").map(|()| self.connect())
    }

    pub(crate) fn connect(&self) -> Arc<dyn Node> {
        self.0.interrupted.store(false, Ordering::Relaxed);
        let connection = Arc::new(Connection::new(self.0.clone()));
        let mut connections = lock(&self.0.connections);
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&connection));
        connection
    }
}

impl Machine {
    fn census(&self) -> Census {
        let mut census = lock(&self.conditions).census;
        for connection in lock(&self.connections).iter().filter_map(Weak::upgrade) {
            let (handles, contexts) = lock(&connection.kernel).counts();
            census.handles += handles;
            census.contexts += contexts;
        }
        census
    }

    /// Lets a system call through, unless it is one that is to fail.
    fn admit(&self, call: &str) -> io::Result<()> {
        let mut conditions = lock(&self.conditions);
        conditions.census.calls += 1;
        let errno = conditions.take(|mishap| match mishap {
            Mishap::NthCallFails(remaining, errno) => is_due(remaining).then_some(*errno),
            Mishap::CallFails(name, errno) => (*name == call).then_some(*errno),
            _ => None,
        });
        errno.map_or(Ok(()), refuse)
    }

    fn claim_context(&self) -> io::Result<u64> {
        let open = self.census().contexts;
        let mut conditions = lock(&self.conditions);
        let taken = conditions.setting(|mishap| {
            if let Mishap::ContextsTaken(count) = mishap { Some(count) } else { None }
        });
        require(open + taken.unwrap_or(0) < MACHINE_CONTEXTS, libc::EINVAL)?;
        conditions.census.contexts_created += 1;
        Ok(conditions.census.contexts_created)
    }

    /// Whether a mishap that happens once is due.
    fn takes(&self, mishap: Mishap) -> bool {
        lock(&self.conditions).take(|due| (*due == mishap).then_some(())).is_some()
    }

    fn suffers(&self, mishap: Mishap) -> bool {
        lock(&self.conditions).mishaps.contains(&mishap)
    }

    fn memlock_limit(&self) -> u64 {
        let limit =
            |mishap| if let Mishap::MemlockLimit(bytes) = mishap { Some(bytes) } else { None };
        lock(&self.conditions).setting(limit).unwrap_or(u64::MAX)
    }

    fn note_in_flight(&self, commands: usize) {
        let census = &mut lock(&self.conditions).census;
        census.most_in_flight = census.most_in_flight.max(commands);
    }

    fn wait_until_responsive(&self) -> io::Result<()> {
        let mut conditions = lock(&self.conditions);
        conditions.census.stalled += 1;
        let stalled = |conditions: &mut Conditions| {
            conditions.mishaps.contains(&Mishap::Stall) && !self.interrupted.load(Ordering::Relaxed)
        };
        conditions =
            self.resumed.wait_while(conditions, stalled).unwrap_or_else(PoisonError::into_inner);
        conditions.census.stalled -= 1;
        require(!conditions.mishaps.contains(&Mishap::Wedge), libc::ETIME)
    }

    fn interrupt(&self) {
        let _conditions = lock(&self.conditions);
        self.interrupted.store(true, Ordering::Relaxed);
        self.resumed.notify_all();
    }

    /// Runs a command, or gives the state that its packet gets instead, and why.
    fn execute(
        &self,
        dispatch: Dispatch,
        stages: &[xdna_sim::Stage],
    ) -> Result<Simulated, Failure> {
        let mut array = lock(&self.array);
        if self.takes(Mishap::Suspend) {
            array.forget();
        }
        let mut conditions = lock(&self.conditions);
        conditions.census.commands += 1;
        let ending = conditions.take(|mishap| match mishap {
            Mishap::CommandHangs(remaining) => is_due(remaining).then_some(State::TimedOut),
            Mishap::CommandAborts(remaining) => is_due(remaining).then_some(State::Aborted),
            _ => None,
        });
        let limit = conditions.setting(|mishap| {
            if let Mishap::JobTimeout(limit) = mishap { Some(limit) } else { None }
        });
        let limit = limit.unwrap_or(JOB_TIMEOUT);
        let is_idle = conditions
            .setting(|mishap| (mishap == Mishap::CommandsDoNothing).then_some(()))
            .is_some();
        drop(conditions);

        let outcome = match ending {
            _ if self.interrupted.load(Ordering::Relaxed) => {
                Err(Failure::new(State::Aborted, "the simulator was interrupted"))
            }
            Some(State::Aborted) => Err(Failure::new(State::Aborted, "the abort was injected")),
            Some(state) => {
                array.run(dispatch, stages).and(Err(Failure::new(state, "the hang was injected")))
            }
            None if is_idle => {
                let stream = xdna_array::stream::write(&[xdna_array::Op::Nop])
                    .expect("a no-op has no fields");
                array.run(Dispatch { stream, ..dispatch }, &[])
            }
            None => array.run(dispatch, stages),
        };
        let outcome =
            outcome.and_then(|figures| match Duration::from_secs_f64(figures.report.seconds()) {
                taken if taken > limit => Err(Failure::new(
                    State::TimedOut,
                    format!("it takes {taken:?}, simulated, and the limit is {limit:?}"),
                )),
                _ => Ok(figures),
            });
        // The driver restarts a context that failed.
        outcome.inspect_err(|_| array.reset())
    }
}
