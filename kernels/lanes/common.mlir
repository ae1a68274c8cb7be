// What the library's elementwise routines share. They are those that need a core's registers for themselves; the
// compiler generates a loop for any other operator.
//
// An array has 64 or more elements, and %count is a multiple of 64. A second operand repeats after %period elements.
// %out may be an operand of the same size.
//
// The multiplier and most masks work on 16-bit lanes, so 32 words are often held as two "planes" of high and low halves.
// The high plane of an FP32 is its BF16 part.

func.func private @splat(%word: i32) -> vector<32xi16> {
  %half = arith.trunci %word : i32 to i16
  %lanes = vector.broadcast %half : i16 to vector<32xi16>
  return %lanes : vector<32xi16>
}

// The next index of a repeating array.
func.func private @wrap(%index: index, %step: index, %period: index) -> index {
  %c0 = arith.constant 0 : index
  %next = arith.addi %index, %step : index
  %is_past = arith.cmpi eq, %next, %period : index
  %wrapped = arith.select %is_past, %c0, %next : index
  return %wrapped : index
}

// The high and the low halves of 32 words.
func.func private @planes(%words: vector<32xi32>) -> (vector<32xi16>, vector<32xi16>) {
  %odd_halves = arith.constant 3 : i32
  %even_halves = arith.constant 2 : i32
  %first = "aie.part"(%words) {index = 0} : (vector<32xi32>) -> vector<16xi32>
  %second = "aie.part"(%words) {index = 1} : (vector<32xi32>) -> vector<16xi32>
  %high = "aie.shuffle"(%first, %second, %odd_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<32xi16>
  %low = "aie.shuffle"(%first, %second, %even_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<32xi16>
  return %high, %low : vector<32xi16>, vector<32xi16>
}

func.func private @load_planes(%array: memref<?xi32>, %index: index) -> (vector<32xi16>, vector<32xi16>) {
  %words = vector.load %array[%index] : memref<?xi32>, vector<32xi32>
  %high, %low = func.call @planes(%words) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
  return %high, %low : vector<32xi16>, vector<32xi16>
}

func.func private @join_planes(%high: vector<32xi16>, %low: vector<32xi16>) -> vector<32xi32> {
  %zip_low = arith.constant 18 : i32
  %zip_high = arith.constant 19 : i32
  %first = "aie.shuffle"(%low, %high, %zip_low) : (vector<32xi16>, vector<32xi16>, i32) -> vector<16xi32>
  %second = "aie.shuffle"(%low, %high, %zip_high) : (vector<32xi16>, vector<32xi16>, i32) -> vector<16xi32>
  %words = "aie.concat"(%first, %second) : (vector<16xi32>, vector<16xi32>) -> vector<32xi32>
  return %words : vector<32xi32>
}

// The exact product of signed words. Mode 90 multiplies 16-bit lanes into 64; 512 and 256 make the operands signed, and
// 1024 first shifts the sum by 16.
func.func private @multiply_planes(%a_high: vector<32xi16>, %a_low: vector<32xi16>, %b_high: vector<32xi16>,
    %b_low: vector<32xi16>) -> vector<32xi64> {
  %signed = arith.constant 858 : i32
  %shift_signed_unsigned = arith.constant 1626 : i32
  %unsigned_signed = arith.constant 346 : i32
  %shift_unsigned = arith.constant 1114 : i32
  %top = "aie.mul"(%a_high, %b_high, %signed) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
  %upper = "aie.mac"(%top, %a_high, %b_low, %shift_signed_unsigned)
      : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
  %middle = "aie.mac"(%upper, %a_low, %b_high, %unsigned_signed)
      : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
  %product = "aie.mac"(%middle, %a_low, %b_low, %shift_unsigned)
      : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
  return %product : vector<32xi64>
}

// The high plane of FP32 lanes, changed only so that it is NaN wherever they are.
func.func private @keep_nan(%high: vector<32xi16>, %low: vector<32xi16>) -> vector<32xi16> {
  %one = arith.constant dense<1> : vector<32xi16>
  %any_low = arith.minui %low, %one : vector<32xi16>
  %marked = arith.ori %high, %any_low : vector<32xi16>
  return %marked : vector<32xi16>
}

func.func private @is_nan(%bf16: vector<32xi16>) -> vector<32xi1> {
  %magnitude_bits = arith.constant dense<0x7FFF> : vector<32xi16>
  %infinity = arith.constant dense<0x7F80> : vector<32xi16>
  %magnitude = arith.andi %bf16, %magnitude_bits : vector<32xi16>
  %is_nan = arith.cmpi ugt, %magnitude, %infinity : vector<32xi16>
  return %is_nan : vector<32xi1>
}

// The FP32 nearest to the unsigned word `high:low`, times a power of two. The units are BF16 powers of two whose FP32
// last places are the weights of the planes. Each plane converts exactly, and their sum cannot cancel, so the one
// rounding is right on this chip's adder and on an IEEE one.
func.func private @planes_to_f32(%high: vector<32xi16>, %low: vector<32xi16>, %high_unit: vector<32xi16>,
    %low_unit: vector<32xi16>) -> vector<32xi32> {
  %bf16_lanes = arith.constant 60 : i32
  %unity = arith.constant dense<1.0> : vector<32xbf16>
  %biased_high = func.call @join_planes(%high_unit, %high) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
  %biased_low = func.call @join_planes(%low_unit, %low) : (vector<32xi16>, vector<32xi16>) -> vector<32xi32>
  %biased_high_f32 = vector.bitcast %biased_high : vector<32xi32> to vector<32xf32>
  %high_unit_bf16 = vector.bitcast %high_unit : vector<32xi16> to vector<32xbf16>
  %exact_high = "aie.msc"(%biased_high_f32, %high_unit_bf16, %unity, %bf16_lanes)
      : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
  %biased_low_f32 = vector.bitcast %biased_low : vector<32xi32> to vector<32xf32>
  %low_unit_bf16 = vector.bitcast %low_unit : vector<32xi16> to vector<32xbf16>
  %exact_low = "aie.msc"(%biased_low_f32, %low_unit_bf16, %unity, %bf16_lanes)
      : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
  %sum = arith.addf %exact_high, %exact_low : vector<32xf32>
  %sum_i32 = vector.bitcast %sum : vector<32xf32> to vector<32xi32>
  return %sum_i32 : vector<32xi32>
}
