//! Decides whether the system calls of the real node are compiled.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(va_xdna)");
    println!("cargo::rerun-if-env-changed=VIRTIO_ACCEL_XDNA");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let supported = target("OS") == "linux" && target("ARCH") == "x86_64";
    let enabled = match env::var("VIRTIO_ACCEL_XDNA").unwrap_or_default().as_str() {
        "" => supported,
        "0" => false,
        "1" if supported => true,
        "1" => return println!("cargo::error=VIRTIO_ACCEL_XDNA=1 needs an x86-64 Linux target"),
        other => return println!("cargo::error=VIRTIO_ACCEL_XDNA must be 0 or 1, not {other:?}"),
    };
    if enabled {
        println!("cargo::rustc-cfg=va_xdna");
    }
}
