"""Gives an ONNX model's named dimensions their sizes, and folds the arithmetic on shapes.

python fix_onnx_shapes.py IN.onnx OUT.onnx NAME=SIZE...
"""

import sys

import onnx
import onnxscript.optimizer

if len(sys.argv) < 3:
    sys.exit(__doc__)
model = onnx.load(sys.argv[1])
sizes = dict(pair.split("=") for pair in sys.argv[3:])
del model.graph.value_info[:]
for tensor in [*model.graph.input, *model.graph.output]:
    for dimension in tensor.type.tensor_type.shape.dim:
        if dimension.dim_param in sizes:
            dimension.dim_value = int(sizes[dimension.dim_param])
model = onnx.version_converter.convert_version(model, 20)
onnx.save(onnxscript.optimizer.optimize(model), sys.argv[2])
