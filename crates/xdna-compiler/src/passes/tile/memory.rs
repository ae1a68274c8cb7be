//! Hands out a core's free data memory to the buffers of one tile.

use std::ops::Range;

use crate::core_memory::{BANK, FREE, Rings};
use crate::lanes::VECTOR_BYTES;

/// What has not been given out. A copy serves buffers that live at another time.
#[derive(Clone, Debug)]
pub(super) struct Memory(pub Vec<Range<u32>>);

impl Memory {
    /// The free banks but for `margin` bytes at each end, and what the standard rings leave.
    pub fn standard(margin: usize) -> Self {
        let banks = FREE + margin as u32..FREE + 2 * BANK - margin as u32;
        Self([banks].into_iter().chain(Rings::STANDARD.spare()).collect())
    }

    /// The address of a buffer, in the smallest range that holds it.
    pub fn take(&mut self, bytes: usize) -> Option<u32> {
        let bytes = bytes.next_multiple_of(VECTOR_BYTES);
        let ranges = self.0.iter_mut().filter(|range| range.len() >= bytes);
        let range = ranges.min_by_key(|range| range.len())?;
        range.start += bytes as u32;
        Some(range.start - bytes as u32)
    }

    pub fn largest(&self) -> usize {
        self.0.iter().map(Range::len).max().unwrap_or(0)
    }
}

/// The greatest of `1..=most` that `fits`, given that the smaller ones mostly do too.
pub(super) fn greatest(most: usize, fits: impl Fn(usize) -> bool) -> Option<usize> {
    if fits(most) {
        return Some(most);
    }
    let (mut good, mut bad) = (0, most);
    while good + 1 < bad {
        let middle = good.midpoint(bad);
        *(if fits(middle) { &mut good } else { &mut bad }) = middle;
    }
    (good > 0).then_some(good)
}
