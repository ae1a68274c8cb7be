//! Cells of a result, and the patches of an image that their windows read.
//!
//! A patch reaches a core once, as plain lines, and the core walks the taps. It also makes the
//! padding. A matrix is an image of one line, with a pixel for each row.

use std::ops::Range;

use super::job::{BY_COLUMN, Rows, fill, take_rows};
use super::round::Round;
use super::tiles::region;
use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::Window;
use crate::ir::view::View;
use crate::lanes::VECTOR_BYTES;
use crate::stage::Region;

/// The pixels of a result that one core computes at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    /// Its image, or its matrix of a batch.
    pub image: usize,
    pub lines: Range<usize>,
    pub pixels: Range<usize>,
}

impl Cell {
    /// Some columns of it, in a view that ends in lines, pixels and columns.
    pub fn region(&self, view: &View, columns: Range<usize>) -> Region {
        let (sizes, [down, across, step]) = view.inner();
        let corner = self.lines.start * down + self.pixels.start * across + columns.start * step;
        let first = view.locate(self.image * sizes.iter().product::<usize>()) + corner;
        region(view, first, columns.len(), &[(self.pixels.len(), across), (self.lines.len(), down)])
    }
}

/// How the pixels of a result are shared among columns of cores, and cut into cells.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shares {
    /// The result's images, lines and pixels.
    pub shape: [usize; 3],
    /// Whether a share is consecutive lines. Otherwise it is the same pixels of every line.
    pub by_lines: bool,
    /// The lines or pixels in a share.
    pub length: usize,
    /// The most lines and pixels in a cell.
    pub cell: [usize; 2],
}

impl Shares {
    /// Of images. A cell is a whole share until it is cut.
    pub fn of_images(shape: [usize; 3], count: usize) -> Self {
        let ([images, lines, pixels], all) = (shape, shape[0] * shape[1]);
        if 2 * all <= count && pixels > 8 {
            return Self::of_matrices(shape, count, 1);
        }
        let length = (images * lines).div_ceil(count);
        Self { shape, by_lines: true, length, cell: [length.min(lines), pixels] }
    }

    /// Of matrices, whose rows may have been lines of `line` pixels. Keeping those whole gives a
    /// column the rows that it had in the stage before, which then need not leave its memory tile.
    pub fn of_matrices(shape: [usize; 3], count: usize, line: usize) -> Self {
        let even = shape[2].div_ceil(count).next_multiple_of(8).min(shape[2]);
        let whole_lines = (shape[2] / line).div_ceil(count) * line;
        let length = if line > 1 && 4 * whole_lines <= 5 * even { whole_lines } else { even };
        Self { shape, by_lines: false, length, cell: [1, length] }
    }

    /// How many shares have any pixels.
    pub fn count(&self) -> usize {
        let [images, lines, pixels] = self.shape;
        if self.by_lines { images * lines } else { pixels }.div_ceil(self.length)
    }

    /// With cells of at most `rows` pixels, where each line counts as a multiple of 8, and enough of
    /// them for `cores`.
    pub fn cut(mut self, rows: usize, cores: usize) -> Self {
        let [lines, pixels] = self.cell;
        let others =
            if self.by_lines { self.length / lines } else { self.shape[0] * self.shape[1] };
        let cores = if others >= cores { 1 } else { cores };
        let even = |total: usize, most: usize| {
            total.div_ceil(total.div_ceil(most).next_multiple_of(cores))
        };
        self.cell = if lines >= cores && lines > 1 && pixels.next_multiple_of(8) <= rows {
            [even(lines, rows / pixels.next_multiple_of(8)), pixels]
        } else if lines >= cores {
            [1, pixels.div_ceil(pixels.div_ceil(rows)).next_multiple_of(8).min(pixels)]
        } else {
            [1, even(pixels, rows).next_multiple_of(8).min(pixels)]
        };
        self
    }

    /// About how many cells a share has.
    pub fn cells_each(&self) -> usize {
        let ([images, lines, pixels], [height, width]) = (self.shape, self.cell);
        match self.by_lines {
            true => {
                self.length.div_ceil(lines)
                    * self.length.min(lines).div_ceil(height)
                    * pixels.div_ceil(width)
            }
            false => images * lines * self.length.div_ceil(width),
        }
    }

    /// The cells of one share. Neighbours in the list lie one above the other, and so share lines of
    /// their patches; or they are the same rows of consecutive matrices.
    pub fn cells(&self, share: usize) -> Vec<Cell> {
        let ([images, lines, pixels], [height, width]) = (self.shape, self.cell);
        let pieces = |all: Range<usize>, length: usize| {
            all.clone().step_by(length).map(move |start| start..all.end.min(start + length))
        };
        let own =
            |total: usize| total.min(share * self.length)..total.min((share + 1) * self.length);
        let (all_lines, all_pixels) = match self.by_lines {
            true => (own(images * lines), 0..pixels),
            false => (0..images * lines, own(pixels)),
        };
        let mut cells = Vec::new();
        for pixels in pieces(all_pixels, width) {
            for image in all_lines.start / lines..all_lines.end.div_ceil(lines) {
                let within = |line: usize| line.saturating_sub(image * lines).min(lines);
                let own = pieces(within(all_lines.start)..within(all_lines.end), height);
                cells.extend(own.map(|lines| Cell { image, lines, pixels: pixels.clone() }));
            }
        }
        cells
    }
}

/// Some taps and channels of a cell's windows, as they lie in a core.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patch {
    window: Window,
    /// How many taps it serves on each axis.
    pub taps: [usize; 2],
    pub channels: usize,
    /// Whether DMA leaves out what lies between windows of one tap.
    skips: [bool; 2],
    /// Its lines and pixels, for the largest cell.
    pub size: [usize; 2],
    /// Bytes from one line to the next, and from one pixel to the next.
    pub pitch: [usize; 2],
    /// Whether it is a matrix cut into blocks of [`BLOCK_BYTES`] a row, one after another. The
    /// multiplier reads those where they lie.
    pub in_blocks: bool,
}

/// The bytes of a row of A in one step of a product.
pub(super) const BLOCK_BYTES: usize = 128;

/// On one axis, the indices of the padded image that a patch holds.
#[derive(Clone, Debug)]
struct Span {
    first: usize,
    step: usize,
    /// Which of its entries lie inside the image.
    inside: Range<usize>,
    count: usize,
}

impl Patch {
    pub fn new(
        image: &View,
        window: Window,
        taps: [usize; 2],
        channels: usize,
        cell: [usize; 2],
    ) -> Self {
        let pixel = channels * image.size();
        // Pixels that share a cache line cost DDR more one by one than all together.
        let are_close = image.inner().0 == [channels] && window.stride[1] * pixel < GOOD_RUN_BYTES;
        let skips = [taps[0] == 1, taps[1] == 1 && !are_close];
        let mut patch =
            Self { window, taps, channels, skips, size: [0; 2], pitch: [0; 2], in_blocks: false };
        patch.size = [0, 1].map(|axis| patch.entries(axis, cell[axis]));
        patch.pitch = [(patch.size[1] * pixel).next_multiple_of(VECTOR_BYTES), pixel];
        patch
    }

    pub fn bytes(&self) -> usize {
        self.size[0] * self.pitch[0]
    }

    /// The entries from one window to the next on an axis.
    pub fn stride(&self, axis: usize) -> usize {
        if self.skips[axis] { 1 } else { self.window.stride[axis] }
    }

    /// The lines that a column reads for so many cells. Cells one above the other share some.
    pub fn lines_read(&self, shares: &Shares, cells: usize) -> usize {
        match shares.by_lines {
            true => self.entries(0, cells * shares.cell[0]),
            false => cells * self.size[0],
        }
    }

    /// The entries that so many windows read on an axis.
    pub fn entries(&self, axis: usize, windows: usize) -> usize {
        (windows - 1) * self.stride(axis) + (self.taps[axis] - 1) * self.window.dilation[axis] + 1
    }

    fn span(&self, axis: usize, windows: &Range<usize>, tap: usize, size: usize) -> Span {
        let Window { stride, dilation, pad, .. } = self.window;
        let first = windows.start * stride[axis] + tap * dilation[axis];
        let (step, count) = (stride[axis] / self.stride(axis), self.entries(axis, windows.len()));
        let before = |index: usize| index.saturating_sub(first).div_ceil(step).min(count);
        Span { first, step, inside: before(pad[2 * axis])..before(pad[2 * axis] + size), count }
    }

    /// Brings each core the patch of its cell, from this tap and channel on, to `address`. The image
    /// ends in lines, pixels and channels.
    pub fn fetch(
        &self,
        round: &mut Round,
        image: &View,
        (tap, channel): ([usize; 2], usize),
        cells: &[(usize, &Cell)],
        address: u32,
    ) {
        let (sizes, [down, across, _]) = image.inner();
        let [top, _, left, _] = self.window.pad;
        let mut wanted = Vec::new();
        for &(row, cell) in cells {
            let lines = self.span(0, &cell.lines, tap[0], sizes[0]);
            let pixels = self.span(1, &cell.pixels, tap[1], sizes[1]);
            if lines.inside.len() < lines.count || pixels.inside.len() < pixels.count {
                let mask = u32::MAX >> (32 - 8 * image.size());
                round.prepare(
                    row,
                    fill(address, self.bytes(), self.window.border * (u32::MAX / mask)),
                );
            }
            if !lines.inside.is_empty() && !pixels.inside.is_empty() {
                wanted.push((row, cell, lines, pixels));
            }
        }

        // Cores whose lines overlap take them from one region.
        let start = |span: &Span| span.first + span.inside.start * span.step;
        let end = |span: &Span| span.first + span.inside.end * span.step;
        let groups = wanted.chunk_by(|(_, above, upper, _), (_, below, lower, _)| {
            (above.image, &above.pixels) == (below.image, &below.pixels)
                && (start(upper)..=end(upper)).contains(&start(lower))
        });
        for group in groups {
            let (_, cell, upper, pixels) = &group[0];
            let count = (end(&group[group.len() - 1].2) - start(upper)) / upper.step;
            let first = image.locate(cell.image * sizes.iter().product::<usize>())
                + (start(upper) - top) * down
                + (start(pixels) - left) * across;
            if self.in_blocks {
                let (length, count) = (BLOCK_BYTES / image.size(), self.pitch[1] / BLOCK_BYTES);
                let whole = region(
                    image,
                    first + channel,
                    length,
                    &[(pixels.count, across), (count, length)],
                );
                let rows = Rows {
                    count,
                    bytes: pixels.count * BLOCK_BYTES,
                    pitch: self.size[1] * BLOCK_BYTES,
                };
                for (row, ..) in group {
                    round.give(*row, whole.clone(), [take_rows(BY_COLUMN, address, rows)]);
                }
                continue;
            }
            let loops = [(pixels.inside.len(), pixels.step * across), (count, upper.step * down)];
            let sent = round.send(region(image, first + channel, self.channels, &loops));
            let bytes = pixels.inside.len() * self.pitch[1];
            for (row, _, lines, _) in group {
                let from = sent.start + (start(lines) - start(upper)) / upper.step * bytes;
                let to = lines.inside.start * self.pitch[0] + pixels.inside.start * self.pitch[1];
                let rows = Rows { count: lines.inside.len(), bytes, pitch: self.pitch[0] };
                let step = take_rows(BY_COLUMN, address + to as u32, rows);
                round.take(*row, from..from + rows.count * bytes, [step]);
            }
        }
    }
}
