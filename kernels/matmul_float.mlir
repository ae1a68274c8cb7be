// Floating-point products: a core's tile of up to 128 x 64 FP32 sums, 64 steps of the sum at a time.
//
// Every sum adds its products one by one in ascending order, whatever the tiling.
// The sums lie in blocks of 4 rows. Consecutive blocks are in different banks, so that loading one
// overlaps with storing the other.

// The odd blocks start %distance bytes after the even ones.
func.func private @block_of_sums(%block: i32, %distance: i32) -> i32 {
  %sums = arith.constant #SUMS
  %one = arith.constant 1 : i32
  %block_shift = arith.constant 10 : i32
  %half = arith.andi %block, %one : i32
  %place = arith.shrui %block, %one : i32
  %half_offset = arith.muli %half, %distance : i32
  %offset = arith.shli %place, %block_shift : i32
  %in_half = arith.addi %sums, %offset : i32
  %address = arith.addi %in_half, %half_offset : i32
  return %address : i32
}

// Where the block of row %first_row is, which is a multiple of 8.
func.func private @first_of_blocks(%first_row: i32) -> i32 {
  %sums = arith.constant #SUMS
  %row_shift = arith.constant 7 : i32
  %offset = arith.shli %first_row, %row_shift : i32
  %address = arith.addi %sums, %offset : i32
  return %address : i32
}

// The same for the next block, in one step: its loads wait for this.
func.func private @next_of_blocks(%address: i32, %way: i32) -> (i32, i32) {
  %block_bytes = arith.constant 1024 : i32
  %next = arith.addi %address, %way : i32
  %way_back = arith.subi %block_bytes, %way : i32
  return %next, %way_back : i32, i32
}

// A `prefetch` loop also starts the block after the last. This keeps its loads of A inside the message.
func.func private @within_blocks(%i: i32, %blocks: i32) -> i32 {
  %one = arith.constant 1 : i32
  %last = arith.subi %blocks, %one : i32
  %within = arith.minsi %i, %last : i32
  return %within : i32
}

// Zeroes the sums of a multiple of 8 rows, from the even block at %even_address on.
func.func private @clear_blocks(%even_address: i32, %rows: i32, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %row_bytes_in_bank = arith.constant 128 : i32
  %zeros = arith.constant dense<0> : vector<64xi8>
  %odd_address = arith.addi %even_address, %distance : i32
  %even = "aie.buffer"(%even_address) : (i32) -> memref<?xi8>
  %odd = "aie.buffer"(%odd_address) : (i32) -> memref<?xi8>
  %bytes = arith.muli %rows, %row_bytes_in_bank : i32
  %end = arith.index_cast %bytes : i32 to index
  scf.for %i = %c0 to %end step %c64 {
    vector.store %zeros, %even[%i] : memref<?xi8>, vector<64xi8>
    vector.store %zeros, %odd[%i] : memref<?xi8>, vector<64xi8>
  } {unroll = 4, min_trips = 16}
  return
}

// Zeroes the first sums so, and has the next reading of sums start there.
func.func private @clear_sums(%rows: i32, %distance: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %sums = arith.constant #SUMS
  %cursor_address = arith.constant #SUMS_CURSOR
  %first = arith.constant 0 : i32
  %cursor = "aie.buffer"(%cursor_address) : (i32) -> memref<?xi32>
  memref.store %first, %cursor[%c0] : memref<?xi32>
  func.call @clear_blocks(%sums, %rows, %distance) : (i32, i32, i32) -> ()
  return
}

// Divides FP32 sums by 2^24. One that would be subnormal becomes 0.
func.func private @lower_sums(%rows: i32, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %row_words_in_bank = arith.constant 32 : i32
  %zeros = arith.constant dense<0> : vector<16xi32>
  %magnitude_bits = arith.constant dense<0x7fffffff> : vector<16xi32>
  %binades = arith.constant dense<0x0c000000> : vector<16xi32>
  %least = arith.constant dense<0x0c800000> : vector<16xi32>
  %words = arith.muli %rows, %row_words_in_bank : i32
  %end = arith.index_cast %words : i32 to index
  scf.for %half = %zero to %two step %one : i32 {
    %address = func.call @block_of_sums(%half, %distance) : (i32, i32) -> i32
    %sums = "aie.buffer"(%address) : (i32) -> memref<?xi32>
    scf.for %i = %c0 to %end step %c16 {
      %sum = vector.load %sums[%i] : memref<?xi32>, vector<16xi32>
      %magnitude = arith.andi %sum, %magnitude_bits : vector<16xi32>
      %stays = arith.cmpi uge, %magnitude, %least : vector<16xi32>
      %lowered = arith.subi %sum, %binades : vector<16xi32>
      %result = arith.select %stays, %lowered, %zeros : vector<16xi1>, vector<16xi32>
      vector.store %result, %sums[%i] : memref<?xi32>, vector<16xi32>
    } {min_trips = 16}
  }
  return
}

// Returns the number of the next unread part of the sums, and counts %parts more as read.
func.func private @advance_in_sums(%parts: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %cursor_address = arith.constant #SUMS_CURSOR
  %cursor = "aie.buffer"(%cursor_address) : (i32) -> memref<?xi32>
  %first = memref.load %cursor[%c0] : memref<?xi32>
  %next = arith.addi %first, %parts : i32
  memref.store %next, %cursor[%c0] : memref<?xi32>
  return %first : i32
}

// Reads the next sums as dense rows.
// A %target of 0 is whole messages of the out pipe.
func.func private @read_float_sums(%target: i32, %rows: i32, %distance: i32) {
  %block_end = arith.constant 1024 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %block_bytes = arith.constant 1024 : i32
  %out_pipe = arith.constant #OUT_PIPE
  %blocks = arith.shrui %rows, %two : i32
  %first = func.call @advance_in_sums(%blocks) : (i32) -> i32
  %sending = arith.cmpi eq, %target, %zero : i32
  scf.for %i = %zero to %blocks step %one : i32 {
    %block = arith.addi %first, %i : i32
    %from = func.call @block_of_sums(%block, %distance) : (i32, i32) -> i32
    %offset = arith.muli %i, %block_bytes : i32
    %in_target = arith.addi %target, %offset : i32
    %to = scf.if %sending -> i32 {
      %slot = func.call @open_message(%out_pipe) : (i32) -> i32
      scf.yield %slot : i32
    } else {
      scf.yield %in_target : i32
    }
    func.call @copy_bulk(%from, %to, %block_end) : (i32, i32, index) -> ()
    scf.if %sending {
      func.call @close_message(%out_pipe) : (i32) -> ()
    }
  } {min_trips = 1}
  return
}

// 32 sums of each of two rows, as one accumulator.
func.func private @load_sums(%sums: memref<?xf32>, %at: index) -> vector<64xf32> {
  %c64 = arith.constant 64 : index
  %below = arith.addi %at, %c64 : index
  %upper = vector.load %sums[%at] : memref<?xf32>, vector<32xf32>
  %lower = vector.load %sums[%below] : memref<?xf32>, vector<32xf32>
  %both = "aie.concat"(%upper, %lower) : (vector<32xf32>, vector<32xf32>) -> vector<64xf32>
  return %both : vector<64xf32>
}

func.func private @store_sums(%both: vector<64xf32>, %sums: memref<?xf32>, %at: index) {
  %c64 = arith.constant 64 : index
  %below = arith.addi %at, %c64 : index
  %upper = "aie.part"(%both) {index = 0} : (vector<64xf32>) -> vector<32xf32>
  %lower = "aie.part"(%both) {index = 1} : (vector<64xf32>) -> vector<32xf32>
  vector.store %upper, %sums[%at] : memref<?xf32>, vector<32xf32>
  vector.store %lower, %sums[%below] : memref<?xf32>, vector<32xf32>
  return
}

// 8 lanes of each of two rows of A, in the halves of one register.
func.func private @load_two_rows(%a: memref<?xbf16>, %at: index) -> vector<32xbf16> {
  %c64 = arith.constant 64 : index
  %below = arith.addi %at, %c64 : index
  %upper = vector.load %a[%at] : memref<?xbf16>, vector<8xbf16>
  %lower = vector.load %a[%below] : memref<?xbf16>, vector<8xbf16>
  %low_half = "aie.grow"(%upper) : (vector<8xbf16>) -> vector<16xbf16>
  %high_half = "aie.grow"(%lower) : (vector<8xbf16>) -> vector<16xbf16>
  %both = "aie.concat"(%low_half, %high_half) : (vector<16xbf16>, vector<16xbf16>) -> vector<32xbf16>
  return %both : vector<32xbf16>
}

// One lane of each of those rows, each across half of an operand.
func.func private @spread_lanes(%rows: vector<32xbf16>, %k: index) -> vector<64xbf16> {
  %c16 = arith.constant 16 : index
  %below = arith.addi %k, %c16 : index
  %a = vector.extract %rows[%k] : bf16 from vector<32xbf16>
  %b = vector.extract %rows[%below] : bf16 from vector<32xbf16>
  %as = vector.broadcast %a : bf16 to vector<32xbf16>
  %bs = vector.broadcast %b : bf16 to vector<32xbf16>
  %both = "aie.concat"(%as, %bs) : (vector<32xbf16>, vector<32xbf16>) -> vector<64xbf16>
  return %both : vector<64xbf16>
}

// 32 columns of B in both halves of an operand. The move slot is full, so they are loaded twice.
func.func private @load_twice(%b: memref<?xbf16>, %again: memref<?xbf16>, %at: index) -> vector<64xbf16> {
  %first = vector.load %b[%at] : memref<?xbf16>, vector<32xbf16>
  %second = vector.load %again[%at] : memref<?xbf16>, vector<32xbf16>
  %both = "aie.concat"(%first, %second) : (vector<32xbf16>, vector<32xbf16>) -> vector<64xbf16>
  return %both : vector<64xbf16>
}

// A step, on sums whose halves are a bank apart.
func.func private @multiply_bf16(%a: i32, %b: i32, %first_row: i32, %rows: i32, %terms: i32) attributes {no_inline} {
  %depth = arith.index_cast %terms : i32 to index
  %distance = arith.constant #BANK
  func.call @multiply_terms(%a, %b, %first_row, %rows, %depth, %distance) : (i32, i32, i32, i32, index, i32) -> ()
  return
}

// Adds the first %depth terms of A[%rows][64] x B[64][64] to the sums from row %first_row on. Those are
// multiples of 8, 4 and 8, and the first two at least 32 and 8. Each term is 4 broadcasts, 4 loads and 4 multiplies of 64 lanes.
func.func private @multiply_terms(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32, %depth: index, %distance: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c160 = arith.constant 160 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %block_bytes = arith.constant 512 : i32
  %mode = arith.constant 60 : i32
  %b = "aie.buffer"(%b_address) {bank = 2} : (i32) -> memref<?xbf16>
  %b_again = "aie.buffer"(%b_address) {bank = 2} : (i32) -> memref<?xbf16>
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  %all_bytes = arith.muli %blocks, %block_bytes : i32
  %last_offset = arith.subi %all_bytes, %block_bytes : i32
  %last_block = arith.addi %a_address, %last_offset : i32
  %end:3 = scf.for %i = %zero to %blocks step %one iter_args(%sums_address = %start, %way = %distance, %a_block = %a_address)
      -> (i32, i32, i32) : i32 {
    %sums = "aie.buffer"(%sums_address) {bank = 0} : (i32) -> memref<?xf32>
    // Another label: these stores overlap the loads of the next block, which is in the other bank.
    %results = "aie.buffer"(%sums_address) {bank = 1} : (i32) -> memref<?xf32>
    %a = "aie.buffer"(%a_block) {bank = 3} : (i32) -> memref<?xbf16>
    // Found a block ahead, since the next one's first loads wait for it. It stays inside the message.
    %following = arith.addi %a_block, %block_bytes : i32
    %next_a = arith.minsi %following, %last_block : i32
    %in0 = func.call @load_sums(%sums, %c0) : (memref<?xf32>, index) -> vector<64xf32>
    %in1 = func.call @load_sums(%sums, %c32) : (memref<?xf32>, index) -> vector<64xf32>
    %in2 = func.call @load_sums(%sums, %c128) : (memref<?xf32>, index) -> vector<64xf32>
    %in3 = func.call @load_sums(%sums, %c160) : (memref<?xf32>, index) -> vector<64xf32>
    %out:4 = scf.for %first = %c0 to %depth step %c8 iter_args(%h0 = %in0, %h1 = %in1, %h2 = %in2, %h3 = %in3)
        -> (vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>) {
      %third_row = arith.addi %first, %c128 : index
      %upper_rows = func.call @load_two_rows(%a, %first) : (memref<?xbf16>, index) -> vector<32xbf16>
      %lower_rows = func.call @load_two_rows(%a, %third_row) : (memref<?xbf16>, index) -> vector<32xbf16>
      %after:4 = scf.for %lane = %c0 to %c8 step %c1 iter_args(%s0 = %h0, %s1 = %h1, %s2 = %h2, %s3 = %h3)
          -> (vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>) {
        %k = arith.addi %first, %lane : index
        %left_at = arith.muli %k, %c64 : index
        %right_at = arith.addi %left_at, %c32 : index
        %left = func.call @load_twice(%b, %b_again, %left_at) : (memref<?xbf16>, memref<?xbf16>, index) -> vector<64xbf16>
        %right = func.call @load_twice(%b, %b_again, %right_at) : (memref<?xbf16>, memref<?xbf16>, index) -> vector<64xbf16>
        %upper = func.call @spread_lanes(%upper_rows, %lane) : (vector<32xbf16>, index) -> vector<64xbf16>
        %lower = func.call @spread_lanes(%lower_rows, %lane) : (vector<32xbf16>, index) -> vector<64xbf16>
        %t0 = "aie.mac"(%s0, %upper, %left, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        %t1 = "aie.mac"(%s1, %upper, %right, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        %t2 = "aie.mac"(%s2, %lower, %left, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        %t3 = "aie.mac"(%s3, %lower, %right, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        scf.yield %t0, %t1, %t2, %t3 : vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>
      } {unroll}
      scf.yield %after#0, %after#1, %after#2, %after#3 : vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>
    } {min_trips = 4}
    func.call @store_sums(%out#0, %results, %c0) : (vector<64xf32>, memref<?xf32>, index) -> ()
    func.call @store_sums(%out#1, %results, %c32) : (vector<64xf32>, memref<?xf32>, index) -> ()
    func.call @store_sums(%out#2, %results, %c128) : (vector<64xf32>, memref<?xf32>, index) -> ()
    func.call @store_sums(%out#3, %results, %c160) : (vector<64xf32>, memref<?xf32>, index) -> ()
    %next:2 = func.call @next_of_blocks(%sums_address, %way) : (i32, i32) -> (i32, i32)
    scf.yield %next#0, %next#1, %next_a : i32, i32, i32
  } {min_trips = 2, prefetch}
  return
}
