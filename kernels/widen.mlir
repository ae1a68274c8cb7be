// FP8 to BF16 for a product's operands. Every value is exact, except that -0 becomes +0, which no
// sum that starts from +0 can tell.
//
// The integer multiplier moves a code's fields into place as if it were normal, which gives t. A
// subnormal's true value is 2t less the smallest normal. That is the smaller of the two in
// magnitude for a subnormal, and never for a normal code. Infinities and NaNs are rare, so a second
// pass mends them when there are any.

func.func private @splat_byte(%value: i32) -> vector<64xi8> {
  %byte = arith.trunci %value : i32 to i8
  %bytes = vector.broadcast %byte : i8 to vector<64xi8>
  return %bytes : vector<64xi8>
}

// Widens a multiple of 8 rows of 64 codes. %format is 1 for E4M3, and 2 for E5M2.
func.func private @widen_fp8(%from: i32, %to: i32, %rows: i32, %format: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %top_byte = arith.constant 24 : i32
  %byte_lanes = arith.constant 0x28 : i32
  %bf16_lanes = arith.constant 60 : i32
  %sign_bit = arith.constant dense<-128> : vector<64xi8>
  %bias_bit = arith.constant dense<64> : vector<64xi8>
  %twos = arith.constant dense<2.0> : vector<64xbf16>
  %no_codes = arith.constant dense<0> : vector<64xi8>
  %is_e4m3 = arith.cmpi eq, %format, %one : i32
  %field_shift = arith.addi %format, %three : i32
  // Times the sign bit this completes its move to bit 15; times the bias bit it is the new bias.
  %e4m3_factor = arith.constant 240 : i32
  %e5m2_factor = arith.constant 224 : i32
  %factor = arith.select %is_e4m3, %e4m3_factor, %e5m2_factor : i32
  %factors = func.call @splat_byte(%factor) : (i32) -> vector<64xi8>
  // Less those two bits, this is the top byte of half the smallest normal, of the other sign.
  %e4m3_opposite = arith.constant 0xfc : i32
  %e5m2_opposite = arith.constant 0xf8 : i32
  %opposite = arith.select %is_e4m3, %e4m3_opposite, %e5m2_opposite : i32
  %opposites = func.call @splat_byte(%opposite) : (i32) -> vector<64xi8>
  %codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %codes_again = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xi16>
  %count = arith.index_cast %rows : i32 to index
  %end = arith.muli %count, %c64 : index
  %largest = scf.for %i = %c0 to %end step %c64 iter_args(%so_far = %no_codes) -> vector<64xi8> {
    %code = vector.load %codes[%i] : memref<?xi8>, vector<64xi8>
    %same = vector.load %codes_again[%i] : memref<?xi8>, vector<64xi8>
    %sign = arith.andi %code, %sign_bit : vector<64xi8>
    %marked = arith.ori %sign, %bias_bit : vector<64xi8>
    %fields = "aie.ups"(%same, %field_shift) {unsigned} : (vector<64xi8>, i32) -> vector<64xi32>
    %placed = "aie.mac"(%fields, %marked, %factors, %byte_lanes) : (vector<64xi32>, vector<64xi8>, vector<64xi8>, i32) -> vector<64xi32>
    %t_bits = "aie.srs"(%placed, %zero) {unsigned, rounding = 12} : (vector<64xi32>, i32) -> vector<64xi16>
    %t = vector.bitcast %t_bits : vector<64xi16> to vector<64xbf16>
    %half_byte = arith.subi %opposites, %marked : vector<64xi8>
    %half_bits = "aie.ups"(%half_byte, %top_byte) : (vector<64xi8>, i32) -> vector<64xi32>
    %half = vector.bitcast %half_bits : vector<64xi32> to vector<64xf32>
    %u_wide = "aie.addmac"(%half, %half, %t, %twos, %bf16_lanes) : (vector<64xf32>, vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %u = arith.truncf %u_wide : vector<64xf32> to vector<64xbf16>
    %u_bits = vector.bitcast %u : vector<64xbf16> to vector<64xi16>
    %value = arith.minui %t_bits, %u_bits : vector<64xi16>
    vector.store %value, %values[%i] : memref<?xi16>, vector<64xi16>
    %magnitude = arith.subi %code, %sign : vector<64xi8>
    %larger = arith.maxui %so_far, %magnitude : vector<64xi8>
    scf.yield %larger : vector<64xi8>
  } {min_trips = 8}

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
