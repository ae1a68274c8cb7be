//! Each way in which the chip goes wrong in silence raises its named fault.

use std::sync::Arc;

use xdna_array::{
    Bus, CORE_ENABLE, CORE_RESET, Channel, Descriptor, Dim, Master, Op, Packet, Port, Register,
    Slave, Task, Tile,
};
use xdna_sim::{Buffers, FaultKind, Mode, Options, Simulator, core};

use crate::design::{Design, IN, LOCK, MEMORY, OUT, OWN, ramp, round_trip};

const CORE: Tile = Tile::core(1, 0);
const RECEIVER: Channel = Channel::s2mm(MEMORY, 0);
const SENDER: Channel = Channel::mm2s(MEMORY, 0);
const BLOCK: Descriptor = Descriptor::linear(0, 256);
const HELD: Descriptor = Descriptor::linear(OWN, 256);

#[track_caller]
fn fails_under(options: Options, design: &Design, kind: FaultKind, words: &str) {
    let fault = design.run_with(options, &ramp(256), 256).map(drop).expect_err("it ran");
    assert!(fault.kind == kind && fault.to_string().contains(words), "{fault}");
}

#[track_caller]
fn fails(design: &Design, kind: FaultKind, words: &str) {
    fails_under(Options::default(), design, kind, words);
}

fn new() -> Design {
    Design::default()
}

/// The first shim channel, looped straight back.
fn looped() -> Design {
    new().connect(IN.tile, Port::Dma(0), Port::Dma(0)).clone()
}

/// Lets some microseconds pass.
fn linger(design: &mut Design) -> &mut Design {
    design.op(Op::data(Tile::memory(7), 0, &[0; 4000]))
}

#[test]
fn a_channel_holds_five_tasks_and_loses_a_sixth() {
    let mut design = round_trip(MEMORY);
    design.shim(IN, BLOCK);
    design.ops.extend(vec![Op::push(IN, Task::once(0)).unwrap(); 4]);
    fails(&design, FaultKind::Undrained, "shim (1,0) MM2S 0");
    fails(design.op(Op::push(IN, Task::once(0))), FaultKind::TaskLost, "five unfinished tasks");
}

#[test]
fn a_task_pushed_in_reset_is_lost() {
    let mut design = new();
    design.op(Op::channel_reset(RECEIVER, true)).task(RECEIVER, 0, HELD, 1);
    fails(&design, FaultKind::TaskLost, "held in reset");
}

#[test]
fn a_descriptor_rewritten_in_use() {
    fails(
        looped().shim(IN, BLOCK).shim(IN, Descriptor::linear(4, 255)),
        FaultKind::DescriptorInUse,
        "descriptor 0",
    );

    let mut ring = new();
    ring.op(Op::descriptor(MEMORY, 1, &HELD.then(0))).task(RECEIVER, 0, HELD.then(1), 1);
    ring.op(Op::descriptor(MEMORY, 1, &HELD.then(0))).run(&[], 0);
    fails(ring.op(Op::descriptor(MEMORY, 1, &HELD)), FaultKind::DescriptorInUse, "descriptor 1");
}

#[test]
fn a_descriptor_that_its_channel_cannot_run() {
    let bad =
        |channel, bd, words| fails(new().task(channel, 0, bd, 1), FaultKind::BadDescriptor, words);
    bad(RECEIVER, Descriptor { valid: false, ..HELD }, "not marked valid");
    bad(RECEIVER, Descriptor { words: 0, ..HELD }.then(1), "never written");
    bad(RECEIVER, Descriptor { words: 0, ..HELD }.then(24), "outside its 0 to 23");
    bad(Channel::s2mm(MEMORY, 4), HELD.acquiring(3, 1), "names lock 3");
    bad(RECEIVER, Descriptor::strided(OWN, &[Dim::new(4, 1).padded(1, 0)]).unwrap(), "padding");
    let packet = Some(Packet { id: 1, kind: 0 });
    bad(SENDER, Descriptor { words: 0, packet, ..HELD }, "packet of no words");
}

#[test]
fn a_value_wider_than_its_field() {
    let write = |tile, register, value| new().op(Op::write(tile, register, value)).clone();
    fails(&write(CORE, Register::Lock(0), 64), FaultKind::FieldOverflow, "lock 0");
    fails(&write(IN.tile, IN.queue(), 16), FaultKind::FieldOverflow, "queue");
    fails(&write(IN.tile, IN.queue(), 256 << 16), FaultKind::FieldOverflow, "queue");
    fails(new().op(Op::patch(1, 0, 0, 2)), FaultKind::FieldOverflow, "buffer 0 + 0x2");
    fails(new().op(Op::patch(1, 0, 0, 1 << 48)), FaultKind::FieldOverflow, "48-bit");
}

#[test]
fn an_offset_past_4_gib_keeps_its_top_half() {
    let bd = Descriptor::linear((4 << 30) + 256, 4);
    fails(
        linger(looped().shim(IN, bd)),
        FaultKind::HostAddress,
        "reads byte 4294967552 of buffer 0",
    );
}

#[test]
fn a_program_over_16_kib_names_its_core() {
    let address = Register::Program(0).address(CORE).unwrap();
    let design = Design { ops: vec![Op::BlockWrite { address, words: vec![0; 4097] }] };
    fails(&design, FaultKind::FieldOverflow, "core tile (1,2) is given 16388 bytes");
}

#[test]
fn an_unknown_register_and_a_bad_patch() {
    let write = |address| Design { ops: vec![Op::Write { address, value: 0 }] };
    fails(&write(CORE.base() + 0x1D018), FaultKind::UnknownRegister, "no register at 0x1d018");
    fails(&write(8 << 25), FaultKind::UnknownRegister, "in no tile");
    fails(new().op(Op::patch(1, 0, 2, 0)), FaultKind::BadPatch, "needs 3 buffers");
}

#[test]
fn dma_outside_its_memory() {
    let past_the_end = Descriptor::linear(4, 256);
    let mut design = looped();
    design.shim(IN, BLOCK).shim(OUT, past_the_end).wait(OUT);
    fails(&design, FaultKind::HostAddress, "writes byte 1024 of buffer 1, which has 1024 bytes");
    fails(
        linger(looped().task(IN, 0, BLOCK, 1)),
        FaultKind::HostAddress,
        "no buffer's address was patched",
    );

    let mut design = round_trip(CORE);
    design.task(Channel::s2mm(CORE, 0), 0, Descriptor::linear(0xFFF0, 256), 1);
    fails(linger(design.shim(IN, BLOCK)), FaultKind::TileAddress, "writes 0x10000");

    // A memory tile's own memory is not at 0, and its last two channels reach no neighbour.
    let fifth = Channel::s2mm(MEMORY, 4);
    let mut design = new();
    design.route(IN, fifth, 0).task(fifth, 0, BLOCK, 1);
    fails(linger(design.shim(IN, BLOCK)), FaultKind::TileAddress, "writes 0x0,");
}

#[test]
fn the_bus_priority_that_wedges_the_chip() {
    let bd = Descriptor { bus: Bus { qos: 15, ..Bus::STANDARD }, ..BLOCK };
    fails(looped().shim(IN, bd), FaultKind::BusPriority, "QoS 15");
}

#[test]
fn a_missing_token_route() {
    let mut whole = looped();
    whole.shim(IN, BLOCK).shim(OUT, BLOCK).wait(OUT).run(&ramp(256), 256);
    let [master, slave, rule] = Op::token_route(1).unwrap();
    for needed in [master, slave, rule, Op::token_controller(OUT).unwrap()] {
        let ops = whole.ops.iter().filter(|&op| *op != needed).cloned().collect();
        fails(&Design { ops }, FaultKind::MissingTokenRoute, "shim (1,0) S2MM 0");
    }
}

#[test]
fn a_memory_tile_cannot_change_lane() {
    let slave = Port::South(0).slave_index(MEMORY.kind()).unwrap();
    let master = Port::North(4).master_index(MEMORY.kind()).unwrap();
    let mut design = new();
    design.connect(IN.tile, Port::Dma(0), Port::North(0));
    design.op(Op::write(MEMORY, Register::Slave(slave), Slave::Circuit.encode()));
    design.op(Op::write(
        MEMORY,
        Register::Master(master),
        Master::Circuit(slave).encode().unwrap(),
    ));
    fails(linger(design.shim(IN, BLOCK)), FaultKind::IllegalRoute, "south 0 to output north 4");
}

#[test]
fn a_transfer_shorter_than_its_buffer_is_a_deadlock_that_says_who_waits_for_what() {
    let mut design = round_trip(MEMORY);
    design.locks(MEMORY, &[0]).task(RECEIVER, 0, HELD.releasing(LOCK, 1), 1);
    design.task(SENDER, 1, HELD.acquiring(LOCK, 1), 1);
    design.shim(IN, Descriptor::linear(0, 200)).shim(OUT, BLOCK).wait(OUT);
    let report = "nothing can move
  firmware waits at operation 25 for a token from shim (1,0) S2MM 0
  shim (1,0) S2MM 0 (descriptor 1, 0 of 256 words moved) waits for data from memory tile (1,1) MM2S 0
  memory tile (1,1) MM2S 0 (descriptor 1, 0 of 256 words moved) waits for lock 0 of memory tile (1,1) to reach 1; it holds 0
  memory tile (1,1) S2MM 0 (descriptor 0, 200 of 256 words moved) waits for data from shim (1,0) MM2S 0
  shim (1,0) MM2S 0 has no task left, after 800 bytes";
    fails(&design, FaultKind::Deadlock, report);
}

#[test]
fn a_stale_branch_of_a_broadcast_stops_it() {
    let mut design = looped();
    design.connect(IN.tile, Port::Dma(0), Port::East(2)).shim(IN, BLOCK).shim(OUT, BLOCK).wait(OUT);
    fails(&design, FaultKind::Deadlock, "has no route: input west 2 of shim (2,0) is off");
}

#[test]
fn a_deadlock_names_the_core_and_its_lock() {
    let mut design = round_trip(CORE);
    design.locks(CORE, &[0, 0]).task(Channel::mm2s(CORE, 0), 0, BLOCK.acquiring(0, 1), 1);
    design.core(CORE, "movxm r0, #-2 | acq #49, r0 | done").shim(OUT, BLOCK).wait(OUT);
    fails(
        &design,
        FaultKind::Deadlock,
        "waits for lock 1 of core tile (1,2) to reach 2; it holds 0",
    );
}

#[test]
fn a_poll_that_nothing_can_satisfy_is_a_deadlock() {
    let address = Register::Lock(0).address(MEMORY).unwrap();
    fails(new().op(Ok(Op::Poll { address, mask: 1, value: 1 })), FaultKind::Deadlock, "wait until");
}

#[test]
fn a_stream_that_ends_before_its_output_is_written() {
    fails(looped().shim(IN, BLOCK).shim(OUT, BLOCK), FaultKind::Undrained, "the stream has ended");
}

#[test]
fn a_lock_out_of_range() {
    let mut design = new();
    design.locks(MEMORY, &[60]).task(SENDER, 0, Descriptor::linear(OWN, 0).releasing(LOCK, 1), 4);
    fails(&design, FaultKind::LockRange, "which holds 63");
}

/// Checks that a design passes with a warning, and fails when strict or hostile.
#[track_caller]
fn is_suspect(design: &Design, kind: FaultKind) {
    assert!(design.run(&[], 0).1.warnings[0].starts_with(&kind.to_string()));
    fails_under(Options { strict: true, ..Options::default() }, design, kind, "");
    fails_under(Options { mode: Mode::Hostile(0), ..Options::default() }, design, kind, "");
}

#[test]
fn a_lock_left_from_an_earlier_run() {
    is_suspect(new().task(SENDER, 0, HELD.acquiring(LOCK, 1), 1), FaultKind::UnsetLock);
}

#[test]
fn a_lock_request_outlives_its_cores_reset() {
    let mut design = new();
    linger(design.locks(CORE, &[0]).core(CORE, "movxm r0, #-1 | acq #48, r0 | done"));
    is_suspect(
        design.op(Op::core_control(CORE, CORE_RESET)).locks(CORE, &[1]),
        FaultKind::StaleLockRequest,
    );
}

#[test]
fn words_left_in_a_stream_at_a_reset() {
    let mut design = round_trip(MEMORY);
    linger(design.task(RECEIVER, 0, Descriptor::linear(OWN, 250), 1).shim(IN, BLOCK));
    fails(
        design.op(Op::channel_reset(RECEIVER, true)),
        FaultKind::StaleStreamData,
        "with 6 or more",
    );
}

#[test]
fn a_command_that_relies_on_lost_state_fails() {
    let (mut simulator, mut buffers) =
        (Simulator::new(Options::default()), Buffers(vec![vec![1; 1024]; 2]));
    let mut command = new();
    command.shim(IN, BLOCK).shim(OUT, BLOCK).wait(OUT);
    looped().run_on(&mut simulator, &mut buffers).unwrap();
    command.run_on(&mut simulator, &mut buffers).unwrap();
    simulator.scramble();
    assert_eq!(command.run_on(&mut simulator, &mut buffers).unwrap_err().kind, FaultKind::Deadlock);
}

#[test]
fn firmware_overwrites_the_first_word_of_the_first_memory_tile() {
    let (mut simulator, tile) = (Simulator::new(Options::default()), Tile::memory(0));
    new().op(Op::data(tile, 0, &[0; 4])).run_on(&mut simulator, &mut Buffers::default()).unwrap();
    let poll = Op::Poll { address: tile.base(), mask: u32::MAX, value: 0x00CD_0CD0 };
    new().op(Ok(poll)).run_on(&mut simulator, &mut Buffers::default()).unwrap();
}

const FOREVER: &str = "again: | j #again";

#[test]
fn a_program_rewritten_while_it_runs() {
    let mut design = new();
    design.core(CORE, FOREVER).op(Op::program(CORE, 0, &[1; 16]));
    fails(&design, FaultKind::ProgramInUse, "core (1,2) is running");

    let mut design = new();
    design.core(CORE, FOREVER).op(Op::core_control(CORE, 0)).op(Op::program(CORE, 0, &[1; 16]));
    fails(design.op(Op::core_control(CORE, CORE_ENABLE)), FaultKind::ProgramInUse, "and no reset");
}

#[test]
fn a_stack_that_grows_into_a_buffer() {
    let run = |frame: u32| {
        let mut design = new();
        design.task(Channel::s2mm(CORE, 0), 0, Descriptor::linear(1024, 256), 1);
        design.core(CORE, &format!("movxm sp, #0x70000 | paddxm [sp], #{frame} | done")).clone()
    };
    run(1024).run(&[], 0);
    fails(&run(1216), FaultKind::StackOverrun, "0x70000..0x704c0");
}

#[test]
fn a_cores_fault_gives_its_place_and_disassembly() {
    let mut design = new();
    design.core(CORE, "movxm p0, #0x70020 | vlda x0, [p0, #0] | done");
    let kind = FaultKind::Core(core::FaultKind::UnalignedAccess { address: 0x70020, bytes: 64 });
    fails(&design, kind, "core (1,2): unaligned access of 64 bytes at 0x70020, at 0x0014: vlda");
}

#[test]
fn a_design_that_never_finishes_stops_at_the_limit_or_on_request() {
    let mut design = new();
    design.core(CORE, FOREVER).wait(OUT);
    let options = Options { cycle_limit: 100_000, ..Options::default() };
    fails_under(options, &design, FaultKind::CycleLimit, "not done after 100000 cycles");

    let mut simulator = Simulator::new(Options::default());
    simulator.stop_when(Arc::new(true.into()));
    let fault = design.run_on(&mut simulator, &mut Buffers::default()).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Stopped);
}
