//! Cuts a run of tokens into chunks, so that few programs serve every prompt.

use std::ops::Range;

/// A chunk of several tokens starts on a multiple of this, and replaces whole blocks of the cache.
pub(crate) const BLOCK: usize = 32;
/// The cache's rows are a multiple of this, which is what attention reads at a time.
const KEYS_IN_A_STEP: usize = 64;
const MAX_TOKENS: usize = 512;
/// The tokens that attend together.
const BAND: usize = 256;
/// A token reads only as much of its window as its position needs, so the first can be long.
const FIRST_WINDOW: usize = 1024;
/// Fewer tokens than this are quicker one at a time.
const LEAST_TOKENS: usize = 4;

/// What a program is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub tokens: usize,
    /// The rows of the cache that it can attend to.
    pub window: usize,
    /// Without logits it only fills the cache.
    pub has_logits: bool,
}

impl Shape {
    /// Runs of its tokens, each with the rows of the cache that they may see. The last token is inside the
    /// window, so earlier ones need less of it.
    pub fn bands(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        (0..self.tokens).step_by(BAND).map(move |first| {
            let end = self.tokens.min(first + BAND);
            (first..end, (self.window - (self.tokens - end)).next_multiple_of(KEYS_IN_A_STEP))
        })
    }
}

/// The rows of a cache for so many tokens.
pub(crate) fn cache_rows(context: usize) -> usize {
    context.next_multiple_of(KEYS_IN_A_STEP)
}

pub(crate) fn token(position: usize, rows: usize) -> Shape {
    let window = (position + 1).next_power_of_two().max(FIRST_WINDOW).min(rows);
    Shape { tokens: 1, window, has_logits: true }
}

/// The first position and the shape of the next chunk, when the cache has `done` of `wanted` tokens. It may
/// start before the one, and end after the other.
pub(crate) fn next(done: usize, wanted: usize, rows: usize, has_logits: bool) -> (usize, Shape) {
    if wanted - done < LEAST_TOKENS {
        return (done, token(done, rows));
    }
    let first = done / BLOCK * BLOCK;
    let tokens = (wanted - first).next_power_of_two().clamp(BLOCK, MAX_TOKENS).min(rows - first);
    let window = (first + tokens).next_power_of_two().clamp(KEYS_IN_A_STEP, rows);
    (first, Shape { tokens, window, has_logits })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_advance_inside_the_cache_and_their_windows() {
        for context in [1, 63, 100, 700, 1500] {
            let rows = cache_rows(context);
            for (done, wanted) in
                (0..context).flat_map(|done| (done + 1..=context).map(move |wanted| (done, wanted)))
            {
                let (first, Shape { tokens, window, .. }) = next(done, wanted, rows, false);
                assert!(
                    first <= done
                        && done < first + tokens
                        && first + tokens <= window
                        && window <= rows
                );
                assert!(tokens == 1 || first.is_multiple_of(BLOCK) && tokens.is_multiple_of(BLOCK));
            }
        }
    }
}
