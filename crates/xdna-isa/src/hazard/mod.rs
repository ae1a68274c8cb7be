//! Finds, without running a program, what the core would get wrong in silence.
//!
//! [`flow`] follows every path from address 0 and checks the rules of branches and loops on the way. [`pipeline`] then
//! compares each bundle with those that can follow it closely, and [`stale`] judges the reads that come before a write lands.
//!
//! Not checked, because they depend on values: addresses, alignment of data, lock counts and the fill of a FIFO.

mod flow;
mod pipeline;
mod stale;

use std::collections::BTreeMap;
use std::fmt;

use crate::PROGRAM_BYTES;

/// How much to demand of a program. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rules {
    /// What both of AMD's compilers keep to.
    Chip,
    /// Also the margins that llvm-aie keeps or others found necessary on silicon, and nothing that the checker cannot follow.
    Strict,
    /// Also no read of a register's old value while a write to it is in flight. Pipelined loops do that on purpose.
    Sequential,
}

/// The rule that a [`Hazard`] breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HazardKind {
    /// Execution can reach bytes that are no bundle, or the end of the program.
    Undecodable,
    /// A register is read before the value meant for the reader has arrived.
    EarlyRead,
    /// Two writes reach a register in one cycle.
    WriteClash,
    /// Two instructions need a port in one cycle.
    PortConflict,
    /// A branch or a return lands on an unaligned address.
    BranchAlignment,
    /// A delay slot holds what it must not.
    DelaySlot,
    /// A hardware loop is misplaced, too short or set up too late.
    HardwareLoop,
    /// A lock request is too near another, or too near a memory access.
    LockSpacing,
    /// Part of the program could not be checked.
    Unchecked,
}

/// One finding of [`check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hazard {
    /// The bundle at fault; of two, the later one.
    pub address: u32,
    /// The rule that it breaks.
    pub kind: HazardKind,
    /// The instructions involved, and what they need.
    pub message: String,
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "at {:#x}: {}", self.address, self.message)
    }
}

/// Bounds the time and memory of a check. Programs that fill the core's memory take a small share of it.
const STEP_LIMIT: u32 = 4_000_000;

struct Findings {
    rules: Rules,
    messages: BTreeMap<(u32, HazardKind), String>,
    steps: u32,
}

impl Findings {
    /// Keeps the first message of each kind at each address.
    fn add(&mut self, address: u32, kind: HazardKind, message: fmt::Arguments) {
        self.messages.entry((address, kind)).or_insert_with(|| message.to_string());
    }

    /// Counts work. Once that returns false, the check must wind up.
    fn spend(&mut self, steps: u32) -> bool {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > STEP_LIMIT {
            self.add(
                0,
                HazardKind::Unchecked,
                format_args!("the program has too many paths to check in {STEP_LIMIT} steps"),
            );
        }
        self.steps <= STEP_LIMIT
    }
}

/// The hazards on every path from address 0 of `program`, in order of address.
///
/// The core has no interlocks, so a read that comes before a write lands gets the old value, and a compiler may mean that.
/// Below [`Rules::Sequential`] such a read is reported only if it cannot be meant: there is no old value, or nothing reads
/// the new one.
pub fn check(program: &[u8], rules: Rules) -> Vec<Hazard> {
    let mut findings = Findings { rules, messages: BTreeMap::new(), steps: 0 };
    if program.len() > PROGRAM_BYTES {
        let message = format_args!(
            "the program has {} bytes, and a core holds {PROGRAM_BYTES}",
            program.len()
        );
        findings.add(PROGRAM_BYTES as u32, HazardKind::Unchecked, message);
    } else {
        let graph = flow::follow(program, &mut findings);
        let early_reads = pipeline::check(&graph, &mut findings);
        stale::check(&graph, &early_reads, &mut findings);
    }
    findings
        .messages
        .into_iter()
        .map(|((address, kind), message)| Hazard { address, kind, message })
        .collect()
}
