//! Operands, what a form accepts for each, and how each becomes a field.

use std::fmt;

use crate::table::table;
use crate::{Reg, Timing};

/// A register, or an immediate in the units of the assembly text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A physical register.
    Reg(Reg),
    /// A constant, an offset in bytes or an address.
    Imm(i32),
}

impl Operand {
    /// The register, if it is one.
    pub fn reg(self) -> Option<Reg> {
        if let Operand::Reg(reg) = self { Some(reg) } else { None }
    }

    /// The immediate, if it is one.
    pub fn imm(self) -> Option<i32> {
        if let Operand::Imm(value) = self { Some(value) } else { None }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Operand {
        Operand::Reg(reg)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Operand {
        Operand::Imm(value)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Reg(reg) => reg.fmt(out),
            Operand::Imm(value) => write!(out, "#{value}"),
        }
    }
}

pub(crate) struct ClassData {
    pub name: String,
    /// Each register with its field value.
    pub members: Vec<(Reg, u8)>,
}

/// The registers that one operand can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegClass(pub(crate) u16);

impl RegClass {
    fn data(self) -> &'static ClassData {
        &table().classes[usize::from(self.0)]
    }

    /// Its registers. A fixed operand has one.
    pub fn regs(self) -> impl ExactSizeIterator<Item = Reg> + Clone {
        self.data().members.iter().map(|&(reg, _)| reg)
    }

    /// Whether `reg` is among them.
    pub fn contains(self, reg: Reg) -> bool {
        self.regs().any(|member| member == reg)
    }
}

impl fmt::Display for RegClass {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.data().name)
    }
}

/// The values that one immediate can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImmRange {
    /// The least.
    pub min: i32,
    /// The greatest.
    pub max: i32,
    /// Every value is a multiple of this.
    pub step: i32,
}

impl ImmRange {
    /// Whether `value` can be encoded.
    pub fn contains(self, value: i32) -> bool {
        (self.min..=self.max).contains(&value) && value % self.step == 0
    }
}

impl fmt::Display for ImmRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            ImmRange { min, max, .. } if min == max => write!(out, "{min}"),
            ImmRange { min, max, step: 1 } => write!(out, "{min}..={max}"),
            ImmRange { min, max, step } => write!(out, "{min}..={max} by {step}"),
        }
    }
}

/// What an operand accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperandKind {
    /// A register of this class.
    Reg(RegClass),
    /// An immediate in this range.
    Imm(ImmRange),
}

impl fmt::Display for OperandKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OperandKind::Reg(class) => class.fmt(out),
            OperandKind::Imm(range) => range.fmt(out),
        }
    }
}

/// Where an operand lies in its slot: `low_bits` of it at `low_at`, and the rest at `high_at`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Field {
    pub bits: u8,
    pub low_bits: u8,
    pub low_at: u8,
    pub high_at: u8,
}

pub(crate) fn ones(bits: impl Into<u32>) -> u64 {
    (1 << bits.into()) - 1
}

impl Field {
    pub fn place(self, value: u64) -> u64 {
        (value & ones(self.low_bits)) << self.low_at | (value >> self.low_bits) << self.high_at
    }

    fn extract(self, word: u64) -> u64 {
        let high = word >> self.high_at & ones(self.bits - self.low_bits);
        word >> self.low_at & ones(self.low_bits) | high << self.low_bits
    }
}

/// One operand of a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandSpec {
    /// What it accepts.
    pub kind: OperandKind,
    /// When the register is read, if it is.
    pub read: Option<Timing>,
    /// When the register is written, if it is.
    pub write: Option<Timing>,
    /// An earlier operand that shares its field. Both must stand at the same place in their classes: the same register,
    /// or for a load FIFO `p0, lf0, r24` or `p1, lf1, r25`.
    pub tied_to: Option<u8>,
    pub(crate) field: Field,
    /// Whether it takes the port that its slot has for that register.
    pub(crate) routed: bool,
    /// Whether its bypass serves only the low half of a vector.
    pub(crate) low_bypass: bool,
}

impl OperandSpec {
    /// The value of the field, if `operand` has one.
    pub(crate) fn encode(&self, operand: Operand) -> Option<u64> {
        match (self.kind, operand) {
            (OperandKind::Reg(class), Operand::Reg(reg)) => class
                .data()
                .members
                .iter()
                .find(|member| member.0 == reg)
                .map(|member| member.1.into()),
            (OperandKind::Imm(range), Operand::Imm(value)) if range.contains(value) => {
                // Two's complement: the range check has shown that the dropped bits only repeat the sign.
                Some(i64::from(value / range.step).cast_unsigned() & ones(self.field.bits))
            }
            _ => None,
        }
    }

    pub(crate) fn decode(&self, word: u64) -> Option<Operand> {
        let code = self.field.extract(word);
        match self.kind {
            OperandKind::Reg(class) => class
                .data()
                .members
                .iter()
                .find(|member| u64::from(member.1) == code)
                .map(|member| member.0.into()),
            OperandKind::Imm(range) => {
                let least = i64::from(range.min / range.step);
                let steps = least + (code.cast_signed() - least).rem_euclid(1 << self.field.bits);
                i32::try_from(steps * i64::from(range.step)).ok().map(Operand::Imm)
            }
        }
    }
}
