// Products whose A lies in the core as a patch of an image, or as rows of a matrix.
//
// A row of A is some runs of the patch, each a whole number of pieces of 32 terms. For each step the
// core gathers the next pieces of every row into the form that `matmul_float.mlir` or
// `matmul_int8.mlir` multiplies. Rows come in groups of 8 windows, %window bytes apart. After each
// %line_groups of those, the next group is %line_skip bytes further on, on the next line.

// Where the next group of rows starts, and how many groups its line has left.
func.func private @next_group(%offset: i32, %left: i32, %window: i32, %line_groups: i32, %line_skip: i32) -> (i32, i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %group_bytes = arith.shli %window, %three : i32
  %is_last = arith.cmpi eq, %left, %one : i32
  %skip = arith.select %is_last, %line_skip, %zero : i32
  %after = arith.addi %offset, %group_bytes : i32
  %next = arith.addi %after, %skip : i32
  %fewer = arith.subi %left, %one : i32
  %next_left = arith.select %is_last, %line_groups, %fewer : i32
  return %next, %next_left : i32, i32
}

// One piece of each of 8 rows, as BF16 rows of 128 bytes.
func.func private @gather_rows(%from: i32, %window: i32, %target: memref<?xi8>, %at: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c128 = arith.constant 128 : index
  %step = arith.index_cast %window : i32 to index
  %source = "aie.buffer"(%from) {bank = 0} : (i32) -> memref<?xi8>
  scf.for %row = %c0 to %c8 step %c1 {
    %from_at = arith.muli %row, %step : index
    %row_at = arith.muli %row, %c128 : index
    %to_at = arith.addi %at, %row_at : index
    %piece = vector.load %source[%from_at] : memref<?xi8>, vector<64xi8>
    vector.store %piece, %target[%to_at] : memref<?xi8>, vector<64xi8>
  } {unroll}
  return
}

// Gathers the pieces at %first and %second of %rows. It returns where the next rows start.
func.func private @gather_bf16(%first: i32, %second: i32, %gathered: i32, %rows: i32, %offset: i32, %left: i32,
    %window: i32, %line_groups: i32, %line_skip: i32) -> (i32, i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %eight = arith.constant 8 : i32
  %group_bytes = arith.constant 1024 : i32
  %end:3 = scf.for %row = %zero to %rows step %eight iter_args(%at = %offset, %groups = %left, %to = %gathered) -> (i32, i32, i32) : i32 {
    %target = "aie.buffer"(%to) : (i32) -> memref<?xi8>
    %from_first = arith.addi %first, %at : i32
    %from_second = arith.addi %second, %at : i32
    func.call @gather_rows(%from_first, %window, %target, %c0) : (i32, i32, memref<?xi8>, index) -> ()
    func.call @gather_rows(%from_second, %window, %target, %c64) : (i32, i32, memref<?xi8>, index) -> ()
    %next:2 = func.call @next_group(%at, %groups, %window, %line_groups, %line_skip) : (i32, i32, i32, i32, i32) -> (i32, i32)
    %next_to = arith.addi %to, %group_bytes : i32
    scf.yield %next#0, %next#1, %next_to : i32, i32, i32
  } {min_trips = 1, no_pipeline}
  return %end#0, %end#1 : i32, i32
}

// Adds one or two pieces of rows of 128 bytes, times B, to the sums.
func.func private @multiply_pieces(%a: i32, %b: i32, %first_row: i32, %rows: i32, %pieces: i32, %distance: i32) attributes {no_inline} {
  %five = arith.constant 5 : i32
  %terms = arith.shli %pieces, %five : i32
  %depth = arith.index_cast %terms : i32 to index
  func.call @multiply_terms(%a, %b, %first_row, %rows, %depth, %distance) : (i32, i32, i32, i32, index, i32) -> ()
  return
}

// One piece of each of two rows of INT8, side by side.
func.func private @load_two_pieces(%source: memref<?xi8>, %step: index, %row: index) -> vector<64xi8> {
  %c1 = arith.constant 1 : index
  %below = arith.addi %row, %c1 : index
  %upper_at = arith.muli %row, %step : index
  %lower_at = arith.muli %below, %step : index
  %upper = vector.load %source[%upper_at] : memref<?xi8>, vector<32xi8>
  %lower = vector.load %source[%lower_at] : memref<?xi8>, vector<32xi8>
  %both = "aie.concat"(%upper, %lower) : (vector<32xi8>, vector<32xi8>) -> vector<64xi8>
  return %both : vector<64xi8>
}

// The even and the odd groups of 8 bytes of two vectors.
func.func private @deal_eights(%low: vector<64xi8>, %high: vector<64xi8>) -> (vector<64xi8>, vector<64xi8>) {
  %even_mode = arith.constant 6 : i32
  %odd_mode = arith.constant 7 : i32
  %even = "aie.shuffle"(%low, %high, %even_mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  %odd = "aie.shuffle"(%low, %high, %odd_mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  return %even, %odd : vector<64xi8>, vector<64xi8>
}

// One piece of each of 8 rows, as 4 squares of INT8.
func.func private @gather_squares(%from: i32, %window: i32, %target: memref<?xi8>, %at: index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c6 = arith.constant 6 : index
  %c64 = arith.constant 64 : index
  %step = arith.index_cast %window : i32 to index
  %source = "aie.buffer"(%from) {bank = 0} : (i32) -> memref<?xi8>
  %rows01 = func.call @load_two_pieces(%source, %step, %c0) : (memref<?xi8>, index, index) -> vector<64xi8>
  %rows23 = func.call @load_two_pieces(%source, %step, %c2) : (memref<?xi8>, index, index) -> vector<64xi8>
  %rows45 = func.call @load_two_pieces(%source, %step, %c4) : (memref<?xi8>, index, index) -> vector<64xi8>
  %rows67 = func.call @load_two_pieces(%source, %step, %c6) : (memref<?xi8>, index, index) -> vector<64xi8>
  %upper:2 = func.call @deal_eights(%rows01, %rows23) : (vector<64xi8>, vector<64xi8>) -> (vector<64xi8>, vector<64xi8>)
  %lower:2 = func.call @deal_eights(%rows45, %rows67) : (vector<64xi8>, vector<64xi8>) -> (vector<64xi8>, vector<64xi8>)
  %even:2 = func.call @deal_eights(%upper#0, %lower#0) : (vector<64xi8>, vector<64xi8>) -> (vector<64xi8>, vector<64xi8>)
  %odd:2 = func.call @deal_eights(%upper#1, %lower#1) : (vector<64xi8>, vector<64xi8>) -> (vector<64xi8>, vector<64xi8>)
  %at1 = arith.addi %at, %c64 : index
  %at2 = arith.addi %at1, %c64 : index
  %at3 = arith.addi %at2, %c64 : index
  vector.store %even#0, %target[%at] : memref<?xi8>, vector<64xi8>
  vector.store %odd#0, %target[%at1] : memref<?xi8>, vector<64xi8>
  vector.store %even#1, %target[%at2] : memref<?xi8>, vector<64xi8>
  vector.store %odd#1, %target[%at3] : memref<?xi8>, vector<64xi8>
  return
}

// Gathers up to 4 pieces of INT8, and adds them times B to the sums. An odd last piece meets rows of B that are zero.
func.func private @gather_and_multiply_int8(%first: i32, %second: i32, %third: i32, %fourth: i32, %pieces: i32,
    %gathered: i32, %b: i32, %first_row: i32, %rows: i32, %distance: i32, %offset: i32, %left: i32, %window: i32,
    %line_groups: i32, %line_skip: i32) -> (i32, i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %c512 = arith.constant 512 : index
  %c768 = arith.constant 768 : index
  %zero = arith.constant 0 : i32
  %two = arith.constant 2 : i32
  %eight = arith.constant 8 : i32
  %group_bytes = arith.constant 1024 : i32
  %end:3 = scf.for %row = %zero to %rows step %eight iter_args(%at = %offset, %groups = %left, %to = %gathered) -> (i32, i32, i32) : i32 {
    %target = "aie.buffer"(%to) : (i32) -> memref<?xi8>
    %from_first = arith.addi %first, %at : i32
    %from_second = arith.addi %second, %at : i32
    %from_third = arith.addi %third, %at : i32
    %from_fourth = arith.addi %fourth, %at : i32
    func.call @gather_squares(%from_first, %window, %target, %c0) : (i32, i32, memref<?xi8>, index) -> ()
    func.call @gather_squares(%from_second, %window, %target, %c256) : (i32, i32, memref<?xi8>, index) -> ()
    func.call @gather_squares(%from_third, %window, %target, %c512) : (i32, i32, memref<?xi8>, index) -> ()
    func.call @gather_squares(%from_fourth, %window, %target, %c768) : (i32, i32, memref<?xi8>, index) -> ()
    %next:2 = func.call @next_group(%at, %groups, %window, %line_groups, %line_skip) : (i32, i32, i32, i32, i32) -> (i32, i32)
    %next_to = arith.addi %to, %group_bytes : i32
    scf.yield %next#0, %next#1, %next_to : i32, i32, i32
  } {min_trips = 2, max_stages = 2}
  %is_deep = arith.cmpi sgt, %pieces, %two : i32
  %depth = arith.select %is_deep, %c128, %c64 : index
  func.call @multiply_squares(%gathered, %b, %first_row, %rows, %depth, %distance) : (i32, i32, i32, i32, index, i32) -> ()
  return %end#0, %end#1 : i32, i32
}

// The piece after the one at %at, and how many its run has left. Past the last of all, of which
// %remaining start here, it stays where it is.
func.func private @next_piece(%at: i32, %left: i32, %remaining: i32, %bytes: i32, %run_pieces: i32, %run_skip: i32) -> (i32, i32, i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %is_last = arith.cmpi eq, %left, %one : i32
  %skip = arith.select %is_last, %run_skip, %zero : i32
  %way = arith.addi %bytes, %skip : i32
  %has_next = arith.cmpi sgt, %remaining, %one : i32
  %moved = arith.select %has_next, %way, %zero : i32
  %next = arith.addi %at, %moved : i32
  %fewer = arith.subi %left, %one : i32
  %next_left = arith.select %is_last, %run_pieces, %fewer : i32
  %next_remaining = arith.subi %remaining, %one : i32
  return %next, %next_left, %next_remaining : i32, i32, i32
}

// Opens the next message of B. Unless it %is_first, %between bytes for other cores come before it.
func.func private @open_weights(%is_first: i1, %between: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %skipped = arith.select %is_first, %zero, %between : i32
  %skips = arith.cmpi ne, %skipped, %zero : i32
  scf.if %skips {
    func.call @pass_bytes(%pipe, %zero, %skipped) : (i32, i32, i32) -> ()
  }
  %message = func.call @open_message(%pipe) : (i32) -> i32
  return %message : i32
}

// One step of floats, %block_rows at a time. Without an address to gather to, the rows are already
// as the multiplier takes them.
func.func private @float_step(%first: i32, %second: i32, %pieces: i32, %gathered: i32, %b: i32, %rows: i32,
    %block_rows: i32, %distance: i32, %window: i32, %line_groups: i32, %line_skip: i32) {
  %zero = arith.constant 0 : i32
  %is_ready = arith.cmpi eq, %gathered, %zero : i32
  scf.if %is_ready {
    func.call @multiply_pieces(%first, %b, %zero, %rows, %pieces, %distance) : (i32, i32, i32, i32, i32, i32) -> ()
  } else {
    %done:3 = scf.while (%row = %zero, %offset = %zero, %left = %line_groups) : (i32, i32, i32) -> (i32, i32, i32) {
      %rest = arith.subi %rows, %row : i32
      %count = arith.minsi %rest, %block_rows : i32
      %after:2 = func.call @gather_bf16(%first, %second, %gathered, %count, %offset, %left, %window, %line_groups, %line_skip)
          : (i32, i32, i32, i32, i32, i32, i32, i32, i32) -> (i32, i32)
      func.call @multiply_pieces(%gathered, %b, %row, %count, %pieces, %distance) : (i32, i32, i32, i32, i32, i32) -> ()
      %next = arith.addi %row, %count : i32
      %more = arith.cmpi ne, %next, %rows : i32
      scf.condition(%more) %next, %after#0, %after#1 : i32, i32, i32
    } do {
    ^bb0(%row: i32, %offset: i32, %left: i32):
      scf.yield %row, %offset, %left : i32, i32, i32
    }
  }
  return
}

// Adds one or two pieces of plain rows times a B that lies in the core.
func.func private @product_step(%a: i32, %gathered: i32, %distance: i32, %rows: i32, %pieces: i32, %pitch: i32, %b: i32) {
  %zero = arith.constant 0 : i32
  %piece_bytes = arith.constant 64 : i32
  %second = arith.addi %a, %piece_bytes : i32
  %after:2 = func.call @gather_bf16(%a, %second, %gathered, %rows, %zero, %rows, %pitch, %rows, %zero)
      : (i32, i32, i32, i32, i32, i32, i32, i32, i32) -> (i32, i32)
  func.call @multiply_pieces(%gathered, %b, %zero, %rows, %pieces, %distance) : (i32, i32, i32, i32, i32, i32) -> ()
  return
}

// Adds %blocks of A, each one step of rows of 128 bytes, times the next messages of B to the sums.
func.func private @held_product_blocks(%first: i32, %block_bytes: i32, %blocks: i32, %rows: i32, %distance: i32, %between: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %end = scf.for %block = %zero to %blocks step %one iter_args(%a = %first) -> i32 : i32 {
    %is_first = arith.cmpi eq, %block, %zero : i32
    %b = func.call @open_weights(%is_first, %between) : (i1, i32) -> i32
    func.call @multiply_pieces(%a, %b, %zero, %rows, %two, %distance) : (i32, i32, i32, i32, i32, i32) -> ()
    func.call @close_message(%pipe) : (i32) -> ()
    %next = arith.addi %a, %block_bytes : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}

// Adds all %pieces of a patch times the next messages of B to the sums. After each %run_pieces, the
// next piece is %run_skip bytes further on.
func.func private @held_product_bf16(%patch: i32, %gathered: i32, %distance: i32, %rows: i32, %block_rows: i32,
    %pieces: i32, %run_pieces: i32, %run_skip: i32, %window: i32, %line_groups: i32, %line_skip: i32, %between: i32) {
  %zero = arith.constant 0 : i32
  %two = arith.constant 2 : i32
  %bytes = arith.constant 64 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %done:3 = scf.while (%first = %patch, %left = %run_pieces, %remaining = %pieces) : (i32, i32, i32) -> (i32, i32, i32) {
    %second:3 = func.call @next_piece(%first, %left, %remaining, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %next:3 = func.call @next_piece(%second#0, %second#1, %second#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %count = arith.minsi %remaining, %two : i32
    %is_first = arith.cmpi eq, %remaining, %pieces : i32
    %b = func.call @open_weights(%is_first, %between) : (i1, i32) -> i32
    func.call @float_step(%first, %second#0, %count, %gathered, %b, %rows, %block_rows, %distance, %window, %line_groups, %line_skip)
        : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
    func.call @close_message(%pipe) : (i32) -> ()
    %more = arith.cmpi sgt, %next#2, %zero : i32
    scf.condition(%more) %next#0, %next#1, %next#2 : i32, i32, i32
  } do {
  ^bb0(%first: i32, %left: i32, %remaining: i32):
    scf.yield %first, %left, %remaining : i32, i32, i32
  }
  return
}

// The same with a B of FP8, whose messages hold two steps. %wide_rows of it, 64 or 128, are widened
// to %wide at a time.
func.func private @held_product_fp8(%patch: i32, %gathered: i32, %distance: i32, %rows: i32, %block_rows: i32,
    %pieces: i32, %run_pieces: i32, %run_skip: i32, %window: i32, %line_groups: i32, %line_skip: i32, %between: i32,
    %format: i32, %wide: i32, %wide_rows: i32) {
  %zero = arith.constant 0 : i32
  %two = arith.constant 2 : i32
  %bytes = arith.constant 64 : i32
  %depth = arith.constant 64 : i32
  %message_rows = arith.constant 128 : i32
  %last_row = arith.constant 127 : i32
  %wide_row_bytes = arith.constant 128 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %done:5 = scf.while (%first = %patch, %left = %run_pieces, %remaining = %pieces, %row = %zero, %open = %zero)
      : (i32, i32, i32, i32, i32) -> (i32, i32, i32, i32, i32) {
    %second:3 = func.call @next_piece(%first, %left, %remaining, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %next:3 = func.call @next_piece(%second#0, %second#1, %second#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %more = arith.cmpi sgt, %next#2, %zero : i32
    %is_top = arith.cmpi eq, %row, %zero : i32
    %message = scf.if %is_top -> i32 {
      %is_first = arith.cmpi eq, %remaining, %pieces : i32
      %opened = func.call @open_weights(%is_first, %between) : (i1, i32) -> i32
      scf.yield %opened : i32
    } else {
      scf.yield %open : i32
    }
    %widened = arith.addi %row, %wide_rows : i32
    %widens = arith.cmpi sle, %widened, %message_rows : i32
    %b = scf.if %widens -> i32 {
      %skipped = arith.muli %row, %depth : i32
      %codes = arith.addi %message, %skipped : i32
      func.call @widen_fp8(%codes, %wide, %wide_rows, %format) : (i32, i32, i32, i32) -> ()
      %needed = arith.select %more, %message_rows, %zero : i32
      %is_finished = arith.cmpi sge, %widened, %needed : i32
      scf.if %is_finished {
        func.call @close_message(%pipe) : (i32) -> ()
      }
      scf.yield %wide : i32
    } else {
      %skipped = arith.muli %row, %wide_row_bytes : i32
      %lower = arith.addi %wide, %skipped : i32
      scf.yield %lower : i32
    }
    %count = arith.minsi %remaining, %two : i32
    func.call @float_step(%first, %second#0, %count, %gathered, %b, %rows, %block_rows, %distance, %window, %line_groups, %line_skip)
        : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
    %after = arith.addi %row, %depth : i32
    %next_row = arith.andi %after, %last_row : i32
    scf.condition(%more) %next#0, %next#1, %next#2, %next_row, %message : i32, i32, i32, i32, i32
  } do {
  ^bb0(%first: i32, %left: i32, %remaining: i32, %row: i32, %open: i32):
    scf.yield %first, %left, %remaining, %row, %open : i32, i32, i32, i32, i32
  }
  return
}

// The same with packed weights, whose steps of %step_bytes go to %arrival and are widened to %wide. The
// compiler gives the last two parameters as constants.
func.func private @held_product_packed(%patch: i32, %gathered: i32, %distance: i32, %rows: i32, %block_rows: i32,
    %pieces: i32, %run_pieces: i32, %run_skip: i32, %window: i32, %line_groups: i32, %line_skip: i32, %between: i32,
    %arrival: i32, %wide: i32, %step_bytes: i32, %format: i32) {
  %zero = arith.constant 0 : i32
  %two = arith.constant 2 : i32
  %bytes = arith.constant 64 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %done:4 = scf.while (%first = %patch, %left = %run_pieces, %remaining = %pieces, %skipped = %zero)
      : (i32, i32, i32, i32) -> (i32, i32, i32, i32) {
    func.call @pass_bytes(%pipe, %zero, %skipped) : (i32, i32, i32) -> ()
    func.call @pass_bytes(%pipe, %arrival, %step_bytes) : (i32, i32, i32) -> ()
    func.call @widen_weights(%arrival, %wide, %format) : (i32, i32, i32) -> ()
    %second:3 = func.call @next_piece(%first, %left, %remaining, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %next:3 = func.call @next_piece(%second#0, %second#1, %second#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %count = arith.minsi %remaining, %two : i32
    func.call @float_step(%first, %second#0, %count, %gathered, %wide, %rows, %block_rows, %distance, %window, %line_groups, %line_skip)
        : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
    %more = arith.cmpi sgt, %next#2, %zero : i32
    scf.condition(%more) %next#0, %next#1, %next#2, %between : i32, i32, i32, i32
  } do {
  ^bb0(%first: i32, %left: i32, %remaining: i32, %skipped: i32):
    scf.yield %first, %left, %remaining, %skipped : i32, i32, i32, i32
  }
  return
}

// The same for INT8.
func.func private @held_product_int8(%patch: i32, %gathered: i32, %distance: i32, %rows: i32, %block_rows: i32,
    %pieces: i32, %run_pieces: i32, %run_skip: i32, %window: i32, %line_groups: i32, %line_skip: i32, %between: i32) {
  %zero = arith.constant 0 : i32
  %bytes = arith.constant 32 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %done:3 = scf.while (%first = %patch, %left = %run_pieces, %remaining = %pieces) : (i32, i32, i32) -> (i32, i32, i32) {
    %second:3 = func.call @next_piece(%first, %left, %remaining, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %third:3 = func.call @next_piece(%second#0, %second#1, %second#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %fourth:3 = func.call @next_piece(%third#0, %third#1, %third#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %next:3 = func.call @next_piece(%fourth#0, %fourth#1, %fourth#2, %bytes, %run_pieces, %run_skip) : (i32, i32, i32, i32, i32, i32) -> (i32, i32, i32)
    %is_first = arith.cmpi eq, %remaining, %pieces : i32
    %b = func.call @open_weights(%is_first, %between) : (i1, i32) -> i32
    %blocks:3 = scf.while (%row = %zero, %offset = %zero, %groups = %line_groups) : (i32, i32, i32) -> (i32, i32, i32) {
      %rest = arith.subi %rows, %row : i32
      %count = arith.minsi %rest, %block_rows : i32
      %after:2 = func.call @gather_and_multiply_int8(%first, %second#0, %third#0, %fourth#0, %remaining, %gathered, %b, %row, %count, %distance, %offset, %groups, %window, %line_groups, %line_skip)
          : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> (i32, i32)
      %next_row = arith.addi %row, %count : i32
      %more_rows = arith.cmpi ne, %next_row, %rows : i32
      scf.condition(%more_rows) %next_row, %after#0, %after#1 : i32, i32, i32
    } do {
    ^bb0(%row: i32, %offset: i32, %groups: i32):
      scf.yield %row, %offset, %groups : i32, i32, i32
    }
    func.call @close_message(%pipe) : (i32) -> ()
    %more = arith.cmpi sgt, %next#2, %zero : i32
    scf.condition(%more) %next#0, %next#1, %next#2 : i32, i32, i32
  } do {
  ^bb0(%first: i32, %left: i32, %remaining: i32):
    scf.yield %first, %left, %remaining : i32, i32, i32
  }
  return
}
