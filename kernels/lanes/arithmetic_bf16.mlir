// BF16 arithmetic. The accumulator holds a product exactly, and loses only bits of a sum that cannot reach BF16's last
// place, so narrowing gives the correctly rounded result. It makes every zero +0, so integer lanes work out the sign.

// The sum or the product of 32 pairs.
func.func private @add_or_multiply(%a: vector<32xi16>, %b: vector<32xi16>, %sign: vector<32xi16>,
    %one: vector<32xi16>, %multiplies: i1) -> vector<32xi16> {
  %bf16_lanes = arith.constant 60 : i32
  %sign_of_a = arith.andi %a, %sign : vector<32xi16>
  // `signs` has the sign bit set in lanes that are surely negative.
  %wide, %signs = scf.if %multiplies -> (vector<32xf32>, vector<32xi16>) {
    %product = "aie.mul"(%a, %b, %bf16_lanes) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xf32>
    %flipped = arith.addi %b, %sign_of_a : vector<32xi16>
    %one_negative = arith.andi %flipped, %sign : vector<32xi16>
    scf.yield %product, %one_negative : vector<32xf32>, vector<32xi16>
  } else {
    %a_bf16 = vector.bitcast %a : vector<32xi16> to vector<32xbf16>
    %wide_a = arith.extf %a_bf16 : vector<32xbf16> to vector<32xf32>
    %sum = "aie.mac"(%wide_a, %b, %one, %bf16_lanes)
        : (vector<32xf32>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xf32>
    %both_negative = arith.andi %b, %sign_of_a : vector<32xi16>
    scf.yield %sum, %both_negative : vector<32xf32>, vector<32xi16>
  }
  %narrow = arith.truncf %wide : vector<32xf32> to vector<32xbf16>
  %bits = vector.bitcast %narrow : vector<32xbf16> to vector<32xi16>
  %signed = arith.ori %bits, %signs : vector<32xi16>
  return %signed : vector<32xi16>
}

// The next address in a repeating array that lies from `start` to `end`.
func.func private @wrap_address(%address: index, %bytes: index, %start: index, %end: index) -> index {
  %next = arith.addi %address, %bytes : index
  %is_past = arith.cmpi eq, %next, %end : index
  %wrapped = arith.select %is_past, %start, %next : index
  return %wrapped : index
}

// For at least 192 elements.
func.func private @long_arithmetic(%out: memref<?xi16>, %first: memref<?xi16>, %start: index, %end: index,
    %count: index, %sign: vector<32xi16>, %one: vector<32xi16>, %multiplies: i1) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %last = scf.for %i = %c0 to %count step %c64 iter_args(%address = %start) -> index {
    %second = "aie.buffer"(%address) : (index) -> memref<?xi16>
    scf.for %half = %c0 to %c64 step %c32 {
      %at = arith.addi %i, %half : index
      %a = vector.load %first[%at] : memref<?xi16>, vector<32xi16>
      %b = vector.load %second[%half] : memref<?xi16>, vector<32xi16>
      %result = func.call @add_or_multiply(%a, %b, %sign, %one, %multiplies)
          : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, i1) -> vector<32xi16>
      vector.store %result, %out[%at] : memref<?xi16>, vector<32xi16>
    } {unroll}
    %next = func.call @wrap_address(%address, %c128, %start, %end) : (index, index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 3, max_stages = 3}
  return
}

// out, first, second, count, period of second, whether to multiply instead of adding, the sign bit, 1.0
//
// To save program memory, the two pipelined loops share their constants, and one plain loop for short arrays.
func.func private @arithmetic_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c7 = arith.constant 7 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c192 = arith.constant 192 : index
  %yes = arith.constant true
  %no = arith.constant false
  %out = func.call @array_i16(%args, %c0) : (memref<?xi32>, index) -> memref<?xi16>
  %first = func.call @array_i16(%args, %c1) : (memref<?xi32>, index) -> memref<?xi16>
  %start = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %operation = func.call @index_argument(%args, %c5) : (memref<?xi32>, index) -> index
  %sign = func.call @splat_argument(%args, %c6) : (memref<?xi32>, index) -> vector<32xi16>
  %one = func.call @splat_argument(%args, %c7) : (memref<?xi32>, index) -> vector<32xi16>
  %period_bytes = arith.addi %period, %period : index
  %end = arith.addi %start, %period_bytes : index
  %multiplies = arith.cmpi sgt, %operation, %c0 : index
  %is_short = arith.cmpi ult, %count, %c192 : index
  scf.if %is_short {
    %last = scf.for %i = %c0 to %count step %c32 iter_args(%address = %start) -> index {
      %second = "aie.buffer"(%address) : (index) -> memref<?xi16>
      %a = vector.load %first[%i] : memref<?xi16>, vector<32xi16>
      %b = vector.load %second[%c0] : memref<?xi16>, vector<32xi16>
      %sum = func.call @add_or_multiply(%a, %b, %sign, %one, %no)
          : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, i1) -> vector<32xi16>
      %product = func.call @add_or_multiply(%a, %b, %sign, %one, %yes)
          : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, i1) -> vector<32xi16>
      %result = arith.select %multiplies, %product, %sum : vector<32xi16>
      vector.store %result, %out[%i] : memref<?xi16>, vector<32xi16>
      %next = func.call @wrap_address(%address, %c64, %start, %end) : (index, index, index, index) -> index
      scf.yield %next : index
    } {min_trips = 2, no_pipeline}
  } else {
    scf.if %multiplies {
      func.call @long_arithmetic(%out, %first, %start, %end, %count, %sign, %one, %yes)
          : (memref<?xi16>, memref<?xi16>, index, index, index, vector<32xi16>, vector<32xi16>, i1) -> ()
    } else {
      func.call @long_arithmetic(%out, %first, %start, %end, %count, %sign, %one, %no)
          : (memref<?xi16>, memref<?xi16>, index, index, index, vector<32xi16>, vector<32xi16>, i1) -> ()
    }
  }
  return
}

// out, from, words, mask, addend: masks each word and then adds to each of its halves, which clears, flips or extracts
// the signs of any float type.
func.func private @change_signs(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %mask = memref.load %args[%c3] : memref<?xi32>
  %addend = memref.load %args[%c4] : memref<?xi32>
  %masks = vector.broadcast %mask : i32 to vector<16xi32>
  %addends = vector.broadcast %addend : i32 to vector<16xi32>
  scf.for %i = %c0 to %words step %c16 {
    %bits = vector.load %from[%i] : memref<?xi32>, vector<16xi32>
    %masked = arith.andi %bits, %masks : vector<16xi32>
    %masked_i16 = vector.bitcast %masked : vector<16xi32> to vector<32xi16>
    %addends_i16 = vector.bitcast %addends : vector<16xi32> to vector<32xi16>
    %result = arith.addi %masked_i16, %addends_i16 : vector<32xi16>
    %result_i32 = vector.bitcast %result : vector<32xi16> to vector<16xi32>
    vector.store %result_i32, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1, max_stages = 2}
  return
}
