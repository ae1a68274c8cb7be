// Transposes a matrix with 2^n rows of any length. Interleaving the halves of an array takes element i to 2i, modulo
// the last index, so n passes take row r and column c to r + c * 2^n.

// %half is the bytes of half the matrix, and %low_mode a shuffle's. Each pass goes from one array to the other.
func.func private @transpose(%matrix: i32, %spare: i32, %half: i32, %low_mode: i32, %passes: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1 : i32
  %high_mode = arith.addi %low_mode, %one : i32
  %end = arith.index_cast %half : i32 to index
  %last:2 = scf.for %pass = %c0 to %passes step %c1 iter_args(%from = %matrix, %to = %spare) -> (i32, i32) {
    %middle = arith.addi %from, %half : i32
    %upper = "aie.buffer"(%from) {bank = 0} : (i32) -> memref<?xi8>
    %lower = "aie.buffer"(%middle) {bank = 0} : (i32) -> memref<?xi8>
    %out = "aie.buffer"(%to) : (i32) -> memref<?xi8>
    scf.for %i = %c0 to %end step %c64 {
      %a = vector.load %upper[%i] : memref<?xi8>, vector<64xi8>
      %b = vector.load %lower[%i] : memref<?xi8>, vector<64xi8>
      %low = "aie.shuffle"(%a, %b, %low_mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
      %high = "aie.shuffle"(%a, %b, %high_mode) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
      %first = arith.muli %i, %c2 : index
      %second = arith.addi %first, %c64 : index
      vector.store %low, %out[%first] : memref<?xi8>, vector<64xi8>
      vector.store %high, %out[%second] : memref<?xi8>, vector<64xi8>
    } {min_trips = 1}
    scf.yield %to, %from : i32, i32
  } {min_trips = 1}
  return
}
