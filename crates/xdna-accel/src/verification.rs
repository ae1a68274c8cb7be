//! `--verify`: audits a run on the device that made it, and says what was found.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use xdna_backend::Numerics;
use xdna_graph::{Audit, Graph, Judgement, Rules, Value};

use crate::device::DeviceArgs;
use crate::program::Settings;
use crate::terminal::counted;

/// What each operator is held to under a numerical contract.
pub(crate) fn rules(numerics: Numerics) -> Rules {
    if numerics == Numerics::BlockFloat { Rules::BlockFloat } else { Rules::Backend }
}

/// A run that passed.
pub(crate) struct Verified {
    audit: Audit,
    /// For each output, its distance from the host's evaluation. No verdict depends on it.
    relative_l2: Vec<f64>,
}

/// Judges the outputs that `graph` gave when it was compiled with `settings`.
pub(crate) fn verify(
    graph: &Graph,
    settings: &Settings,
    device: &DeviceArgs<true>,
    inputs: &[Value],
    outputs: &[Value],
) -> Result<Verified> {
    let (compiled, expected) = (settings.fold(graph), graph.evaluate(inputs)?);
    // The audit takes folded constants as given, so folding has a check of its own.
    if *compiled != *graph {
        for (index, (folded, whole)) in compiled.evaluate(inputs)?.iter().zip(&expected).enumerate()
        {
            ensure!(
                folded.is_same_as(whole),
                "the result fails verification: folding constants changes output {index} on the \
                 host; try --no-fold"
            );
        }
    }
    let run = |piece: &Graph, inputs: &[Value]| -> Result<Vec<Value>> {
        let artifact = xdna_compiler::compile(piece, &settings.options)?.artifact.to_bytes()?;
        let bytes: Vec<_> = inputs.iter().map(Value::to_binding).collect();
        let outcome = device.open(false)?.load(&artifact)?.run(&bytes)?;
        let value = |(&id, bytes)| {
            let tensor: &xdna_graph::Tensor = &piece[id];
            Value::from_binding(tensor.dtype, &tensor.shape, bytes)
                .with_context(|| tensor.to_string())
        };
        piece.outputs().iter().zip(outcome.outputs).map(value).collect()
    };
    let compiled = settings.narrow(compiled);
    let audit = compiled.audit(inputs, outputs, rules(settings.options.numerics), run)?;
    match &audit.judgement {
        Judgement::Passed => {}
        Judgement::Failed(fault) => bail!("the result fails verification: {fault}"),
        Judgement::Unjudged(reason) => bail!("nothing could be judged: {reason}"),
        other => bail!("the result is not verified: {other:?}"),
    }
    let relative_l2 = outputs.iter().zip(&expected).map(|(got, host)| got.relative_l2(host));
    let verified = Verified { audit, relative_l2: relative_l2.collect() };
    verified.say(outputs, &expected, settings.options.numerics);
    Ok(verified)
}

impl Verified {
    fn say(&self, outputs: &[Value], expected: &[Value], numerics: Numerics) {
        let Audit { operators, block_float_products, runs, unlimited, .. } = &self.audit;
        if *runs > 0 {
            let (operators, runs) = (counted(*operators, "operator"), counted(*runs, "more run"));
            log::info!("judged {operators} on the operands that the device gave them, in {runs}");
        }
        if let Some((first, _)) = unlimited.first() {
            let elements = counted(self.unlimited_elements(), "element");
            log::warn!(
                "TOSA sets no limit on {elements}, first in {first}: a sum that may overflow is \
                 held to be right or not finite, and the integer of a NaN to saturate"
            );
        }
        for (index, (output, expected)) in outputs.iter().zip(expected).enumerate() {
            let (total, error) = (output.elements(), self.relative_l2[index]);
            if self.audit.unjudged_outputs.contains(&index) {
                log::warn!("output {index} could not be judged: it is all NaN, after an overflow");
            } else if output.is_same_as(expected) {
                log::info!("verified output {index}: all {total} elements are exact");
            } else {
                let rules = match block_float_products {
                    _ if numerics == Numerics::Bf16 => "are within TOSA's bounds for BF16",
                    0 => "are within TOSA's bounds",
                    _ => "follow block float's rules, which are outside TOSA's bounds",
                };
                let against = if numerics == Numerics::Bf16 { " against FP32" } else { "" };
                log::info!(
                    "verified output {index}: all {total} elements {rules} (relative L2 error \
                     {error:.1e}{against})"
                );
            }
        }
    }

    fn unlimited_elements(&self) -> usize {
        self.audit.unlimited.iter().map(|(_, count)| count).sum()
    }

    /// Adds its keys to a report.
    pub(crate) fn add_to(&self, report: &mut serde_json::Value) {
        report["relative_l2_errors"] = self.relative_l2.clone().into();
        report["verification"] = json!({
            "operators": self.audit.operators,
            "block_float_products": self.audit.block_float_products,
            "extra_runs": self.audit.runs,
            "unlimited_elements": self.unlimited_elements(),
            "unjudged_outputs": self.audit.unjudged_outputs,
        });
    }
}
