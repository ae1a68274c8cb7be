//! For each rule, artifacts that differ from a passing one only in breaking it.

use std::time::Duration;

use super::{Rule, verify};
use crate::artifact::{Artifact, Buffer, Executable, MAX_COMMANDS, Role};
use crate::{Bus, Channel, Descriptor, Dim, Op, Packet, Port, Register, Task, Tile};

const SHIM: Tile = Tile::shim(1);
const MEMORY: Tile = Tile::memory(1);
const CORE: Tile = Tile::core(1, 0);
const INPUT: Channel = Channel::mm2s(SHIM, 0);
const OUTPUT: Channel = Channel::s2mm(SHIM, 0);
const WORDS: u32 = 64;
const WHOLE: Descriptor = Descriptor::linear(0, WORDS);

/// The loopback, with constants and scratch of its own size.
fn base() -> Artifact {
    let bytes = 4 * WORDS;
    Artifact {
        constants: vec![0; bytes as usize],
        scratch_bytes: bytes.into(),
        ..Artifact::loopback(bytes).unwrap()
    }
}

fn ops(artifact: &mut Artifact) -> &mut Vec<Op> {
    &mut artifact.commands[0].stages.last_mut().unwrap().ops
}

fn verdict(change: impl FnOnce(&mut Artifact)) -> Option<Rule> {
    let mut artifact = base();
    change(&mut artifact);
    Executable::new(artifact).err().map(|violation| violation.rule)
}

/// The verdict with more operations at the end of the command.
fn with(extra: impl IntoIterator<Item = Op>) -> Option<Rule> {
    verdict(|artifact| ops(artifact).extend(extra))
}

/// The verdict on the loader's output, changed.
fn unloaded(artifact: Artifact, change: impl FnOnce(&mut Artifact)) -> Option<Rule> {
    let mut artifact = Executable::new(artifact).unwrap().artifact().clone();
    change(&mut artifact);
    verify(&artifact).err().map(|violation| violation.rule)
}

fn write(tile: Tile, register: Register, value: u32) -> Op {
    Op::write(tile, register, value).unwrap()
}

fn describe(index: u8, descriptor: Descriptor, buffer: Buffer, offset: u64) -> [Op; 2] {
    [Op::descriptor(SHIM, index, &descriptor).unwrap(), buffer.relocate(1, index, offset).unwrap()]
}

fn push(channel: Channel, descriptor: u8, runs: u32, token: bool) -> Op {
    Op::push(channel, Task { descriptor, runs, token }).unwrap()
}

/// The verdict with one more transfer, awaited.
fn transfer(
    channel: Channel,
    descriptor: Descriptor,
    buffer: Buffer,
    offset: u64,
    runs: u32,
) -> Option<Rule> {
    with(
        describe(2, descriptor, buffer, offset)
            .into_iter()
            .chain([push(channel, 2, runs, true), Op::wait(channel)]),
    )
}

fn read(descriptor: Descriptor, offset: u64, runs: u32) -> Option<Rule> {
    transfer(INPUT, descriptor, Buffer::Slot(0), offset, runs)
}

#[test]
fn the_base_passes() {
    assert_eq!(with([Op::Nop]), None);
    assert_eq!(unloaded(base(), |_| {}), None);
}

#[test]
fn limit() {
    let estimate = |time| verdict(|artifact| artifact.commands[0].stages[0].estimate = time);
    assert_eq!(estimate(Duration::from_secs(1)), None);
    assert_eq!(estimate(Duration::from_millis(1001)), Some(Rule::Limit));
    assert_eq!(verdict(|artifact| artifact.scratch_bytes = (4 << 30) + 1), Some(Rule::Limit));
    assert_eq!(verdict(|artifact| artifact.slots[0].shape = vec![u64::MAX; 3]), Some(Rule::Limit));
    assert_eq!(verdict(|artifact| artifact.commands.clear()), Some(Rule::Limit));
    assert_eq!(
        verdict(|artifact| artifact.commands.resize(MAX_COMMANDS + 1, Default::default())),
        Some(Rule::Limit)
    );
    assert_eq!(with(vec![Op::data(MEMORY, 0, &[0; 512 << 10]).unwrap(); 32]), Some(Rule::Limit));
}

#[test]
fn a_small_artifact_cannot_make_the_loader_add_without_limit() {
    let restored_by = |commands| {
        verdict(|artifact| {
            artifact.setup.push(Op::data(MEMORY, 0, &[1; 512 << 10]).unwrap());
            ops(artifact).push(Op::data(MEMORY, 0, &[2; 512 << 10]).unwrap());
            artifact.commands.resize(commands, Default::default());
        })
    };
    assert_eq!([2, MAX_COMMANDS].map(restored_by), [None, Some(Rule::Limit)]);
}

#[test]
fn slots() {
    assert_eq!(
        verdict(|artifact| artifact.slots.push(artifact.slots[0].clone())),
        Some(Rule::Slots)
    );
    assert_eq!(verdict(|artifact| artifact.slots[1].role = Role::Input), Some(Rule::Slots));
    assert_eq!(verdict(|artifact| artifact.slots[0].shape = vec![0]), Some(Rule::Slots));
}

#[test]
fn operation() {
    let address = Register::Lock(0).address(CORE).unwrap();
    for op in [
        Op::LoadPdi { id: 1, bytes: 400, address: 0x1000 },
        Op::Preempt { level: 1 },
        Op::Poll { address, mask: 1, value: 0 },
        Op::BlockWrite { address, words: Vec::new() },
    ] {
        assert_eq!(with([op]), Some(Rule::Operation));
    }
}

#[test]
fn register() {
    let at = |tile: Tile, offset, value| Op::Write { address: tile.base() + offset, value };
    let block = |tile: Tile, offset, words| Op::BlockWrite {
        address: tile.base() + offset,
        words: vec![0; words],
    };
    assert_eq!(
        with([
            block(CORE, 0xFFF8, 2),
            block(CORE, 0x23FF8, 2),
            write(CORE, Register::CoreControl, 2)
        ]),
        None
    );
    for op in [
        at(CORE, 0x60000, 0), // clocks
        at(CORE, 0x60010, 0), // module resets
        at(CORE, 0x32010, 1), // debug
        at(CORE, 0x34008, 1), // events
        at(SHIM, 0x35000, 0), // interrupts
        at(SHIM, 0xFFF20, 0), // column clocks
        at(CORE, 2, 0),       // unaligned
        Op::Write { address: 8 << 25 | 2 << 20, value: 0 },
        Op::Write { address: 6 << 20, value: 0 },
        block(CORE, 0xFFF8, 3),
        block(CORE, 0x23FF8, 3),
        block(CORE, 0x1D000, 7),
        block(Tile::memory(7), 0x7FFFC, 2),
        write(CORE, Register::ProcessorBus, 1),
        write(CORE, Register::Lock(0), 64),
        write(MEMORY, OUTPUT.control(), 8), // out of order
        write(SHIM, OUTPUT.control(), 0xF08),
        Op::MaskWrite { address: CORE.base(), mask: 1, value: 1 },
        Op::MaskWrite { address: CORE.base() + 0x32038, mask: 0, value: 1 },
    ] {
        assert_eq!(with([op.clone()]), Some(Rule::Register), "{op}");
    }
}

#[test]
fn the_allow_list_is_the_intended_part_of_the_register_map() {
    for tile in [SHIM, MEMORY, CORE] {
        for address in (tile.base()..tile.base() + (1 << 20)).step_by(4) {
            let intended = Register::decode(address).is_some_and(|(_, register)| match register {
                Register::Slot(port, _) => tile == SHIM && port == 0,
                Register::Status(..)
                | Register::CoreStatus
                | Register::Monitor(_)
                | Register::System(_) => false,
                _ => true,
            });
            assert_eq!(super::map::allowed(address.into()).is_some(), intended, "{address:#x}");
        }
    }
}

#[test]
fn setup() {
    let [descriptor, relocation] = describe(2, WHOLE, Buffer::Scratch, 0);
    for op in [descriptor, relocation, push(INPUT, 0, 1, false), Op::wait(INPUT)] {
        assert_eq!(verdict(|artifact| artifact.setup.push(op)), Some(Rule::Setup));
    }
}

#[test]
fn shim_descriptor() {
    let bus = |bus| Descriptor { bus, ..WHOLE };
    assert_eq!(read(WHOLE, 0, 1), None);
    for descriptor in [
        Descriptor::linear(0x1000, WORDS),
        Descriptor::linear(1 << 40, WORDS),
        Descriptor::linear(0, 0),
        Descriptor { valid: false, ..WHOLE },
        Descriptor { packet: Some(Packet { id: 15, kind: 0 }), ..WHOLE },
        bus(Bus { qos: 15, ..Bus::STANDARD }),
        bus(Bus { burst: 0, ..Bus::STANDARD }),
        bus(Bus { cache: 0, ..Bus::STANDARD }),
        bus(Bus { smid: 1, ..Bus::STANDARD }),
        bus(Bus { secure: true, ..Bus::STANDARD }),
    ] {
        assert_eq!(read(descriptor, 0, 1), Some(Rule::ShimDescriptor), "{descriptor}");
    }
    for word in [0, 1] {
        assert_eq!(
            with([write(SHIM, Register::Descriptor(0, word), 0x1000)]),
            Some(Rule::ShimDescriptor)
        );
    }
}

#[test]
fn relocation() {
    let [descriptor, relocation] = describe(2, WHOLE, Buffer::Slot(0), 0);
    let run = [push(INPUT, 2, 1, true), Op::wait(INPUT)];
    let elsewhere = |register: Register, tile| Op::Patch {
        address: register.address(tile).unwrap(),
        argument: 0,
        offset: 0,
    };
    for extra in [
        [&[descriptor.clone()][..], &run].concat(),
        vec![descriptor.clone(), relocation.clone(), relocation.clone()],
        vec![relocation],
        describe(2, WHOLE, Buffer::Slot(2), 0).to_vec(),
        describe(2, WHOLE, Buffer::Slot(0), 2).to_vec(),
        vec![descriptor, elsewhere(Register::Descriptor(2, 0), SHIM)],
        vec![elsewhere(Register::Descriptor(0, 1), MEMORY)],
    ] {
        assert_eq!(with(extra), Some(Rule::Relocation));
    }
}

#[test]
fn bounds() {
    let quarter = Descriptor::linear(0, WORDS / 4);
    let strided = |step| {
        Descriptor::strided(0, &[Dim::new(2, 1), Dim::new(2, 30), Dim::new(2, step)]).unwrap()
    };
    // Each case at its limit, then one word or one run past it.
    for (fits, passes) in [
        (read(WHOLE, 0, 256), read(Descriptor::linear(0, WORDS + 1), 0, 1)),
        (read(quarter, 192, 1), read(quarter, 196, 1)),
        (read(strided(32), 0, 1), read(strided(33), 0, 1)),
        (read(quarter.iterating(4, 16), 0, 256), read(quarter.iterating(4, 17), 0, 4)),
        (read(quarter.iterating(64, 16), 0, 4), read(quarter.iterating(64, 16), 0, 5)),
        (read(WHOLE, 0, 1), read(WHOLE, u64::MAX - 3, 1)),
        (read(WHOLE, 0, 1), read(Descriptor::linear(0, u32::MAX), 0, 1)),
    ] {
        assert_eq!((fits, passes), (None, Some(Rule::Bounds)));
    }
    let again = |times| {
        let runs = std::iter::repeat_n([push(INPUT, 2, 2, true), Op::wait(INPUT)], times).flatten();
        with(describe(2, quarter.iterating(64, 16), Buffer::Slot(0), 0).into_iter().chain(runs))
    };
    assert_eq!(
        (again(2), again(3)),
        (None, Some(Rule::Bounds)),
        "iterations carry over from task to task"
    );
    let linked = |offset| {
        let chain = [
            describe(2, WHOLE.then(3), Buffer::Slot(0), 0),
            describe(3, WHOLE, Buffer::Constants, offset),
        ];
        with(chain.concat().into_iter().chain([push(INPUT, 2, 1, true), Op::wait(INPUT)]))
    };
    assert_eq!((linked(0), linked(4)), (None, Some(Rule::Bounds)));
}

#[test]
fn read_only() {
    let written = |buffer| transfer(OUTPUT, WHOLE, buffer, 0, 1);
    assert_eq!([Buffer::Slot(1), Buffer::Scratch].map(written), [None; 2]);
    assert_eq!([Buffer::Slot(0), Buffer::Constants].map(written), [Some(Rule::ReadOnly); 2]);
}

#[test]
fn stale_descriptor() {
    assert_eq!(with([push(INPUT, 5, 1, true), Op::wait(INPUT)]), Some(Rule::StaleDescriptor));
    assert_eq!(read(WHOLE.then(5), 0, 1), Some(Rule::StaleDescriptor));
    let from_the_last_command = verdict(|artifact| {
        artifact.commands.push(artifact.commands[0].clone());
        artifact.commands[1].stages[0].ops = vec![push(INPUT, 0, 1, true), Op::wait(INPUT)];
    });
    assert_eq!(from_the_last_command, Some(Rule::StaleDescriptor));
    let ring = |next| {
        with([
            Op::descriptor(CORE, 3, &WHOLE.then(next)).unwrap(),
            push(Channel::s2mm(CORE, 0), 3, 1, false),
        ])
    };
    assert_eq!((ring(3), ring(4)), (None, Some(Rule::StaleDescriptor)));
}

#[test]
fn descriptor_in_use() {
    let rewritten = |index| {
        let chain = [
            describe(2, WHOLE.then(3), Buffer::Slot(0), 0),
            describe(3, WHOLE, Buffer::Slot(0), 0),
        ]
        .concat();
        let rest = [
            push(INPUT, 2, 1, true),
            Op::descriptor(SHIM, index, &WHOLE).unwrap(),
            Op::wait(INPUT),
        ];
        with(chain.into_iter().chain(rest))
    };
    assert_eq!(
        [2, 3, 4].map(rewritten),
        [Some(Rule::DescriptorInUse), Some(Rule::DescriptorInUse), None]
    );
}

#[test]
fn route() {
    let master = |tile: Tile, port: Port, value| {
        write(tile, Register::Master(port.master_index(tile.kind()).unwrap()), value)
    };
    let slave = |tile: Tile, port: Port, value| {
        write(tile, Register::Slave(port.slave_index(tile.kind()).unwrap()), value)
    };
    let from_north = 0x8000_0000 | u32::from(Port::North(0).slave_index(SHIM.kind()).unwrap());
    assert_eq!(
        with([master(SHIM, Port::South(3), from_north), slave(SHIM, Port::South(7), 0x8000_0000)]),
        None
    );
    for op in [
        master(SHIM, Port::Control(0), from_north),
        master(MEMORY, Port::Control(0), 0x8000_0000),
        master(CORE, Port::Control(0), 0x8000_0000),
        master(CORE, Port::South(0), 0xC000_0045),
        slave(CORE, Port::South(0), 0xC000_0000),
        master(SHIM, Port::South(0), from_north), // would forge tokens
        master(SHIM, Port::South(4), from_north),
        master(SHIM, Port::North(0), 0x8000_0000), // from the control port
        slave(SHIM, Port::South(2), 0x8000_0000),
        write(SHIM, Register::Slot(0, 1), 0x0F1F_0135),
        write(SHIM, Register::ShimDemux, 0x60),
        write(SHIM, Register::ShimDemux, 0x40),
    ] {
        assert_eq!(with([op.clone()]), Some(Rule::Route), "{op}");
    }
}

#[test]
fn stale_state() {
    let corner = Tile::core(7, 3);
    for register in
        [Register::Master(0), Register::Slave(0), Register::ProcessorBus, INPUT.control()]
    {
        let target = register.address(corner).unwrap();
        let clears = |op: &Op| matches!(*op, Op::Write { address, .. } | Op::BlockWrite { address, .. } if address == target);
        assert_eq!(
            unloaded(base(), |artifact| artifact.setup.retain(|op| !clears(op))),
            Some(Rule::StaleState),
            "{register}"
        );
    }
    let mut rerouting = base();
    ops(&mut rerouting).extend(Op::connect(CORE, Port::South(0), Port::Dma(0)).unwrap());
    let without_restore =
        |artifact: &mut Artifact| assert_eq!(artifact.commands[0].stages.remove(0).name, "restore");
    assert_eq!(unloaded(rerouting, without_restore), Some(Rule::StaleState));
}

#[test]
fn token() {
    assert_eq!(with([Op::wait(INPUT)]), Some(Rule::Token));
    assert_eq!(with([Op::wait(Channel::s2mm(MEMORY, 0))]), Some(Rule::Token));
    assert_eq!(with([push(Channel::s2mm(MEMORY, 0), 0, 1, true)]), Some(Rule::Token));
    for register in
        [Register::Master(2), Register::Slave(0), Register::Slot(0, 0), OUTPUT.control()]
    {
        assert_eq!(
            verdict(|artifact| artifact.setup.push(write(SHIM, register, 0))),
            Some(Rule::Token),
            "{register}"
        );
    }
}

#[test]
fn queue_depth() {
    let queued = |tasks: usize| {
        with((1..=tasks).map(|task| push(INPUT, 0, 1, task == tasks)).chain([Op::wait(INPUT)]))
    };
    assert_eq!((queued(4), queued(5)), (None, Some(Rule::QueueDepth)));
}

#[test]
fn unfinished() {
    assert_eq!(with([push(INPUT, 0, 1, false)]), Some(Rule::Unfinished));
    assert_eq!(with([push(OUTPUT, 1, 1, true)]), Some(Rule::Unfinished));
    assert_eq!(
        with([push(INPUT, 0, 1, true), push(INPUT, 0, 1, false), Op::wait(INPUT)]),
        Some(Rule::Unfinished)
    );
    assert_eq!(read(WHOLE.then(2), 0, 1), Some(Rule::Unfinished));
}

#[test]
fn a_refusal_names_its_place() {
    let mut artifact = base();
    artifact.slots[1].shape = vec![100];
    assert_eq!(
        Executable::new(artifact).unwrap_err().to_string(),
        "the verifier refuses command 0, stage \"loopback\", operation 9 (`shim (1,0) S2MM 0: run descriptor 1 x1, with a \
         token`): descriptor 1 reaches byte 256 of slot 1, which has 100 (rule Bounds)"
    );
}

#[test]
fn an_unused_step_is_refused_and_a_file_that_has_one_loses_it() {
    let with_dims =
        |dims: [Dim; 3]| Descriptor { dims: [dims[0], dims[1], dims[2], Dim::LINEAR], ..WHOLE };
    let (far, rows) = (Dim::new(0, 1 << 20), Dim::new(8, 1));
    for descriptor in [
        with_dims([Dim::LINEAR, far, Dim::LINEAR]),
        with_dims([Dim::LINEAR, rows, Dim::LINEAR]),
        with_dims([Dim::LINEAR, Dim::LINEAR, far]),
        with_dims([rows, Dim::new(0, 8), far]),
        WHOLE.iterating(1, 1 << 20),
    ] {
        let mut artifact = base();
        ops(&mut artifact).extend(describe(2, descriptor, Buffer::Scratch, 0));
        let stored = Artifact::parse(&artifact.to_bytes().unwrap()).unwrap();
        assert_eq!(
            Executable::new(artifact).unwrap_err().rule,
            Rule::ShimDescriptor,
            "{descriptor}"
        );
        Executable::new(stored).unwrap();
    }
}
