// Block-float products, which are outside TOSA's bound: a core's tile of up to 128 x 64 FP32 sums.
//
// Operands and sums are laid out as in `matmul_int8.mlir`, with 64 terms in a step. Each run of 8
// terms is rounded to share one exponent on its way to the matrix unit.

// The matrix unit takes B with the terms along each row of a square. The loads of A and of the sums
// keep the accumulators' write port busy, so B is widened by multiplying it by one.
func.func private @load_transposed_square(%values: memref<?xbf16>, %at: index) -> vector<72xi8> {
  %c32 = arith.constant 32 : index
  %upper_mode = arith.constant 52 : i32
  %lower_mode = arith.constant 53 : i32
  %bf16_lanes = arith.constant 60 : i32
  %ones = arith.constant dense<1.0> : vector<64xbf16>
  %below = arith.addi %at, %c32 : index
  %first = vector.load %values[%at] : memref<?xbf16>, vector<32xbf16>
  %second = vector.load %values[%below] : memref<?xbf16>, vector<32xbf16>
  %upper = "aie.shuffle"(%first, %second, %upper_mode) : (vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xbf16>
  %lower = "aie.shuffle"(%first, %second, %lower_mode) : (vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xbf16>
  %narrow = "aie.concat"(%upper, %lower) : (vector<32xbf16>, vector<32xbf16>) -> vector<64xbf16>
  %wide = "aie.mul"(%narrow, %ones, %bf16_lanes) : (vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
  %square = "aie.to_bfp"(%wide) {rounding = 12} : (vector<64xf32>) -> vector<72xi8>
  return %square : vector<72xi8>
}

func.func private @load_block_square(%values: memref<?xbf16>, %at: index) -> vector<72xi8> {
  %narrow = vector.load %values[%at] : memref<?xbf16>, vector<64xbf16>
  %wide = arith.extf %narrow : vector<64xbf16> to vector<64xf32>
  %square = "aie.to_bfp"(%wide) {rounding = 12} : (vector<64xf32>) -> vector<72xi8>
  return %square : vector<72xi8>
}

// Adds A[%rows][64] x B[64][64] to the sums from row %first_row on. Both are multiples of 16.
func.func private @multiply_block(%a_address: i32, %b_address: i32, %first_row: i32, %rows: i32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %c512 = arith.constant 512 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %strip_bytes = arith.constant 2048 : i32
  %pair_bytes = arith.constant 256 : i32
  %mode = arith.constant 780 : i32
  %distance = arith.constant #BANK
  %blocks = arith.shrui %rows, %two : i32
  %start = func.call @first_of_blocks(%first_row) : (i32) -> i32
  %end:2 = scf.for %i = %zero to %blocks step %one iter_args(%sums_address = %start, %way = %distance) -> (i32, i32) : i32 {
    %block = func.call @within_blocks(%i, %blocks) : (i32, i32) -> i32
    %place:2 = func.call @block_of_squares(%block, %a_address, %b_address, %strip_bytes, %pair_bytes) : (i32, i32, i32, i32, i32) -> (i32, i32)
    %sums = "aie.buffer"(%sums_address) {bank = 0} : (i32) -> memref<?xf32>
    %results = "aie.buffer"(%sums_address) {bank = 1} : (i32) -> memref<?xf32>
    %a = "aie.buffer"(%place#0) {bank = 3} : (i32) -> memref<?xbf16>
    %b = "aie.buffer"(%place#1) {bank = 2} : (i32) -> memref<?xbf16>
    %in0 = vector.load %sums[%c0] : memref<?xf32>, vector<64xf32>
    %in1 = vector.load %sums[%c64] : memref<?xf32>, vector<64xf32>
    %in2 = vector.load %sums[%c128] : memref<?xf32>, vector<64xf32>
    %in3 = vector.load %sums[%c192] : memref<?xf32>, vector<64xf32>
    %out:4 = scf.for %upper_at = %c0 to %c512 step %c64 iter_args(%s0 = %in0, %s1 = %in1, %s2 = %in2, %s3 = %in3)
        -> (vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>) {
      %lower_at = arith.addi %upper_at, %c512 : index
      %left_at = arith.muli %upper_at, %c8 : index
      %right_at = arith.addi %left_at, %c64 : index
      %upper = func.call @load_block_square(%a, %upper_at) : (memref<?xbf16>, index) -> vector<72xi8>
      %left = func.call @load_transposed_square(%b, %left_at) : (memref<?xbf16>, index) -> vector<72xi8>
      %right = func.call @load_transposed_square(%b, %right_at) : (memref<?xbf16>, index) -> vector<72xi8>
      %lower = func.call @load_block_square(%a, %lower_at) : (memref<?xbf16>, index) -> vector<72xi8>
      %t0 = "aie.mac"(%s0, %upper, %left, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      %t1 = "aie.mac"(%s1, %upper, %right, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      %t2 = "aie.mac"(%s2, %lower, %left, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      %t3 = "aie.mac"(%s3, %lower, %right, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
      scf.yield %t0, %t1, %t2, %t3 : vector<64xf32>, vector<64xf32>, vector<64xf32>, vector<64xf32>
    }
    vector.store %out#0, %results[%c0] : memref<?xf32>, vector<64xf32>
    vector.store %out#1, %results[%c64] : memref<?xf32>, vector<64xf32>
    vector.store %out#2, %results[%c128] : memref<?xf32>, vector<64xf32>
    vector.store %out#3, %results[%c192] : memref<?xf32>, vector<64xf32>
    %next:2 = func.call @next_of_blocks(%sums_address, %way) : (i32, i32) -> (i32, i32)
    scf.yield %next#0, %next#1 : i32, i32
  } {min_trips = 4, prefetch}
  return
}
