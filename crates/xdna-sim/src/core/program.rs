//! A program, and the states of the pipeline that its runs have reached so far.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use xdna_isa::{Bundle, DELAY_SLOTS, PROGRAM_BYTES};

use super::plan::{FRAME_WORDS, Plan};
use super::registers::{LATCHES, Word};
use super::simd::Level;
use super::step::{InFlight, Step, lifetime};
use super::{Fault, FaultKind, lower};

/// Real programs have a few states for each bundle. This bounds the memory that a contrived one takes.
const MOST_STATES: usize = 1 << 17;

/// No bundle is in flight for longer, so neighbours that are fewer apart never want the same frame.
const HOME_FRAMES: u8 = 12;
/// A bundle of a short loop can be in flight several times. It has this many frames of its own, and then takes spare ones.
const OWN_FRAMES: u8 = 4;
const FRAMES: u8 = HOME_FRAMES * (OWN_FRAMES + 1);
const _: () =
    assert!(LATCHES as usize + FRAMES as usize * FRAME_WORDS as usize <= Word::MAX as usize);

/// The number of a [`Step`] of a program.
pub(super) type StepId = u32;

/// The contents of program memory, decoded on demand. Share one among the cores that hold the
/// same bytes, and keep it between runs: decoding is done once for all of them.
pub struct Program {
    bytes: Vec<u8>,
    /// The address of each bundle.
    starts: Vec<u32>,
    pub(super) level: Level,
    steps: boxcar::Vec<Step>,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    plans: HashMap<u16, Plan>,
    states: HashMap<Vec<InFlight>, StepId>,
}

impl Program {
    /// The step of the empty pipeline.
    pub(super) const EMPTY: StepId = 0;

    /// Takes the bytes from address 0, as far as program memory reaches. Running past their end is a fault.
    pub fn new(bytes: &[u8]) -> Arc<Self> {
        Self::for_level(bytes, Level::best())
    }

    pub(super) fn for_level(bytes: &[u8], level: Level) -> Arc<Self> {
        let bytes = bytes[..bytes.len().min(PROGRAM_BYTES)].to_vec();
        let next = |&start: &u32| {
            bytes.get(start as usize).map(|&first| start + Bundle::length(first) as u32)
        };
        let starts = std::iter::successors(Some(0), next).collect();
        let steps = boxcar::vec![Step::new(&[], &[], level)];
        let index =
            Index { states: HashMap::from([(Vec::new(), Self::EMPTY)]), ..Index::default() };
        Arc::new(Self { bytes, starts, level, steps, index: Mutex::new(index) })
    }

    /// The bytes that it was made from.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bundles that any core has reached, by address.
    pub fn executed(&self) -> Vec<(u32, Bundle)> {
        let index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let mut addresses: Vec<u32> = index.plans.keys().map(|&address| address.into()).collect();
        addresses.sort_unstable();
        addresses
            .into_iter()
            .filter_map(|address| Some((address, self.decode(address).ok()?)))
            .collect()
    }

    fn decode(&self, address: u32) -> Result<Bundle, FaultKind> {
        let bytes = self
            .bytes
            .get(address as usize..)
            .filter(|bytes| !bytes.is_empty())
            .ok_or(FaultKind::PastTheEnd)?;
        Bundle::decode(bytes).map_err(|_| FaultKind::UnknownInstruction)
    }

    /// The bundle at an address as text, or its bytes if it is none.
    pub(super) fn text(&self, address: u32) -> String {
        match self.decode(address) {
            Ok(bundle) => bundle.to_string(),
            Err(FaultKind::PastTheEnd) => format!("the program has {} bytes", self.bytes.len()),
            Err(_) => {
                let bytes = &self.bytes[address as usize..];
                format!("bytes {:02x?}", &bytes[..bytes.len().min(Bundle::length(bytes[0]))])
            }
        }
    }

    pub(super) fn fault(&self, kind: FaultKind, address: u32) -> Fault {
        Fault { kind, address, disassembly: self.text(address) }
    }

    /// The address of the bundle after the one at `address`.
    pub(super) fn after(&self, address: u32) -> u32 {
        address + self.bytes.get(address as usize).map_or(0, |&first| Bundle::length(first) as u32)
    }

    /// How many bundles come before an address, or nearly so if there is padding between functions.
    fn ordinal(&self, address: u32) -> usize {
        self.starts.partition_point(|&start| start < address)
    }

    #[inline]
    pub(super) fn step(&self, id: StepId) -> &Step {
        &self.steps[id as usize]
    }

    /// The step that follows `from` when the bundle at `address` issues.
    #[inline]
    pub(super) fn follow(&self, from: &Step, address: u32) -> Result<StepId, FaultKind> {
        let link = &from.links[usize::from(address != from.following)];
        let linked = link.load(Ordering::Acquire);
        if linked >> 32 == u64::from(address) + 1 {
            return Ok(linked as StepId);
        }
        let id = self.advance(from, Some(address))?;
        link.store((u64::from(address) + 1) << 32 | u64::from(id), Ordering::Release);
        Ok(id)
    }

    /// The step that follows `from` when the bundle at an address issues, or none does.
    #[cold]
    pub(super) fn advance(&self, from: &Step, issue: Option<u32>) -> Result<StepId, FaultKind> {
        let mut index = self.index.lock().unwrap_or_else(PoisonError::into_inner);
        let alive = from
            .rare
            .state
            .iter()
            .filter(|flight| flight.stage < lifetime(&index.plans[&flight.address]));
        let mut state: Vec<_> =
            alive.map(|&flight| InFlight { stage: flight.stage + 1, ..flight }).collect();
        if let Some(address) = issue {
            if address as usize >= self.bytes.len() {
                return Err(FaultKind::PastTheEnd);
            }
            index.plans.entry(address as u16).or_insert_with(|| self.plan(address));
            let home = (self.ordinal(address) % usize::from(HOME_FRAMES)) as u8;
            let mut frames = (0..OWN_FRAMES)
                .map(|copy| home + HOME_FRAMES * copy)
                .chain(HOME_FRAMES * OWN_FRAMES..FRAMES);
            let frame = frames.find(|&frame| state.iter().all(|flight| flight.frame != frame));
            state.push(InFlight {
                address: address as u16,
                stage: 1,
                frame: frame.unwrap_or(home),
            });
        }
        if let Some(&id) = index.states.get(&state) {
            return Ok(id);
        }
        if index.states.len() >= MOST_STATES {
            return Err(FaultKind::TooManyStates(MOST_STATES));
        }
        let plans: Vec<&Plan> = state.iter().map(|flight| &index.plans[&flight.address]).collect();
        let id = self.steps.push(Step::new(&state, &plans, self.level)) as StepId;
        index.states.insert(state, id);
        Ok(id)
    }

    fn plan(&self, address: u32) -> Plan {
        let return_address = (0..=DELAY_SLOTS).fold(address, |address, _| self.after(address));
        self.decode(address)
            .map_or_else(Plan::faulty, |bundle| lower::bundle(&bundle, return_address))
    }
}
