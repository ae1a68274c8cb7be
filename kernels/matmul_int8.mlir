// INT8 products: a core's tile of up to 128 x 64 INT32 sums, 128 steps of the sum at a time.
//
// The operands arrive in squares of 8 x 8, row by row, as the matrix unit takes them. The sums lie
// in blocks of 2 x 2 squares, placed as the blocks of `matmul_float.mlir` are.

// The addresses of the 16 rows of A and the 16 columns of B of block %i, where two squares of B take
// %pair_bytes.
func.func private @block_of_squares(%i: i32, %a: i32, %b: i32, %pair_bytes: i32) -> (i32, i32) {
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %strip_bytes = arith.constant 2048 : i32
  %strip = arith.shrui %i, %two : i32
  %a_offset = arith.muli %strip, %strip_bytes : i32
  %a_block = arith.addi %a, %a_offset : i32
  %pair = arith.andi %i, %three : i32
  %b_offset = arith.muli %pair, %pair_bytes : i32
  %b_block = arith.addi %b, %b_offset : i32
  return %a_block, %b_block : i32, i32
}

// A whole step, on sums whose halves are a bank apart.
func.func private @multiply_int8(%a: i32, %b: i32, %first_row: i32, %rows: i32) {
  %depth = arith.constant 128 : index
  %distance = arith.constant #BANK
  func.call @multiply_squares(%a, %b, %first_row, %rows, %depth, %distance) : (i32, i32, i32, i32, index, i32) -> ()
  return
}

// Adds the first %depth terms, 64 or 128, of A[%rows][128] x B[128][64] to the sums from row
// %first_row on. Both are multiples of 16.
func.func private @multiply_squares(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32, %depth: index, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %c1024 = arith.constant 1024 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %pair_bytes = arith.constant 128 : i32
  %mode = arith.constant 776 : i32
  %strip_end = arith.muli %depth, %c8 : index
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  %end:2 = scf.for %i = %zero to %blocks step %one iter_args(%sums_address = %start, %way = %distance) -> (i32, i32) : i32 {
    %block = func.call @within_blocks(%i, %blocks) : (i32, i32) -> i32
    %place:2 = func.call @block_of_squares(%block, %a_address, %b_address, %pair_bytes) : (i32, i32, i32, i32) -> (i32, i32)
    %sums = "aie.buffer"(%sums_address) {bank = 0} : (i32) -> memref<?xi32>
    %results = "aie.buffer"(%sums_address) {bank = 1} : (i32) -> memref<?xi32>
    // With the label of B, the operands need one load slot, and leave the other to the sums.
    %a = "aie.buffer"(%place#0) {bank = 2} : (i32) -> memref<?xi8>
    %b = "aie.buffer"(%place#1) {bank = 2} : (i32) -> memref<?xi8>
    %in0 = vector.load %sums[%c0] : memref<?xi32>, vector<64xi32>
    %in1 = vector.load %sums[%c64] : memref<?xi32>, vector<64xi32>
    %in2 = vector.load %sums[%c128] : memref<?xi32>, vector<64xi32>
    %in3 = vector.load %sums[%c192] : memref<?xi32>, vector<64xi32>
    %out:4 = scf.for %upper_at = %c0 to %strip_end step %c64 iter_args(%s0 = %in0, %s1 = %in1, %s2 = %in2, %s3 = %in3)
        -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) {
      %lower_at = arith.addi %upper_at, %c1024 : index
      %left_at = arith.muli %upper_at, %c8 : index
      %right_at = arith.addi %left_at, %c64 : index
      %upper = vector.load %a[%upper_at] : memref<?xi8>, vector<64xi8>
      %lower = vector.load %a[%lower_at] : memref<?xi8>, vector<64xi8>
      %left = vector.load %b[%left_at] : memref<?xi8>, vector<64xi8>
      %right = vector.load %b[%right_at] : memref<?xi8>, vector<64xi8>
      %t0 = "aie.mac"(%s0, %upper, %left, %mode) : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
      %t1 = "aie.mac"(%s1, %upper, %right, %mode) : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
      %t2 = "aie.mac"(%s2, %lower, %left, %mode) : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
      %t3 = "aie.mac"(%s3, %lower, %right, %mode) : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
      scf.yield %t0, %t1, %t2, %t3 : vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>
    } {unroll = 2, min_trips = 8}
    vector.store %out#0, %results[%c0] : memref<?xi32>, vector<64xi32>
    vector.store %out#1, %results[%c64] : memref<?xi32>, vector<64xi32>
    vector.store %out#2, %results[%c128] : memref<?xi32>, vector<64xi32>
    vector.store %out#3, %results[%c192] : memref<?xi32>, vector<64xi32>
    %next:2 = func.call @next_of_blocks(%sums_address, %way) : (i32, i32) -> (i32, i32)
    scf.yield %next#0, %next#1 : i32, i32
  } {min_trips = 4, prefetch}
  return
}

// One tile. A message holds %message_rows of A.
func.func private @product_int8(%steps: i32, %rows: i32, %message_rows: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %column_pipe = arith.constant #COLUMN_PIPE
  %row_pipe = arith.constant #ROW_PIPE
  %distance = arith.constant #BANK
  func.call @clear_sums(%rows, %distance) : (i32, i32) -> ()
  scf.for %step = %zero to %steps step %one : i32 {
    %b = func.call @open_message(%column_pipe) : (i32) -> i32
    %done = scf.while (%row = %zero) : (i32) -> i32 {
      %left = arith.subi %rows, %row : i32
      %count = arith.minsi %left, %message_rows : i32
      %a = func.call @open_message(%row_pipe) : (i32) -> i32
      func.call @multiply_int8(%a, %b, %row, %count) : (i32, i32, i32, i32) -> ()
      func.call @close_message(%row_pipe) : (i32) -> ()
      %next = arith.addi %row, %count : i32
      %more = arith.cmpi ne, %next, %rows : i32
      scf.condition(%more) %next : i32
    } do {
    ^bb0(%row: i32):
      scf.yield %row : i32
    }
    func.call @close_message(%column_pipe) : (i32) -> ()
  } {min_trips = 1}
  return
}

// Reads the next sums of a product in squares as dense rows.
// A %target of 0 is whole messages of the out pipe. %rows is a multiple of 8.
func.func private @read_square_sums(%target: i32, %rows: i32, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %four = arith.constant 4 : i32
  %band_mask = arith.constant -16 : i32
  %half_block_mask = arith.constant 8 : i32
  %half_block_scale = arith.constant 64 : i32
  %square_row_bytes = arith.constant 32 : i32
  %row_bytes = arith.constant 256 : i32
  %sums = arith.constant #SUMS
  %out_pipe = arith.constant #OUT_PIPE
  %first_halves = arith.constant 10 : i32
  %second_halves = arith.constant 11 : i32
  %first_row = func.call @advance_in_sums(%rows) : (i32) -> i32
  // A piece is the 4 rows of a message, or else the 8 of a square.
  %sending = arith.cmpi eq, %target, %zero : i32
  %piece_shift = arith.select %sending, %two, %three : i32
  %pieces = arith.shrui %rows, %piece_shift : i32
  %piece_pairs = arith.select %sending, %two, %four : i32
  %row_pairs = arith.index_cast %piece_pairs : i32 to index
  %end = arith.muli %row_pairs, %c16 : index
  scf.for %i = %zero to %pieces step %one : i32 {
    %done = arith.shli %i, %piece_shift : i32
    %row = arith.addi %first_row, %done : i32
    %band = arith.andi %row, %band_mask : i32
    %first_block = arith.shrui %band, %two : i32
    %block = func.call @block_of_sums(%first_block, %distance) : (i32, i32) -> i32
    %lower_squares = arith.andi %row, %half_block_mask : i32
    %squares_offset = arith.muli %lower_squares, %half_block_scale : i32
    %lower_rows = arith.andi %row, %four : i32
    %rows_offset = arith.muli %lower_rows, %square_row_bytes : i32
    %squares = arith.addi %block, %squares_offset : i32
    %from_piece = arith.addi %squares, %rows_offset : i32
    %to_offset = arith.muli %done, %row_bytes : i32
    %in_target = arith.addi %target, %to_offset : i32
    %to_piece = scf.if %sending -> i32 {
      %slot = func.call @open_message(%out_pipe) : (i32) -> i32
      scf.yield %slot : i32
    } else {
      scf.yield %in_target : i32
    }
    %from = "aie.buffer"(%from_piece) : (i32) -> memref<?xi32>
    %to = "aie.buffer"(%to_piece) : (i32) -> memref<?xi32>
    scf.for %in_square = %c0 to %end step %c16 {
      %two_rows = arith.muli %in_square, %c8 : index
      scf.for %pair = %zero to %four step %one : i32 {
        %pair_block = func.call @block_of_sums(%pair, %distance) : (i32, i32) -> i32
        %pair_offset = arith.subi %pair_block, %sums : i32
        %pair_words = arith.shrui %pair_offset, %two : i32
        %pair_at = arith.index_cast %pair_words : i32 to index
        %left_at = arith.addi %pair_at, %in_square : index
        %right_at = arith.addi %left_at, %c64 : index
        %pair_number = arith.index_cast %pair : i32 to index
        %column = arith.muli %pair_number, %c16 : index
        %upper_at = arith.addi %two_rows, %column : index
        %lower_at = arith.addi %upper_at, %c64 : index
        %left = vector.load %from[%left_at] : memref<?xi32>, vector<16xi32>
        %right = vector.load %from[%right_at] : memref<?xi32>, vector<16xi32>
        %upper = "aie.shuffle"(%left, %right, %first_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
        %lower = "aie.shuffle"(%left, %right, %second_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
        vector.store %upper, %to[%upper_at] : memref<?xi32>, vector<16xi32>
        vector.store %lower, %to[%lower_at] : memref<?xi32>, vector<16xi32>
      } {unroll}
    } {min_trips = 2, max_stages = 2}
    scf.if %sending {
      func.call @close_message(%out_pipe) : (i32) -> ()
    }
  } {min_trips = 1}
  return
}
