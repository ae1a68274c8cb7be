use xdna_checkpoint::{Part, check_gguf};

use crate::gguf_writer::{Gguf, HIDDEN, samples};
use crate::{open, refused};

fn floats(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

#[test]
fn only_llamas_queries_and_keys_are_put_back_in_order() {
    for (architecture, name, part, order) in [
        ("llama", "q", Part::Query(0), [0.0, 2.0, 1.0, 3.0]),
        ("llama", "k", Part::Key(0), [0.0, 2.0, 1.0, 3.0]),
        ("llama", "v", Part::Value(0), [0.0, 1.0, 2.0, 3.0]),
        ("qwen3", "q", Part::Query(0), [0.0, 1.0, 2.0, 3.0]),
    ] {
        let data = floats((0..4 * HIDDEN).map(|at| (at / HIDDEN) as f32));
        let name = format!("blk.0.attn_{name}.weight");
        let file = Gguf::model(architecture).tensor(&name, &[4, HIDDEN], 0, data);
        let matrix = open(&file).unwrap().matrix(part, None).unwrap();
        assert_eq!([0, 1, 2, 3].map(|row| matrix.row(row).unwrap()[9]), order);
    }
}

#[test]
fn rope_is_scaled_by_both_its_tensor_and_its_key() {
    let file = Gguf::model("llama")
        .float("llama.rope.freq_base", 16.0)
        .float("llama.rope.scaling.factor", 2.0)
        .tensor("rope_freqs.weight", &[2], 0, floats([1.0, 8.0]));
    assert_eq!(open(&file).unwrap().config().frequencies, [0.5, 1.0 / 64.0]);
}

#[test]
fn what_would_be_wrong_is_refused_by_name() {
    let llama = || Gguf::model("llama");
    for (file, cause) in [
        (Gguf::model("phi3"), "phi3"),
        (llama().number("llama.expert_count", 8), "mixture of experts"),
        (llama().number("llama.rope.dimension_count", 2), "partial rotary"),
        (llama().number("llama.attention.sliding_window", 8), "sliding window"),
        (llama().string("llama.rope.scaling.type", "yarn"), "yarn"),
        (llama().number("split.count", 3), "one of 3 parts"),
        (llama().number("general.alignment", 0), "alignment"),
        (llama().number("llama.block_count", u32::MAX), "number of layers"),
        (llama().string("llama.block_count", "1"), "must be one number"),
        (llama().without("llama.context_length"), "no llama.context_length"),
        (llama().without("blk.0.ffn_up.weight"), "\"blk.0.ffn_up.weight\" is missing"),
        (llama().array("huge", 12, usize::MAX, &[]), "truncated"),
        (llama().array("huge", 8, usize::MAX, &[]), "truncated"),
        (llama().tensor("blk.0.attn_output.bias", &[1], 0, vec![0; 4]), "attn_output.bias"),
        (llama().tensor("output.weight", &[1, 256], 11, vec![]), "Q3_K"),
        (llama().tensor("output.weight", &[1, 256], 39, vec![]), "MXFP4"),
        (llama().tensor("output.weight", &[32, 1], 2, vec![0; 18]), "cannot have the shape"),
        (llama().tensor("output.weight", &[1 << 40, 1 << 40], 0, vec![]), "cannot have the shape"),
        (llama().tensor("output.weight", &[16, 256], 2, vec![]), "overlaps"),
        (llama().tensor("output_norm.weight", &[256], 2, vec![0; 144]), "must be F32"),
    ] {
        refused(open(&file), cause);
    }
}

#[test]
fn every_truncation_is_refused() {
    let bytes = samples()[0].bytes();
    for len in 4..bytes.len() {
        refused(check_gguf(&bytes[..len]), "truncated");
    }
}

#[test]
fn damaged_headers_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for bytes in samples().iter().map(Gguf::bytes) {
        check_gguf(&bytes).unwrap();
        let accepted = (0..200).filter(|_| {
            let mut bytes = bytes.clone();
            bytes[random.usize(..1600)] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
            check_gguf(&bytes).is_ok()
        });
        assert!((1..200).contains(&accepted.count()));
    }
}
