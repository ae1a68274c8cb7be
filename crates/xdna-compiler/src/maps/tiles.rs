//! Cuts an index space into equal tiles, and finds the words of a tensor that each one covers.

use crate::pattern::Pattern;
use crate::stage::Region;
use crate::work::Id;

/// Equal boxes of an index space, at regular steps.
#[derive(Clone, Debug, Default)]
pub(super) struct Tiles {
    /// The first index of the first box, by axis.
    start: Vec<usize>,
    pub extent: Vec<usize>,
    /// By axis, the number of boxes and the indices from one to the next.
    pub loops: Vec<(usize, usize)>,
}

impl Tiles {
    /// Covers `shape` with boxes of `extent`, and smaller ones at the far edges.
    pub fn cover(shape: &[usize], extent: &[usize]) -> Vec<Self> {
        Self::interleaved(shape, extent, &vec![1; shape.len()])
    }

    /// The same, with each set holding only every `periods[axis]`th box.
    pub fn interleaved(shape: &[usize], extent: &[usize], periods: &[usize]) -> Vec<Self> {
        let mut sets = vec![Self::default()];
        for ((&size, &extent), &period) in shape.iter().zip(extent).zip(periods) {
            let (whole, rest) = (size / extent, size % extent);
            let classes = (0..period.min(whole))
                .map(|first| (first * extent, extent, (whole - first).div_ceil(period)));
            let cuts = classes.chain((rest > 0).then_some((size - rest, rest, 1)));
            let extend = |set: &Self, (start, length, count)| {
                let mut set = set.clone();
                set.start.push(start);
                set.extent.push(length);
                set.loops.push((count, period * extent));
                set
            };
            sets = sets.iter().flat_map(|set| cuts.clone().map(|cut| extend(set, cut))).collect();
        }
        sets
    }
}

/// Where the indices of a space lie in a tensor, in bytes.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub tensor: Id,
    pub offset: usize,
    pub strides: Vec<usize>,
}

/// The words that the first of some [`Tiles`] covers.
#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub region: Region,
    /// By axis, the words from one tile to the next.
    pub steps: Vec<usize>,
}

impl View {
    /// A row-major array of `size`-byte elements.
    pub fn dense(tensor: Id, shape: &[usize], size: usize) -> Self {
        let strides = (1..=shape.len()).map(|next| size * shape[next..].iter().product::<usize>());
        Self { tensor, offset: 0, strides: strides.collect() }
    }

    /// The view whose origin is at `index`.
    pub fn at(&self, index: &[usize]) -> Self {
        let skipped: usize = index.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum();
        Self { offset: self.offset + skipped, ..self.clone() }
    }

    /// How far into its word each tile starts.
    pub fn phase(&self, tiles: &Tiles) -> usize {
        self.at(&tiles.start).offset % 4
    }

    /// The words that hold a run of `bytes`, for each index of the tile on `axes`, innermost first.
    /// The runs, and the tiles, must be whole words apart.
    pub fn walk(&self, tiles: &Tiles, bytes: usize, axes: &[usize]) -> Walk {
        let words = |count: usize, bytes: usize| {
            assert!(count == 1 || bytes.is_multiple_of(4), "DMA steps by words");
            bytes / 4
        };
        let first = self.at(&tiles.start).offset;
        let mut pattern = Pattern::run(first / 4, (first % 4 + bytes).div_ceil(4));
        for &axis in axes {
            let count = tiles.extent[axis];
            pattern = pattern.times(count, words(count, self.strides[axis]));
        }
        let steps = tiles.loops.iter().zip(&self.strides);
        Walk {
            region: Region { tensor: self.tensor, pattern: pattern.simplified() },
            steps: steps.map(|(&(count, step), stride)| words(count, step * stride)).collect(),
        }
    }
}

/// The fewest steps of `bytes` that make whole words.
pub(super) fn word_period(bytes: usize) -> usize {
    4 >> bytes.trailing_zeros().min(2)
}

/// The length of the pieces into which to cut `count`: all of it, or a multiple of `granule` that
/// is at most `most` if the granule is. Pieces that leave no remainder are cheaper to move.
pub(super) fn piece(count: usize, most: usize, granule: usize) -> usize {
    if count <= most.max(granule) {
        return count;
    }
    let most = (most / granule).max(1);
    let mut near = (most.div_ceil(2)..=most).rev().map(|granules| granules * granule);
    let even = count.div_ceil(count.div_ceil(most * granule)).next_multiple_of(granule);
    near.find(|&length| count.is_multiple_of(length)).unwrap_or(even)
}
