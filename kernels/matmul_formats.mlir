// The floating-point product for each pair of storage types: the formats of A and B, and the rows of
// A in a message.

func.func private @product_bf16_bf16(%args: memref<?xi32>) {
  %a = arith.constant 0 : i32
  %b = arith.constant 0 : i32
  %rows = arith.constant 16 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_bf16_e4m3(%args: memref<?xi32>) {
  %a = arith.constant 0 : i32
  %b = arith.constant 1 : i32
  %rows = arith.constant 16 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_bf16_e5m2(%args: memref<?xi32>) {
  %a = arith.constant 0 : i32
  %b = arith.constant 2 : i32
  %rows = arith.constant 16 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_bf16(%args: memref<?xi32>) {
  %a = arith.constant 1 : i32
  %b = arith.constant 0 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_e4m3(%args: memref<?xi32>) {
  %a = arith.constant 1 : i32
  %b = arith.constant 1 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_e5m2(%args: memref<?xi32>) {
  %a = arith.constant 1 : i32
  %b = arith.constant 2 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_bf16(%args: memref<?xi32>) {
  %a = arith.constant 2 : i32
  %b = arith.constant 0 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_e4m3(%args: memref<?xi32>) {
  %a = arith.constant 2 : i32
  %b = arith.constant 1 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_e5m2(%args: memref<?xi32>) {
  %a = arith.constant 2 : i32
  %b = arith.constant 2 : i32
  %rows = arith.constant 32 : i32
  func.call @float_product(%args, %a, %b, %rows) : (memref<?xi32>, i32, i32, i32) -> ()
  return
}
