//! Graphs as MLIR bytecode, written by two releases of MLIR.

use std::fs;

use xdna_graph::{DType, Graph};

use crate::support::*;

fn bytecode(text: &str, writer: &str, flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("g.mlir"), text).unwrap();
    let arguments = [&["g.mlir", "--emit-bytecode", "-o", "g.mlirbc"], flags].concat();
    output_of(folder.path(), writer, &arguments);
    fs::read(folder.path().join("g.mlirbc")).unwrap()
}

#[test]
#[ignore = "needs test tools"]
fn bytecode_gives_the_graph_that_its_text_gives() {
    for writer in ["mlir-opt-22", "tosa-opt"] {
        for flags in [&[][..], &["--emit-bytecode-version=5"]] {
            let graph = Graph::parse(bytecode(EVERY_OPERATOR, writer, flags));
            assert_same(&graph.unwrap(), &every_operator());
        }
    }
}

#[test]
#[ignore = "needs test tools"]
fn the_orders_of_uses_that_a_pass_leaves_are_passed_over() {
    let graph = Graph::parse(bytecode(EVERY_OPERATOR, "mlir-opt-22", &["--cse", "--canonicalize"]));
    let inputs = every_operator().random_inputs(1);
    assert_eq!(graph.unwrap().evaluate(&inputs), every_operator().evaluate(&inputs));
}

const THREE_FUNCTIONS: &str = r#"
    !q = !quant.uniform<i8:f32, 0.5:3>
    func.func private @declared(tensor<2xf32>)
    func.func @quantised(%x: tensor<3x!q> {tosa.tensor_name = "pixels"}) -> tensor<3x!q> {
      %y = tosa.reverse %x {axis = 0 : i32, layer_name = "first"} : (tensor<3x!q>) -> tensor<?x!q>
      %z = tensor.cast %y : tensor<?x!q> to tensor<3x!q>
      return %z : tensor<3x!q>
    }
    func.func @constants() -> (tensor<2xi64>, tensor<3xi4>, tensor<2xi48>, tensor<1xi1>) {
      %a = arith.constant dense<[-7, 9]> : tensor<2xi64>
      %b = arith.constant dense<[-7, 0, 5]> : tensor<3xi4>
      %c = arith.constant dense<-5000000000> : tensor<2xi48>
      %d = arith.constant dense<true> : tensor<1xi1>
      return %a, %b, %c, %d : tensor<2xi64>, tensor<3xi4>, tensor<2xi48>, tensor<1xi1>
    }"#;

#[test]
#[ignore = "needs test tools"]
fn functions_names_and_odd_types_come_through() {
    let file = bytecode(THREE_FUNCTIONS, "mlir-opt-22", &[]);
    let function = |name| Graph::parse_function(file.clone(), name);
    assert_refused(function(None), &["'declared', 'quantised', 'constants'", "--function"]);
    assert_refused(function(Some("declared")), &["one block"]);
    let quantised = function(Some("quantised")).unwrap();
    let input = &quantised[quantised.inputs()[0]];
    assert_eq!((input.name.as_str(), input.dtype), ("pixels", DType::Int8));
    let constants = function(Some("constants")).unwrap().evaluate(&[]).unwrap();
    let values = Vec::from_iter(constants.iter().flat_map(|value| value.to_f64()));
    assert_eq!(values, [-7.0, 9.0, -7.0, 0.0, 5.0, -5e9, -5e9, 1.0]);
}

#[test]
#[ignore = "needs test tools"]
fn what_cannot_be_read_is_named() {
    let branch = "func.func @main(%c: tensor<i1>, %x: tensor<2xf32>) -> tensor<2xf32> {
        %y = tosa.cond_if %c : tensor<i1> -> tensor<2xf32> { tosa.yield %x : tensor<2xf32> }
            else { tosa.yield %x : tensor<2xf32> }
        return %y : tensor<2xf32> }";
    for (text, flag, words) in [
        (branch, "--emit-bytecode-version=6", &["COND_IF", "not supported"][..]),
        (EVERY_OPERATOR, "--emit-bytecode-version=4", &["version 4", "mlir-opt"]),
        (EVERY_OPERATOR, "--elide-resource-data-from-bytecode", &["CONST", "eliding"]),
    ] {
        assert_refused(Graph::parse(bytecode(text, "mlir-opt-22", &[flag])), words);
    }
}

#[test]
#[ignore = "needs test tools"]
fn damaged_bytecode_never_panics() {
    let file = bytecode(EVERY_OPERATOR, "mlir-opt-22", &[]);
    for length in (0..file.len()).step_by(3) {
        assert!(Graph::parse(file[..length].to_vec()).is_err(), "{length}");
    }
    let survivors: Vec<_> = mutations(&file, 4000).flat_map(Graph::parse).collect();
    assert!(!survivors.is_empty());
    survivors.iter().step_by(8).for_each(exercise);
}
