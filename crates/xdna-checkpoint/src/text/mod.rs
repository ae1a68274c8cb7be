//! From text to tokens, and back.

mod decoder;
mod sentence_piece;
mod spelling;
mod template;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

pub use decoder::Decoder;
pub(crate) use sentence_piece::SentencePiece;
pub(crate) use spelling::{BYTE_LETTERS, Spelling};
pub(crate) use template::Template;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, TokenizerImpl,
};

use crate::error::{Cause, InFile};
use crate::{Error, limits};

/// Naming the model spares the library a copy of the file, which it makes to find the model's type.
pub(crate) type Pipeline = TokenizerImpl<
    BPE,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

pub(crate) enum Encoder {
    Pipeline(Box<Pipeline>),
    SentencePiece(SentencePiece),
}

/// A turn of a chat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

/// A model's tokenizer and chat template. Special tokens that are spelt out in text count as such.
pub struct Tokenizer {
    pub(crate) path: PathBuf,
    pub(crate) encoder: Encoder,
    /// Tokens around a raw prompt that the encoder does not add itself.
    pub(crate) first: Option<u32>,
    pub(crate) last: Option<u32>,
    pub(crate) template: Option<Template>,
    pub(crate) stop_tokens: Vec<u32>,
    /// The bytes that each token shows.
    pub(crate) pieces: Arc<[Vec<u8>]>,
}

impl Tokenizer {
    /// A raw prompt, with BOS if the model adds one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.first.into_iter().chain(self.split(text, true)?).chain(self.last).collect())
    }

    /// A chat in the model's template, up to where the assistant's answer starts.
    pub fn chat(&self, messages: &[Message]) -> Result<Vec<u32>, Error> {
        let template = self.template.as_ref().ok_or_else(|| {
            Error::at(&self.path, "the model has no chat template; use --raw to continue a text")
        })?;
        self.split(&guarded(|| template.render(messages)).in_file(&self.path)?, false)
    }

    /// The ends of a text or a turn that the tokenizer's files name.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// Starts to turn tokens into text.
    pub fn decoder(&self) -> Decoder {
        Decoder::new(self.pieces.clone())
    }

    fn split(&self, text: &str, is_raw: bool) -> Result<Vec<u32>, Error> {
        if text.len() > limits::TEXT_BYTES {
            return Err(Error(format!("the prompt is longer than {} bytes", limits::TEXT_BYTES)));
        }
        match &self.encoder {
            Encoder::Pipeline(pipeline) => {
                let encode = || pipeline.encode_fast(text, is_raw).map_err(|e| e.to_string());
                Ok(guarded(encode).in_file(&self.path)?.get_ids().to_vec())
            }
            Encoder::SentencePiece(model) => Ok(model.encode(text)),
        }
    }
}

/// Runs a library on what a model's author wrote. The template engine recurses as deep as a
/// template nests, and a panic that our checks do not foresee becomes an error.
pub(crate) fn guarded<T: Send>(work: impl FnOnce() -> Result<T, Cause> + Send) -> Result<T, Cause> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, work);
        let result = worker.map_err(|error| format!("cannot start a thread: {error}"))?.join();
        result.map_err(|_| "the tokenizer or its chat template is malformed")?
    })
}
