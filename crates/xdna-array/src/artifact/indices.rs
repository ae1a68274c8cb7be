//! What an artifact needs to know of its inputs before it runs.
//!
//! The host reads these values once, checks them, and puts its own copy into the stream. The verifier
//! has proved every transfer for the whole range, so no input can move one outside its buffer.

use super::{Artifact, Buffer, Element, Role, Slot};
use std::num::NonZeroU32;

/// The most [`Indices`] of an artifact, and the most [`ChosenRow`]s.
pub const MAX_INDEX_RECORDS: usize = 1 << 16;

/// Consecutive elements of an input, each of which must be at least 0 and less than `rows`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indices {
    /// The input's slot.
    pub slot: u16,
    /// The first element, in row-major order.
    pub first: u32,
    /// How many there are.
    pub count: u32,
    /// The rows that they may name.
    pub rows: u32,
}

/// A [`Buffer::Row`]: another buffer, from as many steps on as an element of an input says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChosenRow {
    /// That element. Its count is 1.
    pub index: Indices,
    /// The constants, or a slot.
    pub table: Buffer,
    /// Bytes from one row to the next: whole words.
    pub step: u32,
    /// Whether the index also ends each transfer early.
    pub cut: Option<Cut>,
}

/// Divides a transfer into equal parts, and leaves out those after the one that holds the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// How many parts there are.
    pub parts: NonZeroU32,
    /// The indices that each holds.
    pub rows: NonZeroU32,
}

impl Cut {
    /// What is left of so many words. It is never more, so the verifier's bounds still hold.
    pub(super) fn length(self, words: u32, index: u32) -> u32 {
        let left_out = (self.parts.get() - 1).saturating_sub(index / self.rows);
        words - words / self.parts * left_out
    }
}

/// An element of an input that a program cannot run with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("element {element} of input {name:?} is {value}, {problem}")]
pub struct BadInput {
    name: String,
    element: usize,
    value: String,
    problem: String,
}

fn integer(bytes: &[u8]) -> i64 {
    let spare = 64 - 8 * bytes.len();
    bytes.iter().rfold(0, |sum, &byte| sum << 8 | i64::from(byte)) << spare >> spare
}

impl Indices {
    /// Whether they lie in an input of whole-byte integers.
    pub(crate) fn are_in(&self, slots: &[Slot]) -> bool {
        slots.get(usize::from(self.slot)).is_some_and(|slot| {
            let end = (u64::from(self.first) + u64::from(self.count)) * slot.element.bytes();
            matches!(slot.element, Element::Int8 | Element::Int16 | Element::Int32 | Element::Int64)
                && slot.role == Role::Input
                && end <= slot.bytes()
        })
    }

    /// The last of them, once all have been checked. `bytes` are the slot's.
    fn check(&self, slot: &Slot, bytes: &[u8]) -> Result<u32, BadInput> {
        let elements = bytes.chunks(slot.element.bytes() as usize).map(integer).enumerate();
        let mut own = elements.skip(self.first as usize).take(self.count as usize);
        own.try_fold(0, |_, (element, value)| {
            u32::try_from(value).ok().filter(|&row| row < self.rows).ok_or_else(|| BadInput {
                name: slot.name.clone(),
                element,
                value: value.to_string(),
                problem: format!("but it is an index into {} rows", self.rows),
            })
        })
    }
}

/// The cores compute INT64 as INT32, and FP64 as FP32.
fn check_fit(slot: &Slot, bytes: &[u8]) -> Result<(), BadInput> {
    let misfit = |&long: &[u8; 8]| {
        let (whole, real) = (i64::from_le_bytes(long), f64::from_le_bytes(long));
        match slot.element {
            Element::Int64 if i32::try_from(whole).is_err() => Some((whole.to_string(), "INT32")),
            Element::Fp64 if real.is_finite() && (real as f32).is_infinite() => {
                Some((format!("{real:e}"), "FP32"))
            }
            _ => None,
        }
    };
    let mut elements = bytes.as_chunks().0.iter().enumerate();
    match elements.find_map(|(element, long)| Some((element, misfit(long)?))) {
        Some((element, (value, narrow))) => {
            let problem = format!("but it is computed as {narrow}, which cannot hold that");
            Err(BadInput { name: slot.name.clone(), element, value, problem })
        }
        None => Ok(()),
    }
}

/// Lends the bytes of a slot to a check.
pub type Inspect<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), BadInput>;

impl Artifact {
    /// Checks the inputs of a verified artifact, and gives the index of each [`ChosenRow`].
    pub(super) fn chosen_indices(
        &self,
        mut lend: impl FnMut(usize, Inspect) -> Result<(), BadInput>,
    ) -> Result<Vec<u32>, BadInput> {
        for (at, slot) in self.slots_for(Role::Input).enumerate() {
            if matches!(slot.element, Element::Int64 | Element::Fp64) {
                lend(at, &mut |bytes| check_fit(slot, bytes))?;
            }
        }
        let mut check = |indices: &Indices| {
            let (at, mut last) = (usize::from(indices.slot), 0);
            lend(at, &mut |bytes| indices.check(&self.slots[at], bytes).map(|index| last = index))?;
            Ok(last)
        };
        self.indices.iter().try_for_each(|indices| check(indices).map(drop))?;
        self.chosen_rows.iter().map(|row| check(&row.index)).collect()
    }
}
