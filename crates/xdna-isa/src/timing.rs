//! When an instruction touches registers and shared ports. Stage 1 is the cycle in which it issues.

use crate::Reg;
use crate::table::table;

/// A forwarding path. A value arrives a cycle early when its writer and its reader are both on the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bypass {
    /// Between vector operations of the move slot.
    Move,
    /// Between integer operations on an accumulator.
    Accumulator,
}

/// When a register is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    /// The stage.
    pub stage: u8,
    /// The forwarding path, if it is on one.
    pub bypass: Option<Bypass>,
}

impl Timing {
    /// How many bundles after the writer the reader must issue to see the new value. Any earlier, it sees the old one.
    pub fn distance(write: Timing, read: Timing) -> i32 {
        let forwarded = write.bypass.is_some() && write.bypass == read.bypass;
        i32::from(write.stage) - i32::from(read.stage) + 1 - i32::from(forwarded)
    }
}

/// One read or write of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The register.
    pub reg: Reg,
    /// Whether it is written.
    pub write: bool,
    /// When.
    pub timing: Timing,
    /// The operand that names it, unless it is implicit.
    pub operand: Option<u8>,
}

/// No port is taken after this stage.
pub const PORT_STAGES: usize = 9;

/// The shared ports that an instruction takes in each stage. No two instructions may take a port in the same cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ports(pub(crate) [u64; PORT_STAGES]);

impl Ports {
    /// A bit for each port, starting with the cycle of issue.
    pub fn masks(&self) -> &[u64; PORT_STAGES] {
        &self.0
    }

    /// Only the ports that the chip needs. The others are margins that llvm-aie keeps and AMD's Chess compiler does not.
    pub fn without_margins(&self) -> Ports {
        Ports(self.0.map(|mask| mask & !table().margins))
    }

    /// The name of a port that both need at once, if `later` issues `distance` bundles after this.
    pub fn conflict(&self, later: &Ports, distance: usize) -> Option<&'static str> {
        let shared = self
            .0
            .iter()
            .skip(distance)
            .zip(later.0)
            .map(|(ours, theirs)| ours & theirs)
            .find(|&both| both != 0)?;
        Some(&table().port_names[shared.trailing_zeros() as usize])
    }
}
