//! A job: equal tiles, each of which one core takes in, works on and sends out.

use super::cost::CALL_CYCLES;
use super::tiles::{Tiles, Walk};
use crate::core_memory::{FREE, Pipe, Rings};
use crate::lanes::{Emitted, VECTOR_BYTES};
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::Region;

/// Under the standard rings, the core's pipe at the end of its column's route, and of its row's.
pub(super) const BY_COLUMN: Pipe = Rings::STANDARD.across(Pipe::Column);
pub(super) const BY_ROW: Pipe = Rings::STANDARD.across(Pipe::Row);

/// Roughly what `@move_rows` spends on a row, apart from its bytes.
pub(super) const ROW_CYCLES: usize = 60;

#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    /// By axis, the number of tiles.
    pub counts: Vec<usize>,
    /// What every core takes in once, and the steps that do so.
    pub shared: Vec<Region>,
    pub setup: Vec<Step>,
    /// What comes in for a tile, and the steps that take it.
    pub reads: Vec<Walk>,
    pub intake: Vec<Step>,
    /// The steps that compute and send a tile's block.
    pub work: Vec<Step>,
    /// Where results go, and their words in the block.
    pub writes: Vec<(Walk, Pattern)>,
    /// The bytes that `work` sends.
    pub sent: usize,
    /// Roughly how long `work` computes.
    pub cycles: usize,
}

/// Rows that lie closer together in a pipe than in a core's memory. A job's pass through a staging
/// area at [`FREE`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows {
    pub count: usize,
    /// From one row to the next in the pipe.
    pub bytes: usize,
    /// From one row to the next in memory.
    pub pitch: usize,
}

impl Rows {
    fn is_dense(self) -> bool {
        self.count == 1 || self.bytes == self.pitch
    }
}

impl Job {
    pub fn new(tiles: &Tiles) -> Self {
        Self { counts: tiles.loops.iter().map(|&(count, _)| count).collect(), ..Self::default() }
    }

    /// Keeps at `address` what is the same for every tile.
    pub fn share(&mut self, walk: Walk, address: u32) {
        self.setup.push(take(BY_COLUMN, address, 4 * walk.region.pattern.words()));
        self.shared.push(walk.region);
    }

    /// Takes the words of `walks` to `address`.
    pub fn read(&mut self, walks: Vec<Walk>, address: u32) {
        let words: usize = walks.iter().map(|walk| walk.region.pattern.words()).sum();
        self.intake.push(take(BY_COLUMN, address, 4 * words));
        self.reads.extend(walks);
    }

    pub fn read_rows(&mut self, walks: Vec<Walk>, address: u32, rows: Rows) {
        if rows.is_dense() {
            return self.read(walks, address);
        }
        self.read(walks, FREE);
        let each = Level { count: rows.count, to: rows.pitch, from: rows.bytes };
        self.intake.push(move_rows(address, FREE, rows.bytes, &[each]));
    }

    /// Makes the calls. They are a body of their own, so jobs that differ only at their edges store
    /// them once.
    pub fn compute(&mut self, emitted: &Emitted) {
        self.work.push(Step::Repeat(1, calls(emitted)));
        self.cycles += emitted.cycles as usize;
    }

    /// Sends `bytes` from `address`, of which the words of `valid` are the result.
    pub fn write_part(&mut self, walk: Walk, address: u32, bytes: usize, mut valid: Pattern) {
        let bytes = bytes.next_multiple_of(VECTOR_BYTES);
        self.work.push(Step::pass(Pipe::Out, address, bytes));
        valid.offset += self.sent / 4;
        self.writes.push((walk, valid));
        self.sent += bytes;
    }

    /// Sends the words of `walk` from `address`.
    pub fn write(&mut self, walk: Walk, address: u32) {
        let words = walk.region.pattern.words();
        self.write_part(walk, address, 4 * words, Pattern::run(0, words));
    }

    pub fn write_rows(&mut self, walk: Walk, address: u32, rows: Rows) {
        if rows.is_dense() {
            return self.write(walk, address);
        }
        let each = Level { count: rows.count, to: rows.bytes, from: rows.pitch };
        self.work.push(move_rows(FREE, address, rows.bytes, &[each]));
        self.write(walk, FREE);
    }

    pub fn tiles(&self) -> usize {
        self.counts.iter().product()
    }
}

pub(super) fn calls(emitted: &Emitted) -> Vec<Step> {
    emitted.calls.iter().cloned().map(Step::Call).collect()
}

/// Takes any number of bytes from an input pipe.
pub(super) fn take(pipe: Pipe, address: u32, bytes: usize) -> Step {
    take_rows(pipe, address, Rows { count: 1, bytes, pitch: 0 })
}

pub(super) fn take_rows(pipe: Pipe, address: u32, rows: Rows) -> Step {
    let (count, bytes) =
        if rows.is_dense() { (1, rows.count * rows.bytes) } else { (rows.count, rows.bytes) };
    Step::call("take", [pipe.address(), address, bytes as u32, count as u32, rows.pitch as u32])
}

/// The unit of [`spread`].
pub(super) const SPREAD_BYTES: usize = 32;

/// Copies runs of `bytes` from any alignment to multiples of [`SPREAD_BYTES`], and fills each up to
/// `filled` bytes with zeros. The inner level is first.
pub(super) fn spread(to: u32, from: u32, [bytes, filled]: [usize; 2], levels: [Level; 2]) -> Step {
    let loops = levels.into_iter().flat_map(|level| [level.count, level.to, level.from]);
    let sizes = [bytes, filled].into_iter().chain(loops).map(|size| size as u32);
    Step::call("spread", Vec::from_iter([to, from].into_iter().chain(sizes)))
}

/// Roughly the cycles of that, for so many lines of so many runs.
pub(super) fn spread_cycles(filled: usize, runs: usize, lines: usize) -> usize {
    CALL_CYCLES + filled / SPREAD_BYTES * lines * (40 + 6 * runs)
}

/// Repeats a word over at least `bytes` from an aligned address.
pub(super) fn fill(address: u32, bytes: usize, word: u32) -> Step {
    Step::call("fill_words", [address, bytes.next_multiple_of(VECTOR_BYTES) as u32 / 4, word])
}

/// One loop of a copy, with its steps in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub count: usize,
    pub to: usize,
    pub from: usize,
}

impl Level {
    pub const ONCE: Self = Self { count: 1, to: 0, from: 0 };
}

/// The most loops of [`move_rows`].
pub(super) const MAX_LEVELS: usize = 2;

/// Copies rows of `bytes` at any alignment. The innermost level is first.
pub(super) fn move_rows(to: u32, from: u32, bytes: usize, levels: &[Level]) -> Step {
    let once = std::iter::repeat(&Level::ONCE);
    let levels = levels.iter().chain(once).take(MAX_LEVELS);
    let loops = levels.flat_map(|level| [level.count, level.to, level.from].map(|n| n as u32));
    Step::call("move_rows", Vec::from_iter([to, from, bytes as u32].into_iter().chain(loops)))
}
