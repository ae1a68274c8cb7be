// Run-time trip counts below, at and above the stages. Each gives the last word that it stores, and the next.
// words at 1000: 0 1e 0 3e 0 11e 0
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %c9 = arith.constant 9 : index
  %c16 = arith.constant 16 : index
  %c256 = arith.constant 256 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %work_address = arith.constant 0x72000 : i32
  %work = "aie.buffer"(%work_address) : (i32) -> memref<?xi32>
  %zeros = arith.constant dense<0> : vector<16xi32>
  scf.for %i = %c0 to %c256 step %c16 {
    vector.store %zeros, %work[%i] : memref<?xi32>, vector<16xi32>
  } {no_pipeline}
  %last0, %next0 = func.call @double(%in, %work, %c0) : (memref<?xi32>, memref<?xi32>, index) -> (i32, i32)
  %last1, %next1 = func.call @double(%in, %work, %c1) : (memref<?xi32>, memref<?xi32>, index) -> (i32, i32)
  %last2, %next2 = func.call @double(%in, %work, %c2) : (memref<?xi32>, memref<?xi32>, index) -> (i32, i32)
  %last9, %next9 = func.call @double(%in, %work, %c9) : (memref<?xi32>, memref<?xi32>, index) -> (i32, i32)
  memref.store %next0, %out[%c0] : memref<?xi32>
  memref.store %last1, %out[%c1] : memref<?xi32>
  memref.store %next1, %out[%c2] : memref<?xi32>
  memref.store %last2, %out[%c3] : memref<?xi32>
  memref.store %next2, %out[%c4] : memref<?xi32>
  memref.store %last9, %out[%c5] : memref<?xi32>
  memref.store %next9, %out[%c6] : memref<?xi32>
  return
}

func.func private @double(%in: memref<?xi32>, %work: memref<?xi32>, %at: index) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %word = memref.load %in[%at] : memref<?xi32>
  %trips = arith.index_cast %word : i32 to index
  %end = arith.muli %trips, %c16 : index
  scf.for %i = %c0 to %end step %c16 { // interval: 6
    %a = vector.load %in[%i] : memref<?xi32>, vector<16xi32>
    %sum = arith.addi %a, %a : vector<16xi32>
    vector.store %sum, %work[%i] : memref<?xi32>, vector<16xi32>
  }
  %before = arith.subi %end, %c1 : index
  %last = memref.load %work[%before] : memref<?xi32>
  %next = memref.load %work[%end] : memref<?xi32>
  return %last, %next : i32, i32
}
