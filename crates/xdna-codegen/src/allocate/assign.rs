//! Gives each virtual register its units, evicting cheaper ones where there is no room.
//!
//! Values that cross blocks are packed at one end of their bank. Local ones take the register that has been idle longest,
//! which leaves the scheduler few false dependences.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::Policy;
use super::liveness::Liveness;
use crate::Error;
use crate::machine::{Code, Kind, Role, VReg};
use crate::target::{Bank, UNITS, members};

/// How often a register makes way for one that is cheaper but harder to place.
const MAX_COURTESIES: u8 = 3;
/// Positions after which an idle register is as good as any other.
const LONG_IDLE: u32 = 24;
/// Scalars from here on serve masks and the values that callers keep across calls.
const HIGH_SCALARS: u8 = 16;
/// The owner of the ranges that a call overwrites.
const CALLEE: VReg = VReg::CORE;

#[derive(Clone, Default)]
struct Candidate {
    extent: (u32, u32),
    local: bool,
    /// What spilling it costs, for each position that it would free.
    weight: f32,
    allowed: u128,
    /// Registers that it is copied to or from, with how far its own start lies past theirs.
    hints: Vec<(VReg, i32)>,
    courtesies: u8,
    start: Option<u8>,
}

struct Assigner<'a> {
    code: &'a Code,
    liveness: &'a Liveness,
    candidates: Vec<Candidate>,
    spared: u128,
    /// For each unit, the start, end and owner of its busy ranges.
    busy: Vec<BTreeMap<u32, (u32, VReg)>>,
    /// The positions of the first and last instruction of each innermost loop.
    loops: Vec<(u32, u32)>,
}

/// The first unit of each register, or else the registers to spill.
pub(super) fn assign(
    code: &Code,
    liveness: &Liveness,
    policy: Policy,
) -> Result<Result<Vec<u8>, Vec<VReg>>, Error> {
    let loops = code
        .innermost_loops()
        .iter()
        .map(|&(start, end, _)| (2 * start as u32, 2 * end as u32))
        .collect();
    let mut assigner = Assigner {
        code,
        liveness,
        candidates: candidates(code, liveness, policy.reserved | code.fixed_units()),
        spared: policy.spared,
        busy: vec![BTreeMap::new(); UNITS],
        loops,
    };
    for (inst, at) in code.insts.iter().zip(0..) {
        if let Kind::Call { clobbers, .. } = inst.kind {
            members(clobbers).for_each(|unit| {
                _ = assigner.busy[usize::from(unit)].insert(2 * at + 1, (2 * at + 2, CALLEE))
            });
        }
    }
    let needed = |vreg: &VReg| {
        code.vregs[vreg.index()].role != Role::Slot && liveness.extent(*vreg).is_some()
    };
    let mut queue: Vec<VReg> = (0..code.vregs.len() as u32).map(VReg).filter(needed).collect();
    queue.sort_by_key(|vreg| {
        let candidate = &assigner.candidates[vreg.index()];
        let width = if candidate.local { 0 } else { code.vregs[vreg.index()].units };
        (candidate.allowed.count_ones() > 1, candidate.local, Reverse(width), candidate.extent.0)
    });
    let (mut queue, mut spilled) = (VecDeque::from(queue), Vec::new());
    while let Some(vreg) = queue.pop_front() {
        match assigner
            .free_start(vreg)
            .map(|start| (start, Vec::new()))
            .or_else(|| assigner.eviction(vreg))
        {
            Some((start, victims)) => {
                for victim in victims {
                    assigner.vacate(victim);
                    queue.push_front(victim);
                }
                assigner.occupy(vreg, start);
            }
            None if code.vregs[vreg.index()].role == Role::Pinned => {
                let bank = code.vregs[vreg.index()].bank;
                return Err(Error::Invalid(format!(
                    "more values that cannot be spilled are live than {bank:?} registers hold"
                )));
            }
            None => spilled.push(vreg),
        }
    }
    let starts =
        || assigner.candidates.iter().map(|candidate| candidate.start.unwrap_or(0)).collect();
    Ok(if spilled.is_empty() { Ok(starts()) } else { Err(spilled) })
}

fn candidates(code: &Code, liveness: &Liveness, reserved: u128) -> Vec<Candidate> {
    let mut candidates = vec![Candidate::default(); code.vregs.len()];
    for inst in &code.insts {
        for register in inst.registers() {
            candidates[register.place.vreg.index()].weight += 8f32.powi(inst.depth.min(12).into());
        }
        if let Some((a, b)) = inst.as_copy() {
            for (own, other) in [(a, b), (b, a)] {
                candidates[own.vreg.index()]
                    .hints
                    .push((other.vreg, i32::from(other.first) - i32::from(own.first)));
            }
        }
    }
    for ((candidate, allowed), at) in candidates.iter_mut().zip(code.allowed_starts()).zip(0..) {
        let Some(extent) = liveness.extent(VReg(at)) else { continue };
        let lengths = liveness
            .units(VReg(at))
            .iter()
            .map(|ranges| ranges.iter().map(|range| range.1 - range.0).sum::<u32>());
        let pinned = code.vregs[at as usize].role == Role::Pinned;
        candidate.weight = if pinned {
            f32::INFINITY
        } else {
            candidate.weight / lengths.max().unwrap_or(1) as f32
        };
        let allowed = (0..code.vregs[at as usize].units)
            .fold(allowed, |left, unit| left & !(reserved >> unit));
        (candidate.extent, candidate.local, candidate.allowed) =
            (extent, liveness.in_one_block(extent), allowed);
    }
    candidates
}

impl<'a> Assigner<'a> {
    /// The ranges that `vreg` takes if it begins at unit `start`, each with its unit.
    fn footprint(
        &self,
        vreg: VReg,
        start: u8,
    ) -> impl Iterator<Item = (usize, (u32, u32))> + use<'a> {
        let units = self.liveness.units(vreg).iter().zip(usize::from(start)..);
        units.flat_map(|(ranges, unit)| ranges.iter().map(move |&range| (unit, range)))
    }

    fn owners(&self, unit: usize, (start, end): (u32, u32)) -> impl Iterator<Item = VReg> {
        self.busy[unit]
            .range(..end)
            .rev()
            .take_while(move |(_, busy)| busy.0 > start)
            .map(|(_, busy)| busy.1)
    }

    fn rivals(&self, vreg: VReg, start: u8) -> impl Iterator<Item = VReg> {
        self.footprint(vreg, start).flat_map(|(unit, range)| self.owners(unit, range))
    }

    fn occupy(&mut self, vreg: VReg, start: u8) {
        self.candidates[vreg.index()].start = Some(start);
        self.footprint(vreg, start)
            .for_each(|(unit, range)| _ = self.busy[unit].insert(range.0, (range.1, vreg)));
    }

    fn vacate(&mut self, vreg: VReg) {
        let candidate = &mut self.candidates[vreg.index()];
        candidate.courtesies = candidate.courtesies.saturating_add(1);
        if let Some(start) = candidate.start.take() {
            self.footprint(vreg, start)
                .for_each(|(unit, range)| _ = self.busy[unit].remove(&range.0));
        }
    }

    fn free_start(&self, vreg: VReg) -> Option<u8> {
        let candidate = &self.candidates[vreg.index()];
        let is_scalar = self.code.vregs[vreg.index()].bank == Bank::Scalar;
        let within =
            self.loops.iter().find(|range| (range.0..range.1).contains(&candidate.extent.0));
        let free =
            members(candidate.allowed).filter(|&start| self.rivals(vreg, start).next().is_none());
        free.max_by_key(|&start| {
            let agrees = |&(other, past): &(VReg, i32)| {
                self.candidates[other.index()]
                    .start
                    .is_some_and(|other| i32::from(other) + past == start.into())
            };
            let (hinted, low) =
                (candidate.hints.iter().any(agrees), !is_scalar || start < HIGH_SCALARS);
            let is_own = self.spared >> start & 1 == 0;
            if !candidate.local {
                return (hinted, is_own, true, 0, low, start.into());
            }
            // Pipelining cannot rename a value that sits in a gap of one that the loop carries.
            let carried = |unit| {
                within.is_some_and(|&(_, end)| self.owners(unit, (end, end + 1)).next().is_some())
            };
            let renamable = !self.footprint(vreg, start).any(|(unit, _)| carried(unit));
            let idle = self
                .footprint(vreg, start)
                .map(|(unit, range)| self.idle(unit, range))
                .min()
                .unwrap_or(0);
            let enough = if low { LONG_IDLE } else { LONG_IDLE / 3 };
            (hinted, is_own, renamable, idle.min(enough), low, idle)
        })
    }

    /// The distance from a free range to the nearest busy one.
    fn idle(&self, unit: usize, (start, end): (u32, u32)) -> u32 {
        let before = self.busy[unit].range(..start).next_back().map(|(_, busy)| start - busy.0);
        let after = self.busy[unit].range(end..).next().map(|(next, _)| next - end);
        before.into_iter().chain(after).min().unwrap_or(u32::MAX)
    }

    /// The cheapest start that `vreg` may clear, with the registers that are there.
    fn eviction(&self, vreg: VReg) -> Option<(u8, Vec<VReg>)> {
        let own = &self.candidates[vreg.index()];
        let yields = |victim: &VReg| {
            self.candidates.get(victim.index()).is_some_and(|other| {
                let easier = other.allowed.count_ones() > own.allowed.count_ones();
                other.weight < own.weight
                    || easier
                        && other.courtesies < MAX_COURTESIES
                        && (own.local || own.weight.is_infinite())
            })
        };
        let options = members(own.allowed).filter_map(|start| {
            let mut victims: Vec<VReg> = self.rivals(vreg, start).collect();
            victims.sort_unstable();
            victims.dedup();
            let weights = victims.iter().map(|victim| self.candidates[victim.index()].weight);
            victims
                .iter()
                .all(yields)
                .then(|| weights.sum::<f32>())
                .map(|cost| (cost, start, victims))
        });
        options.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, start, victims)| (start, victims))
    }
}
