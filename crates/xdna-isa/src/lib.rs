//! The AIE2P core's instruction table, assembler, disassembler and hazard checker. It depends on no other crate.
//!
//! One table describes every [`Form`]. An [`Instr`] is a form with its operands, and a [`Bundle`] is the instructions that
//! issue in one cycle. The core has no interlocks, so each instruction also says when it touches which register
//! ([`Instr::accesses`]) and which shared port ([`Instr::ports`]).
//!
//! ```
//! use xdna_isa::{Bundle, Op};
//!
//! let bytes = xdna_isa::assemble("vlda x0, [p0], #64; add r1, r1, #-1")?.bytes;
//! let bundle = Bundle::decode(&bytes)?;
//! assert_eq!(bundle.instrs().map(|instr| instr.op()).collect::<Vec<_>>(), [Op::Load, Op::Add]);
//! assert_eq!(bundle.to_string(), "vlda x0, [p0], #0x40; add r1, r1, #-0x1");
//! # Ok::<(), xdna_isa::Error>(())
//! ```

mod bundle;
mod form;
mod hazard;
mod instr;
mod listing;
mod op;
mod operand;
mod program;
mod reg;
mod table;
mod text;
mod timing;

pub use bundle::{Bundle, pad_to_alignment};
pub use form::{Form, MemoryUse};
pub use hazard::{Hazard, HazardKind, Rules, check};
pub use instr::Instr;
pub use listing::{disassemble, disassemble_parts, is_older_code};
pub use op::{Addressing, Attributes, Cascade, Op, Slot};
pub use operand::{ImmRange, Operand, OperandKind, OperandSpec, RegClass};
pub use program::{Assembly, assemble, decode_program};
pub use reg::{Reg, RegFile, Units};
pub use timing::{Access, Bypass, PORT_STAGES, Ports, Timing};

/// Bundles that still issue after a jump, call or return (documented: llvm-aie).
pub const DELAY_SLOTS: usize = 5;

/// Every branch target is a multiple of this. Others hang the core or corrupt its results (measured: warpfront/hipfire).
pub const BRANCH_ALIGNMENT: u32 = 16;

/// The size of a core's program memory (documented: aie-rt).
pub const PROGRAM_BYTES: usize = 16 * 1024;

/// Text, operands or bytes that are no AIE2P code. The message says why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    fn within(self, place: impl std::fmt::Display) -> Error {
        Error(format!("{place}: {}", self.0))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
