//! What has gone wrong for users of other XDNA toolchains, each as the input that provokes it.
//!
//! The rig checks every element, and that nothing around a binding was written.

use xdna_compiler::Options;
use xdna_driver::Mishap;
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8, Int32};
use xdna_graph::{Builder, Graph, NanMode, Op, Target, Value, Window};

use crate::graphs::{batched_matmul, cast, chain, graph, matmul, rescale, unary, widened_product};
use crate::rig::{Rig, check_all, expect, options, sweep};

/// The rows and the columns of one core's tile, at their largest.
const TILE: usize = 64;

fn identity(dtype: xdna_graph::DType, elements: usize) -> Graph {
    unary(Op::Identity, dtype, &[elements])
}

#[test]
fn too_little_work_for_the_array_is_still_done() {
    check_all([[1, 1, 1], [4, 8, 4], [16; 3], [64; 3]].map(|size| matmul(Bf16, size)));
}

#[test]
fn no_row_block_is_skipped_at_any_column_count() {
    // With zero points of -2 and 3, the first operand is the identity.
    let inputs = [
        Value::from_fn(Int8, &[1, 512, 512], |at| f64::from(at / 512 == at % 512) - 2.0),
        Value::random(Int8, &[1, 512, 512], 1),
    ];
    let expected = Value::from_fn(Int32, &[1, 512, 512], |at| inputs[1].get(at) - 3.0);
    sweep((0..8).map(|_| matmul(Int8, [512; 3])), |rig, graph, turn| {
        let program = rig.compile(graph, &options(|options| options.columns = 1 + turn as u8))?;
        let right = rig.run(&program, &inputs)?.outputs[0] == expected;
        right.then_some(()).ok_or(format!("wrong on {} columns", 1 + turn))
    });
}

#[test]
fn sizes_that_leave_a_remainder() {
    let products = [[33, 65, 31], [8, 2304, 8], [8, 1031, 8]].map(|size| matmul(Bf16, size));
    check_all(products.into_iter().chain([identity(Bf16, 1031), identity(Int8, 65_537)]));
}

#[test]
fn batch_offsets_follow_strides_and_element_sizes() {
    check_all([batched_matmul(Bf16, [2, 32, 64, 32]), batched_matmul(Int8, [3, 5, 7, 3])]);
}

#[test]
#[ignore = "long"]
fn every_piece_of_a_product_split_along_n_is_right() {
    check_all([matmul(Bf16, [1, 64, 128_256])]);
}

#[test]
fn a_slice_with_a_stride_past_the_step_field() {
    let slice = Op::Slice { start: vec![0, 5], size: vec![2, 100] };
    check_all([0, 1].map(|more| unary(slice.clone(), Int32, &[2, (1 << 20) + more])));
}

#[test]
#[ignore = "long"]
fn products_and_transposes_with_a_stride_past_the_step_field() {
    let transpose = |row| unary(Op::Transpose { perms: vec![1, 0] }, Int32, &[2, row]);
    check_all([matmul(Bf16, [256, 64, 16_448]), transpose(1 << 20), transpose((1 << 20) + 1)]);
}

#[test]
fn lengths_at_and_past_the_descriptor_fields() {
    check_all([16_383, 16_384, 131_071, 131_072].map(|words| identity(Int32, words)));
}

#[test]
fn repeat_counts_and_zero_strides() {
    let products = [1, 2, 64, 65, 256, 257, 1025].map(|tiles| matmul(Bf16, [2, 8, TILE * tiles]));
    let broadcast =
        graph([(Bf16, &[2, 1, 32]), (Bf16, &[2, 4, 32])], |graph, xs| graph.op(Op::Add, &xs));
    check_all(products.into_iter().chain([broadcast]));
}

#[test]
fn no_task_or_descriptor_is_lost_behind_a_slow_consumer() {
    let graphs = [4, 5, 7, 14, 17, 20, 33].map(|blocks| matmul(Bf16, [4 * TILE * blocks, 8, 8]));
    sweep(graphs, |_, graph, seed| Rig::hostile(seed).check_with(graph, &Options::default()));
}

#[test]
fn a_command_that_times_out_is_a_failed_event() {
    let (rig, graph) = (Rig::new(), matmul(Bf16, [64; 3]));
    let program = rig.compile(&graph, &Options::default()).unwrap();
    rig.node.inject(Mishap::CommandHangs(0));
    assert!(rig.run(&program, &graph.random_inputs(0)).is_err());
}

#[test]
fn more_operands_than_a_shim_has_descriptors() {
    check_all([17, 25].map(|count| {
        let mut graph = Builder::new();
        let input = |at: usize| graph.input(&format!("x{at}"), Bf16, &[3, 1 + at % 4]).unwrap();
        let inputs: Vec<_> = (0..count).map(input).collect();
        let joined = graph.op(Op::Concat { axis: 1 }, &inputs).unwrap();
        graph.finish(&[joined]).unwrap()
    }));
}

#[test]
#[ignore = "long"]
fn a_long_sequence_of_transfers() {
    check_all([matmul(Int8, [2048; 3])]);
}

#[test]
fn transfers_that_end_inside_a_word() {
    check_all([1, 3, 6, 1023, 1025].map(|elements| cast(Fp8E4M3, Bf16, &[elements])));
    let (rig, graph) = (Rig::new(), cast(Fp8E4M3, Bf16, &[6]));
    let program = rig.load(&graph, Target::Fp8).unwrap();
    for offset in 1..4 {
        let refusal = rig.submit(&program, &graph.random_inputs(0), offset).unwrap_err();
        assert!(refusal.starts_with("Incompatible"), "{refusal}");
    }
}

#[test]
fn the_longest_epilogue_leaves_its_buffers_alone() {
    let fused = graph([(Fp8E4M3, &[1, 512, 128]), (Fp8E5M2, &[1, 128, 128])], |graph, [a, b]| {
        let [scale, bias] =
            [1, 2].map(|seed| graph.constant("c", Value::random(Fp32, &[1, 1, 128], seed)));
        let product = widened_product(graph, a, b)?;
        let scaled = graph.op(Op::Mul { shift: 0 }, &[product, scale])?;
        let biased = graph.op(Op::Add, &[scaled, bias])?;
        let clamped =
            graph.op(Op::Clamp { min: -9.0, max: 9.0, nan: NanMode::Propagate }, &[biased])?;
        graph.cast(clamped, Bf16)
    });
    assert_eq!(xdna_compiler::compile(&fused, &Options::default()).unwrap().stages.len(), 1);
    expect(&fused, Rig::new().check_same(&fused, &options(|options| options.conservative = true)));
}

#[test]
fn core_code_does_not_grow_with_the_tensor() {
    let code_bytes = |graph: &Graph| {
        let programs = xdna_compiler::compile(graph, &Options::default()).unwrap().programs;
        programs.iter().map(|program| program.code_bytes).max().unwrap()
    };
    let window = Window { kernel: [8, 8], stride: [8, 8], pad: [0; 4] };
    let pool =
        |side| unary(Op::MaxPool2d { window, nan: NanMode::Propagate }, Bf16, &[1, side, side, 32]);
    let product = |tiles| matmul(Bf16, [576, TILE * tiles, 768]);
    assert!(
        [5, 9, 12, 120]
            .map(product)
            .iter()
            .all(|graph| code_bytes(graph) <= 2 * code_bytes(&product(3)))
    );
    assert!(code_bytes(&pool(512)) <= 2 * code_bytes(&pool(16)));
    assert!(code_bytes(&chain(200)) <= 16 << 10);
    check_all(
        [3, 5, 9].map(|tiles| matmul(Bf16, [8, TILE * tiles, 8])).into_iter().chain([pool(16)]),
    );
}

#[test]
fn odd_sized_local_data_keeps_its_alignment() {
    let biased = graph(
        [(Int8, &[1, 5, 7]), (Int8, &[1, 7, 3]), (Int32, &[1, 1, 3])],
        |graph, [a, b, bias]| {
            let product = graph.matmul(a, b, Int32)?;
            graph.op(Op::Add, &[product, bias])
        },
    );
    let tabled = graph([(Bf16, &[3, 37])], |graph, [x]| {
        let erf = graph.op(Op::Erf, &[x])?;
        graph.op(Op::ReduceSum { axis: 1 }, &[erf])
    });
    check_all([biased, tabled]);
}

#[test]
fn scheduled_and_plain_loops_agree_at_every_short_trip_count() {
    let add_one = graph([(Int32, &[128])], |graph, [x]| {
        let one = graph.constant("one", Value::from_fn(Int32, &[1], |_| 1.0));
        graph.op(Op::Add, &[x, one])
    });
    let products = (8..=64).step_by(8).map(|k| matmul(Int8, [16, k, 16]));
    sweep(products.chain([unary(rescale(), Int32, &[128]), add_one]), |rig, graph, _| {
        rig.check_same(graph, &options(|options| options.conservative = true))
    });
}

#[test]
fn narrowing_rounds_to_even_whatever_ran_before() {
    let bits = [0x3f80_8000, 0x3f81_8000, 0x3f80_c000, 0xbf80_4000];
    let floats = Value::from_bits(Fp32, &[4], |at| bits[at]);
    let expected = Value::from_bits(Bf16, &[4], |at| [0x3f80, 0x3f82, 0x3f81, 0xbf80][at]);
    let (rig, alone) = (Rig::new(), cast(Fp32, Bf16, &[4]));
    for _ in 0..2 {
        assert_eq!(rig.output(&alone, std::slice::from_ref(&floats)), expected);
        rig.check(&unary(rescale(), Int32, &[128]));
    }

    let mut both = Builder::new();
    let (sums, x) =
        (both.input("sums", Int32, &[4]).unwrap(), both.input("x", Fp32, &[4]).unwrap());
    let (scaled, narrow) = (both.op(rescale(), &[sums]).unwrap(), both.cast(x, Bf16).unwrap());
    let both = both.finish(&[narrow, scaled]).unwrap();
    assert_eq!(rig.output(&both, &[Value::random(Int32, &[4], 0), floats]), expected);
}

#[test]
fn every_bf16_narrows_to_fp8_as_tosa_says() {
    let (rig, codes) = (Rig::new(), Value::from_bits(Bf16, &[1 << 16], |code| code as u32));
    for to in [Fp8E4M3, Fp8E5M2] {
        let narrow = rig.output(&cast(Bf16, to, &[1 << 16]), std::slice::from_ref(&codes));
        for code in 0..1 << 16 {
            let wanted = to.encode(codes.get(code));
            let both_nan = narrow.get(code).is_nan() && to.decode(wanted).is_nan();
            assert!(narrow.bits(code) == wanted || both_nan, "{code:#x} to {to}");
        }
    }
}

#[test]
fn a_small_value_survives_beside_a_large_one() {
    let (rig, small) = (Rig::new(), 1.0 / 512.0);
    for dtype in [Fp8E4M3, Bf16] {
        let row = Value::from_fn(dtype, &[1, 1, 8], |at| *[448.0, small].get(at).unwrap_or(&0.0));
        let column = Value::from_fn(dtype, &[1, 8, 1], |at| f64::from(at == 1));
        assert_eq!(rig.output(&matmul(dtype, [1, 8, 1]), &[row, column]).get(0), small);
    }
}

#[test]
fn a_program_survives_its_own_leftovers_another_program_and_a_suspend() {
    let graphs = [matmul(Int8, [3 * TILE, 3 * TILE, 3 * TILE]), chain(7)];
    for rig in [Rig::new(), Rig::hostile(1)] {
        let programs = graphs.each_ref().map(|graph| rig.load(graph, Target::Full).unwrap());
        for (seed, which) in (0..).zip([0, 0, 0, 1, 0, 0]) {
            if seed == 5 {
                rig.node.inject(Mishap::Suspend);
            }
            let graph = &graphs[which];
            expect(graph, rig.judged(&programs[which], graph, &graph.random_inputs(seed)));
        }
    }
}

#[test]
fn one_tensor_as_both_operands_takes_one_slot() {
    let squared = graph([(Bf16, &[1, 40, 40])], |graph, [x]| graph.matmul(x, x, Fp32));
    let rig = Rig::new();
    let program = rig.load(&squared, Target::Bf16).unwrap();
    assert_eq!(program.slots().len(), 2);
    expect(&squared, rig.judged(&program, &squared, &squared.random_inputs(0)));
}

#[test]
fn finished_events_that_are_dropped_use_nothing_up() {
    let (rig, graph) = (Rig::new(), matmul(Bf16, [8; 3]));
    let (program, inputs) = (rig.load(&graph, Target::Bf16).unwrap(), graph.random_inputs(0));
    for _ in 0..5 {
        let (event, _buffers) = rig.submit(&program, &inputs, 0).unwrap();
        rig.backend.wait(&event).unwrap();
    }
    expect(&graph, rig.judged(&program, &graph, &inputs));
}
