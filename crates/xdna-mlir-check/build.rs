//! Looks for MLIR where `mlir-sys` will.

use std::path::{Path, PathBuf};
use std::process::Command;

const PREFIX: &str = "MLIR_SYS_220_PREFIX";
const DEBIAN_PREFIX: &str = "/usr/lib/llvm-22";

fn check(llvm_config: &Path) -> Result<(), String> {
    let name = llvm_config.display();
    let ask = |question| match Command::new(llvm_config).arg(question).output() {
        Ok(output) => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        Err(error) => Err(format!("{name} cannot be run: {error}")),
    };
    let version = ask("--version")?;
    if !version.starts_with("22.") {
        return Err(format!("{name} is of version {version}"));
    }
    let headers = Path::new(&ask("--includedir")?).join("mlir-c");
    if !headers.is_dir() {
        return Err(format!("this LLVM has no MLIR: {} is missing", headers.display()));
    }
    Ok(())
}

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    let llvm_config = |prefix: &Path| prefix.join("bin/llvm-config");
    let chosen = std::env::var_os(PREFIX).map(|prefix| llvm_config(prefix.as_ref()));
    let Err(problem) = check(&chosen.unwrap_or(PathBuf::from("llvm-config"))) else { return };

    // A plain failure, unlike `cargo::error`, is shown for crates from git and registries too.
    eprintln!("The compiler needs MLIR 22, and {problem}.");
    if check(&llvm_config(DEBIAN_PREFIX.as_ref())).is_ok() {
        eprintln!("It is installed: set {PREFIX}={DEBIAN_PREFIX} and build again.");
    } else {
        eprintln!("On Debian, `make setup` in a clone of this repository installs it.");
        eprintln!("Then set {PREFIX} to its prefix, such as {DEBIAN_PREFIX}.");
    }
    eprintln!("xdna-backend builds with no MLIR if its default features are off.");
    std::process::exit(1);
}
