//! A folder's tokenizer, from `tokenizer.json` and the files beside it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::DecoderWrapper;

use crate::error::{Cause, InFile, ensure};
use crate::source::{read_json, read_text};
use crate::text::{Encoder, Pipeline, Spelling, Template, guarded};
use crate::{Error, Tokenizer, limits};

pub fn tokenizer(folder: &Path) -> Result<Tokenizer, Error> {
    let path = folder.join("tokenizer.json");
    let text = read_text(&path)?.ok_or_else(|| {
        Error::at(folder, "the model has no tokenizer: tokenizer.json is missing")
    })?;
    let pipeline = guarded(|| parse(&text)).in_file(&path)?;
    let pieces = pieces(&pipeline).in_file(&path)?;

    let json = |name| read_json::<Value>(&folder.join(name)).map(Option::unwrap_or_default);
    let (settings, map) = (json("tokenizer_config.json")?, json("special_tokens_map.json")?);
    let token = |name: &str| {
        let mut places = [&settings[name], &map[name]].into_iter();
        places.find_map(|token| token.as_str().or(token["content"].as_str()))
    };
    let stops = ["eos_token", "eot_token"].into_iter();
    let stop_tokens = stops.filter_map(|name| pipeline.token_to_id(token(name)?)).collect();
    let tokens = ["bos_token", "eos_token", "unk_token", "pad_token"]
        .into_iter()
        .filter_map(|name| Some((name, token(name)?.to_owned())))
        .collect();
    let source = read_text(&folder.join("chat_template.jinja"))?;
    let source = source.or_else(|| Some(default_template(&settings["chat_template"])?.into()));
    Ok(Tokenizer {
        path: folder.into(),
        encoder: Encoder::Pipeline(Box::new(pipeline)),
        first: None,
        last: None,
        template: source.map(|source| Template { source, tokens }),
        stop_tokens,
        pieces: pieces.into(),
    })
}

fn default_template(json: &Value) -> Option<&str> {
    let named = || json.as_array()?.iter().find(|entry| entry["name"] == "default");
    json.as_str().or_else(|| named()?["template"].as_str())
}

/// The parts of `tokenizer.json` on which the library would panic if they were wrong.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    model: Model<'a>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: HashMap<Cow<'a, str>, u32>,
    merges: Vec<Merge>,
    continuing_subword_prefix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(String, String),
    Spaced(String),
}

fn parse(text: &str) -> Result<Pipeline, Cause> {
    let Outline { model, normalizer, pre_tokenizer, post_processor } =
        serde_json::from_str(text).map_err(|error| format!("not a BPE tokenizer: {error}"))?;
    let prefix = model.continuing_subword_prefix.unwrap_or_default();
    ensure!(prefix.is_empty(), "a continuing_subword_prefix is not supported");
    for merge in model.merges {
        let merged = match merge {
            Merge::Pair(left, right) => left + &right,
            Merge::Spaced(both) => both.replacen(' ', "", 1),
        };
        ensure!(model.vocab.contains_key(&*merged), "a merge makes {merged:?}, which is no token");
    }
    for step in [steps(&normalizer, "normalizers"), steps(&pre_tokenizer, "pretokenizers")].concat()
    {
        let kind = &step["type"];
        ensure!(kind != "Precompiled" && kind != "FixedLength", "the step {kind} is not supported");
    }
    for step in steps(&post_processor, "processors") {
        for piece in step["single"].as_array().into_iter().flatten() {
            let is_known = match piece["SpecialToken"]["id"].as_str() {
                Some(name) => step["special_tokens"].get(name).is_some(),
                None => piece["Sequence"]["id"] == "A",
            };
            ensure!(is_known, "the post-processor does not define {piece}");
        }
    }

    let mut pipeline: Pipeline = serde_json::from_str(text).map_err(|error| error.to_string())?;
    pipeline.with_padding(None).with_truncation(None).map_err(|error| error.to_string())?;
    Ok(pipeline)
}

/// The steps of a stage, with its sequences flattened.
fn steps<'a>(stage: &'a Value, list: &str) -> Vec<&'a Value> {
    match stage[list].as_array() {
        Some(stages) => stages.iter().flat_map(|stage| steps(stage, list)).collect(),
        None => vec![stage],
    }
}

/// The bytes that each token stands for.
fn pieces(pipeline: &Pipeline) -> Result<Vec<Vec<u8>>, Cause> {
    let spelling = pipeline.get_decoder().and_then(spelling);
    let spelling = spelling.ok_or("only byte-level and SentencePiece decoders are supported")?;
    let mut pieces = Vec::new();
    let mut set = |id: u32, bytes| {
        let id = id as usize;
        ensure!(
            id < limits::VOCABULARY,
            "the token {id} is past the limit of {}",
            limits::VOCABULARY
        );
        pieces.resize(pieces.len().max(id + 1), Vec::new());
        pieces[id] = bytes;
        Ok(())
    };
    for (token, id) in pipeline.get_vocab(false) {
        set(id, spelling.bytes(&token))?;
    }
    for (id, token) in pipeline.get_added_tokens_decoder() {
        set(id, if token.special { Vec::new() } else { spelling.added_bytes(&token.content) })?;
    }
    Ok(pieces)
}

fn spelling(decoder: &DecoderWrapper) -> Option<Spelling> {
    match decoder {
        DecoderWrapper::ByteLevel(_) => Some(Spelling::ByteLevel),
        DecoderWrapper::ByteFallback(_) | DecoderWrapper::Metaspace(_) => {
            Some(Spelling::SentencePiece)
        }
        DecoderWrapper::Sequence(steps) => steps.get_decoders().iter().find_map(spelling),
        _ => None,
    }
}
