// Cuts odd rows into the squares of 8 x 8 that the matrix unit takes. Memory tiles do that for rows
// that start on words.

// The 64 bytes of row %row of 4 windows of 80 bytes at %from. %shifts is as for @align_rows.
func.func private @row_of_window(%windows: memref<?xi8>, %from: index, %row: i32, %shifts: i32) -> vector<64xi8> {
  %three = arith.constant 3 : i32
  %four = arith.constant 4 : i32
  %six = arith.constant 6 : i32
  %shift_mask = arith.constant 31 : i32
  %bit = arith.shli %row, %three : i32
  %byte = arith.shrui %shifts, %bit : i32
  %own = arith.andi %byte, %shift_mask : i32
  %spared = arith.shli %row, %four : i32
  %shift = arith.addi %spared, %own : i32
  %before = arith.shli %row, %six : i32
  %skipped = arith.index_cast %before : i32 to index
  %at = arith.addi %from, %skipped : index
  %bytes = func.call @shifted_vector(%windows, %at, %shift) : (memref<?xi8>, index, i32) -> vector<64xi8>
  return %bytes : vector<64xi8>
}

// Interleaves two vectors: by 16 bytes if %mode is 12, by 8 if it is 14, and by 2 if it is 18.
func.func private @interleave(%a: vector<64xi8>, %b: vector<64xi8>, %mode: i32) -> (vector<64xi8>, vector<64xi8>) {
  %one = arith.constant 1 : i32
  %upper_mode = arith.addi %mode, %one : i32
  %low = "aie.shuffle"(%a, %b, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  %high = "aie.shuffle"(%a, %b, %upper_mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  return %low, %high : vector<64xi8>, vector<64xi8>
}

// Interleaves four vectors likewise, and stores them %step bytes apart.
func.func private @store_interleaved(%a: vector<64xi8>, %b: vector<64xi8>, %c: vector<64xi8>, %d: vector<64xi8>, %mode: i32,
    %target: memref<?xi8>, %at: index, %step: index) {
  %ac:2 = func.call @interleave(%a, %c, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
  %bd:2 = func.call @interleave(%b, %d, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
  %second = arith.addi %at, %step : index
  %third = arith.addi %second, %step : index
  %fourth = arith.addi %third, %step : index
  %low:2 = func.call @interleave(%ac#0, %bd#0, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
  vector.store %low#0, %target[%at] : memref<?xi8>, vector<64xi8>
  vector.store %low#1, %target[%second] : memref<?xi8>, vector<64xi8>
  %high:2 = func.call @interleave(%ac#1, %bd#1, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
  vector.store %high#0, %target[%third] : memref<?xi8>, vector<64xi8>
  vector.store %high#1, %target[%fourth] : memref<?xi8>, vector<64xi8>
  return
}

// Rows %row and %row + 4 of 8 windows, interleaved by 8 bytes.
func.func private @interleaved_rows(%windows: memref<?xi8>, %from: index, %row: i32, %shifts: i32) -> (vector<64xi8>, vector<64xi8>) {
  %four_windows = arith.constant 320 : index
  %mode = arith.constant 14 : i32
  %below = arith.addi %from, %four_windows : index
  %upper = func.call @row_of_window(%windows, %from, %row, %shifts) : (memref<?xi8>, index, i32, i32) -> vector<64xi8>
  %lower = func.call @row_of_window(%windows, %below, %row, %shifts) : (memref<?xi8>, index, i32, i32) -> vector<64xi8>
  %both:2 = func.call @interleave(%upper, %lower, %mode) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
  return %both#0, %both#1 : vector<64xi8>, vector<64xi8>
}

// Turns the windows of a multiple of 16 rows of INT8 into squares, in place.
func.func private @square_int8_rows(%address: i32, %rows: i32, %shifts: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c80 = arith.constant 80 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %mode = arith.constant 14 : i32
  // Each store needs all 8 rows, and none reaches the next 8.
  %windows = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %squares = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %count = arith.index_cast %rows : i32 to index
  scf.for %row = %c0 to %count step %c8 {
    %from = arith.muli %row, %c80 : index
    %left = arith.muli %row, %c64 : index
    %right = arith.addi %left, %c256 : index
    %a:2 = func.call @interleaved_rows(%windows, %from, %zero, %shifts) : (memref<?xi8>, index, i32, i32) -> (vector<64xi8>, vector<64xi8>)
    %b:2 = func.call @interleaved_rows(%windows, %from, %one, %shifts) : (memref<?xi8>, index, i32, i32) -> (vector<64xi8>, vector<64xi8>)
    %c:2 = func.call @interleaved_rows(%windows, %from, %two, %shifts) : (memref<?xi8>, index, i32, i32) -> (vector<64xi8>, vector<64xi8>)
    %d:2 = func.call @interleaved_rows(%windows, %from, %three, %shifts) : (memref<?xi8>, index, i32, i32) -> (vector<64xi8>, vector<64xi8>)
    func.call @store_interleaved(%a#0, %b#0, %c#0, %d#0, %mode, %squares, %left, %c64)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
    func.call @store_interleaved(%a#1, %b#1, %c#1, %d#1, %mode, %squares, %right, %c64)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
  } {min_trips = 2, max_stages = 2}
  return
}

// Zeroes the first %rows windows of 80 bytes.
func.func private @clear_windows(%address: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c80 = arith.constant 80 : index
  %zeros = arith.constant dense<0> : vector<16xi8>
  %windows = "aie.buffer"(%address) : (i32) -> memref<?xi8>
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c80 : index
  scf.for %window = %c0 to %end step %c80 {
    scf.for %part = %c0 to %c80 step %c16 {
      %at = arith.addi %window, %part : index
      vector.store %zeros, %windows[%at] : memref<?xi8>, vector<16xi8>
    } {unroll}
  } {no_pipeline}
  return
}

// Four vectors that are %step bytes apart.
func.func private @load_four(%values: memref<?xi8>, %at: index, %step: index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>) {
  %second = arith.addi %at, %step : index
  %third = arith.addi %second, %step : index
  %fourth = arith.addi %third, %step : index
  %a = vector.load %values[%at] : memref<?xi8>, vector<64xi8>
  %b = vector.load %values[%second] : memref<?xi8>, vector<64xi8>
  %c = vector.load %values[%third] : memref<?xi8>, vector<64xi8>
  %d = vector.load %values[%fourth] : memref<?xi8>, vector<64xi8>
  return %a, %b, %c, %d : vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>
}

// Turns a multiple of 16 rows of 64 BF16 values into squares, in place. Of each 8 rows, the upper right
// and the lower left quarter change places.
func.func private @square_bf16_rows(%address: i32, %rows: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  %c1024 = arith.constant 1024 : index
  %mode = arith.constant 12 : i32
  %values = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c128 : index
  scf.for %upper_left = %c0 to %end step %c1024 {
    %upper_right = arith.addi %upper_left, %c64 : index
    %lower_left = arith.addi %upper_left, %c512 : index
    %lower_right = arith.addi %lower_left, %c64 : index
    %a:4 = func.call @load_four(%values, %upper_left, %c128) : (memref<?xi8>, index, index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>)
    %b:4 = func.call @load_four(%values, %upper_right, %c128) : (memref<?xi8>, index, index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>)
    func.call @store_interleaved(%a#0, %a#1, %a#2, %a#3, %mode, %values, %upper_left, %c128)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
    %c:4 = func.call @load_four(%values, %lower_left, %c128) : (memref<?xi8>, index, index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>)
    func.call @store_interleaved(%b#0, %b#1, %b#2, %b#3, %mode, %values, %lower_left, %c128)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
    %d:4 = func.call @load_four(%values, %lower_right, %c128) : (memref<?xi8>, index, index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>)
    func.call @store_interleaved(%c#0, %c#1, %c#2, %c#3, %mode, %values, %upper_right, %c128)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
    func.call @store_interleaved(%d#0, %d#1, %d#2, %d#3, %mode, %values, %lower_right, %c128)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
  } {min_trips = 2, max_stages = 2}
  return
}

// The same for A, less the first %repeated terms of each row. Eight terms share an exponent, so the rest
// move up to where they would be if the row were padded with zeros.
func.func private @square_terms_across(%address: i32, %rows: i32, %repeated: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0 : i32
  %most = arith.constant 64 : i32
  %zeros = arith.constant dense<0> : vector<64xi8>
  %bytes = arith.addi %repeated, %repeated : i32
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c128 : index
  scf.for %done = %zero to %bytes step %most : i32 {
    %left = arith.subi %bytes, %done : i32
    %shift = arith.minsi %left, %most : i32
    %values = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xi8>
    scf.for %at = %c0 to %end step %c128 {
      %after = arith.addi %at, %c64 : index
      %low = vector.load %values[%at] : memref<?xi8>, vector<64xi8>
      %high = vector.load %values[%after] : memref<?xi8>, vector<64xi8>
      %first = "aie.shift"(%low, %high, %shift) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
      %second = "aie.shift"(%high, %zeros, %shift) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
      vector.store %first, %values[%at] : memref<?xi8>, vector<64xi8>
      vector.store %second, %values[%after] : memref<?xi8>, vector<64xi8>
    } {unroll = 4, no_pipeline, min_trips = 16}
  }
  func.call @square_bf16_rows(%address, %rows) : (i32, i32) -> ()
  return
}

// The same for the 64 rows of B, less the first %repeated.
func.func private @square_terms_down(%address: i32, %repeated: i32) attributes {no_inline} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %last = arith.constant 63 : i32
  %rows = arith.constant 64 : i32
  %repeats = arith.cmpi ne, %repeated, %zero : i32
  scf.if %repeats {
    %kept = arith.subi %rows, %repeated : i32
    func.call @pick_rows(%address, %repeated, %one, %last, %rows) : (i32, i32, i32, i32, i32) -> ()
    func.call @clear_terms(%address, %kept, %rows) : (i32, i32, i32) -> ()
  }
  func.call @square_bf16_rows(%address, %rows) : (i32, i32) -> ()
  return
}
