//! The stages of attention: scores from queries and keys, maps along their rows, and their product
//! with values. The scores never leave a core.
//!
//! A column of cores has a share of the queries, and each row of cores a head of its own. Keys and
//! values come along the rows, 64 at a time. The cores transpose the keys, unless each would do so
//! again and again.

use std::ops::Range;

use xdna_graph::{DType, Quoted};

use super::Context;
use super::body::Body;
use super::copy::{self, transpose_64_rows};
use super::cost::{CALL_CYCLES, check_transfers};
use super::job::{BY_ROW, Level, calls, fill, spread, take};
use super::memory::Memory;
use super::patch::{Cell, Patch, Shares};
use super::product::{Epilogue, Placed, Sink, Sums, TILE_COLUMNS, Tile};
use super::round::{CORES, Round, Stages};
use super::tiles::region;
use crate::error::Result;
use crate::ir::kernel::{Space, is_product, result_axes};
use crate::ir::tensor::{Method, Node, Operation, Window};
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::passes::fuse::is_widening;
use crate::program::Routines;
use crate::script::{self, Step};
use crate::stage::{Feed, Fill, Inlet, Stage};

/// The keys, or the terms of a sum, in one step.
const STEP: usize = 64;
const PIECE: usize = 32;
/// Transposing so many steps of keys takes a core as long as a stage of its own does.
const MAX_TRANSPOSES: usize = 12;
/// The bytes in a row of one step, in BF16.
const ROW_BYTES: usize = 2 * STEP;

/// The parts of an attention kernel. Each view ends in a line, its rows and their elements.
struct Attention {
    queries: View,
    keys: View,
    values: View,
    /// Whether the keys lie in columns already. They are then whole steps.
    is_transposed: bool,
    /// What is done to each tile of scores, to whole rows of them, and to each tile of the result.
    scaling: Epilogue,
    softmax: Body,
    finishing: Epilogue,
}

/// Attention for one height of tile.
struct Tiling<'a> {
    attention: &'a Attention,
    shares: Shares,
    sums: Sums,
    patch: Patch,
    /// Where the queries arrive and then lie, and the bytes in a row of them there.
    queries: ([u32; 2], usize),
    /// Where the rows of scores are, before and after the softmax.
    scores: [u32; 2],
    /// Where 64 keys or values arrive, a second buffer as large, and where A is gathered.
    buffers: [u32; 3],
    /// For each tile of scores.
    scaling: Vec<Placed>,
    softmax: (Vec<Step>, usize),
    finishing: Placed,
}

/// `None` unless the operands are BF16 in rows that DMA can move, and a core holds 8 rows of scores.
pub(super) fn stages(context: &mut Context, nodes: &[Node]) -> Result<Option<Vec<Stage>>> {
    let Some(attention) = Attention::new(context, nodes) else { return Ok(None) };
    let ([_, rows, depth], [_, keys, _]) =
        (attention.queries.inner().0, attention.values.inner().0);
    let heads = attention.queries.elements() / (rows * depth);
    let output = &context.work[attention.finishing.output.tensor];
    let name = format!(
        "{} of {heads} heads, {rows} queries, {keys} keys -> {} {}",
        super::operators(nodes),
        output.dtype,
        Quoted(&output.name)
    );
    let whole = Shares::of_matrices([heads, 1, rows], context.options.columns.into(), 1);
    let most = usize::from(context.options.products.tile_rows);
    for height in [64, 48, 32, 24, 16, 8].into_iter().filter(|&height| height <= most) {
        let Some(tiling) = Tiling::new(&attention, whole.cut(height, CORES)) else { continue };
        let rounds = tiling.shares.cells_each().div_ceil(CORES);
        check_transfers(&name, rounds * keys.div_ceil(STEP) * (tiling.shares.count() + 2 * CORES))?;
        let transposes = rounds * keys.div_ceil(STEP) * depth.div_ceil(STEP);
        if rounds > 1
            && transposes > MAX_TRANSPOSES
            && nodes[0].contraction().is_none()
            && let Some(rest) = stages(context, &nodes[1..])?
            && let Some(first) = copy::stages(context, &nodes[0])?
        {
            return Ok(Some([first, rest].concat()));
        }
        let Some(stages) = tiling.stages(&name) else { continue };
        let mut routines = Routines::new();
        stages[0].scripts.values().for_each(|steps| script::routines(steps, &mut routines));
        return Ok(context.programs.fit_a_stage(&routines)?.then_some(stages));
    }
    Ok(None)
}

/// Runs of at most 64 that cover `0..total`.
fn steps_of(total: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total).step_by(STEP).map(move |start| start..total.min(start + STEP))
}

impl Attention {
    fn new(context: &mut Context, nodes: &[Node]) -> Option<Self> {
        let (transpose, nodes) = nodes.split_at(usize::from(nodes[0].contraction().is_none()));
        let second = nodes.iter().rposition(|node| node.contraction().is_some())?;
        let (scoring, weighing) = nodes.split_at(second);
        let is_filled = matches!(scoring.last()?.operation, Operation::Copy { .. });
        let (scoring, filling) = scoring.split_at(scoring.len() - usize::from(is_filled));
        // The narrowest scores that the first product can leave.
        let count = (2..scoring.len()).rev().find(|&count| {
            let some = &scoring[..count];
            is_product(some)
                && !is_widening(&some[count - 1])
                && context.readings.results(some).len() == 1
        })?;
        let (scaling, softmax) = scoring.split_at(count);
        let [scores, weights, result] =
            [scaling, softmax, weighing].map(|some| context.readings.results(some));
        let (&[scores], &[weights], &[result]) = (&scores[..], &weights[..], &result[..]) else {
            return None;
        };

        let ([_, rows, keys], [_, _, width]) =
            (result_axes(&scaling[0]), result_axes(&weighing[0]));
        let [queries, transposed] = &scaling[0].inputs[..] else { return None };
        let [probabilities, values] = &weighing[0].inputs[..] else { return None };
        let [depth] = queries.inner().0;
        // The cores do without both copies.
        let before = |copies: &[Node], view: &View| match copies {
            [copy] => copy.source_of(view),
            _ => Some(view.clone()),
        };
        let (transposed, probabilities) = (
            before(transpose, transposed)?,
            &before(filling, probabilities)?.ending_in(&[rows, keys])?,
        );
        let transposed = transposed
            .ending_in(&[1, depth, keys])
            .filter(|view| view.elements() * rows == queries.elements() * keys)?;
        let mut order: Vec<usize> = (0..transposed.rank()).collect();
        order.swap(transposed.rank() - 2, transposed.rank() - 1);
        let operands = [
            queries.ending_in(&[1, rows, depth])?,
            transposed.permuted(&order),
            values.ending_in(&[1, keys, width])?,
        ];
        let is_movable = |view: &View| {
            view.dtype == DType::Bf16 && view.inner().1 == [1] && !view.has_odd_rows()
        };
        let is_transposed = is_movable(&transposed) && keys.is_multiple_of(STEP);
        let is_exact =
            |node: &Node| node.contraction().is_none_or(|product| product.method == Method::Exact);
        let is_plain = |view: &View| view.is_dense() && view.elements() == scores.elements();
        let space =
            Space::of(softmax).filter(|space| space.shape.len() == 2 && space.columns() == keys)?;
        let softmax = Body::new(context.work, softmax, &[weights], keys, |view| space.port(view))?;
        let reads_only_scores = matches!(&softmax.inputs[..], [port] if port.kind == Kind::Block && is_plain(&port.view));
        let fits =
            [&operands[0], if is_transposed { &transposed } else { &operands[1] }, &operands[2]]
                .into_iter()
                .all(is_movable)
                && nodes.iter().all(is_exact)
                && [scores, weights, probabilities].into_iter().all(is_plain)
                && weights.dtype == DType::Bf16
                && reads_only_scores
                && softmax.expression.tables().next().is_none()
                && is_product(weighing);
        let [queries, keys, values] = operands;
        fits.then_some(())?;
        let scaling = Epilogue::in_core(context.work, scaling, scores)
            .filter(|maps| !maps.varies_by_row())?;
        Some(Self {
            queries,
            keys,
            values,
            is_transposed,
            scaling,
            softmax,
            finishing: Epilogue::new(context.work, weighing, result)
                .filter(|maps| !maps.varies_by_row())?,
        })
    }
}

impl<'a> Tiling<'a> {
    fn new(attention: &'a Attention, shares: Shares) -> Option<Self> {
        let Attention { queries, scaling, softmax, finishing, .. } = attention;
        let (rows, [depth]) = (shares.cell[1].next_multiple_of(8), queries.inner().0);
        let (sums, mut memory) = (Sums::at_the_ends(rows, false), Sums::beside(rows));
        let patch = Patch::new(queries, Window::POINT, [1; 2], depth, shares.cell);
        let pitch = |size: usize| softmax.expression.pitch() * size;
        let before = memory.take(rows * pitch(scaling.output.size()))?;
        let scores = [
            before,
            if scaling.output.size() == 2 { before } else { memory.take(rows * pitch(2))? },
        ];
        // The queries are finished with before the softmax starts.
        let mut for_softmax = memory.clone();
        for_softmax.0.extend(sums.halves(rows));
        let query_bytes = 2 * depth.next_multiple_of(PIECE);
        let ready = memory.take(rows * query_bytes)?;
        let arrived =
            if depth.is_multiple_of(PIECE) { ready } else { memory.clone().take(patch.bytes())? };
        let mut working = memory.clone();
        let [width] = attention.values.inner().0;
        let needs_spare = !attention.is_transposed || !width.is_multiple_of(STEP);
        let buffers = [
            working.take(STEP * ROW_BYTES)?,
            if needs_spare { working.take(STEP * ROW_BYTES)? } else { 0 },
            working.take(rows * ROW_BYTES)?,
        ];

        let place = |keys: Range<usize>| {
            let size = scaling.output.size();
            scaling.place(
                sums,
                memory.clone(),
                Sink::Rows { address: before + (keys.start * size) as u32, pitch: pitch(size) },
            )
        };
        let [_, keys, _] = attention.values.inner().0;
        Some(Self {
            attention,
            shares,
            sums,
            patch,
            queries: ([arrived, ready], query_bytes),
            scores,
            buffers,
            scaling: steps_of(keys).map(place).collect::<Option<_>>()?,
            softmax: Self::softmax(softmax, rows, keys, scores, &for_softmax)?,
            finishing: finishing.place(sums, memory.clone(), Sink::Out)?,
        })
    }

    /// The steps along whole rows of scores, and their cycles.
    fn softmax(
        body: &Body,
        rows: usize,
        keys: usize,
        scores: [u32; 2],
        memory: &Memory,
    ) -> Option<(Vec<Step>, usize)> {
        let (expression, arrays) =
            (&body.expression, [body.inputs[0].value, body.outputs[0].value]);
        let emit = |top: usize, height: usize| {
            let placed = [0, 1].map(|at| {
                (arrays[at], scores[at] + (top * expression.bytes(arrays[at], 1)) as u32)
            });
            expression.emit(height, &memory.0, &placed)
        };
        let height = (1..=rows)
            .rev()
            .find(|&height| rows.is_multiple_of(height) && emit(0, height).is_some())?;
        let (mut steps, mut cycles) = (Vec::new(), 0);
        for top in (0..rows).step_by(height) {
            let emitted = emit(top, height)?;
            steps.extend(calls(&emitted));
            cycles += emitted.cycles as usize;
        }
        // The rest of the last piece is garbage, which may be a NaN.
        let (whole, pitch) = (keys / PIECE * PIECE, 2 * expression.pitch());
        if whole < keys {
            let (address, each) =
                (scores[1] + 2 * whole as u32, Level { count: rows, to: pitch, from: pitch });
            steps.push(spread(
                address,
                address,
                [2 * (keys - whole), 2 * PIECE],
                [each, Level::ONCE],
            ));
        }
        Some((steps, cycles))
    }

    /// `None` if a script is too long.
    fn stages(&self, name: &str) -> Option<Vec<Stage>> {
        let Attention { keys, values, .. } = self.attention;
        let ([_, count, depth], [width]) = (keys.inner().0, values.inner().0);
        let steps = count.div_ceil(STEP) * (depth.div_ceil(STEP) + width.div_ceil(STEP));
        let cycles = steps * (70 * self.sums.rows + 16 * CALL_CYCLES)
            + self.scaling.iter().map(|placed| placed.cycles).sum::<usize>()
            + self.softmax.1;
        let shares: Vec<_> =
            (0..self.shares.count()).map(|share| self.shares.cells(share)).collect();
        let mut stages = Stages::new(name);
        for (index, heads) in shares[0].chunks(CORES).enumerate() {
            let cells: Vec<&[Cell]> =
                shares.iter().map(|all| all.chunks(CORES).nth(index).unwrap_or(&[])).collect();
            let rows = (0..).zip(heads).map(|(row, cell)| (row, self.feed(cell.image))).collect();
            let queries: usize = cells.concat().iter().map(|cell| cell.pixels.len()).sum();
            let columns = cells.iter().map(|cells| self.round(cells, heads.len())).collect();
            stages.add(columns, rows, cycles, (queries * count * (depth + width)) as u64)?;
        }
        Some(stages.finish())
    }

    /// One head's keys, and then its values for each 64 columns of the result.
    fn feed(&self, image: usize) -> Feed {
        let Attention { keys, values, .. } = self.attention;
        let ([_, count, depth], [width]) = (keys.inner().0, values.inner().0);
        let some = |pixels: Range<usize>| Cell { image, lines: 0..1, pixels };
        let regions = match depth <= STEP {
            _ if self.attention.is_transposed => {
                let (first, [_, down]) = (keys.locate(image * count * depth), keys.inner().1);
                vec![region(keys, first, STEP, &[(depth, down), (count / STEP, STEP)])]
            }
            true => vec![some(0..count).region(keys, 0..depth)],
            false => steps_of(count)
                .flat_map(|rows| {
                    steps_of(depth).map(move |terms| some(rows.clone()).region(keys, terms))
                })
                .collect(),
        };
        let mut fills = vec![Fill { step: 0, regions }];
        let values = steps_of(width).map(|columns| vec![some(0..count).region(values, columns)]);
        fills.extend(values.enumerate().map(|(step, regions)| Fill { step, regions }));
        Feed { inlet: Inlet::Stream, fills }
    }

    /// Adds to the sums `terms` columns of the rows at `a`, times the rows of B that have arrived.
    fn multiply(&self, a: u32, pitch: usize, terms: usize) -> Vec<Step> {
        let ([b, _, gathered], pieces) = (self.buffers, terms.div_ceil(PIECE));
        let unused = (pieces * PIECE - terms) * ROW_BYTES;
        let zeros = (unused > 0).then(|| fill(b + (terms * ROW_BYTES) as u32, unused, 0));
        let args = [
            a,
            gathered,
            self.sums.distance,
            self.sums.rows as u32,
            pieces as u32,
            pitch as u32,
            b,
        ];
        zeros.into_iter().chain([Step::call("product_step", args)]).collect()
    }

    /// A column's cells, while `heads` rows of cores get keys and values.
    fn round(&self, cells: &[Cell], heads: usize) -> Round {
        let Attention { queries, keys, values, scaling, finishing, .. } = self.attention;
        let ([_, count, depth], [width]) = (keys.inner().0, values.inner().0);
        let (([arrived, ready], query_bytes), [b, spare, _]) = (self.queries, self.buffers);
        let tiles = |columns: Range<usize>| -> Vec<Tile> {
            let tile = |(row, cell)| Tile {
                row,
                cell,
                columns: columns.clone(),
                left: 0,
                line_rows: self.sums.rows,
            };
            cells.iter().enumerate().map(tile).collect()
        };
        // Cores with a cell run `steps`, in which they take `bytes` from their row's pipe.
        let along_rows = |round: &mut Round, bytes: usize, steps: Vec<Step>| {
            (0..cells.len()).for_each(|row| round.run(row, [Step::Repeat(1, steps.clone())]));
            (cells.len()..heads)
                .filter(|_| bytes > 0)
                .for_each(|row| round.run(row, [Step::skip(BY_ROW, bytes)]));
        };

        let mut round = Round::default();
        self.patch.fetch(
            &mut round,
            queries,
            ([0; 2], 0),
            &Vec::from_iter(cells.iter().enumerate()),
            arrived,
        );
        if arrived != ready {
            let each = Level { count: self.shares.cell[1], to: query_bytes, from: 2 * depth };
            along_rows(
                &mut round,
                0,
                vec![spread(ready, arrived, [2 * depth, query_bytes], [each, Level::ONCE])],
            );
        }
        for (some, placed) in steps_of(count).zip(&self.scaling) {
            round.body(|round| {
                let mut steps = vec![self.sums.clear()];
                for terms in steps_of(depth) {
                    steps.push(take(BY_ROW, b, 2 * some.len() * terms.len()));
                    if !self.attention.is_transposed {
                        steps.push(transpose_64_rows([b, spare], terms.len(), 2));
                    }
                    steps.extend(self.multiply(
                        ready + 2 * terms.start as u32,
                        query_bytes,
                        terms.len(),
                    ));
                }
                along_rows(round, 2 * some.len() * depth, steps);
                scaling.fetch(round, placed, 0, &tiles(some.clone()));
            });
            (0..cells.len()).for_each(|row| round.run(row, placed.steps.clone()));
        }
        along_rows(&mut round, 0, self.softmax.0.clone());

        let pitch = 2 * self.attention.softmax.expression.pitch();
        for columns in steps_of(width) {
            let (mut steps, bytes) = (vec![self.sums.clear()], 2 * columns.len());
            for some in steps_of(count) {
                let each = Level { count: some.len(), to: ROW_BYTES, from: bytes };
                let arrival = match columns.len() {
                    TILE_COLUMNS => vec![take(BY_ROW, b, some.len() * bytes)],
                    _ => vec![
                        take(BY_ROW, spare, some.len() * bytes),
                        spread(
                            b,
                            spare,
                            [bytes, bytes.next_multiple_of(PIECE)],
                            [each, Level::ONCE],
                        ),
                    ],
                };
                steps.push(Step::Repeat(1, arrival));
                steps.extend(self.multiply(
                    self.scores[1] + 2 * some.start as u32,
                    pitch,
                    some.len(),
                ));
            }
            along_rows(&mut round, count * bytes, steps);
            let tiles = tiles(columns);
            finishing.fetch(&mut round, &self.finishing, 0, &tiles);
            along_rows(&mut round, 0, self.finishing.steps.clone());
            round.end_step(
                finishing.block_bytes(self.sums.rows),
                tiles.iter().map(|tile| finishing.block(tile)).collect(),
            );
        }
        round
    }
}
