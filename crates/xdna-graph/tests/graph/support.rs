//! Fixtures, and outside tools.

use std::path::{Path, PathBuf};
use std::process::Command;

use xdna_graph::{Error, Graph};

pub const EVERY_OPERATOR: &str = include_str!("../data/every_operator.mlir");

pub fn every_operator() -> Graph {
    Graph::from_mlir(EVERY_OPERATOR).unwrap()
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(folder: &Path, program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).current_dir(folder).output();
    let output =
        output.unwrap_or_else(|error| panic!("{program}: {error}; `make test` installs it"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that two graphs have the same operators and compute the same, whatever their names.
#[track_caller]
pub fn assert_same(read: &Graph, expected: &Graph) {
    let nodes = |graph: &Graph| {
        let node =
            |node: &xdna_graph::Node| format!("{:?} {:?}", node.op, graph[node.output].shape);
        let mut nodes: Vec<_> = graph.nodes().iter().map(node).collect();
        nodes.sort();
        nodes
    };
    assert_eq!(nodes(read), nodes(expected));
    let inputs = expected.random_inputs(1);
    assert_eq!(read.evaluate(&inputs).unwrap(), expected.evaluate(&inputs).unwrap());
}

/// Asserts a refusal whose message has all of these words.
#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, where {words:?} was expected") };
    for word in words {
        assert!(error.to_string().contains(word), "`{error}` lacks `{word}`");
    }
}

/// Copies of `file` with a few bytes changed.
pub fn mutations(file: &[u8], count: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut copy = file.to_vec();
        for _ in 0..random.usize(1..4) {
            let borrowed = file[random.usize(..file.len())];
            copy[random.usize(..file.len())] =
                [random.u8(..), borrowed, borrowed][random.usize(..3)];
        }
        copy
    })
}

/// Puts a graph that survived mutation through everything that takes a graph.
pub fn exercise(graph: &Graph) {
    assert_eq!(
        Graph::from_tosa(graph.folded().to_tosa()).unwrap().outputs().len(),
        graph.outputs().len()
    );
    if graph.tensors().iter().all(|tensor| tensor.elements() < 10_000) {
        let inputs = graph.random_inputs(0);
        for verdict in graph.verify(&inputs, &graph.evaluate(&inputs).unwrap()).unwrap() {
            assert!(verdict.passed, "{verdict}");
        }
    }
}
