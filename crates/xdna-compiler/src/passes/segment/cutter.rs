//! Walks the stages, and starts a command, a segment, a phase or a page wherever it has to.

use std::collections::{BTreeMap, BTreeSet};

use super::acknowledge::{self, Core};
use super::commands::Cost;
use super::pages::Page;
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::ir::schedule::Home;
use crate::ir::schedule::{Buffers, Phase, Ring, Start};
use crate::routines::Routine;
use crate::stage::{Inlet, Stage};

/// The most messages of a column pipe in a stage whose phase may keep tensors on the chip. The memory tile
/// has to count them out then, and to queue them all before any token comes.
const MAX_COUNTED_MESSAGES: usize = 2 * xdna_array::Task::MAX_RUNS as usize;

/// The memory tiles' rings, by route and column.
type TileRings = BTreeMap<(Pipe, u8), Ring>;

#[derive(Default)]
pub(super) struct Cutter {
    /// Whether scripts come down the row pipes.
    paged: bool,
    /// A command starts after so many stages.
    state_stages: usize,
    phases: Vec<Phase>,
    stages: usize,
    /// The stages that start pages.
    page_starts: Vec<usize>,
    page: Page,
    command: Cost,
    /// Those of the last phase.
    rings: TileRings,
    column_use: ColumnUse,
    /// The cores that may still wait for input when the drains so far have finished.
    unproved: BTreeSet<Core>,
}

impl Cutter {
    pub fn new(paged: bool, state_stages: usize) -> Self {
        Self { paged, state_stages, ..Self::default() }
    }

    pub fn add(
        &mut self,
        stage: Stage,
        routines: &[Routine],
        cost: Cost,
        buffers: &mut Buffers,
    ) -> Result<()> {
        let (start, turns_page) = self.start_of(&stage, routines, cost, buffers);
        self.end_stage(start.is_some(), buffers);
        if let Some(start) = start {
            self.phases.push(Phase { start, routines: routines.to_vec(), ..Phase::default() });
            self.rings.clear();
            self.column_use = ColumnUse::default();
        }
        self.column_use = self.column_use.with(&stage, buffers);
        let loads_page = turns_page && self.paged;
        if loads_page {
            self.page_starts.push(self.stages);
            self.unproved.extend(stage.scripts.keys());
        }
        let page = if turns_page { Page::default() } else { std::mem::take(&mut self.page) };
        let overlong = || Error::Internal(format!("{}: the script is too long", stage.name));
        self.page = page.with(&stage, routines, 1).ok_or_else(overlong)?;
        self.rings.extend(rings_of(&stage, loads_page));
        acknowledge::follow(&mut self.unproved, &stage);
        self.phases.last_mut().expect("the first stage starts one").stages.push(stage);
        self.stages += 1;
        Ok(())
    }

    /// The phases, and the stages that start pages.
    pub fn finish(mut self, buffers: &mut Buffers) -> (Vec<Phase>, Vec<usize>) {
        self.end_stage(true, buffers);
        (self.phases, self.page_starts)
    }

    /// Whether a stage starts a phase, and whether it starts a page. It is charged to its command.
    fn start_of(
        &mut self,
        stage: &Stage,
        routines: &[Routine],
        cost: Cost,
        buffers: &Buffers,
    ) -> (Option<Start>, bool) {
        let command = std::mem::replace(&mut self.command, cost);
        let open = self.phases.last().filter(|_| self.stages != self.state_stages);
        let Some((phase, last)) = open.and_then(|p| Some((p, p.stages.last()?))) else {
            return (Some(Start::Command), true);
        };
        let reloads = phase.routines != routines;
        let restarts = reloads || last.rings != stage.rings;
        // The stage before has yet to be acknowledged.
        let turns_page = restarts || self.page.clone().with(stage, routines, 2).is_none();
        let ColumnUse { is_long, reads_results } = self.column_use.with(stage, buffers);
        let needs_barrier = is_long && reads_results || !self.rings_serve(stage, turns_page);
        let Some(command) = command.and(cost, restarts || needs_barrier, reloads) else {
            return (Some(Start::Command), true);
        };
        self.command = command;
        let start =
            if restarts { Some(Start::Segment) } else { needs_barrier.then_some(Start::Barrier) };
        (start, turns_page)
    }

    /// Whether a stage can go on with the rings of the last phase. A page can pass a ring that
    /// would rearrange it only before that ring starts.
    fn rings_serve(&self, stage: &Stage, loads_page: bool) -> bool {
        let stream = Ring::stream(stage.rings.route_words(Pipe::Row));
        rings_of(stage, loads_page).into_iter().all(|(pipe, ring)| {
            let rearranges_page = loads_page && pipe.0 == Pipe::Row && ring != stream;
            !rearranges_page && self.rings.get(&pipe).is_none_or(|running| *running == ring)
        })
    }

    /// Adds the acknowledgements that the last stage needs.
    fn end_stage(&mut self, ends_phase: bool, buffers: &mut Buffers) {
        let Some(Phase { stages, routines, .. }) = self.phases.last_mut() else { return };
        let stage = stages.last_mut().expect("a phase starts with a stage");
        let cores =
            if ends_phase { self.unproved.clone() } else { acknowledge::for_columns(stage) };
        acknowledge::add(stage, &cores, buffers);
        self.page.acknowledge(&cores, routines);
        self.unproved.retain(|core| !cores.contains(core));
    }
}

fn rings_of(stage: &Stage, loads_page: bool) -> TileRings {
    let stream = Ring::stream(stage.rings.route_words(Pipe::Row));
    let paged_rows = stage.scripts.keys().filter(|_| loads_page);
    let mut rings: TileRings =
        paged_rows.map(|&(_, row)| ((Pipe::Row, row), stream.clone())).collect();
    let ring = |(route, line, _)| Some(((route, line), Ring::of(stage, route, line)?));
    rings.extend(stage.feeds().filter_map(ring));
    rings
}

/// What some stages ask of the column pipes.
#[derive(Clone, Copy, Default)]
struct ColumnUse {
    /// Whether one has too many messages to count out.
    is_long: bool,
    /// Whether one reads what another stage wrote, which may then stay in the memory tile.
    reads_results: bool,
}

impl ColumnUse {
    fn with(mut self, stage: &Stage, buffers: &Buffers) -> Self {
        let most = MAX_COUNTED_MESSAGES * stage.rings.route_words(Pipe::Column);
        for feed in stage.columns.values() {
            self.is_long |= feed.inlet == Inlet::Stream && feed.words() > most;
            self.reads_results |=
                feed.regions().any(|region| buffers[region.tensor].home == Home::Temporary);
        }
        self
    }
}
