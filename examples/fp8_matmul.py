"""Runs the fused FP8 product of fp8_matmul.tosa, and checks it against NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
import xdna_accel

model = xdna_accel.load(Path(__file__).with_suffix(".tosa"))
a, b = np.random.default_rng(0).normal(size=(2, 1, 512, 512)).astype(ml_dtypes.float8_e4m3fn)
product = model.run(a, b)["product"]
np.testing.assert_allclose(product, a.astype("f8") @ b.astype("f8"), atol=1e-3)
print(f"{model} agrees with NumPy")
