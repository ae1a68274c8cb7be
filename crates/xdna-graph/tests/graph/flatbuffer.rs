//! TOSA flatbuffers, as the official tools write them and as damage leaves them.

use std::fs;

use serde_json::{Value as Json, json};
use xdna_graph::{Builder, Bytes, DType, Error, ErrorKind, Graph, OPERATORS, Op, Target};

use crate::support::*;

#[test]
fn what_we_write_is_valid_for_the_published_parser_and_reads_back() {
    let graph = every_operator();
    for operator in OPERATORS {
        assert!(graph.nodes().iter().any(|node| node.op.name() == operator.name()));
    }
    assert_same(&Graph::from_tosa(graph.to_tosa()).unwrap(), &graph);
    // That parser takes PAD's constant for a zero point, which TOSA does not, and demands 0.
    let file = Graph::from_mlir(&EVERY_OPERATOR.replace("803F", "0000")).unwrap().to_tosa();
    virtio_accel_tosa::parse(&file)
        .unwrap()
        .validate_for(Target::Full.descriptor().target)
        .unwrap();
}

#[test]
fn examples_are_what_their_mlir_says() {
    let mut examples = 0;
    for entry in fs::read_dir(repository().join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "mlir") {
            let written = Graph::parse(fs::read(&path).unwrap()).unwrap().to_tosa();
            assert!(
                written == fs::read(path.with_extension("tosa")).unwrap(),
                "run `make examples`"
            );
            examples += 1;
        }
    }
    assert!(examples >= 4);
}

#[test]
fn constants_share_the_memory_of_the_file() {
    let file = Bytes::from(every_operator().to_tosa());
    let graph = Graph::from_tosa(file.clone()).unwrap();
    let constants: Vec<_> = graph.tensors().iter().flat_map(|tensor| &tensor.constant).collect();
    assert_eq!(constants.len(), 10);
    assert!(constants.iter().all(|value| file.as_ptr_range().contains(&value.bytes().as_ptr())));
}

/// MLIR's serializer pads constants and CLAMP bounds, and stamps 1.1-draft unless told otherwise.
#[test]
#[ignore = "needs test tools"]
fn files_from_tosa_translate_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let tool = |program, arguments: &[&str]| output_of(folder.path(), program, arguments);
    fs::write(folder.path().join("draft.mlir"), EVERY_OPERATOR).unwrap();
    let target = "--tosa-attach-target=specification_version=1.0 profiles=pro_fp,pro_int \
                  extensions=bf16,fp8e5m2 level=8k";
    tool("tosa-opt", &["draft.mlir", target, "-o", "stable.mlir"]);
    for source in ["draft.mlir", "stable.mlir"] {
        tool("tosa-translate", &["--serialize", source, "-o", "graph.tosa"]);
        let file = fs::read(folder.path().join("graph.tosa")).unwrap();
        assert_same(&Graph::parse(file).unwrap(), &every_operator());
    }
}

/// The fixture as `flatc` prints it, to be edited and packed again.
struct Editor {
    folder: tempfile::TempDir,
    schema: String,
    json: Json,
}

impl Editor {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let find = "import tosa_tools; print(tosa_tools.__path__[0] + '/bin/tosa.fbs', end='')";
        let schema = output_of(folder.path(), "python3", &["-c", find]);
        fs::write(folder.path().join("g.tosa"), every_operator().to_tosa()).unwrap();
        let print = ["--json", "--strict-json", "--raw-binary", &schema, "--", "g.tosa"];
        output_of(folder.path(), "flatc", &print);
        let json =
            serde_json::from_slice(&fs::read(folder.path().join("g.json")).unwrap()).unwrap();
        Self { folder, schema, json }
    }

    fn file(&self, edit: impl FnOnce(&mut Json)) -> Result<Graph, Error> {
        let mut json = self.json.clone();
        edit(&mut json);
        fs::write(self.folder.path().join("g.json"), json.to_string()).unwrap();
        output_of(self.folder.path(), "flatc", &["--binary", &self.schema, "g.json"]);
        Graph::parse(fs::read(self.folder.path().join("g.tosa")).unwrap())
    }

    fn block(&self, edit: impl FnOnce(&mut Json)) -> Result<Graph, Error> {
        self.file(|json| edit(&mut json["regions"][0]["blocks"][0]))
    }

    /// Merges `fields` into the tensor of that name, or the first operator of that kind.
    fn set(&self, name: &str, fields: Json) -> Result<Graph, Error> {
        let (list, key) =
            if name == name.to_uppercase() { ("operators", "op") } else { ("tensors", "name") };
        self.block(|block| {
            let mut items = block[list].as_array_mut().unwrap().iter_mut();
            let item = items.find(|item| item[key] == name).unwrap();
            item.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        })
    }
}

#[test]
#[ignore = "needs test tools"]
fn quirks_of_official_files_are_accepted() {
    let editor = Editor::new();
    let expected = every_operator();
    for (minor, patch, draft) in [(0, 1, false), (0, 2, true), (1, 0, true)] {
        let version = json!({"_major": 1, "_minor": minor, "_patch": patch, "_draft": draft});
        assert_same(&editor.file(|json| json["version"] = version).unwrap(), &expected);
    }
    assert_same(&editor.set("weight_zp", json!({"data": vec![253; 64]})).unwrap(), &expected);
    let reversed = editor.block(|block| block["operators"].as_array_mut().unwrap().reverse());
    assert_same(&reversed.unwrap(), &expected);
}

#[test]
#[ignore = "needs test tools"]
fn refusals_name_the_operator_the_tensor_and_the_way_out() {
    let editor = Editor::new();
    let future = editor.file(|json| json["version"]["_major"] = json!(2));
    assert_refused(future, &["TOSA 2.0.0", "export it for TOSA 1.0"]);
    let uneven: Vec<u8> = (0..64).collect();
    for (name, fields, words) in [
        ("EXP", json!({"op": "RFFT2D"}), &["RFFT2D 'exp'", "not supported", "cut the graph"][..]),
        ("CAST", json!({"attribute": {"input_unsigned": true}}), &["CAST 'wide'", "TOSA 1.1"]),
        ("EXP", json!({"inputs": ["sum"]}), &["cycle"]),
        ("EXP", json!({"inputs": ["nowhere"]}), &["EXP 'exp'", "'nowhere'", "not declared"]),
        ("EXP", json!({"outputs": ["abs"]}), &["'exp' has no value"]),
        ("w", json!({"type": "FP4E2M1"}), &["CAST 'wide'", "'w'", "FP4E2M1", "export it as"]),
        ("w", json!({"shape": [1, -1, 2]}), &["'w'", "dynamic"]),
        ("w", json!({"shape": [65536, 65536, 65536]}), &["'w'", "limit of 2147483647 bytes"]),
        ("w", json!({"shape": vec![1; 7]}), &["'w'", "limit of 6"]),
        ("w", json!({"name": "w".repeat(2000)}), &["limit of 1024 bytes"]),
        ("product", json!({"shape": [1, 4, 3]}), &["MATMUL 'product'", "[1, 4, 3]", "[1, 4, 2]"]),
        ("filters", json!({"data": [1, 2, 3]}), &["CONST 'filters'", "takes 8 bytes"]),
        ("weight_zp", json!({"data": uneven}), &["CONST 'weight_zp'", "has 64"]),
        ("a_zp", json!({"data": [128, 63]}), &["MATMUL 'product'", "'a_zp'", "must be 0"]),
    ] {
        assert_refused(editor.set(name, fields), words);
    }
}

#[test]
fn damaged_files_never_panic() {
    let file = every_operator().to_tosa();
    // The last bytes are a name's terminator and padding, which nothing reads.
    for length in 0..file.len() - 4 {
        let error = Graph::from_tosa(file[..length].to_vec()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    let survivors: Vec<_> = mutations(&file, 4000).flat_map(Graph::parse).collect();
    assert!((100..3900).contains(&survivors.len()));
    survivors.iter().for_each(exercise);
}

#[test]
fn other_formats_are_told_what_they_are() {
    for (file, words) in [
        (&b"\x1c\0\0\0TFL3\x14\0"[..], &["TFLite", "tosa-converter-for-tflite"][..]),
        (b"\x20\0\0\0ET12eh00", &["PTE", "TOSAPartitioner"]),
        (b"\x08\x0a\x12\x07pytorch", &["ONNX", "xdna-accel compile"]),
        (b"ML\xefR\x0d", &["bytecode", "damaged"]),
        (b"\x93NUMPY\x01\0", &["NumPy array"]),
        (b"", &["0 bytes"]),
    ] {
        assert_refused(Graph::parse(file), words);
    }
}

#[test]
fn a_long_chain_needs_no_recursion() {
    let mut graph = Builder::new();
    let mut last = graph.input("x", DType::Bf16, &[4]).unwrap();
    for _ in 0..100_000 {
        last = graph.named("same name", Op::Abs, &[last]).unwrap();
    }
    let file = graph.finish(&[last]).unwrap().to_tosa();
    assert_eq!(Graph::from_tosa(file).unwrap().folded().nodes().len(), 100_000);
}
