// The FP32 functions. Each is `scale * polynomial(t)`: a first routine finds a fixed-point `t` and a float `scale` that
// also settles the special cases, and @horner_i32 evaluates the polynomial.

// 32 floats as planes, and the high plane again with every NaN showing.
func.func private @load_float(%array: memref<?xi32>, %index: index) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>) {
  %high, %low = func.call @load_planes(%array, %index) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
  %marked = func.call @keep_nan(%high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  return %high, %low, %marked : vector<32xi16>, vector<32xi16>, vector<32xi16>
}

func.func private @store_planes(%array: memref<?xi32>, %index: index, %high: vector<32xi16>, %low: vector<32xi16>) {
  %joined = func.call @join_planes(%high, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
  vector.store %joined, %array[%index] : memref<?xi32>, vector<32xi32>
  return
}

// For x = m * 2^e with m from 1 to 2, t is m - 1.5 with the float's fraction bits, and the scale is 2^-e.
func.func private @reciprocal_range_f32(%t: memref<?xi32>, %scale: memref<?xi32>, %from: memref<?xi32>, %count: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %fraction_bits = arith.constant dense<0x7F> : vector<32xi16>
  %half = arith.constant dense<0x40> : vector<32xi16>
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %twice_bias = arith.constant dense<0x7F00> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  scf.for %i = %c0 to %count step %c32 {
    %high, %low, %marked = func.call @load_float(%from, %i)
        : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
    %fraction = arith.andi %high, %fraction_bits : vector<32xi16>
    %centred = arith.subi %fraction, %half : vector<32xi16>
    func.call @store_planes(%t, %i, %centred, %low) : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>) -> ()
    %exponent = arith.andi %high, %exponent_bits : vector<32xi16>
    %negated = "aie.max_diff"(%twice_bias, %exponent) {unsigned} : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %is_zero = arith.cmpi eq, %exponent, %zero : vector<32xi16>
    %magnitude = arith.select %is_zero, %exponent_bits, %negated : vector<32xi1>, vector<32xi16>
    %sign = arith.andi %high, %sign_bit : vector<32xi16>
    %signed = arith.ori %magnitude, %sign : vector<32xi16>
    %is_nan = func.call @is_nan(%marked) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %marked, %signed : vector<32xi1>, vector<32xi16>
    func.call @store_planes(%scale, %i, %result, %zero) : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

// For x = m * 4^e with m from 1 to 4, t is m - 2.5 with the float's fraction bits, and the scale is 2^-e.
func.func private @rsqrt_range_f32(%t: memref<?xi32>, %scale: memref<?xi32>, %from: memref<?xi32>, %count: index) {
  %c0 = arith.constant 0 : index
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
  scf.for %i = %c0 to %count step %c32 {
    %high, %low, %marked = func.call @load_float(%from, %i)
        : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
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
    func.call @store_planes(%t, %i, %centred, %m_low) : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>) -> ()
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
    func.call @store_planes(%scale, %i, %result, %zero) : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

// For x * log2(e) = n + t with t from 0 to 1, t has 31 fraction bits, and the scale is 2^n. %fixed is x again, with 24
// fraction bits.
func.func private @exp_range_f32(%t: memref<?xi32>, %scale: memref<?xi32>, %from: memref<?xi32>, %count: index,
    %fixed: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c23_i32 = arith.constant 23 : i32
  %c47_i32 = arith.constant 47 : i32
  %log2_e_high = arith.constant dense<0x5C55> : vector<32xi16>
  %log2_e_low = arith.constant dense<0x1D95> : vector<32xi16>
  %t_bits = arith.constant dense<0x7FFFFFFF> : vector<32xi32>
  %n_bits = arith.constant dense<0xFF80> : vector<32xi16>
  %lowest = arith.constant dense<-16256> : vector<32xi16>
  %highest = arith.constant dense<0x4000> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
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
    %high, %low, %marked = func.call @load_float(%from, %i)
        : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>, vector<32xi16>)
    %is_nan = func.call @is_nan(%marked) : (vector<32xi16>) -> vector<32xi1>
    %result = arith.select %is_nan, %marked, %power : vector<32xi1>, vector<32xi16>
    func.call @store_planes(%scale, %i, %result, %zero) : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>) -> ()
  } {min_trips = 2, no_pipeline}
  return
}

// Horner's rule. It starts from %first, and for each term of %args multiplies by %t, shifts right with halves rounded
// up, saturates, and adds the term.
func.func private @horner_i32(%out: i32, %first: i32, %t: memref<?xi32>, %count: index, %shift: i32, %terms: index,
    %args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %results = "aie.buffer"(%out) : (i32) -> memref<?xi32>
  %last = scf.for %position = %c0 to %terms step %c1 iter_args(%address = %first) -> i32 {
    %term = memref.load %args[%position] : memref<?xi32>
    %addend = vector.broadcast %term : i32 to vector<32xi32>
    %partial = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    scf.for %i = %c0 to %count step %c32 {
      %a_high, %a_low = func.call @load_planes(%partial, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
      %b_high, %b_low = func.call @load_planes(%t, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
      %product = func.call @multiply_planes(%a_high, %a_low, %b_high, %b_low)
          : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
      %shifted = "aie.srs"(%product, %shift) {rounding = 9, saturation = 1} : (vector<32xi64>, i32) -> vector<32xi32>
      %result = arith.addi %shifted, %addend : vector<32xi32>
      vector.store %result, %results[%i] : memref<?xi32>, vector<32xi32>
    } {min_trips = 2, max_stages = 2}
    scf.yield %out : i32
  } {min_trips = 1}
  return
}
