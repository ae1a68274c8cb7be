// Products of one row. Each sum adds its terms in ascending order, as a tile's does.
//
// Under the standard rings, a core's row pipe brings what its column is fed, and the other way round.

// Adds 64 terms of a row, times B[64][64], to 64 sums.
func.func private @multiply_row(%a_address: i32, %b_address: i32, %sums_address: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %mode = arith.constant 60 : i32
  %a = "aie.buffer"(%a_address) {bank = 2} : (i32) -> memref<?xbf16>
  %b = "aie.buffer"(%b_address) {bank = 2} : (i32) -> memref<?xbf16>
  %sums = "aie.buffer"(%sums_address) : (i32) -> memref<?xf32>
  %before = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
  %after = scf.for %term = %c0 to %c64 step %c1 iter_args(%so_far = %before) -> vector<64xf32> {
    %number = memref.load %a[%term] : memref<?xbf16>
    %numbers = vector.broadcast %number : bf16 to vector<64xbf16>
    %at = arith.muli %term, %c64 : index
    %row = vector.load %b[%at] : memref<?xbf16>, vector<64xbf16>
    %more = "aie.mac"(%so_far, %numbers, %row, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    scf.yield %more : vector<64xf32>
  } {unroll = 2}
  vector.store %after, %sums[%c0] : memref<?xf32>, vector<64xf32>
  return
}

// Adds %steps of a row times a panel of packed weights to the sums. Each step has %bytes, which go to
// %arrival, and lies between those for other cores. The compiler gives the last two as constants.
func.func private @row_product(%first: i32, %steps: i32, %sums: i32, %before: i32, %after: i32, %arrival: i32, %wide: i32,
    %bytes: i32, %format: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %step_bytes = arith.constant 128 : i32
  %pipe = arith.constant #ROW_PIPE
  %end = scf.for %step = %zero to %steps step %one iter_args(%a = %first) -> i32 : i32 {
    func.call @pass_bytes(%pipe, %zero, %before) : (i32, i32, i32) -> ()
    func.call @pass_bytes(%pipe, %arrival, %bytes) : (i32, i32, i32) -> ()
    func.call @pass_bytes(%pipe, %zero, %after) : (i32, i32, i32) -> ()
    func.call @widen_weights(%arrival, %wide, %format) : (i32, i32, i32) -> ()
    func.call @multiply_row(%a, %wide, %sums) : (i32, i32, i32) -> ()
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
