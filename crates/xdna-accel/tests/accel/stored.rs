//! What users stored with release 0.1.0, which wrote each file of `tests/data/version-1` from the
//! graph beside it. Those files are never made again.

use serde_json::Value;

use crate::shell::{Shell, repository};

const NOTE: &str = "the code differs from what was tuned";
const TUNE: &str =
    "tune v1/product.mlir --device sim --budget 2 --reps 1 --report r.json -o p.json";

fn with_samples() -> Shell {
    let mut shell = Shell::new();
    shell.link("v1", repository().join("crates/xdna-accel/tests/data/version-1"));
    shell.prelude = "export XDNA_ACCEL_CACHE=cache";
    shell
}

/// The plan, as it looks to a compiler that has changed since.
fn outdated(mut plan: Value) -> String {
    plan["artifact_sha256"] = "0".repeat(64).into();
    plan.to_string()
}

#[test]
fn artifacts_of_version_1_give_the_bytes_that_they_gave() {
    let shell = with_samples();
    for program in ["linear.xdna v1/input-0.npy", "lifted.xdna v1/input-0.npy v1/weights.npy"] {
        for timing in ["", "--hostile 1"] {
            shell.expect(0, &format!("run v1/{program} --device sim {timing} --out out"), &[]);
            assert!(shell.read("out/output-0.npy") == shell.read("v1/output-0.npy"), "{program}");
        }
    }
}

#[test]
fn a_plan_of_version_1_applies_whatever_code_it_now_gives() {
    let shell = with_samples();
    shell.write("old.json", outdated(shell.json("v1/plan.json")));
    shell.expect(0, "compile v1/product.mlir -o plain", &[]);
    shell.expect(0, "compile v1/product.mlir --plan v1/plan.json -o tuned", &[]);
    shell.expect(0, "compile v1/product.mlir --plan old.json -o old", &["old.json", NOTE]);
    assert!(shell.read("old") == shell.read("tuned"));
    // The default now needs no more than the sample's two columns, so another setting is tried too.
    let mut careful = shell.json("v1/plan.json");
    careful["conservative"] = true.into();
    shell.write("careful.json", careful.to_string());
    shell.expect(0, "compile v1/product.mlir --plan careful.json -o planned", &[NOTE]);
    shell.expect(0, "compile v1/product.mlir --columns 2 --conservative -o flagged", &[]);
    assert!(shell.read("planned") == shell.read("flagged"));
    assert!(shell.read("planned") != shell.read("plain"));
    for command in [
        "check",
        "run --device sim --verify",
        "plan --memory 1GiB",
        "bench --device sim --reps 1 --fused-only",
        "tune --device sim --reps 1 --budget 1 -o p.json",
    ] {
        let said = shell.expect(0, &format!("{command} v1/product.mlir --plan old.json"), &[]);
        assert_eq!(said.matches(NOTE).count(), 1, "{command}: {said}");
    }
    for (key, value, words) in [("columns", 0, "1 to 8 columns"), ("tile_rows", 7, "8 to 128")] {
        let mut plan = shell.json("v1/plan.json");
        plan[key] = value.into();
        shell.write("bad.json", plan.to_string());
        shell.expect(1, "check v1/product.mlir --plan bad.json", &["bad.json", words]);
    }
}

#[test]
fn a_cached_plan_whose_code_has_changed_still_answers() {
    let shell = with_samples();
    shell.expect(0, TUNE, &["ran 2"]);
    let entry = format!("cache/plans/{}", shell.list("cache/plans")[0]);
    shell.write(&entry, outdated(shell.json("v1/plan.json")));
    shell.expect(0, TUNE, &[NOTE, "cache clear", "from the cache"]);
    assert_eq!(shell.json("p.json"), shell.json(&entry));
}

#[test]
fn a_pick_cached_by_another_compiler_opens_the_search() {
    let shell = with_samples();
    // With a budget of 2, the search itself never comes to straight rings.
    let mut pick = shell.json("v1/plan.json");
    pick["crossed"] = false.into();
    shell.expect(0, &TUNE.replace("--budget 2", "--budget 2 --threshold 1.01"), &[]);
    let without = shell.json("r.json")["best_other"]["speed_up"].clone();
    shell.write(&format!("cache/plans/{}.json", "1".repeat(64)), outdated(pick));
    shell.expect(0, TUNE, &[NOTE, "timed again", "ran 2"]);
    assert_ne!(shell.json("r.json")["best_other"]["speed_up"], without);
}
