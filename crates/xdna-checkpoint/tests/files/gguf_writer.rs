//! Writes GGUF files of a few kilobytes.

use std::collections::BTreeMap;

pub const HIDDEN: usize = 256;
pub const TOKENS: usize = 16;

/// GGML's number for each type, and its bytes for a row of [`HIDDEN`] weights.
pub const TYPES: [(u32, usize); 11] = [
    (0, 1024),
    (1, 512),
    (30, 512),
    (2, 144),
    (3, 160),
    (6, 176),
    (7, 192),
    (8, 272),
    (12, 144),
    (13, 176),
    (14, 210),
];

#[derive(Clone, Default)]
pub struct Gguf {
    /// Each value, after its type.
    pub keys: BTreeMap<String, Vec<u8>>,
    /// Each tensor's shape, type and data.
    pub tensors: BTreeMap<String, (Vec<usize>, u32, Vec<u8>)>,
}

fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

impl Gguf {
    fn key(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        self.keys.insert(key.into(), [&kind.to_le_bytes(), value].concat());
        self
    }

    pub fn array(self, key: &str, kind: u32, count: usize, items: &[u8]) -> Self {
        self.key(key, 9, &[&kind.to_le_bytes()[..], &(count as u64).to_le_bytes(), items].concat())
    }

    pub fn number(self, key: &str, value: u32) -> Self {
        self.key(key, 4, &value.to_le_bytes())
    }

    pub fn float(self, key: &str, value: f32) -> Self {
        self.key(key, 6, &value.to_le_bytes())
    }

    pub fn string(self, key: &str, value: &str) -> Self {
        self.key(key, 8, &counted(value))
    }

    pub fn strings(self, key: &str, values: &[&str]) -> Self {
        let items: Vec<_> = values.iter().flat_map(|value| counted(value)).collect();
        self.array(key, 8, values.len(), &items)
    }

    pub fn without(mut self, name: &str) -> Self {
        assert!(self.keys.remove(name).is_some() || self.tensors.remove(name).is_some());
        self
    }

    pub fn tensor(mut self, name: &str, shape: &[usize], kind: u32, data: Vec<u8>) -> Self {
        self.tensors.insert(name.into(), (shape.into(), kind, data));
        self
    }

    /// One layer with one head of 4, all zero, and no tokenizer.
    pub fn model(architecture: &str) -> Self {
        let mut file = Self::default()
            .string("general.architecture", architecture)
            .float(&format!("{architecture}.attention.layer_norm_rms_epsilon"), 1e-5);
        for (key, value) in [
            ("embedding_length", HIDDEN as u32),
            ("feed_forward_length", 1),
            ("block_count", 1),
            ("attention.head_count", 1),
            ("attention.key_length", 4),
            ("context_length", 64),
        ] {
            file = file.number(&format!("{architecture}.{key}"), value);
        }
        let mut halves = vec![
            ("output_norm.weight", vec![HIDDEN]),
            ("blk.0.attn_norm.weight", vec![HIDDEN]),
            ("blk.0.ffn_norm.weight", vec![HIDDEN]),
            ("blk.0.attn_output.weight", vec![HIDDEN, 4]),
            ("blk.0.ffn_down.weight", vec![HIDDEN, 1]),
        ];
        let extra: &[&str] = match architecture {
            "qwen2" => &["blk.0.attn_q.bias", "blk.0.attn_k.bias", "blk.0.attn_v.bias"],
            "qwen3" => &["blk.0.attn_q_norm.weight", "blk.0.attn_k_norm.weight"],
            _ => &[],
        };
        halves.extend(extra.iter().map(|&name| (name, vec![4])));
        for (name, shape) in halves {
            file = file.tensor(name, &shape, 1, vec![0; 2 * shape.iter().product::<usize>()]);
        }
        for (name, rows) in [
            ("token_embd", TOKENS),
            ("blk.0.attn_q", 4),
            ("blk.0.attn_k", 4),
            ("blk.0.attn_v", 4),
            ("blk.0.ffn_gate", 1),
            ("blk.0.ffn_up", 1),
        ] {
            file = file.tensor(&format!("{name}.weight"), &[rows, HIDDEN], 2, vec![0; rows * 144]);
        }
        file
    }

    /// The first three tokens are special.
    fn vocabulary(self, model: &str, tokens: &str) -> Self {
        let tokens: Vec<_> =
            ["<unk>", "<s>", "</s>"].into_iter().chain(tokens.split(' ')).collect();
        let kinds: Vec<u8> = (0..tokens.len()).map(|id| if id < 3 { 3 } else { 1 }).collect();
        let template =
            "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}";
        self.string("tokenizer.ggml.model", model)
            .strings("tokenizer.ggml.tokens", &tokens)
            .array("tokenizer.ggml.token_type", 0, kinds.len(), &kinds)
            .number("tokenizer.ggml.bos_token_id", 1)
            .number("tokenizer.ggml.eos_token_id", 2)
            .string("tokenizer.chat_template", template)
    }

    pub fn byte_level(self, pre: &str) -> Self {
        self.vocabulary("gpt2", "a b Ġ 1 ab Ġab 11 1111 ba Ã © . .a")
            .strings("tokenizer.ggml.merges", &["a b", "Ġ ab", "1 1", "11 11", ". a"])
            .string("tokenizer.ggml.pre", pre)
    }

    pub fn sentence_piece(self) -> Self {
        let scores = [0, 0, 0, 0, 0, 0, -2, -1, -3, -4, 0, 0].map(|s| (s as f32).to_le_bytes());
        self.vocabulary("llama", "a b ▁ ab ba ▁a ▁▁ <0xC3> <0xA9>").array(
            "tokenizer.ggml.scores",
            6,
            scores.len(),
            scores.as_flattened(),
        )
    }

    pub fn bytes(&self) -> Vec<u8> {
        let counts = [self.tensors.len(), self.keys.len()].map(|n| (n as u64).to_le_bytes());
        let (mut header, mut data) = ([b"GGUF\x03\0\0\0", counts.as_flattened()].concat(), vec![]);
        for (key, value) in &self.keys {
            header.extend([&counted(key)[..], value].concat());
        }
        for (name, (shape, kind, bytes)) in &self.tensors {
            data.resize(data.len().next_multiple_of(32), 0);
            header.extend(counted(name));
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            header.extend(kind.to_le_bytes());
            header.extend((data.len() as u64).to_le_bytes());
            data.extend(bytes);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        [header, data].concat()
    }
}

/// A valid file for each type, which between them have every architecture and tokenizer.
pub fn samples() -> Vec<Gguf> {
    let mut random = fastrand::Rng::with_seed(0);
    let sample = |(index, (kind, bytes)): (usize, (u32, usize))| {
        let data = (0..bytes).map(|_| random.u8(..)).collect();
        let file = Gguf::model(["llama", "qwen2", "qwen3"][index % 3]);
        let file = file.tensor("blk.0.ffn_up.weight", &[1, HIDDEN], kind, data);
        match ["smollm", "llama-bpe", "qwen2", "gpt-2", "default"].get(index) {
            Some(pre) => file.byte_level(pre),
            None => file.sentence_piece().tensor("rope_freqs.weight", &[2], 1, vec![0x40; 4]),
        }
    };
    TYPES.into_iter().enumerate().map(sample).collect()
}
