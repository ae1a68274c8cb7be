// Products of one row. Each sum adds its terms in ascending order, as a tile's does.
//
// Under the standard rings, a core's row pipe brings what its column is fed, and the other way round.

// Adds 64 terms of a row, times B[64][64], to 64 sums.
func.func private @multiply_row(%terms: i32, %b_address: i32, %sums_address: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %b = "aie.buffer"(%b_address) {bank = 2} : (i32) -> memref<?xbf16>
  %sums = "aie.buffer"(%sums_address) : (i32) -> memref<?xf32>
  %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
  %after = scf.for %row = %c0 to %c64 step %c1 iter_args(%so_far = %before) -> vector<64xf32> {
    %at = arith.muli %row, %c64 : index
    %weights = vector.load %b[%at] : memref<?xbf16>, vector<64xbf16>
    %more = func.call @add_term(%so_far, %terms, %row, %weights) : (vector<64xf32>, i32, index, vector<64xbf16>) -> vector<64xf32>
    scf.yield %more : vector<64xf32>
  } {unroll = 2}
  vector.store %after, %sums[%c0] : memref<?xf32>, vector<64xf32>
  return
}

// The same for FP8, unless a code is an infinity or a NaN. Returns whether one is.
func.func private @multiply_finite_fp8(%terms: i32, %from: i32, %sums: memref<?xf32>, %kind: i32) -> i1 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %no_codes = arith.constant dense<0> : vector<64xi8>
  %codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %top_codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
  %after, %largest = scf.for %row = %c0 to %c64 step %c1 iter_args(%so_far = %before, %large = %no_codes) -> (vector<64xf32>, vector<64xi8>) {
    %at = arith.muli %row, %c64 : index
    %code = vector.load %codes[%at] : memref<?xi8>, vector<64xi8>
    %top_code = vector.load %top_codes[%at] : memref<?xi8>, vector<64xi8>
    %bits, %larger = func.call @widen_codes(%code, %top_code, %large, %kind)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi16>, vector<64xi8>)
    %weights = vector.bitcast %bits : vector<64xi16> to vector<64xbf16>
    %more = func.call @add_term(%so_far, %terms, %row, %weights) : (vector<64xf32>, i32, index, vector<64xbf16>) -> vector<64xf32>
    scf.yield %more, %larger : vector<64xf32>, vector<64xi8>
  }
  %any_special = func.call @has_specials(%largest, %kind) : (vector<64xi8>, i32) -> i1
  scf.if %any_special {
  } else {
    vector.store %after, %sums[%c0] : memref<?xf32>, vector<64xf32>
  }
  return %any_special : i1
}

// The same for a step of packed weights, which is widened to %wide. If one pass finishes its values, they are
// multiplied on the way instead, which hides each sum's wait for the last.
func.func private @multiply_step(%terms: i32, %arrival: i32, %wide: i32, %sums_address: i32, %format: i32, %one_pass: i1) {
  %c0 = arith.constant 0 : index
  %integers = arith.constant 3 : i32
  %yes = arith.constant true
  %no = arith.constant false
  %sums = "aie.buffer"(%sums_address) : (i32) -> memref<?xf32>
  %kind = arith.andi %format, %integers : i32
  %is_integer = arith.cmpi eq, %kind, %integers : i32
  %is_left = scf.if %one_pass -> i1 {
    %failed = scf.if %is_integer -> i1 {
      %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
      %after = func.call @widen_step(%arrival, %terms, %format, %before, %yes) : (i32, i32, i32, vector<64xf32>, i1) -> vector<64xf32>
      vector.store %after, %sums[%c0] : memref<?xf32>, vector<64xf32>
      scf.yield %no : i1
    } else {
      %any_special = func.call @multiply_finite_fp8(%terms, %arrival, %sums, %kind) : (i32, i32, memref<?xf32>, i32) -> i1
      scf.yield %any_special : i1
    }
    scf.yield %failed : i1
  } else {
    scf.yield %yes : i1
  }
  scf.if %is_left {
    func.call @widen_weights(%arrival, %wide, %format) : (i32, i32, i32) -> ()
    func.call @multiply_row(%terms, %wide, %sums_address) : (i32, i32, i32) -> ()
  }
  return
}

// Adds %steps of a row times a panel of packed weights to the sums. Each step has %bytes, which come by %pipe,
// and the column's pipe has others' %before and %after them. The compiler gives the last four as constants.
func.func private @row_product(%first: i32, %steps: i32, %sums: i32, %before: i32, %after: i32, %pipe: i32, %wide: i32,
    %bytes: i32, %format: i32, %arrival_offset: i32, %passes: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %step_bytes = arith.constant 128 : i32
  %shared = arith.constant #ROW_PIPE
  %arrival = arith.addi %wide, %arrival_offset : i32
  %one_pass = arith.cmpi eq, %passes, %one : i32
  %end = scf.for %step = %zero to %steps step %one iter_args(%a = %first) -> i32 : i32 {
    func.call @pass_bytes(%shared, %zero, %before) : (i32, i32, i32) -> ()
    func.call @pass_bytes(%pipe, %arrival, %bytes) : (i32, i32, i32) -> ()
    func.call @pass_bytes(%shared, %zero, %after) : (i32, i32, i32) -> ()
    func.call @multiply_step(%a, %arrival, %wide, %sums, %format, %one_pass) : (i32, i32, i32, i32, i32, i1) -> ()
    %next = arith.addi %a, %step_bytes : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}

// Transposes 64 x 64 BF16 values to %spare. Each of three passes interleaves the four quarters.
func.func private @transpose_step(%matrix: i32, %spare: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %quarter = arith.constant 2048 : index
  %mode = arith.constant 18 : i32
  %last:2 = scf.for %pass = %c0 to %c3 step %c1 iter_args(%from = %matrix, %to = %spare) -> (i32, i32) {
    %source = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
    %target = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xi8>
    scf.for %at = %c0 to %quarter step %c64 {
      %v:4 = func.call @load_four(%source, %at, %quarter) : (memref<?xi8>, index, index) -> (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>)
      %place = arith.muli %at, %c4 : index
      func.call @store_interleaved(%v#0, %v#1, %v#2, %v#3, %mode, %target, %place, %c64)
          : (vector<64xi8>, vector<64xi8>, vector<64xi8>, vector<64xi8>, i32, memref<?xi8>, index, index) -> ()
    }
    scf.yield %to, %from : i32, i32
  }
  return
}

// Takes the blocks of 64 keys, or of values, up to the one that has the %position, and %most at most. For keys,
// it adds the query at %first times each block to that block's sums. For values, which have no %spare, each
// block has its own terms. Without an %arrival it only passes over them.
func.func private @attend(%first: i32, %first_sums: i32, %position: memref<?xi32>, %most: i32, %arrival: i32, %spare: i32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %six = arith.constant 6 : i32
  %term_bytes = arith.constant 128 : i32
  %sum_bytes = arith.constant 256 : i32
  %block_bytes = arith.constant 8192 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %index = memref.load %position[%c0] : memref<?xi32>
  %last = arith.shrui %index, %six : i32
  %needed = arith.addi %last, %one : i32
  %blocks = arith.minui %needed, %most : i32
  %is_idle = arith.cmpi eq, %arrival, %zero : i32
  %has_keys = arith.cmpi ne, %spare, %zero : i32
  %term_step = arith.select %has_keys, %zero, %term_bytes : i32
  %sum_step = arith.select %has_keys, %sum_bytes, %zero : i32
  %b = arith.select %has_keys, %spare, %arrival : i32
  %end:2 = scf.for %block = %zero to %blocks step %one iter_args(%a = %first, %sums = %first_sums) -> (i32, i32) : i32 {
    func.call @pass_bytes(%pipe, %arrival, %block_bytes) : (i32, i32, i32) -> ()
    scf.if %is_idle {
    } else {
      scf.if %has_keys {
        func.call @transpose_step(%arrival, %spare) : (i32, i32) -> ()
      }
      func.call @multiply_row(%a, %b, %sums) : (i32, i32, i32) -> ()
    }
    %next_a = arith.addi %a, %term_step : i32
    %next_sums = arith.addi %sums, %sum_step : i32
    scf.yield %next_a, %next_sums : i32, i32
  } {min_trips = 1}
  return
}

// @attend for any sizes, and slower. It takes keys or values of %length elements, 64 at most, in parts of
// 2^%shift up to the part that has the %position, and %most of them at most. Each block comes to %staging first.
func.func private @attend_ragged(%first: i32, %first_sums: i32, %position: memref<?xi32>, %most: i32, %arrival: i32, %spare: i32,
    %staging: i32, %shift: i32, %length: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %side = arith.constant 64 : i32
  %term_bytes = arith.constant 128 : i32
  %sum_bytes = arith.constant 256 : i32
  %pipe = arith.constant #COLUMN_PIPE
  %index = memref.load %position[%c0] : memref<?xi32>
  %last = arith.shrui %index, %shift : i32
  %parts = arith.addi %last, %one : i32
  %needed = arith.shli %parts, %shift : i32
  %keys = arith.minui %needed, %most : i32
  %bytes = arith.addi %length, %length : i32
  %c31 = arith.constant 31 : i32
  %whole_runs = arith.constant -32 : i32
  %beyond = arith.addi %bytes, %c31 : i32
  %filled = arith.andi %beyond, %whole_runs : i32
  %is_idle = arith.cmpi eq, %arrival, %zero : i32
  %has_keys = arith.cmpi ne, %spare, %zero : i32
  %term_step = arith.select %has_keys, %zero, %term_bytes : i32
  %sum_step = arith.select %has_keys, %sum_bytes, %zero : i32
  %b_address = arith.select %has_keys, %spare, %arrival : i32
  %end:2 = scf.for %key = %zero to %keys step %side iter_args(%a = %first, %sums_address = %first_sums) -> (i32, i32) : i32 {
    %left = arith.subi %keys, %key : i32
    %rows = arith.minui %left, %side : i32
    %all = arith.muli %rows, %bytes : i32
    scf.if %is_idle {
      func.call @pass_bytes(%pipe, %zero, %all) : (i32, i32, i32) -> ()
    } else {
      func.call @take_bytes(%pipe, %staging, %all) : (i32, i32, i32) -> ()
      func.call @spread(%arrival, %staging, %bytes, %filled, %rows, %term_bytes, %bytes, %one, %zero, %zero)
          : (i32, i32, i32, i32, i32, i32, i32, i32, i32, i32) -> ()
      scf.if %has_keys {
        func.call @transpose_step(%arrival, %spare) : (i32, i32) -> ()
      }
      // The rest of the block is garbage, which reaches only lanes that nothing reads.
      %count = arith.select %has_keys, %length, %rows : i32
      %terms = arith.index_cast %count : i32 to index
      %b = "aie.buffer"(%b_address) {bank = 2} : (i32) -> memref<?xbf16>
      %sums = "aie.buffer"(%sums_address) : (i32) -> memref<?xf32>
      %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
      %after = scf.for %row = %c0 to %terms step %c1 iter_args(%so_far = %before) -> vector<64xf32> {
        %at = arith.muli %row, %c64 : index
        %weights = vector.load %b[%at] : memref<?xbf16>, vector<64xbf16>
        %more = func.call @add_term(%so_far, %a, %row, %weights) : (vector<64xf32>, i32, index, vector<64xbf16>) -> vector<64xf32>
        scf.yield %more : vector<64xf32>
      } {min_trips = 1}
      vector.store %after, %sums[%c0] : memref<?xf32>, vector<64xf32>
    }
    %next_a = arith.addi %a, %term_step : i32
    %next_sums = arith.addi %sums_address, %sum_step : i32
    scf.yield %next_a, %next_sums : i32, i32
  } {min_trips = 1}
  return
}
