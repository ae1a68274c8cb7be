//! A column's share of a tensor, as its memory tile stores the blocks that its cores send.
//!
//! The channel that stores a block can scatter it, but cannot leave words out. So the tile holds a
//! piece of the tensor as it is if the blocks are nothing else. Otherwise it holds the blocks as they
//! came, and the reader picks its words out of them.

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
    /// Stores the blocks of `drains` in `buffer`, if that takes few descriptors and at most `room`
    /// words.
    pub fn new(drains: &[Drain], buffer: Id, room: usize) -> Option<Self> {
        let as_sent = Self::as_sent(drains, buffer, room)?;
        [as_sent.as_tensor(), Some(as_sent)].into_iter().flatten().find(Self::is_cheap)
    }

    fn as_sent(drains: &[Drain], buffer: Id, room: usize) -> Option<Self> {
        let mut blocks = Self { drains: Vec::new(), words: 0, runs: Vec::new() };
        for drain in drains {
            let mut stored = Drain { takes: Vec::new(), regions: Vec::new(), ..*drain };
            let mut starts = [0; CORE_ROWS as usize];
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
            let in_buffer =
                |(row, take): &(u8, Pattern)| take.at(starts[usize::from(*row)] + take.offset);
            let taken = drain.takes.iter().flat_map(|take| in_buffer(take).runs());
            blocks.note(drain.regions.iter().flat_map(|region| region.pattern.runs()), taken);
            blocks.drains.push(stored);
        }
        blocks.runs.sort_unstable_by_key(|run| run.0.start);
        blocks.runs.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start).then_some(blocks)
    }

    /// The same words in the tensor's order, if they are one run of it and the blocks have no others.
    fn as_tensor(&self) -> Option<Self> {
        let whole = self.runs.first()?.0.start..self.runs.last()?.0.end;
        let mut runs = self.runs.clone();
        runs.sort_unstable_by_key(|run| run.1);
        let taken: usize = runs.iter().map(|run| run.0.len()).sum();
        let has_gaps = runs.windows(2).any(|pair| pair[0].1 + pair[0].0.len() != pair[1].1);
        if has_gaps || taken != self.words || whole.len() != self.words {
            return None;
        }
        let mut drains = self.drains.clone();
        for Region { pattern, .. } in drains.iter_mut().flat_map(|drain| &mut drain.regions) {
            let place = |word| runs.partition_point(|run| run.1 < word);
            let own = runs[place(pattern.offset)..place(pattern.end())].iter();
            let own = own.map(|run| run.0.start - whole.start..run.0.end - whole.start);
            [*pattern] = fewest_patterns(&own.collect::<Vec<_>>()).try_into().ok()?;
        }
        Some(Self { drains, words: self.words, runs: vec![(whole, 0)] })
    }

    fn is_cheap(&self) -> bool {
        let fits = |store: &Pattern| store.fit(TileKind::Memory.limits()).is_some();
        let mut rows = (0..CORE_ROWS).map(|row| stores(&self.drains, row));
        rows.all(|stores| stores.len() <= MAX_STORES && stores.iter().all(fits))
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
        let (run, first) = self.run_with(pattern.offset)?;
        if pattern.end() <= run.end {
            return Some(vec![pattern.at(first + pattern.offset - run.start)]);
        }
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
                let (run, first) =
                    self.run_with(wanted.start).filter(|_| found.len() < MAX_RUNS)?;
                let start = first + wanted.start - run.start;
                let words = run.end.min(wanted.end) - wanted.start;
                found.push(start..start + words);
                wanted.start += words;
            }
        }
        Some(fewest_patterns(&found))
    }

    fn run_with(&self, word: usize) -> Option<&(Range<usize>, usize)> {
        let at = self.runs.partition_point(|run| run.0.end <= word);
        self.runs.get(at).filter(|run| run.0.start <= word)
    }
}

/// Joining the runs that adjoin evens out some lists, and spoils the regularity of others.
fn fewest_patterns(runs: &[Range<usize>]) -> Vec<Pattern> {
    let rolled = |runs: &[Range<usize>]| {
        Pattern::rolled(runs.iter().map(|run| Pattern::run(run.start, run.len())).collect())
    };
    let apart = rolled(runs);
    if apart.len() == 1 {
        return apart;
    }
    let adjoining = runs.chunk_by(|first, second| first.end == second.start);
    let joined: Vec<_> = adjoining.map(|runs| runs[0].start..runs[runs.len() - 1].end).collect();
    std::cmp::min_by_key(apart, rolled(&joined), Vec::len)
}
