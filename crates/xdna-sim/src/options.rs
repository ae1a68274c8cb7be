//! What a caller chooses about a simulation.

use crate::core::FloatModel;
use crate::timing::CLOCK_HZ;

/// How time varies. Each mode gives the same cycle counts on every run with the same seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The timing model as it stands.
    #[default]
    Exact,
    /// DDR and firmware are up to an eighth slower, piece by piece: for repeated measurements.
    Jitter(u64),
    /// Channels, cores and firmware run at wildly different speeds, and what is only a warning
    /// about left-over state becomes a fault. Cycle counts mean nothing; results must not change.
    Hostile(u64),
}

/// How far a long run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Cycles simulated.
    pub cycles: u64,
    /// Operations of the stream that firmware has run.
    pub done: usize,
    /// Operations in the stream.
    pub total: usize,
    /// Whether this is the last call for the run.
    pub finished: bool,
}

/// The settings of a [`Simulator`](crate::Simulator).
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How time varies.
    pub mode: Mode,
    /// The most threads that run cores; 0 is one for each processor. It changes only wall time.
    pub threads: usize,
    /// A command that takes more cycles is stopped. The default is the driver's 2 s job timeout.
    pub cycle_limit: u64,
    /// Makes faults of what AMD's programs get away with and ours never do: an unset mode register
    /// or lock, an approximated instruction, an untested distance from a lock.
    pub strict: bool,
    /// Has no effect: the cost of an address patch has been measured.
    pub costly_patches: bool,
    /// Whether reports keep a timeline.
    pub trace: bool,
    /// The choices among unknown floating-point behaviours.
    pub float: FloatModel,
    /// Called a few times a second once a run has taken a second.
    pub progress: Option<fn(Progress)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Exact,
            threads: 0,
            cycle_limit: 2 * CLOCK_HZ,
            strict: false,
            costly_patches: false,
            trace: false,
            float: FloatModel::default(),
            progress: None,
        }
    }
}
