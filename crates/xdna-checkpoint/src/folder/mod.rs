//! A Hugging Face folder.

mod cache;
pub mod config;
mod fp8;
mod safetensors;
mod tokenizer;

use std::collections::HashMap;
use std::path::Path;

pub use cache::cached;
use serde_json::Value;
pub use tokenizer::tokenizer;

use crate::error::InFile;
use crate::source::read_json;
use crate::{Checkpoint, Error, Matrix, Part, VectorPart};

/// Ends of the names of tensors that are derived, or only serve to narrow activations.
const HARMLESS: [&str; 7] = [
    ".inv_freq",
    ".input_scale",
    ".input_scale_ub",
    ".output_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
];

pub fn open(folder: &Path) -> Result<Checkpoint, Error> {
    let path = folder.join("config.json");
    let json: Value = read_json(&path)?.ok_or_else(|| {
        Error::at(folder, "there is no config.json; for GGUF, give the file and not its folder")
    })?;
    let generation: Value = read_json(&folder.join("generation_config.json"))?.unwrap_or_default();
    let config = config::read(&json, &generation).in_file(&path)?;
    let scheme = fp8::Scheme::read(&json["quantization_config"]).in_file(&path)?;
    let mut tensors = safetensors::read(folder)?;

    let is_tied = json["tie_word_embeddings"] == true;
    let mut matrices = HashMap::<Part, Matrix>::new();
    for part in Part::all(&config) {
        let name = part.names().folder;
        let matrix = if part == Part::Head && is_tied && tensors.get(&name).is_none() {
            matrices[&Part::Embedding].clone()
        } else {
            let tensor = tensors.take(&name, &part.shape(&config))?;
            let scales = scheme.scales(&tensor, &mut tensors)?;
            Matrix::new(tensor, scales, None)
        };
        matrices.insert(part, matrix);
    }
    let vectors = VectorPart::all(&config)
        .map(|(part, len)| Ok((part, tensors.take_vector(&part.names().folder, len)?)))
        .collect::<Result<_, Error>>()?;
    tensors.finish(|name| HARMLESS.iter().any(|end| name.ends_with(end)))?;
    Ok(Checkpoint { path: folder.into(), config, matrices, vectors, metadata: None })
}
