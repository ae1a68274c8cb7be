//! Computes small tensors whole, in one core's memory, from what its row's pipe brings.

use std::collections::BTreeMap;
use std::ops::Range;

use super::super::body::{Body, Port};
use super::super::cost::CALL_CYCLES;
use super::super::job::{BY_ROW, Level, SPREAD_BYTES, calls, spread, spread_cycles, take};
use super::super::memory::Memory;
use super::super::tiles::region;
use crate::ir::kernel::Space;
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::View;
use crate::lanes::{Kind, LANES, VECTOR_BYTES};
use crate::script::Step;
use crate::stage::Region;
use crate::work::{Id, Work};

/// The most bytes of a view that counts as small.
const MAX_BYTES: usize = 32 << 10;
/// The most calls that one copy may take.
const MAX_SPREADS: usize = 8;
/// A longer run is copied as many short ones, which is quicker.
const MAX_RUN_BYTES: usize = 4 * SPREAD_BYTES;

#[derive(Clone, Default)]
pub(super) struct Local {
    /// The address of each tensor that the core holds, densely, and its elements.
    held: BTreeMap<Id, (u32, usize)>,
    /// The end of each buffer, by its start.
    taken: BTreeMap<u32, u32>,
    /// What the pipe must bring for the steps.
    pub regions: Vec<Region>,
    pub steps: Vec<Step>,
    pub cycles: usize,
}

/// Whether a core might compute a node by itself.
pub(super) fn is_small(node: &Node) -> bool {
    let is_plain = matches!(
        node.operation,
        Operation::Map(_) | Operation::Reduce { .. } | Operation::Copy { border: None, .. }
    );
    is_plain
        && node
            .inputs
            .iter()
            .chain([&node.output])
            .all(|view| view.elements() * view.size() <= MAX_BYTES)
}

pub(super) fn is_run(view: &View) -> bool {
    view.simplified().strides.iter().all(|&stride| stride == 1)
}

impl Local {
    /// The memory that no buffer has.
    pub fn free(&self) -> Vec<Range<u32>> {
        let mut free = Vec::new();
        for Range { mut start, end } in Memory::standard(0).0 {
            for (&first, &last) in self.taken.range(start..end) {
                free.push(std::mem::replace(&mut start, last)..first);
            }
            free.push(start..end);
        }
        free.retain(|range| !range.is_empty());
        free
    }

    pub fn reserve(&mut self, bytes: usize) -> Option<u32> {
        let address = Memory(self.free()).take(bytes)?;
        self.taken.insert(address, address + bytes.next_multiple_of(VECTOR_BYTES) as u32);
        Some(address)
    }

    pub fn release(&mut self, address: u32) {
        self.taken.remove(&address);
    }

    /// Makes room for the tensor of which this is all.
    pub fn hold(&mut self, view: &View) -> Option<u32> {
        let address = self
            .reserve(view.elements().next_multiple_of(LANES) * view.size())
            .filter(|_| view.is_dense())?;
        self.held.insert(view.tensor, (address, view.elements()));
        Some(address)
    }

    /// Moves out what has been computed so far. The buffers stay.
    pub fn take_work(&mut self) -> Self {
        let memory = Self { held: self.held.clone(), taken: self.taken.clone(), ..Self::default() };
        std::mem::replace(self, memory)
    }

    /// Frees every tensor but these.
    fn keep_only(&mut self, is_kept: impl Fn(Id) -> bool) {
        for (_, (address, _)) in self.held.extract_if(.., |&tensor, _| !is_kept(tensor)) {
            self.taken.remove(&address);
        }
    }

    /// The address of a view's elements in order, from a new buffer unless the core has them so.
    pub fn array(&mut self, view: &View) -> Option<u32> {
        if let Some(address) = self.in_place(view) {
            return Some(address);
        }
        let address = self.reserve(view.elements().next_multiple_of(LANES) * view.size())?;
        self.load(address, view).map(|()| address)
    }

    /// A view that is an array as it lies. Routines may change what follows one, up to a whole vector.
    fn in_place(&self, view: &View) -> Option<u32> {
        let &(address, elements) = self.held.get(&view.tensor)?;
        let ends_well = view.elements().is_multiple_of(LANES) || view.end() == elements;
        (is_run(view) && view.offset.is_multiple_of(LANES) && ends_well)
            .then(|| address + (view.offset * view.size()) as u32)
    }

    /// Computes `nodes`, and afterwards holds those of their results that are `kept`.
    pub fn run(&mut self, work: &Work, mut nodes: &[Node], kept: &[Id]) -> Option<()> {
        let is_needed = |tensor: Id, later: &[Node]| {
            kept.contains(&tensor)
                || later.iter().flat_map(|node| &node.inputs).any(|input| input.tensor == tensor)
        };
        while let Some(first) = nodes.first() {
            let mut count = 1;
            if let Operation::Copy { starts, border: None } = &first.operation {
                let address = self.hold(&first.output)?;
                for (input, start) in first.inputs.iter().zip(starts) {
                    self.copy(address, &first.output.sliced(start, &input.shape), input)?;
                }
            } else {
                (*self, count) = (1..=nodes.len()).rev().find_map(|count| {
                    let (some, later) = nodes.split_at(count);
                    let results = Vec::from_iter(
                        some.iter()
                            .map(|node| &node.output)
                            .filter(|view| is_needed(view.tensor, later)),
                    );
                    Some((self.with_maps(work, some, &results)?, count))
                })?;
            }
            nodes = &nodes[count..];
            self.keep_only(|tensor| is_needed(tensor, nodes));
        }
        Some(())
    }

    /// With nodes that share a space computed. Without a reduction that is one long row, in a few pieces.
    fn with_maps(&self, work: &Work, nodes: &[Node], results: &[&View]) -> Option<Self> {
        let space = Space::of(nodes)?;
        let (rows, columns) = (space.rows(), space.columns());
        if nodes.iter().any(|node| node.columns().is_some()) {
            let is_dense = space.shape.len() == 2 && (rows == 1 || columns.is_multiple_of(LANES));
            let body = Body::new(work, nodes, results, columns, |view| space.port(view))
                .filter(|_| is_dense)?;
            return self.with_body(&body, rows, 1);
        }
        let port = |view: &View| {
            Some((
                view.clone(),
                if view.compact().elements() == 1 { Kind::Scalar } else { Kind::Block },
            ))
        };
        let counts = [1, 2, 4, 8]
            .into_iter()
            .filter(|&count| count == 1 || space.elements().is_multiple_of(count * LANES));
        counts.into_iter().find_map(|count| {
            self.with_body(
                &Body::new(work, nodes, results, space.elements() / count, port)?,
                1,
                count,
            )
        })
    }

    fn with_body(&self, body: &Body, rows: usize, pieces: usize) -> Option<Self> {
        let mut local = self.clone();
        let outputs: Vec<u32> = body
            .outputs
            .iter()
            .map(|port| local.hold(&port.view.compact()))
            .collect::<Option<_>>()?;
        for piece in 0..pieces {
            let own = |port: &Port| match port.kind {
                Kind::Block if pieces == 1 => Some(port.view.clone()),
                Kind::Block => {
                    let length = port.view.elements() / pieces;
                    Some(port.view.reshaped(&[pieces * length])?.along(
                        0,
                        piece * length,
                        length,
                        1,
                    ))
                }
                _ => Some(port.view.compact()),
            };
            let inputs: Vec<View> = body.inputs.iter().map(own).collect::<Option<_>>()?;
            let mut placed = Vec::new();
            for (port, address) in body.outputs.iter().zip(&outputs) {
                placed.push((port.value, address + (own(port)?.offset * port.view.size()) as u32));
            }
            placed.extend(
                body.inputs
                    .iter()
                    .zip(&inputs)
                    .filter_map(|(port, view)| Some((port.value, local.in_place(view)?))),
            );
            let emitted = body
                .expression
                .emit(rows, &local.free(), &placed)
                .filter(|_| body.expression.tables().next().is_none())?;
            let (before, mut loaded) = (local.taken.clone(), Vec::new());
            for (port, view) in
                body.inputs.iter().zip(&inputs).filter(|(_, view)| self.in_place(view).is_none())
            {
                let address = emitted.address(port.value);
                local
                    .taken
                    .insert(address, address + body.expression.bytes(port.value, rows) as u32);
                loaded.push((address, view));
            }
            loaded.into_iter().try_for_each(|(address, view)| local.load(address, view))?;
            local.taken = before;
            local.steps.push(Step::Repeat(1, calls(&emitted)));
            local.cycles += emitted.cycles as usize;
        }
        Some(local)
    }

    /// Puts a view's elements at an address, in order.
    pub fn load(&mut self, address: u32, view: &View) -> Option<()> {
        self.copy(address, &View::dense(view.tensor, view.dtype, &view.shape), view)
    }

    /// Copies `source` to a view of the buffer at `address`.
    fn copy(&mut self, address: u32, target: &View, source: &View) -> Option<()> {
        if let Some(&(from, _)) = self.held.get(&source.tensor) {
            return self.spread(address, target, from, source);
        }
        let own = source.compact();
        if own.elements() == source.elements() && is_run(target) && target.is_words(target.offset) {
            return self.fetch(address + (target.offset * target.size()) as u32, source);
        }
        let staging = self.reserve(own.elements() * own.size() + VECTOR_BYTES)?;
        self.fetch(staging, &own)?;
        self.release(staging);
        self.spread(
            address,
            target,
            staging,
            &View::dense(own.tensor, own.dtype, &own.shape).broadcast(&source.shape),
        )
    }

    fn fetch(&mut self, address: u32, view: &View) -> Option<()> {
        let mut loops = Vec::from_iter(view.simplified().axes().rev());
        let length =
            if loops.first().is_some_and(|inner| inner.1 == 1) { loops.remove(0).0 } else { 1 };
        let places = loops.iter().flat_map(|&(_, stride)| [length, stride]).chain([view.offset]);
        places.into_iter().all(|elements| view.is_words(elements)).then_some(())?;
        let region = region(view, view.offset, length, &loops);
        self.steps.push(take(BY_ROW, address, 4 * region.pattern.words()));
        self.cycles += CALL_CYCLES + region.pattern.words() / 2;
        self.regions.push(region);
        Some(())
    }

    /// Copies between views of two buffers, whose runs go to multiples of [`SPREAD_BYTES`].
    fn spread(&mut self, to: u32, target: &View, from: u32, source: &View) -> Option<()> {
        let size = source.size();
        let mut levels: Vec<Level> = Vec::new();
        for ((count, to), &from) in target
            .axes()
            .rev()
            .zip(source.strides.iter().rev())
            .filter(|((count, _), _)| *count > 1)
        {
            match levels.last_mut() {
                Some(inner)
                    if [inner.to, inner.from].map(|step| step * inner.count)
                        == [to * size, from * size] =>
                {
                    inner.count *= count
                }
                _ => levels.push(Level { count, to: to * size, from: from * size }),
            }
        }
        let is_run = levels.first().is_some_and(|inner| [inner.to, inner.from] == [size; 2]);
        let mut bytes = if is_run { levels.remove(0).count * size } else { size };
        let starts =
            levels.iter().flat_map(|level| [level.to, bytes]).chain([target.offset * size]);
        starts.into_iter().all(|at| at.is_multiple_of(SPREAD_BYTES)).then_some(())?;
        if bytes > MAX_RUN_BYTES && bytes.is_multiple_of(SPREAD_BYTES) {
            levels.push(Level {
                count: bytes / SPREAD_BYTES,
                to: SPREAD_BYTES,
                from: SPREAD_BYTES,
            });
            bytes = SPREAD_BYTES;
        }
        levels.sort_by_key(|level| level.count);
        let inner = [0; 2].map(|_| levels.pop().unwrap_or(Level::ONCE));
        let mut starts = vec![(target.offset * size, source.offset * size)];
        for level in levels {
            let each = |&(to, from): &(usize, usize)| {
                (0..level.count).map(move |at| (to + at * level.to, from + at * level.from))
            };
            starts = Vec::from_iter(starts.iter().flat_map(each).take(MAX_SPREADS + 1));
        }
        let filled = bytes.next_multiple_of(SPREAD_BYTES);
        self.cycles += starts.len() * spread_cycles(filled, inner[0].count, inner[1].count);
        self.steps.extend(starts.iter().map(|start| {
            spread(to + start.0 as u32, from + start.1 as u32, [bytes, filled], inner)
        }));
        (starts.len() <= MAX_SPREADS).then_some(())
    }
}
