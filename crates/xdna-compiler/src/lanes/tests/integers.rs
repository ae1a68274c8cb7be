//! Operators on integers.

use xdna_graph::DType::{self, Int8, Int32};
use xdna_graph::{NanMode, Op, Rescale, Value as Tensor};

use super::{bench, check, codes, graph, rows_of};

const NAN: NanMode = NanMode::Propagate;

/// Seeded integers of every magnitude that fits `bits(column)` bits with a sign.
fn seeded(shape: [usize; 2], seed: u64, bits: impl Fn(usize) -> u32) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_bits(Int32, &shape, |index| {
        let bits = bits(index % shape[1]).min(32);
        (random.i32(..) >> (32 - random.u32(1..=bits))) as u32
    })
}

#[test]
fn int32_arithmetic_is_exact() {
    let pair = [1, 2].map(|seed| seeded([9, 100], seed, |_| 31));
    for op in [Op::Add, Op::Sub, Op::Mul { shift: 0 }, Op::Maximum(NAN), Op::Minimum(NAN)] {
        check(op, &pair);
    }
    check(Op::Abs, &pair[..1]);
    check(Op::Negate { input_zp: 0, output_zp: 0 }, &pair[..1]);
    for shift in [1, 15, 31, 32, 59, 60, 62, 63] {
        let pair = [1, 2].map(|seed| seeded([40, 64], seed, |_| 16 + u32::from(shift) / 2));
        check(Op::Mul { shift }, &pair);
    }
}

#[test]
fn int8_arithmetic_is_exact() {
    let sides = [0, 8].map(|shift| Tensor::from_bits(Int8, &[512, 128], |i| (i >> shift) as u32));
    check(Op::Mul { shift: 0 }, &sides);
    let all = [rows_of(Int8, &codes(Int8))];
    check(Op::Clamp { min: -7.0, max: 100.0, nan: NAN }, &all);
    for (input_zp, output_zp) in [(0, 0), (127, 127), (-128, 5)] {
        check(Op::Negate { input_zp, output_zp }, &all);
    }
}

fn rescale(from: DType, to: DType, shifts: &[u8], random: &mut fastrand::Rng) -> Op {
    let mut zero_point = |dtype| if dtype == Int8 { random.i32(-128..128) } else { 0 };
    let (input_zp, output_zp) = (zero_point(from), zero_point(to));
    // Powers of two give ties, and small multipliers keep short shifts from saturating.
    let multiplier = |&shift: &u8| match random.u8(..4) {
        0 => 1 << random.u32(..31).min(u32::from(shift) - 1),
        1 => random.i32(0..) >> random.u32(..31),
        _ => random.i32(1 << 30..),
    };
    let multipliers = shifts.iter().map(multiplier).collect();
    Op::Rescale(Rescale {
        multipliers,
        shifts: shifts.to_vec(),
        input_zp,
        output_zp,
        to,
        mode: Default::default(),
    })
}

#[test]
fn rescale_is_exact_for_every_shift() {
    const COLUMNS: usize = 70;
    let mut random = fastrand::Rng::with_seed(3);
    for (from, to) in [(Int32, Int8), (Int32, Int32), (Int8, Int32), (Int8, Int8)] {
        // TOSA requires that each value fit the bits that are shifted out.
        let least = if from == Int8 { 9 } else { 2 };
        let mut cases: Vec<_> = (least..=62).map(|shift| vec![shift]).collect();
        for range in [least..=62, 34..=62, 20..=39, 20..=40, 33..=52, 31..=31, least..=20] {
            let mut shifts = vec![*range.start(), *range.end()];
            shifts.resize_with(COLUMNS, || random.u8(range.clone()));
            cases.push(shifts);
        }
        for shifts in cases {
            let rows = if shifts.len() == 1 { 4 } else { 60 };
            let bits = |column: usize| u32::from(shifts[column % shifts.len()]);
            let x = match from {
                Int8 => Tensor::random(Int8, &[rows, COLUMNS], 4),
                _ => seeded([rows, COLUMNS], 4, bits),
            };
            check(rescale(from, to, &shifts, &mut random), &[x]);
        }
    }
}

#[test]
fn a_bias_and_a_clamp_join_their_rescale() {
    let mut random = fastrand::Rng::with_seed(5);
    let inputs = [seeded([16, 128], 6, |_| 20), seeded([1, 128], 7, |_| 20)];
    for channels in [1, 128] {
        let shifts: Vec<_> = (0..channels).map(|_| random.u8(36..44)).collect();
        let graph = graph(&inputs, |builder, ids| {
            let biased = builder.op(Op::Add, &[ids[1], ids[0]]).unwrap();
            let scaled = builder.op(rescale(Int32, Int8, &shifts, &mut random), &[biased]).unwrap();
            let clamped = builder.op(Op::Clamp { min: -100.0, max: 127.0, nan: NAN }, &[scaled]);
            builder.op(Op::Clamp { min: -128.0, max: 90.0, nan: NAN }, &[clamped.unwrap()]).unwrap()
        });
        bench::check(&graph, &inputs);
        assert_eq!(bench::lower(&graph).0.emit(16, bench::MEMORY, &[]).unwrap().calls.len(), 1);
    }
}
