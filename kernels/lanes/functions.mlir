// Exponentials, roots and their like. Each is `scale * polynomial(t)`: a first routine finds a fixed-point `t` and a
// float `scale` that also settles the special cases, a second evaluates the polynomial, and a third multiplies.
// The first routines take: t, scale, from, count.

// 32 floats as planes, and the high plane again with every NaN showing. A BF16 has no low plane.
func.func private @load_float(%address: i32, %index: index, %is_f32: i1) -> (vector<32xi16>, vector<32xi16>,
    vector<32xi16>) {
  %zero = arith.constant dense<0> : vector<32xi16>
  %high, %low, %marked = scf.if %is_f32 -> (vector<32xi16>, vector<32xi16>, vector<32xi16>) {
    %words = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    %upper, %lower = func.call @load_planes(%words, %index) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %upper_marked = func.call @keep_nan(%upper, %lower) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    scf.yield %upper, %lower, %upper_marked : vector<32xi16>, vector<32xi16>, vector<32xi16>
  } else {
    %halves = "aie.buffer"(%address) : (i32) -> memref<?xi16>
    %x = vector.load %halves[%index] : memref<?xi16>, vector<32xi16>
    scf.yield %x, %zero, %x : vector<32xi16>, vector<32xi16>, vector<32xi16>
  }
  return %high, %low, %marked : vector<32xi16>, vector<32xi16>, vector<32xi16>
}

func.func private @store_planes(%address: i32, %index: index, %high: vector<32xi16>, %low: vector<32xi16>,
    %is_f32: i1) {
  scf.if %is_f32 {
    %words = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    %joined = func.call @join_planes(%high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
    vector.store %joined, %words[%index] : memref<?xi32>, vector<32xi32>
  } else {
    %halves = "aie.buffer"(%address) : (i32) -> memref<?xi16>
    vector.store %high, %halves[%index] : memref<?xi16>, vector<32xi16>
  }
  return
}

// For x = m * 2^e with m from 1 to 2, t is m - 1.5 with the float's fraction bits, and the scale is 2^-e.
func.func private @reciprocal_range(%args: memref<?xi32>, %is_f32: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c32 = arith.constant 32 : index
  %fraction_bits = arith.constant dense<0x7F> : vector<32xi16>
  %half = arith.constant dense<0x40> : vector<32xi16>
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %twice_bias = arith.constant dense<0x7F00> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  %t = memref.load %args[%c0] : memref<?xi32>
  %scale = memref.load %args[%c1] : memref<?xi32>
  %from = memref.load %args[%c2] : memref<?xi32>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c32 {
    %high, %low, %marked = func.call @load_float(%from, %i, %is_f32)
        : (i32, index, i1) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
    %fraction = arith.andi %high, %fraction_bits : vector<32xi16>
    %centred = arith.subi %fraction, %half : vector<32xi16>
    func.call @store_planes(%t, %i, %centred, %low, %is_f32) : (i32, index, vector<32xi16>, vector<32xi16>, i1) -> ()
    %exponent = arith.andi %high, %exponent_bits : vector<32xi16>
    %negated = "aie.max_diff"(%twice_bias, %exponent) {unsigned} : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %is_zero = arith.cmpi eq, %exponent, %zero : vector<32xi16>
    %magnitude = arith.select %is_zero, %exponent_bits, %negated : vector<32xi1>, vector<32xi16>
    %sign = arith.andi %high, %sign_bit : vector<32xi16>
    %signed = arith.ori %magnitude, %sign : vector<32xi16>
    %is_nan = func.call @is_nan(%marked) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %marked, %signed : vector<32xi1>, vector<32xi16>
    func.call @store_planes(%scale, %i, %result, %zero, %is_f32)
        : (i32, index, vector<32xi16>, vector<32xi16>, i1) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

func.func private @reciprocal_range_bf16(%args: memref<?xi32>) {
  %no = arith.constant false
  func.call @reciprocal_range(%args, %no) : (memref<?xi32>, i1) -> ()
  return
}

func.func private @reciprocal_range_f32(%args: memref<?xi32>) {
  %yes = arith.constant true
  func.call @reciprocal_range(%args, %yes) : (memref<?xi32>, i1) -> ()
  return
}

// For x = m * 4^e with m from 1 to 4, t is m - 2.5 with the float's fraction bits, and the scale is 2^-e.
func.func private @rsqrt_range(%args: memref<?xi32>, %is_f32: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %c1_i32 = arith.constant 1 : i32
  %implicit_one = arith.constant dense<0x80> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %one = arith.constant dense<1> : vector<32xi16>
  %centre = arith.constant dense<320> : vector<32xi16>
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %halving_bias = arith.constant dense<0xBF00> : vector<32xi16>
  %quiet_nan = arith.constant dense<0x7FC0> : vector<32xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  %t = memref.load %args[%c0] : memref<?xi32>
  %scale = memref.load %args[%c1] : memref<?xi32>
  %from = memref.load %args[%c2] : memref<?xi32>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c32 {
    %high, %low, %marked = func.call @load_float(%from, %i, %is_f32)
        : (i32, index, i1) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
    %significand = func.call @significand(%high) : (vector<32xi16>) -> vector<32xi16>
    %odd_exponent = arith.andi %high, %implicit_one : vector<32xi16>
    %doubles = arith.cmpi eq, %odd_exponent, %zero : vector<32xi16>
    %carries = arith.cmpi slt, %low, %zero : vector<32xi16>
    %raised = arith.addi %significand, %one : vector<32xi16>
    %added_high = arith.select %carries, %raised, %significand : vector<32xi1>, vector<32xi16>
    %extra_high = arith.select %doubles, %added_high, %zero : vector<32xi1>, vector<32xi16>
    %extra_low = arith.select %doubles, %low, %zero : vector<32xi1>, vector<32xi16>
    %m_high = arith.addi %significand, %extra_high : vector<32xi16>
    %m_low = arith.addi %low, %extra_low : vector<32xi16>
    %centred = arith.subi %m_high, %centre : vector<32xi16>
    func.call @store_planes(%t, %i, %centred, %m_low, %is_f32) : (i32, index, vector<32xi16>, vector<32xi16>, i1) -> ()
    %exponent = arith.andi %high, %exponent_bits : vector<32xi16>
    %negated = arith.subi %halving_bias, %exponent : vector<32xi16>
    %wide = "aie.ups"(%negated, %c0_i32) {unsigned} : (vector<32xi16>, i32) -> vector<32xi32>
    %halved = "aie.srs"(%wide, %c1_i32) : (vector<32xi32>, i32) -> vector<32xi16>
    %power = arith.andi %halved, %exponent_bits : vector<32xi16>
    %is_infinite = arith.cmpi uge, %exponent, %exponent_bits : vector<32xi16>
    %finite = arith.select %is_infinite, %zero, %power : vector<32xi1>, vector<32xi16>
    %is_undefined = arith.cmpi ugt, %marked, %exponent_bits : vector<32xi16>
    %nonzero = arith.select %is_undefined, %quiet_nan, %finite : vector<32xi1>, vector<32xi16>
    %sign = arith.andi %high, %sign_bit : vector<32xi16>
    %signed_infinity = arith.ori %sign, %exponent_bits : vector<32xi16>
    %is_zero = arith.cmpi eq, %exponent, %zero : vector<32xi16>
    %result = arith.select %is_zero, %signed_infinity, %nonzero : vector<32xi1>, vector<32xi16>
    func.call @store_planes(%scale, %i, %result, %zero, %is_f32)
        : (i32, index, vector<32xi16>, vector<32xi16>, i1) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

func.func private @rsqrt_range_bf16(%args: memref<?xi32>) {
  %no = arith.constant false
  func.call @rsqrt_range(%args, %no) : (memref<?xi32>, i1) -> ()
  return
}

func.func private @rsqrt_range_f32(%args: memref<?xi32>) {
  %yes = arith.constant true
  func.call @rsqrt_range(%args, %yes) : (memref<?xi32>, i1) -> ()
  return
}

// BF16 lanes with their magnitudes limited. NaN is limited too.
func.func private @limit_magnitude(%x: vector<32xi16>, %limit: vector<32xi16>) -> vector<32xi16> {
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %magnitude = arith.andi %x, %magnitude_bits : vector<32xi16>
  %excess = "aie.max_diff"(%magnitude, %limit) {unsigned} : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %limited = arith.subi %x, %excess : vector<32xi16>
  return %limited : vector<32xi16>
}

// For x * log2(e) = n + t with t from 0 to 1, t has 14 fraction bits, and the scale is 2^n.
//
// The sum with 895 has a last place of 2^-14, so its bits hold t, and above that n + 127 + 256.
func.func private @exp_range_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %c7_i32 = arith.constant 7 : i32
  %bf16_lanes = arith.constant 60 : i32
  %eighty_nine = arith.constant dense<0x42B2> : vector<32xi16>
  %rounder = arith.constant dense<895.0> : vector<32xf32>
  %log2_e = arith.constant dense<1.4453125> : vector<32xbf16>
  %log2_e_rest = arith.constant dense<-0.00262451171875> : vector<32xbf16>
  %t_bits = arith.constant dense<0x3FFF> : vector<32xi16>
  %n_bits = arith.constant dense<0xFF80> : vector<32xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  %t = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %scale = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i16(%args, %c2) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  scf.for %i = %c0 to %count step %c32 {
    %x = vector.load %from[%i] : memref<?xi16>, vector<32xi16>
    %limited = func.call @limit_magnitude(%x, %eighty_nine) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %limited_bf16 = vector.bitcast %limited : vector<32xi16> to vector<32xbf16>
    %coarse = "aie.mac"(%rounder, %limited_bf16, %log2_e, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %fixed = "aie.mac"(%coarse, %limited_bf16, %log2_e_rest, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %fixed_i32 = vector.bitcast %fixed : vector<32xf32> to vector<32xi32>
    %low = "aie.srs"(%fixed_i32, %c0_i32) : (vector<32xi32>, i32) -> vector<32xi16>
    %fraction = arith.andi %low, %t_bits : vector<32xi16>
    vector.store %fraction, %t[%i] : memref<?xi16>, vector<32xi16>
    %high = "aie.srs"(%fixed_i32, %c7_i32) : (vector<32xi32>, i32) -> vector<32xi16>
    %whole = arith.andi %high, %n_bits : vector<32xi16>
    %power = "aie.max_diff"(%whole, %sign_bit) {unsigned} : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %is_nan = func.call @is_nan(%x) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %x, %power : vector<32xi1>, vector<32xi16>
    vector.store %result, %scale[%i] : memref<?xi16>, vector<32xi16>
  } {min_trips = 2, max_stages = 2}
  return
}

// As @exp_range_bf16, but t has 31 fraction bits. A fifth argument is `from` again, with 24 fraction bits.
func.func private @exp_range_f32(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c32 = arith.constant 32 : index
  %c23_i32 = arith.constant 23 : i32
  %c47_i32 = arith.constant 47 : i32
  %yes = arith.constant true
  %log2_e_high = arith.constant dense<0x5C55> : vector<32xi16>
  %log2_e_low = arith.constant dense<0x1D95> : vector<32xi16>
  %t_bits = arith.constant dense<0x7FFFFFFF> : vector<32xi32>
  %n_bits = arith.constant dense<0xFF80> : vector<32xi16>
  %lowest = arith.constant dense<-16256> : vector<32xi16>
  %highest = arith.constant dense<0x4000> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %t = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %scale = memref.load %args[%c1] : memref<?xi32>
  %from = memref.load %args[%c2] : memref<?xi32>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %fixed = func.call @array_i32(%args, %c4) : (memref<?xi32>, index) -> memref<?xi32>
  scf.for %i = %c0 to %count step %c32 {
    %fixed_high, %fixed_low = func.call @load_planes(%fixed, %i)
        : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %product = func.call @multiply_planes(%fixed_high, %fixed_low, %log2_e_high, %log2_e_low)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
    %below = "aie.srs"(%product, %c23_i32) : (vector<32xi64>, i32) -> vector<32xi32>
    %fraction = arith.andi %below, %t_bits : vector<32xi32>
    vector.store %fraction, %t[%i] : memref<?xi32>, vector<32xi32>
    %above = "aie.srs"(%product, %c47_i32) : (vector<32xi64>, i32) -> vector<32xi16>
    %whole = arith.andi %above, %n_bits : vector<32xi16>
    %clamped_below = arith.maxsi %whole, %lowest : vector<32xi16>
    %clamped = arith.minsi %clamped_below, %highest : vector<32xi16>
    %power = arith.subi %clamped, %lowest : vector<32xi16>
    %high, %low, %marked = func.call @load_float(%from, %i, %yes)
        : (i32, index, i1) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
    %is_nan = func.call @is_nan(%marked) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %marked, %power : vector<32xi1>, vector<32xi16>
    func.call @store_planes(%scale, %i, %result, %zero, %yes) : (i32, index, vector<32xi16>, vector<32xi16>, i1) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

// For an odd function that is constant from `limit`, the scale is x within that limit, and t is |scale| * slope - 1 with
// 15 fraction bits: the last place of the sum with 384. Further arguments: limit, slope.
func.func private @odd_range_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %bf16_lanes = arith.constant 60 : i32
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %rounder = arith.constant dense<383.0> : vector<32xf32>
  %t = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %scale = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %from = func.call @array_i16(%args, %c2) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %limit = func.call @splat_argument(%args, %c4) : (memref<?xi32>, index) -> vector<32xi16>
  %slope = func.call @splat_argument(%args, %c5) : (memref<?xi32>, index) -> vector<32xi16>
  scf.for %i = %c0 to %count step %c32 {
    %x = vector.load %from[%i] : memref<?xi16>, vector<32xi16>
    %limited = func.call @limit_magnitude(%x, %limit) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %magnitude = arith.andi %limited, %magnitude_bits : vector<32xi16>
    %magnitude_bf16 = vector.bitcast %magnitude : vector<32xi16> to vector<32xbf16>
    %slope_bf16 = vector.bitcast %slope : vector<32xi16> to vector<32xbf16>
    %fixed = "aie.mac"(%rounder, %magnitude_bf16, %slope_bf16, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %fixed_i32 = vector.bitcast %fixed : vector<32xf32> to vector<32xi32>
    %low = "aie.srs"(%fixed_i32, %c0_i32) : (vector<32xi32>, i32) -> vector<32xi16>
    vector.store %low, %t[%i] : memref<?xi16>, vector<32xi16>
    %is_nan = func.call @is_nan(%x) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %x, %limited : vector<32xi1>, vector<32xi16>
    vector.store %result, %scale[%i] : memref<?xi16>, vector<32xi16>
  } {min_trips = 2, max_stages = 2}
  return
}

// out, t, count, fraction bits of t, end of the arguments, coefficients from the highest power to the first
//
// Horner's rule on 16-bit lanes, short of the constant term. Each step is a pass over the array, which pipelines well.
func.func private @polynomial_i16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c64 = arith.constant 64 : index
  %c-1_i32 = arith.constant -1 : i32
  %c0_i32 = arith.constant 0 : i32
  %signed = arith.constant 824 : i32
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %t = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %shift = memref.load %args[%c3] : memref<?xi32>
  %end = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %last = scf.for %position = %c5 to %end step %c1 iter_args(%kept = %c0_i32) -> i32 {
    %coefficient = func.call @splat_argument(%args, %position) : (memref<?xi32>, index) -> vector<32xi16>
    %coefficients = "aie.concat"(%coefficient, %coefficient) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
    %mask = vector.broadcast %kept : i32 to vector<32xi32>
    scf.for %i = %c0 to %count step %c64 {
      %stored = vector.load %out[%i] : memref<?xi16>, vector<64xi16>
      %mask_i16 = vector.bitcast %mask : vector<32xi32> to vector<64xi16>
      %partial = arith.andi %stored, %mask_i16 : vector<64xi16>
      %sum = arith.addi %partial, %coefficients : vector<64xi16>
      %argument = vector.load %t[%i] : memref<?xi16>, vector<64xi16>
      %product = "aie.mul"(%sum, %argument, %signed) : (vector<64xi16>, vector<64xi16>, i32) -> vector<64xi32>
      %result = "aie.srs"(%product, %shift) {rounding = 12} : (vector<64xi32>, i32) -> vector<64xi16>
      vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
    } {min_trips = 1, max_stages = 4}
    scf.yield %c-1_i32 : i32
  } {min_trips = 1}
  return
}

// out, polynomial, scale, count, constant term: completes a positive polynomial with 14 fraction bits, and multiplies.
//
// The polynomial is split into two BF16 parts. Both are kept positive, so that an infinite scale gives no NaN.
func.func private @scale_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %c0_i32 = arith.constant 0 : i32
  %words = arith.constant 0 : i32
  %bf16_lanes = arith.constant 60 : i32
  %unit = arith.constant dense<512.0> : vector<64xf32>
  %one = arith.constant dense<1> : vector<64xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<64xi16>
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %polynomial = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %scale = func.call @array_i16(%args, %c2) : (memref<?xi32>, index) -> memref<?xi16>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %constant = func.call @splat_argument(%args, %c4) : (memref<?xi32>, index) -> vector<32xi16>
  %constants = "aie.concat"(%constant, %constant) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
  %units = vector.bitcast %unit : vector<64xf32> to vector<64xi32>
  scf.for %i = %c0 to %count step %c64 {
    %partial = vector.load %polynomial[%i] : memref<?xi16>, vector<64xi16>
    %fixed = arith.addi %partial, %constants : vector<64xi16>
    %wide = "aie.ups"(%fixed, %c0_i32) {unsigned} : (vector<64xi16>, i32) -> vector<64xi32>
    %biased = "aie.acc_add"(%wide, %units, %words) : (vector<64xi32>, vector<64xi32>, i32) -> vector<64xi32>
    %biased_f32 = vector.bitcast %biased : vector<64xi32> to vector<64xf32>
    %exact = arith.subf %biased_f32, %unit : vector<64xf32>
    %nearest = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
    %nearest_i16 = vector.bitcast %nearest : vector<64xbf16> to vector<64xi16>
    %high = arith.subi %nearest_i16, %one : vector<64xi16>
    %high_bf16 = vector.bitcast %high : vector<64xi16> to vector<64xbf16>
    %wide_high = arith.extf %high_bf16 : vector<64xbf16> to vector<64xf32>
    %rest = arith.subf %exact, %wide_high : vector<64xf32>
    %low = arith.truncf %rest : vector<64xf32> to vector<64xbf16>
    %factor = vector.load %scale[%i] : memref<?xi16>, vector<64xi16>
    %factor_bf16 = vector.bitcast %factor : vector<64xi16> to vector<64xbf16>
    %coarse = "aie.mul"(%factor_bf16, %high_bf16, %bf16_lanes)
        : (vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %product = "aie.mac"(%coarse, %factor_bf16, %low, %bf16_lanes)
        : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %rounded = arith.truncf %product : vector<64xf32> to vector<64xbf16>
    // The accumulator may lose the sign of zero.
    %sign = arith.andi %factor, %sign_bit : vector<64xi16>
    %rounded_i16 = vector.bitcast %rounded : vector<64xbf16> to vector<64xi16>
    %result = arith.ori %rounded_i16, %sign : vector<64xi16>
    vector.store %result, %out[%i] : memref<?xi16>, vector<64xi16>
  } {min_trips = 1, max_stages = 2}
  return
}
