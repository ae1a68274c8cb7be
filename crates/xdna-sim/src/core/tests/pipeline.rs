//! When operands are read, results land, branches take effect and time passes.

use std::array::from_fn;

use super::{Registers, assemble, bench};
use crate::core::{Core, DATA_BYTES, FloatModel, Memories, Program, Request, Side, Stop};

const OWN: u32 = 0x7_0000;

#[test]
fn a_load_lands_after_seven_bundles_and_earlier_readers_get_the_old_value() {
    let mut bench =
        bench("lda r0, [p0, #0] | wait 5 | mov r1, r0 | mov r2, r0").set("p0", OWN).set("r0", 1);
    bench.set_memory(OWN, &2u32.to_le_bytes());
    let bench = bench.finish();
    assert_eq!([bench.get::<u32>("r1"), bench.get("r2")], [1, 2]);
}

#[test]
fn instructions_of_one_bundle_see_the_registers_from_before_it() {
    let bench = bench("padda [p0], #64; mov p1, p0 | movs p2, r1; add r1, r1, #1")
        .set("p0", 1)
        .set("r1", 5)
        .finish();
    assert_eq!(["p0", "p1", "p2", "r1"].map(|name| bench.get::<u32>(name)), [65, 1, 5, 6]);
}

#[test]
fn a_float_chain_needs_three_bundles_and_an_integer_chain_two() {
    let chain = |mac: &str, wait: usize, mode: u32, one: u16| {
        let source =
            format!("{mac} dm0, dm0, y0, y0, r0 | wait {wait} | {mac} dm0, dm0, y0, y0, r0");
        bench(&source).set("r0", mode).set("y0", [one; 64]).set("dm0", 0).finish().get::<u32>("dm0")
    };
    assert_eq!([1, 2].map(|wait| f32::from_bits(chain("vmac.f", wait, 60, 0x3F80))), [1.0, 2.0]);
    assert_eq!([0, 1].map(|wait| chain("vmac", wait, 56, 1)), [1, 2]);
}

#[test]
fn a_multiply_keeps_the_vectors_that_it_read_at_issue() {
    let source = "vmul.f dm0, x0, x0, r0; vbcst.16 x0, r1";
    let bench = bench(source).set("r0", 60).set("r1", 0).set("x0", [0x4000u16; 32]).finish();
    assert_eq!(bench.get::<[f32; 32]>("dm0"), [4.0; 32]);
}

#[test]
fn forwarding_serves_only_readers_on_the_same_path() {
    let source = "vbcst.32 x0, r1 | vmov x1, x0; vst x0, [p0, #0] | vmov wh2, wl0 | vmov x3, x2";
    let bench =
        bench(source).set("r1", 7).set("x0", [1; 16]).set("x2", [2; 16]).set("p0", OWN).finish();
    assert_eq!(bench.get::<[u32; 16]>("x1"), [7; 16]);
    assert_eq!(bench.memory(OWN, 4), 1u32.to_le_bytes());
    assert_eq!(bench.get::<[u32; 16]>("x3"), from_fn(|lane| if lane < 8 { 2 } else { 7 }));
}

#[test]
fn a_rounding_store_reaches_memory_two_bundles_after_a_plain_one() {
    let source =
        "vst.srs.2x cml0, s0, srssign1, [p0, #0] | wait 1 | vldb x0, [p0, #0] | vldb x1, [p0, #0]";
    let mut bench = bench(source).set("p0", OWN).set("cml0", [3; 32]);
    for mode in ["s0", "crsat", "crrnd", "crsrsmode"] {
        bench = bench.set(mode, 0);
    }
    bench.set_memory(OWN, &[0; 64]);
    let bench = bench.finish();
    assert_eq!([bench.get::<[u16; 32]>("x0"), bench.get("x1")], [[0; 32], [3; 32]]);
}

#[test]
fn five_delay_slots_run_and_a_call_returns_after_them() {
    let source = "jl #function | add r0, r0, #1 | wait 3 | add r0, r0, #1 | .p2align 4
        add r1, r0, #0 | done | .p2align 4
        function: ret lr | wait 4 | add r0, r0, #10 | add r0, r0, #50";
    let bench = bench(source).set("r0", 0).finish();
    assert_eq!(bench.get::<u32>("r1"), 12);
    assert_eq!(bench.core.counters().bundles, 14);
}

#[test]
fn jnzd_tests_before_it_decrements() {
    let bench = bench("top: jnzd r1, r1, p0 | add r0, r0, #1 | wait 4")
        .set("p0", 0)
        .set("r0", 0)
        .set("r1", 3)
        .finish();
    assert_eq!([bench.get::<i32>("r0"), bench.get("r1")], [4, -1]);
}

/// A hardware loop of `count` passes that keeps the rules, if its body has three bundles or more.
pub(super) fn hardware_loop(count: u32, body: &str, last: &str) -> String {
    let padding = ".size 16 | nop | ".repeat(7);
    format!(
        "movxm ls, #top | movxm le, #last | movxm lc, #{count} | .p2align 4 | {padding} top: {body} | .p2align 4 | .size 16 | last: {last}"
    )
}

#[test]
fn a_hardware_loop_costs_no_cycles_and_overlaps_its_passes() {
    let source = hardware_loop(20, "lda r1, [p0], #4 | add r0, r0, r1", "nop");
    let mut bench = bench(&source).set("p0", OWN).set("r0", 0).set("r1", 0);
    bench.set_memory(OWN, bytemuck::cast_slice(&from_fn::<u32, 20, _>(|i| 1 << i)));
    let bench = bench.finish();
    // The sum runs two passes behind the loads.
    assert_eq!(bench.get::<u32>("r0"), (1 << 18) - 1);
    assert_eq!(bench.core.counters().cycles(), 10 + 60 + 1);
}

#[test]
fn a_loop_of_one_bundle_keeps_each_load_apart() {
    let source =
        hardware_loop(20, "nop", "lda r1, [p0], #4; add r0, r0, r1").replace("#top", "#last");
    let mut bench = bench(&source).set("p0", OWN).set("r0", 0).set("r1", 0);
    bench.core.set_strict(false);
    bench.set_memory(OWN, bytemuck::cast_slice(&from_fn::<u32, 20, _>(|i| 1 << i)));
    assert_eq!(bench.finish().get::<u32>("r0"), (1 << 13) - 1);
}

#[test]
fn a_bundle_costs_its_largest_count_of_accesses_to_one_bank() {
    let stalls = |banks: [u32; 3]| {
        let mut bench = bench("vlda x0, [p0, #0]; vldb x1, [p1, #0]; vst x2, [p2, #0]");
        for (name, bank) in ["p0", "p1", "p2"].into_iter().zip(banks) {
            bench = bench.set(name, 0x4_0000 + bank * 0x4000);
        }
        bench.finish().core.counters().bank_stalls
    };
    assert_eq!(
        [[12, 13, 14], [12, 13, 12], [13, 13, 13], [12, 8, 4], [8, 8, 12]].map(stalls),
        [0, 1, 2, 0, 1]
    );
}

#[test]
fn locks_wait_and_count_their_stalls() {
    let mut bench = bench(
        "event #0 | acq #48, r0 | wait 3 | rel r2, r1 | wait 3 | acq.cond #0, r0, r26 | event #1",
    );
    bench = bench.set("r0", -2).set("r1", 3).set("r2", 17).set("r26", 0);
    bench.locks[48] = 1;
    assert_eq!(
        bench.run(100),
        Ok(Stop::Request(Request::Acquire { side: Side::Own, lock: 0, value: -2 }))
    );
    bench.locks[48] = 5;
    let mut bench = bench.finish();
    assert_eq!([bench.locks[48], bench.locks[17], bench.locks[0]], [3, 3, 0]);
    let marks = bench.core.take_marks();
    assert_eq!(
        marks.iter().map(|mark| (mark.event, mark.cycle, mark.bundles)).collect::<Vec<_>>(),
        [(0, 0, 0), (1, 12, 10)]
    );
}

#[test]
fn streams_carry_words_and_packet_headers() {
    let mut bench =
        bench("mov r0, ss | wait 6 | mov.ph ms, r1, #2 | mov.tlast ms, r0").set("r1", 5);
    bench.stream_in.push_back(99);
    assert_eq!(bench.finish().stream_out, [(0x2005, false), (99, true)]);
}

#[test]
fn the_cascade_carries_512_bits_while_it_is_enabled() {
    let source = "vmov mcd, x0 | vmov mcd, x0 | movx crmcden, #0 | vmov mcd, x1 | vmov.2 dm0, scd | vmov x2, scd";
    let bench = bench(source).set("x0", [7; 16]).set("x1", [8; 16]).finish();
    assert_eq!(bench.get::<[[u32; 16]; 4]>("dm0"), [[0; 16], [0; 16], [7; 16], [0; 16]]);
    assert_eq!((bench.get::<[u32; 16]>("x2"), bench.cascade.len()), ([7; 16], 0));
}

#[test]
fn a_tile_register_is_read_from_the_array() {
    let mut bench = bench("lda.tm r0, [p0, #16]").set("p0", 0x9_F000);
    assert_eq!(bench.run(10), Ok(Stop::Request(Request::TileRead { offset: 0x1_F010 })));
    bench.core.grant_word(0, 42, false);
    assert_eq!(bench.finish().get::<u32>("r0"), 42);
}

#[test]
fn the_stack_is_what_sp_has_covered() {
    let bench = bench("movxm sp, #0x71000 | paddxm [sp], #128 | paddxm [sp], #-64").finish();
    assert_eq!(bench.core.stack(), 0x7_1000..0x7_1080);
}

#[test]
fn bounds_and_late_neighbours_change_neither_results_nor_cycles() {
    let body =
        "lda r1, [p0], #4; st r0, [p0, #0] | lda r2, [p1], #4; st r1, [p2], #4; add r0, r0, r2";
    let setup = "movxm p0, #0x70000 | movxm p1, #0x50000 | movxm p2, #0x70400 | mova r0, #1 | mova r1, #2 | mova r2, #3";
    let program = Program::new(&assemble(&format!("{setup} | {}", hardware_loop(50, body, "nop"))));
    let outcome = |slice: u64, lends_first: bool| {
        let [mut own, mut west]: [Box<[u8; DATA_BYTES]>; 2] =
            from_fn(|side| Box::new(from_fn(|i| (i * 7 + side) as u8)));
        let mut core = Core::new(slice, FloatModel::default());
        core.start(program.clone(), 0);
        let mut stop = Stop::Bound;
        while stop != Stop::Done {
            let lends = lends_first || stop == Stop::NeedsNeighbours;
            let memories = if lends {
                Memories::all(&mut own, [None, Some(&mut west), None])
            } else {
                Memories::own(&mut own)
            };
            stop = core.run(memories, core.clock() + slice).unwrap();
        }
        (own, *core.counters())
    };
    let expected = outcome(1 << 20, true);
    std::thread::scope(|scope| {
        for slice in [1, 2, 7] {
            let (outcome, expected) = (&outcome, &expected);
            scope.spawn(move || assert!(outcome(slice, false) == *expected));
        }
    });
}
