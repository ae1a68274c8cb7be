// INT8 products: a core's tile of up to 128 x 64 INT32 sums, 64 or 128 terms at a time.
//
// The operands arrive in squares of 8 x 8, row by row, as the matrix unit takes them. The sums lie
// in blocks of 2 x 2 squares, placed as the blocks of `matmul_float.mlir` are.

// The addresses of the 16 rows of A and the 16 columns of B of block %i, where those rows take
// %strip_bytes, and two squares of B %pair_bytes.
func.func private @block_of_squares(%i: i32, %a: i32, %b: i32, %strip_bytes: i32, %pair_bytes: i32) -> (i32, i32) {
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %strip = arith.shrui %i, %two : i32
  %a_offset = arith.muli %strip, %strip_bytes : i32
  %a_block = arith.addi %a, %a_offset : i32
  %pair = arith.andi %i, %three : i32
  %b_offset = arith.muli %pair, %pair_bytes : i32
  %b_block = arith.addi %b, %b_offset : i32
  return %a_block, %b_block : i32, i32
}

func.func private @load_block(%address: i32) -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %sums = "aie.buffer"(%address) {bank = 0} : (i32) -> memref<?xi32>
  %s0 = vector.load %sums[%c0] : memref<?xi32>, vector<64xi32>
  %s1 = vector.load %sums[%c64] : memref<?xi32>, vector<64xi32>
  %s2 = vector.load %sums[%c128] : memref<?xi32>, vector<64xi32>
  %s3 = vector.load %sums[%c192] : memref<?xi32>, vector<64xi32>
  return %s0, %s1, %s2, %s3 : vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>
}

// Another label: these stores overlap the loads of the next block, which is in the other bank.
func.func private @store_block(%address: i32, %s0: vector<64xi32>, %s1: vector<64xi32>, %s2: vector<64xi32>, %s3: vector<64xi32>) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %sums = "aie.buffer"(%address) {bank = 1} : (i32) -> memref<?xi32>
  vector.store %s0, %sums[%c0] : memref<?xi32>, vector<64xi32>
  vector.store %s1, %sums[%c64] : memref<?xi32>, vector<64xi32>
  vector.store %s2, %sums[%c128] : memref<?xi32>, vector<64xi32>
  vector.store %s3, %sums[%c192] : memref<?xi32>, vector<64xi32>
  return
}

// Adds 8 terms to a block. %upper_at is where they are in A, whose next 8 rows are %below bytes on.
func.func private @add_int8_terms(%s0: vector<64xi32>, %s1: vector<64xi32>, %s2: vector<64xi32>, %s3: vector<64xi32>,
    %a: memref<?xi8>, %b: memref<?xi8>, %upper_at: index, %below: index) -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) {
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %mode = arith.constant 776 : i32
  %lower_at = arith.addi %upper_at, %below : index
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
  return %t0, %t1, %t2, %t3 : vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>
}

// Adds the first %depth terms, 64 or 128, of A[%rows][128] x B[128][64] to the sums from row
// %first_row on. Both are multiples of 16.
func.func private @multiply_squares(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32, %depth: index, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c1024 = arith.constant 1024 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %strip_bytes = arith.constant 2048 : i32
  %pair_bytes = arith.constant 128 : i32
  %strip_end = arith.muli %depth, %c8 : index
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  %end:2 = scf.for %i = %zero to %blocks step %one iter_args(%sums = %start, %way = %distance) -> (i32, i32) : i32 {
    %block = func.call @within_blocks(%i, %blocks) : (i32, i32) -> i32
    %place:2 = func.call @block_of_squares(%block, %a_address, %b_address, %strip_bytes, %pair_bytes) : (i32, i32, i32, i32, i32) -> (i32, i32)
    // With the label of B, the operands need one load slot, and leave the other to the sums.
    %a = "aie.buffer"(%place#0) {bank = 2} : (i32) -> memref<?xi8>
    %b = "aie.buffer"(%place#1) {bank = 2} : (i32) -> memref<?xi8>
    %in:4 = func.call @load_block(%sums) : (i32) -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>)
    %out:4 = scf.for %at = %c0 to %strip_end step %c64 iter_args(%s0 = %in#0, %s1 = %in#1, %s2 = %in#2, %s3 = %in#3)
        -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) {
      %t:4 = func.call @add_int8_terms(%s0, %s1, %s2, %s3, %a, %b, %at, %c1024)
          : (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>, memref<?xi8>, memref<?xi8>, index, index)
          -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>)
      scf.yield %t#0, %t#1, %t#2, %t#3 : vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>
    } {unroll = 2, min_trips = 8}
    func.call @store_block(%sums, %out#0, %out#1, %out#2, %out#3) : (i32, vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) -> ()
    %next:2 = func.call @next_of_blocks(%sums, %way) : (i32, i32) -> (i32, i32)
    scf.yield %next#0, %next#1 : i32, i32
  } {min_trips = 4, prefetch}
  return
}

// A step of 128 terms, on sums whose halves are a bank apart.
func.func private @multiply_int8(%a: i32, %b: i32, %first_row: i32, %rows: i32) {
  %depth = arith.constant 128 : index
  %distance = arith.constant #BANK
  func.call @multiply_squares(%a, %b, %first_row, %rows, %depth, %distance) : (i32, i32, i32, i32, index, i32) -> ()
  return
}

// The same for A[%rows][64] x B[64][64]. A whole block is one trip, which lets its squares change over
// one at a time while the others multiply.
func.func private @multiply_tall_int8(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %strip_bytes = arith.constant 1024 : i32
  %pair_bytes = arith.constant 128 : i32
  %distance = arith.constant #BANK
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  %end:2 = scf.for %i = %zero to %blocks step %one iter_args(%sums = %start, %way = %distance) -> (i32, i32) : i32 {
    %place:2 = func.call @block_of_squares(%i, %a_address, %b_address, %strip_bytes, %pair_bytes) : (i32, i32, i32, i32, i32) -> (i32, i32)
    %a = "aie.buffer"(%place#0) {bank = 2} : (i32) -> memref<?xi8>
    %b = "aie.buffer"(%place#1) {bank = 3} : (i32) -> memref<?xi8>
    %in:4 = func.call @load_block(%sums) : (i32) -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>)
    %out:4 = scf.for %at = %c0 to %c512 step %c64 iter_args(%s0 = %in#0, %s1 = %in#1, %s2 = %in#2, %s3 = %in#3)
        -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) {
      %t:4 = func.call @add_int8_terms(%s0, %s1, %s2, %s3, %a, %b, %at, %c512)
          : (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>, memref<?xi8>, memref<?xi8>, index, index)
          -> (vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>)
      scf.yield %t#0, %t#1, %t#2, %t#3 : vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>
    } {unroll}
    func.call @store_block(%sums, %out#0, %out#1, %out#2, %out#3) : (i32, vector<64xi32>, vector<64xi32>, vector<64xi32>, vector<64xi32>) -> ()
    %next:2 = func.call @next_of_blocks(%sums, %way) : (i32, i32) -> (i32, i32)
    scf.yield %next#0, %next#1 : i32, i32
  } {min_trips = 4, interval = 32}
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

// One tile, all of whose rows come in one message. The compiler gives the flags as constants. If either is
// set, %args has the terms that the last step repeats, and the shifts of A and of B, and then in the last step.
func.func private @tall_product_int8(%steps: i32, %rows: i32, %args: memref<?xi32>, %a_is_odd: i1, %b_is_odd: i1) {
  %shifts_at = arith.constant 1 : i32
  %last_shifts_at = arith.constant 3 : i32
  %depth = arith.constant 64 : i32
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %column_pipe = arith.constant #COLUMN_PIPE
  %row_pipe = arith.constant #ROW_PIPE
  %distance = arith.constant #BANK
  func.call @clear_sums(%rows, %distance) : (i32, i32) -> ()
  scf.for %step = %zero to %steps step %one : i32 {
    %done = arith.addi %step, %one : i32
    %is_last = arith.cmpi eq, %done, %steps : i32
    %a_shifts_at = arith.select %is_last, %last_shifts_at, %shifts_at : i32
    %b = func.call @open_message(%column_pipe) : (i32) -> i32
    scf.if %b_is_odd {
      scf.if %is_last {
        %repeated = func.call @word_of(%args, %zero) : (memref<?xi32>, i32) -> i32
        func.call @clear_windows(%b, %repeated) : (i32, i32) -> ()
      }
      %b_shifts_at = arith.addi %a_shifts_at, %one : i32
      %shifts = func.call @word_of(%args, %b_shifts_at) : (memref<?xi32>, i32) -> i32
      func.call @square_int8_rows(%b, %depth, %shifts) : (i32, i32, i32) -> ()
    }
    %a = func.call @open_message(%row_pipe) : (i32) -> i32
    scf.if %a_is_odd {
      %shifts = func.call @word_of(%args, %a_shifts_at) : (memref<?xi32>, i32) -> i32
      func.call @square_int8_rows(%a, %rows, %shifts) : (i32, i32, i32) -> ()
    }
    func.call @multiply_tall_int8(%a, %b, %zero, %rows) : (i32, i32, i32, i32) -> ()
    func.call @close_message(%row_pipe) : (i32) -> ()
    func.call @close_message(%column_pipe) : (i32) -> ()
  } {min_trips = 1}
  return
}

// Copies an even number of rows of the sums, at least 4, from %first_row on, to dense rows at %target.
func.func private @copy_square_rows(%target: i32, %first_row: i32, %rows: i32, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c256 = arith.constant 256 : index
  %c512 = arith.constant 512 : index
  %in_square = arith.constant 6 : i32
  %in_block = arith.constant 8 : i32
  %in_tile = arith.constant -16 : i32
  %five = arith.constant 5 : i32
  %six = arith.constant 6 : i32
  %seven = arith.constant 7 : i32
  %sums = arith.constant #SUMS
  %first_halves = arith.constant 10 : i32
  %second_halves = arith.constant 11 : i32
  %to = "aie.buffer"(%target) : (i32) -> memref<?xi32>
  %count = arith.index_cast %rows : i32 to index
  scf.for %done = %c0 to %count step %c2 {
    %past = arith.index_cast %done : index to i32
    %row = arith.addi %first_row, %past : i32
    %band = arith.andi %row, %in_tile : i32
    %square = arith.andi %row, %in_block : i32
    %own = arith.andi %row, %in_square : i32
    %band_offset = arith.shli %band, %seven : i32
    %square_offset = arith.shli %square, %six : i32
    %own_offset = arith.shli %own, %five : i32
    %corner = arith.addi %sums, %band_offset : i32
    %within = arith.ori %square_offset, %own_offset : i32
    %even_address = arith.addi %corner, %within : i32
    %odd_address = arith.addi %even_address, %distance : i32
    %top = arith.muli %done, %c64 : index
    scf.for %half = %c0 to %c32 step %c16 {
      %is_even = arith.cmpi eq, %half, %c0 : index
      %address = arith.select %is_even, %even_address, %odd_address : i32
      %from = "aie.buffer"(%address) : (i32) -> memref<?xi32>
      scf.for %left_at = %c0 to %c512 step %c256 {
        %right_at = arith.addi %left_at, %c64 : index
        %left = vector.load %from[%left_at] : memref<?xi32>, vector<16xi32>
        %right = vector.load %from[%right_at] : memref<?xi32>, vector<16xi32>
        %upper = "aie.shuffle"(%left, %right, %first_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
        %lower = "aie.shuffle"(%left, %right, %second_halves) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
        %across = arith.shrui %left_at, %c3 : index
        %column = arith.addi %across, %half : index
        %upper_at = arith.addi %top, %column : index
        %lower_at = arith.addi %upper_at, %c64 : index
        vector.store %upper, %to[%upper_at] : memref<?xi32>, vector<16xi32>
        vector.store %lower, %to[%lower_at] : memref<?xi32>, vector<16xi32>
      } {unroll}
    } {unroll}
  } {min_trips = 2, max_stages = 3}
  return
}

// Reads the next sums of a product in squares as dense rows.
// A %target of 0 is whole messages of the out pipe. %rows is a multiple of 8.
func.func private @read_square_sums(%target: i32, %rows: i32, %distance: i32) {
  %zero = arith.constant 0 : i32
  %message_rows = arith.constant 4 : i32
  %out_pipe = arith.constant #OUT_PIPE
  %first_row = func.call @advance_in_sums(%rows) : (i32) -> i32
  %end = arith.addi %first_row, %rows : i32
  %sending = arith.cmpi eq, %target, %zero : i32
  %piece = arith.select %sending, %message_rows, %rows : i32
  %done = scf.while (%row = %first_row) : (i32) -> i32 {
    %to = scf.if %sending -> i32 {
      %slot = func.call @open_message(%out_pipe) : (i32) -> i32
      scf.yield %slot : i32
    } else {
      scf.yield %target : i32
    }
    func.call @copy_square_rows(%to, %row, %piece, %distance) : (i32, i32, i32, i32) -> ()
    scf.if %sending {
      func.call @close_message(%out_pipe) : (i32) -> ()
    }
    %next = arith.addi %row, %piece : i32
    %more = arith.cmpi ne, %next, %end : i32
    scf.condition(%more) %next : i32
  } do {
  ^bb0(%row: i32):
    scf.yield %row : i32
  }
  return
}
