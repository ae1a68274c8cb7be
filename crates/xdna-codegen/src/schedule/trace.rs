//! List scheduling of straight code, around the fixed epilogue of one pipelined loop and the fixed prologue of the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use xdna_isa::{DELAY_SLOTS, Instr, Slot};

use super::task::{Choice, Task};
use crate::Error;
use crate::machine::Label;

/// The cycles from a branch to its target.
pub(super) const BRANCH_CYCLES: i32 = DELAY_SLOTS as i32 + 1;
/// No instruction is in flight for longer.
pub(super) const LONGEST_FLIGHT: i32 = 12;

/// The instructions of one cycle, each with the label that its last operand stands for.
pub(crate) type Issue = Vec<(Instr, Option<Label>)>;

/// A task whose cycle is settled. It issues as its first choice.
pub(super) type Timed = (i32, Task);

/// What ends a trace. Times count from its end.
#[derive(Default)]
pub(super) struct Exit {
    /// A branch, a prologue, or the first pass of a kernel.
    pub fixed: Vec<Timed>,
    /// How long after the end other instructions may still be in flight.
    pub grace: i32,
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    /// What is in flight at the start, and the epilogue that follows. Times count from the start.
    pub entry: Vec<Timed>,
    /// In sequential order.
    pub tasks: Vec<Task>,
}

/// The resources taken in each cycle, from two flights before the start.
#[derive(Clone, Default)]
struct Scoreboard(Vec<u128>);

impl Scoreboard {
    fn fits(&self, time: i32, choice: &Choice) -> bool {
        let cycles = self.0.iter().skip((time + 2 * LONGEST_FLIGHT) as usize);
        cycles.zip(choice.resources).all(|(taken, wanted)| taken & wanted == 0)
    }

    /// Takes the resources if they are free, and frees them if this choice took them.
    fn toggle(&mut self, time: i32, choice: &Choice) {
        let first = (time + 2 * LONGEST_FLIGHT) as usize;
        self.0.resize(self.0.len().max(first + choice.resources.len()), 0);
        self.0[first..]
            .iter_mut()
            .zip(choice.resources)
            .for_each(|(taken, wanted)| *taken ^= wanted);
    }
}

/// The constraints on one free task.
#[derive(Default)]
struct Bounds {
    successors: Vec<(usize, i32)>,
    predecessors: usize,
    earliest: i32,
    /// It issues at least this long before the end.
    tail: i32,
}

impl Trace {
    pub fn is_empty(&self) -> bool {
        self.entry.is_empty() && self.tasks.is_empty()
    }

    /// Gives the length, and every task that issues before its end. With `serial`, tasks issue one by one, in order.
    pub fn schedule(mut self, exit: &Exit, serial: bool) -> Result<(i32, Vec<Timed>), Error> {
        self.entry.retain(|(time, _)| *time >= -LONGEST_FLIGHT);
        let bounds = self.bounds(exit, serial);
        let order = priority_order(&bounds, |at| bounds[at].tail);
        let mut board = Scoreboard::default();
        self.entry.iter().for_each(|(time, task)| board.toggle(*time, &task.choices[0]));

        let unhindered = self.place(&bounds, &order, board.clone(), serial);
        let mut least = unhindered
            .iter()
            .zip(&bounds)
            .map(|((time, _), bounds)| time + bounds.tail)
            .max()
            .unwrap_or(0);
        least = exit.fixed.iter().map(|(time, _)| -time).fold(least, i32::max);
        least = self
            .entry
            .iter()
            .map(|(time, task)| time + own_tail(task, exit, false))
            .fold(least, i32::max);

        for length in least..least + 64 * LONGEST_FLIGHT {
            let mut board = board.clone();
            if !exit.fixed.iter().all(|(time, task)| board.fits(length + time, &task.choices[0])) {
                continue;
            }
            exit.fixed
                .iter()
                .for_each(|(time, task)| board.toggle(length + time, &task.choices[0]));
            let in_time = |placed: &[(i32, usize)]| {
                placed.iter().zip(&bounds).all(|((time, _), bounds)| time + bounds.tail <= length)
            };
            let mut placed = self.place(&bounds, &order, board.clone(), serial);
            if !in_time(&placed) && exit.grace > 0 {
                // A prologue fills slots, which makes some tasks more urgent than their dependences say.
                let latest = self.latest(&bounds, &order, board.clone(), length);
                placed =
                    self.place(&bounds, &priority_order(&bounds, |at| -latest[at]), board, serial);
            }
            if in_time(&placed) {
                let free = self.tasks.into_iter().zip(placed).map(|(mut task, (time, choice))| {
                    task.choices.swap(0, choice);
                    (time, task)
                });
                let fixed = exit
                    .fixed
                    .iter()
                    .filter(|(time, _)| *time < 0)
                    .map(|(time, task)| (length + time, task.clone()));
                return Ok((length, self.entry.into_iter().chain(free).chain(fixed).collect()));
            }
        }
        Err(Error::Internal("straight code has no schedule".into()))
    }

    fn bounds(&self, exit: &Exit, serial: bool) -> Vec<Bounds> {
        let mut bounds: Vec<Bounds> = self.tasks.iter().map(|_| Bounds::default()).collect();
        for (at, task) in self.tasks.iter().enumerate().rev() {
            let after_entry = self
                .entry
                .iter()
                .filter_map(|(time, earlier)| Some(time + earlier.distance_to(task)?));
            bounds[at].earliest = after_entry.fold(0, i32::max);
            bounds[at].tail = own_tail(task, exit, serial);
            for (next, later) in self.tasks.iter().enumerate().skip(at + 1) {
                let in_order = (serial && next == at + 1).then_some(1);
                if let Some(distance) = task.distance_to(later).max(in_order) {
                    bounds[at].successors.push((next, distance));
                    bounds[at].tail = bounds[at].tail.max(distance + bounds[next].tail);
                    bounds[next].predecessors += 1;
                }
            }
        }
        bounds
    }

    /// Puts each task, in `order`, in the first cycle that has room for it. Gives each one's cycle and choice.
    fn place(
        &self,
        bounds: &[Bounds],
        order: &[usize],
        mut board: Scoreboard,
        serial: bool,
    ) -> Vec<(i32, usize)> {
        let mut placed: Vec<(i32, usize)> =
            bounds.iter().map(|bounds| (bounds.earliest, 0)).collect();
        for &at in order {
            let choices =
                &self.tasks[at].choices[..if serial { 1 } else { self.tasks[at].choices.len() }];
            let mut time = placed[at].0;
            let choice = loop {
                match choices.iter().position(|choice| board.fits(time, choice)) {
                    Some(choice) => break choice,
                    None => time += 1,
                }
            };
            board.toggle(time, &choices[choice]);
            placed[at] = (time, choice);
            bounds[at]
                .successors
                .iter()
                .for_each(|&(next, distance)| placed[next].0 = placed[next].0.max(time + distance));
        }
        placed
    }

    /// The last cycle that has room for each task, going backwards from the end at `length`.
    fn latest(
        &self,
        bounds: &[Bounds],
        order: &[usize],
        mut board: Scoreboard,
        length: i32,
    ) -> Vec<i32> {
        let mut times = vec![0; bounds.len()];
        for &at in order.iter().rev() {
            let before =
                bounds[at].successors.iter().map(|&(next, distance)| times[next] - distance);
            let limit = before.fold(length - bounds[at].tail, i32::min);
            let room = |time| {
                Some((time, self.tasks[at].choices.iter().find(|choice| board.fits(time, choice))?))
            };
            let found = (0..=limit).rev().find_map(room);
            times[at] = found.map_or(limit.min(0), |(time, _)| time);
            found.into_iter().for_each(|(time, choice)| board.toggle(time, choice));
        }
        times
    }
}

/// Moves each task of a prologue to its next choice where that is free, which leaves the busier slots to the code around.
pub(super) fn prefer_first_choices(fixed: &mut [Timed]) {
    let start = fixed.iter().map(|(time, _)| *time).min().unwrap_or(0);
    let mut board = Scoreboard::default();
    fixed.iter().for_each(|(time, task)| board.toggle(time - start, &task.choices[0]));
    for (time, task) in fixed.iter_mut().filter(|(time, task)| *time < 0 && task.choices.len() > 1)
    {
        board.toggle(*time - start, &task.choices[0]);
        // The branch of a nest needs the scalar slot.
        if task.choices[1].instr.form().slot() != Slot::Alu
            && board.fits(*time - start, &task.choices[1])
        {
            task.choices.swap(0, 1);
        }
        board.toggle(*time - start, &task.choices[0]);
    }
}

/// How long before the end `task` must issue, for the sake of the exit alone.
fn own_tail(task: &Task, exit: &Exit, serial: bool) -> i32 {
    let before =
        |(time, later): &Timed| Some(task.distance_to(later).max(serial.then_some(1))? - time);
    exit.fixed.iter().filter_map(before).fold(1.max(task.duration() - exit.grace), i32::max)
}

/// An order that respects the dependences, and otherwise takes the most urgent task first.
fn priority_order(bounds: &[Bounds], urgency: impl Fn(usize) -> i32) -> Vec<usize> {
    let mut waiting: Vec<usize> = bounds.iter().map(|bounds| bounds.predecessors).collect();
    let key = |at: usize| (urgency(at), Reverse(at));
    let mut ready: BinaryHeap<_> =
        (0..bounds.len()).filter(|&at| waiting[at] == 0).map(key).collect();
    let mut order = Vec::new();
    while let Some((_, Reverse(at))) = ready.pop() {
        order.push(at);
        for &(next, _) in &bounds[at].successors {
            waiting[next] -= 1;
            ready.extend((waiting[next] == 0).then(|| key(next)));
        }
    }
    order
}

/// The bundles of `length` cycles.
pub(super) fn issues(length: i32, tasks: &[Timed]) -> Vec<Issue> {
    let mut issues = vec![Issue::new(); length as usize];
    for (time, task) in tasks.iter().filter(|(time, _)| *time >= 0) {
        issues[*time as usize].push((task.choices[0].instr, task.label));
    }
    issues
}
