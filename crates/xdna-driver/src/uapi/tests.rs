//! Our structures against `layout.json`, and `layout.json` against the kernel's header.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::pinned_layout;

#[test]
fn ioctl_layouts_are_the_pinned_ones() {
    let pinned = &pinned_layout()["ioctls"];
    assert_eq!(super::layouts(), pinned["structures"], "ours are {}", super::layouts());
    assert_eq!(super::constants(), pinned["constants"], "ours are {}", super::constants());
}

/// Compiles one static assertion for each pinned figure of the structures and constants that `wanted` picks.
fn assert_header_agrees(header: &Path, wanted: impl Fn(&str) -> bool) {
    let pinned = &pinned_layout()["ioctls"];
    let entries = |value: &Value| value.as_object().unwrap().clone().into_iter();
    let mut source = String::from("#include <stddef.h>\n#define __counted_by(field)\n");
    writeln!(source, "#include \"{}\"", header.display()).unwrap();
    let mut claim =
        |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    for (name, layout) in entries(&pinned["structures"]).filter(|(name, _)| wanted(name)) {
        for (field, offset) in entries(&layout["offsets"]) {
            claim(format!("offsetof(struct {name}, {field}) == {offset}"));
        }
        let bytes = &layout["bytes"];
        let call = layout["call"].as_str().zip(layout["number"].as_str());
        if name == "drm_syncobj_timeline_wait" {
            // Newer headers append a field.
            claim(format!("sizeof(struct {name}) >= {bytes}"));
            call.inspect(|(call, number)| {
                claim(format!("(DRM_IOCTL_{call} ^ {number}) % 0x10000 == 0"))
            });
        } else {
            claim(format!("sizeof(struct {name}) == {bytes}"));
            call.inspect(|(call, number)| claim(format!("DRM_IOCTL_{call} == {number}")));
        }
    }
    for (name, value) in entries(&pinned["constants"]).filter(|(name, _)| wanted(name)) {
        claim(format!("{name} == {value}"));
    }
    assert!(source.lines().count() > 10, "nothing is compared");
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let output =
        Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().expect("no C compiler");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn is_amdxdna(name: &str) -> bool {
    name.to_lowercase().contains("amdxdna")
}

const DRM_HEADER: &str = "/usr/include/libdrm/drm.h";

#[test]
#[ignore = "needs test tools"]
fn the_drm_header_agrees() {
    assert!(Path::new(DRM_HEADER).exists(), "no {DRM_HEADER}; `make test` installs it");
    assert_header_agrees(Path::new(DRM_HEADER), |name| !is_amdxdna(name));
}

/// Debian 12 has no package with this header.
#[test]
#[ignore = "needs amdxdna_accel.h"]
fn the_amdxdna_header_agrees() {
    let header = std::env::var_os("AMDXDNA_HEADER");
    let header = header.unwrap_or("/usr/include/drm/amdxdna_accel.h".into());
    assert_header_agrees(&std::path::absolute(header).unwrap(), is_amdxdna);
}
