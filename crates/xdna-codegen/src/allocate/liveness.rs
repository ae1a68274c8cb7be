//! Where each unit of each virtual register is live. Instruction `i` reads at position `2i` and writes at `2i + 1`.

use std::collections::HashMap;

use crate::machine::{Code, Kind, Label, Register, VReg};

/// Disjoint half-open ranges of positions, in ascending order.
pub(super) type Ranges = Vec<(u32, u32)>;

pub(super) fn intersect(a: &Ranges, b: &Ranges) -> bool {
    let (mut a, mut b) = (&a[..], &b[..]);
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        if x.1 <= y.0 {
            a = &a[1..];
        } else if y.1 <= x.0 {
            b = &b[1..];
        } else {
            return true;
        }
    }
    false
}

pub(super) struct Liveness {
    /// Where the units of each register start in `ranges`, and then the total.
    first: Vec<usize>,
    ranges: Vec<Ranges>,
    /// The first instruction of each basic block, and then the total.
    blocks: Vec<usize>,
    /// The instructions that need not run, last first.
    dead: Vec<usize>,
}

impl Liveness {
    /// Removes the instructions whose results nothing reads, and analyses the rest.
    pub fn pruned(code: &mut Code) -> Liveness {
        loop {
            let liveness = Liveness::of(code);
            if liveness.dead.is_empty() {
                return liveness;
            }
            liveness.dead.iter().for_each(|&at| _ = code.insts.remove(at));
        }
    }

    fn of(code: &Code) -> Liveness {
        let mut first = vec![0];
        code.vregs
            .iter()
            .for_each(|data| first.push(first[first.len() - 1] + usize::from(data.units)));
        let (blocks, successors) = basic_blocks(code);
        let mut liveness = Liveness {
            ranges: vec![Vec::new(); first[code.vregs.len()]],
            first,
            blocks,
            dead: Vec::new(),
        };
        let live_out = liveness.solve(code, &successors);
        let mut open_until = vec![0; liveness.ranges.len()];
        for (block, out) in live_out.iter().enumerate().rev() {
            liveness.trace_block(code, block, out, &mut open_until);
        }
        liveness.ranges.iter_mut().for_each(|ranges| ranges.reverse());
        liveness
    }

    fn indices(&self, register: &Register) -> std::ops::Range<usize> {
        let start = self.first[register.place.vreg.index()] + usize::from(register.place.first);
        start..start + usize::from(register.place.units)
    }

    /// The units that are live after each block, as bit sets.
    fn solve(&self, code: &Code, successors: &[Vec<usize>]) -> Vec<Vec<u64>> {
        let empty = vec![0u64; self.ranges.len().div_ceil(64)];
        let (mut live_in, mut live_out) =
            (vec![empty.clone(); successors.len()], vec![empty; successors.len()]);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for block in (0..successors.len()).rev() {
                for &next in &successors[block] {
                    live_out[block]
                        .iter_mut()
                        .zip(&live_in[next])
                        .for_each(|(out, live)| *out |= live);
                }
                let mut live = live_out[block].clone();
                for inst in code.insts[self.blocks[block]..self.blocks[block + 1]].iter().rev() {
                    for unit in inst
                        .registers()
                        .filter(|register| register.write)
                        .flat_map(|register| self.indices(register))
                    {
                        live[unit / 64] &= !(1 << (unit % 64));
                    }
                    for unit in inst
                        .registers()
                        .filter(|register| register.read)
                        .flat_map(|register| self.indices(register))
                    {
                        live[unit / 64] |= 1 << (unit % 64);
                    }
                }
                changed |= live != live_in[block];
                live_in[block] = live;
            }
        }
        live_out
    }

    /// Adds the ranges within one block, last first. `open_until` is zero for a unit that is not live.
    fn trace_block(&mut self, code: &Code, block: usize, live_out: &[u64], open_until: &mut [u32]) {
        let (start, end) = (self.blocks[block], self.blocks[block + 1]);
        let words = live_out.iter().enumerate();
        let mut opened: Vec<usize> = words
            .flat_map(|(at, &word)| {
                crate::target::members(word.into()).map(move |bit| 64 * at + usize::from(bit))
            })
            .collect();
        opened.iter().for_each(|&unit| open_until[unit] = 2 * end as u32);
        for at in (start..end).rev() {
            let position = 2 * at as u32;
            let results = code.insts[at].registers().filter(|register| register.write);
            let needed = results
                .flat_map(|register| self.indices(register))
                .map(|unit| open_until[unit] != 0)
                .max();
            let has_effect = code.insts[at].as_machine().is_none_or(|machine| {
                machine.opcode.uses_fifo() || machine.location.is_some_and(|at| at.store)
            });
            if needed == Some(false) && !has_effect {
                self.dead.push(at);
                continue;
            }
            for register in code.insts[at].registers().filter(|register| register.write) {
                for unit in self.indices(register) {
                    self.prepend(
                        unit,
                        position + 1,
                        std::mem::take(&mut open_until[unit]).max(position + 2),
                    );
                }
            }
            for unit in code.insts[at]
                .registers()
                .filter(|register| register.read)
                .flat_map(|register| self.indices(register))
            {
                if open_until[unit] == 0 {
                    open_until[unit] = position + 1;
                    opened.push(unit);
                }
            }
        }
        for unit in opened {
            if open_until[unit] != 0 {
                self.prepend(unit, 2 * start as u32, std::mem::take(&mut open_until[unit]));
            }
        }
    }

    fn prepend(&mut self, unit: usize, start: u32, end: u32) {
        match self.ranges[unit].last_mut() {
            Some(next) if next.0 <= end => next.0 = start,
            _ => self.ranges[unit].push((start, end)),
        }
    }

    /// The ranges of each unit of `vreg`.
    pub fn units(&self, vreg: VReg) -> &[Ranges] {
        &self.ranges[self.first[vreg.index()]..self.first[vreg.index() + 1]]
    }

    /// Moves the ranges of `from` into `to`, from its unit `offset`.
    pub fn merge(&mut self, from: VReg, to: VReg, offset: u8) {
        for unit in 0..self.units(from).len() {
            let moved = std::mem::take(&mut self.ranges[self.first[from.index()] + unit]);
            let ranges = &mut self.ranges[self.first[to.index()] + usize::from(offset) + unit];
            ranges.extend(moved);
            ranges.sort_unstable();
        }
    }

    /// The first and the end position of `vreg`, unless it is never live.
    pub fn extent(&self, vreg: VReg) -> Option<(u32, u32)> {
        let all = self.units(vreg).iter().flatten();
        all.clone().map(|range| range.0).min().zip(all.map(|range| range.1).max())
    }

    pub fn in_one_block(&self, (start, end): (u32, u32)) -> bool {
        let next = self.blocks.partition_point(|&first| 2 * first as u32 <= start);
        2 * (self.blocks[next - 1] as u32) < start && end < 2 * self.blocks[next] as u32
    }

    pub fn ever_together(&self, a: VReg, b: VReg) -> bool {
        self.units(a).iter().any(|a| self.units(b).iter().any(|b| intersect(a, b)))
    }

    /// The units that are live just before instruction `at`.
    pub fn live_into(&self, at: usize) -> impl Iterator<Item = (VReg, u8)> {
        let covers = move |ranges: &Ranges| {
            ranges.iter().any(|range| (range.0..range.1).contains(&(2 * at as u32)))
        };
        (0..self.first.len() as u32 - 1).map(VReg).flat_map(move |vreg| {
            self.units(vreg)
                .iter()
                .zip(0..)
                .filter(move |(ranges, _)| covers(ranges))
                .map(move |(_, unit)| (vreg, unit))
        })
    }
}

/// The bounds of the basic blocks, and the successors of each.
fn basic_blocks(code: &Code) -> (Vec<usize>, Vec<Vec<usize>>) {
    let mut bounds = vec![0];
    let mut labelled: HashMap<Label, usize> = HashMap::new();
    for (at, inst) in code.insts.iter().enumerate() {
        match inst.kind {
            Kind::Machine(_) | Kind::Entry | Kind::Call { .. } => {}
            Kind::Label(label) => {
                bounds.extend((bounds.last() != Some(&at)).then_some(at));
                labelled.insert(label, bounds.len() - 1);
            }
            Kind::LoopStart(info) => {
                labelled.insert(info.head, bounds.len());
                bounds.push(at + 1);
            }
            _ => bounds.push(at + 1),
        }
    }
    let successors = (1..bounds.len()).map(|next| {
        let (targets, falls) = code.insts[bounds[next] - 1].successors();
        targets.iter().map(|target| labelled[target]).chain(falls.then_some(next)).collect()
    });
    let successors = successors.collect();
    (bounds, successors)
}
