// Conversions among the float types.

// 64 FP8 codes as BF16. The format has `doublings` fraction bits, its smallest normal code is `smallest_normal`, and
// its codes from `first_special` are infinite or NaN.
//
// Adding min(code, smallest normal) doubles a subnormal code and raises the exponent of any other by one, so doing it
// once for each fraction bit normalises every code. The multiplier then moves the code into place, and adds the
// exponent's bias and the sign. No float arithmetic is involved, so zeros and NaN keep their signs.
func.func private @fp8_to_bf16(%codes: vector<64xi8>, %doublings: index, %smallest_normal: vector<64xi8>,
    %first_special: vector<64xi8>, %place: vector<64xi8>, %bias: vector<64xi8>, %special_bias: vector<64xi8>)
    -> vector<64xi16> {
  %c1 = arith.constant 1 : index
  %c0_i32 = arith.constant 0 : i32
  %unsigned = arith.constant 40 : i32
  %signed_unsigned = arith.constant 552 : i32
  %magnitude_bits = arith.constant dense<0x7F> : vector<64xi8>
  %zero = arith.constant dense<0> : vector<64xi8>
  %exponent_place = arith.constant dense<0x80> : vector<64xi8>
  %magnitude = arith.andi %codes, %magnitude_bits : vector<64xi8>
  %doubled = scf.for %bit = %c1 to %doublings step %c1 iter_args(%code = %magnitude) -> vector<64xi8> {
    %step = arith.minui %code, %smallest_normal : vector<64xi8>
    %next = arith.addi %code, %step : vector<64xi8>
    scf.yield %next : vector<64xi8>
  } {unroll}
  %last_step = arith.minui %doubled, %smallest_normal : vector<64xi8>
  %is_zero = arith.cmpi eq, %magnitude, %zero : vector<64xi8>
  %is_special = arith.cmpi uge, %magnitude, %first_special : vector<64xi8>
  %finite_bias = arith.select %is_zero, %magnitude, %bias : vector<64xi1>, vector<64xi8>
  %lane_bias = arith.select %is_special, %special_bias, %finite_bias : vector<64xi1>, vector<64xi8>
  // A code read as unsigned and as signed differs by 256 times its sign bit.
  %as_unsigned = "aie.mul"(%codes, %exponent_place, %unsigned) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %sign = "aie.msc"(%as_unsigned, %codes, %exponent_place, %signed_unsigned)
      : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %biased = "aie.mac"(%sign, %lane_bias, %exponent_place, %unsigned)
      : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %most = "aie.mac"(%biased, %doubled, %place, %unsigned)
      : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %bits = "aie.mac"(%most, %last_step, %place, %unsigned)
      : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %result = "aie.srs"(%bits, %c0_i32) : (vector<64xi32>, i32) -> vector<64xi16>
  return %result : vector<64xi16>
}

func.func private @e4m3_to_bf16(%codes: vector<64xi8>) -> vector<64xi16> {
  %c3 = arith.constant 3 : index
  %smallest_normal = arith.constant dense<8> : vector<64xi8>
  %first_special = arith.constant dense<0x7F> : vector<64xi8>
  %place = arith.constant dense<16> : vector<64xi8>
  %bias = arith.constant dense<117> : vector<64xi8>
  %special_bias = arith.constant dense<237> : vector<64xi8>
  %result = func.call @fp8_to_bf16(%codes, %c3, %smallest_normal, %first_special, %place, %bias, %special_bias)
      : (vector<64xi8>, index, vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>) -> vector<64xi16>
  return %result : vector<64xi16>
}

func.func private @e5m2_to_bf16(%codes: vector<64xi8>) -> vector<64xi16> {
  %c2 = arith.constant 2 : index
  %smallest_normal = arith.constant dense<4> : vector<64xi8>
  %first_special = arith.constant dense<0x7C> : vector<64xi8>
  %place = arith.constant dense<32> : vector<64xi8>
  %bias = arith.constant dense<110> : vector<64xi8>
  %special_bias = arith.constant dense<222> : vector<64xi8>
  %result = func.call @fp8_to_bf16(%codes, %c2, %smallest_normal, %first_special, %place, %bias, %special_bias)
      : (vector<64xi8>, index, vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>) -> vector<64xi16>
  return %result : vector<64xi16>
}

func.func private @cast_e4m3_bf16(%out: memref<?xi16>, %from: memref<?xi8>, %count: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  scf.for %i = %c0 to %count step %c64 {
    %codes = vector.load %from[%i] : memref<?xi8>, vector<64xi8>
    %result = func.call @e4m3_to_bf16(%codes) : (vector<64xi8>) -> vector<64xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
  } {min_trips = 1}
  return
}

func.func private @cast_e5m2_bf16(%out: memref<?xi16>, %from: memref<?xi8>, %count: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  scf.for %i = %c0 to %count step %c64 {
    %codes = vector.load %from[%i] : memref<?xi8>, vector<64xi8>
    %result = func.call @e5m2_to_bf16(%codes) : (vector<64xi8>) -> vector<64xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
  } {min_trips = 1}
  return
}

// A subnormal is read as if it had the smallest normal exponent, less the implicit one.
func.func private @cast_f16_f32(%out: memref<?xi32>, %from: memref<?xi16>, %count: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c13_i32 = arith.constant 13 : i32
  %c16_i32 = arith.constant 16 : i32
  %words = arith.constant 0 : i32
  %bf16_lanes = arith.constant 60 : i32
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %smallest_normal = arith.constant dense<0x400> : vector<32xi16>
  %first_special = arith.constant dense<0x7C00> : vector<32xi16>
  %subnormal_bias = arith.constant dense<0x3880> : vector<32xi16>
  %normal_bias = arith.constant dense<0x3800> : vector<32xi16>
  %special_bias = arith.constant dense<0x7000> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %unity = arith.constant dense<1.0> : vector<32xbf16>
  scf.for %i = %c0 to %count step %c32 {
    %codes = vector.load %from[%i] : memref<?xi16>, vector<32xi16>
    %magnitude = arith.andi %codes, %magnitude_bits : vector<32xi16>
    %sign = arith.subi %codes, %magnitude : vector<32xi16>
    %is_subnormal = arith.cmpi ult, %magnitude, %smallest_normal : vector<32xi16>
    %is_special = arith.cmpi uge, %magnitude, %first_special : vector<32xi16>
    %finite_bias = arith.select %is_subnormal, %subnormal_bias, %normal_bias : vector<32xi1>, vector<32xi16>
    %bias = arith.select %is_special, %special_bias, %finite_bias : vector<32xi1>, vector<32xi16>
    %surplus = arith.select %is_subnormal, %subnormal_bias, %zero : vector<32xi1>, vector<32xi16>
    %placed = "aie.ups"(%magnitude, %c13_i32) {unsigned} : (vector<32xi16>, i32) -> vector<32xi32>
    %placed_bias = "aie.ups"(%bias, %c16_i32) {unsigned} : (vector<32xi16>, i32) -> vector<32xi32>
    %biased = "aie.acc_add"(%placed, %placed_bias, %words) : (vector<32xi32>, vector<32xi32>, i32) -> vector<32xi32>
    %biased_f32 = vector.bitcast %biased : vector<32xi32> to vector<32xf32>
    %surplus_bf16 = vector.bitcast %surplus : vector<32xi16> to vector<32xbf16>
    %exact = "aie.msc"(%biased_f32, %surplus_bf16, %unity, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %exact_i32 = vector.bitcast %exact : vector<32xf32> to vector<32xi32>
    %high, %low = func.call @planes(%exact_i32) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %signed_high = arith.ori %high, %sign : vector<32xi16>
    %result = func.call @join_planes(%signed_high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<32xi32>
  } {min_trips = 2, max_stages = 2}
  return
}

// Rounds FP32 to nearest even in a smaller format. That is given by the fraction bits dropped, the FP32 bits that its
// code 0 would have if it were normal, the FP32 whose last place is its smallest subnormal, and then its codes for the
// smallest normal, overflow, NaN and the sign.
func.func private @narrow_float(%out: i32, %from: memref<?xi32>, %count: index, %dropped: i32, %origin: i32,
    %rounder: i32, %smallest_normal_bits: i32, %overflow_bits: i32, %nan_bits: i32, %sign_bits: i32, %to_bytes: i1) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %integers = arith.constant 0 : i32
  %magnitude_mask = arith.constant dense<0x7FFFFFFF> : vector<32xi32>
  %zero = arith.constant dense<0> : vector<32xi16>
  %smallest_normal = func.call @splat(%smallest_normal_bits) : (i32) -> vector<32xi16>
  %overflow = func.call @splat(%overflow_bits) : (i32) -> vector<32xi16>
  %nan = func.call @splat(%nan_bits) : (i32) -> vector<32xi16>
  %sign = func.call @splat(%sign_bits) : (i32) -> vector<32xi16>
  %origins = vector.broadcast %origin : i32 to vector<32xi32>
  %rounders = vector.broadcast %rounder : i32 to vector<32xi32>
  scf.for %i = %c0 to %count step %c32 {
    %words = vector.load %from[%i] : memref<?xi32>, vector<32xi32>
    %magnitude = arith.andi %words, %magnitude_mask : vector<32xi32>
    %rebiased = "aie.acc_sub"(%magnitude, %origins, %integers) : (vector<32xi32>, vector<32xi32>, i32) -> vector<32xi32>
    %as_normal = "aie.srs"(%rebiased, %dropped) {rounding = 12, saturation = 1}
        : (vector<32xi32>, i32) -> vector<32xi16>
    %magnitude_f32 = vector.bitcast %magnitude : vector<32xi32> to vector<32xf32>
    %rounders_f32 = vector.bitcast %rounders : vector<32xi32> to vector<32xf32>
    %rounded = arith.addf %magnitude_f32, %rounders_f32 : vector<32xf32>
    %rounded_i32 = vector.bitcast %rounded : vector<32xf32> to vector<32xi32>
    %steps = "aie.acc_sub"(%rounded_i32, %rounders, %integers) : (vector<32xi32>, vector<32xi32>, i32) -> vector<32xi32>
    %as_subnormal = "aie.srs"(%steps, %c0_i32) {rounding = 12, saturation = 1} : (vector<32xi32>, i32) -> vector<32xi16>
    %least = arith.minui %as_subnormal, %smallest_normal : vector<32xi16>
    %finite = arith.maxsi %as_normal, %least : vector<32xi16>
    %limited = arith.minsi %finite, %overflow : vector<32xi16>
    %high, %low = func.call @planes(%words) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %marked = func.call @keep_nan(%high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %is_nan = func.call @is_nan(%marked) : (vector<32xi16>) -> vector<32xi1>
    %unsigned = arith.select %is_nan, %nan, %limited : vector<32xi1>, vector<32xi16>
    %is_negative = arith.cmpi slt, %high, %zero : vector<32xi16>
    %negative = arith.ori %unsigned, %sign : vector<32xi16>
    %codes = arith.select %is_negative, %negative, %unsigned : vector<32xi1>, vector<32xi16>
    scf.if %to_bytes {
      %byte_array = "aie.buffer"(%out) : (i32) -> memref<?xi8>
      %bytes = arith.trunci %codes : vector<32xi16> to vector<32xi8>
      vector.store %bytes, %byte_array[%i] : memref<?xi8>, vector<32xi8>
    } else {
      %half_array = "aie.buffer"(%out) : (i32) -> memref<?xi16>
      vector.store %codes, %half_array[%i] : memref<?xi16>, vector<32xi16>
    }
  } {min_trips = 2, no_pipeline}
  return
}

func.func private @cast_f32_f16(%out: i32, %from: memref<?xi32>, %count: index, %dropped: i32, %origin: i32,
    %rounder: i32, %smallest_normal_bits: i32, %overflow_bits: i32, %nan_bits: i32, %sign_bits: i32) {
  %no = arith.constant false
  func.call @narrow_float(%out, %from, %count, %dropped, %origin, %rounder, %smallest_normal_bits, %overflow_bits,
      %nan_bits, %sign_bits, %no)
      : (i32, memref<?xi32>, index, i32, i32, i32, i32, i32, i32, i32, i1) -> ()
  return
}

func.func private @cast_f32_fp8(%out: i32, %from: memref<?xi32>, %count: index, %dropped: i32, %origin: i32,
    %rounder: i32, %smallest_normal_bits: i32, %overflow_bits: i32, %nan_bits: i32, %sign_bits: i32) {
  %yes = arith.constant true
  func.call @narrow_float(%out, %from, %count, %dropped, %origin, %rounder, %smallest_normal_bits, %overflow_bits,
      %nan_bits, %sign_bits, %yes)
      : (i32, memref<?xi32>, index, i32, i32, i32, i32, i32, i32, i32, i1) -> ()
  return
}
