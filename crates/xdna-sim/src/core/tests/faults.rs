//! Each thing that the chip gets wrong in silence raises its named fault.

use xdna_isa::{Reg, RegFile};

use super::pipeline::hardware_loop;
use super::{Registers, assemble, bench};
use crate::core::{Bench, FaultKind, FloatModel, Program};

#[test]
fn a_fault_gives_the_address_and_the_disassembly() {
    let fault = bench("nop | vlda x0, [p0, #0]").set("p0", 0x7_0020).run(10).unwrap_err();
    assert_eq!(
        fault.to_string(),
        "unaligned access of 64 bytes at 0x70020, at 0x0002: vlda x0, [p0, #0x0]"
    );
}

#[test]
fn a_register_read_before_its_first_write_lands_is_a_fault() {
    let unwritten = |file, index| FaultKind::UnwrittenRegister(Reg::new(file, index));
    assert_eq!(bench("add r0, r1, #1").fault(), unwritten(RegFile::R, 1));
    let early = |load: &str, user: &str| {
        bench(&format!("{load}, [p0, #0] | wait 5 | {user}")).set("p0", 0x7_0000).fault()
    };
    assert_eq!(early("lda p1", "lda r0, [p1, #0]"), unwritten(RegFile::P, 1));
    assert_eq!(early("vlda x1", "vadd.16 x0, x1, x1"), unwritten(RegFile::X, 1));
}

#[test]
fn registers_that_hold_nothing_can_be_spilled_and_moved() {
    let bench =
        bench("st r8, [sp, #-4]; mov r9, r10 | vst x3, [sp, #-128]").set("sp", 0x7_1000).finish();
    assert_eq!(bench.get::<u32>("r9"), bench.get::<u32>("r10"));
}

#[test]
fn two_users_of_one_port_conflict() {
    let fault = bench("lda r0, [p0, #0] | wait 4 | mul r1, r2, r2")
        .set("p0", 0x7_0000)
        .set("r2", 1)
        .fault();
    assert_eq!(fault, FaultKind::PortConflict { port: "scalar_write_load", other: 0 });
}

#[test]
fn two_results_cannot_land_in_one_register_together() {
    let fault = bench("vldb x0, [p0, #0] | wait 4 | vbcst.8 x0, r0")
        .set("p0", 0x7_0000)
        .set("r0", 1)
        .fault();
    assert_eq!(fault, FaultKind::WriteConflict(Reg::new(RegFile::X, 0)));
}

#[test]
fn branches_must_be_aligned_and_apart() {
    assert_eq!(bench("j p0 | wait 9").set("p0", 6).fault(), FaultKind::UnalignedBranch(6));
    assert_eq!(bench("j #0 | wait 4 | j #0 | wait 5").fault(), FaultKind::BranchInDelaySlot);
    assert_eq!(bench("j #0x4000 | wait 5").fault(), FaultKind::PastTheEnd);
}

#[test]
fn each_rule_of_hardware_loops_is_checked() {
    let valid = hardware_loop(2, "nop | nop", "nop");
    let broken = |from: &str, to: &str| match bench(&valid.replace(from, to)).fault() {
        FaultKind::LoopRule(rule) => rule,
        other => panic!("{other}"),
    };
    assert!(broken("top:", "nop | top:").contains("its start"));
    assert!(broken(".size 16 | last:", "nop | .size 16 | last:").contains("last bundle is not at"));
    assert!(broken(".size 16 | last:", "last:").contains("16 bytes wide"));
    assert!(broken(".size 16 | nop |", "").contains("112 bytes"));
    assert_eq!(bench(&hardware_loop(2, "nop", "nop")).fault(), FaultKind::ShortLoop);
    assert_eq!(bench(&valid).finish().core.counters().bundles, 10 + 6 + 1);
}

#[test]
fn addresses_must_be_aligned_and_in_the_map() {
    let fault = |access: &str, address: u32| bench(access).set("p0", address).fault();
    assert_eq!(
        fault("st r0, [p0, #0]", 0x7_0002),
        FaultKind::UnalignedAccess { address: 0x7_0002, bytes: 4 }
    );
    assert_eq!(
        fault("vldb wl0, [p0, #0]", 0x5_0010),
        FaultKind::UnalignedAccess { address: 0x5_0010, bytes: 32 }
    );
    assert_eq!(fault("lda r0, [p0, #4]", 0x7_FFFC), FaultKind::OutOfMap(0x8_0000));
    assert_eq!(fault("vst x0, [p0, #0]", 0), FaultKind::OutOfMap(0));
}

#[test]
fn locks_must_exist_and_keep_their_distance() {
    let fault = |source: &str| bench(source).set("r0", 0).set("r1", 64).set("p0", 0x7_0000).fault();
    assert_eq!(fault("rel r1, r0"), FaultKind::UnknownLock(64));
    assert_eq!(fault("rel #48, r0 | wait 2 | acq #49, r0"), FaultKind::LockSpacing);
    assert_eq!(fault("st r0, [p0, #0] | wait 2 | rel #48, r0"), FaultKind::AccessNearLock);
    assert_eq!(fault("acq #48, r0 | wait 2 | lda r2, [p0, #0]"), FaultKind::AccessNearLock);
    bench("acq #48, r0 | wait 3 | st r0, [p0, #0] | wait 3 | rel #48, r0")
        .set("r0", 0)
        .set("p0", 0x7_0000)
        .finish();
}

#[test]
fn rounding_without_a_mode_is_a_fault_if_strict_and_else_a_warning() {
    let source = "vconv.bf16.fp32 x0, cml0 | vconv.bf16.fp32 x1, cml0";
    assert_eq!(bench(source).fault(), FaultKind::UnsetMode(Reg::CR_RND));
    let mut lenient = bench(source);
    lenient.core.set_strict(false);
    assert_eq!(
        lenient.finish().core.take_warnings(),
        ["crrnd is used without being set, at 0x0000: vconv.bf16.fp32 x0, cml0"]
    );
}

#[test]
fn modes_with_no_published_meaning_are_faults() {
    let fault = |source: &str, mode: u32| {
        bench(source).set("r0", mode).set("x0", 0).set("crrnd", mode).fault()
    };
    assert_eq!(fault("vshuffle x1, x0, x0, r0", 56), FaultKind::UnknownMode("shuffle", 56));
    assert_eq!(fault("vmul.f dm0, x0, x0, r0", 28), FaultKind::UnknownMode("multiplier", 28));
    assert_eq!(fault("vmul dm0, x0, x0, r0", 60), FaultKind::UnknownMode("multiplier", 60));
    assert_eq!(fault("vconv.bf16.fp32 x0, cml0", 4), FaultKind::UnknownMode("rounding", 4));
}

#[test]
fn a_program_must_end_with_done() {
    let program = assemble("nop");
    assert_eq!(Bench::new(&program[..2]).fault(), FaultKind::PastTheEnd);
    assert_eq!(Bench::new(&program[..4]).fault(), FaultKind::UnknownInstruction);
    assert_eq!(Bench::new(&[]).fault(), FaultKind::PastTheEnd);
}

/// Random bundles on random registers may fault, and must never panic.
#[test]
fn no_program_panics_the_simulator() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bundles = 0;
    for seed in 0..3000 {
        let mut program = Vec::new();
        while program.len() < 48 {
            let bytes: [u8; 16] = std::array::from_fn(|_| random.u8(..));
            xdna_isa::Bundle::decode(&bytes)
                .into_iter()
                .for_each(|bundle| bundle.encode(&mut program));
        }
        let mut bench = Bench::with(Program::new(&program), seed, FloatModel::default());
        bench.core.set_strict(false);
        for file in [RegFile::R, RegFile::P, RegFile::D2, RegFile::S, RegFile::X] {
            for reg in file.regs() {
                let value =
                    [0x7_0000 + 64 * random.u32(..1024), random.u32(..130), random.u32(..), 0]
                        [random.usize(..4)];
                bench.core.set_register(reg, &value.to_le_bytes());
            }
        }
        let _ = bench.run(100);
        bundles += bench.core.counters().bundles;
    }
    assert!(bundles > 3000, "only {bundles} bundles ran");
}

#[test]
fn ports_that_only_llvm_keeps_clear_stop_only_a_strict_core() {
    for (source, port) in [
        ("ret lr; mov r1, r0 | wait 5 | .p2align 4", "trace"),
        ("st.s8 r0, [p0, #0] | lda r1, [p0, #4] | wait 7", "word_load_a"),
    ] {
        let start = || bench(source).set("lr", 16).set("r0", 7).set("p0", 0x7_0000);
        let mut lax = start();
        lax.core.set_strict(false);
        lax.set_memory(0x7_0004, &7u32.to_le_bytes());
        assert_eq!(lax.finish().get::<u32>("r1"), 7, "{source}");
        let mut strict = start();
        strict.core.set_strict(true);
        assert_eq!(strict.fault(), FaultKind::PortMargin { port, other: 0 });
    }
}

/// A bench that goes on where the chip would, whose first 128 bytes of memory count up from 0.
fn going_on(source: &str) -> Bench {
    let mut bench = bench(source).set("p0", 0x7_0000).set("r0", 0xAA);
    bench.set_memory(0x7_0000, &(0..128).collect::<Vec<u8>>());
    bench.core.set_strict(false);
    bench.core.keep_going(true);
    bench
}

fn overlooked(bench: &mut Bench) -> Vec<FaultKind> {
    bench.core.take_overlooked().iter().map(|fault| fault.kind).collect()
}

#[test]
fn a_byte_store_undoes_a_store_to_its_word_in_the_next_6_bundles() {
    let source = |gap| format!("st.s8 r0, [p0, #0] | wait {gap} | st.s8 r0, [p0, #1] | wait 7");
    let mut apart = going_on(&source(6)).finish();
    assert_eq!(apart.memory(0x7_0000, 4), [0xAA, 0xAA, 2, 3]);
    assert_eq!(overlooked(&mut apart), []);
    let mut close = going_on(&source(4)).finish();
    assert_eq!(close.memory(0x7_0000, 4), [0, 0xAA, 2, 3]);
    assert_eq!(overlooked(&mut close), [FaultKind::LostWrite(0x7_0000)]);
    let mut stopping = going_on(&source(4));
    stopping.core.keep_going(false);
    assert_eq!(stopping.fault(), FaultKind::LostWrite(0x7_0000));
}

#[test]
fn a_core_that_keeps_going_drops_the_low_bits_of_an_address_and_notes_each_place_once() {
    let source = "top: | vlda x0, [p1, #0] | padda [p1], #64 | jnzd r2, r2, p2 | wait 5
        st r0, [p3, #0] | st.s16 r0, [p4, #0] | wait 7";
    let bench = going_on(source).set("p1", 0x7_0020).set("p2", 0).set("r2", 1);
    let mut bench = bench.set("p3", 0x7_0006).set("p4", 0x7_000B).finish();
    assert_eq!(bench.get::<[u8; 64]>("x0"), std::array::from_fn(|byte| 64 + byte as u8));
    assert_eq!(bench.memory(0x7_0004, 8), [0xAA, 0, 0, 0, 8, 9, 0xAA, 0]);
    let unaligned = |(address, bytes)| FaultKind::UnalignedAccess { address, bytes };
    assert_eq!(
        overlooked(&mut bench),
        [(0x7_0020, 64), (0x7_0006, 4), (0x7_000B, 2)].map(unaligned)
    );
}

#[test]
fn a_core_that_keeps_going_passes_hazards_and_stops_where_the_chip_would() {
    let unwritten = FaultKind::UnwrittenRegister(Reg::new(RegFile::R, 9));
    let port = FaultKind::PortConflict { port: "scalar_write_load", other: 0 };
    let clash = FaultKind::WriteConflict(Reg::new(RegFile::X, 0));
    for (source, faults) in [
        ("add r1, r9, #1 | add r2, r9, #1", &[unwritten, unwritten][..]),
        ("lda r2, [p0, #0] | wait 4 | mul r1, r0, r0", &[port]),
        ("vldb x0, [p0, #0] | wait 4 | vbcst.8 x0, r0", &[clash]),
    ] {
        assert_eq!(overlooked(&mut going_on(source).finish()), faults, "{source}");
    }
    let outside = going_on("lda r1, [p1, #0]").set("p1", 0x1000);
    assert_eq!(outside.fault(), FaultKind::OutOfMap(0x1000));
    assert_eq!(going_on("j p1 | wait 9").set("p1", 6).fault(), FaultKind::UnalignedBranch(6));
}

#[test]
fn only_bit_0_of_a_locks_condition_counts() {
    for (condition, credits) in [(1, 1), (2, 0), (3, 1)] {
        let bench = bench("rel.cond #48, r0, r26").set("r0", 1).set("r26", condition).finish();
        assert_eq!(bench.locks[48], credits, "{condition}");
    }
}
