//! Convolutions of images that are narrow, small or of few channels.

use std::time::Duration;

use xdna_array::artifact::Command;
use xdna_graph::DType::{self, Bf16, Fp16, Fp32, Int8};
use xdna_graph::{Builder, Conv2d, Depth, Graph, Op, Value};
use xdna_sim::Mode;

use crate::convolutions::{convolve, layer, plain};
use crate::harness::{Run, check, check_against_unfused, check_on, cycles, seeds};

fn graph(
    dtype: DType,
    image: &[usize],
    op: Op,
    weights: (&[usize], usize),
    is_constant: bool,
) -> Graph {
    let mut builder = Builder::new();
    let image = builder.input("image", dtype, image).unwrap();
    let output = convolve(&mut builder, image, op, weights, is_constant);
    builder.finish(&[output]).unwrap()
}

fn has_stage(run: &Run, words: &str) -> bool {
    run.compiled.stages.iter().any(|stage| stage.name.contains(words))
}

#[test]
fn a_tall_narrow_image_is_convolved_on_its_side() {
    let conv =
        |dtype| Conv2d { pad: [2, 1, 1, 0], stride: [1, 2], dilation: [2, 1], ..plain(dtype) };
    let depth = Depth { pad: [1, 0], stride: 1, dilation: 2 };
    let volume = Op::Conv3d { depth, conv: Conv2d { pad: [0, 1, 0, 0], ..plain(Bf16) } };
    for (graph, turned) in [
        (
            graph(Int8, &[2, 1100, 3, 8], Op::Conv2d(conv(Int8)), (&[4, 3, 2, 8], 4), true),
            "[2, 3, 1100, 8]",
        ),
        (
            graph(
                Bf16,
                &[1, 1100, 3, 32],
                Op::DepthwiseConv2d(conv(Bf16)),
                (&[3, 2, 32, 1], 32),
                false,
            ),
            "[1, 4, 1103, 32]",
        ),
        (
            graph(Bf16, &[1, 40, 1, 16], Op::Conv2d(plain(Bf16)), (&[8, 3, 1, 16], 8), true),
            "[1, 1, 40, 16]",
        ),
        (graph(Bf16, &[1, 1100, 1, 2, 6], volume, (&[3, 2, 2, 1, 6], 3), true), "[1, 2, 1100, 12]"),
    ] {
        assert!(has_stage(&check(&graph, 1), turned), "{turned}");
    }
}

#[test]
fn padding_that_no_window_reads_is_never_stored() {
    let (pad, stride, dilation) = ([8191, 8191, 4095, 8192], [8192; 2], [1, 4096]);
    let conv = Conv2d { pad, stride, dilation, input_zp: 7, ..plain(Int8) };
    let depth = Depth { pad: [8191; 2], stride: 8192, dilation: 1 };
    for graph in [
        graph(Int8, &[1, 4, 2, 3], Op::Conv2d(conv), (&[4, 2, 2, 3], 4), true),
        graph(Int8, &[1, 4, 2, 3], Op::DepthwiseConv2d(conv), (&[2, 2, 3, 4], 12), false),
        graph(Int8, &[1, 4, 4, 2, 3], Op::Conv3d { depth, conv }, (&[4, 2, 2, 2, 3], 4), true),
    ] {
        assert!(check(&graph, 1).compiled.artifact.scratch_bytes < 1 << 20);
    }
}

#[test]
fn a_large_image_of_few_channels_is_convolved_in_strips() {
    let conv = Conv2d { pad: [2, 1, 0, 3], stride: [1, 2], dilation: [1, 2], ..plain(Bf16) };
    // Each result has a length that 32 strips do not divide.
    for (graph, weights) in [
        (
            graph(Bf16, &[1, 150, 126, 1], Op::Conv2d(conv), (&[2, 5, 5, 1], 2), true),
            "BF16[25, 64]",
        ),
        (
            graph(Fp16, &[2, 3, 8500, 3], Op::Conv2d(conv), (&[2, 5, 2, 3], 2), false),
            "BF16[10, 192]",
        ),
        (
            graph(Fp32, &[1, 4200, 4, 2], Op::DepthwiseConv2d(conv), (&[3, 2, 2, 2], 4), true),
            "BF16[6, 128]",
        ),
    ] {
        assert!(has_stage(&check(&graph, 2), weights), "{weights}");
    }
}

#[test]
fn pixels_of_few_int8_channels_share_a_row() {
    for seed in seeds(6) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[usize]| choices[random.usize(..choices.len())];
        let (taps, channels, outputs) = (pick(&[1, 1, 3]), pick(&[3, 16, 24]), pick(&[8, 24, 96]));
        let stride = if taps == 1 { 1 } else { pick(&[1, 2]) };
        let pad = [taps / 2, taps / 2 + 1 - stride].repeat(2).try_into().unwrap();
        let conv = Conv2d { pad, stride: [stride; 2], input_zp: -9, ..plain(Int8) };
        let (image, weights) =
            ([1, 40 * stride, 56 * stride, channels], [outputs, taps, taps, channels]);
        check_against_unfused(
            &graph(Int8, &image, Op::Conv2d(conv), (&weights, outputs), true),
            seed,
        );
    }
    let [few, many] = [16, 64].map(|outputs| {
        let weights = [outputs, 1, 1, 16];
        let graph =
            graph(Int8, &[1, 256, 256, 16], Op::Conv2d(plain(Int8)), (&weights, outputs), true);
        cycles(&graph)
    });
    assert!(3 * few < 2 * many, "{few} cycles against {many}");
}

#[test]
fn short_layers_over_a_small_image_take_fewer_columns() {
    let mut builder = Builder::new();
    let mut x = builder.input("image", Int8, &[1, 16, 8, 32]).unwrap();
    for taps in [[3, 3], [1, 3], [2, 2]] {
        x = layer(&mut builder, x, plain(Int8), [96, 1, 1], true);
        let pad = [taps[0] / 2, (taps[0] - 1) / 2, taps[1] / 2, (taps[1] - 1) / 2];
        let depthwise = Op::DepthwiseConv2d(Conv2d { pad, input_zp: 3, ..plain(Int8) });
        x = convolve(&mut builder, x, depthwise, (&[taps[0], taps[1], 96, 1], 96), true);
        x = layer(&mut builder, x, plain(Int8), [32, 1, 1], true);
    }
    let stages = check(&builder.finish(&[x]).unwrap(), 1).compiled.stages;
    assert!(stages.iter().all(|stage| stage.cores <= 24), "{stages:#?}");
}

#[test]
fn the_evaluator_and_the_cores_multiply_padding_by_the_same_weights() {
    let conv = Conv2d { stride: [2, 3], ..plain(Fp16) };
    let op = Op::TransposeConv2d { out_pad: [0, 1, 2, 2], conv };
    let graph = graph(Fp16, &[1, 1, 1, 4], op, (&[8, 3, 2, 4], 8), false);
    let weight = |at: usize| if at == 5 { f64::INFINITY } else { 0.5 };
    let inputs =
        [Value::random(Fp16, &[1, 1, 1, 4], 1), Value::from_fn(Fp16, &[8, 3, 2, 4], weight)];
    check_on(&graph, &inputs, &Default::default(), Mode::Exact);
}

#[test]
fn one_pixel_is_repeated_and_padded() {
    let conv = Conv2d { pad: [0, 4, 0, 4], stride: [2, 1], dilation: [2, 1], ..plain(Int8) };
    check(&graph(Int8, &[1; 4], Op::DepthwiseConv2d(conv), (&[3, 1, 1, 3], 3), false), 1);
}

#[test]
fn a_large_transposed_convolution_has_phases_that_are_only_its_bias() {
    let mut builder = Builder::new();
    let image = builder.input("image", Fp32, &[1, 65536, 1, 2]).unwrap();
    let weights = builder.input("weights", Fp32, &[16, 1, 3, 2]).unwrap();
    let bias = builder.input("bias", Fp32, &[1]).unwrap();
    let op =
        Op::TransposeConv2d { out_pad: [0; 4], conv: Conv2d { stride: [2; 2], ..plain(Fp32) } };
    let output = builder.op(op, &[image, weights, bias]).unwrap();
    let compiled = xdna_compiler::compile(&builder.finish(&[output]).unwrap(), &Default::default());
    let time: Duration = compiled.unwrap().artifact.commands.iter().map(Command::estimate).sum();
    assert!(time < Duration::from_millis(50), "{time:?}");
}

/// A round's weights fill several messages, and some cores have no cell in the last round.
#[test]
fn idle_cores_keep_in_step_through_a_large_depthwise_kernel() {
    for (dtype, lines, side, is_constant) in
        [(Fp16, 19, 9, false), (Fp32, 17, 7, true), (Bf16, 31, 21, true), (Int8, 31, 21, false)]
    {
        let (image, op) = ([1, lines, side + 7, 64], Op::DepthwiseConv2d(plain(dtype)));
        check(&graph(dtype, &image, op, (&[side, side, 64, 1], 64), is_constant), 1);
    }
}
