//! GATHER and SCATTER, and picking indices along any axis.

use xdna_array::artifact::MAX_INDEX_RECORDS;
use xdna_graph::{DType, Value};

use super::Decomposer;
use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::{Addressing, Operation};
use crate::ir::view::View;
use crate::passes::tile::{MAX_SCATTERED, prefers_descriptors, word_period};

/// The most rows that one gather fetches by run-time offsets. Each takes a descriptor.
const MAX_CHOSEN: usize = 8192;

impl Decomposer<'_> {
    pub(super) fn gather(&mut self, values: &View, indices: &View) -> View {
        let shape = [values.shape[0], indices.shape[1], values.shape[2]];
        let values = self.with_word_rows(values);
        let (work, count) = (&self.builder.work, indices.elements());
        let from_input = self.in_an_input(indices).filter(|_| {
            work.is_given(values.tensor)
                && count <= MAX_CHOSEN
                && self.chosen_rows + count <= MAX_INDEX_RECORDS
        });
        self.chosen_rows += from_input.as_ref().map_or(0, View::elements);
        let is_known = from_input.is_some()
            || work.value(indices).is_some_and(|known| prefers_descriptors(&values, &known));
        let addressing = if is_known { Addressing::Descriptors } else { Addressing::Cores };
        let output = self.builder.temporary(values.dtype, &[shape[0], shape[1], values.shape[2]]);
        let inputs = vec![values, from_input.unwrap_or_else(|| indices.clone())];
        self.builder.push(Operation::Gather(addressing), inputs, output).sliced(&[], &shape)
    }

    /// The same elements in an input, if only copies lie between.
    fn in_an_input(&self, indices: &View) -> Option<View> {
        let mut view = indices.clone();
        while let Some(&node) = self.producers.get(&view.tensor) {
            let source =
                self.builder.nodes[node].copied().filter(|source| source.dtype == view.dtype)?;
            view = view.through(source)?;
        }
        let work = &self.builder.work;
        let is_input = work.inputs.contains(&view.tensor)
            && work[view.tensor].dtype.computed() == DType::Int32;
        view.reshaped(&indices.shape).filter(|_| is_input)
    }

    /// A scatter from an input that nothing else reads to an output, at indices that the host can read,
    /// makes the two a state.
    pub(super) fn update(&mut self, inputs: &[View], output: &View) -> Option<View> {
        let (work, old) = (&self.builder.work, &inputs[0]);
        let indices = self.in_an_input(&inputs[1])?;
        let chosen_rows = self.chosen_rows + indices.elements();
        let is_whole = |view: &View| {
            view.is_dense() && view.elements() * view.size() == work[view.tensor].bytes()
        };
        let is_state = work.inputs.contains(&old.tensor)
            && work.outputs.contains(&output.tensor)
            && self.readings.count(old.tensor) == 1
            && is_whole(old)
            && is_whole(output);
        if !(self.fuse
            && is_state
            && old.is_words(old.shape[2])
            && indices.elements() <= MAX_SCATTERED
            && chosen_rows <= MAX_INDEX_RECORDS / 2)
        {
            return None;
        }
        self.chosen_rows = chosen_rows;
        self.builder.work.states.push((old.tensor, output.tensor));
        let (new, result) =
            (self.builder.dense(&inputs[2]), self.builder.temporary(old.dtype, &old.shape));
        Some(self.builder.push(
            Operation::Scatter(Addressing::Descriptors),
            vec![old.clone(), indices, new],
            result,
        ))
    }

    /// A core holds all the indices, so many of them take turns.
    pub(super) fn scatter(&mut self, inputs: &[View]) -> View {
        let [mut values, new] = [0, 2].map(|index| self.with_word_rows(&inputs[index]));
        for first in (0..new.shape[1]).step_by(MAX_SCATTERED) {
            let some =
                |view: &View| view.along(1, first, MAX_SCATTERED.min(new.shape[1] - first), 1);
            let output = self.builder.temporary(values.dtype, &values.shape);
            values = self.builder.push(
                Operation::Scatter(Addressing::Cores),
                vec![values, some(&inputs[1]), some(&new)],
                output,
            );
        }
        values.sliced(&[], &inputs[0].shape)
    }

    fn with_word_rows(&mut self, view: &View) -> View {
        match view.shape[2].next_multiple_of(word_period(view.size())) {
            columns if columns == view.shape[2] => self.builder.dense(view),
            columns => self.builder.with_columns(view, columns, 0),
        }
    }

    /// These indices of an axis, in this order.
    pub(super) fn take(&mut self, view: &View, axis: usize, indices: &[usize]) -> View {
        let mut shape = view.shape.clone();
        shape[axis] = indices.len();
        let repeats = indices.iter().take_while(|&&index| index == indices[0]).count();
        let step = indices.get(repeats).map_or(1, |next| next.saturating_sub(indices[0]));
        let is_even = |(at, &index): (usize, &usize)| index == indices[0] + at / repeats * step;
        if indices.len().is_multiple_of(repeats) && indices.iter().enumerate().all(is_even) {
            let some = view.along(axis, indices[0], indices.len() / repeats, step);
            if repeats == 1 {
                return some;
            }
            let repeated = some.with_axis(axis + 1, repeats, 0);
            let whole = vec![(vec![0; repeated.rank()], repeated.clone())];
            return self.builder.assembled(whole, &repeated.shape).with_shape(&shape);
        }

        let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|s| s.iter().product());
        let rows = self.builder.dense(view).with_shape(&[outer, view.shape[axis], inner]);
        let list = Value::from_bits(DType::Int32, &[1, indices.len()], |at| indices[at] as u32);
        let list = self.builder.constant(list);
        let taken = if outer == 1 || inner * view.size() >= 4 * GOOD_RUN_BYTES {
            self.gather(&rows, &list.broadcast(&[outer, indices.len()]))
        } else {
            // With the axis first, short rows join into long ones.
            let long = self.builder.copy(&rows.permuted(&[1, 0, 2]));
            let taken = self.gather(&long.with_shape(&[1, view.shape[axis], outer * inner]), &list);
            let taken = self.builder.dense(&taken).with_shape(&[indices.len(), outer, inner]);
            taken.permuted(&[1, 0, 2])
        };
        self.builder.dense(&taken).with_shape(&shape)
    }
}
