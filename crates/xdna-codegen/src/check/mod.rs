//! Proves an allocation right, whatever the allocator did. It follows regalloc2's checker in
//! spirit, and shares no liveness, interference or layout with `allocate`.
//!
//! The function runs twice side by side, on virtual registers and on real ones, with symbols for
//! values. Where paths join, only what holds on all of them is kept. It proves that on every path:
//!
//! - Both run the same instructions in the same order. Copies, constants and broadcasts may come
//!   and go, spills may be added, and an instruction with no effect may be dropped.
//! - Each unit that an instruction reads holds the same value in both.
//! - Each operand is a register that its instruction, or the calling convention, takes.
//! - Nothing is needed from a register or a part of the stack that a callee may overwrite.
//! - Nothing is needed from a register that a loop's end declares free, as pipelining will use it.
//! - The function stays within the registers and the stack that it declares.
//!
//! `schedule/modulo/check.rs` carries the proof through the renaming of a pipelined loop.

mod locations;
mod steps;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use locations::Locations;
use steps::{Block, Step};
use terms::{Function, Term, Terms};
use xdna_isa::{Op, RegFile};

use crate::machine::{Code, Inst, Kind, Operand, Register};
use crate::target::{UNITS, reg_at, units_of};

/// What a function may overwrite, with its callees.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub units: u128,
    /// From the stack pointer down.
    pub stack_bytes: u32,
}

/// Why an allocation is wrong.
type Checked<T = ()> = Result<T, String>;

/// Numbers the instructions, so that each can be found after allocation, and gives a copy of the code.
pub(crate) fn remember(code: &mut Code) -> Code {
    code.insts.iter_mut().zip(0..).for_each(|(inst, at)| inst.origin = Some(at));
    code.clone()
}

/// Checks `allocated` against `original`. `callees` has the footprint of each earlier function.
pub(crate) fn allocation(
    original: &Code,
    allocated: &Code,
    own: Footprint,
    callees: &[Footprint],
) -> Checked {
    let blocks = steps::blocks(&original.insts, &allocated.insts)?;
    let locations = Locations::new(original, own.stack_bytes);
    let lasting = locations.lasting(&blocks);
    let mut terms = Terms::default();
    let values = (0..locations.count()).map(|_| terms.unknown()).collect();
    let fixed = original.fixed_units();
    if fixed & !own.units != 0 {
        return Err("callers are not told of a FIFO's registers".into());
    }
    let mut run = Run { locations, terms, values, own, callees, fixed };

    // What the lasting locations hold at the start of each block, on all paths seen so far.
    let mut entries: Vec<Option<Vec<Term>>> = vec![None; blocks.len()];
    entries[0] = Some(run.read(lasting.iter().copied()));
    let mut pending = BTreeSet::from([0]);
    while let Some(at) = pending.pop_first() {
        let Block { steps, successors } = &blocks[at];
        for (&location, &value) in lasting.iter().zip(entries[at].iter().flatten()) {
            run.values[location] = value;
        }
        // Later passes only know less, so a failure in any of them is final.
        steps.iter().try_for_each(|step| run.step(step))?;
        for &(next, kept) in successors {
            let mut exit = run.read(lasting.iter().copied());
            // The real registers are the first of the lasting locations.
            Locations::real_units(!kept).for_each(|location| exit[location] = run.terms.unknown());
            let changed = match &mut entries[next] {
                Some(entry) => run.terms.generalise(entry, &exit),
                none => none.replace(exit).is_none(),
            };
            pending.extend(changed.then_some(next));
        }
    }
    Ok(())
}

/// Both versions of a function, part of the way through.
struct Run<'a> {
    locations: Locations,
    terms: Terms,
    /// By location.
    values: Vec<Term>,
    own: Footprint,
    callees: &'a [Footprint],
    /// The units that the original names outright.
    fixed: u128,
}

impl Run<'_> {
    fn read(&self, locations: impl Iterator<Item = usize>) -> Vec<Term> {
        locations.map(|location| self.values[location]).collect()
    }

    fn forget(&mut self, locations: impl Iterator<Item = usize>) {
        locations.for_each(|location| self.values[location] = self.terms.unknown());
    }

    fn step(&mut self, step: &Step) -> Checked {
        let (outcome, inst) = match *step {
            Step::Virtual(inst) => {
                self.compute(inst);
                return Ok(());
            }
            Step::Real(inst) => (self.admit(inst).map(|()| self.compute(inst)), inst),
            Step::Spill(inst) => (self.admit(inst).and_then(|()| self.spill(inst)), inst),
            Step::Both(wanted, inst) => {
                (self.admit(inst).and_then(|()| self.compare(wanted, inst)), inst)
            }
        };
        outcome.map_err(|problem| format!("{problem}, in {inst:?}"))
    }

    /// Checks that an allocated instruction names real registers, and writes only what it may.
    fn admit(&self, inst: &Inst) -> Checked {
        for register in inst.registers() {
            let first = register.place.first;
            if !Locations::is_real(register) || reg_at(register.file, first).is_none() {
                return Err(format!("no {:?} register starts at unit {first}", register.file));
            }
            let is_declared = |unit| self.own.units >> unit & 1 == 1;
            if register.write && !(first..first + units_of(register.file)).all(is_declared) {
                return Err(format!("unit {first} is written, and callers are not told"));
            }
            if register.place.mask() & self.fixed != 0 {
                return Err(format!("unit {first} is a FIFO's"));
            }
        }
        Ok(())
    }

    /// Runs an instruction of one version alone. Its result is known if it can be repeated.
    fn compute(&mut self, inst: &Inst) {
        let Some((to, from)) = steps::repeatable(inst) else {
            for register in inst.registers().filter(|register| register.write) {
                self.forget(self.locations.overwritten(register));
            }
            return;
        };
        let (targets, sources) = match from {
            Operand::Register(from) if steps::is_copy(inst) => {
                (self.locations.copied(to), self.read(self.locations.copied(from)))
            }
            _ => {
                let whole = self.expression(inst, to, from);
                let units = (0..to.place.units).map(|unit| match to.place.units {
                    1 => whole,
                    _ => self.terms.apply(Function::Part(unit), whole),
                });
                (self.locations.of(to), units.collect())
            }
        };
        self.forget(self.locations.overwritten(to));
        targets.zip(sources).for_each(|(location, value)| self.values[location] = value);
    }

    /// The result of a repeatable instruction that is no copy.
    fn expression(&mut self, inst: &Inst, to: &Register, from: &Operand) -> Term {
        let opcode = inst.as_machine().map(|machine| machine.opcode);
        let Operand::Register(from) = from else {
            return self.terms.symbol(Function::Constant(opcode, *from));
        };
        let operands = self.read(self.locations.of(from));
        // A shift register spills to a scalar, which holds all of it. The reverse is not true.
        if (to.file, from.file) == (RegFile::S, RegFile::R)
            && let Some(shift) = self.terms.argument_of(Function::FromShift, operands[0])
        {
            return shift;
        }
        let function = match (to.file, from.file) {
            (RegFile::R, RegFile::S) => Function::FromShift,
            files => Function::Instruction(opcode, files),
        };
        let function = self.terms.symbol(function);
        operands.into_iter().fold(function, |so_far, operand| self.terms.pair(so_far, operand))
    }

    /// A load or store of the stack. Each word there is a part of some unit's value.
    fn spill(&mut self, inst: &Inst) -> Checked {
        let (data, offset, bytes) = steps::stack_access(inst).ok_or("this is no spill")?;
        let words = self.locations.stack(offset, bytes).ok_or("it lies outside the stack")?;
        let per_unit = words.len() / usize::from(units_of(data.file));
        for (unit, words) in self.locations.of(data).zip(words.chunks(per_unit)) {
            let parts = words.iter().copied().zip((0..).map(Function::Word));
            if inst.op() == Some(Op::Store) {
                for (word, part) in parts {
                    self.values[word] = self.terms.apply(part, self.values[unit]);
                }
                continue;
            }
            let mut wholes =
                parts.map(|(word, part)| self.terms.argument_of(part, self.values[word]));
            let whole = wholes.next().flatten().filter(|&one| wholes.all(|each| each == Some(one)));
            self.values[unit] = whole.unwrap_or_else(|| self.terms.unknown());
        }
        Ok(())
    }

    /// Runs an instruction of both versions, which must read the same values.
    fn compare(&mut self, wanted: &Inst, inst: &Inst) -> Checked {
        let pairs = || wanted.registers().zip(inst.registers());
        for (operand, (wanted, given)) in pairs().enumerate() {
            if wanted.class >> given.place.first & 1 == 0 {
                return Err(format!("register operand {operand} is outside its class"));
            }
            let mut units = self.locations.of(wanted).zip(self.locations.of(given));
            if wanted.read && units.any(|(a, b)| self.values[a] != self.values[b]) {
                let place = wanted.place;
                return Err(format!("register operand {operand} may not hold {place:?}"));
            }
        }
        if let Kind::Call { function, .. } = inst.kind {
            let Footprint { units, stack_bytes } = self.callees[function];
            let units = units & ((1 << UNITS) - 1);
            if units & !self.own.units != 0 || stack_bytes > self.own.stack_bytes {
                return Err("callers are not told what this callee overwrites".into());
            }
            self.forget(Locations::real_units(units).chain(Locations::stack_top(stack_bytes)));
        }
        for (wanted, given) in pairs().filter(|(wanted, _)| wanted.write) {
            self.forget(self.locations.overwritten(given));
            for (a, b) in self.locations.of(wanted).zip(self.locations.of(given)) {
                self.values[a] = self.values[b];
            }
        }
        Ok(())
    }
}
