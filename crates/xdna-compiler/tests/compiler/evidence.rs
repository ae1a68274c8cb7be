//! Everything that the compiler emits is listed in `docs/contributing/evidence.md`, with what vouches for it.

#[path = "../../../xdna-sim/tests/simulator/vendor/features.rs"]
mod features;

use std::path::{Path, PathBuf};

use features::{Features, VENDOR_SECTION, add_code, add_ops, assert_listed, listed};
use xdna_array::artifact::{Executable, Setup};
use xdna_array::{elf, pdi, stream};
use xdna_compiler::{Numerics, Options};
use xdna_graph::Graph;
use xdna_isa::Bundle;
use xdna_models::{Encoder, ResNet, mobilenet_v2};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const INFERRED_SECTION: &str = "## Inferred";
const PUBLISHED_SECTION: &str = "## Matched to a published encoding";

/// The modes that no header names; `docs/contributing/core.md` has the table.
const UNPUBLISHED_MODES: [&str; 6] = [
    "chosen at run time",
    "integer multiply, accumulator 0, precision 0, variant 0",
    "integer multiply, accumulator 0, precision 2, variant 0",
    "integer multiply, accumulator 1, precision 0, variant 0",
    "integer multiply, accumulator 1, precision 2, variant 0",
    "float multiply, accumulator 2, precision 1, variant 1",
];

fn graphs_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder);
    let entries = entries.unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let entries = entries.map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { graphs_in(&path) } else { vec![path] };
    entries
        .flat_map(within)
        .filter(|path| path.extension().is_some_and(|end| end == "tosa"))
        .collect()
}

fn read(path: &Path) -> Graph {
    Graph::parse(std::fs::read(path).unwrap()).unwrap()
}

fn add_graph(features: &mut Features, graph: &Graph, options: &Options) {
    let compiled = xdna_compiler::compile(graph, options).unwrap();
    for program in &compiled.programs {
        add_code(
            features,
            &xdna_isa::decode_program(&elf::parse(&program.elf).unwrap().code).unwrap(),
        );
    }
    let executable = Executable::new(compiled.artifact).unwrap();
    add_ops(features, "PDI", &pdi::parse(&executable.pdi()).unwrap());
    for command in 0..executable.artifact().commands.len() {
        // This stream does all that the one beside a PDI does, and sets up the array too.
        add_ops(
            features,
            "stream",
            &stream::parse(&executable.stream(command, Setup::Stream, None)).unwrap(),
        );
    }
}

fn published_forms() -> Features {
    let text = std::fs::read_to_string(Path::new(ROOT).join("vectors.json")).unwrap();
    let vectors: serde_json::Value = serde_json::from_str(&text).unwrap();
    let groups = vectors["encodings"]["groups"].as_array().unwrap();
    let texts = groups.iter().flat_map(|group| group["words"].as_object().unwrap().keys());
    let mut forms = Features::new();
    add_code(
        &mut forms,
        &texts.map(|text| (0, text.parse::<Bundle>().unwrap())).collect::<Vec<_>>(),
    );
    forms
}

/// What the examples and `models` compile to that no vendor's program executes, by its section.
fn sections(models: &[Graph]) -> [(&'static str, Features); 2] {
    let mut emitted = Features::new();
    let [mut conservative, mut block_float] = [Options::default(), Options::default()];
    conservative.conservative = true;
    block_float.numerics = Numerics::BlockFloat;
    for path in graphs_in(&Path::new(ROOT).join("examples")) {
        for options in [&Options::default(), &conservative, &block_float] {
            add_graph(&mut emitted, &read(&path), options);
        }
    }
    let every_operator = Path::new(ROOT).join("crates/xdna-graph/tests/data/every_operator.mlir");
    let large = Path::new(ROOT).join("crates/xdna-compiler/tests/data/large_products.mlir");
    for graph in models.iter().chain(&[read(&every_operator), read(&large)]) {
        add_graph(&mut emitted, graph, &Options::default());
    }
    let forms = published_forms();
    let is_published = |feature: &String| match feature.split_once(' ') {
        Some(("form", _)) => forms.contains(feature),
        _ => !UNPUBLISHED_MODES.iter().any(|mode| feature.ends_with(mode)),
    };
    let (published, inferred): (Features, Features) =
        emitted.difference(&listed(VENDOR_SECTION)).cloned().partition(is_published);
    let executed = emitted.len() - published.len() - inferred.len();
    println!(
        "{executed} executed by vendor programs, {} published, {} inferred",
        published.len(),
        inferred.len()
    );
    [(INFERRED_SECTION, inferred), (PUBLISHED_SECTION, published)]
}

#[test]
fn the_manual_lists_what_the_compiler_emits_and_who_vouches_for_it() {
    let layer = Encoder { layers: 1, ..Encoder::BERT_BASE };
    let models =
        [Encoder::MINILM.graph(), layer.graph(), ResNet::RESNET_18.graph(), mobilenet_v2(224)];
    for (heading, features) in sections(&models.map(Result::unwrap)) {
        assert_listed(heading, &features);
    }
}

#[test]
#[ignore = "needs ../shared/graphs"]
fn the_manual_lists_all_that_real_exports_compile_to() {
    let graphs = Path::new(ROOT).join("../shared/graphs");
    let exports = ["executorch", "torch-mlir"].map(|exporter| graphs_in(&graphs.join(exporter)));
    let exports = Vec::from_iter(exports.concat().iter().map(|path| read(path)));
    for (heading, features) in sections(&exports) {
        assert_eq!(&features - &listed(heading), Features::new(), "{heading}");
    }
}
