//! What a core does in a streamed product.

use std::ops::Range;

use super::super::packed;
use super::tiling::{Tiling, Turn};
use super::{Share, Tiled};
use crate::core_memory::{Layout, OUT_MESSAGE, Pipe, SLOT_ROWS};
use crate::ir::tensor::Method;
use crate::passes::tile::product::format;
use crate::routines::Routine;
use crate::script::{Step, append_run};

/// The fewest terms that `@multiply_bf16` takes.
const FEWEST_TERMS: usize = 32;

/// The routine that sums a tile.
pub(super) fn routine(tiling: &Tiling) -> Routine {
    let (problem, layout) = (tiling.problem, tiling.rings.layout);
    let number = |value: u32| (format!("{value} : i32"), "i32");
    let flag = |value: bool| (value.to_string(), "i1");
    if layout == Layout::Tall {
        return Routine::with_constants(
            "tall_product_int8",
            &["steps", "rows", "args"],
            problem.odd.map(flag),
        );
    }
    if problem.is_integer() {
        return "product_int8".into();
    }
    let wide = |pipe| number(tiling.rings.wide(pipe).unwrap_or(0));
    if problem.method == Method::BlockParts {
        let operand =
            |dtype, pipe| [number(format(dtype)), number(tiling.rings.slots(pipe)[0]), wide(pipe)];
        let constants = [flag(problem.odd[0])]
            .into_iter()
            .chain(operand(problem.a, Pipe::Row))
            .chain(operand(problem.b, Pipe::Column));
        return Routine::with_constants(
            "parts_product",
            &["steps", "rows", "repeated", "args"],
            constants,
        );
    }
    let operand = |format: u32, is_odd, pipe| {
        let [first, second] = tiling.rings.slots(pipe);
        let only_slot = if first == second { first } else { 0 };
        [number(only_slot), number(format), flag(is_odd), wide(pipe)]
    };
    let constants = [flag(tiling.rings.sums > 0), flag(tiling.ways > 1)]
        .into_iter()
        .chain(operand(format(problem.a), problem.odd[0], Pipe::Row))
        .chain(operand(
            problem.packing.as_ref().map_or(format(problem.b), packed::format),
            problem.odd[1],
            Pipe::Column,
        ))
        .chain([problem.packing.is_some(), problem.method == Method::BlockFloat].map(flag));
    Routine::with_constants(
        "streamed_product",
        &["steps", "rows", "message_rows", "args"],
        constants,
    )
}

impl Tiled<'_> {
    /// In a round that has no tile for it, a core still clears the pipe that feeds its neighbours.
    pub(super) fn script(&self, b_line: usize, a_line: usize, share: &Share) -> Vec<Step> {
        let (tiling, [batches, passes, bands]) = (&self.tiling, share);
        let mut one_batch = Vec::new();
        for turn in passes.clone().map(|pass| tiling.turn(pass, b_line)) {
            let mut one_pass = Vec::new();
            for rows in bands.clone().map(|band| tiling.rows_of(band, a_line)) {
                let round = match (&turn, rows.is_empty()) {
                    (Some(turn), false) => self.tile(&rows, turn),
                    (Some(_), true) => vec![Step::skip(Pipe::Column, self.panels.bytes)],
                    (None, false) => {
                        vec![Step::skip(Pipe::Row, tiling.problem.steps() * tiling.step_bytes())]
                    }
                    (None, true) => Vec::new(),
                };
                append_run(&mut one_pass, round);
            }
            append_run(&mut one_batch, one_pass);
        }
        vec![Step::Repeat(batches.len() as u32, one_batch)]
    }

    fn tile(&self, rows: &Range<usize>, turn: &Turn) -> Vec<Step> {
        if self.tiling.rings.sums > 0 {
            // A shared tile may leave out the second slot, which goes all the same.
            let ((slots, _), own) =
                (self.tiling.rings.least_block(), self.tiling.own_rows(turn.ways));
            let unused =
                (slots > own.div_ceil(SLOT_ROWS)).then(|| Step::skip(Pipe::Out, OUT_MESSAGE));
            return [self.multiply(rows, turn)].into_iter().chain(unused).collect();
        }
        let (epilogue, bytes) = (self.epilogue(turn.ways), self.product.epilogue.operand_bytes());
        let unused = bytes.next_multiple_of(self.tiling.rings.column) - bytes;
        let taking =
            epilogue.addresses.first().map(|&first| Step::pass(Pipe::Column, first, bytes));
        let skipping = (unused > 0).then(|| Step::skip(Pipe::Column, unused));
        let finishing = taking.into_iter().chain(skipping).chain(epilogue.steps.iter().cloned());
        // Tiles that differ only in their shifts then share that body.
        vec![self.multiply(rows, turn), Step::Repeat(1, finishing.collect())]
    }

    /// The call that sums a tile.
    fn multiply(&self, rows: &Range<usize>, turn: &Turn) -> Step {
        let (tiling, problem, last) =
            (&self.tiling, self.tiling.problem, self.tiling.problem.last_terms());
        let counts =
            [problem.steps(), tiling.own_rows(turn.ways), tiling.message_rows() / turn.ways];
        let mut words = counts.map(|count| count as u32).to_vec();
        let windows = [
            self.a_windows(0, rows),
            self.panels.windows(0, self.product.first_column(turn.columns.start)),
        ];
        let [a, b] = windows.map(|pair| pair.map_or([0; 2], |pair| pair.map(|one| one.shifts())));
        if tiling.rings.layout == Layout::Tall {
            words.pop();
            if problem.odd.contains(&true) {
                words.extend([last.start as u32, a[0], b[0], a[1], b[1]]);
            }
        } else if problem.method == Method::BlockParts {
            words[2] = last.start as u32;
            if problem.odd[0] {
                words.extend(a);
            }
        } else if !problem.is_integer() {
            let start = (last.start / 8 * 8).min(problem.step_depth - FEWEST_TERMS);
            let more = [tiling.rows, turn.ways, turn.way, start, last.start, last.end];
            words.extend(more.map(|count| count as u32));

            words.extend([a[0], b[0], a[1], b[1], tiling.rings.slot_rows()[1] as u32]);
        }
        Step::call(self.routine.clone(), words)
    }
}
