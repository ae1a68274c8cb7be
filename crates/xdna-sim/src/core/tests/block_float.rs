//! Block float against what virtio-accel measured on the chip: `docs/research` and
//! `research/bfp16ebs8` at ad37ebc4, and the tests of virtio-accel-xdna 0.4.1.

use std::array::from_fn;

use super::pipeline::hardware_loop;
use super::{Registers, benches, result};
use crate::core::FloatModel;

/// Mantissas, then exponents.
type Unit = [i8; 72];

fn unit(mantissas: [i8; 64], exponent: u8) -> Unit {
    from_fn(|byte| mantissas.get(byte).copied().unwrap_or(exponent as i8))
}

/// The accumulator after a chain of multiplies, fed through the load FIFOs.
fn chain(a: &[Unit], b: &[Unit]) -> [f32; 64] {
    let body = "vlda.fill.512 [p0, lf0, r24]; vldb.fill.512 [p1, lf1, r25]
        vlda.pop.576 ex0, [p0, lf0, r24]; vldb.pop.576 ex1, [p1, lf1, r25] | wait 7";
    let source = hardware_loop(a.len() as u32, body, "vmac.f dm0, dm0, ex0, ex1, r0");
    let results = benches(&source, FloatModel::default()).map(|bench| {
        let mut bench = bench
            .set("p0", 0x7_0008)
            .set("p1", 0x7_8000)
            .set("r25:r24", 0)
            .set("r0", 780)
            .set("dm0", 0);
        bench.set_memory(0x7_0008, bytemuck::cast_slice(a));
        bench.set_memory(0x7_8000, bytemuck::cast_slice(b));
        bench.finish().get("dm0")
    });
    results
        .reduce(|first, other| if first == other { first } else { panic!("the variants differ") })
        .unwrap()
}

/// The lanes that differ from a chain of IEEE sums, and how many of those sums depend on their order.
fn against_ieee(a: &[[i8; 64]; 64], b: &[[i8; 64]; 64]) -> (Vec<(usize, usize)>, usize) {
    let exponent = |step: usize| if step < 4 { 130 } else { 118 };
    let units =
        |planes: &[[i8; 64]; 64]| from_fn::<_, 64, _>(|step| unit(planes[step], exponent(step)));
    let simulated = chain(&units(a), &units(b));
    let (mut different, mut order_sensitive) = (Vec::new(), 0);
    for (row, column) in (0..64).map(|lane| (lane / 8, lane % 8)) {
        let terms = (0..64).map(|step| {
            let sum: f64 = (0..8)
                .map(|k| f64::from(a[step][8 * row + k]) * f64::from(b[step][8 * column + k]))
                .sum();
            sum * 2f64.powi(2 * (i32::from(exponent(step)) - 133))
        });
        let ieee = terms.clone().fold(0f32, |sum, term| (f64::from(sum) + term) as f32);
        order_sensitive += usize::from(ieee != terms.sum::<f64>() as f32);
        different.extend((simulated[8 * row + column] != ieee).then_some((row, column)));
    }
    (different, order_sensitive)
}

/// The bytes that both published data sets are made from.
fn published_bytes() -> Vec<i8> {
    let states = std::iter::successors(Some(0x0148_1481u32), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    states.skip(1).take(8192).map(|state| (state >> 24) as i8).collect()
}

#[test]
fn the_accumulator_rule_reproduces_the_published_probe_counts() {
    let bytes = published_bytes();
    let by_rows = |first: usize| {
        from_fn(|step| from_fn(|lane| bytes[first + lane / 8 * 512 + step * 8 + lane % 8]))
    };
    assert_eq!(against_ieee(&by_rows(0), &by_rows(4096)).0, [(6, 2)], "63 of 64 lanes were IEEE");
    let interleaved =
        |first: usize| from_fn(|step| from_fn(|lane| bytes[first + 2 * (64 * step + lane)]));
    assert_eq!(
        against_ieee(&interleaved(0), &interleaved(1)),
        (vec![], 51),
        "64 of 64 were, 51 of them by order"
    );
}

#[test]
fn crafted_ties_break_toward_zero_on_odd_and_even_sums() {
    let power = |mantissa: i8, exponent: i32| {
        unit(from_fn(|lane| if lane == 0 { mantissa } else { 0 }), (133 + exponent) as u8)
    };
    for last_places in [2, 3] {
        let terms = [power(1, 0), power(last_places, -23), power(1, -24), power(-1, 0)];
        assert_eq!(chain(&terms, &[power(1, 0); 4])[0], f32::from(last_places) * 0.5f32.powi(23));
    }
}

#[test]
fn sums_beyond_the_quick_range_are_exact() {
    let sum = |exponents: [u8; 2]| {
        chain(&[unit([3; 64], exponents[0]); 2], &[unit([-5; 64], exponents[1]); 2])[9]
    };
    assert_eq!(sum([133, 23]), -240.0 * 0.5f32.powi(110));
    assert_eq!(sum([133, 243]), -240.0 * 2f32.powi(110));
    assert_eq!([sum([0, 0]), sum([254, 254])], [0.0, f32::NEG_INFINITY]);
}

/// The first block's exponent and leading mantissas.
fn converted<const N: usize>(values: [f32; N], rounding: u32) -> (u8, [i8; N]) {
    let unit: Unit = result(
        "vconv.bfp16ebs8.fp32 ex0, dm0",
        |bench| bench.set("dm0", values).set("crrnd", rounding),
        "ex0",
    );
    (unit[64] as u8, from_fn(|lane| unit[lane]))
}

#[test]
fn conversion_gives_the_measured_planes() {
    assert_eq!(converted([-2.0, -1.0, -0.5, 127.0 / 64.0], 0), (128, [-64, -32, -16, 63]));
    assert_eq!(converted([1.0 / 128.0, 1.5 / 64.0, 65.0 / 64.0, -1e-20], 0), (127, [0, 1, 65, -1]));
    assert_eq!(converted([f32::MAX], 0), (254, [127]));
    assert_eq!(converted([1e-40, -1e-40], 0), (0, [0, 0]));
    assert_eq!(
        converted([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -1.0], 0),
        (255, [64, -64, 96, -1])
    );
}

#[test]
fn a_mantissa_that_rounds_to_128_moves_its_block_up() {
    let edge = [127.5 / 64.0, -127.5 / 64.0];
    assert_eq!(converted(edge, 0), (127, [127, -128]));
    assert_eq!([1, 3, 9, 11, 12].map(|mode| converted(edge, mode).0), [128; 5]);
    assert_eq!([2, 8, 10, 13].map(|mode| converted(edge, mode).0), [127; 4]);
}

#[test]
fn blocks_of_16_share_the_larger_exponent() {
    let values: [f32; 16] = from_fn(|lane| if lane < 8 { 1.0 } else { 4.0 });
    let set_up = |bench: crate::core::Bench| bench.set("dm0", values).set("crrnd", 12);
    let direct: Unit = result("vconv.bfp16ebs16.fp32 ex0, dm0", set_up, "ex0");
    assert_eq!([direct[0], direct[8], direct[64], direct[65]], [16, 64, 129u8 as i8, 129u8 as i8]);
    assert_eq!(
        result::<Unit>(
            "vconv.bfp16ebs8.fp32 ex1, dm0 | wait 3 | vconv.bfp16ebs16.ebs8 ex0, ex1",
            set_up,
            "ex0"
        ),
        direct
    );
}
