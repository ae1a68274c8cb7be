// Routines that repeat elements, of any type. They count in words, 16 to a vector.

// Repeats one word.
func.func private @fill_words(%out: memref<?xi32>, %words: index, %pattern: i32) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %lanes = vector.broadcast %pattern : i32 to vector<16xi32>
  scf.for %i = %c0 to %words step %c16 {
    vector.store %lanes, %out[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1}
  return
}

// Overwrites the last %bytes of the first vector of each row.
func.func private @pad_rows(%block: memref<?xi32>, %rows: index, %row_words: index, %bytes: i32, %pattern: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %all = arith.constant dense<-1> : vector<16xi32>
  %zero = arith.constant dense<0> : vector<16xi32>
  %kept_bits = "aie.shift"(%all, %zero, %bytes) : (vector<16xi32>, vector<16xi32>, i32) -> vector<16xi32>
  %padded_bits = arith.subi %all, %kept_bits : vector<16xi32>
  %lanes = vector.broadcast %pattern : i32 to vector<16xi32>
  %padding = arith.andi %lanes, %padded_bits : vector<16xi32>
  scf.for %row = %c0 to %rows step %c1 {
    %i = arith.muli %row, %row_words : index
    %old = vector.load %block[%i] : memref<?xi32>, vector<16xi32>
    %kept = arith.andi %old, %kept_bits : vector<16xi32>
    %new = arith.ori %kept, %padding : vector<16xi32>
    vector.store %new, %block[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1, no_pipeline}
  return
}
