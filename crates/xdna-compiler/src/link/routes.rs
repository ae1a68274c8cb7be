//! The circuits of the column, row and out pipes.

use xdna_array::Port::{Dma, East, North, South, West};
use xdna_array::{Op, Port, Tile};

use super::memory_tile::{DRAIN_CHANNEL, FIRST_JOIN_CHANNEL};
use crate::error::Result;
use crate::stage::Stage;

/// The cores that an artifact uses: a rectangle from the south-west corner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub columns: u8,
    pub rows: u8,
    /// How many rows have a row pipe. That of row `r` enters at column `r`.
    pub row_pipes: u8,
}

impl Area {
    pub fn of(stages: &[Stage]) -> Self {
        let cores = || stages.iter().flat_map(|stage| stage.scripts.keys());
        let row_pipes = stages.iter().flat_map(|stage| stage.rows.keys());
        Self {
            columns: cores().map(|&(column, _)| column + 1).max().unwrap_or(0),
            rows: cores().map(|&(_, row)| row + 1).max().unwrap_or(0),
            row_pipes: row_pipes.map(|row| row + 1).max().unwrap_or(0),
        }
    }

    pub fn cores(self) -> impl Iterator<Item = (u8, u8)> {
        (0..self.columns).flat_map(move |column| (0..self.rows).map(move |row| (column, row)))
    }

    pub fn routes(self) -> Result<Vec<Op>> {
        let mut joints: Vec<(Tile, Port, Port)> = Vec::new();
        // An input pipe keeps one lane, numbered as its DMA channels are, from the shim to the cores.
        let mut inlet = |column, lane, rows| {
            joints.push((Tile::shim(column), Dma(lane), North(lane)));
            joints.push((Tile::memory(column), South(lane), Dma(lane)));
            joints.push((Tile::memory(column), Dma(lane), North(lane)));
            joints.extend(
                (1..rows).map(|row| (Tile::core(column, row - 1), South(lane), North(lane))),
            );
        };
        (0..self.columns).for_each(|column| inlet(column, 0, self.rows));
        (0..self.row_pipes).for_each(|row| inlet(row, 1, row + 1));

        for (column, row) in self.cores() {
            joints.push((Tile::core(column, row), South(0), Dma(0)));
            joints.push((Tile::core(column, row), Dma(0), South(row)));
            joints
                .extend((0..row).map(|below| (Tile::core(column, below), North(row), South(row))));
            joints.push((Tile::memory(column), North(row), Dma(FIRST_JOIN_CHANNEL + row)));
        }
        for column in 0..self.columns {
            joints.push((Tile::memory(column), Dma(DRAIN_CHANNEL), South(0)));
            joints.push((Tile::shim(column), North(0), Dma(0)));
        }
        for row in 0..self.row_pipes {
            for column in 0..self.columns.max(row + 1) {
                let from = match column.cmp(&row) {
                    std::cmp::Ordering::Less => East(0),
                    std::cmp::Ordering::Equal => South(1),
                    std::cmp::Ordering::Greater => West(0),
                };
                let onward = [
                    (column < self.columns, Dma(1)),
                    (column <= row && column > 0, West(0)),
                    (column >= row && column + 1 < self.columns, East(0)),
                ];
                let wanted = onward.into_iter().filter(|&(wanted, _)| wanted);
                joints.extend(wanted.map(|(_, to)| (Tile::core(column, row), from, to)));
            }
        }
        let mut ops: Vec<Op> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (tile, from, to) in joints {
            ops.extend(
                Op::connect(tile, from, to)?.into_iter().filter(|op| seen.insert(op.clone())),
            );
        }
        Ok(ops)
    }
}
