// The products whose code no small example has: a Linear layer in parts, odd rows of FP8, and FP8 times a scale.
func.func @main(%x: tensor<1x1024x1x1024xbf16>, %w: tensor<1024x1x1x1024xbf16>, %a: tensor<1x1701x1701xf8E4M3FN>,
    %codes: tensor<64x64xf8E4M3FN>, %scales: tensor<1x64xf32>)
    -> (tensor<1x1024x1x1024xbf16>, tensor<1x1701x1701xf32>, tensor<64x64xf32>) {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %linear = tosa.conv2d %x, %w, %zero, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, local_bound = false}
      : (tensor<1x1024x1x1024xbf16>, tensor<1024x1x1x1024xbf16>, tensor<1xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x1024x1x1024xbf16>
  %wide = tosa.cast %a : (tensor<1x1701x1701xf8E4M3FN>) -> tensor<1x1701x1701xbf16>
  %square = tosa.matmul %wide, %wide, %zero, %zero
      : (tensor<1x1701x1701xbf16>, tensor<1x1701x1701xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x1701x1701xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %values = tosa.cast %codes : (tensor<64x64xf8E4M3FN>) -> tensor<64x64xf32>
  %scaled = tosa.mul %values, %scales, %shift : (tensor<64x64xf32>, tensor<1x64xf32>, tensor<1xi8>) -> tensor<64x64xf32>
  return %linear, %square, %scaled : tensor<1x1024x1x1024xbf16>, tensor<1x1701x1701xf32>, tensor<64x64xf32>
}
