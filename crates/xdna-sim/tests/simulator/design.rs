//! A small builder for the designs that tests run.

use xdna_array::{
    Channel, Descriptor, Direction, FieldError, OWN_TILE_LOCKS, OWN_TILE_MEMORY, Op, Port, Task,
    Tile, stream,
};
use xdna_sim::{Buffers, Fault, Options, Report, Simulator};

/// A memory tile's own first byte and first lock, as its DMA names them.
pub const OWN: u64 = OWN_TILE_MEMORY as u64;
pub const LOCK: u8 = OWN_TILE_LOCKS;

#[derive(Clone, Default)]
pub struct Design {
    pub ops: Vec<Op>,
}

impl Design {
    pub fn op(&mut self, op: Result<Op, FieldError>) -> &mut Self {
        self.ops.push(op.unwrap());
        self
    }

    pub fn connect(&mut self, tile: Tile, from: Port, to: Port) -> &mut Self {
        self.ops.extend(Op::connect(tile, from, to).unwrap());
        self
    }

    /// Joins two channels of one column, on the same lane all the way.
    pub fn route(&mut self, from: Channel, to: Channel, lane: u8) -> &mut Self {
        let onward = if to.tile > from.tile { Port::North(lane) } else { Port::South(lane) };
        let (mut tile, mut input) = (from.tile, Port::Dma(from.index));
        while tile != to.tile {
            self.connect(tile, input, onward);
            (tile, input) = onward.across(tile).unwrap();
        }
        self.connect(tile, input, Port::Dma(to.index))
    }

    pub fn locks(&mut self, tile: Tile, values: &[u8]) -> &mut Self {
        self.ops.extend((0..).zip(values).map(|(lock, &v)| Op::lock(tile, lock, v).unwrap()));
        self
    }

    /// Writes a descriptor, and queues `runs` runs of it.
    pub fn task(&mut self, channel: Channel, index: u8, bd: Descriptor, runs: u32) -> &mut Self {
        self.op(Op::descriptor(channel.tile, index, &bd))
            .op(Op::push(channel, Task { descriptor: index, runs, token: false }))
    }

    /// Writes a shim descriptor whose address is an offset in a buffer.
    pub fn shim_descriptor(
        &mut self,
        column: u8,
        index: u8,
        buffer: u32,
        bd: Descriptor,
    ) -> &mut Self {
        self.op(Op::descriptor(Tile::shim(column), index, &bd))
            .op(Op::patch(column, index, buffer, bd.address))
    }

    /// Queues a task with a token, and gives the token its route.
    pub fn with_token(&mut self, channel: Channel, descriptor: u8, runs: u32) -> &mut Self {
        self.ops.extend(Op::token_route(channel.tile.column()).unwrap());
        self.op(Op::token_controller(channel))
            .op(Op::push(channel, Task { descriptor, runs, token: true }))
    }

    /// Queues one run of a shim descriptor over buffer 0 for a sender, or buffer 1 for a receiver.
    /// Only the receiver has a token.
    pub fn shim(&mut self, channel: Channel, bd: Descriptor) -> &mut Self {
        let receives = channel.direction == Direction::S2mm;
        let index = 2 * channel.index + u8::from(receives);
        self.shim_descriptor(channel.tile.column(), index, receives.into(), bd);
        if receives {
            self.with_token(channel, index, 1)
        } else {
            self.op(Op::push(channel, Task::once(index)))
        }
    }

    pub fn wait(&mut self, channel: Channel) -> &mut Self {
        self.op(Ok(Op::wait(channel)))
    }

    /// Loads and starts a core. Instructions are separated by `|`, and each is given time to finish.
    pub fn core(&mut self, tile: Tile, assembly: &str) -> &mut Self {
        let line = |line: &str| match line.trim() {
            label if label.ends_with(':') => format!(".p2align 4\n{label}\n"),
            instruction => format!("{instruction}\n{}", "nop\n".repeat(7)),
        };
        let assembly: String = assembly.split('|').map(line).collect();
        let code = xdna_isa::assemble(&assembly).unwrap().bytes;
        self.op(Op::core_control(tile, xdna_array::CORE_RESET))
            .op(Op::program(tile, 0, &code))
            .op(Op::core_control(tile, xdna_array::CORE_ENABLE))
    }

    pub fn run_on(
        &self,
        simulator: &mut Simulator,
        buffers: &mut Buffers,
    ) -> Result<Report, Fault> {
        simulator.run(&stream::write(&self.ops).unwrap(), &buffers.addresses(), buffers)
    }

    /// Runs with `input` as buffer 0 and `words` marked words as buffer 1, and returns the latter.
    pub fn run_with(
        &self,
        options: Options,
        input: &[u32],
        words: usize,
    ) -> Result<(Vec<u32>, Report), Fault> {
        let mut buffers = Buffers(vec![to_bytes(input), to_bytes(&vec![MARK; words])]);
        let report = self.run_on(&mut Simulator::new(options), &mut buffers)?;
        Ok((to_words(&buffers.0[1]), report))
    }

    pub fn run(&self, input: &[u32], words: usize) -> (Vec<u32>, Report) {
        self.run_with(Options::default(), input, words).unwrap_or_else(|fault| panic!("{fault}"))
    }
}

/// What an output holds until it is written.
pub const MARK: u32 = 0xDEAD_BEEF;

pub const IN: Channel = Channel::mm2s(Tile::shim(1), 0);
pub const OUT: Channel = Channel::s2mm(Tile::shim(1), 0);
pub const MEMORY: Tile = Tile::memory(1);

/// Routes [`IN`] to channel 0 of `tile`, and that tile's channel 0 to [`OUT`].
pub fn round_trip(tile: Tile) -> Design {
    let mut design = Design::default();
    design.route(IN, Channel::s2mm(tile, 0), 0).route(Channel::mm2s(tile, 0), OUT, 0);
    design
}

/// Words 1 to `count`.
pub fn ramp(count: u32) -> Vec<u32> {
    (1..=count).collect()
}

pub fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn to_words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
