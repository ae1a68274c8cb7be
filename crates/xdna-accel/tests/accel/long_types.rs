//! INT64 and FP64, which keep their types at the boundary and are computed in 32 bits.

use xdna_graph::DType::{self, Fp64, Int64};
use xdna_graph::{Value, npy};

use crate::shell::Shell;

const GRAPH: &str =
    "func.func @main(%n: tensor<5xi64>, %x: tensor<5xf64>) -> (tensor<5xi64>, tensor<5xf64>) {
  %one = arith.constant dense<1> : tensor<1xi64>
  %m = tosa.sub %n, %one : (tensor<5xi64>, tensor<1xi64>) -> tensor<5xi64>
  %y = tosa.add %x, %x : (tensor<5xf64>, tensor<5xf64>) -> tensor<5xf64>
  return %m, %y : tensor<5xi64>, tensor<5xf64>
}";

fn array(dtype: DType, values: [f64; 5]) -> Vec<u8> {
    npy::write(&Value::from_fn(dtype, &[5], |at| values[at]))
}

#[test]
fn values_that_fit_come_back_in_the_declared_types() {
    let shell = Shell::new();
    shell.write("g.mlir", GRAPH);
    shell.expect(0, "check g.mlir", &["INT64 is computed as INT32", "FP64 is computed as FP32"]);
    shell.write("n.npy", array(Int64, [0.0, 7.0, -2147483647.0, 2147483647.0, 65536.0]));
    shell.write("x.npy", array(Fp64, [0.1, -1e38, f64::INFINITY, -0.0, 1e-300]));
    shell.expect(0, "run g.mlir n.npy x.npy --verify --out out", &["INT64[5]", "FP64[5]"]);
    let whole = array(Int64, [-1.0, 6.0, -2147483648.0, 2147483646.0, 65535.0]);
    let real = array(Fp64, [0.2_f32, -2e38, f32::INFINITY, -0.0, 0.0].map(f64::from));
    assert_eq!([shell.read("out/output-0.npy"), shell.read("out/output-1.npy")], [whole, real]);
}

#[test]
fn a_value_that_does_not_fit_is_an_error() {
    let shell = Shell::new();
    shell.write("g.mlir", GRAPH);
    shell.write("n.npy", array(Int64, [1.0; 5]));
    shell.write("x.npy", array(Fp64, [1.0; 5]));
    shell.write("large_n.npy", array(Int64, [0.0, 0.0, 0.0, 2147483648.0, 0.0]));
    shell.write("large_x.npy", array(Fp64, [0.0, -1e39, 0.0, 0.0, 0.0]));
    shell.expect(1, "run g.mlir large_n.npy x.npy", &["element 3", "\"n\"", "INT32"]);
    shell.expect(1, "run g.mlir n.npy large_x.npy", &["element 1", "\"x\"", "-1e39", "FP32"]);
    shell.write("large.mlir", GRAPH.replace("dense<1>", "dense<4294967296>"));
    shell.expect(1, "check large.mlir", &["'one'", "4294967296", "INT32"]);
}
