//! Cuts the stages into phases, and completes the cores' scripts.
//!
//! Cores are restarted only for another program or other rings. If all scripts fit their memory,
//! the set-up holds them. Otherwise they come a page at a time, down the row pipes.

mod acknowledge;
mod commands;
mod cutter;
mod pages;
mod programs;

use self::commands::Cost;
use self::cutter::Cutter;
use self::pages::Page;
use self::programs::Opcodes;
use crate::core_memory::Rings;
use crate::error::{Error, Result};
use crate::ir::schedule::{Area, Schedule};
use crate::program::{Programs, Routines, common_routines};
use crate::script::{self, Step};
use crate::stage::Stage;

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
        None => programs::assign(&stages, &common_routines(), programs)?,
    };
    let mut cutter = Cutter::new(resident.is_none(), schedule.state_stages);
    for ((stage, program), cost) in stages.into_iter().zip(assigned).zip(costs) {
        cutter.add(stage, &program, cost, buffers)?;
    }
    let page_starts;
    (schedule.phases, page_starts) = cutter.finish(buffers);
    pages::add(&mut schedule.phases, &page_starts, area, buffers);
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
) -> Result<Option<Opcodes>> {
    let mut costs = costs.iter().copied();
    let first = costs.next().unwrap_or_default();
    if costs.try_fold(first, |sum, cost| sum.and(cost, true, false)).is_none()
        || stages.windows(2).any(|pair| pair[0].rings != pair[1].rings)
    {
        return Ok(None);
    }
    let mut common = Routines::new();
    if stages.iter().any(acknowledge::may_be_needed) {
        script::routines(&[acknowledge::step(Rings::STANDARD)], &mut common);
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
    Ok((page.is_some() && programs.fit(&needs)?).then(|| routines.into()))
}
