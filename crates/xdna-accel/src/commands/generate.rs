//! `generate`: a language model answers a prompt, or chats.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;
use xdna_backend::Runtime;
use xdna_io::terminal;
use xdna_llm::{
    Checkpoint, Error, Footprint, Generation, LanguageModel, MAX_PROMPT_BYTES, Message, Options,
    Quantize, Sampler, Tokenizer,
};

use crate::device::{Device, DeviceArgs};
use crate::files::Outputs;
use crate::memory::ensure_memory;
use crate::program::Contract;
use crate::terminal::counted;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Hugging Face folder, a name in the Hugging Face cache, or a GGUF file
    model: PathBuf,
    /// What to answer. Without it, a terminal chats, and any other standard input is the prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Continue the text as it is, without the model's chat template
    #[arg(long)]
    raw: bool,
    /// Round weights of 16 or 32 bits as they are read
    #[arg(long, value_name = "fp8|int8|int4")]
    quantize: Option<Quantize>,
    /// `block-float` is quicker for a long prompt. `exact` and `bf16` are the same here
    #[arg(long, value_enum, default_value_t, hide_possible_values = true)]
    numerics: Contract,
    /// The most tokens of the prompt and the answer together [default: 4096, or the model's own if less]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// The most tokens of an answer
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Sample among the likeliest tokens that have this probability together
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_negative_numbers = true)]
    top_p: f32,
    /// The seed of the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write the last answer's tokens and what they cost, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs<true>,
}

struct Conversation<'a> {
    args: &'a Args,
    tokenizer: Tokenizer,
    messages: Vec<Message>,
    report: Option<Json>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    Sampler::new(args.temperature, args.top_p, args.seed)?;
    let checkpoint = Checkpoint::open(&args.model)?;
    let mut outputs = Outputs::sparing(checkpoint.files());
    outputs.check(&args.report)?;
    let mut conversation = Conversation {
        args,
        tokenizer: checkpoint.tokenizer()?,
        messages: Vec::new(),
        report: None,
    };
    let mut options = Options::default();
    (options.quantize, options.numerics, options.context) =
        (args.quantize, args.numerics.into(), args.context);
    let footprint = Footprint::of(&checkpoint, &options)?;
    // Before loading, so that a wrong prompt is refused at once.
    let prompt = prompt(args)?.map(|prompt| conversation.ask(prompt)).transpose()?;
    if let Some(needed) = prompt.as_ref().map(Vec::len).filter(|&needed| needed > footprint.context)
    {
        return Err(Error::ContextFull { context: footprint.context, needed }.into());
    }
    if args.device.chosen() != Device::Virtio {
        ensure_memory(footprint.bytes() as usize, "the model")?;
    }
    let mut model =
        LanguageModel::load(Runtime::new(args.device.open(false)?)?, &checkpoint, &options)?;
    let outcome = match prompt {
        Some(tokens) => conversation.answer(&mut model, tokens),
        None => conversation.chat(&mut model),
    };
    if let (Some(path), Some(report)) = (&args.report, &conversation.report) {
        outputs.add_json(path, report);
    }
    outputs.commit().and(outcome)
}

/// `None` means a chat.
fn prompt(args: &Args) -> Result<Option<String>> {
    if args.prompt.is_some() || io::stdin().is_terminal() {
        return Ok(args.prompt.clone());
    }
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_PROMPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("standard input")?;
    ensure!(
        !bytes.is_empty(),
        "there is no prompt: give --prompt, or run this on a terminal to chat"
    );
    ensure!(
        bytes.len() <= MAX_PROMPT_BYTES,
        "standard input is past the limit of {MAX_PROMPT_BYTES} bytes for a prompt"
    );
    String::from_utf8(bytes).map(Some).context("standard input is not UTF-8")
}

impl Conversation<'_> {
    /// Adds the user's words, and gives the tokens of all so far.
    fn ask(&mut self, content: String) -> Result<Vec<u32>> {
        self.messages.push(Message { role: "user".into(), content });
        Ok(match self.args.raw {
            true => self.tokenizer.encode(&String::from_iter(
                self.messages.iter().map(|message| &message.content[..]),
            ))?,
            false => self.tokenizer.chat(&self.messages)?,
        })
    }

    fn answer(&mut self, model: &mut LanguageModel, prompt: Vec<u32>) -> Result<()> {
        let (args, mut content) = (self.args, String::new());
        let sampler = Sampler::new(
            args.temperature,
            args.top_p,
            args.seed.wrapping_add(self.messages.len() as u64 / 2),
        )?;
        let mut generation =
            Generation::new(model, &self.tokenizer, prompt, sampler, args.max_tokens)?;
        let outcome = loop {
            match generation.next(model, &mut || true) {
                Ok(Some(text)) if terminal::text(&text) => content += &text,
                other => break other,
            }
        };
        terminal::text("\n");
        let report = self.report.insert(generation.report());
        if let (Some(prefill), Some(decode)) =
            (report["prefill_seconds"].as_f64(), report["decode_seconds_per_token"].as_f64())
        {
            let (tokens, times) = (
                counted(generation.tokens().len(), "token"),
                report["times"].as_str().unwrap_or_default(),
            );
            let of = if report["host_device"] == "sim" {
                ", of the host's simulator at work"
            } else {
                ""
            };
            log::info!(
                "{tokens}: {:.2} ms to the first, and {:.2} ms for each ({times}{of})",
                1e3 * prefill,
                1e3 * decode
            );
        }
        self.messages.push(Message { role: "assistant".into(), content });
        Ok(outcome.map(drop)?)
    }

    fn chat(&mut self, model: &mut LanguageModel) -> Result<()> {
        log::info!("each line is a message, and Ctrl-D ends the chat");
        loop {
            // A prompt that cannot be shown is no reason to stop.
            let _ = io::stderr().write_all(b"> ");
            let Some(line) =
                io::stdin().lock().lines().next().transpose().context("standard input")?
            else {
                return Ok(());
            };
            if !line.trim().is_empty() {
                let tokens = self.ask(line)?;
                self.answer(model, tokens)?;
            }
        }
    }
}
