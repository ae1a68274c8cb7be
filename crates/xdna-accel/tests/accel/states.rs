//! An output that is an input with some rows replaced.

use xdna_backend::{Backend, CompileOptions, Report, Runtime, Session, SimulatorOptions, Tensor};
use xdna_graph::DType::{Bf16, Int32};
use xdna_graph::{Builder, Graph, Op, Value};

const SHAPE: [usize; 3] = [2, 500, 96];

/// Replaces three rows of each of two matrices. If it `is_read`, a second output needs the old ones.
fn update(is_read: bool) -> Graph {
    let mut graph = Builder::new();
    let old = graph.input("old", Bf16, &SHAPE).unwrap();
    let rows = graph.input("rows", Int32, &[2, 3]).unwrap();
    let new = graph.input("new", Bf16, &[2, 3, SHAPE[2]]).unwrap();
    let mut outputs = vec![graph.op(Op::Scatter, &[old, rows, new]).unwrap()];
    outputs.extend(is_read.then(|| graph.op(Op::Abs, &[old]).unwrap()));
    graph.finish(&outputs).unwrap()
}

struct Rig {
    session: Session,
    tensors: [Tensor; 2],
    inputs: Vec<Value>,
    wanted: Value,
}

impl Rig {
    fn new(graph: Graph) -> Self {
        let runtime =
            Runtime::new(Backend::simulator(SimulatorOptions::default()).unwrap()).unwrap();
        let mut inputs = graph.random_inputs(1);
        inputs[1] = Value::from_bits(Int32, &[2, 3], |at| [499, 0, 7, 3, 4, 250][at]);
        let wanted = graph.evaluate(&inputs).unwrap().remove(0);
        let session = runtime.compile_graph(graph, &CompileOptions::default()).unwrap();
        let tensors = [0; 2].map(|_| runtime.tensor(&session.inputs()[0]).unwrap());
        tensors[0].write(inputs[0].bytes()).unwrap();
        Self { session, tensors, inputs, wanted }
    }

    /// Checks the result, which goes to one of the tensors.
    fn run(&self, output: usize) -> Result<Report, xdna_backend::Error> {
        let run = self
            .session
            .start()
            .input_from(0, &self.tensors[0])?
            .output_to(0, &self.tensors[output])?;
        let report = run
            .input(1, self.inputs[1].bytes())?
            .input(2, self.inputs[2].bytes())?
            .finish()?
            .into_report();
        assert!(contents(&self.tensors[output]) == *self.wanted.bytes());
        Ok(report)
    }
}

fn contents(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.slot().bytes() as usize];
    tensor.read(&mut bytes).unwrap();
    bytes
}

#[test]
fn in_place_only_the_new_rows_are_written() {
    let rig = Rig::new(update(false));
    assert_eq!([0, 1].map(|output| rig.session.state_of(output)), [Some(0), None]);
    let report = rig.run(0).unwrap();
    let written = report.simulated.unwrap().report.ddr_write_bytes as usize;
    let rows = rig.inputs[2].bytes().len();
    assert!(report.commands == 1 && (rows..rows + 256).contains(&written), "{written}");
}

#[test]
fn apart_the_input_stays_as_it_was() {
    let rig = Rig::new(update(false));
    assert_eq!(rig.run(1).unwrap().commands, 2);
    assert!(contents(&rig.tensors[0]) == *rig.inputs[0].bytes());
}

#[test]
fn an_input_that_is_needed_afterwards_is_no_state() {
    let rig = Rig::new(update(true));
    assert_eq!(rig.session.state_of(0), None);
    assert!(rig.run(0).unwrap_err().to_string().contains("overlap"));
    rig.run(1).unwrap();
}

#[test]
fn an_index_past_the_rows_changes_nothing() {
    let mut rig = Rig::new(update(false));
    rig.inputs[1] = Value::from_bits(Int32, &[2, 3], |at| 495 + at as u32);
    assert!(rig.run(0).unwrap_err().to_string().contains("is 500"));
    assert!(contents(&rig.tensors[0]) == *rig.inputs[0].bytes());
}
