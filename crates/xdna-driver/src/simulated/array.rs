//! Firmware's part in a command: loading the right PDI, then running the stream.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, MutexGuard};

use serde_json::{Value, json};
use xdna_sim::{Fault, FaultKind, HostMemory, Mode, Report, Simulator, Stage};

use super::kernel::{Dispatch, Extent};
use crate::packet::State;
use crate::uapi::{HUGE_PAGE_BYTES, PAGE_BYTES};
use crate::{SimulatorOptions, lock};

/// The simulated cost of a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulated {
    /// Cycles, traffic, stalls and the trace, over all its commands and any PDI load.
    pub report: Report,
    /// Whether firmware had to load the PDI.
    pub cold: bool,
    /// What loading the PDI takes, whether or not this job paid for it.
    pub load_seconds: f64,
    /// From submission to completion, when the PDI is already loaded.
    pub warm_seconds: f64,
    /// The bytes of its buffers that lie on 4 KiB pages, and on 2 MiB pages.
    paged_bytes: [usize; 2],
}

impl Simulated {
    /// From submission to completion, when the PDI must be loaded first.
    pub fn cold_seconds(&self) -> f64 {
        self.warm_seconds + self.load_seconds
    }

    /// The simulator's report, with cold and warm times apart.
    pub fn to_json(&self) -> Value {
        let mut json = self.report.to_json();
        json["cold"] = self.cold.into();
        json["estimated_cold_seconds"] = self.cold_seconds().into();
        json["estimated_warm_seconds"] = self.warm_seconds.into();
        let [small, huge] = self.paged_bytes;
        json["buffer_bytes_by_page_size"] = json!({ "4KiB": small, "2MiB": huge });
        json
    }

    pub(super) fn then(mut self, next: Self) -> Self {
        self.report.append(next.report);
        Self {
            cold: self.cold || next.cold,
            warm_seconds: self.warm_seconds + next.warm_seconds,
            ..self
        }
    }
}

pub(super) struct Array {
    pub simulator: Simulator,
    loaded: Option<Loaded>,
    /// In hostile mode, decides before each command whether the array has been lent out.
    interloper: Option<fastrand::Rng>,
}

/// The PDI that firmware loaded last.
#[derive(Clone, Copy)]
struct Loaded {
    context: u64,
    unit: usize,
    seconds: f64,
}

impl Array {
    pub fn new(options: SimulatorOptions, interrupted: Arc<AtomicBool>) -> Self {
        let interloper = if let Mode::Hostile(seed) = options.mode {
            Some(fastrand::Rng::with_seed(seed))
        } else {
            None
        };
        let mut simulator = Simulator::new(options);
        simulator.stop_when(interrupted);
        Self { simulator, loaded: None, interloper }
    }

    /// Tile memory is kept.
    pub fn reset(&mut self) {
        if self.loaded.take().is_some() {
            self.simulator.reset();
        }
    }

    pub fn forget(&mut self) {
        self.loaded = None;
        self.simulator.scramble();
    }

    pub fn run(&mut self, dispatch: Dispatch, stages: &[Stage]) -> Result<Simulated, Failure> {
        let Dispatch { context, unit, pdi, stream, arguments, memory } = dispatch;
        let lent = self.interloper.as_mut().is_some_and(fastrand::Rng::bool);
        if lent && self.loaded.is_some() {
            self.forget();
        } else if self.loaded.is_some_and(|loaded| loaded.context != context) {
            self.reset();
        }
        let mut host =
            Listed(memory.iter().map(|(extent, memory)| (*extent, lock(memory))).collect());
        let paged_bytes = [PAGE_BYTES, HUGE_PAGE_BYTES].map(|page_bytes| {
            let extents = memory.iter().filter(|(extent, _)| extent.page_bytes == page_bytes);
            extents.map(|(extent, _)| extent.bytes).sum()
        });
        // Firmware skips a PDI that it loaded last, and resets nothing when it loads another.
        let (kept, mut report) =
            (self.loaded.filter(|loaded| loaded.unit == unit), Report::default());
        if kept.is_none() {
            report = self.simulator.load_pdi(&pdi, &mut host).map_err(ending)?;
        }
        let loaded = *self.loaded.insert(kept.unwrap_or(Loaded {
            context,
            unit,
            seconds: report.seconds(),
        }));
        let run =
            self.simulator.run_in_stages(&stream, stages, &arguments, &mut host).map_err(ending)?;
        let warm_seconds = run.seconds();
        report.append(run);
        Ok(Simulated {
            report,
            cold: kept.is_none(),
            load_seconds: loaded.seconds,
            warm_seconds,
            paged_bytes,
        })
    }
}

/// How a command ended, if it did not complete.
pub(super) struct Failure {
    pub state: State,
    pub reason: String,
    /// Where firmware was in the stream.
    pub operation: Option<usize>,
}

impl Failure {
    pub fn new(state: State, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), operation: None }
    }
}

fn ending(fault: Fault) -> Failure {
    let state = match fault.kind {
        FaultKind::Deadlock | FaultKind::CycleLimit | FaultKind::MissingTokenRoute => {
            State::TimedOut
        }
        FaultKind::Stopped => State::Aborted,
        _ => State::Error,
    };
    Failure { state, reason: fault.to_string(), operation: fault.operation }
}

/// The device's view of each buffer that a command lists.
struct Listed<'a>(Vec<(Extent, MutexGuard<'a, Box<[u8]>>)>);

impl Listed<'_> {
    fn position(&self, address: u64) -> Option<usize> {
        let holds = |extent: &Extent| address.wrapping_sub(extent.address) < extent.bytes as u64;
        self.0.iter().position(|(extent, _)| holds(extent))
    }
}

impl HostMemory for Listed<'_> {
    fn readable(&self, address: u64) -> Option<(u64, &[u8])> {
        let (extent, memory) = &self.0[self.position(address)?];
        Some((extent.address, &memory[..extent.bytes]))
    }

    fn writable(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        let position = self.position(address)?;
        let (extent, memory) = &mut self.0[position];
        Some((extent.address, &mut memory[..extent.bytes]))
    }

    fn page_bytes(&self, address: u64) -> u64 {
        self.position(address).map_or(PAGE_BYTES, |position| self.0[position].0.page_bytes)
    }
}
