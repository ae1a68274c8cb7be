//! One row times packed weights.
//!
//! In a *round* each core sums one panel. A column's pipe brings a step of each of its cores' panels in turn.
//! The rows' pipes bring every core what it needs to compute the row, and the epilogue's operands.

use std::ops::Range;

use xdna_array::packing::{Packing, SIDE};
use xdna_graph::{DType, Quoted};

use super::super::cost::{CALL_CYCLES, PIPE_RATE};
use super::super::job::{BY_COLUMN, BY_ROW, Level, fill, spread, take};
use super::super::operators;
use super::super::product::{Epilogue, Placed, in_panels, packed, packs};
use super::super::round::CORES;
use super::super::tiles::region;
use super::local::{Local, is_run, is_small};
use super::{Planner, feed};
use crate::core_memory::{OUT_MESSAGE, Pipe, Rings};
use crate::error::Result;
use crate::ir::kernel::is_product;
use crate::ir::tensor::{Method, Node};
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::routines::Routine;
use crate::script::{Step, append_run};
use crate::stage::{Region, Stage};
use crate::work::{Id, Work};

/// Smaller constants are not worth a pipe of their own.
const LEAST_WEIGHTS: usize = 1 << 14;
/// How far back the kernels that compute the row are looked for.
const SEARCHED: usize = 8;
/// The most steps of the row that a core holds. A longer one comes again for each round, in slabs.
const MAX_STEPS: usize = 128;
/// Keeps a stage's stream inside a command, and its time inside the job timeout.
const MAX_ROUNDS: usize = 1024;
const SUMS_BYTES: usize = 4 * SIDE;

/// Whether a node is an exact product of one row and weights.
pub(super) fn has_one_row(work: &Work, node: &Node) -> bool {
    let (Some(product), [a, b]) = (node.contraction(), &node.inputs[..]) else { return false };
    let is_plain = product.window.is_none()
        && product.method == Method::Exact
        && matches!(product.terms[..], [term] if term.part.is_none());
    let is_weights =
        work[b.tensor].packing.is_some() || b.elements() >= LEAST_WEIGHTS && packs(work, b);
    is_plain
        && is_weights
        && a.dtype == DType::Bf16
        && a.elements() == a.inner::<1>().0[0]
        && is_run(a)
        && a.is_words(a.offset)
}

/// Where a core has its arrays, and the steps that do not depend on its panel.
struct Core {
    /// Computes or takes the row, if the core holds all of it.
    prologue: Local,
    row: u32,
    sums: u32,
    weights: u32,
    epilogue: Placed,
    result: u32,
}

/// A column's panels in a round, one for each core from the lowest up.
struct Share {
    own: Range<usize>,
    /// Those that its pipe brings. The last may come along its core's row instead.
    piped: Range<usize>,
}

struct Product<'a> {
    a: &'a View,
    tensor: Id,
    packing: Packing,
    routine: Routine,
    epilogue: Epilogue,
    core: Core,
}

impl Planner<'_, '_> {
    /// Plans a kernel's product, with as many of its maps and of the kernels before it as a core holds.
    pub(super) fn product(&mut self, at: usize) -> Result<()> {
        let (nodes, mut earlier) = (&self.kernels[at].nodes, self.prologue(at));
        let (tensor, packing) = in_panels(self.context.work, &nodes[0].inputs[1])?;
        let routine = packed::row_product(&packing);
        for count in (1..=nodes.len()).rev() {
            while let Some(epilogue) = self.epilogue(&nodes[..count]) {
                let before = Vec::from_iter(
                    earlier.iter().rev().flat_map(|&kernel| self.kernels[kernel].nodes.clone()),
                );
                let a = &nodes[0].inputs[0];
                if let Some(core) = Core::new(self.context.work, &before, a, &packing, &epilogue) {
                    let output = &self.context.work[epilogue.output.tensor];
                    let (all, Packing { depth, columns, .. }) =
                        (operators(&[&before, &nodes[..count]].concat()), packing);
                    let name = format!(
                        "{all} of one row x [{depth}, {columns}] -> {} {}",
                        output.dtype,
                        Quoted(&output.name)
                    );
                    let stages = self.stages(
                        &Product { a, tensor, packing, routine: routine.clone(), epilogue, core },
                        &name,
                    );
                    if self.fits(&stages[0])? && self.fits(&stages[stages.len() - 1])? {
                        self.absorb(earlier);
                        self.planned[at] = (count, stages);
                        return Ok(());
                    }
                }
                if earlier.pop().is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The small kernels that serve only a product's row, last first.
    fn prologue(&self, at: usize) -> Vec<usize> {
        let (mut kernels, mut readers) = (Vec::new(), vec![self.kernels[at].nodes[0].clone()]);
        for kernel in (0..at).rev().take(SEARCHED).filter(|_| self.context.options.fuse) {
            let nodes = &self.kernels[kernel].nodes;
            let (readings, all) = (&self.context.readings, [&readers[..], nodes].concat());
            let is_private = |node: &Node| readings.is_private(node.output.tensor, &all);
            if self.is_open(kernel) && nodes.iter().all(|node| is_small(node) && is_private(node)) {
                kernels.push(kernel);
                readers = all;
            }
        }
        kernels
    }

    fn epilogue(&mut self, nodes: &[Node]) -> Option<Epilogue> {
        let [result] = self.context.readings.results(nodes)[..] else { return None };
        let epilogue =
            is_product(nodes).then(|| Epilogue::new(self.context.work, nodes, result))??;
        let is_aligned = |view: &View| view.is_words(view.offset);
        let are_aligned = is_aligned(&epilogue.output)
            && epilogue.operands.iter().all(|port| is_aligned(&port.view));
        (are_aligned && !epilogue.varies_by_row()).then_some(epilogue)
    }

    fn stages(&mut self, product: &Product, name: &str) -> Vec<Stage> {
        let (panels, each) =
            (product.packing.panels(), usize::from(self.context.options.columns) * CORES);
        let rounds =
            Vec::from_iter((0..panels).step_by(each).map(|first| first..panels.min(first + each)));
        let most = (MAX_ROUNDS / product.packing.steps().div_ceil(MAX_STEPS)).max(1);
        rounds.chunks(most).map(|rounds| self.stage(product, name, rounds)).collect()
    }

    /// The columns of cores for rounds of so many panels. Each costs firmware a task and a token, so they are
    /// the fewest that are as quick. Products take turns with them, so that every ring reads ahead.
    fn places(&mut self, product: &Product, panels: usize) -> Vec<usize> {
        let all = usize::from(self.context.options.columns);
        let fullest = product.share(&(0..panels), all, 0).piped.len();
        let columns = panels.div_ceil(product.fed().min(CORES).max(fullest)).min(all);
        let first = if columns < all { self.turn } else { 0 };
        self.turn = (self.turn + columns) % all;
        (first..first + columns).map(|column| column % all).collect()
    }

    fn stage(&mut self, product: &Product, name: &str, rounds: &[Range<usize>]) -> Stage {
        let Product { tensor, packing, epilogue, core, .. } = product;
        let (mut stage, output) = (Stage::new(name.into(), Rings::STANDARD), &epilogue.output);
        let places = self.places(product, rounds[0].len());
        let mut scripts = vec![core.prologue.steps.clone(); places.len() * CORES];
        (0..CORES).for_each(|row| feed(&mut stage.rows, row, 0, core.prologue.regions.clone()));
        let slabs = product.slabs();
        for (number, round) in rounds.iter().enumerate() {
            let last_step = (number + 1) * slabs.len() - 1;
            let shares =
                Vec::from_iter((0..places.len()).map(|at| product.share(round, places.len(), at)));
            let odd_row = (shares[0].own != shares[0].piped).then_some(shares[0].piped.len());
            for (step, slab) in (number * slabs.len()..).zip(&slabs) {
                let weights = |panels: Range<usize>| {
                    (!panels.is_empty())
                        .then(|| packed::region(*tensor, packing, panels, slab.clone()))
                };
                for row in 0..CORES {
                    let again = (slabs.len() > 1).then(|| product.terms(slab));
                    let odd = weights(shares[0].piped.end..shares[0].own.end)
                        .filter(|_| odd_row == Some(row));
                    let operands =
                        product.operands(round).into_iter().filter(|_| step == last_step);
                    feed(
                        &mut stage.rows,
                        row,
                        step,
                        again.into_iter().chain(odd).chain(operands).collect(),
                    );
                }
                for (share, &column) in shares.iter().zip(&places) {
                    feed(
                        &mut stage.columns,
                        column,
                        step,
                        Vec::from_iter(weights(share.piped.clone())),
                    );
                }
            }
            for ((share, &column), scripts) in
                shares.iter().zip(&places).zip(scripts.chunks_mut(CORES))
            {
                for (row, script) in scripts.iter_mut().enumerate() {
                    append_run(script, product.round(round, share, row, odd_row == Some(row)));
                }
                if !share.own.is_empty() {
                    let own = product.columns(&share.own);
                    let target = region(output, output.offset + own.start, own.len(), &[]);
                    let drain =
                        self.drain(column, last_step, SIDE * output.size() / 4, vec![target]);
                    stage.drains.entry(column as u8).or_default().push(drain);
                }
            }
            let piped = shares[0].piped.len() * packing.step_bytes() / PIPE_RATE;
            stage.core_cycles +=
                (packing.steps() * step_cycles(packing).max(piped) + core.epilogue.cycles) as u64;
            stage.macs += (product.columns(round).len() * packing.depth) as u64;
        }
        stage.core_cycles += core.prologue.cycles as u64;
        stage.scripts = scripts
            .into_iter()
            .enumerate()
            .map(|(at, steps)| ((places[at / CORES] as u8, (at % CORES) as u8), steps))
            .collect();
        stage
    }
}

impl Core {
    fn new(
        work: &Work,
        before: &[Node],
        a: &View,
        packing: &Packing,
        epilogue: &Epilogue,
    ) -> Option<Self> {
        let mut prologue = Local::default();
        let row = if packing.steps() <= MAX_STEPS {
            // It goes first, so that the weights' buffer finds the rest in one piece.
            let row =
                before.is_empty().then(|| prologue.reserve(2 * SIDE * packing.steps())).flatten();
            prologue.run(work, before, &[a.tensor])?;
            let row = row.map_or_else(|| prologue.array(a), Some)?;
            if before.is_empty() {
                prologue.load(row, a)?;
            }
            prologue.steps.extend(zero_rest(row, a.elements()));
            row
        } else {
            prologue.reserve(2 * SIDE * MAX_STEPS).filter(|_| before.is_empty())?
        };
        let (sums, weights) =
            (prologue.reserve(SUMS_BYTES)?, prologue.reserve(packed::buffer_bytes(packing))?);
        let (epilogue, result) = epilogue.place_row(sums, &prologue.free())?;
        Some(Self { prologue, row, sums, weights, epilogue, result })
    }
}

/// Roughly what a core spends on a step.
fn step_cycles(packing: &Packing) -> usize {
    let summing = if packed::is_one_pass(packing) { SIDE } else { 4 * SIDE };
    packed::widening_cycles(packing) + summing + 4 * CALL_CYCLES
}

/// Zeroes the rest of a row's last step, which may hold a NaN.
fn zero_rest(row: u32, terms: usize) -> Option<Step> {
    let last = row + (terms / SIDE * SIDE * 2) as u32;
    (!terms.is_multiple_of(SIDE))
        .then(|| spread(last, last, [terms % SIDE * 2, SIDE * 2], [Level::ONCE; 2]))
}

impl Product<'_> {
    /// How many cores one pipe keeps busy.
    fn fed(&self) -> usize {
        step_cycles(&self.packing) * PIPE_RATE / self.packing.step_bytes()
    }

    /// The share of one of so many columns. One panel too many would hold all the others up, so a row's pipe
    /// brings it.
    fn share(&self, round: &Range<usize>, columns: usize, column: usize) -> Share {
        let (each, more) = (round.len() / columns, round.len() % columns);
        let edge = |column: usize| round.start + column * each + column.min(more);
        let own = edge(column)..edge(column + 1);
        let is_odd = more == 1 && column == 0 && each >= self.fed().max(1);
        Share { piped: own.start..own.end - usize::from(is_odd), own }
    }

    /// The steps of each slab.
    fn slabs(&self) -> Vec<Range<usize>> {
        let steps = self.packing.steps();
        (0..steps).step_by(MAX_STEPS).map(|first| first..steps.min(first + MAX_STEPS)).collect()
    }

    /// The row's terms in a slab.
    fn terms(&self, slab: &Range<usize>) -> Region {
        let first = slab.start * SIDE;
        region(self.a, self.a.offset + first, self.a.elements().min(slab.end * SIDE) - first, &[])
    }

    fn columns(&self, panels: &Range<usize>) -> Range<usize> {
        panels.start * SIDE..self.packing.columns.min(panels.end * SIDE)
    }

    /// The epilogue's operands for a round.
    fn operands(&self, round: &Range<usize>) -> Vec<Region> {
        let operands = self.epilogue.operands.iter().map(|port| {
            let columns = if port.kind == Kind::Scalar { 0..1 } else { self.columns(round) };
            region(&port.view, port.view.offset + columns.start, columns.len(), &[])
        });
        operands.collect()
    }

    /// What the core in `row` does in a round, where its row's pipe may have a panel too.
    fn round(
        &self,
        round: &Range<usize>,
        Share { own, piped }: &Share,
        row: usize,
        has_odd: bool,
    ) -> Vec<Step> {
        let (core, bytes, slabs) = (&self.core, self.packing.step_bytes(), self.slabs());
        let (skip, works) =
            (|pipe, bytes: usize| (bytes > 0).then(|| Step::skip(pipe, bytes)), row < own.len());
        let mut steps = Vec::from_iter(works.then(|| fill(core.sums, SUMS_BYTES, 0)));
        for slab in &slabs {
            let (terms, mut body) = (2 * self.terms(slab).pattern.words(), Vec::new());
            if slabs.len() > 1 {
                body.push(take(BY_ROW, core.row, 2 * terms));
                body.extend(zero_rest(core.row, terms));
            }
            if works {
                let (pipe, before) =
                    (if row < piped.len() { BY_COLUMN } else { BY_ROW }, row * bytes);
                let after = piped.len().saturating_sub(row + 1) * bytes;
                let args = [
                    core.row,
                    slab.len() as u32,
                    core.sums,
                    before as u32,
                    after as u32,
                    pipe.address(),
                    core.weights,
                ];
                body.push(Step::call(self.routine.clone(), args));
            } else if has_odd {
                let both = [skip(BY_COLUMN, piped.len() * bytes), skip(BY_ROW, bytes)];
                body.push(Step::Repeat(slab.len() as u32, both.into_iter().flatten().collect()));
            } else {
                body.extend(skip(BY_COLUMN, slab.len() * piped.len() * bytes));
            }
            append_run(&mut steps, body);
        }
        let mut skipped = 0;
        for ((port, all), &address) in
            self.epilogue.operands.iter().zip(self.operands(round)).zip(&core.epilogue.addresses)
        {
            let (all, each) = (4 * all.pattern.words(), SIDE * port.view.size());
            let first =
                if port.kind == Kind::Scalar { 0 } else { (own.start + row - round.start) * each };
            if works {
                let taken = each.min(all - first);
                steps.extend(
                    skip(BY_ROW, skipped + first).into_iter().chain([take(BY_ROW, address, taken)]),
                );
                skipped = all - first - taken;
            } else {
                skipped += all;
            }
        }
        steps.extend(skip(BY_ROW, skipped));
        // The rest of the message is garbage, which the memory tile leaves out.
        if works {
            let sent = SIDE * self.epilogue.output.size();
            let sending = [
                Step::pass(Pipe::Out, core.result, sent),
                Step::skip(Pipe::Out, OUT_MESSAGE - sent),
            ];
            steps.push(Step::Repeat(1, [&core.epilogue.steps[..], &sending].concat()));
        } else if !own.is_empty() {
            steps.push(Step::skip(Pipe::Out, OUT_MESSAGE));
        }
        steps
    }
}
