//! Proves that every core has emptied its pipes before its segment ends, after which it may be reset.
//!
//! A token proves that only of the cores whose blocks it counts. One that last discarded input, and
//! sent nothing after, may still be waiting for a message. So it sends a word, to scratch.

use std::collections::{BTreeMap, BTreeSet};

use xdna_graph::DType;

use super::segments::Segment;
use crate::core_memory::{OUT_MESSAGE, Pipe};
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Drain, Feed, Inlet, Region, Stage};
use crate::work::Work;

/// The script memory that a core's answer takes.
pub(super) const ANSWER_BYTES: usize = 28;

/// Ends the segment's scripts, and its last stage, with a word from each core that needs it.
pub(super) fn add(segment: &mut Segment, stages: &mut [Stage], work: &mut Work) {
    let mut by_column: BTreeMap<u8, Vec<u8>> = BTreeMap::new();
    for core in unproved(&stages[segment.stages.clone()]) {
        let script = segment.scripts.get_mut(&core).expect("every core has a script");
        script.stage(&[Step::skip(Pipe::Out, OUT_MESSAGE)], &segment.program.routines);
        by_column.entry(core.0).or_default().push(core.1);
    }
    let stage = &mut stages[segment.stages.end - 1];
    let step = stage.drains.values().flatten().map(|drain| drain.step + 1).max().unwrap_or(0);
    for (column, rows) in by_column {
        let tensor = work.tensor("roll call", DType::Int32, &[rows.len()]);
        let regions = vec![Region { tensor, pattern: Pattern::run(0, rows.len()) }];
        let takes = rows.into_iter().map(|row| (row, Pattern::run(0, 1))).collect();
        let drain = Drain { step, block_words: OUT_MESSAGE / 4, takes, regions };
        stage.drains.entry(column).or_default().push(drain);
    }
}

/// The cores that send no block in or after the step of their last input.
fn unproved(stages: &[Stage]) -> BTreeSet<(u8, u8)> {
    let last_step = |feed: Option<&Feed>| {
        let replays = if let Inlet::Slots { replay, .. } = feed?.inlet { replay } else { 1 };
        Some(feed?.fills.last()?.step + replays - 1)
    };
    let mut cores = BTreeSet::new();
    for stage in stages {
        for &(column, row) in stage.scripts.keys() {
            let fed = last_step(stage.columns.get(&column)).max(last_step(stage.rows.get(&row)));
            let sends = |drain: &&Drain| drain.takes.iter().any(|take| take.0 == row);
            let sent = stage.drains.get(&column).and_then(|drains| drains.iter().rfind(sends));
            if fed > sent.map(|drain| drain.step) {
                cores.insert((column, row));
            } else if sent.is_some() {
                cores.remove(&(column, row));
            }
        }
    }
    cores
}
