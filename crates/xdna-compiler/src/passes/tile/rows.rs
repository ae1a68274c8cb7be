//! The stages of a gather or a scatter.
//!
//! A core holds some columns of some rows of the result. Either descriptors fetch just those, or all
//! the rows that could go there pass the core a chunk at a time, and it copies those that indices name.

use xdna_graph::{DType, Value};

use super::Context;
use super::cost::{CALL_CYCLES, Load, check_transfers};
use super::deal::{Demand, Grid};
use super::job::{BY_COLUMN, Job, ROW_CYCLES, fill, take};
use super::round::{Round, Stages};
use super::tiles::{Tiles, Walk, joined, piece, region};
use crate::core_memory::{FREE, OUT_MESSAGE, Pipe};
use crate::error::Result;
use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::{Addressing, Node, Operation};
use crate::ir::view::View;
use crate::lanes::VECTOR_BYTES;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Region, Stage};
use crate::work::{Row, Work};

/// The most indices that a core holds.
pub(crate) const MAX_SCATTERED: usize = 1024;
/// The most bytes of the rows that a core holds, and of a chunk.
const BLOCK_BYTES: usize = 12 << 10;
/// A copy reads a vector before its source and two after, so these lie apart.
const STATE: u32 = FREE;
const INDICES: u32 = STATE + VECTOR_BYTES as u32;
const HELD: u32 = INDICES + 4 * MAX_SCATTERED as u32;
const CHUNK: u32 = HELD + (BLOCK_BYTES + 2 * VECTOR_BYTES) as u32;
/// Roughly what a core spends on an index that names no row of a chunk.
const MISS_CYCLES: usize = 20;

pub(super) fn stages(context: &mut Context, node: &Node) -> Result<Option<Vec<Stage>>> {
    let name = super::name(context.work, std::slice::from_ref(node), &[&node.output]);
    if let Operation::Gather(Addressing::Descriptors)
    | Operation::Scatter(Addressing::Descriptors) = node.operation
    {
        return by_descriptors(context, node, &name);
    }
    let is_scatter = matches!(node.operation, Operation::Scatter(_));
    let (output, passing) = (&node.output, &node.inputs[if is_scatter { 2 } else { 0 }]);
    let extent = extent(output, context.options.columns);
    let sets = Tiles::cover(&output.shape, &extent);
    let jobs = Vec::from_iter(sets.iter().map(|tiles| match is_scatter {
        true => scatter(context, node, tiles),
        false => gather(node, tiles),
    }));
    let demand = Demand {
        read_bytes: passing.elements() * passing.size() * output.shape[1].div_ceil(extent[1]),
        tiles: jobs.iter().map(Job::tiles).sum(),
        ..Demand::moving(
            output.elements() * output.size(),
            jobs.iter().map(|job| job.tiles() * job.cycles).sum(),
        )
    };
    Grid::for_demand(demand, context.options.columns).stages(&name, &jobs)
}

/// A tile has as many rows as it can, since each tile needs every row to pass.
fn extent(output: &View, columns_of_cores: u8) -> [usize; 3] {
    let ([batches, rows, columns], size) = (output.inner().0, output.size());
    let share = columns * batches / usize::from(columns_of_cores);
    let widest = (BLOCK_BYTES / rows / size).min(share).max(GOOD_RUN_BYTES / size);
    let width = piece(columns, widest, GOOD_RUN_BYTES / size);
    [1, piece(rows, (BLOCK_BYTES / (width * size)).min(MAX_SCATTERED), 1), width]
}

/// Whether fetching each row of `values` that constant indices name is quicker than passing them all.
pub(crate) fn prefers_descriptors(values: &View, indices: &Value) -> bool {
    let ([batches, rows, columns], count) = (values.inner().0, indices.shape()[1]);
    let bytes = columns * values.size();
    let step = |at: usize| indices.bits(at).wrapping_sub(indices.bits(at - 1));
    let turns =
        (2..indices.elements()).filter(|&at| step(at) != step(at - 1) || step(at) as i32 <= 0);
    let transfers = (batches + turns.count()) * bytes.div_ceil(BLOCK_BYTES);
    let output = View::dense(values.tensor, values.dtype, &[batches, count, columns]);
    let ddr_bytes = batches * rows * bytes * count.div_ceil(extent(&output, 1)[1]);
    let fetching = Load { transfers, ddr_bytes: batches * count * bytes, ..Load::default() };
    fetching.cycles() <= Load { ddr_bytes, ..Load::default() }.cycles() + 20 * CALL_CYCLES
}

/// A tile's columns of every row of a view.
fn every_row(view: &View, tiles: &Tiles) -> Walk {
    let mut whole = tiles.clone();
    (whole.start[1], whole.extent[1], whole.loops[1].1) = (0, view.shape[1], 0);
    Walk::of(view, &whole, tiles.extent[2] * view.size(), &[1])
}

/// The steps that take so many rows a chunk at a time, and have `copy` deal with each chunk's.
fn chunks(rows: usize, bytes: usize, copy: impl Fn(usize) -> Step) -> Vec<Step> {
    let each = BLOCK_BYTES / bytes;
    let chunk = |rows: usize| vec![take(BY_COLUMN, CHUNK, rows * bytes), copy(rows)];
    let rest = (!rows.is_multiple_of(each)).then(|| chunk(rows % each));
    [Step::Repeat((rows / each) as u32, chunk(each))]
        .into_iter()
        .chain(rest.into_iter().flatten())
        .collect()
}

fn gather(node: &Node, tiles: &Tiles) -> Job {
    let (values, indices) = (&node.inputs[0], node.inputs[1].clone().with_axis(2, 1, 0));
    let (mut job, count, bytes) =
        (Job::new(tiles), tiles.extent[1], tiles.extent[2] * values.size());
    job.read(vec![Walk::of(&indices, tiles, 4 * count, &[])], INDICES);
    job.reads.push(every_row(values, tiles));
    job.intake.push(fill(HELD, count * bytes, 0));
    job.intake.extend(chunks(values.shape[1], bytes, |rows| {
        Step::call(
            "take_named_rows",
            [HELD, CHUNK, INDICES, count as u32, rows as u32, bytes as u32],
        )
    }));
    job.cycles = count * (ROW_CYCLES + MISS_CYCLES * values.shape[1].div_ceil(BLOCK_BYTES / bytes));
    job.write(Walk::of(&node.output, tiles, bytes, &[1]), HELD);
    job
}

fn scatter(context: &mut Context, node: &Node, tiles: &Tiles) -> Job {
    let (old, indices, new) =
        (&node.inputs[0], node.inputs[1].clone().with_axis(2, 1, 0), &node.inputs[2]);
    let (mut job, rows, bytes) = (Job::new(tiles), tiles.extent[1], tiles.extent[2] * old.size());
    let (count, step) = tiles.loops[1];
    let state = |at: usize| if at.is_multiple_of(2) { tiles.start[1] + at / 2 * step } else { 0 };
    let states = Value::from_bits(DType::Int32, &[2 * count], |at| state(at) as u32);
    let region =
        Region { tensor: context.work.constant("first rows", states), pattern: Pattern::run(0, 2) };
    job.read(vec![Walk { region, steps: vec![0, 2, 0] }], STATE);
    let mut one_column = tiles.clone();
    one_column.extent[2] = 1;
    job.read(vec![every_row(&indices, &one_column)], INDICES);
    job.read(vec![Walk::of(old, tiles, bytes, &[1])], HELD);
    job.reads.push(every_row(new, tiles));
    job.intake.extend(chunks(new.shape[1], bytes, |count| {
        Step::call(
            "put_named_rows",
            [HELD, CHUNK, INDICES, count as u32, rows as u32, bytes as u32, STATE],
        )
    }));
    job.cycles = new.shape[1] * MISS_CYCLES + rows.min(new.shape[1]) * ROW_CYCLES;
    job.write(Walk::of(&node.output, tiles, bytes, &[1]), HELD);
    job
}

/// The row of `table` that each index names, as a view from its start.
pub(super) fn named_rows(work: &mut Work, table: &View, indices: &View) -> Vec<View> {
    let (known, count) = (work.value(indices), indices.shape[1]);
    let row = |at: usize| match &known {
        Some(known) => table.at(&[at / count, known.bits(at) as usize]),
        None => {
            // An INT64 is read as its low word.
            let element = indices.locate(at) * indices.size() / work[indices.tensor].dtype.size();
            let (rows, step_bytes) = (table.shape[1], table.shape[2] * table.size());
            let row = Row {
                table: table.tensor,
                input: indices.tensor,
                element,
                rows,
                step_bytes,
                cut: None,
            };
            View { tensor: work.chosen_row(row), ..table.at(&[at / count]) }
        }
    };
    (0..indices.elements()).map(row).collect()
}

/// One core of each column passes on what its pipe brings.
fn by_descriptors(context: &mut Context, node: &Node, name: &str) -> Result<Option<Vec<Stage>>> {
    let (table, dense) =
        node.inputs.get(2).map_or((&node.inputs[0], &node.output), |new| (&node.output, new));
    let ([batches, count, columns], size) = (dense.inner().0, dense.size());
    let (rows, width) =
        (batches * count, piece(columns, BLOCK_BYTES / size, GOOD_RUN_BYTES / size));
    check_transfers(name, rows * columns.div_ceil(width) / 16)?;
    let named = named_rows(context.work, table, &node.inputs[1]);
    let cores = usize::from(context.options.columns);
    let height = piece(rows, (BLOCK_BYTES / (width * size)).min(rows.div_ceil(cores)), 1);
    let tiles = (0..columns)
        .step_by(width)
        .flat_map(|left| (0..rows).step_by(height).map(move |top| (top, left)));
    let round = |&(top, left): &(usize, usize)| {
        let (mut round, height, width) =
            (Round::default(), height.min(rows - top), width.min(columns - left));
        let apart =
            named[top..top + height].iter().map(|row| region(row, row.offset + left, width, &[]));
        let (apart, together) = (
            joined(apart.collect()),
            vec![region(dense, top * columns + left, width, &[(height, columns)])],
        );
        let (sources, targets) =
            if node.inputs.len() > 2 { (together, apart) } else { (apart, together) };
        for region in sources {
            round.send(region);
        }
        let bytes = height * width * size;
        let (sent, block_bytes) =
            (bytes.next_multiple_of(VECTOR_BYTES), bytes.next_multiple_of(OUT_MESSAGE));
        round.take(0, 0..bytes, [take(BY_COLUMN, HELD, bytes), Step::pass(Pipe::Out, HELD, sent)]);
        round.run(0, (block_bytes > sent).then(|| Step::skip(Pipe::Out, block_bytes - sent)));
        round.end_step_in(block_bytes, vec![(0, Pattern::run(0, bytes / 4))], targets);
        round
    };
    let (mut stages, cycles) = (Stages::new(name), height * width * size / 8 + 3 * CALL_CYCLES);
    for tiles in Vec::from_iter(tiles).chunks(cores) {
        if stages.add(tiles.iter().map(round).collect(), Vec::new(), cycles, 0).is_none() {
            return Ok(None);
        }
    }
    Ok(Some(stages.finish()))
}
