//! Small random models on the simulator.

mod reference;

use tempfile::TempDir;
use xdna_backend::{Backend, Numerics, Runtime, SimulatorMode, SimulatorOptions};
use xdna_checkpoint::{Architecture, seeded};
use xdna_llm::{
    Checkpoint, Cost, Error, Footprint, Generation, LanguageModel, Options, Quantize, Sampler,
};

struct Rig {
    checkpoint: Checkpoint,
    runtime: Runtime,
    model: LanguageModel,
    _folder: TempDir,
}

impl Rig {
    fn new(architecture: Architecture, options: &Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        seeded::write(folder.path(), architecture, 1).unwrap();
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let hostile = SimulatorOptions {
            mode: SimulatorMode::Hostile(1),
            strict: true,
            threads: 1,
            ..Default::default()
        };
        let runtime = Runtime::new(Backend::simulator(hostile).unwrap()).unwrap();
        let model = LanguageModel::load(runtime.clone(), &checkpoint, options).unwrap();
        Self { checkpoint, runtime, model, _folder: folder }
    }

    fn next_logits(&mut self, tokens: &[u32]) -> (Vec<f32>, Cost) {
        let mut cost = Cost::default();
        (self.model.next_logits(tokens, &mut cost, &mut || true).unwrap(), cost)
    }

    fn all_logits(&mut self, tokens: &[u32]) -> Vec<f32> {
        self.model.all_logits(tokens, &mut Cost::default(), &mut || true).unwrap()
    }
}

fn tokens(count: u32) -> Vec<u32> {
    (0..count).map(|at| (at * at * 7 + 3) % 298).collect()
}

fn relative_error(found: &[f32], wanted: &[f64]) -> f64 {
    assert_eq!(found.len(), wanted.len());
    let errors: f64 =
        found.iter().zip(wanted).map(|(&found, wanted)| (f64::from(found) - wanted).powi(2)).sum();
    (errors / wanted.iter().map(|wanted| wanted * wanted).sum::<f64>()).sqrt()
}

/// A token's program and a chunk's add the same terms in the same order.
#[test]
fn each_architecture_and_storage_agrees_with_fp64_and_with_itself() {
    use Architecture::{Llama, Qwen2, Qwen3};
    for (architecture, quantize) in [
        (Llama, None),
        (Llama, Some(Quantize::Int4)),
        (Qwen2, Some(Quantize::Int8)),
        (Qwen3, Some(Quantize::Fp8)),
    ] {
        let mut options = Options::default();
        options.quantize = quantize;
        let (mut rig, tokens) = (Rig::new(architecture, &options), tokens(70));
        let (last, all) = (rig.next_logits(&tokens).0, rig.all_logits(&tokens));
        let error =
            relative_error(&all, &reference::logits(&rig.checkpoint, quantize, &tokens).concat());
        assert!(error < 0.02, "{architecture:?} in {quantize:?}: {error}");
        assert!(all.ends_with(&last), "{architecture:?} in {quantize:?}");
    }
}

#[test]
fn a_prompt_of_several_chunks_and_bands_agrees_with_fp64() {
    let mut options = Options::default();
    options.context = Some(900);
    let (mut rig, tokens) = (Rig::new(Architecture::Llama, &options), tokens(850));
    let wanted = reference::logits(&rig.checkpoint, None, &tokens);
    let all = rig.all_logits(&tokens);
    for (at, (found, wanted)) in all.chunks(wanted[0].len()).zip(&wanted).enumerate() {
        assert!(relative_error(found, wanted) < 0.05, "at {at}");
    }
}

#[test]
fn block_float_prompts_stay_near() {
    let mut options = Options::default();
    (options.numerics, options.quantize) = (Numerics::BlockFloat, Some(Quantize::Int4));
    let (mut rig, tokens) = (Rig::new(Architecture::Llama, &options), tokens(40));
    let wanted = reference::logits(&rig.checkpoint, options.quantize, &tokens).concat();
    let error = relative_error(&rig.all_logits(&tokens), &wanted);
    assert!(error < 0.06, "{error}");
}

#[test]
fn a_token_is_one_command_that_moves_little_and_a_prompt_uploads_no_weights() {
    let (mut rig, tokens) = (Rig::new(Architecture::Llama, &Options::default()), tokens(100));
    let moved = |rig: &Rig| rig.runtime.backend().counters().transferred_bytes;
    let weights = Footprint::of(&rig.checkpoint, &Options::default()).unwrap().weight_bytes;
    assert_eq!(moved(&rig), weights);
    let (_, cost) = rig.next_logits(&tokens[..40]);
    assert_eq!((cost.chunks, cost.steps), (1, 1));
    assert!(moved(&rig) < weights + weights / 8);

    let before = (moved(&rig), rig.runtime.backend().counters().allocations);
    let (_, cost) = rig.next_logits(&tokens[..41]);
    let report = cost.last_step.unwrap();
    assert_eq!((cost.chunks, cost.steps, report.commands), (0, 1, 1));
    assert!(moved(&rig) - before.0 < 4096 + 4 * 301);
    assert_eq!(rig.runtime.backend().counters().allocations, before.1);
    assert!(report.simulated.unwrap().report.ddr_write_bytes < 32 << 10);
}

#[test]
fn a_kept_cache_gives_the_logits_of_a_fresh_one() {
    let (mut rig, mut tokens) = (Rig::new(Architecture::Llama, &Options::default()), tokens(100));
    rig.next_logits(&tokens[..60]);
    tokens[50] += 1;
    let (kept, cost) = rig.next_logits(&tokens[..62]);
    assert_eq!((cost.chunks, cost.steps), (1, 1));
    assert!(rig.all_logits(&tokens[..62]).ends_with(&kept));
}

#[test]
fn a_full_context_ends_the_answer_with_an_error() {
    let mut options = Options::default();
    options.context = Some(3);
    let mut rig = Rig::new(Architecture::Llama, &options);
    let (tokenizer, greedy) =
        (rig.checkpoint.tokenizer().unwrap(), || Sampler::new(0.0, 1.0, 0).unwrap());
    let refusal = |prompt| {
        Generation::new(&rig.model, &tokenizer, prompt, greedy(), None).err().unwrap().to_string()
    };
    assert!(refusal(tokens(4)).contains("it holds 3 tokens, and 4 are needed"));
    assert!(refusal(vec![301]).contains("token 301") && refusal(Vec::new()).contains("no tokens"));

    let mut generation =
        Generation::new(&rig.model, &tokenizer, tokens(2), greedy(), None).unwrap();
    let mut pieces =
        std::iter::from_fn(|| generation.next(&mut rig.model, &mut || true).transpose());
    assert!(matches!(pieces.nth(2), Some(Err(Error::ContextFull { context: 3, needed: 4 }))));
}
