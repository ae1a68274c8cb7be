//! GATHER, with indices that are inputs or computed.

use xdna_graph::DType::{Bf16, Int32};
use xdna_graph::{Builder, Graph, Op, Value, npy};

use crate::rig::{Rig, expect};
use crate::shell::Shell;

const ROWS: usize = 5000;
const COLUMNS: usize = 192;

/// Looks up three rows of a constant table. If `is_computed`, the indices pass through ABS.
fn embedding(is_computed: bool) -> Graph {
    let mut graph = Builder::new();
    let mut ids = graph.input("ids", Int32, &[1, 3]).unwrap();
    if is_computed {
        ids = graph.named("positive", Op::Abs, &[ids]).unwrap();
    }
    let table = graph.constant("table", Value::random(Bf16, &[1, ROWS, COLUMNS], 1));
    let rows = graph.named("rows", Op::Gather, &[table, ids]).unwrap();
    graph.finish(&[rows]).unwrap()
}

fn ids(values: [i32; 3]) -> [Value; 1] {
    [Value::from_fn(Int32, &[1, 3], |at| values[at].into())]
}

#[test]
fn each_run_reads_only_the_rows_that_its_input_names() {
    let (rig, graph) = (Rig::new(), embedding(false));
    let program = expect(&graph, rig.compile(&graph, &Default::default()));
    for values in [[0, 4999, 17], [2500, 2500, 1]] {
        let run = rig.run(&program, &ids(values)).unwrap();
        assert_eq!(run.outputs, graph.evaluate(&ids(values)).unwrap());
        let read = run.report.to_json()["ddr_read_bytes"].as_u64().unwrap();
        assert!(read < 16 << 10, "{read}");
    }
}

#[test]
fn an_input_out_of_range_fails_its_run_and_no_other() {
    let (rig, graph) = (Rig::new(), embedding(false));
    let program = expect(&graph, rig.compile(&graph, &Default::default()));
    for bad in [5000, -1, i32::MAX, i32::MIN] {
        let error = rig.run(&program, &ids([1, 2, bad])).err().unwrap();
        let words = format!("element 2 of input \"ids\" is {bad}, but it is an index into 5000");
        assert!(error.contains(&words), "{error}");
    }
    expect(&graph, rig.judged(&program, &graph, &ids([1, 2, 3])));
}

#[test]
fn a_computed_index_out_of_range_reaches_nothing_outside_the_table() {
    let (rig, graph) = (Rig::new(), embedding(true));
    let program = expect(&graph, rig.compile(&graph, &Default::default()));
    // The simulator faults on any address outside a buffer.
    let got = rig.run(&program, &ids([-4999, i32::MAX, 5000])).unwrap().outputs[0].to_f64();
    let wanted = graph.evaluate(&ids([4999; 3])).unwrap()[0].to_f64();
    assert_eq!(got[..COLUMNS], wanted[..COLUMNS]);
}

#[test]
fn random_indices_are_in_range_for_a_graph_an_artifact_and_lifted_weights() {
    let shell = Shell::new();
    shell.write("g.tosa", embedding(false).to_tosa());
    shell.expect(0, "run g.tosa --verify --save-inputs in --out whole --report r.json", &[]);
    // Reading the whole table would take 25 µs.
    assert!(shell.json("r.json")["floor_seconds"].as_f64().unwrap() < 1e-6);
    shell.expect(0, "compile g.tosa -o g.xdna", &[]);
    shell.expect(0, "run g.xdna --out artifact", &[]);
    shell.expect(0, "compile g.tosa -o lifted.xdna --weights w.npy", &[]);
    shell.expect(0, "run lifted.xdna in/input-0.npy w.npy --out lifted", &[]);
    for folder in ["artifact", "lifted"] {
        assert_eq!(shell.read(&format!("{folder}/output-0.npy")), shell.read("whole/output-0.npy"));
    }
    shell.write("bad.npy", npy::write(&ids([0, 5000, 0])[0]));
    shell.expect(1, "run g.tosa bad.npy --out bad", &["element 1", "\"ids\"", "5000 rows"]);
    assert!(shell.list("bad").is_empty());
}
