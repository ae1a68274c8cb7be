//! Everything but products: movement, broadcasting, reductions and pools, of any shape.

use xdna_compiler::{Error, Options};
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp32, Int8, Int16, Int32};
use xdna_graph::{Builder, Graph, NanMode, Op, Rescale, TensorId, Value, Window};
use xdna_sim::Mode;

use crate::harness::{Run, check, check_on, seeds};

/// Draws graphs from a seed.
struct Dice(fastrand::Rng);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Sizes that are often 1, a power of two, odd or long.
    fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut room = self.pick(&[100, 5000, 5000, 80_000]);
        let size = |_| {
            let sizes = [
                1,
                2 + self.below(6),
                4 << self.below(6),
                1 + self.below(70),
                1 + self.below(room),
            ];
            let size = self.pick(&sizes).min(room);
            room /= size;
            size
        };
        let mut shape: Vec<usize> = (0..rank).map(size).collect();
        self.0.shuffle(&mut shape);
        shape
    }

    fn nan(&mut self) -> NanMode {
        self.pick(&[NanMode::Propagate, NanMode::Ignore])
    }
}

/// A graph being drawn, with its latest tensor.
struct Chain {
    dice: Dice,
    builder: Builder,
    operands: usize,
    last: TensorId,
}

impl Chain {
    fn new(seed: u64, types: &[DType], ranks: &[usize]) -> Self {
        let (mut dice, mut builder) = (Dice(fastrand::Rng::with_seed(seed)), Builder::new());
        let (dtype, rank) = (dice.pick(types), dice.pick(ranks));
        let last = builder.input("x", dtype, &dice.shape(rank)).unwrap();
        Self { dice, builder, operands: 0, last }
    }

    fn shape(&self) -> Vec<usize> {
        self.builder[self.last].shape.clone()
    }

    fn dtype(&self) -> DType {
        self.builder[self.last].dtype
    }

    fn op(&mut self, op: Op, inputs: &[TensorId]) {
        eprintln!("  {:.200} of {}{:?}", format!("{op:?}"), self.dtype(), self.shape());
        self.last = self.builder.op(op, inputs).unwrap();
    }

    /// An input or a constant.
    fn operand(&mut self, shape: &[usize]) -> TensorId {
        self.operands += 1;
        let (name, dtype) = (format!("operand{}", self.operands), self.dtype());
        eprintln!("  {name}: {shape:?}");
        if self.operands < 5 && self.dice.below(2) == 0 {
            return self.builder.input(&name, dtype, shape).unwrap();
        }
        let value = Value::from_fn(dtype, shape, |_| self.dice.below(9) as f64 - 4.0);
        self.builder.constant(&name, value)
    }

    fn movement(&mut self) {
        let (shape, dice) = (self.shape(), &mut self.dice);
        let mut inputs = vec![self.last];
        let op = match dice.below(4) {
            _ if shape.is_empty() => Op::Identity,
            0 => {
                let mut perms: Vec<usize> = (0..shape.len()).collect();
                dice.0.shuffle(&mut perms);
                Op::Transpose { perms }
            }
            1 => {
                let cut = |&size: &usize| {
                    let start = dice.below(size) * dice.below(2);
                    (start, size - start - dice.below(size - start) * dice.below(2))
                };
                let (start, size) = shape.iter().map(cut).unzip();
                Op::Slice { start, size }
            }
            2 => {
                let padding = shape.iter().map(|_| [0; 2].map(|_| dice.pick(&[0, 0, 0, 0, 1, 4])));
                Op::Pad { padding: padding.collect(), bits: self.dtype().encode(-3.0) }
            }
            _ => {
                let axis = dice.below(shape.len());
                for _ in 0..dice.below(4) {
                    let mut other = shape.clone();
                    other[axis] = 1 + self.dice.below(shape[axis]);
                    inputs.push(self.operand(&other));
                }
                Op::Concat { axis }
            }
        };
        self.op(op, &inputs);
    }

    fn binary(&mut self, other: TensorId) {
        let nan = self.dice.nan();
        let op = self.dice.pick(&[Op::Add, Op::Sub, Op::Maximum(nan), Op::Minimum(nan)]);
        let operands = self.dice.pick(&[[self.last, other], [other, self.last]]);
        self.op(op, &operands);
    }

    fn broadcast(&mut self) {
        let size = |&size: &usize| match size {
            1 => self.dice.pick(&[1, 1, 1, 3]),
            _ => self.dice.pick(&[1, size]),
        };
        let shape: Vec<usize> = self.builder[self.last].shape.iter().map(size).collect();
        let other = self.operand(&shape);
        self.binary(other);
    }

    fn reduce(&mut self) {
        let rank = self.shape().len();
        let (any, nan) = (self.dice.below(rank), self.dice.nan());
        let axis = self.dice.pick(&[any, rank - 1]);
        let sums = self.dtype() != Int8 && self.dice.below(2) == 0;
        self.op(
            if sums { Op::ReduceSum { axis } } else { Op::ReduceMax { axis, nan } },
            &[self.last],
        );
    }

    fn pool(&mut self) {
        let (shape, dtype) = (self.shape(), self.dtype());
        let mut window = Window { kernel: [1; 2], stride: [1; 2], pad: [0; 4] };
        for axis in 0..2 {
            let kernel = self.dice.pick(&[1, 2, 3, 3, 8]);
            let [before, after] = [0; 2].map(|_| self.dice.below(kernel) * self.dice.below(2));
            let padded = shape[1 + axis] + before + after;
            let kernel = if kernel > padded || padded < 200 && self.dice.below(4) == 0 {
                padded
            } else {
                kernel
            };
            let stride = 1 + self.dice.below(3);
            window.kernel[axis] = kernel;
            window.stride[axis] = if (padded - kernel).is_multiple_of(stride) { stride } else { 1 };
            window.pad[2 * axis..][..2].copy_from_slice(&[before, after]);
        }
        let (input_zp, output_zp, accumulator) =
            if dtype == Int8 { (-7, 11, Int32) } else { (0, 0, Fp32) };
        let average = Op::AvgPool2d { window, input_zp, output_zp, accumulator };
        let maximum = Op::MaxPool2d { window, nan: self.dice.nan() };
        let op = self.dice.pick(&[average, maximum]);
        self.op(op, &[self.last]);
    }

    /// Checks the graph on some columns, and returns it with its run.
    fn check(mut self, seed: u64, mut outputs: Vec<TensorId>) -> (Graph, Run) {
        outputs.push(self.last);
        let graph = self.builder.finish(&outputs).unwrap();
        let mut options = Options::default();
        options.columns = self.dice.pick(&[1, 3, 8, 8]);
        let run = check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
        (graph, run)
    }
}

#[test]
fn random_movement_is_exact() {
    for seed in seeds(40) {
        let mut chain = Chain::new(seed, &[Int8, Int16, Int32], &[0, 1, 2, 2, 3, 3, 4, 5, 6]);
        (0..2).for_each(|_| chain.movement());
        chain.check(seed, Vec::new());
    }
}

#[test]
fn random_broadcasts_agree_with_the_evaluator() {
    for seed in seeds(16) {
        let mut chain = Chain::new(seed, &[Bf16, Int32], &[0, 1, 2, 2, 3, 4, 6]);
        (0..2).for_each(|_| chain.broadcast());
        chain.check(seed, Vec::new());
    }
}

#[test]
fn random_reductions_agree_with_the_evaluator() {
    for seed in seeds(20) {
        let mut chain = Chain::new(seed, &[Int8, Int32, Bf16, Fp32], &[1, 2, 2, 3, 4]);
        chain.reduce();
        chain.check(seed, Vec::new());
    }
}

#[test]
fn random_pools_agree_with_the_evaluator() {
    for seed in seeds(16) {
        let mut chain = Chain::new(seed, &[Int8, Bf16, Fp32], &[4]);
        chain.pool();
        chain.check(seed, Vec::new());
    }
}

#[test]
fn pools_of_many_channels_read_each_patch_in_one_stage() {
    let mut random = fastrand::Rng::with_seed(2);
    for seed in seeds(10) {
        let (dtype, channels) = [(Int8, 64), (Int8, 96), (Bf16, 16), (Fp32, 24)][random.usize(..4)];
        let [kernel, stride] =
            [2..=4, 1..=2].map(|range| [0; 2].map(|_| random.usize(range.clone())));
        let pad = [0, 0, 1, 1].map(|axis| random.usize(1..kernel[axis]));
        let size = |axis: usize| {
            random.usize(3..40) * stride[axis] + kernel[axis] - pad[2 * axis] - pad[2 * axis + 1]
                + 2 * stride[axis]
        };
        let [height, width] = [0, 1].map(size);
        let op = Op::MaxPool2d { window: Window { kernel, stride, pad }, nan: NanMode::Propagate };
        let run =
            check(&chain_of(dtype, &[1 + seed as usize % 2, height, width, channels], [op]), seed);
        assert!(run.compiled.stages.iter().all(|stage| stage.name == run.compiled.stages[0].name));
    }
}

#[test]
fn random_graphs_give_the_same_bits_fused_and_apart() {
    for seed in seeds(8) {
        let mut chain = Chain::new(seed, &[Bf16], &[1, 2, 2, 3, 4]);
        let mut outputs = Vec::new();
        for _ in 0..6 {
            let before = chain.last;
            match chain.dice.below(8) {
                0 => chain.movement(),
                1 | 2 => chain.broadcast(),
                3 => chain.op(
                    Op::Cast { to: if chain.dtype() == Bf16 { Fp32 } else { Bf16 } },
                    &[before],
                ),
                4 => chain.op(
                    Op::Reshape { shape: chain.shape().into_iter().rev().collect() },
                    &[before],
                ),
                _ => {
                    chain.reduce();
                    outputs.extend((chain.dice.below(3) == 0).then_some(chain.last));
                    chain.op(Op::Abs, &[chain.last]);
                    chain.binary(before);
                }
            }
        }
        let (graph, fused) = chain.check(seed, outputs);
        let mut options = Options::default();
        options.fuse = false;
        let apart = check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
        assert!(fused.outputs == apart.outputs, "seed {seed}");
    }
}

/// Applies each operator to the result of the one before.
fn chain_of(dtype: DType, shape: &[usize], ops: impl IntoIterator<Item = Op>) -> Graph {
    let mut builder = Builder::new();
    let input = builder.input("x", dtype, shape).unwrap();
    let last = ops.into_iter().fold(input, |x, op| builder.op(op, &[x]).unwrap());
    builder.finish(&[last]).unwrap()
}

#[test]
fn a_plain_cast_moves_only_its_tensors() {
    let run = check(&chain_of(Fp8E4M3, &[256, 256], [Op::Cast { to: Bf16 }]), 1);
    assert_eq!((run.report.ddr_read_bytes, run.report.ddr_write_bytes), (64 << 10, 128 << 10));
    assert_eq!(
        (run.compiled.artifact.constants.len(), run.compiled.artifact.scratch_bytes),
        (0, 0)
    );
}

#[test]
fn ragged_rows_are_padded_and_cut_in_one_stage_each() {
    let pad = Op::Pad { padding: vec![[0, 0], [0, 3]], bits: 0 };
    let cut = Op::Slice { start: vec![0, 0], size: vec![101, 999] };
    assert_eq!(check(&chain_of(Int8, &[101, 1001], [pad, cut]), 2).compiled.stages.len(), 2);
}

#[test]
fn long_axes_and_far_strides_are_right() {
    let swap = || Op::Transpose { perms: vec![1, 0] };
    let (multipliers, shifts) =
        ((0..9001).map(|at| (1 << 29) + at * 999).collect(), vec![31; 9001]);
    let by_channel = Op::Rescale(Rescale {
        multipliers,
        shifts,
        input_zp: 3,
        output_zp: -2,
        to: Int8,
        mode: Default::default(),
    });
    for (dtype, shape, op) in [
        (Int8, [65_537, 2], swap()),
        (Int16, [3, 65_539], swap()),
        (Bf16, [3, 65_529], Op::ReduceSum { axis: 1 }),
        (Int8, [65_537, 3], Op::ReduceMax { axis: 0, nan: NanMode::Propagate }),
        (Int8, [5, 9001], by_channel),
        (Int8, [7, 40_003], Op::Slice { start: vec![1, 3], size: vec![6, 39_001] }),
        (Int8, [9, 20_001], Op::Pad { padding: vec![[0, 0], [2, 4]], bits: 7 }),
        (Int32, [2, 1_100_000], Op::Slice { start: vec![0, 5], size: vec![2, 77] }),
    ] {
        check(&chain_of(dtype, &shape, [op]), 3);
    }
}

#[test]
fn a_softmax_is_one_stage() {
    let graph = Graph::parse(include_bytes!("../../../../examples/softmax.tosa").to_vec()).unwrap();
    assert_eq!(check(&graph, 4).compiled.stages.len(), 1);
}

#[test]
fn a_long_chain_is_cut_into_few_stages() {
    let pair = [Op::Abs, Op::Negate { input_zp: 0, output_zp: 0 }];
    let run = check(&chain_of(Bf16, &[33, 35], pair.into_iter().cycle().take(200)), 5);
    assert!(run.compiled.stages.len() <= 5, "{} stages", run.compiled.stages.len());
}

#[test]
fn short_rows_take_operands_by_channel() {
    for shape in [[32, 64, 3], [1, 1031, 5], [35, 35, 7]] {
        let channels = shape[2];
        let mut builder = Builder::new();
        let x = builder.input("x", Int32, &shape).unwrap();
        let offsets = builder.input("offsets", Int32, &[1, 1, channels]).unwrap();
        let floors = Value::from_fn(Int32, &[1, 1, channels], |at| at as f64 * 9.0 - 20.0);
        let floors = builder.constant("floors", floors);
        let sum = builder.op(Op::Add, &[x, offsets]).unwrap();
        let raised = builder.op(Op::Maximum(NanMode::Propagate), &[floors, sum]).unwrap();
        let multipliers = (0..channels as i32).map(|at| (1 << 29) + (at << 26)).collect();
        let scales = Rescale {
            multipliers,
            shifts: vec![36; channels],
            input_zp: 0,
            output_zp: 1,
            to: Int8,
            mode: Default::default(),
        };
        let scaled = builder.op(Op::Rescale(scales), &[raised]).unwrap();
        check(&builder.finish(&[scaled]).unwrap(), 6);
    }
}

#[test]
fn work_past_the_limits_is_refused() {
    let pool = |kernel, pad| Op::AvgPool2d {
        window: Window { kernel: [kernel; 2], stride: [1; 2], pad: [pad; 4] },
        input_zp: 0,
        output_zp: 0,
        accumulator: Fp32,
    };
    for (op, reason) in
        [(pool(3, 1), "pixels, and the limit"), (pool(2048, 0), "bytes, and the limit")]
    {
        let graph = chain_of(Fp32, &[1, 4096, 4096, 1], [op]);
        let error = xdna_compiler::compile(&graph, &Options::default()).unwrap_err();
        assert!(matches!(&error, Error::TooLarge(text) if text.contains(reason)), "{error}");
    }
}

#[test]
fn a_core_that_only_discards_is_not_reset_too_soon() {
    // The first stage brings in four cores. The rest use one, and fill several scripts.
    let cut = Op::Slice { start: vec![0], size: vec![4] };
    let clamp = |at| Op::Clamp { min: -200.0 + f64::from(at), max: 9.0, nan: NanMode::Ignore };
    let graph = chain_of(Bf16, &[16_384], [Op::Erf, cut].into_iter().chain((0..80).map(clamp)));
    let mut options = Options::default();
    (options.fuse, options.columns) = (false, 1);
    for seed in 0..12 {
        check_on(&graph, &graph.random_inputs(seed), &options, Mode::Hostile(seed));
    }
}

#[test]
fn a_concat_of_the_most_operands_is_exact() {
    for (dtype, widths) in [(Int8, [3, 70]), (Int32, [17, 1])] {
        let mut builder = Builder::new();
        let inputs =
            [0, 1].map(|at| builder.input(["a", "b"][at], dtype, &[37, widths[at]]).unwrap());
        let joined = builder.op(Op::Concat { axis: 1 }, &inputs.repeat(32)).unwrap();
        check(&builder.finish(&[joined]).unwrap(), 7);
    }
}

#[test]
fn the_least_int32_is_its_own_negation_and_magnitude() {
    for op in [Op::Negate { input_zp: 0, output_zp: 0 }, Op::Abs] {
        let mut builder = Builder::new();
        let x = builder.input("x", Int32, &[4]).unwrap();
        let y = builder.op(op, &[x]).unwrap();
        let least = [Value::from_bits(Int32, &[4], |_| 1 << 31)];
        let graph = builder.finish(&[y]).unwrap();
        assert!(check_on(&graph, &least, &Default::default(), Mode::Exact).outputs == least);
    }
}

/// A drawn graph. Its last five operators fit program memory as one map, but not beside the routine
/// that loads a page of script.
#[test]
fn a_map_that_nearly_fills_a_program_is_cut() {
    let graph = Graph::parse(include_bytes!("../data/full_program.tosa").to_vec()).unwrap();
    check(&graph, 1);
}
