//! Pages: the scripts of as many consecutive stages as every core can hold at once.

use std::collections::{BTreeMap, BTreeSet};

use super::acknowledge::{self, Core};
use crate::core_memory::Pipe;
use crate::ir::schedule::{Area, Buffers, Home};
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
            self.0.entry(core).or_default().stage(&[acknowledge::step()], routines);
        }
    }
}

/// Makes the constants that bring the scripts of `stages` to each row.
pub(super) fn encode(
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
