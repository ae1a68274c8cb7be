//! Runs the tests in `tests/passes/`, which are text in and text out.
//!
//! A file holds a pass's input, the line `// ---- after`, and what the pass must print. An error is
//! printed as `error: MESSAGE`. `XDNA_BLESS=1` rewrites what follows that line.

use std::path::Path;

const DIVIDER: &str = "// ---- after\n";

/// Holds `pass` to each file of `tests/passes/FOLDER`.
pub(crate) fn check(folder: &str, pass: impl Fn(&str) -> Result<String, String>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(folder);
    let paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} has no tests", folder.display());
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let (input, expected) = text.split_once(DIVIDER).unwrap_or((&text, ""));
        let output = pass(input).unwrap_or_else(|error| format!("error: {error}\n"));
        if std::env::var_os("XDNA_BLESS").is_some() {
            std::fs::write(&path, [input, DIVIDER, &output].concat()).unwrap();
        } else {
            assert!(output == expected, "{} now gives:\n{output}", path.display());
        }
    }
}
