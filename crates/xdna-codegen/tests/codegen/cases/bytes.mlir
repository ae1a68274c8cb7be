// Byte stores take eleven stages, and the loads after them must wait.
// words at 1000: ffffffc8 c8
// words at 4: c801
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %c800 = arith.constant 800 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %bytes_address = arith.constant 0x70000 : i32
  %bytes = "aie.buffer"(%bytes_address) : (i32) -> memref<?xi8>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %byte = memref.load %bytes[%c800] : memref<?xi8>
  memref.store %byte, %bytes[%c5] : memref<?xi8>
  %signed = arith.extsi %byte : i8 to i32
  memref.store %signed, %out[%c0] : memref<?xi32>
  %word = memref.load %in[%c1] : memref<?xi32>
  %eight = arith.constant 8 : i32
  %high = arith.shrui %word, %eight : i32
  memref.store %high, %out[%c1] : memref<?xi32>
  return
}
