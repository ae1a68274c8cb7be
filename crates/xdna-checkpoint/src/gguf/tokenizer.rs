//! A tokenizer from GGUF's metadata, which splits text as llama.cpp does.

use std::borrow::Cow;
use std::path::Path;

use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, PreTokenizerWrapper, SplitDelimiterBehavior};

use super::config::stop_tokens;
use super::metadata::Metadata;
use crate::error::{Cause, ensure};
use crate::text::{BYTE_LETTERS, Encoder, Pipeline, SentencePiece, Spelling, Template};
use crate::{Tokenizer, limits};

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// Ends of a turn or a text. Many files give the id of only one, though the model uses several.
const ENDS: [&str; 5] =
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    /// Matched whole, and not shown.
    Control,
    /// Matched whole.
    Added,
    Unused,
}

pub fn tokenizer(metadata: &Metadata, path: &Path) -> Result<Tokenizer, Cause> {
    let spelling = match metadata.string("tokenizer.ggml.model")? {
        Some("gpt2") => Spelling::ByteLevel,
        Some("llama") => Spelling::SentencePiece,
        None | Some("none" | "no_vocab") => Err("the model has no tokenizer")?,
        Some(other) => {
            Err(format!("the tokenizer {other:?} is not supported; gpt2 and llama are"))?
        }
    };
    let tokens = metadata.strings("tokenizer.ggml.tokens", limits::VOCABULARY)?;
    let kinds = kinds(metadata, &tokens)?;
    let whole = whole(&tokens, &kinds)?;
    let flag = |name: &str| metadata.flag(&format!("tokenizer.ggml.{name}"));
    let id = |name: &str, sentence_piece: usize| {
        let default = (spelling == Spelling::SentencePiece).then_some(sentence_piece);
        let id = metadata.size(&format!("tokenizer.ggml.{name}_token_id"))?.or(default);
        Ok::<_, Cause>(id.filter(|&id| id < tokens.len()).map(|id| id as u32))
    };
    let (unknown, bos, eos) = (id("unknown", 0)?, id("bos", 1)?, id("eos", 2)?);

    let mut stop_tokens = stop_tokens(metadata)?;
    stop_tokens.extend(whole.iter().filter(|(text, _)| ENDS.contains(&&**text)).map(|&(_, id)| id));
    stop_tokens.extend(eos);
    stop_tokens.retain(|&id| (id as usize) < tokens.len());
    stop_tokens.sort_unstable();
    stop_tokens.dedup();

    let (encoder, adds_bos) = match spelling {
        Spelling::ByteLevel => byte_level(metadata, &tokens, whole)?,
        Spelling::SentencePiece => {
            let scores = metadata.numbers("tokenizer.ggml.scores", tokens.len())?;
            let scores = scores.unwrap_or_else(|| vec![0.0; tokens.len()]);
            let adds_space = flag("add_space_prefix")?.unwrap_or(true);
            let model = SentencePiece::new(&tokens, &scores, whole, unknown, adds_space)?;
            (Encoder::SentencePiece(model), true)
        }
    };
    let named = [("bos_token", bos), ("eos_token", eos), ("unk_token", unknown)].into_iter();
    let named = named.filter_map(|(name, id)| Some((name, tokens[id? as usize].to_string())));
    let source = metadata.string("tokenizer.chat_template")?;
    let piece = |(token, kind): (&Cow<str>, &Kind)| match kind {
        Kind::Normal => spelling.bytes(token),
        Kind::Added => spelling.added_bytes(token),
        Kind::Control | Kind::Unused => Vec::new(),
    };
    Ok(Tokenizer {
        path: path.into(),
        encoder,
        first: if flag("add_bos_token")?.unwrap_or(adds_bos) { bos } else { None },
        last: if flag("add_eos_token")? == Some(true) { eos } else { None },
        template: source.map(|source| Template { source: source.into(), tokens: named.collect() }),
        stop_tokens,
        pieces: tokens.iter().zip(&kinds).map(piece).collect(),
    })
}

fn kinds(metadata: &Metadata, tokens: &[Cow<str>]) -> Result<Vec<Kind>, Cause> {
    let numbers = metadata.numbers("tokenizer.ggml.token_type", tokens.len())?;
    let kind = |(id, token): (usize, &Cow<str>)| match numbers.as_ref().map(|all| all[id] as i32) {
        _ if ENDS.contains(&&**token) => Kind::Control,
        Some(2 | 3) => Kind::Control,
        Some(4) => Kind::Added,
        Some(5) => Kind::Unused,
        _ => Kind::Normal,
    };
    Ok(tokens.iter().enumerate().map(kind).collect())
}

/// The tokens that are matched whole, before the rest of a text is split.
fn whole(tokens: &[Cow<str>], kinds: &[Kind]) -> Result<Vec<(String, u32)>, Cause> {
    let (most, longest) = (limits::ADDED_TOKENS, limits::ADDED_TOKEN_BYTES);
    let mut whole = Vec::new();
    for ((token, kind), id) in tokens.iter().zip(kinds).zip(0..) {
        if matches!(kind, Kind::Control | Kind::Added) && !token.is_empty() {
            ensure!(token.len() <= longest, "the added token {id} is longer than {longest} bytes");
            ensure!(whole.len() < most, "there are more than {most} added tokens");
            whole.push((token.to_string(), id));
        }
    }
    Ok(whole)
}

/// The encoder, and whether its kind starts a text with BOS unless the file says otherwise.
fn byte_level(
    metadata: &Metadata,
    tokens: &[Cow<str>],
    whole: Vec<(String, u32)>,
) -> Result<(Encoder, bool), Cause> {
    let words = |digits: &str| {
        let letters = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+";
        vec![format!(r"{letters}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")]
    };
    let list = |patterns: &[&str]| patterns.iter().map(ToString::to_string).collect();
    let (patterns, is_llama3) = match metadata.string("tokenizer.ggml.pre")?.unwrap_or("default") {
        "smollm" => (list(&[r"\p{N}", GPT2]), false),
        "gpt-2" => (list(&[GPT2]), false),
        "default" => (list(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]), false),
        "llama-bpe" | "llama3" | "llama-v3" => (words(r"\p{N}{1,3}"), true),
        "qwen2" | "deepseek-r1-qwen" => (words(r"\p{N}"), false),
        other => Err(format!(
            "the pre-tokenizer {other:?} is not supported; \
             smollm, llama-bpe, qwen2, gpt-2 and default are"
        ))?,
    };

    let vocabulary: Vocab = tokens.iter().map(ToString::to_string).zip(0..).collect();
    let mut merges = Vec::new();
    for merge in metadata.strings("tokenizer.ggml.merges", limits::MERGES)? {
        let (left, right) =
            merge.split_once(' ').ok_or_else(|| format!("{merge:?} is not a merge"))?;
        // The library panics on some of these.
        let merged = [left, right].concat();
        ensure!(vocabulary.contains_key(&merged), "a merge makes {merged:?}, which is no token");
        merges.push((left.into(), right.into()));
    }
    // llama.cpp drops a byte that has no token, but does not merge across it.
    let lacking =
        BYTE_LETTERS.iter().filter(|letter| !vocabulary.contains_key(&letter.to_string()));
    let lacking: String =
        lacking.map(|&letter| format!(r"\x{{{:x}}}", u32::from(letter))).collect();
    let build = || -> tokenizers::Result<Pipeline> {
        let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(is_llama3);
        let mut steps = Vec::<PreTokenizerWrapper>::new();
        for pattern in patterns.into_iter().map(SplitPattern::Regex) {
            steps.push(Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?.into());
        }
        steps.push(ByteLevel::new(false, false, false).into());
        if !lacking.is_empty() {
            let pattern = SplitPattern::Regex(format!("[{lacking}]"));
            steps.push(Split::new(pattern, SplitDelimiterBehavior::Removed, false)?.into());
        }
        let mut pipeline = Pipeline::new(model.build()?);
        pipeline.with_pre_tokenizer(Some(Sequence::new(steps)));
        pipeline.add_tokens(whole.into_iter().map(|(text, _)| AddedToken::from(text, true)))?;
        Ok(pipeline)
    };
    Ok((Encoder::Pipeline(Box::new(build().map_err(|error| error.to_string())?)), is_llama3))
}
