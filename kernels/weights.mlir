// Widens a step of packed weights to 64 rows of 64 BF16 values. `xdna_array::packing` has the layout.
//
// The compiler gives a format as a constant, so only its own code is left:
//
// | Bits | Hold |
// |---|---|
// | 0, 1 | 0 for BF16, 1 for E4M3, 2 for E5M2, 3 for integers |
// | 4 to 7 | The bits of a code, if it is not BF16 |
// | 8 to 11 | The logarithm of the rows in a group |
// | 12, 13, 14 | Whether groups have zero points, scales and minima |
// | 16 to 31 | What is added to each integer code |

func.func private @field_of(%format: i32, %first: i32, %mask: i32) -> i32 {
  %lowered = arith.shrui %format, %first : i32
  %field = arith.andi %lowered, %mask : i32
  return %field : i32
}

// The 64 factors of the group that has a row. A group has 2^%group_shift rows.
func.func private @factors_of(%factors: memref<?xbf16>, %row: index, %group_shift: i32) -> vector<64xbf16> {
  %c6 = arith.constant 6 : index
  %shift = arith.index_cast %group_shift : i32 to index
  %group = arith.shrui %row, %shift : index
  %at = arith.shli %group, %c6 : index
  %row_of_factors = vector.load %factors[%at] : memref<?xbf16>, vector<64xbf16>
  return %row_of_factors : vector<64xbf16>
}

// Multiplies each row by its group's factors, or adds those, and rounds.
func.func private @apply_factors(%address: i32, %factors_address: i32, %group_shift: i32, %adds: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %mode = arith.constant 60 : i32
  %ones = arith.constant dense<1.0> : vector<64xbf16>
  %values = "aie.buffer"(%address) {bank = 2} : (i32) -> memref<?xbf16>
  %factors = "aie.buffer"(%factors_address) {bank = 2} : (i32) -> memref<?xbf16>
  scf.for %top = %c0 to %c64 step %c2 {
    %factor = func.call @factors_of(%factors, %top, %group_shift) : (memref<?xbf16>, index, i32) -> vector<64xbf16>
    scf.for %below = %c0 to %c2 step %c1 {
      %row = arith.addi %top, %below : index
      %at = arith.muli %row, %c64 : index
      %value = vector.load %values[%at] : memref<?xbf16>, vector<64xbf16>
      %exact = scf.if %adds -> vector<64xf32> {
        %wide = arith.extf %value : vector<64xbf16> to vector<64xf32>
        %sum = "aie.mac"(%wide, %factor, %ones, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        scf.yield %sum : vector<64xf32>
      } else {
        %product = "aie.mul"(%value, %factor, %mode) : (vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        scf.yield %product : vector<64xf32>
      }
      %rounded = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
      vector.store %rounded, %values[%at] : memref<?xbf16>, vector<64xbf16>
    } {unroll}
  }
  return
}

func.func private @scale_weights(%address: i32, %factors: i32, %group_shift: i32) attributes {no_inline} {
  %adds = arith.constant false
  func.call @apply_factors(%address, %factors, %group_shift, %adds) : (i32, i32, i32, i1) -> ()
  return
}

func.func private @add_to_weights(%address: i32, %factors: i32, %group_shift: i32) attributes {no_inline} {
  %adds = arith.constant true
  func.call @apply_factors(%address, %factors, %group_shift, %adds) : (i32, i32, i32, i1) -> ()
  return
}

// An integer that is added to the bits of 1.5 * 2^23 adds itself to the value.
func.func private @widen_bytes(%from: i32, %to: i32, %offset: i32) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c4096 = arith.constant 4096 : index
  %zero = arith.constant 0 : i32
  %base = arith.constant 0x4b400000 : i32
  %codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xbf16>
  %raised = arith.addi %base, %offset : i32
  %added = vector.broadcast %raised : i32 to vector<64xi32>
  %bases = vector.broadcast %base : i32 to vector<64xi32>
  %taken = vector.bitcast %bases : vector<64xi32> to vector<64xf32>
  scf.for %at = %c0 to %c4096 step %c64 {
    %code = vector.load %codes[%at] : memref<?xi8>, vector<64xi8>
    %whole = "aie.ups"(%code, %zero) : (vector<64xi8>, i32) -> vector<64xi32>
    %bits = "aie.acc_add"(%whole, %added, %zero) : (vector<64xi32>, vector<64xi32>, i32) -> vector<64xi32>
    %large = vector.bitcast %bits : vector<64xi32> to vector<64xf32>
    %exact = arith.subf %large, %taken : vector<64xf32>
    %value = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
    vector.store %value, %values[%at] : memref<?xbf16>, vector<64xbf16>
  } {unroll = 2}
  return
}

func.func private @load_nibbles(%codes: memref<?xi8>, %vector: index) -> vector<64xi8> {
  %c32 = arith.constant 32 : index
  %at = arith.muli %vector, %c32 : index
  %pairs = vector.load %codes[%at] : memref<?xi8>, vector<32xi8>
  %nibbles = "aie.unpack"(%pairs) {unsigned, nibbles} : (vector<32xi8>) -> vector<64xi8>
  return %nibbles : vector<64xi8>
}

// Codes of 4 to 6 bits, plus %offset, and times their scales if %is_scaled. A code in the fraction of 128 is
// 128 more than itself, and the accumulator takes that away exactly, so the product is rounded once.
func.func private @widen_nibbles(%from: i32, %to: i32, %bits: i32, %offset: i32, %is_scaled: i1, %scales_address: i32, %group_shift: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1 : i32
  %four = arith.constant 4 : i32
  %five = arith.constant 5 : i32
  %sixteen = arith.constant 16 : i32
  %mode = arith.constant 60 : i32
  %low_bytes = arith.constant 2048 : i32
  %nothing = arith.constant dense<0> : vector<64xi8>
  %bits_of_128 = arith.constant dense<0x4300> : vector<64xi16>
  %ones = arith.constant dense<1.0> : vector<64xbf16>
  %high_address = arith.addi %from, %low_bytes : i32
  %low = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %high = "aie.buffer"(%high_address) {bank = 2} : (i32) -> memref<?xi8>
  %scales = "aie.buffer"(%scales_address) {bank = 2} : (i32) -> memref<?xbf16>
  %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xbf16>
  %excess = func.call @bf16_of_excess(%offset) : (i32) -> vector<64xbf16>
  %high_bits = arith.subi %bits, %four : i32
  %doublings = arith.index_cast %high_bits : i32 to index
  %has_high = arith.cmpi ne, %bits, %four : i32
  %is_five = arith.cmpi eq, %bits, %five : i32
  %rows = arith.select %is_five, %c4, %c2 : index
  %trips = arith.divui %c64, %rows : index
  %limit = arith.shli %one, %bits : i32
  %high_mask = arith.subi %limit, %sixteen : i32
  %high_masks = func.call @splat_byte(%high_mask) : (i32) -> vector<64xi8>
  scf.for %trip = %c0 to %trips step %c1 {
    %top = arith.muli %trip, %rows : index
    %scale = scf.if %is_scaled -> vector<64xbf16> {
      %own = func.call @factors_of(%scales, %top, %group_shift) : (memref<?xbf16>, index, i32) -> vector<64xbf16>
      scf.yield %own : vector<64xbf16>
    } else {
      scf.yield %ones : vector<64xbf16>
    }
    %first = scf.if %has_high -> vector<64xi8> {
      %nibbles = func.call @load_nibbles(%high, %trip) : (memref<?xi8>, index) -> vector<64xi8>
      scf.yield %nibbles : vector<64xi8>
    } else {
      scf.yield %nothing : vector<64xi8>
    }
    %spent = scf.for %below = %c0 to %rows step %c1 iter_args(%waiting = %first) -> vector<64xi8> {
      %row = arith.addi %top, %below : index
      %nibbles = func.call @load_nibbles(%low, %row) : (memref<?xi8>, index) -> vector<64xi8>
      // Lanes cannot shift, so doubling brings this row's high bits into place.
      %raised = scf.for %doubling = %c0 to %doublings step %c1 iter_args(%so_far = %waiting) -> vector<64xi8> {
        %twice = arith.addi %so_far, %so_far : vector<64xi8>
        scf.yield %twice : vector<64xi8>
      } {unroll}
      %code = scf.if %has_high -> vector<64xi8> {
        %own = arith.andi %raised, %high_masks : vector<64xi8>
        %whole = arith.ori %nibbles, %own : vector<64xi8>
        scf.yield %whole : vector<64xi8>
      } else {
        scf.yield %nibbles : vector<64xi8>
      }
      %fraction = "aie.unpack"(%code) {unsigned} : (vector<64xi8>) -> vector<64xi16>
      %large_bits = arith.ori %fraction, %bits_of_128 : vector<64xi16>
      %large = vector.bitcast %large_bits : vector<64xi16> to vector<64xbf16>
      %product = "aie.mul"(%large, %scale, %mode) : (vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
      %exact = "aie.msc"(%product, %excess, %scale, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
      %value = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
      %at = arith.muli %row, %c64 : index
      vector.store %value, %values[%at] : memref<?xbf16>, vector<64xbf16>
      scf.yield %raised : vector<64xi8>
    } {unroll}
  }
  return
}

// 128 less an %offset from -128 to 64, in every lane.
func.func private @bf16_of_excess(%offset: i32) -> vector<64xbf16> {
  %zero = arith.constant 0 : i32
  %bits_of_128 = arith.constant 0x4300 : i32
  // Below 128, BF16 counts in halves.
  %halves = arith.maxsi %offset, %zero : i32
  %steps = arith.addi %offset, %halves : i32
  %word = arith.subi %bits_of_128, %steps : i32
  %bits = arith.trunci %word : i32 to i16
  %lanes = vector.broadcast %bits : i16 to vector<64xi16>
  %excess = vector.bitcast %lanes : vector<64xi16> to vector<64xbf16>
  return %excess : vector<64xbf16>
}

// The step at %from may end where its values do, or a little further on. BF16 must be at %to already.
func.func private @widen_weights(%from: i32, %to: i32, %format: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %integers = arith.constant 3 : i32
  %four = arith.constant 4 : i32
  %eight = arith.constant 8 : i32
  %nine = arith.constant 9 : i32
  %nibble = arith.constant 15 : i32
  %zero_points_at = arith.constant 12 : i32
  %scales_at = arith.constant 13 : i32
  %minima_at = arith.constant 14 : i32
  %offset_at = arith.constant 16 : i32
  %rows = arith.constant 64 : i32
  %step_bytes = arith.constant 8192 : i32
  %kind = arith.andi %format, %integers : i32
  %bits = func.call @field_of(%format, %four, %nibble) : (i32, i32, i32) -> i32
  %group_shift = func.call @field_of(%format, %eight, %nibble) : (i32, i32, i32) -> i32
  %zero_point_count = func.call @field_of(%format, %zero_points_at, %one) : (i32, i32, i32) -> i32
  %scale_count = func.call @field_of(%format, %scales_at, %one) : (i32, i32, i32) -> i32
  %minimum_count = func.call @field_of(%format, %minima_at, %one) : (i32, i32, i32) -> i32
  %offset = arith.shrsi %format, %offset_at : i32
  %code_bytes = arith.shli %bits, %nine : i32
  %factor_bytes = arith.shrui %step_bytes, %group_shift : i32
  %zero_point_bytes = arith.muli %zero_point_count, %factor_bytes : i32
  %scale_bytes = arith.muli %scale_count, %factor_bytes : i32
  %zero_points = arith.addi %from, %code_bytes : i32
  %scales = arith.addi %zero_points, %zero_point_bytes : i32
  %minima = arith.addi %scales, %scale_bytes : i32
  %is_integer = arith.cmpi eq, %kind, %integers : i32
  %is_narrow = arith.cmpi ne, %kind, %zero : i32
  %is_short = arith.cmpi ult, %bits, %eight : i32
  %only_scales = arith.subi %scale_count, %zero_point_count : i32
  %fused_count = arith.select %is_short, %only_scales, %zero : i32
  %scales_early = arith.cmpi eq, %fused_count, %one : i32
  %late_count = arith.select %scales_early, %zero, %scale_count : i32
  scf.if %is_integer {
    scf.if %is_short {
      func.call @widen_nibbles(%from, %to, %bits, %offset, %scales_early, %scales, %group_shift) : (i32, i32, i32, i32, i1, i32, i32) -> ()
    } else {
      func.call @widen_bytes(%from, %to, %offset) : (i32, i32, i32) -> ()
    }
  } else {
    scf.if %is_narrow {
      func.call @widen_fp8(%from, %to, %rows, %kind) : (i32, i32, i32, i32) -> ()
    }
  }
  %has_zero_points = arith.cmpi ne, %zero_point_count, %zero : i32
  scf.if %has_zero_points {
    func.call @add_to_weights(%to, %zero_points, %group_shift) : (i32, i32, i32) -> ()
  }
  %scales_late = arith.cmpi ne, %late_count, %zero : i32
  scf.if %scales_late {
    func.call @scale_weights(%to, %scales, %group_shift) : (i32, i32, i32) -> ()
  }
  %has_minima = arith.cmpi ne, %minimum_count, %zero : i32
  scf.if %has_minima {
    func.call @add_to_weights(%to, %minima, %group_shift) : (i32, i32, i32) -> ()
  }
  return
}
