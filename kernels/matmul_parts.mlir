// BF16 products as three products of block-float parts. docs/numerics.md has the method and its bound.
//
// Operands arrive in squares of 8 x 8 with the terms along each row, so a row of B is a column of the
// result. Sums are laid out as in `matmul_int8.mlir`. The parts of 16 rows follow each other as the
// multiplier takes them: for each 8 terms, the upper square's high and low part, and then the lower's.

func.func private @mask_of(%bits: i32) -> vector<32xi1> {
  %word = vector.broadcast %bits : i32 to vector<1xi32>
  %mask = vector.bitcast %word : vector<1xi32> to vector<32xi1>
  return %mask : vector<32xi1>
}

// Takes the top halves of a square's diagonal from %then, where both are that quarter of an accumulator.
func.func private @on_diagonal(%quarter: i32, %then: vector<32xi16>, %otherwise: vector<32xi16>) -> vector<32xi16> {
  %two = arith.constant 2 : i32
  %first = arith.constant 0x80002 : i32
  %shift = arith.shli %quarter, %two : i32
  %bits = arith.shli %first, %shift : i32
  %mask = func.call @mask_of(%bits) : (i32) -> vector<32xi1>
  %chosen = arith.select %mask, %then, %otherwise : vector<32xi1>, vector<32xi16>
  return %chosen : vector<32xi16>
}

func.func private @identity_square() -> vector<72xi8> {
  %q0 = arith.constant 0 : i32
  %q1 = arith.constant 1 : i32
  %q2 = arith.constant 2 : i32
  %q3 = arith.constant 3 : i32
  %zeros = arith.constant dense<0> : vector<32xi16>
  %ones = arith.constant dense<0x3f80> : vector<32xi16>
  %first = func.call @on_diagonal(%q0, %ones, %zeros) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %second = func.call @on_diagonal(%q1, %ones, %zeros) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %third = func.call @on_diagonal(%q2, %ones, %zeros) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %fourth = func.call @on_diagonal(%q3, %ones, %zeros) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %halves = "aie.concat"(%first, %second, %third, %fourth)
      : (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<128xi16>
  %lanes = vector.bitcast %halves : vector<128xi16> to vector<64xf32>
  %square = "aie.to_bfp"(%lanes) {rounding = 13} : (vector<64xf32>) -> vector<72xi8>
  return %square : vector<72xi8>
}

// How far each of a square's diagonal lies past 2^-100, as the top half of an FP32 that wraps.
func.func private @diagonal_excess(%square: vector<64xf32>) -> vector<32xi16> {
  %q1 = arith.constant 1 : i32
  %q2 = arith.constant 2 : i32
  %q3 = arith.constant 3 : i32
  %least = arith.constant dense<0x0d80> : vector<32xi16>
  %halves = vector.bitcast %square : vector<64xf32> to vector<128xi16>
  %first = "aie.part"(%halves) {index = 0} : (vector<128xi16>) -> vector<32xi16>
  %second = "aie.part"(%halves) {index = 1} : (vector<128xi16>) -> vector<32xi16>
  %third = "aie.part"(%halves) {index = 2} : (vector<128xi16>) -> vector<32xi16>
  %fourth = "aie.part"(%halves) {index = 3} : (vector<128xi16>) -> vector<32xi16>
  %two = func.call @on_diagonal(%q1, %second, %first) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %three = func.call @on_diagonal(%q2, %third, %two) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %all = func.call @on_diagonal(%q3, %fourth, %three) : (i32, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
  %excess = arith.subi %all, %least : vector<32xi16>
  return %excess : vector<32xi16>
}

// Pushes both parts of a square, and returns the high one. A tie goes to the odd mantissa, so none
// rounds up to 128. The high part is pushed from an accumulator too, since the two kinds of push
// cannot alternate without a wait.
func.func private @split_square(%values: memref<?xbf16>, %at: index, %identity: vector<72xi8>, %parts: memref<?xi8>) -> vector<72xi8> {
  %mode = arith.constant 780 : i32
  %narrow = vector.load %values[%at] : memref<?xbf16>, vector<64xbf16>
  %wide = arith.extf %narrow : vector<64xbf16> to vector<64xf32>
  %high = "aie.to_bfp"(%wide) {rounding = 13} : (vector<64xf32>) -> vector<72xi8>
  %rounded = "aie.mul"(%high, %identity, %mode) : (vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  "aie.push"(%rounded, %parts) {rounding = 13} : (vector<64xf32>, memref<?xi8>) -> ()
  %rest = "aie.msc"(%wide, %high, %identity, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  "aie.push"(%rest, %parts) {rounding = 13} : (vector<64xf32>, memref<?xi8>) -> ()
  return %high : vector<72xi8>
}

// Splits %strips of 16 rows of 64 terms, which are %pitch elements apart. Returns 0 only if every
// row's sum of squares is from 2^-100 to 2^90, which shows that none is extreme.
func.func private @split_strips(%from: i32, %to: i32, %strips: index, %pitch: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %mode = arith.constant 780 : i32
  %diagonal = arith.constant 0x88882222 : i32
  %no_excess = arith.constant dense<0> : vector<32xi16>
  %range = arith.constant dense<0x5f00> : vector<32xi16>
  %values = "aie.buffer"(%from) {bank = 3} : (i32) -> memref<?xbf16>
  %parts = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xi8>
  %identity = func.call @identity_square() : () -> vector<72xi8>
  "aie.start_pushes"(%parts) : (memref<?xi8>) -> ()
  %largest = scf.for %strip = %c0 to %strips step %c1 iter_args(%so_far = %no_excess) -> vector<32xi16> {
    %top = arith.muli %strip, %pitch : index
    %middle = arith.addi %top, %c512 : index
    %first_upper = func.call @split_square(%values, %top, %identity, %parts) : (memref<?xbf16>, index, vector<72xi8>, memref<?xi8>) -> vector<72xi8>
    %upper_start = "aie.mul"(%first_upper, %first_upper, %mode) : (vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
    %first_lower = func.call @split_square(%values, %middle, %identity, %parts) : (memref<?xbf16>, index, vector<72xi8>, memref<?xi8>) -> vector<72xi8>
    %lower_start = "aie.mul"(%first_lower, %first_lower, %mode) : (vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
    %norms:2 = scf.for %k = %c64 to %c512 step %c64 iter_args(%upper_norms = %upper_start, %lower_norms = %lower_start)
        -> (vector<64xf32>, vector<64xf32>) {
      %upper_at = arith.addi %top, %k : index
      %lower_at = arith.addi %middle, %k : index
      %upper = func.call @split_square(%values, %upper_at, %identity, %parts) : (memref<?xbf16>, index, vector<72xi8>, memref<?xi8>) -> vector<72xi8>
      %next_upper = "aie.mac"(%upper_norms, %upper, %upper, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      %lower = func.call @split_square(%values, %lower_at, %identity, %parts) : (memref<?xbf16>, index, vector<72xi8>, memref<?xi8>) -> vector<72xi8>
      %next_lower = "aie.mac"(%lower_norms, %lower, %lower, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      %odd = arith.andi %k, %c64 : index
      %is_full = arith.cmpi ne, %odd, %c0 : index
      scf.if %is_full {
        "aie.flush"(%parts) : (memref<?xi8>) -> ()
      }
      scf.yield %next_upper, %next_lower : vector<64xf32>, vector<64xf32>
    } {unroll}
    %upper_excess = func.call @diagonal_excess(%norms#0) : (vector<64xf32>) -> vector<32xi16>
    %lower_excess = func.call @diagonal_excess(%norms#1) : (vector<64xf32>) -> vector<32xi16>
    %either = arith.maxui %upper_excess, %lower_excess : vector<32xi16>
    %larger = arith.maxui %so_far, %either : vector<32xi16>
    scf.yield %larger : vector<32xi16>
  } {min_trips = 2, interval = 58}
  %outside = arith.cmpi uge, %largest, %range : vector<32xi16>
  %word = vector.bitcast %outside : vector<32xi1> to vector<1xi32>
  %lanes = vector.extract %word[0] : i32 from vector<1xi32>
  %doubts = arith.andi %lanes, %diagonal : i32
  return %doubts : i32
}

// The products of two squares' parts, all but the two low ones'.
func.func private @add_parts(%sums: vector<64xf32>, %a_high: vector<72xi8>, %a_low: vector<72xi8>,
    %b_high: vector<72xi8>, %b_low: vector<72xi8>) -> vector<64xf32> {
  %mode = arith.constant 780 : i32
  %first = "aie.mac"(%sums, %a_high, %b_high, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  %second = "aie.mac"(%first, %a_high, %b_low, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  %third = "aie.mac"(%second, %a_low, %b_high, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  return %third : vector<64xf32>
}

// Adds the product of the parts of A[%rows][64] and B[64][64] to the sums from row %first_row on. Both
// are multiples of 16. A whole block is one trip, so its four squares can change over one at a time.
func.func private @multiply_parts(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %strip_bytes = arith.constant 2304 : i32
  %distance = arith.constant #BANK
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  // Each block finds the next one's addresses, so that the first can start at once.
  %end:4 = scf.for %i = %zero to %blocks step %one
      iter_args(%sums_address = %start, %way = %distance, %a_strip = %a_address, %b_strip = %b_address) -> (i32, i32, i32, i32) : i32 {
    %sums = "aie.buffer"(%sums_address) {bank = 0} : (i32) -> memref<?xf32>
    %results = "aie.buffer"(%sums_address) {bank = 1} : (i32) -> memref<?xf32>
    %a = "aie.buffer"(%a_strip) {bank = 2} : (i32) -> memref<?xi8>
    %b = "aie.buffer"(%b_strip) {bank = 2} : (i32) -> memref<?xi8>
    "aie.start_pops"(%a) {fifo = 0} : (memref<?xi8>) -> ()
    "aie.start_pops"(%b) {fifo = 1} : (memref<?xi8>) -> ()
    %in0 = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
    %in1 = vector.load %sums[%c64] : memref<?xf32>, vector<64xf32>
    %in2 = vector.load %sums[%c128] : memref<?xf32>, vector<64xf32>
    %in3 = vector.load %sums[%c192] : memref<?xf32>, vector<64xf32>
    %out:4 = scf.for %k = %c0 to %c8 step %c1 iter_args(%s0 = %in0, %s1 = %in1, %s2 = %in2, %s3 = %in3)
        -> (vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>) {
      %odd = arith.andi %k, %c1 : index
      %is_empty = arith.cmpi eq, %odd, %c0 : index
      scf.if %is_empty {
        "aie.fill"(%a) {fifo = 0} : (memref<?xi8>) -> ()
        "aie.fill"(%b) {fifo = 1} : (memref<?xi8>) -> ()
      }
      %upper_high = "aie.pop"(%a) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
      %left_high = "aie.pop"(%b) {fifo = 1} : (memref<?xi8>) -> vector<72xi8>
      %left_low = "aie.pop"(%b) {fifo = 1} : (memref<?xi8>) -> vector<72xi8>
      %upper_low = "aie.pop"(%a) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
      %t0 = func.call @add_parts(%s0, %upper_high, %upper_low, %left_high, %left_low)
          : (vector<64xf32>, vector<72xi8>, vector<72xi8>, vector<72xi8>, vector<72xi8>) -> vector<64xf32>
      %right_high = "aie.pop"(%b) {fifo = 1} : (memref<?xi8>) -> vector<72xi8>
      %right_low = "aie.pop"(%b) {fifo = 1} : (memref<?xi8>) -> vector<72xi8>
      %t1 = func.call @add_parts(%s1, %upper_high, %upper_low, %right_high, %right_low)
          : (vector<64xf32>, vector<72xi8>, vector<72xi8>, vector<72xi8>, vector<72xi8>) -> vector<64xf32>
      %lower_high = "aie.pop"(%a) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
      %lower_low = "aie.pop"(%a) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
      %t2 = func.call @add_parts(%s2, %lower_high, %lower_low, %left_high, %left_low)
          : (vector<64xf32>, vector<72xi8>, vector<72xi8>, vector<72xi8>, vector<72xi8>) -> vector<64xf32>
      %t3 = func.call @add_parts(%s3, %lower_high, %lower_low, %right_high, %right_low)
          : (vector<64xf32>, vector<72xi8>, vector<72xi8>, vector<72xi8>, vector<72xi8>) -> vector<64xf32>
      scf.yield %t0, %t1, %t2, %t3 : vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>
    } {unroll}
    vector.store %out#0, %results[%c0] : memref<?xf32>, vector<64xf32>
    vector.store %out#1, %results[%c64] : memref<?xf32>, vector<64xf32>
    vector.store %out#2, %results[%c128] : memref<?xf32>, vector<64xf32>
    vector.store %out#3, %results[%c192] : memref<?xf32>, vector<64xf32>
    %next:2 = func.call @next_of_blocks(%sums_address, %way) : (i32, i32) -> (i32, i32)
    %following = arith.addi %i, %one : i32
    %down = arith.shrui %following, %two : i32
    %across = arith.andi %following, %three : i32
    %a_offset = arith.muli %down, %strip_bytes : i32
    %b_offset = arith.muli %across, %strip_bytes : i32
    %next_a = arith.addi %a_address, %a_offset : i32
    %next_b = arith.addi %b_address, %b_offset : i32
    scf.yield %next#0, %next#1, %next_a, %next_b : i32, i32, i32, i32
  } {min_trips = 4, interval = 96}
  return
}

// The same for 16, 32 or 64 rows. A lone strip is split twice, which spares the loop a short form.
func.func private @split_rows(%from: i32, %to: i32, %rows: i32) -> i32 attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %c1024 = arith.constant 1024 : index
  %count = arith.index_cast %rows : i32 to index
  %own = arith.shrui %count, %c4 : index
  %strips = arith.maxsi %own, %c2 : index
  %is_lone = arith.cmpi eq, %count, %c16 : index
  %pitch = arith.select %is_lone, %c0, %c1024 : index
  %doubts = func.call @split_strips(%from, %to, %strips, %pitch) : (i32, i32, index, index) -> i32
  return %doubts : i32
}

// Waits for the one slot of a pipe, and leaves its BF16 values at %values.
func.func private @open_values(%pipe: i32, %format: i32, %slot: i32, %values: i32, %rows: i32, %is_odd: i1, %shifts: i32) {
  %message = func.call @open_rows(%pipe, %slot, %format, %is_odd, %rows, %shifts) : (i32, i32, i32, i1, i32, i32) -> i32
  %same = func.call @values_of(%message, %format, %is_odd, %shifts, %values, %rows) : (i32, i32, i1, i32, i32, i32) -> i32
  return
}

// Settles the doubts about rows that have been split, and returns all ones if any is extreme. If their
// first %repeated terms, a multiple of 8, do not count, it splits them again without those.
func.func private @settle_rows(%values: i32, %parts: i32, %marks: i32, %rows: i32, %repeated: i32) -> i32 attributes {no_inline} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %eight = arith.constant 8 : i32
  %repeats = arith.cmpi ne, %repeated, %zero : i32
  %doubts = scf.if %repeats -> i32 {
    %squares = arith.shrui %repeated, %three : i32
    scf.for %row = %zero to %rows step %eight : i32 {
      %end = arith.addi %row, %squares : i32
      func.call @clear_terms(%values, %row, %end) : (i32, i32, i32) -> ()
    } {min_trips = 1}
    %again = func.call @split_rows(%values, %parts, %rows) : (i32, i32, i32) -> i32
    scf.yield %again : i32
  } else {
    scf.yield %one : i32
  }
  %is_doubtful = arith.cmpi ne, %doubts, %zero : i32
  %extreme = scf.if %is_doubtful -> i32 {
    %found = func.call @set_extremes_aside(%values, %parts, %marks, %rows) : (i32, i32, i32, i32) -> i32
    scf.yield %found : i32
  } else {
    scf.yield %doubts : i32
  }
  return %extreme : i32
}

func.func private @extremes_of(%doubts: i32, %values: i32, %parts: i32, %marks: i32, %rows: i32, %repeated: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %unsettled = arith.ori %doubts, %repeated : i32
  %is_unsettled = arith.cmpi ne, %unsettled, %zero : i32
  %extreme = scf.if %is_unsettled -> i32 {
    %found = func.call @settle_rows(%values, %parts, %marks, %rows, %repeated) : (i32, i32, i32, i32, i32) -> i32
    scf.yield %found : i32
  } else {
    scf.yield %unsettled : i32
  }
  return %extreme : i32
}

// One tile of %rows, which is a multiple of 16. The last step starts with %repeated terms that the step
// before has summed. If A's rows are odd, %args has their shifts, and those of the last step. The compiler
// gives the parameters after that as constants: for each operand its format, its slot and its BF16 values.
//
// Each pipe has one slot. B's stays open until all of the step's A has been seen, as an extreme row
// needs B's values. It then refills during one multiplication and one splitting of A.
func.func private @parts_product(%steps: i32, %rows: i32, %repeated: i32, %args: memref<?xi32>, %a_is_odd: i1,
    %a_format: i32, %a_slot: i32, %a_values: i32, %b_format: i32, %b_slot: i32, %b_values: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %message_rows = arith.constant 32 : i32
  %columns = arith.constant 64 : i32
  %never = arith.constant false
  %distance = arith.constant #BANK
  %column_pipe = arith.constant #COLUMN_PIPE
  %row_pipe = arith.constant #ROW_PIPE
  %a_parts = arith.constant #A_PARTS
  %b_parts = arith.constant #B_PARTS
  %a_marks = arith.constant #A_MARKS
  %b_marks = arith.constant #B_MARKS
  func.call @clear_sums(%rows, %distance) : (i32, i32) -> ()
  %none = scf.while (%remaining = %steps) : (i32) -> i32 {
    %is_last = arith.cmpi eq, %remaining, %one : i32
    %dropped = arith.select %is_last, %repeated, %zero : i32
    %skipped = arith.select %a_is_odd, %zero, %dropped : i32
    %shifts_at = arith.select %is_last, %one, %zero : i32
    %done:3 = scf.while (%row = %zero, %left = %rows, %b_before = %zero) : (i32, i32, i32) -> (i32, i32, i32) {
      %count = arith.minsi %left, %message_rows : i32
      scf.if %a_is_odd {
        %shifts = func.call @word_of(%args, %shifts_at) : (memref<?xi32>, i32) -> i32
        func.call @open_values(%row_pipe, %a_format, %a_slot, %a_values, %count, %a_is_odd, %shifts) : (i32, i32, i32, i32, i32, i1, i32) -> ()
        func.call @square_terms_across(%a_values, %count, %dropped) : (i32, i32, i32) -> ()
      } else {
        func.call @open_values(%row_pipe, %a_format, %a_slot, %a_values, %count, %never, %zero) : (i32, i32, i32, i32, i32, i1, i32) -> ()
      }
      %a_doubts = func.call @split_rows(%a_values, %a_parts, %count) : (i32, i32, i32) -> i32
      %is_first = arith.cmpi eq, %row, %zero : i32
      %b_extreme = scf.if %is_first -> i32 {
        func.call @open_values(%column_pipe, %b_format, %b_slot, %b_values, %columns, %never, %zero) : (i32, i32, i32, i32, i32, i1, i32) -> ()
        %b_doubts = func.call @split_rows(%b_values, %b_parts, %columns) : (i32, i32, i32) -> i32
        %found = func.call @extremes_of(%b_doubts, %b_values, %b_parts, %b_marks, %columns, %skipped)
            : (i32, i32, i32, i32, i32, i32) -> i32
        scf.yield %found : i32
      } else {
        scf.yield %b_before : i32
      }
      %unusual = arith.ori %b_extreme, %skipped : i32
      %anything = arith.ori %unusual, %a_doubts : i32
      %is_unusual = arith.cmpi ne, %anything, %zero : i32
      scf.if %is_unusual {
        %a_extreme = func.call @extremes_of(%a_doubts, %a_values, %a_parts, %a_marks, %count, %skipped)
            : (i32, i32, i32, i32, i32, i32) -> i32
        %either = arith.ori %a_extreme, %b_extreme : i32
        %any = arith.cmpi ne, %either, %zero : i32
        scf.if %any {
          func.call @multiply_extremes(%a_values, %b_values, %row, %count, %a_extreme, %b_extreme) : (i32, i32, i32, i32, i32, i32) -> ()
        }
      }
      %next = arith.addi %row, %count : i32
      %rest = arith.subi %left, %count : i32
      %more = arith.cmpi ne, %rest, %zero : i32
      // Adding 0 to the lock is quicker than a branch.
      %closed = arith.select %more, %zero, %one : i32
      func.call @close_messages(%column_pipe, %closed) : (i32, i32) -> ()
      func.call @close_message(%row_pipe) : (i32) -> ()
      func.call @multiply_parts(%a_parts, %b_parts, %row, %count) : (i32, i32, i32, i32) -> ()
      scf.condition(%more) %next, %rest, %b_extreme : i32, i32, i32
    } do {
    ^bb0(%row: i32, %left: i32, %b_extreme: i32):
      scf.yield %row, %left, %b_extreme : i32, i32, i32
    }
    %fewer = arith.subi %remaining, %one : i32
    %goes_on = arith.cmpi ne, %fewer, %zero : i32
    scf.condition(%goes_on) %fewer : i32
  } do {
  ^bb0(%remaining: i32):
    scf.yield %remaining : i32
  }
  return
}
