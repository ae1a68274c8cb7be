//! Simulated cycle counts are deterministic, so each has a committed budget.
//!
//! These shapes are small enough for every test run. `make bench` has the full-size ones.

use xdna_compiler::{Numerics, Options};
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Int8};
use xdna_sim::Mode;

use crate::harness::{run, simulator};
use crate::products::product;

#[test]
fn products_stay_within_their_cycle_budgets() {
    let mut over = Vec::new();
    for (types, shape, numerics, budget) in [
        ([Fp8E4M3; 2], [1, 512, 512, 512], Numerics::Exact, 110_000),
        ([Fp8E5M2; 2], [1, 1024, 512, 128], Numerics::Exact, 75_500),
        ([Bf16; 2], [1, 500, 260, 452], Numerics::Exact, 76_000),
        ([Bf16, Fp8E4M3], [1, 1, 1024, 1024], Numerics::Exact, 40_000),
        ([Int8; 2], [1, 512, 1024, 512], Numerics::Exact, 69_500),
        ([Bf16; 2], [1, 512, 512, 512], Numerics::BlockFloat, 69_500),
    ] {
        let graph = product(types, shape, [false, types[0] != types[1]]);
        let mut options = Options::default();
        options.numerics = numerics;
        let inputs = graph.random_inputs(0);
        let run = run(&graph, &inputs, &options, simulator(Mode::Exact));
        let verdict = &graph.verify(&inputs, &run.outputs).unwrap()[0];
        let right =
            if numerics == Numerics::Exact { verdict.passed } else { verdict.relative_l2 < 0.015 };
        assert!(right, "{types:?} {shape:?}: {verdict}");
        println!("{types:?} {shape:?} {numerics}: {} cycles, simulated", run.report.array_cycles);
        if run.report.array_cycles > budget {
            over.push(format!(
                "{types:?} {shape:?} {numerics}: {} of {budget}",
                run.report.array_cycles
            ));
        }
    }
    assert!(over.is_empty(), "over budget: {over:#?}");
}
