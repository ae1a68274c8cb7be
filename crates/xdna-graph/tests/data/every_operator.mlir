// Each operator once, with attributes that are not the defaults.
func.func @main(%image: tensor<1x6x5x2xi8>, %x: tensor<2x3xbf16>, %w: tensor<1x4x2xf8E5M2>)
    -> (tensor<1x2x2x2xi8>, tensor<1x4x2xf32>, tensor<2x2xbf16>, tensor<4x4xbf16>, tensor<1x8x4xbf16>, tensor<1x5x4x2xi32>, tensor<1x10x7x2xi32>, tensor<1x3x3x2xi32>, tensor<1x11x4x2xi32>, tensor<1x3x2x3x1xi32>) {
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

  %sine = "tosa.sin"(%square) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %cosine = "tosa.cos"(%sine) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %log = "tosa.log"(%sigmoid) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %floor = "tosa.floor"(%log) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %ceil = "tosa.ceil"(%cosine) : (tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %power = "tosa.pow"(%sigmoid, %floor) : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %some = "tosa.const"() <{values = dense<[[true, false, false, false]]> : tensor<1x4xi1>}> : () -> tensor<1x4xi1>
  %yes = "tosa.const"() <{values = dense<true> : tensor<4x1xi1>}> : () -> tensor<4x1xi1>
  %diagonal = "tosa.const"() <{values = dense<[[true, false, false, false], [false, true, false, false], [false, false, true, false], [false, false, false, true]]> : tensor<4x4xi1>}>
      : () -> tensor<4x4xi1>
  %equal = "tosa.equal"(%ceil, %abs) : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xi1>
  %above = "tosa.greater"(%ceil, %abs) : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xi1>
  %from = "tosa.greater_equal"(%power, %abs) : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xi1>
  %and = "tosa.logical_and"(%above, %yes) : (tensor<4x4xi1>, tensor<4x1xi1>) -> tensor<4x4xi1>
  %or = "tosa.logical_or"(%equal, %some) : (tensor<4x4xi1>, tensor<1x4xi1>) -> tensor<4x4xi1>
  %xor = "tosa.logical_xor"(%from, %diagonal) : (tensor<4x4xi1>, tensor<4x4xi1>) -> tensor<4x4xi1>
  %not = "tosa.logical_not"(%xor) : (tensor<4x4xi1>) -> tensor<4x4xi1>
  %all = "tosa.reduce_all"(%not) <{axis = 1 : i32}> : (tensor<4x4xi1>) -> tensor<4x1xi1>
  %any = "tosa.reduce_any"(%and) <{axis = 0 : i32}> : (tensor<4x4xi1>) -> tensor<1x4xi1>
  %smallest = "tosa.reduce_min"(%square) <{axis = 0 : i32, nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<4x4xbf16>) -> tensor<1x4xbf16>
  %volume = "tosa.reduce_product"(%sigmoid) <{axis = 1 : i32}> : (tensor<4x4xbf16>) -> tensor<4x1xbf16>
  %either = "tosa.select"(%or, %smallest, %volume) : (tensor<4x4xi1>, tensor<1x4xbf16>, tensor<4x1xbf16>) -> tensor<4x4xbf16>
  %first = "tosa.select"(%all, %either, %ceil) : (tensor<4x1xi1>, tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  %chosen = "tosa.select"(%any, %power, %first) : (tensor<1x4xi1>, tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>

  %best = "tosa.argmax"(%matrix) <{axis = 2 : i32, nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<1x4x4xbf16>) -> tensor<1x4xi32>
  %rows = "tosa.gather"(%matrix, %best) : (tensor<1x4x4xbf16>, tensor<1x4xi32>) -> tensor<1x4x4xbf16>
  %order = "tosa.const"() <{values = dense<[[2, 0, 3, 1]]> : tensor<1x4xi32>}> : () -> tensor<1x4xi32>
  %placed = "tosa.scatter"(%matrix, %order, %rows) : (tensor<1x4x4xbf16>, tensor<1x4xi32>, tensor<1x4x4xbf16>) -> tensor<1x4x4xbf16>
  %mirrored = "tosa.reverse"(%placed) <{axis = 1 : i32}> : (tensor<1x4x4xbf16>) -> tensor<1x4x4xbf16>
  %twice = "tosa.const_shape"() <{values = dense<[1, 2, 1]> : tensor<3xindex>}> : () -> !tosa.shape<3>
  %tiled = "tosa.tile"(%mirrored, %twice) : (tensor<1x4x4xbf16>, !tosa.shape<3>) -> tensor<1x8x4xbf16>

  %three = "tosa.const"() <{values = dense<3> : tensor<1x1x1x1xi32>}> : () -> tensor<1x1x1x1xi32>
  %quotient = "tosa.intdiv"(%conv, %three) : (tensor<1x5x4x2xi32>, tensor<1x1x1x1xi32>) -> tensor<1x5x4x2xi32>
  %halved = "tosa.arithmetic_right_shift"(%quotient, %three) <{round = true}> : (tensor<1x5x4x2xi32>, tensor<1x1x1x1xi32>) -> tensor<1x5x4x2xi32>
  %left = "tosa.logical_left_shift"(%halved, %three) : (tensor<1x5x4x2xi32>, tensor<1x1x1x1xi32>) -> tensor<1x5x4x2xi32>
  %right = "tosa.logical_right_shift"(%conv, %three) : (tensor<1x5x4x2xi32>, tensor<1x1x1x1xi32>) -> tensor<1x5x4x2xi32>
  %shared = "tosa.bitwise_and"(%left, %right) : (tensor<1x5x4x2xi32>, tensor<1x5x4x2xi32>) -> tensor<1x5x4x2xi32>
  %merged = "tosa.bitwise_or"(%shared, %three) : (tensor<1x5x4x2xi32>, tensor<1x1x1x1xi32>) -> tensor<1x5x4x2xi32>
  %inverted = "tosa.bitwise_not"(%merged) : (tensor<1x5x4x2xi32>) -> tensor<1x5x4x2xi32>
  %zeros = "tosa.clz"(%right) : (tensor<1x5x4x2xi32>) -> tensor<1x5x4x2xi32>
  %bits = "tosa.bitwise_xor"(%inverted, %zeros) : (tensor<1x5x4x2xi32>, tensor<1x5x4x2xi32>) -> tensor<1x5x4x2xi32>

  %entries = "tosa.const"() <{values = dense<"0x0B30557A9FC4E90E33587DA2C7EC11365B80A5CAEF14395E83A8CDF2173C6186ABD0F51A3F6489AED3F81D42678CB1D6FB20456A8FB4D9FE23486D92B7DC01264B7095BADF04294E7398BDE2072C51769BC0E50A2F54799EC3E80D32577CA1C6EB10355A7FA4C9EE13385D82A7CCF1163B6085AACFF4193E6388ADD2F71C41668BB0D5FA1F44698EB3D8FD22476C91B6DB00254A6F94B9DE03284D7297BCE1062B50759ABFE4092E53789DC2E70C31567BA0C5EA0F34597EA3C8ED12375C81A6CBF0153A5F84A9CEF3183D6287ACD1F61B40658AAFD4F91E43688DB2D7FC21466B90B5DAFF24496E93B8DD02274C7196BBE0052A4F7499BEE3082D52779CC1E6"> : tensor<256xi8>}>
      : () -> tensor<256xi8>
  %looked_up = "tosa.table"(%scaled, %entries) : (tensor<1x5x4x2xi8>, tensor<256xi8>) -> tensor<1x5x4x2xi8>
  %scale = "tosa.const_shape"() <{values = dense<[4, 2, 2, 1]> : tensor<4xindex>}> : () -> !tosa.shape<4>
  %offset = "tosa.const_shape"() <{values = dense<[-1, 0]> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %border = "tosa.const_shape"() <{values = dense<[1, 0]> : tensor<2xindex>}> : () -> !tosa.shape<2>
  %resized = "tosa.resize"(%looked_up, %scale, %offset, %border) <{mode = #tosa.resize_mode<BILINEAR>}>
      : (tensor<1x5x4x2xi8>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x10x7x2xi32>
  %taps = "tosa.const"() <{values = dense<[[[[1], [-2]], [[3], [4]]]]> : tensor<1x2x2x1xi8>}> : () -> tensor<1x2x2x1xi8>
  %depthwise = "tosa.depthwise_conv2d"(%scaled, %taps, %bias, %zp, %zero8) <{acc_type = i32, pad = array<i64: 0, 0, 1, 0>, stride = array<i64: 2, 1>, dilation = array<i64: 1, 2>}>
      : (tensor<1x5x4x2xi8>, tensor<1x2x2x1xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x3x2xi32>
  %grown = "tosa.transpose_conv2d"(%scaled, %filters, %bias, %zp, %zero8) <{acc_type = i32, out_pad = array<i64: 1, 0, 0, 0>, stride = array<i64: 2, 1>}>
      : (tensor<1x5x4x2xi8>, tensor<2x2x1x2xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x11x4x2xi32>
  %deep = "tosa.const_shape"() <{values = dense<[1, 5, 2, 2, 2]> : tensor<5xindex>}> : () -> !tosa.shape<5>
  %cube = "tosa.reshape"(%scaled, %deep) : (tensor<1x5x4x2xi8>, !tosa.shape<5>) -> tensor<1x5x2x2x2xi8>
  %cubes = "tosa.const"() <{values = dense<[[[[[1, -2]]], [[[3, 4]]]]]> : tensor<1x2x1x1x2xi8>}> : () -> tensor<1x2x1x1x2xi8>
  %offsets = "tosa.const"() <{values = dense<7> : tensor<1xi32>}> : () -> tensor<1xi32>
  %solid = "tosa.conv3d"(%cube, %cubes, %offsets, %zp, %zero8) <{acc_type = i32, pad = array<i64: 1, 0, 0, 0, 0, 1>, stride = array<i64: 2, 1, 1>, dilation = array<i64: 1, 1, 1>}>
      : (tensor<1x5x2x2x2xi8>, tensor<1x2x1x1x2xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x3x2x3x1xi32>
  return %quantised, %product, %copy, %chosen, %tiled, %bits, %resized, %depthwise, %grown, %solid
      : tensor<1x2x2x2xi8>, tensor<1x4x2xf32>, tensor<2x2xbf16>, tensor<4x4xbf16>, tensor<1x8x4xbf16>, tensor<1x5x4x2xi32>, tensor<1x10x7x2xi32>, tensor<1x3x3x2xi32>, tensor<1x11x4x2xi32>, tensor<1x3x2x3x1xi32>
}

{-# dialect_resources: { builtin: { one: "0x02000000803F" } } #-}
