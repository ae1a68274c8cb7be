// Reductions, by the operations of @combine. They count in words, 16 to a vector.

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

// %operation is 0 for the accumulator's FP32 sum, 1 for the INT32 sum, and 2 for the maximum of lanes of %bits.
func.func private @combine(%a: vector<16xi32>, %b: vector<16xi32>, %operation: i32, %bits: i32) -> vector<16xi32> {
  %sum_f32 = arith.constant 0 : i32
  %sum = arith.constant 1 : i32
  %is_float = arith.cmpi eq, %operation, %sum_f32 : i32
  %is_sum = arith.cmpi eq, %operation, %sum : i32
  %result = scf.if %is_float -> vector<16xi32> {
    %a_f32 = vector.bitcast %a : vector<16xi32> to vector<16xf32>
    %b_f32 = vector.bitcast %b : vector<16xi32> to vector<16xf32>
    %floats = arith.addf %a_f32, %b_f32 : vector<16xf32>
    %floats_i32 = vector.bitcast %floats : vector<16xf32> to vector<16xi32>
    scf.yield %floats_i32 : vector<16xi32>
  } else {
    %added = arith.addi %a, %b : vector<16xi32>
    %greater = func.call @lane_maximum(%a, %b, %bits) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
    %integers = arith.select %is_sum, %added, %greater : vector<16xi32>
    scf.yield %integers : vector<16xi32>
  }
  return %result : vector<16xi32>
}

// Each vector of %out is one of %start, combined in order with %terms of %from that are %step words apart. The strides,
// in words, separate the sources of successive results.
func.func private @fold(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index, %operation: i32, %bits: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %last_start, %last_from = scf.for %i = %c0 to %words step %c16 iter_args(%start_index = %c0, %from_index = %c0) -> (index, index) {
    %first = vector.load %start[%start_index] : memref<?xi32>, vector<16xi32>
    %total = scf.for %number = %c0 to %terms step %c1 iter_args(%partial = %first) -> vector<16xi32> {
      %offset = arith.muli %number, %step : index
      %index = arith.addi %from_index, %offset : index
      %term = vector.load %from[%index] : memref<?xi32>, vector<16xi32>
      %combined = func.call @combine(%partial, %term, %operation, %bits)
          : (vector<16xi32>, vector<16xi32>, i32, i32) -> vector<16xi32>
      scf.yield %combined : vector<16xi32>
    } {min_trips = 1, max_stages = 2}
    vector.store %total, %out[%i] : memref<?xi32>, vector<16xi32>
    %next_start = arith.addi %start_index, %start_stride : index
    %next_from = arith.addi %from_index, %from_stride : index
    scf.yield %next_start, %next_from : index, index
  } {min_trips = 1}
  return
}

// Reduces each of the vectors of `work`, which it overwrites, to one element of `out`.
//
// A pass combines neighbouring lanes, and so halves the vectors. Those of a row stay together, and apart from all
// others. There is room in `work` for an even number of vectors.
func.func private @collapse(%out: i32, %work: i32, %rows: index, %passes: index, %operation: i32, %bits: i32,
    %even_lanes: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c1_i32 = arith.constant 1 : i32
  %odd_lanes = arith.addi %even_lanes, %c1_i32 : i32
  %from = "aie.buffer"(%work) : (i32) -> memref<?xi32>
  %final_pass = arith.subi %passes, %c1 : index
  %last = scf.for %pass = %c0 to %passes step %c1 iter_args(%vectors = %rows) -> index {
    %is_final = arith.cmpi eq, %pass, %final_pass : index
    %address = arith.select %is_final, %out, %work : i32
    %to = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    %rounded_up = arith.addi %vectors, %c1 : index
    %pairs = arith.shrui %rounded_up, %c1 : index
    scf.for %pair = %c0 to %pairs step %c1 {
      %to_index = arith.muli %pair, %c16 : index
      %first_index = arith.muli %pair, %c32 : index
      %second_index = arith.addi %first_index, %c16 : index
      %first = vector.load %from[%first_index] : memref<?xi32>, vector<16xi32>
      %second = vector.load %from[%second_index] : memref<?xi32>, vector<16xi32>
      %even = "aie.shuffle"(%first, %second, %even_lanes) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
      %odd = "aie.shuffle"(%first, %second, %odd_lanes) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
      %combined = func.call @combine(%even, %odd, %operation, %bits)
          : (vector<16xi32>, vector<16xi32>, i32, i32) -> vector<16xi32>
      vector.store %combined, %to[%to_index] : memref<?xi32>, vector<16xi32>
    } {min_trips = 1, no_pipeline}
    scf.yield %pairs : index
  } {min_trips = 1}
  return
}

func.func private @fold_sum_f32(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index) {
  %c32_i32 = arith.constant 32 : i32
  %sum_f32 = arith.constant 0 : i32
  func.call @fold(%out, %start, %from, %words, %start_stride, %from_stride, %terms, %step, %sum_f32, %c32_i32)
      : (memref<?xi32>, memref<?xi32>, memref<?xi32>, index, index, index, index, index, i32, i32) -> ()
  return
}

func.func private @collapse_sum_f32(%out: i32, %work: i32, %rows: index, %passes: index) {
  %c32_i32 = arith.constant 32 : i32
  %sum_f32 = arith.constant 0 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%out, %work, %rows, %passes, %sum_f32, %c32_i32, %even_words)
      : (i32, i32, index, index, i32, i32, i32) -> ()
  return
}

func.func private @fold_sum_i32(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index) {
  %c32_i32 = arith.constant 32 : i32
  %sum = arith.constant 1 : i32
  func.call @fold(%out, %start, %from, %words, %start_stride, %from_stride, %terms, %step, %sum, %c32_i32)
      : (memref<?xi32>, memref<?xi32>, memref<?xi32>, index, index, index, index, index, i32, i32) -> ()
  return
}

func.func private @collapse_sum_i32(%out: i32, %work: i32, %rows: index, %passes: index) {
  %c32_i32 = arith.constant 32 : i32
  %sum = arith.constant 1 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%out, %work, %rows, %passes, %sum, %c32_i32, %even_words)
      : (i32, i32, index, index, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i8(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index) {
  %c8_i32 = arith.constant 8 : i32
  %maximum = arith.constant 2 : i32
  func.call @fold(%out, %start, %from, %words, %start_stride, %from_stride, %terms, %step, %maximum, %c8_i32)
      : (memref<?xi32>, memref<?xi32>, memref<?xi32>, index, index, index, index, index, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i8(%out: i32, %work: i32, %rows: index, %passes: index) {
  %c8_i32 = arith.constant 8 : i32
  %maximum = arith.constant 2 : i32
  %even_bytes = arith.constant 0 : i32
  func.call @collapse(%out, %work, %rows, %passes, %maximum, %c8_i32, %even_bytes)
      : (i32, i32, index, index, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i16(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index) {
  %c16_i32 = arith.constant 16 : i32
  %maximum = arith.constant 2 : i32
  func.call @fold(%out, %start, %from, %words, %start_stride, %from_stride, %terms, %step, %maximum, %c16_i32)
      : (memref<?xi32>, memref<?xi32>, memref<?xi32>, index, index, index, index, index, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i16(%out: i32, %work: i32, %rows: index, %passes: index) {
  %c16_i32 = arith.constant 16 : i32
  %maximum = arith.constant 2 : i32
  %even_halves = arith.constant 2 : i32
  func.call @collapse(%out, %work, %rows, %passes, %maximum, %c16_i32, %even_halves)
      : (i32, i32, index, index, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i32(%out: memref<?xi32>, %start: memref<?xi32>, %from: memref<?xi32>, %words: index,
    %start_stride: index, %from_stride: index, %terms: index, %step: index) {
  %c32_i32 = arith.constant 32 : i32
  %maximum = arith.constant 2 : i32
  func.call @fold(%out, %start, %from, %words, %start_stride, %from_stride, %terms, %step, %maximum, %c32_i32)
      : (memref<?xi32>, memref<?xi32>, memref<?xi32>, index, index, index, index, index, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i32(%out: i32, %work: i32, %rows: index, %passes: index) {
  %c32_i32 = arith.constant 32 : i32
  %maximum = arith.constant 2 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%out, %work, %rows, %passes, %maximum, %c32_i32, %even_words)
      : (i32, i32, index, index, i32, i32, i32) -> ()
  return
}
