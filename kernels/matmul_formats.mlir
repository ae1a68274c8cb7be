// The floating-point product for each pair of storage types.

func.func private @product_bf16_bf16(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 0 : i32
  %b = arith.constant 0 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_bf16_e4m3(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 0 : i32
  %b = arith.constant 1 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_bf16_e5m2(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 0 : i32
  %b = arith.constant 2 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_bf16(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 1 : i32
  %b = arith.constant 0 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_e4m3(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 1 : i32
  %b = arith.constant 1 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e4m3_e5m2(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 1 : i32
  %b = arith.constant 2 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_bf16(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 2 : i32
  %b = arith.constant 0 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_e4m3(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 2 : i32
  %b = arith.constant 1 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}

func.func private @product_e5m2_e5m2(%steps: i32, %rows: i32, %message_rows: i32, %begin: i32, %end: i32) {
  %a = arith.constant 2 : i32
  %b = arith.constant 2 : i32
  func.call @float_product(%steps, %rows, %message_rows, %begin, %end, %a, %b) : (i32, i32, i32, i32, i32, i32, i32) -> ()
  return
}
