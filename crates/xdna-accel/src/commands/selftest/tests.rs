//! The suite as test cases, on the simulator and on an NPU.

use anyhow::ensure;
use serde_json::{Value, json};
use xdna_backend::{Backend, SimulatorOptions};
use xdna_driver::{Device, Mishap, SimulatedNode};

use super::Suite;
use super::probes::PROBES;
use super::stages::{STAGES, Stage};
use super::timing::TIMED;

fn simulator() -> Backend {
    Backend::simulator(SimulatorOptions { strict: true, ..SimulatorOptions::default() }).unwrap()
}

macro_rules! cases {
    ($($name:ident: $stages:expr, $probes:expr;)*) => {
        cases!(on_simulator, cfg(test), simulator(), $($name: $stages, $probes;)*);
        cases!(
            on_npu, ignore = "needs an NPU; `make hardware-test` runs it", Backend::npu().unwrap(),
            $($name: $stages, $probes;)*
        );
    };
    ($module:ident, $attribute:meta, $backend:expr, $($name:ident: $stages:expr, $probes:expr;)*) => {
        mod $module {
            use super::*;
            $(#[test]
            #[$attribute]
            fn $name() {
                let backend = $backend;
                Suite::new(&backend).unwrap().run($stages, $probes, &mut json!({})).unwrap();
            })*
        }
    };
}

cases! {
    no_op: &STAGES[0..1], &[];
    dma_loopback: &STAGES[1..2], &[];
    one_core: &STAGES[2..3], &[];
    one_column: &STAGES[3..4], &[];
    whole_array: &STAGES[4..5], &[];
    all_fp8_codes: &STAGES[5..6], &[];
    fused_equals_unfused: &STAGES[6..7], &[];
    layers_through_ddr: &STAGES[7..8], &[];
    scripts_in_pages: &STAGES[8..9], &[];
    tensors_on_the_chip: &STAGES[9..11], &[];
    odd_rows: &STAGES[11..12], &[];
    block_float_parts: &STAGES[12..], &[];
    probes: &[], &PROBES;
}

/// Without this, a probe that saw nothing would still agree with itself.
#[test]
fn the_probes_see_what_the_simulator_models() {
    let backend = simulator();
    let expected = [
        "64 of 64 lanes count to 2000",
        "1.00 cycles a MAC",
        "3f800000 3f800001 3f800001 3f800002 3f800000 40000000 0 34800000",
        "31800000 c00000",
        "0",
        "7f800001 7f800001",
        "0",
        "3f80 3f82 3f81 bf80 3f81 7f80",
        "1000 of 1000 passes",
        "3.00 cycles a pass of 3 bundles",
        "1000 of 1000 passes",
        "14.00 cycles a pass of 12 bundles",
        "right from PDI, stream, stream, PDI",
        "64 of 64 bytes right",
        "right",
        "2.00 cycles a pair of loads",
        "0.7 cycles for 32 bytes",
    ];
    assert_eq!(
        PROBES.map(|probe| super::in_words(&(probe.run)(&backend), String::clone)),
        expected
    );
}

#[test]
fn each_unknown_of_the_float_unit_shows_in_its_own_probe() {
    let switches: [fn(&mut SimulatorOptions); 4] = [
        |options| options.float.flush_inputs = true,
        |options| options.float.keep_subnormal_results = true,
        |options| options.float.quiet_nan = true,
        |options| options.float.negative_zero = true,
    ];
    for (number, switch) in switches.into_iter().enumerate() {
        let (mut options, mut report) = (SimulatorOptions::default(), json!({}));
        switch(&mut options);
        Suite::new(&Backend::simulator(options).unwrap())
            .unwrap()
            .run(&[], &PROBES[3..7], &mut report)
            .unwrap();
        let differing = (0..4).filter(|&probe| report["probes"][probe]["agrees"] == false);
        assert_eq!(differing.collect::<Vec<_>>(), [number]);
    }
}

#[test]
fn the_first_failure_stops_the_suite_and_is_retried_conservatively() {
    let picky = |subject: &super::Subject| {
        ensure!(subject.conservative, "too fast");
        Ok(Vec::new())
    };
    let stages =
        [Stage { name: "picky", compiled: true, run: picky }, Stage { name: "later", ..STAGES[0] }];
    let mut report = json!({});
    let error = Suite::new(&simulator()).unwrap().run(&stages, &PROBES, &mut report).unwrap_err();
    assert_eq!(error.to_string(), "stage `picky` failed: too fast");
    assert_eq!(
        report,
        json!({ "stages": [{ "name": "picky", "result": "failed: too fast", "conservative": "passed" }] })
    );
}

#[test]
fn a_device_that_hangs_fails_its_stage_or_its_probe() {
    for (stages, probes, cause) in
        [(&STAGES[..1], &[][..], "job timeout"), (&[], &PROBES[10..11], "lock spacing")]
    {
        let node = SimulatedNode::new(SimulatorOptions::default());
        node.inject(Mishap::CommandHangs(2));
        let backend = Backend::on(Device::simulated(&node).unwrap()).unwrap();
        let error =
            Suite::new(&backend).unwrap().run(stages, probes, &mut Value::Null).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

fn small_pages() -> Backend {
    let node = SimulatedNode::new(SimulatorOptions { strict: true, ..SimulatorOptions::default() });
    Backend::on(Device::simulated(&node).unwrap().on_small_pages()).unwrap()
}

/// Each figure is worked out from the parameters in `docs/timing.md`, not from a run.
#[test]
fn each_timing_probe_shows_its_own_parameter() {
    const CYCLE: f64 = 1.0 / 1.8;
    let expected = [
        ("submission", 64_000.0),
        ("array cycle", CYCLE),
        ("PDI", 0.35),
        ("write", 80.0),
        ("masked write", 110.0),
        ("block write", 0.667),
        ("descriptor", 80.0),
        ("descriptor and patch", 80.0 + 500.0),
        ("push", 150.0),
        ("push and wait, overlapped", 150.0 + 300.0),
        ("round trip, reading", 150.0 + 747.0 * CYCLE + 1350.0 + 300.0),
        ("round trip, writing", 150.0 + 1350.0 + 300.0),
        ("stream", 8.0 / CYCLE),
        ("one-word descriptor", (4.0 + 1.0) * CYCLE),
        ("word through 9 switches", (4.0 + 1.0 + 9.0 * 4.0) * CYCLE),
        ("one shim channel", 13.0),
        ("DDR, reading", 55.0),
        ("DDR, writing", 55.0),
        ("DDR, both", 67.0),
        ("one DRAM channel", 14.8),
        ("two DRAM channels", 29.6),
        ("parts of lines", 55.0 * 132.0 / (64.0 + 2.0 * 56.0)),
        ("short run", 16.0),
        ("short run, 4 KiB on", 20.0),
        ("short run, all channels", 64.0 / 55.0),
        ("short run, shared lines", (64.0 + 15.0 * 432.0) / 16.0 / 55.0),
        ("cached page", 128.0 / 55.0),
        ("page, reading", 5.5 + 3.4 / 8.0),
        ("page, writing", 6.7 + 3.4 / 8.0),
        ("distant page, reading", 5.5 + 3.4),
        ("4 rows a page, writing", (6.7 + 3.4 / 8.0 + 3.0 * 4.0) / 4.0),
        ("page, one channel", 20.0),
    ];
    let (backends, mut wrong) = ([simulator(), small_pages()], Vec::new());
    for (probe, (name, figure)) in TIMED.iter().zip(expected) {
        let seen = probe.measure(&backends[usize::from(probe.small_pages)]);
        if probe.name != name || !seen.as_ref().is_ok_and(|seen| (seen / figure - 1.0).abs() < 0.05)
        {
            wrong.push(format!("{}: {seen:.2?}, not {figure:.2}", probe.name));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_parameter_that_is_off_shows_in_its_own_probe() {
    // A device that is asked for small pages and uses huge ones translates too quickly.
    let backend = simulator();
    let records = Suite::new(&backend).unwrap().time(&backend, &TIMED[26..28]).unwrap();
    let agrees: Vec<_> =
        records.iter().map(|record| (&record["name"], &record["agrees"])).collect();
    assert_eq!(json!(agrees), json!([["cached page", true], ["page, reading", false]]));
}
