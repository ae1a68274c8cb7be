//! Each dense mode of the integer multiplier, against its definition in `aie_api`.

use super::{Registers, random_bytes, result};

/// Element `index` of a vector of `bits`-wide elements.
fn element(bytes: &[u8], bits: usize, index: usize, signed: bool) -> i64 {
    let value = (0..bits)
        .map(|bit| {
            i64::from(bytes[(index * bits + bit) / 8] >> ((index * bits + bit) % 8) & 1) << bit
        })
        .sum::<i64>();
    if signed { value << (64 - bits) >> (64 - bits) } else { value }
}

/// The pairs of elements whose products make a lane.
type Pairs = Box<dyn Fn(usize) -> Vec<(usize, usize)>>;

fn matrix(inner: usize, columns: usize) -> Pairs {
    Box::new(move |lane| {
        (0..inner).map(|k| (lane / columns * inner + k, k * columns + lane % columns)).collect()
    })
}

fn interleaved(channels: usize, pairs: Pairs) -> Pairs {
    let place = move |index: usize, lane: usize| index * channels + lane % channels;
    Box::new(move |lane| {
        pairs(lane / channels).into_iter().map(|(i, j)| (place(i, lane), place(j, lane))).collect()
    })
}

fn elementwise(lanes: usize, terms: usize) -> Pairs {
    Box::new(move |lane| (lane..lanes * terms).step_by(lanes).map(|index| (index, index)).collect())
}

fn convolution(taps: usize, channels: usize) -> Pairs {
    Box::new(move |lane| {
        (0..taps).map(|tap| (lane + tap * channels, tap * channels + lane % channels)).collect()
    })
}

#[test]
fn every_real_mode_gives_its_products_with_every_sign() {
    let modes: [([u32; 3], [usize; 2], Pairs); 15] = [
        ([0, 0, 0], [8, 4], matrix(16, 16)),
        ([0, 1, 0], [8, 8], matrix(8, 8)),
        ([0, 1, 1], [8, 8], elementwise(64, 2)),
        ([0, 1, 2], [8, 8], convolution(8, 8)),
        ([0, 1, 4], [8, 8], convolution(8, 1)),
        ([0, 2, 0], [16, 8], matrix(4, 8)),
        ([0, 2, 1], [16, 8], interleaved(4, matrix(4, 4))),
        ([0, 3, 0], [16, 16], matrix(2, 8)),
        ([0, 3, 1], [16, 16], elementwise(64, 1)),
        ([1, 0, 0], [32, 16], matrix(2, 8)),
        ([1, 2, 0], [16, 8], matrix(8, 8)),
        ([1, 3, 0], [16, 16], matrix(4, 8)),
        ([1, 3, 2], [16, 16], elementwise(32, 2)),
        ([1, 3, 3], [16, 16], convolution(4, 1)),
        ([1, 3, 1], [16, 16], convolution(4, 8)),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for ([wide, precision, variant], bits, pairs) in modes {
        for signs in 0..4 {
            let (x, y, first): ([u8; 128], [u8; 128], [u8; 256]) =
                (random_bytes(&mut random), random_bytes(&mut random), random_bytes(&mut random));
            let mode = wide << 1 | precision << 3 | variant << 5 | signs << 8;
            let set_up = |bench: crate::core::Bench| {
                bench.set("y0", x).set("y1", y).set("dm0", first).set("r0", mode)
            };
            let sums: [u8; 256] = result("vmac dm0, dm0, y0, y1, r0", set_up, "dm0");
            let width = 32 << wide;
            for lane in 0..2048 / width {
                let product = |(i, j)| {
                    element(&x, bits[0], i, signs & 2 != 0)
                        * element(&y, bits[1], j, signs & 1 != 0)
                };
                let lane_of = |bytes: &[u8; 256]| {
                    bytes[lane * width / 8..][..width / 8]
                        .iter()
                        .rfold(0i64, |value, &byte| value << 8 | i64::from(byte))
                };
                let expected =
                    lane_of(&first).wrapping_add(pairs(lane).into_iter().map(product).sum());
                assert_eq!(
                    lane_of(&sums) << (64 - width),
                    expected << (64 - width),
                    "mode {mode:#x}, lane {lane}"
                );
            }
        }
    }
}

#[test]
fn a_512_bit_operand_has_zeros_above_it() {
    let set_up = |bench: crate::core::Bench| bench.set("y0", [3i8; 128]).set("r0", 0x328);
    assert_eq!(result::<[i32; 64]>("vmul dm0, x0, x0, r0", set_up, "dm0"), [9; 64]);
    assert_eq!(result::<[i32; 64]>("vmul dm0, y0, y0, r0", set_up, "dm0"), [18; 64]);
}

#[test]
fn forms_and_mode_bits_choose_what_is_added() {
    let lane = |source: &str, bits: u32| {
        let set_up = |bench: crate::core::Bench| {
            bench
                .set("x0", [3i16; 32])
                .set("dm0", [100i64; 32])
                .set("dm1", [1000i64; 32])
                .set("r0", 0x35A | bits)
        };
        result::<i64>(source, set_up, "dm0")
    };
    let fused = |bits| lane("vaddmac dm0, dm0, dm1, x0, x0, r0", bits);
    assert_eq!(
        [0, 1, 1 << 10, 1 << 11, 1 << 12, 1 << 13].map(fused),
        [1109, 1009, 6_554_609, 1091, 909, -891]
    );
    assert_eq!(lane("vaddmsc dm0, dm0, dm1, x0, x0, r0", 0), 1091);
    assert_eq!(lane("vmsc dm0, dm1, x0, x0, r0", 0), 991);
    assert_eq!(lane("vnegmul dm0, x0, x0, r0", 0), -9);
    assert_eq!(lane("vadd dm0, dm0, dm1, r0", 0), 1100);
    assert_eq!(lane("vsub dm0, dm0, dm1, r0", 0), -900);
    assert_eq!(lane("vneg dm0, dm1, r0", 0), -1000);
    assert_eq!([lane("vmov.d dm0, dm1", 0), lane("vclr dm0", 0)], [1000, 0]);
}
