//! Addressing, and the loads and stores that reshape their data.

use std::array::from_fn;

use super::{Registers, bench};
use crate::core::{Bench, FaultKind};

const OWN: u32 = 0x7_0000;

/// A bench whose `p0` points at the bytes 0, 1, 2 and so on.
fn on_ramp(source: &str) -> Bench {
    let mut bench = bench(source).set("p0", OWN);
    bench.set_memory(OWN, &from_fn::<u8, 1024, _>(|byte| byte as u8));
    bench
}

#[test]
fn parts_of_words_are_extended_and_merged() {
    let source = "lda.s8 r0, [p0, dj0] | lda.u16 r1, [p0, dj0] | st.s8 r2, [p0, #1] | wait 5 | mova r2, #-1 | lda r3, [p0, #0]";
    let bench = on_ramp(&source.replace("mova r2, #-1", "mov r2, #-1"))
        .set("dj0", 0x82)
        .set("r2", 0x55)
        .finish();
    assert_eq!(
        ["r0", "r1", "r3"].map(|name| bench.get::<u32>(name)),
        [0xFFFF_FF82, 0x8382, 0x0302_5500]
    );
}

/// The offsets that a stepping load visits.
fn walk<const N: usize>(load: &str, counter: &[u32]) -> [u32; N] {
    let source: String = (0..N).map(|index| format!("{load} r{index}, [p0], d0 |")).collect();
    let mut bench = on_ramp(&source).set("d0", <[u32; 4]>::try_from(&counter[..4]).unwrap());
    bench = bench.set("d4", <[u32; 4]>::try_from(&counter[counter.len() - 4..]).unwrap()).finish();
    from_fn(|index| bench.get(&format!("r{index}")))
}

#[test]
fn counters_walk_two_and_three_dimensions() {
    assert_eq!(walk("lda.2d.u8", &[10, 2, 1, 0]), [0, 1, 2, 12, 13, 14, 24]);
    assert_eq!(
        walk("lda.3d.u8", &[-20i32 as u32, 1, 1, 0, 0, 2, 10, 0]),
        [0, 1, 11, 12, 22, 23, 3, 4]
    );
}

#[test]
fn a_gather_reads_the_interleaved_copies_of_a_table() {
    let addresses = [0, 0, 0, 0, OWN + 8, OWN + 8, OWN + 0x45, OWN + 0x60];
    let bench = on_ramp("vldb.4x32.hi wl1, wl0").set("wl0", addresses).finish();
    assert_eq!(bench.get::<[[u8; 8]; 4]>("wl1").map(|entry| entry[0]), [8, 0x18, 0x40, 0x70]);
}

#[test]
fn loads_and_stores_convert_on_the_way() {
    let source =
        "vlda.ups.4x dm0, s0, upssign0, [p0, #0]; vldb.unpack y0, unpacksign1, [p1, #128] | wait 8
        vst.srs.2x cml0, s1, srssign0, [p2], #64 | wait 2 | vst.pack y0, packsign1, [p2, #0]";
    let mut bench =
        on_ramp(source).set("p1", OWN).set("p2", OWN + 0x4000).set("s0", 3).set("s1", 1);
    for (mode, value) in [
        ("crsat", 1),
        ("crrnd", 0),
        ("crupsmode", 0),
        ("crsrsmode", 0),
        ("crunpacksize", 1),
        ("crpacksize", 1),
    ] {
        bench = bench.set(mode, value);
    }
    let bench = bench.finish();
    assert_eq!(
        bench.memory(OWN + 0x4000, 64),
        bytemuck::bytes_of(&from_fn::<u16, 32, _>(|lane| 4 * lane as u16))
    );
    assert_eq!(bench.memory(OWN + 0x4040, 64), bench.memory(OWN + 128, 64));
}

#[test]
fn the_fifos_copy_between_unaligned_addresses_and_touch_nothing_else() {
    let source = "vlda.fill.512 [p0, lf0, r24] | vlda.pop.512 x0, [p0, lf0, r24] | vlda.pop.512 x1, [p0, lf0, r24, m0]
        vlda.fill.512 [p0, lf0, r24] | vlda.pop.576 ex2, [p0, lf0, r24] | wait 7
        vst.push.512 x0, [p2, sf, r26] | vst.push.512 x1, [p2, sf, r26] | vst.push.576 ex2, [p2, sf, r26] | vst.flush.512 [p2, sf, r26]";
    let mut bench = on_ramp(source)
        .set("p0", OWN + 5)
        .set("p2", OWN + 0x403D)
        .set("r24", 0)
        .set("r26", 0)
        .set("m0", 3);
    bench.set_memory(OWN + 0x4000, &[0xEE; 512]);
    let bench = bench.finish();
    let expected: Vec<u8> =
        [0xEE].into_iter().chain(5..133).chain(136..208).chain([0xEE]).collect();
    assert_eq!(bench.memory(OWN + 0x403C, 202), expected);
    assert_eq!(bench.get::<u32>("p2"), OWN + 0x403D + 200);
}

#[test]
fn a_fill_lasts_for_eight_pops_of_block_float() {
    let pops = |count: usize| {
        let source = format!(
            "vlda.fill.512 [p0, lf0, r24] | {}",
            "vlda.pop.576 ex0, [p0, lf0, r24] |".repeat(count)
        );
        on_ramp(&source).set("r24", 0)
    };
    assert_eq!(pops(8).finish().get::<u8>("ex0"), (7 * 72) as u8);
    assert!(matches!(pops(9).fault(), FaultKind::Fifo(_)));
}
