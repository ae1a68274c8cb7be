//! The back end's view of the instruction table: register banks, and the forms that can carry an operation.

use std::collections::HashMap;
use std::sync::LazyLock;

use xdna_isa::{Addressing, Form, Op, Reg, RegFile, Slot};

/// Storage that the allocator hands out. All banks share one numbering of units, so a set of units is one `u128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Bank {
    Scalar,
    Pointer,
    Step,
    Shift,
    Vector,
    Accumulator,
}

pub(crate) const UNITS: usize = 96;

impl Bank {
    pub fn of(file: RegFile) -> Option<Bank> {
        Some(match file {
            RegFile::R | RegFile::L => Bank::Scalar,
            RegFile::P => Bank::Pointer,
            RegFile::M => Bank::Step,
            RegFile::S => Bank::Shift,
            RegFile::W | RegFile::X | RegFile::Y | RegFile::Ex => Bank::Vector,
            RegFile::Bm | RegFile::Cm | RegFile::Dm => Bank::Accumulator,
            _ => return None,
        })
    }

    /// The file whose registers are one unit each.
    pub fn unit_file(self) -> RegFile {
        [RegFile::R, RegFile::P, RegFile::M, RegFile::S, RegFile::W, RegFile::Bm][self as usize]
    }

    pub fn unit_bits(self) -> u32 {
        u32::from(self.unit_file().bits()).max(32)
    }

    /// Each bank starts at a multiple of its widest value.
    pub fn first_unit(self) -> u8 {
        [0, 32, 40, 92, 48, 72][self as usize]
    }

    pub fn units(self) -> u128 {
        span(self.first_unit(), self.unit_file().count())
    }
}

/// The set of `count` units from `first`.
pub(crate) fn span(first: u8, count: u8) -> u128 {
    ((1 << count) - 1) << first
}

/// The members of a set.
pub(crate) fn members(mut set: u128) -> impl Iterator<Item = u8> + Clone {
    std::iter::from_fn(move || {
        let member = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(member)
    })
}

/// How many units a register of an allocatable file covers.
pub(crate) fn units_of(file: RegFile) -> u8 {
    match file {
        RegFile::L | RegFile::X | RegFile::Ex | RegFile::Cm => 2,
        RegFile::Y | RegFile::Dm => 4,
        _ => 1,
    }
}

/// The first unit of `reg`, if the allocator manages it.
pub(crate) fn unit_of(reg: Reg) -> Option<u8> {
    Some(Bank::of(reg.file())?.first_unit() + reg.index() * units_of(reg.file()))
}

/// The register of `file` that starts at `unit`.
pub(crate) fn reg_at(file: RegFile, unit: u8) -> Option<Reg> {
    let within = unit.checked_sub(Bank::of(file)?.first_unit())?;
    file.get(within / units_of(file)).filter(|_| within % units_of(file) == 0)
}

/// An operation, whatever slot and operands it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Opcode {
    pub op: Op,
    pub addressing: Option<Addressing>,
    pub bytes: u8,
    pub bits: u8,
    pub signed: bool,
    pub float: bool,
    pub factor: u8,
    pub block: u8,
    pub part: u8,
}

impl From<Op> for Opcode {
    fn from(op: Op) -> Opcode {
        Opcode {
            op,
            addressing: None,
            bytes: 0,
            bits: 0,
            signed: false,
            float: false,
            factor: 0,
            block: 0,
            part: 0,
        }
    }
}

impl Opcode {
    pub fn lanes(op: Op, bits: u32) -> Opcode {
        Opcode { bits: bits as u8, ..op.into() }
    }

    pub fn signed(op: Op, signed: bool) -> Opcode {
        Opcode { signed, ..op.into() }
    }

    /// Whether it moves a FIFO on, which matters even if nothing reads its result.
    pub fn uses_fifo(self) -> bool {
        matches!(self.op, Op::FifoFill | Op::FifoPop | Op::FifoPushConvert | Op::FifoFlushConvert)
    }

    /// Its forms, those of the least wanted slots first.
    pub fn forms(self) -> &'static [Form] {
        static FORMS: LazyLock<HashMap<Opcode, Vec<Form>>> = LazyLock::new(|| {
            let mut forms: Vec<Form> = Form::all().filter(|&form| is_used(form)).collect();
            let order = [
                Slot::Alu,
                Slot::LoadB,
                Slot::LoadA,
                Slot::Store,
                Slot::Move,
                Slot::Vector,
                Slot::Long,
            ];
            forms.sort_by_key(|form| order.iter().position(|&slot| slot == form.slot()));
            let mut index: HashMap<Opcode, Vec<Form>> = HashMap::new();
            forms.into_iter().for_each(|form| index.entry(opcode_of(form)).or_default().push(form));
            index
        });
        FORMS.get(&self).map_or(&[], Vec::as_slice)
    }
}

fn is_used(form: Form) -> bool {
    let delayed_move = form.mnemonic().starts_with("mov.d");
    !delayed_move && form.attributes().cascade.is_none()
}

fn opcode_of(form: Form) -> Opcode {
    let attributes = form.attributes();
    Opcode {
        // Nothing reads the carry, so the two additions are interchangeable.
        op: if form.op() == Op::AddNoCarry { Op::Add } else { form.op() },
        addressing: attributes.addressing,
        bytes: attributes.bytes,
        bits: attributes.bits,
        signed: attributes.signed,
        float: attributes.float,
        factor: attributes.factor,
        block: attributes.block,
        part: attributes.part,
    }
}

/// The control registers that say whether lanes are signed. Each pair holds 0 and 1 for the whole program.
pub(crate) const SIGNS: [[Reg; 2]; 5] = [ADD_SIGN, UPS_SIGN, SRS_SIGN, PACK_SIGN, UNPACK_SIGN];
pub(crate) const ADD_SIGN: [Reg; 2] = [Reg::VADD_SIGN0, Reg::VADD_SIGN1];
pub(crate) const UPS_SIGN: [Reg; 2] = [Reg::UPS_SIGN0, Reg::UPS_SIGN1];
pub(crate) const SRS_SIGN: [Reg; 2] = [Reg::SRS_SIGN0, Reg::SRS_SIGN1];
pub(crate) const PACK_SIGN: [Reg; 2] = [Reg::PACK_SIGN0, Reg::PACK_SIGN1];
pub(crate) const UNPACK_SIGN: [Reg; 2] = [Reg::UNPACK_SIGN0, Reg::UNPACK_SIGN1];
