// Reductions, by the operations of @combine. They count in words, 16 to a vector.

// out, start, from, words of out, stride of start, stride of from, terms, step
//
// Each vector of `out` is one of `start`, combined in order with `terms` of `from` that are `step` words apart. The
// strides, in words, separate the sources of successive results.
func.func private @fold(%args: memref<?xi32>, %operation: i32, %bits: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c7 = arith.constant 7 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %start = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c2) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %start_stride = func.call @index_argument(%args, %c4) : (memref<?xi32>, index) -> index
  %from_stride = func.call @index_argument(%args, %c5) : (memref<?xi32>, index) -> index
  %terms = func.call @index_argument(%args, %c6) : (memref<?xi32>, index) -> index
  %step = func.call @index_argument(%args, %c7) : (memref<?xi32>, index) -> index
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

// out, work, rows, passes: reduces each of the vectors of `work`, which it overwrites, to one element of `out`.
//
// A pass combines neighbouring lanes, and so halves the vectors. Those of a row stay together, and apart from all
// others. There is room in `work` for an even number of vectors.
func.func private @collapse(%args: memref<?xi32>, %operation: i32, %bits: i32, %even_lanes: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c1_i32 = arith.constant 1 : i32
  %out = memref.load %args[%c0] : memref<?xi32>
  %work = memref.load %args[%c1] : memref<?xi32>
  %rows = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %passes = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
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

func.func private @fold_sum_f32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %sum_f32 = arith.constant 0 : i32
  func.call @fold(%args, %sum_f32, %c32_i32) : (memref<?xi32>, i32, i32) -> ()
  return
}

func.func private @collapse_sum_f32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %sum_f32 = arith.constant 0 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%args, %sum_f32, %c32_i32, %even_words) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @fold_sum_i32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %sum = arith.constant 1 : i32
  func.call @fold(%args, %sum, %c32_i32) : (memref<?xi32>, i32, i32) -> ()
  return
}

func.func private @collapse_sum_i32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %sum = arith.constant 1 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%args, %sum, %c32_i32, %even_words) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i8(%args: memref<?xi32>) {
  %c8_i32 = arith.constant 8 : i32
  %maximum = arith.constant 3 : i32
  func.call @fold(%args, %maximum, %c8_i32) : (memref<?xi32>, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i8(%args: memref<?xi32>) {
  %c8_i32 = arith.constant 8 : i32
  %maximum = arith.constant 3 : i32
  %even_bytes = arith.constant 0 : i32
  func.call @collapse(%args, %maximum, %c8_i32, %even_bytes) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i16(%args: memref<?xi32>) {
  %c16_i32 = arith.constant 16 : i32
  %maximum = arith.constant 3 : i32
  func.call @fold(%args, %maximum, %c16_i32) : (memref<?xi32>, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i16(%args: memref<?xi32>) {
  %c16_i32 = arith.constant 16 : i32
  %maximum = arith.constant 3 : i32
  %even_halves = arith.constant 2 : i32
  func.call @collapse(%args, %maximum, %c16_i32, %even_halves) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @fold_maximum_i32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %maximum = arith.constant 3 : i32
  func.call @fold(%args, %maximum, %c32_i32) : (memref<?xi32>, i32, i32) -> ()
  return
}

func.func private @collapse_maximum_i32(%args: memref<?xi32>) {
  %c32_i32 = arith.constant 32 : i32
  %maximum = arith.constant 3 : i32
  %even_words = arith.constant 4 : i32
  func.call @collapse(%args, %maximum, %c32_i32, %even_words) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}
