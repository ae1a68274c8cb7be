//! Operators on floats, and every CAST.

use xdna_graph::DType::{self, Bf16, Fp16, Fp32};
use xdna_graph::{NanMode, OPERATORS, Op, Operator, Value as Tensor, eval};

use super::bench::{Core, float_models};
use super::{check, codes, edges, pairs, rows_of};
use crate::lanes::{Expression, Kind, Part};

const NAN_MODES: [NanMode; 2] = [NanMode::Propagate, NanMode::Ignore];

#[test]
fn every_cast_is_correctly_rounded() {
    for (from, to) in Operator::named("CAST").unwrap().signatures() {
        // TOSA leaves open what integer a NaN becomes.
        let mut codes = codes(from);
        codes.retain(|&code| to.is_float() || !from.decode(code).is_nan());
        check(Op::Cast { to }, &[rows_of(from, &codes)]);
    }
}

#[test]
fn int32_rounds_only_once_on_its_way_to_bf16() {
    let just_past_a_tie = rows_of(DType::Int32, &[0x4040_0001, 0x40bf_ffff]);
    let result = check(Op::Cast { to: Bf16 }, &[just_past_a_tie]);
    assert_eq!([result.bits(0), result.bits(1)], [0x4e81, 0x4e81]);
}

#[test]
fn arithmetic_is_correctly_rounded() {
    for (dtype, seeded) in [(Bf16, 30_000), (Fp16, 5_000), (Fp32, 60_000)] {
        for op in [Op::Add, Op::Sub, Op::Mul { shift: 0 }] {
            check(op, &pairs(dtype, seeded));
        }
    }
}

#[test]
fn comparisons_and_signs_are_exact() {
    for dtype in [Bf16, Fp16, Fp32] {
        let pairs = pairs(dtype, 2_000);
        for nan in NAN_MODES {
            check(Op::Maximum(nan), &pairs);
            check(Op::Minimum(nan), &pairs);
            for (min, max) in [(0.0, dtype.highest()), (f64::NEG_INFINITY, -1.0), (-0.5, 6.0)] {
                check(Op::Clamp { min, max, nan }, &pairs[..1]);
            }
        }
        check(Op::Abs, &pairs[..1]);
        check(Op::Negate { input_zp: 0, output_zp: 0 }, &pairs[..1]);
    }
}

/// The largest error of each function in ulps, for BF16 and FP32, as `docs/numerics.md` gives it.
const FUNCTIONS: [(Op, [f64; 2]); 6] = [
    (Op::Exp, [0.56, 1.04]),
    (Op::Reciprocal, [0.51, 0.55]),
    (Op::Rsqrt, [0.52, 0.63]),
    (Op::Erf, [0.53, 1.64]),
    (Op::Tanh, [0.52, 1.99]),
    (Op::Sigmoid, [2.05, 2.21]),
];

/// `op` in double precision.
fn precisely(op: &Op, x: f64) -> f64 {
    match op {
        Op::Exp => x.exp(),
        Op::Reciprocal => x.recip(),
        Op::Rsqrt => x.sqrt().recip(),
        Op::Erf => libm::erf(x),
        Op::Tanh => x.tanh(),
        _ => (1.0 + (-x).exp()).recip(),
    }
}

/// The edges, seeded codes, and as many values where the functions bend, since most codes are
/// huge or tiny.
fn f32_arguments(samples: usize) -> Vec<u32> {
    let (mut random, moderate) = (fastrand::Rng::with_seed(3), Tensor::random(Fp32, &[samples], 3));
    let pair = |index| [random.u32(..), Fp32.encode(2.0 * moderate.get(index))];
    (0..samples).flat_map(pair).chain(edges(Fp32)).collect()
}

/// Tries every BF16, and twice `samples` of FP32.
fn check_functions(samples: usize) {
    for (op, limits) in FUNCTIONS {
        for (dtype, limit) in [Bf16, Fp32].into_iter().zip(limits) {
            let codes = if dtype == Fp32 { f32_arguments(samples) } else { codes(dtype) };
            let x = rows_of(dtype, &codes);
            let y = check(op.clone(), std::slice::from_ref(&x));
            let is_normal = |value: f64| (value as f32).is_normal();
            let error = |index| {
                let exact = precisely(&op, x.get(index));
                // As in TOSA, the error of the FP32 TANH is absolute near zero.
                let scale = if (&op, dtype) == (&Op::Tanh, Fp32) { 0.5 } else { exact.abs() };
                let ulp = (scale.log2().floor() - f64::from(dtype.fraction_bits())).exp2();
                let counts = [x.get(index), y.get(index), exact].into_iter().all(is_normal);
                if counts { (y.get(index) - exact).abs() / ulp } else { 0.0 }
            };
            let worst = (0..x.elements()).map(error).fold(0.0, f64::max);
            println!("{} {dtype}: {worst:.3} ulp", op.name());
            assert!(worst <= limit, "{} in {dtype} errs by {worst} ulp", op.name());
        }
    }
}

#[test]
fn functions_keep_their_documented_error() {
    check_functions(8_192);
}

#[test]
#[ignore = "takes minutes; `make numerics` runs it"]
fn fp32_holds_on_a_large_sample() {
    check_functions(1 << 19);
    for op in [Op::Add, Op::Sub, Op::Mul { shift: 0 }] {
        check(op, &pairs(Fp32, 1 << 21));
    }
}

#[test]
fn functions_of_zero_and_infinity_are_exact_with_their_signs() {
    for (op, _) in FUNCTIONS {
        for dtype in [Bf16, Fp32] {
            let specials = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY].map(|x| dtype.encode(x));
            let x = rows_of(dtype, &specials);
            let expected = eval::apply(&op, &[&x]).unwrap();
            let y = check(op.clone(), &[x]);
            for index in 0..specials.len() {
                let are_nan = y.get(index).is_nan() && expected.get(index).is_nan();
                assert!(are_nan || y.bits(index) == expected.bits(index), "{op:?} {dtype} {index}");
            }
        }
    }
}

#[test]
fn bf16_parts_add_up_exactly() {
    use Part::{Leading, Raised, Term};
    let wanted = [Leading, Term(0), Term(1), Term(2), Raised(1), Raised(2)];
    for dtype in [Fp16, Fp32] {
        let x = rows_of(dtype, &codes(dtype));
        let mut expression = Expression::new(x.shape()[1]);
        let input = expression.input(dtype, Kind::Block);
        let outputs =
            wanted.map(|part| expression.part(input, part)).map(|part| expression.output(part));
        for model in float_models() {
            let parts = Core::new(false, model).evaluate(&expression, &[(input, &x)], &outputs);
            for index in 0..x.elements() {
                let (whole, got) = (x.get(index), std::array::from_fn(|at| parts[at].get(index)));
                for (part, got) in wanted.iter().zip(got) {
                    let on_host = Bf16.decode(part.of(whole as f32));
                    assert!(got == on_host || got.is_nan() && on_host.is_nan(), "{whole:e}");
                }
                let [leading, first, second, third, raised, raised_third]: [f64; 6] = got;
                if whole.is_finite() {
                    let sum = first + second + third + (raised + raised_third) / 2f64.powi(24);
                    assert!(sum == whole || (whole as f32).is_subnormal(), "{whole:e}");
                    assert!(leading == first && (dtype == Fp32 || third == 0.0), "{whole:e}");
                } else {
                    assert!(leading == whole || leading.is_nan() && whole.is_nan());
                    assert_eq!(got[1..], [0.0; 5]);
                }
            }
        }
    }
}

#[test]
fn a_zero_from_arithmetic_has_its_ieee_sign() {
    for dtype in [Bf16, Fp16, Fp32] {
        let tiny = dtype.decode(1 << dtype.fraction_bits());
        let numbers = [0.0, -0.0, 2.0, -2.0, tiny, -tiny];
        let x = rows_of(dtype, &numbers.map(|number| dtype.encode(number)));
        for (op, number) in [Op::Add, Op::Sub, Op::Mul { shift: 0 }]
            .into_iter()
            .flat_map(|op| numbers.map(|number| (op.clone(), number)))
        {
            let y = Tensor::from_fn(dtype, x.shape(), |_| number);
            let mut expression = Expression::new(x.shape()[1]);
            let [a, b] = [Kind::Block, Kind::Column].map(|kind| expression.input(dtype, kind));
            let constant = expression.constant(dtype, dtype.encode(number));
            let outputs = [[a, b], [b, a], [a, constant], [constant, a]].map(|operands| {
                let result = expression.apply(&op, &operands).unwrap();
                expression.output(result)
            });
            for model in float_models() {
                let results =
                    Core::new(false, model).evaluate(&expression, &[(a, &x), (b, &y)], &outputs);
                for (result, operands) in results.iter().zip([[&x, &y], [&y, &x]].iter().cycle()) {
                    let expected = eval::apply(&op, operands).unwrap();
                    assert!(result.bytes() == expected.bytes(), "{op:?} {dtype} {number:e}");
                }
            }
        }
    }
}

#[test]
fn every_admitted_type_is_supported() {
    let supports = |op: &Op, dtype| {
        let mut expression = Expression::new(1);
        let operand = expression.input(dtype, Kind::Block);
        expression.apply(op, &[operand; 2][..1 + usize::from(op.is_binary())]).is_some()
    };
    let nan = NanMode::Propagate;
    let others = [
        Op::Add,
        Op::Sub,
        Op::Mul { shift: 0 },
        Op::Maximum(nan),
        Op::Minimum(nan),
        Op::Abs,
        Op::Negate { input_zp: 0, output_zp: 0 },
        Op::Clamp { min: 0.0, max: 1.0, nan },
        Op::ReduceSum { axis: 0 },
        Op::ReduceMax { axis: 0, nan },
    ];
    for op in FUNCTIONS.map(|(op, _)| op).into_iter().chain(others) {
        let admitted = OPERATORS.iter().find(|operator| operator.name() == op.name()).unwrap();
        assert!(admitted.signatures().all(|(dtype, _)| supports(&op, dtype)), "{op:?}");
        // The pools reduce FP8.
        let is_reduction = matches!(op, Op::ReduceSum { .. } | Op::ReduceMax { .. });
        assert_eq!(supports(&op, DType::Fp8E4M3), is_reduction, "{op:?}");
    }
}

#[test]
fn a_narrowed_fp32_sum_has_the_bits_of_its_two_operators() {
    let [a, b] = pairs(Fp32, 20_000);
    // Sums that lie at a tie between two BF16s, or a few units from one.
    let mut random = fastrand::Rng::with_seed(3);
    let mut near_tie = |at: usize| {
        let tie = f32::from_bits(
            (b.bits(at) & !0xffff | 0x8000).wrapping_add_signed(random.i32(-12..=12)),
        );
        (tie - a.get(at) as f32).to_bits()
    };
    let tying = xdna_graph::Value::from_bits(Fp32, a.shape(), &mut near_tie);
    for b in [&b, &tying] {
        let mut expression = Expression::new(a.shape()[1]);
        let [x, y] = [0; 2].map(|_| expression.input(Fp32, Kind::Block));
        let sum = expression.apply(&Op::Add, &[x, y]).unwrap();
        // A copy of the sum is narrowed as any FP32 is.
        let stored = expression.output(sum);
        let copy = expression.output(stored);
        let outputs =
            [sum, copy].map(|wide| expression.cast(wide, Bf16)).map(|x| expression.output(x));
        for model in float_models() {
            let narrowed =
                Core::new(false, model).evaluate(&expression, &[(x, &a), (y, b)], &outputs);
            assert!(narrowed[0] == narrowed[1], "{model:?}");
        }
    }
}
