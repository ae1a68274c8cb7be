//! Turns regions of any pattern into chains that a channel's descriptors can hold.

use xdna_array::{LOCK_MAX, Limits, Task, TileKind};

use crate::ir::schedule::Dma;
use crate::pattern::Pattern;
use crate::stage::Region;
use crate::work::Id;

/// The most regions in which a loop is looked for.
const MAX_BODY: usize = 32;
/// A task that moves so many words lasts until firmware has queued others.
const LONG_WORDS: usize = 8 << 10;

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

/// The tasks by which a channel moves these regions, as few as there can be. If their stage
/// `starts_cold`, long regions get the fewest descriptors instead: the cores wait for those.
pub(crate) fn of<'a>(
    dma: Dma,
    regions: impl Iterator<Item = &'a Region>,
    starts_cold: bool,
) -> Vec<Chain> {
    let limits = dma.kind().limits();
    // A lock may have to count the runs of a memory tile's task.
    let max_runs = if dma.kind() == TileKind::Shim { Task::MAX_RUNS } else { LOCK_MAX.into() };
    let max_links = dma.descriptors().len();
    let mut chains =
        Chains { chains: Vec::new(), limits, max_links, max_runs: max_runs as usize, starts_cold };
    let regions: Vec<&Region> = regions.collect();
    let mut rest = &regions[..];
    while !rest.is_empty() {
        rest = &rest[chains.longest_loop(rest)..];
    }
    chains.chains
}

/// How often the first `body` regions come, each advancing by a stride of its own.
fn repeats(regions: &[&Region], body: usize) -> usize {
    let step = |at: usize| stride(regions[at - body], regions[at]);
    let is_even =
        |&at: &usize| step(at).is_some() && (at < 2 * body || step(at) == step(at - body));
    1 + (body..regions.len()).take_while(is_even).count() / body
}

/// How far a region lies after its like.
fn stride(first: &Region, second: &Region) -> Option<usize> {
    let alike = first.tensor == second.tensor && first.pattern.dims == second.pattern.dims;
    second.pattern.offset.checked_sub(first.pattern.offset).filter(|_| alike)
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
    starts_cold: bool,
}

impl Chains {
    fn spares_descriptors(&self, pattern: &Pattern) -> bool {
        self.starts_cold && pattern.words() >= LONG_WORDS
    }

    /// Moves the loop that covers most of the first regions, and returns how many that is.
    fn longest_loop(&mut self, regions: &[&Region]) -> usize {
        let mut longest = None;
        let (mut covered, mut descriptors) = (1, 1);
        let spares = self.spares_descriptors(&regions[0].pattern);
        for length in 1..=MAX_BODY.min(regions.len() / 2) {
            let count = repeats(regions, length);
            if count > 1
                && length * count > covered
                && let Some(body) = self.body(&regions[..length], &regions[length..])
                && !(spares && length * count * descriptors <= covered * body.len())
            {
                descriptors = body.len();
                (longest, covered) = (Some((body, count)), length * count);
            }
            // No longer body can get further than one that has gone on for so long.
            if covered >= 2 * MAX_BODY {
                break;
            }
        }
        match longest {
            None => self.region(regions[0].tensor, &regions[0].pattern),
            Some((body, count)) => match &body[..] {
                [one] => self.region(one.tensor, &one.pattern.clone().times(count, one.stride)),
                links => self.runs(links, count),
            },
        }
        covered
    }

    /// The links of a loop whose first two turns start so: one, or as many as a chain can hold.
    fn body(&self, first: &[&Region], second: &[&Region]) -> Option<Vec<Link>> {
        let link = |(&a, &b): (&&Region, &&Region)| {
            Some(Link {
                tensor: a.tensor,
                pattern: a.pattern.simplified(),
                stride: stride(a, b)?,
                period: 1,
            })
        };
        let all: Vec<Link> = first.iter().zip(second).map(link).collect::<Option<_>>()?;
        let mut links: Vec<Link> = Vec::new();
        for alike in all.chunk_by(|a, b| (a.tensor, a.stride) == (b.tensor, b.stride)) {
            let mut patterns: Vec<Pattern> =
                alike.iter().map(|link| link.pattern.clone()).collect();
            patterns.dedup_by(|next, last| {
                joined(last, next, self.limits).map(|both| *last = both).is_some()
            });
            let rolled = Pattern::rolled(patterns.clone());
            let fit = |patterns: &[Pattern]| patterns.iter().all(|pattern| self.fits(pattern, 0));
            if fit(&rolled) || !fit(&patterns) || patterns.len() > self.max_links {
                patterns = rolled;
            }
            links.extend(patterns.into_iter().map(|pattern| Link { pattern, ..alike[0] }));
        }
        let fit = links.iter().all(|link| self.fits(&link.pattern, link.stride));
        (links.len() == 1 || fit && links.len() <= self.max_links).then_some(links)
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
        // A few more descriptors cost less than another task.
        if count * links.len() <= self.max_links / 2 && !self.spares_descriptors(&links[0].pattern)
        {
            for (index, link) in (0..count).flat_map(|index| links.iter().map(move |l| (index, l)))
            {
                let pattern = link.pattern.at(link.pattern.offset + index * link.stride);
                self.once(Link { pattern, stride: 0, ..*link });
            }
            return;
        }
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
        self.fits(pattern, stride).then(|| Link {
            tensor,
            pattern: pattern.simplified(),
            stride,
            period: 1,
        })
    }

    fn fits(&self, pattern: &Pattern, stride: usize) -> bool {
        stride <= self.limits.step as usize && pattern.fit(self.limits).is_some()
    }
}
