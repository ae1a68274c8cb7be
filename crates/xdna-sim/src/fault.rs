//! The named faults: what the chip would get wrong in silence, or hang on.

use std::fmt;

use crate::core;

/// Why a command failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} at cycle {cycle}: {message}")]
#[non_exhaustive]
pub struct Fault {
    /// The fault's name.
    pub kind: FaultKind,
    /// Cycles since the command began.
    pub cycle: u64,
    /// Where it happened, and to what.
    pub message: String,
    /// The index of the stream's operation that firmware had come to.
    pub operation: Option<usize>,
}

/// The names of faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The stream or PDI does not parse.
    Malformed,
    /// An operation or a core names a register that is not there, or that it cannot reach.
    UnknownRegister,
    /// A value does not fit its register, and the chip would cut it short.
    FieldOverflow,
    /// The design uses a part of the chip that is not simulated.
    Unsupported,
    /// A patch names a buffer that the command lacks, or a word that is no shim address.
    BadPatch,
    /// A task was pushed on a full queue, or on a channel in reset. The chip drops it.
    TaskLost,
    /// A descriptor changed while a task could still run it.
    DescriptorInUse,
    /// A channel came to a descriptor that is unwritten, not valid, or not for that channel.
    BadDescriptor,
    /// A shim descriptor has the bus priority that wedges the chip.
    BusPriority,
    /// A tile's DMA went outside the memory that it reaches.
    TileAddress,
    /// A shim's DMA went outside the command's buffers.
    HostAddress,
    /// A lock went above 63 or below 0.
    LockRange,
    /// A lock was used before anything set it.
    UnsetLock,
    /// A request that a core left pending at its reset would take a lock's credit.
    StaleLockRequest,
    /// A receiving channel was reset with words still on their way to it.
    StaleStreamData,
    /// A switch is asked for a connection that it lacks.
    IllegalRoute,
    /// A completion token cannot reach firmware.
    MissingTokenRoute,
    /// A core's program changed under it.
    ProgramInUse,
    /// A core's stack grew into a buffer of its tile's DMA.
    StackOverrun,
    /// The stream ended while a shim task was unfinished.
    Undrained,
    /// Nothing can move. The message says who waits for what.
    Deadlock,
    /// The command ran past [`Options::cycle_limit`](crate::Options::cycle_limit).
    CycleLimit,
    /// The caller set the flag of [`Simulator::stop_when`](crate::Simulator::stop_when).
    Stopped,
    /// A core executed something wrong.
    Core(core::FaultKind),
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "malformed input",
            Self::UnknownRegister => "unknown register",
            Self::FieldOverflow => "field overflow",
            Self::Unsupported => "unsupported feature",
            Self::BadPatch => "bad address patch",
            Self::TaskLost => "task lost",
            Self::DescriptorInUse => "descriptor rewritten in use",
            Self::BadDescriptor => "bad descriptor",
            Self::BusPriority => "forbidden bus priority",
            Self::TileAddress => "DMA outside tile memory",
            Self::HostAddress => "DMA outside the buffers",
            Self::LockRange => "lock out of range",
            Self::UnsetLock => "unset lock",
            Self::StaleLockRequest => "stale lock request",
            Self::StaleStreamData => "stale stream data",
            Self::IllegalRoute => "illegal route",
            Self::MissingTokenRoute => "missing token route",
            Self::ProgramInUse => "program rewritten in use",
            Self::StackOverrun => "stack overrun",
            Self::Undrained => "unfinished transfer",
            Self::Deadlock => "deadlock",
            Self::CycleLimit => "cycle limit",
            Self::Stopped => "stopped",
            Self::Core(_) => "core fault",
        })
    }
}

/// A step of the simulation. The fault is boxed to keep the common path's results small.
pub(crate) type Step<T = ()> = Result<T, Box<Fault>>;

/// Fails with a named fault. The simulator fills in the cycle.
#[cold]
pub(crate) fn fault<T>(kind: FaultKind, message: impl Into<String>) -> Step<T> {
    Err(Box::new(Fault { kind, cycle: 0, message: message.into(), operation: None }))
}
