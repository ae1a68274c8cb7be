// INTDIV and TABLE. No vector instruction looks lanes up in memory, so a table is read one element at a time.

// Long division of the magnitudes, a bit at a time. The quotient enters the dividend as that leaves. A divisor of 0 gives 0.
func.func private @divide_i32(%out: memref<?xi32>, %a: memref<?xi32>, %b: memref<?xi32>, %count: index, %period: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant dense<0> : vector<16xi32>
  %one = arith.constant dense<1> : vector<16xi32>
  %last = scf.for %i = %c0 to %count step %c16 iter_args(%j = %c0) -> index {
    %dividend = vector.load %a[%i] : memref<?xi32>, vector<16xi32>
    %divisor = vector.load %b[%j] : memref<?xi32>, vector<16xi32>
    %top = "aie.abs"(%dividend) : (vector<16xi32>) -> vector<16xi32>
    %bottom = "aie.abs"(%divisor) : (vector<16xi32>) -> vector<16xi32>
    %done:2 = scf.for %bit = %c0 to %c32 step %c1 iter_args(%bits = %top, %rest = %zero) -> (vector<16xi32>, vector<16xi32>) {
      %carries = arith.cmpi slt, %bits, %zero : vector<16xi32>
      %carry = arith.select %carries, %one, %zero : vector<16xi1>, vector<16xi32>
      %doubled = arith.addi %rest, %rest : vector<16xi32>
      %trial = arith.ori %doubled, %carry : vector<16xi32>
      %goes = arith.cmpi uge, %trial, %bottom : vector<16xi32>
      %less = arith.subi %trial, %bottom : vector<16xi32>
      %next_rest = arith.select %goes, %less, %trial : vector<16xi1>, vector<16xi32>
      %shifted = arith.addi %bits, %bits : vector<16xi32>
      %digit = arith.select %goes, %one, %zero : vector<16xi1>, vector<16xi32>
      %next_bits = arith.ori %shifted, %digit : vector<16xi32>
      scf.yield %next_bits, %next_rest : vector<16xi32>, vector<16xi32>
    } {no_pipeline}
    %signs = arith.xori %dividend, %divisor : vector<16xi32>
    %is_negative = arith.cmpi slt, %signs, %zero : vector<16xi32>
    %negated = arith.subi %zero, %done#0 : vector<16xi32>
    %quotient = arith.select %is_negative, %negated, %done#0 : vector<16xi1>, vector<16xi32>
    %is_undefined = arith.cmpi eq, %divisor, %zero : vector<16xi32>
    %result = arith.select %is_undefined, %zero, %quotient : vector<16xi1>, vector<16xi32>
    vector.store %result, %out[%i] : memref<?xi32>, vector<16xi32>
    %next = func.call @wrap(%j, %c16, %period) : (index, index, index) -> index
    scf.yield %next : index
  } {min_trips = 1}
  return
}

// Copies the words of the call.
func.func private @store_words(%to: memref<?xi32>, %count: index, %args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %count step %c1 {
    %word = memref.load %args[%i] : memref<?xi32>
    memref.store %word, %to[%i] : memref<?xi32>
  } {min_trips = 1}
  return
}

// The entry for byte %lane of word %word, in its place in a word.
func.func private @entry_i8(%from: memref<?xi8>, %table: memref<?xi8>, %word: index, %lane: index) -> i32 {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %first = arith.muli %word, %c4 : index
  %at = arith.addi %first, %lane : index
  %byte = memref.load %from[%at] : memref<?xi8>
  %unsigned = arith.extui %byte : i8 to i32
  %index = arith.index_cast %unsigned : i32 to index
  %entry = memref.load %table[%index] : memref<?xi8>
  %wide = arith.extui %entry : i8 to i32
  %bits = arith.shli %lane, %c3 : index
  %shift = arith.index_cast %bits : index to i32
  %placed = arith.shli %wide, %shift : i32
  return %placed : i32
}

// The table is in the order of unsigned bytes. Four results are stored at once, since storing a byte is slow.
func.func private @look_up_i8(%out: memref<?xi32>, %from: memref<?xi8>, %words: index, %table: memref<?xi8>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  scf.for %i = %c0 to %words step %c1 {
    %first = func.call @entry_i8(%from, %table, %i, %c0) : (memref<?xi8>, memref<?xi8>, index, index) -> i32
    %second = func.call @entry_i8(%from, %table, %i, %c1) : (memref<?xi8>, memref<?xi8>, index, index) -> i32
    %third = func.call @entry_i8(%from, %table, %i, %c2) : (memref<?xi8>, memref<?xi8>, index, index) -> i32
    %fourth = func.call @entry_i8(%from, %table, %i, %c3) : (memref<?xi8>, memref<?xi8>, index, index) -> i32
    %low = arith.ori %first, %second : i32
    %high = arith.ori %third, %fourth : i32
    %word = arith.ori %low, %high : i32
    memref.store %word, %out[%i] : memref<?xi32>
  } {min_trips = 16}
  return
}

// The high 9 bits choose two of 513 entries, and the low 7 interpolate between them.
func.func private @look_up_i16(%out: memref<?xi32>, %from: memref<?xi16>, %words: index, %table: memref<?xi16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %fraction_bits = arith.constant 7 : i32
  %fraction_mask = arith.constant 127 : i32
  %middle = arith.constant 256 : i32
  scf.for %i = %c0 to %words step %c1 {
    %half = memref.load %from[%i] : memref<?xi16>
    %x = arith.extsi %half : i16 to i32
    %whole = arith.shrsi %x, %fraction_bits : i32
    %place = arith.addi %whole, %middle : i32
    %at = arith.index_cast %place : i32 to index
    %after = arith.addi %at, %c1 : index
    %base_half = memref.load %table[%at] : memref<?xi16>
    %next_half = memref.load %table[%after] : memref<?xi16>
    %base = arith.extsi %base_half : i16 to i32
    %next = arith.extsi %next_half : i16 to i32
    %slope = arith.subi %next, %base : i32
    %fraction = arith.andi %x, %fraction_mask : i32
    %rise = arith.muli %slope, %fraction : i32
    %start = arith.shli %base, %fraction_bits : i32
    %result = arith.addi %start, %rise : i32
    memref.store %result, %out[%i] : memref<?xi32>
  } {min_trips = 64}
  return
}
