//! Writes a tiny model with random weights, for tests.

use std::path::Path;
use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::text::BYTE_LETTERS;
use crate::weights::floats::to_bf16;
use crate::{Architecture, Config, Part, VectorPart, folder};

const SPECIAL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const CHAT_ML: &str = "{% for message in messages %}\
    <|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Writes a Hugging Face folder in BF16. Its 301 tokens are the 256 bytes in order, 42 pairs of
/// letters, `<|endoftext|>`, `<|im_start|>` and `<|im_end|>`. Only Llama's head is tied, and only
/// Qwen2's heads are shorter than those of published models.
pub fn write(folder: &Path, architecture: Architecture, seed: u64) -> io::Result<()> {
    let (tokenizer, vocabulary) = tokenizer();
    let is_tied = architecture == Architecture::Llama;
    let head_size = [64, 32, 128][architecture as usize];
    let json = json!({
        "architectures": [format!("{architecture:?}ForCausalLM")],
        "model_type": architecture.name(),
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": head_size,
        "vocab_size": vocabulary,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "tie_word_embeddings": is_tied,
        "eos_token_id": vocabulary - 1,
    });
    let config = folder::config::read(&json, &Value::Null).map_err(io::Error::other)?;
    let settings = json!({ "eos_token": SPECIAL[2], "chat_template": CHAT_ML });
    fs::create_dir_all(folder)?;
    for (name, json) in [("config", json), ("tokenizer", tokenizer), ("tokenizer_config", settings)]
    {
        fs::write(folder.join(name).with_extension("json"), json.to_string())?;
    }
    fs::write(folder.join("model.safetensors"), weights(&config, is_tied, seed))
}

fn weights(config: &Config, is_tied: bool, seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut header, mut data) = (Map::new(), Vec::new());
    let mut add = |name: String, shape: &[usize], middle: f32, reach: f32| {
        let start = data.len();
        for _ in 0..shape.iter().product() {
            data.extend(to_bf16(middle + reach * (2.0 * random.f32() - 1.0)).to_le_bytes());
        }
        let entry = json!({ "dtype": "BF16", "shape": shape, "data_offsets": [start, data.len()] });
        header.insert(name, entry);
    };
    for part in Part::all(config).filter(|&part| part != Part::Head || !is_tied) {
        // Each product keeps the variance of its input.
        let shape = part.shape(config);
        add(part.names().folder, &shape, 0.0, (3.0 / shape[1] as f32).sqrt());
    }
    for (part, len) in VectorPart::all(config) {
        let name = part.names().folder;
        let middle = if name.ends_with(".bias") { 0.0 } else { 1.0 };
        add(name, &[len], middle, 0.5);
    }
    let header = Value::Object(header).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// `tokenizer.json`, and how many tokens it has.
fn tokenizer() -> (Value, usize) {
    let pairs = "Ġthnsrl".chars().flat_map(|left| "aeiouy".chars().map(move |right| [left, right]));
    let merges: Vec<_> = pairs.collect();
    let tokens =
        BYTE_LETTERS.iter().map(char::to_string).chain(merges.iter().map(String::from_iter));
    let vocabulary: Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
    let added = SPECIAL.iter().zip(vocabulary.len()..).map(|(content, id)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    let json = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": merges },
    });
    (json, vocabulary.len() + SPECIAL.len())
}
