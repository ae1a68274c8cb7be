//! A routine's parameters, read from its MLIR, and how a script's words become them.

use std::fmt::Write;

use xdna_array::OWN_CORE_MEMORY;

use crate::core_memory::BANK;

/// What one word of a call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    /// `i32`.
    Word,
    /// `index`.
    Index,
    /// `memref<?xT>`, of this element type. The word is its address.
    Array(&'static str),
}

const ELEMENTS: [&str; 5] = ["i8", "i16", "i32", "bf16", "f32"];
/// The last parameter of a routine that takes a table of any length: the rest of the call's words.
const REST: &str = "%args: memref<?xi32>";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Signature {
    parameters: Vec<(String, Type)>,
    has_rest: bool,
}

impl Signature {
    /// Reads the header of the first function in `text`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let header = text.split_once("func.func ").and_then(|(_, after)| after.split_once('('));
        let (list, after) =
            header.and_then(|(_, after)| after.split_once(')')).ok_or("it has no header")?;
        if after.trim_start().starts_with("->") {
            return Err("a script cannot take its results".into());
        }
        let mut list: Vec<_> = list.split(',').map(str::trim).filter(|p| !p.is_empty()).collect();
        let has_rest = list.pop_if(|last| *last == REST).is_some();
        let parameter = |text: &str| {
            let (name, mlir) = text.split_once(": ")?;
            let mut types = [Type::Word, Type::Index].into_iter().chain(ELEMENTS.map(Type::Array));
            Some((name.to_owned(), types.find(|each| each.mlir() == mlir)?))
        };
        let parameters = list
            .into_iter()
            .map(|text| parameter(text).ok_or(format!("a script cannot pass `{text}`")));
        Ok(Self { parameters: parameters.collect::<Result<_, _>>()?, has_rest })
    }

    pub fn check(&self, words: &[u32]) -> Result<(), String> {
        let (wanted, given) = (self.parameters.len(), words.len());
        if given < wanted || given > wanted && !self.has_rest {
            return Err(format!("it takes {wanted} arguments, not {given}"));
        }
        let memory = OWN_CORE_MEMORY..OWN_CORE_MEMORY + 4 * BANK;
        for ((name, kind), word) in self.parameters.iter().zip(words) {
            if matches!(kind, Type::Array(_)) && !memory.contains(word) {
                return Err(format!("{name} is at {word:#x}, outside the core's memory"));
            }
        }
        Ok(())
    }

    /// The parameters renamed with `prefix`, and MLIR that passes them on to `@name`.
    pub fn forward(&self, prefix: &str, name: &str) -> (String, String) {
        let list = |each: &dyn Fn(&str, String) -> String| {
            let items = self.parameters.iter().map(|(name, kind)| each(&name[1..], kind.mlir()));
            items.collect::<Vec<_>>().join(", ")
        };
        let values = list(&|name, _| format!("%{prefix}_{name}"));
        let call = format!("  func.call @{name}({values}) : ({}) -> ()\n", list(&|_, mlir| mlir));
        (list(&|name, mlir| format!("%{prefix}_{name}: {mlir}")), call)
    }

    /// MLIR that calls `@name` with the words at the `i32` address `%words`.
    pub fn call(&self, name: &str) -> String {
        let mut text = String::new();
        let mut line = |line: String| writeln!(text, "  {line}").expect("a string grows");
        let (mut values, mut types) = (Vec::new(), Vec::new());
        line(r#"%list = "aie.buffer"(%words) : (i32) -> memref<?xi32>"#.into());
        for (at, (_, kind)) in self.parameters.iter().enumerate() {
            let mlir = kind.mlir();
            line(format!("%at{at} = arith.constant {at} : index"));
            line(format!("%word{at} = memref.load %list[%at{at}] : memref<?xi32>"));
            match kind {
                Type::Word => {}
                Type::Index => {
                    line(format!("%arg{at} = arith.index_cast %word{at} : i32 to index"))
                }
                Type::Array(_) => {
                    line(format!(r#"%arg{at} = "aie.buffer"(%word{at}) : (i32) -> {mlir}"#));
                }
            }
            values.push(format!("%{}{at}", if *kind == Type::Word { "word" } else { "arg" }));
            types.push(mlir);
        }
        if self.has_rest {
            line(format!("%skipped = arith.constant {} : i32", 4 * self.parameters.len()));
            line("%after = arith.addi %words, %skipped : i32".into());
            line(r#"%rest = "aie.buffer"(%after) : (i32) -> memref<?xi32>"#.into());
            values.push("%rest".into());
            types.push(Type::Array("i32").mlir());
        }
        line(format!("func.call @{name}({}) : ({}) -> ()", values.join(", "), types.join(", ")));
        text
    }
}

impl Type {
    fn mlir(self) -> String {
        match self {
            Self::Word => "i32".into(),
            Self::Index => "index".into(),
            Self::Array(element) => format!("memref<?x{element}>"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(parameters: &str) -> Result<Signature, String> {
        Signature::parse(&format!("// (a comment)\nfunc.func private @f({parameters} {{\n}}\n"))
    }

    #[test]
    fn a_call_must_match_the_parameters() {
        let fixed = parse("%to: memref<?xbf16>,\n    %count: index)").unwrap();
        assert_eq!(fixed.check(&[OWN_CORE_MEMORY, 64]), Ok(()));
        assert_eq!(fixed.check(&[OWN_CORE_MEMORY]).unwrap_err(), "it takes 2 arguments, not 1");
        assert_eq!(fixed.check(&[0; 3]).unwrap_err(), "it takes 2 arguments, not 3");
        let swapped = fixed.check(&[64, OWN_CORE_MEMORY]).unwrap_err();
        assert_eq!(swapped, "%to is at 0x40, outside the core's memory");
        let table = parse("%first: i32, %args: memref<?xi32>)").unwrap();
        assert_eq!(
            [0, 1, 5].map(|count| table.check(&vec![0; count]).is_ok()),
            [false, true, true]
        );
    }

    #[test]
    fn what_a_script_cannot_call_is_refused() {
        let vector = parse("%x: vector<32xi16>)").unwrap_err();
        assert_eq!(vector, "a script cannot pass `%x: vector<32xi16>`");
        assert_eq!(parse("%x: i32) -> i32").unwrap_err(), "a script cannot take its results");
    }
}
