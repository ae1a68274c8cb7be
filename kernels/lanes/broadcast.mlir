// Routines that repeat elements, of any type. They count in words, 16 to a vector.

// out, words, pattern: repeats one word.
func.func private @fill_words(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c1) : (memref<?xi32>, index) -> index
  %pattern = memref.load %args[%c2] : memref<?xi32>
  %lanes = vector.broadcast %pattern : i32 to vector<16xi32>
  scf.for %i = %c0 to %words step %c16 {
    vector.store %lanes, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1}
  return
}

// out, from, words, period: copies an array that may repeat.
func.func private @repeat_words(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %words = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %period = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %last = scf.for %i = %c0 to %words step %c16 iter_args(%j = %c0) -> index {
    %lanes = vector.load %from[%j] : memref<?xi32>, vector<16xi32>
    vector.store %lanes, %out[%i] : memref<?xi32>, vector<16xi32>
    %next = func.call @wrap(%j, %c16, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 1, max_stages = 2}
  return
}

// out, from, rows, words of a row, bits of an element, mask, copies: fills each row with one element of `from`.
// `mask` covers an element, and multiplying by `copies` repeats it across a word.
func.func private @spread_rows(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c16 = arith.constant 16 : index
  %c0_i32 = arith.constant 0 : i32
  %c5_i32 = arith.constant 5 : i32
  %c31_i32 = arith.constant 31 : i32
  %out = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %from = func.call @array_i32(%args, %c1) : (memref<?xi32>, index) -> memref<?xi32>
  %rows = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %row_words = func.call @index_argument(%args, %c3) : (memref<?xi32>, index) -> index
  %bits = memref.load %args[%c4] : memref<?xi32>
  %mask = memref.load %args[%c5] : memref<?xi32>
  %copies = memref.load %args[%c6] : memref<?xi32>
  %last = scf.for %row = %c0 to %rows step %c1 iter_args(%position = %c0_i32) -> i32 {
    %word_number = arith.shrui %position, %c5_i32 : i32
    %word_index = arith.index_cast %word_number : i32 to index
    %word = memref.load %from[%word_index] : memref<?xi32>
    %offset = arith.andi %position, %c31_i32 : i32
    %shifted = arith.shrui %word, %offset : i32
    %element = arith.andi %shifted, %mask : i32
    %pattern = arith.muli %element, %copies : i32
    %lanes = vector.broadcast %pattern : i32 to vector<16xi32>
    %start = arith.muli %row, %row_words : index
    scf.for %column = %c0 to %row_words step %c16 {
      %i = arith.addi %start, %column : index
      vector.store %lanes, %out[%i] : memref<?xi32>, vector<16xi32>
    } {min_trips = 1}
    %next = arith.addi %position, %bits : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}

// block, rows, words of a row, bytes, pattern: overwrites the last `bytes` of the first vector of each row.
func.func private @pad_rows(%args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %all = arith.constant dense<-1> : vector<16xi32>
  %zero = arith.constant dense<0> : vector<16xi32>
  %block = func.call @array_i32(%args, %c0) : (memref<?xi32>, index) -> memref<?xi32>
  %rows = func.call @index_argument(%args, %c1) : (memref<?xi32>, index) -> index
  %row_words = func.call @index_argument(%args, %c2) : (memref<?xi32>, index) -> index
  %bytes = memref.load %args[%c3] : memref<?xi32>
  %pattern = memref.load %args[%c4] : memref<?xi32>
  %kept_bits = "aie.shift"(%all, %zero, %bytes) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
  %padded_bits = arith.subi %all, %kept_bits : vector<16xi32>
  %lanes = vector.broadcast %pattern : i32 to vector<16xi32>
  %padding = arith.andi %lanes, %padded_bits : vector<16xi32>
  scf.for %row = %c0 to %rows step %c1 {
    %i = arith.muli %row, %row_words : index
    %old = vector.load %block[%i] : memref<?xi32>, vector<16xi32>
    %kept = arith.andi %old, %kept_bits : vector<16xi32>
    %new = arith.ori %kept, %padding : vector<16xi32>
    vector.store %new, %block[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1, no_pipeline}
  return
}
