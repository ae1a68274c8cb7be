//! GGUF, the single file of llama.cpp.

mod config;
mod header;
mod metadata;
mod tokenizer;

use std::collections::HashMap;
use std::sync::Arc;

pub use metadata::Metadata;
pub use tokenizer::tokenizer;

use crate::error::InFile;
use crate::source::Source;
use crate::{Architecture, Checkpoint, Error, Matrix, Part, VectorPart};

const ROPE_FACTORS: &str = "rope_freqs.weight";

pub fn open(source: Source) -> Result<Checkpoint, Error> {
    let source = Arc::new(source);
    let path = &source.path;
    let header = header::Header::read(&source).in_file(path)?;
    // A foreign architecture is a better reason to give than one of its tensors.
    config::architecture(&header.metadata).in_file(path)?;
    let mut tensors = header.tensors(&source)?;

    let name = Part::Embedding.names().gguf;
    let embedding = tensors.get(&name).ok_or_else(|| tensors.missing(&name))?;
    let vocabulary = embedding.shape.first().copied().unwrap_or(0);
    let mut config = config::read(&header.metadata, vocabulary).in_file(path)?;
    if tensors.get(ROPE_FACTORS).is_some() {
        let factors = tensors.take_vector(ROPE_FACTORS, config.head_size / 2)?.floats()?;
        config.slow_down(|index, _| factors[index].into()).in_file(path)?;
    }

    let mut matrices = HashMap::<Part, Matrix>::new();
    for part in Part::all(&config) {
        let name = part.names().gguf;
        let matrix = if part == Part::Head && tensors.get(&name).is_none() {
            matrices[&Part::Embedding].clone()
        } else {
            // For Llama, GGML's RoPE pairs neighbours, and the converter moves rows to suit it.
            let is_moved = config.architecture == Architecture::Llama
                && matches!(part, Part::Query(_) | Part::Key(_));
            let tensor = tensors.take(&name, &part.shape(&config))?;
            Matrix::new(tensor, None, is_moved.then_some(config.head_size))
        };
        matrices.insert(part, matrix);
    }
    let vectors = VectorPart::all(&config)
        .map(|(part, len)| Ok((part, tensors.take_vector(&part.names().gguf, len)?)))
        .collect::<Result<_, Error>>()?;
    tensors.finish(|_| false)?;
    Ok(Checkpoint {
        path: path.clone(),
        config,
        matrices,
        vectors,
        metadata: Some(header.metadata),
    })
}
