// Fifteen vectors are live at once.
// words at 1000: 770 780
// listing: [sp, #
func.func @main() {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c48 = arith.constant 48 : index
  %c64 = arith.constant 64 : index
  %c80 = arith.constant 80 : index
  %c96 = arith.constant 96 : index
  %c112 = arith.constant 112 : index
  %c128 = arith.constant 128 : index
  %c144 = arith.constant 144 : index
  %c160 = arith.constant 160 : index
  %c176 = arith.constant 176 : index
  %c192 = arith.constant 192 : index
  %c208 = arith.constant 208 : index
  %c224 = arith.constant 224 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %v0 = vector.load %in[%c0] : memref<?xi32>, vector<16xi32>
  %v1 = vector.load %in[%c16] : memref<?xi32>, vector<16xi32>
  %v2 = vector.load %in[%c32] : memref<?xi32>, vector<16xi32>
  %v3 = vector.load %in[%c48] : memref<?xi32>, vector<16xi32>
  %v4 = vector.load %in[%c64] : memref<?xi32>, vector<16xi32>
  %v5 = vector.load %in[%c80] : memref<?xi32>, vector<16xi32>
  %v6 = vector.load %in[%c96] : memref<?xi32>, vector<16xi32>
  %v7 = vector.load %in[%c112] : memref<?xi32>, vector<16xi32>
  %v8 = vector.load %in[%c128] : memref<?xi32>, vector<16xi32>
  %v9 = vector.load %in[%c144] : memref<?xi32>, vector<16xi32>
  %v10 = vector.load %in[%c160] : memref<?xi32>, vector<16xi32>
  %v11 = vector.load %in[%c176] : memref<?xi32>, vector<16xi32>
  %v12 = vector.load %in[%c192] : memref<?xi32>, vector<16xi32>
  %v13 = vector.load %in[%c208] : memref<?xi32>, vector<16xi32>
  %v14 = vector.load %in[%c224] : memref<?xi32>, vector<16xi32>
  %s14 = arith.addi %v14, %v14 : vector<16xi32>
  %s13 = arith.addi %s14, %v13 : vector<16xi32>
  %s12 = arith.addi %s13, %v12 : vector<16xi32>
  %s11 = arith.addi %s12, %v11 : vector<16xi32>
  %s10 = arith.addi %s11, %v10 : vector<16xi32>
  %s9 = arith.addi %s10, %v9 : vector<16xi32>
  %s8 = arith.addi %s9, %v8 : vector<16xi32>
  %s7 = arith.addi %s8, %v7 : vector<16xi32>
  %s6 = arith.addi %s7, %v6 : vector<16xi32>
  %s5 = arith.addi %s6, %v5 : vector<16xi32>
  %s4 = arith.addi %s5, %v4 : vector<16xi32>
  %s3 = arith.addi %s4, %v3 : vector<16xi32>
  %s2 = arith.addi %s3, %v2 : vector<16xi32>
  %s1 = arith.addi %s2, %v1 : vector<16xi32>
  %s0 = arith.addi %s1, %v0 : vector<16xi32>
  vector.store %s0, %out[%c0] : memref<?xi32>, vector<16xi32>
  return
}
