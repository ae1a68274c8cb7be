// The rows that `matmul_parts.mlir` cannot split, which are multiplied exactly instead.
//
// A row is extreme in a step if the largest of its 64 terms is not 0, and is below 2^-96, or 2^48 or
// more, or NaN. Each 8 rows have a word of marks, with two equal bits for each row.

// The first and the last four rows of a square, transposed.
func.func private @transposed_halves(%upper: vector<32xi16>, %lower: vector<32xi16>) -> (vector<32xi16>, vector<32xi16>) {
  %first_mode = arith.constant 52 : i32
  %second_mode = arith.constant 53 : i32
  %first = "aie.shuffle"(%upper, %lower, %first_mode) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %second = "aie.shuffle"(%upper, %lower, %second_mode) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  return %first, %second : vector<32xi16>, vector<32xi16>
}

// The marks of the 8 rows at %address.
func.func private @marks_of(%address: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %half_bytes = arith.constant 32 : i32
  %quarter_bytes = arith.constant 16 : i32
  %interleave = arith.constant 18 : i32
  %first_lanes = arith.constant 0xffff : i32
  %zeros = arith.constant dense<0> : vector<64xi16>
  %magnitude_bits = arith.constant dense<0x7fff> : vector<64xi16>
  %none = arith.constant dense<0> : vector<32xi16>
  %least = arith.constant dense<0x0f80> : vector<32xi16>
  %range = arith.constant dense<0x4800> : vector<32xi16>
  %values = "aie.buffer"(%address) : (i32) -> memref<?xi16>
  %square = scf.for %at = %c0 to %c512 step %c64 iter_args(%so_far = %zeros) -> vector<64xi16> {
    %bits = vector.load %values[%at] : memref<?xi16>, vector<64xi16>
    %magnitudes = arith.andi %bits, %magnitude_bits : vector<64xi16>
    %larger = arith.maxui %so_far, %magnitudes : vector<64xi16>
    scf.yield %larger : vector<64xi16>
  } {unroll}
  %upper = "aie.part"(%square) {index = 0} : (vector<64xi16>) -> vector<32xi16>
  %lower = "aie.part"(%square) {index = 1} : (vector<64xi16>) -> vector<32xi16>
  %first, %second = func.call @transposed_halves(%upper, %lower) : (vector<32xi16>, vector<32xi16>) -> (vector<32xi16>, vector<32xi16>)
  %four = arith.maxui %first, %second : vector<32xi16>
  %far_two = "aie.shift"(%four, %four, %half_bytes) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %two = arith.maxui %four, %far_two : vector<32xi16>
  %far_one = "aie.shift"(%two, %two, %quarter_bytes) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %one = arith.maxui %two, %far_one : vector<32xi16>
  %largest = "aie.shuffle"(%one, %one, %interleave) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %excess = arith.subi %largest, %least : vector<32xi16>
  %is_outside = arith.cmpi uge, %excess, %range : vector<32xi16>
  %is_not_zero = arith.cmpi ne, %largest, %none : vector<32xi16>
  %is_extreme = arith.andi %is_outside, %is_not_zero : vector<32xi1>
  %word = vector.bitcast %is_extreme : vector<32xi1> to vector<1xi32>
  %lanes = vector.extract %word[0] : i32 from vector<1xi32>
  %marks = arith.andi %lanes, %first_lanes : i32
  return %marks : i32
}

// All ones if %marks has row %row, and otherwise 0.
func.func private @is_marked(%marks: i32, %row: i32) -> i32 {
  %top = arith.constant 31 : i32
  %bit = arith.addi %row, %row : i32
  %shift = arith.subi %top, %bit : i32
  %raised = arith.shli %marks, %shift : i32
  %spread = arith.shrsi %raised, %top : i32
  return %spread : i32
}

// Zeroes the mantissas and exponents of one row, in the parts of the 8 rows whose first is at %address.
func.func private @clear_row_parts(%address: i32, %row: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c72 = arith.constant 72 : index
  %c144 = arith.constant 144 : index
  %c288 = arith.constant 288 : index
  %c2304 = arith.constant 2304 : index
  %zero = arith.constant 0 : i32
  %zero_byte = arith.constant 0 : i8
  %place = arith.index_cast %row : i32 to index
  %first_word = arith.addi %place, %place : index
  %exponent = arith.addi %place, %c64 : index
  %start = arith.index_cast %address : i32 to index
  scf.for %square = %c0 to %c2304 step %c288 {
    %high = arith.addi %start, %square : index
    scf.for %part = %c0 to %c144 step %c72 {
      %own = arith.addi %high, %part : index
      %words = "aie.buffer"(%own) : (index) -> memref<?xi32>
      %bytes = "aie.buffer"(%own) : (index) -> memref<?xi8>
      %second_word = arith.addi %first_word, %c1 : index
      memref.store %zero, %words[%first_word] : memref<?xi32>
      memref.store %zero, %words[%second_word] : memref<?xi32>
      memref.store %zero_byte, %bytes[%exponent] : memref<?xi8>
    } {unroll}
  } {no_pipeline}
  return
}

// Writes the marks of a multiple of 8 rows, and zeroes the parts of those that are extreme. Returns all
// ones if there are any, and otherwise 0.
func.func private @set_extremes_aside(%values: i32, %parts: i32, %marks_address: i32, %rows: i32) -> i32 attributes {no_inline} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %eight = arith.constant 8 : i32
  %all = arith.constant -1 : i32
  %strip_bytes = arith.constant 1024 : i32
  %pair_bytes = arith.constant 2304 : i32
  %square_bytes = arith.constant 144 : i32
  %all_marks = "aie.buffer"(%marks_address) : (i32) -> memref<?xi32>
  %strips = arith.shrui %rows, %three : i32
  %any = scf.for %strip = %zero to %strips step %one iter_args(%so_far = %zero) -> i32 : i32 {
    %offset = arith.muli %strip, %strip_bytes : i32
    %address = arith.addi %values, %offset : i32
    %marks = func.call @marks_of(%address) : (i32) -> i32
    %place = arith.index_cast %strip : i32 to index
    memref.store %marks, %all_marks[%place] : memref<?xi32>
    %has_any = arith.cmpi ne, %marks, %zero : i32
    scf.if %has_any {
      %pair = arith.shrui %strip, %one : i32
      %half = arith.andi %strip, %one : i32
      %pair_offset = arith.muli %pair, %pair_bytes : i32
      %half_offset = arith.muli %half, %square_bytes : i32
      %own_offset = arith.addi %pair_offset, %half_offset : i32
      %own = arith.addi %parts, %own_offset : i32
      scf.for %row = %zero to %eight step %one : i32 {
        %marked = func.call @is_marked(%marks, %row) : (i32, i32) -> i32
        %is_extreme = arith.cmpi ne, %marked, %zero : i32
        scf.if %is_extreme {
          func.call @clear_row_parts(%own, %row) : (i32, i32) -> ()
        }
      }
    }
    %found = arith.select %has_any, %all, %so_far : i32
    scf.yield %found : i32
  } {min_trips = 1}
  return %any : i32
}

// Term %k of four, for each row of a square, in every row of half a square.
func.func private @term_by_column(%terms: vector<32xi16>, %k: i32) -> vector<32xi16> {
  %spread = "aie.broadcast_lane"(%terms, %k) {bits = 128} : (vector<32xi16>, i32) -> vector<32xi16>
  return %spread : vector<32xi16>
}

// Adds four terms, one by one, from halves of transposed squares.
func.func private @add_four_terms(%sums: vector<64xf32>, %a: vector<32xi16>, %b: vector<32xi16>) -> vector<64xf32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %four = arith.constant 4 : i32
  %mode = arith.constant 60 : i32
  %after = scf.for %k = %zero to %four step %one iter_args(%so_far = %sums) -> vector<64xf32> : i32 {
    %across = func.call @term_by_column(%a, %k) : (vector<32xi16>, i32) -> vector<32xi16>
    %upper, %lower = func.call @transposed_halves(%across, %across) : (vector<32xi16>, vector<32xi16>) -> (vector<32xi16>, vector<32xi16>)
    %half = func.call @term_by_column(%b, %k) : (vector<32xi16>, i32) -> vector<32xi16>
    %by_row = "aie.concat"(%upper, %lower) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
    %by_column = "aie.concat"(%half, %half) : (vector<32xi16>, vector<32xi16>) -> vector<64xi16>
    %x = vector.bitcast %by_row : vector<64xi16> to vector<64xbf16>
    %y = vector.bitcast %by_column : vector<64xi16> to vector<64xbf16>
    %next = "aie.mac"(%so_far, %x, %y, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    scf.yield %next : vector<64xf32>
  } {unroll}
  return %after : vector<64xf32>
}

func.func private @load_transposed_halves(%values: memref<?xi16>, %at: index) -> (vector<32xi16>, vector<32xi16>) {
  %c32 = arith.constant 32 : index
  %below = arith.addi %at, %c32 : index
  %upper = vector.load %values[%at] : memref<?xi16>, vector<32xi16>
  %lower = vector.load %values[%below] : memref<?xi16>, vector<32xi16>
  %first, %second = func.call @transposed_halves(%upper, %lower) : (vector<32xi16>, vector<32xi16>) -> (vector<32xi16>, vector<32xi16>)
  return %first, %second : vector<32xi16>, vector<32xi16>
}

// Adds a step's 64 terms, one by one, to those of a square of sums whose row or column is marked.
func.func private @multiply_marked(%sums_address: i32, %a_address: i32, %b_address: i32, %row_marks: i32, %column_marks: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %sixteen = arith.constant 16 : i32
  %sums = "aie.buffer"(%sums_address) : (i32) -> memref<?xf32>
  %halves = "aie.buffer"(%sums_address) : (i32) -> memref<?xi16>
  %a = "aie.buffer"(%a_address) {bank = 3} : (i32) -> memref<?xi16>
  %b = "aie.buffer"(%b_address) {bank = 3} : (i32) -> memref<?xi16>
  %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
  %after = scf.for %at = %c0 to %c512 step %c64 iter_args(%so_far = %before) -> vector<64xf32> {
    %a_first, %a_second = func.call @load_transposed_halves(%a, %at) : (memref<?xi16>, index) -> (vector<32xi16>, vector<32xi16>)
    %b_first, %b_second = func.call @load_transposed_halves(%b, %at) : (memref<?xi16>, index) -> (vector<32xi16>, vector<32xi16>)
    %halfway = func.call @add_four_terms(%so_far, %a_first, %b_first) : (vector<64xf32>, vector<32xi16>, vector<32xi16>) -> vector<64xf32>
    %next = func.call @add_four_terms(%halfway, %a_second, %b_second) : (vector<64xf32>, vector<32xi16>, vector<32xi16>) -> vector<64xf32>
    scf.yield %next : vector<64xf32>
  } {no_pipeline}
  %all = vector.bitcast %after : vector<64xf32> to vector<128xi16>
  %first = "aie.part"(%all) {index = 0} : (vector<128xi16>) -> vector<32xi16>
  %second = "aie.part"(%all) {index = 1} : (vector<128xi16>) -> vector<32xi16>
  %third = "aie.part"(%all) {index = 2} : (vector<128xi16>) -> vector<32xi16>
  %fourth = "aie.part"(%all) {index = 3} : (vector<128xi16>) -> vector<32xi16>
  %below = arith.shli %column_marks, %sixteen : i32
  %columns = arith.ori %column_marks, %below : i32
  %row0 = arith.constant 0 : i32
  %row2 = arith.constant 2 : i32
  %row4 = arith.constant 4 : i32
  %row6 = arith.constant 6 : i32
  func.call @store_marked(%first, %halves, %row0, %row_marks, %columns) : (vector<32xi16>, memref<?xi16>, i32, i32, i32) -> ()
  func.call @store_marked(%second, %halves, %row2, %row_marks, %columns) : (vector<32xi16>, memref<?xi16>, i32, i32, i32) -> ()
  func.call @store_marked(%third, %halves, %row4, %row_marks, %columns) : (vector<32xi16>, memref<?xi16>, i32, i32, i32) -> ()
  func.call @store_marked(%fourth, %halves, %row6, %row_marks, %columns) : (vector<32xi16>, memref<?xi16>, i32, i32, i32) -> ()
  return
}

// Stores what is marked of two rows of a square of sums, from row %row on.
func.func private @store_marked(%new: vector<32xi16>, %halves: memref<?xi16>, %row: i32, %row_marks: i32, %columns: i32) {
  %one = arith.constant 1 : i32
  %sixteen = arith.constant 16 : i32
  %next_row = arith.addi %row, %one : i32
  %upper = func.call @is_marked(%row_marks, %row) : (i32, i32) -> i32
  %lower = func.call @is_marked(%row_marks, %next_row) : (i32, i32) -> i32
  %upper_lanes = arith.shrui %upper, %sixteen : i32
  %lower_lanes = arith.shli %lower, %sixteen : i32
  %rows = arith.ori %upper_lanes, %lower_lanes : i32
  %bits = arith.ori %rows, %columns : i32
  %mask = func.call @mask_of(%bits) : (i32) -> vector<32xi1>
  %first = arith.muli %row, %sixteen : i32
  %at = arith.index_cast %first : i32 to index
  %old = vector.load %halves[%at] : memref<?xi16>, vector<32xi16>
  %chosen = arith.select %mask, %new, %old : vector<32xi1>, vector<32xi16>
  vector.store %chosen, %halves[%at] : memref<?xi16>, vector<32xi16>
  return
}

// Does that for %rows of the tile from %first_row on. An operand's marks count only if its word here is
// all ones.
func.func private @multiply_extremes(%a_values: i32, %b_values: i32, %first_row: i32, %rows: i32, %a_extreme: i32, %b_extreme: i32) attributes {no_inline} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %seven = arith.constant 7 : i32
  %square_bytes = arith.constant 256 : i32
  %strip_bytes = arith.constant 1024 : i32
  %distance = arith.constant #BANK
  %a_marks_address = arith.constant #A_MARKS
  %b_marks_address = arith.constant #B_MARKS
  %a_marks = "aie.buffer"(%a_marks_address) : (i32) -> memref<?xi32>
  %b_marks = "aie.buffer"(%b_marks_address) : (i32) -> memref<?xi32>
  %first_block = arith.shrui %first_row, %two : i32
  // Eight rows have eight squares.
  scf.for %square = %zero to %rows step %one : i32 {
    %down = arith.shrui %square, %three : i32
    %across = arith.andi %square, %seven : i32
    %a_place = arith.index_cast %down : i32 to index
    %b_place = arith.index_cast %across : i32 to index
    %a_word = memref.load %a_marks[%a_place] : memref<?xi32>
    %b_word = memref.load %b_marks[%b_place] : memref<?xi32>
    %row_marks = arith.andi %a_word, %a_extreme : i32
    %column_marks = arith.andi %b_word, %b_extreme : i32
    %either = arith.ori %row_marks, %column_marks : i32
    %any = arith.cmpi ne, %either, %zero : i32
    scf.if %any {
      %block_row = arith.shrui %down, %one : i32
      %block_column = arith.shrui %across, %one : i32
      %above = arith.shli %block_row, %two : i32
      %within = arith.addi %above, %block_column : i32
      %block = arith.addi %first_block, %within : i32
      %corner = func.call @block_of_sums(%block, %distance) : (i32, i32) -> i32
      %lower = arith.andi %down, %one : i32
      %right = arith.andi %across, %one : i32
      %lower_squares = arith.shli %lower, %one : i32
      %place = arith.addi %lower_squares, %right : i32
      %offset = arith.muli %place, %square_bytes : i32
      %sums = arith.addi %corner, %offset : i32
      %a_offset = arith.muli %down, %strip_bytes : i32
      %b_offset = arith.muli %across, %strip_bytes : i32
      %a = arith.addi %a_values, %a_offset : i32
      %b = arith.addi %b_values, %b_offset : i32
      func.call @multiply_marked(%sums, %a, %b, %row_marks, %column_marks) : (i32, i32, i32, i32, i32) -> ()
    }
  } {min_trips = 1}
  return
}
