// Reductions along BF16 rows, four rows at a time. Each row has 16 lanes of partial results, so one tree of shuffles
// finishes all four. Rows are %pitch bytes apart, and have %bytes that count, in whole vectors.

// The row that is %number after row %first.
func.func private @row_of_group(%from: i32, %pitch: i32, %rows: i32, %first: i32, %number: i32) -> memref<?xi8> {
  %wanted = arith.addi %first, %number : i32
  %exists = arith.cmpi ult, %wanted, %rows : i32
  %offset = arith.extui %exists : i1 to i32
  %own = arith.muli %number, %pitch : i32
  %past_first = arith.muli %offset, %own : i32
  %address = arith.addi %from, %past_first : i32
  %row = "aie.buffer"(%address) {bank = 0} : (i32) -> memref<?xi8>
  return %row : memref<?xi8>
}

// The four rows from %first, which is at %from. That one stands in for any past the last.
func.func private @group_of_rows(%from: i32, %pitch: i32, %rows: i32, %first: i32)
    -> (memref<?xi8>, memref<?xi8>, memref<?xi8>, memref<?xi8>) {
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %a = "aie.buffer"(%from) {bank = 0} : (i32) -> memref<?xi8>
  %b = func.call @row_of_group(%from, %pitch, %rows, %first, %one) : (i32, i32, i32, i32, i32) -> memref<?xi8>
  %c = func.call @row_of_group(%from, %pitch, %rows, %first, %two) : (i32, i32, i32, i32, i32) -> memref<?xi8>
  %d = func.call @row_of_group(%from, %pitch, %rows, %first, %three) : (i32, i32, i32, i32, i32) -> memref<?xi8>
  return %a, %b, %c, %d : memref<?xi8>, memref<?xi8>, memref<?xi8>, memref<?xi8>
}

// The first 16 elements of two rows' vectors side by side, and then the other 16.
func.func private @pair_of_rows(%a: memref<?xi8>, %b: memref<?xi8>, %at: index) -> (vector<32xbf16>, vector<32xbf16>) {
  %first_halves = arith.constant 10 : i32
  %second_halves = arith.constant 11 : i32
  %upper = vector.load %a[%at] : memref<?xi8>, vector<64xi8>
  %lower = vector.load %b[%at] : memref<?xi8>, vector<64xi8>
  %first = "aie.shuffle"(%upper, %lower, %first_halves) : (vector<64xi8>, vector<64xi8>, i32) -> vector<32xbf16>
  %second = "aie.shuffle"(%upper, %lower, %second_halves) : (vector<64xi8>, vector<64xi8>, i32) -> vector<32xbf16>
  return %first, %second : vector<32xbf16>, vector<32xbf16>
}

// The even lanes of two vectors, and the odd ones.
func.func private @neighbours_f32(%a: vector<16xf32>, %b: vector<16xf32>) -> (vector<16xf32>, vector<16xf32>) {
  %even_words = arith.constant 4 : i32
  %odd_words = arith.constant 5 : i32
  %even = "aie.shuffle"(%a, %b, %even_words) : (vector<16xf32>, vector<16xf32>, i32) -> vector<16xf32>
  %odd = "aie.shuffle"(%a, %b, %odd_words) : (vector<16xf32>, vector<16xf32>, i32) -> vector<16xf32>
  return %even, %odd : vector<16xf32>, vector<16xf32>
}

func.func private @add_neighbours(%a: vector<16xf32>, %b: vector<16xf32>) -> vector<16xf32> {
  %even, %odd = func.call @neighbours_f32(%a, %b) : (vector<16xf32>, vector<16xf32>) -> (vector<16xf32>, vector<16xf32>)
  %sums = arith.addf %even, %odd : vector<16xf32>
  return %sums : vector<16xf32>
}

// FP32 sums, in the order of @fold and @collapse.
func.func private @sum_rows_bf16(%out: memref<?xf32>, %from: i32, %rows: i32, %pitch: i32, %bytes: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %four = arith.constant 4 : i32
  %bf16_lanes = arith.constant 60 : i32
  %ones = arith.constant dense<1.0> : vector<64xbf16>
  %nothing = arith.constant dense<0.0> : vector<64xf32>
  %stride = arith.muli %pitch, %four : i32
  %end:2 = scf.for %first = %zero to %rows step %four iter_args(%address = %from, %place = %zero) -> (i32, i32) : i32 {
    %row:4 = func.call @group_of_rows(%address, %pitch, %rows, %place)
        : (i32, i32, i32, i32) -> (memref<?xi8>, memref<?xi8>, memref<?xi8>, memref<?xi8>)
    %sums = scf.for %i = %c0 to %bytes step %c64 iter_args(%partial = %nothing) -> vector<64xf32> {
      %upper:2 = func.call @pair_of_rows(%row#0, %row#1, %i)
          : (memref<?xi8>, memref<?xi8>, index) -> (vector<32xbf16>, vector<32xbf16>)
      %lower:2 = func.call @pair_of_rows(%row#2, %row#3, %i)
          : (memref<?xi8>, memref<?xi8>, index) -> (vector<32xbf16>, vector<32xbf16>)
      %earlier = "aie.concat"(%upper#0, %lower#0) : (vector<32xbf16>, vector<32xbf16>) -> vector<64xbf16>
      %later = "aie.concat"(%upper#1, %lower#1) : (vector<32xbf16>, vector<32xbf16>) -> vector<64xbf16>
      %half = "aie.mac"(%partial, %earlier, %ones, %bf16_lanes)
          : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
      %whole = "aie.mac"(%half, %later, %ones, %bf16_lanes)
          : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
      scf.yield %whole : vector<64xf32>
    } {min_trips = 1}
    %a = "aie.part"(%sums) {index = 0} : (vector<64xf32>) -> vector<16xf32>
    %b = "aie.part"(%sums) {index = 1} : (vector<64xf32>) -> vector<16xf32>
    %c = "aie.part"(%sums) {index = 2} : (vector<64xf32>) -> vector<16xf32>
    %d = "aie.part"(%sums) {index = 3} : (vector<64xf32>) -> vector<16xf32>
    %upper_eights = func.call @add_neighbours(%a, %b) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %lower_eights = func.call @add_neighbours(%c, %d) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %fours = func.call @add_neighbours(%upper_eights, %lower_eights) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %twos = func.call @add_neighbours(%fours, %fours) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %totals = func.call @add_neighbours(%twos, %twos) : (vector<16xf32>, vector<16xf32>) -> vector<16xf32>
    %at = arith.index_cast %place : i32 to index
    scf.for %lane = %c0 to %c4 step %c1 {
      %total = vector.extract %totals[%lane] : f32 from vector<16xf32>
      %index = arith.addi %at, %lane : index
      memref.store %total, %out[%index] : memref<?xf32>
    } {unroll}
    %next_address = arith.addi %address, %stride : i32
    %next_place = arith.addi %place, %four : i32
    scf.yield %next_address, %next_place : i32, i32
  } {min_trips = 1}
  return
}

// Sixteen elements of each of two rows.
func.func private @sixteen_of_each(%a: memref<?xi8>, %b: memref<?xi8>, %at: index) -> vector<32xi16> {
  %upper = vector.load %a[%at] : memref<?xi8>, vector<32xi8>
  %lower = vector.load %b[%at] : memref<?xi8>, vector<32xi8>
  %both = "aie.concat"(%upper, %lower) : (vector<32xi8>, vector<32xi8>) -> vector<32xi16>
  return %both : vector<32xi16>
}

// The key of the greatest of some floats, from the extremes of their codes. The greatest signed code is that of the
// greatest positive float or NaN. If there is none, the least unsigned code is. The greatest shows a negative NaN.
func.func private @key_of_extremes(%signed: vector<32xi16>, %least: vector<32xi16>, %greatest: vector<32xi16>)
    -> vector<32xi16> {
  %largest_key = arith.constant dense<0x7FFF> : vector<32xi16>
  %minus_infinity = arith.constant dense<0xFF80> : vector<32xi16>
  %inverted = arith.subi %largest_key, %least : vector<32xi16>
  %all_negative = arith.cmpi ugt, %signed, %largest_key : vector<32xi16>
  %key = arith.select %all_negative, %inverted, %signed : vector<32xi1>, vector<32xi16>
  %has_nan = arith.cmpi ugt, %greatest, %minus_infinity : vector<32xi16>
  %result = arith.select %has_nan, %largest_key, %key : vector<32xi1>, vector<32xi16>
  return %result : vector<32xi16>
}

func.func private @greater_neighbours(%a: vector<32xi16>, %b: vector<32xi16>) -> vector<32xi16> {
  %even_halves = arith.constant 2 : i32
  %odd_halves = arith.constant 3 : i32
  %even = "aie.shuffle"(%a, %b, %even_halves) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %odd = "aie.shuffle"(%a, %b, %odd_halves) : (vector<32xi16>, vector<32xi16>, i32) -> vector<32xi16>
  %greater = arith.maxsi %even, %odd : vector<32xi16>
  return %greater : vector<32xi16>
}

// The key of each row's maximum, in which NaN is the greatest. Two keys make a word of %out.
func.func private @maximum_rows_bf16(%out: memref<?xi32>, %from: i32, %rows: i32, %pitch: i32, %bytes: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %four = arith.constant 4 : i32
  %minus_infinity = arith.constant dense<0xFF80> : vector<32xi16>
  %stride = arith.muli %pitch, %four : i32
  %end:2 = scf.for %first = %zero to %rows step %four iter_args(%address = %from, %place = %zero) -> (i32, i32) : i32 {
    %row:4 = func.call @group_of_rows(%address, %pitch, %rows, %place)
        : (i32, i32, i32, i32) -> (memref<?xi8>, memref<?xi8>, memref<?xi8>, memref<?xi8>)
    %extremes:6 = scf.for %i = %c0 to %bytes step %c32 iter_args(%a = %minus_infinity, %b = %minus_infinity,
        %c = %minus_infinity, %d = %minus_infinity, %e = %minus_infinity, %f = %minus_infinity)
        -> (vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>) {
      %upper = func.call @sixteen_of_each(%row#0, %row#1, %i) : (memref<?xi8>, memref<?xi8>, index) -> vector<32xi16>
      %lower = func.call @sixteen_of_each(%row#2, %row#3, %i) : (memref<?xi8>, memref<?xi8>, index) -> vector<32xi16>
      %upper_signed = arith.maxsi %a, %upper : vector<32xi16>
      %upper_least = arith.minui %b, %upper : vector<32xi16>
      %upper_greatest = arith.maxui %c, %upper : vector<32xi16>
      %lower_signed = arith.maxsi %d, %lower : vector<32xi16>
      %lower_least = arith.minui %e, %lower : vector<32xi16>
      %lower_greatest = arith.maxui %f, %lower : vector<32xi16>
      scf.yield %upper_signed, %upper_least, %upper_greatest, %lower_signed, %lower_least, %lower_greatest
          : vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>, vector<32xi16>
    } {min_trips = 2, max_stages = 2}
    %upper_keys = func.call @key_of_extremes(%extremes#0, %extremes#1, %extremes#2)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %lower_keys = func.call @key_of_extremes(%extremes#3, %extremes#4, %extremes#5)
        : (vector<32xi16>, vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %eights = func.call @greater_neighbours(%upper_keys, %lower_keys) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %fours = func.call @greater_neighbours(%eights, %eights) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %twos = func.call @greater_neighbours(%fours, %fours) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %keys = func.call @greater_neighbours(%twos, %twos) : (vector<32xi16>, vector<32xi16>) -> vector<32xi16>
    %pairs = vector.bitcast %keys : vector<32xi16> to vector<16xi32>
    %upper_pair = vector.extract %pairs[0] : i32 from vector<16xi32>
    %lower_pair = vector.extract %pairs[1] : i32 from vector<16xi32>
    %word = arith.shrui %place, %one : i32
    %at = arith.index_cast %word : i32 to index
    %after = arith.addi %at, %c1 : index
    memref.store %upper_pair, %out[%at] : memref<?xi32>
    memref.store %lower_pair, %out[%after] : memref<?xi32>
    %next_address = arith.addi %address, %stride : i32
    %next_place = arith.addi %place, %four : i32
    scf.yield %next_address, %next_place : i32, i32
  } {min_trips = 1}
  return
}
