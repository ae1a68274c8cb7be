//! Turns regions of any pattern into chains that a channel's descriptors can hold.

use xdna_array::{LOCK_MAX, Limits, Task, TileKind};

use crate::ir::schedule::Dma;
use crate::pattern::Pattern;
use crate::stage::Region;
use crate::work::Id;

/// What one descriptor moves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub tensor: Id,
    pub pattern: Pattern,
    /// Words by which it advances from run to run.
    pub stride: usize,
    /// The runs after which it starts over.
    pub period: usize,
}

/// One task: a chain of descriptors, run several times.
#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub links: Vec<Link>,
    pub runs: usize,
}

impl Chain {
    pub fn words(&self) -> usize {
        self.runs * self.links.iter().map(|link| link.pattern.words()).sum::<usize>()
    }
}

/// The tasks by which a channel moves each list in turn.
pub(crate) fn of<'a>(dma: Dma, lists: impl Iterator<Item = &'a Vec<Region>>) -> Vec<Chain> {
    let limits = dma.kind().limits();
    // A lock may have to count the runs of a memory tile's task.
    let max_runs = if dma.kind() == TileKind::Shim { Task::MAX_RUNS } else { LOCK_MAX.into() };
    let max_links = dma.descriptors().len();
    let mut chains = Chains { chains: Vec::new(), limits, max_links, max_runs: max_runs as usize };
    let lists: Vec<&[Region]> = lists.map(Vec::as_slice).collect();
    let mut rest = &lists[..];
    while let Some(first) = rest.first() {
        let steps = rest.get(1).and_then(|second| strides(first, second));
        let even = |pair: &&[&[Region]]| steps.is_some() && strides(pair[0], pair[1]) == steps;
        let count = 1 + rest.windows(2).take_while(even).count();
        chains.repeated(first, &steps.unwrap_or_else(|| vec![0; first.len()]), count);
        rest = &rest[count..];
    }
    chains.chains
}

/// How far each region of `second` lies after its like in `first`.
fn strides(first: &[Region], second: &[Region]) -> Option<Vec<usize>> {
    let stride = |(a, b): (&Region, &Region)| {
        let alike = a.tensor == b.tensor && a.pattern.dims == b.pattern.dims;
        b.pattern.offset.checked_sub(a.pattern.offset).filter(|_| alike)
    };
    (first.len() == second.len()).then(|| first.iter().zip(second).map(stride).collect())?
}

/// One pattern for two, if the second goes on where the first ends.
pub(super) fn joined(first: &Pattern, second: &Pattern, limits: Limits) -> Option<Pattern> {
    let words = first.words() + second.words();
    let adjoin = first.end() == second.offset && first.is_run() && second.is_run();
    (adjoin && words <= limits.words as usize).then(|| Pattern::run(first.offset, words))
}

struct Chains {
    chains: Vec<Chain>,
    limits: Limits,
    max_links: usize,
    max_runs: usize,
}

impl Chains {
    /// Moves `regions` `count` times, each advancing by its stride.
    fn repeated(&mut self, regions: &[Region], strides: &[usize], count: usize) {
        let mut moving: Vec<(Id, Pattern, usize)> = Vec::new();
        for (Region { tensor, pattern }, &stride) in regions.iter().zip(strides) {
            if let Some(last) =
                moving.last_mut().filter(|last| (last.0, last.2) == (*tensor, stride))
                && let Some(both) = joined(&last.1, pattern, self.limits)
            {
                last.1 = both;
            } else {
                moving.push((*tensor, pattern.clone(), stride));
            }
        }
        if let [(tensor, pattern, stride)] = &moving[..] {
            return self.region(*tensor, &pattern.clone().times(count, *stride));
        }
        let links =
            moving.iter().map(|(tensor, pattern, stride)| self.link(*tensor, pattern, *stride));
        match links.collect::<Option<Vec<Link>>>() {
            Some(links) if count > 1 && (1..=self.max_links).contains(&links.len()) => {
                self.runs(&links, count);
            }
            _ => (0..count).for_each(|index| {
                for (tensor, pattern, stride) in &moving {
                    self.region(*tensor, &pattern.at(pattern.offset + index * stride));
                }
            }),
        }
    }

    fn region(&mut self, tensor: Id, pattern: &Pattern) {
        if let Some(link) = self.link(tensor, pattern, 0) {
            return self.once(link);
        }
        let mut inner = pattern.simplified();
        let (count, stride) = inner.dims.pop().expect("a simplified pattern has a loop");
        if let Some(link) = self.link(tensor, &inner, stride) {
            return self.runs(&[link], count);
        }
        for _ in 0..count {
            self.region(tensor, &inner);
            inner.offset += stride;
        }
    }

    fn once(&mut self, link: Link) {
        if let Some(Chain { links, runs: 1 }) = self.chains.last_mut() {
            if let Some(last) = links.last_mut().filter(|last| last.tensor == link.tensor)
                && let Some(both) = joined(&last.pattern, &link.pattern, self.limits)
            {
                return last.pattern = both;
            }
            if links.len() < self.max_links {
                return links.push(link);
            }
        }
        self.chains.push(Chain { links: vec![link], runs: 1 });
    }

    fn runs(&mut self, links: &[Link], count: usize) {
        let moving = links.iter().any(|link| link.stride != 0);
        let most = self.max_runs.min(if moving { self.limits.iterations as usize } else { count });
        for first in (0..count).step_by(most) {
            let runs = most.min(count - first);
            let advanced = |link: &Link| Link {
                pattern: link.pattern.at(link.pattern.offset + first * link.stride),
                period: if link.stride == 0 { 1 } else { runs },
                ..*link
            };
            let links: Vec<Link> = links.iter().map(advanced).collect();
            match self.chains.last_mut() {
                Some(last) if last.links == links && last.runs + runs <= self.max_runs => {
                    last.runs += runs;
                }
                _ => self.chains.push(Chain { links, runs }),
            }
        }
    }

    fn link(&self, tensor: Id, pattern: &Pattern, stride: usize) -> Option<Link> {
        let fits = stride <= self.limits.step as usize && pattern.fit(self.limits).is_some();
        fits.then(|| Link { tensor, pattern: pattern.simplified(), stride, period: 1 })
    }
}
