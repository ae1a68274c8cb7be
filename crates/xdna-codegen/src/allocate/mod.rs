//! Register allocation on the sequential code. Pipelining later renames what is local to a loop.

mod assign;
mod coalesce;
mod liveness;
mod spill;

use liveness::Liveness;

use crate::Error;
use crate::machine::{Area, Code, Inst, Kind, Location, Operand, Role, VReg};
use crate::target::Bank;

/// How far below the stack pointer a scalar load or store reaches.
pub(crate) const STACK_REACH: u32 = 2048;
/// The alignment of the stack pointer, and of the widest slot.
pub(crate) const STACK_ALIGNMENT: u32 = 64;
/// Each round spills something that is never spilled again, so a few are enough.
const MAX_ROUNDS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub force_spills: bool,
    /// Broadcasts again in a pipelined loop, where reloading from the stack would be faster.
    pub spare_stack: bool,
    /// The bytes of stack that callees take. There is no recursion, so every frame has a fixed place.
    pub stack_below: u32,
    /// Units that it leaves alone.
    pub reserved: u128,
    /// Units that it takes only if it has to.
    pub spared: u128,
}

#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    /// The units that the function or its callees overwrite.
    pub clobbers: u128,
    /// The bytes of stack that it and its callees take.
    pub stack_bytes: u32,
}

pub(crate) fn allocate(code: &mut Code, policy: Policy) -> Result<Allocation, Error> {
    coalesce::coalesce(code);
    if policy.force_spills {
        let spillable = |&at: &u32| code.vregs[at as usize].role != Role::Pinned;
        let all = (0..code.vregs.len() as u32).filter(spillable).map(VReg).collect();
        spill::spill(code, all, policy);
    }
    for _ in 0..MAX_ROUNDS {
        let liveness = Liveness::pruned(code);
        match assign::assign(code, &liveness, policy)? {
            Ok(starts) => return Ok(rewrite(code, &liveness, &starts, policy.stack_below)),
            Err(spilled) => spill::spill(code, spilled, policy),
        }
    }
    Err(Error::Internal("register allocation does not settle".into()))
}

/// The depth below the stack pointer of each slot's first byte. Slots that are never live together share bytes.
fn lay_out_stack(code: &Code, liveness: &Liveness, below: u32) -> Vec<u32> {
    let size = |at: usize| u32::from(code.vregs[at].units) * code.vregs[at].bank.unit_bits() / 8;
    let mut slots: Vec<usize> =
        (0..code.vregs.len()).filter(|&at| code.vregs[at].role == Role::Slot).collect();
    slots.retain(|&at| liveness.extent(VReg(at as u32)).is_some());
    slots.sort_by_key(|&at| size(at));
    let mut depths = vec![0; code.vregs.len()];
    for (placed, &at) in slots.iter().enumerate() {
        let rivals = slots[..placed]
            .iter()
            .filter(|&&other| liveness.ever_together(VReg(at as u32), VReg(other as u32)));
        let mut taken: Vec<(u32, u32)> =
            rivals.map(|&other| (depths[other] - size(other), depths[other])).collect();
        taken.sort_unstable();
        let alignment = size(at).min(STACK_ALIGNMENT);
        let mut top = below.next_multiple_of(alignment);
        for (start, end) in taken {
            if start < top + size(at) && top < end {
                top = end.next_multiple_of(alignment);
            }
        }
        depths[at] = top + size(at);
    }
    depths
}

fn rewrite(code: &mut Code, liveness: &Liveness, starts: &[u8], stack_below: u32) -> Allocation {
    let depths = lay_out_stack(code, liveness, stack_below);
    let mut clobbers = code.fixed_units();
    for (at, inst) in code.insts.iter_mut().enumerate() {
        for operand in &mut inst.operands {
            match operand {
                Operand::Register(register) => {
                    register.place.first += starts[register.place.vreg.index()];
                    register.place.vreg = VReg::CORE;
                    clobbers |= if register.write { register.place.mask() } else { 0 };
                }
                Operand::Slot(slot) => {
                    let within = u32::from(slot.place.first)
                        * code.vregs[slot.place.vreg.index()].bank.unit_bits()
                        / 8;
                    let offset = within as i32 - depths[slot.place.vreg.index()] as i32;
                    if let Kind::Machine(machine) = &mut inst.kind {
                        machine.location =
                            Some(Location { area: Area::Stack, offset, store: slot.write });
                    }
                    *operand = Operand::Imm(offset);
                }
                _ => {}
            }
        }
        match &mut inst.kind {
            Kind::Call { clobbers: callee, .. } => clobbers |= *callee,
            Kind::LoopEnd { live, .. } => {
                let in_registers =
                    |&(vreg, _): &(VReg, u8)| code.vregs[vreg.index()].role != Role::Slot;
                let units = |at| {
                    liveness
                        .live_into(at)
                        .filter(in_registers)
                        .fold(0, |set, (vreg, unit)| set | 1 << (starts[vreg.index()] + unit))
                };
                *live = [at, at + 1].map(units);
            }
            _ => {}
        }
    }
    code.insts.retain(|inst: &Inst| inst.as_copy().is_none_or(|(to, from)| to != from));
    // A pipelined loop renames into any free register, except the scalars that the function leaves to its callers.
    let clobbers = clobbers | !Bank::Scalar.units() & ((1 << crate::target::UNITS) - 1);
    Allocation { clobbers, stack_bytes: depths.into_iter().fold(stack_below, u32::max) }
}
