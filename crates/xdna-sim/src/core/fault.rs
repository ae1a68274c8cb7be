//! What stops a core for good.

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
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// The bytes are no instruction.
    #[error("unknown instruction")]
    UnknownInstruction,
}
