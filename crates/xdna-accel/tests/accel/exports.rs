//! Graphs that ExecuTorch and torch-mlir exported, from `shared/graphs` beside the repository.

use std::fs;
use std::path::PathBuf;

use xdna_graph::{Graph, Value, npy};

use crate::reference;
use crate::shell::{Shell, repository};

/// Files up to this size are single layers, and run in the ordinary tests.
const SMALL_BYTES: u64 = 2 << 20;

fn exports(wanted: impl Fn(u64) -> bool) -> Vec<PathBuf> {
    let graphs = repository().join("../shared/graphs");
    let files = ["executorch", "torch-mlir"]
        .into_iter()
        .flat_map(|exporter| fs::read_dir(graphs.join(exporter)).expect("needs ../shared/graphs"));
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|file| wanted(file.metadata().unwrap().len()));
    files.sort();
    assert!(!files.is_empty());
    files
}

/// Runs and verifies a file, and leaves its outputs in the folder.
fn run(file: &std::path::Path) -> Shell {
    let shell = Shell::new();
    let flags = "--device sim --verify --out . --report report.json";
    shell.expect(0, &format!("run '{}' {flags}", file.display()), &["verified"]);
    assert_eq!(shell.json("report.json")["submissions"], 1);
    let seconds = shell.json("report.json")["estimated_seconds"].as_f64().unwrap();
    assert!(seconds <= 0.008, "{}: {seconds} s simulated", file.display());
    shell
}

#[test]
#[ignore = "needs ../shared/graphs"]
fn every_export_is_admitted_and_the_small_ones_verify() {
    for file in exports(|bytes| bytes > SMALL_BYTES) {
        Graph::parse(fs::read(&file).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
    for file in exports(|bytes| bytes <= SMALL_BYTES) {
        run(&file);
    }
}

fn relative_l2(ours: &Value, reference: &Value) -> f64 {
    let pairs = ours.to_f64().into_iter().zip(reference.to_f64());
    let (error, norm) =
        pairs.fold((0.0, 0.0), |(error, norm), (a, b)| (error + (a - b).powi(2), norm + b * b));
    f64::sqrt(error / norm)
}

#[test]
#[ignore = "long, and needs ../shared/graphs"]
fn layers_and_whole_models_agree_with_arms_reference_model() {
    for file in exports(|bytes| bytes > SMALL_BYTES) {
        let (shell, bytes) = (run(&file), fs::read(&file).unwrap());
        let inputs = Graph::parse(bytes.clone()).unwrap().random_inputs(0);
        for (at, expected) in reference::outputs(&bytes, &inputs).unwrap().iter().enumerate() {
            let ours =
                npy::read(shell.read(&format!("output-{at}.npy")), expected.dtype()).unwrap();
            let error = relative_l2(&ours, expected);
            let seconds = &shell.json("report.json")["estimated_seconds"];
            println!("{}: relative L2 error {error:.4}, {seconds} s simulated", file.display());
            let allowed = match file.to_string_lossy() {
                _ if !expected.dtype().is_float() => 0.0,
                name if name.contains("encoder") => 0.05,
                _ => 0.02,
            };
            assert!(error <= allowed, "{}: {error}", file.display());
        }
    }
}
