//! `check`: would a graph run, as what, and if not, why.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xdna_array::artifact::{Executable, Numerics};
use xdna_graph::{DType, Graph, Target};

use crate::program::{CompileArgs, GraphFile};
use crate::terminal::{counted, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, or TOSA-dialect MLIR
    graph: PathBuf,
    #[command(flatten)]
    compile: CompileArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let file = GraphFile::read(&args.graph, &args.compile);
    let file = file.inspect_err(|error| list_reasons(&args.graph, error))?;
    let (graph, name) = (&file.graph, args.graph.display());
    let operators = counted(graph.nodes().len(), "operator");
    let mut slots = Vec::new();
    for (role, ids) in [("input", graph.inputs()), ("output", graph.outputs())] {
        for (index, &id) in ids.iter().enumerate() {
            let (tensor, note) =
                (&graph[id], if file.unsigned.contains(&id) { " of UINT8" } else { "" });
            slots.push(format!("{role} {index}: {tensor}, {} bytes{note}", tensor.byte_len()));
        }
    }
    let targets = Target::ALL.into_iter().filter(|target| target.admit(graph).is_ok());
    let targets: Vec<_> = targets.map(|target| target.to_string()).collect();
    let (narrowed, is_fp32) = (narrowed_types(graph), graph.computes_in_fp32());
    let compiled = file.compile(&args.compile)?.compiled;
    let numerics = compiled.artifact.numerics;
    let executable = Executable::new(compiled.artifact).with_context(|| name.to_string())?;

    say!(
        "{name} runs: {operators} in {}, with {numerics} numerics",
        counted(compiled.stages.len(), "stage"),
    );
    slots.iter().for_each(|line| say!("{line}"));
    for dtype in narrowed {
        say!(
            "{dtype} is computed as {}; an input that does not fit fails the run",
            dtype.computed()
        );
    }
    if is_fp32 && numerics == Numerics::Exact {
        say!(
            "FP32 arithmetic is slow here; --numerics bf16 is several times faster, and less exact"
        );
    }
    for (index, stage) in compiled.stages.iter().enumerate() {
        say!(
            "stage {index}: {}; {}, reads {}, writes {}",
            stage.name,
            counted(stage.cores, "core"),
            size(stage.read_bytes),
            size(stage.write_bytes),
        );
    }
    say!("targets: {}", targets.join(", "));
    say!("resident_bytes: {}", executable.resident_bytes());
    say!("DDR working set: {}", size(executable.working_set_bytes()));
    Ok(())
}

/// Those of the file, and those that an importer left only on inputs and outputs.
fn narrowed_types(graph: &Graph) -> BTreeSet<DType> {
    let bound = graph.inputs().iter().chain(graph.outputs()).map(|&id| graph[id].dtype);
    bound
        .filter(|dtype| dtype.computed() != *dtype)
        .chain(graph.narrowed_types().iter().copied())
        .collect()
}

/// The error itself gives only the first.
fn list_reasons(graph: &Path, error: &anyhow::Error) {
    let reasons = error.downcast_ref().map_or(&[][..], xdna_graph::Error::reasons);
    if reasons.iter().map(|reason| reason.count).sum::<usize>() < 2 {
        return;
    }
    log::info!("{} does not run, for {}:", graph.display(), counted(reasons.len(), "reason"));
    for reason in reasons {
        let first = if reason.count > 1 { ", first" } else { "" };
        log::info!("{}{first}: {}", counted(reason.count, "case"), reason.first);
    }
}
