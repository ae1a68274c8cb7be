//! Copies rows that are too long for a core, and do not start on words.
//!
//! The whole words of each row of the output are cut into tiles, which a core shifts into place.
//! What lies between two rows, with the bytes at their ends, is a *seam*.

use std::ops::Range;

use super::{Move, Piece, Way};
use crate::core_memory::{BANK, FREE};
use crate::ir::view::View;
use crate::passes::tile::deal::{Demand, Grid};
use crate::passes::tile::job::{Job, ROW_CYCLES, fill, move_rows};
use crate::passes::tile::tiles::{Tiles, Walk};

/// Rows so far apart start at the same place in their words.
const PERIOD: usize = 4;
/// The most bytes in a tile, and so in a seam. Shorter rows are assembled.
const TILE_BYTES: usize = 8 << 10;

/// `movement` is in bytes. `None` unless it has one matrix of long rows, with short seams.
pub(super) fn plan(movement: &Move, columns: u8) -> Option<Way> {
    let [Piece { start, source }] = &movement.pieces[..] else { return None };
    let (&[rows, length], &[_, pitch]) = (&source.shape[..], &movement.output.shape[..]) else {
        return None;
    };
    if length < TILE_BYTES / 2 || pitch - length > TILE_BYTES || rows != movement.output.shape[0] {
        return None;
    }
    let total = movement.output.elements();
    let grid = Grid::for_demand(Demand::moving(total, total / 10), columns);
    let inside = |row: usize| row * pitch + start[1]..row * pitch + start[1] + length;
    let words = |row: usize| inside(row).start.next_multiple_of(4)..inside(row).end / 4 * 4;

    // The job that writes `bytes` of the output, and the same of each later period and `along` a row.
    let job = |bytes: Range<usize>, near: Range<usize>, periods: usize, along: usize| {
        let tiles = Tiles {
            start: vec![0; 2],
            extent: vec![1; 2],
            loops: vec![(periods, PERIOD), (along, TILE_BYTES)],
        };
        let (mut job, mut staging) = (Job::new(&tiles), FREE + BANK);
        job.intake.extend(
            movement.border.filter(|_| along == 1).map(|word| fill(FREE, bytes.len(), word)),
        );
        for row in near.filter(|&row| row < rows) {
            let own = inside(row).start.max(bytes.start)..inside(row).end.min(bytes.end);
            if !own.is_empty() {
                let from = source.at(&[row, own.start - inside(row).start]);
                job.read(vec![Walk::of(&from, &tiles, own.len(), &[])], staging);
                let (to, phase) = ((own.start - bytes.start) as u32, (from.offset % 4) as u32);
                job.work.push(move_rows(FREE + to, staging + phase, own.len(), &[]));
                job.cycles += ROW_CYCLES + own.len() / 10;
                staging += 256;
            }
        }
        let target = View { offset: bytes.start, ..movement.output.clone() };
        job.write(Walk::of(&target, &tiles, bytes.len(), &[]), FREE);
        job
    };
    let mut jobs = Vec::new();
    for row in 0..rows.min(PERIOD) {
        let (periods, whole) = ((rows - row).div_ceil(PERIOD), words(row).len() / TILE_BYTES);
        let rest = words(row).start + whole * TILE_BYTES..words(row).end;
        if whole > 0 {
            jobs.push(job(
                words(row).start..words(row).start + TILE_BYTES,
                row..row + 1,
                periods,
                whole,
            ));
        }
        if !rest.is_empty() {
            jobs.push(job(rest, row..row + 1, periods, 1));
        }
        let (seam, seams) =
            (words(row).end..words(row + 1).start, (rows - 1 - row).div_ceil(PERIOD));
        if !seam.is_empty() && seams > 0 {
            jobs.push(job(seam, row..row + 2, seams, 1));
        }
    }
    let ends = [(0..words(0).start, 0..1), (words(rows - 1).end..total, rows - 1..rows)];
    jobs.extend(
        ends.into_iter()
            .filter(|end| !end.0.is_empty())
            .map(|(bytes, near)| job(bytes, near, 1, 1)),
    );
    Some((grid, jobs))
}
