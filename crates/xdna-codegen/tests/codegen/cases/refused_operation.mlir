func.func @main() {
  %c0 = arith.constant 0 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %a = vector.load %in[%c0] : memref<?xi32>, vector<16xi32>
  %b = arith.muli %a, %a : vector<16xi32> // error: cannot compile `arith.muli`
  vector.store %b, %in[%c0] : memref<?xi32>, vector<16xi32>
  return
}
