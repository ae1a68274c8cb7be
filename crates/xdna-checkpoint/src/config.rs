//! A model's shape, whichever format stated it.

use crate::error::{Cause, ensure};
use crate::limits;

/// A family of decoders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// Llama, and models of its form such as SmolLM2.
    Llama,
    /// Llama with biases on queries, keys and values.
    Qwen2,
    /// Llama with a norm on each head's query and key.
    Qwen3,
}

impl Architecture {
    /// Every architecture.
    pub const ALL: [Self; 3] = [Self::Llama, Self::Qwen2, Self::Qwen3];

    /// The name that both Hugging Face and GGUF use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Llama => "llama",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
        }
    }

    pub(crate) fn named(name: &str) -> Result<Self, Cause> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| {
            format!("the architecture {name:?} is not supported; llama, qwen2 and qwen3 are")
        })
    }
}

/// A model's shape and constants. Every size is at least 1, and within [`limits`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The family.
    pub architecture: Architecture,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width inside a feed-forward block.
    pub intermediate: usize,
    /// Decoder layers.
    pub layers: usize,
    /// Heads of queries; a multiple of `kv_heads`.
    pub heads: usize,
    /// Heads of keys and values.
    pub kv_heads: usize,
    /// The width of a head; even.
    pub head_size: usize,
    /// Rows of the embedding.
    pub vocabulary: usize,
    /// The most positions that the model was trained for.
    pub context: usize,
    /// What RMS norms add to the mean square.
    pub epsilon: f32,
    /// RoPE's `head_size / 2` inverse frequencies, with any scaling applied.
    pub frequencies: Vec<f64>,
    /// Tokens that end a text.
    pub stop_tokens: Vec<u32>,
}

impl Config {
    /// Checks the sizes, and then fills in the frequencies of plain RoPE.
    pub(crate) fn checked(mut self, rope_base: f64) -> Result<Self, Cause> {
        let Self { heads, kv_heads, head_size, epsilon, .. } = self;
        for (name, size, limit) in [
            ("hidden size", self.hidden, limits::WIDTH),
            ("intermediate size", self.intermediate, limits::WIDTH),
            ("number of layers", self.layers, limits::LAYERS),
            ("number of heads", heads, limits::WIDTH),
            ("number of key and value heads", kv_heads, heads),
            ("size of a head", head_size, limits::HEAD_SIZE),
            ("width of all heads", heads.saturating_mul(head_size), limits::WIDTH),
            ("size of the vocabulary", self.vocabulary, limits::VOCABULARY),
            ("context length", self.context, limits::CONTEXT),
        ] {
            ensure!((1..=limit).contains(&size), "the {name} is {size}, and must be 1 to {limit}");
        }
        ensure!(heads % kv_heads == 0, "{heads} heads cannot share {kv_heads} key and value heads");
        ensure!(head_size % 2 == 0, "the size of a head is {head_size}, and must be even");
        ensure!((0.0..=1.0).contains(&epsilon), "epsilon is {epsilon}, and must be 0 to 1");
        ensure!(rope_base >= 1.0 && rope_base.is_finite(), "RoPE's base cannot be {rope_base}");
        let frequency = |pair| rope_base.powf(-2.0 * pair as f64 / head_size as f64);
        self.frequencies = (0..head_size / 2).map(frequency).collect();
        self.stop_tokens.retain(|&token| (token as usize) < self.vocabulary);
        self.stop_tokens.sort_unstable();
        self.stop_tokens.dedup();
        Ok(self)
    }

    /// Divides each frequency by `factor(index, frequency)`.
    pub(crate) fn slow_down(&mut self, factor: impl Fn(usize, f64) -> f64) -> Result<(), Cause> {
        for (index, frequency) in self.frequencies.iter_mut().enumerate() {
            let factor = factor(index, *frequency);
            *frequency /= factor;
            ensure!(frequency.is_normal() && factor > 0.0, "RoPE cannot be scaled by {factor}");
        }
        Ok(())
    }
}
