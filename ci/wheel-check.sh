#!/bin/sh
# Installs a wheel in a new environment outside the checkout, and runs the fused FP8 demo from it.
#
#   ci/wheel-check.sh WHEEL
set -eu

wheel=$(realpath "$1")
source=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case $wheel in
*-abi3-*) ;;
*) echo "$wheel is not for every Python" >&2 && exit 1 ;;
esac

cd "$work"
cp "$source/examples/fp8_matmul.tosa" "$source/examples/fp8_matmul.py" .
python3 -m venv env
env/bin/pip install --quiet --disable-pip-version-check "${wheel}[ort]"
package=$(echo env/lib/*/site-packages/xdna_accel)
if ldd "$package"/*.so | grep -E 'libMLIR|libLLVM|llvm-|libpython'; then
    echo "the wheel needs MLIR or libpython at run time" >&2
    exit 1
fi
test -s "$package/_native.pyi" -a -f "$package/py.typed"
env -i env/bin/python fp8_matmul.py
env -i env/bin/python -c 'import importlib.metadata, xdna_accel
assert xdna_accel.ort.devices()
assert xdna_accel.__version__ == importlib.metadata.version("xdna-accel")'
echo "made $wheel"
