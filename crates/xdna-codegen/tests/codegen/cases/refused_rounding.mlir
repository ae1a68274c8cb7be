func.func @main() {
  %c0 = arith.constant 0 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %a = vector.load %in[%c0] : memref<?xi32>, vector<16xi32>
  %b = "aie.srs"(%a, %c0) {rounding = 5} : (vector<16xi32>, index) -> vector<16xi16> // error: `aie.srs`
  return
}
