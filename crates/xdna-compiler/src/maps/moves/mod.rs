//! The stages of a move.
//!
//! DMA moves whole words, and pays for 64 bytes however short a run is. So there are four ways:
//! the cores [`transpose`] short runs, DMA does a plain [`copy`] of whole words, the cores
//! [`assemble`] rows at any alignment, or else the elements are widened to words for the move.

mod assemble;
mod copy;
mod transpose;

use std::collections::hash_map::{Entry, HashMap};

use xdna_graph::{DType, Op};

use super::crew::Crew;
use super::elementwise;
use super::group::Group;
use super::job::Job;
use super::task::{Action, Move, Operand, Operation, Piece};
use super::tiles::View;
use crate::error::Result;
use crate::lanes::Kind;
use crate::plan::Context;
use crate::stage::Stage;
use crate::work::Id;

/// One way to make a move.
type Way = (Crew, Vec<Job>);

pub(super) fn stages(context: &mut Context, movement: &Move) -> Result<Vec<Stage>> {
    let size = context.work[movement.output].dtype.size();
    let (bytes, columns) = (movement.in_bytes(size), context.options.columns);
    if let Some(stages) = transpose::stages(context, &bytes, size)? {
        return Ok(stages);
    }
    let repeats = bytes.pieces.iter().any(|piece| piece.source.strides.contains(&0));
    let copied = || bytes.is_whole_words().then(|| copy::plan(&bytes, columns));
    let assembled = || assemble::plan(&bytes, columns);
    match if repeats { assembled().or_else(copied) } else { copied().or_else(assembled) } {
        Some(way) => deal(context, movement, way),
        None => widened(context, movement, size),
    }
}

fn deal(context: &Context, movement: &Move, (crew, jobs): Way) -> Result<Vec<Stage>> {
    let name = super::name(context.work, [movement.origin], &[movement.output]);
    crew.stages(&name, &jobs)?.ok_or_else(|| super::unfit(&name))
}

/// Moves elements of `size` bytes, with each in a word of its own meanwhile.
fn widened(context: &mut Context, movement: &Move, size: usize) -> Result<Vec<Stage>> {
    let narrow = if size == 1 { DType::Int8 } else { DType::Int16 };
    let words_for = |context: &mut Context, id: Id| {
        let like = context.work[id].clone();
        context.work.tensor(&like.name, DType::Int32, &like.shape)
    };
    let cast = |context: &mut Context, (tensor, dtype), (output, to)| {
        let group = Group::new(&Operation {
            action: Action::Apply(Op::Cast { to }),
            operands: vec![Operand { tensor, dtype, kind: Kind::Block }],
            output,
            elements: context.work[output].elements(),
            columns: None,
            origin: movement.origin,
        });
        elementwise::stages(context, &group, &[output])?
            .ok_or_else(|| super::unfit(movement.origin))
    };
    let (mut all, mut sources) = (Vec::new(), HashMap::new());
    let mut wide = Move { output: words_for(context, movement.output), ..movement.clone() };
    for Piece { source, .. } in &mut wide.pieces {
        if let Entry::Vacant(entry) = sources.entry(source.tensor) {
            let words = words_for(context, source.tensor);
            all.extend(cast(context, (source.tensor, narrow), (words, DType::Int32))?);
            entry.insert(words);
        }
        source.tensor = sources[&source.tensor];
        source.strides.iter_mut().chain([&mut source.offset]).for_each(|bytes| *bytes *= 4 / size);
    }
    all.extend(stages(context, &wide)?);
    all.extend(cast(context, (wide.output, DType::Int32), (movement.output, narrow))?);
    Ok(all)
}

impl Move {
    /// The same move of bytes, on the fewest axes. The last is contiguous in every source, and the
    /// border is a whole word.
    fn in_bytes(&self, size: usize) -> Self {
        let piece = |piece: &Piece| Piece {
            start: vec![0],
            shape: vec![size],
            source: View { strides: vec![1], ..piece.source.clone() },
        };
        let (mut shape, mut pieces) = (vec![size], Vec::from_iter(self.pieces.iter().map(piece)));
        for axis in (0..self.shape.len()).rev().filter(|&axis| self.shape[axis] > 1) {
            let inner = shape[0];
            let merges = pieces.iter().zip(&self.pieces).all(|(new, old)| {
                let follows = old.source.strides[axis] == inner * new.source.strides[0];
                new.shape[0] == inner && (old.shape[axis] == 1 || follows)
            });
            for (new, old) in pieces.iter_mut().zip(&self.pieces) {
                if merges {
                    (new.start[0], new.shape[0]) =
                        (old.start[axis] * inner, old.shape[axis] * inner);
                } else {
                    new.start.insert(0, old.start[axis]);
                    new.shape.insert(0, old.shape[axis]);
                    new.source.strides.insert(0, old.source.strides[axis]);
                }
            }
            match merges {
                true => shape[0] *= self.shape[axis],
                false => shape.insert(0, self.shape[axis]),
            }
        }
        let mask = u32::MAX >> (32 - 8 * size);
        let border = self.border.map(|bits| (bits & mask) * (u32::MAX / mask));
        Self { shape, pieces, border, ..*self }
    }

    /// Of a move of bytes, whether every run starts and ends on a word.
    fn is_whole_words(&self) -> bool {
        let last = self.shape.len() - 1;
        let places = self.pieces.iter().flat_map(|Piece { start, shape, source }| {
            let strides =
                (0..last).filter(|&axis| shape[axis] > 1).map(|axis| source.strides[axis]);
            strides.chain([start[last], shape[last], source.offset])
        });
        places.chain([self.shape[last]]).all(|bytes| bytes.is_multiple_of(4))
    }

    /// Of a move of bytes, where they go.
    fn target(&self) -> View {
        View::dense(self.output, &self.shape, 1)
    }
}
