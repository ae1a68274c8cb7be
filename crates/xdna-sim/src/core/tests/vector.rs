//! Lane arithmetic, comparisons and permutations.

use std::array::from_fn;

use super::{Registers, random_bytes, result};
use crate::core::Bench;

fn ramps(bench: Bench) -> Bench {
    bench.set("y0", from_fn::<u8, 128, _>(|byte| byte as u8))
}

#[test]
fn lane_operations_match_scalar_arithmetic_at_every_width() {
    type Rule = fn(i64, i64, bool) -> (Option<i64>, Option<bool>);
    let rules: [(&str, Rule); 14] = [
        ("vadd.W x2, x0, x1", |a, b, _| (Some(a + b), None)),
        ("vsub.W x2, x0, x1", |a, b, _| (Some(a - b), None)),
        ("vaddsub.W x2, x0, x1, M", |a, b, bit| (Some(if bit { a - b } else { a + b }), None)),
        ("vsel.W x2, x0, x1, M", |a, b, bit| (Some(if bit { b } else { a }), None)),
        ("vband x2, x0, x1", |a, b, _| (Some(a & b), None)),
        ("vbor x2, x0, x1", |a, b, _| (Some(a | b), None)),
        ("veqz.W M, x0", |a, _, _| (None, Some(a == 0))),
        ("vlt.W M, x0, x1, S", |a, b, _| (None, Some(a < b))),
        ("vge.W M, x0, x1, S", |a, b, _| (None, Some(a >= b))),
        ("vmax_lt.W x2, M, x0, x1, S", |a, b, _| (Some(a.max(b)), Some(a < b))),
        ("vmin_ge.W x2, M, x0, x1, S", |a, b, _| (Some(a.min(b)), Some(a >= b))),
        ("vmaxdiff_lt.W x2, M, x0, x1, S", |a, b, _| (Some((a - b).max(0)), Some(a < b))),
        ("vsub_ge.W x2, M, x0, x1, S", |a, b, _| (Some(a - b), Some(a >= b))),
        ("vabs_gtz.W x2, M, x0, S", |a, _, _| (Some(a.abs()), Some(a > 0))),
    ];
    let always_signed: [(&str, Rule); 2] = [
        ("vneg_gtz.W x2, M, x0", |a, _, _| (Some(-a), Some(a > 0))),
        ("vbneg_ltz.sW x2, M, x0", |a, _, _| (Some(!a), Some(a < 0))),
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let cases = rules
        .iter()
        .flat_map(|rule| [(rule, false), (rule, true)])
        .chain(always_signed.iter().map(|rule| (rule, true)));
    for (&(text, rule), signed) in cases {
        for bits in [8, 16, 32] {
            let source = text
                .replace('W', &bits.to_string())
                .replace('M', if bits == 8 { "r17:r16" } else { "r16" });
            let source = source.replace('S', if signed { "vaddsign1" } else { "vaddsign0" });
            let (mut vectors, mask): ([[u32; 16]; 2], u64) =
                (random_bytes(&mut random), random.u64(..));
            (vectors[0][3], vectors[0][4]) = (0, vectors[1][4]);
            let set_up = |bench: Bench| bench.set("y0", vectors).set("r17:r16", mask);
            let (lanes, flags): ([u32; 16], u64) =
                (result(&source, set_up, "x2"), result(&source, set_up, "r17:r16"));
            for index in 0..512 / bits {
                let lane = |words: &[u32; 16]| {
                    let top = words[index * bits / 32] << (32 - bits - index * bits % 32);
                    (if signed { i64::from(top as i32) } else { i64::from(top) }) >> (32 - bits)
                };
                let (value, flag) =
                    rule(lane(&vectors[0]), lane(&vectors[1]), mask >> index & 1 != 0);
                assert!(
                    value.is_none_or(|value| (value - lane(&lanes)) % (1 << bits) == 0),
                    "{source}, lane {index}"
                );
                assert!(
                    flag.is_none_or(|flag| flag == (flags >> index & 1 != 0)),
                    "{source}, mask bit {index}"
                );
            }
        }
    }
}

#[test]
fn bf16_comparison_orders_zeros_and_is_false_for_nan() {
    let (a, b) = ([0x8000u16, 0xC000, 0x7FC0, 0x3F80], [0x0000u16, 0xBF80, 0x3F80, 0x7FC0]);
    let set_up = |bench: Bench| bench.set("x0", a).set("x1", b);
    assert_eq!(
        result::<[u16; 4]>("vmax_lt.bf16 x2, r16, x0, x1", set_up, "x2"),
        [0, 0xBF80, 0x7FC0, 0x3F80]
    );
    assert_eq!(result::<[u16; 4]>("vmin_ge.bf16 x2, r16, x0, x1", set_up, "x2"), a);
    assert_eq!(result::<u32>("vlt.bf16 r16, x0, x1", set_up, "r16"), 0b0011);
    assert_eq!(result::<u32>("vge.bf16 r16, x0, x1", set_up, "r16"), !0b1111);
}

fn shuffled(mode: u32) -> [u8; 64] {
    result("vshuffle x2, x0, x1, r0", |bench| ramps(bench).set("r0", mode), "x2")
}

#[test]
fn shuffles_transpose_as_their_names_say() {
    let starts: [(u32, [u8; 8]); 9] = [
        (1, [1, 3, 5, 7, 9, 11, 13, 15]),
        (18, [0, 1, 64, 65, 2, 3, 66, 67]),
        (21, [32, 96, 33, 97, 34, 98, 35, 99]),
        (23, [64, 65, 66, 67, 68, 69, 70, 71]),
        (35, [0, 8, 16, 24, 32, 40, 48, 56]),
        (38, [2, 3, 0, 1, 6, 7, 4, 5]),
        (53, [8, 9, 24, 25, 40, 41, 56, 57]),
        (54, [60, 61, 62, 63, 56, 57, 58, 59]),
        (55, [3, 2, 1, 0, 7, 6, 5, 4]),
    ];
    for (mode, start) in starts {
        assert_eq!(shuffled(mode)[..8], start, "mode {mode}");
    }
    assert_eq!(shuffled(40)[16..24], [16, 17, 20, 21, 24, 25, 28, 29], "small matrices repeat");
}

#[test]
fn each_shuffle_is_undone_by_that_of_the_transposed_shape() {
    let identity: Vec<u8> = (0..128).collect();
    let both = |mode: u32| [shuffled(mode), shuffled(mode + 1)].concat();
    let after = |first: &[u8], second: &[u8]| {
        second.iter().map(|&index| first[usize::from(index)]).collect::<Vec<_>>()
    };
    for (mode, inverse) in [
        (0, 20),
        (2, 18),
        (4, 16),
        (6, 14),
        (8, 12),
        (10, 10),
        (22, 22),
        (24, 26),
        (30, 32),
        (52, 52),
    ] {
        assert_eq!(after(&both(mode), &both(inverse)), identity, "mode {mode}");
    }
    for (mode, inverse) in [
        (28, 29),
        (34, 34),
        (35, 35),
        (36, 37),
        (39, 39),
        (40, 41),
        (42, 43),
        (44, 45),
        (46, 47),
        (48, 49),
        (50, 51),
    ] {
        assert_eq!(after(&shuffled(mode), &shuffled(inverse)), identity[..64], "mode {mode}");
    }
}

#[test]
fn lanes_are_broadcast_extracted_inserted_and_shifted() {
    let ends = |source: &str| {
        let set_up = |bench| {
            ramps(bench)
                .set("r1:r0", [0xA3A2_A1A0u32, 0xA7A6_A5A4])
                .set("r2", 3)
                .set("r29", 1)
                .set("r30", 62)
                .set("s0", 1)
        };
        let bytes: [u8; 64] = result(source, set_up, "x2");
        [bytes[0], bytes[1], bytes[2], bytes[3], bytes[62], bytes[63]]
    };
    assert_eq!(ends("vbcst.16 x2, r0"), [0xA0, 0xA1, 0xA0, 0xA1, 0xA0, 0xA1]);
    assert_eq!(ends("vbcst.64 x2, r1:r0"), [0xA0, 0xA1, 0xA2, 0xA3, 0xA6, 0xA7]);
    assert_eq!(ends("vbcstshfl.16 x2, r0, r29"), [0xA1, 0xA1, 0xA1, 0xA1, 0, 0]);
    assert_eq!(ends("vextbcst.128 x2, x1, r2"), [112, 113, 114, 115, 126, 127]);
    assert_eq!(ends("vextbcst.8 x2, x0, #9"), [9; 6]);
    assert_eq!(ends("vinsert.16 x2, x0, r29, r0"), [0, 1, 0xA0, 0xA1, 62, 63]);
    assert_eq!(ends("vpush.hi.16 x2, x0, r0"), [2, 3, 4, 5, 0xA0, 0xA1]);
    assert_eq!(ends("vpush.lo.8 x2, r0, x0"), [0xA0, 0, 1, 2, 61, 62]);
    assert_eq!(ends("vshift x2, x0, x1, r2"), [3, 4, 5, 6, 65, 66]);
    assert_eq!(ends("vshift.align x2, x0, s0, x1, r30"), [4, 5, 64, 65, 124, 125]);
    let extracted = |source: &str| result::<i32>(source, |bench| bench.set("x0", [1i16, -2]), "r0");
    assert_eq!(extracted("vextract.16 r0, x0, #1, vaddsign1"), -2);
    assert_eq!(extracted("vextract.16 r0, x0, #1, vaddsign0"), 0xFFFE);
}
