//! The rules on an artifact's slots and sizes.

use super::{Checked, Violation, ensure};
use crate::artifact::{
    Artifact, Buffer, MAX_BUFFER_BYTES, MAX_CODE_BYTES, MAX_COMMAND_BYTES, MAX_COMMAND_DURATION,
    MAX_COMMANDS, MAX_INDEX_RECORDS, MAX_NAME_BYTES, MAX_RANK, MAX_SETUP_BYTES, MAX_SLOTS, Role,
    Slot,
};
use crate::stream;
use std::collections::BTreeSet;

pub(crate) fn sizes(artifact: &Artifact) -> Result<(), Violation> {
    whole(artifact).map_err(|breach| breach.at("the artifact"))?;
    for (index, each) in artifact.slots.iter().enumerate() {
        slot(each).map_err(|breach| breach.at(format_args!("slot {index}")))?;
    }
    indices(artifact).map_err(|breach| breach.at("the artifact"))
}

fn indices(artifact: &Artifact) -> Checked {
    at_most("ranges of indices", artifact.indices.len(), MAX_INDEX_RECORDS)?;
    at_most("chosen rows", artifact.chosen_rows.len(), MAX_INDEX_RECORDS)?;
    for indices in artifact.indices.iter().chain(artifact.chosen_rows.iter().map(|row| &row.index))
    {
        ensure!(
            indices.are_in(&artifact.slots) && indices.rows > 0,
            Slots,
            "{indices:?} must lie in an input of integers, and have a row to name"
        );
    }
    // So checking a submission reads each input once at most.
    let is_ordered = artifact.indices.is_sorted_by(|a, b| {
        (a.slot, u64::from(a.first) + u64::from(a.count)) <= (b.slot, b.first.into())
    });
    ensure!(is_ordered, Slots, "its ranges of indices overlap, or are out of order");
    for row in &artifact.chosen_rows {
        let is_table =
            matches!(row.table, Buffer::Slot(slot) if usize::from(slot) < artifact.slots.len());
        ensure!(
            (is_table || row.table == Buffer::Constants)
                && row.index.count == 1
                && row.step.is_multiple_of(4),
            Relocation,
            "{row:?} must be of the constants or a slot, by one index, in steps of whole words"
        );
    }
    states(artifact)
}

fn states(artifact: &Artifact) -> Checked {
    let mut named = BTreeSet::new();
    for state in &artifact.states {
        let slot =
            |at: u16, role| artifact.slots.get(usize::from(at)).filter(|slot| slot.role == role);
        let pair = slot(state.input, Role::Input).zip(slot(state.output, Role::Output));
        ensure!(
            pair.is_some_and(|(input, output)| input.bytes() == output.bytes())
                && named.insert(state.input)
                && named.insert(state.output),
            Slots,
            "{state:?} must pair an input and an output of one size, which no other state has"
        );
    }
    let copying = artifact.state_commands as usize;
    ensure!(
        copying == 0 || !artifact.states.is_empty() && copying < artifact.commands.len(),
        Slots,
        "{copying} of its {} commands cannot be those that copy its states",
        artifact.commands.len()
    );
    Ok(())
}

fn at_most(what: &str, count: impl TryInto<u64>, limit: impl TryInto<u64>) -> Checked {
    let (count, limit) =
        (count.try_into().unwrap_or(u64::MAX), limit.try_into().unwrap_or(u64::MAX));
    ensure!(count <= limit, Limit, "it has {count} {what}, and the limit is {limit}");
    Ok(())
}

fn whole(artifact: &Artifact) -> Checked {
    at_most("slots", artifact.slots.len(), MAX_SLOTS)?;
    ensure!(artifact.slots.is_sorted_by_key(|slot| slot.role), Slots, "an input follows an output");
    ensure!(artifact.slots_for(Role::Output).next().is_some(), Slots, "it has no output");
    at_most("bytes of constants", artifact.constants.len(), MAX_BUFFER_BYTES)?;
    at_most("bytes of scratch", artifact.scratch_bytes, MAX_BUFFER_BYTES)?;
    at_most(
        "bytes of set-up",
        artifact.setup.iter().map(stream::size).sum::<usize>(),
        MAX_SETUP_BYTES,
    )?;
    at_most("commands", artifact.commands.len(), MAX_COMMANDS)?;
    ensure!(!artifact.commands.is_empty(), Limit, "it has no command");
    let mut code_bytes = 0;
    for (number, command) in artifact.commands.iter().enumerate() {
        let bytes = command.ops().map(stream::size).sum::<usize>();
        at_most(&format!("bytes in command {number}"), bytes, MAX_COMMAND_BYTES)?;
        code_bytes += bytes;
        let longest_name = command.stages.iter().map(|stage| stage.name.len()).max();
        at_most("bytes in a stage's name", longest_name.unwrap_or(0), MAX_NAME_BYTES)?;
        let estimate = command.estimate();
        ensure!(
            estimate <= MAX_COMMAND_DURATION,
            Limit,
            "command {number} is estimated at {estimate:?}, and the driver's job timeout can be 2 s: \
             split it into commands of at most {MAX_COMMAND_DURATION:?}"
        );
    }
    at_most("bytes of commands", code_bytes, MAX_CODE_BYTES)
}

fn slot(slot: &Slot) -> Checked {
    at_most("bytes in its name", slot.name.len(), MAX_NAME_BYTES)?;
    at_most("dimensions", slot.shape.len(), MAX_RANK)?;
    ensure!(slot.bytes() > 0, Slots, "it is empty");
    at_most("bytes", slot.bytes(), MAX_BUFFER_BYTES)
}
