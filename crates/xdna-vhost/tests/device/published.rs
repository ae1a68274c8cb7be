//! The conformance files of the `virtio-accel` crate.

#[path = "../../../xdna-isa/tests/isa/published.rs"]
mod dependency;

use serde_json::Value;

pub fn theirs(name: &str) -> Value {
    let file = dependency::file("virtio-accel", &format!("conformance/v1.0/{name}"));
    serde_json::from_slice(&file).unwrap()
}

/// The `wire` section of our `layout.json`.
pub fn our_wire_layout() -> Value {
    serde_json::from_str::<Value>(include_str!("../../../../layout.json")).unwrap()["wire"].take()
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
