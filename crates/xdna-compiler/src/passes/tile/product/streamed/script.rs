//! What a core does in a streamed product.

use std::ops::Range;

use xdna_graph::DType;

use super::odd::Windows;
use super::tiling::{Tiling, Turn};
use super::{Share, Tiled};
use crate::core_memory::Pipe;
use crate::ir::tensor::Method;
use crate::passes::tile::product::format;
use crate::routines::Routine;
use crate::script::{Step, append_run};

/// The fewest terms that `@multiply_bf16` takes.
const FEWEST_TERMS: usize = 32;
/// What `@streamed_product` takes from the script.
const WORDS: [&str; 13] = [
    "steps",
    "rows",
    "message_rows",
    "all_rows",
    "ways",
    "way",
    "start",
    "begin",
    "end",
    "a_shifts",
    "last_a_shifts",
    "b_shifts",
    "last_b_shifts",
];

/// The routine that sums a tile.
pub(super) fn routine(tiling: &Tiling) -> Routine {
    let (problem, layout) = (tiling.problem, tiling.rings.layout);
    let number = |value: u32| (format!("{value} : i32"), "i32");
    let flag = |value: bool| (value.to_string(), "i1");
    if problem.is_integer() {
        return "product_int8".into();
    }
    if problem.method == Method::BlockParts {
        let formats = [problem.a, problem.b].map(format).map(number);
        return with_constants("parts_product", &["steps", "rows", "repeated"], formats);
    }
    let operand = |dtype: DType, is_odd, pipe| {
        [number(format(dtype)), flag(is_odd), number(layout.wide(pipe).unwrap_or(0))]
    };
    let constants = operand(problem.a, problem.odd[0], Pipe::Row)
        .into_iter()
        .chain(operand(problem.b, problem.odd[1], Pipe::Column))
        .chain([flag(problem.method == Method::BlockFloat)]);
    with_constants("streamed_product", &WORDS, constants)
}

/// A library function that takes `words` from the script, and then what is the same for every tile
/// as constants, each with its type.
fn with_constants(
    function: &str,
    words: &[&str],
    constants: impl IntoIterator<Item = (String, &'static str)>,
) -> Routine {
    let mut values: Vec<String> = words.iter().map(|name| format!("%{name}")).collect();
    let parameters: Vec<String> = values.iter().map(|value| format!("{value}: i32")).collect();
    let (mut types, mut body) = (vec!["i32"; words.len()], String::new());
    for (index, (value, kind)) in constants.into_iter().enumerate() {
        body += &format!("  %fixed{index} = arith.constant {value}\n");
        values.push(format!("%fixed{index}"));
        types.push(kind);
    }
    let (values, types) = (values.join(", "), types.join(", "));
    body += &format!("  func.call @{function}({values}) : ({types}) -> ()\n");
    Routine::generated("product", &parameters.join(", "), &body)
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
            [problem.steps(), tiling.own_rows(turn.ways), problem.message_rows() / turn.ways];
        let mut words = counts.map(|count| count as u32).to_vec();
        if problem.method == Method::BlockParts {
            words[2] = last.start as u32;
        } else if !problem.is_integer() {
            let start = (last.start / 8 * 8).min(problem.step_depth() - FEWEST_TERMS);
            let more = [tiling.rows, turn.ways, turn.way, start, last.start, last.end];
            words.extend(more.map(|count| count as u32));
            let windows = [
                self.a_windows(0, rows),
                self.panels.windows(0, self.product.first_column(turn.columns.start)),
            ];
            words.extend(windows.iter().flat_map(|pair| {
                pair.as_ref().map_or([0; 2], |pair| pair.each_ref().map(Windows::shifts))
            }));
        }
        Step::call(self.routine.clone(), words)
    }
}
