//! A compiled program: commands of stages, over bindings, constants and scratch.
//!
//! An [`Artifact`] is plain data that anyone may build or parse. It reaches a device only as an
//! [`Executable`], which the verifier has passed.

mod clearing;
mod executable;
mod file;
mod indices;
mod loader;
mod loopback;
mod slots;
#[cfg(test)]
mod tests;
mod unused_steps;
mod xdnp;

use std::fmt;
use std::time::Duration;

pub use executable::{Argument, Choices, Executable, Setup};
pub use indices::{BadInput, ChosenRow, Cut, Indices, Inspect, MAX_INDEX_RECORDS};
pub use slots::Merge;

use crate::{FieldError, Op};

/// The most slots of an artifact.
pub const MAX_SLOTS: usize = 1024;
/// The most commands of an artifact.
pub const MAX_COMMANDS: usize = 1024;
/// The longest name of a slot or a stage.
pub const MAX_NAME_BYTES: usize = 1024;
/// The most dimensions of a slot.
pub const MAX_RANK: usize = 8;
/// The size of the largest slot, of the constants, and of the scratch.
pub const MAX_BUFFER_BYTES: u64 = 4 << 30;
/// The size of the longest set-up, as a stream.
pub const MAX_SETUP_BYTES: usize = 8 << 20;
/// The size of the longest command, as a stream.
pub const MAX_COMMAND_BYTES: usize = 16 << 20;
/// The size of all commands together, as streams.
pub const MAX_CODE_BYTES: usize = 256 << 20;
/// The size of the largest file: the constants, the code, and room for names.
pub const MAX_FILE_BYTES: u64 = MAX_BUFFER_BYTES + (512 << 20);
/// The most that the loader adds to all commands together, to put back what they change of the set-up.
pub const MAX_RESTORE_BYTES: usize = 32 << 20;
/// The shortest job timeout of any driver (documented: `tdr_timeout_ms` in amd/xdna-driver).
pub const JOB_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest estimate of a command that loads. The compiler keeps to half of this.
pub const MAX_COMMAND_DURATION: Duration = Duration::from_secs(1);

/// A compiled program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Artifact {
    /// The numerical contract that the code meets.
    pub numerics: Numerics,
    /// What a submission binds: the inputs, then the outputs, each in the graph's order.
    pub slots: Vec<Slot>,
    /// Read-only data, which the loader keeps in DDR.
    pub constants: Vec<u8>,
    /// The size of the program's own DDR, which is zero at load.
    pub scratch_bytes: u64,
    /// Core programs, routes, tile descriptors and tables. Every command begins with them in
    /// place, and a device that has kept them does not pay for them again. They should start
    /// nothing: see [`Executable::is_exclusive`].
    pub setup: Vec<Op>,
    /// What one submission runs, in order. Only DDR carries data from one to the next.
    pub commands: Vec<Command>,
    /// A submission fails before it starts if one of these is out of range.
    pub indices: Vec<Indices>,
    /// What each [`Buffer::Row`] is.
    pub chosen_rows: Vec<ChosenRow>,
    /// The outputs that may be bound to the same bytes as an input.
    pub states: Vec<State>,
    /// So many of the first commands only copy each state's input to its output. A submission that
    /// binds every state in place leaves them out.
    pub state_commands: u32,
}

/// An output that is an input with some rows replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// The input's slot.
    pub input: u16,
    /// The output's slot.
    pub output: u16,
}

/// A numerical contract.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Numerics {
    /// TOSA's accuracy rules.
    #[default]
    Exact,
    /// Eight values share an exponent in products. This is outside TOSA's bound.
    BlockFloat,
    /// What the graph has as FP32 is stored as BF16. This is outside TOSA's bound too.
    Bf16,
}

impl fmt::Display for Numerics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["exact", "block-float", "bf16"][*self as usize])
    }
}

/// One tensor that a submission binds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The tensor's name. It comes from a user, so escape it before showing it.
    pub name: String,
    /// Whether the program reads or writes it.
    pub role: Role,
    /// The type of its elements.
    pub element: Element,
    /// Its dimensions, outermost first.
    pub shape: Vec<u64>,
}

impl Slot {
    /// The size of the tensor.
    pub fn bytes(&self) -> u64 {
        let bytes =
            self.shape.iter().fold(self.element.bytes(), |bytes, &size| bytes.saturating_mul(size));
        if self.element == Element::Int4 { bytes.div_ceil(2) } else { bytes }
    }

    /// The bytes that DMA may touch: the tensor, rounded up to whole words.
    pub fn span(&self) -> u64 {
        self.bytes().saturating_add(3) & !3
    }
}

/// Which way a slot's data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Only read.
    Input,
    /// Written, and perhaps read back.
    Output,
}

/// The type of a slot's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Element {
    Bool,
    Int8,
    Int16,
    Int32,
    Fp8E4M3,
    Fp8E5M2,
    Bf16,
    Fp16,
    Fp32,
    /// Two to a byte, low nibble first.
    Int4,
    /// In 8 bytes, with its sign extended.
    Int48,
    /// Computed as INT32. An input that does not fit fails the run.
    Int64,
    /// Computed as FP32, likewise.
    Fp64,
}

impl Element {
    /// Every type of 1, 2 or 4 whole bytes.
    pub const ALL: [Self; 9] = {
        use Element::*;
        [Bool, Int8, Int16, Int32, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32]
    };

    /// The others. A file stores the position in the two lists.
    pub(crate) const FURTHER: [Self; 4] = [Self::Int4, Self::Int48, Self::Int64, Self::Fp64];

    /// The size of one element, rounded up. [`Slot::bytes`] gives that of a tensor.
    pub const fn bytes(self) -> u64 {
        [1, 1, 2, 4, 1, 1, 2, 2, 4, 1, 8, 8, 8][self as usize]
    }
}

/// One job of the driver. It sets up its locks and channels, and drains before it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// Its operations, in order.
    pub stages: Vec<Stage>,
}

impl Command {
    /// How long the compiler expects it to take.
    pub fn estimate(&self) -> Duration {
        self.stages.iter().fold(Duration::ZERO, |sum, stage| sum.saturating_add(stage.estimate))
    }

    /// The operations of all its stages.
    pub fn ops(&self) -> impl Iterator<Item = &Op> + Clone {
        self.stages.iter().flat_map(|stage| &stage.ops)
    }
}

/// A named part of a command. It may rewrite routes, descriptors, parameters and core programs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// What messages call it.
    pub name: String,
    /// How long the compiler expects it to take.
    pub estimate: Duration,
    /// What firmware does. Each [`Op::Patch`] comes from [`Buffer::relocate`].
    pub ops: Vec<Op>,
}

/// DDR that a shim descriptor may address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Buffer {
    /// The binding of the slot at this position.
    Slot(u16),
    /// [`Artifact::constants`].
    Constants,
    /// The scratch.
    Scratch,
    /// The entry of [`Artifact::chosen_rows`] at this position.
    Row(u16),
}

impl Buffer {
    const CONSTANTS: u32 = 0x1_0000;
    const SCRATCH: u32 = 0x1_0001;
    const FIRST_ROW: u32 = 0x2_0000;

    /// Points a shim descriptor, already written with address 0, `offset` bytes into this buffer.
    pub fn relocate(self, column: u8, descriptor: u8, offset: u64) -> Result<Op, FieldError> {
        Op::patch(column, descriptor, self.argument(), offset)
    }

    /// How an artifact's [`Op::Patch`] names this buffer.
    pub const fn argument(self) -> u32 {
        match self {
            Self::Slot(slot) => slot as u32,
            Self::Constants => Self::CONSTANTS,
            Self::Scratch => Self::SCRATCH,
            Self::Row(row) => Self::FIRST_ROW + row as u32,
        }
    }

    /// The buffer that an artifact's [`Op::Patch`] names.
    pub fn from_argument(argument: u32) -> Option<Self> {
        match argument {
            Self::CONSTANTS => Some(Self::Constants),
            Self::SCRATCH => Some(Self::Scratch),
            Self::FIRST_ROW.. => (argument - Self::FIRST_ROW).try_into().ok().map(Self::Row),
            slot => slot.try_into().ok().map(Self::Slot),
        }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slot(slot) => write!(f, "slot {slot}"),
            Self::Constants => f.write_str("the constants"),
            Self::Scratch => f.write_str("the scratch"),
            Self::Row(row) => write!(f, "chosen row {row}"),
        }
    }
}

impl Artifact {
    /// The slots that have a role, in order.
    pub fn slots_for(&self, role: Role) -> impl Iterator<Item = &Slot> + Clone {
        self.slots.iter().filter(move |slot| slot.role == role)
    }

    /// The tensor bytes in DDR while it runs: bindings, constants and scratch.
    pub fn working_set_bytes(&self) -> u64 {
        let own = self.scratch_bytes.saturating_add(self.constants.len() as u64);
        self.slots.iter().fold(own, |sum, slot| sum.saturating_add(slot.bytes()))
    }

    /// The memory that a loaded program keeps: code, constants and scratch. A caller of
    /// `load_program` must authorise at least this much.
    pub fn resident_bytes(&self) -> u64 {
        executable::resident_bytes(self)
    }
}
