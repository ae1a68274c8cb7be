//! Small models with seeded weights, from their file to their result, against Arm's reference model.

use xdna_graph::{Graph, Value, npy};
use xdna_models::{Encoder, Exporter, ResNet};

use crate::reference;
use crate::shell::Shell;

/// Our result and Arm's.
fn results(graph: &Graph, inputs: &[Value]) -> (Value, Value) {
    let (shell, file) = (Shell::new(), graph.to_tosa());
    shell.write("model.tosa", &file);
    let mut command = "run model.tosa --device sim --out . --report report.json".to_owned();
    for (at, input) in inputs.iter().enumerate() {
        shell.write(&format!("{at}.npy"), npy::write(input));
        command += &format!(" {at}.npy");
    }
    shell.expect(0, &command, &[]);
    assert_eq!(shell.json("report.json")["submissions"], 1);
    let arms = reference::outputs(&file, inputs).expect("the result is predictable").remove(0);
    (npy::read(shell.read("output-0.npy"), arms.dtype()).unwrap(), arms)
}

#[test]
#[ignore = "needs test tools"]
fn an_encoder_layer_agrees_with_arms_reference_model_in_every_token() {
    // Both sides round to BF16, with steps of up to 0.8%, at each of some 50 operators.
    const TOKEN_ERROR: f64 = 0.015;
    for exporter in [Exporter::ExecuTorch, Exporter::TorchMlir] {
        let layer = Encoder { exporter, layers: 1, tokens: 32, heads: 4, width: 128 };
        let (ours, arms) = results(&layer.graph().unwrap(), &layer.inputs());
        let (ours, arms) = (ours.to_f64(), arms.to_f64());
        assert_eq!([ours.len(), arms.len()], [layer.tokens * layer.width; 2]);
        let tokens = ours.chunks(layer.width).zip(arms.chunks(layer.width));
        for (token, (ours, arms)) in tokens.enumerate() {
            let error: f64 = ours.iter().zip(arms).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (error / arms.iter().map(|b| b * b).sum::<f64>()).sqrt();
            assert!(error <= TOKEN_ERROR, "{exporter:?}, token {token}: relative L2 error {error}");
        }
    }
}

#[test]
#[ignore = "needs test tools"]
fn a_small_resnet_gives_the_bytes_of_arms_reference_model() {
    let model = ResNet { side: 32, channels: 16, blocks: &[1, 1], bottleneck: false, classes: 100 };
    let graph = model.graph().unwrap();
    let mut seen = Vec::new();
    for seed in [0, 1] {
        let (ours, arms) = results(&graph, &graph.random_inputs(seed));
        assert_eq!(ours.to_f64(), arms.to_f64());
        seen.push(arms.to_f64());
    }
    // Scales that saturate or erase the signal would make the comparison empty.
    let differing = seen[0].iter().zip(&seen[1]).filter(|(a, b)| a != b).count();
    assert!(differing > model.classes / 2, "the result hardly depends on the image: {seen:?}");
}
