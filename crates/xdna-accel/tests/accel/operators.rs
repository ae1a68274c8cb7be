//! Everything that is advertised runs, alone and in company.

use virtio_accel_tosa::TosaCapabilityProvider;
use xdna_graph::{CAPABILITIES, Graph, OPERATORS, Target};

use crate::generate::{Generator, Role};
use crate::graphs::chain;
use crate::rig::{Rig, check_all, options, sweep};

const ROLES: [Role; 3] = [Role::Input, Role::Constant, Role::Intermediate];

/// A graph for each operator and pair of types.
fn advertised(role: Role, seed: u64) -> impl Iterator<Item = Graph> {
    let rows = OPERATORS
        .iter()
        .flat_map(|operator| operator.signatures().map(|types| (operator.name(), types)));
    (1000 * seed..)
        .zip(rows)
        .map(move |(seed, (name, types))| Generator::single(name, types, role, seed))
}

#[test]
fn every_advertised_operator_and_type_runs_on_inputs() {
    check_all(advertised(Role::Input, 0));
}

#[test]
fn every_advertised_operator_and_type_runs_on_constants() {
    check_all(advertised(Role::Constant, 1));
}

#[test]
fn every_advertised_operator_and_type_runs_on_intermediates() {
    check_all(advertised(Role::Intermediate, 2));
}

#[test]
fn the_backend_advertises_the_table_and_each_row_is_tosa() {
    let advertised_targets = Rig::new().backend.tosa_capabilities().iter().map(|each| each.target);
    assert!(advertised_targets.eq(CAPABILITIES.iter().map(|each| each.target)));
    // The published validator wrongly refuses a PAD with any constant but 0, ARGMAX of a vector, and
    // an INT48 zero point in the 6 bytes that Arm's tools give it.
    let is_judged = |graph: &Graph| match &graph.nodes()[0] {
        node if node.op.name() == "ARGMAX" => graph[node.inputs[0]].shape.len() > 1,
        node if node.op.name() == "RESCALE" => {
            graph[node.inputs[0]].dtype != xdna_graph::DType::Int48
        }
        node => node.op.name() != "PAD",
    };
    for graph in advertised(Role::Input, 0).filter(is_judged) {
        let file = graph.to_tosa();
        let valid =
            virtio_accel_tosa::parse(&file).unwrap().validate_for(Target::Full.descriptor().target);
        assert!(valid.is_ok(), "{}: {valid:?}", graph.describe(graph.nodes().last().unwrap()));
    }
}

fn drawn_graphs(seeds: std::ops::Range<u64>) {
    sweep(seeds.map(|seed| Generator::any(seed, 2 + seed as usize % 9)), |rig, graph, turn| {
        let options = options(|options| {
            options.columns = 1 + (turn % 8) as u8;
            options.fuse = turn % 2 == 1;
        });
        rig.check_same(graph, &options)
    });
}

#[test]
fn drawn_graphs_agree_with_the_host_fused_or_not() {
    drawn_graphs(0..24);
}

#[test]
fn a_chain_of_200_operators_is_exact() {
    Rig::new().check(&chain(200));
}

#[test]
#[ignore = "long"]
fn many_drawn_graphs_agree_with_the_host() {
    drawn_graphs(24..600);
}

#[test]
#[ignore = "long"]
fn every_operator_runs_in_many_shapes_under_hostile_timing() {
    let graphs = (3..12).flat_map(|seed| advertised(ROLES[seed as usize % 3], seed));
    sweep(graphs, |_, graph, seed| Rig::hostile(seed).check_with(graph, &Default::default()));
}

#[test]
#[ignore = "long"]
fn a_graph_of_10000_operators_runs() {
    Rig::new().check(&chain(10_000));
}
