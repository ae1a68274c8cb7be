//! Keeps tensors in the memory tiles.
//!
//! A tensor can stay if one stage writes it, and each column's pipe later reads only what that
//! column wrote, within the phase. A feed that reads such a tensor reads nothing but the memory
//! tile, so what it needs from DDR is prefetched. Tensors go back to DDR, one cause at a time, until
//! every feed fits its channel's queue and every memory tile has room.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use xdna_array::{COLUMNS, QUEUE_DEPTH};

use super::blocks::Blocks;
use super::first_fit::{Request, first_fit};
use super::{ALIGNMENT, areas, pad};
use crate::core_memory::Pipe;
use crate::ir::schedule::{Buffers, Dma, Home, Lock, Phase, Schedule};
use crate::passes::dma::chains;
use crate::pattern::Pattern;
use crate::stage::{Drain, Feed, Fill, Inlet, Prefetch, Region, words};
use crate::work::Id;

/// A prefetch has its memory for so many stages before its own, so that it can start early.
pub(crate) const PREFETCH_LEAD: usize = 2;
/// The most words that a prefetch may take from the stage just before. It cannot start early, and
/// the cores wait for all of it, where a ring would pass it on as it came.
const MAX_LATE_WORDS: usize = 2 << 10;

pub(super) fn keep(schedule: &mut Schedule) {
    let uses = uses(schedule);
    for (number, phase) in schedule.phases.iter_mut().enumerate() {
        let buffers = &mut schedule.buffers;
        let mut kept = BTreeMap::new();
        for (&tensor, uses) in uses.iter().filter(|(_, uses)| uses.can_stay && uses.phase == number)
        {
            kept.extend(Kept::new(tensor, uses, phase, buffers).map(|shares| (tensor, shares)));
        }
        let plan = loop {
            match Plan::new(phase, &kept, buffers) {
                Ok(plan) => break plan,
                Err(evicted) => kept.retain(|tensor, _| !evicted.contains(tensor)),
            }
        };
        plan.apply(phase, kept, buffers);
    }
}

/// Who touches a temporary. Stages count from the start of its phase.
struct Uses {
    phase: usize,
    writer: usize,
    readers: BTreeSet<usize>,
    /// Whether one stage writes it, and only streams of column pipes in that phase read it.
    can_stay: bool,
}

fn uses(schedule: &Schedule) -> BTreeMap<Id, Uses> {
    let mut all: BTreeMap<Id, Uses> = BTreeMap::new();
    for (phase, stages) in schedule.phases.iter().map(|phase| &phase.stages).enumerate() {
        for (at, stage) in stages.iter().enumerate() {
            for (route, _, feed) in stage.feeds() {
                for region in feed.regions() {
                    if let Some(uses) = all.get_mut(&region.tensor) {
                        uses.readers.insert(at);
                        uses.can_stay &= uses.phase == phase
                            && route == Pipe::Column
                            && feed.inlet == Inlet::Stream;
                    }
                }
            }
            for region in
                stage.writes().filter(|r| schedule.buffers[r.tensor].home == Home::Temporary)
            {
                let first = Uses { phase, writer: at, readers: BTreeSet::new(), can_stay: true };
                let uses = all.entry(region.tensor).or_insert(first);
                uses.can_stay &= (uses.phase, uses.writer) == (phase, at);
            }
        }
    }
    all.retain(|_, uses| !uses.readers.is_empty());
    all
}

/// A tensor that could stay.
struct Kept {
    writer: usize,
    /// By column.
    shares: BTreeMap<u8, Share>,
}

struct Share {
    buffer: Id,
    blocks: Blocks,
    /// Which of the writer's drains make it.
    drains: Range<usize>,
    /// What stands for each pattern of the tensor that the column reads.
    reads: HashMap<Pattern, Vec<Pattern>>,
    last_reader: usize,
}

impl Kept {
    fn new(tensor: Id, uses: &Uses, phase: &Phase, buffers: &mut Buffers) -> Option<Self> {
        let is_tensor = |region: &Region| region.tensor == tensor;
        let mut shares = BTreeMap::new();
        for column in 0..COLUMNS {
            let feed = |at: usize| phase.stages[at].columns.get(&column);
            let regions =
                |&at: &usize| feed(at).into_iter().flat_map(Feed::regions).map(move |r| (at, r));
            let reads = uses.readers.iter().flat_map(regions).filter(|read| is_tensor(read.1));
            let reads: Vec<(usize, &Region)> = reads.collect();
            let all = phase.stages[uses.writer].drains.get(&column).map_or(&[][..], Vec::as_slice);
            let writes = |drain: &Drain| drain.regions.iter().any(is_tensor);
            if reads.is_empty() && !all.iter().any(writes) {
                continue;
            }
            let drains = all.iter().position(writes)?..all.iter().rposition(writes)? + 1;
            if !all[drains.clone()].iter().flat_map(|drain| &drain.regions).all(is_tensor) {
                return None;
            }
            let buffer = buffers.add(&buffers[tensor].name.clone(), 0, Home::Temporary);
            let room = areas::room(phase, column, [].into_iter());
            let blocks = Blocks::new(&all[drains.clone()], buffer, room)?;
            buffers[buffer].words = blocks.words;
            let mut found = HashMap::new();
            for (_, Region { pattern, .. }) in &reads {
                if !found.contains_key(pattern) {
                    found.insert(pattern.clone(), blocks.find(pattern)?);
                }
            }
            let last_reader = reads.last()?.0;
            shares.insert(column, Share { buffer, blocks, drains, reads: found, last_reader });
        }
        Some(Self { writer: uses.writer, shares })
    }
}

/// A way to run a phase with some tensors kept.
#[derive(Default)]
struct Plan {
    /// The new feed and prefetch of a stage and a column.
    feeds: Vec<(usize, u8, Feed, Option<Prefetch>)>,
    homes: Vec<(Id, Home)>,
}

/// The tensors that must go back to DDR.
type Evicted = BTreeSet<Id>;

impl Plan {
    fn new(
        phase: &Phase,
        kept: &BTreeMap<Id, Kept>,
        buffers: &mut Buffers,
    ) -> Result<Self, Evicted> {
        let mut plan = Self::default();
        for column in 0..COLUMNS {
            // Each buffer with its life, and what to evict if there is no room for it.
            let mut wanted: Vec<(Id, Range<usize>, Evicted)> = Vec::new();
            for (at, stage) in phase.stages.iter().enumerate() {
                let Some(feed) = stage.columns.get(&column) else { continue };
                let tensors = feed.regions().map(|region| region.tensor);
                let resident: Evicted =
                    tensors.filter(|tensor| kept.contains_key(tensor)).collect();
                if resident.is_empty() {
                    continue;
                }
                let (feed, prefetch) =
                    from_tile(phase, at, column, kept, buffers).ok_or(resident.clone())?;
                let life = at.saturating_sub(PREFETCH_LEAD)..at + 1;
                wanted.extend(prefetch.as_ref().map(|prefetch| (prefetch.buffer, life, resident)));
                plan.feeds.push((at, column, feed, prefetch));
            }
            for (&tensor, Kept { writer, shares }) in kept {
                if let Some(share) = shares.get(&column) {
                    wanted.push((share.buffer, *writer..share.last_reader + 1, [tensor].into()));
                }
            }
            let drains =
                phase.stages.iter().filter_map(|stage| stage.drains.get(&column)).flatten();
            let to_ddr = drains.filter(|drain| !kept.contains_key(&drain.regions[0].tensor));
            plan.allocate(column, wanted, areas::room(phase, column, to_ddr), buffers)?;
        }
        Ok(plan)
    }

    /// A buffer may take the memory and the locks of one whose last reader is an earlier stage: a
    /// core sends a block only after it has taken all that the stages before gave it.
    fn allocate(
        &mut self,
        column: u8,
        mut wanted: Vec<(Id, Range<usize>, Evicted)>,
        room: usize,
        buffers: &Buffers,
    ) -> Result<(), Evicted> {
        wanted.sort_by_key(|(_, life, _)| life.start);
        let requests = |size: &dyn Fn(Id) -> usize| -> Vec<Request> {
            let request = |(id, life, _): &(Id, Range<usize>, _)| Request {
                first: life.start,
                last: life.end - 1,
                size: size(*id),
            };
            wanted.iter().map(request).collect()
        };
        let size = |id: Id| buffers[id].words.next_multiple_of(ALIGNMENT);
        let places = first_fit(&requests(&size)).into_iter().zip(first_fit(&requests(&|_| 1)));
        for ((id, _, evicted), (offset, locks)) in wanted.into_iter().zip(places) {
            if offset + size(id) > room || locks >= Lock::PAIRS.into() {
                return Err(evicted);
            }
            let offset = areas::FIRST_WORD + offset;
            self.homes.push((id, Home::Tile { column, offset, locks: locks as u8 }));
        }
        Ok(())
    }

    fn apply(self, phase: &mut Phase, kept: BTreeMap<Id, Kept>, buffers: &mut Buffers) {
        self.homes.into_iter().for_each(|(id, home)| buffers[id].home = home);
        for (at, column, feed, prefetch) in self.feeds {
            phase.stages[at].columns.insert(column, feed);
            phase.stages[at].prefetches.extend(prefetch.map(|prefetch| (column, prefetch)));
        }
        let with_writer =
            |kept: Kept| kept.shares.into_iter().map(move |share| (kept.writer, share));
        let mut shares: Vec<_> = kept.into_values().flat_map(with_writer).collect();
        // The last first, since each adds a drain.
        shares.sort_by_key(|(_, (_, share))| std::cmp::Reverse(share.drains.start));
        let mut sinks = BTreeMap::new();
        for (writer, (column, share)) in shares {
            let drains = phase.stages[writer].drains.entry(column).or_default();
            let sink = sinks.entry(column).or_insert_with(|| buffers.sink(column, 1)).clone();
            let step = drains[share.drains.end - 1].step;
            let signal = Drain { step, block_words: 0, takes: Vec::new(), regions: vec![sink] };
            drains.splice(share.drains, share.blocks.drains.into_iter().chain([signal]));
        }
    }
}

/// A column's feed as reads of its memory tile, if firmware can queue them all at once.
fn from_tile(
    phase: &Phase,
    at: usize,
    column: u8,
    kept: &BTreeMap<Id, Kept>,
    buffers: &mut Buffers,
) -> Option<(Feed, Option<Prefetch>)> {
    let stage = &phase.stages[at];
    let mut prefetch =
        Prefetch { buffer: buffers.add("prefetched", 0, Home::Temporary), regions: Vec::new() };
    let mut prefetched: HashMap<&Region, Pattern> = HashMap::new();
    let mut feed = Feed { inlet: Inlet::Stream, fills: Vec::new() };
    for Fill { step, regions } in &stage.columns[&column].fills {
        let mut fill = Fill { step: *step, regions: Vec::new() };
        for region in regions {
            if let Some(Share { buffer, reads, .. }) =
                kept.get(&region.tensor).map(|k| &k.shares[&column])
            {
                let patterns = reads[&region.pattern].iter().cloned();
                fill.regions.extend(patterns.map(|pattern| Region { tensor: *buffer, pattern }));
                continue;
            }
            let pattern = prefetched.entry(region).or_insert_with(|| {
                let buffer = &mut buffers[prefetch.buffer];
                let pattern = Pattern::run(buffer.words, region.pattern.words());
                buffer.words = pattern.end();
                prefetch.regions.push(region.clone());
                pattern
            });
            fill.regions.push(Region { tensor: prefetch.buffer, pattern: pattern.clone() });
        }
        feed.fills.push(fill);
    }
    let filler = feed.regions().next()?.tensor;
    pad(&mut feed, stage.rings.route_words(Pipe::Column), filler, buffers);

    let dma = Dma::Send(Pipe::Column);
    let chains = chains::of(dma, feed.regions(), stage.rings.start_cold());
    let descriptors: usize = chains.iter().map(|chain| chain.links.len()).sum();
    let just_written: BTreeSet<Id> = phase.stages[at - 1].writes().map(|r| r.tensor).collect();
    let late = prefetch.regions.iter().filter(|region| just_written.contains(&region.tensor));
    let fits = chains.len() <= QUEUE_DEPTH && descriptors <= dma.descriptors().len();
    (fits && words(late) <= MAX_LATE_WORDS)
        .then(|| (feed, (!prefetch.regions.is_empty()).then_some(prefetch)))
}
