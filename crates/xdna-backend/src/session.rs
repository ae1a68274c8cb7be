//! A loaded program that keeps its memory from one run to the next.

use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use virtio_accel_core::{Accelerator, BackendError};

use crate::error::demand;
use crate::{Error, Program, Report, Role, Runtime, Slot, Tensor, lock};

/// How often [`Run::finish_while`] asks whether to go on.
const ASKING_PERIOD: Duration = Duration::from_millis(50);

/// A program with its weights on the device. Any thread may run it, one at a time.
///
/// After the first run, a run allocates no device memory, and copies only what it is given.
///
/// ```
/// use xdna_backend::{Backend, Runtime, SimulatorOptions};
///
/// # let file = xdna_array::artifact::Artifact::loopback(4)?.to_bytes()?;
/// let session = Runtime::new(Backend::simulator(SimulatorOptions::default())?)?.load(&file)?;
/// let finished = session.start().input(0, &[1, 2, 3, 4])?.finish()?;
/// let mut output = [0; 4];
/// finished.read(0, &mut output)?;
/// assert_eq!(output, [1, 2, 3, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Session {
    program: Program,
    places: Mutex<Vec<Place>>,
    runtime: Runtime,
}

/// The memory of one slot.
#[derive(Clone, Debug, Default)]
struct Place {
    /// It is allocated when a run first needs it.
    own: Option<Tensor>,
    /// For the run that has been started.
    bound: Option<Tensor>,
    is_own: bool,
}

/// An input or an output: `"name"`, or its position among the inputs or among the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key<'a> {
    /// The first of this name.
    Name(&'a str),
    /// From 0.
    Position(usize),
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl From<usize> for Key<'_> {
    fn from(position: usize) -> Self {
        Self::Position(position)
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name:?}"),
            Self::Position(position) => write!(f, "{position}"),
        }
    }
}

impl Session {
    pub(crate) fn new(runtime: Runtime, program: Program) -> Self {
        Self { places: Mutex::new(vec![Place::default(); program.slots().len()]), program, runtime }
    }

    /// In the graph's order.
    pub fn inputs(&self) -> &[Slot] {
        let slots = self.program.slots();
        &slots[..slots.partition_point(|slot| slot.role == Role::Input)]
    }

    /// In the graph's order.
    pub fn outputs(&self) -> &[Slot] {
        &self.program.slots()[self.inputs().len()..]
    }

    /// The input of which an output is a copy with some rows replaced, by their positions. If one tensor
    /// is bound to both, only those rows are written.
    pub fn state_of(&self, output: usize) -> Option<usize> {
        let states = &self.program.loaded.executable().artifact().states;
        let slot = self.inputs().len().checked_add(output)?;
        states
            .iter()
            .find(|state| usize::from(state.output) == slot)
            .map(|state| state.input.into())
    }

    /// See [`Backend::warm_up`](crate::Backend::warm_up).
    pub fn warm_up(&self) -> Result<(), Error> {
        self.runtime.backend().warm_up(&self.program)
    }

    /// Starts a run. It waits until the last one, with its [`Finished`], has been dropped.
    pub fn start(&self) -> Run<'_> {
        Run { session: self, places: lock(&self.places) }
    }

    fn find(&self, role: Role, key: Key) -> Result<usize, Error> {
        let (slots, first, kind) = match role {
            Role::Input => (self.inputs(), 0, "input"),
            Role::Output => (self.outputs(), self.inputs().len(), "output"),
        };
        let position = match key {
            Key::Name(name) => slots.iter().position(|slot| slot.name == name),
            Key::Position(position) => (position < slots.len()).then_some(position),
        };
        position.map(|position| first + position).ok_or_else(|| {
            let names: Vec<_> = slots.iter().map(|slot| &slot.name).collect();
            Error::new(
                BackendError::InvalidArgument,
                format_args!("there is no {kind} {key}; the {kind}s are {names:?}"),
            )
        })
    }
}

/// A run that is being given its inputs. Every input needs bytes or a tensor.
#[derive(Debug)]
pub struct Run<'a> {
    session: &'a Session,
    places: MutexGuard<'a, Vec<Place>>,
}

impl<'a> Run<'a> {
    /// Copies an input's elements to the device: row-major and little-endian.
    pub fn input<'k>(mut self, key: impl Into<Key<'k>>, bytes: &[u8]) -> Result<Self, Error> {
        let at = self.session.find(Role::Input, key.into())?;
        self.bind_own(at)?.write(bytes)?;
        Ok(self)
    }

    /// Has the program read an input from a tensor, with no copy.
    pub fn input_from<'k>(self, key: impl Into<Key<'k>>, tensor: &Tensor) -> Result<Self, Error> {
        self.bind(Role::Input, key.into(), tensor)
    }

    /// Has the program write an output to a tensor. That may be an input of the same run only if the
    /// output [updates](Session::state_of) that input.
    pub fn output_to<'k>(self, key: impl Into<Key<'k>>, tensor: &Tensor) -> Result<Self, Error> {
        self.bind(Role::Output, key.into(), tensor)
    }

    fn bind(mut self, role: Role, key: Key, tensor: &Tensor) -> Result<Self, Error> {
        let at = self.session.find(role, key)?;
        let (wanted, given) = (&self.session.program.slots()[at], tensor.slot());
        demand!(
            (wanted.element, &wanted.shape) == (given.element, &given.shape),
            Incompatible,
            "{:?} is {:?}{:?}, and the tensor is {:?}{:?}",
            wanted.name,
            wanted.element,
            wanted.shape,
            given.element,
            given.shape
        );
        (self.places[at].bound, self.places[at].is_own) = (Some(tensor.clone()), false);
        Ok(self)
    }

    fn bind_own(&mut self, at: usize) -> Result<&Tensor, Error> {
        let (session, place) = (self.session, &mut self.places[at]);
        let own = match &place.own {
            Some(own) => own,
            None => place.own.insert(session.runtime.tensor(&session.program.slots()[at])?),
        };
        place.is_own = true;
        Ok(place.bound.insert(own.clone()))
    }

    /// Runs one submission.
    pub fn finish(self) -> Result<Finished<'a>, Error> {
        self.finish_while(|| true)
    }

    /// The same, but asks `goes_on` every 50 ms, and fails as cancelled once that says no. The device
    /// still ends a job that it has started, so the caller's tensors are busy until then.
    pub fn finish_while(
        mut self,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<Finished<'a>, Error> {
        let Session { program, runtime: Runtime(shared), .. } = self.session;
        for (at, slot) in program.slots().iter().enumerate() {
            if self.places[at].bound.is_none() {
                demand!(
                    slot.role == Role::Output,
                    InvalidArgument,
                    "input {:?} is not given",
                    slot.name
                );
                // The session's own copy of an input is written anew for each run, so it can be updated.
                let state = self.session.state_of(at - self.session.inputs().len());
                match state.map(|input| &self.places[input]).filter(|place| place.is_own) {
                    Some(place) => self.places[at].bound = place.bound.clone(),
                    None => drop(self.bind_own(at)?),
                }
            }
        }
        let buffers = self.places.iter().flat_map(|place| &place.bound).map(Tensor::buffer);
        let event = shared.backend.submit_whole(&shared.queue, program, buffers)?;
        while !event.progress.ends_within(ASKING_PERIOD) {
            if !goes_on() && shared.backend.cancel_event(&event).is_ok() {
                // The job keeps these, so the next run takes new ones.
                self.places.fill(Place::default());
            }
        }
        Ok(Finished { report: shared.backend.wait(&event)?, run: self })
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.places.iter_mut().for_each(|place| place.bound = None);
    }
}

/// A run's outputs, which stay on the device until this is dropped.
#[derive(Debug)]
pub struct Finished<'a> {
    run: Run<'a>,
    report: Report,
}

impl Finished<'_> {
    /// Copies an output's elements out: row-major and little-endian.
    pub fn read<'k>(&self, key: impl Into<Key<'k>>, bytes: &mut [u8]) -> Result<(), Error> {
        let at = self.run.session.find(Role::Output, key.into())?;
        self.run.places[at].bound.as_ref().expect("a run binds every slot").read(bytes)
    }

    /// What the run cost. This lets the next run start.
    pub fn into_report(self) -> Report {
        self.report
    }
}
