# work.sh DEVICE OUT: what a user runs, on the host and then in the guest. The two must leave the same files.
set -eu
device=$1 out=$2

xdna-accel run fp8_matmul.tosa --device "$device" --out "$out/matmul"
xdna-accel run model.onnx --device "$device" --out "$out/onnx"
xdna-accel generate language-model --device "$device" --quantize fp8 --raw --prompt Once --max-tokens 5 > "$out/text"
if [ -e work.py ]; then python3 work.py "$device" "$out"; fi
