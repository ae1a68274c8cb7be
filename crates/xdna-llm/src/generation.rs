//! Samples one token after another, and turns them into text.

use serde_json::{Value, json};
use xdna_checkpoint::{Decoder, Sampler, Tokenizer};

use crate::{Cost, LanguageModel, Result};

/// The answer to one prompt, as it is made.
pub struct Generation {
    /// The prompt's, and then the answer's.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    /// How many of those the cache held already.
    cached_tokens: usize,
    max_tokens: Option<usize>,
    stop_tokens: Vec<u32>,
    sampler: Sampler,
    decoder: Decoder,
    cost: Cost,
    /// Until the first token of the answer was known.
    prefill_seconds: Option<f64>,
    /// Why it has ended.
    ending: Option<&'static str>,
    model: Value,
}

impl Generation {
    /// Without `max_tokens`, it goes on until the model stops or its context is full.
    pub fn new(
        model: &LanguageModel,
        tokenizer: &Tokenizer,
        prompt: Vec<u32>,
        sampler: Sampler,
        max_tokens: Option<usize>,
    ) -> Result<Self> {
        model.check(&prompt)?;
        Ok(Self {
            prompt_tokens: prompt.len(),
            cached_tokens: model.cached(&prompt),
            tokens: prompt,
            max_tokens,
            stop_tokens: [&model.config().stop_tokens[..], tokenizer.stop_tokens()].concat(),
            sampler,
            decoder: tokenizer.decoder(),
            cost: Cost::default(),
            prefill_seconds: None,
            ending: None,
            model: model.describe(),
        })
    }

    /// The next token's text, which is empty if that ends inside a character. `None` is the end.
    pub fn next(
        &mut self,
        model: &mut LanguageModel,
        goes_on: &mut dyn FnMut() -> bool,
    ) -> Result<Option<String>> {
        if self.ending.is_some() {
            return Ok(None);
        }
        if self.max_tokens == Some(self.tokens().len()) {
            return Ok(self.end("max_tokens"));
        }
        let logits = model.next_logits(&self.tokens, &mut self.cost, goes_on)?;
        self.prefill_seconds.get_or_insert(self.cost.chunk_seconds + self.cost.step_seconds);
        let token = self.sampler.sample(&logits);
        if self.stop_tokens.contains(&token) {
            return Ok(self.end("stop_token"));
        }
        self.tokens.push(token);
        Ok(Some(self.decoder.push(token)))
    }

    fn end(&mut self, ending: &'static str) -> Option<String> {
        self.ending = Some(ending);
        Some(self.decoder.finish()).filter(|rest| !rest.is_empty())
    }

    /// The answer so far.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[self.prompt_tokens..]
    }

    /// The object that `--report` writes.
    pub fn report(&self) -> Value {
        let (Cost { steps, step_seconds, chunks, .. }, mut report) =
            (&self.cost, self.model.clone());
        report["times"] = json!(if report["device"] == "sim" { "simulated" } else { "measured" });
        report["prompt_tokens"] = json!(self.tokens[..self.prompt_tokens]);
        report["cached_tokens"] = json!(self.cached_tokens);
        report["generated_tokens"] = json!(self.tokens());
        report["ending"] = json!(self.ending);
        report["submissions"] = json!(steps + chunks);
        report["prefill_seconds"] = json!(self.prefill_seconds);
        report["decode_seconds_per_token"] =
            json!((*steps > 0).then(|| step_seconds / *steps as f64));
        report["last_token"] =
            json!(self.cost.last_step.as_ref().map(xdna_backend::Report::to_json));
        report
    }
}
