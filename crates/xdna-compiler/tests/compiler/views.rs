//! Movement that DMA can follow costs no stage.

use xdna_graph::DType::{Bf16, Fp32};
use xdna_graph::{Builder, Op};

use crate::harness::{check, check_against_unfused};

#[test]
fn a_map_reads_transposes_and_slices_in_place() {
    let mut builder = Builder::new();
    let x = builder.input("x", Bf16, &[40, 6, 96]).unwrap();
    let mask = builder.input("mask", Bf16, &[1, 30, 64]).unwrap();
    let swapped = builder.transpose(x, &[1, 0, 2]).unwrap();
    let part =
        builder.op(Op::Slice { start: vec![1, 7, 32], size: vec![4, 30, 64] }, &[swapped]).unwrap();
    let sum = builder.op(Op::Add, &[part, mask]).unwrap();
    let back = builder.transpose(sum, &[1, 0, 2]).unwrap();
    assert_eq!(check(&builder.finish(&[back]).unwrap(), 1).compiled.stages.len(), 1);
}

#[test]
fn a_product_reads_and_writes_heads_in_place() {
    let mut builder = Builder::new();
    let [a, b] = [("a", 50), ("b", 64)].map(|(name, rows)| {
        let input = builder.input(name, Bf16, &[rows, 5, 64]).unwrap();
        builder.transpose(input, &[1, 0, 2]).unwrap()
    });
    let sums = builder.matmul(a, b, Fp32).unwrap();
    let back = builder.transpose(sums, &[1, 0, 2]).unwrap();
    let output = builder.cast(back, Bf16).unwrap();
    assert_eq!(check(&builder.finish(&[output]).unwrap(), 2).compiled.stages.len(), 1);
}

#[test]
fn long_ragged_rows_are_padded_once() {
    let mut builder = Builder::new();
    let x = builder.input("x", Bf16, &[5, 20_001]).unwrap();
    let total = builder.op(Op::ReduceSum { axis: 1 }, &[x]).unwrap();
    let centred = builder.op(Op::Sub, &[x, total]).unwrap();
    let size = builder.op(Op::Abs, &[centred]).unwrap();
    let output = builder.op(Op::Mul { shift: 0 }, &[size, total]).unwrap();
    let run = check_against_unfused(&builder.finish(&[output]).unwrap(), 3);
    // One padded copy, the padded result, and the result.
    assert!(run.report.ddr_write_bytes < 7 * 5 * 20_001, "{:#?}", run.compiled.stages);
}
