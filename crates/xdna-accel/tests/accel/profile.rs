//! `run --profile`, and the same layers in the report and the trace.

use serde_json::Value;
use xdna_array::artifact::Artifact;
use xdna_graph::DType::{Bf16, Fp32, Int8};
use xdna_graph::{Graph, Op};

use crate::graphs::{graph, matmul};
use crate::shell::Shell;

/// A name that JSON and the terminal must both escape.
const ODD: &str = "\"quoted\" \\ and\nbroken";

/// A large product, and then a small one.
fn two_products() -> Graph {
    let shapes: [&[usize]; 3] = [&[1, 256, 512], &[1, 512, 256], &[1, 256, 16]];
    graph(shapes.map(|shape| (Bf16, shape)), |graph, [x, first, second]| {
        let product = Op::MatMul { a_zp: 0, b_zp: 0, to: Fp32 };
        let hidden = graph.matmul(x, first, Fp32)?;
        let hidden = graph.named("hidden", Op::Cast { to: Bf16 }, &[hidden])?;
        graph.named("scores", product, &[hidden, second])
    })
}

fn layers(report: &Value) -> &[Value] {
    report["layers"].as_array().unwrap()
}

fn sum(report: &Value, key: impl Fn(&Value) -> &Value) -> f64 {
    layers(report).iter().map(|layer| key(layer).as_f64().unwrap()).sum()
}

/// The name and cycles of each layer.
fn timed(report: &Value) -> Vec<(&Value, &Value)> {
    layers(report).iter().map(|layer| (&layer["name"], &layer["cycles"])).collect()
}

/// The layers and the submission make up the whole run.
fn assert_layers_cover(report: &Value) {
    let submission = xdna_sim::timing::SUBMISSION_CYCLES as f64;
    let warm = report["estimated_warm_seconds"].as_f64().unwrap();
    let cycles = (warm * xdna_sim::timing::CLOCK_HZ as f64).round();
    assert_eq!(sum(report, |layer| &layer["cycles"]) + submission, cycles);
    for key in ["ddr_read_bytes", "ddr_write_bytes"] {
        assert_eq!(sum(report, |layer| &layer[key]), report[key].as_f64().unwrap());
    }
}

#[test]
fn table_report_and_trace_name_the_same_layers_and_account_for_the_whole_run() {
    let shell = Shell::new();
    shell.write("g.tosa", two_products().to_tosa());
    let run = "run g.tosa --device sim --profile --report r.json --trace t.json";
    let table = shell.expect(0, run, &["of floor", "'scores'", "simulated", "the compiler counts"]);
    let (report, trace) = (shell.json("r.json"), shell.json("t.json"));
    for layer in layers(&report) {
        assert!(table.contains(layer["name"].as_str().unwrap()), "{layer}");
    }
    let events = trace["traceEvents"].as_array().unwrap();
    let track = events.iter().find(|event| event["args"]["name"] == "layers").unwrap();
    let spans = events.iter().filter(|event| event["tid"] == track["tid"] && event["ph"] == "X");
    let spans: Vec<_> = spans.map(|span| (&span["name"], &span["args"]["cycles"])).collect();
    assert_eq!(spans, timed(&report));

    assert_layers_cover(&report);
    let macs = 256.0 * 512.0 * 256.0 + 256.0 * 256.0 * 16.0;
    assert_eq!(sum(&report, |layer| &layer["floor_cycles"]["macs"]), macs / 2048.0);
}

#[test]
fn a_stored_artifact_is_profiled_by_what_the_simulator_saw() {
    let shell = Shell::new();
    shell.write("g.tosa", matmul(Int8, [512; 3]).to_tosa());
    shell.expect(0, "run g.tosa --device sim --report graph.json", &[]);
    shell.expect(0, "compile g.tosa -o g.xdna", &[]);
    let run = "run g.xdna --device sim --profile --report stored.json --trace t.json";
    shell.expect(0, run, &["the simulator saw"]);
    let (graph, stored) = (shell.json("graph.json"), shell.json("stored.json"));
    assert_eq!(timed(&graph), timed(&stored));
    let macs = |report| sum(report, |layer| &layer["floor_cycles"]["macs"]);
    // The zero points may add a few sums of rows and columns.
    assert!((1.0..1.05).contains(&(macs(&graph) / (512.0 * 512.0 * 512.0 / 16384.0))));
    assert!((1.0..2.0).contains(&(macs(&stored) / macs(&graph))), "{}", macs(&stored));

    let mut artifact = Artifact::parse(&shell.read("g.xdna")).unwrap();
    artifact.commands[0].stages[0].name = ODD.into();
    shell.write("g.xdna", artifact.to_bytes().unwrap());
    shell.expect(0, run, &[&ODD.replace('\n', "\\n")]);
    let trace = shell.json("t.json");
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == ODD));
}

#[test]
fn an_npu_cannot_be_profiled() {
    let words = ["--profile needs the simulator", "--device sim"];
    Shell::new().expect(1, "run examples/fp8_matmul.tosa --device npu --profile", &words);
}

#[test]
fn layers_cover_a_stream_that_the_host_has_relocated() {
    // Firmware relocates five buffers at most.
    let many = graph([(Bf16, &[64, 64][..]); 6], |graph, [first, rest @ ..]| {
        rest.into_iter().try_fold(first, |sum, each| graph.op(Op::Add, &[sum, each]))
    });
    let shell = Shell::new();
    shell.write("g.tosa", many.to_tosa());
    shell.expect(0, "run g.tosa --device sim --no-fuse --report r.json", &[]);
    assert_layers_cover(&shell.json("r.json"));
}
