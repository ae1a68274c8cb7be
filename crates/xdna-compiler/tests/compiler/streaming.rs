//! Large products: odd rows, shared passes, and what memory tiles keep.

use xdna_compiler::{Numerics, Options};
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8};
use xdna_graph::{Builder, Graph, Op, Value};
use xdna_sim::Mode;

use crate::harness::{Run, check_on, run, seeds, simulator};
use crate::products::product;

fn streamed(crossed: bool, columns: u8) -> Options {
    let mut options = Options::default();
    (options.products.crossed, options.columns) = (Some(crossed), columns);
    options
}

/// Checks the graph, and requires the bits that the default options give. At these sizes, those pad
/// odd rows in DDR.
#[track_caller]
fn check_against_default(graph: &Graph, inputs: &[Value], options: &Options, seed: u64) -> Run {
    let found = check_on(graph, inputs, options, Mode::Hostile(seed));
    let default = run(graph, inputs, &Options::default(), simulator(Mode::Exact));
    assert!(found.outputs == default.outputs, "{options:?} changed the bits");
    found
}

/// The harness's buffers end with their tensors, so a window that leaves one is a fault.
#[test]
fn odd_rows_of_every_remainder_take_one_stage() {
    for case in 0..16 {
        let types = [[Fp8E4M3; 2], [Fp8E5M2, Bf16], [Fp8E5M2; 2], [Bf16, Fp8E4M3], [Bf16; 2]];
        let shape = [1, 129 + case, 128 + case % 4 + case % 3 * 28, 128 + case / 4];
        let graph = product(types[case % 5], shape, [false; 2]);
        let (seed, options) = (case as u64, streamed(case % 3 == 0, 2));
        let run = check_against_default(&graph, &graph.random_inputs(seed), &options, seed);
        assert_eq!(run.compiled.stages.len(), 1, "{shape:?}");
    }
}

#[test]
fn odd_rows_of_int8_take_one_stage() {
    for case in 0..16 {
        let shape = [1, 129 + 9 * case, 128 + case % 4 + case % 3 * 28, 129 + case / 4];
        let graph = product([Int8; 2], shape, [false, case % 5 == 0]);
        let (seed, options) = (case as u64, streamed(case % 3 == 0, 2));
        let run = check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
        assert_eq!(run.compiled.stages.len(), 1, "{shape:?}");
    }
}

/// The same eight terms share each exponent as when the rows are padded with zeros.
#[test]
fn odd_rows_of_block_float_take_one_stage_and_give_the_bits_of_padded_ones() {
    for case in 0..12 {
        let types = [[Bf16; 2], [Fp8E4M3, Bf16], [Bf16, Fp8E5M2], [Fp8E4M3; 2]][case % 4];
        let [m, k, n] = [129 + case, 128 + 11 * case, 131 - case / 3];
        let graph = product(types, [1, m, k, n], [false; 2]);
        let (inputs, mut options) = (graph.random_inputs(case as u64), streamed(case % 3 == 0, 2));
        options.numerics = Numerics::BlockFloat;
        let found = check_on(&graph, &inputs, &options, Mode::Hostile(case as u64));
        assert_eq!(found.compiled.stages.len(), 1, "{m} {k} {n}");

        let [wide_k, wide_n] = [k, n].map(|size| size.next_multiple_of(64));
        let padded = |x: &Value, [rows, columns]: [usize; 2]| {
            let (own_rows, own) = (x.shape()[1], x.shape()[2]);
            Value::from_bits(x.dtype(), &[1, rows, columns], |at| {
                match (at / columns, at % columns) {
                    (row, column) if row < own_rows && column < own => x.bits(row * own + column),
                    _ => 0,
                }
            })
        };
        let inputs = [padded(&inputs[0], [m, wide_k]), padded(&inputs[1], [wide_k, wide_n])];
        let even = product(types, [1, m, wide_k, wide_n], [false; 2]);
        let wanted = &run(&even, &inputs, &options, simulator(Mode::Exact)).outputs[0];
        assert!(padded(&found.outputs[0], [m, n]) == padded(wanted, [m, n]), "{m} {k} {n}");
    }
}

#[test]
fn random_large_shapes_give_the_bits_of_the_default_options() {
    for seed in seeds(10) {
        let mut random = fastrand::Rng::with_seed(seed);
        let types = [0; 2].map(|_| [Bf16, Fp8E4M3, Fp8E5M2][random.usize(..3)]);
        let [m, k, n] = [300, 200, 640].map(|most| random.usize(120..most));
        let graph = product(types, [random.usize(1..3), m, k, n], [false, random.u8(..3) == 0]);
        let mut options = streamed(random.bool(), random.u8(2..=8));
        options.products.replay = Some(random.bool());
        options.products.tile_rows = random.u8(8..=128);
        options.products.shared_rows = [None, Some(true), Some(false)][random.usize(..3)];
        options.products.sums_in_place = random.u8(..4) > 0;
        options.conservative = seed % 10 == 9;
        check_against_default(&graph, &graph.random_inputs(seed), &options, seed);
    }
}

/// An operand whose matrices are not whole words apart is padded, whatever the other does.
#[test]
fn batches_of_odd_rows_give_the_same_bits() {
    for shape in [[2, 129, 130, 134], [2, 130, 130, 133], [2, 130, 130, 134]] {
        let graph = product([Fp8E4M3; 2], shape, [false; 2]);
        check_against_default(&graph, &graph.random_inputs(1), &streamed(false, 2), 1);
    }
}

/// Each operand is transposed or not, and sliced or not.
#[test]
fn odd_rows_of_views_give_the_same_bits() {
    for case in 0..16 {
        let mut builder = Builder::new();
        let [a, b] = [(0, [133, 131]), (1, [131, 135])].map(|(side, [rows, columns])| {
            let [is_turned, is_sliced] = [1, 4].map(|bit| case & (bit << side) > 0);
            let size = if is_turned { vec![1, columns, rows] } else { vec![1, rows, columns] };
            let start = if is_sliced { vec![0, 1, 1] } else { vec![0; 3] };
            let whole: Vec<usize> = size.iter().zip(&start).map(|(own, more)| own + more).collect();
            let mut x = builder.input(["a", "b"][side], Fp8E4M3, &whole).unwrap();
            if is_sliced {
                x = builder.op(Op::Slice { start, size }, &[x]).unwrap();
            }
            if is_turned {
                x = builder.op(Op::Transpose { perms: vec![0, 2, 1] }, &[x]).unwrap();
            }
            builder.cast(x, Bf16).unwrap()
        });
        let sums = builder.matmul(a, b, Fp32).unwrap();
        let graph = builder.finish(&[sums]).unwrap();
        check_against_default(
            &graph,
            &graph.random_inputs(case),
            &streamed(case % 3 == 0, 2),
            case,
        );
    }
}

/// The last step repeats terms of the one before, and an infinity times zero would be a NaN.
#[test]
fn an_infinity_among_repeated_terms_counts_once() {
    for (k, n) in [(140, 128), (141, 131), (187, 130)] {
        let graph = product([Fp8E5M2; 2], [1, 132, k, n], [false; 2]);
        let value = |is_infinite| if is_infinite { f64::INFINITY } else { 1.0 };
        let inputs = [
            Value::from_fn(Fp8E5M2, &[1, 132, k], |at| value(at == 127)),
            Value::from_fn(Fp8E5M2, &[1, k, n], |at| value(at == 126 * n)),
        ];
        let result = &run(&graph, &inputs, &streamed(false, 2), simulator(Mode::Exact)).outputs[0];
        for at in 0..132 * n {
            let wanted = if at < n || at % n == 0 { f64::INFINITY } else { k as f64 };
            assert_eq!(result.get(at), wanted, "element {at} of {k} terms");
        }
    }
}

/// Five tiles of columns on four lines of cores would take two whole passes.
#[test]
fn idle_lines_share_the_rows_of_the_last_pass() {
    for types in [[Fp8E4M3; 2], [Bf16; 2]] {
        let cycles = |n| {
            let graph = product(types, [1, 250, 512, n], [false; 2]);
            let (inputs, options) = (graph.random_inputs(1), streamed(true, 2));
            check_on(&graph, &inputs, &options, Mode::Exact).report.array_cycles
        };
        let [four, five, six] = [256, 320, 384].map(cycles);
        assert!(10 * five < 14 * four && 10 * six < 16 * four, "{four} {five} {six}");
    }
}

/// The lines of the schedule that start its stages.
fn stage_lines(graph: &Graph, options: &Options) -> String {
    let mut lines = String::new();
    let mut keep = |pass: &str, ir: &dyn std::fmt::Display| {
        if pass == "tile" {
            lines = ir.to_string().lines().filter(|line| line.starts_with("  stage")).collect();
        }
    };
    xdna_compiler::compile_showing(graph, options, &mut keep).unwrap();
    lines
}

/// Tiles of one slot and of two, whole and shared, over several rounds.
#[test]
fn sums_that_are_sent_in_place_are_those_that_are_copied() {
    for (seed, tile_rows) in [(0, 40), (1, 64), (2, 72), (3, 128)] {
        let graph = product([Fp8E4M3, Bf16], [1, 500, 130, 318], [false; 2]);
        let (inputs, mut options) = (graph.random_inputs(seed), streamed(true, 2));
        (options.products.tile_rows, options.products.shared_rows) = (tile_rows, Some(true));
        assert!(stage_lines(&graph, &options).contains(" sums "));
        let in_place = check_on(&graph, &inputs, &options, Mode::Hostile(seed));
        options.products.sums_in_place = false;
        assert!(!stage_lines(&graph, &options).contains(" sums "));
        assert!(in_place.outputs == run(&graph, &inputs, &options, simulator(Mode::Exact)).outputs);
    }
}

#[test]
fn int8_tiles_of_any_height_arrive_in_one_message() {
    for (seed, shape) in
        [[1, 500, 320, 260], [1, 300, 448, 128], [2, 180, 192, 200]].into_iter().enumerate()
    {
        let graph = product([Int8; 2], shape, [false, seed == 1]);
        let options = streamed(seed == 2, 2);
        assert!(stage_lines(&graph, &options).contains(" tall "), "{shape:?}");
        check_on(&graph, &graph.random_inputs(5), &options, Mode::Hostile(seed as u64));
    }
}

/// Each run of such rows wastes part of a cache line at both ends.
#[test]
fn int8_rows_that_start_inside_lines_are_read_in_long_runs() {
    let graph = product([Int8; 2], [1, 1000, 1100, 900], [false; 2]);
    assert!(!stage_lines(&graph, &Options::default()).contains(" tall "));
}

#[test]
fn an_epilogue_follows_odd_rows_and_a_shared_pass() {
    for is_constant in [false, true] {
        let mut builder = Builder::new();
        let a = builder.input("a", Bf16, &[1, 251, 513]).unwrap();
        let b = builder.input("b", Bf16, &[1, 513, 301]).unwrap();
        let scale = match is_constant {
            true => builder.constant("scale", Value::random(Fp32, &[1, 1, 301], 1)),
            false => builder.input("scale", Fp32, &[1, 1, 301]).unwrap(),
        };
        let sums = builder.matmul(a, b, Fp32).unwrap();
        let output = builder.op(Op::Mul { shift: 0 }, &[sums, scale]).unwrap();
        let graph = builder.finish(&[output]).unwrap();
        let run = check_against_default(&graph, &graph.random_inputs(2), &streamed(true, 2), 2);
        assert_eq!(run.compiled.stages.len(), 1);
    }
}

#[test]
fn a_panel_arrives_while_the_last_is_replayed() {
    for bands in [2, 3, 8] {
        let (m, k, n) = (64 * bands, 256, 320);
        let graph = product([Int8; 2], [1, m, k, n], [false; 2]);
        let mut options = streamed(false, 1);
        (options.products.tile_rows, options.products.replay) = (16, Some(true));
        let run = check_on(&graph, &graph.random_inputs(3), &options, Mode::Hostile(3));
        assert_eq!(run.report.ddr_read_bytes as usize, n / 64 * m * k + k * n);
    }
}

/// Short runs of such rows would all wait for one DRAM channel.
#[test]
fn rows_4_kib_apart_are_no_slower_than_others() {
    let mut options = Options::default();
    options.numerics = Numerics::BlockFloat;
    let [aliased, other] = [2048, 2176].map(|k| {
        let graph = product([Bf16; 2], [1, 512, k, 128], [false; 2]);
        check_on(&graph, &graph.random_inputs(4), &options, Mode::Exact).report.array_cycles
    });
    assert!(4 * aliased < 5 * other, "{aliased} and {other}");
}
