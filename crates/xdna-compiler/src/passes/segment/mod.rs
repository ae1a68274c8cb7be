//! Cuts the stages into phases, and completes the cores' scripts.
//!
//! Cores are restarted only for another program or other rings. If all scripts fit their memory,
//! the set-up holds them. Otherwise they come a page at a time, down the row pipes.

mod acknowledge;
mod commands;
mod pages;
mod programs;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use self::commands::Cost;
use self::pages::Page;
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::ir::schedule::{Area, Buffers, Phase, Ring, Schedule, Start};
use crate::program::{Program, Programs, Routines};
use crate::script::{self, LOAD_PAGE, Step};
use crate::stage::{Inlet, Stage};

/// The most messages of a column pipe in a stage that shares its phase. The memory tile may have to
/// count them out, and to queue them all before any token comes.
const MAX_COUNTED_MESSAGES: usize = 2 * xdna_array::Task::MAX_RUNS as usize;

pub(crate) fn run(schedule: &mut Schedule, programs: &mut Programs) -> Result<()> {
    let mut stages: Vec<Stage> = schedule.phases.drain(..).flat_map(|phase| phase.stages).collect();
    let area = Area::of(stages.iter());
    for stage in &mut stages {
        discard_unused_input(stage, area)?;
    }
    let buffers = &mut schedule.buffers;
    let costs: Vec<Cost> = stages.iter().map(|s| Cost::of(s, buffers)).collect::<Result<_>>()?;
    let resident = resident_program(&stages, &costs, programs)?;
    let assigned = match &resident {
        Some(program) => vec![program.clone(); stages.len()],
        None => programs::assign(&stages, &["pass", LOAD_PAGE].map(Into::into).into(), programs)?,
    };
    let mut cutter = Cutter { paged: resident.is_none(), ..Cutter::default() };
    for ((stage, program), cost) in stages.into_iter().zip(assigned).zip(costs) {
        cutter.add(stage, &program, cost, buffers)?;
    }
    cutter.end_stage(true, buffers);
    schedule.phases = cutter.phases;
    for (number, &first) in cutter.page_starts.iter().enumerate() {
        let end = cutter.page_starts.get(number + 1).copied();
        let phases = schedule.phases.iter().enumerate().skip(first.0);
        let stages = phases.flat_map(|(at, phase)| (0..).map(move |s| (at, s)).zip(&phase.stages));
        let stages = stages.skip(first.1).take_while(|&(place, _)| Some(place) != end);
        let stages: Vec<&Stage> = stages.map(|(_, stage)| stage).collect();
        let pages = pages::encode(&stages, &schedule.phases[first.0].routines, area, buffers);
        schedule.phases[first.0].stages[first.1].pages = pages;
    }
    Ok(())
}

/// Has each core discard the padding of its pipes, and one with no work all that they bring, which
/// would hold up the others.
fn discard_unused_input(stage: &mut Stage, area: Area) -> Result<()> {
    for core in area.cores() {
        let is_idle = !stage.scripts.contains_key(&core);
        let mut skips = Vec::new();
        for (route, feed) in stage.feeds_of(core) {
            let unused = if is_idle { feed.delivered() } else { 0 };
            let words = unused + feed.padding(stage.rings.route_words(route));
            skips.extend((words > 0).then(|| Step::skip(stage.rings.across(route), 4 * words)));
        }
        if is_idle && skips.len() > 1 {
            return Err(Error::Internal(format!("{}: two pipes feed an idle core", stage.name)));
        }
        stage.scripts.entry(core).or_default().extend(skips);
    }
    Ok(())
}

/// The program for all stages, if the cores can run them from one start and one page.
fn resident_program(
    stages: &[Stage],
    costs: &[Cost],
    programs: &mut Programs,
) -> Result<Option<Rc<Program>>> {
    let mut costs = costs.iter().copied();
    let first = costs.next().unwrap_or_default();
    if costs.try_fold(first, |sum, cost| sum.and(cost, true, false)).is_none()
        || stages.windows(2).any(|pair| pair[0].rings != pair[1].rings)
    {
        return Ok(None);
    }
    let mut common = Routines::new();
    if stages.iter().any(acknowledge::may_be_needed) {
        script::routines(&[acknowledge::step()], &mut common);
    }
    let needs = stages.iter().fold(common.clone(), |needs, stage| programs::needs(stage, &needs));
    let routines = Vec::from_iter(needs.iter().cloned());
    let page = stages.iter().try_fold(Page::default(), |page, stage| {
        let mut page = page.with(stage, &routines, 2)?;
        if !common.is_empty() {
            page.acknowledge(&stage.scripts.keys().copied().collect(), &routines);
        }
        Some(page)
    });
    if page.is_none() { Ok(None) } else { programs.compile(&needs) }
}

/// Takes the stages in order.
#[derive(Default)]
struct Cutter {
    /// Whether scripts come down the row pipes.
    paged: bool,
    phases: Vec<Phase>,
    /// The phase and the stage at which each page starts.
    page_starts: Vec<(usize, usize)>,
    page: Page,
    command: Cost,
    /// The rings of the last phase, by route and column.
    rings: BTreeMap<(Pipe, u8), Ring>,
    /// The cores that may still wait for input when the last phase's drains have finished.
    unproved: BTreeSet<acknowledge::Core>,
}

impl Cutter {
    fn add(
        &mut self,
        stage: Stage,
        program: &Program,
        cost: Cost,
        buffers: &mut Buffers,
    ) -> Result<()> {
        let routines = &program.routines;
        let last = self.phases.last().and_then(|phase| Some((phase, phase.stages.last()?)));
        let reloads = last.is_none_or(|(phase, _)| phase.routines != *routines);
        let restarts = reloads || last.is_none_or(|(_, last)| last.rings != stage.rings);
        // The stage before has yet to be acknowledged.
        let page = if restarts { None } else { self.page.clone().with(&stage, routines, 2) };

        let mut rings = rings_of(&stage);
        let stream = Ring::stream(stage.rings.route_words(Pipe::Row));
        let paged_rows = stage.scripts.keys().filter(|_| self.paged && page.is_none());
        // Pages can pass a ring that would rearrange them only before it starts.
        let mut needs_barrier = false;
        for &(_, row) in paged_rows {
            needs_barrier |= *rings.entry((Pipe::Row, row)).or_insert(stream.clone()) != stream;
        }
        needs_barrier |=
            rings.iter().any(|(key, ring)| self.rings.get(key).is_some_and(|r| r != ring));
        needs_barrier |= is_long(&stage) || last.is_some_and(|(_, last)| is_long(last));

        let command = last.and_then(|_| self.command.and(cost, restarts || needs_barrier, reloads));
        self.command = command.unwrap_or(cost);
        let start = match command {
            None => Some(Start::Command),
            _ if restarts => Some(Start::Segment),
            _ => needs_barrier.then_some(Start::Barrier),
        };
        self.end_stage(start.is_some(), buffers);
        if let Some(start) = start {
            self.phases.push(Phase { start, routines: routines.clone(), ..Phase::default() });
            self.rings.clear();
        }
        let number = self.phases.len() - 1;
        let phase = &mut self.phases[number];
        if page.is_none() || start == Some(Start::Command) {
            self.page = Page::default();
            if self.paged {
                self.page_starts.push((number, phase.stages.len()));
                for &(column, row) in stage.scripts.keys() {
                    self.unproved.insert((column, row));
                    rings.entry((Pipe::Row, row)).or_insert(stream.clone());
                }
            }
        }
        let overlong = || Error::Internal(format!("{}: the script is too long", stage.name));
        self.page =
            std::mem::take(&mut self.page).with(&stage, routines, 1).ok_or_else(overlong)?;
        self.rings.extend(rings);
        acknowledge::follow(&mut self.unproved, &stage);
        phase.stages.push(stage);
        Ok(())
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

fn rings_of(stage: &Stage) -> BTreeMap<(Pipe, u8), Ring> {
    let ring = |(route, line, _)| Some(((route, line), Ring::of(stage, route, line)?));
    stage.feeds().filter_map(ring).collect()
}

fn is_long(stage: &Stage) -> bool {
    let most = MAX_COUNTED_MESSAGES * stage.rings.route_words(Pipe::Column);
    stage.columns.values().any(|feed| feed.inlet == Inlet::Stream && feed.words() > most)
}
