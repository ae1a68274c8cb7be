// Loops of 1 and of 5 trips that run ahead. Each gives the last word that it stores, and the next.
// words at 1000: 2d 0 ed 0
// absent: ltu
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %last1, %next1 = func.call @triple(%c1) : (index) -> (i32, i32)
  %last5, %next5 = func.call @triple(%c5) : (index) -> (i32, i32)
  memref.store %last1, %out[%c0] : memref<?xi32>
  memref.store %next1, %out[%c1] : memref<?xi32>
  memref.store %last5, %out[%c2] : memref<?xi32>
  memref.store %next5, %out[%c3] : memref<?xi32>
  return
}

func.func private @triple(%trips: index) -> (i32, i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant 0 : i32
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %work_address = arith.constant 0x72000 : i32
  %work = "aie.buffer"(%work_address) : (i32) -> memref<?xi32>
  %end = arith.muli %trips, %c16 : index
  memref.store %zero, %work[%end] : memref<?xi32>
  scf.for %i = %c0 to %end step %c16 { // interval: 6
    %a = vector.load %in[%i] : memref<?xi32>, vector<16xi32>
    %double = arith.addi %a, %a : vector<16xi32>
    %kept = "aie.copy"(%a) : (vector<16xi32>) -> vector<16xi32> // listing: vbor
    %triple = arith.addi %double, %kept : vector<16xi32>
    vector.store %triple, %work[%i] : memref<?xi32>, vector<16xi32>
  } {min_trips = 1, run_ahead = 4}
  %before = arith.subi %end, %c1 : index
  %last = memref.load %work[%before] : memref<?xi32>
  %next = memref.load %work[%end] : memref<?xi32>
  return %last, %next : i32, i32
}
