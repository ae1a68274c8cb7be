// A tile of a floating-point product whose A and B both stream past the core.
//
// For each step of 64 terms, the column pipe brings 64 rows of B, and the row pipe the tile's rows of
// A, a few at a time. A format is 0 for BF16, 1 for E4M3 and 2 for E5M2. A B that is packed has a format
// of `weights.mlir`.

// Closes the gaps between a multiple of 4 rows of 128 bytes. A row that starts inside a word arrives
// with 16 bytes to spare. Byte r of %shifts says how many of them precede rows r, r + 4, ...
func.func private @align_rows(%address: i32, %rows: i32, %shifts: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %row_bytes = arith.constant 128 : index
  %group_bytes = arith.constant 512 : index
  %group_pitch = arith.constant 576 : index
  %two = arith.constant 2 : i32
  %shift_mask = arith.constant 31 : i32
  // No store reaches the next group of rows, so that may be loaded first.
  %apart = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %together = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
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

// Opens a pipe's message, and returns its address. %slot is that, if the pipe has only one, or else 0.
// If its rows are odd and of BF16, it aligns %rows of them.
func.func private @open_rows(%pipe: i32, %slot: i32, %format: i32, %is_odd: i1, %rows: i32, %shifts: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %has_two = arith.cmpi eq, %slot, %zero : i32
  %message = scf.if %has_two -> i32 {
    %next = func.call @open_message(%pipe) : (i32) -> i32
    scf.yield %next : i32
  } else {
    func.call @open_only_slot(%pipe) : (i32) -> ()
    scf.yield %slot : i32
  }
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  %aligns = arith.andi %is_odd, %is_bf16 : i1
  scf.if %aligns {
    func.call @align_rows(%message, %rows, %shifts) : (i32, i32, i32) -> ()
  }
  return %message : i32
}

// Moves rows %first, %first + %step, ... of BF16 to the top, %rows of them. Those past row %last repeat it.
func.func private @pick_rows(%address: i32, %first: i32, %step: i32, %last: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %row_bytes = arith.constant 128 : index
  %pitch = arith.constant 128 : i32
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

// The bytes before a row of FP8 codes in its message.
func.func private @row_offset(%row: i32, %is_odd: i1, %shifts: i32) -> i32 {
  %three = arith.constant 3 : i32
  %byte_mask = arith.constant 255 : i32
  %pitch = arith.constant 64 : i32
  %odd_pitch = arith.constant 80 : i32
  %offset = scf.if %is_odd -> i32 {
    %window = arith.muli %row, %odd_pitch : i32
    %byte = arith.andi %row, %three : i32
    %bit = arith.shli %byte, %three : i32
    %shifted = arith.shrui %shifts, %bit : i32
    %lead = arith.andi %shifted, %byte_mask : i32
    %sum = arith.addi %window, %lead : i32
    scf.yield %sum : i32
  } else {
    %whole = arith.muli %row, %pitch : i32
    scf.yield %whole : i32
  }
  return %offset : i32
}

// Widens rows %way, %way + %ways, ... of a message of FP8, %rows of them, up to row %last.
func.func private @widen_picked(%message: i32, %wide: i32, %rows: i32, %format: i32, %is_odd: i1, %shifts: i32,
    %way: i32, %ways: i32, %last: i32) {
  %zero = arith.constant 0 : i32
  %twice = arith.addi %ways, %ways : i32
  %four_times = arith.addi %twice, %twice : i32
  %lead = func.call @row_offset(%zero, %is_odd, %shifts) : (i32, i1, i32) -> i32
  %first = func.call @row_offset(%way, %is_odd, %shifts) : (i32, i1, i32) -> i32
  %second = func.call @row_offset(%ways, %is_odd, %shifts) : (i32, i1, i32) -> i32
  %third = func.call @row_offset(%twice, %is_odd, %shifts) : (i32, i1, i32) -> i32
  %four = func.call @row_offset(%four_times, %is_odd, %zero) : (i32, i1, i32) -> i32
  %furthest = func.call @row_offset(%last, %is_odd, %shifts) : (i32, i1, i32) -> i32
  %one = arith.subi %second, %lead : i32
  %two = arith.subi %third, %lead : i32
  %from = arith.addi %message, %first : i32
  %limit = arith.addi %message, %furthest : i32
  func.call @widen_scattered_fp8(%from, %wide, %rows, %format, %one, %two, %four, %limit)
      : (i32, i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

// Returns the address of an open message's BF16 values. A message of FP8 is widened to %wide.
func.func private @values_of(%message: i32, %format: i32, %is_odd: i1, %shifts: i32, %wide: i32, %rows: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  %values = scf.if %is_bf16 -> i32 {
    scf.yield %message : i32
  } else {
    scf.if %is_odd {
      %last = arith.subi %rows, %one : i32
      func.call @widen_picked(%message, %wide, %rows, %format, %is_odd, %shifts, %zero, %one, %last)
          : (i32, i32, i32, i32, i1, i32, i32, i32, i32) -> ()
    } else {
      func.call @widen_fp8(%message, %wide, %rows, %format) : (i32, i32, i32, i32) -> ()
    }
    scf.yield %wide : i32
  }
  return %values : i32
}

// The same for this core's %rows of a message that cores share, after %row of its rows in the tile.
func.func private @own_values_of(%message: i32, %format: i32, %is_odd: i1, %shifts: i32, %wide: i32, %rows: i32,
    %row: i32, %args: memref<?xi32>) -> i32 {
  %all_rows_at = arith.constant 0 : i32
  %ways_at = arith.constant 1 : i32
  %way_at = arith.constant 2 : i32
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %all_rows = func.call @word_of(%args, %all_rows_at) : (memref<?xi32>, i32) -> i32
  %ways = func.call @word_of(%args, %ways_at) : (memref<?xi32>, i32) -> i32
  %way = func.call @word_of(%args, %way_at) : (memref<?xi32>, i32) -> i32
  %above = arith.muli %row, %ways : i32
  %rest = arith.subi %all_rows, %above : i32
  %last = arith.subi %rest, %one : i32
  %is_bf16 = arith.cmpi eq, %format, %zero : i32
  %values = scf.if %is_bf16 -> i32 {
    func.call @pick_rows(%message, %way, %ways, %last, %rows) : (i32, i32, i32, i32, i32) -> ()
    scf.yield %message : i32
  } else {
    func.call @widen_picked(%message, %wide, %rows, %format, %is_odd, %shifts, %way, %ways, %last)
        : (i32, i32, i32, i32, i1, i32, i32, i32, i32) -> ()
    scf.yield %wide : i32
  }
  return %values : i32
}

func.func private @close_if(%is_done: i1, %pipe: i32) {
  scf.if %is_done {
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

func.func private @word_of(%args: memref<?xi32>, %at: i32) -> i32 {
  %place = arith.index_cast %at : i32 to index
  %word = memref.load %args[%place] : memref<?xi32>
  return %word : i32
}

// If the out pipe's slots are the sums: opens the next, and zeroes %rows of it. Returns its first row.
func.func private @open_sums(%rows: i32) -> i32 attributes {no_inline} {
  %seven = arith.constant 7 : i32
  %sums = arith.constant #SUMS
  %distance = arith.constant #BANK
  %out_pipe = arith.constant #OUT_PIPE
  %slot = func.call @open_message(%out_pipe) : (i32) -> i32
  func.call @clear_blocks(%slot, %rows, %distance) : (i32, i32, i32) -> ()
  %offset = arith.subi %slot, %sums : i32
  %row = arith.shrui %offset, %seven : i32
  return %row : i32
}

// One tile of %rows, which is a multiple of 4. The compiler gives the parameters from %in_place on as
// constants. What few steps need stays in %args, and so out of the registers:
//
// | Words | Hold |
// |---|---|
// | 0 to 2 | If rows are shared: all the tile's rows, and that this core has every `ways`th from `way` on |
// | 3 to 5 | The last step counts only the terms `begin` to `end`, and leaves out those before `start` |
// | 6 to 9 | The shifts of odd rows: of A and of B, and the same in the last step |
// | 10 | If the sums are sent %in_place, the rows of the second slot |
//
// A message of A holds %message_rows for this core.
func.func private @streamed_product(%steps: i32, %rows: i32, %message_rows: i32, %args: memref<?xi32>, %in_place: i1, %may_share: i1,
    %a_slot: i32, %a_format: i32, %a_is_odd: i1, %wide_a: i32,
    %b_slot: i32, %b_format: i32, %b_is_odd: i1, %wide_b: i32, %b_is_packed: i1, %in_blocks: i1) {
  %ways_at = arith.constant 1 : i32
  %start_at = arith.constant 3 : i32
  %begin_at = arith.constant 4 : i32
  %end_at = arith.constant 5 : i32
  %shifts_at = arith.constant 6 : i32
  %last_shifts_at = arith.constant 8 : i32
  %second_rows_at = arith.constant 10 : i32
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %seven = arith.constant 7 : i32
  %fewest_rows = arith.constant 8 : i32
  %whole_pairs = arith.constant -8 : i32
  %depth = arith.constant 64 : i32
  %slot_rows = arith.constant 64 : i32
  %distance = arith.constant #BANK
  %column_pipe = arith.constant #COLUMN_PIPE
  %row_pipe = arith.constant #ROW_PIPE
  %out_pipe = arith.constant #OUT_PIPE
  %a_is_bf16 = arith.cmpi eq, %a_format, %zero : i32
  %b_is_bf16 = arith.cmpi eq, %b_format, %zero : i32
  %a_is_fp8 = arith.cmpi ne, %a_format, %zero : i32
  %b_is_narrow = arith.cmpi ne, %b_format, %zero : i32
  %beyond = arith.addi %rows, %seven : i32
  %cleared = arith.andi %beyond, %whole_pairs : i32
  %top = scf.if %in_place -> i32 {
    %first_rows = arith.minsi %cleared, %slot_rows : i32
    %first = func.call @open_sums(%first_rows) : (i32) -> i32
    scf.yield %first : i32
  } else {
    func.call @clear_sums(%cleared, %distance) : (i32, i32) -> ()
    scf.yield %zero : i32
  }
  %none = scf.while (%remaining = %steps) : (i32) -> i32 {
    %is_last = arith.cmpi eq, %remaining, %one : i32
    %last_start = func.call @word_of(%args, %start_at) : (memref<?xi32>, i32) -> i32
    %last_begin = func.call @word_of(%args, %begin_at) : (memref<?xi32>, i32) -> i32
    %last_end = func.call @word_of(%args, %end_at) : (memref<?xi32>, i32) -> i32
    %ways = func.call @word_of(%args, %ways_at) : (memref<?xi32>, i32) -> i32
    %sharers = arith.select %may_share, %ways, %one : i32
    %start = arith.select %is_last, %last_start, %zero : i32
    // Not 0 if some terms from the start on do not count.
    %repeated = arith.subi %last_begin, %last_start : i32
    %missing = arith.subi %depth, %last_end : i32
    %uncounted = arith.ori %repeated, %missing : i32
    %ragged = arith.select %is_last, %uncounted, %zero : i32
    %masked = arith.select %in_blocks, %zero, %ragged : i32
    %is_ragged = arith.cmpi ne, %masked, %zero : i32
    %a_shifts_at = arith.select %is_last, %last_shifts_at, %shifts_at : i32
    %b_shifts_at = arith.addi %a_shifts_at, %one : i32
    %a_shifts = func.call @word_of(%args, %a_shifts_at) : (memref<?xi32>, i32) -> i32
    %b_shifts = func.call @word_of(%args, %b_shifts_at) : (memref<?xi32>, i32) -> i32
    %b_message = func.call @open_rows(%column_pipe, %b_slot, %b_format, %b_is_odd, %depth, %b_shifts)
        : (i32, i32, i32, i1, i32, i32) -> i32
    %unpacks = arith.andi %b_is_packed, %b_is_narrow : i1
    %b = scf.if %unpacks -> i32 {
      func.call @widen_weights(%b_message, %wide_b, %b_format) : (i32, i32, i32) -> ()
      scf.yield %wide_b : i32
    } else {
      %values = func.call @values_of(%b_message, %b_format, %b_is_odd, %b_shifts, %wide_b, %depth) : (i32, i32, i1, i32, i32, i32) -> i32
      scf.yield %values : i32
    }
    %dropped = arith.select %is_last, %last_begin, %zero : i32
    %b_is_in_rows = arith.ori %b_is_odd, %b_is_packed : i1
    %squares_b = arith.andi %in_blocks, %b_is_in_rows : i1
    scf.if %squares_b {
      func.call @square_terms_down(%b, %dropped) : (i32, i32) -> ()
    }
    %done = scf.while (%row = %zero) : (i32) -> i32 {
      %left = arith.subi %rows, %row : i32
      %own = arith.minsi %left, %message_rows : i32
      %count = arith.maxsi %own, %fewest_rows : i32
      %arriving = arith.muli %count, %sharers : i32
      %message = func.call @open_rows(%row_pipe, %a_slot, %a_format, %a_is_odd, %arriving, %a_shifts)
          : (i32, i32, i32, i1, i32, i32) -> i32
      %is_shared = arith.cmpi ne, %sharers, %one : i32
      %a = scf.if %is_shared -> i32 {
        %values = func.call @own_values_of(%message, %a_format, %a_is_odd, %a_shifts, %wide_a, %count, %row, %args)
            : (i32, i32, i1, i32, i32, i32, i32, memref<?xi32>) -> i32
        scf.yield %values : i32
      } else {
        %values = func.call @values_of(%message, %a_format, %a_is_odd, %a_shifts, %wide_a, %count)
            : (i32, i32, i1, i32, i32, i32) -> i32
        scf.yield %values : i32
      }
      %squares_a = arith.andi %in_blocks, %a_is_odd : i1
      scf.if %squares_a {
        func.call @square_terms_across(%a, %count, %dropped) : (i32, i32, i32) -> ()
      }
      scf.if %is_ragged {
        %begin = func.call @word_of(%args, %begin_at) : (memref<?xi32>, i32) -> i32
        %end = func.call @word_of(%args, %end_at) : (memref<?xi32>, i32) -> i32
        func.call @clear_terms(%b, %start, %begin) : (i32, i32, i32) -> ()
        func.call @keep_lanes(%a, %count, %start, %begin, %end) : (i32, i32, i32, i32, i32) -> ()
      }
      // DMA would slow the widening of A, so B's codes are given up only now.
      scf.if %b_is_narrow {
        %is_first_message = arith.cmpi eq, %row, %zero : i32
        func.call @close_if(%is_first_message, %column_pipe) : (i1, i32) -> ()
      }
      func.call @close_if(%a_is_fp8, %row_pipe) : (i1, i32) -> ()
      %first_row = arith.addi %top, %row : i32
      scf.if %in_blocks {
        func.call @multiply_block(%a, %b, %first_row, %count) : (i32, i32, i32, i32) -> ()
      } else {
        %terms = arith.subi %depth, %start : i32
        %a_skipped = arith.shli %start, %one : i32
        %b_skipped = arith.shli %start, %seven : i32
        %a_start = arith.addi %a, %a_skipped : i32
        %b_start = arith.addi %b, %b_skipped : i32
        func.call @multiply_bf16(%a_start, %b_start, %first_row, %count, %terms) : (i32, i32, i32, i32, i32) -> ()
      }
      func.call @close_if(%a_is_bf16, %row_pipe) : (i1, i32) -> ()
      %next = arith.addi %row, %own : i32
      %more = arith.cmpi ne, %next, %rows : i32
      scf.condition(%more) %next : i32
    } do {
    ^bb0(%row: i32):
      // The first slot leaves while the last step goes on, and the second while the next tile starts.
      %changes_slot = arith.cmpi eq, %row, %slot_rows : i32
      %turns = arith.andi %in_place, %changes_slot : i1
      scf.if %turns {
        %ends = arith.cmpi eq, %remaining, %one : i32
        func.call @close_if(%ends, %out_pipe) : (i1, i32) -> ()
        %is_first = arith.cmpi eq, %remaining, %steps : i32
        scf.if %is_first {
          %second_rows = func.call @word_of(%args, %second_rows_at) : (memref<?xi32>, i32) -> i32
          %second = func.call @open_sums(%second_rows) : (i32) -> i32
        }
      }
      scf.yield %row : i32
    }
    func.call @close_if(%b_is_bf16, %column_pipe) : (i1, i32) -> ()
    %fewer = arith.subi %remaining, %one : i32
    %goes_on = arith.cmpi ne, %fewer, %zero : i32
    scf.condition(%goes_on) %fewer : i32
  } do {
  ^bb0(%remaining: i32):
    scf.yield %remaining : i32
  }
  func.call @close_if(%in_place, %out_pipe) : (i1, i32) -> ()
  return
}
