//! The conformance files of the `virtio-accel` crate, read where Cargo unpacked it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--filter-platform=host-tuple"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let manifest = &named(&metadata["packages"], "virtio-accel")["manifest_path"];
    Path::new(manifest.as_str().unwrap()).with_file_name("conformance/v1.0")
});

fn parse(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn theirs(name: &str) -> Value {
    parse(&FOLDER.join(name))
}

/// The `wire` section of our `layout.json`.
pub fn our_wire_layout() -> Value {
    parse(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../layout.json"))["wire"].take()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap()
}

pub fn bytes(hex: &Value) -> Vec<u8> {
    let hex = hex.as_str().unwrap();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
