// BF16 arithmetic. The accumulator holds a product exactly, and loses only bits of a sum that cannot reach BF16's last
// place, so narrowing gives the correctly rounded result.

// out, first, second, count, period of second, mode, kept, factor
//
// Gives `first + second * (first & kept | factor)`, under the multiplier's mode word, which may drop or negate either
// side. So one loop adds, subtracts and multiplies.
func.func private @arithmetic_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c7 = arith.constant 7 : index
  %c64 = arith.constant 64 : index
  %out = func.call @array_bf16(%args, %c0) : (memref<?xi32>, index) -> memref<?xbf16>
  %first = func.call @array_bf16(%args, %c1) : (memref<?xi32>, index) -> memref<?xbf16>
  %second = func.call @array_bf16(%args, %c2) : (memref<?xi32>, index) -> memref<?xbf16>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %mode = memref.load %args[%c5] : memref<?xi32>
  %kept = func.call @splat_argument(%args, %c6) : (memref<?xi32>, index) -> vector<32xi16>
  %factor = func.call @splat_argument(%args, %c7) : (memref<?xi32>, index) -> vector<32xi16>
  %masks = "aie.concat"(%kept, %kept) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
  %constants = "aie.concat"(%factor, %factor) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
  %last = scf.for %i = %c0 to %count step %c64 iter_args(%j = %c0) -> index {
    %a = vector.load %first[%i] : memref<?xbf16>, vector<64xbf16>
    %b = vector.load %second[%j] : memref<?xbf16>, vector<64xbf16>
    %a_i16 = vector.bitcast %a : vector<64xbf16> to vector<64xi16>
    %kept_a = arith.andi %a_i16, %masks : vector<64xi16>
    %factors = arith.ori %kept_a, %constants : vector<64xi16>
    %wide_a = arith.extf %a : vector<64xbf16> to vector<64xf32>
    %factors_bf16 = vector.bitcast %factors : vector<64xi16> to vector<64xbf16>
    %wide = "aie.mac"(%wide_a, %b, %factors_bf16, %mode)
        : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %result = arith.truncf %wide : vector<64xf32> to vector<64xbf16>
    vector.store %result, %out[%i] : memref<?xbf16>, vector<64xbf16>
    %next = func.call @wrap(%j, %c64, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 1, max_stages = 3}
  return
}

// out, from, count, factor, term: one operation with a constant. `factor` is a BF16, and `term` an FP32.
func.func private @affine_bf16(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %bf16_lanes = arith.constant 60 : i32
  %out = func.call @array_bf16(%args, %c0) : (memref<?xi32>, index) -> memref<?xbf16>
  %from = func.call @array_bf16(%args, %c1) : (memref<?xi32>, index) -> memref<?xbf16>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %factor = func.call @splat_argument(%args, %c3) : (memref<?xi32>, index) -> vector<32xi16>
  %term = memref.load %args[%c4] : memref<?xi32>
  %factors = "aie.concat"(%factor, %factor) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
  %terms = vector.broadcast %term : i32 to vector<64xi32>
  scf.for %i = %c0 to %count step %c64 {
    %x = vector.load %from[%i] : memref<?xbf16>, vector<64xbf16>
    %terms_f32 = vector.bitcast %terms : vector<64xi32> to vector<64xf32>
    %factors_bf16 = vector.bitcast %factors : vector<64xi16> to vector<64xbf16>
    %wide = "aie.mac"(%terms_f32, %x, %factors_bf16, %bf16_lanes)
        : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %result = arith.truncf %wide : vector<64xf32> to vector<64xbf16>
    vector.store %result, %out[%i] : memref<?xbf16>, vector<64xbf16>
  } {min_trips = 1, max_stages = 3}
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
