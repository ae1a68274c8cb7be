// Correctly rounded FP32 arithmetic. The chip has no FP32 multiplier and its adder rounds twice, so the significands
// are combined exactly in 64-bit integer lanes. Subnormal operands and results become zero.

// The high plane of a significand, with its implicit one.
func.func private @significand(%high: vector<32xi16>) -> vector<32xi16> {
  %fraction_bits = arith.constant dense<0x7F> : vector<32xi16>
  %implicit_one = arith.constant dense<0x80> : vector<32xi16>
  %fraction = arith.andi %high, %fraction_bits : vector<32xi16>
  %significand = arith.ori %fraction, %implicit_one : vector<32xi16>
  return %significand : vector<32xi16>
}

// The planes of the FP32 nearest to an exact magnitude, without its sign. The word from bit `shift` of `exact` is
// rounded, knowing whether any lower bit is set. `exponent` is added to the high plane of that, and gives the result's
// high plane less 0x4000, an offset that keeps overflow and underflow within a signed half.
func.func private @round_f32(%exact: vector<32xi64>, %shift: i32, %exponent: vector<32xi16>,
    %is_zero: vector<32xi1>) -> (vector<32xi16>, vector<32xi16>, vector<32xi1>) {
  %c0_i32 = arith.constant 0 : i32
  %c16_i32 = arith.constant 16 : i32
  %one = arith.constant dense<1> : vector<32xi16>
  %high_unit = arith.constant dense<0x5300> : vector<32xi16>
  %low_unit = arith.constant dense<0x4B00> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %smallest = arith.constant dense<-16256> : vector<32xi16>
  %too_large = arith.constant dense<0x3F80> : vector<32xi16>
  %offset = arith.constant dense<0x4000> : vector<32xi16>
  %high_shift = arith.addi %shift, %c16_i32 : i32
  %rest_shift = arith.subi %shift, %c16_i32 : i32
  %high = "aie.srs"(%exact, %high_shift) : (vector<32xi64>, i32) -> vector<32xi16>
  %low = "aie.srs"(%exact, %shift) : (vector<32xi64>, i32) -> vector<32xi16>
  %rest = "aie.srs"(%exact, %rest_shift) : (vector<32xi64>, i32) -> vector<32xi16>
  %lowest = "aie.srs"(%exact, %c0_i32) : (vector<32xi64>, i32) -> vector<32xi16>
  %dropped = arith.ori %rest, %lowest : vector<32xi16>
  %any_dropped = arith.minui %dropped, %one : vector<32xi16>
  %marked_low = arith.ori %low, %any_dropped : vector<32xi16>
  %rounded = func.call @planes_to_f32(%high, %marked_low, %high_unit, %low_unit)
      : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi32>
  %rounded_high, %rounded_low = func.call @planes(%rounded) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
  %scaled = arith.addi %rounded_high, %exponent : vector<32xi16>
  %cancelled = arith.cmpi eq, %rounded_high, %zero : vector<32xi16>
  %underflows = arith.cmpi slt, %scaled, %smallest : vector<32xi16>
  %overflows = arith.cmpi sge, %scaled, %too_large : vector<32xi16>
  %is_nothing = arith.ori %cancelled, %is_zero : vector<32xi1>
  %vanishes = arith.ori %is_nothing, %underflows : vector<32xi1>
  %has_no_fraction = arith.ori %vanishes, %overflows : vector<32xi1>
  %limited = arith.minsi %scaled, %too_large : vector<32xi16>
  %biased = arith.addi %limited, %offset : vector<32xi16>
  %result_high = arith.select %vanishes, %zero, %biased : vector<32xi1>, vector<32xi16>
  %result_low = arith.select %has_no_fraction, %zero, %rounded_low : vector<32xi1>, vector<32xi16>
  return %result_high, %result_low, %is_nothing : vector<32xi16>, vector<32xi16>, vector<32xi1>
}

// Stores a result, or `special` where `exponent` says that an operand is infinite or NaN.
func.func private @store_f32(%out: memref<?xi32>, %index: index, %high: vector<32xi16>, %low: vector<32xi16>,
    %sign: vector<32xi16>, %exponent: vector<32xi16>, %special: vector<32xf32>) {
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %is_special = arith.cmpi uge, %exponent, %exponent_bits : vector<32xi16>
  %special_high = "aie.narrow"(%special) : (vector<32xf32>) -> vector<32xbf16>
  %signed_high = arith.ori %high, %sign : vector<32xi16>
  %special_high_i16 = vector.bitcast %special_high : vector<32xbf16> to vector<32xi16>
  %result_high = arith.select %is_special, %special_high_i16, %signed_high : vector<32xi1>, vector<32xi16>
  %result_low = arith.select %is_special, %zero, %low : vector<32xi1>, vector<32xi16>
  %result = func.call @join_planes(%result_high, %result_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
  vector.store %result, %out[%index] : memref<?xi32>, vector<32xi32>
  return
}

// The sign bit of the product of two floats.
func.func private @sign_of_product(%a: vector<32xi16>, %b: vector<32xi16>) -> vector<32xi16> {
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  %a_sign = arith.andi %a, %sign_bit : vector<32xi16>
  %flipped = arith.addi %b, %a_sign : vector<32xi16>
  %sign = arith.andi %flipped, %sign_bit : vector<32xi16>
  return %sign : vector<32xi16>
}

// %flip_bits is the sign bit to subtract, and otherwise 0.
//
// The larger significand is multiplied by 2^25, and the smaller by a power of two that is less by the difference of
// the exponents. An operand that is smaller still cannot change the result.
func.func private @add_f32(%out_address: i32, %first_address: i32, %second_address: i32, %count: index,
    %period: index, %flip_bits: i32) attributes {no_inline} {
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %first = "aie.buffer"(%first_address) : (i32) -> memref<?xi32>
  %second = "aie.buffer"(%second_address) : (i32) -> memref<?xi32>
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %c18_i32 = arith.constant 18 : i32
  %bf16_lanes = arith.constant 60 : i32
  %signed = arith.constant 858 : i32
  %shift_unsigned = arith.constant 1114 : i32
  %signed_unsigned = arith.constant 602 : i32
  %unsigned_signed = arith.constant 346 : i32
  %unity = arith.constant dense<1.0> : vector<32xbf16>
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %reach = arith.constant dense<0xC80> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %two_to_25 = arith.constant dense<0x4C00> : vector<32xi16>
  %two_to_9 = arith.constant dense<512> : vector<32xi16>
  %exponent_offset = arith.constant dense<0x8E80> : vector<32xi16>
  %sign_bit = arith.constant dense<0x8000> : vector<32xi16>
  %flip = func.call @splat(%flip_bits) : (i32) -> vector<32xi16>
  %last = scf.for %i = %c0 to %count step %c32 iter_args(%j = %c0) -> index {
    %a_high, %a_low = func.call @load_planes(%first, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %unflipped, %b_low = func.call @load_planes(%second, %j)
        : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %b_high = arith.addi %unflipped, %flip : vector<32xi16>
    %a_marked = func.call @keep_nan(%a_high, %a_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %b_marked = func.call @keep_nan(%b_high, %b_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %a_marked_bf16 = vector.bitcast %a_marked : vector<32xi16> to vector<32xbf16>
    %wide_a = arith.extf %a_marked_bf16 : vector<32xbf16> to vector<32xf32>
    %b_marked_bf16 = vector.bitcast %b_marked : vector<32xi16> to vector<32xbf16>
    %special = "aie.mac"(%wide_a, %b_marked_bf16, %unity, %bf16_lanes)
        : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>

    %a_magnitude = arith.andi %a_high, %magnitude_bits : vector<32xi16>
    %b_magnitude = arith.andi %b_high, %magnitude_bits : vector<32xi16>
    %high_is_less = arith.cmpi ult, %a_magnitude, %b_magnitude : vector<32xi16>
    %high_is_no_more = arith.cmpi ule, %a_magnitude, %b_magnitude : vector<32xi16>
    %low_is_less = arith.cmpi ult, %a_low, %b_low : vector<32xi16>
    %low_decides = arith.andi %high_is_no_more, %low_is_less : vector<32xi1>
    %swaps = arith.ori %high_is_less, %low_decides : vector<32xi1>
    %large_high = arith.select %swaps, %b_high, %a_high : vector<32xi1>, vector<32xi16>
    %small_high = arith.select %swaps, %a_high, %b_high : vector<32xi1>, vector<32xi16>
    %large_low = arith.select %swaps, %b_low, %a_low : vector<32xi1>, vector<32xi16>
    %small_low = arith.select %swaps, %a_low, %b_low : vector<32xi1>, vector<32xi16>

    %large_exponent = arith.andi %large_high, %exponent_bits : vector<32xi16>
    %small_exponent = arith.andi %small_high, %exponent_bits : vector<32xi16>
    %distance = arith.subi %large_exponent, %small_exponent : vector<32xi16>
    %is_far = arith.cmpi ugt, %distance, %reach : vector<32xi16>
    %small_is_zero = arith.cmpi eq, %small_exponent, %zero : vector<32xi16>
    %is_negligible = arith.ori %is_far, %small_is_zero : vector<32xi1>
    %opposes = func.call @sign_of_product(%large_high, %small_high) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %power = arith.subi %two_to_25, %distance : vector<32xi16>
    %signed_power = arith.ori %power, %opposes : vector<32xi16>
    %factor = arith.select %is_negligible, %zero, %signed_power : vector<32xi1>, vector<32xi16>
    %factor_bf16 = vector.bitcast %factor : vector<32xi16> to vector<32xbf16>
    %first_factors = "aie.part"(%factor_bf16) {index = 0} : (vector<32xbf16>) -> vector<16xbf16>
    %second_factors = "aie.part"(%factor_bf16) {index = 1} : (vector<32xbf16>) -> vector<16xbf16>
    %first_words = "aie.floor"(%first_factors, %c0_i32) : (vector<16xbf16>, i32) -> vector<16xi32>
    %second_words = "aie.floor"(%second_factors, %c0_i32) : (vector<16xbf16>, i32) -> vector<16xi32>
    %factor_words = "aie.concat"(%first_words, %second_words) : (vector<16xi32>, vector<16xi32>) -> vector<32xi32>
    %factor_high, %factor_low = func.call @planes(%factor_words) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)

    %large = func.call @significand(%large_high) : (vector<32xi16>) -> vector<32xi16>
    %small = func.call @significand(%small_high) : (vector<32xi16>) -> vector<32xi16>
    %large_top = "aie.mul"(%large, %two_to_9, %signed) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %top = "aie.mac"(%large_top, %small, %factor_high, %signed)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %upper = "aie.mac"(%top, %large_low, %two_to_9, %shift_unsigned)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %upper_sum = "aie.mac"(%upper, %small, %factor_low, %signed_unsigned)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %middle = "aie.mac"(%upper_sum, %small_low, %factor_high, %unsigned_signed)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %exact = "aie.mac"(%middle, %small_low, %factor_low, %shift_unsigned)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>

    %exponent = arith.subi %large_exponent, %exponent_offset : vector<32xi16>
    %both_are_zero = arith.cmpi eq, %large_exponent, %zero : vector<32xi16>
    %high, %low, %is_nothing = func.call @round_f32(%exact, %c18_i32, %exponent, %both_are_zero)
        : (vector<32xi64>, i32, vector<32xi16>, vector<32xi1>) -> (vector<32xi16>, vector<32xi16>, vector<32xi1>)
    %both_high = arith.andi %large_high, %small_high : vector<32xi16>
    %sign_source = arith.select %is_nothing, %both_high, %large_high : vector<32xi1>, vector<32xi16>
    %sign = arith.andi %sign_source, %sign_bit : vector<32xi16>
    func.call @store_f32(%out, %i, %high, %low, %sign, %large_exponent, %special)
        : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xf32>) -> ()
    %next = func.call @wrap(%j, %c32, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 1, no_pipeline}
  return
}

// The BF16 nearest to what @add_f32 gives. %spare is room for 32 words.
//
// The accumulator's sum is within 2.5 units of that, in the last place of the larger operand. So
// where it narrows to one BF16 from 8 such units above and from 8 below, that is the result. The
// few vectors with a lane in doubt, or with a lane near an end of the range, are added exactly.
func.func private @add_f32_to_bf16(%out_address: i32, %first_address: i32, %second_address: i32, %count: i32,
    %period: i32, %spare: i32) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0 : i32
  %two = arith.constant 2 : i32
  %five = arith.constant 5 : i32
  %lanes = arith.constant 32 : i32
  %all = arith.constant -1 : i32
  %top_bit = arith.constant 0x80000000 : i32
  %group = arith.constant 1024 : i32
  %bf16_lanes = arith.constant 60 : i32
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %least = arith.constant dense<0x1280> : vector<32xi16>
  %span = arith.constant dense<0x6B80> : vector<32xi16>
  %zeros = arith.constant dense<0> : vector<32xi16>
  %eight_units = arith.constant dense<0x3580> : vector<32xbf16>
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xbf16>
  %first = "aie.buffer"(%first_address) : (i32) -> memref<?xf32>
  %second = "aie.buffer"(%second_address) : (i32) -> memref<?xf32>
  %first_words = "aie.buffer"(%first_address) : (i32) -> memref<?xi32>
  %second_words = "aie.buffer"(%second_address) : (i32) -> memref<?xi32>
  %exact = "aie.buffer"(%spare) : (i32) -> memref<?xf32>
  %repeat = arith.index_cast %period : i32 to index
  %last = scf.for %start = %zero to %count step %group iter_args(%phase = %c0) -> index : i32 {
    %whole = arith.addi %start, %group : i32
    %stop = arith.minsi %whole, %count : i32
    %from = arith.index_cast %start : i32 to index
    %to = arith.index_cast %stop : i32 to index
    // A bit for each vector, which is set if it is sure. The last vector's is the lowest.
    %after:2 = scf.for %i = %from to %to step %c32 iter_args(%j = %phase, %sure = %all) -> (index, i32) {
      %a = vector.load %first[%i] : memref<?xf32>, vector<32xf32>
      %b = vector.load %second[%j] : memref<?xf32>, vector<32xf32>
      %a_high, %a_low = func.call @load_planes(%first_words, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
      %b_high, %b_low = func.call @load_planes(%second_words, %j) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
      %a_magnitude = arith.andi %a_high, %magnitude_bits : vector<32xi16>
      %b_magnitude = arith.andi %b_high, %magnitude_bits : vector<32xi16>
      %larger = arith.maxui %a_magnitude, %b_magnitude : vector<32xi16>
      %scale = vector.bitcast %larger : vector<32xi16> to vector<32xbf16>
      %sum = arith.addf %a, %b : vector<32xf32>
      %above = "aie.mac"(%sum, %scale, %eight_units, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
      %below = "aie.msc"(%sum, %scale, %eight_units, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
      %upper = arith.truncf %above : vector<32xf32> to vector<32xbf16>
      %lower = arith.truncf %below : vector<32xf32> to vector<32xbf16>
      vector.store %upper, %out[%i] : memref<?xbf16>, vector<32xbf16>
      %upper_bits = vector.bitcast %upper : vector<32xbf16> to vector<32xi16>
      %lower_bits = vector.bitcast %lower : vector<32xbf16> to vector<32xi16>
      %difference = arith.subi %upper_bits, %lower_bits : vector<32xi16>
      %in_range = arith.subi %larger, %least : vector<32xi16>
      %excess = "aie.max_diff"(%in_range, %span) {unsigned} : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
      %doubt = arith.ori %difference, %excess : vector<32xi16>
      %agree = arith.cmpi eq, %doubt, %zeros : vector<32xi16>
      %agree_word = vector.bitcast %agree : vector<32xi1> to vector<1xi32>
      %agree_bits = vector.extract %agree_word[0] : i32 from vector<1xi32>
      %is_sure = arith.cmpi eq, %agree_bits, %all : i32
      %bit = arith.extui %is_sure : i1 to i32
      %shifted = arith.addi %sure, %sure : i32
      %next_sure = arith.ori %shifted, %bit : i32
      %next = func.call @wrap(%j, %c32, %repeat) : (index, index, index) -> index
      scf.yield %next, %next_sure : index, i32
    } {min_trips = 2, max_stages = 2}
    %doubts = arith.xori %after#1, %all : i32
    %none = scf.while (%left = %doubts) : (i32) -> i32 {
      %any = arith.cmpi ne, %left, %zero : i32
      scf.condition(%any) %left : i32
    } do {
    ^bb0(%left: i32):
      %skipped = "aie.clz"(%left) : (i32) -> i32
      %back = arith.subi %lanes, %skipped : i32
      %behind = arith.shli %back, %five : i32
      %element = arith.subi %stop, %behind : i32
      %within = arith.remui %element, %period : i32
      %first_offset = arith.shli %element, %two : i32
      %second_offset = arith.shli %within, %two : i32
      %a = arith.addi %first_address, %first_offset : i32
      %b = arith.addi %second_address, %second_offset : i32
      func.call @add_f32(%spare, %a, %b, %c32, %c32, %zero) : (i32, i32, i32, index, index, i32) -> ()
      %sum = vector.load %exact[%c0] : memref<?xf32>, vector<32xf32>
      %narrow = arith.truncf %sum : vector<32xf32> to vector<32xbf16>
      %at = arith.index_cast %element : i32 to index
      vector.store %narrow, %out[%at] : memref<?xbf16>, vector<32xbf16>
      %done = arith.shrui %top_bit, %skipped : i32
      %rest = arith.xori %left, %done : i32
      scf.yield %rest : i32
    }
    scf.yield %after#0 : index
  } {min_trips = 1}
  return
}

// The product of the significands has 47 bits or 48. It is rounded for both, and the lesser encoding is the right one.
func.func private @times_f32(%out: memref<?xi32>, %first: memref<?xi32>, %second: memref<?xi32>, %count: index,
    %period: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c23_i32 = arith.constant 23 : i32
  %c24_i32 = arith.constant 24 : i32
  %bf16_lanes = arith.constant 60 : i32
  %exponent_bits = arith.constant dense<0x7F80> : vector<32xi16>
  %binade = arith.constant dense<0x800000> : vector<32xi32>
  // The exponents' sum and the rounded significand give the result's high plane, and this much more.
  %offset = arith.constant dense<0x4000> : vector<32xi16>
  %smallest = arith.constant dense<0x4080> : vector<32xi16>
  %too_large = arith.constant dense<0xBF80> : vector<32xi16>
  %zero = arith.constant dense<0> : vector<32xi16>
  %last = scf.for %i = %c0 to %count step %c32 iter_args(%j = %c0) -> index {
    %a_high, %a_low = func.call @load_planes(%first, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %b_high, %b_low = func.call @load_planes(%second, %j) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %a_marked = func.call @keep_nan(%a_high, %a_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %b_marked = func.call @keep_nan(%b_high, %b_low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %a_marked_bf16 = vector.bitcast %a_marked : vector<32xi16> to vector<32xbf16>
    %b_marked_bf16 = vector.bitcast %b_marked : vector<32xi16> to vector<32xbf16>
    %special = "aie.mul"(%a_marked_bf16, %b_marked_bf16, %bf16_lanes)
        : (vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %a = func.call @significand(%a_high) : (vector<32xi16>) -> vector<32xi16>
    %b = func.call @significand(%b_high) : (vector<32xi16>) -> vector<32xi16>
    %exact = func.call @multiply_planes(%a, %a_low, %b, %b_low)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
    %a_exponent = arith.andi %a_high, %exponent_bits : vector<32xi16>
    %b_exponent = arith.andi %b_high, %exponent_bits : vector<32xi16>
    %sign = func.call @sign_of_product(%a_high, %b_high) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %least = arith.minui %a_exponent, %b_exponent : vector<32xi16>
    %greatest = arith.maxui %a_exponent, %b_exponent : vector<32xi16>
    %exponents = arith.addi %a_exponent, %b_exponent : vector<32xi16>
    %is_zero = arith.cmpi eq, %least, %zero : vector<32xi16>
    %fine = "aie.srs"(%exact, %c23_i32) {rounding = 12} : (vector<32xi64>, i32) -> vector<32xi32>
    %halved = "aie.srs"(%exact, %c24_i32) {rounding = 12} : (vector<32xi64>, i32) -> vector<32xi32>
    %coarse = arith.addi %halved, %binade : vector<32xi32>
    %rounded = arith.minui %fine, %coarse : vector<32xi32>
    %rounded_high, %rounded_low = func.call @planes(%rounded) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %scaled = arith.addi %rounded_high, %exponents : vector<32xi16>
    %underflows = arith.cmpi ult, %scaled, %smallest : vector<32xi16>
    %overflows = arith.cmpi uge, %scaled, %too_large : vector<32xi16>
    %vanishes = arith.ori %is_zero, %underflows : vector<32xi1>
    %has_no_fraction = arith.ori %vanishes, %overflows : vector<32xi1>
    %limited = arith.minui %scaled, %too_large : vector<32xi16>
    %biased = arith.subi %limited, %offset : vector<32xi16>
    %high = arith.select %vanishes, %zero, %biased : vector<32xi1>, vector<32xi16>
    %low = arith.select %has_no_fraction, %zero, %rounded_low : vector<32xi1>, vector<32xi16>
    func.call @store_f32(%out, %i, %high, %low, %sign, %greatest, %special)
        : (memref<?xi32>, index, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xf32>) -> ()
    %next = func.call @wrap(%j, %c32, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 2, no_pipeline}
  return
}
