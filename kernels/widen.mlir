// FP8 to BF16 for a product's operands. Every value is exact, except that -0 becomes +0, which no
// sum that starts from +0 can tell.
//
// Moving a code's fields into an FP32, with an exponent one too large, gives t. Taking the code's
// magnitude, or that of the smallest normal if it is less, from those fields gives u. For a normal
// code u is t / 2, and for a subnormal one it is the smallest normal, so t - u is the value. No
// FP32 on the way is subnormal. Infinities and NaNs are rare, so a second pass mends them when
// there are any.
//
// The code in the top byte has its sign in place and its fields too high, so a multiple of its
// magnitude moves them down. That multiple comes from a number with the sign bit set, to stay within
// 16 bits. So t and u have the wrong sign, and the value is u - t.

func.func private @splat_byte(%value: i32) -> vector<64xi8> {
  %byte = arith.trunci %value : i32 to i8
  %bytes = vector.broadcast %byte : i8 to vector<64xi8>
  return %bytes : vector<64xi8>
}

// Widens 64 codes, which are given twice, and raises %largest to their magnitudes. %format is 1 for
// E4M3, and 2 for E5M2.
func.func private @widen_codes(%code: vector<64xi8>, %top_code: vector<64xi8>, %largest: vector<64xi8>, %format: i32)
    -> (vector<64xi16>, vector<64xi8>) {
  %one = arith.constant 1 : i32
  %integer_lanes = arith.constant 0 : i32
  %byte_lanes = arith.constant 40 : i32
  %first_times_65536 = arith.constant 1024 : i32
  %top_byte_shift = arith.constant 24 : i32
  %before_field_shift = arith.constant 19 : i32
  %magnitude_mask = arith.constant dense<127> : vector<64xi8>
  %is_e4m3 = arith.cmpi eq, %format, %one : i32
  %field_shift = arith.addi %format, %before_field_shift : i32
  %e4m3_normal = arith.constant 8 : i32
  %e5m2_normal = arith.constant 4 : i32
  %smallest_normal = arith.select %is_e4m3, %e4m3_normal, %e5m2_normal : i32
  %smallest_normals = func.call @splat_byte(%smallest_normal) : (i32) -> vector<64xi8>
  %e4m3_excess = arith.constant 240 : i32
  %e5m2_excess = arith.constant 224 : i32
  %field_excess = arith.select %is_e4m3, %e4m3_excess, %e5m2_excess : i32
  %field_excesses = func.call @splat_byte(%field_excess) : (i32) -> vector<64xi8>
  // The sign, and 128 less the format's own bias, as the top half of an FP32.
  %e4m3_bias = arith.constant 0xbc80 : i32
  %e5m2_bias = arith.constant 0xb880 : i32
  %bias = arith.select %is_e4m3, %e4m3_bias, %e5m2_bias : i32
  %biases = vector.broadcast %bias : i32 to vector<64xi32>
  %magnitude = arith.andi %code, %magnitude_mask : vector<64xi8>
  %larger = arith.maxui %largest, %magnitude : vector<64xi8>
  %low = arith.minui %magnitude, %smallest_normals : vector<64xi8>
  %correction = "aie.msc"(%biases, %magnitude, %field_excesses, %byte_lanes)
      : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
  %top = "aie.ups"(%top_code, %top_byte_shift) : (vector<64xi8>, i32) -> vector<64xi32>
  %t_bits = "aie.acc_add"(%correction, %top, %first_times_65536) : (vector<64xi32>, vector<64xi32>, i32) -> vector<64xi32>
  %low_fields = "aie.ups"(%low, %field_shift) {unsigned} : (vector<64xi8>, i32) -> vector<64xi32>
  %u_bits = "aie.acc_sub"(%t_bits, %low_fields, %integer_lanes) : (vector<64xi32>, vector<64xi32>, i32) -> vector<64xi32>
  %t = vector.bitcast %t_bits : vector<64xi32> to vector<64xf32>
  %u = vector.bitcast %u_bits : vector<64xi32> to vector<64xf32>
  %wide = arith.subf %u, %t : vector<64xf32>
  %narrow = arith.truncf %wide : vector<64xf32> to vector<64xbf16>
  %value = vector.bitcast %narrow : vector<64xbf16> to vector<64xi16>
  return %value, %larger : vector<64xi16>, vector<64xi8>
}

// Widens an even number of rows of 64 codes, at least 8.
func.func private @widen_fp8(%from: i32, %to: i32, %rows: i32, %format: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %no_codes = arith.constant dense<0> : vector<64xi8>
  // A load that has one user widens on its way in, which spares the move slot.
  %codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %top_codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xi16>
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c64 : index
  %largest = scf.for %i = %c0 to %end step %c64 iter_args(%so_far = %no_codes) -> vector<64xi8> {
    %code = vector.load %codes[%i] : memref<?xi8>, vector<64xi8>
    %top_code = vector.load %top_codes[%i] : memref<?xi8>, vector<64xi8>
    %value, %larger = func.call @widen_codes(%code, %top_code, %so_far, %format)
        : (vector<64xi8>, vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi16>, vector<64xi8>)
    vector.store %value, %values[%i] : memref<?xi16>, vector<64xi16>
    scf.yield %larger : vector<64xi8>
  } {unroll = 2, min_trips = 8}
  func.call @mend_specials(%largest, %values, %end, %format) : (vector<64xi8>, memref<?xi16>, index, i32) -> ()
  return
}

// Widens the row of codes at any byte %address, or at %limit if that is less, to element %at.
func.func private @widen_row(%address: i32, %limit: i32, %values: memref<?xi16>, %at: index, %largest: vector<64xi8>, %format: i32)
    -> vector<64xi8> {
  %within = arith.minsi %address, %limit : i32
  %codes = "aie.buffer"(%within) {bank = 2} : (i32) -> memref<?xi8>
  "aie.start_pops"(%codes) {fifo = 0} : (memref<?xi8>) -> ()
  "aie.fill"(%codes) {fifo = 0} : (memref<?xi8>) -> ()
  %code = "aie.pop"(%codes) {fifo = 0} : (memref<?xi8>) -> vector<64xi8>
  %value, %larger = func.call @widen_codes(%code, %code, %largest, %format)
      : (vector<64xi8>, vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi16>, vector<64xi8>)
  vector.store %value, %values[%at] : memref<?xi16>, vector<64xi16>
  return %larger : vector<64xi8>
}

// Widens a multiple of 4 rows, at least 8, that lie apart. A row starts %one bytes after the row before
// it if it is odd, and otherwise %two or %four after the last multiple of four. Rows past %limit repeat
// what lies there, since stray NaNs would be slow.
func.func private @widen_scattered_fp8(%from: i32, %to: i32, %rows: i32, %format: i32, %one: i32, %two: i32, %four: i32, %limit: i32)
    attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %no_codes = arith.constant dense<0> : vector<64xi8>
  %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xi16>
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c64 : index
  %last:3 = scf.for %at = %c0 to %end step %c128 iter_args(%so_far = %no_codes, %even = %from, %step = %two) -> (vector<64xi8>, i32, i32) {
    %odd = arith.addi %even, %one : i32
    %below = arith.addi %at, %c64 : index
    %first = func.call @widen_row(%even, %limit, %values, %at, %so_far, %format)
        : (i32, i32, memref<?xi16>, index, vector<64xi8>, i32) -> vector<64xi8>
    %second = func.call @widen_row(%odd, %limit, %values, %below, %first, %format)
        : (i32, i32, memref<?xi16>, index, vector<64xi8>, i32) -> vector<64xi8>
    %next = arith.addi %even, %step : i32
    %other_step = arith.subi %four, %step : i32
    scf.yield %second, %next, %other_step : vector<64xi8>, i32, i32
  } {min_trips = 4, interval = 10}
  func.call @mend_specials(%last#0, %values, %end, %format) : (vector<64xi8>, memref<?xi16>, index, i32) -> ()
  return
}

// Whether the %largest codes show an infinity or a NaN.
func.func private @has_specials(%largest: vector<64xi8>, %format: i32) -> i1 {
  %one = arith.constant 1 : i32
  %is_e4m3 = arith.cmpi eq, %format, %one : i32
  %e4m3_last_finite = arith.constant 0x7e : i32
  %e5m2_last_finite = arith.constant 0x7b : i32
  %last_finite = arith.select %is_e4m3, %e4m3_last_finite, %e5m2_last_finite : i32
  %last_finites = func.call @splat_byte(%last_finite) : (i32) -> vector<64xi8>
  %excess = "aie.max_diff"(%largest, %last_finites) {unsigned} : (vector<64xi8>, vector<64xi8>) -> vector<64xi8>
  %pairs = vector.bitcast %excess : vector<64xi8> to vector<32xi16>
  %no_pairs = arith.constant dense<0> : vector<32xi16>
  %finite = arith.cmpi eq, %pairs, %no_pairs : vector<32xi16>
  %finite_word = vector.bitcast %finite : vector<32xi1> to vector<1xi32>
  %finite_bits = vector.extract %finite_word[0] : i32 from vector<1xi32>
  %all = arith.constant -1 : i32
  %any_special = arith.cmpi ne, %finite_bits, %all : i32
  return %any_special : i1
}

// Mends the infinities and NaNs among %end values, if the %largest codes show any.
func.func private @mend_specials(%largest: vector<64xi8>, %values: memref<?xi16>, %end: index, %format: i32) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %one = arith.constant 1 : i32
  %is_e4m3 = arith.cmpi eq, %format, %one : i32
  %any_special = func.call @has_specials(%largest, %format) : (vector<64xi8>, i32) -> i1
  scf.if %any_special {
    // The first special code came out as 480 or 65,536. A full exponent makes it what it should be.
    %e4m3_special = arith.constant 0x43f0 : i16
    %e5m2_special = arith.constant 0x4780 : i16
    %special = arith.select %is_e4m3, %e4m3_special, %e5m2_special : i16
    %specials = vector.broadcast %special : i16 to vector<32xi16>
    %magnitude_bits = arith.constant dense<0x7fff> : vector<32xi16>
    %exponent_bits = arith.constant dense<0x7f80> : vector<32xi16>
    scf.for %i = %c0 to %end step %c32 {
      %value = vector.load %values[%i] : memref<?xi16>, vector<32xi16>
      %magnitude = arith.andi %value, %magnitude_bits : vector<32xi16>
      %is_special = arith.cmpi uge, %magnitude, %specials : vector<32xi16>
      %mended = arith.ori %value, %exponent_bits : vector<32xi16>
      %result = arith.select %is_special, %mended, %value : vector<32xi1>, vector<32xi16>
      vector.store %result, %values[%i] : memref<?xi16>, vector<32xi16>
    } {no_pipeline, min_trips = 16}
  }
  return
}
