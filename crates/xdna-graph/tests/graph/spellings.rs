//! The other ways in which converters spell a graph in MLIR text.

use xdna_graph::{DType, Graph, Value};

use crate::support::*;

/// `x + [1, 2, 3]`, as a function of this name.
fn plus(name: &str) -> String {
    format!(
        "func.func @{name}(%x: tensor<3xf32>) -> tensor<3xf32> {{
           %c = \"tosa.const\"() <{{values = dense<[1.0, 2.0, 3.0]> : tensor<3xf32>}}> : () -> tensor<3xf32>
           %y = tosa.add %x, %c : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
           return %y : tensor<3xf32>
         }}
        "
    )
}

/// What a graph gives for inputs that count up from 0.
fn result(graph: &Graph) -> Vec<f64> {
    let counting = |&id| Value::from_fn(graph[id].dtype, &graph[id].shape, |index| index as f64);
    graph.evaluate(&Vec::from_iter(graph.inputs().iter().map(counting))).unwrap()[0].to_f64()
}

#[test]
fn constants_aliases_and_notes_give_the_same_graph() {
    let text = plus("main");
    let constant = text.lines().nth(1).unwrap().split_once("= ").unwrap().1;
    let aliased = text.replace("tensor<3xf32>", "!t");
    for variant in [
        text.replace(constant, "arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32> loc(#l)"),
        text.replace("tosa.const", "arith.constant").replace("values", "value"),
        text.replace("values", "value"),
        text.replace(constant, "arith.constant {note} dense_resource<blob> : tensor<3xf32>")
            + "{-# dialect_resources: { builtin: { blob: \"0x040000000000803F0000004000004040\" } } #-}",
        format!("!t = tensor<3xf32>\n{aliased}"),
        format!("#n = 1 : i32\n!e = f32\n#m = [\"a\"]\n!u = tensor<3x!e>\n!t = !u\n{aliased}"),
        text.replace("%x, %c", "%x, %c {layer_name = \"first\", seen, tfl.fused = 1 : i32}"),
    ] {
        let graph = Graph::from_mlir(&variant).unwrap_or_else(|error| panic!("{error}\n{variant}"));
        assert_eq!(result(&graph), [1.0, 3.0, 5.0], "{variant}");
    }
    assert_refused(Graph::from_mlir(&aliased), &["line 1", "alias"]);
    assert_refused(Graph::from_mlir(&format!("!t = !t\n{aliased}")), &["line 2", "alias"]);
}

#[test]
fn an_attribute_that_may_mean_something_is_not_ignored() {
    for (attribute, words) in [
        ("<{layer_name = 1}>", &["ADD", "'layer_name'"][..]),
        ("{acc_type = f32}", &["ADD", "'acc_type'"]),
        ("{quantization_info = #tosa.unary_quant<input_zp = 1>}", &["line 3", "TOSA 0.80"]),
    ] {
        let text = plus("main").replace("%x, %c", &format!("%x, %c {attribute}"));
        assert_refused(Graph::from_mlir(&text), words);
    }
    let slip = plus("main").replace("add %x, %c", "maximum %x, %c {nan_mdoe = IGNORE}");
    assert_refused(Graph::from_mlir(&slip), &["MAXIMUM", "'nan_mdoe'"]);
}

#[test]
fn a_quantised_type_is_the_integer_that_stores_it() {
    let text = |element: &str| {
        format!(
            "func.func @main(%x: tensor<2x{element}>) -> tensor<2x{element}> {{
               %y = tosa.identity %x : (tensor<2x{element}>) -> tensor<2x{element}>
               return %y : tensor<2x{element}> }}"
        )
    };
    for (element, dtype) in [
        ("!quant.uniform<i8:f32, 0.25:-7>", DType::Int8),
        ("!quant.uniform<i8<-127:127>:f32:0, {0.5,0.25}>", DType::Int8),
        ("!quant.uniform<i32:f32, 1.0e-05>", DType::Int32),
    ] {
        let graph = Graph::from_mlir(&text(element)).unwrap();
        assert_eq!(graph[graph.inputs()[0]].dtype, dtype);
    }
    assert_refused(Graph::from_mlir(&text("!quant.uniform<u8:f32, 0.5:128>")), &["'u8'"]);
}

#[test]
fn open_dimensions_of_a_result_are_inferred() {
    let text = "func.func @main(%x: tensor<12xf32>) -> tensor<?x2xf32> {
      %s = tosa.const_shape {values = dense<[-1, 4]> : tensor<2xindex>} : () -> !tosa.shape<2>
      %at = tosa.const_shape {values = dense<[1, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
      %n = tosa.const_shape {values = dense<[-1, 2]> : tensor<2xindex>} : () -> !tosa.shape<2>
      %m = tosa.reshape %x, %s : (tensor<12xf32>, !tosa.shape<2>) -> tensor<?x4xf32>
      %p = tosa.slice %m, %at, %n : (tensor<?x4xf32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<*xf32>
      %y = tensor.cast %p : tensor<*xf32> to tensor<?x2xf32>
      return %y : tensor<?x2xf32> }";
    assert_eq!(result(&Graph::from_mlir(text).unwrap()), [5.0, 6.0, 9.0, 10.0]);
    for (right, wrong, words) in [
        ("?x4xf32", "?x3xf32", &["RESHAPE 'm'", "FP32[3, 4]"][..]),
        ("?x2xf32", "?xf32", &["IDENTITY 'y'", "FP32[2, 2]"]),
        ("[-1, 4]", "[-1, 5]", &["RESHAPE 'm'", "number of elements"]),
        ("[-1, 4]", "[-2, 4]", &["RESHAPE 'm'", "negative"]),
        ("[-1, 4]", "[-1, 0]", &["RESHAPE 'm'"]),
        ("12xf32", "?xf32", &["'x'", "dynamic"]),
    ] {
        assert_refused(Graph::from_mlir(&text.replace(right, wrong)), words);
    }
    let both_open = text.replace("[-1, 4]", "[-1, -1]").replace("?x4xf32", "?x?xf32");
    assert_refused(Graph::from_mlir(&both_open), &["RESHAPE 'm'", "negative"]);
}

#[test]
fn an_open_extent_takes_the_declared_one() {
    let text = "func.func @main(%x: tensor<12xf32>) -> tensor<1x2xf32> {
      %s = tosa.const_shape {values = dense<-1> : tensor<2xindex>} : () -> !tosa.shape<2>
      %at = tosa.const_shape {values = dense<1> : tensor<2xindex>} : () -> !tosa.shape<2>
      %m = tosa.reshape %x, %s : (tensor<12xf32>, !tosa.shape<2>) -> tensor<3x4xf32>
      %y = tosa.slice %m, %at, %s : (tensor<3x4xf32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x2xf32>
      return %y : tensor<1x2xf32> }";
    assert_eq!(result(&Graph::from_mlir(text).unwrap()), [5.0, 6.0]);
}

#[test]
fn a_function_is_chosen_by_its_name() {
    let minus = plus("minus").replace("tosa.add", "tosa.sub");
    let foreign = "func.func private @outside(i32) -> i32
        func.func @loop() { scf.execute_region { scf.yield } return }";
    let read = |text: &str, name| Graph::parse_function(text.as_bytes().to_vec(), name);
    let module = format!("module {{ {minus} {foreign} {} }}", plus("main"));
    assert_eq!(result(&read(&module, None).unwrap()), [1.0, 3.0, 5.0]);
    assert_eq!(result(&read(&module, Some("minus")).unwrap()), [-1.0; 3]);
    assert_eq!(result(&read(&minus, None).unwrap()), [-1.0; 3]);
    assert_refused(read(&minus, Some("main")), &["no function 'main'", "'minus'"]);
    assert_refused(read(&(minus + &plus("plus")), None), &["'minus', 'plus'", "--function"]);
    assert_refused(Graph::parse_function(every_operator().to_tosa(), Some("f")), &["flatbuffer"]);
}

#[test]
fn a_refusal_lists_every_reason_with_its_count() {
    let text = "func.func @main(%x: tensor<4xf32>, %i: tensor<4xui16>) -> tensor<4xi16> {
      %a = tosa.custom %x {operator_name = \"a\"} : (tensor<4xf32>) -> tensor<4xf32>
      %b = tosa.custom %a {operator_name = \"b\"} : (tensor<4xf32>) -> tensor<4xi16>
      %c = tosa.exp %b : (tensor<4xi16>) -> tensor<4xi16>
      %d = tosa.abs %i : (tensor<4xui16>) -> tensor<4xui16>
      %e = tosa.cast %d : (tensor<4xui16>) -> tensor<4xi16>
      %f = tosa.exp %e : (tensor<4xi16>) -> tensor<4xi16>
      %g = tosa.tanh %f : (tensor<4xi16>) -> tensor<4xi16>
      return %g : tensor<4xi16> }";
    let error = Graph::from_mlir(text).unwrap_err();
    let wanted = [("CUSTOM 'a'", 2), ("'ui16'", 2), ("EXP 'c'", 2), ("TANH 'g'", 1)];
    assert_eq!(error.reasons().len(), wanted.len(), "{:#?}", error.reasons());
    for (reason, (words, count)) in error.reasons().iter().zip(wanted) {
        assert!(reason.first.contains(words) && reason.count == count, "{reason:?}");
    }
    assert_eq!(error.to_string(), error.reasons()[0].first);
}
