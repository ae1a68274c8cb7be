// Conversions between INT32 and FP32.

func.func private @integer_to_f32(%out: memref<?xi32>, %from: memref<?xi32>, %count: index, %high_unit_bits: i32,
    %low_unit_bits: i32, %to_odd: i1) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %low_byte = arith.constant dense<0xFF> : vector<32xi16>
  %high_byte = arith.constant dense<0xFF00> : vector<32xi16>
  %first_inexact = arith.constant dense<0x100> : vector<32xi16>
  %sign_mask = arith.constant dense<0x80000000> : vector<32xi32>
  %high_unit = func.call @splat(%high_unit_bits) : (i32) -> vector<32xi16>
  %low_unit = func.call @splat(%low_unit_bits) : (i32) -> vector<32xi16>
  scf.for %i = %c0 to %count step %c32 {
    %words = vector.load %from[%i] : memref<?xi32>, vector<32xi32>
    %magnitude = "aie.abs"(%words) : (vector<32xi32>) -> vector<32xi32>
    %high, %exact_low = func.call @planes(%magnitude) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %low = scf.if %to_odd -> vector<32xi16> {
      %dropped = arith.andi %exact_low, %low_byte : vector<32xi16>
      %carried = arith.addi %dropped, %low_byte : vector<32xi16>
      %marked = arith.ori %exact_low, %carried : vector<32xi16>
      %odd = arith.andi %marked, %high_byte : vector<32xi16>
      %is_inexact = arith.cmpi uge, %high, %first_inexact : vector<32xi16>
      %chosen = arith.select %is_inexact, %odd, %exact_low : vector<32xi1>, vector<32xi16>
      scf.yield %chosen : vector<32xi16>
    } else {
      scf.yield %exact_low : vector<32xi16>
    }
    %unsigned = func.call @planes_to_f32(%high, %low, %high_unit, %low_unit)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi32>
    %sign = arith.andi %words, %sign_mask : vector<32xi32>
    %result = arith.ori %unsigned, %sign : vector<32xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<32xi32>
  } {min_trips = 2, no_pipeline}
  return
}

// Rounds to nearest even. The units are those of @planes_to_f32.
func.func private @cast_i32_f32(%out: memref<?xi32>, %from: memref<?xi32>, %count: index, %high_unit_bits: i32,
    %low_unit_bits: i32) {
  %no = arith.constant false
  func.call @integer_to_f32(%out, %from, %count, %high_unit_bits, %low_unit_bits, %no)
      : (memref<?xi32>, memref<?xi32>, index, i32, i32, i1) -> ()
  return
}

// As @cast_i32_f32, but a rounded result stays off every BF16 tie, so that narrowing it rounds only once.
func.func private @cast_i32_f32_odd(%out: memref<?xi32>, %from: memref<?xi32>, %count: index, %high_unit_bits: i32,
    %low_unit_bits: i32) {
  %yes = arith.constant true
  func.call @integer_to_f32(%out, %from, %count, %high_unit_bits, %low_unit_bits, %yes)
      : (memref<?xi32>, memref<?xi32>, index, i32, i32, i1) -> ()
  return
}

// Multiplies by a power of two, rounds to nearest even, and saturates. `scale` is added
// to the bits, and `limit` is the FP32 that it turns into 2^31.
//
// Adding 2^23 leaves a rounded integer in the low bits, but only below 2^23. So the BF16 part of a larger value is
// taken off first, and adding 2^39 gives the high half from that.
func.func private @cast_f32_i32(%out: memref<?xi32>, %from: memref<?xi32>, %count: index, %limit: i32, %scale: i32) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %shifted_words = arith.constant 1024 : i32
  %largest = arith.constant dense<0x7FFFFFFF> : vector<16xi32>
  %low_unit = arith.constant dense<0x4B000000> : vector<16xi32>
  %bf16_part = arith.constant dense<0xFFFF0000> : vector<16xi32>
  %zero = arith.constant dense<0> : vector<16xi32>
  %two_to_23 = arith.constant dense<8388608.0> : vector<16xf32>
  %two_to_39 = arith.constant dense<549755813888.0> : vector<16xf32>
  %limits = vector.broadcast %limit : i32 to vector<16xi32>
  %scales = vector.broadcast %scale : i32 to vector<16xi32>
  scf.for %i = %c0 to %count step %c16 {
    %bits = vector.load %from[%i] : memref<?xi32>, vector<16xi32>
    %magnitude = arith.andi %bits, %largest : vector<16xi32>
    %limited = arith.minui %magnitude, %limits : vector<16xi32>
    %scaled = arith.addi %limited, %scales : vector<16xi32>
    %is_large = arith.cmpi uge, %scaled, %low_unit : vector<16xi32>
    %truncated = arith.andi %scaled, %bf16_part : vector<16xi32>
    %top = arith.select %is_large, %truncated, %zero : vector<16xi1>, vector<16xi32>
    %scaled_f32 = vector.bitcast %scaled : vector<16xi32> to vector<16xf32>
    %top_f32 = vector.bitcast %top : vector<16xi32> to vector<16xf32>
    %rest = arith.subf %scaled_f32, %top_f32 : vector<16xf32>
    %biased_low = arith.addf %rest, %two_to_23 : vector<16xf32>
    %biased_high = arith.addf %top_f32, %two_to_39 : vector<16xf32>
    %biased_high_i32 = vector.bitcast %biased_high : vector<16xf32> to vector<16xi32>
    %biased_low_i32 = vector.bitcast %biased_low : vector<16xf32> to vector<16xi32>
    %joined = "aie.acc_add"(%biased_high_i32, %biased_low_i32, %shifted_words)
        : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    %unsigned = arith.subi %joined, %low_unit : vector<16xi32>
    %positive = arith.minui %unsigned, %largest : vector<16xi32>
    %negative = arith.subi %zero, %unsigned : vector<16xi32>
    %is_negative = arith.cmpi slt, %bits, %zero : vector<16xi32>
    %result = arith.select %is_negative, %negative, %positive : vector<16xi1>, vector<16xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 4, no_pipeline}
  return
}
