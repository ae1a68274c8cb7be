//! A model's shape from GGUF's metadata. What is absent has llama.cpp's default.

use super::metadata::{Metadata, missing};
use crate::error::{Cause, ensure};
use crate::{Architecture, Config};

pub fn architecture(metadata: &Metadata) -> Result<Architecture, Cause> {
    let parts = metadata.size("split.count")?.unwrap_or(1);
    ensure!(parts <= 1, "this is one of {parts} parts; join them with `llama-gguf-split --merge`");
    let key = "general.architecture";
    Architecture::named(metadata.string(key)?.ok_or_else(|| missing(key))?)
}

pub fn read(metadata: &Metadata, vocabulary: usize) -> Result<Config, Cause> {
    let architecture = architecture(metadata)?;
    let key = |name: &str| format!("{}.{name}", architecture.name());
    let size = |name| metadata.size(&key(name));
    let number = |name| metadata.number(&key(name));
    let needed = |name| size(name)?.ok_or_else(|| missing(&key(name)));

    let (hidden, heads) = (needed("embedding_length")?, needed("attention.head_count")?);
    let head_size = size("attention.key_length")?.unwrap_or(hidden / heads.max(1));
    let epsilon = "attention.layer_norm_rms_epsilon";
    let mut config = Config {
        architecture,
        hidden,
        intermediate: needed("feed_forward_length")?,
        layers: needed("block_count")?,
        heads,
        kv_heads: size("attention.head_count_kv")?.unwrap_or(heads),
        head_size,
        vocabulary,
        context: needed("context_length")?,
        epsilon: number(epsilon)?.ok_or_else(|| missing(&key(epsilon)))? as f32,
        frequencies: Vec::new(),
        stop_tokens: stop_tokens(metadata)?,
    }
    .checked(number("rope.freq_base")?.unwrap_or(1e4))?;

    for (name, plain, feature) in [
        ("expert_count", 0.0, "a mixture of experts"),
        ("rope.dimension_count", head_size as f64, "partial rotary embedding"),
        ("attention.value_length", head_size as f64, "a size of values unlike that of keys"),
        ("rope.scaling.attn_factor", 1.0, "RoPE with a factor on attention"),
        ("attention.causal", 1.0, "attention that is not causal"),
    ] {
        let value = number(name)?.unwrap_or(plain);
        ensure!(value == plain, "{feature} is not supported ({} is {value})", key(name));
    }
    let window = size("attention.sliding_window")?.unwrap_or(0);
    ensure!(window == 0 || window >= config.context, "a sliding window is not supported");

    let factor = number("rope.scaling.factor")?.or(number("rope.scale_linear")?);
    match (metadata.string(&key("rope.scaling.type"))?.unwrap_or("linear"), factor) {
        ("none", _) | ("linear", None | Some(0.0)) => {}
        ("linear", Some(factor)) => config.slow_down(|_, _| factor)?,
        (other, _) => return Err(format!("RoPE scaling of the type {other:?} is not supported")),
    }
    Ok(config)
}

pub fn stop_tokens(metadata: &Metadata) -> Result<Vec<u32>, Cause> {
    let id = |name| metadata.size(&format!("tokenizer.ggml.{name}_token_id"));
    Ok([id("eos")?, id("eot")?, id("eom")?].into_iter().flatten().map(|id| id as u32).collect())
}
