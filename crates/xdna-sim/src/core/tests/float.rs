//! The FP32 accumulator, against the rule worked in integers.

use std::array::from_fn;

use super::{Registers, benches};
use crate::core::FloatModel;

const BF16: u32 = 60;

/// A finite term, `mantissa * 2^(exponent - 23)`, that counts as `2^exponent`.
type Term = (i128, i32);

fn term(bits: u32, model: FloatModel) -> Term {
    let field = (bits >> 23 & 0xFF) as i32;
    let magnitude = match field {
        0 if model.flush_inputs => 0,
        0 => bits & 0x7F_FFFF,
        _ => bits & 0x7F_FFFF | 1 << 23,
    };
    (i128::from(magnitude) * if bits >> 31 == 1 { -1 } else { 1 }, field.max(1) - 127)
}

fn product(x: u16, y: u16, model: FloatModel) -> Term {
    let [x, y] = [x, y].map(|factor| term(u32::from(factor) << 16, model));
    ((x.0 * y.0) >> 23, x.1 + y.1)
}

fn shift_to_even(value: i128, by: i32) -> i128 {
    let by = by.min(100);
    if by == 0 { value } else { (value + (1 << (by - 1)) - 1 + (value >> by & 1)) >> by }
}

fn by_the_rule(terms: &[Term], model: FloatModel) -> f32 {
    let terms = terms.iter().filter(|term| term.0 != 0);
    let grid = terms.clone().map(|term| term.1).max().unwrap_or(0);
    let sum: i128 =
        terms.map(|&(mantissa, exponent)| shift_to_even(mantissa, grid - exponent)).sum();
    let rounded_as_normal = f64::from(sum as f32) * 2f64.powi(grid - 23);
    let flushed =
        !model.keep_subnormal_results && rounded_as_normal.abs() < f32::MIN_POSITIVE.into();
    if flushed { 0.0 } else { (sum as f64 * 2f64.powi(grid - 23)) as f32 }
}

fn models() -> impl Iterator<Item = FloatModel> + Clone {
    (0..16).map(|bits| FloatModel {
        flush_inputs: bits & 1 != 0,
        keep_subnormal_results: bits & 2 != 0,
        quiet_nan: bits & 4 != 0,
        negative_zero: bits & 8 != 0,
    })
}

/// A finite value whose exponent field is near `centre`, with a short mantissa half the time, to make ties.
fn near(random: &mut fastrand::Rng, centre: i32) -> u32 {
    let mantissa =
        random.u32(..1 << 23) >> [0, 20][random.usize(..2)] << random.u32(..2) & 0x7F_FFFF;
    let value = ((centre + random.i32(-13..=13)).clamp(0, 254) as u32) << 23 | mantissa;
    u32::from(random.bool()) << 31 | if random.u8(..16) == 0 { 0 } else { value }
}

#[test]
fn multiplies_and_sums_follow_the_rule_at_every_scale_and_under_every_switch() {
    let source = "vmac.f dm2, dm0, y0, y1, r0 | vsub.f dm3, dm0, dm1, r0 | vmul.f dm4, y0, y1, r0 | vaddmsc.f dm0, dm0, dm1, y0, y1, r0";
    let mut random = fastrand::Rng::with_seed(7);
    for model in models().cycle().take(400) {
        let [x_centre, y_centre] =
            [[127, 127], [70, 60], [5, 200], [200, 175], [100, 60]][random.usize(..5)];
        // An operand of signed zeros takes a shortcut.
        let [x, y]: [[u16; 64]; 2] = [x_centre, y_centre].map(|centre| {
            let mask = if random.u8(..6) == 0 { 0x8000 } else { 0xFFFF };
            from_fn(|_| (near(&mut random, centre) >> 16) as u16 & mask)
        });
        let [first, second]: [[u32; 64]; 2] =
            from_fn(|_| from_fn(|_| near(&mut random, x_centre + y_centre - 127)));
        for bench in benches(source, model) {
            let bench = bench
                .set("r0", BF16)
                .set("y0", x)
                .set("y1", y)
                .set("dm0", first)
                .set("dm1", second)
                .finish();
            let results = ["dm2", "dm3", "dm4", "dm0"].map(|name| bench.get::<[f32; 64]>(name));
            for lane in 0..64 {
                let (product, first, second) = (
                    product(x[lane], y[lane], model),
                    term(first[lane], model),
                    term(second[lane], model),
                );
                let negated = |term: Term| (-term.0, term.1);
                let sums: [&[Term]; 4] = [
                    &[first, product],
                    &[first, negated(second)],
                    &[product],
                    &[first, second, negated(product)],
                ];
                assert_eq!(
                    results.map(|lanes| lanes[lane]),
                    sums.map(|terms| by_the_rule(terms, model)),
                    "{sums:?}, {model:?}"
                );
            }
        }
    }
}

/// The bits of `accumulator + x * y` in 32 lanes.
fn mac(accumulator: f32, x: f32, y: f32, mode: u32, model: FloatModel) -> u32 {
    let bf16 = |value: f32| [(value.to_bits() >> 16) as u16; 32];
    let bench = benches("vmac.f dm0, dm0, x0, x1, r0", model).last().unwrap();
    bench
        .set("r0", mode)
        .set("dm0", [accumulator; 64])
        .set("x0", bf16(x))
        .set("x1", bf16(y))
        .finish()
        .get("dm0")
}

#[test]
fn the_sum_is_not_ieee() {
    // IEEE gives 2^-24: here the smaller term is first rounded to the larger one's last place.
    assert_eq!(mac(-(1.0 - 0.5f32.powi(24)), 1.0, 1.0, BF16, FloatModel::default()), 0);
}

#[test]
fn the_mode_word_zeroes_and_negates() {
    let with = |bits: u32| f32::from_bits(mac(10.0, 2.0, 3.0, BF16 | bits, FloatModel::default()));
    assert_eq!([0, 1, 1 << 11, 1 << 12].map(with), [16.0, 6.0, 4.0, -4.0]);
    assert_eq!(mac(f32::NAN, 2.0, 3.0, BF16 | 1, FloatModel::default()), 6f32.to_bits());
}

#[test]
fn each_switch_selects_its_behaviour() {
    let subnormal = f32::from_bits(1 << 22);
    for model in models() {
        let mac = |accumulator, x, y| mac(accumulator, x, y, BF16, model);
        let nan = if model.quiet_nan { 0x7FC0_0000 } else { 0x7F80_0001 };
        assert_eq!(
            [
                mac(f32::NAN, 1.0, 1.0),
                mac(0.0, f32::INFINITY, 0.0),
                mac(f32::INFINITY, f32::INFINITY, -1.0)
            ],
            [nan; 3]
        );
        assert_eq!(mac(1.0, f32::INFINITY, -2.0), f32::NEG_INFINITY.to_bits());
        assert_eq!([mac(f32::NAN, 0.0, 1.0), mac(1.0, 0.0, f32::NAN)], [nan; 2]);
        assert_eq!(mac(-0.0, -0.0, 1.0), u32::from(model.negative_zero) << 31);
        assert_eq!(mac(0.0, subnormal, 4.0), if model.flush_inputs { 0 } else { 2 << 23 });
        assert_eq!(
            mac(0.0, f32::MIN_POSITIVE, 0.5),
            if model.keep_subnormal_results { 1 << 22 } else { 0 }
        );
    }
}
