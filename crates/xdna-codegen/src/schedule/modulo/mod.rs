//! Modulo scheduling of an innermost loop, with its local values renamed to suit.
//!
//! A register is taken only from the cycle in which a write lands to the last read, so a load can issue while its register
//! still holds another value. Nothing is renamed between trips: no value lives longer than one interval.

mod check;
mod problem;
mod search;

use std::ops::Range;

use problem::Problem;
use xdna_isa::Op;

use super::Counted;
use super::task::{MAX_STAGES, Task};
use super::trace::{BRANCH_CYCLES, Exit, Timed, prefer_first_choices};
use crate::Error;
use crate::machine::{Inst, Operand};

pub(super) struct Pipeline {
    /// The cycles from one trip to the next.
    pub interval: i32,
    /// How many trips are under way at once.
    pub stages: i32,
    /// The first stages, which also run for trips past the last. That spares their epilogue.
    ahead: i32,
    /// Times count from the start of the trip's first pass through the kernel.
    trip: Vec<Timed>,
    branch: Task,
    epilogue: Vec<Timed>,
}

impl Pipeline {
    /// The fewest trips that it can run: those that take one pass through the kernel.
    pub fn least_trips(&self) -> i32 {
        self.stages - self.ahead
    }

    /// The tasks of those `stages` in one pass through the kernel that starts at cycle `start`.
    fn pass(
        &self,
        start: i32,
        stages: impl std::ops::RangeBounds<i32>,
    ) -> impl Iterator<Item = Timed> {
        let running =
            self.trip.iter().filter(move |(time, _)| stages.contains(&(time / self.interval)));
        running.map(move |(time, task)| (start + time % self.interval, task.clone()))
    }

    fn full_pass(&self, start: i32) -> impl Iterator<Item = Timed> {
        self.pass(start, ..).chain([(start + self.interval - BRANCH_CYCLES, self.branch.clone())])
    }

    pub fn kernel(&self) -> Vec<Timed> {
        self.full_pass(0).collect()
    }

    /// The prologue, with `peeled` whole passes at its end, and the kernel's first pass.
    pub fn entrance(&self, peeled: i32) -> Exit {
        let kernel = self.stages + peeled;
        let prologue =
            (1..kernel).flat_map(|passes| self.pass((passes - kernel) * self.interval, ..passes));
        let mut fixed: Vec<Timed> = prologue.chain(self.full_pass(0)).collect();
        prefer_first_choices(&mut fixed);
        Exit { fixed, grace: self.interval }
    }

    /// The last two passes, which are all that can still be in flight, and the epilogue.
    pub fn aftermath(&self) -> Vec<Timed> {
        self.full_pass(-2 * self.interval)
            .chain(self.full_pass(-self.interval))
            .chain(self.epilogue.clone())
            .collect()
    }
}

/// What the last trips have left to do when the kernel ends, without the results that only a further trip would read.
/// `unfinished` has the next stage of each, from the last trip back.
fn epilogue(
    counted: &Counted,
    trip: &[Timed],
    interval: i32,
    unfinished: Range<i32>,
) -> Vec<Timed> {
    let (mut live, mut epilogue) = (counted.live_after, Vec::new());
    for stage in unfinished {
        for (inst, (time, task)) in counted.body.iter().zip(trip).rev() {
            let time = time - stage * interval;
            let (read, written) = (inst.units(false), inst.units(true));
            let pops = task.op() == Op::FifoPop;
            if time >= 0 && written != 0 && written & live == 0 && !task.stores() && !pops {
                continue;
            }
            live = live & !written | read;
            epilogue.extend((time >= 0).then(|| (time, task.clone())));
        }
    }
    epilogue
}

/// How many of the first stages may run for trips that do not exist.
fn harmless_stages(counted: &Counted, trip: &[Timed], interval: i32) -> i32 {
    let leaves_results = counted.body.iter().any(|inst| inst.units(true) & counted.live_after != 0);
    let stores = trip.iter().filter(|(_, task)| task.stores());
    let first_store = stores.map(|(time, _)| time / interval).min().filter(|_| !leaves_results);
    first_store.unwrap_or(0).min(counted.info.hints.run_ahead as i32)
}

/// Whether some result is read only after the loop. A prologue would write it for nobody, which looks like a hazard.
fn has_last_value(body: &[Inst]) -> bool {
    let before = |live: u128, inst: &Inst| live & !inst.units(true) | inst.units(false);
    let mut live = body.iter().rev().fold(0, before);
    body.iter().rev().any(|inst| {
        let unread = matches!(inst.operands[..], [Operand::Register(result), ..] if result.write && result.place.mask() & live == 0);
        live = before(live, inst);
        unread
    })
}

/// The fastest pipeline found, if it beats `plain_cycles` a trip.
pub(super) fn pipeline(
    counted: &Counted,
    body: Vec<Task>,
    writable: u128,
    plain_cycles: i32,
) -> Result<Option<Pipeline>, Error> {
    if has_last_value(counted.body) {
        return Ok(None);
    }
    let (hints, branch) = (counted.info.hints, counted.repeat()?);
    let max_stages =
        hints.max_stages.min(counted.info.trips.unwrap_or(u32::MAX)).min(MAX_STAGES as u32) as i32;
    let problem = Problem::new(counted, &body, &branch, writable);
    let pays = |interval: i32, stages: i32| {
        let trips = i64::from(counted.info.trips.unwrap_or(u32::MAX));
        10 * (trips + i64::from(stages) - 1) * i64::from(interval)
            <= 9 * trips * i64::from(plain_cycles)
    };
    let mut interval = problem.least_interval(max_stages, plain_cycles).max(hints.interval as i32);
    while pays(interval, 1) {
        match search::search(&problem, interval, max_stages, interval == hints.interval as i32) {
            Ok(solution) => {
                let trip = problem.rename(counted.body, &body, &solution)?;
                let stages = trip.iter().map(|(time, _)| time / interval + 1).max().unwrap_or(1);
                let ahead = harmless_stages(counted, &trip, interval);
                let epilogue = epilogue(counted, &trip, interval, ahead + 1..stages);
                let pipeline = Pipeline { interval, stages, ahead, trip, branch, epilogue };
                check::check(&pipeline, counted, &body, writable).map_err(|problem| {
                    Error::Internal(format!(
                        "the loop at line {} is pipelined wrongly: {problem}",
                        hints.line
                    ))
                })?;
                return Ok(pays(interval, stages).then_some(pipeline));
            }
            // The further from a solution, the longer the stride.
            Err(conflicts) => interval += 1 + (interval / 16).max(conflicts.min(interval) / 10),
        }
    }
    Ok(None)
}
