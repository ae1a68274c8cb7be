//! One numbering of all that can hold a value: real units, then words of the stack, then virtual units.
//!
//! A unit has two numbers. The second is for the exponents that lie beside a vector of block floats.

use std::ops::Range;

use xdna_isa::RegFile;

use super::steps::{self, Block, Step};
use crate::machine::{Code, Register, VReg};
use crate::target::{UNITS, members, units_of};

const FIRST_WORD: usize = 2 * UNITS;

/// The locations of one operand.
pub(super) type Units = std::iter::StepBy<Range<usize>>;

pub(super) struct Locations {
    stack_words: usize,
    /// The first location of each virtual register, and then the total.
    first: Vec<usize>,
    has_exponents: bool,
}

impl Locations {
    pub fn new(original: &Code, stack_bytes: u32) -> Self {
        let stack_words = stack_bytes as usize / 4;
        let mut first = vec![FIRST_WORD + stack_words];
        for data in &original.vregs {
            first.push(first[first.len() - 1] + 2 * usize::from(data.units));
        }
        let mut registers = original.insts.iter().flat_map(|inst| inst.registers());
        let has_exponents = registers.any(|register| register.file == RegFile::Ex);
        Self { stack_words, first, has_exponents }
    }

    pub fn count(&self) -> usize {
        self.first[self.first.len() - 1]
    }

    pub fn is_real(register: &Register) -> bool {
        register.place.vreg == VReg::CORE
    }

    pub fn real_units(set: u128) -> impl Iterator<Item = usize> {
        let units = members(set).map(usize::from).filter(|&unit| unit < UNITS);
        units.flat_map(|unit| [2 * unit, 2 * unit + 1])
    }

    /// The first `bytes` below the stack pointer.
    pub fn stack_top(bytes: u32) -> Range<usize> {
        FIRST_WORD..FIRST_WORD + bytes as usize / 4
    }

    /// The words of an access, by rising address, if it is aligned and within the stack.
    pub fn stack(&self, offset: i32, bytes: u8) -> Option<Vec<usize>> {
        let (depth, bytes) = (usize::try_from(-offset).ok()?, usize::from(bytes));
        let fits = (bytes..=4 * self.stack_words).contains(&depth) && depth.is_multiple_of(bytes);
        fits.then(|| (FIRST_WORD + (depth - bytes) / 4..FIRST_WORD + depth / 4).rev().collect())
    }

    fn span(&self, register: &Register, units: u8, with_exponents: bool) -> Units {
        let place = register.place;
        let base = if Self::is_real(register) { 0 } else { self.first[place.vreg.index()] };
        let first = base + 2 * usize::from(place.first);
        (first..first + 2 * usize::from(units)).step_by(if with_exponents { 1 } else { 2 })
    }

    /// The part of an operand that matters.
    pub fn of(&self, register: &Register) -> Units {
        self.span(register, register.place.units, register.file == RegFile::Ex)
    }

    /// What a write changes: on the core, the whole of the register that is named.
    pub fn overwritten(&self, register: &Register) -> Units {
        match Self::is_real(register) {
            true => self.span(register, units_of(register.file), register.file == RegFile::Ex),
            false => self.of(register),
        }
    }

    /// What a copy moves. A virtual one means the whole value, but a real one leaves exponents behind.
    pub fn copied(&self, register: &Register) -> Units {
        let means_all = self.has_exponents && !Self::is_real(register);
        self.span(register, register.place.units, means_all || register.file == RegFile::Ex)
    }

    /// In order, the locations whose values can matter in another block than the one that wrote them.
    pub fn lasting(&self, blocks: &[Block]) -> Vec<usize> {
        let mut lasts: Vec<bool> = (0..self.count()).map(|at| at < self.first[0]).collect();
        let mut written_in = vec![usize::MAX; self.count()];
        for (at, block) in blocks.iter().enumerate() {
            for step in &block.steps {
                let (Step::Virtual(inst) | Step::Both(inst, _)) = step else { continue };
                let is_copy = steps::is_copy(inst);
                let units = |each| if is_copy { self.copied(each) } else { self.of(each) };
                for location in inst.registers().filter(|each| each.read).flat_map(units) {
                    lasts[location] |= written_in[location] != at;
                }
                for location in inst.registers().filter(|each| each.write).flat_map(units) {
                    written_in[location] = at;
                }
            }
        }
        (0..self.count()).filter(|&location| lasts[location]).collect()
    }
}
