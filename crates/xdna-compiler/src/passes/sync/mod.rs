//! Orders firmware's work: it queues each task as early as it can, and waits only where it must.
//!
//! A task waits for room in its channel's queue, for descriptors, and for the tasks of earlier
//! stages that touch the same DDR. Firmware runs the stream in order, so a wait holds back all that
//! follows. It is safe to wait for the blocker that ends first: whatever that needs is queued.

pub(crate) mod forecast;
mod queue;

use std::collections::BTreeMap;
use std::ops::Range;
use xdna_array::artifact::{Buffer, ChosenRow};

use xdna_array::{QUEUE_DEPTH, TileKind};

use self::forecast::Forecast;
use self::queue::{Placed, Queue};
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::ir::schedule::{Action, Dma, End, Schedule, Task, Time, Transfer};

pub(crate) fn run(schedule: &mut Schedule) -> Result<()> {
    for phase in &mut schedule.phases {
        let durations = phase.stages.iter().map(|stage| schedule.buffers.cycles(stage)).collect();
        let mut firmware =
            Firmware::new(&phase.tasks, &schedule.chosen_rows, Forecast::new(durations));
        firmware.queue_all()?;
        firmware.wait_for_all();
        phase.firmware = firmware.actions;
    }
    Ok(())
}

struct Firmware<'a> {
    tasks: &'a [Task],
    /// For each task, the DDR that it may touch.
    reaches: Vec<Vec<Reach>>,
    queues: Vec<Queue>,
    /// For each task, its queue and its place there.
    places: Vec<(usize, usize)>,
    /// For each task, its push among the actions. A token costs firmware time, so a push asks for
    /// one only when that turns out to be needed.
    pushes: Vec<Option<usize>>,
    actions: Vec<Action>,
    /// The end of the latest drain that has been waited for.
    drained: Option<Time>,
    forecast: Forecast,
}

impl<'a> Firmware<'a> {
    fn new(tasks: &'a [Task], rows: &[ChosenRow], forecast: Forecast) -> Self {
        let mut by_channel = BTreeMap::new();
        for (number, task) in tasks.iter().enumerate() {
            // A row pipe holds up every column, so those start first.
            let rank = match task.dma {
                Dma::Read(route) => (Dma::Read(Pipe::Column), route != Pipe::Row),
                dma => (dma, true),
            };
            let queue = by_channel.entry((rank, task.column));
            queue.or_insert_with(|| Queue::new(task.dma)).tasks.push(number);
        }
        let queues: Vec<Queue> = by_channel.into_values().collect();
        let mut places = vec![(0, 0); tasks.len()];
        for (number, queue) in queues.iter().enumerate() {
            queue.tasks.iter().enumerate().for_each(|(at, &task)| places[task] = (number, at));
        }
        let pushes = vec![None; tasks.len()];
        let reaches = tasks
            .iter()
            .map(|task| task.transfers.iter().filter_map(|one| reach(one, rows)).collect())
            .collect();
        Self {
            tasks,
            reaches,
            queues,
            places,
            pushes,
            actions: Vec::new(),
            drained: None,
            forecast,
        }
    }

    fn queue_all(&mut self) -> Result<()> {
        while let Some(stage) = self.next_tasks().map(|(_, task)| task.stage).min() {
            self.forecast.reach(stage);
            self.advance(stage, None)?;
            let due = self.next_tasks().filter(|(_, task)| task.stage == stage);
            let blockers: Vec<usize> = due.filter_map(|(queue, _)| queue.blocker).collect();
            if blockers.is_empty() {
                continue;
            }
            let pushed = blockers.into_iter().filter(|&task| self.pushes[task].is_some());
            let first = pushed.min_by_key(|&task| (self.end(task), self.places[task]));
            let mut first = first.ok_or_else(|| stuck(stage))?;
            if matches!(self.tasks[first].dma, Dma::Write | Dma::Read(Pipe::Row)) {
                first = self.work_ahead(stage, first)?;
            }
            if self.tasks[first].dma == Dma::Write {
                self.see_earlier_stages_end(first);
            }
            self.wait(first);
        }
        Ok(())
    }

    /// Uses the time until a task ends on the stages after `stage`. Returns what to wait for: that
    /// task, or one of an earlier stage that holds up such work.
    fn work_ahead(&mut self, stage: usize, awaited: usize) -> Result<usize> {
        let until = self.end(awaited).stage;
        for ahead in 1..=QUEUE_DEPTH {
            self.advance(stage + ahead, Some(until))?;
        }
        let blockers = self.queues.iter().filter_map(|queue| queue.blocker);
        let earlier =
            blockers.filter(|&task| self.end(task).stage < until && !self.has_finished(task));
        let first = earlier.min_by_key(|&task| (self.end(task), self.places[task]));
        Ok(first.filter(|_| self.forecast.is_before(until)).unwrap_or(awaited))
    }

    /// On the way to a drain's token, takes one from each earlier stage that no wait has marked the
    /// end of. They come first anyway, and a profile times stages by them.
    fn see_earlier_stages_end(&mut self, task: usize) {
        let seen = self.drained.map(|time| time.stage);
        let stage = |task: &usize| self.end(*task).stage;
        let by_stage =
            self.queues[self.places[task].0].running().chunk_by(|a, b| stage(a) == stage(b));
        let last = by_stage.map(|tasks| tasks[tasks.len() - 1]);
        let unseen: Vec<usize> =
            last.filter(|last| seen < Some(stage(last)) && stage(last) < stage(&task)).collect();
        unseen.into_iter().for_each(|earlier| self.wait(earlier));
    }

    /// Ends the phase. Firmware has nothing else to do, so it sees each stage finish.
    fn wait_for_all(&mut self) {
        let mut last = Vec::new();
        for queue in self.queues.iter().filter(|queue| self.is_shim(queue.tasks[0])) {
            let writes = self.tasks[queue.tasks[0]].dma == Dma::Write;
            let together =
                |&a: &usize, &b: &usize| !writes || self.end(a).stage == self.end(b).stage;
            last.extend(queue.running().chunk_by(together).map(|tasks| tasks[tasks.len() - 1]));
        }
        last.sort_by_key(|&task| (self.end(task).stage, self.places[task]));
        last.into_iter().for_each(|task| self.wait(task));
    }

    fn next_tasks(&self) -> impl Iterator<Item = (&Queue, &'a Task)> {
        self.queues.iter().filter_map(|queue| Some((queue, &self.tasks[queue.next()?])))
    }

    /// Queues what it can up to a stage, a task of each channel in turn so that none waits long for
    /// its first. With `until`, it stops when that stage is forecast to end.
    fn advance(&mut self, stage: usize, until: Option<usize>) -> Result<()> {
        let mut progress = true;
        while std::mem::take(&mut progress) {
            for number in 0..self.queues.len() {
                let queue = &self.queues[number];
                let is_due = |&task: &usize| self.tasks[task].stage <= stage;
                if until.is_none_or(|until| self.forecast.is_before(until))
                    && queue.blocker.is_none_or(|blocker| self.has_finished(blocker))
                    && let Some(task) = queue.next().filter(is_due)
                {
                    self.queues[number].blocker = self.try_push(number, task)?;
                    progress |= self.queues[number].blocker.is_none();
                }
            }
        }
        Ok(())
    }

    /// Writes a task's descriptors and pushes it, or goes as far as it can and names its blocker.
    fn try_push(&mut self, number: usize, task: usize) -> Result<Option<usize>> {
        let whole = &self.tasks[task];
        while self.queues[number].running().first().is_some_and(|&task| self.has_finished(task)) {
            self.queues[number].finished += 1;
        }
        self.prepare(number, task);
        let queue = &self.queues[number];
        let Some(chain) = queue.prepared.as_ref().filter(|_| !queue.is_full()) else {
            let oldest = queue.running().first().and_then(|&oldest| self.witness(oldest));
            return oldest.map(Some).ok_or_else(|| stuck(whole.stage));
        };
        let after = whole.after.and_then(|after| self.witness(after));
        let needs = after.into_iter().filter(|&task| !self.has_finished(task));
        let blocker = needs.chain(self.hazards(task)).min_by_key(|&task| self.end(task));
        if blocker.is_none() {
            self.pushes[task] = Some(self.actions.len());
            self.act(Action::Push { task, descriptor: chain[0], token: false });
            let queue = &mut self.queues[number];
            (queue.pushed, queue.prepared) = (queue.pushed + 1, None);
        }
        Ok(blocker)
    }

    /// Writes the descriptors of a queue's next task, if they are free and do not hold it yet.
    fn prepare(&mut self, number: usize, task: usize) {
        if self.queues[number].prepared.is_none() {
            self.queues[number].prepared = match self.queues[number].place(&self.tasks[task]) {
                Some(Placed::New(descriptors)) => {
                    self.act(Action::Write { task, descriptors: descriptors.clone() });
                    Some(descriptors)
                }
                Some(Placed::Known(descriptors)) => Some(descriptors),
                None => None,
            };
        }
    }

    /// Of each other channel, the last unfinished task of an earlier stage that writes what this
    /// one touches, or reads what it writes.
    fn hazards(&self, number: usize) -> impl Iterator<Item = usize> {
        let task = &self.tasks[number];
        self.queues.iter().filter(|_| task.dma.kind() == TileKind::Shim).filter_map(move |queue| {
            let Task { dma, column, .. } = self.tasks[queue.tasks[0]];
            let writes = dma == Dma::Write || task.dma == Dma::Write;
            if dma.kind() != TileKind::Shim || !writes || (dma, column) == (task.dma, task.column) {
                return None;
            }
            let unfinished = queue.tasks[queue.finished..].iter().copied();
            let earlier = unfinished.take_while(|&other| self.tasks[other].stage < task.stage);
            earlier.filter(|&other| overlap(&self.reaches[other], &self.reaches[number])).last()
        })
    }

    fn wait(&mut self, mut task: usize) {
        let (number, _) = self.places[task];
        if self.tasks[task].dma == Dma::Write {
            self.drained = self.drained.max(Some(self.end(task)));
            self.forecast.wait_for(self.end(task).stage);
        } else {
            // One token covers all the reads that the drains have left behind.
            let running = self.queues[number].running().iter();
            let past = running.filter(|&&later| Some(self.end(later)) <= self.drained);
            task = past.fold(task, |task, &later| task.max(later));
        }
        let push = self.pushes[task].map(|push| &mut self.actions[push]);
        if let Some(Action::Push { token, .. }) = push {
            *token = true;
        }
        self.act(Action::Wait { task });
        self.queues[number].finished = self.places[task].1 + 1;
    }

    fn act(&mut self, action: Action) {
        self.forecast.spend(&action, self.tasks);
        self.actions.push(action);
    }

    /// The shim task whose token shows that a task has finished.
    fn witness(&self, task: usize) -> Option<usize> {
        match self.tasks[task].end {
            End::At(_) => Some(task),
            End::With(witness) => Some(witness),
            End::Phase => None,
        }
    }

    fn has_finished(&self, task: usize) -> bool {
        let place = self.witness(task).map(|witness| self.places[witness]);
        place.is_some_and(|(queue, at)| at < self.queues[queue].finished)
    }

    fn is_shim(&self, task: usize) -> bool {
        self.witness(task) == Some(task)
    }

    fn end(&self, shim_task: usize) -> Time {
        match self.tasks[shim_task].end {
            End::At(time) => time,
            End::With(_) | End::Phase => unreachable!("only shim tasks give tokens"),
        }
    }
}

/// Words of a buffer in DDR.
type Reach = (Buffer, Range<usize>);

/// What a shim's transfer may touch, whichever row is chosen.
fn reach(transfer: &Transfer, rows: &[ChosenRow]) -> Option<Reach> {
    let (buffer, words) = (transfer.buffer?, transfer.extent());
    let row = if let Buffer::Row(number) = buffer { rows.get(usize::from(number)) } else { None };
    Some(row.map_or((buffer, words.clone()), |row| {
        (row.table, words.start..words.end + (row.index.rows as usize - 1) * row.step as usize / 4)
    }))
}

fn overlap(first: &[Reach], second: &[Reach]) -> bool {
    let meet = |a: &Reach, b: &Reach| a.0 == b.0 && a.1.start < b.1.end && b.1.start < a.1.end;
    first.iter().any(|a| second.iter().any(|b| meet(a, b)))
}

fn stuck(stage: usize) -> Error {
    Error::Internal(format!("no token frees the channels for stage {stage} of a phase"))
}
