//! Turns regions of tensors, of any pattern, into tasks that a shim's descriptors can hold.

use xdna_array::{Dim, Task, TileKind};

use crate::pattern::Pattern;
use crate::stage::Region;
use crate::work::Id;

/// What one shim descriptor moves.
#[derive(Clone, Debug)]
pub(super) struct Link {
    pub tensor: Id,
    /// In words.
    pub offset: usize,
    pub dims: Vec<Dim>,
    /// Words by which it advances from run to run.
    pub stride: usize,
}

impl Link {
    fn words(&self) -> usize {
        self.dims.iter().map(|dim| dim.wrap as usize).product()
    }
}

/// One task: a chain of descriptors, run several times.
#[derive(Clone, Debug)]
pub(super) struct Chain {
    pub links: Vec<Link>,
    pub runs: usize,
}

impl Chain {
    pub fn words(&self) -> usize {
        self.runs * self.links.iter().map(Link::words).sum::<usize>()
    }
}

/// The number of lists, from the first on, that differ from one to the next by the same offsets.
pub(super) fn run_length<'a>(mut lists: impl Iterator<Item = &'a [Region]>) -> usize {
    let Some(mut previous) = lists.next() else { return 0 };
    let (mut length, mut expected) = (1, None);
    for list in lists {
        let Some(found) = strides(previous, list) else { break };
        if *expected.get_or_insert_with(|| found.clone()) != found {
            break;
        }
        (length, previous) = (length + 1, list);
    }
    length
}

fn strides(first: &[Region], second: &[Region]) -> Option<Vec<usize>> {
    let stride = |(a, b): (&Region, &Region)| {
        let alike = a.tensor == b.tensor && a.pattern.dims == b.pattern.dims;
        b.pattern.offset.checked_sub(a.pattern.offset).filter(|_| alike)
    };
    (first.len() == second.len()).then(|| first.iter().zip(second).map(stride).collect())?
}

/// Collects the tasks of one channel, in order.
pub(super) struct Chains {
    pub chains: Vec<Chain>,
    max_links: usize,
}

impl Chains {
    pub fn new(max_links: usize) -> Self {
        Self { chains: Vec::new(), max_links }
    }

    /// Moves each list in turn.
    pub fn lists(&mut self, mut lists: &[&[Region]]) {
        while let Some(first) = lists.first() {
            let count = run_length(lists.iter().copied());
            let strides = lists[..count].get(1).and_then(|second| strides(first, second));
            self.repeated(first, &strides.unwrap_or_else(|| vec![0; first.len()]), count);
            lists = &lists[count..];
        }
    }

    /// Moves `regions` `count` times, each advancing by its stride.
    fn repeated(&mut self, regions: &[Region], strides: &[usize], count: usize) {
        if let [Region { tensor, pattern }] = regions {
            return self.region(*tensor, &pattern.clone().times(count, strides[0]));
        }
        let links = regions
            .iter()
            .zip(strides)
            .map(|(region, &stride)| link(region.tensor, &region.pattern, stride));
        match links.collect::<Option<Vec<Link>>>() {
            Some(links) if count > 1 && links.len() <= self.max_links => self.runs(&links, count),
            _ => (0..count).for_each(|index| {
                for (Region { tensor, pattern }, stride) in regions.iter().zip(strides) {
                    let offset = pattern.offset + index * stride;
                    self.region(*tensor, &Pattern { offset, dims: pattern.dims.clone() });
                }
            }),
        }
    }

    fn region(&mut self, tensor: Id, pattern: &Pattern) {
        if let Some(link) = link(tensor, pattern, 0) {
            return match self.chains.last_mut() {
                Some(last) if last.runs == 1 && last.links.len() < self.max_links => {
                    last.links.push(link);
                }
                _ => self.chains.push(Chain { links: vec![link], runs: 1 }),
            };
        }
        let mut inner = pattern.simplified();
        let (count, stride) = inner.dims.pop().expect("a simplified pattern has a loop");
        if let Some(link) = link(tensor, &inner, stride) {
            return self.runs(&[link], count);
        }
        for _ in 0..count {
            self.region(tensor, &inner);
            inner.offset += stride;
        }
    }

    fn runs(&mut self, links: &[Link], count: usize) {
        let moving = links.iter().any(|link| link.stride != 0);
        let most =
            if moving { TileKind::Shim.limits().iterations } else { Task::MAX_RUNS } as usize;
        for first in (0..count).step_by(most) {
            let advanced =
                |link: &Link| Link { offset: link.offset + first * link.stride, ..link.clone() };
            let links = links.iter().map(advanced).collect();
            self.chains.push(Chain { links, runs: most.min(count - first) });
        }
    }
}

fn link(tensor: Id, pattern: &Pattern, stride: usize) -> Option<Link> {
    let limits = TileKind::Shim.limits();
    let dims = pattern.fit(limits).filter(|_| stride <= limits.step as usize)?;
    Some(Link { tensor, offset: pattern.offset, dims, stride })
}
