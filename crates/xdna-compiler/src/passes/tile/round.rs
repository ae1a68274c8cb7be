//! Builds stages a round at a time, for tilings whose tiles differ at their edges.
//!
//! A column's pipe reaches all four of its cores, so each takes its own part and skips the rest. It
//! skips before it computes, since a core that is busy holds the pipe up.
//!
//! Every core must pass its two pipes in the same order, even one with no tile. If it skipped ahead
//! on one, it could wait there for a core that waits for it on the other.

use std::ops::Range;

use xdna_array::CORE_ROWS;

use super::cost::MAX_STAGE_CYCLES;
use super::job::BY_COLUMN;
use super::tiles::joined;
use crate::core_memory::Rings;
use crate::pattern::Pattern;
use crate::script::{self, Step, append_run};
use crate::stage::{Drain, Feed, Fill, Inlet, Region, Stage};

pub(super) const CORES: usize = CORE_ROWS as usize;
/// These keep a stage's stream inside a command.
pub(super) const MAX_STAGE_STEPS: usize = 1024;
const MAX_STAGE_REGIONS: usize = 32 << 10;

/// What one column does in a round. Each step of it ends with at most one block from each core.
#[derive(Default)]
pub(super) struct Round {
    scripts: [Vec<Step>; CORES],
    fills: Vec<Fill>,
    drains: Vec<Drain>,
    step: usize,
    /// What the pipe brings in this step.
    regions: Vec<Region>,
    /// The bytes that it has brought, and that each core has taken or skipped.
    sent: usize,
    passed: [usize; CORES],
}

/// A core's result: its row, the words of its block that count, and where they go.
pub(super) type Block = (usize, Pattern, Region);

impl Round {
    /// Sends a region down the pipe, and returns its bytes' place there.
    pub fn send(&mut self, region: Region) -> Range<usize> {
        let start = self.sent;
        self.sent += 4 * region.pattern.words();
        self.regions.push(region);
        start..self.sent
    }

    /// Has a core take those bytes of the pipe, by `steps`.
    pub fn take(&mut self, row: usize, bytes: Range<usize>, steps: impl IntoIterator<Item = Step>) {
        let skipped = bytes.start - std::mem::replace(&mut self.passed[row], bytes.end);
        self.scripts[row].extend((skipped > 0).then(|| Step::skip(BY_COLUMN, skipped)));
        self.scripts[row].extend(steps);
    }

    /// Has a core take a region, which it shares with the core before if that wanted the same.
    pub fn give(&mut self, row: usize, region: Region, steps: impl IntoIterator<Item = Step>) {
        let start = self.sent.saturating_sub(4 * region.pattern.words());
        let is_shared = self.regions.last() == Some(&region) && self.passed[row] <= start;
        let bytes = if is_shared { start..self.sent } else { self.send(region) };
        self.take(row, bytes, steps);
    }

    /// Adds a step that touches neither pipe, and is quick.
    pub fn prepare(&mut self, row: usize, step: Step) {
        self.scripts[row].push(step);
    }

    /// Has a core skip what is not its own, and then run `steps`.
    pub fn run(&mut self, row: usize, steps: impl IntoIterator<Item = Step>) {
        self.take(row, self.sent..self.sent, steps);
    }

    /// Makes what `build` adds a body of its own, which is stored once however often it comes.
    pub fn body(&mut self, build: impl FnOnce(&mut Self)) {
        let bodies = self.apart(build);
        for (script, body) in self.scripts.iter_mut().zip(bodies) {
            append_run(script, body);
        }
    }

    /// Does what `build` adds `count` times, with its regions `words` further on each time. It must
    /// not end a step.
    pub fn repeat(&mut self, count: usize, words: usize, build: impl FnOnce(&mut Self)) {
        if count == 1 {
            return self.body(build);
        }
        let earlier = std::mem::take(&mut self.regions);
        let bodies = self.apart(build);
        let once = joined(std::mem::replace(&mut self.regions, earlier));
        if let [Region { tensor, pattern }] = &once[..] {
            self.regions
                .push(Region { tensor: *tensor, pattern: pattern.clone().times(count, words) });
        } else {
            for (index, region) in (0..count).flat_map(|index| once.iter().map(move |r| (index, r)))
            {
                let mut region = region.clone();
                region.pattern.offset += index * words;
                self.regions.push(region);
            }
        }
        for (script, body) in self.scripts.iter_mut().zip(bodies) {
            script.push(Step::Repeat(count as u32, body));
        }
    }

    fn apart(&mut self, build: impl FnOnce(&mut Self)) -> [Vec<Step>; CORES] {
        (0..CORES).for_each(|row| self.run(row, []));
        let outer = std::mem::take(&mut self.scripts);
        build(self);
        (0..CORES).for_each(|row| self.run(row, []));
        std::mem::replace(&mut self.scripts, outer)
    }

    /// Ends a step, in which some cores have each sent a block of `block_bytes`.
    pub fn end_step(&mut self, block_bytes: usize, blocks: Vec<Block>) {
        let (takes, regions) =
            blocks.into_iter().map(|(row, valid, region)| ((row as u8, valid), region)).unzip();
        self.end_step_in(block_bytes, takes, regions);
    }

    /// The same, where the words that are taken go to any number of regions.
    pub fn end_step_in(
        &mut self,
        block_bytes: usize,
        takes: Vec<(u8, Pattern)>,
        targets: Vec<Region>,
    ) {
        let (step, regions) = (self.step, joined(std::mem::take(&mut self.regions)));
        self.fills.extend((!regions.is_empty()).then_some(Fill { step, regions }));

        if !takes.is_empty() {
            let (block_words, regions) = (block_bytes / 4, joined(targets));
            self.drains.push(Drain { step, block_words, takes, regions });
        }
        self.step += 1;
    }
}

/// The stages so far.
pub(super) struct Stages {
    done: Vec<Stage>,
    open: Stage,
    /// Those of the open stage.
    steps: usize,
    regions: usize,
}

impl Stages {
    pub fn new(name: &str) -> Self {
        Self {
            done: Vec::new(),
            open: Stage::new(name.into(), Rings::STANDARD),
            steps: 0,
            regions: 0,
        }
    }

    /// Adds a round of each column, with what the rows' pipes bring for it. `None` if its scripts
    /// are too long.
    pub fn add(
        &mut self,
        mut columns: Vec<Round>,
        rows: Vec<(u8, Feed)>,
        cycles: usize,
        macs: u64,
    ) -> Option<()> {
        let steps = columns.iter().map(|round| round.step).max().unwrap_or(0);
        let fills =
            columns.iter().map(|round| &round.fills).chain(rows.iter().map(|row| &row.1.fills));
        let regions: usize = fills.flatten().map(|fill| fill.regions.len()).sum();
        let mut bodies = Vec::new();
        for (column, round) in (0..).zip(&mut columns) {
            (0..CORES).for_each(|row| round.run(row, []));
            bodies.extend(
                (0..)
                    .zip(std::mem::take(&mut round.scripts))
                    .map(|(row, body)| ((column, row), body)),
            );
        }
        let is_full = self.steps + steps > MAX_STAGE_STEPS
            || self.regions + regions > MAX_STAGE_REGIONS
            || self.open.core_cycles as usize + cycles > MAX_STAGE_CYCLES;
        if is_full || !self.holds(&bodies) {
            self.close();
            self.holds(&bodies).then_some(())?;
        }

        let (stage, first) = (&mut self.open, self.steps);
        for (core, body) in bodies {
            append_run(stage.scripts.entry(core).or_default(), body);
        }
        let later = |fills: Vec<Fill>| {
            fills.into_iter().map(|fill| Fill { step: first + fill.step, ..fill })
        };
        for (column, Round { fills, drains, .. }) in (0..).zip(columns) {
            if !fills.is_empty() {
                let empty = || Feed { inlet: Inlet::Stream, fills: Vec::new() };
                stage.columns.entry(column).or_insert_with(empty).fills.extend(later(fills));
            }
            for drain in drains {
                stage
                    .drains
                    .entry(column)
                    .or_default()
                    .push(Drain { step: first + drain.step, ..drain });
            }
        }
        for (row, Feed { inlet, fills }) in rows.into_iter().filter(|row| !row.1.fills.is_empty()) {
            stage
                .rows
                .entry(row)
                .or_insert(Feed { inlet, fills: Vec::new() })
                .fills
                .extend(later(fills));
        }
        stage.core_cycles += cycles as u64;
        stage.macs += macs;
        (self.steps, self.regions) = (first + steps, self.regions + regions);
        Some(())
    }

    /// Whether the open stage's scripts have room for these.
    fn holds(&self, bodies: &[((u8, u8), Vec<Step>)]) -> bool {
        let mut measured = Vec::new();
        bodies.iter().all(|(core, body)| {
            let script = self.open.scripts.get(core).map_or(&[][..], Vec::as_slice);
            let is_known = matches!(script.last(), Some(Step::Repeat(_, last)) if last == body)
                || measured.contains(&(script, body));
            measured.push((script, body));
            is_known
                || script::size(&[script, &[Step::Repeat(1, body.clone())]].concat())
                    <= script::STAGE_BYTES
        })
    }

    fn close(&mut self) {
        let next = Stage::new(self.open.name.clone(), self.open.rings);
        let mut stage = std::mem::replace(&mut self.open, next);
        // `segment` has the cores of an idle row or column discard what comes.
        let takes = stage.drains.values().flatten().flat_map(|drain| &drain.takes);
        let busy_rows: Vec<u8> =
            takes.map(|take| take.0).chain(stage.rows.keys().copied()).collect();
        stage.scripts.retain(|(column, row), _| {
            (stage.drains.contains_key(column) || stage.columns.contains_key(column))
                && busy_rows.contains(row)
        });
        self.done.extend((self.steps > 0).then_some(stage));
        (self.steps, self.regions) = (0, 0);
    }

    pub fn finish(mut self) -> Vec<Stage> {
        self.close();
        self.done
    }
}
