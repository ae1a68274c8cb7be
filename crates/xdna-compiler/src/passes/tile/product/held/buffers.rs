//! Where a held product's arrays lie in a core, and the calls that multiply one slab.

use super::super::packed;
use super::{MESSAGE, PIECE};
use crate::core_memory::{BANK, FREE};
use crate::lanes::VECTOR_BYTES;
use crate::passes::tile::job::{Level, spread};
use crate::passes::tile::memory::Memory;
use crate::passes::tile::patch::{BLOCK_BYTES, Patch};
use crate::passes::tile::product::{Product, Sums, format};
use crate::script::Step;

/// FP8 is widened so many codes at a time.
const WIDENED: usize = 512;
/// Constants are stored for as many passes as fit in the first of these that leaves room.
const STORE_BYTES: [usize; 3] = [MESSAGE, 2816, 0];

#[derive(Clone, Debug)]
pub(super) struct Buffers {
    pub sums: Sums,
    cell: [usize; 2],
    /// Where a patch arrives, where its runs are aligned, and where they are BF16 or INT8. A step
    /// that is not needed has the next one's address.
    pub patch: [u32; 3],
    /// Whether the one patch stays for all passes.
    pub keeps_patch: bool,
    /// A is gathered here for the multiplier, so many rows at a time.
    gathered: u32,
    pub block_rows: usize,
    /// Where a narrow B is widened, and how many of its rows at a time.
    wide: (u32, usize),
    /// The epilogue's constants for so many passes. A vector with a cursor into them comes first.
    pub store: u32,
    pub stored_passes: usize,
    /// What is left for the epilogue.
    pub after: Memory,
}

impl Buffers {
    pub fn new(
        product: &Product,
        cell: [usize; 2],
        slabs: &[(Patch, usize)],
        passes: usize,
    ) -> Option<Self> {
        let each = if product.packs { product.epilogue.constant_bytes() } else { 0 };
        let counts = STORE_BYTES.map(|bytes| {
            bytes.saturating_sub(VECTOR_BYTES).checked_div(each).unwrap_or(1).clamp(1, passes)
        });
        let is_roomy =
            |buffers: &Self| buffers.stored_passes == 1 || buffers.after.largest() >= 8 << 10;
        let mut all = counts
            .into_iter()
            .filter_map(|count| Self::with_store(product, cell, slabs, passes, (count, each)));
        all.find(is_roomy).filter(|_| VECTOR_BYTES + each <= MESSAGE)
    }

    fn with_store(
        product: &Product,
        cell: [usize; 2],
        slabs: &[(Patch, usize)],
        passes: usize,
        (stored_passes, constant_bytes): (usize, usize),
    ) -> Option<Self> {
        let problem = product.problem;
        let rows = (cell[0] * cell[1].next_multiple_of(8)).next_multiple_of(problem.row_unit());
        let (sums, mut memory) =
            (Sums::at_the_ends(rows, problem.is_integer()), Sums::beside(rows));
        let store = memory.take(if constant_bytes > 0 {
            VECTOR_BYTES + stored_passes * constant_bytes
        } else {
            0
        })?;
        let without_patch = memory.clone();

        let largest = |bytes: &dyn Fn(&Patch) -> usize| {
            slabs.iter().map(|slab| bytes(&slab.0)).max().unwrap_or(0)
        };
        let narrow = largest(&|patch| match Self::aligned_run(product, patch) {
            Some(run) => patch.size[0] * cell[1] * run,
            None => patch.bytes(),
        });
        let is_widened = problem.a.is_fp8();
        let narrow = if is_widened { narrow.next_multiple_of(WIDENED) } else { narrow };
        let ready = memory.take(if is_widened { 2 * narrow } else { narrow })?;
        let mut staging = memory.clone();
        let aligned = if is_widened { staging.take(narrow)? } else { ready };
        let ragged =
            largest(&|patch| Self::aligned_run(product, patch).map_or(0, |_| patch.bytes()));
        let patch = [staging.take(ragged)?, aligned, ready];

        let mut working = memory.clone();
        let mut wide = (0, 0);
        if let Some(packing) = problem.narrow_packing() {
            wide = (working.take(packed::buffer_bytes(packing))?, 64);
        } else if problem.b.is_fp8() {
            // Widening a whole message at once frees it sooner.
            let both = working.largest() >= (2 * 64 + rows.min(32)) * BLOCK_BYTES;
            let rows = if both { 128 } else { 64 };
            wide = (working.take(rows * BLOCK_BYTES)?, rows);
        }
        let most =
            (working.largest() / BLOCK_BYTES / problem.row_unit() * problem.row_unit()).max(1);
        let gathers = slabs.iter().any(|(patch, _)| !patch.in_blocks);
        let blocks = if gathers { rows.div_ceil(most) } else { 1 };
        let block_rows = rows.div_ceil(blocks).next_multiple_of(problem.row_unit());
        let gathered = if gathers { working.take(block_rows * BLOCK_BYTES)? } else { 0 };

        let is_one_slab = matches!(slabs, [(patch, 1)] if patch.taps == product.window().kernel);
        let keeps_patch = is_one_slab && product.contraction.terms.len() == 1 && passes > 1;
        let after = if keeps_patch { memory } else { without_patch };
        let buffers = Self {
            sums,
            cell,
            patch,
            keeps_patch,
            gathered,
            block_rows,
            wide,
            store,
            stored_passes,
            after,
        };
        let end = (FREE + 4 * BANK) as usize;
        slabs
            .iter()
            .all(|slab| ready as usize + buffers.reach(product, &slab.0) <= end)
            .then_some(buffers)
    }

    /// If a patch's runs do not start on pieces, the bytes of each once it has been moved to one.
    pub fn aligned_run(product: &Product, patch: &Patch) -> Option<usize> {
        let piece = PIECE * product.problem.a.size();
        (!patch.pitch[1].is_multiple_of(piece)).then(|| Product::run_pieces(patch) * piece)
    }

    /// Where a slab's patch must arrive.
    pub fn arrival(&self, product: &Product, patch: &Patch) -> u32 {
        self.patch[usize::from(Self::aligned_run(product, patch).is_none())]
    }

    /// The rows of sums from one line of a cell to the next.
    pub fn line_rows(&self) -> usize {
        if self.cell[0] == 1 { self.sums.rows } else { self.cell[1].next_multiple_of(8) }
    }

    /// In a patch that is ready, the bytes from one line of windows to the next, from one window of a
    /// line to the next, and from one run of a window to the next.
    fn steps(&self, product: &Product, patch: &Patch) -> [usize; 3] {
        if patch.in_blocks {
            return [0, BLOCK_BYTES, patch.size[1] * BLOCK_BYTES];
        }
        let (line, window) = match Self::aligned_run(product, patch) {
            Some(run) => (self.cell[1] * run, run),
            None => (patch.pitch[0], patch.stride(1) * patch.pitch[1]),
        };
        let scale = if product.problem.a.is_fp8() { 2 } else { 1 };
        let [down, across] = self.cell.map(|count| usize::from(count > 1));
        [down * patch.stride(0) * line, across * window, product.window().dilation[0] * line]
            .map(|bytes| scale * bytes)
    }

    /// The runs of a row of A, and the pieces in each.
    fn runs(patch: &Patch) -> [usize; 2] {
        match patch.in_blocks {
            true => [patch.pitch[1] / BLOCK_BYTES, 2],
            false => [patch.taps[0], Product::run_pieces(patch)],
        }
    }

    fn piece_bytes(product: &Product) -> usize {
        if product.problem.is_integer() { PIECE } else { 2 * PIECE }
    }

    /// How far gathering reads. Rows of sums past the cell's read garbage, which must be in memory.
    fn reach(&self, product: &Product, patch: &Patch) -> usize {
        let ([line, window, run], [runs, pieces]) = (self.steps(product, patch), Self::runs(patch));
        (self.sums.rows - 1) / self.line_rows() * line
            + (self.line_rows() - 1) * window
            + (runs - 1) * run
            + pieces * Self::piece_bytes(product)
    }

    /// Makes a patch ready that has arrived.
    pub fn prepare(&self, product: &Product, patch: &Patch) -> Vec<Step> {
        let ([arrived, aligned, ready], mut steps) = (self.patch, Vec::new());
        let mut bytes = patch.bytes();
        if let Some(run) = Self::aligned_run(product, patch) {
            let windows =
                Level { count: self.cell[1], to: run, from: patch.stride(1) * patch.pitch[1] };
            let lines =
                Level { count: patch.size[0], to: self.cell[1] * run, from: patch.pitch[0] };
            steps.push(spread(
                aligned,
                arrived,
                [patch.taps[1] * patch.pitch[1], run],
                [windows, lines],
            ));
            bytes = lines.count * lines.to;
        }
        if product.problem.a.is_fp8() {
            let rows = bytes.next_multiple_of(WIDENED) / 64;
            steps.push(Step::call(
                "widen_fp8",
                [aligned, ready, rows as u32, format(product.problem.a)],
            ));
        }
        steps
    }

    /// Adds a slab's products to the sums. It skips `between` bytes from one message of B to the next.
    pub fn multiply(&self, product: &Product, patch: &Patch, between: usize) -> Step {
        let ([line, window, run], [runs, pieces]) = (self.steps(product, patch), Self::runs(patch));
        let problem = product.problem;
        if patch.in_blocks && !problem.b.is_fp8() && problem.narrow_packing().is_none() {
            let [run, runs, rows, between] =
                [run, runs, self.sums.rows, between].map(|size| size as u32);
            return Step::call(
                "held_product_blocks",
                [self.patch[2], run, runs, rows, self.sums.distance, between],
            );
        }
        let (gathered, block_rows) =
            if patch.in_blocks { (0, self.sums.rows) } else { (self.gathered, self.block_rows) };
        let mut args = vec![self.patch[2], gathered, self.sums.distance];
        let sizes = [
            self.sums.rows,
            block_rows,
            runs * pieces,
            pieces,
            run.wrapping_sub(pieces * Self::piece_bytes(product)),
            window,
            self.line_rows() / 8,
            line.wrapping_sub(self.line_rows() * window),
            between,
        ];
        args.extend(sizes.map(|size| size as u32));
        if let Some(packing) = problem.narrow_packing() {
            args.extend([self.wide.0 + packed::arrival(packing) as u32, self.wide.0]);
            let words = "patch gathered distance rows block_rows pieces run_pieces run_skip window line_groups line_skip between arrival wide";
            return Step::call(
                packed::routine("held_product_packed", &Vec::from_iter(words.split(' ')), packing),
                args,
            );
        }
        if problem.b.is_fp8() {
            args.extend([format(problem.b), self.wide.0, self.wide.1 as u32]);
            return Step::call("held_product_fp8", args);
        }
        Step::call(
            if problem.is_integer() { "held_product_int8" } else { "held_product_bf16" },
            args,
        )
    }
}
