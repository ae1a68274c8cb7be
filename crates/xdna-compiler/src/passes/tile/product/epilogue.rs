//! What a core does with a finished tile of sums: a few rows at a time, it applies the fused maps
//! and passes the result on.

use std::ops::Range;

use super::{MAX_TILE_ROWS, TILE_COLUMNS};
use crate::core_memory::{BANK, FREE, OUT_MESSAGE, Pipe};
use crate::ir::kernel::{product_port, result_axes};
use crate::ir::tensor::Node;
use crate::ir::view::View;
use crate::lanes::{Emitted, Expression, Kind, Value};
use crate::passes::tile::body::{Body, Port};
use crate::passes::tile::cost::CALL_CYCLES;
use crate::passes::tile::job::{BY_COLUMN, Level, Rows, calls, spread, take, take_rows};
use crate::passes::tile::memory::Memory;
use crate::passes::tile::patch::Cell;
use crate::passes::tile::round::{Block, Round};
use crate::pattern::Pattern;
use crate::script::{Step, append_run};
use crate::work::Work;

/// The height of a square of sums.
const MIN_CHUNK_ROWS: usize = 8;
/// The bytes that a row of sums takes in each of their two halves.
const HALF_ROW_BYTES: usize = 2 * TILE_COLUMNS;

pub(crate) struct Epilogue {
    /// The maps, with the sums that they read and the result that they give, if there are any.
    maps: Option<(Expression, Value, Value)>,
    /// What else they read. Each view ends in the result's lines, pixels and columns.
    pub operands: Vec<Port>,
    /// The first so many are constants that vary only by column.
    pub constants: usize,
    pub output: View,
}

/// Where a tile's sums lie. Blocks of them alternate between two halves, in different banks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sums {
    pub rows: usize,
    /// The bytes from the first half, at [`FREE`], to the second.
    pub distance: u32,
    pub in_squares: bool,
}

/// Where an epilogue's result goes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sink {
    /// Out, as a block of whole messages.
    Out,
    /// To rows that are `pitch` bytes apart in the core.
    Rows { address: u32, pitch: usize },
}

/// An epilogue for one height of tile.
pub(crate) struct Placed {
    /// Of each operand. Those that are the same for every row follow each other.
    pub addresses: Vec<u32>,
    pub steps: Vec<Step>,
    pub cycles: usize,
}

impl Sums {
    /// At the two ends of the free banks, which leaves the rest in one piece.
    pub fn at_the_ends(rows: usize, in_squares: bool) -> Self {
        Self { rows, distance: 2 * BANK - (rows * HALF_ROW_BYTES) as u32, in_squares }
    }

    /// What they leave, under the standard rings.
    pub fn beside(rows: usize) -> Memory {
        Memory::standard(rows * HALF_ROW_BYTES)
    }

    /// The memory of the first `rows` rows.
    pub fn halves(&self, rows: usize) -> [Range<u32>; 2] {
        [FREE, FREE + self.distance].map(|start| start..start + (rows * HALF_ROW_BYTES) as u32)
    }

    pub fn clear(&self) -> Step {
        Step::call("clear_sums", [self.rows as u32, self.distance])
    }

    /// Undoes the raising of the terms so far.
    pub fn lower(&self) -> Step {
        Step::call("lower_sums", [self.rows as u32, self.distance])
    }

    /// Reads the next rows to `address`, or out if that is 0.
    fn read(&self, address: u32, rows: usize) -> Step {
        let routine = if self.in_squares { "read_square_sums" } else { "read_float_sums" };
        Step::call(routine, [address, rows as u32, self.distance])
    }
}

impl Epilogue {
    /// `nodes` are a contraction and its maps. `None` if DMA cannot move their rows.
    pub fn new(work: &mut Work, nodes: &[Node], result: &View) -> Option<Self> {
        let epilogue = Self::in_core(work, nodes, result)?;
        (epilogue.maps.is_none() || !epilogue.output.has_odd_rows()).then_some(epilogue)
    }

    /// The same for a result that stays in the core, whose rows may have any length.
    pub fn in_core(work: &mut Work, nodes: &[Node], result: &View) -> Option<Self> {
        let (axes, sums) = (result_axes(&nodes[0]), nodes[0].output.tensor);
        let (output, _) = product_port(result, &axes)?;
        if nodes.len() == 1 {
            return Some(Self { maps: None, operands: Vec::new(), constants: 0, output });
        }
        let port = |view: &View| {
            let (view, kind) = product_port(view, &axes)?;
            let kind = if view.tensor == sums { Kind::Block } else { kind };
            Some((view, kind))
        };
        let Body { expression, inputs, outputs } =
            Body::new(work, &nodes[1..], &[result], TILE_COLUMNS, port)?;
        let (first, mut operands): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|port| port.view.tensor == sums);
        for (value, table) in expression.tables() {
            let id = work.constant("table", table.clone());
            let shape = [1, 1, 1, table.elements()];
            let view = View::dense(id, table.dtype(), &shape).broadcast(&[
                output.elements() / axes.iter().product::<usize>(),
                axes[0],
                axes[1],
                axes[2],
            ]);
            operands.push(Port { value, kind: expression.kind(value), view });
        }
        let is_constant = |port: &Port| {
            let is_one_row = port.view.compact().elements() <= axes[2];
            port.kind == Kind::Column && is_one_row && work[port.view.tensor].constant.is_some()
        };
        operands.sort_by_key(|port| (!is_constant(port), is_tall(port)));
        let constants = operands.iter().filter(|port| is_constant(port)).count();
        let mut blocks =
            operands.iter().filter(|port| port.kind == Kind::Block).map(|port| &port.view);
        let maps = Some((expression, first.first()?.value, outputs[0].value));
        (!blocks.any(View::has_odd_rows)).then_some(Self { maps, operands, constants, output })
    }

    /// The bytes that an operand takes in a core, for a tile of `rows`.
    pub fn bytes(port: &Port, rows: usize) -> usize {
        port.view.size()
            * match port.kind {
                Kind::Block => rows * TILE_COLUMNS,
                Kind::Row => rows.next_multiple_of(TILE_COLUMNS),
                Kind::Scalar | Kind::Column => TILE_COLUMNS,
            }
    }

    /// Whether the sums are the result.
    pub fn is_empty(&self) -> bool {
        self.maps.is_none()
    }

    /// Whether an operand has one number for each row.
    pub fn varies_by_row(&self) -> bool {
        self.operands.iter().any(|port| port.kind == Kind::Row)
    }

    /// The bytes of one row of all operands.
    pub fn operand_bytes(&self) -> usize {
        self.operands.iter().map(|port| Self::bytes(port, 1)).sum()
    }

    /// The bytes of the constants of one tile.
    pub fn constant_bytes(&self) -> usize {
        self.operands[..self.constants].iter().map(|port| Self::bytes(port, 1)).sum()
    }

    /// Appends the constants for the 64 columns from `first` on.
    pub fn pack_constants(&self, work: &Work, first: usize, packed: &mut Vec<u8>) {
        for port @ Port { view, .. } in &self.operands[..self.constants] {
            let value = work[view.tensor].constant.as_ref().expect("these are the constants");
            let row =
                &value.bytes()[view.offset * view.size()..][..view.inner::<1>().0[0] * view.size()];
            let rest = row.iter().skip(first * view.size()).chain(std::iter::repeat(&0));
            packed.extend(rest.take(Self::bytes(port, 1)));
        }
    }

    /// The bytes that a tile of `rows` sends.
    pub fn block_bytes(&self, rows: usize) -> usize {
        (rows * TILE_COLUMNS * self.output.size()).next_multiple_of(OUT_MESSAGE)
    }

    /// About the cycles for a tile of `rows`, given `room` bytes for its chunks.
    pub fn estimator(&self) -> impl Fn(usize, usize) -> usize + use<> {
        let emit = |rows| {
            self.maps.as_ref()?.0.emit(rows, std::slice::from_ref(&(FREE..FREE + 4 * BANK)), &[])
        };
        let [low, high] =
            [8, 16].map(|rows| emit(rows).map_or(0, |emitted| emitted.cycles as usize));
        let each_row = high.saturating_sub(low) / 8 + 12 + 8 * self.output.size();
        let each_chunk = (2 * low).saturating_sub(high) + 3 * CALL_CYCLES;
        move |rows, room| rows * each_row + rows.div_ceil((room / 3072).max(1) * 8) * each_chunk
    }

    /// For one row of sums at an address: the steps, and where they leave the result.
    pub fn place_row(&self, sums: u32, free: &[Range<u32>]) -> Option<(Placed, u32)> {
        let Some((expression, first, result)) = &self.maps else {
            return Some((Placed { addresses: Vec::new(), steps: Vec::new(), cycles: 0 }, sums));
        };
        let emitted = expression.emit(1, free, &[(*first, sums)])?;
        let addresses = self.operands.iter().map(|port| emitted.address(port.value)).collect();
        Some((
            Placed { addresses, steps: calls(&emitted), cycles: emitted.cycles as usize },
            emitted.address(*result),
        ))
    }

    /// The steps for one tile, if its arrays fit in `memory`.
    pub fn place(&self, sums: Sums, mut memory: Memory, sink: Sink) -> Option<Placed> {
        let small = self.operands.iter().filter(|port| !is_tall(port));
        let mut next = memory.take(small.map(|port| Self::bytes(port, 1)).sum())?;
        let mut addresses = Vec::new();
        for port in &self.operands {
            let bytes = Self::bytes(port, sums.rows);
            addresses.push(if is_tall(port) { memory.take(bytes)? } else { next });
            next += bytes as u32;
        }
        let mut placed = Placed { addresses, steps: Vec::new(), cycles: 0 };
        let row_bytes = TILE_COLUMNS * self.output.size();
        match (&self.maps, sink) {
            (None, Sink::Out) => placed.steps.push(sums.read(0, sums.rows)),
            (None, Sink::Rows { .. }) => return None,
            (Some(_), _) => self.chunks(sums, &memory, sink, &mut placed)?,
        }
        let unused = self.block_bytes(sums.rows) - sums.rows * row_bytes;
        placed.steps.extend(
            (matches!(sink, Sink::Out) && unused > 0).then(|| Step::skip(Pipe::Out, unused)),
        );
        Some(placed)
    }

    fn chunks(&self, sums: Sums, memory: &Memory, sink: Sink, placed: &mut Placed) -> Option<()> {
        let (expression, first, result) = self.maps.as_ref()?;
        let emit = |top: usize, height: usize, free: &[Range<u32>]| {
            let at = |(port, address): (&Port, &u32)| {
                let skipped = if port.kind == Kind::Block { Self::bytes(port, top) } else { 0 };
                (port.kind != Kind::Row).then_some((port.value, address + skipped as u32))
            };
            let fixed: Vec<_> =
                self.operands.iter().zip(&placed.addresses).filter_map(at).collect();
            expression.emit(height, free, &fixed)
        };
        // The highest chunk that divides `rows` and fits in `free`.
        let highest = |rows: usize, free: &[Range<u32>]| {
            let heights = (1..=rows / MIN_CHUNK_ROWS).rev().map(|units| units * MIN_CHUNK_ROWS);
            heights
                .filter(|&height| rows.is_multiple_of(height))
                .find(|&height| emit(0, height, free).is_some())
        };
        let (mut free, mut top) = (memory.0.clone(), 0);
        let mut height = highest(sums.rows, &free)?;
        // Calls on few rows are mostly overhead. Sums that have been read leave room for more.
        let is_cramped = height == MIN_CHUNK_ROWS && sums.rows == MAX_TILE_ROWS;
        while top < sums.rows {
            if is_cramped
                && [MAX_TILE_ROWS / 4, MAX_TILE_ROWS / 2].contains(&top)
                && let Some(higher) =
                    highest(top, &sums.halves(top)).filter(|&higher| higher > height)
            {
                (free, height) = (sums.halves(top).into(), higher);
            }
            let emitted: Emitted = emit(top, height, &free)?;
            let (from, row_bytes) = (emitted.address(*result), expression.bytes(*result, 1));
            let mut body = vec![sums.read(emitted.address(*first), height)];
            // A chunk's numbers, one for each row, must start on a vector.
            let operands = self.operands.iter().zip(&placed.addresses);
            for (port, address) in operands.filter(|(port, _)| port.kind == Kind::Row) {
                let (to, size) = (emitted.address(port.value), port.view.size());
                body.push(spread(
                    to,
                    address + (top * size) as u32,
                    [height * size; 2],
                    [Level::ONCE; 2],
                ));
            }
            body.extend(calls(&emitted));
            match sink {
                Sink::Out => {
                    body.push(Step::pass(Pipe::Out, from, height * row_bytes));
                    append_run(&mut placed.steps, body);
                }
                // Tiles that differ only in where they go then share the body.
                Sink::Rows { address, pitch } => {
                    let levels = [Level { count: height, to: pitch, from: row_bytes }, Level::ONCE];
                    let copy = spread(address + (top * pitch) as u32, from, [row_bytes; 2], levels);
                    placed.steps.extend([Step::Repeat(1, body), copy]);
                }
            }
            placed.cycles += emitted.cycles as usize + 16 * height + 2 * CALL_CYCLES;
            top += height;
        }
        Some(())
    }

    /// Brings cores the operands from number `skipped` on, through their column's pipe.
    pub fn fetch(&self, round: &mut Round, placed: &Placed, skipped: usize, tiles: &[Tile]) {
        for (port, &address) in self.operands.iter().zip(&placed.addresses).skip(skipped) {
            for Tile { row, cell, columns, left, line_rows } in tiles {
                let corner = Cell { lines: 0..1, pixels: 0..1, ..(*cell).clone() };
                let columns = columns.start - left..columns.end;
                let (bytes, pitch) = (columns.len() * port.view.size(), Self::bytes(port, 1));
                let (lines, pixels) = (cell.lines.len(), cell.pixels.len());
                let region = match port.kind {
                    Kind::Block => cell.region(&port.view, columns),
                    Kind::Column => corner.region(&port.view, columns),
                    Kind::Row => cell.region(&port.view, 0..1),
                    Kind::Scalar => corner.region(&port.view, 0..1),
                };
                let steps = if port.kind == Kind::Row {
                    let [bytes, pitch] = [pixels, *line_rows].map(|rows| rows * port.view.size());
                    vec![take_rows(BY_COLUMN, address, Rows { count: lines, bytes, pitch })]
                } else if port.kind != Kind::Block {
                    vec![take(BY_COLUMN, address, 4 * region.pattern.words())]
                } else if bytes == pitch {
                    let rows =
                        Rows { count: lines, bytes: pixels * pitch, pitch: line_rows * pitch };
                    vec![take_rows(BY_COLUMN, address, rows)]
                } else {
                    let to = |line: usize| address + (line * line_rows * pitch) as u32;
                    let rows = Rows { count: pixels, bytes, pitch };
                    (0..lines).map(|line| take_rows(BY_COLUMN, to(line), rows)).collect()
                };
                round.give(*row, region, steps);
            }
        }
    }

    /// The part of a tile's block that is its own, and where that goes.
    pub fn block(&self, tile: &Tile) -> Block {
        let words = |elements: usize| elements * self.output.size() / 4;
        let valid = Pattern::run(words(tile.left), words(tile.columns.len()))
            .times(tile.cell.pixels.len(), words(TILE_COLUMNS))
            .times(tile.cell.lines.len(), words(tile.line_rows * TILE_COLUMNS));
        (tile.row, valid, tile.cell.region(&self.output, tile.columns.clone()))
    }
}

/// Whether an operand differs from row to row.
fn is_tall(port: &Port) -> bool {
    matches!(port.kind, Kind::Row | Kind::Block)
}

/// The part of the result that one core sums.
pub(crate) struct Tile<'a> {
    /// The core's row.
    pub row: usize,
    pub cell: &'a Cell,
    pub columns: Range<usize>,
    /// The columns of sums before those, where the tile reaches back.
    pub left: usize,
    /// The rows of sums from one line of the cell to the next.
    pub line_rows: usize,
}
