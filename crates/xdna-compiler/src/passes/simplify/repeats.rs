//! Tensors that repeat along an axis become broadcasts.

use xdna_graph::{Op, Value};

use super::Simplifier;
use crate::ir::tensor::Node;
use crate::ir::view::View;

impl Simplifier<'_> {
    /// An operand of a map, with a stride of 0 wherever it is known to repeat.
    pub(super) fn without_repeats(&mut self, view: &View) -> View {
        let source = self.source(view).filter(|source| source.compact() != *source);
        let view = source.and_then(|source| source.reshaped(&view.shape)).unwrap_or(view.clone());
        let Some(value) = &self.builder.work[view.tensor].constant else { return view };
        let mut part = view.compact();
        for axis in 0..part.rank() {
            if repeats_along(value, &part, axis) {
                part.shape[axis] = 1;
            }
        }
        if part == view.compact() { view } else { self.stored_anew(&part).broadcast(&view.shape) }
    }

    /// A view of a constant, as a dense constant.
    pub(super) fn stored_anew(&mut self, view: &View) -> View {
        let Some(value) = self.builder.work.value(view) else { return view.clone() };
        let stored = self.builder.constant(value);
        View { tensor: self.twin(stored.tensor), ..stored }
    }

    /// A map whose operands all repeat along an axis, as a broadcast of a smaller one.
    pub(super) fn once_for_repeats(&mut self, op: &Op, node: &Node) -> Option<View> {
        let (inputs, shape) = (&node.inputs, &node.inputs[0].shape);
        inputs.iter().all(|input| input.shape == *shape).then_some(())?;
        let size = |axis: usize| match inputs.iter().all(|input| input.strides[axis] == 0) {
            true => 1,
            false => shape[axis],
        };
        let small = Vec::from_iter((0..shape.len()).map(size));
        // An output would need the copy, as a stage of its own.
        (small != *shape && !self.builder.work.outputs.contains(&node.output.tensor)).then(|| {
            let inputs = inputs.iter().map(|input| input.sliced(&[], &small)).collect();
            self.map(op.clone(), inputs, node.output.dtype).broadcast(shape)
        })
    }

    /// A GATHER whose indices are constant and evenly spaced, as a view.
    pub(super) fn evenly_gathered(&self, node: &Node) -> Option<View> {
        let (indices, count) = (self.builder.work.value(&node.inputs[1])?, node.inputs[1].shape[1]);
        let first = indices.get(0);
        let step = if count > 1 { indices.get(1) - first } else { 0.0 };
        let is_even = |at: usize| indices.get(at) == first + step * (at % count) as f64;
        let last = first + step * (count - 1) as f64;
        let is_inside = first >= 0.0 && step >= 0.0 && last < node.inputs[0].shape[1] as f64;
        (is_inside && (0..indices.elements()).all(is_even))
            .then(|| node.inputs[0].along(1, first as usize, count, step as usize))
    }
}

fn repeats_along(value: &Value, view: &View, axis: usize) -> bool {
    let (count, stride) = (view.shape[axis], view.strides[axis]);
    let earlier = view.along(axis, 0, count - 1, 1);
    let mut places = (0..earlier.elements()).map(|index| earlier.locate(index));
    value.dtype() == view.dtype && places.all(|at| value.bits(at) == value.bits(at + stride))
}
