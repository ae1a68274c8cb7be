//! Arm's reference model.

use std::process::Command;

use xdna_graph::{Graph, Judgement, Rules, Value, npy};

use crate::generate::Generator;
use crate::rig::sweep;
use crate::shell::Shell;

/// The reference model's outputs for a TOSA file, or `None` if it finds them unpredictable.
pub fn outputs(file: &[u8], inputs: &[Value]) -> Option<Vec<Value>> {
    let (shell, graph) = (Shell::new(), Graph::from_tosa(file.to_vec()).unwrap());
    shell.write("graph.tosa", file);
    for (at, input) in inputs.iter().enumerate() {
        shell.write(&format!("ifm-{at}.npy"), npy::write(input));
    }
    let mut description = serde_json::json!({"tosa_file": "graph.tosa"});
    for (role, ids) in [("ifm", graph.inputs()), ("ofm", graph.outputs())] {
        description[format!("{role}_name")] =
            ids.iter().map(|&id| graph[id].name.as_str()).collect();
        description[format!("{role}_file")] =
            (0..ids.len()).map(|at| format!("{role}-{at}.npy")).collect();
    }
    shell.write("desc.json", description.to_string());
    let model = Command::new("tosa_reference_model")
        .arg("--test_desc")
        .arg(shell.path("desc.json"))
        .output();
    let model = model.expect("tosa_reference_model is on PATH under make");
    let said = String::from_utf8_lossy(&model.stderr) + String::from_utf8_lossy(&model.stdout);
    // A REQUIRE that fails, such as on a division by zero, leaves the result open too.
    if said.contains("UNPREDICTABLE") || said.contains("REQUIRE() fails") {
        return None;
    }
    assert!(model.status.success(), "{said}");
    let read =
        |(at, &id)| npy::read(shell.read(&format!("ofm-{at}.npy")), graph[id].dtype).unwrap();
    Some(graph.outputs().iter().enumerate().map(read).collect())
}

/// The drawn graphs are good TOSA, and `--verify` accepts another correct implementation of them.
#[test]
#[ignore = "long, and needs tosa_reference_model"]
fn arms_results_for_drawn_graphs_pass_our_verification() {
    let judged = std::cell::Cell::new(0);
    let graphs = (0..200)
        .flat_map(|seed| [Generator::product(seed), Generator::any(seed, 2 + seed as usize % 9)]);
    sweep(graphs, |_, graph, _| {
        let inputs = graph.random_inputs(0);
        let Some(outputs) = outputs(&graph.to_tosa(), &inputs) else { return Ok(()) };
        let run = |piece: &Graph, inputs: &[Value]| {
            self::outputs(&piece.to_tosa(), inputs).ok_or("it is unpredictable")
        };
        let audit = graph.audit(&inputs, &outputs, Rules::Tosa, run).unwrap();
        // Where every sum overflows, TOSA allows any result.
        if matches!(&audit.judgement, Judgement::Unjudged(why) if why.contains("overflows")) {
            return Ok(());
        }
        judged.set(judged.get() + 1);
        audit.passed().map(drop)
    });
    assert!(judged.get() > 350);
}
