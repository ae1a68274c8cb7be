//! What the chip would get wrong in silence, by name.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};

use xdna_isa::Reg;

/// A fault of one core. The caller adds which core it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}, at {address:#06x}: {disassembly}")]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The program address of the bundle at fault.
    pub address: u32,
    /// That bundle, as text.
    pub disassembly: String,
}

/// The named faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// The bytes are no instruction.
    #[error("unknown instruction")]
    UnknownInstruction,
    /// Control left the program's bytes.
    #[error("ran past the end of the program")]
    PastTheEnd,
    /// The program's jumps lead to more states of the pipeline than the simulator keeps.
    #[error("the program has more than {0} states of the pipeline")]
    TooManyStates(usize),
    /// The instruction exists, and the simulator has no model of it.
    #[error("unsupported instruction: {0} are not simulated")]
    Unsupported(&'static str),
    /// A mode word or control register holds a value with no published meaning.
    #[error("unknown {0} mode {1:#x}")]
    UnknownMode(&'static str, u32),
    /// A register was read before any write to it had landed.
    #[error(
        "{0} is read too early: nothing has been written to it, or the write is still in flight"
    )]
    UnwrittenRegister(Reg),
    /// Two instructions need one port of a register file or unit in the same cycle.
    #[error("port conflict on {port} with the bundle at {other:#06x}")]
    PortConflict {
        /// The port's name.
        port: &'static str,
        /// The address of the other instruction's bundle.
        other: u32,
    },
    /// Two instructions share a port that llvm-aie keeps clear and AMD's Chess compiler does not.
    #[error("port conflict on {port} with the bundle at {other:#06x}, by llvm-aie's margins")]
    PortMargin {
        /// The port's name.
        port: &'static str,
        /// The address of the other instruction's bundle.
        other: u32,
    },
    /// A byte or half-word store writes back a word that has changed since it read it.
    #[error("lost write: this store undoes a change to the rest of the word at {0:#x}")]
    LostWrite(u32),
    /// Two results land in one register in the same cycle.
    #[error("two writes to {0} land in the same cycle")]
    WriteConflict(Reg),
    /// A branch target is not a multiple of 16.
    #[error("unaligned branch target {0:#x}: it must be a multiple of 16")]
    UnalignedBranch(u32),
    /// A branch issued in the delay slots of another.
    #[error("branch in a delay slot")]
    BranchInDelaySlot,
    /// A hardware loop breaks a rule, and would run its body once.
    #[error("hardware loop rule broken: {0}")]
    LoopRule(&'static str),
    /// An address is not a multiple of the size of the access.
    #[error("unaligned access of {bytes} bytes at {address:#x}")]
    UnalignedAccess {
        /// The data address.
        address: u32,
        /// The size of the access.
        bytes: u32,
    },
    /// An address is in no data memory that the core reaches.
    #[error("access at {0:#x} is outside the data memories of this core")]
    OutOfMap(u32),
    /// A lock id is 64 or more.
    #[error("unknown lock {0}")]
    UnknownLock(u32),
    /// Lock requests are closer than four bundles.
    #[error("lock spacing: requests must be at least 4 bundles apart")]
    LockSpacing,
    /// A load FIFO lacks the bytes of a pop, or a store FIFO the room for a push.
    #[error("FIFO {0}")]
    Fifo(&'static str),
    /// The program raised the error event.
    #[error("the program raised the error event")]
    ErrorEvent,
    /// The program raised the warning event.
    #[error("the program raised the warning event")]
    WarningEvent,
    /// A memory access is so near a lock request that it may fall on the wrong side of it.
    #[error("lock spacing: a memory access is too near a lock request")]
    AccessNearLock,
    /// A hardware loop has fewer than three bundles, which strix-halo-maxx advises against.
    #[error("hardware loop rule broken: its body is shorter than 3 bundles")]
    ShortLoop,
    /// A mode register is used with the value that reset, or an earlier program, left in it.
    #[error("{0} is used without being set")]
    UnsetMode(Reg),
    /// The instruction's exact result is not public.
    #[error("the exact result of `{0}` is not public, and is approximated")]
    Approximated(&'static str),
}

/// What a core that is not strict does about a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Response {
    Stop,
    /// The chip goes on, so a core that keeps going does too.
    Overlook,
    Warn,
    /// Vendor-built programs do this all the time, and work.
    Allow,
}

impl FaultKind {
    pub(super) fn response(self) -> Response {
        match self {
            Self::WarningEvent | Self::Approximated(_) | Self::UnsetMode(Reg::CR_RND) => {
                Response::Warn
            }
            Self::AccessNearLock
            | Self::ShortLoop
            | Self::UnsetMode(_)
            | Self::PortMargin { .. } => Response::Allow,
            // The core has no interlocks, and none of these is among its error events
            // (documented: aie-rt `xaie_events.h`).
            Self::UnalignedAccess { .. }
            | Self::UnwrittenRegister(_)
            | Self::PortConflict { .. }
            | Self::WriteConflict(_)
            | Self::LostWrite(_)
            | Self::LockSpacing => Response::Overlook,
            _ => Response::Stop,
        }
    }
}

/// The faults that a core has gone on past: the first of each kind at each program address.
#[derive(Clone, Debug, Default)]
pub(super) struct Overlooked {
    pub enabled: bool,
    pub places: HashSet<(Discriminant<FaultKind>, u32)>,
    pub untaken: Vec<(FaultKind, u32)>,
}

impl Overlooked {
    /// Notes a fault, and says whether the core goes on.
    pub fn admits(&mut self, kind: FaultKind, address: u32) -> bool {
        if self.enabled && self.places.insert((discriminant(&kind), address)) {
            self.untaken.push((kind, address));
        }
        self.enabled
    }
}
