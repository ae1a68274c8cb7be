//! The stages of a pool whose windows overlap or have padding. A core takes a patch, lays each tap
//! out as one row of a block, and reduces that downwards.

use super::Context;
use super::body::Downwards;
use super::cost::{INTAKE_RATE, check_transfers};
use super::fold::MAX_TAPS;
use super::job::{Level, SPREAD_BYTES, calls, spread, spread_cycles};
use super::memory::greatest;
use super::patch::{Cell, Patch, Shares};
use super::round::{CORES, Round, Stages};
use crate::core_memory::{FREE, OUT_MESSAGE, Pipe};
use crate::error::Result;
use crate::ir::tensor::{Node, Phase, Window};
use crate::ir::view::View;
use crate::lanes::{LANES, VECTOR_BYTES};
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::Stage;

/// The most elements in a window, of which a core then holds one pixel's in every form.
const MAX_WINDOW: usize = 1536;
/// More pixels than a core holds the windows of.
const MAX_PIXELS: usize = 512;

/// Whether a pool of so many pixels in a line reads patches. Any other is a fold.
pub(crate) fn pools_patches(image: &View, window: &Window, pixels: usize) -> bool {
    let [channels] = image.inner().0;
    let overlaps = (0..2).any(|axis| window.kernel[axis] > window.stride[axis]);
    (overlaps || window.pad != [0; 4])
        && pixels > 1
        && window.taps() <= MAX_TAPS
        && window.taps() * channels <= MAX_WINDOW
        && (channels * image.size()).is_multiple_of(SPREAD_BYTES)
}

pub(super) fn stages(
    context: &Context,
    node: &Node,
    phase: &Phase,
    window: &Window,
) -> Result<Option<Vec<Stage>>> {
    let (image, output) = (&node.inputs[0], &node.output);
    let [images, lines, pixels, channels] = output.inner().0;
    let mut shares = Shares::of_images([images, lines, pixels], context.options.columns.into());
    let program = |width: usize| {
        let patch = Patch::new(image, *window, window.kernel, channels, [1, width]);
        let block = [window.taps(), width * channels];
        Some((patch, Downwards::new(phase, image, block, patch.bytes() + VECTOR_BYTES)?))
    };
    let whole = shares.cell[1];
    let Some(most) = greatest(whole.min(MAX_PIXELS), |width| program(width).is_some()) else {
        return Ok(None);
    };
    shares.cell = [1, whole.div_ceil(whole.div_ceil(most))];
    let width = shares.cell[1];
    let Some((patch, Downwards { emitted, from, to })) = program(width) else { return Ok(None) };
    let name = super::name(context.work, std::slice::from_ref(node), &[output]);
    check_transfers(&name, 2 * shares.count() * shares.cells_each().div_ceil(CORES))?;

    let ([line, pixel], [kernel_lines, kernel_pixels]) = (patch.pitch, window.kernel);
    let tap_bytes = (width * channels).next_multiple_of(LANES) * image.size();
    let lay_out = |tap_line: usize| {
        let windows = Level { count: width, to: pixel, from: patch.stride(1) * pixel };
        let taps = Level { count: kernel_pixels, to: tap_bytes, from: pixel };
        let target = from + (tap_line * kernel_pixels * tap_bytes) as u32;
        spread(target, FREE + (tap_line * line) as u32, [pixel; 2], [windows, taps])
    };
    let bytes = (width * channels * output.size()).next_multiple_of(VECTOR_BYTES);
    let block_bytes = bytes.next_multiple_of(OUT_MESSAGE);
    let mut work: Vec<Step> = (0..kernel_lines).map(lay_out).chain(calls(&emitted)).collect();
    work.push(Step::pass(Pipe::Out, to, bytes));
    work.extend((block_bytes > bytes).then(|| Step::skip(Pipe::Out, block_bytes - bytes)));
    let cycles = emitted.cycles as usize
        + kernel_lines * spread_cycles(pixel, width, kernel_pixels)
        + CORES * patch.bytes() / INTAKE_RATE;

    let round = |cells: &[Cell]| {
        let (mut round, cells) = (Round::default(), Vec::from_iter(cells.iter().enumerate()));
        patch.fetch(&mut round, image, ([0; 2], 0), &cells, FREE);
        cells.iter().for_each(|&(row, _)| round.run(row, [Step::Repeat(1, work.clone())]));
        let block = |&(row, cell): &(usize, &Cell)| {
            let region = cell.region(output, 0..channels);
            (row, Pattern::run(0, region.pattern.words()), region)
        };
        round.end_step(block_bytes, cells.iter().map(block).collect());
        round
    };
    let cells: Vec<Vec<Cell>> = (0..shares.count()).map(|share| shares.cells(share)).collect();
    let mut stages = Stages::new(&name);
    for index in 0..cells.iter().map(|cells| cells.len().div_ceil(CORES)).max().unwrap_or(0) {
        let own = |cells: &Vec<Cell>| round(cells.chunks(CORES).nth(index).unwrap_or(&[]));
        if stages.add(cells.iter().map(own).collect(), Vec::new(), cycles, 0).is_none() {
            return Ok(None);
        }
    }
    Ok(Some(stages.finish()))
}
