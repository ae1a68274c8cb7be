//! The kernel library: the MLIR files of `kernels/`, split into their functions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::core_memory::ADDRESSES;

macro_rules! kernels {
    ($($path:literal),* $(,)?) => {
        &[$(include_str!(concat!("../../../../kernels/", $path))),*]
    };
}

/// Every file holds top-level `func.func`s, each starting and ending at the left margin.
const FILES: &[&str] = kernels![
    "depthwise.mlir",
    "interpreter.mlir",
    "lanes/arithmetic_f32.mlir",
    "lanes/broadcast.mlir",
    "lanes/cast_float.mlir",
    "lanes/cast_integer.mlir",
    "lanes/common.mlir",
    "lanes/functions.mlir",
    "lanes/integers.mlir",
    "lanes/reduce.mlir",
    "lanes/reduce_bf16.mlir",
    "maps/bytes.mlir",
    "maps/rows.mlir",
    "maps/transpose.mlir",
    "matmul_block.mlir",
    "matmul_extremes.mlir",
    "matmul_float.mlir",
    "matmul_held.mlir",
    "matmul_int8.mlir",
    "matmul_parts.mlir",
    "matmul_row.mlir",
    "matmul_streamed.mlir",
    "squares.mlir",
    "weights.mlir",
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

/// Each function's name and text.
pub(super) fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    FUNCTIONS.iter().map(|(&name, &text)| (name, text))
}

/// The symbols that some MLIR names.
fn symbols(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().map(|line| line.split("//").next().unwrap_or(line));
    code.flat_map(|line| line.split('@').skip(1))
        .filter_map(|after| after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
}

/// A whole module: the memory map, every library function that `text` reaches, and `text`.
pub(crate) fn module(text: &str) -> String {
    let mut needed = BTreeSet::new();
    let mut pending: Vec<&str> = symbols(text).collect();
    while let Some(name) = pending.pop() {
        if let Some((name, text)) = FUNCTIONS.get_key_value(name)
            && needed.insert(*name)
        {
            pending.extend(symbols(text));
        }
    }
    let addresses = ADDRESSES.iter().map(|(name, value)| format!("#{name} = {value:#x} : i32\n"));
    let functions: String = needed.into_iter().map(|name| FUNCTIONS[name]).collect();
    addresses.collect::<String>() + &functions + text
}

#[cfg(test)]
mod tests {
    use xdna_array::OWN_CORE_MEMORY;

    use super::*;
    use crate::core_memory::BANK;

    #[test]
    fn no_kernel_spells_an_address() {
        let memory = OWN_CORE_MEMORY..OWN_CORE_MEMORY + 4 * BANK;
        for (name, text) in functions() {
            let numbers = text.split_whitespace().filter_map(|word| word.strip_prefix("0x"));
            for number in numbers.filter_map(|digits| u32::from_str_radix(digits, 16).ok()) {
                assert!(!memory.contains(&number), "@{name} holds {number:#x}");
            }
        }
    }
}
