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
