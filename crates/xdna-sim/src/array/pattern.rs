//! The address generator: a descriptor's pattern, as runs of words.

use std::ops::Range;

use xdna_array::Descriptor;

/// A word as it lies in memory.
pub(super) type Word = [u8; 4];

const ENDLESS: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
struct Level {
    /// Indices below this are padding.
    first: u64,
    /// Indices from this on are padding.
    end: u64,
    extent: u64,
    step: u64,
    index: u64,
}

impl Level {
    fn is_padded(&self) -> bool {
        self.end - self.first != self.extent
    }
}

/// A position in a pattern. Addresses count words.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    base: u64,
    levels: [Level; 4],
    depth: usize,
    /// Where the current row starts, unless the whole row is padding.
    row: Option<u64>,
}

/// Words that come next: `count` of them, `step` apart from `start`, or padding if it is `None`.
struct Run {
    start: Option<u64>,
    count: usize,
    step: usize,
}

impl Cursor {
    /// The start of a descriptor's pattern, `offset` words on.
    pub(super) fn new(descriptor: &Descriptor, offset: u64) -> Self {
        let mut cursor = Self { base: descriptor.address / 4 + offset, ..Self::default() };
        for dim in descriptor.dims {
            let (first, step) = (u64::from(dim.pad_before), u64::from(dim.step));
            let (end, extent) = match dim.wrap {
                0 => (ENDLESS, ENDLESS),
                wrap => (first + u64::from(wrap), dim.extent()),
            };
            cursor.nest(Level { first, end, extent, step, index: 0 });
            if extent == ENDLESS {
                break;
            }
        }
        cursor.find_row();
        cursor
    }

    /// Adds an outer level, merging where that makes runs longer.
    fn nest(&mut self, level: Level) {
        match self.levels[..self.depth].last_mut() {
            Some(inner) if inner.extent == 1 => *inner = level,
            Some(inner)
                if !inner.is_padded()
                    && !level.is_padded()
                    && inner.extent * inner.step == level.step =>
            {
                inner.extent = inner.extent.saturating_mul(level.extent);
                inner.end = inner.extent;
            }
            _ => {
                self.levels[self.depth] = level;
                self.depth += 1;
            }
        }
    }

    /// The longest run of consecutive words.
    pub(super) fn consecutive_words(&self) -> u64 {
        let inner = &self.levels[0];
        if inner.step == 1 { inner.end - inner.first } else { 1 }
    }

    fn find_row(&mut self) {
        self.row = self.levels[1..self.depth].iter().try_fold(self.base, |address, level| {
            let data = (level.first..level.end).contains(&level.index);
            data.then(|| address + (level.index - level.first) * level.step)
        });
    }

    #[inline]
    fn peek(&self, limit: usize) -> Run {
        let Level { first, end, extent, step, index } = self.levels[0];
        let (start, stop) = match self.row {
            Some(_) if index < first => (None, first),
            Some(row) if index < end => (Some(row + (index - first) * step), end),
            _ => (None, extent),
        };
        Run { start, count: (stop - index).min(limit as u64) as usize, step: step as usize }
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        let [inner, second, ..] = &mut self.levels;
        inner.index += count as u64;
        if inner.index < inner.extent {
            return;
        }
        inner.index = 0;
        if let Some(row) = &mut self.row
            && second.index + 1 < second.end
        {
            second.index += 1;
            *row += second.step;
            return;
        }
        for level in &mut self.levels[1..self.depth] {
            level.index += 1;
            if level.index < level.extent {
                break;
            }
            level.index = 0;
        }
        self.find_row();
    }

    /// The address of the next word, unless it is padding.
    pub(super) fn address(&self) -> Option<u64> {
        self.peek(1).start
    }

    /// Visits up to `words` words, for as long as they lie in the `length` words from `origin`.
    /// Each run is given with the count of words before it, and its start counts from `origin`.
    #[inline]
    fn walk(
        &mut self,
        (origin, length): (u64, usize),
        words: usize,
        mut visit: impl FnMut(usize, Run),
    ) -> usize {
        let mut done = 0;
        while done < words {
            let mut run = self.peek(words - done);
            if let Some(start) = &mut run.start {
                *start = start.wrapping_sub(origin);
                if *start >= length as u64 {
                    break;
                }
                let room = length - *start as usize;
                if (run.count - 1) * run.step >= room {
                    run.count = room.div_ceil(run.step);
                }
            }
            let count = run.count;
            visit(done, run);
            self.advance(count);
            done += count;
        }
        done
    }

    /// Gives `visit` the addresses of each stretch of consecutive words among the next `words`.
    pub(super) fn stretches(mut self, words: usize, mut visit: impl FnMut(Range<u64>)) {
        self.walk((0, usize::MAX), words, |_, Run { start, count, step }| match start {
            None => {}
            Some(start) if step == 1 => visit(start..start + count as u64),
            Some(start) => {
                (start..).step_by(step).take(count).for_each(|word| visit(word..word + 1));
            }
        });
    }

    /// Fills `out` from `memory`, which starts at `origin`, until the pattern leaves that memory.
    /// Returns the count of words filled.
    pub(super) fn gather(
        &mut self,
        (origin, memory): (u64, &[Word]),
        padding: Word,
        out: &mut [Word],
    ) -> usize {
        self.walk((origin, memory.len()), out.len(), |done, Run { start, count, step }| {
            let out = &mut out[done..done + count];
            match start.map(|start| &memory[start as usize..]) {
                None => out.fill(padding),
                Some(from) if step == 1 => copy(out, &from[..count]),
                Some(from) => {
                    out.iter_mut().zip(from.iter().step_by(step)).for_each(|(a, b)| *a = *b)
                }
            }
        })
    }

    /// The reverse of [`Cursor::gather`], for a pattern with no padding.
    pub(super) fn scatter(&mut self, (origin, memory): (u64, &mut [Word]), data: &[Word]) -> usize {
        self.walk((origin, memory.len()), data.len(), |done, Run { start, count, step }| {
            let data = &data[done..done + count];
            match start.map(|start| &mut memory[start as usize..]) {
                None => {}
                Some(to) if step == 1 => copy(&mut to[..count], data),
                Some(to) => to.iter_mut().step_by(step).zip(data).for_each(|(a, b)| *a = *b),
            }
        })
    }
}

/// Copies words, without a call to `memcpy` for the short runs that tiling makes.
#[inline]
fn copy(to: &mut [Word], from: &[Word]) {
    match from.len() {
        1 => to[0] = from[0],
        2 => to[..2].copy_from_slice(&from[..2]),
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        _ => to.copy_from_slice(from),
    }
}
