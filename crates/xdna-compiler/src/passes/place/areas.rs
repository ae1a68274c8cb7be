//! Divides each memory tile, for a phase: its buffers, then blocks, pages and the two rings.

use std::collections::BTreeMap;

use xdna_array::{COLUMNS, CORE_ROWS, MEMORY_TILE_BYTES};

use crate::core_memory::Pipe;
use crate::ir::schedule::{Areas, Buffers, Home, Phase, Ring};
use crate::stage::{
    BLOCK_BUFFER_WORDS, COLUMN_BUFFER_WORDS, Drain, REPLAYED_SLOTS, ROW_BUFFER_WORDS,
};

/// Past word 0, which firmware overwrites in column 0 (measured: hipfire).
pub(super) const FIRST_WORD: usize = 64;
const TILE_WORDS: usize = MEMORY_TILE_BYTES as usize / 4;
/// A row pipe's ring takes this much, and twice that for a tape if buffers leave the room.
const ROW_RING_WORDS: usize = 2 * ROW_BUFFER_WORDS;
/// What buffers leave to the column pipe's ring, if its slots are small.
const COLUMN_RING_WORDS: usize = 8 << 10;

pub(super) fn of(phase: &Phase, buffers: &Buffers) -> BTreeMap<u8, Areas> {
    (0..COLUMNS).filter_map(|column| Some((column, of_column(phase, column, buffers)?))).collect()
}

/// The words that buffers may take, beside blocks of these drains.
pub(super) fn room<'a>(
    phase: &Phase,
    column: u8,
    drains: impl Iterator<Item = &'a Drain>,
) -> usize {
    let row_ring = phase.ring(Pipe::Row, column).map_or(0, |ring| ROW_RING_WORDS.max(least(&ring)));
    let taken = FIRST_WORD + block_words(drains, 2) + page_words(phase, column);
    TILE_WORDS.saturating_sub(taken + row_ring + COLUMN_RING_WORDS)
}

fn of_column(phase: &Phase, column: u8, buffers: &Buffers) -> Option<Areas> {
    let drains = phase.stages.iter().filter_map(|stage| stage.drains.get(&column)).flatten();
    let [column_ring, row_ring] = [Pipe::Column, Pipe::Row].map(|route| phase.ring(route, column));
    // Such slots take so long to fill that a third hides more than a second block would.
    let is_long = row_ring.as_ref().is_some_and(|ring| ring.slot_words() >= ROW_BUFFER_WORDS);
    let sent = drains.filter(|drain| !buffers.in_tile(&drain.regions[0]));
    let blocks = block_words(sent, if is_long { 1 } else { 2 });
    if blocks == 0 && column_ring.is_none() && row_ring.is_none() {
        return None;
    }
    let fed = phase.stages.iter().filter_map(|stage| stage.columns.get(&column));
    let ends =
        fed.flat_map(|feed| feed.regions()).map(|region| match buffers[region.tensor].home {
            Home::Tile { offset, .. } => offset + buffers[region.tensor].words,
            _ => 0,
        });
    let mut next = ends.fold(FIRST_WORD, usize::max).next_multiple_of(super::ALIGNMENT);
    let mut take = |most: usize, spared: usize| {
        let start = next;
        next += most.min(TILE_WORDS.saturating_sub(start + spared));
        start..next
    };
    let page = page_words(phase, column);
    let rings: usize = [&column_ring, &row_ring].into_iter().flatten().map(least).sum();
    let (blocks, page) = (take(blocks, page + rings), take(page, 0));
    let row_words = match row_ring {
        Some(ring) if is_stream(phase, &ring) => 2 * ROW_RING_WORDS,
        Some(ring) if is_long => 3 * ring.slot_words(),
        Some(_) => ROW_RING_WORDS,
        None => 0,
    };
    let spared = column_ring.as_ref().map_or(0, |ring| least(ring).max(COLUMN_RING_WORDS));
    let row_ring = take(row_words, spared);
    let column_ring = take(column_ring.map_or(0, |ring| COLUMN_BUFFER_WORDS.max(least(&ring))), 0);
    Some(Areas { rings: [column_ring, row_ring], blocks, page })
}

/// `count` of the largest block for each row, or as near as there is room.
fn block_words<'a>(drains: impl Iterator<Item = &'a Drain>, count: usize) -> usize {
    let largest = drains.map(|drain| drain.block_words).max().unwrap_or(0);
    usize::from(CORE_ROWS) * BLOCK_BUFFER_WORDS.min(count * largest)
}

fn page_words(phase: &Phase, column: u8) -> usize {
    match (phase.stages[0].pages.get(&column), phase.ring(Pipe::Row, column)) {
        (Some(page), Some(ring)) if !is_stream(phase, &ring) => page.pattern.words(),
        _ => 0,
    }
}

fn is_stream(phase: &Phase, row_ring: &Ring) -> bool {
    *row_ring == Ring::stream(phase.stages[0].rings.route_words(Pipe::Row))
}

/// The fewest words in which a ring works.
fn least(ring: &Ring) -> usize {
    ring.slot_words() * if ring.replay == 1 { 2 } else { REPLAYED_SLOTS }
}
