//! A model's shape from `config.json`. What is absent has the default of transformers.

use std::f64::consts::TAU;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Cause, ensure};
use crate::{Architecture, Config};

pub fn optional<'a, T: Deserialize<'a>>(json: &'a Value, key: &str) -> Result<Option<T>, Cause> {
    Option::deserialize(&json[key]).map_err(|error| format!("{key}: {error}"))
}

pub fn needed<'a, T: Deserialize<'a>>(json: &'a Value, key: &str) -> Result<T, Cause> {
    optional(json, key)?.ok_or_else(|| format!("{key} is missing"))
}

pub fn read(json: &Value, generation: &Value) -> Result<Config, Cause> {
    let architecture = Architecture::named(needed(json, "model_type")?)?;
    let hidden: usize = needed(json, "hidden_size")?;
    let heads: usize = needed(json, "num_attention_heads")?;
    let (head_size, context) = match architecture {
        Architecture::Llama => (hidden / heads.max(1), 2048),
        Architecture::Qwen2 => (hidden / heads.max(1), 32768),
        Architecture::Qwen3 => (128, 32768),
    };
    let rope = match &json["rope_scaling"] {
        Value::Null => &json["rope_parameters"],
        scaling => scaling,
    };
    let base = optional(rope, "rope_theta")?.or(optional(&json["rope_parameters"], "rope_theta")?);
    let mut config = Config {
        architecture,
        hidden,
        intermediate: needed(json, "intermediate_size")?,
        layers: needed(json, "num_hidden_layers")?,
        heads,
        kv_heads: optional(json, "num_key_value_heads")?.unwrap_or(heads),
        head_size: optional(json, "head_dim")?.unwrap_or(head_size),
        vocabulary: needed(json, "vocab_size")?,
        context: optional(json, "max_position_embeddings")?.unwrap_or(context),
        epsilon: optional(json, "rms_norm_eps")?.unwrap_or(1e-6),
        frequencies: Vec::new(),
        stop_tokens: [json, generation].into_iter().flat_map(stop_tokens).collect(),
    }
    .checked(base.or(optional(json, "rope_theta")?).unwrap_or(1e4))?;
    refuse_options(json, &config)?;
    for holder in [json, rope] {
        let share = optional(holder, "partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(share == 1.0, "a partial_rotary_factor of {share} is not supported");
    }
    scale_rope(rope, &mut config)?;
    Ok(config)
}

fn stop_tokens(json: &Value) -> impl Iterator<Item = u32> {
    let ids = &json["eos_token_id"];
    let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok())
}

fn refuse_options(json: &Value, config: &Config) -> Result<(), Cause> {
    for class in optional::<Vec<&str>>(json, "architectures")?.unwrap_or_default() {
        let expected = format!("{:?}ForCausalLM", config.architecture);
        ensure!(class.eq_ignore_ascii_case(&expected), "the class {class:?} is not supported");
    }
    let activation = optional(json, "hidden_act")?.unwrap_or("silu");
    ensure!(
        matches!(activation, "silu" | "swish"),
        "the activation {activation:?} is not supported"
    );
    // Qwen2 has its three biases whatever the file says.
    let has_bias = config.architecture != Architecture::Qwen2 && json["attention_bias"] == true;
    ensure!(!has_bias, "attention_bias is not supported");
    for key in ["mlp_bias", "rope_interleaved"] {
        ensure!(json[key] != true, "{key} is not supported");
    }
    for key in ["num_experts", "num_local_experts"] {
        let experts = optional(json, key)?.unwrap_or(0);
        ensure!(experts == 0, "a mixture of experts is not supported ({key} is {experts})");
    }
    match optional::<Vec<&str>>(json, "layer_types")? {
        Some(kinds) => kinds.into_iter().try_for_each(|kind| {
            ensure!(kind == "full_attention", "layers of the type {kind:?} are not supported");
            Ok(())
        }),
        None => {
            let window = optional(json, "sliding_window")?.unwrap_or(4096);
            let slides = json["use_sliding_window"] == true
                && json.get("sliding_window") != Some(&Value::Null)
                && window < config.context
                && optional(json, "max_window_layers")?.unwrap_or(28) < config.layers;
            ensure!(!slides, "a sliding window is not supported (use_sliding_window is true)");
            Ok(())
        }
    }
}

fn scale_rope(rope: &Value, config: &mut Config) -> Result<(), Cause> {
    let is_flat =
        rope.as_object().map_or(rope.is_null(), |map| !map.values().any(Value::is_object));
    ensure!(is_flat, "RoPE's parameters must be one set for all layers");
    match optional(rope, "rope_type")?.or(optional(rope, "type")?).unwrap_or("default") {
        "default" => Ok(()),
        "linear" => {
            let factor = needed(rope, "factor")?;
            config.slow_down(|_, _| factor)
        }
        "llama3" => {
            let factor: f64 = needed(rope, "factor")?;
            let low: f64 = needed(rope, "low_freq_factor")?;
            let high: f64 = needed(rope, "high_freq_factor")?;
            let original: f64 = needed(rope, "original_max_position_embeddings")?;
            ensure!(low <= high, "low_freq_factor is above high_freq_factor");
            config.slow_down(|_, frequency| {
                let turns = original * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                1.0 / ((1.0 - kept) / factor + kept)
            })
        }
        other => Err(format!("RoPE scaling of the type {other:?} is not supported")),
    }
}
