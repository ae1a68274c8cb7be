// Each operator once, with attributes that are not the defaults.
func.func @main(%image: tensor<1x6x5x2xi8>, %x: tensor<2x3xbf16>, %w: tensor<1x4x2xf8E5M2>)
    -> (tensor<1x2x2x2xi8>, tensor<1x4x2xf32>, tensor<2x2xbf16>) {
  %zp = "tosa.const"() <{values = dense<-3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero8 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero32 = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %filters = "tosa.const"() <{values = dense<[[[[1, -2]], [[3, 4]]], [[[-5, 6]], [[7, 127]]]]> : tensor<2x2x1x2xi8>}> : () -> tensor<2x2x1x2xi8>
  %bias = "tosa.const"() <{values = dense<"0x01000000FEFFFFFF"> : tensor<2xi32>}> : () -> tensor<2xi32>
  %scales = "tosa.const"() <{values = dense<[1073741824, 1518500250]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %shifts = "tosa.const"() <{values = dense<[33, 38]> : tensor<2xi8>}> : () -> tensor<2xi8>
  %conv = "tosa.conv2d"(%image, %filters, %bias, %zp, %zp) <{acc_type = i32, pad = array<i64: 1, 0, 0, 2>, stride = array<i64: 1, 2>, dilation = array<i64: 2, 1>, local_bound = true}>
      : (tensor<1x6x5x2xi8>, tensor<2x2x1x2xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x5x4x2xi32>
  %scaled = "tosa.rescale"(%conv, %scales, %shifts, %zero32, %zp) <{scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = true, input_unsigned = false, output_unsigned = false}>
      : (tensor<1x5x4x2xi32>, tensor<2xi32>, tensor<2xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x5x4x2xi8>
  %mean = "tosa.avg_pool2d"(%scaled, %zp, %zero8) <{acc_type = i32, kernel = array<i64: 3, 2>, stride = array<i64: 2, 2>, pad = array<i64: 1, 1, 0, 0>}>
      : (tensor<1x5x4x2xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x2x2xi8>
  %pool = "tosa.max_pool2d"(%mean) <{kernel = array<i64: 2, 2>, stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 1, 0>}> : (tensor<1x3x2x2xi8>) -> tensor<1x2x2x2xi8>
  %negated = "tosa.negate"(%pool, %zp, %zero8) : (tensor<1x2x2x2xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x2x2xi8>
  %quantised = "tosa.clamp"(%negated) <{min_val = -100 : i8, max_val = 5 : i8}> : (tensor<1x2x2x2xi8>) -> tensor<1x2x2x2xi8>

  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %one = "tosa.const"() <{values = dense_resource<one> : tensor<1xbf16>}> : () -> tensor<1xbf16>
  %padding = "tosa.const_shape"() <{values = dense<[1, 0, 1, 1]> : tensor<4xindex>}> : () -> !tosa.shape<4>
  %batched = "tosa.const_shape"() <{values = dense<[1, 4, 4]> : tensor<3xindex>}> : () -> !tosa.shape<3>
  %start = "tosa.const_shape"() <{values = dense<[1, 3]> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %size = "tosa.const_shape"() <{values = dense<2> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %clamped = "tosa.clamp"(%x) <{min_val = -0.5 : bf16, max_val = 0x7F80 : bf16, nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<2x3xbf16>) -> tensor<2x3xbf16>
  %turned = "tosa.transpose"(%clamped) <{perms = array<i32: 1, 0>}> : (tensor<2x3xbf16>) -> tensor<3x2xbf16>
  %square = "tosa.pad"(%turned, %padding, %one) : (tensor<3x2xbf16>, !tosa.shape<4>, tensor<1xbf16>) -> tensor<4x4xbf16>
  %matrix = "tosa.reshape"(%square, %batched) : (tensor<4x4xbf16>, !tosa.shape<3>) -> tensor<1x4x4xbf16>
  %wide = "tosa.cast"(%w) : (tensor<1x4x2xf8E5M2>) -> tensor<1x4x2xbf16>
  %product = "tosa.matmul"(%matrix, %wide, %zero, %zero) : (tensor<1x4x4xbf16>, tensor<1x4x2xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x4x2xf32>

  %largest = "tosa.reduce_max"(%square) <{axis = 1 : i32, nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<4x4xbf16>) -> tensor<4x1xbf16>
  %lowered = "tosa.sub"(%square, %largest) : (tensor<4x4xbf16>, tensor<4x1xbf16>) -> tensor<4x4xbf16>
  %exp = "tosa.exp"(%lowered) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %sum = "tosa.reduce_sum"(%exp) <{axis = 1 : i32}> : (tensor<4x4xbf16>) -> tensor<4x1xbf16>
  %inverse = "tosa.reciprocal"(%sum) : (tensor<4x1xbf16>) -> tensor<4x1xbf16>
  %root = "tosa.rsqrt"(%inverse) : (tensor<4x1xbf16>) -> tensor<4x1xbf16>
  %times = "tosa.mul"(%square, %root, %zero8) : (tensor<4x4xbf16>, tensor<4x1xbf16>, tensor<1xi8>) -> tensor<4x4xbf16>
  %erf = "tosa.erf"(%times) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %tanh = "tosa.tanh"(%erf) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %sigmoid = "tosa.sigmoid"(%tanh) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %abs = "tosa.abs"(%square) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %most = "tosa.maximum"(%sigmoid, %abs) <{nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %least = "tosa.minimum"(%sigmoid, %inverse) : (tensor<4x4xbf16>, tensor<4x1xbf16>) -> tensor<4x4xbf16>
  %both = "tosa.add"(%most, %least) : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %joined = "tosa.concat"(%both, %root) <{axis = 1 : i32}> : (tensor<4x4xbf16>, tensor<4x1xbf16>) -> tensor<4x5xbf16>
  %cut = "tosa.slice"(%joined, %start, %size) : (tensor<4x5xbf16>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<2x2xbf16>
  %copy = "tosa.identity"(%cut) : (tensor<2x2xbf16>) -> tensor<2x2xbf16>
  return %quantised, %product, %copy : tensor<1x2x2x2xi8>, tensor<1x4x2xf32>, tensor<2x2xbf16>
}

{-# dialect_resources: { builtin: { one: "0x02000000803F" } } #-}
