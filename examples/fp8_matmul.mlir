// Two FP8 matrices, widened to BF16 and multiplied into FP32. The cores do the widening, so the
// BF16 tensors never reach memory.
func.func @main(%a: tensor<1x512x512xf8E4M3FN>, %b: tensor<1x512x512xf8E4M3FN>) -> tensor<1x512x512xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %a16 = tosa.cast %a : (tensor<1x512x512xf8E4M3FN>) -> tensor<1x512x512xbf16>
  %b16 = tosa.cast %b : (tensor<1x512x512xf8E4M3FN>) -> tensor<1x512x512xbf16>
  %product = tosa.matmul %a16, %b16, %zero, %zero
      : (tensor<1x512x512xbf16>, tensor<1x512x512xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x512x512xf32>
  return %product : tensor<1x512x512xf32>
}
