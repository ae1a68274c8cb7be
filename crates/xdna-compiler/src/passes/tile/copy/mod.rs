//! The stages of a copy.
//!
//! DMA moves whole words, and pays for 64 bytes however short a run is. So there are three ways:
//! the cores [`transpose`] short runs, DMA alone copies whole [`words`], or the cores [`assemble`]
//! rows at any alignment, [`long_rows`] in parts. `layout` has rewritten every copy that none of these can make.

mod assemble;
mod long_rows;
mod transpose;
mod words;

use xdna_graph::DType;

pub(super) use self::transpose::transpose_64_rows;
use super::Context;
use super::deal::Grid;
use super::job::Job;
use crate::error::Result;
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::View;
use crate::stage::Stage;

/// One way to make a copy.
type Way = (Grid, Vec<Job>);

/// A copy on the fewest axes. The last is contiguous in every source.
#[derive(Clone, Debug)]
pub(crate) struct Move {
    pub output: View,
    pub pieces: Vec<Piece>,
    /// The element that surrounds the only piece, if anything does.
    pub border: Option<u32>,
}

/// One box of a [`Move`]'s output.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub start: Vec<usize>,
    pub source: View,
}

pub(super) fn stages(context: &Context, node: &Node) -> Result<Option<Vec<Stage>>> {
    let Some((grid, jobs)) = Move::of(node).plan(context.options.columns) else { return Ok(None) };
    grid.stages(&super::name(context.work, std::slice::from_ref(node), &[&node.output]), &jobs)
}

impl Move {
    /// `node` is a copy.
    pub fn of(node: &Node) -> Self {
        let Operation::Copy { starts, border } = &node.operation else {
            unreachable!("not a copy")
        };
        let one = |input: &View| Piece {
            start: vec![0],
            source: View { shape: vec![1], strides: vec![1], ..input.clone() },
        };
        let (mut shape, mut pieces) = (vec![1], Vec::from_iter(node.inputs.iter().map(one)));
        for (axis, &size) in node.output.shape.iter().enumerate().rev().filter(|axis| *axis.1 > 1) {
            let inner = shape[0];
            let merges = pieces.iter().zip(&node.inputs).all(|(Piece { source, .. }, old)| {
                let follows = old.strides[axis] == inner * source.strides[0];
                source.shape[0] == inner && (old.shape[axis] == 1 || follows)
            });
            for ((new, old), start) in pieces.iter_mut().zip(&node.inputs).zip(starts) {
                if merges {
                    (new.start[0], new.source.shape[0]) =
                        (start[axis] * inner, old.shape[axis] * inner);
                } else {
                    new.start.insert(0, start[axis]);
                    new.source =
                        new.source.clone().with_axis(0, old.shape[axis], old.strides[axis]);
                }
            }
            match merges {
                true => shape[0] *= size,
                false => shape.insert(0, size),
            }
        }
        Self {
            output: View::dense(node.output.tensor, node.output.dtype, &shape),
            pieces,
            border: *border,
        }
    }

    pub fn node(&self, origin: &'static str) -> Node {
        let parts = self.pieces.iter().map(|piece| (piece.start.clone(), piece.source.clone()));
        let (starts, inputs) = parts.unzip();
        let operation = Operation::Copy { starts, border: self.border };
        Node { operation, inputs, output: self.output.clone(), origin }
    }

    /// If it only permutes short runs, the axis along which they follow each other in the source.
    pub fn transposed_axis(&self) -> Option<usize> {
        let [Piece { source, .. }] = &self.pieces[..] else { return None };
        let [unit] = self.output.inner().0;
        let is_short = transpose::takes(unit * source.size()) && source.inner().0 == [unit];
        let is_plain = is_short && source.compact().shape == source.shape;
        let mut outer = 0..source.rank().saturating_sub(2);
        outer.find(|&axis| is_plain && source.shape[axis] > 1 && source.strides[axis] == unit)
    }

    /// Whether the cores can make a copy that is no transpose in one step.
    pub fn has_tiles(&self, columns: u8) -> bool {
        self.in_bytes().is_whole_words() || self.is_assembled(columns)
    }

    /// Whether the cores can shift its rows into place.
    pub fn is_assembled(&self, columns: u8) -> bool {
        self.in_bytes().at_any_alignment(columns).is_some()
    }

    /// Whether it reads any element twice.
    pub fn repeats(&self) -> bool {
        self.pieces.iter().any(|piece| piece.source.strides.contains(&0))
    }

    fn plan(&self, columns: u8) -> Option<Way> {
        let bytes = self.in_bytes();
        if let Some(across) = self.transposed_axis() {
            return Some(transpose::plan(&bytes, across, columns));
        }
        let copied = || bytes.is_whole_words().then(|| words::plan(&bytes, columns));
        let assembled = || bytes.at_any_alignment(columns);
        if self.repeats() { assembled().or_else(copied) } else { copied().or_else(assembled) }
    }

    /// Of a move of bytes, the way in which the cores shift them into place.
    fn at_any_alignment(&self, columns: u8) -> Option<Way> {
        assemble::plan(self, columns).or_else(|| long_rows::plan(self, columns))
    }

    /// The same move of bytes. The border is then a whole word.
    fn in_bytes(&self) -> Self {
        let (size, last) = (self.output.size(), self.output.rank() - 1);
        let bytes = |view: &View| {
            let mut view = View { dtype: DType::Int8, offset: view.offset * size, ..view.clone() };
            view.shape[last] *= size;
            view.strides[..last].iter_mut().for_each(|stride| *stride *= size);
            view
        };
        let piece = |piece: &Piece| {
            let mut start = piece.start.clone();
            start[last] *= size;
            Piece { start, source: bytes(&piece.source) }
        };
        let mask = u32::MAX >> (32 - 8 * size);
        let border = self.border.map(|bits| (bits & mask) * (u32::MAX / mask));
        Self {
            output: bytes(&self.output),
            pieces: self.pieces.iter().map(piece).collect(),
            border,
        }
    }

    /// Of a move of bytes, whether every run starts and ends on a word.
    fn is_whole_words(&self) -> bool {
        let last = self.output.rank() - 1;
        let is_whole = |Piece { start, source }: &Piece| {
            source.has_aligned_rows()
                && source.is_words(start[last])
                && source.is_words(source.shape[last])
        };
        self.pieces.iter().all(is_whole) && self.output.is_words(self.output.shape[last])
    }
}
