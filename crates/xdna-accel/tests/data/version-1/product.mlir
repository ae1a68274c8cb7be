func.func @main(%a: tensor<1x8x64xbf16>, %b: tensor<1x64x512xbf16>) -> tensor<1x8x512xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %c = tosa.matmul %a, %b, %zero, %zero
      : (tensor<1x8x64xbf16>, tensor<1x64x512xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x8x512xf32>
  return %c : tensor<1x8x512xf32>
}
