//! `bench`, `tune`, `plan` and `cache`.

use crate::shell::Shell;

/// A fused FP8 product.
fn product(m: usize, k: usize, n: usize) -> String {
    let sized = |text: String, name, rows, columns| {
        text.replace(&format!("<{name}x"), &format!("<1x{rows}x{columns}x"))
    };
    let text = "func.func @main(%a: tensor<Axf8E4M3FN>, %b: tensor<Bxf8E4M3FN>) -> tensor<Cxf32> {
      %zero = \"tosa.const\"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
      %x = tosa.cast %a : (tensor<Axf8E4M3FN>) -> tensor<Axbf16>
      %y = tosa.cast %b : (tensor<Bxf8E4M3FN>) -> tensor<Bxbf16>
      %c = tosa.matmul %x, %y, %zero, %zero
          : (tensor<Axbf16>, tensor<Bxbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<Cxf32>
      return %c : tensor<Cxf32>
    }";
    sized(sized(sized(text.to_owned(), "A", m, k), "B", k, n), "C", m, n)
}

fn shell_with_cache() -> Shell {
    let mut shell = Shell::new();
    shell.prelude = "export XDNA_ACCEL_CACHE=cache";
    shell
}

#[test]
fn bench_sets_fused_beside_unfused() {
    let shell = Shell::new();
    shell.write("g.mlir", product(256, 256, 256));
    let words = ["simulated", "result checked", "of the limit", "faster", "for the MACs"];
    shell.expect(0, "bench g.mlir --device sim --reps 2 --small-pages --report r.json", &words);
    let result = &shell.json("r.json")["results"][0];
    let (fused, unfused) = (&result["fused"], &result["unfused"]);
    assert_eq!((&fused["submissions"], &fused["ddr_bytes"]), (&1.into(), &(384 << 10).into()));
    assert_eq!((&unfused["submissions"], &unfused["ddr_bytes"]), (&3.into(), &(896 << 10).into()));
    assert_eq!(result["floor_cycles"]["macs"], 8192.0);
    // No buffer here is large enough for a huge page.
    assert_eq!(&result["fused_on_small_pages"], fused);
    assert_eq!(result["fusing"]["verdict"], "faster");
    assert!(fused["seconds"]["least"].as_f64() < fused["seconds"]["most"].as_f64());
    shell.expect(2, "bench --only nothing", &["fp8-1024", "bert-base"]);
    shell.expect(2, "bench --reps 0", &["--reps"]);
}

#[test]
fn a_tuned_plan_replays_is_cached_and_fits_only_its_graph() {
    let shell = shell_with_cache();
    // So little work that it pays to drain fewer columns, as crossed rings do.
    shell.write("g.mlir", product(8, 64, 2048));
    shell.write("other.mlir", product(8, 64, 448));
    let tune = "tune g.mlir --device sim --budget 2 --reps 1 --report r.json -o";
    shell.expect(0, &format!("{tune} p.json"), &["ran 2 distinct plans", "chose that plan"]);
    assert_eq!(shell.json("p.json")["crossed"], true);
    assert!(
        !shell.expect(0, "compile g.mlir --plan p.json -o tuned.xdna", &[]).contains("differs")
    );
    shell.expect(0, "compile g.mlir -o plain.xdna", &[]);
    assert!(shell.read("tuned.xdna") != shell.read("plain.xdna"));
    let digest = format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(shell.read("tuned.xdna")));
    assert_eq!(shell.json("p.json")["artifact_sha256"], digest);

    shell.expect(1, "compile g.mlir --plan p.json -o p.json", &["already reads"]);
    shell.expect(1, "compile other.mlir --plan p.json -o x", &["p.json", "for another graph"]);
    let plan = String::from_utf8(shell.read("p.json")).unwrap();
    shell.write("edited.json", plan.replace("\"crossed\": true", "\"crossed\": false"));
    shell.expect(0, "check g.mlir --plan edited.json", &["edited.json", "the code differs"]);
    shell.write("edited.json", plan.replace("\"version\": 1", "\"version\": 2"));
    shell.expect(1, "check g.mlir --plan edited.json", &["version 2"]);
    shell.expect(2, "check g.mlir --plan p.json --columns 2", &["--columns"]);

    shell.expect(0, &format!("{tune} again.json"), &["from the cache"]);
    assert_eq!(
        (shell.read("again.json"), &shell.json("r.json")["plans_run"]),
        (plan.into(), &0.into())
    );
    let entry = format!("cache/plans/{}", shell.list("cache/plans")[0]);
    shell.write(&entry, &shell.read(&entry)[..90]);
    shell.expect(0, &format!("{tune} again.json"), &["warning: ignored a cached plan", "ran 2"]);
    shell.expect(0, "cache", &["cache/plans: 1 plan,"]);
}

#[test]
fn cache_keys_cover_the_graph_the_options_and_the_search() {
    let mut shell = shell_with_cache();
    shell.write("g.mlir", product(8, 64, 64));
    shell.write("e5m2.mlir", product(8, 64, 64).replace("f8E4M3FN", "f8E5M2"));
    let variants = [
        "g.mlir",
        "e5m2.mlir",
        "g.mlir --columns 1",
        "g.mlir --threshold 1.5",
        "g.mlir --hostile 1",
    ];
    for (count, variant) in (1..).zip(variants) {
        shell.expect(
            0,
            &format!("tune {variant} --device sim --budget 1 --reps 1 -o p.json"),
            &["ran 1"],
        );
        assert_eq!(shell.list("cache/plans").len(), count);
    }
    shell.prelude = "export XDNA_ACCEL_CACHE=off";
    shell.expect(0, "tune g.mlir --device sim --budget 1 --reps 1 -o p.json", &["ran 1"]);
    shell.expect(0, "cache", &["XDNA_ACCEL_CACHE is off"]);
    assert_eq!(shell.list("off").len(), 0);
}

#[test]
fn a_pick_whose_verdict_was_withheld_is_not_cached() {
    let shell = shell_with_cache();
    shell.write("g.mlir", product(128, 128, 64));
    let tune = |threshold: f64, words| {
        let line =
            format!("tune g.mlir --device sim --hostile 1 --budget 2 --threshold {threshold}");
        shell.expect(0, &format!("{line} --report r.json -o p.json"), words);
        shell.json("r.json")["best_other"]["speed_up"]["most"].as_f64().unwrap()
    };
    let best_pairing = tune(100.0, &["under the threshold"]);
    tune(best_pairing - 1e-9, &["no verdict", "safe choice is the default", "chose the default"]);
    assert_eq!(shell.list("cache/plans").len(), 1);
}

#[test]
fn clearing_touches_only_plans_and_refuses_an_implausible_tree() {
    let shell = shell_with_cache();
    shell.expect(0, "cache clear", &["cleared 0 plans"]);
    std::fs::create_dir_all(shell.path("cache/plans/a/b/c")).unwrap();
    let plan = format!("{}.json", "0".repeat(64));
    for name in [&format!("cache/plans/{plan}"), &format!("cache/{plan}"), "cache/plans/notes.json"]
    {
        shell.write(name, "{}");
    }
    shell.expect(1, "cache clear", &["too deep"]);
    std::fs::remove_dir_all(shell.path("cache/plans/a")).unwrap();
    std::os::unix::fs::symlink("..", shell.path("cache/plans/up")).unwrap();
    shell.expect(0, "cache clear", &["cleared 1 plan, 2 bytes"]);
    assert_eq!(shell.list("cache/plans"), ["notes.json", "up"]);
    assert_eq!(shell.list("cache"), [&plan, "plans"]);
    (0..10_000).for_each(|index| shell.write(&format!("cache/plans/{index}"), ""));
    shell.expect(1, "cache clear", &["too wide"]);
}

#[test]
fn plan_names_the_highest_precision_that_fits_with_the_sizes_that_a_run_allocates() {
    let shell = Shell::new();
    shell.write("g.mlir", product(256, 256, 256));
    shell.expect(0, "plan g.mlir --memory 1MiB", &["with 10% headroom is BF16", "unchanged"]);
    shell.expect(0, "plan g.mlir --memory 420KiB", &["no precision fits"]);
    shell.expect(
        0,
        "plan g.mlir --memory 384KiB --headroom 0 --report p.json",
        &["is FP8", "already"],
    );
    let variants = &shell.json("p.json")["variants"];
    let size = |variant: usize, how: &str| variants[variant][how]["ddr_working_set_bytes"].clone();
    assert_eq!(
        [size(0, "fused"), size(1, "fused"), size(1, "unfused")],
        [448 << 10, 384 << 10, 640 << 10]
    );

    shell.expect(0, "plan examples/fp8_linear.tosa --memory 1GiB --report p.json", &[]);
    let as_given = &shell.json("p.json")["variants"][1];
    for (how, flag) in [("fused", ""), ("unfused", "--no-fuse")] {
        shell.expect(
            0,
            &format!("run examples/fp8_linear.tosa --device sim {flag} --report r.json"),
            &[],
        );
        assert_eq!(
            as_given[how]["ddr_working_set_bytes"],
            shell.json("r.json")["ddr_working_set_bytes"]
        );
    }
}
