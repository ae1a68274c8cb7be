#!/bin/bash
# Usage: planted-error.sh WORK_FOLDER
# Proves that VIRTIO_ACCEL_XDNA decides whether the real node is compiled: in a copy of the tree, an
# error planted among its system calls must break exactly the builds that claim to have it.
set -euo pipefail
work=$1

rm -rf "$work/tree"
mkdir -p "$work/tree"
cp -a Cargo.* crates "$work/tree"
cd "$work/tree"
gated=crates/xdna-driver/src/kernel.rs
sed -i 's/libc::ioctl(/&planted_error, /' $gated
grep -q planted_error $gated

outcome() {
    if VIRTIO_ACCEL_XDNA=$1 cargo check --quiet --package xdna-driver --target-dir ../build 2>../errors; then
        echo builds
    elif grep -q planted_error ../errors; then
        echo fails
    else
        cat ../errors >&2
    fi
}

expect() {
    [ "$(outcome "$1")" = "$2" ] || { echo "With VIRTIO_ACCEL_XDNA='$1', expected: it $2" >&2; exit 1; }
    echo "With VIRTIO_ACCEL_XDNA='$1' and the planted error, it $2"
}

expect 0 builds
expect 1 fails
expect "" fails
