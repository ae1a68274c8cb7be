//! Feeds libFuzzer's inputs to the parser that `XDNA_FUZZ_PARSER` names, and on to whatever takes
//! that parser's results. Nothing may panic, hang or run out of memory.
#![no_main]

use std::sync::LazyLock;

use xdna_array::artifact::{Artifact, Executable, Setup};
use xdna_array::{Op, Tile, control_elf, elf, pdi, stream};
use xdna_graph::{DType, Graph, npy};

type Parser = fn(&[u8]) -> Option<()>;

static PARSER: LazyLock<Parser> =
    LazyLock::new(|| match &std::env::var("XDNA_FUZZ_PARSER").unwrap()[..] {
        "artifact" => artifact,
        "xdnp" => |bytes| load(Artifact::from_xdnp(bytes).ok()?),
        "stream" => |bytes| {
            rewrite(stream::parse(bytes).ok()?, |ops| stream::parse(&stream::write(ops).ok()?).ok())
        },
        "pdi" => {
            |bytes| rewrite(pdi::parse(bytes).ok()?, |ops| pdi::parse(&pdi::write(ops).ok()?).ok())
        }
        "elf" => core_elf,
        "control" => control_elf,
        "assembly" => assembly,
        "tosa" => |bytes| graph(Graph::from_tosa(bytes.to_vec()).ok()?),
        "mlir" => |bytes| graph(Graph::from_mlir(str::from_utf8(bytes).ok()?).ok()?),
        "onnx" => onnx,
        "gguf" => |bytes| xdna_checkpoint::check_gguf(bytes).ok(),
        "npy" => array,
        other => panic!("there is no parser {other}"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    PARSER(bytes);
});

/// Repairs the length and the checksum first, as an attacker would.
fn artifact(bytes: &[u8]) -> Option<()> {
    let mut file = bytes.to_vec();
    file.get_mut(16..24)?.copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    let checksum = crc32fast::hash(&file[16..]);
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
    let artifact = Artifact::parse(&file).ok()?;
    assert_eq!(Artifact::parse(&artifact.to_bytes().unwrap()).as_ref(), Ok(&artifact));
    load(artifact.lift_constants().0)
}

fn load(artifact: Artifact) -> Option<()> {
    let executable = Executable::new(artifact).ok()?;
    let addresses = vec![1 << 46; executable.arguments().len()];
    pdi::parse(&executable.pdi()).unwrap();
    stream::parse(&executable.stream(0, Setup::Pdi, Some(&addresses))).unwrap();
    Some(())
}

fn rewrite(ops: Vec<Op>, round_trip: fn(&[Op]) -> Option<Vec<Op>>) -> Option<()> {
    assert!(ops.iter().all(|op| !op.to_string().is_empty()));
    assert_eq!(round_trip(&ops), Some(ops));
    Some(())
}

fn core_elf(bytes: &[u8]) -> Option<()> {
    let program = elf::parse(bytes).ok()?;
    xdna_isa::disassemble_parts(&program.code, &program.code_parts);
    xdna_isa::is_older_code(&program.code);
    program.load(Tile::core(1, 1)).ok().map(drop)
}

fn control_elf(bytes: &[u8]) -> Option<()> {
    let elf = control_elf::parse(bytes).ok()?;
    elf.pdis.values().for_each(|image| drop(pdi::parse(image)));
    for sequence in elf.sequences {
        rewrite(sequence.ops, |ops| stream::parse(&stream::write(ops).ok()?).ok());
    }
    Some(())
}

fn assembly(bytes: &[u8]) -> Option<()> {
    let code = xdna_isa::assemble(str::from_utf8(bytes).ok()?).ok()?.bytes;
    xdna_isa::decode_program(&code).unwrap();
    Some(())
}

fn graph(graph: Graph) -> Option<()> {
    assert!(graph.nodes().iter().all(|node| !graph.describe(node).to_string().is_empty()));
    Some(())
}

fn onnx(bytes: &[u8]) -> Option<()> {
    let model = xdna_onnx::Model::read(bytes.to_vec(), None).ok()?;
    model.shape_inputs();
    let shapes = model.inputs.iter().map(|input| Some(input.sized(|_| Some(2))?.into()));
    graph(model.import(&shapes.collect::<Option<Vec<_>>>()?).ok()?.graph)
}

fn array(bytes: &[u8]) -> Option<()> {
    for dtype in DType::ALL {
        if let Ok(value) = npy::read_converting(bytes.to_vec(), dtype) {
            assert_eq!(npy::read(npy::write(&value), dtype).unwrap().bytes(), value.bytes());
        }
    }
    Some(())
}
