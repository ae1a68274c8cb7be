//! Operators that move elements as another operand says.

use super::{Step, movement};

/// The result of a SELECT, from its second and third operands' elements.
pub(super) fn select<T: Copy>(step: Step, [set, clear]: [&[T]; 2]) -> Vec<T> {
    let places = |operand: usize| movement::broadcast(step.operands[operand], step.shape);
    let conditions = places(0).map(|place| step.operands[0].bits(place) != 0);
    let choose = |(is_set, (a, b)): (bool, (usize, usize))| if is_set { set[a] } else { clear[b] };
    conditions.zip(places(1).zip(places(2))).map(choose).collect()
}

/// For each index of a GATHER or a SCATTER, the row that it names among those of all batches.
fn rows(step: Step<'_>) -> impl Iterator<Item = Option<usize>> {
    let (indices, rows) = (step.operands[1], step.operands[0].shape()[1]);
    (0..indices.elements()).map(move |place| {
        let (batch, row) = (place / indices.shape()[1], indices.bits(place) as usize);
        (row < rows).then_some(batch * rows + row)
    })
}

pub(super) fn gather<T: Copy>(step: Step, values: &[T], zero: T) -> Vec<T> {
    let columns = step.shape[2];
    let mut result = vec![zero; step.elements()];
    for (target, row) in result.chunks_mut(columns).zip(rows(step)) {
        row.inspect(|row| target.copy_from_slice(&values[row * columns..][..columns]));
    }
    result
}

pub(super) fn scatter<T: Copy>(step: Step, old: &[T], new: &[T]) -> Vec<T> {
    let (columns, mut result) = (step.shape[2], old.to_vec());
    for (source, row) in new.chunks(columns).zip(rows(step)) {
        row.inspect(|row| result[row * columns..][..columns].copy_from_slice(source));
    }
    result
}
