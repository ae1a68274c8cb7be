use std::fs;

use half::bf16;
use serde_json::json;
use xdna_checkpoint::{Architecture, Checkpoint, Part, Rows, VectorPart};

use crate::folder_writer::Folder;
use crate::refused;

fn everything(checkpoint: &Checkpoint) -> Rows {
    let mut rows = Rows::default();
    for part in Part::all(checkpoint.config()) {
        let matrix = checkpoint.matrix(part, None).unwrap();
        matrix.read(0..matrix.rows(), &mut rows).unwrap();
    }
    rows
}

#[test]
fn each_architecture_has_its_own_parts() {
    for architecture in Architecture::ALL {
        let folder = Folder::new(architecture);
        let checkpoint = folder.open().unwrap();
        let has = |part| checkpoint.vector(part).unwrap().map(|vector| vector.len());
        assert_eq!(has(VectorPart::FinalNorm), Some(128));
        assert_eq!(
            has(VectorPart::KeyBias(1)),
            (architecture == Architecture::Qwen2).then_some(64)
        );
        assert_eq!(
            has(VectorPart::KeyNorm(1)),
            (architecture == Architecture::Qwen3).then_some(128)
        );
        let row = |part| checkpoint.matrix(part, None).unwrap().row(5).unwrap();
        assert_eq!(row(Part::Head) == row(Part::Embedding), architecture == Architecture::Llama);
        let stored =
            &folder.tensors()["model.layers.1.self_attn.k_proj.weight"].2[5 * 256..6 * 256];
        let stored = stored.as_chunks().0.iter().map(|&b| bf16::from_le_bytes(b).to_f32());
        assert_eq!(row(Part::Key(1)), stored.collect::<Vec<_>>());
    }
}

#[test]
fn parts_that_do_not_exist_are_errors() {
    let checkpoint = Folder::llama().open().unwrap();
    refused(checkpoint.matrix(Part::Up(2), None), "no Up(2) in 2 layers");
    refused(checkpoint.vector(VectorPart::AttentionNorm(2)), "no AttentionNorm(2)");
    for row in [256, usize::MAX] {
        refused(checkpoint.matrix(Part::Up(0), None).unwrap().row(row), "has 256 rows");
    }
}

#[test]
fn shards_give_the_same_weights() {
    let folder = Folder::llama();
    let whole = everything(&folder.open().unwrap());
    let mut first = folder.tensors();
    let second = first.split_off("model.layers.1");
    let folder = folder.safetensors("a", &first).safetensors("b", &second);
    let index = |folder: Folder, shard: &str| {
        folder.file("model.safetensors.index.json", json!({"weight_map": {"x": "a", "y": shard}}))
    };
    let mut folder = index(folder.without("model.safetensors"), "b");
    assert_eq!(everything(&folder.open().unwrap()), whole);
    let absolute = folder.path("b").display().to_string();
    for (shard, cause) in
        [("../b", "outside"), (&absolute, "outside"), ("c", "/c: No such"), ("a", "is missing")]
    {
        folder = index(folder, shard);
        refused(folder.open(), cause);
    }
}

#[test]
fn truncation_is_found_at_once() {
    let folder = Folder::llama();
    let file = fs::File::options().write(true).open(folder.path("model.safetensors")).unwrap();
    let matrix = folder.open().unwrap().matrix(Part::Up(0), None).unwrap();
    for len in [file.metadata().unwrap().len() - 1, 5000, 100, 7, 0] {
        file.set_len(len).unwrap();
        refused(folder.open(), "truncated");
    }
    refused(matrix.row(0), "truncated");
}

#[test]
fn options_that_would_be_wrong_are_refused_by_name() {
    let groups = json!({ "g": { "weights": { "type": "int", "num_bits": 4 } } });
    let packed = json!({ "quant_method": "compressed-tensors", "config_groups": groups });
    for (changes, cause) in [
        (json!({ "model_type": "gemma3" }), "config.json: the architecture \"gemma3\""),
        (json!({ "architectures": ["LlamaModel"] }), "LlamaModel"),
        (json!({ "hidden_act": "gelu" }), "gelu"),
        (json!({ "mlp_bias": true }), "mlp_bias"),
        (json!({ "attention_bias": true }), "attention_bias"),
        (json!({ "num_experts": 8 }), "mixture of experts"),
        (json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        (json!({ "rope_scaling": { "type": "yarn" } }), "yarn"),
        (json!({ "rope_parameters": { "rope_type": "linear", "factor": 0 } }), "scaled by 0"),
        (json!({ "layer_types": ["sliding_attention"] }), "sliding_attention"),
        (
            json!({ "use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1 }),
            "sliding",
        ),
        (json!({ "quantization_config": { "quant_method": "awq" } }), "awq"),
        (json!({ "quantization_config": packed }), "4 bits"),
        (json!({ "num_attention_heads": 0 }), "number of heads is 0"),
        (json!({ "num_key_value_heads": 3 }), "cannot share"),
        (json!({ "head_dim": 1u64 << 60 }), "size of a head"),
        (json!({ "hidden_size": -1 }), "hidden_size"),
        (json!({ "intermediate_size": 255 }), "not [255, 128]"),
        (json!({ "num_hidden_layers": 1 }), "model.layers.1"),
        (json!({ "tie_word_embeddings": false }), "lm_head.weight"),
    ] {
        refused(Folder::llama().config(changes).open(), cause);
    }
    let bias = "model.layers.0.self_attn.o_proj.bias";
    refused(Folder::llama().floats(bias, &[128], &[0.0; 128]).open(), bias);
    let unused =
        json!({ "use_sliding_window": false, "sliding_window": 8, "max_window_layers": 1 });
    assert!(Folder::new(Architecture::Qwen2).config(unused).open().is_ok());
}

#[test]
fn both_forms_of_rope_scaling_are_read() {
    let frequencies = |json| {
        Folder::new(Architecture::Qwen2).config(json).open().unwrap().config().frequencies.clone()
    };
    let plain = frequencies(json!({ "rope_theta": 65536 }));
    assert_eq!(plain, (0..16).map(|n| 0.5f64.powi(n)).collect::<Vec<_>>());
    let mut scaling = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 64,
    });
    let old = frequencies(json!({ "rope_theta": 65536, "rope_scaling": scaling }));
    scaling["rope_theta"] = 65536.into();
    assert_eq!(frequencies(json!({ "rope_parameters": scaling })), old);
    // Only the wavelengths 8 pi and 16 pi lie between 64 / 4 and 64.
    let factors: Vec<_> = plain.iter().zip(old).map(|(plain, scaled)| plain / scaled).collect();
    assert_eq!((&factors[..2], &factors[4..]), (&[1.0; 2][..], &[8.0; 12][..]));
    assert!((factors[2] - 1.736).abs() < 1e-3 && (factors[3] - 4.885).abs() < 1e-3, "{factors:?}");
}

#[test]
fn stop_tokens_come_from_both_files() {
    let folder =
        Folder::llama().file("generation_config.json", json!({"eos_token_id": [300, 7, 999]}));
    assert_eq!(folder.open().unwrap().config().stop_tokens, [7, 300]);
}

#[test]
fn what_is_no_model_is_named() {
    let folder = Folder::llama();
    refused(Checkpoint::open(&folder.path("absent")), "absent: no such file or folder");
    refused(Checkpoint::open(&folder.path("model.safetensors")), "give the model's folder");
    let folder = folder.file("model.safetensors", "version https");
    refused(folder.open(), "Git LFS");
    let folder = folder.without("model.safetensors");
    refused(folder.open(), "no model.safetensors");
    refused(folder.without("config.json").open(), "no config.json");
}
