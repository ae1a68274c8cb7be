//! Matrix products, with the widening before them and the epilogue after them.

mod chain;
mod epilogue;
mod operands;
mod stages;
mod tiling;

use xdna_array::artifact::Numerics;
use xdna_graph::{Op, Quoted, eval};

use self::chain::Carries;
use self::epilogue::Epilogue;
use self::operands::{Matrices, Panels};
use self::stages::Tiled;
pub(crate) use self::tiling::MAX_TILE_ROWS;
use self::tiling::{Problem, TILE_COLUMNS};
use crate::error::Result;
use crate::plan::Context;
use crate::stage::Stage;
use crate::work::{Id, Kind, Node, Uses, Work};

/// Each 64 columns of an epilogue's constants take a whole message, so past this they are not fused.
const MAX_COLUMNS_WITH_VALUES: usize = 1 << 18;

/// A planned product.
pub(crate) struct Product {
    /// Nodes that pad an operand's rows to whole words.
    pub before: Vec<Node>,
    /// What the stages read.
    pub operands: Vec<Id>,
    pub stages: Vec<Stage>,
    /// The later nodes that the stages compute too.
    pub fused: Vec<usize>,
    /// A node that cuts the padding from the result's rows.
    pub after: Vec<Node>,
}

/// Plans node `index`, given the uses from before any planning.
pub(crate) fn plan(context: &mut Context, index: usize, uses: &Uses) -> Result<Product> {
    let work = &mut *context.work;
    let node = work.nodes[index].clone();
    let [mut a, mut b] = [0, 1].map(|side| Matrices::dense(work, node.inputs[side]));
    let mut before = Vec::new();
    // An exponent is shared among eight terms, so block floats cannot be zeroed after the fact.
    let block_float = context.options.numerics == Numerics::BlockFloat
        && node.kind == Kind::Product { narrow_floats: true };
    let whole = a.columns.next_multiple_of(if block_float { 64 } else { 4 / a.size });
    if whole != a.columns {
        a = padded(work, &node, a, whole, &mut before)?;
    }
    let (a_type, b_type, batches) =
        (work[a.tensor].dtype, work[b.tensor].dtype, work[node.output].shape[0]);
    let mut problem = Problem {
        batches,
        m: a.rows,
        k: a.columns,
        n: b.columns,
        a: a_type,
        b: b_type,
        block_float,
    };
    let packs = work[b.tensor].constant.is_some() && problem.is_worth_packing();
    // Values by column follow B down its pipe, where they need whole rows of the tile.
    let by_column = (packs || problem.n >= TILE_COLUMNS) && problem.n <= MAX_COLUMNS_WITH_VALUES;
    // Only constants can be laid out to undo the memory tile's cutting of B into squares.
    let carries =
        Carries { constants: by_column, tensors: by_column && (packs || !problem.in_squares()) };
    let chain = if context.options.fuse && context.options.products.epilogues {
        chain::follow(work, index, uses, carries)
    } else {
        Vec::new()
    };
    let (mut tiling, epilogue) = Epilogue::fitted(context, problem, node.output, &chain)?;

    let work = &mut *context.work;
    let output = work[epilogue.output].clone();
    let (columns, size) = (problem.n, output.dtype.size());
    let aligned = columns.next_multiple_of(4 / size.min(b.size));
    if !packs && aligned != columns {
        b = padded(work, &node, b, aligned, &mut before)?;
    }
    let (mut result, mut after) = (epilogue.output, Vec::new());
    if !(columns * size).is_multiple_of(4) {
        problem.n = columns.next_multiple_of(4 / size);
        let wider = [&output.shape[..output.shape.len() - 1], &[problem.n]].concat();
        result = work.tensor(&output.name, output.dtype, &wider);
        let cut = Kind::Op(Op::Slice { start: vec![0; wider.len()], size: output.shape.clone() });
        after.push(Node {
            kind: cut,
            inputs: vec![result],
            output: epilogue.output,
            origin: node.origin,
        });
    }
    let result = work.view(result, &[batches, problem.m, problem.n]);
    tiling.problem = problem;

    let mut operators = vec![node.origin];
    operators.extend(epilogue.nodes.iter().map(|&fused| work.nodes[fused].origin));
    operators.dedup();
    let name = format!(
        "{} of {a_type}[{batches}, {}, {}] x {b_type}[{batches}, {}, {columns}] -> {} {}",
        operators.join(" + "),
        problem.m,
        b.rows,
        b.rows,
        output.dtype,
        Quoted(&output.name)
    );
    let panels = Panels::new(work, tiling, b, packs, &epilogue.carried)?;
    let result = Matrices::dense(work, result);
    let fused = epilogue.nodes.clone();
    let operands = [&[a.tensor, b.tensor], &epilogue.carried.tensors[..]].concat();
    let stages = Tiled { name, tiling, a, panels, epilogue, result }.stages(work)?;
    Ok(Product { before, operands, stages, fused, after })
}

/// The matrices with zeros after each row, up to `columns`.
fn padded(
    work: &mut Work,
    product: &Node,
    of: Matrices,
    columns: usize,
    nodes: &mut Vec<Node>,
) -> Result<Matrices> {
    let tensor = work[of.tensor].clone();
    let pad = Op::Pad { padding: vec![[0, 0], [0, 0], [0, columns - of.columns]], bits: 0 };
    let output = match &tensor.constant {
        Some(value) => work.constant(&tensor.name, eval::apply(&pad, &[value])?),
        None => {
            let output =
                work.tensor(&tensor.name, tensor.dtype, &[tensor.shape[0], of.rows, columns]);
            nodes.push(Node {
                kind: Kind::Op(pad),
                inputs: vec![of.tensor],
                output,
                origin: product.origin,
            });
            output
        }
    };
    Ok(Matrices::dense(work, output))
}
