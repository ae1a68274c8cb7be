//! Conversions, against the definitions of the rounding and saturation modes.

use std::array::from_fn;

use super::{Registers, random_bytes, result};
use crate::core::Bench;

const ROUNDINGS: [u32; 10] = [0, 1, 2, 3, 8, 9, 10, 11, 12, 13];

/// `value / 2^shift`, rounded as llvm-aie's `aie2p_defines.h` describes each mode.
fn rounded(value: i128, shift: u32, mode: u32) -> i128 {
    let (down, rest) = (value >> shift, value.rem_euclid(1 << shift));
    let up = match mode {
        _ if rest == 0 => false,
        8.. if 2 * rest != 1 << shift => 2 * rest > 1 << shift,
        0 | 8 => false,
        1 | 9 => true,
        2 | 10 => value < 0,
        3 | 11 => value > 0,
        12 => down % 2 != 0,
        _ => down % 2 == 0,
    };
    down + i128::from(up)
}

fn saturated(value: i128, bits: usize, signed: bool, mode: u32) -> i128 {
    let high = (1 << (bits - usize::from(signed))) - 1;
    let low = if signed { -high - i128::from(mode == 1) } else { 0 };
    (if mode == 0 { value } else { value.clamp(low, high) }).rem_euclid(1 << bits)
}

fn lane(bytes: &[u8], bits: usize, index: usize, signed: bool) -> i128 {
    let value = bytes[index * bits / 8..][..bits / 8]
        .iter()
        .rfold(0, |value, &byte| value << 8 | i128::from(byte));
    if signed { value << (128 - bits) >> (128 - bits) } else { value }
}

/// The factor, accumulator, vector and bytes of the vector in each shape of conversion.
const SHAPES: [(usize, &str, &str, usize); 4] =
    [(2, "bmll0", "wl0", 32), (2, "cml0", "x0", 64), (4, "cml0", "wl0", 32), (4, "dm0", "x0", 64)];

#[test]
fn shift_round_saturate_keeps_every_mode() {
    let mut random = fastrand::Rng::with_seed(4);
    for case in 0..480 {
        let ((factor, accumulator, vector, bytes), rounding) =
            (SHAPES[case % 4], ROUNDINGS[case / 4 % 10]);
        let (wide, signed, saturation) = (case / 40 % 2, case / 80 % 2 == 1, [0, 1, 3][case / 160]);
        let (bits, shift) = (32 << wide, [random.u32(..4), random.u32(..60)][random.usize(..2)]);
        let values: [i64; 32] = from_fn(|_| random.i64(..) >> random.u32(..64));
        let source =
            format!("vsrs.{factor}x {vector}, {accumulator}, s0, srssign{}", u8::from(signed));
        let set_up = |bench: Bench| {
            bench
                .set("dm0", values)
                .set("s0", shift)
                .set("crrnd", rounding)
                .set("crsat", saturation)
                .set("crsrsmode", wide as u32)
                .set("x0", 0)
        };
        let narrow: [u8; 64] = result(&source, set_up, "x0");
        for index in 0..8 * bytes * factor / bits {
            let expected =
                rounded(lane(bytemuck::bytes_of(&values), bits, index, true), shift, rounding);
            assert_eq!(
                lane(&narrow, bits / factor, index, false),
                saturated(expected, bits / factor, signed, saturation),
                "case {case}"
            );
        }
    }
}

#[test]
fn the_last_four_shifts_go_left() {
    let set_up = |bench: Bench| {
        bench
            .set("dm0", [-3i32, 5000])
            .set("s0", -3)
            .set("crrnd", 0)
            .set("crsat", 1)
            .set("crsrsmode", 0)
    };
    assert_eq!(result::<[i16; 2]>("vsrs.2x x0, cml0, s0, srssign1", set_up, "x0"), [-24, i16::MAX]);
}

#[test]
fn upshift_extends_shifts_and_saturates() {
    let mut random = fastrand::Rng::with_seed(5);
    for case in 0..192 {
        let (factor, accumulator, vector, bytes) = SHAPES[case % 4];
        let (wide, signed, saturation) = (case / 4 % 2, case / 8 % 2 == 1, (case / 16 % 2) as u32);
        let (bits, values): (usize, [u8; 64]) = (32 << wide, random_bytes(&mut random));
        let shift = random.u32(..bits as u32 - 4);
        let source =
            format!("vups.{factor}x {accumulator}, {vector}, s0, upssign{}", u8::from(signed));
        let set_up = |bench: Bench| {
            bench
                .set("x0", values)
                .set("s0", shift)
                .set("crsat", saturation)
                .set("crupsmode", wide as u32)
        };
        let widened: [u8; 256] = result(&source, set_up, "dm0");
        for index in 0..8 * bytes * factor / bits {
            let expected = saturated(
                lane(&values, bits / factor, index, signed) << shift,
                bits,
                true,
                saturation,
            );
            assert_eq!(lane(&widened, bits, index, false), expected, "case {case}");
        }
    }
}

#[test]
fn pack_and_unpack_halve_and_double_the_lanes() {
    let pack = |sign: u8, size: u32, saturation: u32, lanes: [i16; 2]| {
        let set_up =
            |bench: Bench| bench.set("y1", lanes).set("crpacksize", size).set("crsat", saturation);
        result::<[u8; 2]>(&format!("vpack x0, y1, packsign{sign}"), set_up, "x0")
    };
    assert_eq!(
        [0, 1, 3].map(|saturation| pack(1, 1, saturation, [300, -300])),
        [[44, 212], [127, 128], [127, 129]]
    );
    assert_eq!(pack(0, 1, 1, [200, -1]), [200, 255]);
    assert_eq!(pack(1, 0, 1, [0x7F03, 0x80FE_u16 as i16]), [0x73, 0x8E]);
    let unpack = |sign: u8, size: u32| {
        let set_up = |bench: Bench| bench.set("x2", 0x93u8).set("crunpacksize", size);
        result::<u16>(&format!("vunpack y0, x2, unpacksign{sign}"), set_up, "y0")
    };
    assert_eq!(
        [unpack(0, 1), unpack(1, 1), unpack(0, 0), unpack(1, 0)],
        [0x93, 0xFF93, 0x0903, 0xF903]
    );
}

fn narrowed(lanes: [u32; 32], mode: u32) -> [u16; 32] {
    result("vconv.bf16.fp32 x0, cml0", |bench| bench.set("cml0", lanes).set("crrnd", mode), "x0")
}

#[test]
fn narrowing_obeys_the_rounding_register_and_keeps_nan() {
    let mut random = fastrand::Rng::with_seed(6);
    for mode in ROUNDINGS {
        let lanes: [u32; 32] =
            from_fn(|_| random.u32(..) & [0xBFFF_8000, 0xBFFF_FFFF][random.usize(..2)]);
        let expected = lanes.map(|bits| {
            let magnitude = i128::from(bits & !(1 << 31));
            (bits >> 16 & 0x8000) as u16
                | rounded(if bits >> 31 == 1 { -magnitude } else { magnitude }, 16, mode)
                    .unsigned_abs() as u16
        });
        assert_eq!(narrowed(lanes, mode), expected);
    }
    let edges = [
        0x3F80_8000,
        0x3F81_8000,
        0x7F7F_FFFF,
        0xFF80_0000,
        0x7F80_0001,
        0x7FFF_FFFF,
        0x8000_0000,
        0x0000_C000,
    ];
    assert_eq!(
        narrowed(from_fn(|lane| edges[lane % 8]), 12)[..8],
        [0x3F80, 0x3F82, 0x7F80, 0xFF80, 0x7F81, 0x7FFF, 0x8000, 1]
    );
}

#[test]
fn widening_and_floor_read_bf16() {
    let lanes: [u16; 6] = [0x3FC0, 0xBFC0, 0x8001, 0x7F80, 0xFF80, 0x7FC0];
    let set_up = |bench: Bench| bench.set("x0", lanes).set("s0", 0).set("s1", 4);
    assert_eq!(
        result::<[u32; 6]>("vconv.fp32.bf16 cml0, x0", set_up, "cml0"),
        lanes.map(|lane| u32::from(lane) << 16)
    );
    assert_eq!(
        result::<[i32; 6]>("vfloor.s32.bf16 x1, wl0, s0", set_up, "x1"),
        [1, -2, -1, i32::MAX, i32::MIN, i32::MAX]
    );
    assert_eq!(result::<[i32; 2]>("vfloor.s32.bf16 x1, wl0, s1", set_up, "x1"), [24, -24]);
    let in_accumulator =
        |bench: Bench| bench.set("bmll0", [[0x3F80u16; 16], [0x4000; 16]]).set("s0", 0);
    assert_eq!(result::<i32>("vfloor.s32.bf16 x1, bmll0[1], s0", in_accumulator, "x1"), 2);
}
