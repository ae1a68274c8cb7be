//! Descriptors, locks and switches move the right words.

use xdna_array::{
    Channel, ChannelControl, Descriptor, Dim, Master, Op, Packet, Port, Register, Slave, Slot,
    Task, Tile, TileKind,
};
use xdna_sim::{Mode, Options};

use crate::design::{Design, IN, LOCK, MARK, MEMORY, OUT, OWN, ramp, round_trip};

/// The word offset of each step of a pattern, or `None` for padding, straight from its definition.
fn offsets(bd: &Descriptor, run: u32) -> impl Iterator<Item = Option<usize>> {
    let base = u64::from(run % bd.iteration.wrap * bd.iteration.step);
    (0..u64::from(bd.words)).map(move |mut position| {
        let mut offset = base;
        for dim in bd.dims {
            let extent = if dim.wrap == 0 { u64::MAX } else { dim.extent() };
            let index = (position % extent).checked_sub(dim.pad_before.into())?;
            if dim.wrap != 0 && index >= dim.wrap.into() {
                return None;
            }
            (offset, position) = (offset + index * u64::from(dim.step), position / extent);
        }
        Some(offset as usize)
    })
}

fn random_pattern(
    random: &mut fastrand::Rng,
    kind: TileKind,
    address: u64,
    pads: bool,
) -> Descriptor {
    let mut dense = 1;
    let mut dim = |level| {
        let step = if random.bool() { dense } else { random.u32(1..40) };
        let dim = Dim::new(random.u32(1..7), step);
        dense = (dim.wrap * step).min(300);
        let padded = pads && level < 3 && random.u8(..3) == 0;
        if padded { dim.padded(random.u32(..3), random.u32(..3)) } else { dim }
    };
    let dims: Vec<Dim> = (0..kind.limits().dims).map(&mut dim).collect();
    let bd = Descriptor::strided(address, &dims[..random.usize(1..=dims.len())]).unwrap();
    bd.iterating(random.u32(1..4), random.u32(1..50))
}

/// Words that every random pattern stays within.
const SPAN: u32 = 4096;

#[test]
fn random_patterns_follow_their_definition_on_every_kind_of_tile() {
    let mut random = fastrand::Rng::with_seed(1);
    for case in 0..150 {
        // A core tile's patterns start just below a bank's end.
        let (tile, address, lock) = [(MEMORY, OWN, LOCK), (Tile::core(1, 2), 0x3F80, 0)][case % 2];
        let (runs, input) = (random.u32(1..5), ramp(SPAN));
        let read = random_pattern(&mut random, tile.kind(), address, tile == MEMORY);
        let write = random_pattern(&mut random, TileKind::Shim, 0, false);
        let sent: Vec<u32> = (0..runs)
            .flat_map(|run| offsets(&read, run))
            .map(|offset| offset.map_or(0, |offset| input[offset]))
            .collect();
        let write = Descriptor { words: read.words, ..write };
        let mut expected = Vec::new();
        for (offset, word) in (0..runs).flat_map(|run| offsets(&write, run)).flatten().zip(sent) {
            expected.resize(expected.len().max(offset + 1), MARK);
            expected[offset] = word;
        }
        let mut design = round_trip(tile);
        let fill = Descriptor::linear(address, SPAN).releasing(lock, runs as i8);
        design.locks(tile, &[0]).task(Channel::s2mm(tile, 0), 0, fill, 1);
        design.task(Channel::mm2s(tile, 0), 1, read.acquiring(lock, 1), runs);
        design.shim(IN, Descriptor::linear(0, SPAN));
        design.shim_descriptor(1, 1, 1, write).with_token(OUT, 1, runs).wait(OUT);
        assert_eq!(design.run(&input, expected.len()).0, expected, "{read} into {write}");
    }
}

#[test]
fn padding_takes_the_channels_pad_value() {
    let mut design = round_trip(MEMORY);
    let padded = [Dim::new(2, 1).padded(1, 0), Dim::new(1, 2).padded(0, 1)];
    design.op(Op::data(MEMORY, 0, &[1, 0, 0, 0, 2, 0, 0, 0]));
    design.op(Op::write(MEMORY, Register::PadValue(0), 9));
    design.task(Channel::mm2s(MEMORY, 0), 0, Descriptor::strided(OWN, &padded).unwrap(), 1);
    design.shim(OUT, Descriptor::linear(0, 6)).wait(OUT);
    assert_eq!(design.run(&[], 6).0, [9, 1, 2, 9, 9, 9]);
}

/// A ring of two buffers in the east neighbour, filled in halves and emptied whole, between a chain
/// of shim descriptors and shim tasks of which only the last has a token.
pub fn ring() -> Design {
    let (east, east_lock) = (2 * OWN, 2 * LOCK);
    let mut design = round_trip(MEMORY);
    design.locks(Tile::memory(2), &[4, 0]);
    let half = Descriptor::linear(east, 50).acquiring(east_lock, 1).iterating(4, 50);
    let give = Descriptor::linear(OWN, 0).releasing(east_lock + 1, 1);
    design.op(Op::descriptor(MEMORY, 1, &give.then(0)));
    design.task(Channel::s2mm(MEMORY, 0), 0, half.then(1), 1);
    let whole = Descriptor::linear(east, 100).acquiring(east_lock + 1, 2).releasing(east_lock, 2);
    design.task(Channel::mm2s(MEMORY, 0), 2, whole.iterating(2, 100).then(2), 1);
    design.shim_descriptor(1, 5, 0, Descriptor::linear(4 * 777, 2223));
    design.shim(IN, Descriptor::linear(0, 777).then(5));
    design.shim_descriptor(1, 6, 1, Descriptor::linear(0, 1000).iterating(3, 1000));
    design.op(Op::push(OUT, Task::once(6))).op(Op::push(OUT, Task::once(6)));
    design.with_token(OUT, 6, 1).wait(OUT);
    design
}

#[test]
fn a_ring_with_counted_locks_gives_the_same_words_under_any_seed() {
    let mut cycles = Vec::new();
    for mode in [Mode::Exact, Mode::Jitter(1)].into_iter().chain((0..12).map(Mode::Hostile)) {
        let run = || ring().run_with(Options { mode, ..Options::default() }, &ramp(3000), 3000);
        let (output, report) = run().unwrap();
        assert_eq!(output, ramp(3000));
        assert_eq!((report.ddr_read_bytes, report.ddr_write_bytes), (12_000, 12_000));
        assert_eq!(report, run().unwrap().1, "{mode:?} does not repeat");
        cycles.push(report.cycles);
    }
    cycles.sort();
    cycles.dedup();
    assert_eq!(cycles.len(), 14, "some seeds do not vary the timing");
}

#[test]
fn a_broadcast_goes_at_the_pace_of_its_slowest_receiver() {
    let (shim, second) = (Tile::shim(1), Channel::s2mm(Tile::shim(1), 1));
    let cycles = |step: u32| {
        let mut design = Design::default();
        design.connect(shim, Port::Dma(0), Port::Dma(0)).connect(shim, Port::Dma(0), Port::Dma(1));
        design.shim(OUT, Descriptor::linear(0, 8192));
        design.shim(second, Descriptor::strided(4 * 8192, &[Dim::new(8192, step)]).unwrap());
        design.shim(IN, Descriptor::linear(0, 8192)).wait(OUT);
        design.op(Ok(Op::Poll {
            address: Register::Status(second.direction, 1).address(shim).unwrap(),
            mask: 1 << 19,
            value: 0,
        }));
        let (output, report) = design.wait(second).run(&ramp(8192), 3 * 8192);
        assert_eq!(output[..8192], ramp(8192));
        assert!(output[8192..].iter().step_by(step as usize).take(8192).eq(&ramp(8192)));
        report.array_cycles
    };
    // A lone word takes its channel as long as 208 bytes of a stream, which is 52 words.
    assert!((51 * cycles(1)..=52 * cycles(1)).contains(&cycles(2)), "{}", cycles(2) / cycles(1));
}

#[test]
fn the_sender_of_a_broadcast_has_finished_once_any_receiver_has() {
    let (shim, slow) = (Tile::shim(1), Channel::s2mm(Tile::shim(1), 1));
    let mut design = Design::default();
    design.connect(shim, Port::Dma(0), Port::Dma(0)).connect(shim, Port::Dma(0), Port::Dma(1));
    design.shim(OUT, Descriptor::linear(0, 512));
    design.shim(slow, Descriptor::strided(4 * 512, &[Dim::new(512, 2)]).unwrap());
    design.shim(IN, Descriptor::linear(0, 512)).wait(OUT);
    // This would be a fault if the sender still used its descriptor.
    design.shim_descriptor(1, 0, 0, Descriptor::linear(0, 1));
    design.wait(slow);
    for mode in (0..64).map(Mode::Hostile) {
        let run = design.run_with(Options { mode, ..Options::default() }, &ramp(512), 3 * 512);
        assert_eq!(run.unwrap().0[..512], ramp(512), "{mode:?}");
    }
}

/// Has a switch input send packets with this id to an output, through arbiter 0.
fn packet_hop(design: &mut Design, from: Port, id: u8, to: Port, select: u8) {
    let slave = from.slave_index(TileKind::Memory).unwrap();
    let master = Master::Packet { arbiter: 0, selects: 1 << select, drop_header: id != 3 };
    let rule = Slot { id, mask: 31, select, arbiter: 0 };
    let output = Register::Master(to.master_index(TileKind::Memory).unwrap());
    design.op(Op::write(MEMORY, Register::Slave(slave), Slave::Packet.encode()));
    design.op(Op::write(MEMORY, Register::Slot(slave, select), rule.encode().unwrap()));
    design.op(Op::write(MEMORY, output, master.encode().unwrap()));
}

fn packet(first_word: u64, words: u32, id: u8) -> Descriptor {
    Descriptor {
        packet: Some(Packet { id, kind: 0 }),
        ..Descriptor::linear(OWN + 4 * first_word, words)
    }
}

/// Two packets merge into one shim channel, and a third goes to the other with its header.
pub fn packets() -> Design {
    let second = Channel::s2mm(Tile::shim(1), 1);
    let mut design = Design::default();
    design.op(Op::data(MEMORY, 0, &crate::design::to_bytes(&ramp(1000))));
    design.connect(OUT.tile, Port::North(0), Port::Dma(0));
    design.connect(OUT.tile, Port::North(1), Port::Dma(1));
    packet_hop(&mut design, Port::Dma(0), 1, Port::South(0), 0);
    packet_hop(&mut design, Port::Dma(1), 2, Port::South(0), 0);
    packet_hop(&mut design, Port::Dma(1), 3, Port::South(1), 1);
    // Both senders wait before the receiver starts, so only the arbiter keeps their words apart.
    design.task(Channel::mm2s(MEMORY, 0), 0, packet(0, 600, 1), 1);
    design.op(Op::descriptor(MEMORY, 25, &packet(998, 2, 3)));
    design.task(Channel::mm2s(MEMORY, 1), 24, packet(600, 398, 2).then(25), 1);
    design.shim(OUT, Descriptor::linear(0, 998));
    let finish_on_last = ChannelControl { finish_on_last: 1, ..ChannelControl::default() };
    design.op(Op::write(second.tile, second.control(), finish_on_last.encode().unwrap()));
    design.shim(second, Descriptor::linear(4 * 998, 4)).wait(OUT).wait(second);
    design
}

#[test]
fn packets_merge_whole_and_part_by_id() {
    let header = 1 << 31 | 1 << 21 | 1 << 16 | 3;
    assert_eq!(packets().run(&[], 1002).0, [ramp(998), vec![header, 999, 1000, MARK]].concat());
}

#[test]
fn tile_memory_starts_as_garbage() {
    let mut design = round_trip(MEMORY);
    design.task(Channel::mm2s(MEMORY, 0), 0, Descriptor::linear(OWN, 64), 1);
    let (mut output, _) = design.shim(OUT, Descriptor::linear(0, 64)).wait(OUT).run(&[], 64);
    output.sort();
    output.dedup();
    assert_eq!(output.len(), 64);
}
