//! A loop as constraints: distances between tasks, exclusive resources, and values that need registers.

use std::collections::BTreeMap;

use xdna_isa::{Access, Units};

use super::search::Solution;
use crate::Error;
use crate::machine::{Inst, Operand, Register};
use crate::schedule::Counted;
use crate::schedule::task::{FIRST_SLOT, MAX_STAGES, Task, register_distance};
use crate::schedule::trace::{BRANCH_CYCLES, Timed};
use crate::sets::DisjointSets;
use crate::target::{Bank, UNITS, members, units_of};

/// `to`, `trips` trips later, issues at least `distance` cycles after `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Edge {
    pub from: usize,
    pub to: usize,
    pub trips: i32,
    pub distance: i32,
}

/// One value in one unit. It holds the unit from its first event to its last: each is a task, and cycles after its issue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Life {
    pub unit: u8,
    pub events: Vec<(usize, i32)>,
}

/// Operands that must be renamed together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Web {
    pub lives: Vec<Life>,
    /// By how many units it can move.
    pub shifts: Vec<i8>,
    /// Each as a task and the index of an operand.
    operands: Vec<(usize, usize)>,
}

/// The resources of one choice, each with its cycle after the issue. Numbers below [`UNITS`] are registers.
pub(super) type Claims = Vec<(u8, u8)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    /// For each task, the claims of each choice. The last task is the branch.
    pub choices: Vec<Vec<Claims>>,
    pub edges: Vec<Edge>,
    pub webs: Vec<Web>,
    pub resources: usize,
    pub runs_ahead: bool,
    /// Of each task, whether it makes a scalar out of vectors, directly or not.
    pub makes_mask: Vec<bool>,
    /// The interval that the busiest resource needs.
    busiest: i32,
}

/// An access, with its task.
type Event = (usize, Access);

fn register_of(inst: &Inst, access: &Access) -> Option<Register> {
    if let Operand::Register(register) = inst.operands.get(usize::from(access.operand?))? {
        Some(*register)
    } else {
        None
    }
}

impl Problem {
    pub fn new(counted: &Counted, tasks: &[Task], branch: &Task, writable: u128) -> Problem {
        let (insts, live) = (counted.body, counted.live);
        // The accesses of each unit in sequential order. Units that the allocator does not manage come after the others.
        let mut events: Vec<Vec<Event>> = vec![Vec::new(); UNITS + Units::COUNT];
        for (at, task) in tasks.iter().enumerate() {
            for write in [false, true] {
                for (access, units) in
                    task.accesses.iter().filter(|(access, _)| access.write == write)
                {
                    match register_of(&insts[at], access) {
                        Some(register) => members(register.place.mask())
                            .for_each(|unit| events[usize::from(unit)].push((at, *access))),
                        None => {
                            units.iter().for_each(|unit| events[UNITS + unit].push((at, *access)))
                        }
                    }
                }
            }
        }
        let (mut webs, web_of, fixed) = find_webs(insts, tasks, &events[..UNITS], live);
        let mut edges = memory_edges(tasks);
        let runs_ahead = counted.info.hints.run_ahead > 0;
        // A loop that runs ahead needs no epilogue if all its stores are in the branch's pass.
        for (store, _) in
            tasks.iter().enumerate().filter(|(_, task)| runs_ahead && task.has_effect())
        {
            let branch = tasks.len();
            edges.push(Edge { from: store, to: branch, trips: 0, distance: 1 - BRANCH_CYCLES });
            edges.push(Edge { from: branch, to: store, trips: 1, distance: BRANCH_CYCLES });
        }
        for (unit, events) in events.iter().enumerate() {
            if unit >= UNITS || fixed >> unit & 1 == 1 {
                order_accesses(events, &mut edges);
                continue;
            }
            let mut by_web: BTreeMap<usize, Vec<Event>> = BTreeMap::new();
            events.iter().for_each(|event| by_web.entry(web_of(event)).or_default().push(*event));
            for (web, events) in by_web {
                order_accesses(&events, &mut edges);
                let life = |events: &[Event]| Life {
                    unit: unit as u8,
                    events: events.iter().map(held_at).collect(),
                };
                webs.entry(web)
                    .or_default()
                    .lives
                    .extend(events.chunk_by(|_, next| !next.1.write).map(life));
            }
        }
        edges.sort_unstable_by_key(|edge| (edge.from, edge.to, edge.trips, -edge.distance));
        edges.dedup_by_key(|edge| (edge.from, edge.to, edge.trips));

        let mut webs: Vec<Web> = webs.into_values().filter(|web| !web.lives.is_empty()).collect();
        webs.iter_mut().for_each(|web| web.shifts = shifts(web, insts, writable & !fixed));
        let all: Vec<&Task> = tasks.iter().chain([branch]).collect();
        let (choices, resources) = claims(&all);
        let makes_mask = makes_mask(insts);
        Problem { choices, edges, webs, resources, runs_ahead, makes_mask, busiest: busiest(&all) }
    }

    /// The earliest time of each task, if the recurrences fit `interval`.
    fn earliest(&self, interval: i32) -> Option<Vec<i32>> {
        let mut times = vec![0; self.choices.len()];
        for _ in 0..=times.len() {
            let mut changed = false;
            for edge in &self.edges {
                let least = times[edge.from] + edge.distance - edge.trips * interval;
                changed |= least > times[edge.to];
                times[edge.to] = times[edge.to].max(least);
            }
            if !changed {
                return Some(times);
            }
        }
        None
    }

    /// No shorter interval below `limit` can have a schedule.
    pub fn least_interval(&self, max_stages: i32, limit: i32) -> i32 {
        let intervals: Vec<i32> = (self.busiest.max(BRANCH_CYCLES)..limit).collect();
        let fits = |interval| {
            self.earliest(interval)
                .is_some_and(|times| times.iter().all(|&time| time < max_stages * interval))
        };
        intervals
            .get(intervals.partition_point(|&interval| !fits(interval)))
            .copied()
            .unwrap_or(limit)
    }

    /// The tasks of one trip, with the registers and the choices of `solution`.
    pub fn rename(
        &self,
        insts: &[Inst],
        tasks: &[Task],
        solution: &Solution,
    ) -> Result<Vec<Timed>, Error> {
        let mut insts = insts.to_vec();
        for (web, &shift) in self.webs.iter().zip(&solution.shifts) {
            for &(task, operand) in &web.operands {
                if let Operand::Register(register) = &mut insts[task].operands[operand] {
                    register.place.first = register.place.first.wrapping_add_signed(shift);
                }
            }
        }
        let timed = insts.iter().zip(tasks).zip(solution.times.iter().zip(&solution.choices)).map(
            |((inst, old), (&time, &choice))| {
                let mut task = Task::new(inst)?;
                let chosen = task
                    .choices
                    .iter()
                    .position(|new| new.instr.form() == old.choices[choice].instr.form());
                // The choices that are preferred to it stay, for a prologue that has room for them.
                task.choices.truncate(
                    chosen.ok_or_else(|| Error::Internal(format!("renaming broke {inst:?}")))? + 1,
                );
                task.choices.rotate_right(1);
                Ok((time, task))
            },
        );
        timed.collect()
    }
}

/// See [`Problem::makes_mask`]. The last entry is the branch's.
fn makes_mask(insts: &[Inst]) -> Vec<bool> {
    let mut sources = Bank::Vector.units();
    let each = |inst: &Inst| {
        let written = inst.units(true);
        let makes = written != 0
            && written & !Bank::Scalar.units() == 0
            && inst.units(false) & sources != 0;
        sources =
            if makes { sources | written } else { sources & !(written & Bank::Scalar.units()) };
        makes
    };
    insts.iter().map(each).chain([false]).collect()
}

/// The cycle after the issue in which an access needs its register to hold the value.
fn held_at(&(task, access): &Event) -> (usize, i32) {
    // A forwarded read would see a write that lands in its own cycle.
    (
        task,
        i32::from(access.timing.stage) - i32::from(!access.write && access.timing.bypass.is_none()),
    )
}

/// Groups operands into webs. Gives those that can move, the web of an access, and the units of those that cannot.
fn find_webs(
    insts: &[Inst],
    tasks: &[Task],
    events: &[Vec<Event>],
    live: u128,
) -> (BTreeMap<usize, Web>, impl Fn(&Event) -> usize + use<>, u128) {
    const OPERANDS: usize = 8;
    let key = |(task, access): &Event| task * OPERANDS + access.operand.map_or(0, usize::from);
    let mut sets = DisjointSets::new(insts.len() * OPERANDS);
    for pair in events.iter().flat_map(|events| events.windows(2)).filter(|pair| !pair[1].1.write) {
        sets.join(key(&pair[0]), key(&pair[1]));
    }
    for (task, specs) in
        tasks.iter().map(|task| task.choices[0].instr.form().operands()).enumerate()
    {
        for (operand, first) in
            specs.iter().enumerate().filter_map(|(at, spec)| Some((at, spec.tied_to?)))
        {
            sets.join(task * OPERANDS + operand, task * OPERANDS + usize::from(first));
        }
    }
    let roots: Vec<usize> = (0..insts.len() * OPERANDS).map(|operand| sets.find(operand)).collect();
    let (mut webs, mut units) = (BTreeMap::<usize, Web>::new(), BTreeMap::<usize, u128>::new());
    for (task, inst) in insts.iter().enumerate() {
        for (at, operand) in inst.operands.iter().enumerate() {
            if let Operand::Register(register) = operand {
                webs.entry(roots[task * OPERANDS + at]).or_default().operands.push((task, at));
                *units.entry(roots[task * OPERANDS + at]).or_default() |= register.place.mask();
            }
        }
    }
    // A value in a gap of a carried one keeps its place, and so its sequential order with that one.
    let mut fixed = live;
    while let Some(&more) = units.values().find(|&&units| units & fixed != 0 && units & !fixed != 0)
    {
        fixed |= more;
    }
    (webs, move |event: &Event| roots[key(event)], fixed)
}

/// Keeps the accesses of one register in order, within a trip and from one to the next.
fn order_accesses(events: &[Event], edges: &mut Vec<Edge>) {
    for (at, (from, earlier)) in events.iter().enumerate() {
        let later = events[at + 1..]
            .iter()
            .map(|event| (0, event))
            .chain(events.iter().map(|event| (1, event)));
        for (trips, (to, access)) in later {
            let distance = register_distance(earlier, access).filter(|_| trips > 0 || from != to);
            // The hazard checker looks for a value's reader from its writer on, so none issues before it.
            let distance = distance.map(|cycles| if access.write { cycles } else { cycles.max(0) });
            edges.extend(distance.map(|distance| Edge { from: *from, to: *to, trips, distance }));
            if access.write {
                break;
            }
        }
    }
}

fn memory_edges(tasks: &[Task]) -> Vec<Edge> {
    let accesses = || {
        tasks.iter().enumerate().filter(|(_, task)| task.choices[0].instr.form().memory().is_some())
    };
    let mut edges = Vec::new();
    for (from, earlier) in accesses() {
        for (to, later) in accesses() {
            let mut trips = i32::from(to <= from)..=MAX_STAGES;
            edges.extend(trips.find_map(|trips| {
                Some(Edge { from, to, trips, distance: earlier.memory_distance(later, trips)? })
            }));
        }
    }
    edges
}

/// The shifts that keep a web's operands in their classes, and its values in `free` units.
fn shifts(web: &Web, insts: &[Inst], free: u128) -> Vec<i8> {
    let has = |set: u128, unit: u8, shift: i8| {
        unit.checked_add_signed(shift)
            .is_some_and(|unit| unit < UNITS as u8 && set >> unit & 1 == 1)
    };
    let fits = |&shift: &i8| {
        let stays = |&(task, operand): &(usize, usize)| match insts[task].operands[operand] {
            // Upper halves of vector registers are forwarded differently from lower ones.
            Operand::Register(Register { file, .. })
                if Bank::of(file) == Some(Bank::Vector) && shift % 2 != 0 =>
            {
                false
            }
            Operand::Register(register) => {
                has(register.class, register.place.first, shift)
                    && shift % units_of(register.file) as i8 == 0
            }
            _ => true,
        };
        shift == 0
            || web.operands.iter().all(stays)
                && web.lives.iter().all(|life| has(free, life.unit, shift))
    };
    (-31..32).filter(fits).collect()
}

/// Numbers the resources that the tasks can contend for, and lists the claims of each choice.
fn claims(tasks: &[&Task]) -> (Vec<Vec<Claims>>, usize) {
    let (mut once, mut twice) = (0u128, 0u128);
    for task in tasks {
        let wanted = task
            .choices
            .iter()
            .flat_map(|choice| choice.resources)
            .fold(0, |all, wanted| all | wanted);
        let repeated = task
            .choices
            .iter()
            .flat_map(|choice| choice.resources.windows(2))
            .fold(0, |all, pair| all | pair[0] & pair[1]);
        twice |= once & wanted | repeated;
        once |= wanted;
    }
    let number = |bit: u8| (UNITS as u32 + (twice & ((1 << bit) - 1)).count_ones()) as u8;
    let listed = |resources: &[u128]| {
        resources
            .iter()
            .zip(0..)
            .flat_map(|(wanted, cycle)| {
                members(wanted & twice).map(move |bit| (number(bit), cycle))
            })
            .collect()
    };
    let choices = tasks
        .iter()
        .map(|task| task.choices.iter().map(|choice| listed(&choice.resources)).collect());
    (choices.collect(), UNITS + twice.count_ones() as usize)
}

/// The cycles that the busiest resource, or set of interchangeable slots, needs for one trip.
fn busiest(tasks: &[&Task]) -> i32 {
    let unavoidable = |task: &Task, set: u128| {
        let taken = |resources: &[u128]| {
            resources.iter().map(|wanted| (wanted & set).count_ones()).sum::<u32>()
        };
        task.choices.iter().map(|choice| taken(&choice.resources)).min().unwrap_or(0)
    };
    let sets =
        (0..u128::BITS).map(|bit| 1 << bit).chain((1..32).map(|slots: u128| slots << FIRST_SLOT));
    let cycles = sets.map(|set| {
        tasks.iter().map(|task| unavoidable(task, set)).sum::<u32>().div_ceil(set.count_ones())
    });
    cycles.max().unwrap_or(0) as i32
}
