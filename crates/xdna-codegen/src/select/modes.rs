//! Sets each control register before the instructions that read it, unless it is known to hold the value.

use std::collections::BTreeMap;

use xdna_isa::{Op, Reg};

use crate::machine::{Code, Inst, Kind, Operand};

fn modes(inst: &Inst) -> &[(Reg, i32)] {
    inst.as_machine().map_or(&[], |machine| &machine.modes)
}

pub(super) fn set_modes(code: &mut Code) {
    let insts = std::mem::take(&mut code.insts);
    let mut known: BTreeMap<Reg, i32> = BTreeMap::new();
    for (at, inst) in insts.iter().enumerate() {
        let mut wanted: BTreeMap<Reg, i32> = BTreeMap::new();
        match inst.kind {
            // A nest ends part of the way into another trip.
            Kind::Label(_) | Kind::Call { .. } | Kind::LoopEnd { .. } => known.clear(),
            Kind::LoopStart(info) => {
                // Entering with the modes that a trip leaves makes every trip start alike.
                let inside = |inst: &&Inst| !matches!(inst.kind, Kind::LoopEnd { head, .. } if head == info.head);
                wanted.extend(insts[at..].iter().take_while(inside).flat_map(modes).copied());
            }
            _ => wanted.extend(modes(inst).iter().copied()),
        }
        for (reg, value) in wanted {
            if known.insert(reg, value) != Some(value) {
                let set = Inst::machine(Op::Move, &[Operand::Fixed(reg), Operand::Imm(value)]);
                code.insts.push(Inst { depth: inst.depth, ..set });
            }
        }
        code.insts.push(inst.clone());
    }
}
