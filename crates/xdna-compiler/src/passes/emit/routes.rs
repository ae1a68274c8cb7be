//! The circuits of the column, row and out pipes.

use xdna_array::Port::{Dma, East, North, South, West};
use xdna_array::{Op, Port, Tile};

use crate::core_memory::Pipe;
use crate::error::Result;
use crate::ir::schedule::{Area, Dma as Engine};

/// The writes that join the switches of an area.
pub(super) fn of(area: Area) -> Result<Vec<Op>> {
    let tile_port = |engine: Engine| Dma(engine.channel(0).index);
    let mut joints: Vec<(Tile, Port, Port)> = Vec::new();
    // An input pipe keeps one lane, numbered as its DMA channels are, from the shim to the cores.
    let mut inlet = |column, lane, rows| {
        joints.push((Tile::shim(column), Dma(lane), North(lane)));
        joints.push((Tile::memory(column), South(lane), Dma(lane)));
        joints.push((Tile::memory(column), Dma(lane), North(lane)));
        joints.extend((1..rows).map(|row| (Tile::core(column, row - 1), South(lane), North(lane))));
    };
    (0..area.columns).for_each(|column| inlet(column, Pipe::Column as u8, area.rows));
    (0..area.row_pipes).for_each(|row| inlet(row, Pipe::Row as u8, row + 1));

    for (column, row) in area.cores() {
        joints.push((Tile::core(column, row), South(0), Dma(0)));
        joints.push((Tile::core(column, row), Dma(0), South(row)));
        joints.extend((0..row).map(|below| (Tile::core(column, below), North(row), South(row))));
        joints.push((Tile::memory(column), North(row), tile_port(Engine::Join(row))));
    }
    for column in 0..area.columns {
        joints.push((Tile::memory(column), tile_port(Engine::Take), South(0)));
        joints.push((Tile::shim(column), North(0), Dma(0)));
    }
    for row in 0..area.row_pipes {
        for column in 0..area.columns.max(row + 1) {
            let from = match column.cmp(&row) {
                std::cmp::Ordering::Less => East(0),
                std::cmp::Ordering::Equal => South(1),
                std::cmp::Ordering::Greater => West(0),
            };
            let onward = [
                (column < area.columns, Dma(1)),
                (column <= row && column > 0, West(0)),
                (column >= row && column + 1 < area.columns, East(0)),
            ];
            let wanted = onward.into_iter().filter(|&(wanted, _)| wanted);
            joints.extend(wanted.map(|(_, to)| (Tile::core(column, row), from, to)));
        }
    }
    let mut ops: Vec<Op> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for (tile, from, to) in joints {
        ops.extend(Op::connect(tile, from, to)?.into_iter().filter(|op| seen.insert(op.clone())));
    }
    Ok(ops)
}
