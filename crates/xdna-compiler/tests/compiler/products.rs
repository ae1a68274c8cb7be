//! Matrix products of every shape, storage type and operand.

use xdna_compiler::{Numerics, Options};
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8, Int32};
use xdna_graph::{Builder, DType, Graph, Op, Value};
use xdna_sim::Mode;
use xdna_sim::core::FloatModel;

use crate::harness::{check, check_against_unfused, check_on, run, seeds, simulator};

/// `[batches, m, k] x [batches, k, n]`. FP8 is widened to BF16 first.
pub fn product(types: [DType; 2], [batches, m, k, n]: [usize; 4], constant: [bool; 2]) -> Graph {
    let mut builder = Builder::new();
    let operands = [("a", [batches, m, k]), ("b", [batches, k, n])];
    let [a, b] = [0, 1].map(|side| {
        let ((name, shape), dtype) = (operands[side], types[side]);
        let operand = match constant[side] {
            true => builder.constant(name, Value::random(dtype, &shape, side as u64)),
            false => builder.input(name, dtype, &shape).unwrap(),
        };
        if dtype.is_fp8() { builder.cast(operand, Bf16).unwrap() } else { operand }
    });
    let sums = builder.matmul(a, b, if types[0] == Int8 { Int32 } else { Fp32 }).unwrap();
    builder.finish(&[sums]).unwrap()
}

#[test]
fn one_small_tile() {
    check(&product([Bf16; 2], [1, 8, 64, 64], [false; 2]), 1);
}

#[test]
fn fused_256_cubed_moves_each_byte_once() {
    let run = check(&product([Fp8E4M3; 2], [1, 256, 256, 256], [false; 2]), 1);
    assert_eq!(run.compiled.stages.len(), 1);
    assert_eq!(run.report.ddr_read_bytes + run.report.ddr_write_bytes, 384 << 10);
    assert_eq!(run.compiled.artifact.working_set_bytes(), 384 << 10);
}

#[test]
fn edges_on_every_side() {
    for (types, shape) in [
        ([Bf16; 2], [1, 1, 2, 2]),
        ([Fp8E5M2; 2], [2, 33, 68, 76]),
        ([Bf16, Fp8E4M3], [1, 530, 132, 580]),
        ([Int8; 2], [3, 70, 260, 132]),
    ] {
        for constant in [[false, false], [false, true]] {
            check(&product(types, shape, constant), 2);
        }
    }
}

#[test]
fn random_shapes_types_and_columns_agree_with_the_evaluator() {
    let mut random = fastrand::Rng::with_seed(6);
    for seed in 0..24 {
        let floats = [Bf16, Fp8E4M3, Fp8E5M2];
        let types =
            if seed % 4 == 0 { [Int8; 2] } else { [0; 2].map(|_| floats[random.usize(..3)]) };
        let mut size = || {
            let most = [9, 70, 300][random.usize(..3)];
            random.usize(1..most)
        };
        let shape = [size() % 3 + 1, size(), size(), size()];
        let graph = product(types, shape, [random.u8(..4) == 0, random.bool()]);
        let mut options = Options::default();
        options.columns = random.u8(1..=8);
        options.products.crossed = Some(random.bool());
        options.products.replay = Some(random.bool());
        options.products.tile_rows = random.u8(8..=128);
        check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
    }
}

#[test]
fn held_products_of_every_type_and_shape_agree_with_streamed_ones() {
    let mut random = fastrand::Rng::with_seed(7);
    for seed in 0..24 {
        let floats = [Bf16, Bf16, Fp8E4M3, Fp8E5M2];
        let types =
            if seed % 3 == 0 { [Int8; 2] } else { [0; 2].map(|_| floats[random.usize(..4)]) };
        let [m, k, n] = [[2, 40, 200], [9, 200, 1200], [9, 200, 700]].map(|most| {
            let most = most[random.usize(..3)];
            random.usize(1..most)
        });
        let graph = product(
            types,
            [if m * k * n < 1 << 20 { 5 } else { 1 }, m, k, n],
            [false, seed % 4 > 0],
        );
        let (inputs, mut options) = (graph.random_inputs(seed), Options::default());
        options.columns = random.u8(1..=8);
        let chosen = check_on(&graph, &inputs, &options, Mode::Hostile(seed));
        options.products.crossed = Some(false);
        assert!(
            chosen.outputs == run(&graph, &inputs, &options, simulator(Mode::Exact)).outputs,
            "{seed}"
        );
    }
}

#[test]
fn thin_products_run_as_maps() {
    for (dtype, shape) in [
        (Bf16, [1, 1, 20_000, 1]),
        (Fp8E4M3, [2, 2, 8192, 2]),
        (Bf16, [1, 5001, 2, 3]),
        (Fp32, [4100, 4, 3, 2]),
    ] {
        let run = check_against_unfused(&product([dtype; 2], shape, [false; 2]), 2);
        assert!(run.compiled.stages.iter().all(|stage| stage.macs == 0), "{shape:?}");
    }
}

/// One message of A then serves several steps, and takes more tasks than a shim's queue holds.
#[test]
fn many_short_reads_are_queued_before_firmware_waits_for_the_other_pipe() {
    for shape in [[40, 1, 9, 17], [132, 1, 1, 32], [24, 2, 5, 40]] {
        check_against_unfused(&product([Fp32; 2], shape, [false; 2]), 1);
    }
}

#[test]
fn fp32_weights_are_stored_as_three_parts_at_most() {
    for seed in seeds(2) {
        let graph = product([Fp32; 2], [1, 9 + 40 * seed as usize, 256, 256], [false, true]);
        let stored = check_against_unfused(&graph, seed).compiled.artifact.constants.len();
        assert!(stored <= 256 * 256 * 4 * 16 / 10 + (64 << 10), "{stored}");
    }
}

/// Whatever the tiling, each sum adds its terms in one order.
#[test]
fn every_layout_gives_the_same_bits() {
    for types in [[Fp8E4M3, Bf16], [Int8; 2]] {
        let graph = product(types, [1, 256, 136, 200], [false; 2]);
        let inputs = graph.random_inputs(3);
        let plain = check_on(&graph, &inputs, &Options::default(), Mode::Exact);
        for (columns, crossed, replay, conservative) in
            [(1, false, true, false), (3, true, false, true)]
        {
            let mut options = Options::default();
            (options.columns, options.conservative) = (columns, conservative);
            options.products.tile_rows = 16;
            (options.products.crossed, options.products.replay) = (Some(crossed), Some(replay));
            let other = run(&graph, &inputs, &options, simulator(Mode::Hostile(4)));
            assert!(other.outputs == plain.outputs, "{options:?}");
        }
    }
}

#[test]
fn replaying_reads_the_second_operand_once() {
    let graph = product([Int8; 2], [1, 512, 256, 128], [false; 2]);
    let mut options = Options::default();
    options.products.tile_rows = 32;
    options.products.replay = Some(true);
    let run = check_on(&graph, &graph.random_inputs(5), &options, Mode::Hostile(5));
    assert_eq!(run.report.ddr_read_bytes, 512 * 256 + 256 * 128);
}

#[test]
fn block_float_runs_only_by_name_and_is_close() {
    for (types, constant) in
        [([Bf16; 2], false), ([Fp8E4M3, Fp8E5M2], false), ([Bf16, Fp8E4M3], true)]
    {
        let graph = product(types, [1, 70, 100, 130], [false, constant]);
        let inputs = graph.random_inputs(7);
        let mut options = Options::default();
        options.numerics = Numerics::BlockFloat;
        let run = check_on(&graph, &inputs, &options, Mode::Hostile(7));
        assert_eq!(run.compiled.artifact.numerics, Numerics::BlockFloat);
        let verdict = &graph.verify(&inputs, &run.outputs).unwrap()[0];
        assert!(!verdict.passed && verdict.relative_l2 < 0.015, "{verdict}");
    }
}

/// Tiles of full height leave an epilogue little room, so its chunks grow as sums are read.
#[test]
fn an_epilogue_by_column_covers_tiles_of_full_height() {
    let mut builder = Builder::new();
    let a = builder.input("a", Bf16, &[1, 512, 64]).unwrap();
    let b = builder.input("b", Bf16, &[1, 64, 72]).unwrap();
    let sums = builder.matmul(a, b, Fp32).unwrap();
    let bias = builder.constant("bias", Value::random(Fp32, &[1, 1, 72], 1));
    let biased = builder.op(Op::Add, &[sums, bias]).unwrap();
    let output = builder.op(Op::Mul { shift: 0 }, &[biased, sums]).unwrap();
    let graph = builder.finish(&[output]).unwrap();
    let mut options = Options::default();
    options.products.crossed = Some(false);
    let run = check_on(&graph, &graph.random_inputs(8), &options, Mode::Hostile(8));
    assert_eq!(run.compiled.stages.len(), 1);
}

#[test]
fn many_small_matrices_stay_unpacked() {
    let run = check(&product([Bf16; 2], [1100, 2, 2, 2], [false, true]), 9);
    assert!(run.compiled.artifact.constants.len() < 32 << 10);
}

#[test]
fn a_product_that_would_outlast_the_job_timeout_takes_several_commands() {
    let graph = product([Fp8E4M3; 2], [1, 16384, 16384, 16384], [false; 2]);
    let compiled = xdna_compiler::compile(&graph, &Options::default()).unwrap();
    assert_eq!(compiled.stages.iter().map(|stage| stage.macs).sum::<u64>(), 1 << 42);
    let commands = &compiled.artifact.commands;
    assert!(
        commands.len() >= 3 && commands.iter().all(|command| command.estimate().as_millis() <= 500)
    );
    xdna_array::artifact::Executable::new(compiled.artifact).unwrap();
}

#[test]
fn work_past_a_limit_is_refused_with_the_limit() {
    let refusal =
        |graph: &Graph| xdna_compiler::compile(graph, &Options::default()).unwrap_err().to_string();
    let message = refusal(&product([Bf16; 2], [1 << 22, 1, 12, 12], [false; 2]));
    assert!(message.contains("MATMUL") && message.contains("limit is 2097152"), "{message}");

    let mut builder = Builder::new();
    let image = builder.input("image", Bf16, &[1, 4096, 4096, 6]).unwrap();
    let weights = builder.input("weights", Bf16, &[1, 64, 64, 6]).unwrap();
    let bias = builder.input("bias", Bf16, &[1]).unwrap();
    let convolution = Op::Conv2d(xdna_graph::Conv2d::plain(Fp32));
    let output = builder.named("y", convolution, &[image, weights, bias]).unwrap();
    let message = refusal(&builder.finish(&[output]).unwrap());
    assert!(message.contains("CONV2D") && message.contains("limit is 2097152"), "{message}");
}

#[test]
fn a_reshaped_output_keeps_its_name_and_shape() {
    let mut builder = Builder::new();
    let a = builder.input("a", Bf16, &[1, 2, 2]).unwrap();
    let sums = builder.matmul(a, a, Fp32).unwrap();
    let flat = builder.named("flat", Op::Reshape { shape: vec![4] }, &[sums]).unwrap();
    let compiled = check(&builder.finish(&[flat, sums]).unwrap(), 10).compiled;
    let slots = &compiled.artifact.slots;
    assert_eq!((&slots[1].name[..], &slots[1].shape[..]), ("flat", &[4][..]));
    assert!(slots[2].name != "flat" && slots[2].shape == [1, 2, 2]);
}

#[test]
fn scales_and_biases_fuse_whether_they_are_inputs_or_constants() {
    for (columns, constant_weights) in [(70, false), (134, true), (6, true)] {
        let mut builder = Builder::new();
        let a = builder.input("a", Bf16, &[1, 20, 64]).unwrap();
        let b = match constant_weights {
            true => builder.constant("b", Value::random(Bf16, &[1, 64, columns], 1)),
            false => builder.input("b", Bf16, &[1, 64, columns]).unwrap(),
        };
        let scale = builder.input("scale", Fp32, &[1, 1, 1]).unwrap();
        let bias = builder.input("bias", Bf16, &[1, 1, columns]).unwrap();
        let gain = builder.constant("gain", Value::random(Bf16, &[1, 1, columns], 2));
        let sums = builder.matmul(a, b, Fp32).unwrap();
        let scaled = builder.op(Op::Mul { shift: 0 }, &[sums, scale]).unwrap();
        let narrow = builder.cast(scaled, Bf16).unwrap();
        let biased = builder.op(Op::Add, &[narrow, bias]).unwrap();
        let output = builder.op(Op::Mul { shift: 0 }, &[gain, biased]).unwrap();
        assert_eq!(check(&builder.finish(&[output]).unwrap(), 11).compiled.stages.len(), 1);
    }
}

#[test]
fn zero_points_are_exact_and_those_of_constant_weights_cost_no_stage() {
    for (zero_points, constant, stages) in
        [([-128, 0], true, 1), ([127, -128], true, 2), ([-2, 3], false, 3)]
    {
        let mut builder = Builder::new();
        let a = builder.input("a", Int8, &[1, 20, 136]).unwrap();
        let b = match constant {
            true => builder.constant("b", Value::random(Int8, &[1, 136, 72], 1)),
            false => builder.input("b", Int8, &[1, 136, 72]).unwrap(),
        };
        let [a_zp, b_zp] = zero_points;
        let sums = builder.op(Op::MatMul { a_zp, b_zp, to: Int32 }, &[a, b]).unwrap();
        let (multipliers, shifts) = (vec![1 << 30], vec![42]);
        let scale = xdna_graph::Rescale {
            multipliers,
            shifts,
            input_zp: 0,
            output_zp: 5,
            to: Int8,
            mode: Default::default(),
        };
        let output = builder.op(Op::Rescale(scale), &[sums]).unwrap();
        assert_eq!(check(&builder.finish(&[output]).unwrap(), 12).compiled.stages.len(), stages);
    }
}

#[test]
fn fp8_products_give_the_same_values_under_every_float_switch() {
    for dtype in [Fp8E4M3, Fp8E5M2] {
        // Every code meets every code.
        let graph = product([dtype; 2], [1, 256, 1, 256], [false; 2]);
        let codes = |shape: [usize; 3]| Value::from_bits(dtype, &shape, |index| index as u32);
        let inputs = [codes([1, 256, 1]), codes([1, 1, 256])];
        for switches in [0b0000, 0b0101, 0b0011, 0b1110, 0b1001] {
            let [flush_inputs, keep_subnormal_results, quiet_nan, negative_zero] =
                [1, 2, 4, 8].map(|bit| switches & bit != 0);
            let mut options = simulator(Mode::Exact);
            options.float =
                FloatModel { flush_inputs, keep_subnormal_results, quiet_nan, negative_zero };
            let output = &run(&graph, &inputs, &Options::default(), options).outputs[0];
            for index in 0..1 << 16 {
                let (got, wanted) =
                    (output.get(index), inputs[0].get(index >> 8) * inputs[1].get(index & 255));
                assert!(
                    got == wanted || got.is_nan() && wanted.is_nan(),
                    "{dtype} {switches:b} {index:x}"
                );
            }
        }
    }
}

#[test]
fn code_does_not_grow_with_a_tensor_and_the_stream_at_most_linearly() {
    let sizes = |shape| {
        let graph = product([Fp8E4M3; 2], shape, [false; 2]);
        let compiled = xdna_compiler::compile(&graph, &Options::default()).unwrap();
        let ops = compiled.artifact.commands.iter().flat_map(|command| command.ops());
        (compiled.programs[0].code_bytes, ops.count())
    };
    let (code, stream) = sizes([1, 1000, 1100, 900]);
    for shape in [
        [10, 1000, 1100, 900],
        [1, 10_000, 1100, 900],
        [1, 1000, 11_000, 900],
        [1, 1000, 1100, 9100],
    ] {
        let larger = sizes(shape);
        assert!(larger.0 == code && larger.1 <= 10 * stream, "{shape:?}: {larger:?}");
    }
}

#[test]
fn fp32_products_keep_every_bit_of_tiny_normal_operands() {
    // One operand has each exponent from the lowest up, and the other makes up for it.
    let scaled = |shape: &[usize], seed, exponent: &dyn Fn(usize) -> i32| {
        let mut random = fastrand::Rng::with_seed(seed);
        Value::from_fn(Fp32, shape, |at| (1.0 + random.f64()) * 2f64.powi(exponent(at)))
    };
    let convolution = Op::Conv2d(xdna_graph::Conv2d::plain(Fp32));
    let matmul = Op::MatMul { a_zp: 0, b_zp: 0, to: Fp32 };
    for (op, shapes) in
        [(matmul, [&[1, 32, 1][..], &[1, 1, 32]]), (convolution, [&[32, 1, 1, 1]; 2])]
    {
        for (tiny, constant) in [(0, None), (1, None), (0, Some(0)), (0, Some(1)), (1, Some(1))] {
            let mut operands = [0, 1].map(|side| match side == tiny {
                true => scaled(shapes[side], 1, &|at| at as i32 - 126),
                false => scaled(shapes[side], 2, &|at| 126 - 3 * at as i32),
            });
            let mut builder = Builder::new();
            let mut ids: Vec<_> = (0..2)
                .map(|side| match constant == Some(side) {
                    true => builder.constant("w", operands[side].clone()),
                    false => builder.input("x", Fp32, shapes[side]).unwrap(),
                })
                .collect();
            if matches!(op, Op::Conv2d(_)) {
                ids.push(builder.constant("bias", Value::from_fn(Fp32, &[1], |_| 0.0)));
            }
            let output = builder.op(op.clone(), &ids).unwrap();
            let graph = builder.finish(&[output]).unwrap();
            let [a, b] = operands.each_ref().map(Value::to_f64);
            operands.rotate_left(usize::from(constant == Some(0)));
            let inputs = &operands[..graph.inputs().len()];
            for flush_inputs in [false, true] {
                let mut options = simulator(Mode::Exact);
                options.float.flush_inputs = flush_inputs;
                options.float.keep_subnormal_results = flush_inputs;
                let result = &run(&graph, inputs, &Options::default(), options).outputs[0];
                for index in 0..result.elements() {
                    let error = result.get(index) / (a[index / 32] * b[index % 32]) - 1.0;
                    assert!(error.abs() <= 2f64.powi(-23), "{op:?} {tiny} {constant:?} {index}");
                }
            }
        }
    }
}
