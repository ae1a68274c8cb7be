//! The stages of the acceptance suite. Each needs a little more of the chip than the one before.

use anyhow::{Result, ensure};
use xdna_array::artifact::Artifact;
use xdna_array::{Op, Tile};
use xdna_backend::Backend;
use xdna_compiler::Options;
use xdna_graph::{Builder, Conv2d, DType, Graph, Value};

use super::{layers, one_core, run_warm};

const FP8: [DType; 2] = [DType::Fp8E4M3, DType::Fp8E5M2];

pub(super) struct Stage {
    pub name: &'static str,
    /// Whether it runs the compiler's code, which has a conservative schedule to fall back on.
    pub compiled: bool,
    /// Checks its own results, and returns their bytes for comparison with the simulator's.
    pub run: fn(&Subject) -> Result<Vec<u8>>,
}

pub(super) const STAGES: [Stage; 13] = [
    Stage { name: "no-op", compiled: false, run: no_op },
    Stage { name: "DMA loopback", compiled: false, run: loopback },
    Stage { name: "one core", compiled: false, run: add_one },
    Stage { name: "one column", compiled: true, run: |subject| product(subject, 1) },
    Stage { name: "whole array", compiled: true, run: |subject| product(subject, 8) },
    Stage { name: "all FP8 codes", compiled: true, run: fp8_codes },
    Stage { name: "fused equals unfused", compiled: true, run: fused_equals_unfused },
    Stage { name: "layers through DDR", compiled: true, run: layers::through_ddr },
    Stage { name: "scripts in pages", compiled: true, run: layers::scripts_in_pages },
    Stage { name: "tensors on the chip", compiled: true, run: layers::on_the_chip },
    Stage { name: "changing programs", compiled: true, run: layers::changing_programs },
    Stage { name: "odd rows", compiled: true, run: odd_rows },
    Stage { name: "block-float parts", compiled: true, run: parts },
];

/// What a stage runs on.
pub(super) struct Subject<'a> {
    pub backend: &'a Backend,
    pub conservative: bool,
}

impl Subject<'_> {
    fn options(&self, columns: u8) -> Options {
        let mut options = Options::default();
        (options.conservative, options.columns) = (self.conservative, columns);
        options
    }

    /// Runs a graph of one output, and checks that against TOSA's rules. Also gives the cores that
    /// worked, if the device tells.
    fn run_on(
        &self,
        options: &Options,
        graph: &Graph,
        inputs: &[Value],
    ) -> Result<(Value, Option<usize>)> {
        let artifact = xdna_compiler::compile(graph, options)?.artifact;
        let outcome = run_warm(
            self.backend,
            &artifact,
            &inputs.iter().map(Value::bytes).collect::<Vec<_>>(),
        )?;
        let tensor = &graph[graph.outputs()[0]];
        let output = Value::new(tensor.dtype, &tensor.shape, outcome.outputs.concat())?;
        for verdict in graph.verify(inputs, std::slice::from_ref(&output))? {
            ensure!(verdict.passed, "{verdict}");
        }
        Ok((output, outcome.report.simulated.map(|simulated| simulated.report.cores())))
    }

    pub fn cast(&self, input: &Value, to: DType) -> Result<Value> {
        let mut builder = Builder::new();
        let source = builder.input("x", input.dtype(), input.shape())?;
        let result = builder.cast(source, to)?;
        Ok(self
            .run_on(&self.options(8), &builder.finish(&[result])?, std::slice::from_ref(input))?
            .0)
    }

    fn matmul(&self, columns: u8, operands: &[Value; 2]) -> Result<(Value, Option<usize>)> {
        self.matmul_with(&self.options(columns), operands)
    }

    /// A BF16 product, of operands that the same program widens if they are FP8.
    fn matmul_with(
        &self,
        options: &Options,
        operands: &[Value; 2],
    ) -> Result<(Value, Option<usize>)> {
        let mut builder = Builder::new();
        let mut widened = |name, value: &Value| {
            let input = builder.input(name, value.dtype(), value.shape())?;
            if value.dtype() == DType::Bf16 { Ok(input) } else { builder.cast(input, DType::Bf16) }
        };
        let (a, b) = (widened("a", &operands[0])?, widened("b", &operands[1])?);
        let product = builder.matmul(a, b, DType::Fp32)?;
        self.run_on(options, &builder.finish(&[product])?, operands)
    }
}

fn random_operands(dtype: DType, [m, k, n]: [usize; 3]) -> [Value; 2] {
    [Value::random(dtype, &[1, m, k], 1), Value::random(dtype, &[1, k, n], 2)]
}

fn no_op(subject: &Subject) -> Result<Vec<u8>> {
    let mut artifact = Artifact { setup: Vec::new(), ..Artifact::loopback(4)? };
    artifact.commands[0].stages[0].ops = vec![Op::lock(Tile::core(0, 0), 0, 0)?];
    let output = run_warm(subject.backend, &artifact, &[[1; 4]])?.outputs.concat();
    ensure!(output == [0; 4], "a buffer that nothing writes holds {output:?}");
    Ok(output)
}

/// Three runs, since stale caches and left-over locks show only after the first.
fn loopback(subject: &Subject) -> Result<Vec<u8>> {
    const BYTES: usize = 64 << 10;
    let model = subject.backend.load(&Artifact::loopback(BYTES as u32)?.to_bytes()?)?;
    model.warm_up()?;
    let mut outputs = Vec::new();
    for run in 1..=3 {
        let input = Value::random(DType::Int8, &[BYTES], run);
        let output = model.run(&[input.bytes()])?.outputs.concat();
        let wrong = output.iter().zip(input.bytes().iter()).position(|(copy, byte)| copy != byte);
        ensure!(wrong.is_none(), "run {run} differs from byte {}", wrong.unwrap_or_default());
        outputs.extend(output);
    }
    Ok(outputs)
}

fn add_one(subject: &Subject) -> Result<Vec<u8>> {
    let input = Value::random(DType::Int32, &[one_core::BYTES / 4], 1);
    let output = one_core::run(subject.backend, include_str!("programs/add_one.s"), input.bytes())?;
    for (index, &sum) in output.iter().enumerate() {
        ensure!(
            sum == input.bits(index).wrapping_add(1),
            "word {index}: {:#x} + 1 gave {sum:#x}",
            input.bits(index)
        );
    }
    Ok(output.into_iter().flat_map(u32::to_le_bytes).collect())
}

fn product(subject: &Subject, columns: u8) -> Result<Vec<u8>> {
    let (output, cores) = subject
        .matmul(columns, &random_operands(DType::Bf16, [512, 128, 64 * usize::from(columns)]))?;
    let wanted = 4 * usize::from(columns);
    ensure!(cores.is_none_or(|cores| cores == wanted), "it used {cores:?} cores, not {wanted}");
    Ok(output.bytes().to_vec())
}

/// Each code through CAST, and through the fused kernel against a column of ones.
fn fp8_codes(subject: &Subject) -> Result<Vec<u8>> {
    let mut outputs = Vec::new();
    for dtype in FP8 {
        let codes = Value::from_bits(dtype, &[256], |code| code as u32);
        let rows = Value::from_bits(dtype, &[1, 256, 64], |index| {
            if index % 64 == 0 { index as u32 / 64 } else { 0 }
        });
        let (widened, ones) =
            (subject.cast(&codes, DType::Bf16)?, Value::from_fn(dtype, &[1, 64, 32], |_| 1.0));
        let (fused, _) = subject.matmul(8, &[rows, ones])?;
        for code in 0..256 {
            let (wanted, results) = (codes.get(code), [widened.get(code), fused.get(32 * code)]);
            let right = results
                .iter()
                .all(|&result| result == wanted || result.is_nan() && wanted.is_nan());
            ensure!(
                right,
                "{dtype} code {code:#04x} is {wanted}; CAST and the fused kernel gave {results:?}"
            );
        }
        outputs.extend([&widened.bytes()[..], fused.bytes()].concat());
    }
    Ok(outputs)
}

fn fused_equals_unfused(subject: &Subject) -> Result<Vec<u8>> {
    let mut outputs = Vec::new();
    for dtype in FP8 {
        let operands = random_operands(dtype, [256; 3]);
        let widened =
            [subject.cast(&operands[0], DType::Bf16)?, subject.cast(&operands[1], DType::Bf16)?];
        let ((fused, _), (unfused, _)) =
            (subject.matmul(8, &operands)?, subject.matmul(8, &widened)?);
        let differing =
            (0..fused.elements()).filter(|&index| fused.bits(index) != unfused.bits(index)).count();
        ensure!(
            differing == 0,
            "for {dtype}, {differing} elements differ from those of CAST, CAST, MATMUL"
        );
        outputs.extend(fused.bytes().iter());
    }
    Ok(outputs)
}

/// Rows of 3 bytes past whole words take the longest shifts, and the fifth tile of columns is shared.
fn odd_rows(subject: &Subject) -> Result<Vec<u8>> {
    let mut options = subject.options(2);
    options.products.crossed = Some(true);
    let mut outputs = Vec::new();
    for dtype in [DType::Fp8E4M3, DType::Bf16] {
        let operands = random_operands(dtype, [252, 515, 319]);
        outputs.extend(subject.matmul_with(&options, &operands)?.0.bytes().iter());
    }
    Ok(outputs)
}

/// The smallest Linear layer that is split into parts.
fn parts(subject: &Subject) -> Result<Vec<u8>> {
    let ([m, k, n], mut builder) = ([1024; 3], Builder::new());
    let x = builder.input("x", DType::Bf16, &[1, m, 1, k])?;
    let weights = builder.constant("weights", Value::random(DType::Bf16, &[n, 1, 1, k], 1));
    let bias = builder.constant("bias", Value::random(DType::Bf16, &[n], 2));
    let conv = Conv2d { local_bound: false, ..Conv2d::plain(DType::Fp32) };
    let result = builder.op(xdna_graph::Op::Conv2d(conv), &[x, weights, bias])?;
    let graph = builder.finish(&[result])?;
    Ok(subject.run_on(&subject.options(8), &graph, &graph.random_inputs(3))?.0.bytes().to_vec())
}
