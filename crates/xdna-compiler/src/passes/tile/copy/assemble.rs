//! Builds a stretch of the output in a core, row by row, from one stretch of each source.
//!
//! Rows may have any length and alignment. Only each tile of the output must start on a word.

use super::{Move, Piece, Way};
use crate::core_memory::{BANK, FREE};
use crate::lanes::VECTOR_BYTES;
use crate::passes::tile::deal::{Demand, Grid};
use crate::passes::tile::job::{Job, Level, MAX_LEVELS, ROW_CYCLES, fill, move_rows};
use crate::passes::tile::memory::greatest;
use crate::passes::tile::tiles::{Tiles, Walk, piece, word_period};

/// These keep the script short.
const MAX_PIECES: usize = 16;
const MAX_PHASES: usize = 16;
/// With smaller tiles, or with more bytes fetched for each one kept, widening is quicker.
const LEAST_TILE_BYTES: usize = 256;
const MAX_WASTE: usize = 8;
/// So few tiles are quick however poor they are.
const FEW_TILES: usize = 8;

/// `movement` is in bytes. `None` if it has no good tiles.
pub(super) fn plan(movement: &Move, columns: u8) -> Option<Way> {
    // An outer axis of one lets a small move be a single tile.
    let mut movement = movement.clone();
    movement.output = movement.output.clone().with_axis(0, 1, movement.output.elements());
    for Piece { start, source } in &mut movement.pieces {
        start.insert(0, 0);
        *source = source.clone().with_axis(0, 1, 0);
    }
    let is_shared = |&axis: &usize| {
        movement.pieces.iter().all(|piece| piece.source.shape[axis] == movement.output.shape[axis])
    };
    let axes = (0..movement.output.rank()).take_while(is_shared);
    // Cutting the second axis gives the same single tile, and spreads a larger one over the cores.
    let mut order: Vec<usize> = axes.collect();
    order.rotate_left(1);
    let cuts = order.into_iter().map(|axis| Cut { movement: &movement, axis });
    cuts.filter(|_| movement.pieces.len() <= MAX_PIECES).find_map(|cut| cut.plan(columns))
}

/// Tiles with one index of each axis before `axis`, some of that, and all of the later ones.
struct Cut<'a> {
    movement: &'a Move,
    axis: usize,
}

impl Cut<'_> {
    fn plan(&self, columns: u8) -> Option<Way> {
        let (Move { output: target, pieces, .. }, axis) = (self.movement, self.axis);
        let (shape, last) = (&target.shape, target.rank() - 1);
        let (count, slice) = (shape[axis], target.strides[axis]);
        let is_aligned =
            |outer: usize| shape[outer] == 1 || target.strides[outer].is_multiple_of(4);
        if last - axis.max(1) > MAX_LEVELS || !(0..axis).all(is_aligned) {
            return None;
        }
        let granule = word_period(slice);
        let fits = |granules: usize| {
            let length = count.min(granules * granule);
            let parts =
                pieces.iter().map(|piece| self.span(piece, length) + 3).chain([length * slice]);
            parts.map(|bytes| bytes.next_multiple_of(VECTOR_BYTES)).sum::<usize>()
                <= 2 * BANK as usize
        };
        let most = count.min(greatest(count.div_ceil(granule), fits)? * granule);
        let (outer, total): (usize, usize) =
            (shape[..axis].iter().product(), shape.iter().product());
        let fetched: usize = pieces.iter().map(|piece| self.span(piece, most)).sum();
        let tiles = outer * count.div_ceil(most);
        let is_poor = most * slice < LEAST_TILE_BYTES || fetched > MAX_WASTE * most * slice;
        if is_poor && tiles > FEW_TILES {
            return None;
        }

        let rows: usize =
            pieces.iter().map(|piece| piece.source.shape[..last].iter().product::<usize>()).sum();
        let demand = Demand {
            read_bytes: fetched * tiles,
            tiles: outer * count.div_ceil(granule),
            ..Demand::moving(total, rows * ROW_CYCLES + total / VECTOR_BYTES * 2)
        };
        let grid = Grid::for_demand(demand, columns);
        let share = grid.share(outer * count, most);
        // Four slices of any source are whole words, which spares it the phases.
        let granule = if share >= 4 { 4 } else { granule };
        let mut extent = shape.clone();
        extent[..axis].fill(1);
        extent[axis] = piece(count, share.next_multiple_of(granule).min(most), granule);
        let period = |at: usize| {
            let steps =
                pieces.iter().map(|piece| word_period(extent[at] * piece.source.strides[at]));
            steps.max().unwrap_or(1).min(shape[at] / extent[at])
        };
        let periods: Vec<usize> = (0..shape.len()).map(period).collect();
        (periods.iter().product::<usize>() <= MAX_PHASES).then(|| {
            let sets = Tiles::interleaved(shape, &extent, &periods);
            (grid, sets.iter().map(|tiles| self.job(tiles)).collect())
        })
    }

    /// The shape of a piece's part of a tile of `length`, from the cut axis on.
    fn part(&self, piece: &Piece, length: usize) -> Vec<usize> {
        [&[length], &piece.source.shape[self.axis + 1..]].concat()
    }

    /// The bytes from the first to the last that such a part reads.
    fn span(&self, piece: &Piece, length: usize) -> usize {
        let axes = self.part(piece, length).into_iter().zip(&piece.source.strides[self.axis..]);
        1 + axes.map(|(count, stride)| (count - 1) * stride).sum::<usize>()
    }

    fn job(&self, tiles: &Tiles) -> Job {
        let (mut job, target, length) =
            (Job::new(tiles), &self.movement.output, tiles.extent[self.axis]);
        let bytes = length * target.strides[self.axis];
        job.setup.extend(self.movement.border.map(|word| fill(FREE, bytes, word)));
        let mut staging = FREE + bytes.next_multiple_of(VECTOR_BYTES) as u32;
        for piece in &self.movement.pieces {
            let walk = Walk::of(&piece.source, tiles, self.span(piece, length), &[]);
            let fetched = 4 * walk.region.pattern.words();
            job.read(vec![walk], staging);
            let mut part = self.part(piece, length);
            let row = part.pop().expect("a part has the cut axis");
            let level = |(axis, &count): (usize, &usize)| Level {
                count,
                to: target.strides[self.axis + axis],
                from: piece.source.strides[self.axis + axis],
            };
            let levels: Vec<Level> = part.iter().enumerate().rev().map(level).collect();
            let (to, from) =
                (target.at(&piece.start).offset, piece.source.at(&tiles.start).offset % 4);
            job.work.push(move_rows(FREE + to as u32, staging + from as u32, row, &levels));
            job.cycles += part.iter().product::<usize>() * (ROW_CYCLES + row / VECTOR_BYTES * 2);
            staging += fetched.next_multiple_of(VECTOR_BYTES) as u32;
        }
        job.write(Walk::of(target, tiles, bytes, &[]), FREE);
        job
    }
}
