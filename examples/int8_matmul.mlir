// A quantised product: INT8 operands with zero points, summed in INT32 and rescaled to INT8.
func.func @main(%a: tensor<1x128x256xi8>, %b: tensor<1x256x128xi8>) -> tensor<1x128x128xi8> {
  %a_zp = "tosa.const"() <{values = dense<-2> : tensor<1xi8>}> : () -> tensor<1xi8>
  %b_zp = "tosa.const"() <{values = dense<3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %sum_zp = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %y_zp = "tosa.const"() <{values = dense<5> : tensor<1xi8>}> : () -> tensor<1xi8>
  // The scale is multiplier / 2^shift, about 1 / 2896.
  %multiplier = "tosa.const"() <{values = dense<1518500250> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<42> : tensor<1xi8>}> : () -> tensor<1xi8>
  %sum = tosa.matmul %a, %b, %a_zp, %b_zp
      : (tensor<1x128x256xi8>, tensor<1x256x128xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x128x128xi32>
  %y = tosa.rescale %sum, %multiplier, %shift, %sum_zp, %y_zp
      {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false}
      : (tensor<1x128x128xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x128x128xi8>
  return %y : tensor<1x128x128xi8>
}
