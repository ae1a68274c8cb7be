//! The order in which a DMA channel visits words.

use std::ops::Range;

use xdna_array::{Dim, Limits};

/// Nested strided loops over words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    /// The first word.
    pub offset: usize,
    /// `(count, step)` of each loop, innermost first. A step of 0 visits the same words again.
    pub dims: Vec<(usize, usize)>,
}

impl Pattern {
    /// Consecutive words.
    pub fn run(offset: usize, words: usize) -> Self {
        Self { offset, dims: vec![(words, 1)] }
    }

    /// This pattern `count` times, `step` words apart.
    pub fn times(mut self, count: usize, step: usize) -> Self {
        self.dims.push((count, step));
        self
    }

    pub fn words(&self) -> usize {
        self.dims.iter().map(|&(count, _)| count).product()
    }

    /// The word after the last one visited.
    pub fn end(&self) -> usize {
        self.offset + 1 + self.dims.iter().map(|&(count, step)| (count - 1) * step).sum::<usize>()
    }

    /// Whether it visits consecutive words.
    pub fn is_run(&self) -> bool {
        matches!(self.simplified().dims[..], [(_, 1)])
    }

    /// The same loops, from another word.
    pub fn at(&self, offset: usize) -> Self {
        Self { offset, dims: self.dims.clone() }
    }

    /// The runs of consecutive words that it visits, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { offset, mut dims } = self.simplified();
        let length = if dims[0].1 == 1 { dims.remove(0).0 } else { 1 };
        let count: usize = dims.iter().map(|&(count, _)| count).product();
        (0..count).map(move |mut index| {
            let mut start = offset;
            for &(count, step) in &dims {
                start += index % count * step;
                index /= count;
            }
            start..start + length
        })
    }

    /// Few patterns that visit the words of these, in the same order.
    pub fn rolled(mut patterns: Vec<Self>) -> Vec<Self> {
        loop {
            let (mut rolled, mut rest) = (Vec::new(), &patterns[..]);
            while let Some(first) = rest.first() {
                let step = |pair: &[Self]| {
                    pair[1]
                        .offset
                        .checked_sub(pair[0].offset)
                        .filter(|_| pair[1].dims == first.dims)
                };
                let first_step = rest.get(..2).and_then(step).filter(|&step| step > 0);
                let even = |pair: &&[Self]| first_step.is_some() && step(pair) == first_step;
                let count = 1 + rest.windows(2).take_while(even).count();
                rolled.push(first.clone().times(count, first_step.unwrap_or(0)).simplified());
                rest = &rest[count..];
            }
            if rolled.len() == patterns.len() {
                return rolled;
            }
            patterns = rolled;
        }
    }

    fn visits(&self) -> Vec<usize> {
        let outward = |inner: Vec<usize>, &(count, step): &(usize, usize)| {
            (0..count).flat_map(|index| inner.iter().map(move |word| word + index * step)).collect()
        };
        self.dims.iter().fold(vec![self.offset], outward)
    }

    /// The memory from which a channel that reads in this order sends `stream`.
    pub fn scatter(&self, stream: &[u8]) -> Vec<u8> {
        let mut memory = vec![[0; 4]; self.end()];
        for (word, value) in self.visits().into_iter().zip(stream.as_chunks().0) {
            memory[word] = *value;
        }
        memory.into_flattened()
    }

    /// The same words in the same order, by the fewest loops: at least one.
    pub fn simplified(&self) -> Self {
        let mut dims: Vec<(usize, usize)> = Vec::new();
        for &(count, step) in self.dims.iter().filter(|&&(count, _)| count != 1) {
            match dims.last_mut() {
                Some((inner, inner_step)) if *inner * *inner_step == step => *inner *= count,
                _ => dims.push((count, step)),
            }
        }
        if dims.is_empty() {
            dims.push((1, 1));
        }
        Self { offset: self.offset, dims }
    }

    /// The dimensions of one descriptor that visits these words, if there is one.
    pub fn fit(&self, limits: Limits) -> Option<Vec<Dim>> {
        let simple = self.simplified();
        let wrap = limits.wrap as usize;
        let mut dims = Vec::new();
        for (index, &(mut count, mut step)) in simple.dims.iter().enumerate() {
            // Only the outermost loop may be longer than a wrap field holds.
            while count > wrap && index + 1 < simple.dims.len() {
                let factor = (2..=wrap).rev().find(|&factor| count.is_multiple_of(factor))?;
                dims.push((factor, step));
                (count, step) = (count / factor, step * factor);
            }
            dims.push((count, step));
        }
        let steps_fit = dims.iter().all(|&(_, step)| (1..=limits.step as usize).contains(&step));
        (steps_fit && dims.len() <= limits.dims && self.words() <= limits.words as usize).then(
            || dims.iter().map(|&(count, step)| Dim::new(count as u32, step as u32)).collect(),
        )
    }
}
