// A constant that is no splat, an inserted lane, and a part that starts in the middle of a register.
// words at 1000: 5 fffffffa 7 c0de
// words at 1040: 1c 1d 1e 1f
// words at 1080: 10 11 3 13
func.func @main() {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %table = arith.constant dense<[5, -6, 7, 0xc0de]> : vector<4xi32>
  vector.store %table, %out[%c0] : memref<?xi32>, vector<4xi32>
  %whole = vector.load %in[%c16] : memref<?xi32>, vector<16xi32>
  %top = "aie.part"(%whole) {index = 3} : (vector<16xi32>) -> vector<4xi32>
  vector.store %top, %out[%c16] : memref<?xi32>, vector<4xi32>
  %three = memref.load %in[%c3] : memref<?xi32>
  %changed = vector.insert %three, %whole[2] : i32 into vector<16xi32>
  vector.store %changed, %out[%c32] : memref<?xi32>, vector<16xi32>
  return
}
