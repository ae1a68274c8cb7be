//! Packs the constants in the order in which the pipes read them.
//!
//! Each row pipe's share, with its pages of script, is then one long run: its *tape*. One shim task
//! reads that for many stages. Nothing is stored twice, so what is read again interrupts the run.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use xdna_array::{COLUMNS, CORE_ROWS};

use super::{ALIGNMENT, check_size};
use crate::core_memory::{BANK, Pipe};
use crate::error::Result;
use crate::ir::schedule::{Buffer, Home, Schedule};
use crate::pattern::Pattern;
use crate::stage::{Region, Stage};
use crate::work::Id;

/// Words of a constant that stay together, since some region spans them.
struct Piece {
    words: Range<usize>,
    offset: Option<usize>,
}

/// The pieces of each constant in order, and where they go.
struct Packing {
    pieces: BTreeMap<Id, Vec<Piece>>,
    end: usize,
    /// The constant and the word that would follow the last piece placed.
    sequel: Option<(Id, usize)>,
}

/// Makes every region of a constant one of the packed constants, and returns their buffer.
pub(super) fn pack(schedule: &mut Schedule) -> Result<Id> {
    share_equal_constants(schedule);
    let mut packing = Packing::new(schedule);
    for row in 0..CORE_ROWS {
        schedule.stages().for_each(|stage| packing.add_to_tape(stage, row));
    }
    for column in 0..COLUMNS {
        for stage in schedule.stages() {
            let fed = stage.columns.get(&column).into_iter().flat_map(|feed| feed.regions());
            let prefetched = stage.prefetches.get(&column).into_iter().flat_map(|p| &p.regions);
            prefetched.chain(fed).for_each(|region| packing.add(region));
        }
    }
    let tables = tables(schedule);
    tables.values().for_each(|table| packing.add(table));
    check_size("constants", packing.end)?;

    let packed = schedule.buffers.add("constants", packing.end, Home::Packed);
    let stages = schedule.phases.iter_mut().flat_map(|phase| &mut phase.stages);
    for region in stages.flat_map(Stage::regions_mut) {
        if let Some(offset) = packing.offset(region) {
            (region.tensor, region.pattern.offset) = (packed, offset);
        } else if let Some(start) =
            tables.get(&region.tensor).and_then(|table| packing.offset(table))
        {
            region.pattern.offset += start;
            schedule.buffers[region.tensor].words = packing.end;
        }
    }
    // Untouched zeros take no memory, and each constant is freed once it is copied. The spare
    // capacity is for padding.
    schedule.constants = vec![0; 4 * packing.end + BANK as usize];
    schedule.constants.truncate(4 * packing.end);
    for (index, buffer) in schedule.buffers.0.iter_mut().enumerate() {
        let Home::Constant(bytes) = &buffer.home else { continue };
        for Piece { words, offset } in packing.pieces.get(&Id::new(index)).into_iter().flatten() {
            let bytes = &bytes[4 * words.start..bytes.len().min(4 * words.end)];
            let start = 4 * offset.expect("some pipe reads each piece");
            schedule.constants[start..start + bytes.len()].copy_from_slice(bytes);
        }
        buffer.home = Home::Temporary;
    }
    Ok(packed)
}

/// For each chosen row of a constant, the whole of that, which must stay in one piece.
fn tables(schedule: &Schedule) -> BTreeMap<Id, Region> {
    let table = |(index, buffer): (usize, &Buffer)| {
        let Home::Row { table, .. } = buffer.home else { return None };
        let whole =
            Region { tensor: table, pattern: Pattern::run(0, schedule.buffers[table].words) };
        matches!(schedule.buffers[table].home, Home::Constant(_)).then_some((Id::new(index), whole))
    };
    schedule.buffers.0.iter().enumerate().filter_map(table).collect()
}

/// Pages are left alone, since each belongs in its own place on a tape.
fn share_equal_constants(schedule: &mut Schedule) {
    let (mut by_bytes, mut shared) = (HashMap::new(), HashMap::new());
    for stage in schedule.phases.iter_mut().flat_map(|phase| &mut phase.stages) {
        let pages = std::mem::take(&mut stage.pages);
        for Region { tensor, .. } in stage.regions_mut() {
            if let Home::Constant(bytes) = &schedule.buffers[*tensor].home {
                let id = *tensor;
                *tensor = *shared.entry(id).or_insert_with(|| *by_bytes.entry(bytes).or_insert(id));
            }
        }
        stage.pages = pages;
    }
}

impl Packing {
    fn new(schedule: &Schedule) -> Self {
        let mut pieces: BTreeMap<Id, Vec<Piece>> = BTreeMap::new();
        let tables = tables(schedule);
        for Region { tensor, pattern } in
            schedule.stages().flat_map(Stage::reads).chain(tables.values())
        {
            if matches!(schedule.buffers[*tensor].home, Home::Constant(_)) {
                let piece = Piece { words: pattern.offset..pattern.end(), offset: None };
                pieces.entry(*tensor).or_default().push(piece);
            }
        }
        for list in pieces.values_mut() {
            list.sort_unstable_by_key(|piece| piece.words.start);
            list.dedup_by(|next, kept| {
                let overlaps = next.words.start < kept.words.end;
                if overlaps {
                    kept.words.end = kept.words.end.max(next.words.end);
                }
                overlaps
            });
        }
        Self { pieces, end: 0, sequel: None }
    }

    fn add_to_tape(&mut self, stage: &Stage, row: u8) {
        if let Some(page) = stage.pages.get(&row) {
            self.add(page);
        }
        let Some(feed) = stage.rows.get(&row) else { return };
        feed.regions().for_each(|region| self.add(region));
        // The padding is on the tape too, so that the next stage's words follow it.
        if let Some(last) = feed.regions().next_back()
            && self.offset(last).is_some_and(|offset| offset + last.pattern.words() == self.end)
        {
            self.end += feed.padding(stage.rings.route_words(Pipe::Row));
        }
    }

    /// Places the piece that a region reads, if it is the first to.
    fn add(&mut self, region: &Region) {
        let Some(list) = self.pieces.get_mut(&region.tensor) else { return };
        let at = piece_of(list, region);
        let Piece { words, offset: offset @ None } = &mut list[at] else { return };
        // Aligning a short piece could take more room than the piece does.
        let is_worth_it =
            words.len().is_multiple_of(ALIGNMENT) || words.len() > ALIGNMENT * ALIGNMENT;
        if is_worth_it && self.sequel != Some((region.tensor, words.start)) {
            self.end = self.end.next_multiple_of(ALIGNMENT);
        }
        *offset = Some(self.end);
        self.end += words.len();
        self.sequel = Some((region.tensor, words.end));
    }

    /// Where a region starts in the packed constants, if it is of a piece that has been placed.
    fn offset(&self, region: &Region) -> Option<usize> {
        let list = self.pieces.get(&region.tensor)?;
        let piece = &list[piece_of(list, region)];
        Some(piece.offset? + region.pattern.offset - piece.words.start)
    }
}

fn piece_of(list: &[Piece], region: &Region) -> usize {
    list.partition_point(|piece| piece.words.end <= region.pattern.offset)
}
