//! Loads programs, rings and scripts into the cores.

use std::rc::Rc;

use xdna_array::{Op, Tile};

use super::core_tile;
use super::routes::Area;
use super::segments::Segment;
use crate::core_memory::Pipe;
use crate::error::Result;
use crate::stage::Stage;

/// What all segments share goes in the set-up, which a warm device keeps.
pub(super) struct Loader<'a> {
    area: Area,
    segments: &'a [Segment],
    stages: &'a [Stage],
    shared: Parts,
}

/// Which parts of a segment to write.
#[derive(Clone, Copy)]
struct Parts {
    program: bool,
    rings: bool,
    script: bool,
}

impl<'a> Loader<'a> {
    pub(super) fn new(area: Area, segments: &'a [Segment], stages: &'a [Stage]) -> Self {
        let shared = Parts {
            program: segments.windows(2).all(|pair| Rc::ptr_eq(&pair[0].program, &pair[1].program)),
            rings: segments.windows(2).all(|pair| pair[0].rings == pair[1].rings),
            script: segments.len() == 1,
        };
        Self { area, segments, stages, shared }
    }

    pub(super) fn setup(&self) -> Result<Vec<Op>> {
        let mut ops = self.area.routes()?;
        if let Some(first) = self.segments.first() {
            for core in self.area.cores() {
                ops.extend(write(first, core, self.shared)?);
            }
        }
        Ok(ops)
    }

    pub(super) fn start(&self, segment: &Segment, previous: Option<&Segment>) -> Result<Vec<Op>> {
        let parts = Parts {
            program: !self.shared.program
                && previous.is_none_or(|previous| !Rc::ptr_eq(&previous.program, &segment.program)),
            rings: !self.shared.rings
                && previous.is_none_or(|previous| previous.rings != segment.rings),
            script: !self.shared.script,
        };
        let mut ops = Vec::new();
        for (column, row) in self.area.cores() {
            let fed = |segment: &Segment| {
                self.stages[segment.stages.clone()]
                    .iter()
                    .any(|stage| stage.rows.contains_key(&row))
            };
            let routes = |by_row| if by_row { &Pipe::ALL[..] } else { &[Pipe::Column, Pipe::Out] };
            // A channel left waiting on a descriptor must stop before that is rewritten.
            let rewired = !self.shared.rings && row < self.area.row_pipes;
            let tile = Tile::core(column, row);
            ops.extend(core_tile::stop(tile, routes(fed(segment) || rewired))?);
            ops.extend(write(segment, (column, row), parts)?);
            ops.extend(core_tile::start(tile, segment.rings, routes(fed(segment)))?);
        }
        Ok(ops)
    }
}

fn write(segment: &Segment, core: (u8, u8), parts: Parts) -> Result<Vec<Op>> {
    let (tile, mut ops) = (Tile::core(core.0, core.1), Vec::new());
    if parts.program {
        ops.push(Op::program(tile, 0, &segment.program.code.text)?);
    }
    if parts.rings {
        ops.extend(core_tile::rings(tile, segment.rings)?);
    }
    if parts.script {
        ops.push(core_tile::script(tile, &segment.scripts[&core].clone().finish())?);
    }
    Ok(ops)
}
