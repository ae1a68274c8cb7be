//! Every matrix product that people write.

use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int8, Int32};
use xdna_graph::{NanMode, Op, Target, Value, Window};

use crate::generate::Generator;
use crate::graphs::{graph, matmul, rescale, unary};
use crate::rig::{Rig, check_all, expect, options, sweep};

/// Neither the column count, nor fusing, nor the schedule, nor folding may change a bit.
fn drawn_products(seeds: std::ops::Range<u64>) {
    sweep(seeds.map(Generator::product), |rig, graph, turn| {
        let options = options(|options| {
            options.columns = 1 + (turn % 8) as u8;
            options.fuse = turn % 3 != 0;
            options.conservative = turn % 5 == 0;
        });
        rig.check_same(graph, &options)?;
        rig.judged(&rig.load(graph, Target::Full)?, &graph.folded(), &graph.random_inputs(0))
    });
}

#[test]
fn drawn_products_agree_with_the_host_under_any_options() {
    drawn_products(0..24);
}

#[test]
#[ignore = "long"]
fn many_drawn_products_agree_with_the_host() {
    drawn_products(24..600);
}

#[test]
fn extents_past_65536_work() {
    check_all([
        matmul(Bf16, [1, 65_538, 3]),
        matmul(Int8, [2, 3, 65_538]),
        matmul(Fp8E5M2, [65_538, 2, 1]),
    ]);
}

#[test]
fn what_the_existing_backend_admits_runs_under_its_target_with_its_bindings() {
    let window = Window { kernel: [3, 2], stride: [2, 2], pad: [0; 4] };
    let rig = Rig::new();
    for (target, graph, slots) in [
        (Target::Bf16, unary(Op::Identity, Bf16, &[2048]), &[4096, 4096][..]),
        (Target::Bf16, matmul(Bf16, [32, 64, 64]), &[4096, 8192, 8192]),
        (
            Target::Bf16,
            unary(Op::MaxPool2d { window, nan: NanMode::Propagate }, Bf16, &[1, 5, 4, 2]),
            &[80, 16],
        ),
        (Target::Fp8, unary(Op::Cast { to: Bf16 }, Fp8E5M2, &[1024]), &[1024, 2048]),
        (Target::Fp8, matmul(Fp8E4M3, [64, 64, 32]), &[4096, 2048, 8192]),
        (Target::Integer, unary(Op::Identity, Int8, &[8]), &[8, 8]),
        (Target::Integer, matmul(Int8, [2, 3, 2]), &[8, 8, 16]),
        (Target::Integer, unary(rescale(), Int32, &[6]), &[24, 8]),
    ] {
        virtio_accel_xdna::admit(&graph.to_tosa(), target.descriptor().target).unwrap();
        let program = expect(&graph, rig.load(&graph, target));
        assert_eq!(program.slots().iter().map(|slot| slot.span()).collect::<Vec<_>>(), slots);
        expect(&graph, rig.judged(&program, &graph, &graph.random_inputs(0)));
    }
}

#[test]
fn products_too_large_for_fp16_stay_finite_in_fp32() {
    let rig = Rig::new();
    for (dtype, largest) in [(Fp8E4M3, 448.0), (Fp8E5M2, 57344.0), (Fp16, 65504.0)] {
        let inputs = [[1, 1, 2], [1, 2, 1]].map(|shape| Value::from_fn(dtype, &shape, |_| largest));
        assert_eq!(rig.output(&matmul(dtype, [1, 2, 1]), &inputs).get(0), 2.0 * largest * largest);
    }
}

#[test]
fn an_fp32_operand_is_never_narrowed() {
    let x = Value::random(Fp32, &[1, 40, 1], 1);
    let one = Value::from_fn(Fp32, &[1, 1, 1], |_| 1.0);
    assert_eq!(Rig::new().output(&matmul(Fp32, [40, 1, 1]), &[x.clone(), one]), x);
}

#[test]
fn a_stated_narrowing_rounds_before_what_follows() {
    let rig = Rig::new();
    let inputs = |dtype, numbers: [f64; 2]| {
        [
            Value::from_fn(dtype, &[1, 1, 2], |at| numbers[at]),
            Value::from_fn(dtype, &[1, 2, 1], |_| 1.0),
        ]
    };
    let through_fp16 = graph([(Fp16, &[1, 1, 2]), (Fp16, &[1, 2, 1])], |graph, [a, b]| {
        let product = graph.matmul(a, b, Fp16)?;
        graph.cast(product, Fp32)
    });
    assert_eq!(rig.output(&through_fp16, &inputs(Fp16, [2048.0, 0.5])).get(0), 2048.0);

    let before_a_bias = graph([(Bf16, &[1, 1, 2]), (Bf16, &[1, 2, 1])], |graph, [a, b]| {
        let product = graph.matmul(a, b, Fp32)?;
        let narrow = graph.cast(product, Bf16)?;
        let bias = graph.constant("bias", Value::from_fn(Bf16, &[1, 1, 1], |_| -256.0));
        graph.op(Op::Add, &[narrow, bias])
    });
    assert_eq!(rig.output(&before_a_bias, &inputs(Bf16, [256.0, 0.5])).get(0), 0.0);
}

#[test]
fn a_bias_is_added_to_the_finished_sum_and_correctly_rounded() {
    let (rig, size) = (Rig::new(), [33, 40, 70]);
    let biased = graph(
        [(Bf16, &[1, 33, 40]), (Bf16, &[1, 40, 70]), (Fp32, &[1, 1, 70])],
        |graph, [a, b, bias]| {
            let product = graph.matmul(a, b, Fp32)?;
            graph.op(Op::Add, &[product, bias])
        },
    );
    let inputs = biased.random_inputs(1);
    let product = rig.output(&matmul(Bf16, size), &inputs[..2]);
    let sum = xdna_graph::eval::apply(&Op::Add, &[&product, &inputs[2]]).unwrap();
    assert!(rig.output(&biased, &inputs) == sum);
}

#[test]
fn constant_fp8_weights_are_resident_as_fp8() {
    let linear = graph([(Bf16, &[1, 8, 512])], |graph, [x]| {
        let weights = graph.constant("weights", Value::random(Fp8E4M3, &[1, 512, 512], 1));
        let wide = graph.cast(weights, Bf16)?;
        let turned = graph.transpose(wide, &[0, 2, 1])?;
        graph.matmul(x, turned, Fp32)
    });
    let rig = Rig::new();
    let program = expect(&linear, rig.load(&linear, Target::Full));
    let run = expect(&linear, rig.judged(&program, &linear, &linear.random_inputs(0)));
    assert_eq!(run.report.ddr_working_set_bytes, 512 * 512 + 8 * 512 * (2 + 4));
}
