//! Removes the jumps and labels that structured control flow leaves behind once its copies are gone.

use std::collections::{HashMap, HashSet};

use crate::machine::{Inst, Kind, Label};

pub(super) fn simplify(insts: &mut Vec<Inst>) {
    loop {
        let before = insts.len();
        thread_jumps(insts);
        remove_needless(insts);
        if insts.len() == before {
            return;
        }
    }
}

/// Has a switch whose every arm is one call make that call through its table.
pub(super) fn call_through_tables(insts: &mut Vec<Inst>) {
    for at in (0..insts.len()).rev() {
        let Kind::Table { table, targets } = &insts[at].kind else { continue };
        let arms = targets.iter().collect::<HashSet<_>>().len();
        let end = insts.get(at + 3).map(|jump| &jump.kind);
        let callee = |arm: &[Inst]| match [0, 1, 2].map(|at| &arm[at].kind) {
            [&Kind::Label(label), &Kind::Call { function, .. }, jump @ Kind::Jump(_)]
                if Some(jump) == end =>
            {
                Some((label, Label::Function(function)))
            }
            _ => None,
        };
        let callees: HashMap<Label, Label> =
            insts[at + 1..].chunks_exact(3).take(arms).map_while(callee).collect();
        let functions = targets.iter().map(|target| callees.get(target).copied());
        if let Some(functions) = functions.collect() {
            insts[at].kind = Kind::CallTable { table: *table, functions };
            // The last arm's jump to the end of the switch stays.
            insts.drain(at + 1..at + 3 * arms);
        }
    }
}

/// Sends a branch to a jump straight to that jump's target.
fn thread_jumps(insts: &mut [Inst]) {
    let mut onward: HashMap<Label, Label> = HashMap::new();
    let mut next = None;
    for inst in insts.iter().rev() {
        match inst.kind {
            Kind::Label(label) => onward.extend(next.map(|target| (label, target))),
            Kind::Jump(target) => next = Some(target),
            _ => next = None,
        }
    }
    for inst in insts {
        let targets = match &mut inst.kind {
            Kind::Jump(target) | Kind::Branch { target, .. } => std::slice::from_mut(target),
            Kind::Table { targets, .. } => targets,
            _ => continue,
        };
        targets.iter_mut().for_each(|target| *target = *onward.get(target).unwrap_or(target));
    }
}

fn remove_needless(insts: &mut Vec<Inst>) {
    let used: HashSet<Label> = insts.iter().flat_map(|inst| inst.successors().0).copied().collect();
    let old = std::mem::take(insts);
    let comes_next = |at: usize, target: Label| {
        let mut labels = old[at..].iter().take_while(|inst| matches!(inst.kind, Kind::Label(_)));
        labels.any(|inst| inst.kind == Kind::Label(target))
    };
    for (at, inst) in old.iter().enumerate() {
        let reached = insts.last().is_none_or(|last: &Inst| last.successors().1);
        match (&inst.kind, insts.last_mut().map(|last| &mut last.kind)) {
            (Kind::Label(label), _) if !used.contains(label) => {}
            (Kind::Jump(_), _) if !reached => {}
            (Kind::Jump(target) | Kind::Branch { target, .. }, _)
                if comes_next(at + 1, *target) => {}
            (Kind::Jump(far), Some(Kind::Branch { if_zero, target }))
                if comes_next(at + 1, *target) =>
            {
                (*if_zero, *target) = (!*if_zero, *far);
            }
            _ => insts.push(inst.clone()),
        }
    }
}
