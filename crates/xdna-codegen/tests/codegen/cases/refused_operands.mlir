func.func @main() {
  %c0 = arith.constant 0 : index
  "aie.acquire"(%c0) : (index) -> () // error: operand
  return
}
