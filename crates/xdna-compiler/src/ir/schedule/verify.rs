//! The schedule's invariants. Each holds from the pass that adds what it speaks of.
//!
//! Stages:
//! - A region visits some words, all inside its buffer. Inputs and constants are never written, and
//!   an earlier stage has written whatever else is read.
//! - Steps do not go backwards on a pipe, and a feed fills whole slots.
//! - A drain's blocks are whole out messages and fit the memory tile. Its takes are few, lie inside
//!   the blocks of cores that have scripts, and have as many words as its regions.
//!
//! Homes:
//! - Buffers that are live together share no word of the scratch or of a memory tile, and no lock.
//! - Only its own column uses a buffer in a memory tile, and the tile's areas lie apart from it.
//!
//! Tasks:
//! - A task fits its channel's descriptors, and only a channel's last one goes round for ever.
//! - What shows a task's end is a shim task of its column that ends no earlier than it starts.
//! - The shim writes as many words as the memory tile takes for it.
//! - Outside the rings, every lock is given as much as is taken from it.
//!
//! Firmware:
//! - Each task is pushed once, in its channel's order, on a queue with room.
//! - No descriptor is written while a task may be running it, and each wait has a token.
//!
//! It does not check that scripts consume what their pipes bring, that tasks which touch the same
//! DDR are ordered, or that waits cannot deadlock. The hostile simulator tests those.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use xdna_array::artifact::Role;
use xdna_array::{MEMORY_TILE_BYTES, QUEUE_DEPTH, TileKind};

use super::{Action, Dma, End, Home, Lock, Phase, Schedule, Task};
use crate::core_memory::OUT_MESSAGE;
use crate::stage::{BLOCK_BUFFER_WORDS, Drain, Inlet, MAX_TAKES, Region, Stage, words};
use crate::work::Id;

type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err(format!($($problem)+));
        }
    };
}

impl Schedule {
    /// Says which invariant is broken, and where.
    pub fn verify(&self) -> Checked {
        let mut written = BTreeSet::new();
        for stage in self.stages() {
            let checked = self.regions(stage, &mut written).and_then(|()| pipes(stage));
            checked.map_err(|problem| format!("stage {:?}: {problem}", stage.name))?;
        }
        self.homes()?;
        for (number, phase) in self.phases.iter().enumerate() {
            let checked =
                self.tiles(phase).and_then(|()| tasks(phase)).and_then(|()| firmware(phase));
            checked.map_err(|problem| format!("phase {number}: {problem}"))?;
        }
        Ok(())
    }

    fn regions(&self, stage: &Stage, written: &mut BTreeSet<Id>) -> Checked {
        for region in stage.reads().chain(stage.writes()) {
            let Some(buffer) = self.buffers.0.get(region.tensor.index()) else {
                return Err(format!("{region} names no buffer"));
            };
            ensure!(region.pattern.words() > 0, "{region} is empty");
            ensure!(region.pattern.end() <= buffer.words, "{region} passes {} words", buffer.words);
        }
        let memory = |region: &Region| match self.buffers[region.tensor].home {
            Home::Row { table, .. } if matches!(self.buffers[table].home, Home::Slot(_)) => table,
            _ => region.tensor,
        };
        let is_given = |region: &Region| match self.buffers[memory(region)].home {
            Home::Slot(slot) => {
                self.slots.get(usize::from(slot)).is_some_and(|s| s.role == Role::Input)
            }
            Home::Constant(_) | Home::Packed | Home::Row { .. } => true,
            Home::Temporary | Home::Scratch(_) | Home::Tile { .. } => false,
        };
        written.extend(stage.prefetches.values().map(|prefetch| prefetch.buffer));
        for region in stage.reads() {
            ensure!(
                is_given(region) || written.contains(&memory(region)),
                "nothing has written {region}"
            );
        }
        for region in stage.writes() {
            ensure!(!is_given(region), "{region} may only be read");
            written.insert(region.tensor);
        }
        Ok(())
    }

    fn homes(&self) -> Checked {
        let mut lives: BTreeMap<Id, Range<usize>> = BTreeMap::new();
        for (at, stage) in self.stages().enumerate() {
            for region in stage.reads().chain(stage.writes()) {
                lives.entry(region.tensor).or_insert(at..at).end = at + 1;
            }
        }
        // Each claim is on a range of some memory, or of some locks.
        let mut claims: Vec<((&str, u8), Range<usize>, Id)> = Vec::new();
        for &id in lives.keys() {
            let words = |offset| offset..offset + self.buffers[id].words;
            match self.buffers[id].home {
                Home::Scratch(offset) => claims.push((("words", u8::MAX), words(offset), id)),
                Home::Tile { column, offset, locks } => {
                    let locks = usize::from(locks)..usize::from(locks) + 1;
                    claims.extend([
                        (("words", column), words(offset), id),
                        (("locks", column), locks, id),
                    ]);
                }
                Home::Slot(_)
                | Home::Constant(_)
                | Home::Temporary
                | Home::Packed
                | Home::Row { .. } => {}
            }
        }
        claims.sort_by_key(|claim| (claim.0, lives[&claim.2].start));
        for (at, (space, range, id)) in claims.iter().enumerate() {
            let later = claims[at + 1..].iter();
            let mut together = later
                .take_while(|other| other.0 == *space && lives[&other.2].start < lives[id].end);
            if let Some(other) = together.find(|other| overlap(range, &other.1)) {
                return Err(format!("%{} and %{} share {}", id.index(), other.2.index(), space.0));
            }
        }
        Ok(())
    }

    fn tiles(&self, phase: &Phase) -> Checked {
        for (&column, areas) in &phase.tiles {
            let mut taken = [&areas.blocks, &areas.page, &areas.rings[0], &areas.rings[1]];
            taken.sort_by_key(|area| (area.start, area.end));
            let are_apart = taken.windows(2).all(|pair| pair[0].end <= pair[1].start);
            let fit = taken.iter().all(|area| 4 * area.end <= MEMORY_TILE_BYTES as usize);
            ensure!(are_apart && fit, "the areas of memory tile {column} overlap or pass its end");
            for stage in &phase.stages {
                let fed = stage.columns.get(&column).into_iter().flat_map(|feed| feed.regions());
                let drained =
                    stage.drains.get(&column).into_iter().flatten().flat_map(|d| &d.regions);
                for region in fed.chain(drained) {
                    let buffer = &self.buffers[region.tensor];
                    if let Home::Tile { column: home, offset, .. } = buffer.home {
                        ensure!(
                            home == column,
                            "column {column} uses {region} of memory tile {home}"
                        );
                        let words = offset..offset + buffer.words;
                        ensure!(
                            !taken.iter().any(|area| overlap(area, &words)),
                            "{region} is in an area"
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

fn overlap(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

fn pipes(stage: &Stage) -> Checked {
    for (route, line, feed) in stage.feeds() {
        ensure!(feed.words() > 0, "{route} {line} is fed nothing");
        ensure!(feed.fills.is_sorted_by_key(|fill| fill.step), "{route} {line} steps backwards");
        if let Inlet::Slots { write, .. } = &feed.inlet {
            ensure!(
                feed.words().is_multiple_of(write.words()),
                "{route} {line} ends inside a slot"
            );
        }
    }
    for (&column, drains) in &stage.drains {
        ensure!(
            drains.is_sorted_by_key(|drain| drain.step),
            "the drains of column {column} step backwards"
        );
        for drain in drains {
            takes(stage, column, drain).map_err(|problem| {
                format!("a drain of column {column} in step {} {problem}", drain.step)
            })?;
        }
    }
    Ok(())
}

fn takes(stage: &Stage, column: u8, Drain { block_words, takes, regions, .. }: &Drain) -> Checked {
    let fits = *block_words <= BLOCK_BUFFER_WORDS && block_words.is_multiple_of(OUT_MESSAGE / 4);
    ensure!(fits, "has blocks of {block_words} words");
    ensure!(takes.len() <= MAX_TAKES, "has {} takes", takes.len());
    for (row, take) in takes {
        ensure!(take.words() > 0 && take.end() <= *block_words, "takes {take}, outside its block");
        ensure!(
            stage.scripts.contains_key(&(column, *row)),
            "takes from row {row}, which has no script"
        );
    }
    // With no takes, it is the one word that follows drains to the memory tile.
    let taken = takes.iter().map(|(_, take)| take.words()).sum::<usize>().max(1);
    ensure!(taken == words(regions), "takes {taken} words and writes {}", words(regions));
    Ok(())
}

fn tasks(phase: &Phase) -> Checked {
    let mut endless = BTreeSet::new();
    let mut balances: BTreeMap<(u8, String), isize> = BTreeMap::new();
    for (number, task) in phase.tasks.iter().enumerate() {
        let Task { column, dma, transfers, .. } = task;
        let limits = dma.kind().limits();
        let fits = (1..=dma.descriptors().len()).contains(&transfers.len())
            && transfers.iter().all(|transfer| transfer.pattern.fit(limits).is_some());
        ensure!(fits, "task {number} does not fit its channel's descriptors");
        ensure!(!endless.contains(&(column, dma)), "task {number} follows one that never ends");
        let witness = match task.end {
            End::With(witness) => phase.tasks.get(witness).map(|other| (other.column, other.end)),
            end => Some((*column, end)),
        };
        let is_shown = match witness {
            Some((own, End::At(time))) => own == *column && time.stage >= task.stage,
            _ => task.end == End::Phase,
        };
        let has_token = matches!(task.end, End::At(_));
        ensure!(
            is_shown && has_token == (dma.kind() == TileKind::Shim),
            "nothing shows the end of task {number}"
        );
        let Some(runs) = task.runs else {
            endless.insert((column, dma));
            continue;
        };
        let mut count = |what: String, change: isize| {
            *balances.entry((*column, what)).or_default() += change * runs as isize;
        };
        for transfer in transfers {
            if let Dma::Take | Dma::Write = dma {
                let words = transfer.pattern.words() as isize;
                count("the way out".into(), if *dma == Dma::Take { words } else { -words });
            }
            for (request, sign) in [(transfer.acquire, -1), (transfer.release, 1)] {
                match request {
                    None | Some((Lock::Empty(_) | Lock::Full(_), _)) => {}
                    Some((lock, amount)) => {
                        count(format!("lock {lock}"), sign * isize::from(amount))
                    }
                }
            }
        }
    }
    match balances.iter().find(|(_, left)| **left != 0) {
        Some(((column, what), left)) => {
            Err(format!("{what} of column {column} is left with {left}"))
        }
        None => Ok(()),
    }
}

/// A channel, as firmware's actions leave it.
#[derive(Default)]
struct Channel {
    unpushed: VecDeque<usize>,
    /// Each task that may be running, with its descriptors and whether it gives a token.
    running: VecDeque<(usize, Vec<u8>, bool)>,
    /// The chain that starts at each descriptor.
    chains: HashMap<u8, Vec<u8>>,
}

fn firmware(phase: &Phase) -> Checked {
    if phase.firmware.is_empty() {
        return Ok(());
    }
    let mut channels: BTreeMap<(u8, Dma), Channel> = BTreeMap::new();
    for (number, task) in phase.tasks.iter().enumerate() {
        channels.entry((task.column, task.dma)).or_default().unpushed.push_back(number);
    }
    let mut finished = vec![false; phase.tasks.len()];
    for action in &phase.firmware {
        let Some(task) = phase.tasks.get(action.task()) else {
            return Err(format!("`{action}` names no task"));
        };
        let channel = channels.entry((task.column, task.dma)).or_default();
        let is_over =
            |task: usize| matches!(phase.tasks[task].end, End::With(witness) if finished[witness]);
        channel.running.retain(|running| !is_over(running.0));
        match *action {
            Action::Write { ref descriptors, .. } => {
                let in_use =
                    |number| channel.running.iter().any(|running| running.1.contains(number));
                let is_free = |number| task.dma.descriptors().contains(number) && !in_use(number);
                ensure!(
                    descriptors.len() == task.transfers.len(),
                    "`{action}` leaves a transfer out"
                );
                ensure!(
                    descriptors.iter().all(is_free),
                    "`{action}` takes a descriptor that is not free"
                );
                let tails = descriptors
                    .iter()
                    .enumerate()
                    .map(|(at, &first)| (first, descriptors[at..].into()));
                channel.chains.extend(tails);
            }
            Action::Push { task, descriptor, token } => {
                ensure!(channel.unpushed.pop_front() == Some(task), "`{action}` is out of order");
                ensure!(channel.running.len() < QUEUE_DEPTH, "`{action}` may find the queue full");
                let chain = channel
                    .chains
                    .get(&descriptor)
                    .ok_or_else(|| format!("`{action}` runs nothing"))?;
                channel.running.push_back((task, chain.clone(), token));
            }
            Action::Wait { task } => {
                let first = channel.running.iter().position(|running| running.2);
                let first = first.filter(|&first| channel.running[first].0 == task);
                let first =
                    first.ok_or_else(|| format!("`{action}` would not get that task's token"))?;
                channel.running.drain(..=first).for_each(|running| finished[running.0] = true);
            }
        }
    }
    let unpushed = channels.values().find_map(|channel| channel.unpushed.front());
    unpushed.map_or(Ok(()), |task| Err(format!("task {task} is never pushed")))
}
