//! Times a model on the simulator, for `make llm-bench`. It prints one JSON object.
//!
//! `time_model MODEL none|fp8|int8|int4 token|exact|block-float COUNT` times the token at a position, or a
//! prompt of so many tokens under those numerics.

use std::time::Instant;

use xdna_backend::{Backend, Numerics, Runtime, SimulatorOptions};
use xdna_llm::{Checkpoint, Cost, LanguageModel, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (start, arguments) = (Instant::now(), Vec::from_iter(std::env::args().skip(1)));
    let [path, quantize, work, count] = &arguments[..] else {
        return Err("it takes four arguments".into());
    };
    let (mut options, count) = (Options::default(), count.parse::<usize>()?);
    options.quantize = (quantize != "none").then(|| quantize.parse()).transpose()?;
    options.numerics = if work == "block-float" { Numerics::BlockFloat } else { Numerics::Exact };
    let checkpoint = Checkpoint::open(path.as_ref())?;
    checkpoint.tokenizer()?;
    let runtime = Runtime::new(Backend::simulator(SimulatorOptions::default())?)?;
    let mut model = LanguageModel::load(runtime, &checkpoint, &options)?;
    let (ready, mut cost) = (start.elapsed(), Cost::default());
    if work == "token" {
        cost = model.time_token(count)?;
    } else {
        model.next_logits(&Vec::from_iter(0..count as u32), &mut cost, &mut || true)?;
    }
    let last = if work == "token" { &cost.last_step } else { &cost.last_chunk };
    let stages =
        last.iter().flat_map(|report| &report.simulated).flat_map(|run| &run.report.stages);
    let stages = Vec::from_iter(stages.map(|stage| {
        (&stage.name, stage.cycles.end - stage.cycles.start, &stage.binds, stage.busy_cycles)
    }));
    let report = serde_json::json!({
        "stages": stages,
        "ready_seconds": ready.as_secs_f64(),
        "step_seconds": cost.step_seconds,
        "chunk_seconds": cost.chunk_seconds,
        "last_run": last.as_ref().map(|report| report.to_json()),
    });
    println!("{report}");
    Ok(())
}
