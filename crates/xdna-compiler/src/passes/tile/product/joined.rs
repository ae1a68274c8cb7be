//! Gives a tile's row several pixels of an INT8 result that has few channels.
//!
//! The maps after a product cost the same for a row however few of its 64 columns count. So each
//! further pixel gets columns of its own, whose weights are shifted to its window and zero elsewhere.
//! Integer sums are exact, so no bit changes.

use xdna_graph::{DType, Op, Rescale, Value};

use super::TILE_COLUMNS;
use super::held::{PIECE, fills_border};
use crate::ir::kernel::{is_product, product_port, result_axes};
use crate::ir::tensor::{Action, Contraction, Node, Operation, Window};
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::work::Work;

/// So many rows still fill the cores.
const LEAST_ROWS: usize = 512;
/// Roughly the cycles of a row: for its maps, for a piece of its terms, and to align a run.
const MAP_CYCLES: usize = 55;
const PIECE_CYCLES: usize = 7;
const ALIGN_CYCLES: usize = 10;

/// The same work with pixels joined, if `nodes` are a product for which that is quicker.
pub(super) fn nodes(work: &mut Work, nodes: &[Node]) -> Option<Vec<Node>> {
    let (first, contraction) = (&nodes[0], nodes[0].contraction().filter(|_| is_product(nodes))?);
    let [a, b] = &first.inputs[..] else { return None };
    let is_plain = a.dtype == DType::Int8 && !contraction.depthwise && a.is_dense();
    let (window, axes) = (contraction.window.unwrap_or(Window::POINT), result_axes(first));
    let ([channels], [batches, depth, _]) = (a.inner().0, b.inner().0);
    if !is_plain || batches > 1 || window.dilation[1] > 1 || depth != window.taps() * channels {
        return None;
    }
    let widened = |count: usize| Window {
        kernel: [window.kernel[0], window.kernel[1] + (count - 1) * window.stride[1]],
        stride: [window.stride[0], count * window.stride[1]],
        ..window
    };
    let serves = |&count: &usize| {
        let line = if contraction.line > 1 { contraction.line } else { axes[1] };
        let has_border = window.pad == [0; 4] || fills_border(&widened(count), channels);
        line.is_multiple_of(count) && axes[0] * axes[1] >= count * LEAST_ROWS && has_border
    };
    let cycles = |&count: &usize| {
        let [lines, taps] = widened(count).kernel;
        let pixel = if contraction.window.is_some() { channels } else { count * channels };
        let aligning = if pixel.is_multiple_of(PIECE) { 0 } else { lines * ALIGN_CYCLES };
        let each = MAP_CYCLES + lines * (taps * channels).div_ceil(PIECE) * PIECE_CYCLES;
        8 * ((count * axes[2]).div_ceil(TILE_COLUMNS) * each + aligning) / count
    };
    let count =
        [1, 2, 4, 8].into_iter().filter(serves).min_by_key(cycles).filter(|&count| count > 1)?;
    let weights = work.value(b)?;

    let joiner = Joiner { axes, count, shape: first.output.shape.clone() };
    let (wide, mut joined) = (widened(count), Vec::new());
    for node in &nodes[1..] {
        joined.push(joiner.map(work, node)?);
    }
    let (run, columns) = (wide.kernel[1] * channels, count * axes[2]);
    let shifted = Value::from_bits(DType::Int8, &[1, wide.kernel[0] * run, columns], |at| {
        let (row, pixel, column) = (at / columns, at % columns / axes[2], at % axes[2]);
        let own = window.kernel[1] * channels;
        let term =
            (row % run).checked_sub(pixel * window.stride[1] * channels).filter(|&term| term < own);
        term.map_or(0, |term| weights.bits((row / run * own + term) * b.shape[2] + column))
    });
    let id = work.constant(&work[b.tensor].name.clone(), shifted);
    let a = match contraction.window {
        Some(_) => a.clone(),
        None => a.with_shape(&joiner.joined(&a.shape)),
    };
    let contraction = Contraction {
        window: contraction.window.map(|_| wide),
        line: (contraction.line / count).max(1),
        ..contraction.clone()
    };
    let product = Node {
        operation: Operation::Contract(contraction),
        inputs: vec![a, work.whole(id)],
        output: joiner.view(work, &first.output)?,
        origin: first.origin,
    };
    joined.insert(0, product);
    is_product(&joined).then_some(joined)
}

struct Joiner {
    /// The result's lines, pixels and columns, and its whole shape.
    axes: [usize; 3],
    shape: Vec<usize>,
    /// The pixels in a row.
    count: usize,
}

impl Joiner {
    fn joined(&self, shape: &[usize]) -> Vec<usize> {
        let (mut shape, last) = (shape.to_vec(), shape.len() - 1);
        (shape[last - 1], shape[last]) = (shape[last - 1] / self.count, shape[last] * self.count);
        shape
    }

    fn map(&self, work: &mut Work, node: &Node) -> Option<Node> {
        let operation = match &node.operation {
            Operation::Map(Action::Apply(Op::Rescale(rescale))) if node.columns().is_some() => {
                let (multipliers, shifts) =
                    (rescale.multipliers.repeat(self.count), rescale.shifts.repeat(self.count));
                Operation::Map(Action::Apply(Op::Rescale(Rescale {
                    multipliers,
                    shifts,
                    ..rescale.clone()
                })))
            }
            operation => operation.clone(),
        };
        let inputs =
            node.inputs.iter().map(|input| self.view(work, input)).collect::<Option<_>>()?;
        Some(Node {
            operation,
            inputs,
            output: self.view(work, &node.output)?,
            origin: node.origin,
        })
    }

    /// `None` unless the view is dense, one number, or one constant row.
    fn view(&self, work: &mut Work, view: &View) -> Option<View> {
        let (shape, own) = (self.joined(&self.shape), view.compact());
        if view.is_dense() || own.elements() == 1 {
            return view.reshaped(&shape);
        }
        let is_row =
            product_port(view, &self.axes)?.1 == Kind::Column && own.elements() == self.axes[2];
        let row = work.value(&own).filter(|_| is_row)?;
        let mut sizes = vec![1; shape.len()];
        sizes[shape.len() - 1] = self.count * self.axes[2];
        let repeated = Value::from_bits(view.dtype, &sizes, |at| row.bits(at % self.axes[2]));
        let id = work.constant(&work[view.tensor].name.clone(), repeated);
        Some(work.whole(id).broadcast(&shape))
    }
}
