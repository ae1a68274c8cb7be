//! Matrix products of every shape, storage type and operand.

use xdna_compiler::Options;
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8, Int32};
use xdna_graph::{Builder, DType, Graph, Value};
use xdna_sim::Mode;

use crate::harness::{check, check_on};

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
        check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
    }
}
