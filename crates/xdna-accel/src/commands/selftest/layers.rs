//! The stages that run several layers in one command. Each adds a way in which layers overlap.

use anyhow::{Result, ensure};
use xdna_compiler::Options;
use xdna_graph::{Builder, DType, Graph, Op, Value};

use super::stages::Subject;

const ROWS: usize = 128;

/// Products of these widths. Each weight matrix only picks columns, so every sum is exact. A layer
/// that is as wide as the input adds that to its result.
fn layers(widths: &[usize]) -> Result<Graph> {
    let mut builder = Builder::new();
    let input = builder.input("x", DType::Bf16, &[1, ROWS, widths[0]])?;
    let mut last = input;
    for (layer, pair) in widths.windows(2).enumerate() {
        let (k, n) = (pair[0], pair[1]);
        let picks = |index: usize| f64::from(index / n == (7 * (index % n) + layer) % k);
        let weights = builder.constant("w", Value::from_fn(DType::Bf16, &[1, k, n], picks));
        let sums = builder.matmul(last, weights, DType::Fp32)?;
        last = builder.cast(sums, DType::Bf16)?;
        if n == widths[0] {
            last = builder.op(Op::Add, &[last, input])?;
        }
    }
    Ok(builder.finish(&[last])?)
}

/// Runs the layers twice, since the second run starts from what the first left. The schedule must
/// have a line that starts with `keyword`, which shows that it uses what is under test.
fn run(subject: &Subject, widths: &[usize], fuse: bool, keyword: &str) -> Result<Vec<u8>> {
    let (graph, mut options, mut schedule) = (layers(widths)?, Options::default(), String::new());
    (options.conservative, options.fuse) = (subject.conservative, fuse);
    let compiled = xdna_compiler::compile_showing(&graph, &options, &mut |pass, ir| {
        if pass == "dma" {
            schedule = ir.to_string();
        }
    })?;
    let is_used = schedule.lines().any(|line| line.trim_start().starts_with(keyword));
    ensure!(is_used, "the schedule has no `{keyword}`, which this stage is to test");
    let model = subject.backend.load(&compiled.artifact.to_bytes()?)?;
    model.warm_up()?;
    let mut outputs = Vec::new();
    for run in 1..=2 {
        let inputs = graph.random_inputs(run);
        let (output, wanted) =
            (model.run(&[inputs[0].bytes()])?.outputs.concat(), graph.evaluate(&inputs)?);
        let wrong =
            output.iter().zip(wanted[0].bytes().iter()).position(|(byte, wanted)| byte != wanted);
        ensure!(wrong.is_none(), "run {run} differs from byte {}", wrong.unwrap_or_default());
        outputs.extend(output);
    }
    Ok(outputs)
}

pub(super) fn through_ddr(subject: &Subject) -> Result<Vec<u8>> {
    run(subject, &[256, 512, 128], false, "move scratch")
}

pub(super) fn scripts_in_pages(subject: &Subject) -> Result<Vec<u8>> {
    let widths: Vec<usize> = (0..14).map(|layer| 64 * (1 + 3 * layer % 7)).collect();
    run(subject, &widths, false, "page")
}

/// Only a feed that reads a tensor in the memory tile has a prefetch.
pub(super) fn on_the_chip(subject: &Subject) -> Result<Vec<u8>> {
    run(subject, &[256, 512, 256, 512, 256, 512, 256], true, "prefetch")
}

/// Unrelated operators, whose routines are too many for one program.
fn many_routines() -> Result<Graph> {
    let (mut builder, mut outputs) = (Builder::new(), Vec::new());
    for (rows, dtype) in [(64, DType::Bf16), (32, DType::Fp32), (16, DType::Fp16)] {
        let x = builder.input(&format!("x{rows}"), dtype, &[1, rows, rows])?;
        outputs.push(builder.matmul(x, x, DType::Fp32)?);
        outputs.push(builder.op(Op::Add, &[x, x])?);
        outputs.push(builder.op(Op::ReduceSum { axis: 2 }, &[x])?);
        outputs.push(builder.cast(x, DType::Fp8E4M3)?);
        let functions = [Op::Exp, Op::Reciprocal, Op::Tanh, Op::Erf, Op::Sigmoid];
        for op in functions.into_iter().filter(|_| dtype != DType::Fp16) {
            outputs.push(builder.op(op, &[x])?);
        }
    }
    Ok(builder.finish(&outputs)?)
}

/// The second run starts with the first's last program in the cores.
pub(super) fn changing_programs(subject: &Subject) -> Result<Vec<u8>> {
    let (graph, mut options) = (many_routines()?, Options::default());
    options.conservative = subject.conservative;
    let compiled = xdna_compiler::compile(&graph, &options)?;
    ensure!(compiled.programs.len() > 1, "one program has every routine, so none is changed");
    let model = subject.backend.load(&compiled.artifact.to_bytes()?)?;
    model.warm_up()?;
    let mut all = Vec::new();
    for run in 1..=2 {
        let inputs = graph.random_inputs(run);
        let outputs = model.run(&Vec::from_iter(inputs.iter().map(Value::bytes)))?.outputs;
        all.extend(outputs.concat());
        let value = |(&id, bytes)| Value::new(graph[id].dtype, &graph[id].shape, bytes);
        let outputs = graph.outputs().iter().zip(outputs).map(value);
        for verdict in graph.verify(&inputs, &outputs.collect::<Result<Vec<_>, _>>()?)? {
            ensure!(verdict.passed, "run {run}: {verdict}");
        }
    }
    Ok(all)
}
