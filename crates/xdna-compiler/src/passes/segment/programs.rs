//! Chooses each stage's core program.

use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;

use crate::error::{Error, Result};
use crate::program::{Program, Programs, Routines};
use crate::script;
use crate::stage::Stage;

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
