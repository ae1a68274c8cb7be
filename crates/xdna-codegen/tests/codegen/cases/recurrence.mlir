// A trip reads what the one before it wrote, through the same buffer.
// words at 200: 240 249
func.func @main() {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c128 = arith.constant 128 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  scf.for %i = %c0 to %c128 step %c16 {
    %next = arith.addi %i, %c16 : index
    %a = vector.load %in[%i] : memref<?xi32>, vector<16xi32>
    %b = vector.load %in[%next] : memref<?xi32>, vector<16xi32>
    %sum = arith.addi %a, %b : vector<16xi32>
    vector.store %sum, %in[%next] : memref<?xi32>, vector<16xi32>
  }
  return
}
