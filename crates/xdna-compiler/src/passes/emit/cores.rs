//! Loads programs, rings and scripts into the cores, and starts them.

use std::rc::Rc;

use xdna_array::{Op, Tile};

use super::core_tile;
use crate::core_memory::{Pipe, Rings};
use crate::error::Result;
use crate::ir::schedule::{Area, Phase, Start};
use crate::program::{Program, Programs, Routines};
use crate::script::{self, Encoder};
use crate::stage::Stage;

/// The phases from one start of the cores to the next.
pub(super) struct Segment<'a> {
    pub phases: &'a [Phase],
    pub program: Rc<Program>,
    rings: Rings,
}

impl<'a> Segment<'a> {
    /// If their programs differ, the routines that all have are linked to the same addresses.
    pub fn all(phases: &'a [Phase], programs: &mut Programs) -> Result<Vec<Self>> {
        let routines = |phase: &Phase| Routines::from_iter(phase.routines.iter().cloned());
        let differ = phases.windows(2).any(|pair| pair[0].routines != pair[1].routines);
        let shared = phases.iter().map(routines).reduce(|a, b| &a & &b);
        let shared = shared.filter(|_| differ).unwrap_or_default();
        let segment = |phases: &'a [Phase]| {
            let program = programs.link(&routines(&phases[0]), &shared)?;
            Ok(Self { phases, program, rings: phases[0].stages[0].rings })
        };
        phases.chunk_by(|_, next| next.start < Start::Segment).map(segment).collect()
    }

    fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.phases.iter().flat_map(|phase| &phase.stages)
    }

    /// What a core's script memory holds at its start.
    fn script(&self, core: (u8, u8)) -> Vec<u8> {
        let routines = &self.program.routines;
        match self.stages().filter(|stage| !stage.pages.is_empty()).count() {
            0 => {
                let mut encoder = Encoder::default();
                self.stages().for_each(|stage| encoder.stage(&stage.scripts[&core], routines));
                encoder.finish()
            }
            pages => script::boot(self.rings.across(Pipe::Row), core.0, pages, routines),
        }
    }

    fn write(&self, core: (u8, u8), parts: Parts) -> Result<Vec<Op>> {
        let (tile, mut ops) = (Tile::core(core.0, core.1), Vec::new());
        if parts.program {
            let code = &self.program.code;
            ops.push(Op::program(tile, 0, &code.text[..code.gap.start])?);
        }
        if parts.rings {
            ops.extend(core_tile::rings(tile, self.rings)?);
        }
        if parts.script {
            ops.push(core_tile::script(tile, &self.script(core))?);
        }
        Ok(ops)
    }
}

/// Which parts of a segment to write.
#[derive(Clone, Copy)]
struct Parts {
    program: bool,
    rings: bool,
    script: bool,
}

/// What all segments share goes in the set-up, which a warm device keeps.
pub(super) struct Loader<'a> {
    area: Area,
    segments: &'a [Segment<'a>],
    shared: Parts,
}

impl<'a> Loader<'a> {
    pub fn new(area: Area, segments: &'a [Segment]) -> Self {
        let shared = Parts {
            program: segments.windows(2).all(|pair| Rc::ptr_eq(&pair[0].program, &pair[1].program)),
            rings: segments.windows(2).all(|pair| pair[0].rings == pair[1].rings),
            script: segments.len() == 1,
        };
        Self { area, segments, shared }
    }

    pub fn setup(&self) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        if let Some(first) = self.segments.first() {
            let code = &first.program.code;
            let (start, routines) = (code.gap.end as u32, &code.text[code.gap.end..]);
            for core in self.area.cores() {
                if !routines.is_empty() {
                    ops.push(Op::program(Tile::core(core.0, core.1), start, routines)?);
                }
                ops.extend(first.write(core, self.shared)?);
            }
        }
        Ok(ops)
    }

    /// `previous` is the segment before it in its command.
    pub fn start(&self, segment: &Segment, previous: Option<&Segment>) -> Result<Vec<Op>> {
        let parts = Parts {
            program: !self.shared.program
                && previous.is_none_or(|previous| !Rc::ptr_eq(&previous.program, &segment.program)),
            rings: !self.shared.rings
                && previous.is_none_or(|previous| previous.rings != segment.rings),
            script: !self.shared.script,
        };
        let mut ops = Vec::new();
        for (column, row) in self.area.cores() {
            let feeds =
                |stage: &Stage| stage.rows.contains_key(&row) || stage.pages.contains_key(&row);
            let fed = segment.stages().any(feeds);
            let routes = |by_row| if by_row { &Pipe::ALL[..] } else { &[Pipe::Column, Pipe::Out] };
            // A channel left waiting on a descriptor must stop before that is rewritten.
            let rewired = !self.shared.rings && row < self.area.row_pipes;
            let tile = Tile::core(column, row);
            ops.extend(core_tile::stop(tile, routes(fed || rewired))?);
            ops.extend(segment.write((column, row), parts)?);
            ops.extend(core_tile::start(tile, segment.rings, routes(fed))?);
        }
        Ok(ops)
    }
}
