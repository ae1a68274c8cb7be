//! `evaluate DIR GRAPH INPUT.npy...` writes the host evaluator's results as `DIR/output-N.npy`,
//! so that Arm's tools can judge the evaluator as they judge the device.

use std::{env, error::Error, fs, path::Path};

use xdna_graph::{Graph, npy};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, graph, inputs @ ..] = arguments.as_slice() else {
        return Err("usage: evaluate DIR GRAPH INPUT.npy...".into());
    };
    let graph = Graph::parse(fs::read(graph)?)?;
    let mut values = Vec::new();
    for (&id, path) in graph.inputs().iter().zip(inputs) {
        values.push(npy::read(fs::read(path)?, graph[id].dtype)?);
    }
    let outputs = graph.evaluate(&values)?;
    for verdict in graph.verify(&values, &outputs)? {
        assert!(verdict.passed, "the evaluator is outside its own bounds: {verdict}");
    }
    for (index, output) in outputs.iter().enumerate() {
        fs::write(Path::new(folder).join(format!("output-{index}.npy")), npy::write(output))?;
    }
    Ok(())
}
