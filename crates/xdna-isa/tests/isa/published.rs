//! Files of the published crates that are dev-dependencies, read where Cargo keeps them and never copied.

use std::path::Path;
use std::process::Command;

/// The bytes at `path` in the crate `package`.
pub fn file(package: &str, path: &str) -> Vec<u8> {
    let arguments = ["metadata", "--format-version=1", "--filter-platform=host-tuple"];
    let output = Command::new(env!("CARGO")).args(arguments).output().expect("cargo runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let found = packages.find(|found| found["name"] == package).expect("it is a dependency");
    std::fs::read(Path::new(found["manifest_path"].as_str().unwrap()).with_file_name(path)).unwrap()
}
