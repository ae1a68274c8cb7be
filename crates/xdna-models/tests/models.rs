//! The generators give the networks that they name, and no activation dies or saturates.

use xdna_graph::{Class, DType, Graph, Op, Value, eval};
use xdna_models::{Encoder, ResNet, mobilenet_v2};

/// Calls `check` on the result of each node.
fn each_result(graph: &Graph, inputs: &[Value], mut check: impl FnMut(&Op, &Value)) {
    let mut values: Vec<_> = graph.tensors().iter().map(|each| each.constant.clone()).collect();
    for (id, input) in graph.inputs().iter().zip(inputs) {
        values[id.index()] = Some(input.clone());
    }
    for node in graph.nodes() {
        let operands: Vec<_> = node.inputs.iter().flat_map(|id| &values[id.index()]).collect();
        let result = eval::apply(&node.op, &operands).unwrap();
        check(&node.op, &result);
        values[node.output.index()] = Some(result);
    }
}

fn deviation(value: &Value) -> f64 {
    let all = value.to_f64();
    let mean = all.iter().sum::<f64>() / all.len() as f64;
    (all.iter().map(|each| (each - mean).powi(2)).sum::<f64>() / all.len() as f64).sqrt()
}

fn check_classifier(graph: &Graph, products_and_weights: (usize, usize)) {
    let products = graph.nodes().iter().filter(|node| node.op.class() == Class::Product);
    let weights: Vec<_> = products.map(|node| graph[node.inputs[1]].elements()).collect();
    assert_eq!((weights.len(), weights.iter().sum()), products_and_weights);
    each_result(graph, &graph.random_inputs(0), |op, result| {
        if result.dtype() == DType::Int8 {
            let saturated = result.to_f64().iter().filter(|&&each| each == 127.0).count();
            assert!(saturated * 20 < result.elements(), "{} saturates", op.name());
            assert!(deviation(result) > 8.0, "{}: {}", op.name(), deviation(result));
        }
    });
}

#[test]
fn resnet_50_has_its_54_products_and_keeps_its_signal() {
    // Its 25,557,032 parameters, less 53,120 of batch normalisation and 1,000 biases.
    check_classifier(&ResNet { side: 64, ..ResNet::RESNET_50 }.graph().unwrap(), (54, 25_502_912));
}

#[test]
fn mobilenet_v2_has_its_53_products_and_keeps_its_signal() {
    // Its 3,504,872 parameters, less 34,112 of batch normalisation and 1,000 biases.
    check_classifier(&mobilenet_v2(96).unwrap(), (53, 3_469_760));
}

#[test]
fn twelve_encoder_layers_keep_their_scale() {
    let model = Encoder { tokens: 16, width: 96, ..Encoder::BERT_BASE };
    let mut products = 0;
    each_result(&model.graph().unwrap(), &model.inputs(), |op, result| {
        if op.class() == Class::Product {
            products += 1;
            assert!((0.2..5.0).contains(&deviation(result)), "{}", deviation(result));
        }
    });
    assert_eq!(products, 12 * 8);
}
