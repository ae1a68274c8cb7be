//! Instruction forms: the rows of the table.

use std::fmt;

use crate::table::table;
use crate::{Access, Attributes, Instr, Op, Operand, OperandSpec, Ports, Slot};

/// The stages at which an instruction touches memory. A byte or half-word store has both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    /// When it reads.
    pub load: Option<u8>,
    /// When it writes.
    pub store: Option<u8>,
}

pub(crate) struct FormData {
    pub op: Op,
    pub slot: Slot,
    pub attributes: Attributes,
    pub memory: MemoryUse,
    pub mnemonic: String,
    /// The text after the mnemonic, with [`HOLE`] for each operand.
    pub template: String,
    pub operands: Vec<OperandSpec>,
    pub implicit: Vec<Access>,
    /// The ports that it takes whatever its operands are.
    pub ports: Ports,
    pub fixed_mask: u64,
    pub fixed_bits: u64,
}

pub(crate) const HOLE: char = '$';

/// One operation in one slot, with one kind of each operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Form(pub(crate) u16);

impl Form {
    pub(crate) fn data(self) -> &'static FormData {
        &table().forms[self.index()]
    }

    /// Every form, in the order of [`Form::index`].
    pub fn all() -> impl ExactSizeIterator<Item = Form> + Clone {
        (0..table().forms.len() as u16).map(Form)
    }

    /// The forms that have this mnemonic.
    pub fn named(mnemonic: &str) -> impl Iterator<Item = Form> + Clone + use<> {
        table().by_mnemonic.get(mnemonic).into_iter().flatten().copied()
    }

    /// The form of this mnemonic that can encode these operands, if there is exactly one. See [`Instr::build`].
    pub fn find(mnemonic: &str, operands: &[Operand]) -> Option<Form> {
        Instr::build(mnemonic, operands).ok().map(|instr| instr.form())
    }

    /// A dense number, for tables kept beside the forms. It is not stable between versions.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// What it does.
    pub fn op(self) -> Op {
        self.data().op
    }

    /// Where in a bundle it goes.
    pub fn slot(self) -> Slot {
        self.data().slot
    }

    /// Its name in assembly text.
    pub fn mnemonic(self) -> &'static str {
        &self.data().mnemonic
    }

    /// What refines its operation.
    pub fn attributes(self) -> &'static Attributes {
        &self.data().attributes
    }

    /// Its operands, in the order of the assembly text, fixed ones included.
    pub fn operands(self) -> &'static [OperandSpec] {
        &self.data().operands
    }

    /// When it touches memory, if it does.
    pub fn memory(self) -> Option<MemoryUse> {
        Some(self.data().memory).filter(|&memory| memory != MemoryUse::default())
    }

    /// Writes the assembly text, leaving each operand to `operand`.
    pub(crate) fn write(
        self,
        out: &mut fmt::Formatter<'_>,
        operand: impl Fn(&mut fmt::Formatter<'_>, usize) -> fmt::Result,
    ) -> fmt::Result {
        let data = self.data();
        write!(out, "{}{}", data.mnemonic, if data.template.is_empty() { "" } else { " " })?;
        for (index, literal) in data.template.split(HOLE).enumerate() {
            out.write_str(literal)?;
            if index < data.operands.len() {
                operand(out, index)?;
            }
        }
        Ok(())
    }
}

/// The signature, such as `vlda X, [P], #-512..=448 by 64`. No two forms have the same one.
impl fmt::Display for Form {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, |out, index| write!(out, "{}", self.operands()[index].kind))
    }
}

impl fmt::Debug for Form {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
