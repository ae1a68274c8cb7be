//! Turns each phase's fills and drains into the tasks of its shims and memory tiles.

pub(crate) mod chains;
mod clock;
mod inlet;
mod merge;
mod outlet;
mod replay;

use std::collections::{BTreeMap, HashMap};

use xdna_array::{COLUMNS, Task as Push, artifact};

use self::chains::{Chain, Link};
use self::inlet::Inlet;
use self::outlet::Outlet;
pub(crate) use self::outlet::{FREE_HALVES, stores};
use crate::core_memory::{Pipe, Rings};
use crate::error::{Error, Result};
use crate::ir::schedule::{Buffers, Dma, End, Home, Lock, Phase, Schedule, Task, Transfer};
use crate::work::Id;

pub(crate) fn run(schedule: &mut Schedule) -> Result<()> {
    for phase in &mut schedule.phases {
        let mut tasks = Tasks::new(&schedule.buffers);
        for column in (0..COLUMNS).filter(|column| phase.tiles.contains_key(column)) {
            add_column(&mut tasks, phase, column)?;
        }
        merge::run(&mut tasks.all);
        (phase.tasks, phase.locks) = (tasks.all, tasks.locks);
    }
    Ok(())
}

fn add_column(tasks: &mut Tasks, phase: &Phase, column: u8) -> Result<()> {
    tasks.column = column;
    tasks.last.clear();
    let mut outlet = Outlet::new(&phase.tiles[&column]);
    let mut inlets = [Pipe::Column, Pipe::Row].map(|route| Inlet::new(phase, route, column));
    for (number, stage) in phase.stages.iter().enumerate() {
        (tasks.stage, tasks.rings) = (number, stage.rings);
        outlet.drain(tasks, stage.drains.get(&column).map_or(&[], Vec::as_slice))?;
        // `segment` has seen to it that the last drain shows the column pipe to be empty.
        let end = tasks.last.get(&Dma::Write).map_or(End::Phase, |&write| End::With(write));
        for inlet in inlets.iter_mut().flatten() {
            inlet.feed(tasks, stage, end)?;
        }
    }
    inlets.into_iter().flatten().try_for_each(|inlet| inlet.finish(tasks))
}

/// Collects a phase's tasks, a column at a time.
struct Tasks<'a> {
    buffers: &'a Buffers,
    all: Vec<Task>,
    locks: Vec<(u8, Lock, u8)>,
    column: u8,
    stage: usize,
    rings: Rings,
    /// The newest task of each of the column's channels.
    last: BTreeMap<Dma, usize>,
    /// For each buffer in the memory tile that nothing has read yet, the task that completes it.
    unread: HashMap<Id, usize>,
}

impl<'a> Tasks<'a> {
    fn new(buffers: &'a Buffers) -> Self {
        let (all, locks, last, unread) = Default::default();
        Self { buffers, all, locks, column: 0, stage: 0, rings: Rings::STANDARD, last, unread }
    }

    /// A task of the current stage.
    fn task(&self, dma: Dma, transfers: Vec<Transfer>, runs: usize, end: End) -> Task {
        let (column, stage) = (self.column, self.stage);
        Task { column, dma, stage, transfers, runs: Some(runs), after: None, end }
    }

    fn chained(&self, dma: Dma, chain: &Chain, end: End) -> Result<Task> {
        let transfers =
            chain.links.iter().map(|link| self.transfer(link)).collect::<Result<_>>()?;
        Ok(self.task(dma, transfers, chain.runs, end))
    }

    fn transfer(&self, link: &Link) -> Result<Transfer> {
        let (buffer, base) = self.address(link.tensor)?;
        let transfer = Transfer::new(link.pattern.at(base + link.pattern.offset));
        Ok(Transfer { buffer, ..transfer.iterating(link.period, link.stride) })
    }

    fn address(&self, id: Id) -> Result<(Option<artifact::Buffer>, usize)> {
        Ok(match self.buffers[id].home {
            Home::Slot(slot) => (Some(artifact::Buffer::Slot(slot)), 0),
            Home::Packed => (Some(artifact::Buffer::Constants), 0),
            Home::Scratch(offset) => (Some(artifact::Buffer::Scratch), offset),
            Home::Row { number, .. } => (Some(artifact::Buffer::Row(number)), 0),
            Home::Tile { offset, .. } => (None, offset),
            Home::Constant(_) | Home::Temporary => return Err(self.misplaced(id)),
        })
    }

    /// The offset of a buffer in the memory tile, and its pair of locks.
    fn in_tile(&self, id: Id) -> Result<(usize, u8)> {
        match self.buffers[id].home {
            Home::Tile { offset, locks, .. } => Ok((offset, locks)),
            _ => Err(self.misplaced(id)),
        }
    }

    fn misplaced(&self, id: Id) -> Error {
        Error::Internal(format!("{:?} is not placed where it is used", self.buffers[id].name))
    }

    fn push(&mut self, task: Task) -> usize {
        self.last.insert(task.dma, self.all.len());
        self.all.push(task);
        self.all.len() - 1
    }

    /// Adds a task as further runs of the channel's last one, if it is that.
    fn extend(&mut self, task: Task) {
        if let Some(last) = self.last.get(&task.dma).map(|&last| &mut self.all[last])
            && let (Some(runs), Some(more)) = (last.runs, task.runs)
            && runs + more <= Push::MAX_RUNS as usize
            && last.transfers.iter().map(|transfer| transfer.after(runs)).eq(task.transfers.clone())
        {
            (last.runs, last.end) = (Some(runs + more), task.end);
        } else {
            self.push(task);
        }
    }

    /// Has a lock of the column hold a value when the phase starts.
    fn set(&mut self, lock: Lock, value: u8) {
        if !self.locks.contains(&(self.column, lock, value)) {
            self.locks.push((self.column, lock, value));
        }
    }
}
