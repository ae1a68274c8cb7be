//! The designs that the timing probes run. Each does one thing many times, and nothing else.

use anyhow::Result;
use xdna_array::artifact::{Artifact, Buffer, Command, Stage};
use xdna_array::{
    COLUMNS, CORE_ROWS, Channel, Descriptor, Dim, Direction, OWN_TILE_LOCKS, OWN_TILE_MEMORY, Op,
    Port, Register, Task, Tile,
};

use crate::commands::selftest::one_core;

const MEMORY: Tile = Tile::memory(1);
const OWN: u64 = OWN_TILE_MEMORY as u64;
const PAGE: u64 = 4096;

pub(super) struct Work {
    pub artifact: Artifact,
    /// How many things it does, or bytes it moves.
    pub count: u64,
}

#[derive(Default)]
struct Design {
    setup: Vec<Op>,
    ops: Vec<Op>,
    scratch_bytes: u64,
}

impl Design {
    fn finish(self, count: u64) -> Result<Work> {
        let Self { setup, ops, scratch_bytes } = self;
        let stages = vec![Stage { name: "timing".into(), ops, ..Stage::default() }];
        let commands = vec![Command { stages }];
        let artifact = Artifact { setup, commands, scratch_bytes, ..Artifact::loopback(4)? };
        Ok(Work { artifact, count })
    }

    fn connect(&mut self, tile: Tile, from: Port, to: Port) -> Result<()> {
        self.setup.extend(Op::connect(tile, from, to)?);
        Ok(())
    }

    /// Joins a shim channel to its memory tile's of the same number, and gives that one.
    fn join(&mut self, shim: Channel) -> Result<Channel> {
        let (memory, lane) = (Tile::memory(shim.tile.column()), shim.index);
        let (dma, north, south) = (Port::Dma(lane), Port::North(lane), Port::South(lane));
        if shim.direction == Direction::Mm2s {
            self.connect(shim.tile, dma, north)?;
            self.connect(memory, south, dma)?;
            Ok(Channel::s2mm(memory, lane))
        } else {
            self.connect(memory, dma, south)?;
            self.connect(shim.tile, north, dma)?;
            Ok(Channel::mm2s(memory, lane))
        }
    }

    /// Gives a shim channel a descriptor over the scratch, and its peer in the memory tile a task
    /// of so many runs of so many words.
    fn prepare(
        &mut self,
        shim: Channel,
        pattern: &Descriptor,
        offset: u64,
        [runs, words]: [u32; 2],
    ) -> Result<()> {
        let (peer, own) = (self.join(shim)?, descriptor_of(shim));
        let index = peer.descriptors().start + peer.direction as u8;
        self.setup.push(Op::descriptor(peer.tile, index, &Descriptor::linear(OWN, words))?);
        self.ops.extend([
            Op::push(peer, Task { runs, ..Task::once(index) })?,
            Op::descriptor(shim.tile, own, pattern)?,
            Buffer::Scratch.relocate(shim.tile.column(), own, offset)?,
        ]);
        Ok(())
    }

    /// Runs each shim channel's descriptor so many times, and waits for them all.
    fn round(&mut self, shims: &[Channel], runs: u32) -> Result<()> {
        for &shim in shims {
            self.ops
                .push(Op::push(shim, Task { descriptor: descriptor_of(shim), runs, token: true })?);
        }
        self.ops.extend(shims.iter().copied().map(Op::wait));
        Ok(())
    }
}

fn descriptor_of(shim: Channel) -> u8 {
    2 * shim.index + shim.direction as u8
}

/// So many shim channels that read, and so many that write, spread over the columns.
pub(super) fn shims(reading: u8, writing: u8) -> Vec<Channel> {
    let place = |number: u8| (Tile::shim(number % COLUMNS), number / COLUMNS);
    let reading = (0..reading).map(place).map(|(tile, index)| Channel::mm2s(tile, index));
    let writing = (0..writing).map(place).map(|(tile, index)| Channel::s2mm(tile, index));
    reading.chain(writing).collect()
}

/// Firmware runs `ops` so many times, each of which counts as `worth`.
pub(super) fn repeat(ops: &[Op], times: u32, worth: u64) -> Result<Work> {
    let ops = ops.iter().cycle().take(ops.len() * times as usize).cloned().collect();
    Design { ops, scratch_bytes: 4, ..Design::default() }.finish(u64::from(times) * worth)
}

/// Artifacts may not poll, but a masked write reads its register as a poll does.
pub(super) fn masked_writes(amount: u32) -> Result<Work> {
    let address = Register::Lock(0).address(MEMORY)?;
    let mut work = repeat(&[Op::MaskWrite { address, mask: 1, value: 0 }], 64 * amount, 1)?;
    work.artifact.commands[0].stages[0].ops.insert(0, Op::lock(MEMORY, 0, 0)?);
    Ok(work)
}

pub(super) fn descriptors(amount: u32, patched: bool) -> Result<Work> {
    let write = Op::descriptor(Tile::shim(1), 0, &Descriptor::linear(0, 1))?;
    // Firmware relocates only slots.
    let ops = [write, Buffer::Slot(0).relocate(1, 0, 0)?];
    repeat(&ops[..1 + usize::from(patched)], 32 * amount, 1)
}

/// A core counts down in a loop of six bundles.
pub(super) fn spin(amount: u32) -> Result<Work> {
    let passes = 4096 * amount;
    let body = format!("movxm r3, #{passes}\n{}", include_str!("../programs/spin.s"));
    Ok(Work { artifact: one_core::artifact(&body)?, count: 6 * u64::from(passes) })
}

pub(super) fn pdi(amount: u32) -> Result<Work> {
    let data = vec![1; 1024 * amount as usize];
    let (setup, ops) = (vec![Op::data(MEMORY, 0, &data)?], vec![Op::Nop]);
    Design { setup, ops, scratch_bytes: 0 }.finish(data.len() as u64)
}

/// Tasks of one word on a memory tile's channels, which end sooner than the next can be pushed.
pub(super) fn pushes(amount: u32) -> Result<Work> {
    let (from, to) = (Channel::mm2s(MEMORY, 0), Channel::s2mm(MEMORY, 0));
    let mut work =
        repeat(&[Op::push(to, Task::once(0))?, Op::push(from, Task::once(0))?], 32 * amount, 2)?;
    work.artifact.setup = Op::connect(MEMORY, Port::Dma(0), Port::Dma(0))?;
    work.artifact.setup.push(Op::descriptor(MEMORY, 0, &Descriptor::linear(OWN, 1))?);
    Ok(work)
}

/// Rounds in which each shim channel moves one word.
pub(super) fn tasks(shims: &[Channel], rounds: u32) -> Result<Work> {
    let mut design = Design { scratch_bytes: PAGE * shims.len() as u64, ..Design::default() };
    for (number, &shim) in (0..).zip(shims) {
        design.prepare(shim, &Descriptor::linear(0, 1), PAGE * number, [1, rounds])?;
    }
    (0..rounds).try_for_each(|_| design.round(shims, 1))?;
    design.finish(u64::from(rounds) * shims.len() as u64)
}

/// What each shim channel moves in one pass, in a part of the scratch that is its own.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    bytes: u32,
    count: u32,
    stride: u32,
    shared: bool,
}

impl Rows {
    pub const fn new(bytes: u32, count: u32, stride: u32) -> Self {
        Self { bytes, count, stride, shared: false }
    }

    /// The same, with one part for all channels.
    pub const fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    /// Passes by so many reading and writing channels. It counts bytes.
    pub fn by(self, reading: u8, writing: u8, passes: u32) -> Result<Work> {
        let (shims, words) = (shims(reading, writing), self.bytes / 4 * self.count);
        let mut pattern = Descriptor::linear(0, words);
        pattern.dims[..2]
            .copy_from_slice(&[Dim::new(self.bytes / 4, 1), Dim::new(0, self.stride / 4)]);
        let part = u64::from(self.count * self.stride).next_multiple_of(PAGE);
        // Large enough for huge pages, where the machine has them.
        let scratch_bytes = (part * shims.len() as u64).max(xdna_driver::Buffer::LARGE_BYTES);
        let mut design = Design { scratch_bytes, ..Design::default() };
        for (number, &shim) in (0..).zip(&shims) {
            let offset = if self.shared { 0 } else { part * number };
            design.prepare(shim, &pattern, offset, [passes, words])?;
        }
        design.round(&shims, passes)?;
        design.finish(4 * u64::from(words) * u64::from(passes) * shims.len() as u64)
    }

    /// The same, counting rows.
    pub fn counted(self, reading: u8, writing: u8, passes: u32) -> Result<Work> {
        let work = self.by(reading, writing, passes)?;
        Ok(Work { count: work.count / u64::from(self.bytes), ..work })
    }
}

/// Descriptors in each chain of [`within_memory_tile`], and its rounds.
const CHAIN: u8 = 10;
const ROUNDS: u32 = 48;

/// A memory tile sends to itself over the route that `design` has, through chains of these two
/// descriptors. After each round, one word to the shim says that it is over. It counts descriptors.
fn within_memory_tile(mut design: Design, ends: [Descriptor; 2], runs: u32) -> Result<Work> {
    const DONE: u8 = OWN_TILE_LOCKS + 1;
    let channels = [Channel::mm2s(MEMORY, 0), Channel::s2mm(MEMORY, 0)];
    let (word, shim) = (Descriptor::linear(OWN, 1), Channel::s2mm(Tile::shim(1), 1));
    let (signal, mut round) = (design.join(shim)?, Vec::new());
    for (side, last) in (0..2).zip([word, word.releasing(DONE, 1)]) {
        let (channel, first) = (channels[usize::from(side)], side * (CHAIN + 1));
        for link in 0..CHAIN {
            let next = (link + 1 < CHAIN).then_some(first + link + 1);
            let descriptor = Descriptor { next, ..ends[usize::from(side)] };
            design.setup.push(Op::descriptor(MEMORY, first + link, &descriptor)?);
        }
        design.setup.push(Op::descriptor(MEMORY, first + CHAIN, &last)?);
        round.push(Op::push(channel, Task::once(first + CHAIN))?);
        round.push(Op::push(channel, Task { runs, ..Task::once(first) })?);
    }
    let index = signal.descriptors().start;
    design.setup.push(Op::descriptor(MEMORY, index, &word.acquiring(DONE, 1))?);
    design.scratch_bytes = 4;
    design.ops = vec![
        Op::lock(MEMORY, 0, 1)?,
        Op::lock(MEMORY, 1, 0)?,
        Op::push(signal, Task { runs: ROUNDS, ..Task::once(index) })?,
        Op::descriptor(shim.tile, descriptor_of(shim), &Descriptor::linear(0, 1))?,
        Buffer::Scratch.relocate(1, descriptor_of(shim), 0)?,
    ];
    for _ in 0..ROUNDS {
        // The sender's pushes come last, so that its work does not hide behind firmware's.
        design.ops.push(Op::push(shim, Task { token: true, ..Task::once(descriptor_of(shim)) })?);
        design.ops.extend(round.iter().rev().cloned());
        design.ops.push(Op::wait(shim));
    }
    design.finish(u64::from(ROUNDS * runs * u32::from(CHAIN)))
}

fn looped_back(words: u32, runs: u32) -> Result<Work> {
    let mut design = Design::default();
    design.connect(MEMORY, Port::Dma(0), Port::Dma(0))?;
    // Half the tile apart, so that the two ends use different banks.
    let ends = [OWN, OWN + (256 << 10)].map(|address| Descriptor::linear(address, words));
    within_memory_tile(design, ends, runs)
}

pub(super) fn stream(amount: u32) -> Result<Work> {
    const WORDS: u32 = 512;
    let work = looped_back(WORDS, amount)?;
    Ok(Work { count: work.count * 4 * u64::from(WORDS), ..work })
}

pub(super) fn descriptor_starts(amount: u32) -> Result<Work> {
    looped_back(1, amount)
}

/// A word goes to the top of a column and back, and only its arrival lets the next one leave.
pub(super) fn switches(amount: u32) -> Result<Work> {
    let (mut design, north, south) = (Design::default(), Port::North(0), Port::South(0));
    design.connect(MEMORY, Port::Dma(0), north)?;
    design.connect(MEMORY, north, Port::Dma(0))?;
    for row in 0..CORE_ROWS - 1 {
        design.connect(Tile::core(1, row), south, north)?;
        design.connect(Tile::core(1, row), north, south)?;
    }
    design.connect(Tile::core(1, CORE_ROWS - 1), south, south)?;
    let word = Descriptor::linear(OWN, 1);
    let ends = [word.acquiring(OWN_TILE_LOCKS, 1), word.releasing(OWN_TILE_LOCKS, 1)];
    within_memory_tile(design, ends, amount)
}
