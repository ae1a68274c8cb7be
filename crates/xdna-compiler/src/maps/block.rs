//! Places an expression's block of rows in a core's memory.

use super::job::Job;
use crate::core_memory::{BANK, FREE, Rings};
use crate::lanes::{Emitted, Expression, VECTOR_BYTES};
use crate::script::Step;

/// The calls for a block of `rows`, if that fits beside a staging area of `staging` bytes.
pub(super) fn emit(expression: &Expression, rows: usize, staging: usize) -> Option<Emitted> {
    let banks = FREE + u32::try_from(staging).ok()?..FREE + 2 * BANK;
    let [_, mut spare] = Rings::STANDARD.spare();
    // `@move_bytes` reads past its source, and the core's memory ends here.
    spare.end -= 2 * VECTOR_BYTES as u32;
    if banks.start > banks.end {
        return None;
    }
    expression.emit(rows, &[banks, spare], &[])
}

/// Has `job` make the calls. They are a body of their own, so jobs that differ only at their edges
/// store them once.
pub(super) fn compute(job: &mut Job, emitted: &Emitted) {
    job.work.push(Step::Repeat(1, emitted.calls.iter().cloned().map(Step::Call).collect()));
    job.cycles += emitted.cycles as usize;
}

/// The greatest of `1..=most` that `fits`, given that the smaller ones mostly do too.
pub(super) fn greatest(most: usize, fits: impl Fn(usize) -> bool) -> Option<usize> {
    if fits(most) {
        return Some(most);
    }
    let (mut good, mut bad) = (0, most);
    while good + 1 < bad {
        let middle = good.midpoint(bad);
        *(if fits(middle) { &mut good } else { &mut bad }) = middle;
    }
    (good > 0).then_some(good)
}
