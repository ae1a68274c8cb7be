//! Graphs as MLIR text.

use std::fs;

use xdna_graph::{Conv2d, DType, Graph, NanMode, Op};

use crate::support::*;

#[test]
fn attributes_and_parameters_reach_their_fields() {
    let graph = every_operator();
    let ops: Vec<&Op> = graph.nodes().iter().map(|node| &node.op).collect();
    let (pad, stride, dilation) = ([1, 0, 0, 2], [1, 2], [2, 1]);
    let conv = Conv2d {
        pad,
        stride,
        dilation,
        input_zp: -3,
        weight_zp: -3,
        ..Conv2d::plain(DType::Int32)
    };
    for op in [
        Op::Conv2d(conv),
        Op::Clamp { min: -0.5, max: f64::INFINITY, nan: NanMode::Ignore },
        Op::Pad { padding: vec![[1, 0], [1, 1]], bits: 0x3f80 },
        Op::Slice { start: vec![1, 3], size: vec![2, 2] },
    ] {
        assert!(ops.contains(&&op), "{op:?}");
    }
    let bias = graph[graph.nodes()[0].inputs[2]].constant.as_ref().unwrap();
    assert_eq!(bias.to_f64(), [1.0, -2.0]);
}

#[test]
#[ignore = "needs test tools"]
fn every_syntax_that_the_tools_print_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("g.mlir"), EVERY_OPERATOR).unwrap();
    for printer in ["mlir-opt-22", "tosa-opt"] {
        for flags in [
            &[][..],
            &["--mlir-print-op-generic"],
            &["--mlir-print-debuginfo", "--mlir-print-elementsattrs-with-hex-if-larger=1"],
            &["--mlir-print-debuginfo", "--mlir-print-op-generic"],
        ] {
            let text = output_of(folder.path(), printer, &[&["g.mlir"], flags].concat());
            assert_same(&Graph::from_mlir(&text).unwrap(), &every_operator());
        }
    }
}

#[test]
#[ignore = "needs test tools"]
fn deserialised_text_keeps_the_names_of_inputs() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("g.tosa"), every_operator().to_tosa()).unwrap();
    for flags in [&[][..], &["--mlir-print-op-generic"]] {
        let arguments = [&["--deserialize", "g.tosa", "-o", "g.mlir"], flags].concat();
        output_of(folder.path(), "tosa-translate", &arguments);
        let graph = Graph::parse(fs::read(folder.path().join("g.mlir")).unwrap()).unwrap();
        assert_same(&graph, &every_operator());
        assert_eq!(graph[graph.inputs()[0]].name, "image");
    }
}

#[test]
fn windows_line_ends_and_a_byte_order_mark_change_nothing() {
    let text = format!("\u{feff}{}", EVERY_OPERATOR.replace('\n', "\r\n"));
    assert_eq!(Graph::parse(text.into_bytes()).unwrap(), every_operator());
}

#[test]
fn mistakes_are_reported_with_their_line() {
    for (right, wrong, words) in [
        ("\"tosa.erf\"", "\"tosa.rfft2d\"", &["line 41", "RFFT2D 'erf'", "not supported"][..]),
        ("\"tosa.erf\"", "\"arith.negf\"", &["line 41", "TOSA dialect"]),
        ("(%times)", "(%timse)", &["line 41", "defined above", "timse"]),
        ("(%times)", "(%root)", &["line 41", "'root'", "type"]),
        ("local_bound", "locale_bound", &["line 11", "CONV2D", "'locale_bound'"]),
        ("[33, 38]", "[33, 38, 1]", &["line 10", "`]`"]),
        ("[33, 38]", "[33, 300]", &["line 10", "INT8", "300"]),
        ("[33, 38]", "[33, 63]", &["line 13", "RESCALE 'scaled'", "2 to 62"]),
        ("SINGLE_ROUND", "NO_ROUND", &["RESCALE 'scaled'", "NO_ROUND"]),
        ("{ one:", "{ two:", &["line 22", "'one'", "missing"]),
        ("f8E5M2", "f80", &["CAST 'wide'", "'f80'"]),
        ("1x6x5x2", "?x6x5x2", &["'image'", "dynamic"]),
        (
            "<1x4x2xf32>",
            "<1x4x2xbf16>",
            &["MATMUL 'product'", "BF16 -> BF16", "BF16, FP32 -> FP32"],
        ),
    ] {
        assert_refused(Graph::from_mlir(&EVERY_OPERATOR.replace(right, wrong)), words);
    }
}

#[test]
fn a_small_text_cannot_declare_a_huge_constant() {
    let huge = "tensor<1000000000xi8>";
    let text = format!(
        "func.func @main() -> {huge} {{
           %c = tosa.const values(dense<1> : {huge}) : () -> {huge}
           return %c : {huge} }}"
    );
    assert_refused(Graph::from_mlir(&text), &["'c'", "limit of 134217728 bytes"]);
    assert_refused(
        Graph::from_mlir(&text.replace("<1>", &format!("<{}", "[".repeat(1 << 20)))),
        &["line"],
    );
}

#[test]
fn damaged_text_never_panics() {
    let end = EVERY_OPERATOR.trim_end().len();
    for length in (0..end).step_by(7) {
        assert!(Graph::from_mlir(&EVERY_OPERATOR[..length]).is_err());
    }
    let survivors: Vec<_> =
        mutations(EVERY_OPERATOR.as_bytes(), 4000).flat_map(Graph::parse).collect();
    assert!(!survivors.is_empty());
    survivors.iter().for_each(exercise);
}
