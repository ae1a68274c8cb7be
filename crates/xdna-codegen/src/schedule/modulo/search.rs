//! Looks for a schedule at one interval.
//!
//! Dependences always hold. Slots, ports, banks and registers are cells of one table, with a column for each cycle of the
//! interval. A greedy pass fills it, and then moves repair the cells that hold two claims. A cell that stays contended grows
//! dearer, which drives the search out of dead ends. The random numbers are seeded, so the result is repeatable.

use super::problem::Problem;
use crate::schedule::trace::BRANCH_CYCLES;
use crate::target::{Bank, UNITS};

const UNPLACED: i32 = i32::MIN;
const FAR: i32 = 1 << 20;
/// The tasks of all attempts at one interval. Many short attempts do better than a few long ones.
const EFFORT: usize = 800;
/// An interval is given up once the fewest conflicts, times the attempts, pass this.
const HOPELESS: i32 = 12;
/// Moves without progress after which an attempt ends, for each task.
const PATIENCE: usize = 6;
/// The same in a loop that runs ahead. That is deep, and short of registers rather than of slots. So there a move also pays
/// for the cycles in which it holds registers, or values would drift apart until none was free.
const DEEP_PATIENCE: usize = 15;
/// The same at an interval that a kernel asks for, and the attempts that it gets.
const ASKED_PATIENCE: usize = 60;
const ASKED_ATTEMPTS: usize = 8;
/// How many cycles of holding a register a conflict is worth, and how many a move may add by chance.
const CONFLICT_WEIGHT: i32 = 4;
const HELD_SLACK: i32 = 2;
/// The most tasks that one move may push along.
const MAX_PUSHED: usize = 24;

pub(super) struct Solution {
    /// The branch issues in its place in the interval.
    pub times: Vec<i32>,
    pub choices: Vec<usize>,
    pub shifts: Vec<i8>,
}

/// The claims on each cell, and what the excess costs.
struct Table {
    interval: i32,
    claims: Vec<u16>,
    prices: Vec<i32>,
    cost: i32,
    conflicts: i32,
    /// The claims on vector registers and accumulators.
    held: i32,
    /// The units that count towards that.
    wide: u128,
}

/// A resource, and the first and the count of the cycles in which it is claimed.
type Run = (u8, i32, i32);

impl Table {
    fn cells(&self, (resource, first, count): Run) -> impl Iterator<Item = usize> + use<> {
        let (interval, row) =
            (self.interval as usize, usize::from(resource) * self.interval as usize);
        let first = first.rem_euclid(self.interval) as usize;
        (first..first + (count as usize).min(interval))
            .map(move |cycle| row + if cycle >= interval { cycle - interval } else { cycle })
    }

    /// The price of the cells of `run` that have at least `claims`.
    fn price(&self, run: Run, claims: u16) -> i32 {
        self.cells(run)
            .filter(|&cell| self.claims[cell] >= claims)
            .map(|cell| self.prices[cell])
            .sum()
    }

    fn change(&mut self, run: Run, sign: i16) {
        if (run.0 as usize) < UNITS && self.wide >> run.0 & 1 == 1 {
            self.held += i32::from(sign) * run.2;
        }
        for cell in self.cells(run) {
            let after = self.claims[cell].wrapping_add_signed(sign);
            if after.max(self.claims[cell]) > 1 {
                self.cost += i32::from(sign) * self.prices[cell];
                self.conflicts += i32::from(sign);
            }
            self.claims[cell] = after;
        }
    }

    /// What a move must not make worse.
    fn score(&self) -> i32 {
        CONFLICT_WEIGHT * self.cost + self.held
    }

    fn raise_prices(&mut self) {
        for (price, &claims) in
            self.prices.iter_mut().zip(&self.claims).filter(|(_, claims)| **claims > 1)
        {
            *price += 1;
            self.cost += i32::from(claims) - 1;
        }
    }
}

/// For each task, its neighbours and the least gap to each.
type Neighbours = Vec<Vec<(usize, i32)>>;

struct Search<'a> {
    problem: &'a Problem,
    /// Predecessors, then successors.
    neighbours: &'a [Neighbours; 2],
    webs_of: &'a [Vec<usize>],
    /// The most cycles from the first task to the last.
    max_span: i32,
    table: Table,
    state: Solution,
    /// The claims of each web, before its shift.
    runs: Vec<Vec<Run>>,
    random: fastrand::Rng,
}

/// A schedule, or else the fewest conflicts that any attempt was left with.
pub(super) fn search(
    problem: &Problem,
    interval: i32,
    max_stages: i32,
    is_asked: bool,
) -> Result<Solution, i32> {
    let count = problem.choices.len();
    let mut neighbours = [vec![Vec::new(); count], vec![Vec::new(); count]];
    for edge in problem.edges.iter().filter(|edge| edge.from != edge.to) {
        let gap = edge.distance - edge.trips * interval;
        neighbours[0][edge.to].push((edge.from, gap));
        neighbours[1][edge.from].push((edge.to, gap));
    }
    let mut webs_of = vec![Vec::new(); count];
    for (at, web) in problem.webs.iter().enumerate() {
        web.lives
            .iter()
            .flat_map(|life| &life.events)
            .for_each(|&(task, _)| webs_of[task].push(at));
    }
    webs_of.iter_mut().for_each(Vec::dedup);

    let mut fewest = i32::MAX;
    let patience = if problem.runs_ahead { DEEP_PATIENCE } else { PATIENCE };
    let (patience, attempts) = match is_asked {
        true => (ASKED_PATIENCE, ASKED_ATTEMPTS),
        false => (patience, (EFFORT * PATIENCE / (count * patience)).clamp(2, 16)),
    };
    for attempt in 0..attempts as i32 {
        let cells = problem.resources * interval as usize;
        let mut search = Search {
            problem,
            neighbours: &neighbours,
            webs_of: &webs_of,
            max_span: max_stages * interval - 1,
            table: Table {
                interval,
                claims: vec![0; cells],
                prices: vec![1; cells],
                cost: 0,
                conflicts: 0,
                held: 0,
                wide: if problem.runs_ahead {
                    Bank::Vector.units() | Bank::Accumulator.units()
                } else {
                    0
                },
            },
            state: Solution {
                times: vec![UNPLACED; count],
                choices: vec![0; count],
                shifts: vec![0; problem.webs.len()],
            },
            runs: vec![Vec::new(); problem.webs.len()],
            random: fastrand::Rng::with_seed(attempt as u64),
        };
        search.place_greedily(attempt % 2 == 1, attempt > 1);
        let conflicts = search.repair(patience * count);
        if conflicts == 0
            && let Some(solution) = search.finish()
        {
            return Ok(solution);
        }
        fewest = fewest.min(conflicts);
        if !is_asked && fewest > HOPELESS / (attempt + 1) {
            break;
        }
    }
    Err(fewest)
}

impl<'a> Search<'a> {
    fn task_runs(&self, task: usize, choice: usize) -> impl Iterator<Item = Run> + use<'a> {
        let time = self.state.times[task];
        let claims = if time == UNPLACED { &[][..] } else { &self.problem.choices[task][choice] };
        claims.iter().map(move |&(resource, cycle)| (resource, time + i32::from(cycle), 1))
    }

    fn task_price(&self, task: usize, choice: usize, claims: u16) -> i32 {
        self.task_runs(task, choice).map(|run| self.table.price(run, claims)).sum()
    }

    fn web_price(&self, web: usize, shift: i8, claims: u16) -> i32 {
        self.runs[web]
            .iter()
            .map(|&(unit, first, count)| {
                self.table.price((unit.wrapping_add_signed(shift), first, count), claims)
            })
            .sum()
    }

    fn claim_task(&mut self, task: usize, sign: i16) {
        self.task_runs(task, self.state.choices[task]).for_each(|run| self.table.change(run, sign));
    }

    fn claim_web(&mut self, web: usize, sign: i16) {
        for &(unit, first, count) in &self.runs[web] {
            self.table
                .change((unit.wrapping_add_signed(self.state.shifts[web]), first, count), sign);
        }
    }

    fn measure_web(&mut self, web: usize) {
        self.runs[web].clear();
        for life in &self.problem.webs[web].lives {
            let placed = life.events.iter().filter(|(task, _)| self.state.times[*task] != UNPLACED);
            let cycles = placed.map(|&(task, after)| self.state.times[task] + after);
            let (first, last) = cycles
                .fold((FAR, -FAR), |(first, last), cycle| (first.min(cycle), last.max(cycle)));
            self.runs[web].extend((first <= last).then_some((life.unit, first, last - first + 1)));
        }
    }

    /// The cheapest of `count` options, trying `first` first and stopping at one that is free.
    fn cheapest(count: usize, first: usize, price: impl Fn(usize) -> i32) -> usize {
        let mut best = (i32::MAX, first);
        for option in (first..count).chain(0..first) {
            let price = if count == 1 { 0 } else { price(option) };
            if price < best.0 {
                best = (price, option);
            }
            if price == 0 {
                break;
            }
        }
        best.1
    }

    /// Gives `moved` tasks their new times, and then their cheapest choices and registers.
    fn apply(&mut self, moved: &[(usize, i32)], webs: &[usize], shuffle: bool) {
        self.lift(moved, webs);
        for &(task, _) in moved {
            let count = self.problem.choices[task].len();
            let first = if shuffle { self.random.usize(..count) } else { 0 };
            self.state.choices[task] =
                Self::cheapest(count, first, |choice| self.task_price(task, choice, 1));
            self.claim_task(task, 1);
        }
        for &web in webs {
            let shifts = &self.problem.webs[web].shifts;
            if self.web_price(web, self.state.shifts[web], 1) > 0 {
                let first = if shuffle { self.random.usize(..shifts.len()) } else { 0 };
                self.state.shifts[web] = shifts
                    [Self::cheapest(shifts.len(), first, |at| self.web_price(web, shifts[at], 1))];
            }
            self.claim_web(web, 1);
        }
    }

    /// Withdraws the claims of these tasks and webs, and changes the times.
    fn lift(&mut self, moved: &[(usize, i32)], webs: &[usize]) {
        for &(task, time) in moved {
            self.claim_task(task, -1);
            self.state.times[task] = time;
        }
        for &web in webs {
            self.claim_web(web, -1);
            self.measure_web(web);
        }
    }

    /// Places each task next to those placed before it, which keeps values short-lived.
    ///
    /// Going backwards, each is as late as its users allow; going forwards, as early as its inputs do.
    fn place_greedily(&mut self, forwards: bool, shuffle: bool) {
        let count = self.state.times.len();
        // The least time of each task, then the greatest. The trip grows away from time 0.
        let window = if forwards { [0, self.max_span] } else { [-self.max_span, 0] };
        let mut bounds = window.map(|bound| vec![bound; count]);
        self.tighten(&mut bounds, 0..count);
        for (task, late) in self.greedy_order(forwards) {
            let (least, greatest) = (bounds[0][task], bounds[1][task]);
            let (start, step) = if late { (greatest, -1) } else { (least, 1) };
            let times =
                (0..self.table.interval.min(greatest - least + 1)).map(|at| start + at * step);
            let (webs, base) = (&self.webs_of[task], self.table.cost);
            let mut best = (i32::MAX, start);
            for time in times {
                self.apply(&[(task, time)], webs, shuffle);
                if self.table.cost < best.0 {
                    best = (self.table.cost, time);
                }
                if self.table.cost <= base {
                    break;
                }
            }
            self.apply(&[(task, best.1)], webs, shuffle);
            (bounds[0][task], bounds[1][task]) = (best.1, best.1);
            self.tighten(&mut bounds, task..task + 1);
        }
    }

    /// Passes the bounds of the `changed` tasks on to the others.
    fn tighten(&self, bounds: &mut [Vec<i32>; 2], changed: std::ops::Range<usize>) {
        for (side, sign) in [(0, 1), (1, -1)] {
            let mut changed: Vec<usize> = changed.clone().collect();
            if side == 0 {
                changed.reverse();
            }
            while let Some(from) = changed.pop() {
                for &(to, gap) in &self.neighbours[1 - side][from] {
                    let bound = bounds[side][from] + sign * gap;
                    if sign * bound > sign * bounds[side][to] {
                        bounds[side][to] = bound;
                        changed.push(to);
                    }
                }
            }
        }
    }

    /// Each task, with whether it goes as late as it can.
    fn greedy_order(&self, forwards: bool) -> Vec<(usize, bool)> {
        let count = self.state.times.len();
        if !forwards {
            // Masks wait for their vectors and then go early, since scalar registers are plentiful.
            let is_mask = |task: &usize| self.problem.makes_mask[*task];
            let others = (0..count).rev().filter(|task| !is_mask(task)).map(|task| (task, true));
            return others.chain((0..count).filter(is_mask).map(|task| (task, false))).collect();
        }
        // A task with no input waits for its first user, and then goes just before it.
        let inputs = |task: usize| {
            self.neighbours[0][task]
                .iter()
                .filter(move |&&(from, gap)| from < task && gap > 0)
                .map(|edge| edge.0)
        };
        let is_source = |task: usize| {
            !self.webs_of[task].is_empty()
                && inputs(task).all(|from| {
                    self.webs_of[from].iter().all(|web| !self.webs_of[task].contains(web))
                })
        };
        let mut order: Vec<(usize, bool)> = Vec::new();
        let mut listed = vec![false; count];
        for task in (0..count).filter(|&task| !is_source(task)).chain(0..count) {
            for (next, late) in [(task, false)]
                .into_iter()
                .chain(inputs(task).filter(|&from| is_source(from)).map(|from| (from, true)))
            {
                order.extend((!std::mem::replace(&mut listed[next], true)).then_some((next, late)));
            }
        }
        order
    }

    /// `task` at `time`, and every task that must then move too, unless those are too many.
    fn push(&self, task: usize, time: i32) -> Option<Vec<(usize, i32)>> {
        let (side, sign) = if time > self.state.times[task] { (1, 1) } else { (0, -1) };
        let (mut moved, mut changed) = (vec![(task, time)], vec![0]);
        while let Some(at) = changed.pop() {
            let (from, time) = moved[at];
            for &(to, gap) in &self.neighbours[side][from] {
                let bound = time + sign * gap;
                if sign * bound <= sign * self.state.times[to] {
                    continue;
                }
                let at = moved.iter().position(|&(task, _)| task == to).unwrap_or(moved.len());
                if at == MAX_PUSHED {
                    return None;
                } else if at == moved.len() {
                    moved.push((to, bound));
                    changed.push(at);
                } else if sign * bound > sign * moved[at].1 {
                    moved[at].1 = bound;
                    changed.push(at);
                }
            }
        }
        Some(moved)
    }

    /// The tasks whose claims, or whose values' claims, are contended.
    fn culprits(&self) -> Vec<usize> {
        let tasks = (0..self.state.times.len())
            .filter(|&task| self.task_price(task, self.state.choices[task], 2) > 0);
        let webs =
            (0..self.runs.len()).filter(|&web| self.web_price(web, self.state.shifts[web], 2) > 0);
        let mut users: Vec<usize> = webs
            .flat_map(|web| &self.problem.webs[web].lives)
            .flat_map(|life| &life.events)
            .map(|event| event.0)
            .collect();
        users.extend(tasks);
        users.sort_unstable();
        users.dedup();
        users
    }

    /// The first and the last time, leaving out the branch.
    fn extent(&self) -> (i32, i32) {
        let times = &self.state.times[..self.state.times.len() - 1];
        (times.iter().min().copied().unwrap_or(0), times.iter().max().copied().unwrap_or(0))
    }

    /// Moves `task` to `time`, and takes that back unless `keep` likes the outcome.
    fn try_move(&mut self, task: usize, time: i32, keep: impl Fn(&Self) -> bool) -> bool {
        let Some(moved) = self.push(task, time) else { return false };
        let mut webs: Vec<usize> =
            moved.iter().flat_map(|&(task, _)| &self.webs_of[task]).copied().collect();
        webs.sort_unstable();
        webs.dedup();
        let times: Vec<(usize, i32)> =
            moved.iter().map(|&(task, _)| (task, self.state.times[task])).collect();
        let choices: Vec<usize> = moved.iter().map(|&(task, _)| self.state.choices[task]).collect();
        let shifts: Vec<i8> = webs.iter().map(|&web| self.state.shifts[web]).collect();
        self.apply(&moved, &webs, true);
        if keep(self) {
            return true;
        }
        self.lift(&times, &webs);
        for (&(task, _), choice) in times.iter().zip(choices) {
            self.state.choices[task] = choice;
            self.claim_task(task, 1);
        }
        for (&web, shift) in webs.iter().zip(shifts) {
            self.state.shifts[web] = shift;
            self.claim_web(web, 1);
        }
        false
    }

    /// Gives the fewest conflicts that it saw.
    fn repair(&mut self, patience: usize) -> i32 {
        let (mut fewest, mut stale) = (self.table.conflicts, 0);
        while self.table.conflicts > 0 && stale < patience {
            let (culprits, before) = (self.culprits(), self.table.cost);
            for _ in 0..culprits.len().clamp(4, 24) {
                let task = culprits[self.random.usize(..culprits.len())];
                let reach = if self.random.u8(..4) == 0 { self.table.interval.min(12) } else { 2 };
                let time = self.state.times[task] + self.random.i32(-reach..=reach);
                let slack =
                    if self.problem.runs_ahead { self.random.i32(0..=HELD_SLACK) } else { 0 };
                let score = self.table.score() + slack;
                self.try_move(task, time, |this| {
                    let (first, last) = this.extent();
                    this.table.score() <= score && last - first <= this.max_span
                });
                stale += 1;
                if self.table.conflicts < fewest {
                    (fewest, stale) = (self.table.conflicts, 0);
                }
                if fewest == 0 {
                    return 0;
                }
            }
            if self.table.cost >= before {
                self.table.raise_prices();
            }
        }
        fewest
    }

    /// Draws the ends of the trip together, and starts the kernel where that gives the fewest stages.
    fn finish(mut self) -> Option<Solution> {
        let (interval, branch) = (self.table.interval, self.state.times.len() - 1);
        for (late, sign) in [(false, 1), (true, -1)] {
            let mut failed = false;
            while !failed {
                let (first, last) = self.extent();
                let edge = if late { last } else { first };
                let Some(task) = (0..branch).find(|&task| self.state.times[task] == edge) else {
                    break;
                };
                let inside = |this: &Self| {
                    this.table.conflicts == 0 && this.extent().0 >= first && this.extent().1 <= last
                };
                failed = !(1..=interval.min(last - first))
                    .any(|step| self.try_move(task, edge + sign * step, inside));
            }
        }
        let (first, last) = self.extent();
        let start = if self.problem.runs_ahead {
            first - (first - self.state.times[branch] - BRANCH_CYCLES).rem_euclid(interval)
        } else {
            (0..interval).map(|lead| first - lead).find(|start| {
                self.try_move(branch, start + interval - BRANCH_CYCLES, |this| {
                    this.table.conflicts == 0
                })
            })?
        };
        // The code that overlaps the prologue and the epilogue has most use for the slots of the later choices.
        for task in (0..branch).chain(0..branch) {
            self.apply(&[(task, self.state.times[task])], &[], false);
        }
        self.state.times.iter_mut().for_each(|time| *time -= start);
        (last - start <= self.max_span).then_some(self.state)
    }
}
