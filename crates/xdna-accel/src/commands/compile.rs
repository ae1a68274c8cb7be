//! `compile`: a graph to an artifact, with no device.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::json;
use xdna_array::artifact::{Executable, Setup};
use xdna_compiler::{CoreProgram, PASSES, StageReport};
use xdna_graph::limits::MAX_TENSOR_BYTES;
use xdna_graph::{DType, npy};

use crate::files::Outputs;
use crate::program::{Built, CompileArgs, GraphFile};
use crate::terminal::{counted, size};

/// What `--emit` calls the constants, and `sim` looks for.
pub(super) const CONSTANTS_FILE: &str = "constants.bin";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, or TOSA-dialect MLIR
    graph: PathBuf,
    /// The artifact to write
    #[arg(short, long, value_name = "FILE.xdna")]
    output: PathBuf,
    /// Leave each step here to read: the IR after each pass, MLIR, assembly, core ELFs, the PDI and
    /// the streams
    #[arg(long, value_name = "DIR")]
    emit: Option<PathBuf>,
    /// Print the IR that this pass leaves. Repeat it for others
    #[arg(long, value_name = "PASS", value_parser = PossibleValuesParser::new(PASSES))]
    print_after: Vec<String>,
    /// Write the stages, sizes and compile time as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the packed constants here, as one more input after the others, and leave them out of
    /// the artifact. A guest can load no artifact over 16 MiB
    #[arg(long, value_name = "FILE.npy")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    compile: CompileArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (mut outputs, mut passes) = (Outputs::sparing(args.compile.files(&args.graph)), 0);
    let file = GraphFile::read(&args.graph, &args.compile)?;
    outputs.spare(&file.external_files);
    let mut show = |pass: &str, ir: &dyn Display| {
        passes += 1;
        if args.print_after.iter().any(|wanted| wanted == pass) {
            // Names are escaped within each line.
            format!("// after {pass}\n{ir}")
                .lines()
                .for_each(|line| xdna_io::terminal::result(&line));
        }
        if let Some(folder) = &args.emit {
            outputs.add(folder.join(format!("{passes:02}-{pass}.txt")), ir.to_string().as_str());
        }
    };
    let Built { mut compiled, seconds, .. } = file.compile_showing(&args.compile, &mut show)?;
    if let Some(path) = &args.weights {
        let weights;
        (compiled.artifact, weights) = compiled.artifact.lift_constants();
        ensure!(!weights.is_empty(), "{}: it has no weights to lift out", args.graph.display());
        ensure!(
            weights.len() <= MAX_TENSOR_BYTES,
            "{}: its weights take {} bytes, past the limit of {MAX_TENSOR_BYTES} for an input; \
             leave out --weights",
            args.graph.display(),
            weights.len()
        );
        outputs.add_parts(path, vec![npy::header(DType::Int8, &[weights.len()]), weights]);
    }
    let head = compiled.artifact.head()?;
    let file_bytes = head.len() + compiled.artifact.constants.len();
    let summary = format!(
        "wrote {}: {}, {}, {} numerics, compiled in {seconds:.2} s",
        args.output.display(),
        size(file_bytes as u64),
        counted(compiled.stages.len(), "stage"),
        compiled.artifact.numerics,
    );
    // What the loader would refuse is not written.
    let mut executable =
        Executable::new(compiled.artifact).with_context(|| args.graph.display().to_string())?;

    if let Some(folder) = &args.emit {
        emit(&mut outputs, folder, &compiled.programs, &executable);
    }
    if let Some(path) = &args.report {
        let report = json!({
            "artifact_bytes": file_bytes,
            "compile_seconds": seconds,
            "cores": compiled.stages.iter().map(|stage| stage.cores).max(),
            "ddr_working_set_bytes": executable.working_set_bytes(),
            "numerics": executable.artifact().numerics.to_string(),
            "program_bytes": compiled.programs.iter().map(|each| each.code_bytes).collect::<Vec<_>>(),
            "resident_bytes": executable.resident_bytes(),
            "stages": compiled.stages.iter().map(stage_json).collect::<Vec<_>>(),
        });
        outputs.add_json(path, &report);
    }
    outputs.add_parts(&args.output, vec![head, executable.take_constants()]);
    outputs.commit()?;
    log::info!("{summary}");
    Ok(())
}

fn stage_json(stage: &StageReport) -> serde_json::Value {
    json!({
        "name": stage.name,
        "cores": stage.cores,
        "program": stage.program,
        "macs": stage.macs,
        "read_bytes": stage.read_bytes,
        "write_bytes": stage.write_bytes,
    })
}

fn emit(outputs: &mut Outputs, folder: &Path, programs: &[CoreProgram], executable: &Executable) {
    for (index, program) in programs.iter().enumerate() {
        outputs.add(folder.join(format!("core-{index}.mlir")), program.mlir.as_str());
        outputs.add(folder.join(format!("core-{index}.s")), program.assembly.as_str());
        outputs.add(folder.join(format!("core-{index}.elf")), program.elf.as_slice());
    }
    outputs.add(folder.join("array.pdi"), executable.pdi());
    let constants = executable.artifact().constants.as_slice();
    if !constants.is_empty() {
        outputs.add(folder.join(CONSTANTS_FILE), constants);
    }
    for command in 0..executable.artifact().commands.len() {
        let stream = executable.stream(command, Setup::Pdi, None);
        outputs.add(folder.join(format!("stream-{command}.bin")), stream);
    }
}
