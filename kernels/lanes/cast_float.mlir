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

// out, from, count
func.func private @cast_e4m3_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i8(%args, %c1) : (memref<?xi32>, index) -> memref<?xi8>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c64 {
    %codes = vector.load %from[%i] : memref<?xi8>, vector<64xi8>
    %result = func.call @e4m3_to_bf16(%codes) : (vector<64xi8>) -> vector<64xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
  } {min_trips = 1}
  return
}

// out, from, count
func.func private @cast_e5m2_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i8(%args, %c1) : (memref<?xi32>, index) -> memref<?xi8>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c64 {
    %codes = vector.load %from[%i] : memref<?xi8>, vector<64xi8>
    %result = func.call @e5m2_to_bf16(%codes) : (vector<64xi8>) -> vector<64xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
  } {min_trips = 1}
  return
}

// out, from, count
func.func private @cast_bf16_f32(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %out = func.call @array_f32(%args, %c0) : (memref<?xi32>, index) -> memref<?xf32>
  %from = func.call @array_bf16(%args, %c1) : (memref<?xi32>, index) -> memref<?xbf16>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c64 {
    %narrow = vector.load %from[%i] : memref<?xbf16>, vector<64xbf16>
    %wide = arith.extf %narrow : vector<64xbf16> to vector<64xf32>
    vector.store %wide, %out[%i] : memref<?xf32>, vector<64xf32>
  } {min_trips = 1}
  return
}

// out, from, count
func.func private @cast_f32_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %out = func.call @array_bf16(%args, %c0) : (memref<?xi32>, index) -> memref<?xbf16>
  %from = func.call @array_f32(%args, %c1) : (memref<?xi32>, index) -> memref<?xf32>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c64 {
    %wide = vector.load %from[%i] : memref<?xf32>, vector<64xf32>
    %narrow = arith.truncf %wide : vector<64xf32> to vector<64xbf16>
    vector.store %narrow, %out[%i] : memref<?xbf16>, vector<64xbf16>
  } {min_trips = 1}
  return
}

// out, from, count. A subnormal is read as if it had the smallest normal exponent, less the implicit one.
func.func private @cast_f16_f32(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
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
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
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

// out, from, count, format...: rounds FP32 to nearest even in a smaller format. That is given by the fraction bits
// dropped, the FP32 bits that its code 0 would have if it were normal, the FP32 whose last place is its smallest
// subnormal, and then its codes for the smallest normal, overflow, NaN and the sign.
func.func private @narrow_float(%args: memref<?xi32>, %to_bytes: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c7 = arith.constant 7 : index
  %c8 = arith.constant 8 : index
  %c9 = arith.constant 9 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %integers = arith.constant 0 : i32
  %magnitude_mask = arith.constant dense<0x7FFFFFFF> : vector<32xi32>
  %zero = arith.constant dense<0> : vector<32xi16>
  %out = memref.load %args[%c0] : memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %dropped = memref.load %args[%c3] : memref<?xi32>
  %origin = memref.load %args[%c4] : memref<?xi32>
  %rounder = memref.load %args[%c5] : memref<?xi32>
  %smallest_normal = func.call @splat_argument(%args, %c6) : (memref<?xi32>, index) -> vector<32xi16>
  %overflow = func.call @splat_argument(%args, %c7) : (memref<?xi32>, index) -> vector<32xi16>
  %nan = func.call @splat_argument(%args, %c8) : (memref<?xi32>, index) -> vector<32xi16>
  %sign = func.call @splat_argument(%args, %c9) : (memref<?xi32>, index) -> vector<32xi16>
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

func.func private @cast_f32_f16(%args: memref<?xi32>) {
  %no = arith.constant false
  func.call @narrow_float(%args, %no) : (memref<?xi32>, i1) -> ()
  return
}

func.func private @cast_f32_fp8(%args: memref<?xi32>) {
  %yes = arith.constant true
  func.call @narrow_float(%args, %yes) : (memref<?xi32>, i1) -> ()
  return
}

// out, from, count, mask: FP32 truncated to BF16. Infinity and NaN are kept if `mask` is all ones, and dropped if 0.
func.func private @truncate_f32_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c32 = arith.constant 32 : index
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %mask = func.call @splat_argument(%args, %c3) : (memref<?xi32>, index) -> vector<32xi16>
  scf.for %i = %c0 to %count step %c32 {
    %high, %low = func.call @load_planes(%from, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %exponent = arith.andi %high, %exponent_bits : vector<32xi16>
    %is_special = arith.cmpi uge, %exponent, %exponent_bits : vector<32xi16>
    %marked = func.call @keep_nan(%high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %special = arith.andi %marked, %mask : vector<32xi16>
    %result = arith.select %is_special, %special, %high : vector<32xi1>, vector<32xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<32xi16>
  } {min_trips = 2, max_stages = 2}
  return
}

// out, from, count: what truncation to BF16 drops, exactly; 0 for infinity and NaN.
func.func private @truncation_error_f32(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c32 = arith.constant 32 : index
  %bf16_lanes = arith.constant 60 : i32
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %unity = arith.constant dense<1.0> : vector<32xbf16>
  %out = func.call @array_f32(%args, %c0) : (memref<?xi32>, index) -> memref<?xf32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c32 {
    %high, %low = func.call @load_planes(%from, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %exponent = arith.andi %high, %exponent_bits : vector<32xi16>
    %is_special = arith.cmpi uge, %exponent, %exponent_bits : vector<32xi16>
    %finite_high = arith.select %is_special, %zero, %high : vector<32xi1>, vector<32xi16>
    %finite_low = arith.select %is_special, %zero, %low : vector<32xi1>, vector<32xi16>
    %finite = func.call @join_planes(%finite_high, %finite_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
    %finite_f32 = vector.bitcast %finite : vector<32xi32> to vector<32xf32>
    %finite_high_bf16 = vector.bitcast %finite_high : vector<32xi16> to vector<32xbf16>
    %rest = "aie.msc"(%finite_f32, %finite_high_bf16, %unity, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    vector.store %rest, %out[%i] : memref<?xf32>, vector<32xf32>
  } {min_trips = 2, max_stages = 2}
  return
}

// out, from, count, low, span, addend: adds to the code of each BF16 whose magnitude is one of the `span` codes from
// `low` on, and gives 0 for the others.
func.func private @band_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c32 = arith.constant 32 : index
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %low = func.call @splat_argument(%args, %c3) : (memref<?xi32>, index) -> vector<32xi16>
  %span = func.call @splat_argument(%args, %c4) : (memref<?xi32>, index) -> vector<32xi16>
  %addend = func.call @splat_argument(%args, %c5) : (memref<?xi32>, index) -> vector<32xi16>
  scf.for %i = %c0 to %count step %c32 {
    %x = vector.load %from[%i] : memref<?xi16>, vector<32xi16>
    %magnitude = arith.andi %x, %magnitude_bits : vector<32xi16>
    %offset = arith.subi %magnitude, %low : vector<32xi16>
    %is_inside = arith.cmpi ult, %offset, %span : vector<32xi16>
    %moved = arith.addi %x, %addend : vector<32xi16>
    %result = arith.select %is_inside, %moved, %zero : vector<32xi1>, vector<32xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<32xi16>
  } {min_trips = 2, max_stages = 2}
  return
}
