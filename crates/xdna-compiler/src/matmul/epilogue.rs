//! What a core does with a finished tile of sums: a few rows at a time, it applies the fused nodes
//! and sends the result.

use std::collections::HashMap;
use std::ops::Range;

use super::chain::Link;
use super::operands::Carried;
use super::tiling::{MAX_TILE_ROWS, Problem, TILE_COLUMNS, Tiling};
use crate::core_memory::Pipe;
use crate::error::Result;
use crate::lanes::{self, Expression};
use crate::plan::Context;
use crate::program::Routines;
use crate::script::{self, STAGE_BYTES, Step};
use crate::work::{Id, Kind, Work};

/// The script memory that the product itself may need.
const PRODUCT_SCRIPT_BYTES: usize = 256;
/// The height of a square of sums.
const MIN_CHUNK_ROWS: usize = 8;
/// An epilogue with fewer routines surely fits in program memory beside the product.
const FEW_ROUTINES: usize = 6;

pub(super) struct Epilogue {
    /// The fused nodes.
    pub nodes: Vec<usize>,
    pub output: Id,
    pub carried: Carried,
    /// For one tile.
    pub steps: Vec<Step>,
    pub cycles: usize,
}

/// A number of rows, and the calls for that many.
type Chunk = (usize, lanes::Emitted);

/// Fused nodes as arithmetic on lanes.
struct Formula {
    expression: Expression,
    sums: lanes::Value,
    result: lanes::Value,
    /// Where each of `carried` goes.
    carried_to: Vec<lanes::Value>,
    carried: Carried,
}

impl Epilogue {
    /// The longest part of the chain that fits in a core, and the highest tiles that leave it room.
    pub fn fitted(
        context: &mut Context,
        problem: Problem,
        sums: Id,
        chain: &[Link],
    ) -> Result<(Tiling, Self)> {
        let tiling = |rows| Tiling::choose(problem, rows, context.options);
        for length in (1..=chain.len()).rev().filter(|length| chain[length - 1].may_end) {
            let nodes: Vec<usize> = chain[..length].iter().map(|link| link.node).collect();
            let Some(formula) = Formula::of(context.work, sums, &nodes) else { continue };
            let output = context.work.nodes[nodes[length - 1]].output;
            let mut tilings = [MAX_TILE_ROWS, 96, 64, 32].map(tiling).into_iter();
            let Some((tiling, (steps, cycles))) =
                tilings.find_map(|t| Some((t, formula.steps(&t)?)))
            else {
                continue;
            };
            let mut routines = Routines::from([problem.routine().into()]);
            script::routines(&steps, &mut routines);
            if script::size(&steps) + PRODUCT_SCRIPT_BYTES <= STAGE_BYTES
                && (routines.len() < FEW_ROUTINES || context.programs.compile(&routines)?.is_some())
            {
                return Ok((
                    tiling,
                    Self { nodes, output, carried: formula.carried, steps, cycles },
                ));
            }
        }
        let tiling = tiling(MAX_TILE_ROWS);
        let steps = unchanged(&tiling);
        Ok((
            tiling,
            Self { nodes: Vec::new(), output: sums, carried: Carried::default(), steps, cycles: 0 },
        ))
    }
}

/// Sends the sums as they are.
fn unchanged(tiling: &Tiling) -> Vec<Step> {
    vec![read_sums(tiling, 0, tiling.rows)]
}

fn read_sums(tiling: &Tiling, address: u32, rows: usize) -> Step {
    let routine = if tiling.problem.in_squares() { "read_square_sums" } else { "read_float_sums" };
    Step::call(routine, [address, rows as u32])
}

impl Formula {
    fn of(work: &Work, sums: Id, nodes: &[usize]) -> Option<Self> {
        let mut expression = Expression::new(TILE_COLUMNS);
        let first = expression.input(work[sums].dtype, lanes::Kind::Block);
        let (mut known, mut last) = (HashMap::from([(sums, first)]), first);
        let (mut constants, mut tensors) = (Vec::new(), Vec::new());
        for node in nodes.iter().map(|&node| &work.nodes[node]) {
            let Kind::Op(op) = &node.kind else { return None };
            let mut operands = Vec::new();
            for &input in &node.inputs {
                operands.push(match &work[input].constant {
                    None => *known.entry(work[input].root).or_insert_with(|| {
                        let is_one = work[input].elements() == 1;
                        let kind = if is_one { lanes::Kind::Scalar } else { lanes::Kind::Column };
                        let value = expression.input(work[input].dtype, kind);
                        tensors.push((value, input));
                        value
                    }),
                    Some(one) if one.elements() == 1 => {
                        expression.constant(one.dtype(), one.bits(0))
                    }
                    Some(many) => {
                        let value = expression.input(many.dtype(), lanes::Kind::Column);
                        constants.push((value, many.clone()));
                        value
                    }
                });
            }
            last = expression.apply(op, &operands)?;
            known.insert(node.output, last);
        }
        let result = expression.output(last);
        constants.extend(expression.tables().map(|(value, table)| (value, table.clone())));
        let (mut carried_to, constants): (Vec<_>, _) = constants.into_iter().unzip();
        carried_to.extend(tensors.iter().map(|&(value, _)| value));
        let carried =
            Carried { constants, tensors: tensors.into_iter().map(|(_, id)| id).collect() };
        let is_block = expression.kind(result) == lanes::Kind::Block;
        is_block.then_some(Self { expression, sums: first, result, carried_to, carried })
    }

    /// The steps for one tile, and their cycles.
    fn steps(&self, tiling: &Tiling) -> Option<(Vec<Step>, usize)> {
        let mut chunk = self.chunk(tiling.rows, &tiling.free_memory(), &[])?;
        let placed: Vec<_> =
            self.carried_to.iter().map(|&value| (value, chunk.1.address(value))).collect();
        let bytes = |value| self.expression.bytes(value, 1);
        let mut steps: Vec<Step> =
            placed.iter().map(|&(value, at)| Step::pass(Pipe::Column, at, bytes(value))).collect();
        let taken: usize = placed.iter().map(|&(value, _)| bytes(value)).sum();
        let unused = taken.next_multiple_of(tiling.rings.column) - taken;
        steps.extend((unused > 0).then(|| Step::skip(Pipe::Column, unused)));

        // Calls on few rows are mostly overhead. Sums that have been read leave room for more.
        let (mut done, mut cycles) = (0, 0);
        let cramped = chunk.0 == MIN_CHUNK_ROWS && tiling.rows == MAX_TILE_ROWS;
        for end in [MAX_TILE_ROWS / 4, MAX_TILE_ROWS / 2].into_iter().filter(|_| cramped) {
            let larger = self.chunk(end, &Tiling::sums_memory(end), &placed);
            if let Some(larger) = larger.filter(|larger| larger.0 > chunk.0) {
                cycles += self.run(
                    tiling,
                    &std::mem::replace(&mut chunk, larger),
                    end - done,
                    &mut steps,
                );
                done = end;
            }
        }
        cycles += self.run(tiling, &chunk, tiling.rows - done, &mut steps);
        Some((steps, cycles))
    }

    /// The calls for the highest chunk that divides `rows` and fits in `free`.
    fn chunk(
        &self,
        rows: usize,
        free: &[Range<u32>],
        placed: &[(lanes::Value, u32)],
    ) -> Option<Chunk> {
        let heights = (1..=rows / MIN_CHUNK_ROWS).rev().map(|units| units * MIN_CHUNK_ROWS);
        let mut heights = heights.filter(|&height| rows.is_multiple_of(height));
        heights.find_map(|height| Some((height, self.expression.emit(height, free, placed)?)))
    }

    /// Adds the steps for the next `rows` rows, and returns their cycles.
    fn run(
        &self,
        tiling: &Tiling,
        (height, emitted): &Chunk,
        rows: usize,
        steps: &mut Vec<Step>,
    ) -> usize {
        let mut body = vec![read_sums(tiling, emitted.address(self.sums), *height)];
        body.extend(emitted.calls.iter().cloned().map(Step::Call));
        body.push(Step::pass(
            Pipe::Out,
            emitted.address(self.result),
            self.expression.bytes(self.result, *height),
        ));
        steps.push(Step::Repeat((rows / height) as u32, body));
        rows / height * (emitted.cycles as usize + 16 * height + 200)
    }
}
