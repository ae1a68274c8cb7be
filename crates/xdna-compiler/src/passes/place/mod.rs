//! Gives every buffer its home: in a memory tile, in the constants or in the scratch.

mod areas;
mod blocks;
mod constants;
mod first_fit;
mod resident;

use std::collections::BTreeMap;

use xdna_array::artifact::MAX_BUFFER_BYTES;

use self::first_fit::{Request, first_fit};
pub(crate) use self::resident::PREFETCH_LEAD;
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::ir::schedule::{Buffers, Home, Schedule};
use crate::pattern::Pattern;
use crate::stage::{Feed, Fill, Region};
use crate::work::Id;

/// Buffers start at a multiple of this many words, from which a DDR burst is cheapest.
const ALIGNMENT: usize = 16;

/// Without `keep_on_chip`, every tensor goes through DDR.
pub(crate) fn run(schedule: &mut Schedule, keep_on_chip: bool) -> Result<()> {
    if keep_on_chip {
        resident::keep(schedule);
    }
    for phase in &mut schedule.phases {
        phase.tiles = areas::of(phase, &schedule.buffers);
    }
    let packed = constants::pack(schedule)?;
    for stage in schedule.phases.iter_mut().flat_map(|phase| &mut phase.stages) {
        for (route, feeds) in [(Pipe::Column, &mut stage.columns), (Pipe::Row, &mut stage.rows)] {
            for feed in feeds.values_mut() {
                pad(feed, stage.rings.route_words(route), packed, &mut schedule.buffers);
            }
        }
    }
    schedule.constants.resize(4 * schedule.buffers[packed].words, 0);
    place_temporaries(schedule)
}

/// Fills up a feed's last message. Reading on from its last region takes no further descriptor;
/// failing that, it reads the start of `filler`. The buffer grows as far as it has to.
fn pad(feed: &mut Feed, message_words: usize, filler: Id, buffers: &mut Buffers) {
    let words = feed.padding(message_words);
    let (Some(last), Some(step), 1..) = (feed.regions().next_back(), feed.last_step(), words)
    else {
        return;
    };
    let onward = Pattern::run(last.pattern.end(), words);
    let buffer = &buffers[last.tensor];
    let has_room = match buffer.home {
        Home::Slot(_) => onward.end() <= buffer.words,
        Home::Row { .. } => false,
        _ => true,
    };
    let region = if last.pattern.is_run() && has_room {
        Region { tensor: last.tensor, pattern: onward }
    } else {
        Region { tensor: filler, pattern: Pattern::run(0, words) }
    };
    let buffer = &mut buffers[region.tensor];
    buffer.words = buffer.words.max(region.pattern.end());
    feed.fills.push(Fill { step, regions: vec![region] });
}

/// Places them in the scratch by lifetime.
fn place_temporaries(schedule: &mut Schedule) -> Result<()> {
    /// A small buffer's memory rests for so many stages, by when firmware knows anyway that its
    /// readers have finished, and need not wait before it queues the next writer.
    const REST: usize = 2 * xdna_array::QUEUE_DEPTH;
    const SMALL_WORDS: usize = 1 << 18;
    let mut requests: BTreeMap<Id, Request> = BTreeMap::new();
    for (at, stage) in schedule.stages().enumerate() {
        for region in stage.reads().chain(stage.writes()) {
            let buffer = &schedule.buffers[region.tensor];
            if buffer.home == Home::Temporary {
                let size = buffer.words.next_multiple_of(ALIGNMENT);
                let last = at + if size <= SMALL_WORDS { REST } else { 0 };
                requests.entry(region.tensor).or_insert(Request { first: at, last, size }).last =
                    last;
            }
        }
    }
    let offsets = first_fit(&Vec::from_iter(requests.values().copied()));
    let mut peak = 0;
    for ((&id, request), offset) in requests.iter().zip(offsets) {
        schedule.buffers[id].home = Home::Scratch(offset);
        peak = peak.max(offset + request.size);
    }
    check_size("intermediate tensors", peak)
}

fn check_size(what: &str, words: usize) -> Result<()> {
    if 4 * words as u64 <= MAX_BUFFER_BYTES {
        return Ok(());
    }
    Err(Error::TooLarge(format!(
        "the graph's {what} need {} bytes at once, and the limit is {MAX_BUFFER_BYTES}; split the \
         graph or its batch",
        4 * words
    )))
}
