//! Routines: the MLIR functions that a script can call, from `kernels/` or generated.
//!
//! A routine's parameters are `i32`, `index` or `memref<?xT>`, and each is one word of the call.
//! A last parameter `%args: memref<?xi32>` takes any further words.

#[cfg(test)]
mod hot_loops;
pub(crate) mod library;
mod signature;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use signature::Signature;

/// A cheap handle. Routines are ordered by name, and print as it.
#[derive(Clone)]
pub(crate) struct Routine(Arc<Definition>);

struct Definition {
    name: String,
    signature: Signature,
    /// Empty for a routine of the library.
    text: String,
}

impl Routine {
    /// The library's function of this name, if a script can call it.
    pub fn find(name: &str) -> Option<Self> {
        static ROUTINES: LazyLock<BTreeMap<&str, Routine>> = LazyLock::new(|| {
            let routine = |(name, text): (&'static str, &str)| {
                let signature = Signature::parse(text).ok()?;
                let definition = Definition { name: name.into(), signature, text: String::new() };
                Some((name, Routine(Arc::new(definition))))
            };
            library::functions().filter_map(routine).collect()
        });
        ROUTINES.get(name).cloned()
    }

    /// A function with these parameters and this body, which may call the library. Its name is
    /// `stem` and a hash of the text, so equal functions are one routine.
    pub fn generated(stem: &str, parameters: &str, body: &str) -> Self {
        Self::with_callees(stem, parameters, body, "")
    }

    /// A library function that takes `words` from the script, and then what is the same for every tile
    /// as constants, each with its type.
    pub fn with_constants(
        function: &str,
        words: &[&str],
        constants: impl IntoIterator<Item = (String, &'static str)>,
    ) -> Self {
        let mut values: Vec<String> = words.iter().map(|name| format!("%{name}")).collect();
        let type_of = |&name: &&str| if name == "args" { "memref<?xi32>" } else { "i32" };
        let (mut types, mut body) = (Vec::from_iter(words.iter().map(type_of)), String::new());
        let parameters = values.iter().zip(&types).map(|(value, kind)| format!("{value}: {kind}"));
        let parameters = Vec::from_iter(parameters);
        for (index, (value, kind)) in constants.into_iter().enumerate() {
            body += &format!("  %fixed{index} = arith.constant {value}\n");
            values.push(format!("%fixed{index}"));
            types.push(kind);
        }
        let (values, types) = (values.join(", "), types.join(", "));
        body += &format!("  func.call @{function}({values}) : ({types}) -> ()\n");
        Self::generated("product", &parameters.join(", "), &body)
    }

    /// One routine that runs two different generated ones, and takes the arguments of both.
    pub fn then(&self, next: &Self) -> Self {
        let both = [("first", self), ("second", next)];
        let [first, second] =
            both.map(|(prefix, routine)| routine.0.signature.forward(prefix, routine.name()));
        let stem = [self.stem(), next.stem()];
        let (parameters, body) = ([first.0, second.0].join(", "), first.1 + &second.1);
        Self::with_callees(
            &stem.join("_then_"),
            &parameters,
            &body,
            &(self.0.text.clone() + &next.0.text),
        )
    }

    fn with_callees(stem: &str, parameters: &str, body: &str, callees: &str) -> Self {
        let rest = format!("({parameters}) {{\n{body}  return\n}}\n");
        let name = format!("{stem}_{:016x}", fnv1a(&rest));
        let text = format!("func.func private @{name}{rest}{callees}");
        let signature = Signature::parse(&text).unwrap_or_else(|why| panic!("@{name}: {why}"));
        Self(Arc::new(Definition { name, signature, text }))
    }

    /// A routine of this name that takes any words and does nothing, for text that has no bodies.
    #[cfg(test)]
    pub fn declared(name: &str) -> Self {
        let text = format!("func.func private @{name}(%args: memref<?xi32>) {{\n  return\n}}\n");
        let signature = Signature::parse(&text).unwrap_or_else(|why| panic!("@{name}: {why}"));
        Self(Arc::new(Definition { name: name.into(), signature, text }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A generated routine's name, without its hash.
    pub fn stem(&self) -> &str {
        self.name().rsplit_once('_').map_or("", |(stem, _)| stem)
    }

    /// Says what is wrong with these words as its arguments.
    pub fn check(&self, words: &[u32]) -> Result<(), String> {
        self.0.signature.check(words).map_err(|why| format!("a call of @{self}: {why}"))
    }

    /// The symbol of the function that calls it, given the `i32` address of its arguments.
    pub fn entry(&self) -> String {
        format!("run_{self}")
    }

    pub fn is_generated(&self) -> bool {
        !self.0.text.is_empty()
    }

    /// The module of its [`entry`](Self::entry). A generated loop that is not `pipelined` is smaller,
    /// slower and quicker to compile.
    pub fn source(&self, pipelined: bool) -> String {
        let (entry, call) = (self.entry(), self.0.signature.call(self.name()));
        let hints = if pipelined { "{min_trips" } else { "{no_pipeline, min_trips" };
        let text = self.0.text.replace("{min_trips", hints);
        library::module(&format!("{text}func.func @{entry}(%words: i32) {{\n{call}  return\n}}\n"))
    }
}

/// A hash that is the same on every host and release of Rust, since names decide opcodes.
fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The library's routine of this name, which the compiler's own code spells.
impl From<&str> for Routine {
    fn from(name: &str) -> Self {
        Self::find(name).unwrap_or_else(|| panic!("kernels/ has no routine @{name}"))
    }
}

impl Ord for Routine {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for Routine {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Routine {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Routine {}

impl Hash for Routine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "@{self}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_routines_are_equal_when_their_text_is() {
        let [first, again, other] =
            ["%a: i32", "%a: i32", "%a: index"].map(|list| Routine::generated("nothing", list, ""));
        assert_eq!(first, again);
        assert_ne!(first, other);
    }

    #[test]
    fn a_helper_is_no_routine() {
        assert!(Routine::find("pass").is_some());
        assert!(Routine::find("open_message").is_none());
    }
}
