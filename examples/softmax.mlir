// Softmax along the last axis, as exporters spell it.
func.func @main(%x: tensor<64x128xbf16>) -> tensor<64x128xbf16> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %largest = tosa.reduce_max %x {axis = 1 : i32} : (tensor<64x128xbf16>) -> tensor<64x1xbf16>
  %lowered = tosa.sub %x, %largest : (tensor<64x128xbf16>, tensor<64x1xbf16>) -> tensor<64x128xbf16>
  %exp = tosa.exp %lowered : (tensor<64x128xbf16>) -> tensor<64x128xbf16>
  %sum = tosa.reduce_sum %exp {axis = 1 : i32} : (tensor<64x128xbf16>) -> tensor<64x1xbf16>
  %inverse = tosa.reciprocal %sum : (tensor<64x1xbf16>) -> tensor<64x1xbf16>
  %y = tosa.mul %exp, %inverse, %shift
      : (tensor<64x128xbf16>, tensor<64x1xbf16>, tensor<1xi8>) -> tensor<64x128xbf16>
  return %y : tensor<64x128xbf16>
}
