//! Pages: the scripts of as many consecutive stages as every core can hold at once.

use std::collections::{BTreeMap, BTreeSet};

use super::acknowledge::{self, Core};
use crate::core_memory::{Pipe, Rings};
use crate::ir::schedule::{Area, Buffers, Home, Phase};
use crate::pattern::Pattern;
use crate::routines::Routine;
use crate::script::{self, Encoder, PAGE_BYTES, SKIP_BYTES};
use crate::stage::{Region, Stage};

/// Each core's page, as far as it has been filled.
#[derive(Clone, Default)]
pub(super) struct Page(BTreeMap<Core, Encoder>);

impl Page {
    /// Appends a stage, if that leaves room for so many acknowledgements.
    pub fn with(mut self, stage: &Stage, routines: &[Routine], spare: usize) -> Option<Self> {
        for (&core, steps) in &stage.scripts {
            self.0.entry(core).or_default().stage(steps, routines);
        }
        let fits = |script: &Encoder| script.bytes() + spare * SKIP_BYTES <= PAGE_BYTES;
        self.0.values().all(fits).then_some(self)
    }

    /// Counts the room that acknowledgements take.
    pub fn acknowledge(&mut self, cores: &BTreeSet<Core>, routines: &[Routine]) {
        for &core in cores {
            self.0.entry(core).or_default().stage(&[acknowledge::step(Rings::STANDARD)], routines);
        }
    }
}

/// Gives a page to each stage that starts one. `starts` counts the stages of all phases.
pub(super) fn add(phases: &mut [Phase], starts: &[usize], area: Area, buffers: &mut Buffers) {
    let mut stages = Vec::new();
    for Phase { routines, stages: own, .. } in phases {
        stages.extend(own.iter_mut().map(|stage| (&routines[..], stage)));
    }
    for (at, &start) in starts.iter().enumerate() {
        let end = starts.get(at + 1).copied().unwrap_or(stages.len());
        let on_page: Vec<&Stage> = stages[start..end].iter().map(|stage| &*stage.1).collect();
        let pages = encode(&on_page, stages[start].0, area, buffers);
        stages[start].1.pages = pages;
    }
}

/// Makes the constants that bring the scripts of `stages` to each row.
fn encode(
    stages: &[&Stage],
    routines: &[Routine],
    area: Area,
    buffers: &mut Buffers,
) -> BTreeMap<u8, Region> {
    let page = |core| {
        let mut encoder = Encoder::default();
        stages.iter().for_each(|stage| encoder.stage(&stage.scripts[&core], routines));
        encoder.page()
    };
    let for_row = |row| {
        let pages: Vec<Vec<u8>> = (0..area.columns).map(|column| page((column, row))).collect();
        let bytes = script::row_of_pages(&pages, 4 * stages[0].rings.route_words(Pipe::Row));
        let pattern = Pattern::run(0, bytes.len() / 4);
        let name = format!("scripts of row {row}");
        let tensor = buffers.add(&name, pattern.words(), Home::Constant(bytes.into()));
        (row, Region { tensor, pattern })
    };
    (0..area.rows).map(for_row).collect()
}
