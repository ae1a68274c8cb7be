//! A column's share of a tensor, stored in its memory tile as the blocks that its cores send.
//!
//! No channel is free to rearrange blocks on their way in, so the reader does it on the way out.

use std::ops::Range;

use xdna_array::{CORE_ROWS, TileKind};

use crate::passes::dma::stores;
use crate::pattern::Pattern;
use crate::stage::{Drain, Region};
use crate::work::Id;

/// The most descriptors that store one row's blocks. The rest let firmware work ahead.
const MAX_STORES: usize = 2;
/// Bounds the time spent on one region.
const MAX_RUNS: usize = 1 << 16;

pub(super) struct Blocks {
    /// Replace the drains that wrote the tensor to DDR.
    pub drains: Vec<Drain>,
    pub words: usize,
    /// In order: some words of the tensor, and where the first of them is in the buffer.
    runs: Vec<(Range<usize>, usize)>,
}

impl Blocks {
    /// Stores the blocks of `drains` one after another in `buffer`, if that takes few descriptors
    /// and at most `room` words.
    pub fn new(drains: &[Drain], buffer: Id, room: usize) -> Option<Self> {
        let mut blocks = Self { drains: Vec::new(), words: 0, runs: Vec::new() };
        for drain in drains {
            let (mut stored, mut starts) = (
                Drain { takes: Vec::new(), regions: Vec::new(), ..*drain },
                [0; CORE_ROWS as usize],
            );
            for row in (0..CORE_ROWS).filter(|&row| drain.takes.iter().any(|take| take.0 == row)) {
                let pattern = Pattern::run(blocks.words, drain.block_words);
                stored.takes.push((row, pattern.at(0)));
                stored.regions.push(Region { tensor: buffer, pattern });
                starts[usize::from(row)] = blocks.words;
                blocks.words += drain.block_words;
            }
            if blocks.words > room {
                return None;
            }
            let taken = drain
                .takes
                .iter()
                .flat_map(|(row, take)| take.at(starts[usize::from(*row)] + take.offset).runs());
            blocks.note(drain.regions.iter().flat_map(|region| region.pattern.runs()), taken);
            blocks.drains.push(stored);
        }
        blocks.runs.sort_unstable_by_key(|run| run.0.start);
        let limits = TileKind::Memory.limits();
        let is_cheap = |row| {
            let stores = stores(&blocks.drains, row);
            stores.len() <= MAX_STORES && stores.iter().all(|store| store.fit(limits).is_some())
        };
        let has_one_writer = blocks.runs.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start);
        (has_one_writer && (0..CORE_ROWS).all(is_cheap)).then_some(blocks)
    }

    /// Pairs off the words of the tensor with those of the buffer.
    fn note(
        &mut self,
        in_tensor: impl Iterator<Item = Range<usize>>,
        mut in_buffer: impl Iterator<Item = Range<usize>>,
    ) {
        let mut source = 0..0;
        for mut target in in_tensor {
            while !target.is_empty() {
                if source.is_empty() {
                    source = in_buffer.next().expect("a drain takes as many words as it writes");
                }
                let words = source.len().min(target.len());
                self.runs.push((target.start..target.start + words, source.start));
                (source.start, target.start) = (source.start + words, target.start + words);
            }
        }
    }

    /// The patterns of the buffer that give these words of the tensor, if it has them all.
    pub fn find(&self, pattern: &Pattern) -> Option<Vec<Pattern>> {
        // Words that are read over and over are looked up once.
        let mut inner = pattern.simplified();
        if let Some((count, _)) = inner.dims.pop_if(|&mut (_, step)| step == 0) {
            return match &self.find(&inner)?[..] {
                [one] => Some(vec![one.clone().times(count, 0)]),
                several => {
                    (count * several.len() <= MAX_RUNS).then(|| vec![several; count].concat())
                }
            };
        }
        let mut found: Vec<Range<usize>> = Vec::new();
        for mut wanted in pattern.runs() {
            while !wanted.is_empty() {
                let at = self.runs.partition_point(|run| run.0.end <= wanted.start);
                let (run, first) = self.runs.get(at).filter(|run| run.0.start <= wanted.start)?;
                let (start, words) =
                    (first + wanted.start - run.start, run.end.min(wanted.end) - wanted.start);
                match found.last_mut() {
                    Some(last) if last.end == start => last.end += words,
                    _ => found.push(start..start + words),
                }
                wanted.start += words;
            }
            if found.len() > MAX_RUNS {
                return None;
            }
        }
        Some(Pattern::rolled(
            found.into_iter().map(|run| Pattern::run(run.start, run.len())).collect(),
        ))
    }
}
