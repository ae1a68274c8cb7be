//! Faults that the chip goes on past are warnings on request, and the run does what the chip would.

use xdna_array::{Channel, Descriptor, Op, Port, Register, Task, Tile};
use xdna_sim::{Buffers, FaultKind, Options, Simulator, core};

use crate::design::{Design, IN, MEMORY, OUT, OWN, ramp, round_trip, to_bytes, to_words};

const CORE: Tile = Tile::core(1, 0);
const FOUR: Descriptor = Descriptor::linear(0, 4);

/// The output and the warnings of a design that otherwise stops with `kind`.
#[track_caller]
fn past(design: &Design, kind: FaultKind) -> (Vec<u32>, Vec<String>) {
    assert_eq!(design.run_with(Options::default(), &ramp(8), 4).unwrap_err().kind, kind);
    let mut simulator = Simulator::new(Options::default());
    simulator.keep_going();
    let mut buffers = Buffers(vec![to_bytes(&ramp(8)), vec![0; 16]]);
    let warnings = design.run_on(&mut simulator, &mut buffers).unwrap().warnings;
    assert!(warnings[0].starts_with(&kind.to_string()), "{warnings:?}");
    (to_words(&buffers.0[1]), warnings)
}

fn looped() -> Design {
    Design::default().connect(IN.tile, Port::Dma(0), Port::Dma(0)).clone()
}

#[test]
fn unaligned_accesses_get_a_warning_for_each_place() {
    let mut design = round_trip(CORE);
    design.locks(CORE, &[0]).task(Channel::mm2s(CORE, 0), 0, FOUR.acquiring(0, 1), 1);
    let program = "movxm p0, #0x70001 | movxm r0, #4 | again: | st r0, [p0], #4 | add r0, r0, #-1
        | jnz r0, #again | lda r1, [p0, #0] | movxm r9, #1 | rel #48, r9 | done";
    design.core(CORE, program).shim(OUT, FOUR).wait(OUT);
    let kind = core::FaultKind::UnalignedAccess { address: 0x70001, bytes: 4 };
    let (output, warnings) = past(&design, FaultKind::Core(kind));
    assert_eq!((output, warnings.len()), (vec![4, 3, 2, 1], 2));
    assert!(warnings[1].contains("core (1,2): unaligned access of 4 bytes at 0x70011, at 0x"));
}

#[test]
fn a_value_that_is_too_wide_and_an_unaligned_patch_are_cut() {
    let mut design = looped();
    let address = Register::Lock(0).address(MEMORY).unwrap();
    design.op(Ok(Op::Write { address, value: 66 })).op(Ok(Op::Poll {
        address,
        mask: !0,
        value: 2,
    }));
    design.op(Op::descriptor(IN.tile, 0, &FOUR)).op(Op::patch(1, 0, 0, 6));
    design.op(Op::push(IN, Task::once(0))).shim(OUT, FOUR).wait(OUT);
    let (output, warnings) = past(&design, FaultKind::FieldOverflow);
    assert_eq!((output, warnings.len()), (vec![2, 3, 4, 5], 2));
}

#[test]
fn a_stream_can_end_before_its_transfers() {
    let mut design = looped();
    design.shim(IN, FOUR).shim_descriptor(1, 1, 1, Descriptor::linear(0, 8));
    assert_eq!(past(design.op(Op::push(OUT, Task::once(1))), FaultKind::Undrained).1.len(), 1);
}

#[test]
fn a_descriptor_can_change_in_use_and_a_stack_can_cover_a_buffer() {
    let mut design = Design::default();
    design.task(Channel::s2mm(MEMORY, 0), 0, Descriptor::linear(OWN, 4), 1);
    design.op(Op::descriptor(MEMORY, 0, &Descriptor::linear(OWN, 8)));
    assert_eq!(past(&design, FaultKind::DescriptorInUse).1.len(), 1);

    let mut design = Design::default();
    design.task(Channel::s2mm(CORE, 0), 0, Descriptor::linear(64, 4), 1);
    design.core(CORE, "movxm sp, #0x70000 | paddxm [sp], #128 | done");
    assert_eq!(past(&design, FaultKind::StackOverrun).1.len(), 1);
}

#[test]
fn what_halts_the_chip_still_stops_the_run() {
    let mut simulator = Simulator::new(Options::default());
    simulator.keep_going();
    let mut design = Design::default();
    design.core(CORE, "movxm p0, #0x1001 | lda r0, [p0, #0] | done");
    let fault = design.run_on(&mut simulator, &mut Buffers::default()).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Core(core::FaultKind::OutOfMap(0x1000)));
}
