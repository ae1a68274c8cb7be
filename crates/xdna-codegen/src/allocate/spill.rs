//! Takes a virtual register out of the competition: it is made again, or reloaded, where it is used.

use std::cmp::Reverse;

use xdna_isa::{Op, RegFile};

use super::Policy;
use crate::machine::{Code, Inst, Operand, Place, Register, Role, VReg};
use crate::target::{Bank, units_of};

/// Where a spilled value comes from.
enum Source {
    /// These instructions make it. No two write the same unit.
    Recipe(Vec<Inst>),
    /// A slot of the stack; or a scalar for a shift register, which no load can fill.
    Home(Place),
}

pub(super) fn spill(code: &mut Code, mut vregs: Vec<VReg>, policy: Policy) {
    // A recipe may read a scalar, so scalars go last.
    vregs.sort_by_key(|vreg| (Reverse(code.vregs[vreg.index()].bank), *vreg));
    for vreg in vregs {
        if code.insts.iter().any(|inst| uses(inst, vreg).next().is_some()) {
            spill_one(code, vreg, policy);
        }
    }
}

fn uses(inst: &Inst, vreg: VReg) -> impl Iterator<Item = &Register> {
    inst.registers().filter(move |register| register.place.vreg == vreg)
}

/// The units of `vreg` that `insts` write, or else read.
fn touched(insts: &[Inst], vreg: VReg, write: bool) -> u128 {
    insts.iter().fold(0, |set, inst| set | inst.units_of(vreg, write))
}

fn renamed(mut inst: Inst, from: VReg, to: VReg) -> Inst {
    inst.registers_mut()
        .filter(|register| register.place.vreg == from)
        .for_each(|register| register.place.vreg = to);
    inst
}

/// The instructions that define `vreg`, if they give the same value wherever it is used.
fn recipe(code: &Code, vreg: VReg) -> Option<Vec<Inst>> {
    let definitions = |vreg| {
        code.insts.iter().filter(move |inst| uses(inst, vreg).any(|register| register.write))
    };
    let steady = |source: &Register| {
        let data = code.vregs[source.place.vreg.index()];
        data.bank == Bank::Scalar
            && data.role != Role::Pinned
            && definitions(source.place.vreg).count() == 1
    };
    let repeatable = |inst: &Inst| {
        let reads_fixed = matches!(inst.operands[..], [_, Operand::Fixed(_)]);
        let cheap = matches!(inst.op(), Some(Op::Move | Op::VBroadcast))
            && inst.as_copy().is_none()
            && !reads_fixed;
        cheap && inst.registers().filter(|register| register.read).all(steady)
    };
    let recipe: Vec<Inst> = definitions(vreg).cloned().collect();
    let written: u32 = recipe.iter().map(|inst| inst.units_of(vreg, true).count_ones()).sum();
    let disjoint = written == touched(&recipe, vreg, true).count_ones();
    (code.vregs[vreg.index()].role == Role::Reloaded || disjoint && recipe.iter().all(repeatable))
        .then_some(recipe)
}

impl Source {
    /// The instructions that put these `units` of `vreg` in `holder`, or with `store` that take them from it.
    fn transfer(
        &self,
        code: &Code,
        vreg: VReg,
        holder: Place,
        units: u128,
        store: bool,
    ) -> Vec<Inst> {
        let home = match self {
            Source::Home(home) => *home,
            Source::Recipe(recipe) => {
                let needed = recipe.iter().filter(|inst| inst.units_of(vreg, true) & units != 0);
                return needed.map(|inst| renamed(inst.clone(), vreg, holder.vreg)).collect();
            }
        };
        let (bank, mut insts, mut unit) = (code.bank(holder), Vec::new(), 0);
        while unit < holder.units {
            let both = bank == Bank::Vector && unit.is_multiple_of(2) && units >> unit & 3 == 3;
            let file = if both { RegFile::X } else { bank.unit_file() };
            let part = holder.part(unit, units_of(file));
            let data = if store { part.read(file) } else { part.write(file) };
            if units >> unit & 1 == 1 {
                insts.push(match bank {
                    Bank::Shift if store => {
                        Inst::machine(Op::Move, &[home.write(RegFile::R), data])
                    }
                    Bank::Shift => Inst::machine(Op::Move, &[data, home.read(RegFile::R)]),
                    _ => Inst::stack_access(
                        data,
                        home.part(unit, part.units),
                        part.units * (bank.unit_bits() / 8) as u8,
                        store,
                    ),
                });
            }
            unit += part.units;
        }
        insts
    }
}

fn spill_one(code: &mut Code, vreg: VReg, policy: Policy) {
    let data = code.vregs[vreg.index()];
    let mut loops = code.innermost_loops();
    loops.retain(|&(start, end, _)| touched(&code.insts[start..end], vreg, false) != 0);
    // Loads have slots to spare in a pipelined loop, and broadcasts do not.
    let reload = data.bank == Bank::Vector
        && data.role != Role::Reloaded
        && !policy.spare_stack
        && loops.iter().any(|info| info.2.hints.max_stages > 0);
    let source = match recipe(code, vreg).filter(|_| !reload) {
        Some(recipe) => Source::Recipe(recipe),
        None if data.bank == Bank::Shift => {
            Source::Home(code.fresh(Bank::Scalar, 1, Role::Solitary))
        }
        None => Source::Home(code.fresh(data.bank, data.units, Role::Slot)),
    };
    // A loop that only reads the value gets a second chance to keep it in a register.
    let second_chance = data.role != Role::Reloaded && !policy.force_spills;
    loops.retain(|&(start, end, _)| {
        second_chance && touched(&code.insts[start..end], vreg, true) == 0
    });

    let insts = std::mem::take(&mut code.insts);
    let ever_read = touched(&insts, vreg, false);
    let held =
        loops.iter().map(|&(start, end, _)| (start, end, touched(&insts[start..end], vreg, false)));
    let held: Vec<(usize, usize, u128)> = held.collect();
    let mut holder_until = None;
    for (at, inst) in insts.into_iter().enumerate() {
        let depth = inst.depth;
        let at_depth = |insts: Vec<Inst>| insts.into_iter().map(move |inst| Inst { depth, ..inst });
        if let Some(&(_, end, units)) = held.iter().find(|held| held.0 == at) {
            let holder = code.fresh(data.bank, data.units, Role::Reloaded);
            code.insts.extend(at_depth(source.transfer(code, vreg, holder, units, false)));
            holder_until = Some((holder.vreg, end));
        }
        let [read, written] = [false, true].map(|write| inst.units_of(vreg, write));
        match holder_until {
            _ if read | written == 0 => code.insts.push(inst),
            Some((holder, end)) if at < end => code.insts.push(renamed(inst, vreg, holder)),
            _ if written != 0 && matches!(source, Source::Recipe(_)) => {}
            _ => {
                let holder = code.fresh(data.bank, data.units, Role::Pinned);
                code.insts.extend(at_depth(source.transfer(code, vreg, holder, read, false)));
                code.insts.push(renamed(inst, vreg, holder.vreg));
                code.insts.extend(at_depth(source.transfer(
                    code,
                    vreg,
                    holder,
                    written & ever_read,
                    true,
                )));
            }
        }
    }
}
