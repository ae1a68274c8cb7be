//! Chooses each stage's core program.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;

use crate::error::{Error, Result};
use crate::program::{Programs, Routines};
use crate::routines::Routine;
use crate::script::{self, Step};
use crate::stage::Stage;

/// About what firmware takes to change a few routines in every core, and later to change them back.
/// Where stages are shorter than that, slower loops cost less.
const RELOAD_CYCLES: u64 = 700_000;

/// A program's routines, in the order of their opcodes.
pub(super) type Opcodes = Rc<[Routine]>;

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
) -> Result<Vec<Opcodes>> {
    let needs: Vec<Routines> = stages.iter().map(|stage| needs(stage, common)).collect();
    let all: Routines = needs.iter().flatten().cloned().collect();
    let cycles: u64 = stages.iter().map(|stage| stage.core_cycles).sum();
    let is_near = programs.bytes(&all)? < 2 * PROGRAM_BYTES as usize;
    if is_near && cycles < RELOAD_CYCLES * stages.len() as u64 && !programs.fit(&all)? {
        programs.shrink(&all, &least_called_first(stages))?;
    }
    let mut runs: Vec<(Routines, usize)> = Vec::new();
    for (stage, more) in stages.iter().zip(needs) {
        if let Some((routines, count)) = runs.last_mut()
            && (more.is_subset(routines) || programs.fit(&(&*routines | &more))?)
        {
            routines.extend(more);
            *count += 1;
        } else if programs.fit(&more)? {
            runs.push((more, 1));
        } else {
            return Err(Error::TooLarge(format!(
                "{}: the core program is larger than {PROGRAM_BYTES} bytes",
                stage.name
            )));
        }
    }
    let shared = worth_sharing(&Vec::from_iter(runs.iter().map(|run| &run.0)), programs)?;
    let each_stage = |(routines, count): &(Routines, usize)| {
        vec![routines.union(&shared).cloned().collect::<Opcodes>(); *count]
    };
    Ok(runs.iter().flat_map(each_stage).collect())
}

/// The routines that every program has room for, the most often loaded first. The set-up holds
/// those, so a change of program writes only the rest.
fn worth_sharing(runs: &[&Routines], programs: &mut Programs) -> Result<Routines> {
    let mut loads: BTreeMap<&Routine, usize> = BTreeMap::new();
    runs.iter().copied().flatten().for_each(|routine| *loads.entry(routine).or_default() += 1);
    let mut order: Vec<&Routine> = loads.keys().copied().collect();
    order.sort_by_key(|routine| Reverse(loads[routine]));
    let (distinct, mut shared) = (BTreeSet::from_iter(runs), Routines::new());
    for routine in order {
        shared.insert(routine.clone());
        for &&routines in distinct.iter().filter(|routines| !routines.contains(routine)) {
            if !programs.fit(&(routines | &shared))? {
                shared.remove(routine);
                break;
            }
        }
    }
    Ok(shared)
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
