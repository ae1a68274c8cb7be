#!/bin/bash
# Usage: fuzz.sh XDNA_ACCEL WORK_FOLDER SECONDS [PARSER...]
# Runs libFuzzer on each parser for SECONDS. Corpora and failing inputs stay in WORK_FOLDER.
# ONNX_PYTHON is an interpreter that has `onnx`.
set -euo pipefail
binary=$1 work=$2 seconds=$3
shift 3

host=$(rustc --print host-tuple)
coverage="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4"
for feature in inline-8bit-counters pc-table trace-compares; do
    coverage+=" -Cllvm-args=-sanitizer-coverage-$feature"
done
# Naming the target keeps the flags away from build scripts.
RUSTFLAGS=$coverage cargo build --release --manifest-path fuzz/Cargo.toml --target "$host" --target-dir "$work/build"

samples=$work/samples
"$binary" compile examples/int8_matmul.tosa --columns 1 -o "$samples/compiled.xdna" --emit "$samples"
"$binary" run examples/int8_matmul.tosa --device sim --save-inputs "$samples"
"$ONNX_PYTHON" ci/onnx_tests.py --save "$samples"
cargo run --quiet --package xdna-checkpoint --example gguf_seeds -- "$samples"
peer=$(cargo metadata --format-version=1 --filter-platform=host-tuple |
    grep -o '"manifest_path":"[^"]*/virtio-accel-xdna-[^"/]*' | cut -d '"' -f 4)

declare -A seeds=(
    [artifact]="crates/xdna-array/samples/*.xdna $samples/*.xdna"
    [xdnp]="$peer/tests/data/*.xdnp"
    [stream]="$samples/stream-*.bin"
    [pdi]="$samples/*.pdi"
    [elf]="$samples/*.elf"
    [control]="crates/xdna-array/samples/*.elf"
    [assembly]="crates/xdna-accel/src/commands/selftest/programs/*.s $samples/*.s"
    [tosa]="examples/*.tosa"
    [mlir]="examples/*.mlir"
    [onnx]="$samples/*.onnx"
    [gguf]="$samples/*.gguf"
    [npy]="$samples/*.npy"
)
failed=()
for parser in ${*:-${!seeds[*]}}; do
    corpus=$work/corpus/$parser log=$work/$parser.log
    mkdir -p "$corpus"
    # shellcheck disable=SC2086 # The seeds are patterns.
    cp ${seeds[$parser]} "$corpus"
    if XDNA_FUZZ_PARSER=$parser "$work/build/$host/release/xdna-fuzz" "$corpus" -max_total_time="$seconds" \
        -max_len=32768 -timeout=10 -rss_limit_mb=2048 -artifact_prefix="$work/$parser-" 2>"$log"; then
        echo "$parser: $(tail -n 1 "$log")"
    else
        echo "$parser: FAILED, see $log"
        failed+=("$parser")
    fi
done
[ ${#failed[@]} -eq 0 ]
