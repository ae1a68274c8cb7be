//! Writes a network with seeded weights as a TOSA flatbuffer.

use xdna_models::{Encoder, ResNet, mobilenet_v2};

const USAGE: &str =
    "usage: seeded_model minilm|bert-base|bert-layer|resnet-18|resnet-50|mobilenet-v2 FILE.tosa";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, path] = &arguments[..] else { return Err(USAGE.into()) };
    let graph = match name.as_str() {
        "minilm" => Encoder::MINILM.graph(),
        "bert-base" => Encoder::BERT_BASE.graph(),
        "bert-layer" => Encoder { layers: 1, ..Encoder::BERT_BASE }.graph(),
        "resnet-18" => ResNet::RESNET_18.graph(),
        "resnet-50" => ResNet::RESNET_50.graph(),
        "mobilenet-v2" => mobilenet_v2(224),
        _ => return Err(USAGE.into()),
    }?;
    Ok(std::fs::write(path, graph.to_tosa())?)
}
