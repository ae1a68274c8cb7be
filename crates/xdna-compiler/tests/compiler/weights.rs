//! Narrow weights stay narrow in DDR, and give the bits of the operators that widen them.

use xdna_compiler::{Numerics, Options};
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8};
use xdna_graph::{Builder, Conv2d, Graph, Op, Value};
use xdna_sim::Mode;

use crate::harness::{check_against_unfused, run, seeds, simulator};

#[derive(Clone, Copy, Debug)]
struct Case {
    shape: [usize; 3],
    dtype: DType,
    range: [i32; 2],
    /// The terms that share their zero points, scales and minima. 0 leaves those out, and 1 is one number.
    groups: [usize; 3],
    /// Whether the codes are `[columns, terms]`, and whether a CONV2D reads them.
    by_column: bool,
    is_conv: bool,
}

const PLAIN: Case = Case {
    shape: [1, 256, 192],
    dtype: Int8,
    range: [-128, 127],
    groups: [0; 3],
    by_column: true,
    is_conv: false,
};

impl Case {
    fn graph(self, seed: u64) -> Graph {
        let ([m, k, n], mut builder, mut random) =
            (self.shape, Builder::new(), fastrand::Rng::with_seed(seed));
        let x = builder.input("x", Bf16, &[1, m, k]).unwrap();
        let shape = |groups: usize, each: usize| {
            if self.by_column { [n, groups, each] } else { [groups, each, n] }
        };
        let codes = match self.dtype {
            Int8 => Value::from_fn(Int8, &shape(1, k), |_| {
                random.i32(self.range[0]..=self.range[1]).into()
            }),
            dtype => Value::random(dtype, &shape(1, k), seed),
        };
        let codes = builder.constant("codes", codes);
        let mut w = builder.cast(codes, Bf16).unwrap();
        for (group, op) in self.groups.into_iter().zip([Op::Sub, Op::Mul { shift: 0 }, Op::Add]) {
            let factors = match group {
                0 => continue,
                1 => Value::from_fn(Bf16, &[1; 3], |_| 7.0),
                _ => Value::from_fn(Bf16, &shape(k / group, 1), |_| 8.0 * random.f64() - 3.0),
            };
            let grouped = builder.reshape(w, &shape(k / group, group)).unwrap();
            let factors = builder.constant("factors", factors);
            w = builder.op(op, &[grouped, factors]).unwrap();
        }
        w = builder.reshape(w, &if self.by_column { [1, n, k] } else { [1, k, n] }).unwrap();
        if self.by_column != self.is_conv {
            w = builder.transpose(w, &[0, 2, 1]).unwrap();
        }
        let result = if self.is_conv {
            let (x, w) = (
                builder.reshape(x, &[1, m, 1, k]).unwrap(),
                builder.reshape(w, &[n, 1, 1, k]).unwrap(),
            );
            let bias = builder.constant("bias", Value::random(Bf16, &[n], seed));
            builder.op(Op::Conv2d(Conv2d::plain(Fp32)), &[x, w, bias])
        } else {
            builder.matmul(x, w, Fp32)
        };
        builder.finish(&[result.unwrap()]).unwrap()
    }
}

#[test]
fn each_form_takes_its_own_bits_after_folding() {
    let cases = [
        (PLAIN, 8.0),
        (Case { groups: [1, 32, 0], range: [0, 15], ..PLAIN }, 4.5),
        (Case { groups: [0, 32, 32], range: [0, 15], by_column: false, ..PLAIN }, 5.0),
        (Case { groups: [0, 32, 0], range: [-16, 15], is_conv: true, ..PLAIN }, 5.5),
        (Case { groups: [0, 16, 0], range: [-32, 31], ..PLAIN }, 7.0),
        (Case { groups: [128, 128, 0], range: [0, 15], ..PLAIN }, 4.5),
        (Case { groups: [0, 256, 0], dtype: Fp8E4M3, ..PLAIN }, 8.25),
    ];
    for (seed, (case, bits)) in (0..).zip(cases) {
        eprintln!("{case:?}");
        let graph = case.graph(seed);
        let (inputs, wanted) = (graph.random_inputs(seed), check_against_unfused(&graph, seed));
        let found = run(&graph.folded(), &inputs, &Options::default(), simulator(Mode::Exact));
        assert!(found.outputs == wanted.outputs, "{case:?}");
        let packed = (256.0 * 192.0 * bits / 8.0) as usize;
        let stored = found.compiled.artifact.constants.len();
        assert!((packed..packed + 12 * 1024).contains(&stored), "{case:?} takes {stored} bytes");
        assert_eq!(found.compiled.stages.len(), 1, "{case:?}");
    }
}

#[test]
fn random_forms_and_shapes_give_the_bits_of_their_operators() {
    for seed in seeds(16) {
        let mut random = fastrand::Rng::with_seed(seed);
        let m = [1, 1, random.usize(2..20), random.usize(20..150)][seed as usize % 4];
        let k = [16 * random.usize(2..20), 64 * random.usize(1..5), random.usize(32..200)]
            [random.usize(..3)];
        let lowest = random.i32(-128..60);
        let case = Case {
            shape: [m, k, random.usize(32..if m == 1 { 2400 } else { 400 })],
            dtype: [Int8, Int8, Int8, Fp8E4M3, Fp8E5M2][random.usize(..5)],
            range: [lowest, lowest + [15, 31, 63, 67][random.usize(..4)]],
            groups: [0; 3].map(|_| {
                Some([0, 1, 16, 32, 64, k][random.usize(..6)])
                    .filter(|group| k.is_multiple_of(*group))
                    .unwrap_or(0)
            }),
            by_column: random.bool(),
            is_conv: random.bool(),
        };
        eprintln!("{case:?}");
        check_against_unfused(&case.graph(seed), seed);
    }
}

#[test]
fn a_row_longer_than_a_core_holds_comes_in_slabs() {
    let case = Case { shape: [1, 8192 + 80, 200], range: [-8, 7], groups: [0, 16, 0], ..PLAIN };
    let graph = case.graph(1);
    let mut one_column = Options::default();
    one_column.columns = 1;
    let found = run(&graph, &graph.random_inputs(1), &one_column, simulator(Mode::Hostile(1)));
    assert!(found.outputs == check_against_unfused(&graph, 1).outputs);
}

#[test]
fn one_panel_more_than_the_columns_comes_along_a_row() {
    for (seed, shape) in
        [(0, [1, 320, 9 * 64]), (1, [1, 8192 + 64, 8 * 64 + 2]), (2, [1, 192, 49 * 64])]
    {
        let graph = Case { shape, is_conv: seed != 1, ..PLAIN }.graph(seed);
        let found = run(
            &graph,
            &graph.random_inputs(seed),
            &Options::default(),
            simulator(Mode::Hostile(seed)),
        );
        assert!(found.outputs == check_against_unfused(&graph, seed).outputs, "{shape:?}");
    }
}

#[test]
fn an_fp8_special_reaches_only_its_own_sum() {
    for (dtype, special) in [(Fp8E4M3, f64::NAN), (Fp8E5M2, f64::INFINITY)] {
        let mut builder = Builder::new();
        let x = builder.input("x", Bf16, &[1, 1, 192]).unwrap();
        let code = |at| if at == 70 * 128 + 5 { special } else { 0.5 };
        let codes = builder.constant("codes", Value::from_fn(dtype, &[1, 192, 128], code));
        let weights = builder.cast(codes, Bf16).unwrap();
        let sums = builder.matmul(x, weights, Fp32).unwrap();
        let (graph, ones) =
            (builder.finish(&[sums]).unwrap(), Value::from_fn(Bf16, &[1, 1, 192], |_| 1.0));
        let found = run(&graph, &[ones], &Options::default(), simulator(Mode::Exact));
        for at in 0..128 {
            let wanted = if at == 5 { special } else { 96.0 };
            assert_eq!(found.outputs[0].get(at).to_string(), wanted.to_string());
        }
    }
}

#[test]
fn streamed_products_read_packed_weights() {
    for (seed, numerics) in
        [(0, Numerics::Exact), (1, Numerics::BlockFloat), (2, Numerics::BlockFloat)]
    {
        let k = [256, 192, 160][seed as usize];
        let case = Case {
            shape: [200, k, 130],
            range: [-8, 7],
            groups: [0, 32, 0],
            is_conv: seed == 1,
            ..PLAIN
        };
        let (graph, mut options) = (case.graph(seed), Options::default());
        (options.numerics, options.products.crossed) = (numerics, Some(seed == 0));
        let found =
            run(&graph, &graph.random_inputs(seed), &options, simulator(Mode::Hostile(seed)));
        assert!(found.compiled.stages.iter().all(|stage| !stage.name.contains("CAST +")));
        options.fuse = false;
        assert!(
            found.outputs
                == run(&graph, &graph.random_inputs(seed), &options, simulator(Mode::Exact))
                    .outputs
        );
    }
}

/// The cores' short cut would give a NaN, or flush what a MUL keeps.
#[test]
fn scales_that_are_huge_or_tiny_are_applied_as_stated() {
    for scale in [f64::INFINITY, 1e37, 1e-39] {
        let mut builder = Builder::new();
        let x = builder.input("x", Bf16, &[1, 1, 64]).unwrap();
        let codes =
            builder.constant("codes", Value::from_fn(Int8, &[1, 64, 64], |at| (1 + at % 3) as f64));
        let scales = builder.constant("scales", Value::from_fn(Bf16, &[1; 3], |_| scale));
        let wide = builder.cast(codes, Bf16).unwrap();
        let weights = builder.op(Op::Mul { shift: 0 }, &[wide, scales]).unwrap();
        let sums = builder.matmul(x, weights, Fp32).unwrap();
        let (graph, mut options) = (builder.finish(&[sums]).unwrap(), Options::default());
        let inputs = [Value::from_fn(Bf16, &[1, 1, 64], |_| 0.125)];
        let found = run(&graph, &inputs, &options, simulator(Mode::Exact));
        options.fuse = false;
        assert!(
            found.outputs == run(&graph, &inputs, &options, simulator(Mode::Exact)).outputs,
            "{scale}"
        );
    }
}
