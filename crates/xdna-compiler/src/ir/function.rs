//! The tensor IR and the kernel IR as wholes, with their invariants.
//!
//! - A node's views stay inside their tensors. Only a product reads packed weights, and it reads them all.
//! - It reads inputs, constants and what earlier nodes wrote, and writes neither of the first two.
//!   Only folds share a tensor that they write. Every output is written.
//! - Its views have the sizes and types that its operation needs.
//! - A kernel has one of the forms that [`Kernel`] lists.
//!
//! It does not check that an operator takes its types, which admission has done, or that DMA can
//! follow a view, which `tile` finds.

use std::collections::HashSet;

use xdna_graph::DType;

use super::Ir;
use super::kernel::{Kernel, Space, is_product};
use super::tensor::{Contraction, Node, Operation, Window};
use super::view::View;
use crate::work::Work;

/// Nodes over some tensors, in kernels once they have been fused.
#[derive(Clone, Copy)]
pub(crate) enum Function<'a> {
    Nodes(&'a Work, &'a [Node]),
    Kernels(&'a Work, &'a [Kernel]),
}

fn ensure(condition: bool, problem: &str) -> Result<(), String> {
    condition.then_some(()).ok_or_else(|| problem.into())
}

impl<'a> Function<'a> {
    pub fn work(self) -> &'a Work {
        let (Self::Nodes(work, _) | Self::Kernels(work, _)) = self;
        work
    }

    pub fn nodes(self) -> Vec<&'a Node> {
        match self {
            Self::Nodes(_, nodes) => nodes.iter().collect(),
            Self::Kernels(_, kernels) => kernels.iter().flat_map(|kernel| &kernel.nodes).collect(),
        }
    }
}

impl Ir for Function<'_> {
    fn verify(&self) -> Result<(), String> {
        let (work, mut written) = (self.work(), HashSet::new());
        let inputs: HashSet<_> = work.inputs.iter().collect();
        let is_given =
            |view: &View| inputs.contains(&view.tensor) || work[view.tensor].constant.is_some();
        for node in self.nodes() {
            let mut check = || {
                let is_inside = |view: &View| match &work[view.tensor] {
                    tensor if tensor.packing.is_some() => {
                        matches!(node.operation, Operation::Composite(_) | Operation::Contract(_))
                            && view.elements() == tensor.elements()
                    }
                    tensor => view.end() * view.size() <= tensor.bytes(),
                };
                ensure(
                    node.inputs.iter().chain([&node.output]).all(is_inside),
                    "a view leaves its tensor",
                )?;
                let is_ready = |view: &View| is_given(view) || written.contains(&view.tensor);
                ensure(node.inputs.iter().all(is_ready), "it reads what nothing has written")?;
                ensure(!is_given(&node.output), "it writes an input or a constant")?;
                let is_first = written.insert(node.output.tensor);
                ensure(
                    is_first || matches!(node.operation, Operation::Fold(_)),
                    "its tensor is written twice",
                )?;
                ensure(has_its_shapes(node), "its views do not have the shapes that it needs")
            };
            check().map_err(|problem| {
                format!("the node that writes %{}: {problem}", node.output.tensor.index())
            })?;
        }
        ensure(work.outputs.iter().all(|id| written.contains(id)), "an output is never written")?;
        let Self::Kernels(_, kernels) = self else { return Ok(()) };
        let has_form = |kernel: &Kernel| {
            kernel.nodes.len() == 1
                || kernel.contractions() > 1
                || is_product(&kernel.nodes)
                || Space::of(&kernel.nodes).is_some()
        };
        match kernels.iter().position(|kernel| !has_form(kernel)) {
            Some(index) => Err(format!("kernel {index}: its nodes share no index space")),
            None => Ok(()),
        }
    }
}

fn has_its_shapes(Node { operation, inputs, output, .. }: &Node) -> bool {
    let Some(first) = inputs.first() else { return false };
    match operation {
        Operation::Composite(_) => inputs.iter().all(View::is_dense),
        Operation::Map(_) => inputs.iter().all(|input| input.elements() == output.elements()),
        Operation::Reduce { length, .. } => first.elements() == output.elements() * length,
        Operation::Fold(_) => first.shape.get(2..) == Some(&output.shape[..]),
        Operation::Pool { window, .. } => {
            covers(first, window, output) && first.shape[3] == output.shape[3]
        }
        Operation::Copy { starts, border } => {
            let fits = |(input, start): (&View, &Vec<usize>)| {
                let is_inside = |axis: usize| start[axis] + input.shape[axis] <= output.shape[axis];
                input.size() == output.size()
                    && [input.rank(), start.len()] == [output.rank(); 2]
                    && (0..output.rank()).all(is_inside)
            };
            let elements: usize = inputs.iter().map(View::elements).sum();
            output.is_dense()
                && starts.len() == inputs.len()
                && inputs.iter().zip(starts).all(fits)
                && if border.is_some() { inputs.len() == 1 } else { elements == output.elements() }
        }
        Operation::Gather(_) | Operation::Scatter(_) => {
            let is_scatter = matches!(operation, Operation::Scatter(_));
            let picked = if is_scatter { inputs.get(2) } else { Some(output) };
            let (Some(indices), Some(picked)) = (inputs.get(1), picked) else { return false };
            [first, indices, picked].map(View::rank) == [3, 2, 3]
                && picked.shape == [first.shape[0], indices.shape[1], first.shape[2]]
                && first.is_words(first.shape[2])
                && (!is_scatter || output.shape == first.shape)
        }
        Operation::Contract(contraction @ Contraction { terms, raised, .. }) => {
            *raised < terms.len()
                && terms.iter().all(|term| match (inputs.get(term.a), inputs.get(term.b)) {
                    (Some(a), Some(b)) => multiplies(a, b, contraction, output),
                    _ => false,
                })
        }
    }
}

/// Whether `output` has one pixel for each window of `image`.
fn covers(image: &View, window: &Window, output: &View) -> bool {
    let spans = |axis: usize| {
        let reach = (window.kernel[axis] - 1) * window.dilation[axis] + 1;
        let padded = image.shape[1 + axis] + window.pad[2 * axis] + window.pad[2 * axis + 1];
        (output.shape[1 + axis] - 1) * window.stride[axis] + reach <= padded
    };
    [image.rank(), output.rank()] == [4; 2]
        && image.shape[0] == output.shape[0]
        && spans(0)
        && spans(1)
}

fn multiplies(a: &View, b: &View, contraction: &Contraction, output: &View) -> bool {
    if [a, b, output].iter().any(|view| view.rank() < 3) {
        return false;
    }
    let ([rows, depth], [b_rows, b_columns], [_, columns]) =
        (a.inner().0, b.inner().0, output.inner().0);
    let batches = b.elements() / (b_rows * b_columns);
    let is_shaped = match &contraction.window {
        Some(window) => {
            let each = if contraction.depthwise { 1 } else { depth };
            covers(a, window, output) && batches == 1 && b_rows == window.taps() * each
        }
        None => {
            b_rows <= depth
                && [a.elements() / depth, output.elements() / columns] == [batches * rows; 2]
        }
    };
    let sums = if a.dtype == DType::Int8 { DType::Int32 } else { DType::Fp32 };
    is_shaped && columns <= b_columns && output.dtype == sums
}
