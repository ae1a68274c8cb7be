//! Merges the two sides of a copy where they are never live together, so that a producer writes straight into its part of a
//! wider register, and a loop updates its values in place.

use std::cmp::Reverse;

use xdna_isa::Op;

use super::liveness::{Liveness, intersect};
use crate::machine::{Code, Inst, Place, Role, VReg};

/// Two places that are best in the same register.
fn affinity(inst: &Inst) -> Option<(Place, Place)> {
    let accumulates =
        matches!(inst.op()?, Op::AccMac | Op::AccMsc | Op::AccAdd | Op::AccSub | Op::AccNeg);
    let mut places = inst.registers().map(|register| register.place);
    if accumulates { places.next().zip(places.next()) } else { inst.as_copy() }
}

pub(super) fn coalesce(code: &mut Code) {
    let mut liveness = Liveness::pruned(code);
    let mut allowed = code.allowed_starts();
    let mut merged: Vec<Option<(VReg, u8)>> = vec![None; code.vregs.len()];
    let resolve = |merged: &[Option<(VReg, u8)>], mut place: Place| {
        while let Some((vreg, offset)) = merged[place.vreg.index()] {
            place = Place { vreg, first: place.first + offset, ..place };
        }
        place
    };

    let mut wanted: Vec<&Inst> =
        code.insts.iter().filter(|inst| affinity(inst).is_some()).collect();
    wanted.sort_by_key(|inst| (Reverse(inst.depth), inst.as_copy().is_none()));
    for (a, b) in wanted.into_iter().filter_map(affinity) {
        let mut pair = [a, b].map(|place| resolve(&merged, place));
        pair.sort_by_key(|place| code.vregs[place.vreg.index()].units);
        let ([small, large], [part, whole]) =
            (pair, pair.map(|place| code.vregs[place.vreg.index()]));
        let Some(offset) =
            large.first.checked_sub(small.first).filter(|offset| offset.is_multiple_of(part.units))
        else {
            continue;
        };
        let starts = allowed[large.vreg.index()] & allowed[small.vreg.index()] >> offset;
        let free = [part.role, whole.role] == [Role::Ordinary; 2]
            && small.vreg != large.vreg
            && starts != 0;
        let mut units =
            liveness.units(small.vreg).iter().zip(&liveness.units(large.vreg)[offset.into()..]);
        if free && !units.any(|(a, b)| intersect(a, b)) {
            liveness.merge(small.vreg, large.vreg, offset);
            allowed[large.vreg.index()] = starts;
            merged[small.vreg.index()] = Some((large.vreg, offset));
        }
    }
    for register in code.insts.iter_mut().flat_map(Inst::registers_mut) {
        register.place = resolve(&merged, register.place);
    }
    code.insts.retain(|inst| inst.as_copy().is_none_or(|(to, from)| to != from));
}
