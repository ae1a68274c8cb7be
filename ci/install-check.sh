#!/bin/sh
# Installs and uses the last commit as a stranger would: from its git URL, in another folder.
#
#   ci/install-check.sh BUILD_FOLDER
set -eu

CARGO_TARGET_DIR=$(realpath -m "$1")
export CARGO_TARGET_DIR
repository=$(realpath "$(dirname "$0")/..")
graph=$repository/examples/fp8_matmul.tosa
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

install() {
    cargo install --git "file://$repository" --locked --root "$work" xdna-accel
}

if MLIR_SYS_220_PREFIX=/nowhere install 2> log || ! grep 'needs MLIR 22' log; then
    cat log
    echo "A build with no MLIR did not give the remedy." >&2
    exit 1
fi

export MLIR_SYS_220_PREFIX=/usr/lib/llvm-22
install
bin/xdna-accel run "$graph" --verify
bin/xdna-accel compile "$graph" -o graph.xdna

cp -r "$repository/ci/outside" .
cd outside
cargo add xdna-backend --git "file://$repository"
cargo run --release -- "$graph"

export MLIR_SYS_220_PREFIX=/nowhere
cargo add xdna-backend --git "file://$repository" --no-default-features
cargo run --release -- ../graph.xdna
