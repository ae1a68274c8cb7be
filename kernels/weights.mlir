// Widens a step of packed weights to 64 rows of 64 BF16 values. `xdna_array::packing` has the layout.
// For a product of one row, each widened row may be multiplied at once rather than stored.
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

// Adds a row of weights times its term at %terms to the sums.
func.func private @add_term(%sums: vector<64xf32>, %terms: i32, %row: index, %weights: vector<64xbf16>) -> vector<64xf32> {
  %mode = arith.constant 60 : i32
  %a = "aie.buffer"(%terms) {bank = 2} : (i32) -> memref<?xbf16>
  %number = memref.load %a[%row] : memref<?xbf16>
  %numbers = vector.broadcast %number : bf16 to vector<64xbf16>
  %more = "aie.mac"(%sums, %numbers, %weights, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
  return %more : vector<64xf32>
}

// Stores a row of the step at %to. Or, if it %multiplies, the terms are there.
func.func private @use_row(%sums: vector<64xf32>, %to: i32, %row: index, %weights: vector<64xbf16>, %multiplies: i1) -> vector<64xf32> {
  %c64 = arith.constant 64 : index
  %after = scf.if %multiplies -> vector<64xf32> {
    %more = func.call @add_term(%sums, %to, %row, %weights) : (vector<64xf32>, i32, index, vector<64xbf16>) -> vector<64xf32>
    scf.yield %more : vector<64xf32>
  } else {
    %values = "aie.buffer"(%to) {bank = 2} : (i32) -> memref<?xbf16>
    %at = arith.muli %row, %c64 : index
    vector.store %weights, %values[%at] : memref<?xbf16>, vector<64xbf16>
    scf.yield %sums : vector<64xf32>
  }
  return %after : vector<64xf32>
}

// An integer that is added to the bits of 1.5 * 2^23 adds itself to the value.
func.func private @widen_bytes(%from: i32, %to: i32, %offset: i32, %sums: vector<64xf32>, %multiplies: i1) -> vector<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0 : i32
  %base = arith.constant 0x4b400000 : i32
  %codes = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %raised = arith.addi %base, %offset : i32
  %added = vector.broadcast %raised : i32 to vector<64xi32>
  %bases = vector.broadcast %base : i32 to vector<64xi32>
  %taken = vector.bitcast %bases : vector<64xi32> to vector<64xf32>
  %after = scf.for %row = %c0 to %c64 step %c1 iter_args(%so_far = %sums) -> vector<64xf32> {
    %at = arith.muli %row, %c64 : index
    %code = vector.load %codes[%at] : memref<?xi8>, vector<64xi8>
    %whole = "aie.ups"(%code, %zero) : (vector<64xi8>, i32) -> vector<64xi32>
    %bits = "aie.acc_add"(%whole, %added, %zero) : (vector<64xi32>, vector<64xi32>, i32) -> vector<64xi32>
    %large = vector.bitcast %bits : vector<64xi32> to vector<64xf32>
    %exact = arith.subf %large, %taken : vector<64xf32>
    %value = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
    %more = func.call @use_row(%so_far, %to, %row, %value, %multiplies) : (vector<64xf32>, i32, index, vector<64xbf16>, i1) -> vector<64xf32>
    scf.yield %more : vector<64xf32>
  } {unroll = 2}
  return %after : vector<64xf32>
}

func.func private @load_nibbles(%codes: memref<?xi8>, %vector: index) -> vector<64xi8> {
  %c32 = arith.constant 32 : index
  %at = arith.muli %vector, %c32 : index
  %pairs = vector.load %codes[%at] : memref<?xi8>, vector<32xi8>
  %nibbles = "aie.unpack"(%pairs) {unsigned, nibbles} : (vector<32xi8>) -> vector<64xi8>
  return %nibbles : vector<64xi8>
}

// Codes of 4 to 6 bits, plus %offset, times their scales if %is_scaled, and plus their minima if it %has_minima.
// A code in the fraction of 128 is 128 more than itself, and the accumulator takes that away exactly, so the
// product is rounded once.
func.func private @widen_nibbles(%from: i32, %to: i32, %bits: i32, %offset: i32, %is_scaled: i1, %scales_address: i32, %has_minima: i1,
    %minima_address: i32, %group_shift: i32, %sums: vector<64xf32>, %multiplies: i1) -> vector<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1 : i32
  %four = arith.constant 4 : i32
  %five = arith.constant 5 : i32
  %six = arith.constant 6 : i32
  %sixteen = arith.constant 16 : i32
  %by_bytes = arith.constant 20 : i32
  %mode = arith.constant 60 : i32
  %low_bytes = arith.constant 2048 : i32
  %nothing = arith.constant dense<0> : vector<64xi8>
  %top_of_128 = arith.constant dense<0x43> : vector<64xi8>
  %ones = arith.constant dense<1.0> : vector<64xbf16>
  %high_address = arith.addi %from, %low_bytes : i32
  %low = "aie.buffer"(%from) {bank = 2} : (i32) -> memref<?xi8>
  %high = "aie.buffer"(%high_address) {bank = 2} : (i32) -> memref<?xi8>
  %scales = "aie.buffer"(%scales_address) {bank = 2} : (i32) -> memref<?xbf16>
  %minima = "aie.buffer"(%minima_address) {bank = 2} : (i32) -> memref<?xbf16>
  %high_bits = arith.subi %bits, %four : i32
  %doublings = arith.index_cast %high_bits : i32 to index
  %has_high = arith.cmpi ne, %bits, %four : i32
  %is_five = arith.cmpi eq, %bits, %five : i32
  %rows = arith.select %is_five, %c4, %c2 : index
  %limit = arith.shli %one, %bits : i32
  %high_mask = arith.subi %limit, %sixteen : i32
  %high_masks = func.call @splat_byte(%high_mask) : (i32) -> vector<64xi8>
  %run_shift = arith.select %is_scaled, %group_shift, %six : i32
  %run_word = arith.shli %one, %run_shift : i32
  %run = arith.index_cast %run_word : i32 to index
  %trips = arith.divui %run, %rows : index
  %all = scf.for %first_row = %c0 to %c64 step %run iter_args(%earlier = %sums) -> vector<64xf32> {
    %scale = scf.if %is_scaled -> vector<64xbf16> {
      %own = func.call @factors_of(%scales, %first_row, %group_shift) : (memref<?xbf16>, index, i32) -> vector<64xbf16>
      scf.yield %own : vector<64xbf16>
    } else {
      scf.yield %ones : vector<64xbf16>
    }
    %shortfall = func.call @bf16_of_shortfall(%offset) : (i32) -> vector<64xbf16>
    %base = "aie.mul"(%shortfall, %scale, %mode) : (vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
    %first_trip = arith.divui %first_row, %rows : index
    %after = scf.for %count = %c0 to %trips step %c1 iter_args(%before = %earlier) -> vector<64xf32> {
      %trip = arith.addi %first_trip, %count : index
      %top = arith.muli %trip, %rows : index
      %first = scf.if %has_high -> vector<64xi8> {
        %nibbles = func.call @load_nibbles(%high, %trip) : (memref<?xi8>, index) -> vector<64xi8>
        scf.yield %nibbles : vector<64xi8>
      } else {
        scf.yield %nothing : vector<64xi8>
      }
      %spent, %later = scf.for %below = %c0 to %rows step %c1 iter_args(%waiting = %first, %so_far = %before) -> (vector<64xi8>, vector<64xf32>) {
        %row = arith.addi %top, %below : index
        %nibbles = func.call @load_nibbles(%low, %row) : (memref<?xi8>, index) -> vector<64xi8>
        // Lanes cannot shift, so doubling brings this row's high bits into place.
        %raised = scf.for %doubling = %c0 to %doublings step %c1 iter_args(%once = %waiting) -> vector<64xi8> {
          %twice = arith.addi %once, %once : vector<64xi8>
          scf.yield %twice : vector<64xi8>
        } {unroll}
        %code = scf.if %has_high -> vector<64xi8> {
          %own = arith.andi %raised, %high_masks : vector<64xi8>
          %whole = arith.ori %nibbles, %own : vector<64xi8>
          scf.yield %whole : vector<64xi8>
        } else {
          scf.yield %nibbles : vector<64xi8>
        }
        %halves:2 = func.call @interleave(%code, %top_of_128, %by_bytes) : (vector<64xi8>, vector<64xi8>, i32) -> (vector<64xi8>, vector<64xi8>)
        %large_bytes = "aie.concat"(%halves#0, %halves#1) : (vector<64xi8>, vector<64xi8>) -> vector<128xi8>
        %large = vector.bitcast %large_bytes : vector<128xi8> to vector<64xbf16>
        %exact = "aie.mac"(%base, %large, %scale, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
        %scaled = arith.truncf %exact : vector<64xf32> to vector<64xbf16>
        %value = scf.if %has_minima -> vector<64xbf16> {
          %minimum = func.call @factors_of(%minima, %first_row, %group_shift) : (memref<?xbf16>, index, i32) -> vector<64xbf16>
          %wide = arith.extf %scaled : vector<64xbf16> to vector<64xf32>
          %addend = arith.extf %minimum : vector<64xbf16> to vector<64xf32>
          %sum = arith.addf %wide, %addend : vector<64xf32>
          %rounded = arith.truncf %sum : vector<64xf32> to vector<64xbf16>
          scf.yield %rounded : vector<64xbf16>
        } else {
          scf.yield %scaled : vector<64xbf16>
        }
        %more = func.call @use_row(%so_far, %to, %row, %value, %multiplies) : (vector<64xf32>, i32, index, vector<64xbf16>, i1) -> vector<64xf32>
        scf.yield %raised, %more : vector<64xi8>, vector<64xf32>
      } {unroll}
      scf.yield %later : vector<64xf32>
    }
    scf.yield %after : vector<64xf32>
  }
  return %all : vector<64xf32>
}

// An %offset from -128 to 64, less 128, in every lane.
func.func private @bf16_of_shortfall(%offset: i32) -> vector<64xbf16> {
  %zero = arith.constant 0 : i32
  %bits_of_minus_128 = arith.constant 0xc300 : i32
  // Below 128, BF16 counts in halves.
  %halves = arith.maxsi %offset, %zero : i32
  %steps = arith.addi %offset, %halves : i32
  %word = arith.subi %bits_of_minus_128, %steps : i32
  %bits = arith.trunci %word : i32 to i16
  %lanes = vector.broadcast %bits : i16 to vector<64xi16>
  %shortfall = vector.bitcast %lanes : vector<64xi16> to vector<64xbf16>
  return %shortfall : vector<64xbf16>
}

// The step at %from may end where its values do, or a little further on. BF16 must be at %to already.
func.func private @widen_weights(%from: i32, %to: i32, %format: i32) {
  %no_sums = arith.constant dense<0.0> : vector<64xf32>
  %multiplies = arith.constant false
  %unused = func.call @widen_step(%from, %to, %format, %no_sums, %multiplies) : (i32, i32, i32, vector<64xf32>, i1) -> vector<64xf32>
  return
}

// Only integers that one pass finishes can be multiplied.
func.func private @widen_step(%from: i32, %to: i32, %format: i32, %sums: vector<64xf32>, %multiplies: i1) -> vector<64xf32> {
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
  %early_count = arith.select %scales_early, %minimum_count, %zero : i32
  %minima_early = arith.cmpi ne, %early_count, %zero : i32
  %after = scf.if %is_integer -> vector<64xf32> {
    %either = scf.if %is_short -> vector<64xf32> {
      %more = func.call @widen_nibbles(%from, %to, %bits, %offset, %scales_early, %scales, %minima_early, %minima, %group_shift, %sums, %multiplies)
          : (i32, i32, i32, i32, i1, i32, i1, i32, i32, vector<64xf32>, i1) -> vector<64xf32>
      scf.yield %more : vector<64xf32>
    } else {
      %more = func.call @widen_bytes(%from, %to, %offset, %sums, %multiplies) : (i32, i32, i32, vector<64xf32>, i1) -> vector<64xf32>
      scf.yield %more : vector<64xf32>
    }
    scf.yield %either : vector<64xf32>
  } else {
    scf.if %is_narrow {
      func.call @widen_fp8(%from, %to, %rows, %kind) : (i32, i32, i32, i32) -> ()
    }
    scf.yield %sums : vector<64xf32>
  }
  %has_zero_points = arith.cmpi ne, %zero_point_count, %zero : i32
  scf.if %has_zero_points {
    func.call @add_to_weights(%to, %zero_points, %group_shift) : (i32, i32, i32) -> ()
  }
  %scales_late = arith.cmpi ne, %late_count, %zero : i32
  scf.if %scales_late {
    func.call @scale_weights(%to, %scales, %group_shift) : (i32, i32, i32) -> ()
  }
  %minima_late = arith.cmpi ne, %minimum_count, %early_count : i32
  scf.if %minima_late {
    func.call @add_to_weights(%to, %minima, %group_shift) : (i32, i32, i32) -> ()
  }
  return %after : vector<64xf32>
}
