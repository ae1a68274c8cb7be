//! Whole programs, between text and bytes.

use std::collections::BTreeMap;

use crate::text::parse_bundle;
use crate::{BRANCH_ALIGNMENT, Bundle, Error, PROGRAM_BYTES, pad_to_alignment};

/// An assembled program, to be loaded at address 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assembly {
    /// The machine code.
    pub bytes: Vec<u8>,
    /// The address of each label.
    pub labels: BTreeMap<String, u32>,
}

/// Assembles a program of at most [`PROGRAM_BYTES`].
///
/// A line holds a bundle, with `;` between its instructions. `name:` defines a label, `#name` uses it, and `//` starts a
/// comment. `.p2align 4` widens earlier bundles until the next one is aligned, and `.size N` sets the next one's size.
pub fn assemble(source: &str) -> Result<Assembly, Error> {
    let mut layout = Layout::default();
    for (line, number) in source.trim_start_matches('\u{feff}').lines().zip(1..) {
        layout
            .add_line(line, number)
            .map_err(|error| error.within(format_args!("line {number}")))?;
    }

    let mut addresses = vec![0];
    for bundle in &layout.bundles {
        addresses.push(addresses[addresses.len() - 1] + bundle.size() as u32);
    }
    let labels: BTreeMap<_, _> =
        layout.labels.iter().map(|(&name, &index)| (name.to_owned(), addresses[index])).collect();
    let mut bytes = Vec::new();
    for (draft, &(text, number)) in layout.bundles.iter().zip(&layout.sources) {
        let resolved = parse_bundle(text, &|name| labels.get(name).copied());
        let placed = resolved.and_then(|bundle| resize(bundle, draft.size()));
        placed.map_err(|error| error.within(format_args!("line {number}")))?.encode(&mut bytes);
    }
    if bytes.len() > PROGRAM_BYTES {
        return Err(too_large());
    }
    Ok(Assembly { bytes, labels })
}

fn too_large() -> Error {
    Error(format!("the program is larger than a core's {PROGRAM_BYTES} bytes"))
}

fn resize(bundle: Bundle, size: usize) -> Result<Bundle, Error> {
    bundle
        .padded_to(size)
        .ok_or_else(|| Error(format!("no format of {size} bytes holds `{bundle}`")))
}

/// The first pass, which settles sizes. Labels count as 0 in it.
#[derive(Default)]
struct Layout<'a> {
    bundles: Vec<Bundle>,
    /// The text and line number of each bundle.
    sources: Vec<(&'a str, usize)>,
    /// The bundle that follows each label.
    labels: BTreeMap<&'a str, usize>,
    /// How many bundles may no longer be widened.
    settled: usize,
    next_size: Option<usize>,
}

impl<'a> Layout<'a> {
    fn add_line(&mut self, line: &'a str, number: usize) -> Result<(), Error> {
        let mut text = line.split("//").next().unwrap_or(line).trim();
        let is_label = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
        };
        while let Some((name, rest)) = text.split_once(':').filter(|(name, _)| is_label(name)) {
            if self.labels.insert(name, self.bundles.len()).is_some() {
                return Err(Error(format!("the label `{name}` is defined twice")));
            }
            text = rest.trim_start();
        }
        if text.starts_with('.') {
            return self.add_directive(text);
        }
        if text.is_empty() {
            return Ok(());
        }
        if self.bundles.len() == PROGRAM_BYTES / Bundle::default().size() {
            return Err(too_large());
        }
        let mut bundle = parse_bundle(text, &|_| Some(0))?;
        if let Some(size) = self.next_size.take() {
            bundle = resize(bundle, size)?;
            self.settled = self.bundles.len() + 1;
        }
        self.bundles.push(bundle);
        self.sources.push((text, number));
        Ok(())
    }

    fn add_directive(&mut self, text: &str) -> Result<(), Error> {
        match text.split_once(char::is_whitespace).map(|(name, value)| (name, value.trim().parse()))
        {
            Some((".size", Ok(size @ (2 | 4 | 6 | 8 | 10 | 12 | 14 | 16)))) => {
                self.next_size = Some(size)
            }
            Some((".p2align", Ok(4))) => {
                let (settled, free) = self.bundles.split_at_mut(self.settled);
                if !pad_to_alignment(free, settled.iter().map(|bundle| bundle.size() as u32).sum())
                {
                    return Err(Error(format!(
                        "the bundles since the last `.size` cannot be widened to {BRANCH_ALIGNMENT} bytes"
                    )));
                }
                self.settled = self.bundles.len();
            }
            _ => {
                return Err(Error(format!(
                    "`{}` is neither `.p2align 4` nor `.size N` with an even N from 2 to 16",
                    text.escape_debug()
                )));
            }
        }
        Ok(())
    }
}

/// Each bundle's address and bytes. The last may be cut short.
pub(crate) fn split(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let total = rest.len();
    std::iter::from_fn(move || {
        let address = u32::try_from(total - rest.len()).ok()?;
        let bundle;
        (bundle, rest) = rest.split_at(Bundle::length(*rest.first()?).min(rest.len()));
        Some((address, bundle))
    })
}

/// Every bundle of `program`, with its address.
pub fn decode_program(program: &[u8]) -> Result<Vec<(u32, Bundle)>, Error> {
    let decode = |(address, bytes)| match Bundle::decode(bytes) {
        Ok(bundle) => Ok((address, bundle)),
        Err(error) => Err(error.within(format_args!("at {address:#x}"))),
    };
    split(program).map(decode).collect()
}
