//! The stages of a contraction and the maps after it.
//!
//! A core sums a tile of up to 128 rows by 64 columns, and adds each sum's terms in ascending order
//! whatever the tiling. A is either [`held`] in the core a patch at a time, or [`streamed`] past it.
//! A [`depthwise`] product has a tiling of its own.

mod depthwise;
mod epilogue;
mod held;
mod joined;
pub(super) mod packed;
mod streamed;
mod weights;

use xdna_array::packing::{Codes, Packing};
use xdna_graph::{DType, Quoted};

pub(crate) use self::depthwise::DEPTHWISE_LANES;
pub(super) use self::epilogue::{Epilogue, Placed, Sink, Sums, Tile};
pub(crate) use self::held::fills_border;
pub(crate) use self::streamed::{odd_operands, takes_odd_rows, term_unit};
pub(super) use self::weights::in_panels;
pub(crate) use self::weights::packs;
use super::Context;
use super::cost::Load;
use crate::error::Result;
use crate::ir::kernel::{is_product, result_axes};
use crate::ir::tensor::{Contraction, Method, Node};
use crate::ir::view::View;
use crate::program::Routines;
use crate::script;
use crate::stage::Stage;

pub(super) const TILE_COLUMNS: usize = 64;
pub(crate) const MAX_TILE_ROWS: usize = 128;
/// The terms that share an exponent in block float.
const BLOCK_TERMS: usize = 8;
/// The terms in one step of a block-float product.
const BLOCK_FLOAT_DEPTH: usize = 64;
/// A product with fewer routines surely fits in program memory.
const FEW_ROUTINES: usize = 10;

/// The sizes and types of a product.
#[derive(Clone, Copy, Debug)]
struct Problem {
    /// The result's matrices or images, their lines, and the rows or pixels of each line.
    batches: usize,
    lines: usize,
    m: usize,
    /// A's columns or channels. B may have fewer rows; A is zero past them.
    k: usize,
    /// The result's columns. B may have more.
    n: usize,
    /// As they are multiplied.
    a: DType,
    b: DType,
    method: Method,
    /// The form of B, if it is packed already. Its type is then BF16.
    packing: Option<Packing>,
    /// Whether A's rows, and B's, start inside words. Only a streamed product can read those.
    odd: [bool; 2],
    /// The terms of a sum in one step.
    step_depth: usize,
}

/// A product that is ready to be tiled.
struct Product<'a> {
    name: String,
    contraction: &'a Contraction,
    inputs: &'a [View],
    problem: Problem,
    /// Whether B is a constant, to be stored in the order in which the cores take it.
    packs: bool,
    /// The multiply-accumulates that the graph asks for each element of the result.
    depth: usize,
    epilogue: Epilogue,
}

/// `None` unless the nodes give one result, and a core holds them.
pub(super) fn stages(context: &mut Context, nodes: &[Node]) -> Result<Option<Vec<Stage>>> {
    let joined = joined::nodes(context.work, nodes);
    let Some(product) = Product::new(context, nodes, joined.as_deref()) else { return Ok(None) };
    let stages = match product.contraction.depthwise {
        true => depthwise::stages(context, &product)?,
        false => held_or_streamed(context, &product)?,
    };
    let mut routines = Routines::new();
    for steps in stages.iter().flatten().take(1).flat_map(|stage| stage.scripts.values()) {
        script::routines(steps, &mut routines);
    }
    let fits = nodes.len() == 1
        || routines.len() < FEW_ROUTINES
        || context.programs.fit_a_stage(&routines)?;
    Ok(stages.filter(|_| fits))
}

/// The load and the columns of the quickest tiling that holds A, if the nodes have one.
pub(super) fn estimate(context: &mut Context, nodes: &[Node]) -> Option<(Load, usize)> {
    let joined = joined::nodes(context.work, nodes);
    let product = Product::new(context, nodes, joined.as_deref())?;
    match product.contraction.depthwise {
        true => depthwise::estimate(context, &product),
        false => held::tilings(context, &product).first().map(|best| (best.load, best.columns())),
    }
}

fn held_or_streamed(context: &mut Context, product: &Product) -> Result<Option<Vec<Stage>>> {
    let streamed = streamed::Plan::new(context, product);
    let held = match &streamed {
        Some(_) if context.options.products.forces_streaming() => Vec::new(),
        _ => held::tilings(context, product),
    };
    let mut stages = None;
    for tiling in held {
        if streamed.as_ref().is_some_and(|plan| plan.cycles <= tiling.load.cycles()) {
            break;
        }
        stages = tiling.stages(context.work, product)?;
        if stages.is_some() {
            break;
        }
    }
    if let (None, Some(plan)) = (&stages, streamed) {
        stages = Some(plan.stages(context.work, product)?);
    }
    Ok(stages)
}

impl<'a> Product<'a> {
    /// It computes the `joined` nodes if there are any, under the name of the others.
    fn new(context: &mut Context, nodes: &'a [Node], joined: Option<&'a [Node]>) -> Option<Self> {
        let own = Self::of(context, nodes)?;
        let joined = joined.and_then(|nodes| Self::of(context, nodes));
        Some(match joined {
            Some(joined) => Self { name: own.name, depth: own.depth, ..joined },
            None => own,
        })
    }

    fn of(context: &mut Context, nodes: &'a [Node]) -> Option<Self> {
        let [result] = context.readings.results(nodes)[..] else { return None };
        let (node, contraction) =
            (&nodes[0], nodes[0].contraction().filter(|_| is_product(nodes))?);
        let epilogue = Epilogue::new(context.work, nodes, result)?;
        let (term, [lines, m, n]) = (contraction.terms[0], result_axes(node));
        let (a, b) = (&node.inputs[term.a], &node.inputs[term.b]);
        let (packs, packing) =
            (term.part.is_some() || packs(context.work, b), context.work[b.tensor].packing);
        let [a_is_odd, b_is_odd] = odd_operands(contraction.method, [a, b]);
        let problem = Problem {
            batches: node.output.elements() / (lines * m * n),
            lines,
            m,
            k: a.inner::<1>().0[0],
            n,
            a: a.dtype,
            b: if term.part.is_some() { DType::Bf16 } else { b.dtype },
            method: contraction.method,
            packing,
            odd: [a_is_odd, !packs && packing.is_none() && b_is_odd]
                .map(|is_odd| is_odd && contraction.window.is_none()),
            step_depth: if a.dtype == DType::Int8 { 128 } else { 64 },
        };
        let ([depth, _], batches) = (b.inner().0, problem.batches);
        let operands = match contraction.window {
            Some(_) => format!("{}{:?} x {}[{depth}, {n}]", a.dtype, a.shape, b.dtype),
            None => format!(
                "{}[{batches}, {m}, {depth}] x {}[{batches}, {depth}, {n}]",
                a.dtype, b.dtype
            ),
        };
        let output = &context.work[result.tensor];
        let name = format!(
            "{} of {operands} -> {} {}",
            super::operators(nodes),
            output.dtype,
            Quoted(&output.name)
        );
        let depth = contraction.terms.len() * depth;
        Some(Self { name, contraction, inputs: &node.inputs, problem, packs, depth, epilogue })
    }

    /// The first term's B. The others have the same layout.
    fn b(&self) -> &View {
        &self.inputs[self.contraction.terms[0].b]
    }

    /// The column of B at the left of the tile that computes the columns from `start` on. The last
    /// tile reaches back, so that DMA reads nothing past B, unless B is packed.
    fn first_column(&self, start: usize) -> usize {
        let [columns] = self.b().inner().0;
        if self.packs || self.problem.packing.is_some() {
            start
        } else {
            start.min(columns.saturating_sub(TILE_COLUMNS))
        }
    }

    /// That of the last tile, which alone may start at any column.
    fn last_first_column(&self) -> usize {
        self.first_column((self.problem.n - 1) / TILE_COLUMNS * TILE_COLUMNS)
    }
}

impl Problem {
    fn is_integer(&self) -> bool {
        self.a == DType::Int8
    }

    /// Whether it runs on the matrix unit, whose operands and sums are squares of 8 x 8.
    fn in_squares(&self) -> bool {
        self.is_integer() || self.method != Method::Exact
    }

    /// B's packing, if that is not plain BF16.
    fn narrow_packing(&self) -> Option<&Packing> {
        self.packing.as_ref().filter(|packing| packing.codes != Codes::Bf16)
    }

    /// The fewest rows of a tile.
    fn row_unit(&self) -> usize {
        if self.in_squares() { 16 } else { 8 }
    }
}

/// The number by which the kernels know a float's storage.
fn format(dtype: DType) -> u32 {
    match dtype {
        DType::Fp8E4M3 => 1,
        DType::Fp8E5M2 => 2,
        _ => 0,
    }
}
