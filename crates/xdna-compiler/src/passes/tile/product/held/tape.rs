//! What a row's pipe brings for a held product: B, and the epilogue's constants if B is packed.
//!
//! A packed tape is in the order of use: a message of constants for several passes, then their
//! panels. Where columns of cores share a cell, their messages take turns.

use super::{MESSAGE, Tiling};
use crate::error::Result;
use crate::lanes::{Part, VECTOR_BYTES};
use crate::passes::tile::product::weights::{self, Panel, Run};
use crate::passes::tile::product::{Product, TILE_COLUMNS};
use crate::pattern::Pattern;
use crate::stage::{Inlet, Region};
use crate::work::{Id, Work};
use xdna_array::packing::Packing;

pub(super) struct Tape<'a> {
    product: &'a Product<'a>,
    tiling: &'a Tiling,
    runs: Vec<Run>,
    /// The distinct parts of a packed B. Each is stored once, however many terms read it.
    parts: Vec<Option<Part>>,
    /// For each row of cores that has tiles of its own, its packed tape.
    packed: Vec<Id>,
}

impl<'a> Tape<'a> {
    pub fn new(product: &'a Product, tiling: &'a Tiling) -> Self {
        let mut parts = Vec::new();
        for term in &product.contraction.terms {
            parts.extend((!parts.contains(&term.part)).then_some(term.part));
        }
        Self { product, tiling, runs: tiling.runs(product), parts, packed: Vec::new() }
    }

    /// Names the packed tapes, which [`pack`](Self::pack) fills once the tiling is known to fit.
    pub fn declare(&mut self, work: &mut Work) {
        let name = work[self.product.b().tensor].name.clone();
        for line in (0..self.tiling.split[1]).filter(|_| self.product.packs) {
            let bytes = self.batches() * self.offset(self.passes(line));
            self.packed.push(work.tensor(&name, xdna_graph::DType::Int8, &[bytes]));
        }
    }

    fn batches(&self) -> usize {
        if self.product.contraction.window.is_some() { 1 } else { self.product.problem.batches }
    }

    /// The first of the columns that a core computes in a pass.
    pub fn start(&self, pass: usize, [across, down]: [usize; 2]) -> usize {
        let split = self.tiling.split;
        ((pass * split[0] + across) * split[1] + down) * TILE_COLUMNS
    }

    /// The passes in which a line of cores has any tile.
    pub fn passes(&self, line: usize) -> usize {
        self.product
            .problem
            .n
            .saturating_sub(self.start(0, [0, line]))
            .div_ceil(self.start(1, [0, 0]))
    }

    /// The bytes of constants that come before a pass's panels.
    pub fn constant_bytes(&self, pass: usize) -> usize {
        let is_due = pass.is_multiple_of(self.tiling.buffers.stored_passes);
        usize::from(is_due && self.product.taped_constants() > 0) * self.tiling.split[0] * MESSAGE
    }

    /// The bytes of one term of a pass.
    fn term_bytes(&self) -> usize {
        self.tiling.split[0] * self.tiling.messages(self.product) * MESSAGE
    }

    /// Where a pass starts in a packed tape.
    fn offset(&self, pass: usize) -> usize {
        pass.div_ceil(self.tiling.buffers.stored_passes) * self.constant_bytes(0)
            + pass * self.parts.len() * self.term_bytes()
    }

    pub fn inlet(&self) -> Inlet {
        match self.product.packs || self.product.problem.packing.is_some() {
            true => Inlet::Stream,
            false => weights::inlet(&self.product.problem, self.product.b(), MESSAGE, 1),
        }
    }

    /// What a line of cores needs in a pass, for a cell of this image or matrix.
    pub fn regions(
        &self,
        work: &mut Work,
        image: usize,
        line: usize,
        pass: usize,
    ) -> Result<Vec<Region>> {
        let (product, batch) = (self.product, image.min(self.batches() - 1));
        if let Some(packing) = &product.problem.packing {
            return Ok(self.panels(packing, line, pass));
        }
        let mut regions: Vec<Region> = Vec::new();
        let Some(&tensor) = self.packed.get(line) else {
            let first_column = product.first_column(self.start(pass, [0, line]));
            for term in &product.contraction.terms {
                let panel = Panel { b: &product.inputs[term.b], batch, first_column };
                regions.extend(panel.regions(work, &self.runs)?);
            }
            return Ok(regions);
        };
        let start = batch * self.offset(self.passes(line)) + self.offset(pass);
        let panels = product.contraction.terms.iter().map(|term| {
            let part = self.parts.iter().position(|&part| part == term.part).unwrap_or(0);
            (start + self.constant_bytes(pass) + part * self.term_bytes(), self.term_bytes())
        });
        for (start, bytes) in
            [(start, self.constant_bytes(pass))].into_iter().chain(panels).filter(|run| run.1 > 0)
        {
            match regions.last_mut() {
                Some(last) if 4 * last.pattern.end() == start => {
                    last.pattern.dims[0].0 += bytes / 4
                }
                _ => regions.push(Region { tensor, pattern: Pattern::run(start / 4, bytes / 4) }),
            }
        }
        Ok(regions)
    }

    /// The same from weights that are packed already. A column of cores with no tile is sent another's step.
    fn panels(&self, packing: &Packing, line: usize, pass: usize) -> Vec<Region> {
        let (first, [across, down]) =
            (self.start(pass, [0, line]) / TILE_COLUMNS, self.tiling.split);
        let present = (packing.panels() - first).div_ceil(down).min(across);
        let (step, panel) = (packing.step_bytes() / 4, packing.panel_bytes() / 4);
        let steps = Pattern::run(first * panel, step).times(present, down * panel);
        let region = |pattern: Pattern| Region {
            tensor: self.product.b().tensor,
            pattern: pattern.simplified(),
        };
        if present == across {
            return vec![region(steps.times(packing.steps(), step))];
        }
        let filler = region(Pattern::run(0, step).times(
            across - present,
            usize::from(across - present <= packing.panels() * packing.steps()) * step,
        ));
        (0..packing.steps())
            .flat_map(|at| [region(steps.at(steps.offset + at * step)), filler.clone()])
            .collect()
    }

    pub fn pack(&self, work: &mut Work) -> Result<()> {
        for (line, &tensor) in
            self.packed.iter().enumerate().filter(|(line, _)| self.passes(*line) > 0)
        {
            let mut packed = Vec::with_capacity(work[tensor].bytes());
            for batch in 0..self.batches() {
                for pass in 0..self.passes(line) {
                    self.pack_constants(work, line, pass, &mut packed);
                    self.parts.iter().for_each(|&part| {
                        self.pack_panels(work, batch, [line, pass], part, &mut packed)
                    });
                }
            }
            work.fill(tensor, packed)?;
        }
        Ok(())
    }

    fn pack_constants(&self, work: &Work, line: usize, pass: usize, packed: &mut Vec<u8>) {
        let buffers = &self.tiling.buffers;
        for across in 0..self.constant_bytes(pass) / MESSAGE {
            let start = packed.len();
            packed.extend((buffers.store + VECTOR_BYTES as u32).to_le_bytes());
            packed.resize(start + VECTOR_BYTES, 0);
            for pass in pass..pass + buffers.stored_passes {
                self.product.epilogue.pack_constants(
                    work,
                    self.start(pass, [across, line]),
                    packed,
                );
            }
            packed.resize(start + MESSAGE, 0);
        }
    }

    fn pack_panels(
        &self,
        work: &Work,
        batch: usize,
        [line, pass]: [usize; 2],
        part: Option<Part>,
        packed: &mut Vec<u8>,
    ) {
        let pack = |across: usize, packed: &mut Vec<u8>| {
            let panel = Panel {
                b: self.product.b(),
                batch,
                first_column: self.start(pass, [across, line]),
            };
            panel.pack(work, &self.product.problem, part, &self.runs, packed);
        };
        if self.tiling.split[0] == 1 {
            return pack(0, packed);
        }
        let mut panels = vec![Vec::new(); self.tiling.split[0]];
        panels.iter_mut().enumerate().for_each(|(across, panel)| pack(across, panel));
        for start in (0..panels[0].len()).step_by(MESSAGE) {
            panels.iter().for_each(|panel| packed.extend_from_slice(&panel[start..][..MESSAGE]));
        }
    }
}
