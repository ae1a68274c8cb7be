// Products of integers.

func.func private @multiply_words(%args: memref<?xi32>, %rounds: i1, %first: memref<?xi32>, %term: i32) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c32 = arith.constant 32 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %second = func.call @array_i32(%args, %c2) : (memref<?xi32>, index) -> memref<?xi32>
  %count = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %shift = memref.load %args[%c5] : memref<?xi32>
  %terms = vector.broadcast %term : i32 to vector<32xi32>
  %last = scf.for %i = %c0 to %count step %c32 iter_args(%j = %c0) -> index {
    %a_high, %a_low = func.call @load_planes(%first, %i) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %b_high, %b_low = func.call @load_planes(%second, %j) : (memref<?xi32>, index) -> (vector<32xi16>, vector<32xi16>)
    %product = func.call @multiply_planes(%a_high, %a_low, %b_high, %b_low)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
    %shifted = scf.if %rounds -> vector<32xi32> {
      %nearest = "aie.srs"(%product, %shift) {rounding = 9, saturation = 1} : (vector<32xi64>, i32) -> vector<32xi32>
      scf.yield %nearest : vector<32xi32>
    } else {
      %floor = "aie.srs"(%product, %shift) : (vector<32xi64>, i32) -> vector<32xi32>
      scf.yield %floor : vector<32xi32>
    }
    %result = arith.addi %shifted, %terms : vector<32xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<32xi32>
    %next = func.call @wrap(%j, %c32, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 2, max_stages = 2}
  return
}

// out, first, second, count, period of second, shift: the low word of the product, shifted right.
func.func private @multiply_i32(%args: memref<?xi32>) {
  %c1 = arith.constant 1 : index
  %c0_i32 = arith.constant 0 : i32
  %no = arith.constant false
  %first = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  func.call @multiply_words(%args, %no, %first, %c0_i32) : (memref<?xi32>, i1, memref<?xi32>, i32) -> ()
  return
}

// out, first, second, count, period of second, shift, end of the arguments, terms...
//
// The product is shifted right, rounding halves up, and saturated, and the first term is added. Each further term
// repeats that with the result in place of `first`, which is Horner's rule for a polynomial in `second`.
func.func private @multiply_add_i32(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %c7 = arith.constant 7 : index
  %yes = arith.constant true
  %out = memref.load %args[%c0] : memref<?xi32>
  %first = memref.load %args[%c1] : memref<?xi32>
  %end = func.call @index_argument(%args, %c6) : (memref<?xi32>, index) -> index
  %last = scf.for %position = %c7 to %end step %c1 iter_args(%address = %first) -> i32 {
    %term = memref.load %args[%position] : memref<?xi32>
    %source = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    func.call @multiply_words(%args, %yes, %source, %term) : (memref<?xi32>, i1, memref<?xi32>, i32) -> ()
    scf.yield %out : i32
  } {min_trips = 1}
  return
}

// A whole RESCALE from INT32 to INT8, with the bias before it and the CLAMP after it.
//
// Lanes cannot shift by different amounts. So all shift by the least amount that any needs, less 3, and rounding down;
// each is then multiplied by its own power of two, and all shift by 33. Only the second shift rounds, by starting from
// `rounder`, which is twice the output's zero point plus one.
//
// out, from, count, period, shift, rounder, least, greatest, the planes of the multiplier and of the power, bias
func.func private @rescale(%args: memref<?xi32>, %per_column: i1, %has_bias: i1) {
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
  %c10 = arith.constant 10 : index
  %c11 = arith.constant 11 : index
  %c12 = arith.constant 12 : index
  %c32 = arith.constant 32 : index
  %c0_i32 = arith.constant 0 : i32
  %c33_i32 = arith.constant 33 : i32
  %signed = arith.constant 858 : i32
  %out = func.call @array_i8(%args, %c0) : (memref<?xi32>, index) -> memref<?xi8>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %count = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %shift = memref.load %args[%c4] : memref<?xi32>
  %rounder = func.call @splat_argument(%args, %c5) : (memref<?xi32>, index) -> vector<32xi16>
  %least = func.call @splat_argument(%args, %c6) : (memref<?xi32>, index) -> vector<32xi16>
  %greatest = func.call @splat_argument(%args, %c7) : (memref<?xi32>, index) -> vector<32xi16>
  %multipliers_high = memref.load %args[%c8] : memref<?xi32>
  %multipliers_low = memref.load %args[%c9] : memref<?xi32>
  %powers_high = memref.load %args[%c10] : memref<?xi32>
  %powers_low = memref.load %args[%c11] : memref<?xi32>
  %biases = func.call @array_i32(%args, %c12) : (memref<?xi32>, index) -> memref<?xi32>
  %start = "aie.ups"(%rounder, %c0_i32) : (vector<32xi16>, i32) -> vector<32xi64>
  %last = scf.for %i = %c0 to %count step %c32 iter_args(%j = %c0) -> index {
    %unbiased = vector.load %from[%i] : memref<?xi32>, vector<32xi32>
    %value = scf.if %has_bias -> vector<32xi32> {
      %bias = vector.load %biases[%j] : memref<?xi32>, vector<32xi32>
      %sum = arith.addi %unbiased, %bias : vector<32xi32>
      scf.yield %sum : vector<32xi32>
    } else {
      scf.yield %unbiased : vector<32xi32>
    }
    %value_high, %value_low = func.call @planes(%value) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %multiplier_high = func.call @rescale_plane(%multipliers_high, %j, %per_column) : (i32, index, i1) -> vector<32xi16>
    %multiplier_low = func.call @rescale_plane(%multipliers_low, %j, %per_column) : (i32, index, i1) -> vector<32xi16>
    %product = func.call @multiply_planes(%value_high, %value_low, %multiplier_high, %multiplier_low)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
    %coarse = "aie.srs"(%product, %shift) {saturation = 1} : (vector<32xi64>, i32) -> vector<32xi32>
    %coarse_high, %coarse_low = func.call @planes(%coarse) : (vector<32xi32>) -> (vector<32xi16>, vector<32xi16>)
    %power_high = func.call @rescale_plane(%powers_high, %j, %per_column) : (i32, index, i1) -> vector<32xi16>
    %power_low = func.call @rescale_plane(%powers_low, %j, %per_column) : (i32, index, i1) -> vector<32xi16>
    %top = "aie.mac"(%start, %coarse_high, %power_high, %signed)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi64>
    %aligned = func.call @complete_product(%top, %coarse_high, %coarse_low, %power_high, %power_low)
        : (vector<32xi64>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi64>
    %rounded = "aie.srs"(%aligned, %c33_i32) {saturation = 1} : (vector<32xi64>, i32) -> vector<32xi16>
    %raised = arith.maxsi %rounded, %least : vector<32xi16>
    %clamped = arith.minsi %raised, %greatest : vector<32xi16>
    %bytes = "aie.pack"(%clamped) {saturation = 1} : (vector<32xi16>) -> vector<32xi8>
    vector.store %bytes, %out[%i] : memref<?xi8>, vector<32xi8>
    %next = func.call @wrap(%j, %c32, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 2}
  return
}

// `argument` is the address of a plane, or the value of all its lanes.
func.func private @rescale_plane(%argument: i32, %index: index, %per_column: i1) -> vector<32xi16> {
  %plane = scf.if %per_column -> vector<32xi16> {
    %array = "aie.buffer"(%argument) : (i32) -> memref<?xi16>
    %loaded = vector.load %array[%index] : memref<?xi16>, vector<32xi16>
    scf.yield %loaded : vector<32xi16>
  } else {
    %half = arith.trunci %argument : i32 to i16
    %splat = vector.broadcast %half : i16 to vector<32xi16>
    scf.yield %splat : vector<32xi16>
  }
  return %plane : vector<32xi16>
}

func.func private @rescale_tensor(%args: memref<?xi32>) {
  %no = arith.constant false
  func.call @rescale(%args, %no, %no) : (memref<?xi32>, i1, i1) -> ()
  return
}

func.func private @rescale_tensor_biased(%args: memref<?xi32>) {
  %no = arith.constant false
  %yes = arith.constant true
  func.call @rescale(%args, %no, %yes) : (memref<?xi32>, i1, i1) -> ()
  return
}

func.func private @rescale_columns(%args: memref<?xi32>) {
  %yes = arith.constant true
  %no = arith.constant false
  func.call @rescale(%args, %yes, %no) : (memref<?xi32>, i1, i1) -> ()
  return
}

func.func private @rescale_columns_biased(%args: memref<?xi32>) {
  %yes = arith.constant true
  func.call @rescale(%args, %yes, %yes) : (memref<?xi32>, i1, i1) -> ()
  return
}
