//! How the keys or the values of a cache pass a core, up to a position.
//!
//! A pipe moves whole messages, so only whole messages can be left out. A head goes in bands of up to 64 of its
//! elements. Each band's first rows come in parts that fill messages, and the rows left over always come.

use std::num::NonZeroU32;
use std::ops::Range;

use xdna_array::artifact::Cut;
use xdna_array::packing::SIDE;

use super::super::tiles::region;
use super::mask::Position;
use crate::core_memory::{Pipe, Rings};
use crate::ir::view::View;
use crate::script::Step;
use crate::stage::Region;
use crate::work::{Row, Work};

/// The BF16 elements in a message of a row's pipe.
const MESSAGE: usize = 2 * Rings::STANDARD.route_words(Pipe::Row);
/// Parts of 2^this rows hold any position.
const ENDLESS: u32 = 31;

/// Some elements of some rows.
struct Piece {
    elements: Range<usize>,
    rows: Range<usize>,
    /// The rows in each of its parts, if it has parts. A power of two.
    part: Option<usize>,
}

/// The keys or the values of one head.
#[derive(Clone, Copy)]
pub(super) struct Cache {
    pub rows: usize,
    pub length: usize,
}

/// The addresses that a core uses for a cache.
#[derive(Clone, Copy)]
pub(super) struct Places {
    /// What the cache is multiplied by.
    pub terms: u32,
    pub sums: u32,
    pub arrival: u32,
    /// Where keys are transposed to. Values have none.
    pub spare: Option<u32>,
    /// Where ragged rows wait to be spread out.
    pub staging: u32,
}

impl Cache {
    pub fn is_whole_blocks(self) -> bool {
        self.rows.is_multiple_of(SIDE) && self.length.is_multiple_of(SIDE)
    }

    /// Whether any position lets the pipe stop early.
    pub fn can_be_cut(self) -> bool {
        self.pieces().any(|piece| piece.part.is_some_and(|part| piece.rows.len() > part))
    }

    fn pieces(self) -> impl Iterator<Item = Piece> {
        let band = move |start: usize| {
            let elements = start..self.length.min(start + SIDE);
            let part = MESSAGE >> elements.len().trailing_zeros();
            let whole = self.rows / part * part;
            [(0..whole, Some(part)), (whole..self.rows, None)].map(|(rows, part)| Piece {
                elements: elements.clone(),
                rows,
                part,
            })
        };
        (0..self.length).step_by(SIDE).flat_map(band).filter(|piece| !piece.rows.is_empty())
    }

    /// What the pipe brings of a head that starts at element `first` of a view, with rows `stride` apart.
    pub fn regions(
        self,
        work: &mut Work,
        view: &View,
        [first, stride]: [usize; 2],
        position: Option<&Position>,
    ) -> Vec<Region> {
        let own = |Piece { elements, rows, part }| {
            let start = first + rows.start * stride + elements.start;
            let mut own = region(view, start, elements.len(), &[(rows.len(), stride)]);
            if let (Some(position), Some(part)) = (position, part) {
                let [parts, rows] = [rows.len() / part, part]
                    .map(|count| NonZeroU32::new(count as u32).expect("no piece is empty"));
                own.tensor = work.chosen_row(Row {
                    table: view.tensor,
                    input: position.index.tensor,
                    element: position.element,
                    rows: position.rows,
                    step_bytes: 0,
                    cut: Some(Cut { parts, rows }),
                });
            }
            own
        };
        self.pieces().map(own).collect()
    }

    /// The steps that take those regions and multiply, or that pass over them without `places`. The quick
    /// routine needs whole blocks that start where a vector does.
    pub fn steps(self, position: u32, places: Option<Places>, is_quick: bool) -> Vec<Step> {
        let step = |Piece { elements, rows, part }| {
            let [terms, sums, arrival, spare, staging] = places.map_or([0; 5], |places| {
                let [term, sum] = match places.spare {
                    Some(_) => [elements.start, rows.start],
                    None => [rows.start, elements.start],
                };
                let Places { terms, sums, arrival, spare, staging } = places;
                [
                    terms + 2 * term as u32,
                    sums + 4 * sum as u32,
                    arrival,
                    spare.unwrap_or(0),
                    staging,
                ]
            });
            let count = rows.len() as u32;
            if is_quick {
                return Step::call(
                    "attend",
                    [terms, sums, position, count / SIDE as u32, arrival, spare],
                );
            }
            let (shift, length) = (part.map_or(ENDLESS, usize::ilog2), elements.len() as u32);
            Step::call(
                "attend_ragged",
                [terms, sums, position, count, arrival, spare, staging, shift, length],
            )
        };
        self.pieces().map(step).collect()
    }
}
