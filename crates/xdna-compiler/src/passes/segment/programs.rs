//! Chooses each stage's core program.

use std::collections::BTreeMap;
use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;

use crate::error::{Error, Result};
use crate::program::{Program, Programs, Routines};
use crate::routines::Routine;
use crate::script::{self, Step};
use crate::stage::Stage;

/// About what firmware takes to load another program into every core. Where stages are shorter than
/// that, slower loops cost less.
const RELOAD_CYCLES: u64 = 700_000;

/// The routines that a stage calls, and `common`.
pub(super) fn needs(stage: &Stage, common: &Routines) -> Routines {
    let mut found = common.clone();
    stage.scripts.values().for_each(|steps| script::routines(steps, &mut found));
    found
}

/// Each stage's program: one for all if that fits, or else as few changes as a greedy walk finds.
/// Each has the `common` routines.
pub(super) fn assign(
    stages: &[Stage],
    common: &Routines,
    programs: &mut Programs,
) -> Result<Vec<Rc<Program>>> {
    let needs: Vec<Routines> = stages.iter().map(|stage| needs(stage, common)).collect();
    let all: Routines = needs.iter().flatten().cloned().collect();
    let cycles: u64 = stages.iter().map(|stage| stage.core_cycles).sum();
    let is_near = programs.bytes(&all)? < 2 * PROGRAM_BYTES as usize;
    if is_near && cycles < RELOAD_CYCLES * stages.len() as u64 && !programs.fit(&all)? {
        programs.shrink(&all, &least_called_first(stages))?;
    }
    if let Some(program) = programs.compile(&all)? {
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

/// The routines, by how often the first core of each stage calls them.
fn least_called_first(stages: &[Stage]) -> Vec<Routine> {
    fn count(steps: &[Step], runs: u64, calls: &mut BTreeMap<Routine, u64>) {
        for step in steps {
            match step {
                Step::Call(call) => *calls.entry(call.routine.clone()).or_default() += runs,
                Step::Repeat(inner, body) => count(body, runs * u64::from(*inner), calls),
            }
        }
    }
    let mut calls = BTreeMap::new();
    stages
        .iter()
        .flat_map(|stage| stage.scripts.values().take(1))
        .for_each(|steps| count(steps, 1, &mut calls));
    let mut routines: Vec<Routine> = calls.keys().cloned().collect();
    routines.sort_by_key(|routine| calls[routine]);
    routines
}
