//! Shows firmware that cores have emptied their pipes.
//!
//! A token shows that only of the cores whose blocks it counts. One that last discarded input, and
//! sent nothing after, may still be waiting for a message. So it sends a word, which nothing reads.

use std::collections::BTreeSet;

use crate::core_memory::{OUT_MESSAGE, Pipe, Rings};
use crate::ir::schedule::Buffers;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Drain, Stage};

/// A core's column and row.
pub(super) type Core = (u8, u8);

/// What a core does to acknowledge.
pub(super) fn step(rings: Rings) -> Step {
    Step::skip(Pipe::Out, rings.least_block().0 * OUT_MESSAGE)
}

/// Ends a stage with a word from each of `cores`.
pub(super) fn add(stage: &mut Stage, cores: &BTreeSet<Core>, buffers: &mut Buffers) {
    let fed = stage.feeds().filter_map(|(.., feed)| feed.last_step());
    let drained = stage.drains.values().flatten().map(|drain| drain.step);
    let last_step = fed.chain(drained).max();
    for in_column in Vec::from_iter(cores).chunk_by(|a, b| a.0 == b.0) {
        let column = in_column[0].0;
        stage.drains.entry(column).or_default().push(Drain {
            step: last_step.map_or(0, |step| step + 1),
            block_words: stage.rings.least_block().1 / 4,
            takes: in_column.iter().map(|&&(_, row)| (row, Pattern::run(0, 1))).collect(),
            regions: vec![buffers.sink(column, in_column.len())],
        });
    }
    let step = step(stage.rings);
    cores.iter().for_each(|&core| stage.scripts.entry(core).or_default().push(step.clone()));
}

/// Updates the cores that may still wait for input after the drains so far, for one more stage.
pub(super) fn follow(unproved: &mut BTreeSet<Core>, stage: &Stage) {
    for &core in stage.scripts.keys() {
        if is_proved(stage, core) {
            unproved.remove(&core);
        } else if stage.feeds_of(core).next().is_some() {
            unproved.insert(core);
        }
    }
}

/// Whether a stage leaves any core unproved.
pub(super) fn may_be_needed(stage: &Stage) -> bool {
    let mut unproved = BTreeSet::new();
    follow(&mut unproved, stage);
    !unproved.is_empty()
}

/// One core of each fed column in which no drain shows that the pipe has been emptied.
pub(super) fn for_columns(stage: &Stage) -> BTreeSet<Core> {
    let proved =
        |column| stage.scripts.keys().any(|&core| core.0 == column && is_proved(stage, core));
    stage.columns.keys().filter(|&&column| !proved(column)).map(|&column| (column, 0)).collect()
}

/// Whether the core sends a block after it has opened the last message of each input.
fn is_proved(stage: &Stage, core: Core) -> bool {
    let sends = |drain: &&Drain| drain.takes.iter().any(|take| take.0 == core.1);
    let Some(last) = stage.drains.get(&core.0).and_then(|drains| drains.iter().rfind(sends)) else {
        return false;
    };
    stage.feeds_of(core).all(|(route, feed)| {
        let pipe = stage.rings.across(route);
        let (passed_over, _) = last_passes(&stage.scripts[&core], pipe);
        feed.last_step() <= Some(last.step) && passed_over < stage.rings.message(pipe)
    })
}

/// The bytes of `pipe` that a script passes when all that it has left to do is to pass input, and
/// whether that is the whole script.
fn last_passes(steps: &[Step], pipe: Pipe) -> (usize, bool) {
    let mut total = 0;
    for step in steps.iter().rev() {
        match (step, step.as_pass()) {
            (Step::Repeat(0, _), _) => {}
            (Step::Repeat(runs, body), _) => match last_passes(body, pipe) {
                (bytes, true) => total += *runs as usize * bytes,
                (bytes, false) => return (total + bytes, false),
            },
            (_, None | Some((Pipe::Out, ..))) => return (total, false),
            (_, Some((passed, _, bytes))) if passed == pipe => total += bytes,
            _ => {}
        }
    }
    (total, true)
}
