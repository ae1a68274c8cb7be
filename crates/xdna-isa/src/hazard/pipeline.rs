//! Compares each instruction with those that can be in the pipeline at the same time.

use std::collections::HashSet;

use super::flow::{Issued, Node};
use super::{Findings, HazardKind, Rules};
use crate::{Access, Instr, Op, Reg, RegFile, Timing, Units};

/// No rule spans more bundles than this.
pub(super) const REACH: i32 = 10;
/// The stages at which a lock request stalls the core and lets it go on (documented: llvm-aie, `AIEBaseInstrInfo.cpp`).
const LOCK_STALL: i32 = 2;
const LOCK_RESUME: i32 = 8;
/// Bundles from an acquire to a read of what it guards. Fewer raced (measured: Guppy16/strix-halo-maxx, `asmlint.py`).
const ACQUIRE_TO_READ: i32 = 6;

/// A read that issues after a write, and too soon to see it.
pub(super) struct EarlyRead {
    /// The writer's node.
    pub node: usize,
    pub write: Access,
    /// The units that both name, and those that only the reader does.
    pub units: Units,
    pub other_units: Units,
    pub reader: (u32, Instr),
    /// When the reader takes the value.
    pub timing: Timing,
    pub writer: Instr,
    pub distance: i32,
    pub needed: i32,
}

/// Reports the hazards that two instructions make by themselves, and returns the early reads.
pub(super) fn check(graph: &[Node], findings: &mut Findings) -> Vec<EarlyRead> {
    let mut early_reads = Vec::new();
    let mut compared = HashSet::new();
    for (node, first) in graph.iter().enumerate().filter(|(_, node)| !node.site.instrs.is_empty()) {
        let mut frontier = vec![node];
        for distance in 0..=REACH {
            if !findings.spend(frontier.len() as u32) {
                return early_reads;
            }
            for second in frontier.iter().map(|&index| &graph[index].site) {
                if second.instrs.is_empty()
                    || !compared.insert((first.site.address, second.address, distance))
                {
                    continue;
                }
                for (index, earlier) in first.site.instrs.iter().enumerate() {
                    for later in &second.instrs[if distance == 0 { index + 1 } else { 0 }..] {
                        let pair = Pair {
                            earlier,
                            later,
                            distance,
                            from: first.site.address,
                            address: second.address,
                        };
                        pair.check_ports(findings);
                        if findings.rules >= Rules::Strict {
                            pair.check_locks(findings);
                        }
                        pair.check_registers(node, findings, &mut early_reads);
                    }
                }
            }
            frontier = frontier.iter().flat_map(|&index| &graph[index].next).copied().collect();
            frontier.sort_unstable();
            frontier.dedup();
        }
    }
    early_reads
}

struct Pair<'a> {
    earlier: &'a Issued,
    later: &'a Issued,
    distance: i32,
    from: u32,
    address: u32,
}

fn is_lock(instr: &Instr) -> bool {
    matches!(instr.op(), Op::Acquire | Op::Release)
}

/// The first and last stage at which `instr` touches memory.
fn memory_stages(instr: &Instr) -> Option<(i32, i32)> {
    let memory = instr.form().memory()?;
    Some((memory.load.or(memory.store)?.into(), memory.store.or(memory.load)?.into()))
}

impl Pair<'_> {
    fn report(&self, findings: &mut Findings, kind: HazardKind, fault: std::fmt::Arguments) {
        let Pair { earlier, later, distance, from, address } = self;
        findings.add(
            *address,
            kind,
            format_args!(
                "`{}` issues {distance} after `{}` at {from:#x}: {fault}",
                later.instr, earlier.instr
            ),
        );
    }

    fn check_ports(&self, findings: &mut Findings) {
        let ports = self.earlier.ports;
        let ports = if findings.rules >= Rules::Strict { ports } else { ports.without_margins() };
        if let Some(port) = ports.conflict(&self.later.ports, self.distance as usize) {
            let locks = is_lock(&self.earlier.instr) && is_lock(&self.later.instr);
            let kind = if locks { HazardKind::LockSpacing } else { HazardKind::PortConflict };
            self.report(findings, kind, format_args!("both need the {port} port"));
        }
    }

    /// AMD's compiler keeps these distances only within a basic block, and its programs run with less.
    fn check_locks(&self, findings: &mut Findings) {
        let (earlier, later) = (&self.earlier.instr, &self.later.instr);
        let needed = match (memory_stages(earlier), memory_stages(later)) {
            (Some((_, last)), None) if is_lock(later) => last - LOCK_STALL + 1,
            (None, Some((first, _))) if is_lock(earlier) => {
                let reads = later.form().memory().is_some_and(|memory| memory.load.is_some());
                let guarded = earlier.op() == Op::Acquire
                    && reads
                    && !later.operands().contains(&Reg::SP.into());
                if guarded { ACQUIRE_TO_READ } else { LOCK_RESUME - first + 1 }
            }
            _ => return,
        };
        if self.distance < needed {
            self.report(
                findings,
                HazardKind::LockSpacing,
                format_args!("the lock orders the access only from {needed} bundles apart"),
            );
        }
    }

    fn check_registers(
        &self,
        node: usize,
        findings: &mut Findings,
        early_reads: &mut Vec<EarlyRead>,
    ) {
        // Flags accumulate, so their order does not matter.
        let writes = self
            .earlier
            .accesses
            .iter()
            .filter(|(access, _)| access.write && access.reg.file() != RegFile::Status);
        for &(write, written) in writes {
            for &(access, units) in
                self.later.accesses.iter().filter(|(_, units)| units.intersects(written))
            {
                let needed = Timing::distance(write.timing, access.timing);
                if access.write
                    && i32::from(write.timing.stage)
                        == self.distance + i32::from(access.timing.stage)
                {
                    self.report(
                        findings,
                        HazardKind::WriteClash,
                        format_args!("both write {} in the same cycle", access.reg),
                    );
                } else if !access.write && (1..needed).contains(&self.distance) {
                    let (writer, reader) = (self.earlier.instr, (self.address, self.later.instr));
                    early_reads.push(EarlyRead {
                        node,
                        write,
                        units: units & written,
                        other_units: units - written,
                        reader,
                        timing: access.timing,
                        writer,
                        distance: self.distance,
                        needed,
                    });
                }
            }
        }
    }
}
