// A tile of a floating-point product whose A and B both stream past the core.
//
// For each step of 64 terms, the column pipe brings 64 rows of B, and the row pipe the tile's rows of
// A, a few at a time. A format is 0 for BF16, 1 for E4M3 and 2 for E5M2.

// Closes the gaps between a multiple of 4 rows of %vectors vectors each. A row that starts inside a
// word arrives with 16 bytes to spare. Byte r of %shifts says how many of them precede rows r, r + 4, ...
func.func private @align_rows(%address: i32, %rows: i32, %shifts: i32, %vectors: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %two = arith.constant 2 : i32
  %shift_mask = arith.constant 31 : i32
  // No store reaches the next group of rows, so that may be loaded first.
  %apart = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %together = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %row_bytes = arith.muli %vectors, %c64 : index
  %group_bytes = arith.muli %row_bytes, %c4 : index
  %group_pitch = arith.addi %group_bytes, %c64 : index
  %count = arith.shrui %rows, %two : i32
  %groups = arith.index_cast %count : i32 to index
  scf.for %group = %c0 to %groups step %c1 {
    %from = arith.muli %group, %group_pitch : index
    %to = arith.muli %group, %group_bytes : index
    %first = vector.load %apart[%from] : memref<?xi8>, vector<64xi8>
    %last = scf.for %at = %c0 to %group_bytes step %c64 iter_args(%low = %first) -> vector<64xi8> {
      %row = arith.divui %at, %row_bytes : index
      %bit = arith.muli %row, %c8 : index
      %place = arith.index_cast %bit : index to i32
      %byte = arith.shrui %shifts, %place : i32
      %own = arith.andi %byte, %shift_mask : i32
      %spared = arith.muli %row, %c16 : index
      %above = arith.index_cast %spared : index to i32
      %shift = arith.addi %above, %own : i32
      %low_at = arith.addi %from, %at : index
      %high_at = arith.addi %low_at, %c64 : index
      %high = vector.load %apart[%high_at] : memref<?xi8>, vector<64xi8>
      %aligned = "aie.shift"(%low, %high, %shift) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
      %to_at = arith.addi %to, %at : index
      vector.store %aligned, %together[%to_at] : memref<?xi8>, vector<64xi8>
      scf.yield %high : vector<64xi8>
    } {unroll}
  } {min_trips = 2, max_stages = 2}
  return
}

func.func private @align_narrow_rows(%address: i32, %rows: i32, %shifts: i32) attributes {no_inline} {
  %vectors = arith.constant 1 : index
  func.call @align_rows(%address, %rows, %shifts, %vectors) : (i32, i32, i32, index) -> ()
  return
}

func.func private @align_wide_rows(%address: i32, %rows: i32, %shifts: i32) attributes {no_inline} {
  %vectors = arith.constant 2 : index
  func.call @align_rows(%address, %rows, %shifts, %vectors) : (i32, i32, i32, index) -> ()
  return
}

// Opens a pipe's message, and returns its address. If its rows are odd, it aligns %rows of them.
func.func private @open_rows(%pipe: i32, %format: i32, %is_odd: i1, %rows: i32, %shifts: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %message = func.call @open_message(%pipe) : (i32) -> i32
  scf.if %is_odd {
    %is_bf16 = arith.cmpi eq, %format, %zero : i32
    scf.if %is_bf16 {
      func.call @align_wide_rows(%message, %rows, %shifts) : (i32, i32, i32) -> ()
    } else {
      func.call @align_narrow_rows(%message, %rows, %shifts) : (i32, i32, i32) -> ()
    }
  }
  return %message : i32
}

// Moves rows %first, %first + %step, ... to the top, %rows of them. Those past row %last repeat it,
// since stray NaNs would slow their widening.
func.func private @pick_rows(%address: i32, %format: i32, %first: i32, %step: i32, %last: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0 : i32
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  %row_bytes = arith.select %is_bf16, %c128, %c64 : index
  %pitch = arith.index_cast %row_bytes : index to i32
  %skipped = arith.muli %first, %pitch : i32
  %start = arith.addi %address, %skipped : i32
  %before_last = arith.muli %last, %pitch : i32
  %limit = arith.addi %address, %before_last : i32
  %stride = arith.muli %step, %pitch : i32
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %row_bytes : index
  %picked = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %past = scf.for %to = %c0 to %end step %row_bytes iter_args(%wanted = %start) -> i32 {
    %from = arith.minsi %wanted, %limit : i32
    %row = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
    scf.for %at = %c0 to %row_bytes step %c64 {
      %bytes = vector.load %row[%at] : memref<?xi8>, vector<64xi8>
      %to_at = arith.addi %to, %at : index
      vector.store %bytes, %picked[%to_at] : memref<?xi8>, vector<64xi8>
    } {unroll}
    %next = arith.addi %wanted, %stride : i32
    scf.yield %next : i32
  } {min_trips = 8}
  return
}

// Returns the address of an open message's BF16 values. A message of FP8 is widened to %wide, and
// closed at once.
func.func private @values_of(%pipe: i32, %message: i32, %format: i32, %wide: i32, %rows: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  %values = scf.if %is_bf16 -> i32 {
    scf.yield %message : i32
  } else {
    func.call @widen_fp8(%message, %wide, %rows, %format) : (i32, i32, i32, i32) -> ()
    func.call @close_message(%pipe) : (i32) -> ()
    scf.yield %wide : i32
  }
  return %values : i32
}

func.func private @close_operand(%pipe: i32, %format: i32) {
  %zero = arith.constant 0 : i32
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  scf.if %is_bf16 {
    func.call @close_message(%pipe) : (i32) -> ()
  }
  return
}

// Zeroes the lanes of A[%rows][64] from %start on that are outside %begin..%end. B is zero there, but
// A may hold a NaN.
func.func private @keep_lanes(%address: i32, %rows: i32, %start: i32, %begin: i32, %end: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0> : vector<32xi16>
  %a = "aie.buffer"(%address) : (i32) -> memref<?xi16>
  %count = arith.index_cast %rows : i32 to index
  %elements = arith.muli %count, %c64 : index
  scf.for %half = %c0 to %c64 step %c32 {
    %first = arith.index_cast %half : index to i32
    %from_begin = func.call @lanes_from(%begin, %first) : (i32, i32) -> i32
    %from_end = func.call @lanes_from(%end, %first) : (i32, i32) -> i32
    %bits = arith.xori %from_begin, %from_end : i32
    %word = vector.broadcast %bits : i32 to vector<1xi32>
    %kept = vector.bitcast %word : vector<1xi32> to vector<32xi1>
    %used = func.call @lanes_from(%start, %first) : (i32, i32) -> i32
    %has_others = arith.cmpi ne, %used, %bits : i32
    scf.if %has_others {
      scf.for %i = %half to %elements step %c64 {
        %lanes = vector.load %a[%i] : memref<?xi16>, vector<32xi16>
        %masked = arith.select %kept, %lanes, %zeros : vector<32xi1>, vector<32xi16>
        vector.store %masked, %a[%i] : memref<?xi16>, vector<32xi16>
      } {unroll = 4, min_trips = 8, max_stages = 2}
    }
  }
  return
}

// A bit for each of the 32 lanes from %first on, set for those from %lane on.
func.func private @lanes_from(%lane: i32, %first: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %all = arith.constant -1 : i32
  %width = arith.constant 32 : i32
  %difference = arith.subi %lane, %first : i32
  %shift = arith.maxsi %difference, %zero : i32
  %inside = arith.cmpi slt, %shift, %width : i32
  %shifted = arith.shli %all, %shift : i32
  %bits = arith.select %inside, %shifted, %zero : i32
  return %bits : i32
}

// Zeroes rows %begin..%end of B.
func.func private @clear_terms(%address: i32, %begin: i32, %end: i32) {
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0> : vector<64xi16>
  %b = "aie.buffer"(%address) : (i32) -> memref<?xi16>
  %first_row = arith.index_cast %begin : i32 to index
  %end_row = arith.index_cast %end : i32 to index
  %from = arith.muli %first_row, %c64 : index
  %to = arith.muli %end_row, %c64 : index
  scf.for %i = %from to %to step %c64 {
    vector.store %zeros, %b[%i] : memref<?xi16>, vector<64xi16>
  } {no_pipeline}
  return
}

// One step, in which only the terms %begin..%end count. Those before %start are left out.
//
// A message of A holds %message_rows for this core. If the rows are shared, it holds %ways times as
// many, of which this core has every %ways-th from %way on.
func.func private @streamed_step(%rows: i32, %message_rows: i32, %all_rows: i32, %ways: i32, %way: i32,
    %start: i32, %begin: i32, %end: i32, %a_shifts: i32, %b_shifts: i32,
    %a_format: i32, %a_is_odd: i1, %wide_a: i32, %b_format: i32, %b_is_odd: i1, %wide_b: i32, %in_blocks: i1) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %seven = arith.constant 7 : i32
  %fewest_rows = arith.constant 8 : i32
  %depth = arith.constant 64 : i32
  %column_pipe = arith.constant #COLUMN_PIPE
  %row_pipe = arith.constant #ROW_PIPE
  %b_message = func.call @open_rows(%column_pipe, %b_format, %b_is_odd, %depth, %b_shifts) : (i32, i32, i1, i32, i32) -> i32
  %b = func.call @values_of(%column_pipe, %b_message, %b_format, %wide_b, %depth) : (i32, i32, i32, i32, i32) -> i32
  %terms = arith.subi %depth, %start : i32
  %counted = arith.subi %end, %begin : i32
  %is_ragged = arith.cmpi ne, %counted, %terms : i32
  scf.if %is_ragged {
    func.call @clear_terms(%b, %start, %begin) : (i32, i32, i32) -> ()
  }
  %a_skipped = arith.shli %start, %one : i32
  %b_skipped = arith.shli %start, %seven : i32
  %b_start = arith.addi %b, %b_skipped : i32
  %done = scf.while (%row = %zero) : (i32) -> i32 {
    %left = arith.subi %rows, %row : i32
    %own = arith.minsi %left, %message_rows : i32
    %count = arith.maxsi %own, %fewest_rows : i32
    %arriving = arith.muli %count, %ways : i32
    %message = func.call @open_rows(%row_pipe, %a_format, %a_is_odd, %arriving, %a_shifts) : (i32, i32, i1, i32, i32) -> i32
    %is_shared = arith.cmpi ne, %ways, %one : i32
    scf.if %is_shared {
      %above = arith.muli %row, %ways : i32
      %rest = arith.subi %all_rows, %above : i32
      %last = arith.subi %rest, %one : i32
      func.call @pick_rows(%message, %a_format, %way, %ways, %last, %count) : (i32, i32, i32, i32, i32, i32) -> ()
    }
    %a = func.call @values_of(%row_pipe, %message, %a_format, %wide_a, %count) : (i32, i32, i32, i32, i32) -> i32
    scf.if %in_blocks {
      func.call @multiply_block(%a, %b, %row, %count) : (i32, i32, i32, i32) -> ()
    } else {
      scf.if %is_ragged {
        func.call @keep_lanes(%a, %count, %start, %begin, %end) : (i32, i32, i32, i32, i32) -> ()
      }
      %a_start = arith.addi %a, %a_skipped : i32
      func.call @multiply_bf16(%a_start, %b_start, %row, %count, %terms) : (i32, i32, i32, i32, i32) -> ()
    }
    func.call @close_operand(%row_pipe, %a_format) : (i32, i32) -> ()
    %next = arith.addi %row, %own : i32
    %more = arith.cmpi ne, %next, %rows : i32
    scf.condition(%more) %next : i32
  } do {
  ^bb0(%row: i32):
    scf.yield %row : i32
  }
  func.call @close_operand(%column_pipe, %b_format) : (i32, i32) -> ()
  return
}

// One tile of %rows, which is a multiple of 4. The terms and the second of each pair of shifts are
// the last step's. The compiler gives the parameters from %a_format on as constants.
func.func private @streamed_product(%steps: i32, %rows: i32, %message_rows: i32, %all_rows: i32, %ways: i32, %way: i32,
    %last_start: i32, %last_begin: i32, %last_end: i32, %a_shifts: i32, %last_a_shifts: i32, %b_shifts: i32, %last_b_shifts: i32,
    %a_format: i32, %a_is_odd: i1, %wide_a: i32, %b_format: i32, %b_is_odd: i1, %wide_b: i32, %in_blocks: i1) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %seven = arith.constant 7 : i32
  %whole_pairs = arith.constant -8 : i32
  %depth = arith.constant 64 : i32
  %distance = arith.constant #BANK
  %beyond = arith.addi %rows, %seven : i32
  %cleared = arith.andi %beyond, %whole_pairs : i32
  func.call @clear_sums(%cleared, %distance) : (i32, i32) -> ()
  %whole_steps = arith.subi %steps, %one : i32
  // All steps but the last, and then that: choosing between them in every step would cost more.
  scf.for %part = %zero to %two step %one : i32 {
    %is_last = arith.cmpi eq, %part, %one : i32
    %count = arith.select %is_last, %one, %whole_steps : i32
    %start = arith.select %is_last, %last_start, %zero : i32
    %begin = arith.select %is_last, %last_begin, %zero : i32
    %end = arith.select %is_last, %last_end, %depth : i32
    %a_now = arith.select %is_last, %last_a_shifts, %a_shifts : i32
    %b_now = arith.select %is_last, %last_b_shifts, %b_shifts : i32
    scf.for %step = %zero to %count step %one : i32 {
      func.call @streamed_step(%rows, %message_rows, %all_rows, %ways, %way, %start, %begin, %end, %a_now, %b_now,
          %a_format, %a_is_odd, %wide_a, %b_format, %b_is_odd, %wide_b, %in_blocks)
          : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, i1, i32, i32, i1, i32, i1) -> ()
    }
  }
  return
}
