// Sums, extremes and comparisons on integer lanes. `bits` is the width of a lane, and a vector of words holds them.
//
// Floats are compared as integer keys: a negative float's key has its other bits inverted, and NaN's is the largest or the
// smallest of all.

func.func private @lane_maximum(%a: vector<16xi32>, %b: vector<16xi32>, %bits: i32) -> vector<16xi32> {
  %c8_i32 = arith.constant 8 : i32
  %c16_i32 = arith.constant 16 : i32
  %is_8 = arith.cmpi eq, %bits, %c8_i32 : i32
  %is_16 = arith.cmpi eq, %bits, %c16_i32 : i32
  %result = scf.if %is_8 -> vector<16xi32> {
    %a_i8 = vector.bitcast %a : vector<16xi32> to vector<64xi8>
    %b_i8 = vector.bitcast %b : vector<16xi32> to vector<64xi8>
    %bytes = arith.maxsi %a_i8, %b_i8 : vector<64xi8>
    %bytes_i32 = vector.bitcast %bytes : vector<64xi8> to vector<16xi32>
    scf.yield %bytes_i32 : vector<16xi32>
  } else {
    %wider = scf.if %is_16 -> vector<16xi32> {
      %a_i16 = vector.bitcast %a : vector<16xi32> to vector<32xi16>
      %b_i16 = vector.bitcast %b : vector<16xi32> to vector<32xi16>
      %halves = arith.maxsi %a_i16, %b_i16 : vector<32xi16>
      %halves_i32 = vector.bitcast %halves : vector<32xi16> to vector<16xi32>
      scf.yield %halves_i32 : vector<16xi32>
    } else {
      %words = arith.maxsi %a, %b : vector<16xi32>
      scf.yield %words : vector<16xi32>
    }
    scf.yield %wider : vector<16xi32>
  }
  return %result : vector<16xi32>
}

func.func private @lane_minimum(%a: vector<16xi32>, %b: vector<16xi32>, %bits: i32) -> vector<16xi32> {
  %c8_i32 = arith.constant 8 : i32
  %c16_i32 = arith.constant 16 : i32
  %is_8 = arith.cmpi eq, %bits, %c8_i32 : i32
  %is_16 = arith.cmpi eq, %bits, %c16_i32 : i32
  %result = scf.if %is_8 -> vector<16xi32> {
    %a_i8 = vector.bitcast %a : vector<16xi32> to vector<64xi8>
    %b_i8 = vector.bitcast %b : vector<16xi32> to vector<64xi8>
    %bytes = arith.minsi %a_i8, %b_i8 : vector<64xi8>
    %bytes_i32 = vector.bitcast %bytes : vector<64xi8> to vector<16xi32>
    scf.yield %bytes_i32 : vector<16xi32>
  } else {
    %wider = scf.if %is_16 -> vector<16xi32> {
      %a_i16 = vector.bitcast %a : vector<16xi32> to vector<32xi16>
      %b_i16 = vector.bitcast %b : vector<16xi32> to vector<32xi16>
      %halves = arith.minsi %a_i16, %b_i16 : vector<32xi16>
      %halves_i32 = vector.bitcast %halves : vector<32xi16> to vector<16xi32>
      scf.yield %halves_i32 : vector<16xi32>
    } else {
      %words = arith.minsi %a, %b : vector<16xi32>
      scf.yield %words : vector<16xi32>
    }
    scf.yield %wider : vector<16xi32>
  }
  return %result : vector<16xi32>
}

// `operation` is 0 for the accumulator's FP32 sum, 1 and 2 for the INT32 sum and difference, 3 for the maximum and 4 for
// the minimum.
func.func private @combine(%a: vector<16xi32>, %b: vector<16xi32>, %operation: i32, %bits: i32) -> vector<16xi32> {
  %sum_f32 = arith.constant 0 : i32
  %sum = arith.constant 1 : i32
  %difference = arith.constant 2 : i32
  %maximum = arith.constant 3 : i32
  %is_float = arith.cmpi eq, %operation, %sum_f32 : i32
  %is_sum = arith.cmpi eq, %operation, %sum : i32
  %is_difference = arith.cmpi eq, %operation, %difference : i32
  %is_maximum = arith.cmpi eq, %operation, %maximum : i32
  %result = scf.if %is_float -> vector<16xi32> {
    %a_f32 = vector.bitcast %a : vector<16xi32> to vector<16xf32>
    %b_f32 = vector.bitcast %b : vector<16xi32> to vector<16xf32>
    %floats = arith.addf %a_f32, %b_f32 : vector<16xf32>
    %floats_i32 = vector.bitcast %floats : vector<16xf32> to vector<16xi32>
    scf.yield %floats_i32 : vector<16xi32>
  } else {
    %added = arith.addi %a, %b : vector<16xi32>
    %subtracted = arith.subi %a, %b : vector<16xi32>
    %greater = func.call @lane_maximum(%a, %b, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    %lesser = func.call @lane_minimum(%a, %b, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    %extreme = arith.select %is_maximum, %greater, %lesser : vector<16xi32>
    %other = arith.select %is_difference, %subtracted, %extreme : vector<16xi32>
    %integers = arith.select %is_sum, %added, %other : vector<16xi32>
    scf.yield %integers : vector<16xi32>
  }
  return %result : vector<16xi32>
}

// out, first, second, words, period of second in words
func.func private @combine_arrays(%args: memref<?xi32>, %operation: i32, %bits: i32, %step: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %first = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %second = func.call @array_i32(%args, %c2) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %last = scf.for %i = %c0 to %words step %step iter_args(%j = %c0) -> index {
    scf.for %part = %c0 to %step step %c16 {
      %first_index = arith.addi %i, %part : index
      %second_index = arith.addi %j, %part : index
      %a = vector.load %first[%first_index] : memref<?xi32>, vector<16xi32>
      %b = vector.load %second[%second_index] : memref<?xi32>, vector<16xi32>
      %result = func.call @combine(%a, %b, %operation, %bits)
          : (vector<16xi32>, vector<16xi32>, i32, i32) -> vector<16xi32>
      vector.store %result, %out[%first_index] : memref<?xi32>, vector<16xi32>
    } {unroll}
    %next = func.call @wrap(%j, %step, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 1, max_stages = 2}
  return
}

func.func private @add_i32(%args: memref<?xi32>) {
  %c64 = arith.constant 64 : index
  %c32_i32 = arith.constant 32 : i32
  %sum = arith.constant 1 : i32
  func.call @combine_arrays(%args, %sum, %c32_i32, %c64) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

func.func private @subtract_i32(%args: memref<?xi32>) {
  %c64 = arith.constant 64 : index
  %c32_i32 = arith.constant 32 : i32
  %difference = arith.constant 2 : i32
  func.call @combine_arrays(%args, %difference, %c32_i32, %c64) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

func.func private @maximum_i16(%args: memref<?xi32>) {
  %c32 = arith.constant 32 : index
  %c16_i32 = arith.constant 16 : i32
  %maximum = arith.constant 3 : i32
  func.call @combine_arrays(%args, %maximum, %c16_i32, %c32) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

func.func private @maximum_i32(%args: memref<?xi32>) {
  %c64 = arith.constant 64 : index
  %c32_i32 = arith.constant 32 : i32
  %maximum = arith.constant 3 : i32
  func.call @combine_arrays(%args, %maximum, %c32_i32, %c64) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

func.func private @minimum_i16(%args: memref<?xi32>) {
  %c32 = arith.constant 32 : index
  %c16_i32 = arith.constant 16 : i32
  %minimum = arith.constant 4 : i32
  func.call @combine_arrays(%args, %minimum, %c16_i32, %c32) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

func.func private @minimum_i32(%args: memref<?xi32>) {
  %c64 = arith.constant 64 : index
  %c32_i32 = arith.constant 32 : i32
  %minimum = arith.constant 4 : i32
  func.call @combine_arrays(%args, %minimum, %c32_i32, %c64) : (memref<?xi32>, i32, i32, index) -> ()
  return
}

// `then` where a > b, and `otherwise` elsewhere, on signed lanes of 16 or 32 bits.
func.func private @select_greater(%a: vector<16xi32>, %b: vector<16xi32>, %then: vector<16xi32>,
    %otherwise: vector<16xi32>, %bits: i32) -> vector<16xi32> {
  %c16_i32 = arith.constant 16 : i32
  %is_16 = arith.cmpi eq, %bits, %c16_i32 : i32
  %result = scf.if %is_16 -> vector<16xi32> {
    %a_i16 = vector.bitcast %a : vector<16xi32> to vector<32xi16>
    %b_i16 = vector.bitcast %b : vector<16xi32> to vector<32xi16>
    %half_is_greater = arith.cmpi sgt, %a_i16, %b_i16 : vector<32xi16>
    %then_i16 = vector.bitcast %then : vector<16xi32> to vector<32xi16>
    %otherwise_i16 = vector.bitcast %otherwise : vector<16xi32> to vector<32xi16>
    %halves = arith.select %half_is_greater, %then_i16, %otherwise_i16 : vector<32xi1>, vector<32xi16>
    %halves_i32 = vector.bitcast %halves : vector<32xi16> to vector<16xi32>
    scf.yield %halves_i32 : vector<16xi32>
  } else {
    %word_is_greater = arith.cmpi sgt, %a, %b : vector<16xi32>
    %words = arith.select %word_is_greater, %then, %otherwise : vector<16xi1>, vector<16xi32>
    scf.yield %words : vector<16xi32>
  }
  return %result : vector<16xi32>
}

// The key of a float, and equally the float of a key. `masks` has all but the sign bit of each lane.
func.func private @float_key(%x: vector<16xi32>, %masks: vector<16xi32>, %bits: i32) -> vector<16xi32> {
  %c16_i32 = arith.constant 16 : i32
  %zero = arith.constant dense<0> : vector<16xi32>
  %is_16 = arith.cmpi eq, %bits, %c16_i32 : i32
  %inverted = scf.if %is_16 -> vector<16xi32> {
    %masks_i16 = vector.bitcast %masks : vector<16xi32> to vector<32xi16>
    %x_i16 = vector.bitcast %x : vector<16xi32> to vector<32xi16>
    %halves = arith.subi %masks_i16, %x_i16 : vector<32xi16>
    %halves_i32 = vector.bitcast %halves : vector<32xi16> to vector<16xi32>
    scf.yield %halves_i32 : vector<16xi32>
  } else {
    %words = arith.subi %masks, %x : vector<16xi32>
    scf.yield %words : vector<16xi32>
  }
  %key = func.call @select_greater(%zero, %x, %inverted, %x, %bits)
      : (vector<16xi32>, vector<16xi32>, vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
  return %key : vector<16xi32>
}

// out, from, words, magnitude bits, infinity, NaN's result, least key, greatest key
//
// Gives keys, or else clamps. All but the first three arguments are repeated across a word.
func.func private @order_floats(%args: memref<?xi32>, %clamps: i1, %bits: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant dense<0> : vector<16xi32>
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %mask = memref.load %args[%c3] : memref<?xi32>
  %largest = memref.load %args[%c4] : memref<?xi32>
  %nan = memref.load %args[%c5] : memref<?xi32>
  %masks = vector.broadcast %mask : i32 to vector<16xi32>
  %infinities = vector.broadcast %largest : i32 to vector<16xi32>
  %nans = vector.broadcast %nan : i32 to vector<16xi32>
  %least, %greatest = scf.if %clamps -> (vector<16xi32>, vector<16xi32>) {
    %lower, %upper = func.call @clamp_bounds(%args, %c6) : (memref<?xi32>, index) -> (vector<16xi32>, vector<16xi32>)
    scf.yield %lower, %upper : vector<16xi32>, vector<16xi32>
  } else {
    scf.yield %zero, %zero : vector<16xi32>, vector<16xi32>
  }
  scf.for %i = %c0 to %words step %c16 {
    %x = vector.load %from[%i] : memref<?xi32>, vector<16xi32>
    %key = func.call @float_key(%x, %masks, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    %number = scf.if %clamps -> vector<16xi32> {
      %clamped = func.call @clamp_lanes(%key, %least, %greatest, %bits)
          : (vector<16xi32>, vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
      %float = func.call @float_key(%clamped, %masks, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
      scf.yield %float : vector<16xi32>
    } else {
      scf.yield %key : vector<16xi32>
    }
    %magnitude = arith.andi %x, %masks : vector<16xi32>
    %result = func.call @select_greater(%magnitude, %infinities, %nans, %number, %bits)
        : (vector<16xi32>, vector<16xi32>, vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 2, max_stages = 2}
  return
}

func.func private @clamp_bounds(%args: memref<?xi32>, %position: index) -> (vector<16xi32>, vector<16xi32>) {
  %c1 = arith.constant 1 : index
  %next = arith.addi %position, %c1 : index
  %lower = memref.load %args[%position] : memref<?xi32>
  %upper = memref.load %args[%next] : memref<?xi32>
  %least = vector.broadcast %lower : i32 to vector<16xi32>
  %greatest = vector.broadcast %upper : i32 to vector<16xi32>
  return %least, %greatest : vector<16xi32>, vector<16xi32>
}

func.func private @clamp_lanes(%x: vector<16xi32>, %least: vector<16xi32>, %greatest: vector<16xi32>, %bits: i32)
    -> vector<16xi32> {
  %raised = func.call @lane_maximum(%x, %least, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
  %clamped = func.call @lane_minimum(%raised, %greatest, %bits)
      : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
  return %clamped : vector<16xi32>
}

// out, from, words, least, greatest: the bounds are repeated across a word.
func.func private @clamp_integers(%args: memref<?xi32>, %bits: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %least, %greatest = func.call @clamp_bounds(%args, %c3) : (memref<?xi32>, index) -> (vector<16xi32>, vector<16xi32>)
  scf.for %i = %c0 to %words step %c16 {
    %x = vector.load %from[%i] : memref<?xi32>, vector<16xi32>
    %result = func.call @clamp_lanes(%x, %least, %greatest, %bits)
        : (vector<16xi32>, vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1, max_stages = 2}
  return
}

func.func private @keys_f16(%args: memref<?xi32>) {
  %c16_i32 = arith.constant 16 : i32
  %no = arith.constant false
  func.call @order_floats(%args, %no, %c16_i32) : (memref<?xi32>, i1, i32) -> ()
  return
}

func.func private @clamp_f16(%args: memref<?xi32>) {
  %c16_i32 = arith.constant 16 : i32
  %yes = arith.constant true
  func.call @order_floats(%args, %yes, %c16_i32) : (memref<?xi32>, i1, i32) -> ()
  return
}

func.func private @keys_f32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %no = arith.constant false
  func.call @order_floats(%args, %no, %c32_i32) : (memref<?xi32>, i1, i32) -> ()
  return
}

func.func private @clamp_f32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %yes = arith.constant true
  func.call @order_floats(%args, %yes, %c32_i32) : (memref<?xi32>, i1, i32) -> ()
  return
}

func.func private @clamp_i8(%args: memref<?xi32>) {
  %c8_i32 = arith.constant 8 : i32
  func.call @clamp_integers(%args, %c8_i32) : (memref<?xi32>, i32) -> ()
  return
}

func.func private @clamp_i32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  func.call @clamp_integers(%args, %c32_i32) : (memref<?xi32>, i32) -> ()
  return
}
