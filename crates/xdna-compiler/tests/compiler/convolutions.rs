//! Convolutions, which read patches of their image.

use xdna_graph::DType::{self, Bf16, Fp16, Fp32, Int8, Int32};
use xdna_graph::{Builder, Conv2d, Graph, NanMode, Op, Rescale, TensorId, Value};

use crate::harness::{check, check_against_unfused, cycles, seeds};

/// Convolves `image` to so many channels. INT8 sums are scaled back to INT8, channel by channel.
pub fn layer(
    builder: &mut Builder,
    image: TensorId,
    conv: Conv2d,
    [outputs, height, width]: [usize; 3],
    is_constant: bool,
) -> TensorId {
    let shape = [outputs, height, width, builder[image].shape[3]];
    convolve(builder, image, Op::Conv2d(conv), (&shape, outputs), is_constant)
}

/// The same for any convolution, given its weights' shape and its result's channels.
pub fn convolve(
    builder: &mut Builder,
    image: TensorId,
    op: Op,
    (shape, outputs): (&[usize], usize),
    is_constant: bool,
) -> TensorId {
    let dtype = builder[image].dtype;
    let (name, wide) = (format!("w{}", image.index()), if dtype == Int8 { Int32 } else { dtype });
    let weights = match is_constant {
        true => builder.constant(&name, Value::random(dtype, shape, 1)),
        false => builder.input(&name, dtype, shape).unwrap(),
    };
    let bias =
        builder.constant("bias", Value::from_fn(wide, &[outputs], |at| at as f64 % 7.0 - 3.0));
    let sums = builder.op(op, &[image, weights, bias]).unwrap();
    if dtype != Int8 {
        return sums;
    }
    let multipliers = (0..outputs as i32).map(|at| (1 << 29) + at * 999_999).collect();
    let scales = Rescale {
        multipliers,
        shifts: vec![40; outputs],
        input_zp: 0,
        output_zp: 3,
        to: Int8,
        mode: Default::default(),
    };
    builder.op(Op::Rescale(scales), &[sums]).unwrap()
}

pub fn plain(dtype: DType) -> Conv2d {
    Conv2d::plain(if dtype == Int8 { Int32 } else { Fp32 })
}

fn random_convolution(seed: u64) -> Graph {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pick = |choices: &[usize]| choices[random.usize(..choices.len())];
    let dtype = [Int8, Bf16, Fp32, Fp16][pick(&[0, 0, 0, 1, 1, 1, 2, 3])];
    let (mut conv, mut kernel, mut shape) = (plain(dtype), [0; 3], [pick(&[1, 1, 1, 3]), 0, 0, 0]);
    (kernel[0], shape[3]) = (pick(&[1, 4, 24, 64, 70, 200]), pick(&[1, 3, 8, 32, 50, 64, 300]));
    let is_small = kernel[0] * shape[3] > 4096 || dtype.size() > 1 && dtype != Bf16;
    for axis in 0..2 {
        (kernel[1 + axis], conv.stride[axis]) = (pick(&[1, 2, 3, 3, 8]), pick(&[1, 1, 2, 3]));
        conv.dilation[axis] = pick(&[1, 1, 1, 1, 2]);
        let outputs = pick(if is_small { &[1, 2, 7] } else { &[1, 5, 14, 37] });
        let span =
            (outputs - 1) * conv.stride[axis] + (kernel[1 + axis] - 1) * conv.dilation[axis] + 1;
        let before = pick(&[0, 1, 1, 3, 5]).min(span - 1);
        let after = pick(&[0, 1, 1, 3]).min(span - 1 - before);
        conv.pad[2 * axis..][..2].copy_from_slice(&[before, after]);
        shape[1 + axis] = span - before - after;
    }
    if dtype == Int8 {
        (conv.input_zp, conv.weight_zp) =
            (pick(&[0, 5, 200]) as i32 - 100, pick(&[0, 0, 0, 9]) as i32);
    }
    eprintln!("  {dtype}{shape:?} by {kernel:?}: {conv:?}");
    let mut builder = Builder::new();
    let image = builder.input("image", dtype, &shape).unwrap();
    let output = layer(&mut builder, image, conv, kernel, pick(&[0, 1, 1, 1]) == 1);
    builder.finish(&[output]).unwrap()
}

#[test]
fn random_convolutions_agree_with_the_evaluator() {
    for seed in seeds(24) {
        check_against_unfused(&random_convolution(seed), seed);
    }
}

#[test]
fn a_residual_block_stores_no_window_and_no_sum() {
    for (side, channels) in [(20, 64), (14, 96), (7, 256)] {
        let mut builder = Builder::new();
        let image = builder.input("image", Int8, &[1, side, side, channels]).unwrap();
        let conv = Conv2d { pad: [1; 4], input_zp: -7, ..plain(Int8) };
        let rescale = |to, shift| {
            Op::Rescale(Rescale {
                multipliers: vec![1 << 30],
                shifts: vec![shift],
                input_zp: 0,
                output_zp: 0,
                to,
                mode: Default::default(),
            })
        };
        let shortcut = builder.op(rescale(Int32, 20), &[image]).unwrap();
        let inner = layer(&mut builder, image, conv, [channels, 3, 3], true);
        let outer = layer(&mut builder, inner, conv, [channels, 3, 3], true);
        let wide = builder.op(rescale(Int32, 21), &[outer]).unwrap();
        let sum = builder.op(Op::Add, &[wide, shortcut]).unwrap();
        let narrow = builder.op(rescale(Int8, 41), &[sum]).unwrap();
        let output = builder
            .op(Op::Clamp { min: 0.0, max: 127.0, nan: NanMode::Propagate }, &[narrow])
            .unwrap();
        let compiled = check(&builder.finish(&[output]).unwrap(), 1).compiled;
        let written: u64 = compiled.stages.iter().map(|stage| stage.write_bytes).sum();
        assert!(written <= (2 * side * side * channels + 1024) as u64, "{written} bytes");
        assert!(
            compiled.stages.iter().all(|stage| stage.macs > 0 && stage.cores >= 28),
            "{:#?}",
            compiled.stages
        );
    }
}

#[test]
fn a_pad_before_a_convolution_costs_no_stage() {
    let mut builder = Builder::new();
    let image = builder.input("image", Bf16, &[1, 9, 11, 32]).unwrap();
    let pad = Op::Pad { padding: vec![[0, 0], [1, 2], [2, 0], [0, 0]], bits: 0 };
    let padded = builder.op(pad, &[image]).unwrap();
    let output = layer(&mut builder, padded, plain(Bf16), [64, 3, 3], true);
    let compiled = check(&builder.finish(&[output]).unwrap(), 2).compiled;
    assert!(compiled.stages.iter().all(|stage| stage.macs > 0));
}

#[test]
fn a_convolution_of_one_channel_runs_as_maps() {
    let mut builder = Builder::new();
    let image = builder.input("image", Bf16, &[1, 70, 67, 1]).unwrap();
    let conv = Conv2d { pad: [1, 1, 2, 0], dilation: [1, 2], ..plain(Bf16) };
    let output = layer(&mut builder, image, conv, [1, 3, 3], true);
    let compiled = check_against_unfused(&builder.finish(&[output]).unwrap(), 3).compiled;
    assert!(compiled.stages.iter().all(|stage| stage.macs == 0));
}

#[test]
fn dilation_costs_a_convolution_of_few_channels_little() {
    for (dtype, channels, input_zp) in [(Bf16, 1, 0), (Int8, 3, -5), (Fp32, 2, 0)] {
        let [together, dilated] = [1, 3].map(|dilation| {
            let mut builder = Builder::new();
            let image = builder.input("image", dtype, &[1, 40, 60 + 6 * dilation, channels]);
            let (pad, stride, dilation) = ([1, 0, 2, 1], [1, 2], [1, dilation]);
            let conv = Conv2d { pad, stride, dilation, input_zp, ..plain(dtype) };
            let output = layer(&mut builder, image.unwrap(), conv, [5, 7, 7], true);
            cycles(&builder.finish(&[output]).unwrap())
        });
        assert!(dilated < 2 * together, "{dtype}: {dilated} cycles against {together}");
    }
}
