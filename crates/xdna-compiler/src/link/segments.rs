//! Groups stages into segments: runs that the cores get through on one program and one script.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;

use super::roll_call::ANSWER_BYTES;
use super::routes::Area;
use super::traffic::delivered;
use crate::core_memory::{Pipe, Rings, SCRIPT_BYTES};
use crate::error::{Error, Result};
use crate::program::{Program, Programs, Routines};
use crate::script::{self, Encoder, Step};
use crate::stage::Stage;

pub(super) struct Segment {
    pub stages: Range<usize>,
    pub program: Rc<Program>,
    pub rings: Rings,
    /// By column and row.
    pub scripts: BTreeMap<(u8, u8), Encoder>,
}

/// Has each core with no work discard what its pipe brings, which would hold up the others.
pub(super) fn occupy_idle_cores(stage: &mut Stage, area: Area) -> Result<()> {
    for (column, row) in area.cores() {
        let feeds = [(Pipe::Column, stage.columns.get(&column)), (Pipe::Row, stage.rows.get(&row))];
        let skips: Vec<Step> = feeds
            .into_iter()
            .filter_map(|(pipe, feed)| Some(Step::skip(stage.rings.across(pipe), delivered(feed?))))
            .collect();
        if skips.len() > 1 && !stage.scripts.contains_key(&(column, row)) {
            return Err(Error::Internal(format!("{}: two pipes feed an idle core", stage.name)));
        }
        stage.scripts.entry((column, row)).or_insert(skips);
    }
    Ok(())
}

/// `starts_command` says of each stage whether it must begin a segment.
pub(super) fn of(
    stages: &[Stage],
    starts_command: &[bool],
    programs: &mut Programs,
) -> Result<Vec<Segment>> {
    let mut segments: Vec<Segment> = Vec::new();
    for (at, (stage, program)) in stages.iter().zip(assign(stages, programs)?).enumerate() {
        let extended = |mut scripts: BTreeMap<(u8, u8), Encoder>| {
            for (&core, steps) in &stage.scripts {
                scripts.entry(core).or_default().stage(steps, &program.routines);
            }
            scripts
                .values()
                .all(|script| script.bytes() + ANSWER_BYTES <= SCRIPT_BYTES)
                .then_some(scripts)
        };
        if let Some(last) = segments.last_mut().filter(|_| !starts_command[at])
            && Rc::ptr_eq(&last.program, &program)
            && last.rings == stage.rings
            && let Some(scripts) = extended(last.scripts.clone())
        {
            (last.scripts, last.stages.end) = (scripts, at + 1);
            continue;
        }
        let overlong = || Error::Internal(format!("{}: the script is too long", stage.name));
        let scripts = extended(BTreeMap::new()).ok_or_else(overlong)?;
        segments.push(Segment { stages: at..at + 1, program, rings: stage.rings, scripts });
    }
    Ok(segments)
}

/// Each stage's program: one for all if that fits, or else as few changes as a greedy walk finds.
fn assign(stages: &[Stage], programs: &mut Programs) -> Result<Vec<Rc<Program>>> {
    let needs = |stage: &Stage| {
        let mut found = Routines::new();
        stage.scripts.values().for_each(|steps| script::routines(steps, &mut found));
        found
    };
    let needs: Vec<Routines> = stages.iter().map(needs).collect();
    if let Some(program) = programs.compile(&needs.iter().flatten().cloned().collect())? {
        return Ok(vec![program; stages.len()]);
    }
    let mut assigned = Vec::new();
    while let Some(first) = needs.get(assigned.len()) {
        let (mut routines, mut end) = (first.clone(), assigned.len() + 1);
        while let Some(more) = needs.get(end)
            && (more.is_subset(&routines) || programs.fit(&(&routines | more))?)
        {
            routines.extend(more.iter().cloned());
            end += 1;
        }
        let program = programs.compile(&routines)?.ok_or_else(|| {
            Error::TooLarge(format!(
                "{}: the core program is larger than {PROGRAM_BYTES} bytes",
                stages[assigned.len()].name
            ))
        })?;
        assigned.resize(end, program);
    }
    Ok(assigned)
}
