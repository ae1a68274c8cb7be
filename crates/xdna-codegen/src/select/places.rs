//! Where values live, and how constants and copies get there.

use xdna_isa::Op;
use xdna_isa::RegFile::{self, Bm, Cm, Dm, Ex, R, W, X};

use super::Selector;
use crate::ir::{Constant, Shape, Value};
use crate::machine::{Inst, Operand, Place, Role};
use crate::target::{Bank, Opcode, units_of};

impl Selector<'_> {
    /// A new register of an allocatable file.
    pub(super) fn register(&mut self, file: RegFile) -> Place {
        // Nothing spills exponents.
        let role = if file == Ex { Role::Pinned } else { Role::Ordinary };
        self.code.fresh(Bank::of(file).unwrap_or(Bank::Scalar), units_of(file), role)
    }

    /// A new register that starts with this value.
    pub(super) fn constant(&mut self, file: RegFile, int: i32) -> Place {
        let place = self.register(file);
        self.emit(Op::Move, &[place.write(file), Operand::Imm(int)]);
        place
    }

    pub(super) fn scalar(&mut self, int: i32) -> Place {
        self.constant(R, int)
    }

    /// A register that holds this value and is only read. It is set before the innermost loop, or before its nest.
    pub(super) fn shared_constant(&mut self, file: RegFile, int: i32) -> Place {
        let Some(mut nest) = self.nest.take() else {
            return self.hoisted(true, |this| this.constant(file, int));
        };
        let place = *nest.constants.entry((file, int)).or_insert_with(|| {
            let place = self.constant(file, int);
            nest.before
                .extend(self.code.insts.pop().map(|inst| Inst { depth: nest.depth, ..inst }));
            place
        });
        self.nest = Some(nest);
        place
    }

    fn units_in(&self, value: Value, bank: Bank) -> u8 {
        self.values.shape(value).bits().div_ceil(bank.unit_bits()) as u8
    }

    /// Room for `value`, in the bank that suits its users.
    pub(super) fn room_for(&mut self, value: Value) -> Place {
        if self.values.shape(value) == Shape::Block {
            return self.register(Ex);
        }
        let bank = self.banks[value.index()];
        self.code.fresh(bank, self.units_in(value, bank), Role::Ordinary)
    }

    /// Says that `value` is the start of `place`.
    pub(super) fn define(&mut self, value: Value, place: Place) {
        self.places[value.index()] =
            Some(place.part(0, self.units_in(value, self.code.bank(place))));
        if let Some((_, varying)) = &mut self.innermost {
            varying[value.index()] = true;
        }
    }

    /// A plain load or store of 512 bits can use either bank.
    pub(super) fn file_for(&self, value: Value, file: RegFile, op: Op) -> RegFile {
        let bank = self.places[value.index()]
            .map_or(self.banks[value.index()], |place| self.code.bank(place));
        let plain = file == X
            && matches!(op, Op::Load | Op::Store)
            && self.values.constant(value).is_none();
        if plain && bank == Bank::Accumulator { Bm } else { file }
    }

    pub(super) fn varies(&self, value: Value) -> bool {
        self.innermost.as_ref().is_none_or(|(_, varying)| varying[value.index()])
    }

    /// Runs `emit` before the innermost loop if `hoist`, and otherwise here.
    pub(super) fn hoisted<T>(&mut self, hoist: bool, emit: impl FnOnce(&mut Self) -> T) -> T {
        let Some((mut before, varying)) = self.innermost.take_if(|_| hoist) else {
            return emit(self);
        };
        std::mem::swap(&mut self.code.insts, &mut before);
        self.depth -= 1;
        let result = emit(self);
        self.depth += 1;
        std::mem::swap(&mut self.code.insts, &mut before);
        self.innermost = Some((before, varying));
        result
    }

    pub(super) fn place_in(&mut self, value: Value, bank: Bank) -> Place {
        let home = self.places[value.index()].filter(|&place| self.code.bank(place) == bank);
        home.or_else(|| self.made.get(&(value, bank)).copied())
            .unwrap_or_else(|| self.duplicate(value, bank))
    }

    fn duplicate(&mut self, value: Value, bank: Bank) -> Place {
        let place = if let Some(int) = self.values.int(value) {
            self.shared_constant(bank.unit_file(), int)
        } else {
            let place = self.code.fresh(bank, self.units_in(value, bank), Role::Ordinary);
            self.hoisted(!self.varies(value), |this| this.assign(place, value));
            place
        };
        self.made.insert((value, bank), place);
        place
    }

    /// An operand that has `value` at the start of a register of `file`.
    pub(super) fn argument(&mut self, value: Value, file: RegFile) -> Operand {
        let bank = Bank::of(file).unwrap_or(Bank::Scalar);
        let mut place = self.place_in(value, bank);
        if !place.first.is_multiple_of(units_of(file)) {
            place = self.duplicate(value, bank);
        }
        self.widen(place, units_of(file));
        place.read(file)
    }

    fn widen(&mut self, place: Place, units: u8) {
        let data = &mut self.code.vregs[place.vreg.index()];
        data.units = data.units.max(units);
    }

    pub(super) fn assign(&mut self, target: Place, value: Value) {
        match (self.values.constant(value), self.places[value.index()]) {
            (Some(&Constant::Int(int)), _) => {
                let file = self.code.bank(target).unit_file();
                self.emit(Op::Move, &[target.write(file), Operand::Imm(int)]);
            }
            (Some(Constant::Bytes(bytes)), _) => self.vector_constant(target, bytes),
            (_, Some(source)) if self.values.shape(value) == Shape::Block => {
                self.emit(Op::VMove, &[target.write(Ex), source.read(Ex)]);
            }
            (_, source) => self.copy(target, source.expect("a value is defined before it is used")),
        }
    }

    /// Copies in as few instructions as the alignment allows.
    pub(super) fn copy(&mut self, target: Place, source: Place) {
        let banks = [target, source].map(|place| self.code.bank(place));
        let paired =
            target.units >= 2 && target.first.is_multiple_of(2) && source.first.is_multiple_of(2);
        let (op, to, from) = match banks {
            [Bank::Vector, Bank::Vector] if paired => (Op::VMove, X, X),
            [Bank::Vector, Bank::Vector] => (Op::VMove, W, W),
            [Bank::Accumulator, Bank::Accumulator] if paired => (Op::VMove, Cm, Cm),
            [Bank::Accumulator, Bank::Accumulator] => (Op::VMove, Bm, Bm),
            [Bank::Vector, Bank::Accumulator] => (Op::VMove, X, Bm),
            [Bank::Accumulator, Bank::Vector] => (Op::VMove, Bm, X),
            [to, from] => (Op::Move, to.unit_file(), from.unit_file()),
        };
        let (to_units, from_units) = (units_of(to), units_of(from));
        for at in 0..target.units / to_units {
            self.emit(
                op,
                &[
                    target.part(at * to_units, to_units).write(to),
                    source.part(at * from_units, from_units).read(from),
                ],
            );
        }
    }

    fn vector_constant(&mut self, target: Place, bytes: &[u8]) {
        let in_accumulator = self.code.bank(target) == Bank::Accumulator;
        if in_accumulator && bytes.iter().all(|&byte| byte == 0) {
            let zeros = self.register(Dm);
            self.emit(Op::AccClear, &[zeros.write(Dm)]);
            return self.copy(target, zeros.part(0, target.units));
        }
        let size = target.units / bytes.len().div_ceil(64) as u8;
        let mut last: Option<(&[u8], Place)> = None;
        for (chunk, at) in bytes.chunks(64).zip(0..) {
            let part = target.part(at * size, size);
            if !in_accumulator && size == 2 {
                self.register_constant(part, chunk);
                continue;
            }
            let made = last.filter(|last| last.0 == chunk).map_or_else(
                || {
                    let made = self.register(X);
                    self.register_constant(made, chunk);
                    made
                },
                |last| last.1,
            );
            last = Some((chunk, made));
            self.copy(part, made);
        }
    }

    /// Fills one X register by repeating `bytes`.
    fn register_constant(&mut self, target: Place, bytes: &[u8]) {
        let lane = |bytes: &[u8]| {
            let sign = -i32::from(bytes[bytes.len() - 1] >> 7);
            bytes.iter().rev().fold(sign, |int, &byte| int << 8 | i32::from(byte))
        };
        let period =
            [1, 2, 4].into_iter().find(|&period| bytes[period..] == bytes[..bytes.len() - period]);
        let size = period.unwrap_or(4);
        let first = self.scalar(lane(&bytes[..size]));
        self.emit(
            Opcode::lanes(Op::VBroadcast, 8 * size as u32),
            &[target.write(X), first.read(R)],
        );
        if period.is_none() {
            for word in bytes.chunks(4).cycle().take(16).skip(1) {
                let word = self.scalar(lane(word));
                self.emit(
                    Opcode::lanes(Op::VPushHigh, 32),
                    &[target.write(X), target.read(X), word.read(R)],
                );
            }
        }
    }
}
