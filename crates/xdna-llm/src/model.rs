//! A model on a device, with the tokens that its cache holds.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::thread;
use std::time::{Duration, Instant};

use xdna_backend::{Numerics, Report, Runtime, Session};
use xdna_checkpoint::{Checkpoint, Config, Matrix, Part, Quantize};

use crate::chunks::{self, BLOCK, Shape};
use crate::layout::{Layout, Tensors};
use crate::parameters::Parameters;
use crate::upload::{self, bf16_bytes};
use crate::{Error, Result, graph};

/// The default context, unless the model was trained on less.
const CONTEXT: usize = 4096;
/// How many programs stay loaded.
const MAX_PROGRAMS: usize = 8;

/// How to load a model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Rounds weights of 16 or 32 bits to this as they are read.
    pub quantize: Option<Quantize>,
    /// Block float speeds prompts up. Activations are BF16 under every contract.
    pub numerics: Numerics,
    /// The most tokens of a prompt and its answer together. The default is 4,096, or the model's own if less.
    pub context: Option<usize>,
}

/// The device memory that a model takes, apart from its programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// A token reads all of these.
    pub weight_bytes: u64,
    /// The keys and the values of a full context.
    pub cache_bytes: u64,
    /// The tokens of that context.
    pub context: usize,
}

/// What some submissions took: simulated and warm on the simulator, and otherwise measured.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cost {
    /// The runs for one token.
    pub steps: usize,
    /// Their time.
    pub step_seconds: f64,
    /// The runs for a chunk of tokens.
    pub chunks: usize,
    /// Their time.
    pub chunk_seconds: f64,
    /// The newest token's own report.
    pub last_step: Option<Report>,
    /// The newest chunk's.
    pub last_chunk: Option<Report>,
}

/// A model whose weights and cache are on a device.
pub struct LanguageModel {
    runtime: Runtime,
    config: Config,
    options: Options,
    context: usize,
    parameters: Parameters,
    embedding: Matrix,
    layout: Layout,
    tensors: Tensors,
    /// The last that ran comes first.
    programs: VecDeque<(Shape, Session)>,
    /// The tokens whose keys and values the cache holds.
    history: Vec<u32>,
    load_time: Duration,
}

impl Options {
    fn context_of(&self, config: &Config) -> Result<usize> {
        match self.context {
            None => Ok(CONTEXT.min(config.context)),
            Some(context) if (1..=config.context).contains(&context) => Ok(context),
            Some(context) => Err(Error::Argument(format!(
                "the context is {context}, and this model's is from 1 to {}",
                config.context
            ))),
        }
    }
}

impl Footprint {
    /// It reads no weights, and needs no device.
    pub fn of(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let (config, parameters) =
            (checkpoint.config(), Parameters::of(checkpoint, options.quantize)?);
        let context = options.context_of(config)?;
        Ok(Self {
            weight_bytes: parameters.sizes().map(|part| part.1 as u64).sum(),
            cache_bytes: cache_sizes(config, context).map(|part| part.1 as u64).sum(),
            context,
        })
    }

    /// The weights and the cache together.
    pub fn bytes(&self) -> u64 {
        self.weight_bytes + self.cache_bytes
    }
}

impl LanguageModel {
    /// Uploads the weights, and meanwhile compiles the program for a token. Those for prompts are compiled
    /// when they are first needed.
    pub fn load(runtime: Runtime, checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let (start, config) = (Instant::now(), checkpoint.config().clone());
        let (context, parameters) =
            (options.context_of(&config)?, Parameters::of(checkpoint, options.quantize)?);
        let mut model = Self {
            runtime,
            context,
            layout: Layout::default()
                .with("parameters", parameters.sizes())
                .with("caches", cache_sizes(&config, context)),
            config,
            options: options.clone(),
            parameters,
            embedding: checkpoint.matrix(Part::Embedding, None)?,
            tensors: Tensors::new(),
            programs: VecDeque::new(),
            history: Vec::new(),
            load_time: Duration::ZERO,
        };
        let (shape, upload) = (chunks::token(0, model.rows()), || {
            upload::all(&model.runtime, &model.layout, &model.parameters)
        });
        let (session, tensors) = thread::scope(|scope| {
            let uploading = thread::Builder::new().spawn_scoped(scope, upload);
            let session = model.compile(shape);
            (
                session,
                uploading.map_or_else(
                    |_| upload(),
                    |thread| thread.join().expect("uploading does not panic"),
                ),
            )
        });
        model.programs.push_front((shape, session?));
        model.tensors = tensors?;
        model.load_time = start.elapsed();
        Ok(model)
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The most tokens that the cache holds.
    pub fn context(&self) -> usize {
        self.context
    }

    /// What it was loaded with, and how long that took.
    pub(crate) fn describe(&self) -> serde_json::Value {
        let mut words = serde_json::json!({
            "device": self.runtime.backend().device_name(),
            "numerics": self.options.numerics.to_string(),
            "quantize": self.options.quantize.map(|quantize| quantize.to_string()),
            "context": self.context,
            "load_seconds": self.load_time.as_secs_f64(),
        });
        if let Some(host) = self.runtime.backend().host_device_name() {
            words["host_device"] = host.into();
        }
        words
    }

    pub(crate) fn check(&self, tokens: &[u32]) -> Result<()> {
        let (context, vocabulary) = (self.context, self.config.vocabulary);
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => {
                Err(Error::Argument(format!("token {token} is not among the model's {vocabulary}")))
            }
            None if tokens.is_empty() => Err(Error::Argument("the prompt has no tokens".into())),
            None if tokens.len() > context => {
                Err(Error::ContextFull { context, needed: tokens.len() })
            }
            None => Ok(()),
        }
    }

    /// How many of the first tokens need not run. The last always does, for its logits.
    pub(crate) fn cached(&self, tokens: &[u32]) -> usize {
        self.history.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count()
    }

    /// The logits of the token that follows `tokens`. Those that the cache holds already are not run again.
    /// A run is cancelled once `goes_on` says no.
    pub fn next_logits(
        &mut self,
        tokens: &[u32],
        cost: &mut Cost,
        goes_on: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<f32>> {
        self.check(tokens)?;
        let last = tokens.len() - 1;
        self.history.truncate(self.cached(tokens));
        while self.history.len() < last {
            self.run(
                tokens,
                chunks::next(self.history.len(), last, self.rows(), false),
                cost,
                goes_on,
            )?;
        }
        self.run(tokens, (last, chunks::token(last, self.rows())), cost, goes_on)
    }

    /// The logits after each of `tokens`, one row after another.
    pub fn all_logits(
        &mut self,
        tokens: &[u32],
        cost: &mut Cost,
        goes_on: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<f32>> {
        self.check(tokens)?;
        self.history.clear();
        let mut all = Vec::new();
        while self.history.len() < tokens.len() {
            let chunk = chunks::next(self.history.len(), tokens.len(), self.rows(), true);
            all.extend(self.run(tokens, chunk, cost, goes_on)?);
        }
        all.truncate(tokens.len() * self.config.vocabulary);
        Ok(all)
    }

    /// Runs a token as if the cache were full up to its position, since that changes no time. It is for this
    /// project's benchmarks.
    #[doc(hidden)]
    pub fn time_token(&mut self, position: usize) -> Result<Cost> {
        let (tokens, mut cost) = (vec![0; position + 1], Cost::default());
        self.history = tokens.clone();
        let outcome = self.next_logits(&tokens, &mut cost, &mut || true);
        self.history.clear();
        outcome.map(|_| cost)
    }

    fn rows(&self) -> usize {
        chunks::cache_rows(self.context)
    }

    fn compile(&self, shape: Shape) -> Result<Session> {
        let (start, mut options) = (Instant::now(), xdna_compiler::Options::default());
        let (graph, first_parameter) =
            graph::build(&self.config, &self.parameters, shape, self.rows())?;
        options.first_weights = Some(first_parameter);
        // DDR binds a token, which block float would only make less exact.
        if shape.tokens > 1 && self.options.numerics == Numerics::BlockFloat {
            options.numerics = Numerics::BlockFloat;
        }
        let compiled = xdna_compiler::compile(&graph, &options)?;
        for &(slot, packing) in &compiled.packings {
            let name = &compiled.artifact.slots[slot].name;
            if !self
                .parameters
                .linears()
                .any(|linear| linear.name == *name && linear.packing() == packing)
            {
                return Err(Error::Model(format!(
                    "the compiler wants {name} as {packing:?}, which it is not uploaded as"
                )));
            }
        }
        Ok(self.runtime.load_compiled(self.layout.apply(compiled.artifact), start.elapsed())?)
    }

    /// Makes a shape's program the first.
    fn bring_forward(&mut self, shape: Shape) -> Result<()> {
        let kept = self
            .programs
            .iter()
            .position(|program| program.0 == shape)
            .and_then(|at| self.programs.remove(at));
        let program =
            kept.map_or_else(|| self.compile(shape).map(|session| (shape, session)), Ok)?;
        self.programs.push_front(program);
        self.programs.truncate(MAX_PROGRAMS);
        Ok(())
    }

    /// One submission, for the tokens from `first` on. Past their end it repeats the last, whose keys are masked
    /// until they are replaced.
    fn run(
        &mut self,
        tokens: &[u32],
        (first, shape): (usize, Shape),
        cost: &mut Cost,
        goes_on: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<f32>> {
        self.bring_forward(shape)?;
        self.history.truncate(first);
        let (config, session, positions) =
            (&self.config, &self.programs[0].1, first..first + shape.tokens);
        let (mut embeddings, mut rotations) = (Vec::new(), Vec::new());
        for position in positions.clone() {
            embeddings.extend(bf16_bytes(
                self.embedding.row(tokens[position.min(tokens.len() - 1)] as usize)?,
            ));
            rotations.extend(bf16_bytes(graph::rotations(config, position)));
        }
        let block = shape.tokens.min(BLOCK);
        let blocks = indices(positions.clone().step_by(block).map(|position| position / block));
        let bands =
            shape.bands().flat_map(|(band, _)| repeat_n(band, config.heads / config.kv_heads));
        let queries = indices(bands.flatten().map(|token| first + token));
        let mut run = session.start();
        for (at, slot) in session.inputs().iter().enumerate() {
            run = match self.tensors.get(&slot.name) {
                Some(tensor) => run.input_from(at, tensor)?,
                None => run.input(at, [&embeddings, &rotations, &blocks, &queries][at])?,
            };
        }
        for (at, slot) in session.outputs().iter().enumerate().skip(shape.has_logits.into()) {
            run = run.output_to(at, &self.tensors[&slot.name])?;
        }
        let finished = run.finish_while(goes_on)?;
        let mut logits =
            vec![0; usize::from(shape.has_logits) * 4 * shape.tokens * config.vocabulary];
        if shape.has_logits {
            finished.read(0, &mut logits)?;
        }
        cost.add(shape, finished.into_report());
        self.history.extend(&tokens[first..positions.end.min(tokens.len())]);
        Ok(logits.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }
}

/// The name and the bytes of each layer's cache.
fn cache_sizes(config: &Config, context: usize) -> impl Iterator<Item = (String, usize)> {
    let [rows, columns] = graph::cache_shape(config, chunks::cache_rows(context));
    (0..config.layers).map(move |layer| (graph::cache_name(layer), 2 * rows * columns))
}

fn indices(all: impl Iterator<Item = usize>) -> Vec<u8> {
    all.flat_map(|index| (index as u32).to_le_bytes()).collect()
}

impl Cost {
    fn add(&mut self, shape: Shape, report: Report) {
        let (runs, seconds, last) = match shape.tokens {
            1 => (&mut self.steps, &mut self.step_seconds, &mut self.last_step),
            _ => (&mut self.chunks, &mut self.chunk_seconds, &mut self.last_chunk),
        };
        *runs += 1;
        *seconds += report
            .simulated
            .as_ref()
            .map_or(report.wall_seconds, |simulated| simulated.warm_seconds);
        *last = Some(report);
    }
}
