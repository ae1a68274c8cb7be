//! The kernel library: the MLIR files of `kernels/`, split into their functions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

macro_rules! kernels {
    ($($path:literal),* $(,)?) => {
        &[$(include_str!(concat!("../../../kernels/", $path))),*]
    };
}

/// Every file holds top-level `func.func`s, each starting and ending at the left margin.
const FILES: &[&str] = kernels![
    "interpreter.mlir",
    "lanes/arithmetic_bf16.mlir",
    "lanes/arithmetic_f32.mlir",
    "lanes/broadcast.mlir",
    "lanes/cast_float.mlir",
    "lanes/cast_integer.mlir",
    "lanes/common.mlir",
    "lanes/compare.mlir",
    "lanes/functions.mlir",
    "lanes/reduce.mlir",
    "lanes/scale_integer.mlir",
    "maps/bytes.mlir",
    "maps/transpose.mlir",
    "matmul_block.mlir",
    "matmul_float.mlir",
    "matmul_formats.mlir",
    "matmul_int8.mlir",
    "widen.mlir",
];

static FUNCTIONS: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let mut functions = BTreeMap::new();
    for file in FILES {
        let mut rest = *file;
        while let Some(end) = rest.find("\n}\n") {
            let (function, after) = rest.split_at(end + 3);
            let header = function.find("func.func ").expect("a margin brace closes a function");
            let name = symbols(&function[header..]).next().expect("a function has a name");
            assert!(functions.insert(name, function).is_none(), "@{name} is defined twice");
            rest = after;
        }
    }
    functions
});

/// The symbols that some MLIR names.
pub(crate) fn symbols(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().map(|line| line.split("//").next().unwrap_or(line));
    code.flat_map(|line| line.split('@').skip(1))
        .filter_map(|after| after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

/// The text of `roots` and of every library function that they reach, in order of name.
pub(crate) fn source<'a>(roots: impl IntoIterator<Item = &'a str>) -> String {
    let mut needed = BTreeSet::new();
    let mut pending: Vec<&str> = roots.into_iter().collect();
    while let Some(name) = pending.pop() {
        if let Some((name, text)) = FUNCTIONS.get_key_value(name)
            && needed.insert(*name)
        {
            pending.extend(symbols(text));
        }
    }
    needed.into_iter().map(|name| FUNCTIONS[name]).collect()
}
