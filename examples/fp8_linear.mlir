// A Linear layer with FP8 weights, a scale, a bias and a ReLU, all in one stage.
func.func @main(%x: tensor<1x100x384xbf16>, %weights: tensor<1x384x200xf8E4M3FN>) -> tensor<1x100x200xbf16> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %scale = "tosa.const"() <{values = dense<0.05> : tensor<1x1x200xf32>}> : () -> tensor<1x1x200xf32>
  %bias = "tosa.const"() <{values = dense<0.25> : tensor<1x1x200xf32>}> : () -> tensor<1x1x200xf32>
  %wide = tosa.cast %weights : (tensor<1x384x200xf8E4M3FN>) -> tensor<1x384x200xbf16>
  %product = tosa.matmul %x, %wide, %zero, %zero
      : (tensor<1x100x384xbf16>, tensor<1x384x200xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x100x200xf32>
  %scaled = tosa.mul %product, %scale, %shift
      : (tensor<1x100x200xf32>, tensor<1x1x200xf32>, tensor<1xi8>) -> tensor<1x100x200xf32>
  %biased = tosa.add %scaled, %bias : (tensor<1x100x200xf32>, tensor<1x1x200xf32>) -> tensor<1x100x200xf32>
  %relu = tosa.clamp %biased {min_val = 0.0 : f32, max_val = 0x7F800000 : f32}
      : (tensor<1x100x200xf32>) -> tensor<1x100x200xf32>
  %y = tosa.cast %relu : (tensor<1x100x200xf32>) -> tensor<1x100x200xbf16>
  return %y : tensor<1x100x200xbf16>
}
