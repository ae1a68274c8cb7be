func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %a = vector.load %in[%c0] : memref<?xi32>, vector<5xi32> // error: no register holds
  vector.store %a, %in[%c1] : memref<?xi32>, vector<5xi32>
  return
}
