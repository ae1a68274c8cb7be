// The checker holds the distances between these requests and the accesses around them.
// words at 1000: 1
// listing: acq #0x30
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %lock = arith.constant 48 : i32
  %give = arith.constant 1 : i32
  %take = arith.constant -1 : i32
  "aie.release"(%lock, %give) : (i32, i32) -> ()
  "aie.acquire"(%lock, %take) : (i32, i32) -> ()
  %word = memref.load %in[%c1] : memref<?xi32>
  memref.store %word, %out[%c0] : memref<?xi32>
  "aie.release"(%lock, %give) : (i32, i32) -> ()
  return
}
