//! Cuts an index space into equal tiles, and finds the words of a tensor that each one covers.

use crate::ir::view::View;
use crate::pattern::Pattern;
use crate::stage::Region;

/// Equal boxes of an index space, at regular steps.
#[derive(Clone, Debug, Default)]
pub(super) struct Tiles {
    /// The first index of the first box, by axis.
    pub start: Vec<usize>,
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

/// The words that the first of some [`Tiles`] covers.
#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub region: Region,
    /// By axis, the words from one tile to the next.
    pub steps: Vec<usize>,
}

impl Walk {
    /// The words that hold a run of `bytes`, for each index of the tile on `axes`, innermost first.
    /// The runs, and the tiles, must be whole words apart.
    pub fn of(view: &View, tiles: &Tiles, bytes: usize, axes: &[usize]) -> Self {
        let words = |count: usize, elements: usize| {
            assert!(count == 1 || view.is_words(elements), "DMA steps by words");
            if count == 1 { 0 } else { elements * view.size() / 4 }
        };
        let first = view.at(&tiles.start).offset * view.size();
        let mut pattern = Pattern::run(first / 4, (first % 4 + bytes).div_ceil(4));
        for &axis in axes {
            let count = tiles.extent[axis];
            pattern = pattern.times(count, words(count, view.strides[axis]));
        }
        let steps = tiles.loops.iter().zip(&view.strides);
        Self {
            region: Region { tensor: view.tensor, pattern: pattern.simplified() },
            steps: steps.map(|(&(count, step), stride)| words(count, step * stride)).collect(),
        }
    }
}

/// The words of runs of `length` elements from `first` on, in `loops` of a count and a stride,
/// innermost first. Each run starts on a word.
pub(super) fn region(view: &View, first: usize, length: usize, loops: &[(usize, usize)]) -> Region {
    let words = |elements: usize| (elements * view.size()).div_ceil(4);
    let run = Pattern::run(words(first), words(length));
    let pattern =
        loops.iter().fold(run, |inner, &(count, stride)| inner.times(count, words(stride)));
    Region { tensor: view.tensor, pattern: pattern.simplified() }
}

/// The same words, with each run of equal and evenly spaced regions as one.
pub(super) fn joined(regions: Vec<Region>) -> Vec<Region> {
    let gap = |a: &Region, b: &Region| {
        let is_alike = a.tensor == b.tensor && a.pattern.dims == b.pattern.dims;
        b.pattern.offset.checked_sub(a.pattern.offset).filter(|&gap| is_alike && gap > 0)
    };
    let (mut all, mut rest) = (Vec::new(), &regions[..]);
    while let Some(first) = rest.first() {
        let step = rest.get(1).and_then(|second| gap(first, second));
        let pairs =
            rest.windows(2).take_while(|pair| step.is_some() && gap(&pair[0], &pair[1]) == step);
        let count = 1 + pairs.count();
        let pattern = first.pattern.clone().times(count, step.unwrap_or(0)).simplified();
        all.push(Region { tensor: first.tensor, pattern });
        rest = &rest[count..];
    }
    all
}

/// The fewest steps of `bytes` that make whole words.
pub(crate) fn word_period(bytes: usize) -> usize {
    4 >> bytes.trailing_zeros().min(2)
}

/// The length of the pieces into which to cut `count`: all of it, or a multiple of `granule` that
/// is at most `most` if the granule is. Pieces that leave no remainder are cheaper to move.
pub(crate) fn piece(count: usize, most: usize, granule: usize) -> usize {
    if count <= most.max(granule) {
        return count;
    }
    let most = (most / granule).max(1);
    let mut near = (most.div_ceil(2)..=most).rev().map(|granules| granules * granule);
    let even = count.div_ceil(count.div_ceil(most * granule)).next_multiple_of(granule);
    near.find(|&length| count.is_multiple_of(length)).unwrap_or(even)
}
