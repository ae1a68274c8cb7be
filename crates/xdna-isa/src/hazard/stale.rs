//! Decides whether a read that gets a register's old value can have meant to.

use std::collections::{HashMap, HashSet};

use super::flow::Node;
use super::pipeline::{EarlyRead, REACH};
use super::{Findings, HazardKind, Rules};
use crate::{Timing, Units};

pub(super) fn check(graph: &[Node], early_reads: &[EarlyRead], findings: &mut Findings) {
    let mut contexts: HashMap<u32, Vec<usize>> = HashMap::new();
    for (index, node) in graph.iter().enumerate() {
        contexts.entry(node.site.address).or_default().push(index);
    }
    let written = written_before(graph, findings);
    for read in early_reads {
        let (from, (address, reader)) = (graph[read.node].site.address, read.reader);
        let (writers, readers) = (&contexts[&from], &contexts[&address]);
        if !findings.spend((writers.len() + readers.len()) as u32) {
            return;
        }
        // A compare mask or a counter is a by-product, which may well go unread.
        let is_result = read.write.operand == Some(0);
        let reason = if findings.rules >= Rules::Sequential {
            "it gets the old value"
        } else if readers.iter().all(|&node| !written[node].holds_older_value(read))
            && !is_overtaken(&graph[readers[0]], read)
        {
            "there is no older value to get"
        } else if is_result && !is_read(graph, writers, read, findings) {
            "nothing reads the new value"
        } else {
            continue;
        };
        let EarlyRead { writer, write, distance, needed, .. } = read;
        let message = format_args!(
            "`{reader}` issues {distance} after `{writer}` at {from:#x}: {} takes {needed}, and {reason}",
            write.reg
        );
        findings.add(address, HazardKind::EarlyRead, message);
    }
}

/// Whether the reader's own bundle writes the register in time for it.
fn is_overtaken(node: &Node, read: &EarlyRead) -> bool {
    let mut writes = node.site.accesses(true).filter(|(_, _, units)| units.intersects(read.units));
    writes.any(|(instr, write, _)| {
        *instr != read.reader.1 && Timing::distance(write.timing, read.timing) <= 0
    })
}

/// The units that some path has written at least once, and at least twice.
#[derive(Clone, Copy, Default, PartialEq)]
struct Written {
    once: Units,
    twice: Units,
}

impl Written {
    const ALL: Written = Written { once: Units::ALL, twice: Units::ALL };

    /// Whether anything but the write in flight has given the register a value. A narrow operation reads a wide register
    /// for the sake of one part, so any part counts.
    fn holds_older_value(&self, read: &EarlyRead) -> bool {
        self.twice.intersects(read.units) || self.once.intersects(read.other_units)
    }
}

fn written_before(graph: &[Node], findings: &mut Findings) -> Vec<Written> {
    let mut before = vec![Written::default(); graph.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        if !findings.spend(graph.len() as u32) {
            return vec![Written::ALL; graph.len()];
        }
        for (index, node) in graph.iter().enumerate() {
            let mut after = if node.escapes { Written::ALL } else { before[index] };
            for (_, _, units) in node.site.accesses(true) {
                after =
                    Written { once: after.once | units, twice: after.twice | (after.once & units) };
            }
            for &next in &node.next {
                let joined = Written {
                    once: before[next].once | after.once,
                    twice: before[next].twice | after.twice,
                };
                changed |= next <= index && joined != before[next];
                before[next] = joined;
            }
        }
    }
    before
}

/// A place on a path from a write: how long ago that was, and the age and timing of a later write that replaces it.
type Cursor = (usize, i32, Option<(i32, Timing)>);

/// Whether any path from any of `writers` can read the value that `read` missed.
fn is_read(graph: &[Node], writers: &[usize], read: &EarlyRead, findings: &mut Findings) -> bool {
    // Using any part of a result gives it a purpose.
    let (write, result) = (read.write.timing, read.write.reg.units());
    let mut pending: Vec<Cursor> = writers.iter().map(|&node| (node, 0, None)).collect();
    let mut seen = HashSet::new();
    while let Some((index, age, mut replacement)) = pending.pop() {
        let node = &graph[index];
        let sees = |timing| {
            age >= Timing::distance(write, timing)
                && replacement.is_none_or(|(age, later)| age < Timing::distance(later, timing))
        };
        let mut reads = node.site.accesses(false).filter(|(_, _, units)| units.intersects(result));
        if reads.any(|(_, access, _)| sees(access.timing)) || node.escapes || !findings.spend(1) {
            return true;
        }
        let lands_later = |timing: Timing| age + i32::from(timing.stage) > write.stage.into();
        let mut writes = node.site.accesses(true).filter(|&(_, access, units)| {
            (result - units).is_empty() && lands_later(access.timing)
        });
        replacement =
            replacement.or_else(|| writes.next().map(|(_, access, _)| (0, access.timing)));
        if replacement.is_none_or(|(age, later)| age < later.stage.into()) {
            let older = replacement.map(|(age, timing)| (age + 1, timing));
            pending.extend(
                node.next
                    .iter()
                    .map(|&next| (next, REACH.min(age + 1), older))
                    .filter(|&cursor| seen.insert(cursor)),
            );
        }
    }
    false
}
