//! What the cores need to know of packed weights, and how their steps reach a pipe.

use std::ops::Range;

use xdna_array::packing::{Codes, Packing, SIDE};

use crate::pattern::Pattern;
use crate::routines::Routine;
use crate::stage::Region;
use crate::work::Id;

/// The bytes of a step in BF16.
pub(crate) const WIDE_BYTES: usize = 2 * SIDE * SIDE;
/// How far a step's bytes or low nibbles end past its values, so that no store overtakes a load.
const MARGIN: usize = 512;

/// The word by which `kernels/weights.mlir` knows a packing.
pub(crate) fn format(packing: &Packing) -> u32 {
    let kind = match packing.codes {
        Codes::Bf16 => return 0,
        Codes::Fp8E4M3 => 1,
        Codes::Fp8E5M2 => 2,
        Codes::Integers { .. } => 3,
    };
    let factors =
        packing.factors.iter().rfold(0, |bits, &is_there| bits << 1 | u32::from(is_there));
    let bits = packing.codes.bits() as u32;
    kind | bits << 4
        | packing.group.ilog2() << 8
        | factors << 12
        | (packing.codes.offset() as u32) << 16
}

/// A library function that takes `words`, and then the bytes and the format of a step.
pub(crate) fn routine(function: &str, words: &[&str], packing: &Packing) -> Routine {
    with_constants(function, words, [packing.step_bytes() as u32, format(packing)])
}

/// Multiplies one row by a panel.
pub(crate) fn row_product(packing: &Packing) -> Routine {
    let words = ["first", "steps", "sums", "before", "after", "pipe", "wide"];
    let passes = if is_one_pass(packing) { 1 } else { 2 };
    with_constants(
        "row_product",
        &words,
        [packing.step_bytes() as u32, format(packing), arrival(packing) as u32, passes],
    )
}

fn with_constants<const N: usize>(function: &str, words: &[&str], constants: [u32; N]) -> Routine {
    Routine::with_constants(
        function,
        words,
        constants.map(|value| (format!("{value} : i32"), "i32")),
    )
}

/// Whether the loop that widens the codes finishes their values. FP8's rare specials take a second.
pub(crate) fn is_one_pass(packing: &Packing) -> bool {
    let is_scaled = packing.codes.bits() < 8 && packing.factors[..2] == [false, true];
    packing.codes != Codes::Bf16 && (is_scaled || packing.factors == [false; 3])
}

/// Where a step arrives in the buffer in which it is widened.
pub(crate) fn arrival(packing: &Packing) -> usize {
    match packing.codes.bits() {
        16 => 0,
        8 => WIDE_BYTES + MARGIN - SIDE * SIDE,
        _ => WIDE_BYTES + MARGIN - SIDE * SIDE / 2,
    }
}

pub(crate) fn buffer_bytes(packing: &Packing) -> usize {
    arrival(packing) + packing.step_bytes()
}

/// Roughly the cycles to widen a step.
pub(crate) fn widening_cycles(packing: &Packing) -> usize {
    let each_row = [0, 0, 0, 0, 3, 5, 6, 0, 4].get(packing.codes.bits()).copied().unwrap_or(0);
    let each_factor = if is_one_pass(packing) { 1 } else { 5 };
    SIDE * (each_row + each_factor * packing.factors.iter().filter(|&&is_there| is_there).count())
}

/// Some steps of some panels, which take turns.
pub(crate) fn region(
    tensor: Id,
    packing: &Packing,
    panels: Range<usize>,
    steps: Range<usize>,
) -> Region {
    let (step, panel) = (packing.step_bytes() / 4, packing.panel_bytes() / 4);
    let first = Pattern::run(panels.start * panel + steps.start * step, step);
    Region {
        tensor,
        pattern: first.times(panels.len(), panel).times(steps.len(), step).simplified(),
    }
}
