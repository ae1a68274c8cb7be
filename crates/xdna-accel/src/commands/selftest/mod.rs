//! `selftest`: the acceptance suite for a real NPU, which leaves one file for a bug report.

mod layers;
mod one_core;
mod probes;
mod stages;
#[cfg(test)]
mod tests;
mod timing;

use std::path::PathBuf;
// The test harness captures only this.
#[cfg(test)]
use std::println as say;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xdna_array::artifact::Artifact;
use xdna_backend::{Backend, Outcome, SimulatorOptions};
use xdna_driver::{Device, Host, SimulatedNode};

use crate::device::DeviceArgs;
use crate::files::Outputs;
use crate::simulator::Pages;
use crate::terminal::Account;
#[cfg(not(test))]
use crate::terminal::say;
use probes::{PROBES, Probe};
use stages::{STAGES, Stage, Subject};
use timing::{TIMED, TOLERANCE, Timed};

const REPORT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write the file for a bug report
    #[arg(long, value_name = "FILE", default_value = "xdna-selftest.json")]
    report: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut outputs = Outputs::default();
    outputs.check([&args.report])?;
    let device = if args.device.simulates() { "sim" } else { "npu" };
    let mut report = json!({ "version": REPORT_VERSION, "xdna_accel": env!("CARGO_PKG_VERSION"), "device": device });
    if args.device.simulates() {
        say!("Testing the simulator. This says nothing about any NPU.");
    } else {
        let diagnosis = Host::this().examine();
        crate::terminal::say_lines(&diagnosis);
        report["host"] = Value::from_iter(diagnosis.findings);
    }
    let verdict = args.device.open(false).and_then(|backend| {
        let suite = Suite::new(&backend)?;
        let verdict = suite.run(&STAGES, &PROBES, &mut report);
        // Times say something wherever the stages pass, whatever the probes found.
        if report.get("probes").is_some() {
            let small =
                args.device.open_with(args.device.simulator.options(false), Pages::Small)?;
            report["timing"] = suite.time(&small, &TIMED)?.into();
        }
        verdict
    });
    report["passed"] = verdict.is_ok().into();
    report["error"] = verdict.as_ref().err().map(|error| format!("{error:#}")).into();

    outputs.add_json(&args.report, &report);
    outputs.commit()?;
    let outcome = if verdict.is_ok() { "Passed" } else { "Failed" };
    say!("{outcome} on {device}. To report the run, attach {}.", args.report.display());
    verdict
}

/// Runs an artifact from a PDI of its own: the path with the most hardware evidence.
fn run_warm(
    backend: &Backend,
    artifact: &Artifact,
    inputs: &[impl AsRef<[u8]>],
) -> Result<Outcome> {
    let model = backend.load(&artifact.to_bytes()?)?;
    model.warm_up()?;
    Ok(model.run(inputs)?)
}

/// A device under test, and the simulator that says what we expect of it.
struct Suite<'a> {
    backend: &'a Backend,
    reference: Backend,
}

fn in_words<T>(outcome: &Result<T>, success: impl FnOnce(&T) -> String) -> String {
    outcome.as_ref().map_or_else(|error| format!("failed: {error:#}"), success)
}

impl<'a> Suite<'a> {
    fn new(backend: &'a Backend) -> Result<Self> {
        Ok(Self { backend, reference: Backend::simulator(SimulatorOptions::default())? })
    }

    /// Stops at the first stage that fails. Probes do not build on each other, so all of them run.
    fn run(&self, stages: &[Stage], probes: &[Probe], report: &mut Value) -> Result<()> {
        let mut records = Vec::new();
        let staged = stages.iter().try_for_each(|stage| self.stage(stage, &mut records));
        report["stages"] = records.into();
        staged?;
        let mut records = Vec::new();
        let differing: Vec<_> = probes
            .iter()
            .filter(|probe| !self.probe(probe, &mut records) && probe.essential)
            .collect();
        report["probes"] = records.into();
        let names: Vec<_> = differing.iter().map(|probe| probe.name).collect();
        ensure!(
            names.is_empty(),
            "results depend on facts that do not hold here: {}",
            names.join("; ")
        );
        Ok(())
    }

    fn stage(&self, stage: &Stage, records: &mut Vec<Value>) -> Result<()> {
        let attempt = |backend, conservative| (stage.run)(&Subject { backend, conservative });
        let outcome = attempt(self.backend, false);
        let mut record =
            json!({ "name": stage.name, "result": in_words(&outcome, |_| "passed".into()) });
        let note = match &outcome {
            Ok(bytes) => {
                let expected = attempt(&self.reference, false)?;
                let differing = bytes
                    .iter()
                    .zip(expected)
                    .filter(|&(&byte, expected)| byte != expected)
                    .count();
                record["bytes_unlike_simulator"] = differing.into();
                (differing > 0).then(|| {
                    format!("{differing} of {} bytes differ from the simulator's", bytes.len())
                })
            }
            Err(_) if stage.compiled => {
                let retry = in_words(&attempt(self.backend, true), |_| "passed".into());
                record["conservative"] = retry.clone().into();
                Some(format!("with the conservative schedule it {retry}"))
            }
            Err(_) => None,
        };
        let note = note.map(|note| format!("; {note}")).unwrap_or_default();
        say!(
            "stage {:<24} {}{note}",
            stage.name,
            if outcome.is_ok() { "passed" } else { "FAILED" }
        );
        records.push(record);
        let account = |error| Account(format!("stage `{}` failed: {error:#}", stage.name));
        Ok(outcome.map(drop).map_err(account)?)
    }

    /// Says whether the device agrees with the simulator.
    fn probe(&self, probe: &Probe, records: &mut Vec<Value>) -> bool {
        let outcome = (probe.run)(self.backend);
        let [seen, expected] = [&outcome, &(probe.run)(&self.reference)]
            .map(|outcome| in_words(outcome, String::clone));
        let agrees = outcome.is_ok() && seen == expected;
        if agrees {
            say!("probe {:<24} {seen}", probe.name);
        } else {
            say!("probe {:<24} DIFFERS: {seen}; the simulator gives {expected}", probe.name);
        }
        records.push(json!({ "name": probe.name, "essential": probe.essential, "agrees": agrees, "device": seen, "simulator": expected }));
        agrees
    }

    /// Sets each figure beside the simulator's. `small` is the same device, on 4 KiB pages.
    fn time(&self, small: &Backend, timed: &[Timed]) -> Result<Vec<Value>> {
        let node = SimulatedNode::new(SimulatorOptions::default());
        let small_reference = Backend::on(Device::simulated(&node)?.on_small_pages())?;
        let label = if self.backend.device_name() == "npu" { "measured" } else { "simulated" };
        let mut records = Vec::new();
        for probe in timed {
            let (backend, reference) = match probe.small_pages {
                true => (small, &small_reference),
                false => (self.backend, &self.reference),
            };
            let (seen, expected) = (probe.measure(backend), probe.measure(reference)?);
            let agrees = seen.as_ref().is_ok_and(|seen| (seen / expected - 1.0).abs() <= TOLERANCE);
            let unit = probe.figure.unit();
            let words = in_words(&seen, |seen| format!("{seen:.2} {unit}, {label}"));
            let note =
                if agrees { String::new() } else { format!("; OFF: the model has {expected:.2}") };
            say!("timing {:<26} {words}{note}", probe.name);
            records.push(json!({
                "name": probe.name, "unit": unit, "agrees": agrees, "simulator": expected,
                "device": seen.as_ref().ok(), "error": seen.as_ref().err().map(|error| format!("{error:#}")),
            }));
        }
        Ok(records)
    }
}
