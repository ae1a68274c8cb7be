//! Lines the allocated code up with the original, and cuts the two into basic blocks.

use std::collections::HashMap;

use xdna_isa::{Addressing, Op, Reg};

use super::Checked;
use crate::machine::{Inst, Kind, Operand, Place, Register};

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// An original instruction that can be repeated, or that was dropped.
    Virtual(&'a Inst),
    /// An allocated instruction that can be repeated.
    Real(&'a Inst),
    /// A load or a store that the allocator added.
    Spill(&'a Inst),
    /// An original instruction, and what became of it.
    Both(&'a Inst, &'a Inst),
}

pub(super) struct Block<'a> {
    pub steps: Vec<Step<'a>>,
    /// Each block that can follow, with the real units that keep their values on the way.
    pub successors: Vec<(usize, u128)>,
}

/// The result and the operand of a copy, a constant or a broadcast: those depend on nothing else.
pub(super) fn repeatable(inst: &Inst) -> Option<(&Register, &Operand)> {
    match (inst.op()?, &inst.operands[..]) {
        (Op::Move | Op::VMove | Op::VBroadcast, [Operand::Register(to), from]) => {
            (!matches!(from, Operand::Fixed(_))).then_some((to, from))
        }
        _ => None,
    }
}

pub(super) fn is_copy(inst: &Inst) -> bool {
    matches!(repeatable(inst), Some((to, Operand::Register(from))) if to.file == from.file)
}

/// The register, offset and bytes, if it moves a whole register to or from the stack.
pub(super) fn stack_access(inst: &Inst) -> Option<(&Register, i32, u8)> {
    let opcode = inst.as_machine()?.opcode;
    let [Operand::Register(data), Operand::Fixed(Reg::SP), Operand::Imm(offset)] =
        &inst.operands[..]
    else {
        return None;
    };
    let is_plain = matches!(opcode.op, Op::Load | Op::Store)
        && opcode.addressing == Some(Addressing::Offset)
        && 8 * u32::from(opcode.bytes) == u32::from(data.file.bits()).max(32);
    is_plain.then_some((data, *offset, opcode.bytes))
}

/// Whether all that an instruction does is to write registers that the allocator manages.
fn may_be_dropped(inst: &Inst) -> bool {
    let stores = |form: &xdna_isa::Form| form.memory().is_some_and(|used| used.store.is_some());
    inst.as_machine()
        .is_some_and(|machine| !machine.forms.iter().any(stores) && !machine.opcode.uses_fifo())
        && inst.registers().any(|register| register.write)
}

/// Whether two instructions differ only in where their register operands lie.
fn is_same(wanted: &Inst, given: &Inst) -> bool {
    let same_operand = |(wanted, given): (&Operand, &Operand)| match (wanted, given) {
        (Operand::Register(wanted), Operand::Register(given)) => {
            let place = Place { units: given.place.units, ..wanted.place };
            *wanted == Register { place, ..*given }
        }
        _ => wanted == given,
    };
    let same_kind = match (&wanted.kind, &given.kind) {
        (Kind::LoopEnd { head, .. }, Kind::LoopEnd { head: other, .. }) => head == other,
        (wanted, given) => wanted == given,
    };
    same_kind
        && wanted.operands.len() == given.operands.len()
        && wanted.operands.iter().zip(&given.operands).all(same_operand)
}

fn steps<'a>(original: &'a [Inst], allocated: &'a [Inst]) -> Checked<Vec<Step<'a>>> {
    let pass_over = |skipped: &'a [Inst], steps: &mut Vec<Step<'a>>| {
        steps.extend(skipped.iter().map(Step::Virtual));
        match skipped.iter().find(|inst| !may_be_dropped(inst)) {
            Some(inst) => Err(format!("this has an effect, and is missing: {inst:?}")),
            None => Ok(()),
        }
    };
    let (mut steps, mut next) = (Vec::new(), 0);
    for inst in allocated {
        match inst.origin.map(|origin| origin as usize) {
            _ if repeatable(inst).is_some() => steps.push(Step::Real(inst)),
            None => steps.push(Step::Spill(inst)),
            Some(origin) if origin >= next && is_same(&original[origin], inst) => {
                pass_over(&original[next..origin], &mut steps)?;
                steps.push(Step::Both(&original[origin], inst));
                next = origin + 1;
            }
            Some(_) => return Err(format!("this is changed, repeated or out of order: {inst:?}")),
        }
    }
    pass_over(&original[next..], &mut steps)?;
    Ok(steps)
}

/// The blocks, with the entry first. Each ends with the first step that is no machine instruction.
pub(super) fn blocks<'a>(original: &'a [Inst], allocated: &'a [Inst]) -> Checked<Vec<Block<'a>>> {
    let control = |step: &Step<'a>| match *step {
        Step::Both(_, inst) if inst.as_machine().is_none() => Some(&inst.kind),
        _ => None,
    };
    let steps = steps(original, allocated)?;
    let runs: Vec<&[Step]> = steps.split_inclusive(|step| control(step).is_some()).collect();
    let ends: Vec<Option<&Kind>> = runs.iter().map(|run| run.last().and_then(control)).collect();
    let mut labelled = HashMap::new();
    for (end, next) in ends.iter().zip(1..) {
        match end {
            Some(Kind::Label(label)) => labelled.insert(label, next),
            Some(Kind::LoopStart(info)) => labelled.insert(&info.head, next),
            _ => None,
        };
    }
    let block = |((run, end), next): ((&&[Step<'a>], &Option<&Kind>), usize)| {
        let (onward, to) = ((next, u128::MAX), |label| (labelled[label], u128::MAX));
        let successors = match end {
            Some(Kind::Jump(target)) => vec![to(target)],
            Some(Kind::Branch { target, .. }) => vec![to(target), onward],
            Some(Kind::Table { targets, .. }) => targets.iter().map(to).collect(),
            Some(Kind::LoopEnd { head, live: [between, after] }) => {
                vec![(labelled[head], *between), (next, between & after)]
            }
            Some(Kind::Return) | None => Vec::new(),
            Some(_) => vec![onward],
        };
        Block { steps: run.to_vec(), successors }
    };
    Ok(runs.iter().zip(&ends).zip(1..).map(block).collect())
}
