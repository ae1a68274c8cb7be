//! The weights of a model: their shapes, and their names in each format.

use crate::{Architecture, Config};

/// A matrix of weights. The number is the layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// A row for each token.
    Embedding,
    /// The projection to logits, which is the embedding if the two are tied.
    Head,
    /// Attention's queries.
    Query(usize),
    /// Attention's keys.
    Key(usize),
    /// Attention's values.
    Value(usize),
    /// The projection after attention.
    Output(usize),
    /// The feed-forward projection that goes through SiLU.
    Gate(usize),
    /// The feed-forward projection that the gate multiplies.
    Up(usize),
    /// The feed-forward projection back to the hidden size.
    Down(usize),
}

/// A vector of weights. The number is the layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VectorPart {
    /// The norm before the head.
    FinalNorm,
    /// The norm before attention.
    AttentionNorm(usize),
    /// The norm before the feed-forward block.
    FeedForwardNorm(usize),
    /// Qwen3's norm of one head's query.
    QueryNorm(usize),
    /// Qwen3's norm of one head's key.
    KeyNorm(usize),
    /// Qwen2's bias of the queries.
    QueryBias(usize),
    /// Qwen2's bias of the keys.
    KeyBias(usize),
    /// Qwen2's bias of the values.
    ValueBias(usize),
}

pub(crate) struct Names {
    pub folder: String,
    pub gguf: String,
}

impl Names {
    fn new(folder: &str, gguf: &str) -> Self {
        Self { folder: folder.into(), gguf: gguf.into() }
    }

    fn in_layer(layer: usize, folder: &str, gguf: &str, kind: &str) -> Self {
        Self {
            folder: format!("model.layers.{layer}.{folder}.{kind}"),
            gguf: format!("blk.{layer}.{gguf}.{kind}"),
        }
    }
}

impl Part {
    /// Every matrix of a model.
    pub fn all(config: &Config) -> impl Iterator<Item = Self> + use<> {
        use Part::*;
        let layer = |n| [Query(n), Key(n), Value(n), Output(n), Gate(n), Up(n), Down(n)];
        [Embedding, Head].into_iter().chain((0..config.layers).flat_map(layer))
    }

    /// Rows and columns.
    pub fn shape(self, config: &Config) -> [usize; 2] {
        let Config { hidden, intermediate, heads, kv_heads, head_size, vocabulary, .. } = *config;
        match self {
            Self::Embedding | Self::Head => [vocabulary, hidden],
            Self::Query(_) => [heads * head_size, hidden],
            Self::Key(_) | Self::Value(_) => [kv_heads * head_size, hidden],
            Self::Output(_) => [hidden, heads * head_size],
            Self::Gate(_) | Self::Up(_) => [intermediate, hidden],
            Self::Down(_) => [hidden, intermediate],
        }
    }

    pub(crate) fn names(self) -> Names {
        let (layer, folder, gguf) = match self {
            Self::Embedding => return Names::new("model.embed_tokens.weight", "token_embd.weight"),
            Self::Head => return Names::new("lm_head.weight", "output.weight"),
            Self::Query(n) => (n, "self_attn.q_proj", "attn_q"),
            Self::Key(n) => (n, "self_attn.k_proj", "attn_k"),
            Self::Value(n) => (n, "self_attn.v_proj", "attn_v"),
            Self::Output(n) => (n, "self_attn.o_proj", "attn_output"),
            Self::Gate(n) => (n, "mlp.gate_proj", "ffn_gate"),
            Self::Up(n) => (n, "mlp.up_proj", "ffn_up"),
            Self::Down(n) => (n, "mlp.down_proj", "ffn_down"),
        };
        Names::in_layer(layer, folder, gguf, "weight")
    }
}

impl VectorPart {
    /// Every vector that the architecture has, and its length.
    pub(crate) fn all(config: &Config) -> impl Iterator<Item = (Self, usize)> {
        use VectorPart::*;
        let norms = |n| [AttentionNorm(n), FeedForwardNorm(n), QueryNorm(n), KeyNorm(n)];
        let biases = |n| [QueryBias(n), KeyBias(n), ValueBias(n)];
        let layers = (0..config.layers).flat_map(move |n| norms(n).into_iter().chain(biases(n)));
        layers.chain([FinalNorm]).filter_map(|part| Some((part, part.len(config)?)))
    }

    /// `None` if the architecture has no such vector.
    pub(crate) fn len(self, config: &Config) -> Option<usize> {
        use {Architecture::*, VectorPart::*};
        match (self, config.architecture) {
            (FinalNorm | AttentionNorm(_) | FeedForwardNorm(_), _) => Some(config.hidden),
            (QueryNorm(_) | KeyNorm(_), Qwen3) => Some(config.head_size),
            (QueryBias(_), Qwen2) => Some(config.heads * config.head_size),
            (KeyBias(_) | ValueBias(_), Qwen2) => Some(config.kv_heads * config.head_size),
            _ => None,
        }
    }

    pub(crate) fn names(self) -> Names {
        let (layer, folder, gguf, kind) = match self {
            Self::FinalNorm => return Names::new("model.norm.weight", "output_norm.weight"),
            Self::AttentionNorm(n) => (n, "input_layernorm", "attn_norm", "weight"),
            Self::FeedForwardNorm(n) => (n, "post_attention_layernorm", "ffn_norm", "weight"),
            Self::QueryNorm(n) => (n, "self_attn.q_norm", "attn_q_norm", "weight"),
            Self::KeyNorm(n) => (n, "self_attn.k_norm", "attn_k_norm", "weight"),
            Self::QueryBias(n) => (n, "self_attn.q_proj", "attn_q", "bias"),
            Self::KeyBias(n) => (n, "self_attn.k_proj", "attn_k", "bias"),
            Self::ValueBias(n) => (n, "self_attn.v_proj", "attn_v", "bias"),
        };
        Names::in_layer(layer, folder, gguf, kind)
    }
}
