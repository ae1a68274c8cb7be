//! The descriptors by which a memory tile sends one panel of slots several times.
//!
//! A panel's first reading waits for each slot. The next panel is let in a slot at a time, since DDR
//! serves all channels alike: eight columns reading at once would starve the four row pipes.

use std::collections::BTreeSet;

use xdna_array::COLUMNS;

use crate::ir::schedule::{Lock, Ring, Transfer};
use crate::stage::{MAX_REPLAY, REPLAYED_SLOTS};

/// How many slots before it is due a slot is freed, at most, when the next panel takes this one's place.
pub(super) const LEAD: usize = 2;

pub(super) struct Panel<'a> {
    pub ring: &'a Ring,
    /// The first word of the first slot.
    pub start: usize,
    pub empty: Lock,
    pub full: Lock,
}

impl Panel<'_> {
    /// With room for one panel. Each column frees its slots at other times than the rest.
    pub fn in_place(&self, column: u8) -> Vec<Transfer> {
        let Ring { read, replay, .. } = self.ring;
        let (mut piece, slot) = (read.simplified(), self.ring.slot_words());
        let outer = piece.dims.pop_if(|&mut (count, stride)| count * stride == slot);
        let (count, stride) = outer.unwrap_or((1, slot));
        // The most readings leave no descriptors for cutting slots.
        let share = if *replay == MAX_REPLAY { COLUMNS } else { column + 1 };
        let delay = (count * usize::from(share)).div_ceil(COLUMNS.into());
        // Places count pieces, through all readings.
        let (panel, all) = (REPLAYED_SLOTS * count, replay * REPLAYED_SLOTS * count);
        let waits = Vec::from_iter((0..panel).step_by(count));
        let free = |due: &usize| (all + due - LEAD * count + delay - 1) % all + 1;
        let frees = Vec::from_iter(waits.iter().map(free));
        let mut cuts = BTreeSet::from_iter((0..=all).step_by(panel));
        cuts.extend(waits.iter().chain(&frees));
        let transfer = |(&from, &to): (&usize, &usize)| {
            let first = self.start + piece.offset + from % panel * stride;
            Transfer {
                acquire: waits.contains(&from).then_some((self.full, 1)),
                release: frees.contains(&to).then_some((self.empty, 1)),
                ..Transfer::new(piece.clone().times(to - from, stride).simplified().at(first))
            }
        };
        cuts.iter().zip(cuts.iter().skip(1)).map(transfer).collect()
    }

    /// With room for two. The other's slots are freed early in this one's readings.
    pub fn in_turns(&self) -> Vec<Transfer> {
        let (Ring { read, replay, .. }, slot) = (self.ring, self.ring.slot_words());
        let slots = |first: usize, count: usize| {
            let pattern = read.clone().times(count, slot).simplified();
            Transfer::new(pattern.at(self.start + first * slot + read.offset))
        };
        let first = (0..REPLAYED_SLOTS).map(|index| slots(index, 1).acquiring(self.full, 1));
        let mut chain: Vec<_> = first.chain(vec![slots(0, REPLAYED_SLOTS); replay - 1]).collect();
        let early = replay.saturating_sub(2);
        for index in 0..REPLAYED_SLOTS {
            let reading = index * early / (REPLAYED_SLOTS - 1);
            chain[REPLAYED_SLOTS - 1 + reading].release.get_or_insert((self.empty, 0)).1 += 1;
        }
        chain.into_iter().map(|one| one.iterating(2, REPLAYED_SLOTS * slot)).collect()
    }
}
