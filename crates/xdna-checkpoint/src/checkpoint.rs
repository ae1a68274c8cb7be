use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::InFile;
use crate::source::Source;
use crate::weights::Tensor;
use crate::{Config, Error, Matrix, Part, Quantize, Tokenizer, VectorPart, folder, gguf};

/// A model whose headers have been read and checked. Its weights stay in their files.
pub struct Checkpoint {
    pub(crate) path: PathBuf,
    pub(crate) config: Config,
    pub(crate) matrices: HashMap<Part, Matrix>,
    pub(crate) vectors: HashMap<VectorPart, Tensor>,
    /// Only a GGUF file has this. A folder's tokenizer has files of its own.
    pub(crate) metadata: Option<gguf::Metadata>,
}

impl Checkpoint {
    /// Opens a Hugging Face folder, a name such as `org/model` in the local Hugging Face cache, or
    /// a GGUF file. It never downloads.
    ///
    /// Every tensor that the model needs must have the right shape, and lie inside its file.
    pub fn open(model: &Path) -> Result<Self, Error> {
        if model.is_dir() {
            folder::open(model)
        } else if model.try_exists().in_file(model)? {
            gguf::open(Source::open(model)?)
        } else {
            folder::open(&folder::cached(model)?)
        }
    }

    /// Whether a user who gives this path means a language model, rather than some other file.
    pub fn is_named_by(model: &Path) -> bool {
        let mut magic = [0; 4];
        // Only a plain file can be read twice.
        let is_gguf = model.is_file()
            && File::open(model).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok());
        is_gguf && magic == *b"GGUF"
            || model.join("config.json").exists()
            || !model.exists() && folder::cached(model).is_ok()
    }

    /// The GGUF file, or the model's files in its folder, which no output should replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let Ok(entries) = self.path.read_dir() else { return vec![self.path.clone()] };
        let is_own = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.contains(".safetensors")
                || ["config", "token", "chat_template"].iter().any(|word| name.contains(word))
        };
        entries.flatten().map(|entry| entry.path()).filter(is_own).collect()
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A matrix, which `quantize` narrows as it is read. [`Part::Embedding`] is never narrowed.
    ///
    /// A matrix that is stored narrow cannot be quantised again, except that [`Quantize::Fp8`]
    /// leaves FP8 as it is.
    pub fn matrix(&self, part: Part, quantize: Option<Quantize>) -> Result<Matrix, Error> {
        let matrix = self.matrices.get(&part).ok_or_else(|| self.lacks(part))?.clone();
        match quantize {
            Some(quantize) if part != Part::Embedding => matrix.quantized(quantize),
            _ => Ok(matrix),
        }
    }

    /// A vector, or `None` if the architecture has no such vector.
    pub fn vector(&self, part: VectorPart) -> Result<Option<Vec<f32>>, Error> {
        if part.len(&self.config).is_none() {
            return Ok(None);
        }
        self.vectors.get(&part).ok_or_else(|| self.lacks(part))?.floats().map(Some)
    }

    /// Builds the tokenizer. A model that has none can still run from token ids.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        match &self.metadata {
            Some(metadata) => gguf::tokenizer(metadata, &self.path).in_file(&self.path),
            None => folder::tokenizer(&self.path),
        }
    }

    fn lacks(&self, part: impl std::fmt::Debug) -> Error {
        Error::at(&self.path, format!("there is no {part:?} in {} layers", self.config.layers))
    }
}

/// Takes a GGUF file in memory through everything that reads one, for the fuzzer.
pub fn check_gguf(bytes: &[u8]) -> Result<(), Error> {
    let checkpoint = gguf::open(Source::memory(bytes.to_vec()))?;
    for part in Part::all(checkpoint.config()) {
        for quantize in [None].into_iter().chain(Quantize::ALL.map(Some)) {
            if let Ok(matrix) = checkpoint.matrix(part, quantize) {
                match matrix.row(matrix.rows() - 1) {
                    Ok(row) => assert_eq!(row.len(), matrix.columns()),
                    Err(error) => assert!(quantize.is_some(), "{error}"),
                }
            }
        }
    }
    for (part, _) in VectorPart::all(checkpoint.config()) {
        checkpoint.vector(part)?;
    }
    let tokenizer = checkpoint.tokenizer()?;
    let text = "It's  12 ab é\n<s>";
    let mut decoder = tokenizer.decoder();
    for token in tokenizer.encode(text)?.into_iter().chain(0..64) {
        decoder.push(token);
    }
    decoder.finish();
    tokenizer.chat(&[crate::Message { role: "user".into(), content: text.into() }]).map(drop)
}
